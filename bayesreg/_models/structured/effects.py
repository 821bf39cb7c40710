"""The group effects, the controls and the noise of new rows, given θ and the coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg

from bayesreg._core.arrays import Floats, Ints
from bayesreg._models.structured.covariance import Series, powers
from bayesreg._models.structured.whitening import Elimination, Whitener


@dataclass(frozen=True, eq=False)
class Targets:
    """r quantities, each ``x`` times the coefficients, plus effects, plus noise.

    Attributes
    ----------
    x : (r, K) array
    codes, z : an (r,) and an (r, s) array for each term
        The code of a level that was not fitted is negative.
    noise : (r,) array
        The variance of the noise over σ².
    series : Series or None
        Where the noise stands in time, if that is to count.
    fitted : bool
        Whether these are fitted rows, whose noise is predicted from the rows on either side.
    """

    x: Floats
    codes: Sequence[Ints]
    z: Sequence[Floats]
    noise: Floats
    series: Series | None = None
    fitted: bool = False

    def take(self, rows: Ints) -> Self:
        """Return some of the quantities."""
        series = self.series and Series(self.series.codes[rows], self.series.times[rows])
        codes, z = [each[rows] for each in self.codes], [each[rows] for each in self.z]
        return replace(
            self, x=self.x[rows], codes=codes, z=z, noise=self.noise[rows], series=series
        )


class Expected(NamedTuple):
    """At q values of θ, given the coefficients w, r quantities are Gaussian.

    Their means are x w + ``pull`` @ (-w, 1), and their variances σ² times ``variance``.
    """

    pull: Floats  # (q, r, K + 1)
    variance: Floats  # (q, r)


def _solve(lower: Floats, right: Floats, transposed: bool = False) -> Floats:
    """Solve with (q, D, D) triangular matrices, for each of the (q, r, D) rows on the right."""
    if lower.shape[1] < 40:
        inverse = np.linalg.inv(lower)
        return right @ (inverse if transposed else inverse.mT)
    options = {"lower": True, "trans": int(transposed), "check_finite": False}
    return linalg.solve_triangular(lower, right.mT, **options).mT


def _reach(found: Elimination, columns: Ints) -> Floats:
    """Return (q, r, F) values for some of the leading effects."""
    if isinstance(found.reach, np.ndarray):
        return found.reach[:, :, columns].mT
    return found.reach[:, columns].toarray().T[None]


def bridge(t: Floats, gaps: Floats) -> tuple[Floats, Floats]:
    """Return the (2, q, r) weights of the noise before and after a time, and the variance left."""
    (before, _, early), (after, _, late) = (powers(t, gap) for gap in gaps)
    across = early + late - early * late
    return np.array([before * late, after * early]) / across, early * late / across


def noise_left(whitener: Whitener, theta: Floats, targets: Targets) -> Floats:
    """Return the (q, r) variances of the noise over σ², given that of the neighbours in time."""
    series = whitener.covariance.series
    if series is None or targets.series is None:
        return np.tile(targets.noise, (len(theta), 1))
    return (
        targets.noise
        * bridge(theta[:, -1], series.neighbours(targets.series, targets.fitted)[1])[1]
    )


def _expect(whitener: Whitener, found: Elimination, targets: Targets) -> Expected:
    covariance, (q, r), d = (
        whitener.covariance,
        (len(found.theta), len(targets.x)),
        whitener.n_crossed,
    )
    pull, variance = np.zeros((q, r, whitener.columns.shape[1])), np.tile(targets.noise, (q, 1))
    parts = [(np.ones((q, r)), targets.codes, targets.z)]
    if covariance.series is not None and targets.series is not None:
        neighbours, gaps = covariance.series.neighbours(targets.series, targets.fitted)
        weights, left = bridge(found.theta[:, -1], gaps)
        variance *= left
        for rows, weight in zip(neighbours, weights, strict=True):
            # A neighbour's noise is its response, less its fit, less its effects.
            weight = weight * np.sqrt(targets.noise * covariance.precision[rows])
            pull += weight[:, :, None] * whitener.columns[rows]
            terms = covariance.effects
            parts.append((-weight, [t.codes[rows] for t in terms], [t.z[rows] for t in terms]))
    for root, codes, z in zip(whitener.roots(found.theta), targets.codes, targets.z, strict=True):
        variance[:, codes < 0] += np.sum((z[codes < 0] @ root) ** 2, axis=2)
    rest, leading = np.zeros((q, r, found.lower.shape[1])), []
    for weight, codes_of, z_of in parts:
        start = 0
        for j in whitener.crossed:
            for z in z_of[j].T:
                known = np.flatnonzero(codes_of[j] >= 0)
                rest[:, known, start + codes_of[j][known]] += (weight * z)[:, known]
                start += covariance.effects[j].count
        if whitener.leading:
            level = codes_of[whitener.leading[0]]
            z = np.hstack([z_of[j] for j in whitener.leading]) * (level >= 0)[:, None]
            white = weight * np.einsum("abqr,rb->aqr", found.inverse[..., np.maximum(level, 0)], z)
            for a, each in enumerate(white):
                rest -= each[:, :, None] * _reach(found, a * whitener.levels + np.maximum(level, 0))
            leading.append((level, white))
    for level, white in leading:
        variance += sum((level == other) * np.sum(white * w, axis=0) for other, w in leading)
    along = -rest[..., d:]
    if d:
        white = _solve(found.lower[:, :d, :d], whitener.rescale(rest[..., :d], found.theta))
        variance += np.sum(white**2, axis=2)
        along += white @ found.lower[:, d:, :d].mT
    return Expected(pull + along @ whitener.coordinates, variance)


def expect(whitener: Whitener, theta: Floats, targets: Targets) -> Expected:
    """Return what the fitted rows say about some quantities, at (q, d) values of θ."""
    shape = len(theta), len(targets.x)
    pull, variance = np.empty((*shape, whitener.columns.shape[1])), np.empty(shape)
    for some, found in whitener.eliminations(theta):
        step = max(1, 4_000_000 // (len(some) * found.lower.shape[1]))
        for start in range(0, shape[1], step):
            rows = np.arange(start, min(start + step, shape[1]))
            part = np.ix_(some, rows)
            pull[part], variance[part] = _expect(whitener, found, targets.take(rows))
    return Expected(pull, variance)


def draw_effects(
    whitener: Whitener, theta: Floats, coefficients: Floats, sigma: Floats, rng: np.random.Generator
) -> list[Floats]:
    """Return each term's (draws, s, levels) effects, given a draw of θ, w and σ for each."""
    terms, d, count = whitener.covariance.effects, whitener.n_crossed, len(theta)
    residual = np.column_stack([-coefficients, np.ones(count)]) @ whitener.coordinates.T
    crossed = sigma[:, None] * rng.standard_normal((count, d))
    leading = sigma[:, None] * rng.standard_normal((count, whitener.width * whitener.levels))
    which = None
    if whitener.step == 1:
        theta, which = np.unique(theta, axis=0, return_inverse=True)
    for some, found in whitener.eliminations(theta):
        own = some[:, None] if which is None else np.flatnonzero(which == some[0])[None]
        if d:
            white = crossed[own] + residual[own] @ found.lower[:, d:, :d]
            white = _solve(found.lower[:, :d, :d], white, transposed=True)
            crossed[own] = whitener.rescale(white, found.theta, transposed=True)
        left = np.concatenate([-crossed[own], residual[own]], axis=2)
        white = leading[own] + (left if found.reach.ndim == 3 else left[0]) @ found.reach
        white = white.reshape(*own.shape, whitener.width, whitener.levels)
        leading[own] = np.einsum("abqj,qraj->qrbj", found.inverse, white).reshape(*own.shape, -1)
    drawn = {}
    for positions, values in [(whitener.leading, leading), (whitener.crossed, crossed)]:
        ends = np.cumsum([terms[j].width * terms[j].count for j in positions], dtype=int)
        for j, part in zip(positions, np.split(values, ends, axis=1), strict=False):
            drawn[j] = part.reshape(count, terms[j].width, terms[j].count)
    return [drawn[j] for j in range(len(terms))]
