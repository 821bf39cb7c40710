"""Terms such as ``s(x)`` that expand their inputs into columns, whose effects share one sd.

Saved results learn their bases again from their rows, so a change here changes their numbers.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import linalg
from scipy.special import xlogy

from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError

# Dates are held in years.
DAYS_IN_YEAR = 365.2425
PERIODS = {"year": 1.0, "week": 7 / DAYS_IN_YEAR, "day": 1 / DAYS_IN_YEAR}

# The scale of the half-Cauchy prior on λ. With a greater one, lines and gentle curves are fitted
# worse than by REML. A lesser one is so like a line that the data can hardly favour the line.
BEND = 0.15

_KNOTS = {1: 40, 2: 81}  # by the number of inputs
_HARMONICS = 15
_ROUNDING = 1e-13  # an eigenvalue of a penalty, relative to the greatest


class Basis(ABC):
    """What such a term has learned from the fitted rows."""

    @classmethod
    @abstractmethod
    def learn(cls, x: Floats, counts: Floats) -> "Basis":
        """Return the basis for the (n, inputs) values of rows that have some (n,) frequencies."""

    @abstractmethod
    def columns(self, x: Floats) -> Floats:
        """Return the (r, s) columns at any rows, scaled so that an effect's sd is λ σ."""


@dataclass(frozen=True, eq=False)
class Smooth(Basis):
    """A curve less its straight part, with a prior mean square of (λ σ)² over the fitted rows.

    The first ``size`` columns are orthogonal over those rows, from the broadest bend to the finest.

    Attributes
    ----------
    process : Plate or Cycle
        It gives columns whose effects are independent, and the straight part's columns.
    line, turn : arrays
        They take the straight part out of those columns, and then rotate them.
    scale : float
    is_capped : bool
        Whether the rows have more distinct values than the columns can fit.
    """

    process: "Plate | Cycle"
    line: Floats
    turn: Floats
    scale: float
    is_capped: bool

    @classmethod
    def learn(cls, x: Floats, counts: Floats, period: Any = None, k: int | None = None) -> Self:
        """Return a cubic smoothing spline, a thin-plate spline or, with a period, a cyclic one."""
        process = Cycle.of(x, PERIODS.get(period, period), k) if period else Plate.of(x, k)
        root = np.sqrt(counts / counts.sum())[:, None]
        raw, straight = process.columns(x) * root, process.straight(x) * root
        line = np.linalg.lstsq(straight, raw)[0]
        _, lengths, turn = np.linalg.svd(np.linalg.qr(raw - straight @ line, mode="r"))
        if not (scale := float(np.linalg.norm(lengths))) > 1e-9 * np.linalg.norm(raw):
            raise BayesregError("it has too few different values to bend")
        is_capped = process.distinct > len(turn) + len(line)
        return cls(process, line, turn.T, scale, is_capped)

    @property
    def size(self) -> int:
        """The number of columns that act within the data."""
        return len(self.turn)

    def columns(self, x: Floats) -> Floats:
        """Return the bends, and then the columns that act only beyond the data."""
        bends = (self.process.columns(x) - self.process.straight(x) @ self.line) @ self.turn
        return np.hstack([bends, self.process.beyond(x)]) / self.scale


