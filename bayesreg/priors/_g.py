"""Zellner's g-prior, and the priors that choose g or put a prior on it."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.special import gammaln

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError, NoPosteriorError
from bayesreg._core.factor import Factor
from bayesreg._core.quadrature import trapezoid
from bayesreg._core.stack import Centring, DenseRoot, Stack
from bayesreg._core.subsets import solve_models
from bayesreg.priors._base import Prior


@dataclass(frozen=True, eq=False)
class Shrinkage:
    """For m models: log Bayes factors against the intercept alone, and the posterior of g.

    ``weights``, ``u`` = g / (1 + g) and ``v`` = 1 - u are (m, nodes).
    """

    log_bayes_factor: Floats
    weights: Floats
    u: Floats
    v: Floats

    @classmethod
    def at(cls, g: Floats, n: int, k: int, rho: Floats) -> Self:
        """Return the case in which each model has a single g."""
        column = g[:, None]
        return cls(
            log_bayes_factor(g, n, k, rho),
            np.ones_like(column),
            column / (1 + column),
            1 / (1 + column),
        )


def log_bayes_factor(g: Floats, n: int, k: int, rho: Floats) -> Floats:
    """Return the log Bayes factor, given g, of k columns that leave the fraction ``rho``."""
    # The ratio (1 + g) / (1 + g rho) is formed first, since n multiplies its rounding error.
    return (n - 1) / 2 * np.log1p(g * (1 - rho) / (1 + g * rho)) - k / 2 * np.log1p(g)


@dataclass(frozen=True)
class GPrior(Prior):
    """Flat intercept, p(σ²) = 1/σ², and slopes N(0, g σ² (XcᵀXc)⁻¹) with Xc centred."""

    _evidence_family = "g"

    @abstractmethod
    def _shrinkage(self, n: int, k: int, rho: Floats) -> Shrinkage:
        """Return all that the prior contributes, for k slopes and each ``rho`` = 1 - R²."""

    def _kink(self, n: int, k: int) -> float | None:
        """Return the ``rho`` at which ``_shrinkage`` is not smooth, if there is one."""
        return None

    @abstractmethod
    def _describe_g(self) -> str:
        """Return how g is chosen."""

    def _describe(self) -> str:
        return (
            "a flat prior on the intercept, p(σ²) ∝ 1/σ², and Zellner's g-prior on the slopes, "
            f"β | σ², g ~ N(0, gσ²(XᵀX)⁻¹) with X centred, where {self._describe_g()}"
        )

    @staticmethod
    def _null_log_evidence(factor: Factor) -> float:
        """Return the log evidence of the intercept alone."""
        if not factor.tss > (1e-13 * factor.means[-1]) ** 2 * factor.weight:
            raise NoPosteriorError(
                "The response is constant, so the posterior of σ does not exist under this prior. "
                "Use least_squares, or a proper prior such as nig."
            )
        half = (factor.n - 1) / 2
        weighting = (factor.log_weight - np.log(factor.weight)) / 2
        return float(gammaln(half) - half * np.log(np.pi * factor.tss) + weighting)

    def _bind(self, names: Sequence[str], has_intercept: bool) -> Self:
        if not has_intercept:
            raise BayesregError(
                f"The prior {self.name} needs an intercept. Put it back in the formula, "
                "or use the prior flat, normal or nig."
            )
        return self

    def _condition(self, factor: Factor, columns: Ints, intercept: bool) -> Stack:
        null = self._null_log_evidence(factor)
        n, k = factor.n, columns.shape[1] - 1
        fit = solve_models(factor, columns, intercept=True)
        rho = fit.rss / (fit.rss + fit.explained)
        # Without slopes g plays no part.
        g = self._shrinkage(n, k, rho) if k else Shrinkage.at(np.zeros(len(rho)), n, k, rho)
        return Stack(
            columns=columns[:, 1:],
            log_evidence=null + g.log_bayes_factor,
            shift=fit.coefficients,
            root=DenseRoot(fit.root),
            weights=g.weights,
            u=g.u,
            v=g.v,
            floor=fit.rss / (n - 1),
            slope=fit.explained / (n - 1),
            df=n - 1,
            centring=Centring.of(factor),
        )

    def _refuse_exact_fit(self) -> NoPosteriorError:
        return NoPosteriorError(
            "The response is an exact linear function of the predictors, so under the prior "
            f"{self.name} the evidence is infinite and the posterior does not exist. Check that no "
            "predictor is derived from the response, or use least_squares or the prior g or nig."
        )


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

    def _describe_g(self) -> str:
        return "g = n" if self.g is None else f"g = {self.g:g}"

    def _shrinkage(self, n: int, k: int, rho: Floats) -> Shrinkage:
        """Return the closed form."""
        return Shrinkage.at(np.full(len(rho), float(self.g or n)), n, k, rho)


@dataclass(frozen=True)
class EmpiricalBayes(GPrior):
    """Local empirical Bayes. Short form: ``empirical-bayes``.

    Each model gets the g that maximises its evidence, ĝ = max(F - 1, 0) with F its F statistic.
    The posterior conditions on ĝ, and the evidence is a maximum over g, not an average.
    """

    name = "empirical-bayes"
    _evidence_is_maximum = True

    def _describe_g(self) -> str:
        return "g is fixed in each model at the value that maximises its evidence, max(F − 1, 0)"

    def _shrinkage(self, n: int, k: int, rho: Floats) -> Shrinkage:
        """Return the closed form at ĝ."""
        if np.any(rho == 0):
            raise self._refuse_exact_fit()
        f = (1 - rho) / rho * (n - 1 - k) / max(k, 1)
        return Shrinkage.at(np.maximum(f - 1, 0), n, k, rho)

    def _kink(self, n: int, k: int) -> float | None:
        """Return the ``rho`` at which F = 1."""
        return (n - 1 - k) / (n - 1) if k else None


@dataclass(frozen=True)
class MixtureOfG(GPrior):
    """A g-prior with a prior on g, which is integrated out in log g."""

    _accuracy: ClassVar[Accuracy] = Accuracy("exact", "quadrature over g")

    def _lower_bound(self, n: int, k: int) -> float:
        return 0.0

    @abstractmethod
    def _log_density(self, g: Floats, n: int, k: int) -> Floats:
        """Return log p(g)."""

    def _shrinkage(self, n: int, k: int, rho: Floats) -> Shrinkage:
        """Return the integral over g by the trapezoid rule."""
        if k == 0:
            return Shrinkage.at(np.zeros(len(rho)), n, k, rho)
        if k < n - 1 and np.any(rho == 0):
            raise self._refuse_exact_fit()
        bound = self._lower_bound(n, k)

        def log_integrand(t: Floats) -> Floats:
            g = bound + np.exp(t)
            return log_bayes_factor(g, n, k, rho[:, None]) + self._log_density(g, n, k) + t

        # Given the slopes, log g has an sd near sqrt(2 / k); the joint density needs that resolved.
        log_factor, t, weights = trapezoid(log_integrand, min(0.3, 0.7 / np.sqrt(k + 3)))
        g = bound + np.exp(t)
        return Shrinkage(log_factor, weights, g / (1 + g), 1 / (1 + g))

    def _log_posterior_of_g(self, stack: Stack, n: int, g: Floats) -> Floats:
        k, rho = stack.columns.shape[1], stack.floor / (stack.floor + stack.slope)
        joint = log_bayes_factor(g, n, k, rho) + self._log_density(g, n, k)
        return joint - self._shrinkage(n, k, rho).log_bayes_factor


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

    def _describe_g(self) -> str:
        return f"g ~ InvGamma(1/2, nr²/2) with r = {self.r:g} (Zellner and Siow, 1980)"

    def _log_density(self, g: Floats, n: int, k: int) -> Floats:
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

    def _describe_g(self) -> str:
        return f"p(g) ∝ (1 + g)^(−a/2) with a = {self.a:g} (hyper-g; Liang et al., 2008)"

    def _log_density(self, g: Floats, n: int, k: int) -> Floats:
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

    def _describe_g(self) -> str:
        return f"p(g) ∝ (1 + g/n)^(−a/2) with a = {self.a:g} (hyper-g/n; Liang et al., 2008)"

    def _log_density(self, g: Floats, n: int, k: int) -> Floats:
        return np.log((self.a / 2 - 1) / n) - self.a / 2 * np.log1p(g / n)


@dataclass(frozen=True)
class Robust(MixtureOfG):
    """The robust prior of Bayarri, Berger, Forte and García-Donato (2012). Short form: ``robust``.

    With k slopes and c = (n + 1)/(k + 1), p(g) = √c/2 · (1 + g)^(-3/2) for g > c - 1.
    """

    name = "robust"

    def _describe_g(self) -> str:
        return (
            "p(g) ∝ (1 + g)^(−3/2) for 1 + g > (n + 1)/(k + 1) in a model with k slopes "
            "(the robust prior; Bayarri et al., 2012)"
        )

    def _lower_bound(self, n: int, k: int) -> float:
        return (n + 1) / (k + 1) - 1

    def _log_density(self, g: Floats, n: int, k: int) -> Floats:
        return np.log((n + 1) / (k + 1) / 4) / 2 - 1.5 * np.log1p(g)
