"""The smooth distribution of a function of the hyperparameters, from its values on a rule."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, logit, softmax

from bayesreg._core.arrays import Floats
from bayesreg._core.shapes import InverseChi
from bayesreg._models.integration.grid import Grid, Rule

_BINS = 4096  # in a table, which are then far finer than the interpolation is accurate
_NEGLIGIBLE = 1e-10  # a probability
_ALIKE = 0.03  # sds between models that are merged, which narrows the result by 4e-5 sd

Link = Literal["log", "atanh", "logit", "identity"]


class Transform(NamedTuple):
    """From a quantity to the real line, back again, and the first's derivative."""

    forward: Callable[[Any], Floats]
    inverse: Callable[[Any], Floats]
    slope: Callable[[Any], Floats]


LINKS = {
    "log": Transform(np.log, np.exp, lambda x: 1 / x),
    "atanh": Transform(np.arctanh, np.tanh, lambda x: 1 / (1 - x**2)),
    "logit": Transform(logit, expit, lambda x: 1 / (x * (1 - x))),
    "identity": Transform(np.asarray, np.asarray, np.ones_like),
}


class Segments(NamedTuple):
    """Masses, each spread evenly between two ends."""

    low: Floats
    high: Floats
    mass: Floats


def scattered(weights: Floats, values: Floats) -> Segments:
    """Widen each of some weighted points a little, and draw it in so that the variance stays."""
    centre = np.sum(weights * values) / weights.sum()
    sd = np.sqrt(np.sum(weights * (values - centre) ** 2) / weights.sum())
    inner = (centre + (values - centre) * np.sqrt(1 - 0.1**2 / 3)).ravel()
    return Segments(inner - 0.1 * sd, inner + 0.1 * sd, weights.ravel())


