"""What every family is: the distribution of a response, given its linear predictor."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import special

from bayesreg._core.arrays import Bools, Floats

_LARGEST_COUNT = 1e12
HALF_LOG_2PI = np.log(2 * np.pi) / 2


class Parameter(NamedTuple):
    """A parameter of a likelihood, with its prior's log density and draws, and that in ``words``.

    It is ``least`` + exp(φ). One that is ``flat`` has the density 1 under the g family.
    """

    name: str
    log_density: Callable[[Floats], Floats]
    draw: Callable[[np.random.Generator, int], Floats]
    words: str = ""
    least: float = 0.0
    typical: float = 1.0
    flat: bool = False

    def value(self, phi: Floats) -> Floats:
        """Return it, given φ."""
        return self.least + np.exp(phi)

    def log_prior(self, phi: Floats) -> Floats:
        """Return the log density of φ."""
        return self.log_density(self.value(phi)) + phi


def exponential(name: str, mean: float, words: str = "") -> Parameter:
    """Return a parameter with an exponential prior."""
    return Parameter(name, partial(_log_exponential, mean), partial(_draw_exponential, mean), words)


def _log_exponential(mean: float, value: Floats) -> Floats:
    return -value / mean - np.log(mean)


def _draw_exponential(mean: float, rng: np.random.Generator, count: int) -> Floats:
    return rng.exponential(mean, count)


DISPERSION = exponential("dispersion", 1, "an exponential prior with mean 1 on the dispersion")
# The prior on the coefficients replaces this one, since it holds the prior on σ too.
SIGMA = exponential("sigma", 1)


class Heading(NamedTuple):
    """The key, title and caption of the table in which results show a family's parameters."""

    key: str
    title: str
    caption: str


class Guess(NamedTuple):
    """A fit without slopes: its intercept, its parameters, and the g-prior's (n,) weights."""

    level: float
    values: Floats
    weights: Floats


