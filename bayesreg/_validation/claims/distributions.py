"""One view of every kind of distribution that can be claimed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import linalg, stats

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.distribution import Distribution
from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import inner
from bayesreg._core.gaussian import Gaussian
from bayesreg._validation.pymc.interpreter import functions_of_dist

Generator = np.random.Generator

LEVELS = np.array([0.025, 0.25, 0.5, 0.75, 0.975])
"""The quantiles by which a claimed distribution is compared."""


@dataclass(frozen=True, eq=False)
class Marginals:
    """The claimed distribution of each element of an array, flattened along the last axis.

    Attributes
    ----------
    shape : tuple
    mean, sd : (size,) arrays
        Not finite where the moment does not exist.
    quantile : callable
        From (m,) levels to (m, size).
    cdf, logpdf : callable
        From (m, size) to (m, size).
    """

    shape: tuple[int, ...]
    mean: Floats
    sd: Floats
    quantile: Callable[[Floats], Floats]
    cdf: Callable[[Floats], Floats]
    logpdf: Callable[[Floats], Floats]
    discrete: bool = False

    @cached_property
    def cuts(self) -> tuple[Floats, Floats, Floats]:
        """The (level, size) quantiles at `LEVELS`, points just above them, and the cdf there."""
        quantiles = self.quantile(LEVELS)
        # Mass that floats cannot tell from an end of the support is an atom there.
        above = quantiles + (0 if self.discrete else 1e-14 * np.abs(quantiles) + 1e-300)
        return quantiles, above, self.cdf(above)

    @cached_property
    def tail(self) -> Floats:
        """Each element's Pareto k, from how fast its far quantiles spread out."""
        if self.discrete:
            return np.full(self.mean.size, -np.inf)
        far = np.array([1e-3, 1e-4, 1e-5])
        steps = np.diff(self.quantile(np.concatenate([far, 1 - far])).reshape(2, 3, -1), axis=1)
        return np.nan_to_num(np.log10(steps[:, 1] / steps[:, 0]), nan=-np.inf).max(axis=0)


@dataclass(frozen=True, eq=False)
class Law:
    """A claimed distribution of an array.

    Attributes
    ----------
    shape : tuple
    log_density : callable
        Of one flat vector, and normalised.
    sample : callable
        From a count and a generator to (count, size).
    discrete : (size,) array
    marginals : Marginals or None
        None where they have no closed form, so that the law's own draws stand in.
    joint : bool
        False if only the marginals are claimed. The density is then that of their product.
    correlation : (size, size) array or None
        For an ``elliptical`` law, that of its shape matrix, which always exists.
    factors : (size,) array or None
        The independent factor that each element belongs to.
    rounding : float
        The relative error in the log density that storing the parameters may cause.
    """

    shape: tuple[int, ...]
    log_density: Callable[[Floats], Any]
    sample: Callable[[int, Generator], Floats]
    discrete: Bools
    marginals: Marginals | None = None
    joint: bool = True
    correlation: Floats | None = None
    elliptical: bool = False
    factors: Ints | None = None
    rounding: float = 0.0

    def points(self, count: int, rng: Generator) -> Floats:
        """Return draws, after two far quantiles if the law is of a single number."""
        if self.marginals is None or len(self.discrete) > 1:
            return self.sample(count, rng)
        far = self.marginals.quantile(np.array([1e-7, 1 - 1e-7]))
        return np.vstack([far, self.sample(count, rng)])


def read_law(claim: Any, where: str) -> Law:
    """Read a distribution, or a list of independent ones; ``where`` names it in a message."""
    if isinstance(claim, list | tuple) and claim:
        laws = [read_law(part, f"{where}[{i}]") for i, part in enumerate(claim)]
        if not (law := product(laws)).marginals:
            return law
        blocks = [np.eye(len(x.discrete)) if x.correlation is None else x.correlation for x in laws]
        return replace(law, correlation=linalg.block_diag(*blocks))
    try:
        law = _read(claim, where)
    except BayesregError:
        raise
    except (TypeError, ValueError) as error:  # SciPy looks at its parameters only on first use
        raise BayesregError(f"{where} has parameters that SciPy cannot use: {error}") from error
    if law.marginals and not np.isfinite(law.marginals.quantile(np.array([0.5]))).all():
        raise BayesregError(f"{where} has no median. Check that its parameters are in range.")
    return law


def as_marginals(claim: Any, where: str) -> Marginals:
    """Read the marginals of a claimed distribution."""
    if marginals := read_law(claim, where).marginals:
        return marginals
    raise BayesregError(f"{where} has no marginal distribution functions. Give its draws.")


def correlation_of(cov: Floats) -> Floats:
    """Return the correlations of a covariance matrix; NaN beside a variance of zero."""
    sd = np.sqrt(np.diag(cov))
    return cov / np.outer(sd, sd)


