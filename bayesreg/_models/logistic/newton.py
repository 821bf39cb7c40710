"""The modes of many logistic models at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, log_expit

from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.errors import BayesregError

_BLOCK = 2**19  # numbers held at once for each working array
_MOST_PRODUCTS = 2**24
_MOST_STEPS = 200
_CONVERGED = 1e-11  # twice the rise that a step promises; that last step is still taken
_NEGLIGIBLE = 1e-14  # a ridge, for each observation, that only keeps the steps defined


@dataclass(frozen=True, eq=False)
class Objective:
    """The log likelihood plus the log density of independent normal priors.

    A model is a row of k booleans. Its other coefficients are held at zero.

    Attributes
    ----------
    z : (n, k) array
    signs, counts, offset : (n,) arrays
        +1 for the second class and −1 for the first; frequencies; the offset.
    mean, precision : (k,) arrays
        The prior.
    """

    z: Floats
    signs: Floats
    counts: Floats
    offset: Floats
    mean: Floats
    precision: Floats

    def without_prior(self, z: Floats) -> "Objective":
        """Return the likelihood alone, for these columns of the same rows."""
        size = z.shape[1]
        ridge = np.full(size, _NEGLIGIBLE * self.counts.sum())
        return Objective(z, self.signs, self.counts, self.offset, np.zeros(size), ridge)

    def batches(self, count: int) -> Iterator[slice]:
        """Split ``count`` models into batches that keep the working arrays small."""
        step = max(1, _BLOCK // max(len(self.z), self.z.shape[1] ** 2))
        return (slice(start, min(start + step, count)) for start in range(0, count, step))

    def margins(self, theta: Floats) -> Floats:
        """Return the (m, n) log odds of each row's own class."""
        return (theta @ self.z.T + self.offset) * self.signs

    def log_likelihood(self, theta: Floats) -> Floats:
        """Return the log likelihood at each row of ``theta``."""
        return log_expit(self.margins(theta)) @ self.counts

    def maximise(self, models: Bools, start: Floats | None = None) -> Floats:
        """Return the (m, k) modes, by Newton's method with step halving."""
        theta = np.zeros(models.shape) if start is None else start.copy()
        active, value = np.arange(len(models)), self._value(theta, models)
        for _ in range(_MOST_STEPS):
            here, masks = theta[active], models[active]
            miss = expit(-self.margins(here))
            slope = (miss * (self.signs * self.counts)) @ self.z
            slope = masks * (slope - self.precision * (here - self.mean))
            step = np.linalg.solve(self._curvature(miss, masks), slope[..., None])[..., 0]
            floor = value[active] - 1e-13 * (1 + np.abs(value[active]))
            moving = np.sum(step * slope, axis=1) > _CONVERGED
            todo = np.flatnonzero(moving)
            while len(todo):
                value[active[todo]] = self._value(here[todo] + step[todo], masks[todo])
                todo = todo[value[active[todo]] < floor[todo]]
                step[todo] /= 2
            theta[active] = here + step
            active = active[moving]
            if not len(active):
                return theta
        raise BayesregError(
            "The logistic fit did not converge. Look for an extreme offset or prior, or for "
            "terms that nearly repeat each other."
        )

    def laplace(self, theta: Floats, models: Bools) -> tuple[Floats, Floats]:
        """Return Laplace's log evidence, and (m, k, k) square roots of the covariances."""
        factor = np.linalg.cholesky(self._curvature(expit(-self.margins(theta)), models))
        half_log_det = np.log(np.diagonal(factor, axis1=1, axis2=2)).sum(axis=1)
        evidence = self._value(theta, models) + models @ np.log(self.precision) / 2 - half_log_det
        return evidence, np.swapaxes(np.linalg.inv(factor), 1, 2) * models[:, :, None]

    def _value(self, theta: Floats, models: Bools) -> Floats:
        return self.log_likelihood(theta) - (models * (theta - self.mean) ** 2) @ self.precision / 2

    def _curvature(self, miss: Floats, models: Bools) -> Floats:
        """Return the negative Hessians, with the identity in place of excluded coefficients."""
        (n, k), weights = self.z.shape, miss * (1 - miss) * self.counts
        if len(models) > k and n * k * k <= _MOST_PRODUCTS:
            hessians = (weights @ self._products).reshape(-1, k, k)
        else:
            hessians = np.stack([(self.z.T * row) @ self.z for row in weights])
        hessians *= models[:, :, None] & models[:, None, :]
        hessians[:, np.arange(k), np.arange(k)] += np.where(models, self.precision, 1.0)
        return hessians

    @cached_property
    def _products(self) -> Floats:
        return (self.z[:, :, None] * self.z[:, None, :]).reshape(len(self.z), -1)
