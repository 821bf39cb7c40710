"""A claim against the draws: which comparisons it calls for, and its densities for plotting."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xarray as xr

from bayesreg._core.arrays import Floats, Ints
from bayesreg._validation.claims.comparisons import (
    HEAVIEST_FOR_MEAN,
    HEAVIEST_FOR_SD,
    Compared,
    Series,
    both_sampled,
    compare_share,
)
from bayesreg._validation.claims.distributions import LEVELS, Marginals
from bayesreg._validation.claims.draws import Draws
from bayesreg._validation.claims.reading import Claim
from bayesreg._validation.claims.screening import MOST_PAIRED, furthest
from bayesreg._validation.pymc.diagnostics import diagnose

MOST_ELEMENTS = 500
MOST_PREDICTED = 50
MOST_PAIRS = 200

# A claim's own tail is known without noise, so it can be held to a stricter limit.
_MARGIN = 0.05
_GRID = 200
_OWN_DRAWS, _OWN_NUMBERS = 40_000, 2**24  # of a law whose marginals have no closed form

# With k draws expected beyond a quantile, a claim too far out has |z| of at most √(2k).
_FEWEST_BEYOND = 15
_TOO_FAR = "too few draws lie that far out. Take more, or claim a level nearer the middle"


@dataclass(frozen=True, eq=False)
class DensityCurve:
    """A claimed marginal density, or mass function if ``discrete``, with PyMC's draws."""

    quantity: str
    draws: Floats
    x: Floats
    density: Floats
    discrete: bool
    predictive: bool
    sampled: bool = False


