"""Finding the elements of a large claim that lie furthest from the draws.

A full comparison needs effective sample sizes and tail indices, which are too slow for thousands of
elements. The gaps themselves need only sums, so every element's are found in one pass.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from bayesreg._core.arrays import Floats, Ints
from bayesreg._validation.claims.distributions import LEVELS
from bayesreg._validation.claims.draws import Draws
from bayesreg._validation.claims.reading import Claim

MOST_PAIRED = 3000
"""Elements up to which every correlation is screened. Each matrix of them takes 72 MB."""


def furthest(claim: Claim, own: Floats | None, draws: Draws, count: int) -> Ints:
    """Return the elements that are worst in some statistic, in rising order.

    ``own`` are (chain, draw, element) draws that stand for the claim, if it is compared by them.
    """
    gaps = np.array([np.broadcast_to(gap, claim.size) for gap in _gaps(claim, own, draws)])
    # Each statistic has its own unit, so they take turns to name their worst element.
    ranked = np.argsort(-np.nan_to_num(gaps, nan=0.0), axis=1, kind="stable").T.ravel()
    return np.sort(list(dict.fromkeys(ranked.tolist()))[:count])


def _gaps(claim: Claim, own: Floats | None, draws: Draws) -> Iterator[Floats]:
    """Yield each element's distance from the draws, for one claimed statistic after another."""
    mean, sd, correlation = claim.mean, claim.sd, claim.correlation
    paired = claim.paired and claim.size <= MOST_PAIRED
    # A cut is a value for each element, with the claimed probability of being at most that.
    cuts = [(values, np.array(level)) for level, values in claim.quantiles.items()]
    if own is not None:
        flat = own.reshape(-1, own.shape[2])
        mean, sd = flat.mean(axis=0), flat.std(axis=0)
        quantiles = np.quantile(flat, LEVELS, axis=0, method="inverted_cdf")
        cuts = [(x, np.mean(flat <= x, axis=0)) for x in quantiles]
        if paired and correlation is None:
            correlation = np.corrcoef(flat.T)
    elif claim.law and (marginals := claim.law.marginals):
        mean, sd = (np.where(np.isfinite(x), x, np.nan) for x in (marginals.mean, marginals.sd))
        cuts = list(zip(*marginals.cuts[1:], strict=True))

    found = _Sums(draws.blocks(claim), claim.size, [x for x, _ in cuts], paired)
    if paired:
        gap = np.abs(correlation - found.correlation) / (1 + 1e-9 - found.correlation**2)
        np.fill_diagonal(gap, 0)
        yield np.fmax.reduce(np.fmax(gap, gap.T))  # the same for both of the worst pair
    unit = np.maximum(found.sd, 1e-9 * np.abs(found.mean))  # a constant may differ by rounding
    yield from (
        np.abs(x - y) / unit for x, y in [(mean, found.mean), (sd, found.sd)] if x is not None
    )
    for (_, p), below, up_to in zip(cuts, found.below, found.up_to, strict=True):
        # With an atom at a claimed quantile, its level may lie anywhere between the two shares.
        share = np.clip(p, below, up_to) if claim.quantiles else up_to
        yield np.abs(np.arcsin(np.sqrt(p)) - np.arcsin(np.sqrt(share)))  # of even variance
    if not (finite := np.isfinite(found.mean)).all():  # comparing one in full says what is wrong
        yield 1.0 * ~finite


class _Sums:
    """Moments of (draw, element) blocks, and the shares of the draws below and up to some cuts."""

    def __init__(
        self, blocks: Iterable[Floats], size: int, cuts: list[Floats], paired: bool
    ) -> None:
        count, origin = 0, np.zeros(size)
        total, squares = np.zeros((2, size))
        below, up_to = np.zeros((2, len(cuts), size))
        products = np.zeros((size, size) if paired else ())
        for block in blocks:
            origin = origin if count else block[0]  # so that a large mean costs no digits
            count, centred = count + len(block), block - origin
            total += centred.sum(axis=0)
            squares += np.sum(centred**2, axis=0)
            for i, cut in enumerate(cuts):
                below[i] += np.sum(block < cut, axis=0)
                up_to[i] += np.sum(block <= cut, axis=0)
            if paired:
                products += centred.T @ centred
        shift = total / count
        self.mean, self.sd = origin + shift, np.sqrt(np.abs(squares / count - shift**2))
        self.below, self.up_to = below / count, up_to / count
        if paired:
            self.correlation = (products / count - np.outer(shift, shift)) / np.outer(
                self.sd, self.sd
            )
