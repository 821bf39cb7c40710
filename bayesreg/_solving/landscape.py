"""The peaks and the tails of a density of a few variables, whatever their units."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesreg._core.arrays import Bools, Floats
from bayesreg._models.integration.climbing import Axis, Peaks, climb, one_function, separate

REACH = 30.0  # from a peak, on the scale of a logarithm or a logit. Floats fail not far beyond
FAR = 1e7  # from a peak, in its own sds
FALLING = -0.02  # the change in the log of a tail's mass, over one step, that shows it to be finite
_FLOOR = -1e100  # stands for a log density that is -∞ or unknown, so that differences are finite
_LADDER = 2.0 ** np.arange(-24, 31)
_STRIDES = 1.3 ** np.arange(-6, 62)
_RIPPLE = 1e-6  # a rise in the log density that is smaller than this may be rounding
_OWN_HILL = 10.0  # sds from a peak, within which a start would only lead back to it
_OVERFLOW = 100.0  # a density that ends further out than this ends by overflow, and not at an edge


class Frame(NamedTuple):
    """Coordinates u that stand for the points ``origin + root @ u``."""

    origin: Floats
    root: Floats

    def at(self, u: Floats) -> Floats:
        """Return the points at (q, d) coordinates."""
        return self.origin + u @ self.root.T

    def of(self, points: Floats) -> Floats:
        """Invert `at`."""
        return np.linalg.solve(self.root, (points - self.origin).T).T


class Tails(NamedTuple):
    """The last two (R, 2, d) points on R rays, and the (R, 2) log mass near each.

    The mass is relative to that of the peak. The first rays follow the axes, upwards.
    """

    points: Floats
    log_mass: Floats
    directions: Floats

    @property
    def endless(self) -> Bools:
        """Which rays have no less mass in each further stretch."""
        return np.diff(self.log_mass)[:, 0] > FALLING


@dataclass(frozen=True, eq=False)
class Landscape:
    """A log density of (q, d) points, which is NaN where it cannot be computed.

    ``transformed`` marks the axes that are logarithms or the like, and so have a natural unit.
    """

    log_f: Callable[[Floats], Floats]
    transformed: Bools

    def floored(self, points: Floats) -> Floats:
        """Return the log density, with a very low number for any that is not finite."""
        values = self.log_f(points) if len(points) else np.empty(0)
        return np.where(np.isfinite(values), np.maximum(values, _FLOOR), _FLOOR)

    def within(self, frame: Frame) -> Callable[[Floats], Floats]:
        """Return `floored` as a function of a frame's coordinates."""
        return lambda u: self.floored(frame.at(u))

    def widths(self, point: Floats) -> Floats:
        """Return the step along each axis at which the density changes appreciably."""
        steps = np.multiply.outer(np.r_[_LADDER, -_LADDER], np.eye(len(point)))
        values = self.floored(np.vstack([point, *(point + steps)]))
        change = np.abs(values[1:] - values[0]).reshape(2, len(_LADDER), -1).max(axis=0) > 0.5
        found = np.where(change.any(axis=0), _LADDER[change.argmax(axis=0)], np.inf)
        return np.where(self.transformed, np.minimum(found, 1), found)

    def summit(self, start: Floats) -> Frame | None:
        """Return a peak with the root of its covariance, or None if there is no density."""
        point, d = start, len(start)
        # Scales come first, since a scale that is far too small makes every other axis rugged.
        for j in np.argsort(~self.transformed, kind="stable"):
            rungs = _LADDER[(_LADDER > 0.2) & (_LADDER < REACH)] if self.transformed[j] else _LADDER
            tried = point + np.outer(np.r_[0, rungs, -rungs], np.eye(d)[j])
            point = tried[self.floored(tried).argmax()]
        if self.floored(point[None])[0] == _FLOOR:
            return None
        units = np.where(self.transformed, 1, 2 * np.nan_to_num(self.widths(point), posinf=1))
        frame = Frame(point, np.diag(units))
        for attempt in range(6):
            peak = self._climb(frame, np.zeros((1, d)), 1e-4, 0.02 if attempt else 2e-3)
            bends, vectors = np.linalg.eigh(peak.curvature[0])
            root = vectors * np.clip(bends, 1e-3, 1e12) ** -0.5 @ vectors.T
            frame = Frame(frame.at(peak.points)[0], frame.root @ root)
            if attempt and np.abs(np.log(bends)).max() < 1 and np.abs(peak.points).max() < 1:
                break
        return frame

    def is_sharp(self, summit: Frame) -> bool:
        """Return whether a summit is a strict maximum, and neither on a ridge nor on a plateau.

        Its curvature must hold at two spacings. On a curved ridge, it changes with the spacing.
        """
        origin, d = summit.origin, len(summit.origin)
        if np.linalg.norm(summit.root[self.transformed], axis=1).max(initial=0) > REACH / 3:
            return False
        peaks = (self._climb(summit, np.zeros((1, d)), np.inf, nudge) for nudge in (0.003, 0.03))
        steady = all(np.abs(np.log(np.linalg.eigvalsh(p.curvature))).max() < 1 for p in peaks)
        around = self.floored(np.vstack([origin, summit.at(np.vstack([np.eye(d), -np.eye(d)]))]))
        return steady and bool(np.all(around[1:] < around[0] - 0.01))

    def _climb(self, frame: Frame, starts: Floats, enough: float, nudge: float) -> Peaks:
        axes = [Axis(-FAR, FAR)] * starts.shape[1]
        return climb(one_function(self.within(frame)), starts, axes, enough, nudge)

    def peaks(self, frame: Frame, wide: Frame, budget: int, hints: Floats) -> Peaks:
        """Return the peaks that matter, in the coordinates of a frame whose origin is one of them.

        Climbs start from its mirror images, from the best of points strewn over ``wide``, from the
        best of some (q, d) ``hints``, and from the rises on two lines along each axis: an even one
        over ``wide``, and a geometric one that goes far beyond. About ``budget`` points are tried.
        """
        d, peak, rng = len(frame.origin), frame.origin, np.random.default_rng(0)
        count, climbs = max(24, budget // (2 * d)), int(np.clip(budget // (4 * d * d), 3, 12))
        lines, sds = np.tile(peak, (2, d, count, 1)), np.linalg.norm(frame.root, axis=1)
        for j in range(d):
            reach = 4 * wide.root[j, j]
            low, high = min(wide.origin[j], peak[j]), max(wide.origin[j], peak[j])
            lines[0, j, :, j] = np.linspace(low - reach, high + reach, count)
            far = np.arcsinh(REACH / 2 / sds[j] if self.transformed[j] else FAR)
            lines[1, j, :, j] += sds[j] * np.sinh(np.linspace(-far, far, count))
        rises = np.vstack([self._rises(each, 4 * climbs) for each in lines])
        strewn = wide.at(rng.standard_normal((max(24, budget // 4), d)))
        signs = np.where(self.transformed, 1, np.vstack([1 - 2 * np.eye(d), -np.ones(d)]))
        mirrored = np.unique(peak * signs, axis=0)
        starts = [
            self._best(rises, 2 * climbs),
            self._best(strewn, climbs // 2),
            strewn[: climbs // 2],
            self._best(mirrored, climbs // 2),
            self._best(hints[np.abs(frame.of(hints)).max(axis=1) > _OWN_HILL], climbs),
        ]
        # These climbs have far to go, so they take long steps.
        loose = Frame(peak, frame.root * max(1, np.abs(frame.of(starts[2])).max() / 50))
        rough = self._climb(loose, loose.of(np.vstack(starts)), 0.05, 2e-3)
        reached = frame.of(loose.at(rough.points))
        apart = reached[(np.abs(reached).max(axis=1) > 1) & (rough.heights > _FLOOR)]
        found = self._climb(frame, np.vstack([np.zeros(d), apart]), 1e-3, 0.02)
        return separate(self.within(frame), found)

    def _rises(self, lines: Floats, most: int) -> Floats:
        """Return the tops of the highest rises on (m, count, d) lines."""
        d = lines.shape[2]
        heights = self.floored(lines.reshape(-1, d)).reshape(lines.shape[:2])
        middle, before, after = heights[:, 1:-1], heights[:, :-2], heights[:, 2:]
        rises = (middle > before) & (middle >= after) & (2 * middle - before - after > _RIPPLE)
        kept = np.argsort(-middle[rises])[:most]
        tops, rows = lines[:, 1:-1][rises][kept], np.arange(len(kept))
        step = (lines[:, 2:] - lines[:, :-2])[rises][kept] / 2
        # A narrow peak shows its height only from close by.
        for shrink in 3.0 ** -np.arange(1, 5):
            tried = tops[:, None] + shrink * np.arange(-2, 3)[:, None] * step[:, None]
            tops = tried[rows, self.floored(tried.reshape(-1, d)).reshape(-1, 5).argmax(axis=1)]
        return tops

    def _best(self, points: Floats, count: int) -> Floats:
        return points[np.argsort(-self.floored(points))[:count]]

    def tails(self, peak: Floats, steps: Floats) -> Tails:
        """Follow (R, d) steps of about one sd outwards, both ways, as far as floats allow."""
        steps = np.vstack([steps, -steps])
        moves = _STRIDES[:, None] * steps[:, None]
        inside = np.all(np.abs(moves[..., self.transformed]) < REACH, axis=2)
        values = np.full(inside.shape, np.nan)
        values[inside] = self.log_f(peak + moves[inside])
        log_mass = values - self.log_f(peak[None]) + np.log(_STRIDES)
        rays, known = np.arange(len(steps)), np.cumprod(np.isfinite(values), axis=1).sum(axis=1)
        last = np.maximum(known, 2)[:, None] - [2, 1]
        ends, after = log_mass[rays[:, None], last], np.minimum(known, len(_STRIDES) - 1)
        edge = (values[rays, after] == -np.inf) & (np.abs(moves[rays, after]).max(1) < _OVERFLOW)
        ends[edge] = 0, -np.inf
        return Tails(peak + moves[rays[:, None], last], ends, steps)
