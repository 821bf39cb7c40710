"""The rule that turns any table into the columns of one design."""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError, suggestion, warn
from bayesreg._data import limits
from bayesreg._data.columns import Columns
from bayesreg._data.contrasts import Level
from bayesreg._data.expressions import Expression, Functions
from bayesreg._data.formula import expand
from bayesreg._data.layout import lay_out
from bayesreg._data.rows import Rows
from bayesreg._data.schema import Schema, check_identifier
from bayesreg._data.source import Data
from bayesreg._data.table import row_name
from bayesreg._data.variables import Variable
from bayesreg._display.wording import counted, listing

FIXED_TRANSFORMS = (
    "Use fixed numbers instead, as in I(x - 50), poly(x, 2, raw=True) or "
    "bs(x, knots=[2, 5], lower_bound=0, upper_bound=10)."
)


class Encoder:
    """Formulas, with the levels and transforms that they learned from the training rows.

    Attributes
    ----------
    formulas : tuple of str
    formula : str
        The first formula, as typed.
    response : str
        Such as ``log(y)``.
    response_variables, variables : tuple of str
        The columns that the response and the terms read.
    names : tuple of str
        The coefficients, with the intercept first.
    terms : tuple of str
        Without the intercept; main effects first.
    owner : (k,) int array
        The term of each coefficient, -1 for the intercept.
    candidates : (n_formulas, k) bool array
        The columns of each formula.
    weights, frequencies, offset : str or None
        Column names.
    classes : tuple or None
        The sorted labels of a response that is a class.
    """

    def __init__(
        self,
        schema: Schema,
        outcome: Variable,
        inputs: Mapping[str, Variable],
        selection: Ints | None = None,
    ) -> None:
        model = schema.model
        self.schema = schema
        self.outcome = outcome
        self.inputs = inputs
        self.selection = selection
        self.layout = lay_out(model.terms, inputs)
        if selection is not None:
            _check_selection(selection, len(self.layout.names))
            self.layout = self.layout.select(selection)
        self._active = {code: inputs[code] for term in self.layout.terms for code in term}
        self.response: str = model.response.label
        self.response_variables: tuple[str, ...] = model.response.variables
        self.variables: tuple[str, ...] = tuple(
            dict.fromkeys(name for v in self._active.values() for name in v.expression.variables)
        )
        self.names: tuple[str, ...] = self.layout.names
        self.owner: Ints = self.layout.owner
        self.candidates: Bools = self.layout.candidates
        self.has_intercept: bool = bool((self.owner < 0).any())
        self.terms: tuple[str, ...] = tuple(
            ":".join(_in_term(model.expressions[code]) for code in term)
            for term in self.layout.terms
        )
        self.formulas: tuple[str, ...] = model.formulas
        if selection is not None:
            parts = ([] if self.has_intercept else ["0"]) + [":".join(t) for t in self.layout.terms]
            self.formulas = (f"{model.response.code} ~ {' + '.join(parts) or '1'}",)
        self.formula: str = self.formulas[0]
        self.weights: str | None = schema.roles.weights
        self.frequencies: str | None = schema.roles.frequencies
        self.offset: str | None = schema.roles.offset
        self.functions: Functions = schema.functions
        self.classes: tuple[Level, ...] | None = outcome.levels
        if outcome.fields is not None:
            raise BayesregError(f"The response {self.response} must be a single column.")
        if outcome.levels is not None and not schema.labels:
            raise BayesregError(
                f"The response {self.response} is not numeric: its values are "
                f"{listing(outcome.levels)}. To predict a class, use classify."
            )

    @classmethod
    def learn(cls, schema: Schema, rows_for: Callable[[Expression], Columns], n_rows: int) -> Self:
        """Learn each expression from the training rows that ``rows_for`` gives for it."""

        def learn(expression: Expression, labels: bool = False) -> Variable:
            columns = _observations(schema, expression, rows_for(expression))
            if expression.is_column and expression.label in schema.text_columns and not labels:
                distinct = len(np.unique(columns.values[expression.label].codes))
                check_identifier(schema, expression, distinct, n_rows)
            return Variable.learn(expression, columns, schema.functions, labels=labels)

        outcome = learn(schema.model.response, schema.labels)
        return cls(schema, outcome, {c: learn(e) for c, e in schema.model.expressions.items()})

    def select(self, columns: Ints) -> Self:
        """Return the encoder of the submodel with some of these columns."""
        columns = np.asarray(columns, dtype=np.intp)
        _check_selection(columns, len(self.names))
        chosen = columns if self.selection is None else self.selection[columns]
        return type(self)(self.schema, self.outcome, self.inputs, chosen)

    def relearned(self, columns: Columns) -> Self:
        """Return the same columns, with transforms learned from other rows and levels kept."""
        if not self.learned:
            return self

        def again(variable: Variable) -> Variable:
            expression = variable.expression
            if expression.label not in self.learned:
                return variable
            rows = _observations(self.schema, expression, columns)
            return replace(variable, states=Variable.learn(expression, rows, self.functions).states)

        inputs = {code: again(variable) for code, variable in self.inputs.items()}
        return type(self)(self.schema, again(self.outcome), inputs, self.selection)

    @cached_property
    def parents(self) -> tuple[tuple[int, ...], ...]:
        """For each term, the others whose variables are a proper subset of its own."""
        position = {frozenset(term): j for j, term in enumerate(self.layout.terms)}
        return tuple(
            tuple(
                sorted(
                    position[key]
                    for size in range(1, len(term))
                    for key in map(frozenset, itertools.combinations(term, size))
                    if key in position
                )
            )
            for term in self.layout.terms
        )

    @property
    def factors(self) -> dict[str, tuple[Level, ...]]:
        """The levels of each factor, under its column's name where it is just a column."""
        found: dict[str, tuple[Level, ...]] = {}
        for variable in self._active.values():
            if variable.levels is not None:
                root, label = variable.expression.root, variable.expression.label
                found.setdefault(root.value if root.kind == "column" else label, variable.levels)
        return found

    @cached_property
    def learned(self) -> list[str]:
        """The expressions whose value for a row depends on the other training rows."""
        variables = [self.outcome, *self._active.values()]
        return [v.expression.label for v in variables if v.expression.learns]

    def term_index(self, name: str) -> int:
        """Return a term's position, however it is spaced, quoted or ordered."""
        if name in self.terms:
            return self.terms.index(name)
        keys = [_loose(term) for term in self.terms]
        if keys.count(_loose(str(name))) == 1:
            return keys.index(_loose(str(name)))
        try:
            (found,) = expand([f"`~` ~ 0 + {name}"], [], self.functions, quiet=True).terms[0]
            return [set(term) for term in self.layout.terms].index(set(found))
        except (BayesregError, ValueError):
            raise BayesregError(
                f"The formula has no term {name!r}. {suggestion(name, self.terms)}"
            ) from None

    def rows(self, columns: Columns, *, response: bool = True, packed: bool = False) -> Rows:
        """Encode complete rows. If ``packed``, ``x`` holds only what `unpack` needs."""
        n = len(columns)
        limits.check_cells(n, sum(v.expression.width for v in self._active.values()))
        x, y = np.empty((0, len(self.names))), np.empty(0)
        if n:
            values = {c: v.evaluate(columns, self.functions) for c, v in self._active.items()}
            x = np.column_stack([np.ones(n), *values.values()]) if packed else self._fill(values, n)
            if response:
                y = np.array(self.outcome.evaluate(columns, self.functions), dtype=float)
        offset, weights, frequencies = (
            np.array(columns.values[name]) if name is not None and name in columns.values else None
            for name in (self.offset, self.weights, self.frequencies)
        )
        return Rows(
            x,
            y if response else None,
            offset,
            weights,
            frequencies,
            columns.index,
            np.ones(n, bool),
        )

    def _fill(self, values: Mapping[str, Floats | Ints], n: int) -> Floats:
        x = self.layout.fill(values, n)
        for j in np.flatnonzero([len(recipe) > 1 for recipe in self.layout.recipes]):
            if not np.isfinite(x[:, j]).all():
                raise BayesregError(f"{self.names[j]} overflows. Rescale its columns.")
        return x

    def unpack(self, packed: Floats) -> Floats:
        """Return the design matrix of some packed rows."""
        known = ~np.isnan(packed[:, 0])
        if not known.all():
            x = np.full((len(packed), len(self.names)), np.nan)
            x[known] = self.unpack(packed[known]) if known.any() else 0.0
            return x
        values, start = dict[str, Floats | Ints](), 1
        for code, variable in self._active.items():
            stop = start + len(variable.fields or [code])
            part, start = packed[:, start:stop] if variable.fields else packed[:, start], stop
            values[code] = part if variable.levels is None else part.astype(np.intp)
        return self._fill(values, len(packed))

    def encode(self, new: Data, *, response: bool = False, packed: bool = False) -> Rows:
        """Encode new rows, one for each row given. An incomplete row is NaN, with a warning."""
        table = self.schema.load_new(new)
        frame = table.frame
        if not len(frame):
            raise BayesregError("The new data has no rows.")
        names = [*self.variables, *(self.response_variables if response else ())]
        if self.offset is not None:
            if self.offset not in frame:
                raise BayesregError(f"The new data needs the offset column {self.offset!r}.")
            names.append(self.offset)
        optional = (self.weights, self.frequencies if response else None)
        names += [name for name in optional if name is not None and name in frame]
        columns, complete, gaps = self.schema.read(table, names)
        rows = self.rows(columns, response=response, packed=packed)
        if self.weights is not None and rows.weights is None:
            warn(
                f"The new data has no column {self.weights!r}, so each new row gets precision "
                "weight 1. Add the column if new observations are more or less precise than that."
            )
        if not gaps:
            return rows
        warn(
            f"{counted(int((~complete).sum()), 'new row')} with a missing value in {listing(gaps)} "
            f"will have no result; the first is "
            f"{row_name(frame.index, int(np.argmin(complete)), table.from_file)}."
        )

        def spread(values: Floats, fill: float) -> Floats:
            full = np.full((len(complete), *values.shape[1:]), fill)
            full[complete] = values
            return full

        fills = {"x": np.nan, "y": np.nan, "offset": np.nan, "weights": 1.0, "frequencies": 1.0}
        arrays = {
            name: spread(values, fill)
            for name, fill in fills.items()
            if (values := getattr(rows, name)) is not None
        }
        return replace(rows, index=frame.index, complete=complete, **arrays)