def _read(claim: Any, where: str) -> Law:
    kind = type(claim).__name__
    if isinstance(claim, Distribution):
        parts = claim.mean, claim.sd, claim.quantile, claim.cdf, claim.logpdf
        return _of_marginals(Marginals((len(claim),), *parts, inner(claim).discrete))
    if isinstance(claim, Gaussian):
        return _elliptical(claim.mean, claim.cov, claim.logpdf)
    if isinstance(claim, pt.TensorVariable):
        shape, log_density, sample, joint = functions_of_dist(claim, where)
        return Law(
            shape, log_density, sample, np.full(prod(shape), "int" in claim.dtype), None, joint
        )
    if isinstance(getattr(claim, "dist", None), stats.rv_continuous | stats.rv_discrete):
        return _of_marginals(_frozen(claim))
    if hasattr(claim, "icdf") and hasattr(claim, "standard_deviation"):  # such as stats.Normal()
        median = claim.median()
        discrete = bool(np.any(claim.pmf(median) > 0))
        methods = claim.icdf, claim.cdf, claim.logpmf if discrete else claim.logpdf
        moments = claim.mean(), claim.standard_deviation()
        return _of_marginals(_elementwise(np.shape(median), *moments, *methods, discrete))
    if (name := kind.removesuffix("_frozen")) in _MULTIVARIATE:
        return _MULTIVARIATE[name](claim)
    if isinstance(claim, stats.rv_continuous | stats.rv_discrete):
        if hasattr(claim, "xk") or isinstance(claim, stats.rv_histogram):
            return _of_marginals(_frozen(claim()))
        raise BayesregError(f"{where} needs its parameters, as in stats.{claim.name}(...).")
    raise BayesregError(
        f"{where} is a {kind}, which is not a distribution that can be compared. Give a frozen "
        f"SciPy distribution (univariate, {', '.join(_MULTIVARIATE)}), a PyMC .dist() or one of "
        "bayesreg's. Claim anything else through log_density=, mean=, cov= or quantiles=."
    )


def _elementwise(
    shape: tuple[int, ...], mean: Any, sd: Any, ppf: Any, cdf: Any, logpdf: Any, discrete: bool
) -> Marginals:
    def flat(method: Any) -> Callable[[Floats], Floats]:
        return lambda x: method(x.reshape(len(x), *shape)).reshape(len(x), -1)

    def quantile(levels: Floats) -> Floats:
        return ppf(levels.reshape(-1, *[1] * len(shape))).reshape(len(levels), -1)

    mean, sd = (np.broadcast_to(moment, shape).ravel().astype(float) for moment in (mean, sd))
    return Marginals(shape, mean, sd, quantile, flat(cdf), flat(logpdf), discrete)


def _frozen(claim: Any) -> Marginals:
    discrete = isinstance(claim.dist, stats.rv_discrete)
    logpdf = claim.logpmf if discrete else claim.logpdf
    shape = np.shape(claim.median())
    return _elementwise(shape, claim.mean(), claim.std(), claim.ppf, claim.cdf, logpdf, discrete)


def _of_marginals(each: Marginals) -> Law:
    return Law(
        each.shape,
        lambda x: each.logpdf(x[None]).sum(),
        lambda count, rng: rng.permuted(each.quantile(rng.random(count)), axis=0),
        np.full(each.mean.size, each.discrete),
        each,
        joint=each.mean.size == 1,
    )


def _side_by_side(parts: Sequence[Marginals]) -> Marginals:
    ends = np.cumsum([part.mean.size for part in parts])

    def each(methods: list[Any]) -> Callable[[Floats], Floats]:
        return lambda x: np.hstack(
            [method(own) for method, own in zip(methods, np.split(x, ends[:-1], 1), strict=True)]
        )

    return Marginals(
        (int(ends[-1]),),
        np.hstack([part.mean for part in parts]),
        np.hstack([part.sd for part in parts]),
        lambda levels: np.hstack([part.quantile(levels) for part in parts]),
        each([part.cdf for part in parts]),
        each([part.logpdf for part in parts]),
        parts[0].discrete,
    )


def product(laws: Sequence[Law]) -> Law:
    """Return the law of independent factors. In one that is not joint, each element is one."""
    sizes = [len(law.discrete) for law in laws]
    pairs = list(zip(laws, sizes, strict=True))
    factors = np.concatenate([(np.arange(n) == 0) | (not law.joint) for law, n in pairs]).cumsum()
    discrete = np.concatenate([law.discrete for law in laws])
    each = [law.marginals for law in laws if law.marginals]
    closed = len(each) == len(laws) and len(set(discrete)) == 1

    def log_density(x: Floats) -> float:
        parts = np.split(x, np.cumsum(sizes)[:-1])
        return sum(law.log_density(part) for law, part in zip(laws, parts, strict=True))

    return Law(
        (sum(sizes),),
        log_density,
        lambda count, rng: np.hstack([law.sample(count, rng) for law in laws]),
        discrete,
        _side_by_side(each) if closed else None,
        factors=factors,
        rounding=max(law.rounding for law in laws),
    )


