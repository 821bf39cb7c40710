"""What every term gives the model. θ holds each term's hyperparameters, on the real line."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import betaln

from bayesreg._core.arrays import Floats
from bayesreg._data.design.dependence import Learned
from bayesreg._models.integration.climbing import Axis
from bayesreg._models.integration.marginals import LINKS, Link


class Quantity(NamedTuple):
    """A function of θ that results report.

    Attributes
    ----------
    kind, label
        The table that shows it, such as "groups", and its row there.
    link
        The scale on which it is unbounded. One with the link "log" is an sd, given over σ.
    axis
        The one element of θ that it rises with, if there is one.
    linked
        Maps (q, d) values of θ to its (q,) values on that scale.
    """

    kind: str
    label: str
    link: Link
    axis: int | None
    linked: Callable[[Floats], Floats]

    def values(self, theta: Floats, sigma: Floats | float) -> Floats:
        """Return it in the data's units."""
        values = LINKS[self.link].inverse(self.linked(theta))
        return values * sigma if self.link == "log" else values


class Term(ABC):
    """A term on the fitted rows. Its methods take its own ``size`` columns of θ, (q, size)."""

    source: Learned  # the term as the design has it

    @property
    def code(self) -> str:
        """The term as the formula has it."""
        return self.source.code

    @property
    @abstractmethod
    def log_priors(self) -> list[Callable[[Floats], Floats]]:
        """The log density of each of its hyperparameters, which are independent before the data."""

    @cached_property
    def size(self) -> int:
        """The number of its hyperparameters."""
        return len(self.log_priors)

    @abstractmethod
    def axes(self, weight: Floats) -> list[Axis]:
        """Return the range of each hyperparameter, for rows of some (n,) weights."""

    @abstractmethod
    def quantities(self) -> dict[str, Quantity]:
        """Return what results report, by name."""

    @abstractmethod
    def recover(self, draws: Mapping[str, Floats], sigma: Floats) -> tuple[Floats, Floats]:
        """Invert `quantities`. Return θ, and the log of its volume over theirs."""


def log_correlation_density(t: Floats, shape: float) -> Floats:
    """Return the log density of t, if (tanh t + 1) / 2 is Beta(shape, shape)."""
    log_sech2 = 2 * (np.log(2) - np.logaddexp(t, -t))
    return shape * log_sech2 - (2 * shape - 1) * np.log(2) - betaln(shape, shape)
