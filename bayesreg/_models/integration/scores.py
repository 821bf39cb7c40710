"""Maps from normal scores to unknowns whose densities are skewed, from tables of those."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from bayesreg._core.arrays import Bools, Floats
from bayesreg._models.integration.climbing import Axis, bounds

_KNOTS = 1024  # of a map, which is straight between them
_LAST_SCORE = 4.5  # beyond this the map is a straight line
_WIDEST = 2.0  # the greatest sd that a curvature is believed to give
_STEPS = np.linspace(-4, 4, 25)  # a slice reaches 2 sinh(4), or 55, sds
_TEMPERING = 0.85  # a slice is narrower than the margin, so its log density is scaled by this


@dataclass(frozen=True, eq=False)
class ScoreMap:
    """Rising normal ``scores``, with the values of one unknown there and their ``steps``."""

    scores: Floats
    values: Floats
    steps: Floats

    @classmethod
    def of(cls, centre: float, scale: float, steps: Floats, log_density: Floats) -> Self:
        """Interpolate a log density that is known at ``centre + scale * sinh(steps)``."""
        from scipy.interpolate import PchipInterpolator  # slow to import

        fine = np.linspace(steps[0], steps[-1], _KNOTS)
        log = PchipInterpolator(steps, np.maximum(log_density - log_density.max(), -200))(fine)
        density = np.exp(log) * np.cosh(fine)
        below = np.append(0, np.cumsum(density[1:] + density[:-1]))
        scores = ndtri(below / below[-1])
        kept = (np.abs(scores) < _LAST_SCORE) & np.append(False, np.diff(below) > 1e-12 * below[-1])
        return cls(scores[kept], centre + scale * np.sinh(fine[kept]), fine[kept])

    def at(self, scores: Floats) -> tuple[Floats, Floats]:
        """Return the unknown at some scores, and its slope there."""
        piece = np.clip(np.searchsorted(self.scores, scores) - 1, 0, len(self.scores) - 2)
        slope = (np.diff(self.values) / np.diff(self.scores))[piece]
        return self.values[piece] + slope * (scores - self.scores[piece]), slope

    def score(self, values: Floats) -> Floats:
        """Invert `at`, within the table."""
        return np.interp(values, self.values, self.scores)


@dataclass(frozen=True, eq=False)
class Sliced:
    """d unknowns as ``peak + root @ x``, where each x follows the density along its own line."""

    peak: Floats
    root: Floats
    maps: Sequence[ScoreMap]
    axes: Sequence[Axis]

    @classmethod
    def of(
        cls, f: Callable[[Floats], Floats], axes: Sequence[Axis], peak: Floats, curvature: Floats
    ) -> Self:
        """Tabulate a log density, which maps (q, d) points to (q,) values, through its peak."""
        values, vectors = np.linalg.eigh(curvature)
        # The symmetric root keeps each line as near as it can be to one unknown's own axis.
        root = vectors * np.minimum(values**-0.5, _WIDEST) @ vectors.T
        points = (peak + 2 * np.sinh(_STEPS)[:, None] * root.T[:, None]).reshape(-1, len(peak) or 1)
        log, inside = np.full(len(points), -np.inf), _within(points, axes)
        if inside.any():
            log[inside] = f(points[inside])
        lines = np.nan_to_num(log, nan=-np.inf, neginf=-np.inf).reshape(-1, len(_STEPS))
        return cls(peak, root, [ScoreMap.of(0, 2, _STEPS, _TEMPERING * own) for own in lines], axes)

    def at(self, scores: Floats) -> tuple[Floats, Floats]:
        """Return the unknowns at (Q, d) scores, and the log Jacobian; -∞ beyond their range."""
        x, slopes = np.empty((2, *scores.shape))
        for j, own in enumerate(self.maps):
            x[:, j], slopes[:, j] = own.at(scores[:, j])
        points = self.peak + x @ self.root.T
        log = np.log(slopes).sum(axis=1) + np.linalg.slogdet(self.root)[1]
        return np.clip(points, *bounds(self.axes)), np.where(
            _within(points, self.axes), log, -np.inf
        )


def _within(points: Floats, axes: Sequence[Axis]) -> Bools:
    low, high = bounds(axes)
    return np.all((points >= low) & (points <= high), axis=1)
