"""The maxima of many smooth functions of a few variables, found together."""

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np

from bayesreg._core.arrays import Floats, Ints
from bayesreg._models.structured.covariance import Axis

# Maps m positions among the functions, and (m, s, d) points, to (m, s) values.
Functions = Callable[[Ints, Floats], Floats]

_DELTA = 2e-3
_LONGEST = 2.0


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
    f: Functions, start: Floats, axes: Sequence[Axis], enough: float
) -> tuple[Floats, Floats, Floats]:
    """Take Newton steps until they gain less than ``enough``.

    Returns the (m, d) points, their values, and (m, d, d) curvatures made positive definite.
    """
    (m, d), (low, high) = start.shape, bounds(axes)
    pairs, unit = list(combinations(range(d), 2)), np.eye(d)
    stencil = _DELTA * np.vstack([unit, -unit, *(unit[a] + unit[b] for a, b in pairs)])
    points, active, curvature = start.copy(), np.arange(m), np.empty((m, d, d))
    values = f(active, points[:, None])[:, 0]
    for _ in range(100):
        rise = f(active, points[active, None] + stencil) - values[active, None]
        up, down = rise[:, :d], rise[:, d : 2 * d]
        hessian = (up + down)[:, :, None] * unit
        for place, (a, b) in enumerate(pairs, 2 * d):
            hessian[:, a, b] = hessian[:, b, a] = rise[:, place] - up[:, a] - up[:, b]
        bends, vectors = np.linalg.eigh(hessian / _DELTA**2)
        slopes = np.einsum("mij,mi->mj", vectors, (up - down) / (2 * _DELTA))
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
    return points, values, curvature
