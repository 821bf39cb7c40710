"""Counts with the mean μ = exp(η)."""

from typing import Any

import numpy as np
from scipy import special

from bayesreg._core.arrays import Floats
from bayesreg._core.likelihoods.base import DISPERSION, HALF_LOG_2PI, Family, Heading, stirling
from bayesreg._core.likelihoods.binomial import logistic_higher
from bayesreg._core.likelihoods.gamma import Gamma


class Poisson(Family):
    """Counts whose variance is their mean."""

    name, title = "poisson", "Poisson"

    # Each density is written relative to that at a mean of y, so that large counts do not cancel.
    def kernel(self, y: Floats, trials: Any, eta: Floats, d: Any) -> Floats:
        return y * (eta - np.log(np.maximum(y, 1))) + (y - np.exp(eta))

    def constant(self, y: Floats, trials: Any, d: Any) -> Floats:
        some = np.maximum(y, 1)
        return np.where(y > 0, -np.log(some) / 2 - HALF_LOG_2PI - stirling(some), 0.0)

    def slopes(self, y: Floats, trials: Any, eta: Floats, d: Any) -> tuple[Floats, Floats]:
        mean = np.exp(eta)
        return y - mean, mean

    def higher_derivatives(
        self, y: Floats, trials: Any, eta: Floats, d: Any
    ) -> tuple[Floats, Floats]:
        third = -np.exp(eta)
        return third, third

    def variance(self, trials: Any, eta: Floats, d: Any) -> Floats:
        return np.exp(eta)

    def cdf(self, y: Floats, trials: Any, eta: Floats, d: Any) -> Floats:
        return special.gammaincc(y + 1, np.exp(eta))

    def sample(self, rng: np.random.Generator, trials: Any, eta: Floats, d: Any) -> Floats:
        return _poisson(rng, np.exp(eta))


class NegativeBinomial(Family):
    """Counts whose variance is μ + d²μ²."""

    name, title, parameters = "negative-binomial", "negative binomial", (DISPERSION,)
    heading = Heading("dispersion", "Dispersion", "d, where the variance is μ + d²μ².")

    def kernel(self, y: Floats, trials: Any, eta: Floats, d: Any) -> Floats:
        size = d**-2.0
        ratio = np.log1p((np.exp(eta) - y) / (y + size))
        return y * (eta - np.log(np.maximum(y, 1))) - (y + size) * ratio

    def constant(self, y: Floats, trials: Any, d: Any) -> Floats:
        size = d**-2.0
        excess = stirling(y + size) - stirling(size) - np.log1p(y / size) / 2
        return Poisson().constant(y, trials, d) + excess

    def slopes(self, y: Floats, trials: Any, eta: Floats, d: Any) -> tuple[Floats, Floats]:
        mean = np.exp(eta)
        damping = 1 / (1 + d**2 * mean)
        return (y - mean) * damping, mean * damping * damping * (1 + d**2 * y)

    def higher_derivatives(
        self, y: Floats, trials: Any, eta: Floats, d: Any
    ) -> tuple[Floats, Floats]:
        return logistic_higher(y + d**-2.0, eta + 2 * np.log(d))

    def variance(self, trials: Any, eta: Floats, d: Any) -> Floats:
        return np.exp(eta) * (1 + d**2 * np.exp(eta))

    def cdf(self, y: Floats, trials: Any, eta: Floats, d: Any) -> Floats:
        return special.betainc(d**-2.0, y + 1, special.expit(-eta - 2 * np.log(d)))

    def sample(self, rng: np.random.Generator, trials: Any, eta: Floats, d: Any) -> Floats:
        return _poisson(rng, Gamma().sample(rng, trials, eta, d))


def _poisson(rng: np.random.Generator, mean: Floats) -> Floats:
    """Draw counts. Past NumPy's limit the noise is below a part in 10⁹, and is left out."""
    return np.where(mean < 1e18, rng.poisson(np.minimum(mean, 1e18)), mean)
