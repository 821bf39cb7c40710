"""Coefficients that are N(m, σ² L Lᵀ), the intercept included, with σ known or inverse-gamma."""

from functools import cached_property

import numpy as np
from scipy.special import gammaln

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.shapes import StudentT
from bayesreg._models.coefficients.base import (
    EVERY_NODE,
    Coefficients,
    Metric,
    distinct,
    penalised,
)
from bayesreg._models.solvers.reduced import Reduced, log_diagonal
from bayesreg._models.solvers.stack import Centring, DenseRoot, LowRankRoot, Stack
from bayesreg.priors import NIG, Normal

_WIDE = 300  # beyond this many coefficients, and more than there are rows, work in the row space


class ConjugateCoefficients(Coefficients[Normal | NIG]):
    """The priors ``normal`` and ``nig``."""

    declarations = (Normal, NIG)

    @cached_property
    def origin(self) -> Floats:
        """Zero, since the prior applies to the intercept as users have it."""
        return np.zeros(len(self.design.encoder.names))

    @cached_property
    def _mean(self) -> Floats:
        return np.broadcast_to(np.asarray(self.prior.mean), self.origin.shape)

    def _root(self, columns: Ints) -> Floats:
        """Return L for m models: (m, k, k), or its (m, k) diagonal if the prior has no ``cov``."""
        prior = self.prior
        unit, spread = (prior.sigma, prior.sd) if isinstance(prior, Normal) else (1, prior.scale)
        if prior.cov is None:
            return np.broadcast_to(np.asarray(spread), self.origin.shape)[columns] / unit
        return np.linalg.cholesky(np.array(prior.cov)[columns[:, :, None], columns[:, None]]) / unit

    def condition(
        self, data: Reduced, extra: Floats, columns: Ints, nodes: int = EVERY_NODE
    ) -> Stack:
        """Return the posteriors."""
        prior, n, q = self.prior, data.rows, len(data)
        start, root = (
            each.repeat(q, axis=0) for each in (self._mean[columns], self._root(columns))
        )
        mean, posterior_root, log_volume, misfit = update(data, columns, start, root)
        if isinstance(prior, Normal):
            scale2, df = np.full_like(misfit, prior.sigma**2), np.inf
            log = -(n * np.log(scale2) + misfit / scale2) / 2
        else:
            a, b = prior.a + n / 2, prior.b + misfit / 2
            scale2, df = b / a, 2 * a
            log = gammaln(a) - gammaln(prior.a) + prior.a * np.log(prior.b) - a * np.log(b)
        log -= log_volume + n / 2 * np.log(2 * np.pi)
        own, centring = columns.repeat(q, axis=0), Centring(self.origin)
        return Stack.unshrunk(own, log, mean, posterior_root, scale2, df, centring)

    def draw_sigma(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw σ, unless it is known."""
        if isinstance(prior := self.prior, Normal):
            return np.full(count, prior.sigma)
        return np.sqrt(prior.b / rng.gamma(prior.a, size=count).clip(1e-200))  # or it may overflow

    def log_sigma_density(self, sigma: Floats) -> Floats:
        """Return the log density of σ, or zero if it is known."""
        if isinstance(prior := self.prior, Normal):
            return np.zeros(len(sigma))
        ratio = prior.b / sigma**2
        return prior.a * np.log(ratio) - ratio - gammaln(prior.a) + np.log(2 / sigma)

    def draw(
        self, columns: Bools, sigma: Floats, metric: Metric, rng: np.random.Generator
    ) -> Floats:
        """Draw the coefficients given σ."""
        gaps = np.zeros(columns.shape)
        for own, draws in distinct(columns):
            white, root = rng.standard_normal((len(draws), len(own))), self._root(own[None])[0]
            gaps[draws[:, None], own] = white * root if root.ndim == 1 else white @ root.T
        return self._mean * columns + sigma[:, None] * gaps

    def log_density(self, columns: Bools, sigma: Floats, metric: Metric, held: Floats) -> Floats:
        """Return the log density of the coefficients given σ."""
        gaps = (held - self._mean) / sigma[:, None]
        found = -columns.sum(axis=1) * np.log(np.sqrt(2 * np.pi) * sigma)
        for own, draws in distinct(columns):
            gap, root = gaps[draws[:, None], own], self._root(own[None])[0]
            white = gap / root if root.ndim == 1 else np.linalg.solve(root, gap.T).T
            diagonal = root if root.ndim == 1 else np.diag(root)
            found[draws] -= np.sum(white**2, axis=1) / 2 + np.log(diagonal).sum()
        return found

    def above(self, columns: Bools, weights: Floats, constant: float) -> Floats:
        """Return a tail of each model's Gaussian or Student's t."""
        prior, own = self.prior, columns * weights
        root = self._root(np.arange(len(weights))[None])[0]
        length = np.linalg.norm(own * root if root.ndim == 1 else own @ root, axis=1)
        known = isinstance(prior, Normal)
        df, unit = (np.inf, prior.sigma) if known else (2 * prior.a, np.sqrt(prior.b / prior.a))  # type: ignore[union-attr]
        with np.errstate(divide="ignore", invalid="ignore"):
            return StudentT(df).tail((own @ self._mean + constant) / (unit * length), upper=False)


def update(
    data: Reduced, columns: Ints, mean: Floats, root: Floats
) -> tuple[Floats, DenseRoot | LowRankRoot, Floats, Floats]:
    """Condition each entry's N(mean, σ² L Lᵀ) on its rows, by QR of the rows stacked on the prior.

    ``root`` is L, (m q, k, k), or its diagonal. Returns the posterior's mean and root, half the log
    determinant of V + X L Lᵀ Xᵀ, and the residual's squared length in that metric.
    """
    x, (m, k) = data.x(columns), columns.shape
    residual = data.each(data.matrix[:, :, -1], m) - np.matvec(x, mean)
    log_volume = data.each(data.log_det, m) / 2
    if root.ndim == 2 and len(x) == 1 and k > max(_WIDE, x.shape[1]):
        # The fast path for far more columns than rows, which makes no square matrix of their size.
        directions, gains, back = np.linalg.svd((x[0] * root[0]).T, full_matrices=False)
        kept, along = 1 / np.hypot(1, gains), back @ residual[0]
        step = root * (directions @ (gains * kept**2 * along))
        misfit = np.sum((kept * along) ** 2, keepdims=True)
        narrowed = LowRankRoot(root[0], directions, kept)
        return mean + step, narrowed, log_volume - np.log(kept).sum(), misfit
    r = penalised(x * root[:, None] if root.ndim == 2 else x @ root, residual)
    inverse = np.linalg.inv(r[:, :k, :k])
    root = root[:, :, None] * inverse if root.ndim == 2 else root @ inverse
    log_volume += log_diagonal(r[:, :k, :k]).sum(axis=1)
    return mean + np.matvec(root, r[:, :k, k]), DenseRoot(root), log_volume, r[:, k, k] ** 2
