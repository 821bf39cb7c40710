"""The scale of a question's answers, where it is not that of the linear predictor η."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesreg._core.arrays import Floats
from bayesreg._core.families import Family
from bayesreg._fitting.response_scale import ResponseScale

Function = Callable[[Floats], Floats]


@dataclass(frozen=True, eq=False)
class Scale:
    """A monotone function of η, with its slope.

    With a ``family`` it gives the mean response. Otherwise it undoes a response such as log(y),
    and gives the median of y.
    """

    value: Function
    slope: Function
    name: str  # of η's scale, such as "logit" or "log(y)"
    family: Family | None = None
    rising: bool = True

    @classmethod
    def of_link(cls, family: Family) -> Self:
        """Return the inverse of a family's link."""
        if family.link_name == "logit":
            return cls(family.mean, _logistic_slope, "logit", family)
        return cls(family.mean, lambda eta: np.exp(family.log_slope(eta)), family.link_name, family)

    @classmethod
    def undoing(cls, transform: ResponseScale, response: str) -> Self:
        """Return the inverse of a response's transform."""
        sign = 1.0 if transform.rising else -1.0

        def slope(eta: Floats) -> Floats:
            return sign * np.exp(-transform.forward(transform.inverse(eta))[1])

        return cls(transform.inverse, slope, response, rising=transform.rising)

    @property
    def is_exponential(self) -> bool:
        """Whether equal steps of η multiply the value by equal factors."""
        low, middle, high = self.value(np.array([-0.5, 0.0, 0.5]))
        return bool(low > 0 and low != middle and np.isclose(low * high, middle**2, 1e-12, 0))

    @property
    def has_ratios(self) -> bool:
        """Whether the values are sure to be positive."""
        return self.family is not None or self.is_exponential

    def factor(self, step: Floats) -> Floats:
        """Return what a step of η multiplies the value by, if it `is_exponential`."""
        low, high = self.value(np.array([0.0, 1.0]))
        return (high / low) ** step


def _logistic_slope(eta: Floats) -> Floats:
    odds = np.exp(-np.abs(eta))
    return odds / (1 + odds) ** 2
