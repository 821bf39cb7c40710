"""The linear model under a proper Gaussian prior, with the noise known or inverse-gamma."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
from scipy.special import gammaln

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.factor import Factor
from bayesreg._core.shapes import StudentT
from bayesreg._core.subsets import triangles
from bayesreg._models.interface import LeftOut, PriorDraws
from bayesreg._models.linear.base import LinearModels
from bayesreg._models.linear.extreme_rows import under_fixed_prior
from bayesreg._models.linear.leave_one_out import leave_out
from bayesreg._models.linear.stack import Centring, DenseRoot, LowRankRoot, Stack
from bayesreg.priors import NIG, Normal

_WIDE = 300  # beyond this many coefficients, and more than there are rows, work in the row space


class ConjugateModels(LinearModels[Normal | NIG]):
    """Coefficients that are Gaussian given σ."""

    priors = (Normal, NIG)
    needs_full_rank = False

    @classmethod
    def examples(cls) -> list[dict[str, str]]:
        """Return arguments of `fit` that choose this class."""
        return [{"prior": "nig(a=3, b=2, scale=2)"}, {"prior": "normal(sigma=1, sd=2)"}]

    def check_identified(self) -> None:
        """Refuse nothing, since the prior determines what the data do not."""

    def leave_one_out(self, columns: Bools, log_prior: Floats) -> LeftOut:
        """Predict each row from the others."""
        return leave_out(self, columns, log_prior, partial(under_fixed_prior, self.stack))

    def _roots(self, columns: Bools) -> Iterator[tuple[Ints, Bools, Floats]]:
        """Yield draws, their columns, and the prior's root over σ: a matrix or its diagonal."""
        prior = self.prior
        unit, spread = (prior.sigma, prior.sd) if isinstance(prior, Normal) else (1, prior.scale)
        models, which = np.unique(columns, axis=0, return_inverse=True)
        for i, own in enumerate(models):
            if prior.cov is None:
                root = np.broadcast_to(np.asarray(spread), len(own))[own]
            else:
                root = np.linalg.cholesky(np.array(prior.cov)[np.ix_(own, own)])
            yield np.flatnonzero(which == i), own, root / unit

    def draw_prior(self, columns: Bools, rng: np.random.Generator) -> PriorDraws:
        """Draw σ unless it is known, and then the coefficients."""
        prior, gaps = self.prior, np.zeros(columns.shape)
        if isinstance(prior, Normal):
            sigma = np.full(len(columns), prior.sigma)
        else:  # a tiny shape would overflow
            sigma = np.sqrt(prior.b / rng.gamma(prior.a, size=len(columns)).clip(1e-200))
        for rows, own, root in self._roots(columns):
            white = rng.standard_normal((len(rows), len(root)))
            gaps[rows[:, None], own] = white * root if root.ndim == 1 else white @ root.T
        coefficients = np.asarray(prior.mean) * columns + sigma[:, None] * gaps
        return PriorDraws({"coefficients": coefficients, "sigma": sigma}, {})

    def prior_above(self, columns: Bools, weights: Floats, constant: float) -> Floats:
        """Return a tail of each model's Gaussian or Student's t."""
        prior, own = self.prior, columns * weights
        spread = prior.sd if isinstance(prior, Normal) else prior.scale
        if prior.cov is None:
            variance = np.sum((own * np.asarray(spread)) ** 2, axis=1)
        else:
            variance = np.sum(own @ np.array(prior.cov) * own, axis=1)
        df, unit = (np.inf, 1.0) if isinstance(prior, Normal) else (2 * prior.a, prior.b / prior.a)
        mean = np.sum(own * np.asarray(prior.mean), axis=1) + constant
        with np.errstate(divide="ignore", invalid="ignore"):
            return StudentT(df).tail(mean / np.sqrt(unit * variance), upper=False)

    def log_prior(self, columns: Bools, draws: Mapping[str, Floats]) -> Floats:
        """Return log p(coefficients, σ); for a known σ, that of the coefficients alone."""
        prior, sigma = self.prior, draws["sigma"]
        gaps = (draws["coefficients"] - np.asarray(prior.mean)) / sigma[:, None]
        found = -columns.sum(axis=1) * np.log(np.sqrt(2 * np.pi) * sigma)
        for rows, own, root in self._roots(columns):
            gap, diagonal = gaps[rows[:, None], own], root if root.ndim == 1 else np.diag(root)
            white = gap / root if root.ndim == 1 else np.linalg.solve(root, gap.T).T
            found[rows] -= np.sum(white**2, axis=1) / 2 + np.log(diagonal).sum()
        if isinstance(prior, Normal):
            return found
        ratio = prior.b / sigma**2
        return found + prior.a * np.log(ratio) - ratio - gammaln(prior.a) + np.log(2 / sigma)

    def stack(self, factor: Factor, columns: Ints, intercept: bool) -> Stack:
        """Return the posteriors of models of one size."""
        prior, size, n = self.prior, len(factor.means) - 1, factor.n
        # The prior's spread is divided by `unit` to be in units of σ.
        unit, spread = (prior.sigma, prior.sd) if isinstance(prior, Normal) else (1, prior.scale)
        mean = np.broadcast_to(np.asarray(prior.mean), size)[columns]
        x = np.swapaxes(factor.uncentred.T[columns], 1, 2)
        residual = factor.uncentred[:, -1] - np.einsum("mik,mk->mi", x, mean)
        root: DenseRoot | LowRankRoot
        if prior.cov is not None:
            block = np.array(prior.cov)[columns[:, :, None], columns[:, None, :]]
            step, root, log_det, misfit = _update(x, residual, np.linalg.cholesky(block) / unit)
        else:
            scale = np.broadcast_to(np.asarray(spread), size)[columns] / unit
            if len(columns) == 1 and columns.shape[1] > max(_WIDE, x.shape[1]):
                step, root, log_det, misfit = _update_wide(x[0], residual[0], scale[0])
            else:
                prior_root = scale[:, :, None] * np.eye(columns.shape[1])
                step, root, log_det, misfit = _update(x, residual, prior_root)
        if isinstance(prior, Normal):
            scale2, df = np.full_like(misfit, unit**2), np.inf
            log_noise = -(n * np.log(scale2) + misfit / scale2) / 2
        else:
            a, b = prior.a + n / 2, prior.b + misfit / 2
            scale2, df = b / a, 2 * a
            log_noise = gammaln(a) - gammaln(prior.a) + prior.a * np.log(prior.b) - a * np.log(b)
        log_evidence = (factor.log_weight - n * np.log(2 * np.pi)) / 2 - log_det + log_noise
        centring = Centring(np.zeros(size))
        return Stack.conjugate(columns, log_evidence, mean + step, root, scale2, df, centring)


