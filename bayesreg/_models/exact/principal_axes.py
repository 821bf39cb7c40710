"""The fast path for independent rows under the prior ``independent``.

Along the principal axes of the design, in units of the prior, the response has independent parts.
Part j has the variance σ² + gain², and what no axis reaches has σ². So one decomposition of each
model serves every σ, and each value of σ costs one pass over the axes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.blocks import blocks
from bayesreg._core.components import Components, Parameter, spread_out
from bayesreg._core.errors import NoPosteriorError
from bayesreg._core.mixture import Mixture
from bayesreg._core.quadrature import gauss_rule, trapezoid
from bayesreg._core.shapes import StudentT
from bayesreg._core.subsets import triangles
from bayesreg._models.coefficients.independent import Scales
from bayesreg._models.integration.marginals import Tabulated
from bayesreg._models.solvers.reduced import Plain
from bayesreg._models.solvers.stack import Stack

_DEPTH = 40.0  # below exp(-40) of its peak, an integrand is lost in rounding
_CELLS = 16  # between two nodes, for draws and for the table of σ
_TABLE = 2**16  # points, between which straight lines give σ's distribution to about 1e-8


def _log_joint(
    gains: Floats, along: Floats, rest: Floats, n: int, scale: float, t: Floats
) -> Floats:
    """Return log p(y, t) at (m, q) values of t = log σ, for n rows of weight 1."""
    square = np.exp(2 * t)
    deviance = 2 * (n - gains.shape[1]) * t + rest[:, None] / square
    for gain, part in zip(gains.T**2, along.T**2, strict=True):
        variance = square + gain[:, None]
        deviance += np.log(variance) + part[:, None] / variance
    return t - np.exp(t) / scale - np.log(scale) - (deviance + n * np.log(2 * np.pi)) / 2


def _range(along: Floats, rest: Floats, n: int, scale: float) -> tuple[Floats, Floats]:
    """Return the (m,) values of t between which that matters."""
    top, unit = np.log(rest + np.sum(along**2, axis=1) + 1e-300) / 2, np.log(scale)
    with np.errstate(divide="ignore"):
        log_rest = np.log(rest)
    # Below this the residuals, or else the prior's share of t, make the integrand vanish.
    low = np.minimum((log_rest - np.log(n + 100)) / 2, (log_rest + unit) / 3) - 1
    high = np.minimum(top + 2 * _DEPTH / max(n - 1, 1e-9), np.maximum(top, unit) + 4.5)
    return np.where(rest > 0, low, np.minimum(top, unit) - _DEPTH - 10), high


@dataclass(frozen=True, eq=False)
class Axes(Stack):
    """Posteriors at q values of σ², where the coefficients are ``start + root @ z``.

    Before the data z is N(0, I), and given σ its elements stay independent.

    Attributes
    ----------
    gains, along, rest : (m, k), (m, k) and (m,) arrays
        The singular values, the response's parts along the axes, and the sum of squares left.
    n, scale
        The number of rows, and the prior mean of σ.
    grid : (m, ·) array
        The even nodes of log σ that resolved the integral, which thinning leaves alone.
    """

    gains: Floats
    along: Floats
    rest: Floats
    n: int
    scale: float
    grid: Floats

    @classmethod
    def of(cls, data: Plain, scales: Scales, columns: Ints) -> Self:
        """Return the posteriors of models of one size."""
        x, start, sd = data.x(columns), scales.mean[columns], scales.sd[columns]
        y, n, k = data.matrix[0, :, -1], data.rows, columns.shape[1]
        # The decomposition keeps small gains best when the longest columns come first.
        order = np.argsort(-np.linalg.norm(x, axis=1) * sd, kind="stable")
        scaled = np.take_along_axis(x * sd[:, None], order[:, None], axis=2)
        r = triangles(np.dstack([scaled, y - np.matvec(x, start)]))
        left, gains, right = np.linalg.svd(r[:, :k, :k])
        along, tiny = np.vecmat(r[:, :k, k], left), 1e-15 * np.linalg.norm(y)
        # Past the number of rows, all that is left is rounding.
        gains[:, n:] = along[:, n:] = 0
        rest = np.maximum(r[:, k, k] ** 2, tiny**2) if n > k else np.zeros(len(r))
        parts = gains, along, rest, n, scales.sigma
        log, grid, weights = trapezoid(partial(_log_joint, *parts), *_range(*parts[1:]), 0.4)
        if np.any(np.vecdot(weights, grid) < np.log(100 * tiny / np.sqrt(n) + 1e-300)):
            raise NoPosteriorError(
                "The response is an exact linear function of the predictors, so under the prior "
                "independent the posterior of σ does not exist. Check that no predictor is derived "
                "from the response, or use least_squares or the prior nig."
            )
        root = sd[:, :, None] * np.take_along_axis(right.mT, np.argsort(order)[..., None], axis=1)
        log, noise = log - data.log_det[0] / 2, np.exp(2 * grid)
        return cls(columns, log, data.origin, np.inf, start, root, weights, noise, *parts, grid)

    def log_joint(self, models: Any, t: Floats) -> Floats:
        """Return some models' log p(y, t), for rows of weight 1."""
        parts = self.gains[models], self.along[models], self.rest[models]
        return _log_joint(*parts, self.n, self.scale, t)

    def _z(self, models: Any, noise: Floats) -> tuple[Floats, Floats]:
        """Return the (m, k, q) means and variances of z, at (m, q) values of σ²."""
        gains, along = self.gains[models, :, None], self.along[models, :, None]
        total = noise[:, None] + gains**2
        return gains * along / total, noise[:, None] / total

    @cached_property
    def given(self) -> tuple[Floats, Floats]:
        """The (m, k, q) moves and variances."""
        means, variances = self._z(slice(None), self.noise)
        return self.root @ means, variances

    def thinned(self, size: int) -> Self:
        """Return nearly the same posteriors on ``size`` values of σ."""
        if self.weights.shape[1] <= size:
            return self
        sigma, weights = gauss_rule(np.sqrt(self.noise), self.weights, size)
        return replace(self, weights=weights, noise=sigma**2)

    def mode(self) -> Floats:
        """Return the mode or, with more columns than rows, its limit as σ vanishes."""
        if self.n >= self.gains.shape[1]:
            return Components.mode(self)  # the components differ in shape
        z = np.divide(self.along[0], self.gains[0], out=0 * self.along[0], where=self.gains[0] > 0)
        return self.start[0] + self.root[0] @ z

    def restretch(
        self, models: Ints, nodes: Ints, stretch: Floats, rng: np.random.Generator
    ) -> Floats:
        """Draw σ afresh from fine cells of its posterior, so that draws do not sit on the nodes."""
        cells, t = _CELLS * (self.grid.shape[1] - 1), np.empty(len(models))
        distinct, which = np.unique(models, return_inverse=True)
        for some in blocks(len(distinct), cells):
            own, draws = distinct[some], np.flatnonzero((which >= some.start) & (which < some.stop))
            low, step = self.grid[own, :1], np.ptp(self.grid[own], axis=1, keepdims=True) / cells
            mass = softmax(self.log_joint(own, low + step * (np.arange(cells) + 0.5)), axis=1)
            row = which[draws] - some.start
            cell = np.searchsorted(mass.cumsum(), row + rng.random(len(row))) - row * cells
            t[draws] = low[row, 0] + step[row, 0] * (cell.clip(0, cells - 1) + rng.random(len(row)))
        return np.exp(t) / np.sqrt(self.noise[models, nodes])

    def draw(self, models: Ints, nodes: Ints, stretch: Floats, rng: np.random.Generator) -> Floats:
        """Return a draw of the K coefficients from each of some models, given σ."""
        means, variances = self._z(models, (self.noise[models, nodes] * stretch**2)[:, None])
        moved = self._along_axes(models, rng.normal(means, np.sqrt(variances))[..., 0])
        return spread_out(self.columns[models], self.start[models] + moved, len(self.origin))

    def parameters(self) -> Mapping[str, Parameter]:
        """Return σ at the nodes. `smoothed` gives its distribution."""
        return {"sigma": (StudentT(np.inf), np.sqrt(self.noise), 0 * self.noise)}

    def smoothed(self, name: str, parts: Sequence[tuple[Any, Floats]]) -> Mixture | None:
        """Return the distribution of σ over ``parts``, from their densities on one fine grid."""
        from scipy.interpolate import CubicSpline  # slow to import

        if name != "sigma":
            return None
        least = 1e-10 * max(p.max() for _, p in parts)
        ends = np.vstack([part.grid[:, [0, 1, -1]][p > least] for part, p in parts])
        low, high, step = ends[:, 0].min(), ends[:, 2].max(), np.min(ends[:, 1] - ends[:, 0])
        cells = (_CELLS if len(ends) < 1000 else 3) * (high - low) / step
        t = np.linspace(low, high, min(int(cells), 2**20) + 2)
        mass = np.zeros(len(t))
        for part, p in parts:
            kept = np.flatnonzero(p > least)
            for own in (kept[some] for some in blocks(len(kept), len(t))):
                mass += p[own] @ softmax(part.log_joint(own, t[None]), axis=1)
        edges = np.linspace(low, high, _TABLE + len(t))
        below = np.maximum.accumulate(CubicSpline(t, mass).antiderivative()(edges))
        weights = np.concatenate([(p[:, None] * part.weights).ravel() for part, p in parts])
        sigma = np.sqrt(np.concatenate([part.noise.ravel() for part, _ in parts]))
        mean = weights @ sigma
        table = Tabulated("log", edges, below / below[-1], mean, weights @ (sigma - mean) ** 2)
        return Mixture.of(table, np.ones(1), np.zeros((1, 1)), np.ones(1))