def _multivariate(each: Any, cov: Floats, log_density: Any, sample: Any) -> Law:
    law = _of_marginals(each if isinstance(each, Marginals) else _frozen(each))
    return replace(
        law, log_density=log_density, sample=sample, joint=True, correlation=correlation_of(cov)
    )


def _elliptical(mean: Floats, cov: Floats, log_density: Any, df: float = np.inf) -> Law:
    sd = np.sqrt(np.diag(cov))
    # SciPy's own draws leave the support of a singular law by the root of the rounding error.
    variances, axes = np.linalg.eigh(np.nan_to_num(correlation_of(cov)))
    kept = variances > 1e-14 * variances.max()
    root = sd[:, None] * axes[:, kept] * np.sqrt(variances[kept])

    def sample(count: int, rng: Generator) -> Floats:
        mixing = rng.chisquare(df, (count, 1)) / df if np.isfinite(df) else 1.0
        return mean + rng.standard_normal((count, kept.sum())) @ root.T / np.sqrt(mixing)

    each = stats.t(df, mean, sd) if np.isfinite(df) else stats.norm(mean, sd)
    rounding = np.finfo(float).eps * variances.max() / variances[kept].min()
    return replace(
        _multivariate(each, cov, log_density, sample), elliptical=True, rounding=rounding
    )


def _matrix_normal(claim: Any) -> Law:
    cov, shape = np.kron(claim.rowcov, claim.colcov), claim.mean.shape
    law = _elliptical(claim.mean.ravel(), cov, lambda x: claim.logpdf(x.reshape(shape)))
    assert law.marginals
    return replace(law, shape=shape, marginals=replace(law.marginals, shape=shape))


def _dirichlet(claim: Any) -> Law:
    def log_density(x: Floats) -> float:
        inside = np.all(x > 0) and abs(x.sum() - 1) < 1e-10
        return claim.logpdf(x) if inside else -np.inf

    each = stats.beta(claim.alpha, claim.alpha.sum() - claim.alpha)
    return _multivariate(each, claim.cov(), log_density, claim.rvs)


def _multinomial(claim: Any) -> Law:
    return _multivariate(stats.binom(claim.n, claim.p), claim.cov(), claim.logpmf, claim.rvs)


def _dirichlet_multinomial(claim: Any) -> Law:
    alpha, n = claim.alpha, int(claim.n)
    return _multivariate(
        stats.betabinom(n, alpha, alpha.sum() - alpha),
        claim.cov(),
        lambda x: claim.logpmf(x) if x.min() >= 0 and x.sum() == n else -np.inf,
        lambda count, rng: rng.multinomial(n, rng.dirichlet(alpha, count)),
    )


def _wishart(claim: Any) -> Law:
    shape = claim.scale.shape

    def log_density(x: Floats) -> float:
        try:
            return claim.logpdf(x.reshape(shape))
        except np.linalg.LinAlgError:  # it is not positive definite
            return -np.inf

    def sample(count: int, rng: Generator) -> Floats:
        return claim.rvs(count, rng).reshape(count, -1)

    return Law(shape, log_density, sample, np.zeros(prod(shape), bool))


def _normal_inverse_gamma(claim: Any) -> Law:
    mu, weight, a, b = claim._shapes  # noqa: SLF001 - SciPy gives them no public name
    parts = stats.t(2 * a, mu, np.sqrt(b / (a * weight))), stats.invgamma(a, scale=b)
    return _multivariate(
        _side_by_side([_frozen(part) for part in parts]),
        np.eye(2),
        lambda x: claim.logpdf(*x) if x[1] > 0 else -np.inf,
        lambda count, rng: np.column_stack(claim.rvs(count, rng)),
    )


# SciPy does not export the classes of its frozen multivariate distributions.
_MULTIVARIATE: dict[str, Callable[[Any], Law]] = {
    "multivariate_normal": lambda d: _elliptical(d.mean, d.cov, d.logpdf),
    "multivariate_t": lambda d: _elliptical(d.loc, d.shape, d.logpdf, d.df),
    "matrix_normal": _matrix_normal,
    "dirichlet": _dirichlet,
    "multinomial": _multinomial,
    "dirichlet_multinomial": _dirichlet_multinomial,
    "wishart": _wishart,
    "invwishart": _wishart,
    "normal_inverse_gamma": _normal_inverse_gamma,
}
