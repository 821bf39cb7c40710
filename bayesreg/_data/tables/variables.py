"""Evaluating an expression on rows, and what it remembers from the training rows."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError, suggestion
from bayesreg._data import limits
from bayesreg._data.formula.contrasts import Contrast, Level, as_levels, locate
from bayesreg._data.formula.expressions import Expression, Functions, Node
from bayesreg._data.formula.transforms import Basis, State
from bayesreg._data.tables.columns import Columns, as_factor
from bayesreg._display.wording import shorten


def _is_text(value: Any) -> bool:
    return isinstance(value, str | pd.Categorical) or np.asarray(value).dtype.kind in "OUT"


@dataclass
class _Evaluation:
    expression: Expression
    columns: Columns
    functions: Functions
    states: dict[str, State]

    def run(self) -> Any:
        if self.expression.root.kind == "column":
            return self.columns.values[self.expression.root.value]
        try:
            with np.errstate(all="ignore"):
                return self.finite(self.step(self.expression.root))
        except BayesregError:
            raise
        except Exception as error:  # from formulaic's transforms or the user's function
            raise BayesregError(
                f"Cannot compute {shorten(self.expression.code)}: {error}"
            ) from error

    def step(self, node: Node) -> Any:
        if node.kind == "column":
            return self.columns.values[node.value]
        if node.kind == "constant":
            return node.value
        values = [self.step(argument) for argument in node.arguments]
        if any(isinstance(value, Basis) for value in values):
            raise ValueError("a polynomial or spline has several columns, so it must be outermost.")
        if node.kind == "user":
            return self.call(node, values)
        if node.kind in ("transform", "map"):
            n = len(self.columns)
            limits.check_cells(n, node.value.width)
            inputs = [
                self.finite(np.broadcast_to(self.number(*pair), n))
                for pair in zip(node.arguments, values, strict=True)
            ]
            if node.kind == "map":
                return node.value.apply(*inputs)
            return node.value.apply(*inputs, self.states.setdefault(node.value.text, {}))
        if node.value in ("equal", "not_equal") and any(map(_is_text, values)):
            return self.compare_text(values) == (node.value == "equal")
        if node.value == "where" and all(map(_is_text, values[1:])):
            test = self.defined(self.number(node.arguments[0], values[0]))
            return np.where(test, *(np.asarray(value, dtype=object) for value in values[1:]))
        numbers = [self.number(*pair) for pair in zip(node.arguments, values, strict=True)]
        result = getattr(np, node.value)(*numbers)
        # A comparison would turn an undefined value into an ordinary False.
        tested = numbers if result.dtype == bool else numbers[:1] if node.value == "where" else []
        for number in tested:
            self.defined(number)
        return result

    def compare_text(self, values: list[Any]) -> Any:
        constant, other = sorted(values, key=np.ndim)
        if not _is_text(other):
            raise ValueError("it compares numbers with text.")
        if np.ndim(constant) or not np.ndim(other):
            return np.asarray(constant, dtype=object) == np.asarray(other, dtype=object)
        factor = as_factor(other)
        return np.equal(locate(list(factor.categories), as_levels([constant])), 0)[factor.codes]

    def call(self, node: Node, values: list[Any]) -> Any:
        # Copies, so that a function that works in place cannot alter the data.
        arguments = [np.array(value) if np.ndim(value) else _plain(value) for value in values]
        result = self.functions[node.value](*arguments, **node.keywords)
        if not isinstance(getattr(result, "dtype", None), pd.CategoricalDtype):
            result = np.asarray(result)
        if result.ndim not in (1, 2) or len(result) != len(self.columns):
            raise ValueError(f"{node.value}() must return one value for each row.")
        if result.ndim == 2:
            return Basis(result.astype(float), tuple(map(str, range(result.shape[1]))))
        if result.dtype.kind in "fiu":
            return result.astype(float)
        return result if result.dtype == bool else as_factor(result)

    def number(self, node: Node, value: Any) -> Floats:
        if _is_text(value):
            what = f"column {node.value!r}" if node.kind == "column" else "part of it"
            raise ValueError(f"{what} holds text, not numbers.")
        return np.asarray(value, dtype=float)

    def defined(self, value: Floats) -> Floats:
        self.finite(np.where(np.isnan(value), value, 0.0))
        return value

    def finite(self, value: Any) -> Any:
        numbers = value.values if isinstance(value, Basis) else value
        if _is_text(numbers) or np.isfinite(numbers).all():
            return value
        position = int(np.argwhere(~np.isfinite(np.atleast_1d(numbers)))[0, 0])
        inputs = ", ".join(
            f"{name} is {self.columns.values[name][position]}"
            for name in self.expression.variables[:4]
        )
        raise BayesregError(
            f"{shorten(self.expression.code)} is not a finite number in "
            f"{self.columns.row(position)}, where {inputs}. Change the term or remove the row."
        )


def values_of(expression: Expression, columns: Columns, functions: Functions) -> Any:
    """Return an expression's values as they come: numbers, flags, text or a basis."""
    return _Evaluation(expression, columns, functions, {}).run()


def _plain(constant: Any) -> Any:
    return as_levels([constant])[0]


