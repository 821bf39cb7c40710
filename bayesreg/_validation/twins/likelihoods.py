"""The twin's likelihoods: the law of the response, given the linear predictor η.

A fragment states its PyMC law. Its density, its censored tails, its draws and its greatest
likelihood all come from that.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile import Mode
from scipy import optimize
from scipy.special import expit, logit

from bayesreg._core.arrays import Floats
from bayesreg._data.design.rows import Rows
from bayesreg._validation.pymc.interpreter import interpret
from bayesreg._validation.twins.observations import Given, Values, offset_of
from bayesreg._validation.twins.terms import named

Law = tuple[Any, dict[str, Any]]  # a PyMC distribution and its arguments

_SLOPE_STEP, _BEND_STEP = 1e-4, 1e-3  # of differences, in η and in the log dispersion
_LARGEST_ETA = 300  # whose exponential, even over a dispersion's square, is still a float
_LARGEST_LOG_COUNT = 30  # NumPy refuses to draw counts from means that are not much larger


@dataclass(frozen=True, eq=False)
class Likelihood:
    """A response with the location η and the noise scale σ. A subclass gives `law`.

    ``proper`` says whether the prior on the coefficients is, and ``categories`` are an ordinal's.
    """

    rows: Rows
    proper: bool = False
    categories: tuple[Any, ...] = ()

    has_sigma: ClassVar[bool] = True
    dtype: ClassVar[type] = float

    def declare(self) -> Given:
        """Add any parameters of its own to the PyMC model, and return them by name."""
        return {}

    def law(self, eta: Any, scale: Any, given: Given) -> Law:
        """Return the law. ``given`` holds its own parameters, and the rows' ``trials``."""
        raise NotImplementedError

    @property
    def n(self) -> int:
        """The number of observations, as the priors on g count them."""
        return int(self.rows.counts @ _trials(self.rows))

    @property
    def working(self) -> Rows:
        """The nearest Gaussian problem. It gives the g-prior's weights, and guides NUTS."""
        return self.rows

    def observed(self, rows: Rows) -> np.ndarray:
        """Return some responses as the `law` takes them."""
        return np.array(rows.y, self.dtype)

    def log_densities(self, found: Law, y: Any) -> Any:
        """Return each row's log likelihood, which for a censored row is that of a tail."""
        law, arguments = found
        each = pm.logp(law.dist(**arguments), y)
        for name, side, log_tail in ("left", -1, pm.logcdf), ("right", 1, pm.logccdf):
            if np.any(censored := self.rows.censoring == side):
                at = pm.Data(f"{name}_censored", np.flatnonzero(censored))
                own = law.dist(**{k: v[at] if v.ndim else v for k, v in arguments.items()})
                each = each[at].set(log_tail(own, y[at]))
        return each

    def mean(self, eta: Floats, draws: Values) -> Floats:
        """Return the (s, rows) mean responses, of one trial, under s draws."""
        return eta

    def draw(self, eta: Floats, scale: Floats, draws: Values, rows: Rows, rng: Any) -> Floats:
        """Return (s, rows) new responses under s draws."""
        given = {name: each[:, None] for name, each in draws.items()} | {"trials": _trials(rows)}
        eta = eta if self.dtype is float else np.minimum(eta, _LARGEST_LOG_COUNT)
        law, arguments = self.law(eta, scale, given)
        return pm.draw(law.dist(**arguments), random_seed=rng, mode=Mode("py", "None"))


class Gaussian(Likelihood):
    """The only likelihood whose rows can be compressed."""

    def law(self, eta: Any, scale: Any, given: Given) -> Law:
        return pm.Normal, {"mu": eta, "sigma": scale}


class Student(Likelihood):
    """y = η + σ t(ν), where ν - 2 is gamma with the shape 2 and the rate 0.1."""

    def declare(self) -> Given:
        return {"nu": pm.Deterministic("nu", 2 + pm.Gamma("nu_above_2", alpha=2.0, beta=0.1))}

    def law(self, eta: Any, scale: Any, given: Given) -> Law:
        return pm.StudentT, {"nu": given["nu"], "mu": eta, "sigma": scale}


