"""All that a g-prior adds to least squares, from a model's number of slopes and its 1 − R²."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy.special import gammaln

from bayesreg import priors
from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError, NoPosteriorError
from bayesreg._core.factor import Factor
from bayesreg._core.quadrature import bracket, gauss_rule, interpolated, quantiles, trapezoid

_SMOOTH = 4  # nodes of Gauss's rule for g, beyond which it is too noisy in R² to be interpolated
_PROBES = np.array([0.2, 0.6, 0.9])  # values of rho at which a checkpoint records a user's curve


def log_bayes_factor(g: Floats, n: int, k: int, rho: Floats) -> Floats:
    """Return the log Bayes factor, given g, of k columns that leave the fraction ``rho``."""
    # The ratio (1 + g) / (1 + g rho) is formed first, since n multiplies its rounding error.
    return (n - 1) / 2 * np.log1p(g * (1 - rho) / (1 + g * rho)) - k / 2 * np.log1p(g)


def null_log_evidence(factor: Factor) -> float:
    """Return the log evidence of the intercept alone."""
    if not factor.tss > (1e-13 * factor.means[-1]) ** 2 * factor.weight:
        raise NoPosteriorError(
            "The response is constant, so the posterior of σ does not exist under this prior. "
            "Use least_squares, or a proper prior such as nig."
        )
    half = (factor.n - 1) / 2
    weighting = (factor.log_weight - np.log(factor.weight)) / 2
    return float(gammaln(half) - half * np.log(np.pi * factor.tss) + weighting)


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
    def at(cls, g: Floats, log_factor: Floats) -> Self:
        """Return the case in which each model has a single g."""
        column = g[:, None]
        return cls(log_factor, np.ones_like(column), column / (1 + column), 1 / (1 + column))

    def thinned(self, nodes: int | None) -> Self:
        """Return Gauss's rule for v on so many nodes, if there are more."""
        if nodes is None or self.v.shape[1] <= nodes:
            return self
        v, weights = gauss_rule(self.v, self.weights, nodes)
        return type(self)(self.log_bayes_factor, weights, 1 - v, v)


class Curve(ABC):
    """A model's weight as a function of k and rho = 1 − R². The compiled searches sum any such."""

    @abstractmethod
    def with_slopes(self, n: int, k: int, rho: Floats) -> Shrinkage:
        """Return the weights and the shrinkage of models that have k > 0 slopes."""

    @abstractmethod
    def identity(self, n: int) -> str:
        """Return text by which a checkpoint tells this curve from any other."""

    def shrinkage(self, n: int, k: int, rho: Floats) -> Shrinkage:
        """Return the weights and the shrinkage of models. Without slopes g plays no part."""
        return self.with_slopes(n, k, rho) if k else Shrinkage.at(0 * rho, 0 * rho)

    def kink(self, n: int, k: int) -> float | None:
        """Return the ``rho`` at which the curve is not smooth, if there is one."""
        return None

    def fixed_g(self, n: int) -> float | None:
        """Return g, if it is the same in every model."""
        return None


@dataclass(frozen=True)
class PriorCurve[P: priors.Prior](Curve):
    """The Bayes factors of a prior.

    Controls may have taken ``lost`` rows, which n leaves out but the prior on g still counts.
    """

    prior: P
    lost: int = 0
    _tables: dict[tuple[int, ...], dict] = field(default_factory=dict, compare=False, repr=False)

    def identity(self, n: int) -> str:
        """Return the short form. A user's code can change under one name, so add some values."""
        text = f"{self.prior} less {self.lost}" if self.lost else str(self.prior)
        if type(self.prior).__module__.startswith(priors.__name__):
            return text
        values = [self.shrinkage(n, k, _PROBES).log_bayes_factor for k in (1, 2)]
        return f"{text} {np.round(values, 7).tolist()}"

    def _refuse_exact_fit(self, rho: Floats) -> None:
        if np.any(rho == 0):
            raise NoPosteriorError(
                "The response is an exact linear function of the predictors, so under the prior "
                f"{self.prior.name} the evidence is infinite and the posterior does not exist. "
                "Check that no predictor is derived from the response, or use least_squares or the "
                "prior g or nig."
            )


class FixedG(PriorCurve[priors.G]):
    """One g for every model."""

    def fixed_g(self, n: int) -> float:
        """Return g."""
        return float(self.prior.g or n + self.lost)

    def with_slopes(self, n: int, k: int, rho: Floats) -> Shrinkage:
        """Return the closed form."""
        g = np.full(len(rho), self.fixed_g(n))
        return Shrinkage.at(g, log_bayes_factor(g, n, k, rho))


class MaximisedG(PriorCurve[priors.EmpiricalBayes]):
    """In each model, the g that maximises its evidence."""

    def with_slopes(self, n: int, k: int, rho: Floats) -> Shrinkage:
        """Return the closed form at ĝ."""
        self._refuse_exact_fit(rho)
        g = np.maximum((1 - rho) / rho * (n - 1 - k) / k - 1, 0)
        return Shrinkage.at(g, log_bayes_factor(g, n, k, rho))

    def kink(self, n: int, k: int) -> float | None:
        """Return the ``rho`` at which F = 1."""
        return (n - 1 - k) / (n - 1) if k else None


