"""Least-squares projections, and three tests of what they leave of independent Gaussian noise.

The tests of dependence clip the residuals at their median size. So heavy tails and uneven spread,
which leave the rows independent, seldom pass for correlation.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse, special

from bayesreg._core.arrays import Floats, Ints

LEAST_DF = 5
_MOST_DENSE = 300  # effects, whose cost grows with their square
_ROUNDING = 1e-9  # of a unit column's squared length


class TooWideError(Exception):
    """Crossed factors have too many levels to be fitted together."""


class Verdict(NamedTuple):
    """A test's log p-value, and the size of what it found. An F ratio of 0 means no test."""

    log_p: float = 0.0
    size: float = 0.0


def by_level(codes: Ints, values: Floats | None = None) -> sparse.csr_array:
    """Return a column for each level, which holds its rows' values or else ones."""
    own = np.unique(codes, return_inverse=True)[1]
    values = np.ones(len(own)) if values is None else values
    return sparse.csr_array((values, (np.arange(len(own)), own)))


@dataclass(frozen=True, eq=False)
class Span:
    """What a regression can fit: orthonormal columns, of which the largest factor's are sparse."""

    groups: sparse.csr_array
    rest: Floats

    @classmethod
    def of(cls, x: Floats, blocks: Sequence[sparse.csr_array] = ()) -> Self:
        """Span (n, k) well-conditioned columns, and blocks with a column for each level."""
        groups, crossed = sparse.csr_array((len(x), 0)), []
        for block in sorted(blocks, key=lambda block: -block.shape[1]):
            unit = block @ sparse.diags_array(1 / _lengths(block))
            new = unit - groups @ (groups.T @ unit)
            gram = new.T @ new
            squares = gram.diagonal()
            if abs(gram).sum() - squares.sum() > _ROUNDING:
                crossed.append(unit)
            elif (kept := squares > _ROUNDING).any():
                new = new[:, kept] @ sparse.diags_array(squares[kept] ** -0.5)
                groups = sparse.hstack([groups, new], format="csr")
        if sum(block.shape[1] for block in crossed) > _MOST_DENSE:
            raise TooWideError
        return cls(groups, x[:, :0]).plus(np.hstack([x, *(each.toarray() for each in crossed)]))

    def plus(self, x: Floats) -> Self:
        """Return the span with more columns, which come last in ``rest``."""
        x = self.residuals(x / _lengths(x))
        squares, directions = np.linalg.eigh(x.T @ x)
        kept = squares > _ROUNDING
        added = x @ (directions[:, kept] / np.sqrt(squares[kept]))
        return type(self)(self.groups, np.hstack([self.rest, added]))

    @property
    def df(self) -> int:
        """The degrees of freedom that it leaves."""
        return len(self.rest) - self.groups.shape[1] - self.rest.shape[1]

    @cached_property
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
        if self.df < LEAST_DF or len(sizes) < LEAST_DF:
            return None
        return self.residuals(np.clip(residuals, -np.median(sizes), np.median(sizes)))


def _lengths(x: Floats | sparse.csr_array) -> Floats:
    return np.sqrt(np.maximum((x**2).sum(axis=0), 1e-300))


def more_columns(y: Floats, span: Span, wider: Span, noise: tuple[float, float]) -> Verdict:
    """Test a wider span by its F ratio. The noise's variance is estimated within two limits."""
    if not 0 < wider.df < span.df:
        return Verdict()
    rest, added = wider.residuals(y), span.df - wider.df
    variance = np.clip(rest @ rest / wider.df, *noise) + 1e-300
    ratio = float(np.sum((span.residuals(y) - rest) ** 2) / added / variance)
    return Verdict(np.log(max(special.fdtrc(added, wider.df, ratio), 1e-300)), ratio)


def between_groups(y: Floats, without: Span, within: Span) -> Verdict:
    """Test what ``within`` fits and ``without`` does not, by analysis of variance."""
    u, added = without.clipped(y), without.df - within.df
    if u is None or added < 1 or within.df < LEAST_DF:
        return Verdict()
    between, room = u @ u - np.sum(within.residuals(u) ** 2), 1 - without.leverage
    # The noise is measured in the rows that weigh on the groups' means.
    weights = np.maximum(within.leverage - without.leverage, 0) / np.maximum(room, _ROUNDING)
    noise = max(weights @ u**2 / added, u @ u / without.df)
    share = float(np.clip(between / noise / without.df, 0, 1 - 1e-12))
    ratio = share / added / ((1 - share) / within.df)
    p = special.fdtrc(added, within.df, ratio)
    # Where p underflows, its leading term still ranks the factors.
    return Verdict(np.log(p) if p else min(-750, within.df / 2 * np.log1p(-share)), ratio)


def between_neighbours(y: Floats, span: Span, pairs: Ints) -> Verdict:
    """Test the correlation of (2, m) pairs of rows, by Durbin and Watson's exact moments."""
    u, df, count = span.clipped(y), span.df, pairs.shape[1]
    if u is None or count < LEAST_DF:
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
