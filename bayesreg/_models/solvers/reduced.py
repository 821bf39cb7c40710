"""What a solver hands to a prior: ordinary linear problems, one at each value of θ."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import gammaln

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.factor import Factor
from bayesreg._core.subsets import Solution, solve_models, triangles


def log_diagonal(r: Floats) -> Floats:
    """Return the logarithms of the sizes of the diagonal entries of a stack of matrices."""
    return np.log(np.maximum(np.abs(np.einsum("...ii->...i", r)), 1e-300))


@dataclass(frozen=True, eq=False)
class Reduced:
    """q problems with independent noise, each of which has a few rows in place of n.

    Given the (m, k) ``columns`` of m models, a method returns one entry for each model and problem,
    with the problems changing fastest.

    Attributes
    ----------
    matrix : (q, p, K + 1) array
        It has the sums of products of [X - origin, y] in the metric V⁻¹, with the controls
        projected out. Only its first row has any of the constant.
    log_det : (q,) array
        log |V| |WᵀV⁻¹W|, where W holds the controls.
    rows : int
        The number of observations, less the rank of the controls.
    origin : (K,) array
        The row at which the intercept is held.
    """

    matrix: Floats
    log_det: Floats
    rows: int
    origin: Floats

    def __len__(self) -> int:
        return len(self.matrix)

    def each(self, values: Floats, models: int) -> Floats:
        """Return one value for each entry, given one for each problem."""
        return np.tile(values, (models, *[1] * (values.ndim - 1)))

    def x(self, columns: Ints) -> Floats:
        """Return each entry's columns, (m q, p, k)."""
        blocks = np.moveaxis(self.matrix[:, :, columns], 2, 0)
        return blocks.reshape(len(columns) * len(self), *blocks.shape[2:])

    def triangles(self, columns: Ints) -> Floats:
        """Return the (m q, k + 1, k + 1) triangular factors of the columns with y."""
        chosen = np.column_stack([columns, np.full(len(columns), self.matrix.shape[2] - 1)])
        if len(columns) == 1 and np.array_equal(chosen[0], np.arange(self.matrix.shape[1])):
            return self.matrix[..., : self.matrix.shape[1]]
        return triangles(self.x(chosen))

    def fit(self, columns: Ints, intercept: bool) -> Solution:
        """Return least squares. An ``intercept`` is the first column, and is left out of it."""
        r = self.triangles(columns)[:, int(intercept) :, int(intercept) :]
        root, fitted = np.linalg.inv(r[:, :-1, :-1]), r[:, :-1, -1]
        rss = np.maximum(r[:, -1, -1] ** 2, 1e-300)
        explained = np.sum(fitted**2, axis=1)
        return Solution(np.matvec(root, fitted), root, rss, explained, np.zeros(len(r)))

    def with_intercept(self, columns: Ints, slopes: Floats, root: Floats) -> tuple[Floats, ...]:
        """Put a flat intercept before the slopes β, which are N(``slopes``, σ² root rootᵀ).

        Given β, it is N(ȳ - x̄ β, σ² / w), with each problem's means and its total weight w. Return
        the (m q, k) coefficients at β = 0, what ``slopes`` add to those, and the root.
        """
        first, (m, k) = self.matrix[:, 0], columns.shape
        means = first / first[:, :1]
        (null, shift), whole = np.zeros((2, len(root), k)), np.zeros((len(root), k, k))
        null[:, 0], whole[:, 0, 0] = self.each(means[:, -1], m), self.each(1 / first[:, 0], m)
        shift[:, 1:], whole[:, 1:, 1:] = slopes, root
        if means[:, 1:-1].any():  # x̄ is zero at the origin of independent rows
            x = np.swapaxes(means[:, columns[:, 1:]], 0, 1).reshape(slopes.shape)
            shift[:, 0], whole[:, 0, 1:] = -np.vecdot(x, slopes), -np.vecmat(x, root)
        return null, shift, whole

    def log_evidence(self, df: float, misfit: Floats) -> Floats:
        """Return each entry's log integral over σ under p(σ²) = 1/σ², given its sum of squares.

        That is the log evidence, less the log volume that the coefficients take.
        """
        log_det = self.each(self.log_det, len(misfit) // len(self))
        return gammaln(df / 2) - df / 2 * np.log(np.pi * np.maximum(misfit, 1e-300)) - log_det / 2

    def factor(self, problem: int) -> Factor:
        """Return one problem of a design with an intercept, as the compiled searches take it."""
        first, rest = self.matrix[problem, 0], self.matrix[problem, 1:]
        return Factor(rest, first / first[0], self.rows, first[0] ** 2, -self.log_det[problem])


@dataclass(frozen=True, eq=False)
class Plain(Reduced):
    """The one problem of independent rows, which is the design's own factor.

    Its least squares also finds aliased columns and exact fits, and how much rounding matters.
    """

    source: Factor

    @classmethod
    def of(cls, factor: Factor, origin: Floats) -> Self:
        """Return the problem, with the intercept held at ``origin``."""
        first = np.sqrt(factor.weight) * (factor.means - np.append(origin, 0))
        matrix, log_det = np.vstack([first, factor.r])[None], np.array([-factor.log_weight])
        return cls(matrix, log_det, factor.n, origin, factor)

    def fit(self, columns: Ints, intercept: bool) -> Solution:
        """Return least squares. An ``intercept`` is the first column, and is left out of it."""
        return solve_models(self.source, columns, intercept)
