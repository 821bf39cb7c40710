"""The rows as a twin holds them, some one by one and the rest compressed, and models of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._data.design.rows import Rows

BLOCK = 2**20  # numbers in one working array

Values = dict[str, Floats]
Given = Mapping[str, Any]  # arrays or tensors, by name


def offset_of(rows: Rows) -> Floats:
    """Return the offsets, or zeros."""
    return np.zeros(len(rows)) if rows.offset is None else rows.offset


@dataclass(frozen=True, eq=False)
class Observations:
    """Weighted, centred rows with the sums of squares and products of all ``n`` observations.

    The first are the rows at ``seen``. Any others come from a QR factorisation of the remaining
    observations, which leaves their Gaussian likelihood unchanged.

    Attributes
    ----------
    ones, x, y : (r,), (r, K) and (r,) arrays
        A column of ones, the design less ``x_mean``, and the response less its offset and
        ``y_mean``. Each row is multiplied by the root of its precision weight.
    log_weight : float
        The sum of the log precision weights of the compressed observations.
    """

    seen: Ints
    ones: Floats
    x: Floats
    y: Floats
    x_mean: Floats
    y_mean: float
    n: int
    log_weight: float

    @classmethod
    def of(cls, rows: Rows, most_seen: int) -> Self:
        """Keep evenly spaced observations, and compress the others."""
        counts, precision, target = rows.counts, rows.precision, rows.target
        n = int(counts.sum())
        spaced = np.linspace(0, n - 1, min(n, most_seen)).round()
        seen = np.searchsorted(counts.cumsum(), spaced, side="right")
        left = counts - np.bincount(seen, minlength=len(rows))
        share = counts * precision / (counts @ precision)
        means = np.r_[0.0, share @ rows.x, share @ target]

        def block(chosen: Ints, times: Floats | float) -> Floats:
            raw = np.column_stack([np.ones(len(chosen)), rows.x[chosen], target[chosen]])
            return (raw - means) * np.sqrt(times * precision[chosen])[:, None]

        rest, others = np.empty((0, len(means))), np.flatnonzero(left)
        step = max(2 * BLOCK // len(means), len(means))
        for chosen in (others[start : start + step] for start in range(0, len(others), step)):
            rest = np.linalg.qr(np.vstack([rest, block(chosen, left[chosen])]), mode="r")
        matrix = np.vstack([block(seen, 1.0), rest])
        # A second pass takes out what rounding left of the means.
        ones = matrix[:, 0]
        drift = ones @ matrix[:, 1:] / (ones @ ones)
        matrix[:, 1:] -= np.outer(ones, drift)
        means[1:] += drift
        x, y, log_weight = matrix[:, 1:-1], matrix[:, -1], float(left @ np.log(precision))
        return cls(seen, ones, x, y, means[1:-1], float(means[-1]), n, log_weight)


@dataclass(frozen=True, eq=False)
class Batch:
    """m models of one length k: ``places`` gives their ``active`` columns, then idle ones."""

    data: Observations
    places: Ints
    active: Bools
    has_intercept: bool

    @classmethod
    def of(cls, data: Observations, columns: Bools, has_intercept: bool, least: int = 0) -> Self:
        """Lay out the models with these (m, K) columns, with a length of at least ``least``."""
        places = np.argsort(~columns, kind="stable")[:, : max(columns.sum(axis=1).max(), least)]
        active = np.take_along_axis(columns, places, axis=1)
        return cls(data, places, active, has_intercept and bool(columns[:, 0].all()))

    def take(self, x: Floats) -> Floats:
        """Return each model's columns of a matrix, (m, rows, k), with zeros for the idle ones."""
        return (x.T[self.places] * self.active[..., None]).mT

    def each(self, values: Floats) -> Floats:
        """Return each model's entries of K values, (m, k)."""
        return values[self.places] * self.active

    def basis(self, loadings: Floats) -> Floats:
        """Return what (m, k, d) changes of the coefficients add to the weighted rows."""
        level = np.vecmat(self.each(self.data.x_mean), loadings)
        return self.take(self.data.x) @ loadings + self.data.ones[:, None] * level[:, None]

    def target(self, origin: Floats) -> Floats:
        """Return the weighted response less the fit of (m, k) coefficients."""
        level = self.data.y_mean - np.vecdot(self.each(self.data.x_mean), origin)
        fitted = np.matvec(self.take(self.data.x), origin)
        return self.data.y - fitted + np.outer(level, self.data.ones)

    def columns(self, controls: Floats | None = None) -> Floats:
        """Return any ``controls``, the weighted columns and then the response, (m, rows, ·).

        The last two are centred if there is an intercept.
        """
        data, m = self.data, len(self.places)
        both = np.dstack([self.take(data.x), np.tile(data.y, (m, 1))])
        if self.has_intercept:
            both[..., 0] = data.ones
        else:
            means = np.column_stack([self.each(data.x_mean), np.full(m, data.y_mean)])
            both += data.ones[:, None] * means[:, None]
        if controls is None or not controls.size:
            return both
        return np.dstack([np.tile(controls, (m, 1, 1)), both])