class Family(ABC):
    """The distribution of a response y, given a linear predictor η and its own parameters d.

    The arguments broadcast. ``trials`` matters only to the binomial. ``d`` is the value of the one
    member of ``parameters``, or a tuple if there are several. The link is the logarithm unless
    `mean`, `link` and `log_slope` say otherwise.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    # What the mean is called, what exp(coefficient) is called, and what a response must be.
    quantity: ClassVar[str] = "mean count"
    ratio: ClassVar[str] = "rate ratio"
    wanted: ClassVar[str] = "a whole number from 0 to 10^12"
    link_name: ClassVar[str] = "log"
    parameters: ClassVar[tuple[Parameter, ...]] = ()
    heading: ClassVar[Heading] = Heading("parameters", "Parameters", "Those of the likelihood.")
    discrete: ClassVar[bool] = True
    # Whether a response counts the successes among some trials.
    bounded: ClassVar[bool] = False
    # Whether its first parameter is a σ, which scales the priors and may differ from row to row.
    has_sigma: ClassVar[bool] = False
    # Whether `mean` is η itself, and whether the log density is concave in η.
    is_linear: ClassVar[bool] = False
    concave: ClassVar[bool] = True
    # What the responses of some rows are if they all `pull` one way.
    ends: ClassVar[str] = "all zero"
    categories: tuple[Any, ...] = ()  # of an ordinal response
    censoring: Floats | None = None  # of the rows, if it is the likelihood of censored ones

    @property
    def dispersed(self) -> bool:
        """Whether it has a dispersion, and no other parameter."""
        return self.parameters == (DISPERSION,)

    def given(self, values: Sequence[Any]) -> Any:
        """Return ``d``, given the values of each parameter."""
        return tuple(values) if len(values) > 1 else values[0] if values else 1.0

    def at(self, phi: Iterable[Any]) -> list[Any]:
        """Return the value of each parameter, given its φ."""
        return [each.value(own) for each, own in zip(self.parameters, phi, strict=True)]

    def derived(self, intercept: Floats, d: Any) -> dict[str, Floats]:
        """Return by name what else results report, given draws of the intercept and of ``d``."""
        return {}

    def take(self, rows: Any) -> "Family":
        """Return the likelihood of some of the rows."""
        return self

    def guess(self, y: Floats, offset: Floats, counts: Floats, precision: Floats) -> Guess | None:
        """Return the fit without slopes, unless that is by maximum likelihood."""
        return None

    def information(self, trials: Any, eta: Floats, d: Any) -> Floats:
        """Return Fisher's information about η, if the curvature is linear in the response."""
        return self.slopes(self.expected(trials, eta, d), trials, eta, d)[1]

    def expected(self, trials: Any, eta: Floats, d: Any) -> Floats:
        """Return the response's mean."""
        return trials * self.mean(eta)

    def log_tail(self, y: Floats, side: Floats, eta: Floats, d: Any) -> Floats:
        """Return log P(Y ≤ y) where ``side`` is -1, and log P(Y ≥ y) where it is 1."""
        raise NotImplementedError

    def admits(self, y: Floats) -> Bools:
        """Return which responses are possible."""
        return (y >= 0) & (y <= _LARGEST_COUNT) & (y == np.round(y))

    def pull(self, y: Floats, trials: Any) -> Floats:
        """Return -1 or 1 where the likelihood rises as η goes to -∞ or ∞, and otherwise 0."""
        return -1.0 * (y == 0)

    def mean(self, eta: Floats) -> Floats:
        """Return the mean of one trial."""
        return np.exp(eta)

    def link(self, mean: Floats) -> Floats:
        """Invert `mean`."""
        return np.log(np.maximum(mean, 0))

    def log_slope(self, eta: Floats) -> Floats:
        """Return the log of the derivative of `mean`."""
        return eta

    def log_density(self, y: Floats, trials: Any, eta: Floats, d: Any) -> Floats:
        """Return the log density or probability."""
        return self.kernel(y, trials, eta, d) + self.constant(y, trials, d)

    @abstractmethod
    def kernel(self, y: Floats, trials: Any, eta: Floats, d: Any) -> Floats:
        """Return the part of the log density that has η in it."""

    @abstractmethod
    def constant(self, y: Floats, trials: Any, d: Any) -> Floats:
        """Return the rest of the log density."""

    @abstractmethod
    def slopes(self, y: Floats, trials: Any, eta: Floats, d: Any) -> tuple[Floats, Floats]:
        """Return the log density's first derivative in η, and minus its second.

        If the latter can be negative, return a positive weight near it, such as its mean.
        """

    def higher_derivatives(
        self, y: Floats, trials: Any, eta: Floats, d: Any
    ) -> tuple[Floats, Floats]:
        """Return its third and fourth derivatives in η; by default, from differences."""
        below, at, above = (self.slopes(y, trials, eta + step, d)[1] for step in (-0.01, 0, 0.01))
        return (below - above) / 0.02, (2 * at - below - above) / 0.01**2

    @abstractmethod
    def variance(self, trials: Any, eta: Floats, d: Any) -> Floats:
        """Return the response's variance."""

    @abstractmethod
    def cdf(self, y: Floats, trials: Any, eta: Floats, d: Any) -> Floats:
        """Return the probability of no more than a possible response."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, trials: Any, eta: Floats, d: Any) -> Floats:
        """Return a response for each η."""


class Linear(Family):
    """A family whose coefficients, effects and means are all on the scale of η."""

    is_linear = True

    def mean(self, eta: Floats) -> Floats:
        return eta

    def link(self, mean: Floats) -> Floats:
        return mean

    def log_slope(self, eta: Floats) -> Floats:
        return np.zeros_like(eta)


class Noise(Linear):
    """A response that is η plus noise of the scale σ."""

    quantity, ratio, link_name, discrete, has_sigma = "mean", "", "identity", False, True
    ends = "all censored on one side"
    heading = Heading("sigma", "Noise", "The sd of the noise, σ.")

    def admits(self, y: Floats) -> Bools:
        return np.isfinite(y)

    def pull(self, y: Floats, trials: Any) -> Floats:
        return np.zeros_like(y)

    def guess(self, y: Floats, offset: Floats, counts: Floats, precision: Floats) -> Guess:
        level = np.average(y - offset, weights=counts * precision)
        sigma = np.sqrt(np.average(precision * (y - offset - level) ** 2, weights=counts))
        values = np.array([sigma, *(each.typical for each in self.parameters[1:])])
        return Guess(float(level), values, counts * precision)


def stirling(x: Any) -> Floats:
    """Return log Γ(x) less Stirling's approximation of it."""
    small = np.minimum(x, 40.0)
    direct = special.gammaln(small) - (small - 0.5) * np.log(small) + small - HALF_LOG_2PI
    return np.where(x < 40, direct, (1 / 12 - (1 / 360 - 1 / 1260 / (x * x)) / (x * x)) / x)
