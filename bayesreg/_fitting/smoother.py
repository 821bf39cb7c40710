"""Ridge regression at every penalty, from one factorisation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dgejsv
from scipy.special import gammaln

from bayesreg._core.arrays import Floats
from bayesreg._core.factor import Factor
from bayesreg._data.design.rows import Rows


def _graded_svd(x: Floats) -> tuple[Floats, Floats, Floats]:
    """Return a thin SVD that keeps small columns accurate beside very large ones."""
    norms = np.linalg.norm(x, axis=0)
    if not norms.any() or norms.max() < 1e4 * norms[norms > 0].min():
        return np.linalg.svd(x, full_matrices=False)
    tall = len(x) >= x.shape[1]
    gains, left, right, *_ = dgejsv(x if tall else x.T, joba=2, jobr=0, jobp=0)
    return (left, gains, right.T) if tall else (right, gains, left.T)


@dataclass(frozen=True, eq=False)
class Smoother:
    """The SVD of the penalised columns. Methods take L penalties and return one column for each.

    With ``centred``, coefficient 0 is an intercept that is not penalised.
    """

    factor: Factor
    centred: bool

    @cached_property
    def system(self) -> tuple[Floats, Floats]:
        """A small matrix and response with the same least-squares problem as the rows."""
        both = self.factor.r[:, 1:] if self.centred else self.factor.uncentred
        return both[:, :-1], both[:, -1]

    @cached_property
    def _svd(self) -> tuple[Floats, Floats, Floats, float]:
        x, y = self.system
        left, gains, right = _graded_svd(x)
        along = left.T @ y
        return gains[:, None], right.T, along[:, None], float(np.sum((y - left @ along) ** 2))

    @property
    def gains(self) -> Floats:
        """The singular values that are more than rounding error, largest first."""
        x = self.system[0]
        norms = np.linalg.norm(x, axis=0)
        rank = (
            np.linalg.matrix_rank(x[:, norms > 0] / norms[norms > 0], rtol=1e-12)
            if norms.any()
            else 0
        )
        return self._svd[0][:rank, 0]

    def with_intercept(self, slopes: Floats) -> Floats:
        """Return all the coefficients, given the penalised ones."""
        if not self.centred:
            return slopes
        means = self.factor.means
        return np.concatenate([[means[-1] - means[1:-1] @ slopes], slopes])

    def coefficients(self, ridges: Floats) -> Floats:
        """Return the (k, L) coefficients."""
        gains, right, along, _ = self._svd
        return self.with_intercept(right @ (gains * along / (gains**2 + ridges)))

    def unit_variances(self, ridge: float) -> Floats:
        """Return the coefficients' sampling variances when σ = 1."""
        gains, right, _, _ = self._svd
        root = right * (gains / (gains**2 + ridge)).T
        variances = np.sum(root**2, axis=1)
        if not self.centred:
            return variances
        return np.r_[
            1 / self.factor.weight + np.sum((self.factor.means[1:-1] @ root) ** 2), variances
        ]

    def _left_over(self, ridges: Floats) -> Floats:
        return ridges / (self._svd[0] ** 2 + ridges)

    def rss(self, ridges: Floats) -> Floats:
        """Return the residual sums of squares."""
        _, _, along, floor = self._svd
        return floor + np.sum((self._left_over(ridges) * along) ** 2, axis=0)

    def trace(self, ridges: Floats) -> Floats:
        """Return the effective numbers of parameters, tr(S)."""
        return self.centred + np.sum(1 - self._left_over(ridges), axis=0)

    def leverages(self, rows: Rows, ridges: Floats) -> Floats:
        """Return the (n, L) diagonal of the smoother S, for one observation of each row."""
        gains, right, _, _ = self._svd
        x = rows.x[:, 1:] - self.factor.means[1:-1] if self.centred else rows.x
        spread = (x @ right) ** 2 @ (1 / (gains**2 + ridges))
        return rows.precision[:, None] * (spread + self.centred / self.factor.weight)

    def log_evidence(self, ridges: Floats) -> Floats:
        """Return the log evidence under β ~ N(0, σ²/ridge), p(σ²) = 1/σ² and a flat intercept."""
        factor, (_, _, along, floor) = self.factor, self._svd
        half, left_over = (factor.n - self.centred) / 2, self._left_over(ridges)
        misfit = floor + np.sum(left_over * along**2, axis=0)
        constant = gammaln(half) + (factor.log_weight - self.centred * np.log(factor.weight)) / 2
        with np.errstate(divide="ignore"):
            return constant - half * np.log(np.pi * misfit) + np.log(left_over).sum(axis=0) / 2
