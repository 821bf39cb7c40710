"""Laplace's method under the g family, with its next term, for many models at once.

A model's columns are first made orthonormal in the null model's weights. Its slopes are then
N(0, gI), so one eigendecomposition serves every g.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import NoPosteriorError
from bayesreg._core.subsets import AliasedError
from bayesreg._models.families.grids import Grid
from bayesreg._models.families.newton import (
    LEAST_LOG_DISPERSION,
    NEGLIGIBLE,
    Likelihood,
    Peaks,
    log_dispersion_prior,
    maximise,
)

LOG_2PI = np.log(2 * np.pi)
DEPTH = 25.0  # a value of g this far below the peak, in log probability, is left out
_NEAR = 0.02  # the squared distance from a mode, in sds, at which an expansion is as good
_MOST_CUBIC = 2 * 10**9  # multiplications for one model's array of third derivatives


@dataclass(frozen=True, eq=False)
class ModeProblem:
    """A likelihood, the (n, K) columns with the intercept first, and a `Grid` for k slopes.

    ``separated`` says whether the model with every column has no maximum of the likelihood.
    ``prior_weights`` keeps the prior of other rows.
    """

    likelihood: Likelihood
    x: Floats
    grid: Callable[[int], Grid]
    separated: bool
    prior_weights: Floats | None = None

    @cached_property
    def weights(self) -> Floats:
        """The null model's Fisher weights, which define the prior."""
        if self.prior_weights is not None:
            return self.prior_weights
        data, (intercept, phi) = self.likelihood, self.likelihood.null
        eta, d = intercept + data.offset, np.exp(phi)
        expected = data.trials * data.family.mean(eta)
        return data.counts * data.family.slopes(expected, data.trials, eta, d)[1]

    @cached_property
    def origin(self) -> Floats:
        """The columns' weighted means, with a zero first."""
        return np.append(0.0, self.weights @ self.x[:, 1:] / self.weights.sum())

    @cached_property
    def factors(self) -> tuple[Floats, Floats]:
        """The (K, n) centred columns, and the transpose of their weighted triangular factor."""
        centred = self.x - self.origin
        triangle = np.linalg.qr(centred * np.sqrt(self.weights)[:, None], mode="r")
        triangle[0, 1:] = 0
        return np.ascontiguousarray(centred.T), np.ascontiguousarray(triangle.T)

    @cached_property
    def _lengths(self) -> Floats:
        return np.sqrt(self.weights @ self.x**2)

    def whitened(self, columns: Ints) -> tuple[Floats, Floats]:
        """Return (m, k, n) orthonormal columns, and the (m, k, k) maps to held coefficients."""
        centred, triangle = self.factors
        factor = np.linalg.qr(triangle[columns].mT, mode="r")
        pivots = np.einsum("mii->mi", factor)
        for model, j in np.argwhere(np.abs(pivots) <= 1e-12 * self._lengths[columns]):
            parts = np.linalg.solve(factor[model, :j, :j], factor[model, :j, j]) * pivots[model, :j]
            involved = np.abs(parts) > 1e-6 * np.abs(parts).max()
            raise AliasedError(columns[model, : j + 1][np.append(involved, True)])
        back = np.linalg.inv(factor * np.sign(pivots)[..., None])
        return back.mT @ centred[columns], back

    @cached_property
    def log_unit(self) -> float:
        """The log of the intercept's change for a unit of the first whitened coefficient."""
        return -float(np.log(self.weights.sum())) / 2

    @cached_property
    def null_score(self) -> Floats:
        """Each row's first derivative in the null model."""
        intercept, phi = self.likelihood.null
        return self.likelihood.slopes(intercept + self.likelihood.offset[None], np.array([phi]))[0][
            0
        ]

    def log_rest(self, peaks: Peaks) -> Floats:
        """Return what the flat intercept's scale and the dispersion add to Laplace's evidence."""
        if not self.likelihood.family.dispersed:
            return np.full(len(peaks.phi), self.log_unit)
        if peaks.phi.min() <= LEAST_LOG_DISPERSION + 1:
            raise NoPosteriorError(
                "The terms fit the response exactly, which leaves nothing from which to learn "
                "the dispersion. Check that no predictor is derived from the response."
            )
        volume = (LOG_2PI - np.log(dispersion_precision(peaks))) / 2
        return self.log_unit + log_dispersion_prior(peaks.phi) + volume


def dispersion_precision(peaks: Peaks) -> Floats:
    """Return the precision of log d. At a mode it is rarely below the prior's own, which is 1."""
    return np.maximum(peaks.sharpness, 0.5)


