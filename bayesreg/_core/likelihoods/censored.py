"""A response of which some rows give only a bound."""

from typing import Any

import numpy as np

from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.likelihoods.base import SIGMA, Family, Guess
from bayesreg._core.likelihoods.normal import Normal

_SHARED = ("name", "title", "ends", "parameters", "discrete", "has_sigma", "is_linear", "concave")


class SampledNormal(Normal):
    """Gaussian noise whose σ is integrated numerically, as it must be under censoring."""

    title, parameters = "censored Gaussian", (SIGMA,)


class Censored(Family):
    """The likelihood of some rows under a continuous family that has a `log_tail`.

    ``censoring`` is -1 where the true value is at most y, 1 where it is at least y, and otherwise
    0. Methods take the y of just these rows. New responses come from the ``base``, uncensored.
    """

    censoring: Floats

    def __init__(self, base: Family, censoring: Floats) -> None:
        self.base, self.censoring = base, censoring
        vars(self).update({name: getattr(base, name) for name in _SHARED})

    def take(self, rows: Any) -> Family:
        return Censored(self.base, self.censoring[rows])

    def guess(self, y: Floats, offset: Floats, counts: Floats, precision: Floats) -> Guess | None:
        return self.base.guess(y, offset, counts, precision)

    def information(self, trials: Any, eta: Floats, d: Any) -> Floats:
        return self.base.information(trials, eta, d)

    def pull(self, y: Floats, trials: Any) -> Floats:
        return self.censoring

    def mean(self, eta: Floats) -> Floats:
        return self.base.mean(eta)

    def link(self, mean: Floats) -> Floats:
        return self.base.link(mean)

    def log_slope(self, eta: Floats) -> Floats:
        return self.base.log_slope(eta)

    def _bounds(self, y: Floats, eta: Floats, d: Any, like: Floats) -> tuple[Bools, tuple]:
        """Mark the entries of an array that are censored, and give `log_tail`'s arguments there."""
        side = self.censoring.reshape(y.shape)
        bound = np.broadcast_to(side != 0, like.shape)
        arrays = y, side, eta, *(d if isinstance(d, tuple) else [d])
        y, side, eta, *own = (np.broadcast_to(each, like.shape)[bound] for each in arrays)
        return bound, (y, side, eta, self.given(own))

    def kernel(self, y: Floats, trials: Any, eta: Floats, d: Any) -> Floats:
        found = self.base.kernel(y, trials, eta, d)
        bound, arguments = self._bounds(y, eta, d, found)
        found[bound] = self.base.log_tail(*arguments)
        return found

    def constant(self, y: Floats, trials: Any, d: Any) -> Floats:
        return np.where(self.censoring.reshape(y.shape), 0.0, self.base.constant(y, trials, d))

    def slopes(self, y: Floats, trials: Any, eta: Floats, d: Any) -> tuple[Floats, Floats]:
        score, weight = self.base.slopes(y, trials, eta, d)
        bound, (y, side, eta, d) = self._bounds(y, eta, d, score)
        # η shifts the response on the scale of the link, so the slope is the hazard on that scale.
        log_density = self.base.log_density(y, 1, eta, d) + self.log_slope(self.link(y))
        hazard = side * np.exp(log_density - self.base.log_tail(y, side, eta, d))
        least = 0.0 if self.concave else np.minimum(hazard**2, weight[bound])
        weight[bound] = np.maximum(hazard * (hazard - score[bound]), least)
        score[bound] = hazard
        return score, weight

    def variance(self, trials: Any, eta: Floats, d: Any) -> Floats:
        return self.base.variance(trials, eta, d)

    def cdf(self, y: Floats, trials: Any, eta: Floats, d: Any) -> Floats:
        return self.base.cdf(y, trials, eta, d)

    def sample(self, rng: np.random.Generator, trials: Any, eta: Floats, d: Any) -> Floats:
        return self.base.sample(rng, trials, eta, d)


SAMPLED_NORMAL = SampledNormal()


def with_censoring(family: Family, censoring: Floats | None) -> Family:
    """Return the likelihood of rows that may be censored."""
    return family if censoring is None else Censored(family, censoring)
