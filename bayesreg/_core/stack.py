"""The posteriors of several models of one size, as arrays."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.factor import Factor
from bayesreg._core.quadrature import gauss_rule
from bayesreg._core.shapes import StudentT


@dataclass(frozen=True, eq=False)
class DenseRoot:
    """For each of m models, a (k, k) matrix L such that L Lᵀ is a covariance."""

    matrix: Floats

    def variance(self, contrasts: Floats) -> Floats:
        """Return ‖Lᵀc‖², (m, r), for contrasts (m, r, k)."""
        return np.sum((contrasts @ self.matrix) ** 2, axis=2)

    @cached_property
    def diagonal(self) -> Floats:
        """The (m, k) variances."""
        return np.sum(self.matrix**2, axis=2)

    def colour(self, models: Ints, z: Floats) -> Floats:
        """Return L z for each row of ``z`` and its model."""
        if len(self.matrix) == 1:
            return z @ self.matrix[0].T
        return np.einsum("sij,sj->si", self.matrix[models], z)


@dataclass(frozen=True, eq=False)
class LowRankRoot:
    """One model's L = diag(scale) (I - V diag(1 - kept) Vᵀ), for far more columns than rows.

    V's columns are orthonormal: the directions that the data inform. ``kept`` is the share of the
    prior sd that remains along each.
    """

    scale: Floats
    directions: Floats
    kept: Floats

    def _narrow(self, z: Floats) -> Floats:
        return z - (z @ self.directions * (1 - self.kept)) @ self.directions.T

    @property
    def matrix(self) -> Floats:
        """L in full, (1, k, k)."""
        return (self.scale[:, None] * self._narrow(np.eye(len(self.scale))))[None]

    def variance(self, contrasts: Floats) -> Floats:
        """Return ‖Lᵀc‖², (1, r), for contrasts (1, r, k)."""
        return np.sum(self._narrow(contrasts * self.scale) ** 2, axis=2)

    @cached_property
    def diagonal(self) -> Floats:
        """The (1, k) variances."""
        share = 1 - self.directions**2 @ (1 - self.kept**2)
        # The subtraction cancels for the few coefficients that the data pin down.
        pinned = np.flatnonzero(share < 1e-4)
        units = (pinned[:, None] == np.arange(len(share))).astype(float)
        share[pinned] = np.sum(self._narrow(units) ** 2, axis=1)
        return (self.scale**2 * share)[None]

    def colour(self, models: Ints, z: Floats) -> Floats:
        """Return L z for each row of ``z``."""
        return self._narrow(z) * self.scale


@dataclass(frozen=True, eq=False)
class Centring:
    """The change of variables that makes the intercept independent of the slopes.

    The centred intercept is the fit at ``means``. Given σ it is N(level, σ² variance), and it is
    never shrunk. A prior that treats the intercept like any other coefficient has zeros here.
    """

    means: Floats
    level: float = 0.0
    variance: float = 0.0

    @classmethod
    def of(cls, factor: Factor) -> Self:
        """Return the centring for a flat prior on the intercept, which is coefficient 0."""
        return cls(np.r_[0.0, factor.means[1:-1]], float(factor.means[-1]), 1 / factor.weight)


@dataclass(frozen=True, eq=False)
class Stack:
    """The posteriors of m models that have k coefficients each, besides any centred intercept.

    In each model the shrinkage u = g / (1 + g) takes q values. Given u, with v = 1 - u:

    - σ² is ``df * (floor + v * slope) / χ²(df)``, and known if ``df`` is infinite;
    - the coefficients in ``columns`` are N(u * shift, u σ² L Lᵀ), with L the ``root``.

    A conjugate prior has the single value u = 1.

    Attributes
    ----------
    columns : (m, k) int array
    log_evidence : (m,) array
        NaN under a prior that has none.
    shift : (m, k) array
    root : DenseRoot or LowRankRoot
    weights, u, v : (m, q) arrays
    floor, slope : (m,) arrays
    df : float
    centring : Centring
    """

    columns: Ints
    log_evidence: Floats
    shift: Floats
    root: DenseRoot | LowRankRoot
    weights: Floats
    u: Floats
    v: Floats
    floor: Floats
    slope: Floats
    df: float
    centring: Centring

    @classmethod
    def conjugate(
        cls,
        columns: Ints,
        log_evidence: Floats,
        mean: Floats,
        root: DenseRoot | LowRankRoot,
        scale2: Floats,
        df: float,
        centring: Centring,
    ) -> Self:
        """Return posteriors that are each a single Gaussian or Student's t."""
        one, zero = np.ones((len(columns), 1)), np.zeros((len(columns), 1))
        return cls(
            columns, log_evidence, mean, root, one, one, zero, scale2, zero[:, 0], df, centring
        )

    @cached_property
    def scale2(self) -> Floats:
        """The squared scale of σ, (m, q)."""
        return self.floor[:, None] + self.v * self.slope[:, None]

    def expect(self, values: Floats) -> Floats:
        """Average (m, q) values over the shrinkage."""
        return np.sum(self.weights * values, axis=1)

    def uncentred(self) -> Self:
        """Return the same posteriors with coefficient 0 as the fit at X = 0, for their moments."""
        weights, root = -self.centring.means[self.columns], self.root.matrix
        return replace(
            self,
            columns=np.pad(self.columns, [(0, 0), (1, 0)]),
            shift=np.column_stack([np.sum(weights * self.shift, axis=1), self.shift]),
            root=DenseRoot(np.concatenate([weights[:, None] @ root, root], axis=1)),
        )

    def thinned(self, size: int) -> Self:
        """Return the same posteriors on ``size`` values of u. Means and variances stay exact."""
        if self.weights.shape[1] <= size:
            return self
        v, weights = gauss_rule(self.v, self.weights, size)
        return replace(self, weights=weights, u=1 - v, v=v)


