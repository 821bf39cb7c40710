"""The group effects, the controls and the noise of new rows, given θ and the coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.blocks import blocks
from bayesreg._models.solvers.blocked import Blocked, Elimination
from bayesreg._models.terms.series import Times, bridge


@dataclass(frozen=True, eq=False)
class Combinations:
    """r quantities, each ``x`` times the coefficients, plus effects, plus noise.

    Attributes
    ----------
    x : (r, K) array
    codes, z : an (r,) and an (r, s) array for each term
        The code of a level that was not fitted is negative.
    noise : (r,) array
        The variance of the noise over σ².
    times : Times or None
        Where the noise stands in time, if that is to count.
    fitted : bool
        Whether these are fitted rows, whose noise is predicted from the rows on either side.
    scaling : (r, d) array or None
        The z of ``spread``, by which the noise is rescaled.
    """

    x: Floats
    codes: Sequence[Ints]
    z: Sequence[Floats]
    noise: Floats
    times: Times | None = None
    fitted: bool = False
    scaling: Floats | None = None

    def variances(self, solver: Blocked, theta: Floats) -> Floats:
        """Return the (q, r) variances of the noise over σ²."""
        if self.scaling is None:
            return np.tile(self.noise, (len(theta), 1))
        return self.noise * np.exp(2 * solver.covariance.log_scales(theta, self.scaling))

    def take(self, rows: Ints) -> Self:
        """Return some of the quantities."""
        times = self.times and Times(self.times.codes[rows], self.times.times[rows])
        codes, z = [each[rows] for each in self.codes], [each[rows] for each in self.z]
        x, noise = self.x[rows], self.noise[rows]
        scaling = None if self.scaling is None else self.scaling[rows]
        return replace(self, x=x, codes=codes, z=z, noise=noise, times=times, scaling=scaling)


class Expected(NamedTuple):
    """At q values of θ, given the coefficients w, r quantities are Gaussian.

    Their means are x w + ``pull`` @ (-w, 1), and their variances σ² times ``variance``.
    """

    pull: Floats  # (q, r, K + 1)
    variance: Floats  # (q, r)


def solve_lower(lower: Floats, right: Floats, transposed: bool = False) -> Floats:
    """Solve with (q, D, D) triangular matrices, for each of the (q, r, D) rows on the right."""
    if len(lower) <= (size := lower.shape[1]):
        options = {"lower": True, "trans": int(transposed), "check_finite": False}
        return linalg.solve_triangular(lower, right.mT, **options).mT
    # SciPy would loop over the many matrices, so substitute in them all at once.
    x, matrix = np.zeros((len(lower), *right.shape[1:])), lower.mT if transposed else lower
    for i in range(size)[:: -1 if transposed else 1]:
        x[..., i] = (right[..., i] - np.matvec(x, matrix[:, i])) / lower[:, i, i, None]
    return x


def _reach(found: Elimination, columns: Ints) -> Floats:
    """Return (q, r, F) values for some of the leading effects."""
    if isinstance(found.reach, np.ndarray):
        return found.reach[:, :, columns].mT
    return found.reach[:, columns].toarray().T[None]


def noise_left(solver: Blocked, theta: Floats, wanted: Combinations) -> Floats:
    """Return the (q, r) variances of the noise over σ², given that of the neighbours in time."""
    series, noise = solver.covariance.times, wanted.variances(solver, theta)
    if series is None or wanted.times is None:
        return noise
    return noise * bridge(theta[:, -1], series.neighbours(wanted.times, wanted.fitted)[1])[1]


def _expect(solver: Blocked, found: Elimination, wanted: Combinations) -> Expected:
    covariance, d, q, r = solver.covariance, solver.n_crossed, len(found.theta), len(wanted.x)
    noise = wanted.variances(solver, found.theta)
    pull, variance = np.zeros((q, r, solver.columns.shape[1])), noise.copy()
    parts = [(np.ones((q, r)), wanted.codes, wanted.z)]
    if covariance.times is not None and wanted.times is not None:
        neighbours, gaps = covariance.times.neighbours(wanted.times, wanted.fitted)
        weights, left = bridge(found.theta[:, -1], gaps)
        variance *= left
        for rows, weight in zip(neighbours, weights, strict=True):
            # A neighbour's noise is its response, less its fit, less its effects.
            weight = weight * np.sqrt(noise * covariance.precision[rows])
            if covariance.spread is not None:
                weight /= np.exp(covariance.log_scales(found.theta, covariance.spread.z[rows]))
            pull += weight[:, :, None] * solver.columns[rows]
            terms = covariance.effects
            parts.append((-weight, [t.codes[rows] for t in terms], [t.z[rows] for t in terms]))
    for root, codes, z in zip(covariance.roots(found.theta), wanted.codes, wanted.z, strict=True):
        variance[:, codes < 0] += np.sum((z[codes < 0] @ root) ** 2, axis=2)
    rest, leading = np.zeros((q, r, found.lower.shape[1])), []
    for weight, codes_of, z_of in parts:
        for j in solver.crossed:
            known = np.flatnonzero(codes_of[j] >= 0)
            places = solver.arrangement.places[j][:, codes_of[j][known]]
            rest[:, known, places] += weight[:, None, known] * z_of[j][known].T
        for level, z in solver.arrangement.loadings(codes_of, z_of):
            white = weight * np.einsum("abqr,rb->aqr", found.inverse[..., np.maximum(level, 0)], z)
            for a, each in enumerate(white):
                rest -= each[:, :, None] * _reach(found, a * solver.levels + np.maximum(level, 0))
            leading.append((level, white))
    for level, white in leading:
        variance += sum((level == other) * np.sum(white * w, axis=0) for other, w in leading)
    along = -rest[..., d:]
    if d:
        white = solve_lower(found.lower[:, :d, :d], solver.rescale(rest[..., :d], found.theta))
        variance += np.sum(white**2, axis=2)
        along += white @ found.lower[:, d:, :d].mT
    return Expected(pull + along @ solver.coordinates, variance)


def expect(solver: Blocked, theta: Floats, wanted: Combinations) -> Expected:
    """Return what the fitted rows say about some quantities, at (q, d) values of θ."""
    shape = len(theta), len(wanted.x)
    pull, variance = np.empty((*shape, solver.columns.shape[1])), np.empty(shape)
    for some, found in solver.eliminations(theta):
        for own in blocks(shape[1], len(some) * (found.lower.shape[1] + solver.width**2)):
            rows = np.arange(own.start, own.stop)
            part = np.ix_(some, rows)
            pull[part], variance[part] = _expect(solver, found, wanted.take(rows))
    return Expected(pull, variance)


def draw_effects(
    solver: Blocked, theta: Floats, coefficients: Floats, sigma: Floats, rng: np.random.Generator
) -> list[Floats]:
    """Return each term's (draws, s, levels) effects, given a draw of θ, w and σ for each."""
    d, count = solver.n_crossed, len(theta)
    residual = np.column_stack([-coefficients, np.ones(count)]) @ solver.coordinates.T
    crossed = sigma[:, None] * rng.standard_normal((count, d))
    leading = sigma[:, None] * rng.standard_normal((count, solver.width * solver.levels))
    which = None
    if solver.step == 1:
        theta, which = np.unique(theta, axis=0, return_inverse=True)
    for some, found in solver.eliminations(theta):
        own = some[:, None] if which is None else np.flatnonzero(which == some[0])[None]
        if d:
            white = crossed[own] + residual[own] @ found.lower[:, d:, :d]
            white = solve_lower(found.lower[:, :d, :d], white, transposed=True)
            crossed[own] = solver.rescale(white, found.theta, transposed=True)
        left = np.concatenate([-crossed[own], residual[own]], axis=2)
        white = leading[own] + (left if found.reach.ndim == 3 else left[0]) @ found.reach
        white = white.reshape(*own.shape, solver.width, solver.levels)
        leading[own] = np.einsum("abqj,qraj->qrbj", found.inverse, white).reshape(*own.shape, -1)
    return solver.by_term(leading, crossed)
