"""Arithmetic on rows of finite location-scale mixtures."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.blocks import CACHED, blocks
from bayesreg._core.shapes import Shape

MERGE_ABOVE = 4096
_CELL = 0.03  # merging components this close moves no probability by as much as 1e-4
_CROWDED = 2**15  # components, which fill cells so evenly that twice the width in location serves


@dataclass(frozen=True, eq=False)
class Mixture:
    """r mixtures of K components each; the arrays are (r, K), and each row's weights sum to 1.

    A component of scale 0 is a point mass. Those of one row all lie at the same point.
    """

    shape: Shape
    weights: Floats
    loc: Floats
    scale: Floats

    @classmethod
    def of(cls, shape: Shape, weights: Floats, loc: Floats, scale: Floats) -> Self:
        """Broadcast the arrays against each other."""
        return cls(shape, *np.broadcast_arrays(weights, loc, scale))

    def moments(self) -> tuple[Floats, Floats]:
        """Return the means and variances."""
        means = self.loc
        if self.shape.mean != 0:  # a point mass has its moments, even where the shape has none
            means = means + np.where(self.scale != 0, self.scale * self.shape.mean, 0)
        mean = _dot(self.weights, means)
        gaps = means - mean[:, None]
        within, between = (_mean_square(self.weights, each) for each in (self.scale, gaps))
        return mean, np.where(within == 0, 0, within * self.shape.variance) + between

    def cdf(self, x: Floats) -> Floats:
        """Return P(X ≤ x) for ``x`` of shape (..., r)."""
        if self._is_ragged:
            each = [row.cdf(x[..., [j]]) for j, row in enumerate(self._each_row())]
            return np.concatenate(each, axis=-1)
        weights, scale, spike, place = self._without_spike()
        z = np.where(weights > 0, (x[..., None] - self.loc) / scale, 0)
        many = self.loc.shape[1] > MERGE_ABOVE // 4
        tail = (
            self.shape.tail_and_density(z, False, False)[0] if many else self.shape.tail(z, False)
        )
        return np.minimum(np.vecdot(weights, tail) + spike * np.heaviside(x - place, 1), 1)

    def logpdf(self, x: Floats) -> Floats:
        """Return the log density of the continuous part, for ``x`` of shape (..., r)."""
        weights, scale, _, _ = self._without_spike()
        each = self.shape.logpdf((x[..., None] - self.loc) / scale)
        with np.errstate(divide="ignore"):
            each += np.log(weights) - np.log(scale)
            # SciPy's logsumexp makes four times as many passes.
            peak = np.nan_to_num(each.max(axis=-1, keepdims=True), neginf=0)
            each -= peak
            return np.log(np.exp(each, out=each).sum(axis=-1)) + peak[..., 0]

    def sample(self, rng: np.random.Generator, size: int) -> Floats:
        """Return (size, r) draws, independent from row to row."""
        rows, width = self.weights.shape
        # Adding the row number makes one sorted array of all the rows' cumulative weights.
        row = np.arange(rows)
        edges = np.minimum(np.cumsum(self.weights, axis=1), 1) + row[:, None]
        found = np.searchsorted(edges.ravel(), rng.random((size, rows)) + row, side="right")
        pick = np.clip(found - row * width, 0, width - 1)
        return self.loc[row, pick] + self.scale[row, pick] * self.shape.sample(rng, (size, rows))

    @property
    def typical_scale(self) -> Floats:
        """The components' mean scale."""
        return _dot(self.weights, self.scale)

    def quantiles(
        self, probabilities: Floats, start: Floats | None = None, error: float = 1e-12
    ) -> Floats:
        """Return (len(probabilities), r) quantiles, to ``error`` scales, from any first guesses."""
        found = np.full((len(probabilities), len(self.loc)), np.nan)
        narrowest = self.scale.min(axis=1)
        if narrowest.all() and self.loc.shape[1] > 1:
            start = self._guess(probabilities) if start is None else start
            # A step of Newton's method leaves an error of about a quarter of its square.
            small = 2 * narrowest * np.sqrt(error)
            for p, x, guess in zip(probabilities, found, start, strict=True):
                x[:] = self._newton(p, guess, small, rough=error > 1e-5)
        for p, x in zip(probabilities, found, strict=True):
            if len(rows := np.flatnonzero(np.isnan(x))):
                x[rows] = self._rows(rows).one_quantile(p)
        return found

    def split(self) -> Iterator[tuple[slice, Self]]:
        """Yield runs of rows that fit in the processor's cache."""
        rows, width = self.loc.shape
        return ((some, self._rows(some)) for some in blocks(rows, width, CACHED))

    def _rows(self, rows: Ints | slice) -> Self:
        if not isinstance(rows, slice) and len(rows) == len(self.loc):
            return self
        return type(self)(self.shape, self.weights[rows], self.loc[rows], self.scale[rows])

    @property
    def _is_ragged(self) -> bool:
        """Whether the rows are so long that it pays to drop each one's weightless components."""
        return len(self.loc) > 1 and self.loc.shape[1] > MERGE_ABOVE // 2

    def _each_row(self) -> Iterator[Self]:
        for row in zip(self.weights, self.loc, self.scale, strict=True):
            kept = np.flatnonzero(row[0] != 0)
            yield type(self)(self.shape, *(each.take(kept)[None] for each in row))

    def _without_spike(self) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the continuous part's weights and scales, and each row's point mass and place."""
        point = self.scale == 0
        weights, scale = np.where(point, 0, self.weights), np.where(point, 1, self.scale)
        place = self.loc[np.arange(len(point)), point.argmax(axis=1)]
        return weights, scale, np.sum(self.weights, axis=1, where=point), place

    def _guess(self, probabilities: Floats) -> Floats:
        """Return the quantiles of one component that has about the same centre and spread."""
        centre = _dot(self.weights, self.loc)
        scale = np.sqrt(_dot(self.weights, self.scale**2 + (self.loc - centre[:, None]) ** 2))
        return centre + scale * np.array([[self.shape.cut(p, False)] for p in probabilities])

    def _newton(self, p: float, x: Floats, small: Floats, rough: bool) -> Floats:
        """Return the quantiles that a few plain steps settle, and NaN for the others."""
        upper, rows, found = p > 0.5, np.arange(len(x)), np.full(len(x), np.nan)
        for _ in range(4):
            own = self._rows(rows)
            z = (x[:, None] - own.loc) / own.scale
            tail, density = self.shape.tail_and_density(z, upper, rough)
            tail, density = _dot(own.weights, tail), _dot(own.weights, density / own.scale)
            with np.errstate(all="ignore"):  # the log of a tail is nearly straight
                step = np.log(tail / min(p, 1 - p)) * tail / (density if upper else -density)
            x, done = x + step, np.abs(step) < small[rows]
            found[rows[done]] = x[done]
            going = ~done & np.isfinite(x)
            rows, x = rows[going], x[going]
            if not len(rows):
                break
        return found

    def pooled(self) -> Self:
        """Return nearly the same mixtures on far fewer components, if there are many."""
        if self.weights.shape[1] <= MERGE_ABOVE:
            return self
        rows = [self._pooled_row(row) for row in range(len(self.weights))]
        width = max(row.shape[1] for row in rows)
        # Shorter rows are filled out with weightless copies of their point mass.
        arrays = np.stack(
            [np.pad(row, [(0, 0), (0, width - row.shape[1])], "edge") for row in rows], 1
        )
        arrays[0] *= np.arange(width) < np.array([row.shape[1] for row in rows])[:, None]
        return type(self)(self.shape, *arrays)

    def _pooled_row(self, row: int) -> Floats:
        """Return weights, locations and scales, merging near components by mean and variance."""
        weights, loc, scale = self.weights[row], self.loc[row], self.scale[row]
        point = scale == 0
        spike = weights @ point, loc[point.argmax()], 0.0
        smooth = np.flatnonzero(~point & (weights > 0))
        weights, loc, scale = weights.take(smooth), loc.take(smooth), scale.take(smooth)
        cell = self._cells(loc, scale) if len(smooth) else smooth
        mass = np.bincount(cell, weights)
        divisor = np.where(mass > 0, mass, 1)
        centre = np.bincount(cell, weights * loc) / divisor
        scale2 = np.bincount(cell, weights * (scale**2 + (loc - centre.take(cell)) ** 2)) / divisor
        return np.column_stack([np.array([mass, centre, np.sqrt(scale2)])[:, mass > 0], spike])

    def _cells(self, loc: Floats, scale: Floats) -> Ints:
        """Give components that are nearly the same one number, which is less than their count."""
        step = _CELL * min(1, (self.shape.cut(0.16, True) - self.shape.cut(0.16, False)) / 2)
        level = np.round(np.log(scale) / step)
        width = (2 * _CELL if len(loc) > _CROWDED else _CELL) * np.exp(level * step)
        place = np.round(loc / width) - np.round(loc[0] / width)
        level -= level.min()
        cell = ((place - place.min()) * (level.max() + 1) + level).astype(np.int64)
        return cell if 0 <= cell.min() <= cell.max() < len(cell) else pd.factorize(cell)[0]

    def one_quantile(self, p: float) -> Floats:
        """Return each row's quantile at one probability."""
        if self._is_ragged:
            return np.concatenate([row.one_quantile(p) for row in self._each_row()])
        # Working in the nearer tail keeps small probabilities accurate.
        upper = p > 0.5
        target = np.full(len(self.loc), 1 - p if upper else p)
        weights, scale, spike, result = self._without_spike()
        todo = np.ones(len(spike), bool)
        if spike.any():
            z = (result[:, None] - self.loc) / scale
            beyond = _dot(weights, self.shape.tail_and_density(z, upper, rough=False)[0])
            todo = (spike == 0) | (target < beyond) | (target > beyond + spike)
            todo &= weights.any(axis=1)
            target = np.where(target > beyond, target - spike, target)
        if not todo.any():
            return result
        mass = weights[todo].sum(axis=1)
        result[todo] = _solve(
            self.shape,
            weights[todo] / mass[:, None],
            self.loc[todo],
            scale[todo],
            target[todo] / mass,
            upper,
        )
        return result


