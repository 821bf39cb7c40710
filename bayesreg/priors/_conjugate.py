"""Proper Gaussian priors on all the coefficients, with the noise known or inverse-gamma."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from bayesreg._core.errors import BayesregError
from bayesreg.priors._base import OneOrEach, Prior, arguments

_HUGE = 1e100


@dataclass(frozen=True)
class ConjugatePrior(Prior):
    """Coefficients that are Gaussian given σ. Subclasses have the fields ``mean`` and ``cov``."""

    _spread_field: ClassVar[str]

    def _check_gaussian(self) -> None:
        given = arguments(self)
        if (self._spread_field in given) == ("cov" in given):
            raise BayesregError(
                f"The prior {self.name} needs either {self._spread_field} or cov, and not both."
            )
        self._check_each("mean", -_HUGE, _HUGE)
        if "cov" not in given:
            self._check_each(self._spread_field, 1 / _HUGE, _HUGE)
            return
        if hasattr(given["cov"], "columns"):
            raise BayesregError(
                "Give cov as an array in the order of the coefficients, intercept first; "
                "a DataFrame's labels would be ignored."
            )
        try:
            cov = np.array(given["cov"], dtype=float)
            scale = np.linalg.norm(np.linalg.cholesky(cov), axis=1)
            valid = cov.ndim == 2 and np.all(np.abs(cov - cov.T) <= 1e-10 * np.outer(scale, scale))
        except (ValueError, TypeError, OverflowError, np.linalg.LinAlgError):
            valid = False
        if not valid:
            raise BayesregError(
                f"In the prior {self.name}, cov must be a symmetric, positive-definite matrix."
            )
        object.__setattr__(self, "cov", tuple(map(tuple, cov.tolist())))

    def _describe_spread(self, unit: str) -> str:
        given = arguments(self)
        mean, spread = given["mean"], given.get(self._spread_field)
        centre = f"{mean:g}" if isinstance(mean, float) else "m"
        matrix = f"{spread:g}² I" if isinstance(spread, float) else "V"
        supplied = [symbol for symbol in (centre, matrix) if symbol in ("m", "V")]
        detail = f", with {' and '.join(supplied)} as supplied" if supplied else ""
        return f"N({centre}, {unit}{matrix}) for the coefficients, intercept included{detail}"


@dataclass(frozen=True)
class Normal(ConjugatePrior):
    """Known noise, and w ~ N(mean, sd² I). Short form: ``normal(sigma=7, sd=2)``.

    Parameters
    ----------
    sigma : float
        The standard deviation of the noise.
    sd, mean : float, sequence or dict
        One value, or one for each coefficient, intercept included: in order or by name.
        A coefficient that a dict of means leaves out gets 0.
    cov : (k, k) array, optional
        A full covariance, in place of ``sd``. A submodel gets its marginal block.
    """

    name = "normal"
    by_coefficient: ClassVar = {"mean": 0.0, "sd": np.nan, "cov": np.nan}
    _spread_field = "sd"
    sigma: float
    sd: OneOrEach | None = None
    mean: OneOrEach = 0.0
    cov: ArrayLike | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self._check("sigma", 1 / _HUGE, _HUGE)
        self._check_gaussian()

    def describe(self) -> str:
        """Return the prior in words, for a report's methods paragraph."""
        return f"a known noise sd of {self.sigma:g} and the prior {self._describe_spread('')}"


@dataclass(frozen=True)
class NIG(ConjugatePrior):
    """Normal-inverse-gamma. Short form: ``nig(a=3, b=100, scale=0.5)``.

    σ² ~ InvGamma(a, b), and w given σ² ~ N(mean, σ² scale² I).

    Parameters
    ----------
    a, b : float
        The shape and scale of the prior on σ².
    scale, mean : float, sequence or dict
        One value, or one for each coefficient, intercept included: in order or by name.
        A coefficient that a dict of means leaves out gets 0.
    cov : (k, k) array, optional
        A full matrix, in place of ``scale``: the covariance of w is σ² times this.
        A submodel gets its marginal block.
    """

    name = "nig"
    by_coefficient: ClassVar = {"mean": 0.0, "scale": np.nan, "cov": np.nan}
    _spread_field = "scale"
    a: float
    b: float
    scale: OneOrEach | None = None
    mean: OneOrEach = 0.0
    cov: ArrayLike | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self._check("a", 0, 1e9)
        self._check("b", 0, _HUGE)
        self._check_gaussian()

    def describe(self) -> str:
        """Return the prior in words, for a report's methods paragraph."""
        return (
            f"the conjugate prior σ² ~ InvGamma({self.a:g}, {self.b:g}) and, given σ², "
            f"{self._describe_spread('σ² ')}"
        )
