"""Given θ, a model is an ordinary linear one. These are its evidence and posterior, by prior."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import gammaln

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._core.quadrature import gauss_rule
from bayesreg._core.subsets import triangles
from bayesreg._models.curves import (
    IntegratedG,
    Projected,
)
from bayesreg._models.independent_prior import Scales
from bayesreg._models.structured.covariance import Axis
from bayesreg.priors import NIG, Normal

TABULATED = 4  # Gauss's rules of more points are not smooth enough in R² to be interpolated


class Given(NamedTuple):
    """The posteriors of m models of k coefficients, at q values of θ and G of the shrinkage u.

    The coefficients have the mean ``base + u * shift``, both (m, q, k), and the covariance σ² L Lᵀ.
    L is the (m, q, k, k) ``root`` with all columns but the first times √u. ``weights``, ``u`` and
    ``noise``, which is the squared scale of σ, are (m, q, G).
    """

    base: Floats
    shift: Floats
    root: Floats
    weights: Floats
    u: Floats
    noise: Floats

    @classmethod
    def unshrunk(cls, mean: Floats, root: Floats, noise: Floats) -> "Given":
        """Return posteriors that have no g."""
        one = np.ones((*noise.shape, 1))
        return cls(mean, np.zeros_like(mean), root, one, one, noise[..., None])


@dataclass(frozen=True, eq=False)
class Slopes(ABC):
    """A prior on the coefficients and σ, for ``rows`` observations beyond the controls.

    The methods take ``factor``, the (q, p, K + 1) whitened [X y]; ``extra``, the (q, e) values of
    the prior's own hyperparameters; and the (m, k) ``columns`` of m models.
    """

    rows: int

    # Whether σ is among the prior's own hyperparameters.
    varies_sigma: ClassVar[bool] = False

    @abstractmethod
    def df(self, k: int) -> float:
        """Return the degrees of freedom of σ in a model of k coefficients."""

    def axes(self, columns: Ints) -> list[Axis]:
        """Return the prior's own hyperparameters in one model. With any, models come singly."""
        return []

    @abstractmethod
    def evidence(self, factor: Floats, extra: Floats, columns: Ints) -> tuple[Floats, Floats]:
        """Return (m, q) log evidences, with the prior of ``extra``, and squared scales of σ."""

    @abstractmethod
    def posterior(self, factor: Floats, extra: Floats, columns: Ints, size: int) -> Given:
        """Return the posteriors, on no more than ``size`` values of the shrinkage."""

    def draw_prior(self, factor: Floats, columns: Ints, rng: np.random.Generator) -> Floats:
        """Return one model's slopes over σ at each θ, if the intercept and σ are flat."""
        raise NotImplementedError


def regressions(factor: Floats, columns: Ints) -> Floats:
    """Return the (m, q, k + 1, k + 1) triangular factors of each model's columns with y."""
    chosen = np.column_stack([columns, np.full(len(columns), factor.shape[2] - 1)])
    if len(columns) == 1 and np.array_equal(chosen[0], np.arange(factor.shape[1])):
        return factor[None, ..., : factor.shape[1]]
    blocks = np.moveaxis(factor[:, :, chosen], 2, 0)
    r = triangles(blocks.reshape(-1, *blocks.shape[2:]))
    return r.reshape(*blocks.shape[:2], *r.shape[1:])


def log_diagonal(r: Floats) -> Floats:
    """Return the logarithms of the sizes of the diagonal entries of a stack of matrices."""
    return np.log(np.maximum(np.abs(np.einsum("...ii->...i", r)), 1e-300))


def log_scale_integral(df: float, misfit: Floats) -> Floats:
    """Return the log integral of a Gaussian likelihood under p(σ²) = 1/σ²."""
    return gammaln(df / 2) - df / 2 * np.log(np.pi * misfit)