def _pooled(weights: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Merge the models, in rows, whose values are alike at the same points."""
    typical = weights.sum(axis=0) / max(weights.sum(), 1e-300)
    means = values @ typical
    sd = np.sqrt(np.min((values - means[:, None]) ** 2 @ typical))
    cells = np.unique(np.round(means / (_ALIKE * sd + 1e-12)), return_inverse=True)[1]
    summing = sparse.csr_array((np.ones(len(cells)), (cells, np.arange(len(cells)))))
    weights = weights + 1e-300
    return (pooled := summing @ weights), summing @ (weights * values) / pooled


def segments(rule: Rule, log_f: Floats, values: Floats, mass: Floats, axis: int | None) -> Segments:
    """Spread m models' ``mass`` over their (m, q) ``values``, interpolating along a grid's axis.

    Without an ``axis``, the one along which the values change most is used.
    """
    from scipy.interpolate import CubicSpline

    weights = softmax(log_f + rule.log_volume, axis=1) * mass[:, None]
    if len(mass) > 1:
        weights, values = _pooled(weights, values)
    if not isinstance(rule, Grid):
        return scattered(weights, values)
    weights, values = (each.reshape(-1, *rule.shape) for each in (weights, values))
    if axis is None:
        change = [np.sum(weights * np.gradient(values, axis=j) ** 2) for j in range(1, values.ndim)]
        axis = int(np.argmax(change))
    size = rule.shape[axis]
    weights, values = (np.moveaxis(a, axis + 1, -1).reshape(-1, size) for a in (weights, values))
    kept = (totals := weights.sum(axis=1)) > _NEGLIGIBLE * totals.max() * 100
    weights, values, totals = weights[kept], values[kept], totals[kept]
    fine = np.linspace(0, size - 1, (32 if len(totals) < 50 else 12) * (size - 1) + 1)
    knots, middles = np.arange(size), (fine[1:] + fine[:-1]) / 2
    # The floor keeps a steep edge from making the spline ring.
    log = CubicSpline(knots, np.log(weights / totals[:, None] + 1e-16), axis=1)(middles)
    share, ends = softmax(log, axis=1) * totals[:, None], CubicSpline(knots, values, axis=1)(fine)
    kept = share > _NEGLIGIBLE * 1e-3 * totals.sum()
    first, second = ends[:, :-1][kept], ends[:, 1:][kept]
    return Segments(np.minimum(first, second), np.maximum(first, second), share[kept])


@dataclass(frozen=True, eq=False)
class Tabulated:
    """A distribution given by its probability ``below`` each of some ``edges``, on a link's scale.

    The mean and variance are given, since they come from the rule itself.
    """

    link: Link
    edges: Floats
    below: Floats
    mean: float
    variance: float

    @classmethod
    def of(
        cls, link: Link, parts: Sequence[Segments], df: float, mean: float, variance: float
    ) -> "Tabulated":
        """Pool segments, and multiply by the stretch of σ if ``df`` is finite."""
        low, high, mass = (np.concatenate(each) for each in zip(*parts, strict=True))
        kept = mass > _NEGLIGIBLE * mass.max() * 1e-3
        low, high, mass = low[kept], high[kept], mass[kept] / mass[kept].sum()
        stretch = InverseChi(df)
        reach = (
            np.log([stretch.cut(_NEGLIGIBLE, upper) for upper in (False, True)])
            if df < np.inf
            else 0
        )
        step = (high.max() - low.min() + np.ptp(reach) + 1e-12) / _BINS
        start = low.min() - step
        low = (low - start) / step
        high = np.maximum((high - start) / step, low + 1e-3)
        # A segment's share below x is the difference of two ramps.
        knots, slope = np.r_[low, high], np.r_[(each := mass / (high - low)), -each]
        cell, size = knots.astype(np.intp), int(high.max()) + 2
        rise = np.bincount(cell, slope * (cell + 1 - knots), size)
        rise[1:] += np.cumsum(np.bincount(cell, slope, size))[:-1]
        if df < np.inf:
            first, last = np.floor(reach / step) + np.array([0, 2])
            cuts = np.exp((np.arange(first, last + 1) - 0.5) * step)
            rise, start = (
                np.convolve(rise, np.diff(stretch.tail(cuts, False))),
                start + first * step,
            )
        below = np.r_[0, np.cumsum(np.maximum(rise, 0))]
        return cls(link, start + step * np.arange(len(below)), below / below[-1], mean, variance)

    def _linked(self, z: Floats) -> Floats:
        low, high = LINKS[self.link].inverse(np.array([-np.inf, np.inf]))
        with np.errstate(divide="ignore"):
            return LINKS[self.link].forward(np.clip(z, low, high))

    @cached_property
    def _density(self) -> tuple[Floats, Floats]:
        # A short window hides the steps between segments, and a second undoes its widening.
        half = 0.03 * np.ptp(np.interp([0.16, 0.84], self.below, self.edges))
        at = np.interp(self.edges + half * np.c_[[-2, -1, 1, 2]], self.edges, self.below)
        return self.edges, np.maximum(np.array([1, -8, 8, -1]) @ at / (12 * half), 0)

    def tail(self, z: Floats, upper: bool) -> Floats:
        """Return the probability below ``z``, or above it."""
        below = np.interp(self._linked(z), self.edges, self.below)
        return 1 - below if upper else below

    def tail_and_density(self, z: Floats, upper: bool, rough: bool) -> tuple[Floats, Floats]:
        """Return ``tail`` and the density."""
        return self.tail(z, upper), np.exp(self.logpdf(z))

    def cut(self, p: float, upper: bool) -> float:
        """Invert ``tail``."""
        return float(
            LINKS[self.link].inverse(np.interp(1 - p if upper else p, self.below, self.edges))
        )

    def logpdf(self, z: Floats) -> Floats:
        """Return the log density."""
        density = np.interp(self._linked(z), *self._density, left=0, right=0)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(density > 0, np.log(density * LINKS[self.link].slope(z)), -np.inf)

    def sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Floats:
        """Return draws."""
        return LINKS[self.link].inverse(np.interp(rng.random(size), self.below, self.edges))
