"""What makes rows dependent, and the hyperparameters θ that say how much.

θ holds, for each group term, the logarithm of each λ and the inverse tanh of each partial
correlation; and last, for a series, atanh ρ.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import betaln

from bayesreg._core.arrays import Floats, Ints

# Past this ratio of a group's variance to that of its mean's noise, rounding swamps the noise.
_WIDEST = 1e12


class Axis(NamedTuple):
    """The range of one hyperparameter, and the power of its exponential that moments need."""

    low: float
    high: float
    tilt: float = 0.0


@dataclass(frozen=True, eq=False)
class Effects:
    """A term with s effects for each of ``count`` levels. ``codes`` is (n,), and ``z`` (n, s).

    The effects of a control are flat. Terms with one ``key`` share their codes.
    """

    key: str
    codes: Ints
    count: int
    z: Floats
    kind: Literal["flat", "independent", "correlated"]

    @property
    def width(self) -> int:
        """The number of effects of one level."""
        return self.z.shape[1]

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """The effects that are correlated, the later first."""
        size = self.width * (self.kind == "correlated")
        return [(a, b) for b in range(size) for a in range(b + 1, size)]

    @property
    def size(self) -> int:
        """The number of hyperparameters."""
        return 0 if self.kind == "flat" else self.width + len(self.pairs)

    def correlation_root(self, own: Floats) -> Floats:
        """Return the (q, s, s) Cholesky factors of the correlations, given this term's θ."""
        root = np.tile(np.eye(self.width), (len(own), 1, 1))
        for (a, b), t in zip(self.pairs, own[:, self.width :].T, strict=True):
            root[:, a, b] = root[:, a, a] * np.tanh(t)
            root[:, a, a] /= np.cosh(t)
        return root

    def root(self, own: Floats) -> Floats:
        """Return the (q, s, s) roots of one level's covariance over σ²; for a control, I."""
        root = self.correlation_root(own)
        return root if self.kind == "flat" else np.exp(own[:, : self.width, None]) * root


@dataclass(frozen=True, eq=False)
class Series:
    """Each row's series, and its time as a whole number."""

    codes: Ints
    times: Ints

    @cached_property
    def steps(self) -> tuple[Ints, Ints, Ints]:
        """The rows that begin a series, the other rows, and the row before each of those."""
        order = np.lexsort((self.times, self.codes))
        follows = np.r_[False, np.diff(self.codes[order]) == 0]
        return order[~follows], order[follows], order[np.flatnonzero(follows) - 1]

    def neighbours(self, new: "Series", fitted: bool = False) -> tuple[Ints, Floats]:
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


def log_sech2(t: Floats) -> Floats:
    """Return log(1 - tanh² t)."""
    return 2 * (np.log(2) - np.logaddexp(t, -t))


def powers(t: Floats, gaps: Floats) -> tuple[Floats, Floats, Floats]:
    """Return ρᵍ, 1 - ρᵍ and 1 - ρ²ᵍ for ρ = tanh t, each (q, gaps), without cancellation."""
    size = np.maximum(np.abs(t), 1e-15)[:, None]
    log = gaps * np.log1p(-2 / (1 + np.exp(2 * size)))
    negative = (t[:, None] < 0) & (np.where(np.isinf(gaps), 0, gaps) % 2 == 1)
    power = np.where(negative, -1, 1) * np.exp(log)
    return power, np.where(negative, 1 - power, -np.expm1(log)), -np.expm1(2 * log)


def _log_beta(t: Floats, shape: float) -> Floats:
    """Return the log density of t, if (tanh t + 1) / 2 is Beta(shape, shape)."""
    return shape * log_sech2(t) - (2 * shape - 1) * np.log(2) - betaln(shape, shape)


@dataclass(frozen=True, eq=False)
class Covariance:
    """The group terms, controls and series of n rows, with their precisions and frequencies."""

    effects: tuple[Effects, ...]
    series: Series | None
    precision: Floats
    counts: Floats

    @property
    def size(self) -> int:
        """The number of hyperparameters."""
        return sum(term.size for term in self.effects) + (self.series is not None)

    @property
    def effects_count(self) -> int:
        """The number of group effects."""
        return sum(term.count * term.width for term in self.effects if term.size)

    def spans(self) -> Iterator[tuple[Effects, slice]]:
        """Yield each term with its part of θ."""
        start = 0
        for term in self.effects:
            yield term, slice(start, start := start + term.size)

    @cached_property
    def axes(self) -> list[Axis]:
        """The range of each hyperparameter within which the arithmetic holds."""
        axes, weight = [], self.precision * self.counts
        for term in self.effects:
            for z in term.z.T if term.size else ():
                most = np.bincount(term.codes, weight * z**2).max()
                high = np.log(_WIDEST / most) / 2
                axes.append(Axis(min(high - 70, -60), high, 2))
            axes += [Axis(-18.0, 18.0)] * len(term.pairs)
        return axes + [Axis(-13.0, 14.0, 2)] * (self.series is not None)

    @property
    def scales(self) -> list[int]:
        """The positions in θ of the log λ's."""
        return [own.start + j for term, own in self.spans() if term.size for j in range(term.width)]

    def log_prior(self, theta: Floats, log_density: Callable[[Floats], Floats]) -> Floats:
        """Return the (q,) log density of θ, given that of each λ."""
        t = theta[:, self.scales]
        total = np.sum(log_density(np.exp(t)) + t, axis=1)
        return total + sum(_log_beta(theta[:, j], shape) for j, shape in self.shapes.items())

    @property
    def shapes(self) -> dict[int, float]:
        """By position in θ, the a for which (correlation + 1) / 2 has the prior Beta(a, a)."""
        # These make every correlation matrix equally likely (Lewandowski et al., 2009).
        found = {
            place: (term.width - b) / 2
            for term, own in self.spans()
            for place, (_, b) in enumerate(term.pairs, own.start + term.width)
        }
        return found if self.series is None else found | {self.size - 1: 2.0}