@dataclass(frozen=True, eq=False)
class Moments:
    """The averaged posterior's first two moments, on the scale of the user's columns.

    They refer to the centred model, in which the first coefficient is the fit at the column
    means. The caller moves it to X = 0, so that predictions suffer no cancellation.

    Attributes
    ----------
    mean : (k,) array
    covariance : (k, k) array
    noise : float
        The posterior mean of σ².
    """

    mean: Floats
    covariance: Floats
    noise: float


def pooled_moments(parts: Iterable[tuple[Stack, Floats]]) -> Moments:
    """Return the moments of a mixture of stacks, each given with its models' probabilities."""
    mass, noise = 0.0, 0.0
    for index, (stack, weights) in enumerate(parts):
        size, shape = len(stack.centring.means), StudentT(stack.df)
        if index == 0:
            mean, spread = np.zeros(size), np.zeros((size, size))
        if not weights.any():
            continue
        means = np.zeros((len(weights), size))
        np.put_along_axis(means, stack.columns, stack.expect(stack.u)[:, None] * stack.shift, 1)
        wobble = stack.expect((stack.v - stack.expect(stack.v)[:, None]) ** 2)
        root = stack.root.matrix
        within = (shape.variance * stack.expect(stack.u * stack.scale2))[:, None, None] * (
            root @ np.swapaxes(root, 1, 2)
        ) + wobble[:, None, None] * stack.shift[:, :, None] * stack.shift[:, None, :]
        cells = stack.columns[:, :, None], stack.columns[:, None, :]
        np.add.at(spread, cells, weights[:, None, None] * within)
        # Sums of squares are taken about running means, so that nothing cancels.
        added = weights.sum()
        centre = (weights / added) @ means
        means -= centre
        gap = centre - mean
        spread += (means.T * weights) @ means + np.outer(gap, gap) * (mass * added / (mass + added))
        mass += added
        mean += gap * (added / mass)
        noise += shape.variance * float(weights @ stack.expect(stack.scale2))
    mean[0] += stack.centring.level
    spread[0, 0] += stack.centring.variance * noise
    return Moments(mean + shape.mean, spread + 0 * shape.variance, noise)
