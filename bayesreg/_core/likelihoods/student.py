"""Heavy-tailed noise: y = η + σ t(ν)."""

from typing import Any

import numpy as np
from scipy import special

from bayesreg._core.arrays import Floats
from bayesreg._core.likelihoods.base import SIGMA, Heading, Noise, Parameter

_RATE = 0.1


def _log_prior(nu: Floats) -> Floats:
    return np.log(_RATE**2 * (nu - 2)) - _RATE * (nu - 2)


def _draw(rng: np.random.Generator, count: int) -> Floats:
    return 2 + rng.gamma(2, 1 / _RATE, count)


NU = Parameter(
    "nu",
    _log_prior,
    _draw,
    least=2.0,
    typical=2 + 2 / _RATE,
    words="a gamma prior with shape 2 and rate 0.1 on ν - 2",
)


class Student(Noise):
    """``d`` is (σ, ν), where σ is the row's scale."""

    name, title, parameters, concave = "student", "Student", (SIGMA, NU), False
    heading = Heading(
        "sigma", "Noise", "The scale of the Student noise, σ, and its degrees of freedom, ν."
    )

    def row_weight(self, y: Floats, eta: Floats, d: Any, censoring: Floats | None = None) -> Floats:
        """Return the mean of the precision weight that would make a row's noise Gaussian."""
        sigma, nu = d
        z = (y - eta) / sigma
        weight = (nu + 1) / (nu + z * z)
        if censoring is None:
            return weight
        beyond = special.stdtr(nu + 2, -censoring * z * np.sqrt(1 + 2 / nu))
        return np.where(censoring, beyond / special.stdtr(nu, -censoring * z), weight)

    def kernel(self, y: Floats, trials: Any, eta: Floats, d: Any) -> Floats:
        sigma, nu = d
        return -(nu + 1) / 2 * np.log1p((y - eta) ** 2 / (nu * sigma**2))

    def constant(self, y: Floats, trials: Any, d: Any) -> Floats:
        sigma, nu = d
        return -special.betaln(nu / 2, 0.5) - np.log(nu) / 2 - np.log(sigma)

    def slopes(self, y: Floats, trials: Any, eta: Floats, d: Any) -> tuple[Floats, Floats]:
        # The curvature is negative at an outlier. This weight has the same mean, and is more than
        # half that of the EM algorithm, so every step still climbs.
        sigma, nu = d
        weight = self.row_weight(y, eta, d) / sigma**2
        return weight * (y - eta), weight * ((nu + 1) / (nu + 3))

    def variance(self, trials: Any, eta: Floats, d: Any) -> Floats:
        sigma, nu = d
        return np.ones_like(eta) * sigma**2 * nu / (nu - 2)

    def cdf(self, y: Floats, trials: Any, eta: Floats, d: Any) -> Floats:
        sigma, nu = d
        return special.stdtr(nu, (y - eta) / sigma)

    def log_tail(self, y: Floats, side: Floats, eta: Floats, d: Any) -> Floats:
        return np.log(np.maximum(self.cdf(side * eta, 1, side * y, d), 1e-300))

    def sample(self, rng: np.random.Generator, trials: Any, eta: Floats, d: Any) -> Floats:
        sigma, nu = d
        return eta + sigma * rng.standard_t(nu, eta.shape)