def _dot(weights: Floats, values: Floats) -> Floats:
    return np.einsum("rk,rk->r", weights, values)


def _mean_square(weights: Floats, values: Floats) -> Floats:
    return np.einsum("rk,rk,rk->r", weights, values, values)


def _solve(
    shape: Shape, weights: Floats, loc: Floats, scale: Floats, target: Floats, upper: bool
) -> Floats:
    """Find where each row's tail probability is ``target``: Newton's method inside a bracket."""
    levels, which = np.unique(target, return_inverse=True)
    standard = np.array([shape.cut(level, upper) for level in levels])[which]
    cuts = loc + scale * standard[:, None]
    low = np.min(cuts, axis=1, where=weights > 0, initial=np.inf)
    high = np.max(cuts, axis=1, where=weights > 0, initial=-np.inf)
    centre = _dot(weights, loc)
    spread = np.sqrt(_dot(weights, scale**2 + (loc - centre[:, None]) ** 2))
    x = np.clip(centre + spread * standard, low, high)
    rows = np.flatnonzero(high > low)
    for attempt in range(400):
        if not len(rows):
            break
        z = (x[rows, None] - loc[rows]) / scale[rows]
        tail, density = shape.tail_and_density(z, upper, rough=False)
        miss = _dot(weights[rows], tail) - target[rows]
        miss = -miss if upper else miss
        low[rows] = np.where(miss < 0, x[rows], low[rows])
        high[rows] = np.where(miss > 0, x[rows], high[rows])
        density = _dot(weights[rows], density / scale[rows])
        with np.errstate(all="ignore"):
            newton = x[rows] - miss / density
        # Bisecting now and then ends any cycle that Newton's method falls into.
        trusted = (newton >= low[rows]) & (newton <= high[rows]) & (attempt % 8 != 7)
        close = np.abs(miss) < 1e-8 * target[rows]
        moved = np.where(trusted, newton, np.where(close, x[rows], (low[rows] + high[rows]) / 2))
        done = close | (moved == x[rows])
        x[rows] = moved
        rows = rows[~done]
    return x
