"""What every term gives the model. θ holds each term's hyperparameters, on the real line."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import betaln

from bayesreg._core.arrays import Floats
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

    code: str  # as the formula has it

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of its hyperparameters."""

    @abstractmethod
    def axes(self, weight: Floats) -> list[Axis]:
        """Return the range of each hyperparameter, for rows of some (n,) weights."""

    @abstractmethod
    def log_prior(self, theta: Floats) -> Floats:
        """Return the (q,) log prior densities."""

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Return (count, size) draws from the prior."""

    @abstractmethod
    def quantities(self) -> dict[str, Quantity]:
        """Return what results report, by name."""

    @abstractmethod
    def recover(self, draws: Mapping[str, Floats], sigma: Floats) -> tuple[Floats, Floats]:
        """Invert `quantities`. Return θ, and the log prior density of the reported values."""


def log_correlation_density(t: Floats, shape: float) -> Floats:
    """Return the log density of t, if (tanh t + 1) / 2 is Beta(shape, shape)."""
    log_sech2 = 2 * (np.log(2) - np.logaddexp(t, -t))
    return shape * log_sech2 - (2 * shape - 1) * np.log(2) - betaln(shape, shape)


def draw_correlation(shape: float, count: int, rng: np.random.Generator) -> Floats:
    """Return draws of that t."""
    return np.log(rng.gamma(shape, size=count) / rng.gamma(shape, size=count)) / 2
