"""Gaussian noise: y = η + σ N(0, 1)."""

from typing import Any

import numpy as np
from scipy import special

from bayesreg._core.arrays import Floats
from bayesreg._core.likelihoods.base import HALF_LOG_2PI, Noise

GAUSSIAN = "gaussian"


class Normal(Noise):
    """Gaussian noise. ``d`` is the row's sd; σ belongs to the prior."""

    name, title = GAUSSIAN, "Gaussian"

    def log_tail(self, y: Floats, side: Floats, eta: Floats, d: Any) -> Floats:
        return special.log_ndtr(side * (eta - y) / d)

    def kernel(self, y: Floats, trials: Any, eta: Floats, d: Any) -> Floats:
        return -(((y - eta) / d) ** 2) / 2

    def constant(self, y: Floats, trials: Any, d: Any) -> Floats:
        return -np.log(d) - HALF_LOG_2PI

    def slopes(self, y: Floats, trials: Any, eta: Floats, d: Any) -> tuple[Floats, Floats]:
        return (y - eta) / d**2, np.ones_like(eta) / d**2

    def variance(self, trials: Any, eta: Floats, d: Any) -> Floats:
        return np.ones_like(eta) * d**2

    def cdf(self, y: Floats, trials: Any, eta: Floats, d: Any) -> Floats:
        return special.ndtr((y - eta) / d)

    def sample(self, rng: np.random.Generator, trials: Any, eta: Floats, d: Any) -> Floats:
        return eta + d * rng.standard_normal(eta.shape)


NORMAL = Normal()
