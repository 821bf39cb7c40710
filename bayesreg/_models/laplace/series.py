"""Laplace's method with its next term, for many models of independent rows at once.

A model's coefficients are first changed so that under the prior they are independent, and the
slopes have the variance g. One eigendecomposition then serves every g. A normal prior has g = 1.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import NoPosteriorError
from bayesreg._core.families import DISPERSION
from bayesreg._core.quadrature import within_reach
from bayesreg._core.subsets import AliasedError
from bayesreg._models.coefficients.base import Coefficients
from bayesreg._models.coefficients.g import GCoefficients
from bayesreg._models.coefficients.independent import NormalCoefficients
from bayesreg._models.integration.importance import LOG_2PI
from bayesreg._models.likelihoods.newton import (
    LEAST_LOG_DISPERSION,
    NEGLIGIBLE,
    Quadratics,
    Responses,
    maximise,
)

DEPTH = 25.0  # a value of g this far below the peak, in log probability, is left out
_NEAR = 0.02  # the squared distance from a mode, in sds, at which an expansion is as good
_MOST_CUBIC = 2 * 10**9  # multiplications for one model's array of third derivatives


class Line(NamedTuple):
    """Values of g in rising order, and the log of the prior's mass at each.

    For large g the prior's density falls as g to the power -``tail``/2.
    """

    g: Floats
    log_mass: Floats
    tail: float = np.inf


class Whitened(NamedTuple):
    """m models of k coefficients θ, whose held coefficients are ``back @ θ``.

    Given g, θ is N(``mean``, g I), except that the first has the prior precision ``first``. The
    columns ``x`` are (m, k, n), ``back`` is (m, k, k) and ``mean`` is (m, k).
    """

    x: Floats
    back: Floats
    mean: Floats
    first: float

    def take(self, models: Ints) -> "Whitened":
        """Return some of the models."""
        return Whitened(self.x[models], self.back[models], self.mean[models], self.first)

    def precision(self, g: Floats) -> Floats:
        """Return the (len(g), k) prior precisions."""
        return np.where(np.arange(self.x.shape[1]) > 0, 1 / g[:, None], self.first)


@dataclass(frozen=True, eq=False)
class Problem:
    """Some responses, their (n, K) columns, and a prior that may have been set by other rows.

    ``separated`` says whether the model with every column has no maximum of the likelihood.
    """

    responses: Responses
    x: Floats
    coefficients: Coefficients
    separated: bool
    _lines: dict[int, Line] = field(default_factory=dict, init=False)

    @property
    def weights(self) -> Floats:
        """The null model's Fisher weights, which define the g family."""
        assert self.coefficients.null.weights is not None
        return self.coefficients.null.weights

    @property
    def origin(self) -> Floats:
        """The row at which the intercept is held."""
        return self.coefficients.origin

    @property
    def has_g(self) -> bool:
        """Whether the prior is of the g family, and so flat in the intercept."""
        return isinstance(self.coefficients, GCoefficients)

    def line(self, k: int) -> Line:
        """Return the values of g for a model with k slopes."""
        if not isinstance(prior := self.coefficients, GCoefficients):
            return Line(np.ones(1), np.zeros(1))
        if k not in self._lines:
            self._lines[k] = Line(*prior.line(k))
        return self._lines[k]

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

    def whitened(self, columns: Ints) -> Whitened:
        """Return m models. Under the g family their columns are orthonormal in the weights."""
        if isinstance(self.coefficients, NormalCoefficients):
            mean, sd = (each[columns] for each in self.coefficients.scales[:2])
            x = (self.x.T[columns] - self.origin[columns, None]) * sd[:, :, None]
            return Whitened(x, sd[:, :, None] * np.eye(columns.shape[1]), mean / sd, 1.0)
        centred, triangle = self.factors
        factor = np.linalg.qr(triangle[columns].mT, mode="r")
        pivots = np.einsum("mii->mi", factor)
        for model, j in np.argwhere(np.abs(pivots) <= 1e-12 * self._lengths[columns]):
            parts = np.linalg.solve(factor[model, :j, :j], factor[model, :j, j]) * pivots[model, :j]
            involved = np.abs(parts) > 1e-6 * np.abs(parts).max()
            raise AliasedError(columns[model, : j + 1][np.append(involved, True)])
        back = np.linalg.inv(factor * np.sign(pivots)[..., None])
        return Whitened(back.mT @ centred[columns], back, np.zeros(columns.shape), 0.0)

    @cached_property
    def log_unit(self) -> float:
        """The log prior density of the first whitened coefficient, at its peak if it has one."""
        return -float(np.log(self.weights.sum()) if self.has_g else LOG_2PI) / 2

    @cached_property
    def null_score(self) -> Floats:
        """Each row's first derivative in the null model."""
        intercept, phi = self.responses.null
        score, _ = self.responses.slopes(intercept + self.responses.offset[None], np.array([phi]))
        return score[0]

    def log_rest(self, peaks: Quadratics) -> Floats:
        """Return what the flat intercept's scale and the dispersion add to Laplace's evidence."""
        if not self.responses.family.dispersed:
            return np.full(len(peaks.phi), self.log_unit)
        if peaks.phi.min() <= LEAST_LOG_DISPERSION + 1:
            raise NoPosteriorError(
                "The terms fit the response exactly, which leaves nothing from which to learn "
                "the dispersion. Check that no predictor is derived from the response."
            )
        volume = (LOG_2PI - np.log(dispersion_precision(peaks))) / 2
        return self.log_unit + DISPERSION.log_prior(peaks.phi) + volume