@dataclass(frozen=True, eq=False)
class Plate:
    """The process whose roughness is its squared second derivatives, as some knots determine it.

    Its generalised covariance is r³ on a line and r² log r on a plane (Wahba, 1990), where r is a
    distance with each input in sds.

    Attributes
    ----------
    low, high, sd : (inputs,) arrays
    knots : (k, inputs) array
    weights : (k, k - inputs - 1) array
        From the covariances with the knots to columns whose effects are independent.
    """

    low: Floats
    high: Floats
    sd: Floats
    knots: Floats
    weights: Floats
    distinct: int

    @classmethod
    def of(cls, x: Floats, k: int | None) -> Self:
        """Place about k knots on a grid."""
        values, inputs = [np.unique(each) for each in x.T], x.shape[1]
        if min(map(len, values)) < 3:
            raise BayesregError("it needs at least three different values of each variable")
        along = round((k or _KNOTS[inputs]) ** (1 / inputs))
        lines = [_knots(own, along if k else min(along, 3 * len(own))) for own in values]
        low, high, sd = x.min(axis=0), x.max(axis=0), np.array([own.std() for own in values])
        knots, distinct = np.array(list(product(*lines))), len(pd.DataFrame(x).drop_duplicates())
        found = cls(low, high, sd, knots, np.empty(0), distinct)
        contrasts = linalg.null_space(found.straight(knots).T)
        sizes, vectors = np.linalg.eigh(contrasts.T @ found._covariances(knots) @ contrasts)
        kept = sizes > _ROUNDING * sizes.max()
        return replace(found, weights=contrasts @ vectors[:, kept] / np.sqrt(sizes[kept]))

    def _covariances(self, x: Floats) -> Floats:
        squares = sum(
            np.subtract.outer(own, knots) ** 2 / sd**2
            for own, knots, sd in zip(x.T, self.knots.T, self.sd, strict=True)
        )
        return squares * np.sqrt(squares) if x.shape[1] == 1 else xlogy(squares, squares)

    def straight(self, x: Floats) -> Floats:
        """Return the columns of a line or a plane."""
        return np.column_stack([np.ones(len(x)), (x - self.low) / self.sd])

    def columns(self, x: Floats) -> Floats:
        """Return the process at some points, given its values at the knots."""
        return self._covariances(x) @ self.weights

    def _unexplained(self, x: Floats) -> Floats:
        """Return the variance that the knots leave at some points, as in kriging."""
        shares = self.straight(x) @ np.linalg.pinv(self.straight(self.knots))
        own, carried = self._covariances(x), shares @ self._covariances(self.knots)
        explained = np.sum(((own - carried) @ self.weights) ** 2, axis=1)
        return np.vecdot(shares, carried - 2 * own) - explained

    def beyond(self, x: Floats) -> Floats:
        """Return a column for each side of each input, which is zero within the data.

        Past the last knot the curve goes on bending, and these give it that variance.
        """
        gaps = np.maximum(np.hstack([self.low - x, x - self.high]), 0) / np.tile(self.sd, 2)
        if (outside := gaps.any(axis=1)).any():
            far = x[outside]
            added = self._unexplained(far) - self._unexplained(far.clip(self.low, self.high))
            lengths = np.linalg.norm(gaps[outside], axis=1)
            gaps[outside] *= (np.sqrt(np.maximum(added, 0)) / lengths)[:, None]
        return gaps


def _knots(values: Floats, count: int) -> Floats:
    """Space knots half by the ranks of some sorted values, and half evenly, so as to fill gaps."""
    shares = np.linspace(0, 1, len(values)) + (values - values[0]) / np.ptp(values)
    return np.interp(np.linspace(0, 2, count), shares, values)


@dataclass(frozen=True, eq=False)
class Cycle:
    """The same process on a circle. It is a sum of waves, of which the j-th has the sd 1 / j²."""

    origin: float
    period: float
    harmonics: int
    distinct: int

    @classmethod
    def of(cls, x: Floats, period: float, k: int | None) -> Self:
        """Take about k columns."""
        phases = np.unique(((x - x.min()) / period).round(8) % 1)
        if (distinct := 1 + int(np.sum(np.diff(phases) > 1e-7))) < 3:
            raise BayesregError("its values fall on fewer than three points of the period")
        return cls(x.min(), period, k // 2 if k else min(_HARMONICS, distinct), distinct)

    def straight(self, x: Floats) -> Floats:
        """Return the constant."""
        return np.ones((len(x), 1))

    def columns(self, x: Floats) -> Floats:
        """Return the waves."""
        j = np.arange(1, self.harmonics + 1)
        angles = 2 * np.pi * ((x - self.origin) / self.period % 1) * j
        return np.hstack([np.cos(angles) / j**2, np.sin(angles) / j**2])

    def beyond(self, x: Floats) -> Floats:
        """Return no column, since a circle has no ends."""
        return np.empty((len(x), 0))


# By the name that a formula calls.
BASES: dict[str, type[Basis]] = {"s": Smooth}
