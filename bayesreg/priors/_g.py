"""Zellner's g-prior, and the priors that choose g or put a prior on it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from bayesreg._core.arrays import Floats
from bayesreg.priors._base import Prior


@dataclass(frozen=True)
class GPrior(Prior):
    """Flat intercept, p(σ²) = 1/σ², and slopes N(0, g σ² (XcᵀXc)⁻¹) with Xc centred."""

    def describe(self) -> str:
        """Return the prior in words, for a report's methods paragraph."""
        return (
            "a flat prior on the intercept, p(σ²) ∝ 1/σ², and Zellner's g-prior on the slopes, "
            f"β | σ², g ~ N(0, gσ²(XᵀX)⁻¹) with X centred, where {self.describe_g()}"
        )

    def describe_g(self) -> str:
        """Return a clause that says how g is chosen."""
        return f"g has the prior {self}"


@dataclass(frozen=True)
class G(GPrior):
    """Zellner's g-prior with a fixed g. Short form: ``g`` or ``g(100)``.

    The intercept is flat, p(σ²) = 1/σ², and the slopes are N(0, g σ² (XcᵀXc)⁻¹) with Xc centred.

    Parameters
    ----------
    g : float, optional
        The number of observations by default, which is the unit-information prior.
    """

    name = "g"
    g: float | None = None

    def __post_init__(self) -> None:
        if isinstance(self.g, str) and self.g == "n":
            object.__setattr__(self, "g", None)
        if self.g is not None:
            self._check("g", 0, 1e100)

    def describe_g(self) -> str:
        """Return a clause that says how g is chosen."""
        return "g = n" if self.g is None else f"g = {self.g:g}"


@dataclass(frozen=True)
class EmpiricalBayes(GPrior):
    """Local empirical Bayes. Short form: ``empirical-bayes``.

    Each model gets the g that maximises its evidence, ĝ = max(F - 1, 0) with F its F statistic.
    The posterior conditions on ĝ, and the evidence is a maximum over g, not an average.
    """

    name = "empirical-bayes"

    def describe_g(self) -> str:
        """Return a clause that says how g is chosen."""
        return "g is fixed in each model at the value that maximises its evidence, max(F − 1, 0)"


@dataclass(frozen=True)
class MixtureOfG(GPrior, ABC):
    """The base class of the g-priors that have a prior on g. Subclass it for your own.

    Give `log_density`, and `support` unless g can be any positive number. A density that does not
    integrate to 1, or that is not smooth inside its support, is refused.
    """

    @abstractmethod
    def log_density(self, g: Floats, n: int, k: int) -> Floats:
        """Return log p(g).

        Parameters
        ----------
        g : array
            Values inside the support.
        n, k : int
            The number of observations, and the model's number of slopes.
        """

    def support(self, n: int, k: int) -> tuple[float, float]:
        """Return the least and the greatest g.

        Parameters
        ----------
        n, k : int
            As in `log_density`.
        """
        return 0.0, np.inf


@dataclass(frozen=True)
class ZellnerSiow(MixtureOfG):
    """The default prior: a g-prior with g ~ InvGamma(1/2, n r²/2). Short form: ``zellner-siow``.

    Parameters
    ----------
    r : float
        The scale of the implied Cauchy prior on standardised effects.
    """

    name = "zellner-siow"
    r: float = 1.0

    def __post_init__(self) -> None:
        self._check("r", 1e-8, 1e8)

    def describe_g(self) -> str:
        """Return a clause that says how g is chosen."""
        return f"g ~ InvGamma(1/2, nr²/2) with r = {self.r:g} (Zellner and Siow, 1980)"

    def log_density(self, g: Floats, n: int, k: int) -> Floats:
        """Return log p(g)."""
        rate = n * self.r**2 / 2
        return np.log(rate / np.pi) / 2 - 1.5 * np.log(g) - rate / g


@dataclass(frozen=True)
class HyperG(MixtureOfG):
    """A g-prior with p(g) = (a - 2)/2 · (1 + g)^(-a/2). Short form: ``hyper-g``.

    Parameters
    ----------
    a : float
        Above 2. Larger values favour more shrinkage.
    """

    name = "hyper-g"
    a: float = 3.0

    def __post_init__(self) -> None:
        self._check("a", 2, 1e6)

    def describe_g(self) -> str:
        """Return a clause that says how g is chosen."""
        return f"p(g) ∝ (1 + g)^(−a/2) with a = {self.a:g} (hyper-g; Liang et al., 2008)"

    def log_density(self, g: Floats, n: int, k: int) -> Floats:
        """Return log p(g)."""
        return np.log(self.a / 2 - 1) - self.a / 2 * np.log1p(g)


@dataclass(frozen=True)
class HyperGN(MixtureOfG):
    """A g-prior with p(g) = (a - 2)/(2n) · (1 + g/n)^(-a/2). Short form: ``hyper-g-n``.

    Parameters
    ----------
    a : float
        Above 2. Larger values favour more shrinkage.
    """

    name = "hyper-g-n"
    a: float = 3.0

    def __post_init__(self) -> None:
        self._check("a", 2, 1e6)

    def describe_g(self) -> str:
        """Return a clause that says how g is chosen."""
        return f"p(g) ∝ (1 + g/n)^(−a/2) with a = {self.a:g} (hyper-g/n; Liang et al., 2008)"

    def log_density(self, g: Floats, n: int, k: int) -> Floats:
        """Return log p(g)."""
        return np.log((self.a / 2 - 1) / n) - self.a / 2 * np.log1p(g / n)


@dataclass(frozen=True)
class Robust(MixtureOfG):
    """The robust prior of Bayarri, Berger, Forte and García-Donato (2012). Short form: ``robust``.

    With k slopes and c = (n + 1)/(k + 1), p(g) = √c/2 · (1 + g)^(-3/2) for g > c - 1.
    """

    name = "robust"

    def describe_g(self) -> str:
        """Return a clause that says how g is chosen."""
        return (
            "p(g) ∝ (1 + g)^(−3/2) for 1 + g > (n + 1)/(k + 1) in a model with k slopes "
            "(the robust prior; Bayarri et al., 2012)"
        )

    def support(self, n: int, k: int) -> tuple[float, float]:
        """Return the least and the greatest g."""
        return (n + 1) / (k + 1) - 1, np.inf

    def log_density(self, g: Floats, n: int, k: int) -> Floats:
        """Return log p(g)."""
        return np.log((n + 1) / (k + 1) / 4) / 2 - 1.5 * np.log1p(g)