def dispersion_precision(peaks: Quadratics) -> Floats:
    """Return the precision of log d. At a mode it is rarely below the prior's own, which is 1."""
    return np.maximum(peaks.sharpness, 0.5)


class OverG(NamedTuple):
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


def mix(peaks: Quadratics, models: Whitened, grid: Line) -> OverG:
    """Integrate over the coefficients in closed form, and over g by the trapezoid rule."""
    # Measure from the prior's mean, and take the first coefficient's prior into the quadratic.
    (m, k), theta = peaks.theta.shape, peaks.theta - models.mean
    own = models.first * np.eye(1, k)
    h, gradient = peaks.information + own * own.T, peaks.gradient - own * theta
    linear = gradient + (h @ theta[..., None])[..., 0]
    first, lean = h[:, 0, 0], h[:, 0, 1:] / h[:, :1, 0]
    values, vectors = np.linalg.eigh(h[:, 1:, 1:] - lean[:, :, None] * h[:, None, 0, 1:])
    values = np.maximum(values, NEGLIGIBLE)[:, None]
    z = (linear[:, 1:] - lean * linear[:, :1])[:, None] @ vectors
    level = peaks.value - np.sum((gradient + linear + own * theta) * theta, axis=1) / 2
    level += (linear[:, 0] ** 2 / first + LOG_2PI - np.log(first)) / 2

    def at(part: slice) -> tuple[Floats, Floats]:
        g = grid.g[part, None]
        stretch = 1 + g * values
        variances = g / stretch
        gain = (variances @ (z**2).mT)[..., 0] - np.log(stretch) @ np.ones(k - 1)
        return grid.log_mass[part] + gain / 2, variances

    part = within_reach(lambda some: at(some)[0], DEPTH)
    log_weights, variances = at(part)
    top = log_weights.max(axis=1)
    weights = np.exp(log_weights - top[:, None])
    total = weights.sum(axis=1)
    axes, base = np.zeros((m, k, k)), np.zeros((m, k))
    axes[:, 0, 0], axes[:, :1, 1:], axes[:, 1:, 1:] = first**-0.5, -lean[:, None] @ vectors, vectors
    base[:, 0], ones = linear[:, 0] / first, np.ones((*weights.shape, 1))
    return OverG(
        level + top + np.log(total),
        grid.g[part],
        weights / total[:, None],
        base + models.mean,
        axes,
        np.concatenate([0 * ones, variances * z], axis=2),
        np.concatenate([ones, variances], axis=2),
    )


def locate(problem: Problem, models: Whitened) -> tuple[Quadratics, OverG]:
    """Expand each model's likelihood near its posterior mean."""
    x, data, (intercept, phi) = models.x, problem.responses, problem.responses.null
    (m, k, _), start = x.shape, np.zeros(models.mean.shape)
    grid = problem.line(k - 1)
    if problem.coefficients.design.encoder.has_intercept:
        start[:, 0] = intercept / models.back[:, 0, 0]
    # The score test's statistic gives a first idea of g.
    statistic = np.sum((x @ problem.null_score) ** 2, axis=1, keepdims=True)
    gain = statistic * (grid.g / (1 + grid.g)) - (k - 1) * np.log1p(grid.g)
    g = 1 / (softmax(grid.log_mass + gain / 2, axis=1) @ (1 / grid.g))
    first = models.precision(g), start, np.full(m, max(phi, -5.0))
    peaks = maximise(data, x, *first, mean=models.mean, tolerance=_NEAR)
    for _ in range(4):
        mixed = mix(peaks, models, grid)
        gap = mixed.mean() - peaks.theta
        far = np.flatnonzero(np.einsum("mi,mij,mj->m", gap, peaks.information, gap) > 10 * _NEAR)
        if not len(far):
            return peaks, mixed
        precision = models.precision(1 / (mixed.weights[far] @ (1 / mixed.g)))
        again = (precision, peaks.theta[far], peaks.phi[far])
        peaks.put(far, maximise(data, x[far], *again, mean=models.mean[far], tolerance=_NEAR))
    return peaks, mix(peaks, models, grid)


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


def expand(problem: Problem, x: Floats, peaks: Quadratics, mixed: OverG) -> Expansion:
    """Add the terms of order 1/n, which come from the third and fourth derivatives."""
    (m, k, n), data = x.shape, problem.responses
    mean, root = mixed.mean(), mixed.root()
    eta, gap = np.swapaxes(np.stack([peaks.theta, mean - peaks.theta], axis=1) @ x, 0, 1)
    eta += data.offset
    third, fourth = data.higher_derivatives(eta, peaks.phi)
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
    skew2 = np.einsum("mii->m", paired) if k**3 * n <= _MOST_CUBIC else 4 * np.sum(shift**2, axis=1)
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


def most_likely(problem: Problem, x: Floats, peaks: Quadratics) -> Quadratics:
    """Climb on to the likelihood's maximum or, under separation, nearly to its upper limit."""
    ridge = np.full(1, NEGLIGIBLE if problem.has_g else NEGLIGIBLE * problem.weights.sum())
    return maximise(
        problem.responses,
        x,
        ridge,
        peaks.mode,
        peaks.phi,
        mean=peaks.mode,
        tolerance=1e-7,
        dispersion_prior=False,
    )
