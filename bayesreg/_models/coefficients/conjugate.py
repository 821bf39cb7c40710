"""Coefficients that are N(m, σ² L Lᵀ), the intercept included, with σ known or inverse-gamma."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.components import spread_out
from bayesreg._core.shapes import StudentT
from bayesreg._core.subsets import triangles
from bayesreg._models.coefficients.base import Coefficients, Metric, distinct
from bayesreg._models.solvers.reduced import Reduced, log_diagonal
from bayesreg._models.solvers.stack import Stack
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

    @property
    def _whole_root(self) -> Floats:
        return self._root(np.arange(len(self.origin))[None])[0]

    def condition(
        self, data: Reduced, extra: Floats, columns: Ints, nodes: int | None = None
    ) -> Stack:
        """Return the posteriors."""
        prior, n, q = self.prior, data.rows, len(data)
        start, root = (a.repeat(q, axis=0) for a in (self._mean[columns], self._root(columns)))
        unit, misfit = update(data, columns, start, root)
        if isinstance(prior, Normal):
            noise, df = np.full_like(misfit, prior.sigma**2), np.inf
            log = -(n * np.log(noise) + misfit / noise) / 2
        else:
            a, b = prior.a + n / 2, prior.b + misfit / 2
            noise, df = b / a, 2 * a
            log = gammaln(a) - gammaln(prior.a) + prior.a * np.log(prior.b) - a * np.log(b)
        return replace(unit, log_evidence=unit.log_evidence + log, df=df, noise=noise[:, None])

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
        """Draw all the coefficients given σ. A model's prior is the margin of that."""
        white, root = rng.standard_normal(columns.shape), self._whole_root
        gaps = white * root if root.ndim == 1 else white @ root.T
        return (self._mean + sigma[:, None] * gaps) * columns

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
        prior, own, root = self.prior, columns * weights, self._whole_root
        length = np.linalg.norm(own * root if root.ndim == 1 else own @ root, axis=1)
        known = isinstance(prior, Normal)
        df, unit = (np.inf, prior.sigma) if known else (2 * prior.a, np.sqrt(prior.b / prior.a))  # type: ignore[union-attr]
        with np.errstate(divide="ignore", invalid="ignore"):
            return StudentT(df).tail((own @ self._mean + constant) / (unit * length), upper=False)


def update(data: Reduced, columns: Ints, mean: Floats, root: Floats) -> tuple[Stack, Floats]:
    """Condition each entry's N(mean, σ² L Lᵀ) on its rows, by QR of the rows stacked on the prior.

    ``root`` is L, (m q, k, k), or its diagonal. Return the posteriors at σ = 1, and the residuals'
    squared lengths in the metric (V + X L Lᵀ Xᵀ)⁻¹, which their log evidences leave out.
    """
    x, (m, k) = data.x(columns), columns.shape
    residual = data.each(data.matrix[:, :, -1], m) - np.matvec(x, mean)
    log = -(data.each(data.log_det, m) + data.rows * np.log(2 * np.pi)) / 2
    own, one = columns.repeat(len(data), axis=0), np.ones((len(x), 1))
    x = x * root[:, None] if root.ndim == 2 else x @ root
    if root.ndim == 2 and len(x) == 1 and k > max(_WIDE, x.shape[1]):
        directions, gains, back = np.linalg.svd(x.mT, full_matrices=False)
        kept, along = 1 / np.hypot(1, gains), np.matvec(back, residual)
        mean = mean + root * np.matvec(directions, gains * kept**2 * along)
        log += np.log(kept).sum()
        wide = Wide(own, log, data.origin, np.inf, mean, directions, one, one, root, kept)
        return wide, np.sum((kept * along) ** 2, axis=1)
    prior = np.broadcast_to(np.eye(k, k + 1), (len(x), k, k + 1))
    r = triangles(np.concatenate([np.dstack([x, residual]), prior], axis=1))
    inverse = np.linalg.inv(r[:, :k, :k])
    root = root[:, :, None] * inverse if root.ndim == 2 else root @ inverse
    mean, log = mean + np.matvec(root, r[:, :k, k]), log - log_diagonal(r[:, :k, :k]).sum(axis=1)
    return Stack(own, log, data.origin, np.inf, mean, root, one, one), r[:, k, k] ** 2


@dataclass(frozen=True, eq=False)
class Wide(Stack):
    """The fast path for one model of far more columns than rows, which needs no square matrix.

    Its axes are diag(scale) (I - V diag(1 - kept) Vᵀ), and ``root`` holds only V: the orthonormal
    directions that the data inform. ``kept`` is the share of the prior sd that remains along each.
    """

    scale: Floats
    kept: Floats

    def _narrow(self, z: Floats) -> Floats:
        return z - (z @ self.root[0] * (1 - self.kept)) @ self.root[0].T

    def _loadings(self, own: Floats) -> Floats:
        return self._narrow(own * self.scale)

    def _along_axes(self, models: Ints, z: Floats) -> Floats:
        return self._narrow(z) * self.scale

    def marginals(self, positions: Ints) -> tuple[Floats, Floats]:
        """Return what `project` would for single coefficients."""
        size = len(self.origin)
        mean, scale2 = (spread_out(self.columns, a, size).T for a in (self.start, self._variances))
        return mean[positions, None], self.noise * scale2[positions, None]

    @cached_property
    def _variances(self) -> Floats:
        share = 1 - self.root[0] ** 2 @ (1 - self.kept[0] ** 2)
        # The subtraction cancels for the few coefficients that the data pin down.
        pinned = np.flatnonzero(share < 1e-4)
        units = (pinned[:, None] == np.arange(len(share))).astype(float)
        share[pinned] = np.sum(self._narrow(units) ** 2, axis=1)
        return self.scale**2 * share

    @property
    def axes(self) -> Floats:
        """The axes in full, which a covariance matrix and a density need."""
        return self._loadings(np.eye(self.start.size)[None])
