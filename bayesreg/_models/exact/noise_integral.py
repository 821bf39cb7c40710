"""The integral over σ, when the prior on the coefficients does not scale with it.

Along the principal axes of the design, in units of the prior, the response has independent parts.
Part j has the variance σ² + gain², and what no axis reaches has σ². So once a model's axes are
known, each value of σ costs one pass over them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import softmax

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.blocks import blocks
from bayesreg._core.quadrature import trapezoid

_DEPTH = 40.0  # below exp(-40) of its peak, an integrand is lost in rounding
_CELLS = 16  # between two nodes, for draws and for the table of σ


class Spectrum(NamedTuple):
    """For m models of n rows: the (m, k) ``gains`` and parts ``along`` the axes, and the rest.

    ``rest`` is a sum of squares, and ``scale`` the prior mean of σ.
    """

    gains: Floats
    along: Floats
    rest: Floats
    n: int
    scale: float

    def take(self, models: Ints | slice) -> "Spectrum":
        """Return some of the models."""
        return Spectrum(
            self.gains[models], self.along[models], self.rest[models], self.n, self.scale
        )

    def log_joint(self, t: Floats) -> Floats:
        """Return log p(y, t) at (m, q) values of t = log σ, for rows of weight 1."""
        square, (_, k) = np.exp(2 * t), self.gains.shape
        deviance = 2 * (self.n - k) * t + self.rest[:, None] / square
        for gain, along in zip(self.gains.T**2, self.along.T**2, strict=True):
            variance = square + gain[:, None]
            deviance += np.log(variance) + along[:, None] / variance
        prior = t - np.exp(t) / self.scale - np.log(self.scale)
        return prior - (deviance + self.n * np.log(2 * np.pi)) / 2

    def integrate(self) -> tuple[Floats, Floats, Floats]:
        """Return the log integrals, with (m, q) even nodes of t and their weights."""
        top = np.log(self.rest + np.sum(self.along**2, axis=1) + 1e-300) / 2
        unit = np.log(self.scale)
        with np.errstate(divide="ignore"):
            log_rest = np.log(self.rest)
        # Below this the residuals, or else the prior's share of t, make the integrand vanish.
        low = np.minimum((log_rest - np.log(self.n + 100)) / 2, (log_rest + unit) / 3) - 1
        low = np.where(self.rest > 0, low, np.minimum(top, unit) - _DEPTH - 10)
        high = np.minimum(top + 2 * _DEPTH / max(self.n - 1, 1e-9), np.maximum(top, unit) + 4.5)
        return trapezoid(self.log_joint, low, high, 0.4)

    def draw(self, grid: Floats, models: Ints, rng: np.random.Generator) -> Floats:
        """Return a draw of σ in each of ``models``, given the (m, q) nodes that resolved it."""
        cells, found = _CELLS * (grid.shape[1] - 1), np.empty(len(models))
        distinct, which = np.unique(models, return_inverse=True)
        for some in blocks(len(distinct), cells):
            own, draws = distinct[some], np.flatnonzero((which >= some.start) & (which < some.stop))
            low, step = grid[own, :1], (grid[own, -1:] - grid[own, :1]) / cells
            mass = softmax(self.take(own).log_joint(low + step * (np.arange(cells) + 0.5)), axis=1)
            row = which[draws] - some.start
            cell = np.searchsorted(mass.cumsum(), row + rng.random(len(row))) - row * cells
            place = cell.clip(0, cells - 1) + rng.random(len(row))
            found[draws] = np.exp(low[row, 0] + step[row, 0] * place)
        return found


@dataclass(frozen=True, eq=False)
class NoiseShape:
    """The distribution of σ, from the density of log σ on a fine grid."""

    t: Floats
    density: Floats
    mean: float
    variance: float

    @classmethod
    def of(
        cls, pieces: Sequence[tuple[Spectrum, Floats, Floats]], mean: float, variance: float
    ) -> Self:
        """Mix some models, given their parts, the nodes that resolved them, and their weights."""
        least = 1e-10 * max(p.max() for *_, p in pieces)
        pieces = [
            (parts.take(kept), grid[kept], p[kept])
            for parts, grid, p in pieces
            if len(kept := np.flatnonzero(p > least))
        ]
        ends = np.vstack([grid[:, [0, 1, -1]] for _, grid, _ in pieces])
        low, high, step = ends[:, 0].min(), ends[:, 2].max(), np.min(ends[:, 1] - ends[:, 0])
        fine = _CELLS if len(ends) < 1000 else 3
        t = np.linspace(low, high, min(int(fine * (high - low) / step), 2**20) + 2)
        density = np.zeros(len(t))
        for parts, _, p in pieces:
            for some in blocks(len(p), len(t)):
                points = np.broadcast_to(t, (len(p[some]), len(t)))
                density += p[some] @ softmax(parts.take(some).log_joint(points), axis=1)
        return cls(t, density / density.sum() / (t[1] - t[0]), mean, variance)

    @cached_property
    def _spline(self) -> Any:
        from scipy.interpolate import CubicSpline

        return CubicSpline(self.t, self.density)

    @cached_property
    def _below(self) -> Any:
        return self._spline.antiderivative()

    def _place(self, z: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(z, 0)).clip(self.t[0], self.t[-1])

    def tail(self, z: Floats, upper: bool) -> Floats:
        """Return the probability below ``z``, or above it."""
        below = np.clip(self._below(self._place(z)) / self._below(self.t[-1]), 0, 1)
        return 1 - below if upper else below

    def _cuts(self, below: Any) -> Floats:
        t = np.interp(below, np.maximum.accumulate(self._below(self.t)), self.t)
        for _ in range(2):  # Newton's steps, which stay within a cell
            gap = (self._below(t) - below) / np.maximum(self._spline(t), 1e-12)
            t = t - np.clip(gap, self.t[0] - self.t[1], self.t[1] - self.t[0])
        return np.exp(t)

    def cut(self, p: float, upper: bool) -> float:
        """Invert ``tail``."""
        return float(self._cuts(1 - p if upper else p))

    def logpdf(self, z: Floats) -> Floats:
        """Return the log density. Beyond the grid it is negligible, and left out."""
        t = self._place(z)
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(self._spline(t), 0) * (t > self.t[0]) * (t < self.t[-1])) - t

    def tail_and_density(self, z: Floats, upper: bool, rough: bool) -> tuple[Floats, Floats]:
        """Return ``tail`` and the density."""
        return self.tail(z, upper), np.exp(self.logpdf(z))

    def sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Floats:
        """Return draws."""
        return self._cuts(rng.random(size))
