"""A family's likelihood on some rows, and the modes of many models at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import logsumexp

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.blocks import CACHED, blocks
from bayesreg._core.errors import BayesregError, NoPosteriorError
from bayesreg._core.families import DISPERSION, Family, Guess
from bayesreg._core.likelihoods.censored import with_censoring
from bayesreg._data.design.rows import Rows
from bayesreg._models.likelihoods.spans import Shared, Stacked

LEAST_LOG_DISPERSION = -18.0
NEGLIGIBLE = 1e-14  # a ridge, relative to the likelihood's curvature, that keeps the steps defined
_MOST_STEPS = 500
_NUDGE = 3e-3  # of the log dispersion, for its derivatives


@dataclass(frozen=True, eq=False)
class Responses:
    """The responses of n rows. Every array is (n,), and ``counts`` holds the frequencies.

    Methods take an (m, n) linear predictor, and m values of φ = log d. A family with other
    parameters than a dispersion has them at their `typical` values.
    """

    family: Family
    y: Floats
    trials: Floats
    counts: Floats
    offset: Floats
    precision: Floats

    @classmethod
    def of(cls, family: Family, rows: Rows) -> Self:
        """Return the likelihood of some encoded rows."""
        assert rows.y is not None
        trials = np.ones(len(rows)) if rows.trials is None else rows.trials
        offset = np.zeros(len(rows)) if rows.offset is None else rows.offset
        family = with_censoring(family, rows.censoring)
        return cls(family, rows.y, trials, rows.counts, offset, rows.precision)

    @property
    def _arrays(self) -> tuple[np.ndarray, ...]:
        return self.y, self.trials, self.counts, self.offset, self.precision

    def take(self, rows: Any) -> Self:
        """Return some of the rows."""
        return type(self)(self.family.take(rows), *(each[rows] for each in self._arrays))

    @cached_property
    def narrowed(self) -> Self | None:
        """The same in single precision, which is far quicker, if that is good to about 10⁻⁴."""
        if self.family.parameters or self.family.is_linear:
            return None
        if self.counts @ (self.trials + self.y) > 2e4:
            return None
        return type(self)(self.family, *(each.astype("float32") for each in self._arrays))

    @cached_property
    def observations(self) -> int:
        """The number of rows or of binomial trials, counting frequencies."""
        return round(float(self.counts @ self.trials))

    @cached_property
    def _repeats(self) -> bool:
        return bool((self.counts != 1).any())

    @cached_property
    def _distinct(self) -> tuple[Floats, Floats]:
        values, which = np.unique(np.c_[self.y, self.trials], axis=0, return_inverse=True)
        return values, np.bincount(which, self.counts)

    @cached_property
    def _constant(self) -> float:
        y, trials = self.y.astype(float), self.trials.astype(float)
        return float(np.sum(self.family.constant(y, trials, self.family.given([])) * self.counts))

    @cached_property
    def guess(self) -> Guess | None:
        """The fit without slopes, unless `maximise` finds it, as with no parameter but d."""
        family = self.family
        found = family.guess(self.y, self.offset, self.counts, self.precision)
        if found or family.dispersed or not family.parameters:
            return found
        from scipy.optimize import minimize

        def depth(point: Floats) -> float:
            eta, d = point[0] + self.offset, family.given(family.at(point[1:]))
            return -float(self.counts @ family.log_density(self.y, self.trials, eta, d))

        level = family.link(self.counts @ self.y / self.observations) - self.offset.mean()
        with np.errstate(all="ignore"):
            start = np.r_[level, np.zeros(len(family.parameters))]
            level, *phi = minimize(depth, start, method="Nelder-Mead", tol=1e-8).x
        values = family.at(phi)
        weights = family.information(self.trials, level + self.offset, family.given(values))
        return Guess(level, np.array(values), self.counts * weights)

    @cached_property
    def typical(self) -> Floats:
        """The φ of each parameter in that fit, or else zeros."""
        least = np.array([each.least for each in self.family.parameters])
        return np.log(self.guess.values - least) if self.guess else np.zeros(len(least))

    @cached_property
    def unit(self) -> float:
        """The size of a large change in η: the response's own sd, or 1 on the scale of a link."""
        return float(np.exp(self.typical[0])) if self.family.has_sigma else 1.0

    @cached_property
    def null(self) -> tuple[float, float]:
        """The intercept and log dispersion of greatest likelihood, with no slopes."""
        family = self.family
        if self.guess:
            return self.guess.level, 0.0
        pull = family.pull(self.y, self.trials)[self.counts * self.trials > 0]
        if abs(pull.sum()) == len(pull):
            raise NoPosteriorError(
                f"The response is {'a success' if pull.sum() > 0 else 'zero'} in every row, so "
                "nothing bounds the intercept and the posterior does not exist."
            )
        exposure = logsumexp(self.offset, b=self.counts * self.trials / self.observations)
        start = family.link(self.counts @ self.y / self.observations) - exposure
        ones, zero = np.ones((1, 1, len(self.y))), np.zeros(1)
        for _ in range(2):
            peak = maximise(self, ones, zero, np.full((1, 1), start), dispersion_prior=False)
            start = peak.mode[0, 0]
        return float(start), float(peak.phi[0])

    @cached_property
    def null_weights(self) -> Floats:
        """The rows' Fisher weights in that fit."""
        if self.guess:
            return self.guess.weights
        eta, d = self.null[0] + self.offset, self.own(np.array([self.null[1]]))
        return self.counts * self.family.information(self.trials, eta[None], d)[0]

    def own(self, phi: Floats) -> Any:
        """Return the family's ``d``, (m, 1)."""
        return self.family.given(self.family.at(self.typical[:, None, None] + phi[:, None]))

    def total(self, eta: Floats, phi: Floats) -> Floats:
        """Return m log likelihoods."""
        d = self.own(phi)
        kernel = self.family.kernel(self.y, self.trials, eta, d) @ self.counts
        return kernel.astype(float) + self.constants(d)

    def slopes(self, eta: Floats, phi: Floats) -> tuple[Floats, Floats]:
        """Return each row's first derivative, and minus its second."""
        score, weight = self.family.slopes(self.y, self.trials, eta, self.own(phi))
        return (score * self.counts, weight * self.counts) if self._repeats else (score, weight)

    def row_kernels(self, eta: Floats, own: list[Floats]) -> Floats:
        """Return the kernel for one observation of each row, given an (n, Q) η and parameters."""
        return self.family.kernel(
            self.y[:, None], self.trials[:, None], eta, self.family.given(own)
        )

    def row_slopes(self, eta: Floats, own: list[Floats]) -> tuple[Floats, Floats]:
        """Return its first derivative, and minus its second."""
        return self.family.slopes(
            self.y[:, None], self.trials[:, None], eta, self.family.given(own)
        )

    def constants(self, d: Any) -> Floats | float:
        """Return the part of m log likelihoods that has no η in it, given (m, 1) parameters.

        A σ may be (m, n).
        """
        if not self.family.parameters:
            return self._constant
        if self.family.has_sigma or self.family.censoring is not None:
            each = self.family.constant(self.y, self.trials, d)
            return each @ (self.counts if each.shape[1] > 1 else self.counts.sum(keepdims=True))
        values, counts = self._distinct
        return self.family.constant(values[:, 0], values[:, 1], d) @ counts

    def higher_derivatives(self, eta: Floats, phi: Floats) -> tuple[Floats, Floats]:
        """Return each row's third and fourth derivatives."""
        third, fourth = self.family.higher_derivatives(self.y, self.trials, eta, self.own(phi))
        return third * self.counts, fourth * self.counts

    def at(self, x: Floats, theta: Floats, phi: Floats, rough: bool = False) -> Floats:
        """Return the log likelihood of one model, whose columns are (k, n), at many points."""
        own = (rough and self.narrowed) or self
        with np.errstate(all="ignore"):
            values = [
                own.total((theta[part] @ x + self.offset).astype(own.y.dtype), phi[part])
                for part in blocks(len(theta), min(len(self.y), CACHED // 4), CACHED)
            ]
        return np.nan_to_num(np.concatenate(values), nan=-np.inf, posinf=-np.inf, neginf=-np.inf)


def by_size(columns: Bools, rows: int) -> Iterator[tuple[Ints, Ints]]:
    """Yield positions among some models, in small batches of one size, with their columns."""
    sizes = columns.sum(axis=1)
    for size in np.unique(sizes):
        alike = np.flatnonzero(sizes == size)
        # A model has a value for each row, and an array of third derivatives.
        step = min(4 * CACHED // rows, 32 * CACHED // max(size, 1) ** 3 + 1)
        for some in (alike[run] for run in blocks(len(alike), 1, step)):
            yield some, np.nonzero(columns[some])[1].reshape(len(some), size)


class Quadratics(NamedTuple):
    """Quadratic approximations of m log likelihoods, each about a point near a mode.

    Attributes
    ----------
    theta, phi
        The (m, k) coefficients and the (m,) log dispersions at that point.
    value, gradient, information
        The log likelihood there, its gradient in theta, and minus its Hessian.
    step, rise
        What remains to the mode, and how much higher the log posterior is there.
    sharpness
        Minus the second derivative in phi; 1 if there is no dispersion.
    """

    theta: Floats
    phi: Floats
    value: Floats
    gradient: Floats
    information: Floats
    step: Floats
    rise: Floats
    sharpness: Floats

    @property
    def mode(self) -> Floats:
        """The coefficients after the last step."""
        return self.theta + self.step

    def put(self, models: Ints, others: "Quadratics") -> None:
        """Replace some of the models."""
        for mine, theirs in zip(self, others, strict=True):
            mine[models] = theirs


def maximise(
    data: Responses,
    x: Floats | Shared,
    precision: Floats,
    start: Floats,
    phi: Floats | None = None,
    *,
    mean: Floats | float = 0.0,
    step: Floats | None = None,
    tolerance: float = 1e-11,
    dispersion_prior: bool = True,
) -> Quadratics:
    """Find the modes of m models, by Newton's method with step halving.

    The coefficients and the dispersion are nearly orthogonal, so each takes its own step.

    Parameters
    ----------
    x : (m, k, n) or (1, k, n) array, or Shared
        Each model's columns, or those that all share.
    precision, mean
        Independent normal priors, broadcast to (m, k).
    start, phi : (m, k) and (m,) arrays
    step : (m, k) array, optional
        A first step to try.
    tolerance
        Stop once twice the rise that a step promises is below this.
    """
    (m, k), dispersed = start.shape, data.family.dispersed
    precision, mean = np.broadcast_to(precision, (m, k)), np.broadcast_to(mean, (m, k))
    phi = np.zeros(m) if phi is None else phi.copy()
    blank = map(np.zeros, [(m,), (m, k), (m, k, k), (m, k), (m,), (m,)])
    peaks = Quadratics._make([start.copy(), phi, *blank])
    peaks.step[:] = 0.0 if step is None else step
    rounding = 1e-16 * float(data.counts @ np.abs(data.y)) * data.family.discrete
    span = x if isinstance(x, Shared) else Stacked(x)
    active, height, turn = np.arange(m), np.full(m, -np.inf), np.zeros(m)

    def with_prior(value: Floats, phi: Floats) -> Floats:
        return value + DISPERSION.log_prior(phi) if dispersed and dispersion_prior else value

    with np.errstate(all="ignore"):
        for _ in range(_MOST_STEPS):
            own = span.take(active)
            theta, phi = peaks.mode[active], (peaks.phi + turn)[active]
            eta = own.predictor(theta) + data.offset
            value, (score, weight) = data.total(eta, phi), data.slopes(eta, phi)
            gradient, information = own.sums(score, weight)
            pull = precision[active] * (theta - mean[active])
            reached = with_prior(value, phi) - np.sum(pull * (theta - mean[active]), axis=1) / 2
            better = reached >= height[active] - 1e-10 * (1 + np.abs(reached))
            better &= np.isfinite(reached + information.sum(axis=(1, 2)))
            curvature = np.where(better[:, None, None], information, np.eye(k))
            # A share of the diagonal, too, keeps the steps defined where the columns are dependent.
            np.einsum("mii->mi", curvature)[:] *= 1 + NEGLIGIBLE
            np.einsum("mii->mi", curvature)[:] += precision[active]
            step = np.linalg.solve(curvature, (gradient - pull)[..., None])[..., 0]
            rise, sharpness = np.sum(step * (gradient - pull), axis=1) / 2, np.ones(len(active))
            if dispersed:
                here = with_prior(value, phi)
                up, down = (
                    with_prior(data.total(eta, phi + nudge), phi + nudge) - here
                    for nudge in (_NUDGE, -_NUDGE)
                )
                slope, sharpness = (up - down) / (2 * _NUDGE), -(up + down) / _NUDGE**2
                move = slope / np.maximum(sharpness, np.abs(slope) + 1e-6)
                move = np.maximum(move, LEAST_LOG_DISPERSION - phi)
                rise += move * slope / 2
                turn[active] = np.where(better, move, turn[active] / 2)
            found = Quadratics(theta, phi, value, gradient, information, step, rise, sharpness)
            peaks.put(active[better], Quadratics(*(each[better] for each in found)))
            peaks.step[active[~better]] /= 2
            peaks.rise[active[~better]] /= 2
            height[active[better]] = reached[better]
            # A step that has been halved to nothing has met the rounding of the likelihood.
            least = tolerance + 1e-14 * np.abs(height[active]) + rounding
            least = np.where(better, least, np.minimum(least, 1e-9 + rounding))
            active = active[~(np.isfinite(height[active]) & (2 * peaks.rise[active] <= least))]
            if not len(active):
                return peaks
    raise not_converged(data.family)


def not_converged(family: Family) -> BayesregError:
    """Return the error for Newton's steps that never settle."""
    return BayesregError(
        f"The {family.title} fit did not converge. Look for an extreme offset or prior, or for "
        "terms that nearly repeat each other."
    )
