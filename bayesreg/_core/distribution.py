"""The distribution of one or more quantities."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.blocks import CACHED, ROOMY, blocks
from bayesreg._core.encoding import legible
from bayesreg._core.errors import BayesregError, within_memory
from bayesreg._core.facade import Facade, inner
from bayesreg._core.mixture import MERGE_ABOVE, Mixture
from bayesreg._core.options import LEVEL, SEED, check_count, check_level, check_seed

_FEW_POINTS = 8


class AnyMixture(Protocol):
    """The distributions of r quantities, each a mixture. See `Mixture` for the members."""

    @property
    def loc(self) -> Floats: ...
    def pooled(self) -> Self: ...
    def moments(self) -> tuple[Floats, Floats]: ...
    def quantiles(self, probabilities: Floats) -> Floats: ...
    def cdf(self, x: Floats) -> Floats: ...
    def logpdf(self, x: Floats) -> Floats: ...
    def sample(self, rng: np.random.Generator, size: int) -> Floats: ...


@dataclass(frozen=True, eq=False)
class Thinnable:
    """Makes mixtures, and can make coarser ones, whose quantiles are cheaper and often as good.

    ``sizes`` maps a number of components for each model to the width that this gives.
    """

    make: Callable[[Ints, int | None], Mixture]
    sizes: Callable[[], dict[int, int]]

    def __call__(self, rows: Ints) -> Mixture:
        """Return the whole mixtures."""
        return self.make(rows, None)


@dataclass(frozen=True, eq=False)
class Quantities:
    """Mixtures that are made on demand, a block at a time, since an average has many components.

    Attributes
    ----------
    width : int
        The number of components in each mixture.
    known : int array
        The quantities that have a distribution.
    exact_moments : callable or None
        Gives the means and variances, if not the mixtures themselves.
    orders : array or None
        Each quantity truly has moments only below this order, whatever its mixture has.
    most : int
        The most quantities in a block.
    joint : callable or None
        Gives (draws, r) joint draws, if the quantities are of one posterior.
    """

    index: pd.Index
    accuracy: Accuracy
    mixture: Callable[[Ints], AnyMixture]
    width: int
    known: Ints
    exact_moments: Callable[[], tuple[Floats, Floats]] | None = None
    level: float = LEVEL
    orders: Floats | None = None
    discrete: bool = False
    most: int = ROOMY
    joint: Callable[[int, np.random.Generator], Floats] | None = None

    def blocks(self) -> Iterator[tuple[Ints, AnyMixture]]:
        """Yield the positions of some quantities, with their mixtures."""
        return ((rows, self.mixture(rows)) for rows in self._runs(self.known, self.width))

    def _runs(self, rows: Ints, width: int, most: int = ROOMY) -> Iterator[Ints]:
        most = min(most, self.most * width)
        runs = blocks(len(rows), width, most, "Computing distributions", "Ask for fewer rows.")
        return (rows[some] for some in runs)

    @property
    def _thinnable(self) -> Thinnable | None:
        """What makes coarser mixtures, if the quantities are enough to repay it."""
        many = len(self.known) >= max(32, CACHED // self.width)
        return self.mixture if many and isinstance(self.mixture, Thinnable) else None

    def summary(self, probabilities: Floats) -> Floats:
        """Return the means, the variances and then quantiles, making each mixture only once."""
        if self.exact_moments or self._thinnable:
            return np.vstack([*self.moments, self.quantiles(probabilities)])
        found = np.full((2 + len(probabilities), len(self.index)), np.nan)
        for rows, mixture in self.blocks():
            found[:, rows] = *mixture.moments(), *mixture.pooled().quantiles(probabilities)
        found[:2] = self._existing(*found[:2])
        return found

    def quantiles(self, probabilities: Floats) -> Floats:
        """Return (len(probabilities), r) quantiles."""
        found, todo = np.full((len(probabilities), len(self.index)), np.nan), self.known
        if self._thinnable:
            todo = self._refine(self._thinnable, probabilities, found)
        for rows, mixture in replace(self, known=todo).blocks():
            found[:, rows] = mixture.pooled().quantiles(probabilities)
        return found

    def _refine(self, mixtures: Thinnable, probabilities: Floats, found: Floats) -> Ints:
        """Solve on ever finer Gauss rules until two agree. Return the quantities still unsettled.

        Doubling a rule about squares its error, so the finer is far better than the two differ.
        """
        # Merging components allows an error of 1e-3 sd. Other mixtures are solved to rounding.
        agree, error = (5e-3, 1e-4) if self.width > MERGE_ABOVE else (1e-7, 1e-12)
        todo, settled = self.known, np.zeros(len(self.index), bool)
        for index, (size, width) in enumerate(mixtures.sizes().items()):
            for block in self._runs(todo, width, 8 * CACHED):
                for part, mixture in mixtures.make(block, size).split():
                    rows = block[part]
                    before = found[:, rows]
                    mixture = mixture.pooled() if len(probabilities) > _FEW_POINTS else mixture
                    after = mixture.quantiles(probabilities, before if index else None, error)
                    close = np.abs(after - before) < agree * mixture.typical_scale
                    found[:, rows], settled[rows] = after, close.all(axis=0)
            todo = todo[~settled[todo]]
        return todo

    @cached_property
    def moments(self) -> tuple[Floats, Floats]:
        """The means and variances."""
        if self.exact_moments is not None:
            mean, variance = self.exact_moments()
        else:
            mean, variance = np.full((2, len(self.index)), np.nan)
            for rows, mixture in self.blocks():
                mean[rows], variance[rows] = mixture.moments()
        return self._existing(mean, variance)

    def _existing(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        if self.orders is None:
            return mean, variance
        return np.where(self.orders > 1, mean, np.nan), np.where(self.orders > 2, variance, np.nan)


class Distribution(Facade[Quantities]):
    """The marginal distributions of r quantities: predictions, coefficients, contrasts or σ.

    Each is a finite mixture, so its intervals are computed, not simulated. Methods return arrays
    whose last axis runs over the quantities. A moment that does not exist is NaN, and so is
    everything about a new row that has a missing value.
    """

    @property
    def index(self) -> pd.Index:
        """The labels of the quantities."""
        return self._inner.index

    @property
    def accuracy(self) -> Accuracy:
        """How the quantiles and probabilities are obtained."""
        return self._inner.accuracy

    def __len__(self) -> int:
        return len(self.index)

    @property
    def mean(self) -> Floats:
        """The (r,) means."""
        return self._inner.moments[0].copy()

    @property
    def sd(self) -> Floats:
        """The (r,) standard deviations."""
        return np.sqrt(self._inner.moments[1])

    @within_memory
    def quantile(self, p: ArrayLike) -> Floats:
        """Return quantiles.

        Parameters
        ----------
        p : float or array
            Probabilities strictly between 0 and 1.

        Returns
        -------
        ndarray
            Of shape ``p.shape + (r,)``.
        """
        levels = _numbers(p, "p")
        if not np.all((levels > 0) & (levels < 1)):
            raise BayesregError(f"A quantile's probability must lie between 0 and 1; got {p!r}.")
        result = self._inner.quantiles(levels.ravel()) if levels.size else np.empty(0)
        return result.reshape(*levels.shape, len(self))

    def interval(self, level: float | None = None) -> tuple[Floats, Floats]:
        """Return the lower and upper ends of equal-tailed intervals.

        Parameters
        ----------
        level : float, optional
            The probability inside; by default the fit's, which is 0.95 unless it was set.
        """
        lower, upper = self.quantile(self._ends(level))
        return lower, upper

    def _ends(self, level: float | None) -> Floats:
        tail = (1 - (self._inner.level if level is None else check_level(level))) / 2
        return np.array([tail, 1 - tail])

    def cdf(self, x: ArrayLike) -> Floats:
        """Return the probability of a value no greater than ``x``.

        Parameters
        ----------
        x : float or array
            Broadcast against the r quantities: one value for all, one for each, or a grid of
            shape (m, 1).
        """
        return self._evaluate(lambda each, points: each.cdf(points), x)

    def logpdf(self, x: ArrayLike) -> Floats:
        """Return the log density, leaving out any point mass.

        Parameters
        ----------
        x : float or array
            Broadcast as in `cdf`.
        """
        return self._evaluate(lambda each, points: each.logpdf(points), x)

    @within_memory
    def _evaluate(self, method: Callable[[AnyMixture, Floats], Floats], x: ArrayLike) -> Floats:
        values = _numbers(x, "x")
        if len(self) != 1 and values.ndim and values.shape[-1] not in (1, len(self)):
            raise BayesregError(
                f"x has shape {values.shape}, but there are {len(self)} distributions. Give one "
                "value, one for each, or a grid as a column of shape (m, 1)."
            )
        shape = np.broadcast_shapes(values.shape, (len(self),))
        if 0 in shape:
            return np.empty(shape)
        points = np.broadcast_to(values, shape).reshape(-1, len(self))
        result = np.full(points.shape, np.nan)
        for rows, mixture in self._inner.blocks():
            # A few points afford every component, which keeps densities right far into the tails.
            mixture = mixture.pooled() if len(points) > _FEW_POINTS else mixture
            for part in blocks(len(points), mixture.loc.size):
                result[part, rows] = method(mixture, points[part, rows])
        return result.reshape(shape)

    @within_memory
    def sample(self, draws: int = 1, *, seed: int = SEED) -> Floats:
        """Return (draws, r) values.

        Predictions, coefficients, contrasts and group effects are drawn jointly, so that a total
        or a difference has the right spread.

        Parameters
        ----------
        draws : int
        seed : int
        """
        result = np.full((check_count("draws", draws), len(self)), np.nan)
        rng = np.random.default_rng(check_seed(seed))
        if (joint := self._inner.joint) is not None:
            result[:, self._inner.known] = joint(draws, rng)[:, self._inner.known]
            return result
        for rows, mixture in self._inner.blocks():
            result[:, rows] = mixture.sample(rng, draws)
        return result

    @within_memory
    def summary(self, level: float | None = None) -> pd.DataFrame:
        """Return a table of ``mean``, ``sd``, ``lower`` and ``upper``.

        Parameters
        ----------
        level : float, optional
            As in `interval`.
        """
        mean, variance, lower, upper = self._inner.summary(self._ends(level))
        columns = {"mean": mean, "sd": np.sqrt(variance), "lower": lower, "upper": upper}
        return pd.DataFrame(columns, index=self.index)

    def __repr__(self) -> str:
        return legible(f"Distribution, {self.accuracy}\n{self.summary()!r}")

    def _repr_html_(self) -> str:
        return self.summary().to_html(max_rows=20)


def side_by_side(each: Sequence[Distribution], index: pd.Index) -> Distribution:
    """Join the distributions of single quantities, whose mixtures may have different shapes."""
    first, parts = inner(each[0]), [inner(one) for one in each]

    def mixture(rows: Ints) -> AnyMixture:
        return parts[rows[0]].mixture(0 * rows)

    # So great a width makes the blocks one quantity each.
    known = np.arange(len(index))
    return Distribution(Quantities(index, first.accuracy, mixture, ROOMY, known, None, first.level))


def in_blocks(
    part: Callable[[Ints], Distribution], index: pd.Index, known: Bools, most: int
) -> Distribution:
    """Join the distributions that ``part`` makes on demand, of at most ``most`` rows each."""
    first = inner(part(np.arange(1)))

    def moments() -> tuple[Floats, Floats]:
        rows = (np.arange(len(index))[some] for some in blocks(len(index), 1, most))
        mean, variance = np.hstack([inner(part(some)).moments for some in rows])
        return mean, variance

    def whole(rows: Ints) -> AnyMixture:
        return inner(part(rows)).mixture(np.arange(len(rows)))

    def make(rows: Ints, size: int | None) -> Mixture:
        return cast(Thinnable, inner(part(rows)).mixture).make(np.arange(len(rows)), size)

    joined = replace(
        first,
        index=index,
        accuracy=part(np.arange(min(most, len(index)))).accuracy,  # many rows may take a shortcut
        mixture=replace(first.mixture, make=make)
        if isinstance(first.mixture, Thinnable)
        else whole,
        most=most,
        known=np.flatnonzero(known),
        exact_moments=moments if first.exact_moments or first.orders is not None else None,
        orders=None,
    )
    return Distribution(joined)


def drawn_by(
    distribution: Distribution, joint: Callable[[int, np.random.Generator], Floats]
) -> Distribution:
    """Return the same distribution, with a function that gives its joint draws."""
    return Distribution(replace(inner(distribution), joint=joint))


def only(distribution: Distribution, positions: Ints) -> Distribution:
    """Return the same distribution, computed at some positions and NaN at the others."""
    whole = inner(distribution)
    return Distribution(replace(whole, known=np.intersect1d(whole.known, positions)))


def _numbers(values: ArrayLike, name: str) -> Floats:
    try:
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise BayesregError(f"{name} must be a number or an array of numbers.") from error
