"""The twin's likelihoods: the law of the response, given the linear predictor η."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import optimize
from scipy.special import betaln, expit, gammaln, log_expit

from bayesreg._core.arrays import Floats
from bayesreg._data.design.rows import Rows
from bayesreg._validation.twins.observations import Values


@dataclass(frozen=True, eq=False)
class Likelihood:
    """A response with the location η and the noise scale σ. A subclass gives `law` and `draw`.

    ``proper`` says whether the prior on the coefficients is, and ``categories`` are an ordinal's.
    """

    rows: Rows
    proper: bool = False
    categories: tuple[Any, ...] = ()

    has_sigma: ClassVar[bool] = True
    dtype: ClassVar[type] = float

    @property
    def n(self) -> int:
        """The number of observations, as the priors on g count them."""
        return int(self.rows.counts.sum())

    @property
    def working(self) -> Rows:
        """The nearest Gaussian problem. It gives the g-prior's weights, and guides NUTS."""
        return self.rows

    def law(self, eta: Any, scale: Any) -> tuple[Any, dict[str, Any]]:
        """Declare any parameters of its own. Return a PyMC distribution and its arguments."""
        raise NotImplementedError

    def mean(self, eta: Floats) -> Floats:
        """Return the mean response, of one trial."""
        return eta

    def expected(self, eta: Floats, draws: Values) -> Floats:
        """Return the same under s draws, if it depends on more than η."""
        return self.mean(eta)

    def observed(self, rows: Rows) -> np.ndarray:
        """Return some responses as the `law` takes them."""
        return np.array(rows.y, self.dtype)

    def draw(self, eta: Floats, scale: Floats, draws: Values, rows: Rows, rng: Any) -> Floats:
        """Return (s, rows) new responses under s draws."""
        raise NotImplementedError


class Gaussian(Likelihood):
    """The only likelihood whose rows can be compressed."""

    def law(self, eta: Any, scale: Any) -> tuple[Any, dict[str, Any]]:
        return pm.Normal, {"mu": eta, "sigma": scale}

    def draw(self, eta: Floats, scale: Floats, draws: Values, rows: Rows, rng: Any) -> Floats:
        return rng.normal(eta, scale)


class Family(Likelihood):
    """A response without σ. Its link is the logarithm, unless `mean` says otherwise.

    A ``dispersed`` one has a dispersion d, and ``size`` stands for 1 / d².
    """

    has_sigma = False
    dtype: ClassVar[type] = np.int64
    dispersed: ClassVar[bool] = False
    climbs: ClassVar[bool] = True  # whether `maxima` can find its greatest likelihood

    def log_density(self, eta: Floats, size: Any) -> Floats:
        """Return each row's log likelihood."""
        raise NotImplementedError

    def derivatives(self, eta: Floats, size: Any) -> tuple[Floats, Floats]:
        """Return the slope of each row's log likelihood in η, and minus its curvature."""
        raise NotImplementedError

    def mean(self, eta: Floats) -> Floats:
        return np.exp(eta)

    @cached_property
    def y(self) -> Floats:
        """The responses."""
        return np.asarray(self.rows.y)

    @property
    def largest_size(self) -> float:
        """A size beyond which rounding swamps the likelihood."""
        return 1e5 * (1 + self.y.mean())

    @cached_property
    def null(self) -> tuple[float, float]:
        """The intercept and the size that maximise the likelihood without slopes or terms."""
        offset, counts = offset_of(self.rows), self.rows.counts
        ends = np.log(self.y.mean()) + np.array([-offset.max() - 50, -offset.min() + 50])

        def intercept(size: float) -> float:
            def slope(a: float) -> float:
                return float(counts @ self.derivatives(a + offset, size)[0])

            return optimize.brentq(slope, *ends, xtol=1e-13)

        def deviance(log_size: float) -> float:
            size = np.exp(log_size)
            return -float(counts @ self.log_density(intercept(size) + offset, size))

        size = 1.0
        if self.dispersed:
            bounds = -12, 12 + np.log(self.largest_size)  # the weights need only a rough maximum
            size = np.exp(
                optimize.minimize_scalar(deviance, None, bounds, options={"xatol": 1e-8}).x
            )
        return intercept(size), size

    @cached_property
    def working(self) -> Rows:
        """One step of Fisher's scoring from the fit without slopes, whose weights are W₀."""
        return self.scored(type(self))

    def scored(self, law: type["Family"]) -> Rows:
        """Return that step, with the information of an uncensored ``law``."""
        (intercept, size), rows = self.null, self.rows
        eta = intercept + offset_of(rows)
        # The curvature is linear in y, so at the expected response it is the information.
        expected = law(replace(rows, y=trials_of(rows) * self.mean(eta)))
        weights = expected.derivatives(eta, size)[1].clip(1e-100)
        step = self.derivatives(eta, size)[0] / weights
        if rows.places is not None:  # a small group would follow a long step, and overflow
            step = step.clip(-3, 3)
        return replace(rows, y=intercept + step, offset=None, weights=weights)


