"""Weights, frequencies and offsets: each is a column, or is computed from columns."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from bayesreg._core.errors import BayesregError
from bayesreg._data import limits
from bayesreg._data.formula.compiler import Aliases, check_conditions, compile_expression
from bayesreg._data.formula.expressions import Expression, Functions, Node
from bayesreg._data.readers.table import respellings
from bayesreg._data.tables.columns import Columns, require
from bayesreg._data.tables.variables import Variable
from bayesreg._display.wording import shorten


@dataclass(frozen=True)
class Roles:
    """The options that name what is not a predictor, as they were given."""

    weights: str | None = None
    frequencies: str | None = None
    offset: str | None = None

    def __post_init__(self) -> None:
        for role, name in vars(self).items():
            if not isinstance(name, str | None):
                raise BayesregError(
                    f"{role} must be the name of a column, or an expression as text; got "
                    f"{type(name).__name__}. Add the values to the data as a column."
                )

    @property
    def columns(self) -> list[str]:
        """The names that are given."""
        return [name for name in vars(self).values() if name is not None]

    def check(self, columns: Columns) -> None:
        """Refuse weights and frequencies that cannot be."""
        if self.weights is not None and self.weights in columns.values:
            positive = columns.values[self.weights] > 0
            require(columns, self.weights, positive, "positive, as precision weights")
        if self.frequencies is not None and self.frequencies in columns.values:
            counts = columns.values[self.frequencies]
            whole = (counts >= 0) & (counts == np.round(counts)) & (counts <= 1e12)
            wanted = "whole numbers from 0 to 10^12, as frequencies. For precisions, use weights"
            require(columns, self.frequencies, whole, wanted)


@dataclass(frozen=True, eq=False)
class Computed:
    """The columns that are computed as rows are read, and are then like any others.

    ``offset`` names the column of the whole offset, with the formula's ``offset()`` terms in it.
    """

    expressions: Mapping[str, Expression] = field(default_factory=dict)
    offset: str | None = None

    @classmethod
    def of(cls, roles: Roles, present: Collection[str], functions: Functions) -> Self:
        """Take for an expression each role that is not among the ``present`` columns."""
        known = {*present, *respellings(present, roles.columns).values()}
        found = {t: _compile(t, functions) for t in roles.columns if t not in known}
        return cls({text: e for text, e in found.items() if e is not None}, roles.offset)

    def with_offsets(self, terms: tuple[Expression, ...]) -> Self:
        """Add a formula's offsets to that of the option."""
        parts, expressions = list(terms), dict(self.expressions)
        if terms and self.offset is not None:
            parts.append(expressions.pop(self.offset, Expression.column(self.offset)))
        if not parts:
            return self
        if len({part.code for part in parts}) < len(parts):
            raise BayesregError(
                f"The offset {parts[-1].label} is given both in the formula and as an option, so "
                "it would count twice. Give it once."
            )
        total = parts[0]
        for part in parts[1:]:
            root = Node("numpy", "add", (total.root, part.root))
            total = Expression(f"{total.code} + {part.code}", root)
        if (total.root.kind, total.root.value) != ("column", total.label):  # a lag is a column too
            expressions[total.label] = total
        return type(self)(expressions, total.label)

    def names(self, roles: Roles) -> list[str]:
        """Return the names under which rows hold their weights, frequencies and offset."""
        return [n for n in (roles.weights, roles.frequencies, self.offset) if n is not None]

    def sources(self, names: Collection[str]) -> list[str]:
        """Return the table's columns that are needed for some columns."""
        each = (self.expressions[n].variables if n in self.expressions else [n] for n in names)
        return list(dict.fromkeys(name for needed in each for name in needed))

    def available(self, names: Collection[str | None], present: Collection[str]) -> list[str]:
        """Return those of some columns that a table can give."""
        return [n for n in names if n is not None and set(self.sources([n])) <= set(present)]

    def added(self, columns: Columns, names: Collection[str], functions: Functions) -> Columns:
        """Return the columns, with those of ``names`` that are computed."""
        values = dict(columns.values)
        for name in (name for name in self.expressions if name in names):
            values[name] = numbers(self.expressions[name], columns, functions)
        return replace(columns, values=values)


def numbers(expression: Expression, columns: Columns, functions: Functions) -> np.ndarray:
    """Return the values of an expression that must give each row a number by itself."""
    if not len(columns):
        return np.empty(0)
    variable = Variable.learn(expression, columns, functions)
    if expression.learns or variable.levels or variable.fields:
        raise BayesregError(
            f"{shorten(expression.label)} must give each row one number, from that row alone. "
            "Compute it first, and add it to the data as a column."
        )
    return np.full(len(columns), variable.evaluate(columns, functions), float)


def _compile(text: str, functions: Functions) -> Expression | None:
    """Return None for what can only be a column's name."""
    if len(text) > limits.FORMULA_LENGTH:
        return None
    aliases = Aliases(text)
    try:
        check_conditions(aliases.text, aliases)
        found = compile_expression(aliases.text, aliases, functions)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return None if found.is_column and found.label == text else found
