"""Priors on λ, the sd of some group effects over that of the noise, and the ANOVA prior."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from bayesreg._core.arrays import Floats
from bayesreg.priors._base import Declared, Prior, label


@dataclass(frozen=True)
class GroupPrior(Declared, ABC):
    """A prior on each λ."""

    scale: float = 1.0

    def __post_init__(self) -> None:
        self._check("scale", 1e-12, 1e12)

    @abstractmethod
    def log_density(self, ratio: Floats) -> Floats:
        """Return log p(λ).

        Parameters
        ----------
        ratio : array
            Values of λ.
        """


@dataclass(frozen=True)
class HalfCauchy(GroupPrior):
    """The default prior on a group sd over σ. Short form: ``half-cauchy(scale=1)``.

    Parameters
    ----------
    scale : float
        The median.
    """

    name = "half-cauchy"

    def log_density(self, ratio: Floats) -> Floats:
        """Return log p(λ)."""
        return np.log(2 / np.pi / self.scale) - np.log1p((ratio / self.scale) ** 2)


@dataclass(frozen=True)
class HalfNormal(GroupPrior):
    """A prior on a group sd over σ, with a light tail. Short form: ``half-normal(scale=1)``.

    Parameters
    ----------
    scale : float
        The sd of the normal distribution that is folded.
    """

    name = "half-normal"

    def log_density(self, ratio: Floats) -> Floats:
        """Return log p(λ)."""
        return np.log(np.sqrt(2 / np.pi) / self.scale) - (ratio / self.scale) ** 2 / 2


@dataclass(frozen=True)
class Anova(Prior):
    """The prior of Rouder, Morey, Speckman and Province (2012). Short form: ``anova``.

    It gives the Bayes factors of R's BayesFactor and of JASP. The intercept is flat and
    p(σ²) = 1/σ². Each factor term's effects, in orthonormal sum-to-zero contrasts, are
    N(0, gσ²I) with a g of their own.

    Parameters
    ----------
    fixed : float
        Each factor term has g ~ InvGamma(1/2, fixed²/2).
    random : float
        Each group term has λ² ~ InvGamma(1/2, random²/2).
    continuous : float
        The numeric columns share the prior ``zellner-siow(r=continuous)``.
    """

    name = "anova"
    fixed: float = 0.5
    random: float = 1.0
    continuous: float = 2**0.5 / 4

    def __post_init__(self) -> None:
        for field in ("fixed", "random", "continuous"):
            self._check(field, 1e-4, 1e4)

    def __str__(self) -> str:
        return super().__str__().replace(f", continuous={Anova.continuous!r}", "")

    def describe(self) -> str:
        """Return the prior in words, for a report's methods paragraph."""
        return (
            "a flat prior on the intercept, p(σ²) ∝ 1/σ², and the ANOVA prior of Rouder et al. "
            f"(2012), whose Cauchy priors on standardised effects have the scales {self.fixed:g} "
            f"for factors, {self.random:g} for groups and {self.continuous:.4g} for numeric columns"
        )


@label.register
def _rounded(prior: Anova) -> str:
    """Keep three digits, since the usual scales are multiples of √2."""
    return re.sub(r"\d+\.\d{5,}", lambda found: f"{float(found[0]):.3g}", str(prior))


GROUP_PRIORS: dict[str, type[GroupPrior]] = {kind.name: kind for kind in (HalfCauchy, HalfNormal)}
