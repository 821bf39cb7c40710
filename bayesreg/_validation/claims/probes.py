"""Points that a sampler seldom visits: far tails, the edges of the support, and other modes."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.optimize import minimize, minimize_scalar

from bayesreg._core.arrays import Floats
from bayesreg._validation.claims.draws import spread
from bayesreg._validation.pymc.sampler import PymcSampler

LogDensity = Callable[[Floats], Floats]

FALL = 25.0
"""How far below its centre the log density is followed. For a normal that is seven sds."""

_MOST_AXES = 12
_MOST_CLIMBING = 1500  # evaluations in search of the mode
_LADDER = 1.5 ** np.arange(16) / 4  # up to a hundred times as far as the fall
_LOWEST_MODE, _SHALLOWEST_VALLEY = 8.0, 3.0


def reach(log_density: LogDensity, centre: Floats, directions: Floats) -> Floats:
    """Return each direction stretched to where the density has fallen by `FALL`, or has ended."""
    floor = log_density(centre[None])[0] - FALL
    low, high = np.zeros(len(directions)), np.full(len(directions), np.inf)
    step = np.full(len(directions), 7.0)
    for _ in range(30):
        if not len(open_ := np.flatnonzero(high > 1.3 * low)):
            break
        inside = log_density(centre + step[open_, None] * directions[open_]) > floor
        low[open_[inside]], high[open_[~inside]] = step[open_[inside]], step[open_[~inside]]
        step = np.select([np.isinf(high), low == 0], [3 * low, high / 3], np.sqrt(low * high))
    return low[:, None] * directions


def past(centre: Floats, ends: Floats) -> Floats:
    """Return points beyond the ends of some rays, which cross any edge that stopped them."""
    return np.vstack([centre + share * (ends - centre) for share in (1.35, 2)])


class Probes:
    """Rays from the posterior's centre, through the space that the sampler moves in.

    Points go in and come out flat, on the variables' own scales.

    Parameters
    ----------
    sampler : PymcSampler
    anchors : array or None
        Points that are thought to be typical. Without any, the centre is found by climbing.
    seed : int
    """

    def __init__(self, sampler: PymcSampler, anchors: Floats | None, seed: int) -> None:
        self._graphs, self._density = sampler.graphs, sampler.quick_log_density
        rng = np.random.default_rng(seed)
        rows = np.empty((0, 0)) if anchors is None else self._rows(anchors)
        self._anchors = rows = rows[np.isfinite(rows).all(axis=1)]
        if len(rows) > 1:
            self._median = np.median(rows, axis=0)
            tried = np.vstack([self._median, rows[spread(len(rows), 20)]])
            self._centre = tried[self._density(tried).argmax()]
            axes, centred = spread(rows.shape[1], _MOST_AXES), rows - rows.mean(axis=0)
            # The other coordinates follow each axis as they do on average.
            along = centred[:, axes].T @ centred / len(rows) / centred[:, axes].std(axis=0)[:, None]
            directions = np.vstack([np.nan_to_num(along), centred[rng.integers(len(rows), size=4)]])
        else:
            self._median, cov = self._climb(rng)
            self._centre, axes = self._median, spread(len(cov), _MOST_AXES)
            variances, turn = np.linalg.eigh(cov)
            normal = rng.standard_normal((_MOST_AXES, len(cov))) * np.sqrt(np.abs(variances))
            directions = np.vstack([np.eye(len(cov))[axes], cov[axes], normal @ turn.T])
        self._directions = directions[directions.any(axis=1)]

    @property
    def centre(self) -> Floats:
        """The point that the rays start from."""
        return self._points(self._centre[None])[0]

    def along(self, *shares: float) -> Floats:
        """Return the points at some shares of each ray's length."""
        return self._points(np.vstack([self._centre + share * self._rays for share in shares]))

    def other_modes(self, pointers: Floats | None = None) -> tuple[Floats, Floats]:
        """Return the peaks that lie across a valley, and those of them beyond all the anchors.

        They are sought along the rays, towards any ``pointers``, and where signs are flipped.
        """
        ones = np.ones_like(self._centre)
        more = np.vstack([ones, -ones, -self._median])
        if pointers is not None and len(pointers):
            more = np.vstack([more, self._rows(pointers) - self._median])
        more = more[np.isfinite(more).all(axis=1) & more.any(axis=1)]
        rays = np.vstack([self._rays, reach(self._density, self._centre, more)])
        top = self._density(self._centre[None])[0]
        rungs = self._centre + _LADDER[:, None] * rays[:, None]
        heights = self._density(rungs.reshape(-1, len(ones))).reshape(len(rays), -1)
        middle, peaks = heights[:, 1:-1], []
        for ray, k in np.argwhere((middle > heights[:, :-2]) & (middle >= heights[:, 2:]))[:20]:
            found = minimize_scalar(
                lambda t, ray=ray: -max(self._density(self._centre + t * rays[[ray]])[0], -1e300),
                bounds=_LADDER[[k, k + 2]],
            )
            valley = heights[ray, : k + 1].min()
            if (
                # Far out, rounding makes some of PyMC's densities infinite.
                top - _LOWEST_MODE < -found.fun < np.inf
                and valley < min(top, -found.fun) - _SHALLOWEST_VALLEY
            ):
                peaks.append(self._centre + found.x * rays[ray])
        rows = np.reshape(peaks, (-1, len(ones)))
        rows = rows[~self._graphs.repeats(rows)]
        seen = self._anchors if len(self._anchors) else self._centre[None]
        outside = ((rows < seen.min(axis=0) - 1e-9) | (rows > seen.max(axis=0) + 1e-9)).any(axis=1)
        points = self._points(np.vstack([self._centre, rows]))[1:]
        return points, points[outside]

    def middle(self) -> Floats:
        """Return the point at the anchors' medians."""
        return self._points(self._median[None])[0]

    @cached_property
    def _rays(self) -> Floats:
        directions = np.vstack([self._directions, -self._directions])
        if len(self._centre) == 1:
            directions = np.array([directions.max(initial=1e-9), directions.min(initial=-1e-9)])
        return reach(self._density, self._centre, directions.reshape(-1, len(self._centre)))

    def _climb(self, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Return a mode, or the best point on the way to one, and a rough covariance."""
        tried = np.nan_to_num(self._graphs.unconstrain(self._graphs.scatter(50, rng)))
        start = tried[self._density(tried).argmax()]
        found = minimize(
            lambda row: -max(self._density(row[None])[0], -1e300), start, method="BFGS",
            jac="3-point", options={"maxiter": _MOST_CLIMBING // (2 * len(start) + 1)},
        )  # fmt: skip
        if np.isfinite(found.hess_inv).all() and -found.fun >= self._density(start[None])[0]:
            return found.x, found.hess_inv
        return start, np.eye(len(start))

    def _rows(self, points: Floats) -> Floats:
        return self._graphs.unconstrain(self._graphs.split(points))

    def _points(self, rows: Floats) -> Floats:
        return self._graphs.flatten(self._graphs.constrain(rows))