@dataclass(frozen=True, eq=False)
class GSlopes(Slopes):
    """The g family. If ``tabulate``, the integral over g is read from a spline in R²."""

    curve: Projected
    tabulate: bool
    _tables: dict[tuple[int, int], tuple[float, Any]] = field(default_factory=dict)

    def df(self, k: int) -> float:
        """Return the degrees of freedom of σ."""
        return self.rows - 1

    def _exact(self, k: int, size: int, odds: Floats) -> Floats:
        """Return the log Bayes factor, and Gauss's rule for 1 - u: its log points and weights."""
        found = self.curve.shrinkage(self.rows, k, 1 / (1 + odds))
        v, weights = found.v, found.weights
        if v.shape[1] > size:
            v, weights = gauss_rule(v, weights, size)
        return np.column_stack([found.log_bayes_factor, np.log(v), weights])

    def _shrink(self, r: Floats, size: int) -> tuple[Floats, Floats, Floats, Floats]:
        """Return log evidences, and the weights, u and noise at each value of the shrinkage."""
        k, n = r.shape[-1] - 2, self.rows
        rss = np.maximum(r[..., -1, -1] ** 2, 1e-300)
        explained = np.sum(r[..., 1:-1, -1] ** 2, axis=-1)
        odds = np.minimum(explained / rss, 1e26).ravel()
        if self.tabulate and k and size <= TABULATED:
            at = np.log(odds + 1 / n)
            found = self._table(k, size, at.max())(at)
        else:
            found = self._exact(k, size, odds)
        found = found.reshape(*rss.shape, -1)
        log_v, weights = np.split(found[..., 1:], 2, axis=-1)
        log_v, weights = np.minimum(log_v, 0), np.maximum(weights, 0)
        null = log_scale_integral(n - 1, rss + explained) - np.log(np.abs(r[..., 0, 0]))
        noise = (rss[..., None] + np.exp(log_v) * explained[..., None]) / (n - 1)
        weights = weights / weights.sum(axis=-1, keepdims=True)
        return null + found[..., 0], weights, -np.expm1(log_v), noise

    def _table(self, k: int, size: int, top: float) -> Any:
        from scipy.interpolate import make_interp_spline

        if top > self._tables.get((k, size), (-np.inf,))[0]:
            step = min(0.06, 0.2 / np.sqrt(k))
            at = np.arange(-np.log(self.rows), max(top, 0) + 3, step)
            values = self._exact(k, size, np.maximum(np.exp(at) - 1 / self.rows, 0))
            self._tables[k, size] = at[-6], make_interp_spline(at, values, k=7)
        return self._tables[k, size][1]

    def evidence(self, factor: Floats, extra: Floats, columns: Ints) -> tuple[Floats, Floats]:
        """Return the log evidences and the squared scales of σ."""
        log_evidence, _, _, noise = self._shrink(regressions(factor, columns), 1)
        return log_evidence, noise[..., 0]

    def posterior(self, factor: Floats, extra: Floats, columns: Ints, size: int) -> Given:
        """Return the posteriors. The intercept is not shrunk."""
        r = regressions(factor, columns)
        root, fitted = np.linalg.inv(r[..., :-1, :-1]), r[..., :-1, -1]
        shift = np.einsum("mqij,mqj->mqi", root[..., 1:], fitted[..., 1:])
        return Given(root[..., 0] * fitted[..., :1], shift, root, *self._shrink(r, size)[1:])

    def draw_prior(self, factor: Floats, columns: Ints, rng: np.random.Generator) -> Floats:
        """Draw g, and then the slopes."""
        own, n, k = self.curve.curve, self.rows + self.curve.lost, len(columns) - 1
        if isinstance(own, IntegratedG):
            g = own.quantiles(rng.random(len(factor)), n, k)
        elif fixed := own.fixed_g(n):
            g = np.full(len(factor), fixed)
        else:
            raise BayesregError("With controls, the prior empirical-bayes has no prior draws.")
        white = np.sqrt(g)[:, None] * rng.standard_normal((len(factor), k))
        return np.matvec(np.linalg.inv(regressions(factor, columns[None])[0, :, 1:-1, 1:-1]), white)


class FlatSlopes(Slopes):
    """The reference prior. Its evidence weighs values of θ, and cannot compare models."""

    def df(self, k: int) -> float:
        """Return the degrees of freedom of σ."""
        return self.rows - k

    def evidence(self, factor: Floats, extra: Floats, columns: Ints) -> tuple[Floats, Floats]:
        """Return the restricted likelihoods and the squared scales of σ."""
        log, df = log_diagonal(regressions(factor, columns)), self.df(columns.shape[1])
        rss = np.exp(2 * log[..., -1])
        return log_scale_integral(df, rss) - log[..., :-1].sum(axis=-1), rss / df

    def posterior(self, factor: Floats, extra: Floats, columns: Ints, size: int) -> Given:
        """Return the generalised least-squares fits."""
        r = regressions(factor, columns)
        root = np.linalg.inv(r[..., :-1, :-1])
        mean = np.einsum("mqij,mqj->mqi", root, r[..., :-1, -1])
        return Given.unshrunk(mean, root, r[..., -1, -1] ** 2 / self.df(columns.shape[1]))


def penalised(x: Floats, residual: Floats) -> Floats:
    """Return the triangular factors of (m, q, p, k) rows and their residuals, stacked on I."""
    m, q, _, k = x.shape
    data = np.concatenate([x, residual[..., None]], axis=3)
    both = np.concatenate([data, np.broadcast_to(np.eye(k, k + 1), (m, q, k, k + 1))], axis=2)
    return triangles(both.reshape(m * q, -1, k + 1)).reshape(m, q, k + 1, k + 1)


