"""Tests of whether least-squares residuals are alike within groups, or between neighbours.

Each is the Gaussian test, applied to residuals that are clipped at their median size. So heavy
tails and uneven spread, which leave the rows independent, seldom pass for correlation.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse, special

from bayesreg._core.arrays import Floats, Ints

_LEAST_DF = 5


class Verdict(NamedTuple):
    """A test's log p-value, and the size of what it found: an F ratio or a correlation."""

    log_p: float = 0.0
    size: float = 0.0


@dataclass(frozen=True, eq=False)
class Span:
    """What a regression can fit: orthonormal columns, of which one factor's are sparse."""

    groups: sparse.csr_array
    rest: Floats

    @classmethod
    def of(cls, x: Floats, root: Floats, factors: Sequence[Ints] = ()) -> Self:
        """Span well-conditioned columns and factors, in rows that are scaled by ``root``."""
        n = len(x)
        blocks = [
            sparse.csr_array((root / np.sqrt(np.bincount(g, root**2))[g], (np.arange(n), g)))
            for g in sorted(factors, key=np.max)
        ]
        groups = blocks.pop() if blocks else sparse.csr_array((n, 0))
        x = np.hstack([x / np.linalg.norm(x, axis=0), *(block.toarray() for block in blocks)])
        x -= groups @ (groups.T @ x)
        squares, directions = np.linalg.eigh(x.T @ x)
        kept = squares > 1e-9
        return cls(groups, x @ (directions[:, kept] / np.sqrt(squares[kept])))

    @property
    def df(self) -> int:
        """The degrees of freedom that it leaves."""
        return len(self.rest) - self.groups.shape[1] - self.rest.shape[1]

    @property
    def leverage(self) -> Floats:
        """The diagonal of its projection."""
        return (self.groups**2).sum(axis=1) + np.sum(self.rest**2, axis=1)

    def residuals(self, y: Floats) -> Floats:
        """Return what it cannot fit."""
        return y - self.groups @ (self.groups.T @ y) - self.rest @ (self.rest.T @ y)

    def clipped(self, y: Floats) -> Floats | None:
        """Return the clipped residuals, unless there are too few or they are only rounding."""
        residuals = self.residuals(y)
        sizes = np.abs(residuals)
        sizes = sizes[sizes > 1e-7 * np.abs(y).max()]
        if self.df < _LEAST_DF or len(sizes) < _LEAST_DF:
            return None
        return self.residuals(np.clip(residuals, -np.median(sizes), np.median(sizes)))


def between_groups(y: Floats, without: Span, within: Span) -> Verdict:
    """Test what ``within`` fits and ``without`` does not, by analysis of variance."""
    u, added = without.clipped(y), without.df - within.df
    if u is None or added < 1 or within.df < _LEAST_DF:
        return Verdict()
    between, room = u @ u - np.sum(within.residuals(u) ** 2), 1 - without.leverage
    # The noise is measured in the rows that weigh on the groups' means.
    weights = np.maximum(within.leverage - without.leverage, 0) / np.maximum(room, 1e-9)
    noise = max(weights @ u**2 / added, u @ u / without.df)
    share = float(np.clip(between / noise / without.df, 0, 1 - 1e-12))
    ratio = share / added / ((1 - share) / within.df)
    p = special.fdtrc(added, within.df, ratio)
    # Where p underflows, its leading term still ranks the factors.
    return Verdict(np.log(p) if p else min(-750, within.df / 2 * np.log1p(-share)), ratio)


def between_neighbours(y: Floats, span: Span, pairs: Ints) -> Verdict:
    """Test the correlation of (2, m) pairs of rows, by its exact mean and variance given a span."""
    u, df, count = span.clipped(y), span.df, pairs.shape[1]
    if u is None or count < _LEAST_DF:
        return Verdict()
    links = sparse.csr_array((np.full(count, 0.5), tuple(pairs)), shape=(len(y), len(y)))
    links, parts = links + links.T, (span.groups, span.rest)
    trace = -sum((part * (links @ part)).sum() for part in parts)
    squares = count / 2 - 2 * sum(((links @ part) ** 2).sum() for part in parts)
    squares += sum(((a.T @ (links @ b)) ** 2).sum() for a in parts for b in parts)
    variance = 2 * (df * squares - trace**2) / (df**2 * (df + 2))
    if not variance > 1e-12:
        return Verdict()
    excess = u @ links @ u / (u @ u) - trace / df
    log_p = np.log(2) + special.log_ndtr(-abs(excess) / np.sqrt(variance))
    return Verdict(log_p, excess * len(y) / count)
