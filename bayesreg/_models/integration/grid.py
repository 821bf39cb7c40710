"""What a rule is, and the trapezoid rule on a grid, for up to three unknowns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from bayesreg._core.arrays import Floats
from bayesreg._models.integration.climbing import Axis, bounds

# Maps (q, d) points to the (m, q) log integrands of the models that a rule is made for.
Integrands = Callable[[Floats], Floats]

_FREQUENCY = 0.45  # cycles for each step; just short of 1/2, where the phase could hide an error


@dataclass(frozen=True, eq=False)
class Rule(ABC):
    """(q, d) points and the log of the volume that each stands for."""

    axes: Sequence[Axis]
    points: Floats
    log_volume: Floats

    @abstractmethod
    def errors(self, log_f: Floats) -> Floats:
        """Return the relative errors of m integrals, given the (m, q) log integrands."""

    def importance(self, log_f: Floats) -> Floats:
        """Return each point's greatest share, (q,), in any integral or any second moment."""
        tilts = np.array([axis.tilt for axis in self.axes])
        shifts = [0.0, *(self.points * tilts).T[tilts > 0]]
        return np.max([softmax(log_f + self.log_volume + s, 1).max(axis=0) for s in shifts], 0)


@dataclass(frozen=True, eq=False)
class Grid(Rule):
    """The trapezoid rule on a product of ``lines``, whose steps widen away from the middle."""

    lines: Sequence[Floats]

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of points along each axis."""
        return tuple(map(len, self.lines))

    def faults(self, log_f: Floats, tilted: bool = True) -> Floats:
        """Return (m, d, 3) errors: from the step, and from stopping at the two ends.

        The step's error is the integrand's Fourier transform at one cycle for each step. That
        falls at least exponentially, so its size at a lower frequency bounds it.
        """
        weights = softmax(log_f + self.log_volume, axis=1).reshape(-1, *self.shape)
        found = np.zeros((len(log_f), len(self.lines), 3))
        for j, (line, axis) in enumerate(zip(self.lines, self.axes, strict=True)):
            plain = np.moveaxis(weights, j + 1, 1).reshape(len(log_f), len(line), -1).sum(axis=2)
            wave = np.exp(2j * np.pi * _FREQUENCY * np.arange(len(line)))
            for tilt in {0.0, axis.tilt * tilted}:
                margin = plain * np.exp(tilt * (line - line[-1]))
                margin /= margin.sum(axis=1, keepdims=True)
                rough = 2 * np.abs(margin @ wave) ** (1 / _FREQUENCY)
                ends = margin[:, [0, -1]]
                # What lies beyond an end is taken to fall as the last two points do.
                ratio = np.minimum(ends / np.maximum(margin[:, [1, -2]], 1e-300), 0.99)
                beyond = ends * np.maximum(ratio / (1 - ratio), 0.1)
                found[:, j] = np.maximum(found[:, j], np.column_stack([rough, beyond]))
        return found

    def errors(self, log_f: Floats) -> Floats:
        """Return the relative errors of m integrals, and of their second moments."""
        return self.faults(log_f).sum(axis=(1, 2))


def _product(lines: Sequence[Floats]) -> Floats:
    return np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1).reshape(-1, len(lines))


def single_point() -> Grid:
    """Return the rule for no hyperparameters."""
    return Grid([], np.zeros((1, 0)), np.zeros(1), [])


def fit_grid(
    f: Integrands,
    axes: Sequence[Axis],
    peaks: Floats,
    curvature: Floats,
    tolerance: float,
    most: int,
) -> tuple[Grid, Floats] | None:
    """Return a grid for integrands with (m, d) peaks, and their values on it.

    Returns None if it would take more than ``most`` points.
    """
    d, (low, high) = len(axes), bounds(axes)
    sd = np.minimum(np.sqrt(np.einsum("mii->mi", np.linalg.inv(curvature))).max(axis=0), 1.5)
    narrowest = np.minimum(np.einsum("mii->mi", curvature).max(axis=0) ** -0.5, 0.8)
    centre, spread = (peaks.max(axis=0) + peaks.min(axis=0)) / 2, np.ptp(peaks, axis=0) / 2
    # A narrow peak is nearly Gaussian and wants even steps. A wide one has exponential tails.
    bend = np.maximum(1.5, 2 * spread + 1.5 * sd)
    depth = -np.log(tolerance)
    # The rule's error is exp(-2π² sd² / step²) for a Gaussian, and exp(-π² / step) for a function
    # with poles at ±iπ/2, as these have. The first steps are about half of what those allow.
    step = np.minimum(narrowest * 2.7 / np.sqrt(depth), 4.5 / depth) / bend
    reach = np.arcsinh((spread + np.sqrt(2 * depth) * sd) / bend)
    limits = np.arcsinh((np.array([low, high]) - centre) / bend)
    ends, each = np.array([-reach, reach]), tolerance / (3 * d)

    def lines(ranges: Sequence[Floats]) -> list[Floats]:
        return [centre[j] + bend[j] * np.sinh(step[j] * ranges[j]) for j in range(d)]

    def evaluate(ranges: Sequence[Floats]) -> Floats:
        return f(_product(lines(ranges))).reshape(-1, *map(len, ranges))

    for _ in range(12):
        first, last = np.ceil(limits[0] / step), np.floor(limits[1] / step)
        ranges = [
            np.arange(max(first[j], ends[0, j] // step[j]), min(last[j], ends[1, j] // step[j]) + 1)
            for j in range(d)
        ]
        if np.prod([len(r) for r in ranges]) > most:
            return None
        values, grown = evaluate(ranges), True
        while grown:
            widths = [np.log(bend[j] * step[j] * np.cosh(step[j] * ranges[j])) for j in range(d)]
            grid = Grid(axes, _product(lines(ranges)), _product(widths).sum(axis=1), lines(ranges))
            faults, grown = grid.faults(values.reshape(len(values), -1)).max(axis=0), False
            if len(grid.points) > most:
                return None
            for j, side in np.argwhere(faults[:, 1:] > each):
                count = 1 + (faults[j, 1 + side] > 1e3 * each) * len(ranges[j]) // 8
                more = np.arange(count) + (ranges[j][-1] + 1 if side else ranges[j][0] - count)
                if len(more := more[(more >= first[j]) & (more <= last[j])]):
                    slab, order = evaluate([*ranges[:j], more, *ranges[j + 1 :]]), 1 if side else -1
                    values = np.concatenate([values, slab][::order], axis=j + 1)
                    ranges[j], grown = np.concatenate([ranges[j], more][::order]), True
        # A finer step cannot mend an integrand that is cut off at the end of its range.
        rough = faults[:, 0] > np.maximum(2 * each, faults[:, 1:].max(axis=1))
        if not rough.any():
            return grid, values.reshape(len(values), -1)
        ends = np.array([[r[0] + 0.5, r[-1] + 0.5] for r in ranges]).T * step
        finer = 0.95 * np.log(np.clip(faults[:, 0], 1e-300, 0.5)) / np.log(each)
        step = step * np.where(rough, np.clip(finer, 0.5, 0.85), 1)
    return None