@dataclass(frozen=True, eq=False)
class ConjugateSlopes(Slopes):
    """A Gaussian prior on all the coefficients, with σ known or inverse-gamma."""

    prior: Normal | NIG

    def df(self, k: int) -> float:
        """Return the degrees of freedom of σ."""
        return np.inf if isinstance(self.prior, Normal) else 2 * self.prior.a + self.rows

    def _solve(self, factor: Floats, columns: Ints) -> tuple[Floats, Floats, Floats]:
        """Return the prior's mean and its root over σ, and the factors of `penalised`."""
        prior, size = self.prior, factor.shape[2] - 1
        unit, spread = (prior.sigma, prior.sd) if isinstance(prior, Normal) else (1, prior.scale)
        mean = np.broadcast_to(np.asarray(prior.mean), size)[columns]
        if prior.cov is None:
            scale = np.broadcast_to(np.asarray(spread), size)[columns]
            root = scale[:, :, None] * np.eye(columns.shape[1]) / unit
        else:
            block = np.array(prior.cov)[columns[:, :, None], columns[:, None, :]]
            root = np.linalg.cholesky(block) / unit
        x = np.moveaxis(factor[:, :, columns], 2, 0)
        residual = factor[:, :, -1] - np.einsum("mqpk,mk->mqp", x, mean)
        return mean[:, None], root[:, None], penalised(x @ root[:, None], residual)

    def _noise(self, misfit: Floats) -> tuple[Floats, Floats]:
        """Return the log integral over σ, and its squared scale."""
        prior, n = self.prior, self.rows
        if isinstance(prior, Normal):
            scale2 = np.full_like(misfit, prior.sigma**2)
            return -(n * np.log(2 * np.pi * scale2) + misfit / scale2) / 2, scale2
        a, b = prior.a + n / 2, prior.b + misfit / 2
        log = gammaln(a) - gammaln(prior.a) + prior.a * np.log(prior.b) - a * np.log(b)
        return log - n / 2 * np.log(2 * np.pi), b / a

    def evidence(self, factor: Floats, extra: Floats, columns: Ints) -> tuple[Floats, Floats]:
        """Return the log evidences and the squared scales of σ."""
        r = self._solve(factor, columns)[2]
        log, noise = self._noise(r[..., -1, -1] ** 2)
        return log - log_diagonal(r)[..., :-1].sum(axis=-1), noise

    def posterior(self, factor: Floats, extra: Floats, columns: Ints, size: int) -> Given:
        """Return the posteriors."""
        mean, prior_root, r = self._solve(factor, columns)
        root = prior_root @ np.linalg.inv(r[..., :-1, :-1])
        mean = mean + np.einsum("mqij,mqj->mqi", root, r[..., :-1, -1])
        return Given.unshrunk(mean, root, self._noise(r[..., -1, -1] ** 2)[1])


@dataclass(frozen=True, eq=False)
class IndependentSlopes(Slopes):
    """Normal priors that do not scale with σ. Its own hyperparameter is log σ, less its unit."""

    scales: Scales

    varies_sigma = True

    def df(self, k: int) -> float:
        """Return infinity, since σ is known at each point."""
        return np.inf

    def axes(self, columns: Ints) -> list[Axis]:
        """Return the range of the log of σ over its prior mean."""
        return [Axis(-25.0, 25.0)]

    def _solve(self, factor: Floats, extra: Floats, columns: Ints) -> tuple[Floats, Floats, Floats]:
        """Return σ², the prior's sds over σ, and the factors of `penalised`."""
        sigma, x = self.scales.sigma * np.exp(extra[:, 0]), np.moveaxis(factor[:, :, columns], 2, 0)
        scale = self.scales.sd[columns][:, None] / sigma[:, None]
        residual = factor[:, :, -1] - np.einsum("mqpk,mk->mqp", x, self.scales.mean[columns])
        return (
            np.tile(sigma**2, (len(columns), 1)),
            scale,
            penalised(x * scale[:, :, None], residual),
        )

    def evidence(self, factor: Floats, extra: Floats, columns: Ints) -> tuple[Floats, Floats]:
        """Return the log evidences, times the exponential prior of σ, and σ²."""
        noise, _, r = self._solve(factor, extra, columns)
        log = -(self.rows * np.log(2 * np.pi * noise) + r[..., -1, -1] ** 2 / noise) / 2
        return log - log_diagonal(r)[..., :-1].sum(axis=-1) + (extra - np.exp(extra))[:, 0], noise

    def posterior(self, factor: Floats, extra: Floats, columns: Ints, size: int) -> Given:
        """Return the posteriors."""
        noise, scale, r = self._solve(factor, extra, columns)
        root = scale[..., None] * np.linalg.inv(r[..., :-1, :-1])
        mean = self.scales.mean[columns][:, None] + np.matvec(root, r[..., :-1, -1])
        return Given.unshrunk(mean, root, noise)
