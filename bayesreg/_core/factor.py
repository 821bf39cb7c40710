"""The triangular factor: all that a fit needs from the rows."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.linalg import lapack

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.blocks import CACHED, blocks

# A column is aliased if changing the data by this much could make it exactly so: in their 13th
# digit or, if they were stored as float32, by two units in their last place.
ROUNDING = 1e-13
SINGLE_ROUNDING = 2 * float(np.finfo(np.float32).eps)
LARGE = 100  # columns, from which it pays to use the zeros of a triangle


def _absorb(r: Floats, block: Floats) -> Floats:
    """Return the triangular factor of ``r`` stacked on ``block``, overwriting both."""
    panel = min(len(r), 8 if len(r) < 128 else 32)
    return lapack.dtpqrt(0, panel, r, block, overwrite_a=True, overwrite_b=True)[0]


def large_triangle(matrix: Floats, columns: Ints) -> Floats:
    """Return the triangular factor of some columns, keeping the rows that are in place already."""
    block = matrix.take(columns, axis=1)
    starts, size = (block != 0).argmax(axis=1), len(columns)
    # One row that starts in each column makes a triangle. LAPACK absorbs the few that are left.
    leading, rows = np.unique(starts[::-1], return_index=True)
    rows, r = len(block) - 1 - rows, np.zeros((size, size), order="F")
    r[leading] = block[rows]
    rest = np.delete(block, rows, axis=0)
    return _absorb(r, rest) if len(rest) else r


@dataclass(frozen=True, eq=False)
class Factor:
    """The QR factor of the weighted, centred [X y], with the means.

    X is the design matrix, including its column of ones if it has one. That column centres to
    exact zeros, so column j here is always coefficient j, and the response is last.

    Attributes
    ----------
    r : (m, k + 1) array
        ``r.T @ r`` is the matrix of weighted sums of squares and products about the means.
        Upper trapezoidal, with m at most k + 1.
    means : (k + 1,) array
        Weighted column means.
    n : int
        The number of observations, a row counting as often as its frequency.
    weight : float
        The sum of the precision weights over the observations; n if there are none.
    log_weight : float
        The sum of their logarithms.
    rounding : float or (k + 1,) array
        By column, the relative change that may be only the rounding of the stored values.
    """

    r: Floats
    means: Floats
    n: int
    weight: float
    log_weight: float
    rounding: Floats | float = ROUNDING

    @classmethod
    @np.errstate()  # which also restores the size of the buffer
    def from_rows(
        cls, x: Floats, y: Floats, weights: Floats | None = None, frequencies: Floats | None = None
    ) -> Self:
        """Factorise rows; ``y`` already has any offset taken off."""
        n, k = x.shape
        counts = np.ones(n) if frequencies is None else frequencies
        w = counts if weights is None else counts * weights
        scaled = weights is not None or frequencies is not None
        # Measuring from the first row leaves a constant column exactly zero.
        origin = np.append(x[0], y[0]).astype(float)
        # A block stays in the cache, and is too small for BLAS to start threads, which slow it.
        step = max(CACHED // (k + 1), 2 * (k + 1))
        r = np.zeros((k + 1, k + 1), order="F") if n > step else None
        # NumPy copies a column that is shorter than its buffer, which triples a subtraction's time.
        np.setbufsize(256)
        centre, weight = np.zeros(k + 1), 0.0
        for rows in blocks(n, 1, step):
            block = np.empty((len(w[rows]) + 1, k + 1), order="F")
            body, added = block[:-1], float(w[rows].sum())
            if not added:
                continue
            np.subtract(x[rows], origin[:-1], out=body[:, :-1])
            np.subtract(y[rows], origin[-1], out=body[:, -1])
            mean = w[rows] @ body / added
            body -= mean
            if scaled:
                body *= np.sqrt(w[rows])[:, None]
            # The last row carries the spread between this block's mean and the mean so far.
            share = added / (weight + added)
            block[-1] = np.sqrt(weight * share) * (mean - centre)
            centre += share * (mean - centre)
            weight += added
            r = np.linalg.qr(body, mode="r") if r is None else _absorb(r, block)
        log_weight = 0.0 if weights is None else float(counts @ np.log(weights))
        return cls(np.ascontiguousarray(r), origin + centre, int(counts.sum()), weight, log_weight)

    def merge(self, other: Self) -> Self:
        """Return the factor of both sets of rows together."""
        weight = self.weight + other.weight
        gap = other.means - self.means
        between = np.sqrt(self.weight * (other.weight / weight)) * gap
        return type(self)(
            np.linalg.qr(np.vstack([self.r, other.r, between]), mode="r"),
            self.means + gap * (other.weight / weight),
            self.n + other.n,
            weight,
            self.log_weight + other.log_weight,
            np.maximum(self.rounding, other.rounding),
        )

    def select(self, columns: Ints) -> Self:
        """Return the factor of some columns of X, with y."""
        kept = np.append(columns, -1).astype(np.intp)
        large = LARGE <= len(kept) <= len(self.r)
        r = large_triangle(self.r, kept) if large else np.linalg.qr(self.r[:, kept], mode="r")
        return replace(self, r=r, means=self.means[kept], rounding=self.rounding_of(kept))

    def rounding_of(self, columns: Ints) -> Floats:
        """Return the rounding of some columns."""
        return np.broadcast_to(self.rounding, self.means.shape)[columns]

    def transformed(self, matrix: Floats) -> Self:
        """Return the factor of X times a matrix, with y."""
        r = np.column_stack([self.r[:, :-1] @ matrix, self.r[:, -1]])
        means = np.append(self.means[:-1] @ matrix, self.means[-1])
        return replace(self, r=np.linalg.qr(r, mode="r"), means=means, rounding=ROUNDING)

    @cached_property
    def uncentred(self) -> Floats:
        """A matrix with the same sums of squares and products as the weighted [X y] itself."""
        return np.vstack([np.sqrt(self.weight) * self.means, self.r])

    @cached_property
    def solved(self) -> dict[Hashable, Any]:
        """Where `solve_subsets` keeps the large models."""
        return {}

    @cached_property
    def tss(self) -> float:
        """The weighted sum of squares of y about its mean."""
        return float(self.r[:, -1] @ self.r[:, -1])