def _update(
    x: Floats, residual: Floats, prior_root: Floats
) -> tuple[Floats, DenseRoot, Floats, Floats]:
    """Condition N(0, L Lᵀ) on unit-variance rows, by QR of the rows stacked on the prior.

    Returns the posterior's mean and root, half the log determinant of I + X L Lᵀ Xᵀ, and the
    residual's squared length in that metric.
    """
    m, _, k = x.shape
    data = np.concatenate([x @ prior_root, residual[:, :, None]], axis=2)
    r = triangles(np.concatenate([data, np.broadcast_to(np.eye(k, k + 1), (m, k, k + 1))], axis=1))
    root = prior_root @ np.linalg.inv(r[:, :k, :k])
    log_det = np.log(np.abs(np.einsum("mii->mi", r[:, :k, :k]))).sum(axis=1)
    return np.einsum("mij,mj->mi", root, r[:, :k, k]), DenseRoot(root), log_det, r[:, k, k] ** 2


def _update_wide(
    x: Floats, residual: Floats, scale: Floats
) -> tuple[Floats, LowRankRoot, Floats, Floats]:
    """Do what ``_update`` does for one model, without any square matrix of its size."""
    directions, gains, back = np.linalg.svd((x * scale).T, full_matrices=False)
    kept, along = 1 / np.hypot(1, gains), back @ residual
    step = scale * (directions @ (gains * kept**2 * along))
    log_det, misfit = -np.log(kept).sum(keepdims=True), np.sum((kept * along) ** 2, keepdims=True)
    return step[None], LowRankRoot(scale, directions, kept), log_det, misfit
