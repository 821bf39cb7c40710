"""The twin's censored responses."""

from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
from scipy import special

from bayesreg._core.arrays import Floats
from bayesreg._data.design.rows import Rows
from bayesreg._validation.twins.likelihoods import Gamma, Gaussian, Likelihood
from bayesreg._validation.twins.student import Student

_STEP = 1e-4  # in η, for derivatives


class Censored(Likelihood):
    """Put before another fragment, it trades each censored row's density for its tail.

    ``y`` keeps the law of the uncensored response, which is what results predict.
    """

    def law(self, eta: Any, scale: Any) -> tuple[Any, dict[str, Any]]:
        (law, arguments), rows = super().law(eta, scale), self.rows
        for name, side in ("left", -1), ("right", 1):
            if not len(found := np.flatnonzero(np.asarray(rows.censoring) == side)):
                continue
            places, y = (
                pm.Data(f"{name}_rows", found),
                pm.Data(f"{name}_y", np.asarray(rows.y)[found]),
            )
            own = law.dist(**{k: v[places] if v.ndim else v for k, v in arguments.items()})
            trade = (pm.logcdf if side < 0 else pm.logccdf)(own, y) - pm.logp(own, y)
            pm.Potential(f"{name}_censored", pm.Data(f"{name}_counts", rows.counts[found]) @ trade)
        return law, arguments


class CensoredGaussian(Censored, Gaussian):
    """The tobit model, and the log-normal model of survival."""


class CensoredStudent(Censored, Student):
    """The same with heavy tails."""


class CensoredGamma(Censored, Gamma):
    """Its fit without slopes, which gives the g-prior's weights, allows for the censoring."""

    climbs = False

    def log_density(self, eta: Floats, size: Any) -> Floats:
        x, side = size * self.y * np.exp(-eta), np.asarray(self.rows.censoring)
        tail = np.where(side > 0, special.gammaincc(size, x), special.gammainc(size, x))
        return np.where(side, np.log(tail.clip(1e-300)), super().log_density(eta, size))

    def derivatives(self, eta: Floats, size: Any) -> tuple[Floats, Floats]:
        below, at, above = (self.log_density(eta + step, size) for step in (-_STEP, 0, _STEP))
        found = (above - below) / (2 * _STEP), (2 * at - below - above) / _STEP**2
        slope, bend = np.where(self.rows.censoring != 0, found, super().derivatives(eta, size))
        return slope, bend

    @cached_property
    def working(self) -> Rows:
        return self.scored(Gamma)


CENSORED: dict[str, type[Likelihood]] = {
    "gaussian": CensoredGaussian,
    "student": CensoredStudent,
    "gamma": CensoredGamma,
}