class Family(Likelihood):
    """A response without σ. Its link is the logarithm, unless `mean` says otherwise.

    One with a ``least_dispersion`` has a positive parameter d, whose name is ``parameter``. Below
    that value, rounding swamps its likelihood.
    """

    has_sigma = False
    dtype: ClassVar[type] = np.int64
    least_dispersion: Any = None
    parameter: ClassVar[str] = "dispersion"

    def declare(self) -> Given:
        name = self.parameter
        return {name: pm.Exponential(name, 1.0)} if self.least_dispersion else {}

    def mean(self, eta: Floats, draws: Values) -> Floats:
        return np.exp(eta)

    @cached_property
    def log_density(self) -> Callable[[Floats, float], Floats]:
        """PyMC's log likelihood of each row, as a function of η and log d."""
        eta, log_d = pt.dvector(), pt.dscalar()
        given = {self.parameter: pt.exp(log_d), "trials": _trials(self.rows)}
        with pm.Model(model=None):
            law = self.law(eta.clip(-_LARGEST_ETA, _LARGEST_ETA), 1.0, given)
            function = interpret([eta, log_d], [self.log_densities(law, pt.constant(self.rows.y))])
        return lambda *at: function(*at)[0]

    def _slopes(self, eta: Floats, log_d: float) -> Floats:
        up, down = (self.log_density(eta + step, log_d) for step in (_SLOPE_STEP, -_SLOPE_STEP))
        return (up - down) / (2 * _SLOPE_STEP)

    @np.errstate(all="ignore")
    def climb(self, x: Floats, start: Floats, log_d: float) -> tuple[Floats, float, bool]:
        """Maximise the likelihood over log d and η = start + x b, from b = 0.

        Return η, log d and whether the slopes vanished. The columns should have an information of
        about 1 each.
        """
        counts, unit = self.rows.counts, self.n**-0.5  # which is about the error of log d
        least = np.log(self.least_dispersion or 1.0)

        def depth(point: Floats) -> tuple[float, Floats]:
            eta, at, turn = start + x @ point[1:], point[0] * unit, 0.0
            if self.least_dispersion:
                up, down = (self.log_density(eta, at + h) for h in (_BEND_STEP, -_BEND_STEP))
                turn = counts @ (up - down) / (2 * _BEND_STEP) * unit
            slopes = np.r_[turn, counts * self._slopes(eta, at) @ x]
            return float(np.nan_to_num(-counts @ self.log_density(eta, at), nan=np.inf)), -slopes

        found = optimize.minimize(
            depth, np.r_[log_d / unit, np.zeros(len(x.T))], jac=True, method="L-BFGS-B",
            bounds=[(least / unit, 10 / unit)] + [(None, None)] * len(x.T),
            options={"ftol": 1e-12, "gtol": 1e-11, "maxfun": 300},
        )  # fmt: skip
        return start + x @ found.x[1:], found.x[0] * unit, np.abs(found.jac).max() < 3e-4

    @cached_property
    def null(self) -> tuple[float, float]:
        """The intercept and the log d that maximise the likelihood without slopes or terms."""
        rows, offset = self.rows, offset_of(self.rows)
        exposure = rows.counts * _trials(rows) @ np.exp(offset)
        start = np.log(rows.counts @ np.asarray(rows.y) / exposure)
        eta, log_d, _ = self.climb(np.full((len(rows), 1), self.n**-0.5), start + offset, 0.0)
        return eta[0] - offset[0], log_d

    @cached_property
    def working(self) -> Rows:
        """One step of Fisher's scoring from the fit without slopes, whose weights are W₀."""
        (intercept, log_d), rows = self.null, self.rows
        eta = intercept + offset_of(rows)
        # The curvature is linear in y, so at the expected response it is the information.
        expected = type(self)(replace(rows, y=_trials(rows) * self.mean(eta, {}), censoring=None))
        up, at, down = (expected.log_density(eta + h, log_d) for h in (_BEND_STEP, 0, -_BEND_STEP))
        weights = np.maximum((2 * at - up - down) / _BEND_STEP**2, 1e-12)
        step = self._slopes(eta, log_d) / weights
        if rows.places is not None:  # a small group would follow a long step, and overflow
            step = step.clip(-3, 3)
        return replace(rows, y=intercept + step, offset=None, weights=weights)


class Binomial(Family):
    """Successes in some trials, or the second of two classes, with the logit link."""

    def declare(self) -> Given:
        return {"trials": pm.Data("trials", _trials(self.rows))}

    def law(self, eta: Any, scale: Any, given: Given) -> Law:
        return pm.Binomial, {"n": given["trials"], "logit_p": eta}

    def mean(self, eta: Floats, draws: Values) -> Floats:
        return expit(eta)


class Poisson(Family):
    """Counts whose variance is their mean."""

    def law(self, eta: Any, scale: Any, given: Given) -> Law:
        return pm.Poisson, {"mu": pt.exp(eta)}