@dataclass(frozen=True, eq=False)
class Variable:
    """An expression with all that it needs to give new rows the same columns.

    A factor has ``levels``; a polynomial or spline has ``fields``, which name its columns.
    """

    expression: Expression
    levels: tuple[Level, ...] | None = None
    fields: tuple[str, ...] | None = None
    states: dict[str, State] = field(default_factory=dict)

    @classmethod
    def learn(
        cls,
        expression: Expression,
        columns: Columns,
        functions: Functions,
        *,
        classes: bool = False,
    ) -> Self:
        """Find the levels and the transforms' state. With ``classes``, any values are levels."""
        states: dict[str, State] = {}
        value = _Evaluation(expression, columns, functions, states).run()
        if expression.root.kind != "column" and expression.calls_user:
            _check_row_by_row(value, _Evaluation(expression, columns, functions, states))
        wants_levels = classes or expression.contrast is not None
        if isinstance(value, Basis):
            if wants_levels or not value.fields:
                raise BayesregError(f"{expression.label} cannot be used: it is not one column.")
            return cls(expression, None, value.fields, states)
        if not wants_levels and not _is_text(value):
            return cls(expression, None, None, states)
        if not _is_text(value) and np.abs(value, dtype=float).max() >= 2**53:
            raise BayesregError(
                f"{expression.label} has codes too long to tell apart as numbers. Make them text."
            )
        factor = as_factor(value).remove_unused_categories()
        levels = as_levels(list(factor.categories))
        if expression.contrast and expression.contrast.levels:
            levels = expression.contrast.levels
        elif classes:
            levels = tuple(sorted(levels))
        _check_levels(expression, len(levels))
        return cls(expression, levels, None, states)

    @property
    def spans_intercept(self) -> bool:
        """Whether its first column is redundant beside an intercept."""
        root = self.expression.root
        return self.levels is not None or (
            root.kind in ("transform", "map") and root.value.spans_intercept
        )

    def width(self, reduced: bool) -> int:
        """Return the number of its columns."""
        return max(1, len(self.levels or self.fields or ()) - reduced)

    def coding(self, reduced: bool) -> tuple[list[str], Floats | None]:
        """Return its columns' names and, for a factor, their values at each level."""
        label = self.expression.label
        if self.levels is not None:
            return (self.expression.contrast or Contrast()).coding(label, self.levels, reduced)
        if self.fields is None:
            return [label], None
        return [f"{label}[{name}]" for name in self.fields[-self.width(reduced) :]], None

    def evaluate(self, columns: Columns, functions: Functions) -> Floats | Ints:
        """Return a column, the matrix of a basis, or a factor's codes."""
        value = _Evaluation(self.expression, columns, functions, self.states).run()
        fields = value.fields if isinstance(value, Basis) else None
        if fields != self.fields or (self.levels is None and fields is None and _is_text(value)):
            raise BayesregError(f"{self.expression.label} no longer gives the columns it gave.")
        if self.levels is None:
            return value.values if fields else np.asarray(value, dtype=float)
        factor = value if isinstance(value, pd.Categorical) else as_factor(value)
        lookup = np.array([*locate(list(factor.categories), self.levels), -1])
        codes = lookup[factor.codes]
        if codes.min() < 0:
            position = int(np.argmin(codes))
            level = factor[position]
            raise BayesregError(
                f"{self.expression.label} has the level {level!r} in {columns.row(position)}, "
                f"which is not among the levels that the model was built with. "
                + suggestion(str(level), map(str, self.levels))
            )
        return codes


def representatives(expression: Expression, columns: Columns, functions: Functions) -> Columns:
    """Return a few rows that teach as much as all, if the expression learns only levels."""
    positions = np.arange(min(len(columns), 64))
    value = _Evaluation(expression, columns, functions, {}).run()
    if not isinstance(value, Basis) and (expression.contrast or _is_text(value)):
        firsts = np.unique(as_factor(value).codes, return_index=True)[1]
        _check_levels(expression, len(firsts))
        positions = np.union1d(positions, firsts)
    return columns.take(positions)


def _check_levels(expression: Expression, count: int) -> None:
    if count > limits.LEVELS:
        raise BayesregError(
            f"{expression.label} has more than {limits.LEVELS:,} different values, the limit for "
            f"a factor. If it is an identifier, leave it out with '- {expression.code}'."
        )


def _check_row_by_row(whole: Any, evaluation: _Evaluation) -> None:
    """Refuse a function like ``x - x.mean()``, which would give new rows another meaning."""
    columns = evaluation.columns
    expected = np.asarray(whole.values if isinstance(whole, Basis) else whole)
    for part in (slice(0, 1), slice(len(columns) // 2, None)):
        evaluation.columns = columns.take(part)
        try:
            value = evaluation.run()
            found = np.asarray(value.values if isinstance(value, Basis) else value)
            same = found.shape == expected[part].shape and (
                np.allclose(found, expected[part], rtol=1e-9, atol=1e-12 * abs(expected).max())
                if expected.dtype == found.dtype == float
                else np.array_equal(found, expected[part])
            )
        except BayesregError:
            same = False
        if not same:
            raise BayesregError(
                f"{evaluation.expression.label} gives a row a value that depends on the other "
                "rows, so new rows could not be treated alike. Use center(), scale() or a "
                "function of one row, or compute the column first."
            )
