"""The pieces of a formula that compute a value, such as ``log(x)``, as small trees."""

import keyword
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from bayesreg._data.formula.contrasts import Contrast
from bayesreg._data.formula.transforms import (
    Transform,
)

Functions = Mapping[str, Callable[..., Any]]


def quote(name: str) -> str:
    """Write a column's name as a formula must."""
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


@dataclass(frozen=True)
class Node:
    """One step of a computation. ``value`` is a name, a constant or what is called."""

    kind: Literal["column", "constant", "numpy", "transform", "map", "user"]
    value: Any
    arguments: tuple["Node", ...] = ()
    keywords: Mapping[str, Any] = field(default_factory=dict)

    def walk(self) -> Iterator["Node"]:
        """Yield this step and all below it."""
        yield self
        for argument in self.arguments:
            yield from argument.walk()


@dataclass(frozen=True, eq=False)
class Expression:
    """A column, or a computation on columns.

    ``contrast`` is set by ``C(...)`` and ``offset`` by ``offset(...)``. For ``cbind(...)`` the
    value is the successes, among ``trials``. For ``censored(...)`` it is that of ``recorded``, and
    ``censoring`` holds the conditions "left" and "right" that are given.
    """

    code: str
    root: Node
    contrast: Contrast | None = None
    offset: "Expression | None" = None
    trials: "Expression | None" = None
    recorded: "Expression | None" = None
    censoring: Mapping[str, "Expression"] = field(default_factory=dict)

    @classmethod
    def column(cls, name: str) -> "Expression":
        """Return the expression that is just this column."""
        return cls(quote(name), Node("column", name))

    @cached_property
    def is_column(self) -> bool:
        """Whether it is a bare name."""
        return self.root.kind == "column" and self.code == quote(self.root.value)

    @property
    def label(self) -> str:
        """Its name in results."""
        return self.root.value if self.is_column else self.code

    @property
    def name(self) -> str:
        """Its label or, for ``C(x)``, that of x."""
        return self.root.value if self.root.kind == "column" else self.label

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The columns that it reads."""
        own = (n.value for n in self.root.walk() if n.kind == "column")
        return tuple(dict.fromkeys([*own, *(n for each in self.beside for n in each.variables)]))

    @property
    def beside(self) -> list["Expression"]:
        """What only a response has beside its value: trials, or the conditions of censoring."""
        return [self.trials] if self.trials else list(self.censoring.values())

    @cached_property
    def transforms(self) -> tuple[Transform, ...]:
        """The transforms that it calls."""
        return tuple(n.value for n in self.root.walk() if n.kind == "transform")

    @cached_property
    def lags(self) -> list["Lag"]:
        """The lagged columns that it reads."""
        return [n.keywords["lag"] for n in self.root.walk() if n.kind == "column" and n.keywords]

    @cached_property
    def width(self) -> int:
        """About how many columns its polynomials and splines make."""
        return sum(n.value.width for n in self.root.walk() if n.kind in ("transform", "map"))

    @property
    def learns(self) -> bool:
        """Whether a row's value depends on the other training rows."""
        return any(transform.learns for transform in self.transforms)

    @property
    def calls_user(self) -> bool:
        """Whether it calls a function from ``functions=``."""
        return any(node.kind == "user" for node in self.root.walk())

    @cached_property
    def takes_any_text(self) -> bool:
        """Whether the user has said what to do with text, so that none of it is suspect."""
        compares = any(
            node.kind == "constant" and isinstance(node.value, str) for node in self.root.walk()
        )
        compares = compares or any(each.takes_any_text for each in self.censoring.values())
        return self.contrast is not None or compares or self.calls_user


@dataclass(frozen=True)
class Clock:
    """The time of each row, or else its order, within the series that some columns name.

    ``code`` is its ``ar1`` term.
    """

    code: str = "ar1()"
    time: Expression | None = field(default=None, compare=False)
    series: tuple[str, ...] = ()

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns that it reads."""
        return (*(self.time.variables if self.time else ()), *self.series)

    @property
    def column(self) -> str:
        """The name under which rows hold their time as a whole number."""
        return f"the time of {self.code}"


@dataclass(frozen=True)
class Lag:
    """A column's value some ``steps`` earlier. Rows hold it under ``name``."""

    name: str
    source: str
    steps: int
    clock: Clock | None
