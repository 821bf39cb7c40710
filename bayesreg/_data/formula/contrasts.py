"""The levels of a factor, and the columns that stand for them."""

import contextlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from formulaic.transforms import contrasts

from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError, suggestion

Level = str | int | float | bool

_KINDS = {
    "treatment": contrasts.TreatmentContrasts,
    "SAS": contrasts.SASContrasts,
    "sum": contrasts.SumContrasts,
    "helmert": contrasts.HelmertContrasts,
    "diff": contrasts.DiffContrasts,
    "poly": contrasts.PolyContrasts,
}
_NAMES = {f"contr.{kind}": kind for kind in _KINDS} | {
    kind.title(): kind for kind in _KINDS if kind != "SAS"
}
# Beyond this the three-term recurrence no longer gives orthogonal columns.
_POLY_LEVELS = 25


def is_level(value: object) -> bool:
    """Return whether a value can be a level, in a formula and in JSON."""
    return isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))


def as_levels(values: Sequence[Any]) -> tuple[Level, ...]:
    """Return distinct values as plain ones. Whole numbers read the same however they are stored."""
    plain = [value.item() if isinstance(value, np.number | np.bool_) else value for value in values]
    if all(isinstance(v, float) and v.is_integer() and abs(v) < 1e18 for v in plain):
        return tuple(map(int, plain))
    return tuple(value if is_level(value) else str(value) for value in plain)


def _meaning(value: Level) -> Level:
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            return int(value) if value.isdecimal() else float(value)
        return {"true": 1, "false": 0}.get(value.lower(), value.strip())
    return value


def plain_label(text: str) -> str:
    """Return a label without the .0 that a program adds to a whole number."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", text.strip())


def _same_text(text: str, level: Level) -> bool:
    return not isinstance(level, str) or plain_label(text) == plain_label(level)


def locate(values: Sequence[Level], levels: Sequence[Level]) -> list[int]:
    """Return each value's position among the levels, or -1. The number 2 matches the text "2"."""
    exact = {level: j for j, level in enumerate(levels)}
    alike: dict[Level, list[int]] = {}
    for j, level in enumerate(levels):
        alike.setdefault(_meaning(level), []).append(j)

    def position(value: Level) -> int:
        if value in exact:
            return exact[value]
        found = alike.get(_meaning(value), [])
        if isinstance(value, str):
            # As text, "01" and "1" are different codes, and so are "1.10" and "1.1".
            found = [j for j in found if _same_text(value, levels[j])]
        elif len(found) > 1:
            raise BayesregError(
                f"The number {value} could be the level {levels[found[0]]!r} or "
                f"{levels[found[1]]!r}. Give it as text."
            )
        return found[0] if len(found) == 1 else -1

    return [position(value) for value in values]


@dataclass(frozen=True)
class Contrast:
    """How ``C(...)`` asks for a factor to be coded."""

    kind: str = "treatment"
    base: Level | None = None
    levels: tuple[Level, ...] | None = None

    @classmethod
    def named(cls, name: str, base: Any, levels: Any) -> Self:
        """Check the arguments of ``C(...)``."""
        if name not in _NAMES:
            raise BayesregError(f"Unknown contrasts {name!r}. {suggestion(name, _NAMES)}")
        if base is not None and not (is_level(base) and _NAMES[name] in ("treatment", "SAS")):
            raise BayesregError(f"{name} cannot take the reference level {base!r}.")
        if levels is not None and not (
            isinstance(levels, list | tuple)
            and all(map(is_level, levels))
            and 0 < len(set(map(str, levels))) == len(set(levels)) == len(levels)
        ):
            raise BayesregError("In C(), levels must be a list of different names or numbers.")
        return cls(_NAMES[name], base, None if levels is None else tuple(levels))

    def coding(
        self, label: str, levels: Sequence[Level], reduced: bool
    ) -> tuple[list[str], Floats]:
        """Return the names of a factor's columns, and their values for each level."""
        options = {}
        if self.base is not None:
            (j,) = locate([self.base], levels)
            if j < 0:
                raise BayesregError(
                    f"{label} has no level {self.base!r}. "
                    + suggestion(str(self.base), map(str, levels))
                )
            options["base"] = levels[j]
        if self.kind == "poly" and len(levels) > _POLY_LEVELS:
            raise BayesregError(f"{label}: polynomial contrasts take up to {_POLY_LEVELS} levels.")
        # A lone level keeps its constant column, so that it can be named as aliased.
        if not reduced or len(levels) == 1:
            return [f"{label}[{level}]" for level in levels], np.eye(len(levels))
        scheme = _KINDS[self.kind](**options)
        matrix = scheme.get_coding_matrix(list(levels), reduced_rank=True)
        pattern = scheme.get_factor_format(list(levels), reduced_rank=True)
        return [pattern.format(name=label, field=f) for f in matrix.columns], matrix.to_numpy(float)