def slope_precision(g: Floats, size: int) -> Floats:
    """Return the (m, size) prior precisions of a flat intercept and of whitened slopes."""
    return (np.arange(size) > 0) / g[:, None]


class Mixed(NamedTuple):
    """Quadratic log likelihoods times the prior, for m models at the same q values of g.

    Along ``axes``, (m, k, k), the coefficients are independent given g. They have (m, q, k)
    means and variances, measured from ``base``.
    """

    log_evidence: Floats
    g: Floats
    weights: Floats
    base: Floats
    axes: Floats
    means: Floats
    variances: Floats

    def mean(self) -> Floats:
        """Return the (m, k) posterior means."""
        return self.base + (self.axes @ (self.weights[:, None] @ self.means).mT)[..., 0]

    def root(self) -> Floats:
        """Return (m, k, k) square roots of the posterior covariances."""
        gaps = self.means - self.weights[:, None] @ self.means
        covariance = (gaps.mT * self.weights[:, None]) @ gaps
        np.einsum("mii->mi", covariance)[:] += (self.weights[:, None] @ self.variances)[:, 0]
        return self.axes @ np.linalg.cholesky(covariance)


def mix(peaks: Peaks, grid: Grid) -> Mixed:
    """Integrate over the coefficients in closed form, and over g by the trapezoid rule."""
    (m, k), h = peaks.theta.shape, peaks.information
    linear = peaks.gradient + (h @ peaks.theta[..., None])[..., 0]
    first, lean = h[:, 0, 0], h[:, 0, 1:] / h[:, :1, 0]
    values, vectors = np.linalg.eigh(h[:, 1:, 1:] - lean[:, :, None] * h[:, None, 0, 1:])
    values = np.maximum(values, NEGLIGIBLE)[:, None]
    z = (linear[:, 1:] - lean * linear[:, :1])[:, None] @ vectors
    level = peaks.value - np.sum((peaks.gradient + linear) * peaks.theta, axis=1) / 2
    level += (linear[:, 0] ** 2 / first + LOG_2PI - np.log(first)) / 2

    def at(part: slice) -> tuple[Floats, Floats]:
        g = grid.g[part, None]
        stretch = 1 + g * values
        variances = g / stretch
        gain = (variances @ (z**2).mT)[..., 0] - np.log(stretch) @ np.ones(k - 1)
        return grid.log_mass[part] + gain / 2, variances

    rough = at(slice(None, None, 6))[0]
    alive = np.flatnonzero((rough > rough.max(axis=1, keepdims=True) - DEPTH).any(axis=0))
    part = slice(max(6 * alive[0] - 5, 0), 6 * alive[-1] + 6)
    log_weights, variances = at(part)
    top = log_weights.max(axis=1)
    weights = np.exp(log_weights - top[:, None])
    total = weights.sum(axis=1)
    axes, base = np.zeros((m, k, k)), np.zeros((m, k))
    axes[:, 0, 0], axes[:, :1, 1:], axes[:, 1:, 1:] = first**-0.5, -lean[:, None] @ vectors, vectors
    base[:, 0], ones = linear[:, 0] / first, np.ones((*weights.shape, 1))
    return Mixed(
        level + top + np.log(total),
        grid.g[part],
        weights / total[:, None],
        base,
        axes,
        np.concatenate([0 * ones, variances * z], axis=2),
        np.concatenate([ones, variances], axis=2),
    )


def locate(problem: ModeProblem, x: Floats) -> tuple[Peaks, Mixed]:
    """Expand each model's likelihood near its posterior mean."""
    (m, k, _), (intercept, phi) = x.shape, problem.likelihood.null
    grid, start = problem.grid(k - 1), np.zeros((m, k))
    start[:, 0] = intercept / np.exp(problem.log_unit)
    # The score test's statistic gives a first idea of g.
    statistic = np.sum((x @ problem.null_score) ** 2, axis=1, keepdims=True)
    gain = statistic * (grid.g / (1 + grid.g)) - (k - 1) * np.log1p(grid.g)
    g = 1 / (softmax(grid.log_mass + gain / 2, axis=1) @ (1 / grid.g))
    phis = np.full(m, max(phi, -5.0))
    peaks = maximise(problem.likelihood, x, slope_precision(g, k), start, phis, tolerance=_NEAR)
    for _ in range(4):
        mixed = mix(peaks, grid)
        gap = mixed.mean() - peaks.theta
        far = np.flatnonzero(np.einsum("mi,mij,mj->m", gap, peaks.information, gap) > 10 * _NEAR)
        if not len(far):
            return peaks, mixed
        precision = slope_precision(1 / (mixed.weights[far] @ (1 / mixed.g)), k)
        again = (precision, peaks.theta[far], peaks.phi[far])
        peaks.put(far, maximise(problem.likelihood, x[far], *again, tolerance=_NEAR))
    return peaks, mix(peaks, grid)


