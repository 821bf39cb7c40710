"""Rows as numbers."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._data import limits

_ARRAYS = "x y offset weights frequencies complete trials places censoring"


@dataclass(frozen=True, eq=False)
class Rows:
    """Encoded rows. The arrays are read-only.

    Attributes
    ----------
    x : (n, k) array
        The design matrix, with its column of ones if it has one.
    y : (n,) array or None
        The response, with the offset still in it.
    offset, weights, frequencies : (n,) array or None
    index : pandas.Index
    complete : (n,) bool array
        False for a new row with a missing value. Such a row is NaN in ``x``, ``y`` and ``offset``.
    trials : (n,) array or None
        Of a binomial response that is written with ``cbind``. ``y`` is then the successes.
    places : (n, columns) array or None
        The rows' groups, controls and times, which the encoder's ``dependence`` reads.
    censoring : (n,) array or None
        -1 where the true response is at most ``y``, 1 where it is at least ``y``, and otherwise 0.
    """

    x: Floats
    y: Floats | None
    offset: Floats | None
    weights: Floats | None
    frequencies: Floats | None
    index: pd.Index
    complete: Bools
    trials: Floats | None = None
    places: Floats | None = None
    censoring: Floats | None = None

    def __post_init__(self) -> None:
        for name, array in self._arrays().items():
            view = array.view()
            view.flags.writeable = False
            object.__setattr__(self, name, view)

    def _arrays(self) -> dict[str, Any]:
        return {
            name: array for name in _ARRAYS.split() if (array := getattr(self, name)) is not None
        }

    def __len__(self) -> int:
        return len(self.x)

    @property
    def target(self) -> Floats:
        """The response less the offset."""
        if self.y is None:
            raise BayesregError("These rows have no response.")
        return self.y if self.offset is None else self.y - self.offset

    @property
    def precision(self) -> Floats:
        """The precision weights, or ones."""
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def counts(self) -> Floats:
        """How many observations each row stands for."""
        return np.ones(len(self)) if self.frequencies is None else self.frequencies

    @property
    def codes(self) -> Ints:
        """The position of each row's class."""
        return np.asarray(self.y).astype(np.intp)

    def take(self, positions: Any) -> Self:
        """Return the rows at some positions, or where a mask is true."""
        arrays = {name: array[positions] for name, array in self._arrays().items()}
        return replace(self, index=self.index[positions], **arrays)

    def observations(self) -> Ints:
        """Return the row of each observation: a row appears as often as its frequency."""
        if self.frequencies is None:
            return np.arange(len(self))
        total = int(self.frequencies.sum())
        if total * self.x.shape[1] > max(limits.REPEATED_CELLS, self.x.size):
            raise BayesregError(
                f"This needs a row for each of the {total:,} observations that the frequencies "
                f"stand for, which is past the limit of {limits.REPEATED_CELLS:,} values."
            )
        return np.repeat(np.arange(len(self)), self.frequencies.astype(np.intp))

    def repeated(self) -> Self:
        """Return each row as often as its frequency."""
        if self.frequencies is None:
            return self
        return replace(self.take(self.observations()), frequencies=None)