def _in_term(expression: Expression) -> str:
    return expression.code if ":" in expression.label else expression.label


def _loose(term: str) -> list[str]:
    return sorted(re.sub(r"[\s`]", "", term).split(":"))


def _check_selection(columns: Ints, count: int) -> None:
    inside = columns.ndim == 1 and ((columns >= 0) & (columns < count)).all()
    if not inside or (np.diff(columns) <= 0).any():
        raise BayesregError(f"A submodel's columns must be ascending positions below {count}.")


def _observations(schema: Schema, expression: Expression, columns: Columns) -> Columns:
    """Repeat rows by their frequencies, so that a mean or a knot is that of the observations."""
    if not expression.learns or schema.roles.frequencies is None:
        return columns
    frequencies = columns.values[schema.roles.frequencies]
    check_learnable([expression], int(frequencies.sum()))
    positions = np.repeat(np.arange(len(columns)), frequencies.astype(np.intp))
    return columns.select(expression.variables).take(positions)


def check_learnable(expressions: Sequence[Expression], observations: int) -> None:
    """Refuse transforms that would have to gather too many observations."""
    width = sum(len(e.variables) + e.width for e in expressions)
    if observations * width > limits.LEARNING_VALUES:
        raise BayesregError(
            f"{listing(e.label for e in expressions)} must learn from all observations at once, "
            f"and {limits.LEARNING_VALUES // width:,} is the limit for that. {FIXED_TRANSFORMS}"
        )