class IntegratedG(PriorCurve[priors.MixtureOfG]):
    """A prior on g, which is integrated out."""

    def with_slopes(self, n: int, k: int, rho: Floats) -> Shrinkage:
        """Return the integral over g."""
        if k < n - 1:
            self._refuse_exact_fit(rho)
        log_factor, g, weights = self.integrate(
            lambda g: log_bayes_factor(g, n, k, rho[:, None]), n + self.lost, k
        )
        return Shrinkage(log_factor, weights, g / (1 + g), 1 / (1 + g))

    def thinly(self, n: int, k: int, rho: Floats, nodes: int) -> Shrinkage:
        """Return Gauss's rules for v, interpolated in ``rho`` between a few integrals."""
        if not (0 < k < n - 1 and rho.all() and nodes <= _SMOOTH):
            return self.shrinkage(n, k, rho).thinned(nodes)

        def ceiling(rho: Floats) -> Floats:
            """The log likelihood ratio, which is all of the log Bayes factor that grows with n."""
            return -(n - 1) / 2 * np.log(rho)

        def smooth(t: Floats) -> Floats:
            g = self.with_slopes(n, k, own := n / (n + np.expm1(t))).thinned(nodes)
            return np.column_stack([g.log_bayes_factor - ceiling(own), g.weights, np.log(g.v)])

        # This scale opens out the region of width 1/n next to rho = 1.
        t, known = np.log1p(n * (1 - rho) / rho), self._tables.setdefault((n, k, nodes), {})
        # Rounding grows with n. A rule's far nodes are noisy, in ways that leave its moments alone.
        values = interpolated(smooth, t, np.r_[1e-11 + 1e-15 * n, np.full(2 * nodes, 1e-6)], known)
        weights, log_v = np.maximum(values[:, 1:-nodes], 0), np.minimum(values[:, -nodes:], 0)
        weights /= weights.sum(axis=1, keepdims=True)
        return Shrinkage(values[:, 0] + ceiling(rho), weights, -np.expm1(log_v), np.exp(log_v))

    def integrate(
        self, log_likelihood: Callable[[Floats], Floats], n: int, k: int
    ) -> tuple[Floats, Floats, Floats]:
        """Return m log integrals over the prior, with (m, q) nodes of g and their weights."""
        if not type(self.prior).__module__.startswith(priors.__name__):
            self.check_density(n, k)

        def log_f(t: Floats) -> Floats:
            g, log_density = self.unbounded(t, n, k)
            return log_likelihood(g) + log_density

        # Given the slopes, log g has an sd near sqrt(2 / k); the joint density needs that resolved.
        log_integral, t, weights = trapezoid(log_f, *bracket(log_f), min(0.3, 0.7 / np.sqrt(k + 3)))
        return log_integral, self.unbounded(t, n, k)[0], weights

    def quantiles(self, probabilities: Floats, n: int, k: int) -> Floats:
        """Return quantiles of the prior on g."""
        t = quantiles(lambda t: self.unbounded(t[None], n, k)[1][0], probabilities)
        return self.unbounded(t[None], n, k)[0][0]

    def unbounded(self, t: Floats, n: int, k: int) -> tuple[Floats, Floats]:
        """Map the real line to the support. Return g, and the log density of t."""
        low, high = self.prior.support(n, k)
        gap, log_slope = np.exp(t), t
        if high < np.inf:
            squeeze = 1 + gap / (high - low)
            gap, log_slope = gap / squeeze, t - 2 * np.log(squeeze)
        with np.errstate(divide="ignore", over="ignore"):
            return low + gap, self.prior.log_density(low + gap, n, k) + log_slope

    def check_density(self, n: int, k: int) -> None:
        """Refuse a user's density unless it is one. A wrong constant would favour no slopes."""
        low, high = self.prior.support(n, k)
        total = np.nan
        if 0 <= low < high:
            t, step = np.linspace(-200, 200, 2**15, retstep=True)
            total = step * np.exp(self.unbounded(t[None], n, k)[1]).sum()
        if not abs(total - 1) < 1e-7:
            raise BayesregError(
                f"The prior {self.prior.name} must be a smooth density of g that integrates to 1 "
                f"over its support. With n = {n} and k = {k} its integral from {low:g} to {high:g} "
                f"is {total:.8g}. Check the constant in log_density, and give bounds in support."
            )


CURVES: dict[type, type[PriorCurve]] = {
    priors.G: FixedG,
    priors.EmpiricalBayes: MaximisedG,
    priors.MixtureOfG: IntegratedG,
}


def curve_of(prior: priors.Prior, lost: int = 0) -> PriorCurve:
    """Return how a prior of the g family deals with g."""
    return next(CURVES[base] for base in type(prior).__mro__ if base in CURVES)(prior, lost)
