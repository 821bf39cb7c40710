"""Successes among trials: y ~ Binomial(trials, logistic(η))."""

from typing import Any

import numpy as np
from scipy import special

from bayesreg._core.arrays import Floats
from bayesreg._core.likelihoods.base import Family


class Binomial(Family):
    """Successes among trials, with the logit link."""

    name = title = "binomial"
    ends = "all successes or all failures"
    quantity, ratio, link_name, bounded = "risk", "odds ratio", "logit", True

    def pull(self, y: Floats, trials: Any) -> Floats:
        return 1.0 * (y == trials) - (y == 0)

    def mean(self, eta: Floats) -> Floats:
        return special.expit(eta)

    def link(self, mean: Floats) -> Floats:
        return special.logit(np.clip(mean, 0, 1))

    def log_slope(self, eta: Floats) -> Floats:
        return special.log_expit(eta) + special.log_expit(-eta)

    def kernel(self, y: Floats, trials: Any, eta: Floats, d: Any) -> Floats:
        return (y - trials * (eta > 0)) * eta - trials * np.log(1 + np.exp(-np.abs(eta)))

    def constant(self, y: Floats, trials: Any, d: Any) -> Floats:
        return -np.log1p(trials) - special.betaln(y + 1, trials - y + 1)

    def slopes(self, y: Floats, trials: Any, eta: Floats, d: Any) -> tuple[Floats, Floats]:
        # The smaller of the two probabilities keeps its digits however small it is.
        odds = np.exp(-np.abs(eta))
        larger = 1 / (1 + odds)
        fewer = odds * larger * trials
        return y - trials * ~np.signbit(eta) + np.copysign(fewer, eta), fewer * larger

    def higher_derivatives(
        self, y: Floats, trials: Any, eta: Floats, d: Any
    ) -> tuple[Floats, Floats]:
        return logistic_higher(trials, eta)

    def variance(self, trials: Any, eta: Floats, d: Any) -> Floats:
        return trials * np.exp(self.log_slope(eta))

    def cdf(self, y: Floats, trials: Any, eta: Floats, d: Any) -> Floats:
        below = special.betainc(np.maximum(trials - y, 1), y + 1, special.expit(-eta))
        return np.where(y >= trials, 1.0, below)

    def sample(self, rng: np.random.Generator, trials: Any, eta: Floats, d: Any) -> Floats:
        return np.asarray(rng.binomial(np.asarray(trials, np.int64), special.expit(eta)), float)


def logistic_higher(trials: Any, eta: Floats) -> tuple[Floats, Floats]:
    """Return the third and fourth derivatives of -trials log(1 + exp(η))."""
    odds = np.exp(-np.abs(eta))
    larger = 1 / (1 + odds)
    spread = odds * larger * larger
    weight = trials * spread
    return weight * np.copysign(2 * larger - 1, eta), weight * (6 * spread - 1)
