"""Combinations of levels that no row has, and what they leave undetermined."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import null_space

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._data.design.layout import Layout
from bayesreg._data.formula.expressions import Functions
from bayesreg._data.tables.columns import Columns
from bayesreg._data.tables.variables import Variable
from bayesreg._display.wording import listing

# For factors that some term crosses, a table with an axis for each: true where a cell has no row.
# A table without such a cell is left out.
Empty = Mapping[tuple[str, ...], Bools]

# These matrices hold contrasts and never data, so what is not zero is far from it.
_ZERO = 1e-8


def find_empty(
    layout: Layout, variables: Mapping[str, Variable], columns: Columns, functions: Functions
) -> Empty:
    """Return the cells that these rows leave empty."""
    crossed = (tuple(sorted(c for c in term if variables[c].levels)) for term in layout.terms)
    tables = [factors for factors in dict.fromkeys(crossed) if len(factors) > 1]
    codes = {c: variables[c].evaluate(columns, functions) for c in set().union(*tables)}
    found = {}
    for factors in tables:
        found[factors] = np.ones([len(variables[c].levels or ()) for c in factors], bool)
        found[factors][tuple(codes[c].astype(np.intp) for c in factors)] = False
    return {factors: table for factors, table in found.items() if table.any()}


def empty_in_both(one: Empty, other: Empty) -> Empty:
    """Return the cells that two sets of rows together leave empty."""
    both = {factors: one[factors] & other[factors] for factors in one if factors in other}
    return {factors: table for factors, table in both.items() if table.any()}


@dataclass(frozen=True, eq=False)
class _Grid:
    """Some columns' values in every cell of a table, apart from numbers that multiply them all."""

    factors: tuple[str, ...]
    empty: Bools
    columns: Ints
    values: Floats

    def null(self, model: Bools) -> Floats:
        """Return the combinations of a model's columns that are zero in every cell with a row."""
        inside = model[self.columns]
        found = null_space(self.values[~self.empty.ravel()][:, inside], rcond=_ZERO / 100)
        basis = np.zeros((len(model), found.shape[1]))
        basis[self.columns[inside]] = found
        return basis


class Gaps:
    """What empty cells do to a layout. A model is a row of booleans, one for each column."""

    def __init__(self, layout: Layout, variables: Mapping[str, Variable], empty: Empty) -> None:
        self._layout, self._variables = layout, variables
        self._grids = [grid for table in empty.items() for grid in self._grids_of(*table)]
        self._involved = np.flatnonzero(self.null(np.ones(len(layout.names), bool)).any(axis=1))
        self._redundant: dict[bytes, Ints] = {}

    def _grids_of(self, factors: tuple[str, ...], empty: Bools) -> Iterator[_Grid]:
        layout = self._layout
        used = {code for term in layout.terms for code in term}
        empty = empty.all(axis=tuple(i for i, code in enumerate(factors) if code not in used))
        factors = tuple(code for code in factors if code in used)
        if not empty.any():
            return
        codes = dict(zip(factors, np.indices(empty.shape).reshape(len(factors), -1), strict=True))
        alike = defaultdict(list)
        for j, recipe in enumerate(layout.recipes):
            others = [part for part in recipe if part[0] not in codes]
            if not any(self._variables[code].levels for code, _, _ in others):
                alike[frozenset((code, reduced + i) for code, reduced, i in others)].append(j)
        for columns in alike.values():
            if len(columns) > 1:
                values = np.column_stack([layout.column(j, codes, empty.size) for j in columns])
                yield _Grid(factors, empty, np.array(columns), values)

    def null(self, model: Bools) -> Floats:
        """Return, as columns, the changes to a model's coefficients that no row would notice."""
        basis = np.hstack([np.zeros((len(model), 0)), *(grid.null(model) for grid in self._grids)])
        return np.where(np.abs(basis) > _ZERO / 1000, basis, 0.0)

    def narrow(self, models: Bools) -> Bools:
        """Take from each model the columns that its earlier ones make redundant."""
        if not len(self._involved):
            return models
        models = models.copy()
        for model in models:
            key = model[self._involved].tobytes()
            if key not in self._redundant:
                self._redundant[key] = _last_independent(self.null(model))
            model[self._redundant[key]] = False
        return models

    @cached_property
    def undetermined(self) -> Floats:
        """As `null`, for any of the formulas. An estimable contrast is orthogonal to these."""
        return np.hstack([self.null(model) for model in self._layout.candidates])

    def estimable(self, contrasts: Floats) -> Bools:
        """Return whether the rows determine each combination of the layout's coefficients."""
        basis = self.undetermined
        return np.all(np.abs(contrasts @ basis) <= _ZERO * np.abs(contrasts) @ np.abs(basis), 1)

    @cached_property
    def unknown(self) -> Empty:
        """The empty cells for which some formula has no prediction."""
        found: dict[tuple[str, ...], Bools] = {}
        for grid in self._grids:
            for model in self._layout.candidates:
                moved = np.abs(grid.values @ grid.null(model)[grid.columns]) > _ZERO
                if moved.any():
                    cells = moved.any(axis=1).reshape(grid.empty.shape)
                    found[grid.factors] = cells | found.get(grid.factors, False)
        return found

    def describe(self) -> str:
        """Name the unknown cells."""
        names = []
        for factors, table in self.unknown.items():
            variables = [self._variables[code] for code in factors]
            for cell in np.argwhere(table):
                levels = zip(variables, cell, strict=True)
                parts = (f"{v.expression.label} = {(v.levels or ())[i]}" for v, i in levels)
                names.append(f"({', '.join(parts)})")
        return f"the empty cell{'s' if len(names) > 1 else ''} {listing(names)}"

    def completion(self, kept: Bools) -> Floats:
        """Return B such that, on the rows, the kept columns times B are all the columns."""
        basis = self.null(np.ones_like(kept))
        matrix = np.eye(len(kept))[kept]
        matrix[:, ~kept] = -basis[kept] @ np.linalg.pinv(basis[~kept], rcond=_ZERO)
        return np.where(np.abs(matrix) > _ZERO / 1000, matrix, 0.0)


def _last_independent(rows: Floats) -> Ints:
    """Return the positions of the rows that are independent of all those after them."""
    chosen: list[int] = []
    basis = np.zeros((rows.shape[1], rows.shape[1]))
    for j in np.flatnonzero(rows.any(axis=1))[::-1]:
        known = basis[: len(chosen)]
        rest = rows[j] - known @ rows[j] @ known
        rest -= known @ rest @ known
        if (length := np.linalg.norm(rest)) > _ZERO:
            basis[len(chosen)] = rest / length
            chosen.append(j)
    return np.array(chosen, np.intp)