class SampledClaim:
    """A claim together with the draws of the elements that are compared."""

    def __init__(self, claim: Claim, draws: Draws, seed: int) -> None:
        self.claim, law = claim, claim.law
        self._marginals = law.marginals if law else None
        own = claim.draws
        if law and not law.marginals:
            count = int(np.clip(_OWN_NUMBERS // claim.size, 2000, _OWN_DRAWS)) // 4
            own = law.sample(4 * count, np.random.default_rng([seed, 1])).reshape(4, count, -1)
        self.elements = np.arange(claim.size)
        if claim.size > (most := MOST_PREDICTED if claim.predictive else MOST_ELEMENTS):
            self.elements = furthest(claim, own, draws, most)
        self.series = draws.series(claim, self.elements)
        self._own = [] if own is None else [
            Series(series.label, np.ascontiguousarray(own[..., i % own.shape[2]]))
            for i, series in zip(self.elements, self.series, strict=True)
        ]  # fmt: skip

    def problems(self) -> list[str]:
        """Return the reasons not to trust the draws that were given as the claim."""
        pairs = zip(self._own, self.series, strict=False) if self.claim.draws is not None else ()
        moving = {
            own.label: (("chain", "draw"), own.values) for own, ours in pairs if not ours.constant
        }
        if not moving:
            return []
        trace = xr.DataTree.from_dict({"posterior": xr.Dataset(moving)})
        return [f"In the claimed draws: {text}" for text in diagnose(trace, list(moving)).problems]

    def notes(self) -> list[str]:
        """Say how a large claim was compared."""
        claim = self.claim
        if len(self.elements) == claim.size:
            return []
        note = (
            f"All {claim.size:,} elements of {' and '.join(claim.shapes)} were screened, and the "
            f"{len(self.elements)} furthest from the draws were compared in full."
        )
        if claim.paired and claim.size > MOST_PAIRED:
            note += " Only the correlations among those were compared."
        return [note]

    def comparisons(self) -> Iterator[Compared]:
        """Yield every comparison that the claim calls for."""
        # The elements were picked as the worst, so the false-alarm rate must allow for the others.
        share = len(self.elements) / self.claim.size
        for row in self._of_elements():
            yield replace(row, family=row.family / share)
        if self.claim.paired and len(self.elements) > 1:
            if self.claim.correlation is None:
                claimed = np.asarray(np.corrcoef([own.values.ravel() for own in self._own]))
            else:
                claimed = self.claim.correlation[np.ix_(self.elements, self.elements)]
            for row in self._of_pairs(claimed):
                yield replace(row, family=row.family / share**2)

    def _of_elements(self) -> Iterator[Compared]:
        claim = self.claim
        if self._marginals:
            yield from self._of_distribution(self._marginals)
        for own, series in zip(self._own, self.series, strict=False):
            yield from _of_draws(own, series)
        for i, series in zip(self.elements, self.series, strict=True):
            if claim.mean is not None:
                yield series.compare_mean(claim.mean[i])
            if claim.sd is not None:
                yield series.compare_sd(claim.sd[i])
            for level, values in claim.quantiles.items():
                found = series.compare_quantile(level, values[i])
                beyond = series.values.size * min(level, 1 - level)
                blind = beyond < _FEWEST_BEYOND and abs(found.z) < np.sqrt(2 * _FEWEST_BEYOND)
                yield replace(found, obstacle=_TOO_FAR) if blind else found

    def curves(self) -> Iterator[DensityCurve]:
        """Yield each element's claimed density, over the range of both it and the draws."""
        marginals, outer = self._marginals, np.array([0.002, 0.998])
        for own, series in zip(self._own, self.series, strict=False):
            ends = np.quantile(own.values, outer), np.quantile(series.values, outer)
            first, last = np.min(ends), np.max(ends)
            width = np.ceil((last - first + 1) / 40) if series.whole else (last - first or 1) / 40
            edges = np.arange(first - series.whole / 2, last + width, width)
            heights = np.histogram(own.values, edges)[0] / width / own.values.size
            kind = series.whole, self.claim.predictive, True
            yield DensityCurve(
                series.label, series.values.ravel(), edges[1:] - width / 2, heights, *kind
            )
        if marginals is None:
            return
        low, high = marginals.quantile(outer)
        for i, series in zip(self._columns, self.series, strict=True):
            first, last = np.quantile(series.values, outer)
            low[i], high[i] = min(low[i], first), max(high[i], last)
        grid = np.linspace(low, high, _GRID)
        grid = grid.round() if marginals.discrete else grid
        with np.errstate(all="ignore"):
            density = np.exp(marginals.logpdf(grid))
        for i, series in zip(self._columns, self.series, strict=True):
            x, first = np.unique(grid[:, i], return_index=True)
            flags = marginals.discrete, self.claim.predictive
            yield DensityCurve(series.label, series.values.ravel(), x, density[first, i], *flags)

    @cached_property
    def _columns(self) -> Ints:
        """Each element's place in the claimed distribution, which may be one for all."""
        assert self._marginals
        return self.elements % self._marginals.mean.size

    def _of_distribution(self, marginals: Marginals) -> Iterator[Compared]:
        """Compare the quantiles, and those moments that can be tested."""
        quantiles, above, reached = marginals.cuts
        for i, series in zip(self._columns, self.series, strict=True):
            for statistic, compare, claimed, heaviest in (
                ("mean", series.compare_mean, marginals.mean[i], HEAVIEST_FOR_MEAN),
                ("sd", series.compare_sd, marginals.sd[i], HEAVIEST_FOR_SD),
            ):
                testable = np.isfinite(claimed) and marginals.tail[i] <= heaviest - _MARGIN
                found = compare(claimed) if testable else series.too_heavy(statistic, claimed)
                yield replace(found, needed=False)
            for level, x, end, p in zip(
                LEVELS, quantiles[:, i], above[:, i], reached[:, i], strict=True
            ):
                at_atom = marginals.discrete or abs(p - level) > 1e-4
                yield series.compare_cdf(end, p) if at_atom else series.compare_quantile(level, x)

    def _of_pairs(self, claimed: Floats) -> Iterator[Compared]:
        """Compare correlations: all if they are few, or else those furthest from the claim."""
        moving = np.array([not series.constant for series in self.series])
        # A matrix that is not symmetric makes two claims about a pair.
        wanted = np.triu(np.ones_like(claimed, bool), 1) | np.tril(abs(claimed - claimed.T) > 1e-9)
        pairs = np.argwhere(wanted & ~np.isnan(claimed) & np.outer(moving, moving))
        unlisted = max(0, len(pairs) - MOST_PAIRS)
        if unlisted:
            found = np.corrcoef([series.values.ravel() for series in self.series])
            distance = (abs(claimed - found) / (1 + 1e-9 - found**2))[*pairs.T]
            pairs = pairs[np.argsort(-distance)[:MOST_PAIRS]]
        for count, (i, j) in enumerate(pairs):
            yield replace(self._of_pair(i, j, claimed[i, j]), family=1 if count else 1 + unlisted)
            yield from self._of_independent(i, j)

    def _of_pair(self, i: int, j: int, claimed: float) -> Compared:
        one, other, marginals = self.series[i], self.series[j], self._marginals
        if self._own:
            ours = one.compare_correlation(other, claimed)
            theirs = self._own[i].compare_correlation(self._own[j], ours.estimate)
            return replace(both_sampled(ours, theirs), needed=False)
        if marginals is None or self.claim.law is None:
            return one.compare_correlation(other, claimed)
        columns = self._columns[[i, j]]
        if marginals.tail[columns].max() <= HEAVIEST_FOR_SD - _MARGIN:
            found = one.compare_correlation(other, claimed)
        else:
            quantity = f"{one.label} and {other.label}"
            found = replace(one.too_heavy("correlation", claimed), quantity=quantity)
        if found.obstacle and self.claim.law.elliptical:
            # Sheppard's formula holds for any elliptical distribution, whatever its tails.
            centre = marginals.quantile(np.array([0.5]))[0, columns]
            together = (one.values > centre[0]) == (other.values > centre[1])
            share = compare_share(found.quantity, 0.5 + np.arcsin(claimed) / np.pi, together)
            return replace(share, detail="on the same side of their medians")
        return replace(found, needed=False)

    def _of_independent(self, i: int, j: int) -> Iterator[Compared]:
        """Compare the strongest dependence between two factors, which needs no moments."""
        factors = self.claim.law.factors if self.claim.law else None
        if factors is None or factors[self.elements[i]] == factors[self.elements[j]]:
            return
        one, other = self.series[i], self.series[j]
        pairs = [(a, b) for a in one.halves for b in other.halves if not (a.constant or b.constant)]
        if pairs:
            a, b = max(
                pairs, key=lambda pair: abs(np.mean(pair[0].standardised * pair[1].standardised))
            )
            quantity, detail = f"{one.label} and {other.label}", f"of {a.label} and {b.label}"
            found = a.compare_correlation(b, 0.0)
            yield replace(found, quantity=quantity, detail=detail, family=len(pairs))


def _of_draws(own: Series, series: Series) -> Iterator[Compared]:
    """Compare claimed draws with PyMC's, with Monte Carlo error on both sides."""
    for statistic in (Series.compare_mean, Series.compare_sd):
        claimed, estimate = (
            s.mean if statistic is Series.compare_mean else s.sd for s in (own, series)
        )
        yield replace(
            both_sampled(statistic(series, claimed), statistic(own, estimate)), needed=False
        )
    claimed, estimates = (
        np.quantile(s.values, LEVELS, method="inverted_cdf") for s in (own, series)
    )
    for level, x, estimate in zip(LEVELS, claimed, estimates, strict=True):
        share = float(np.mean(series.values <= estimate))
        if series.whole or (share > level + 0.01 and not series.constant):  # an atom lies there
            ours = series.compare_cdf(estimate, float(np.mean(own.values <= estimate)))
            yield both_sampled(ours, own.compare_cdf(estimate, share))
        else:
            yield both_sampled(
                series.compare_quantile(level, x), own.compare_quantile(level, estimate)
            )