class Expansion(NamedTuple):
    """For m models, a normal approximation of the whitened coefficients and of log d.

    ``skew`` bounds the skewness of any combination of them, to first order. ``bend`` is the
    largest share by which the next term changed a variance.
    """

    log_evidence: Floats
    mean: Floats
    root: Floats
    phi: Floats
    phi_sd: Floats
    skew: Floats
    bend: Floats
    shrinkage: Floats


def expand(problem: ModeProblem, x: Floats, peaks: Peaks, mixed: Mixed) -> Expansion:
    """Add the terms of order 1/n, which come from the third and fourth derivatives."""
    (m, k, n), data = x.shape, problem.likelihood
    mean, root = mixed.mean(), mixed.root()
    eta, gap = np.swapaxes(np.stack([peaks.theta, mean - peaks.theta], axis=1) @ x, 0, 1)
    eta += data.offset
    third, fourth = data.bends(eta, peaks.phi)
    u = root.mT @ x
    spread, square = np.einsum("mkn,mkn->mn", u, u), gap * gap
    second = spread + square
    shift = (u @ (third * second)[..., None])[..., 0] / 2
    cubic = np.zeros((m, k, 1))
    if k**3 * n <= _MOST_CUBIC:
        narrow = u.astype(np.float32)  # a small term needs few digits
        weighted = narrow * third[:, None].astype(np.float32)
        cubic = np.concatenate([(narrow * weighted[:, [j]]) @ narrow.mT for j in range(k)], axis=2)
    paired = (cubic @ cubic.mT).astype(float)
    skew2 = np.einsum("mii->m", paired) + (k**3 * n > _MOST_CUBIC) * 4 * np.sum(shift**2, axis=1)
    correction = (
        np.einsum("mn,mn->m", third * gap, second + 2 * spread) / 6
        + np.einsum("mn,mn->m", fourth, 3 * second * second - 2 * square * square) / 24
        + np.sum(shift**2, axis=1) / 2
        + np.einsum("mii->m", paired) / 12
    )
    moved = gap + (shift[:, None] @ u)[:, 0]
    widening = (u * (fourth * second / 2 + third * moved)[:, None]) @ u.mT + paired / 2
    phi, phi_sd = peaks.phi, np.zeros(m)
    if data.family.dispersed:
        # The volume of the coefficients' posterior changes with d, which shifts that of d.
        up, down = (data.slopes(eta, phi + nudge)[1] for nudge in (0.01, -0.01))
        lean, phi_sd = -np.sum(spread * (up - down), 1) / 0.04, dispersion_precision(peaks) ** -0.5
        correction += (lean * phi_sd) ** 2 / 2 + peaks.rise
        phi, skew2 = phi + np.clip(lean * phi_sd**2, -1, 1), skew2 + (4 * phi_sd) ** 2
    # A mixture over g is not normal either, however many rows there are.
    typical = mixed.weights[:, None] @ mixed.variances
    skew2 += np.max(mixed.weights[:, None] @ (mixed.variances / typical - 1) ** 2, axis=(1, 2))
    # Where the terms are not small the series is useless, and must do no harm.
    bend = np.abs(np.linalg.eigvalsh(widening)).max(axis=1)
    trust = 1 / np.maximum(1, bend)
    return Expansion(
        mixed.log_evidence + problem.log_rest(peaks) + trust * correction,
        mean + (root @ (trust[:, None] * shift)[..., None])[..., 0],
        root + root @ widening * (trust[:, None, None] / 2),
        phi,
        phi_sd,
        np.sqrt(skew2 + 1e-12),
        bend,
        mixed.weights @ (mixed.g / (1 + mixed.g)),
    )


def most_likely(problem: ModeProblem, x: Floats, peaks: Peaks) -> Peaks:
    """Climb on to the likelihood's maximum or, under separation, nearly to its upper limit."""
    ridge = np.full(1, NEGLIGIBLE)
    return maximise(
        problem.likelihood,
        x,
        ridge,
        peaks.mode,
        peaks.phi,
        mean=peaks.mode,
        tolerance=1e-7,
        dispersion_prior=False,
    )
