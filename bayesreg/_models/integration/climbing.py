"""The maxima of many smooth functions of a few variables, found together."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from bayesreg._core.arrays import Floats, Ints

# Maps m positions among the functions, and (m, s, d) points, to (m, s) values.
Functions = Callable[[Ints, Floats], Floats]

_LONGEST = 2.0  # step, in units of the axes
_FEW = 4  # unknowns, up to which the mixed derivatives are cheap
_DEPTH = 25.0  # a peak this far below the highest holds nothing


class Axis(NamedTuple):
    """The range of one unknown, and the power of its exponential that moments need."""

    low: float
    high: float
    tilt: float = 0.0


class Peaks(NamedTuple):
    """(m, d) points, their (m,) heights, and (m, d, d) curvatures made positive definite."""

    points: Floats
    heights: Floats
    curvature: Floats

    def take(self, rows: Ints | list[int]) -> "Peaks":
        """Return some of the peaks."""
        return Peaks(*(each[rows] for each in self))


def one_function(f: Callable[[Floats], Floats]) -> Functions:
    """Return m copies of a function that maps (q, d) points to (q,) values."""
    return lambda rows, points: f(points.reshape(-1, points.shape[2])).reshape(points.shape[:2])


def bounds(axes: Sequence[Axis]) -> tuple[Floats, Floats]:
    """Return the lower and upper ends of the axes."""
    return np.array([axis.low for axis in axes]), np.array([axis.high for axis in axes])


def scan(f: Functions, m: int, axes: Sequence[Axis]) -> Floats:
    """Return (m, d) starting points, from a coarse search along each axis in turn."""
    low, high = bounds(axes)
    points, every = np.tile(np.minimum(0.0, high - 12), (m, 1)), np.arange(m)
    for j in range(len(axes)):
        tried = np.repeat(points[:, None], 5, axis=1)
        tried[:, :, j] += [-3.5, -1.5, 0, 1.5, 3.5]
        points = tried[every, f(every, np.clip(tried, low, high)).argmax(axis=1)]
    return points


def climb(
    f: Functions, start: Floats, axes: Sequence[Axis], enough: float, nudge: float = 2e-3
) -> Peaks:
    """Take Newton steps until they gain less than ``enough``, with differences over ``nudge``."""
    if len(axes) > _FEW:
        start = approach(f, start, axes).points
    return _newton(f, start, axes, enough, nudge, True)


def approach(f: Functions, start: Floats, axes: Sequence[Axis]) -> Peaks:
    """Climb to near the peaks. With many unknowns, the mixed derivatives are taken to be zero."""
    return _newton(f, start, axes, 0.05, 2e-3, len(axes) <= _FEW)


def _newton(
    f: Functions, start: Floats, axes: Sequence[Axis], enough: float, nudge: float, mixed: bool
) -> Peaks:
    (m, d), (low, high) = start.shape, bounds(axes)
    pairs, unit = list(combinations(range(d), 2)) if mixed else [], np.eye(d)
    stencil = nudge * np.vstack([unit, -unit, *(unit[a] + unit[b] for a, b in pairs)])
    points, active, curvature = start.copy(), np.arange(m), np.empty((m, d, d))
    values = f(active, points[:, None])[:, 0]
    for _ in range(100):
        rise = f(active, points[active, None] + stencil) - values[active, None]
        up, down = rise[:, :d], rise[:, d : 2 * d]
        hessian = (up + down)[:, :, None] * unit
        for place, (a, b) in enumerate(pairs, 2 * d):
            hessian[:, a, b] = hessian[:, b, a] = rise[:, place] - up[:, a] - up[:, b]
        bends, vectors = np.linalg.eigh(hessian / nudge**2)
        slopes = np.einsum("mij,mi->mj", vectors, (up - down) / (2 * nudge))
        bends = np.maximum(np.abs(bends), np.abs(slopes) / _LONGEST + 1e-9)
        curvature[active] = (vectors * bends[:, None]) @ vectors.mT
        step = np.einsum("mij,mj->mi", vectors, slopes / bends)
        hopeful = np.sum(slopes**2 / bends, axis=1) > enough
        active, step = active[hopeful], step[hopeful]
        gain, trying = np.zeros(len(active)), np.arange(len(active))
        for lengths in ([1.0, 2.5], [0.3, 0.1], [0.02, 0.003]):
            if not len(trying):
                break
            own = active[trying]
            tried = points[own, None] + np.array(lengths)[:, None] * step[trying, None]
            found = f(own, tried := np.clip(tried, low, high))
            gain[trying] = found.max(axis=1) - values[own]
            better = gain[trying] > 0
            points[own[better]] = tried[better, found.argmax(axis=1)[better]]
            values[own[better]] = found.max(axis=1)[better]
            trying = trying[~better]
        if not len(active := active[gain > enough / 4]):
            break
    return Peaks(points, values, curvature)


def corners(peak: Floats, scales: Sequence[int], axes: Sequence[Axis]) -> Floats:
    """Return starts from which the climb may reach other peaks.

    Those come from rival accounts of one spread, so each of the ``scales`` takes it in turn.
    """
    starts = np.zeros((len(scales), len(peak)))
    starts[:, scales] = (
        peak[scales].max() + 3.0 * np.eye(len(scales)) - 5.0 * (1 - np.eye(len(scales)))
    )
    return np.clip(starts, *bounds(axes))


def separate(f: Callable[[Floats], Floats], peaks: Peaks) -> Peaks:
    """Return the peaks that matter and have a valley between them, the highest first.

    The first is kept in preference to another on its own hill.
    """
    kept, along = [0], np.linspace(0, 1, 7)[1:-1, None]
    for j in range(1, len(peaks.points)):
        if peaks.heights[j] < peaks.heights[kept].max() - _DEPTH:
            continue
        for place, i in enumerate(kept):
            between = f(peaks.points[i] + along * (peaks.points[j] - peaks.points[i]))
            if between.min() > peaks.heights[[i, j]].min() - 0.5:
                kept[place] = j if peaks.heights[j] > peaks.heights[i] + 1 else i
                break
        else:
            kept.append(j)
    kept.sort(key=lambda j: -peaks.heights[j])
    return peaks.take([j for j in kept if peaks.heights[j] > peaks.heights[kept[0]] - _DEPTH])
