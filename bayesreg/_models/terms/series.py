"""Noise whose correlation at the times t and s of one series is ρ^|t - s|."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from bayesreg._core.arrays import Floats, Ints
from bayesreg._data.design.dependence import Serial
from bayesreg._models.integration.climbing import Axis
from bayesreg._models.terms.base import Quantity, Term, log_correlation_density

_SHAPE = 2.0  # (ρ + 1) / 2 is Beta(2, 2)


@dataclass(frozen=True, eq=False)
class Times:
    """Each row's series, and its time as a whole number."""

    codes: Ints
    times: Ints

    @cached_property
    def steps(self) -> tuple[Ints, Ints, Ints]:
        """The rows that begin a series, the other rows, and the row before each of those."""
        order = np.lexsort((self.times, self.codes))
        follows = np.r_[False, np.diff(self.codes[order]) == 0]
        return order[~follows], order[follows], order[np.flatnonzero(follows) - 1]

    def neighbours(self, new: "Times", fitted: bool = False) -> tuple[Ints, Floats]:
        """Return the (2, r) rows just before and just after new rows, and how far off they are.

        The distance is infinite where there is none. Unless the rows are ``fitted`` ones, a time
        that was observed has none, so that it is predicted as if the noise were drawn again.
        """
        times, ranks = np.unique(np.r_[self.times, new.times], return_inverse=True)
        keys = np.r_[self.codes, new.codes] * len(times) + ranks
        old, wanted = keys[: len(self.codes)], keys[len(self.codes) :]
        order = np.argsort(old)
        after = np.searchsorted(old[order], wanted)
        places = np.array([after - 1, after + fitted])
        rows = order[np.clip(places, 0, len(old) - 1)]
        found = (places >= 0) & (places < len(old)) & (self.codes[rows] == new.codes)
        found &= (old[rows[1]] != wanted) | fitted
        return rows, np.where(found, np.abs(self.times[rows] - new.times), np.inf)


@dataclass(frozen=True, eq=False)
class Autoregression(Term):
    """An ``ar1`` term. θ is the inverse tanh of ρ."""

    source: Serial
    times: Times

    @property
    def log_priors(self) -> list[Callable[[Floats], Floats]]:
        """The log density of θ."""
        return [partial(log_correlation_density, shape=_SHAPE)]

    def axes(self, weight: Floats) -> list[Axis]:
        """Return the range within which 1 - ρ² keeps a few digits."""
        return [Axis(-13.0, 14.0, 2)]

    def quantities(self) -> dict[str, Quantity]:
        """Return ρ."""
        return {"rho": Quantity("rho", "rho", "atanh", 0, np.ravel)}

    def recover(self, draws: Mapping[str, Floats], sigma: Floats) -> tuple[Floats, Floats]:
        """Return θ, and the log of its slope in ρ."""
        return np.arctanh(draws["rho"])[:, None], -np.log1p(-(draws["rho"] ** 2))


def powers(t: Floats, gaps: Floats) -> tuple[Floats, Floats, Floats]:
    """Return ρᵍ, 1 - ρᵍ and 1 - ρ²ᵍ for ρ = tanh t, each (q, gaps), without cancellation."""
    size = np.maximum(np.abs(t), 1e-15)[:, None]
    log = gaps * np.log1p(-2 / (1 + np.exp(2 * size)))
    negative = (t[:, None] < 0) & (np.where(np.isinf(gaps), 0, gaps) % 2 == 1)
    power = np.where(negative, -1, 1) * np.exp(log)
    return power, np.where(negative, 1 - power, -np.expm1(log)), -np.expm1(2 * log)


def bridge(t: Floats, gaps: Floats) -> tuple[Floats, Floats]:
    """Return the (2, q, r) weights of the noise before and after a time, and the variance left."""
    (before, _, early), (after, _, late) = (powers(t, gap) for gap in gaps)
    across = early + late - early * late
    return np.array([before * late, after * early]) / across, early * late / across


def draw_noise(t: Floats, new: Times, seen: Times, known: Floats, white: Floats) -> Floats:
    """Return (s, r) draws of the noise over its sd at new times, for s values of t = atanh ρ.

    ``known`` is the (s, n) noise at the times that were ``seen``, and ``white`` is standard normal.
    Each row is drawn between the last time that is settled and the next that was seen.
    """
    r = len(new.codes)
    rows, gaps = np.zeros((2, r), np.intp), np.full((2, r), np.inf)
    if len(seen.codes):
        rows, gaps = seen.neighbours(new)
    else:
        known = np.zeros((len(t), 1))
    first, later, before = new.steps
    previous, noise = np.full(r, -1), np.empty_like(white)
    previous[later] = before
    for row in np.r_[first, later]:
        left, gap, last = known[:, rows[0, row]], gaps[:, [row]].copy(), previous[row]
        since = new.times[row] - new.times[last]
        # A time that was seen is drawn afresh, so it says nothing about one that was not.
        alike = (np.isinf(gaps[:, last]) == np.isinf(gaps[:, row])).all()
        if last >= 0 and alike and since < gap[0, 0]:
            left, gap[0] = noise[:, last], since
        weights, variance = (each[..., 0] for each in bridge(t, gap))
        mean = weights[0] * left + weights[1] * known[:, rows[1, row]]
        noise[:, row] = mean + np.sqrt(variance) * white[:, row]
    return noise
