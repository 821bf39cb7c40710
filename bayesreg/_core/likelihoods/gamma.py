"""Positive values with the mean μ = exp(η)."""

from typing import Any

import numpy as np
from scipy import special

from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.likelihoods.base import DISPERSION, HALF_LOG_2PI, Family, Heading, stirling


class Gamma(Family):
    """Positive values whose variance is d²μ²."""

    name = title = "gamma"
    quantity, ratio, wanted, discrete = "mean", "mean ratio", "positive", False
    parameters, ends = (DISPERSION,), "all censored on one side"
    heading = Heading("dispersion", "Dispersion", "d, where the variance is d²μ².")

    def admits(self, y: Floats) -> Bools:
        return y > 0

    def log_tail(self, y: Floats, side: Floats, eta: Floats, d: Any) -> Floats:
        size = d**-2.0
        x, upper = size * y * np.exp(-eta), side > 0
        tail = np.empty(x.shape)
        tail[upper] = special.gammaincc(size[upper], x[upper])
        tail[~upper] = special.gammainc(size[~upper], x[~upper])
        # Where that underflows, the density falls exponentially.
        far = tail < 1e-280
        found, y, eta, d = np.log(np.where(far, 1, tail)), y[far], eta[far], d[far]
        found[far] = self.log_density(y, 1, eta, d) + np.log(y / np.abs(x - size)[far])
        return found

    def kernel(self, y: Floats, trials: Any, eta: Floats, d: Any) -> Floats:
        gap = np.log(y) - eta
        return (gap - np.expm1(gap)) * d**-2.0

    def constant(self, y: Floats, trials: Any, d: Any) -> Floats:
        return -np.log(y) - (np.log(d) + HALF_LOG_2PI + stirling(d**-2.0))

    def slopes(self, y: Floats, trials: Any, eta: Floats, d: Any) -> tuple[Floats, Floats]:
        weight = np.exp(np.log(y) - eta) * d**-2.0
        return weight - d**-2.0, weight

    def higher_derivatives(
        self, y: Floats, trials: Any, eta: Floats, d: Any
    ) -> tuple[Floats, Floats]:
        weight = self.slopes(y, trials, eta, d)[1]
        return weight, -weight

    def variance(self, trials: Any, eta: Floats, d: Any) -> Floats:
        return (d * np.exp(eta)) ** 2

    def cdf(self, y: Floats, trials: Any, eta: Floats, d: Any) -> Floats:
        return special.gammainc(d**-2.0, y * np.exp(-eta) / d**2)

    def sample(self, rng: np.random.Generator, trials: Any, eta: Floats, d: Any) -> Floats:
        return rng.gamma(d**-2.0, d**2 * np.exp(eta))
