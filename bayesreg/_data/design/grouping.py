"""The levels of a group term, a control or a series, and which one each row has."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Ints
from bayesreg._core.errors import BayesregError
from bayesreg._data.formula.contrasts import as_levels, locate
from bayesreg._data.formula.expressions import Expression, Functions
from bayesreg._data.tables.columns import Columns, as_factor
from bayesreg._data.tables.variables import values_of


def _coded(values: Any) -> tuple[Ints, tuple[Any, ...]]:
    """Return each row's position among the values that occur, and those, in order."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "fb":
        codes, distinct = pd.factorize(values, sort=True)
        return codes, as_levels(distinct.tolist())
    factor = as_factor(values).remove_unused_categories()
    return factor.codes.astype(np.intp), tuple(factor.categories)


@dataclass(frozen=True, eq=False)
class Grouping:
    """The combinations of some factors' levels that the fitted rows have. There may be any number.

    With no factors there is one.
    """

    factors: tuple[Expression, ...]
    levels: tuple[tuple[Any, ...], ...]
    cells: Ints  # (count, factors) positions among the levels

    @classmethod
    def learn(cls, factors: Sequence[Expression], columns: Columns, functions: Functions) -> Self:
        """Find the combinations."""
        coded = [_coded(values_of(factor, columns, functions)) for factor in factors]
        for factor, (_, levels) in zip(factors, coded, strict=True):
            if isinstance(levels[-1], int | float) and max(-levels[0], levels[-1]) >= 2**53:
                raise BayesregError(
                    f"{factor.label} has codes too long to tell apart as numbers. Make them text."
                )
        cells = np.arange(len(coded[0][1]))[:, None] if coded else np.zeros((1, 0), np.intp)
        if len(coded) > 1:
            found = pd.MultiIndex.from_arrays([codes for codes, _ in coded]).unique().sort_values()
            cells = found.to_frame().to_numpy()
        return cls(tuple(factors), tuple(levels for _, levels in coded), cells)

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def name(self) -> str:
        """The factors, as results name them."""
        return ":".join(factor.name for factor in self.factors)

    @property
    def key(self) -> str:
        """Text that is the same for groupings that give the same codes."""
        return self.name or "the numeric controls"

    @cached_property
    def index(self) -> pd.Index:
        """The name of each combination."""
        parts = [np.array(own, object)[self.cells[:, j]] for j, own in enumerate(self.levels)]
        labels = [":".join(map(str, row)) for row in zip(*parts, strict=True)]
        return pd.Index(parts[0].tolist() if len(parts) == 1 else labels or [""], name=self.name)

    def codes(self, columns: Columns, functions: Functions) -> Ints:
        """Return each row's combination. A new one has a negative code of its own.

        If a column is absent, the rows that agree in the others share one.
        """
        fitted = self._fitted(columns, functions)
        if not (new := fitted < 0).any():
            return fitted
        present = [f for f in self.factors if columns.values.keys() >= set(f.variables)]
        if present:
            own = np.column_stack([_coded(values_of(f, columns, functions))[0] for f in present])
            fitted[new] = -1 - np.unique(own[new], axis=0, return_inverse=True)[1]
        return fitted

    def _fitted(self, columns: Columns, functions: Functions) -> Ints:
        """Return each row's combination, or -1."""
        found = []
        for factor, levels in zip(self.factors, self.levels, strict=True):
            if not columns.values.keys() >= set(factor.variables):
                return np.full(len(columns), -1)
            codes, own = _coded(values_of(factor, columns, functions))
            found.append(codes if own == levels else np.array(locate(own, levels))[codes])
        if len(found) < 2:
            return found[0] if found else np.zeros(len(columns), np.intp)
        return pd.MultiIndex.from_arrays(self.cells.T).get_indexer(pd.MultiIndex.from_arrays(found))