class Binomial(Family):
    """Successes in some trials, or the second of two classes, with the logit link."""

    @property
    def n(self) -> int:
        return int(self.rows.counts @ trials_of(self.rows))

    def law(self, eta: Any, scale: Any) -> tuple[Any, dict[str, Any]]:
        trials = pm.Data("trials", trials_of(self.rows).astype(np.int64))
        return pm.Binomial, {"n": trials, "logit_p": eta}

    def mean(self, eta: Floats) -> Floats:
        return expit(eta)

    def draw(self, eta: Floats, scale: Floats, draws: Values, rows: Rows, rng: Any) -> Floats:
        return rng.binomial(trials_of(rows).astype(np.int64), expit(eta))

    def log_density(self, eta: Floats, size: Any) -> Floats:
        y, n = self.y, trials_of(self.rows)
        return y * eta + n * log_expit(-eta) - betaln(y + 1, n - y + 1) - np.log1p(n)

    def derivatives(self, eta: Floats, size: Any) -> tuple[Floats, Floats]:
        expected = trials_of(self.rows) * expit(eta)
        return self.y - expected, expected * expit(-eta)


class Poisson(Family):
    """Counts whose variance is their mean."""

    def law(self, eta: Any, scale: Any) -> tuple[Any, dict[str, Any]]:
        return pm.Poisson, {"mu": pt.exp(eta)}

    def draw(self, eta: Floats, scale: Floats, draws: Values, rows: Rows, rng: Any) -> Floats:
        return _counts(np.exp(eta), rng)

    def log_density(self, eta: Floats, size: Any) -> Floats:
        return self.y * eta - np.exp(eta) - gammaln(self.y + 1)

    def derivatives(self, eta: Floats, size: Any) -> tuple[Floats, Floats]:
        return self.y - np.exp(eta), np.exp(eta)


class Gamma(Family):
    """Positive values with the variance d²μ²."""

    dispersed, dtype, largest_size = True, float, 1e7

    def law(self, eta: Any, scale: Any) -> tuple[Any, dict[str, Any]]:
        size = pm.Exponential("dispersion", 1.0) ** -2
        return pm.Gamma, {"alpha": size, "beta": size * pt.exp(-eta)}

    def draw(self, eta: Floats, scale: Floats, draws: Values, rows: Rows, rng: Any) -> Floats:
        return _gammas(eta, draws, rng)

    def log_density(self, eta: Floats, size: Any) -> Floats:
        log_ratio = np.log(size * self.y) - eta
        return size * log_ratio - np.exp(log_ratio) - gammaln(size) - np.log(self.y)

    def derivatives(self, eta: Floats, size: Any) -> tuple[Floats, Floats]:
        ratio = self.y * np.exp(-eta)
        return size * (ratio - 1), size * ratio


class NegativeBinomial(Family):
    """Counts with the variance μ + d²μ²."""

    dispersed = True

    def law(self, eta: Any, scale: Any) -> tuple[Any, dict[str, Any]]:
        size = pm.Exponential("dispersion", 1.0) ** -2
        return pm.NegativeBinomial, {"mu": pt.exp(eta), "alpha": size}

    def draw(self, eta: Floats, scale: Floats, draws: Values, rows: Rows, rng: Any) -> Floats:
        return _counts(_gammas(eta, draws, rng), rng)

    def log_density(self, eta: Floats, size: Any) -> Floats:
        y, odds = self.y, eta - np.log(size)
        return y * odds + (y + size) * log_expit(-odds) - betaln(y + 1, size) - np.log(y + size)

    def derivatives(self, eta: Floats, size: Any) -> tuple[Floats, Floats]:
        odds = eta - np.log(size)
        expected = (self.y + size) * expit(odds)
        return self.y - expected, expected * expit(-odds)


LIKELIHOODS: dict[str, type[Likelihood]] = {
    "gaussian": Gaussian,
    "binomial": Binomial,
    "poisson": Poisson,
    "negative-binomial": NegativeBinomial,
    "gamma": Gamma,
}


def offset_of(rows: Rows) -> Floats:
    """Return the offsets, or zeros."""
    return np.zeros(len(rows)) if rows.offset is None else rows.offset


def trials_of(rows: Rows) -> Floats:
    """Return the trials, or ones."""
    return np.ones(len(rows)) if rows.trials is None else rows.trials


def _gammas(eta: Floats, draws: Values, rng: np.random.Generator) -> Floats:
    variance = draws["dispersion"][:, None] ** 2
    return rng.gamma(1 / variance, variance * np.exp(eta))


def _counts(mean: Floats, rng: Any) -> Floats:
    return rng.poisson(np.minimum(mean, 1e18))  # NumPy draws from no larger mean