class NegativeBinomial(Family):
    """Counts with the variance μ + d²μ²."""

    @cached_property
    def least_dispersion(self) -> float:
        return (1e5 * (1 + np.asarray(self.rows.y).mean())) ** -0.5

    @cached_property
    def limit(self) -> Poisson:
        """What it becomes without dispersion, which no step of a search reaches."""
        return Poisson(self.rows)

    def law(self, eta: Any, scale: Any, given: Given) -> Law:
        return pm.NegativeBinomial, {"mu": pt.exp(eta), "alpha": given["dispersion"] ** -2}


class Gamma(Family):
    """Positive values with the variance d²μ²."""

    dtype, least_dispersion = float, 1e-6

    def law(self, eta: Any, scale: Any, given: Given) -> Law:
        size = given["dispersion"] ** -2
        return pm.Gamma, {"alpha": size, "beta": size * pt.exp(-eta)}


class Ordinal(Family):
    """P(y ≤ k) = logistic(cₖ - η). The intercept stands for minus the mean of the cutpoints."""

    def declare(self) -> Given:
        cuts = pt.zeros(1)
        if count := len(self.categories) - 2:
            law = pm.Exponential if self.proper else pm.HalfFlat
            gaps = law("gaps", **({"scale": 2.5} if self.proper else {}), shape=count)
            cuts = pt.concatenate([cuts, pt.cumsum(gaps)])
            for j, label in enumerate(self.categories[1:-1]):
                named(f"gap({label})", gaps[j])
        cuts, intercept = cuts - cuts.mean(), pm.modelcontext(None)["coefficients"][0]
        for j, name in enumerate(self.names):
            named(name, cuts[j] - intercept)
        return {"cuts": cuts}

    def law(self, eta: Any, scale: Any, given: Given) -> Law:
        below = pt.sigmoid(given["cuts"] - eta[..., None])
        zeros = 0 * below[..., :1]
        return pm.Categorical, {"p": pt.diff(pt.concatenate([zeros, below, zeros + 1], axis=-1))}

    @property
    def names(self) -> list[str]:
        """The names of the cutpoints."""
        return [f"cutpoint({a}|{b})" for a, b in pairwise(self.categories)]

    @cached_property
    def numbers(self) -> Floats:
        """The value that stands for each category."""
        labels = list(self.categories)
        rising = not isinstance(labels[0], str) and labels == sorted(labels)
        return np.array(labels, float) if rising else np.arange(1.0, len(labels) + 1)

    def observed(self, rows: Rows) -> np.ndarray:
        return np.argmax(np.asarray(rows.y)[:, None] == self.numbers, axis=1)

    @cached_property
    def totals(self) -> Floats:
        """The observations in each category."""
        return np.bincount(self.observed(self.rows), self.rows.counts, len(self.categories))

    @cached_property
    def cuts(self) -> Floats:
        """The cutpoints without slopes. An empty category counts as half an observation."""
        below = self.totals.clip(0.5).cumsum()
        return logit(below[:-1] / below[-1])

    @cached_property
    def null(self) -> tuple[float, float]:
        return -float(self.cuts.mean() + self.rows.counts @ offset_of(self.rows) / self.n), 0.0

    @cached_property
    def working(self) -> Rows:
        weight = (1 - np.sum((self.totals / self.n) ** 3)) / 3
        below, codes = np.r_[0, expit(self.cuts), 1], self.observed(self.rows)
        step = (below[codes] + below[codes + 1] - 1) / weight
        return replace(self.rows, y=self.null[0] + step, offset=None, weights=weight + 0 * step)

    def _cuts(self, draws: Values) -> Floats:
        return np.column_stack([draws[name] for name in self.names]) + draws["coefficients"][:, :1]

    def mean(self, eta: Floats, draws: Values) -> Floats:
        below = expit(self._cuts(draws)[:, None] - eta[..., None])
        return np.diff(below, prepend=0, append=1) @ self.numbers

    def draw(self, eta: Floats, scale: Floats, draws: Values, rows: Rows, rng: Any) -> Floats:
        codes = super().draw(eta, scale, {"cuts": self._cuts(draws)}, rows, rng)
        return self.numbers[codes.astype(np.intp)]


LIKELIHOODS: dict[str, type[Likelihood]] = {
    "gaussian": Gaussian,
    "student": Student,
    "binomial": Binomial,
    "poisson": Poisson,
    "negative-binomial": NegativeBinomial,
    "gamma": Gamma,
    "ordinal": Ordinal,
}


def _trials(rows: Rows) -> np.ndarray:
    return np.ones(len(rows), np.int64) if rows.trials is None else rows.trials.astype(np.int64)
