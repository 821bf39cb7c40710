"""The functions that a formula may call, and the arguments that each may take."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from bayesreg import features
from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError, warn
from bayesreg._data import limits
from bayesreg._display.wording import shorten

_UNARY = (
    "log log2 log10 log1p exp exp2 expm1 sqrt cbrt square abs sign floor ceil round "
    "sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh"
)
# Each acts on one row at a time. The value is the number of arguments.
ROW_FUNCTIONS = dict.fromkeys(_UNARY.split(), 1) | {
    "power": 2,
    "minimum": 2,
    "maximum": 2,
    "clip": 3,
    "where": 3,
}


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e300


def _whole(low: int, high: int) -> tuple[Callable[[Any], bool], str]:
    return lambda v: type(v) is int and low <= v <= high, f"a whole number from {low} to {high}"


def _one_of(*choices: str) -> tuple[Callable[[Any], bool], str]:
    return lambda v: v in choices, " or ".join(map(repr, choices))


_SWITCH = (lambda v: isinstance(v, bool), "True or False")
_NUMBER = (_is_number, "a number")
_SETTING = (_is_number, "True, False or a number")
_RULES = {
    "degree": _whole(0, limits.DEGREE),
    "df": _whole(1, limits.SPLINE_COLUMNS),
    "ddof": _whole(0, 1),
    "raw": _SWITCH,
    "constant": _SWITCH,
    "width": _NUMBER,
    "centres": (lambda v: isinstance(v, list | tuple), "a list"),
    "include_intercept": _SWITCH,
    "center": _SETTING,
    "scale": _SETTING,
    "rescale": _SETTING,
    "lower_bound": _NUMBER,
    "upper_bound": _NUMBER,
    "constraints": _one_of("center"),
    "extrapolation": _one_of("extend", "clip", "zero", "raise"),
    "knots": (
        lambda v: (
            isinstance(v, list | tuple)
            and len(v) <= limits.SPLINE_COLUMNS
            and all(map(_is_number, v))
            and list(v) == sorted(v)
        ),
        f"a list of up to {limits.SPLINE_COLUMNS} numbers in rising order",
    ),
}

_BOUNDS = ("lower_bound", "upper_bound")
_CUBIC = ("df", "knots", *_BOUNDS, "constraints", "extrapolation")
# formulaic's transforms, with their arguments after the first, in order.
PARAMETERS = {
    "center": (),
    "scale": ("center", "scale", "ddof"),
    "standardize": ("center", "rescale", "ddof"),
    "poly": ("degree", "raw"),
    "bs": ("df", "knots", "degree", "include_intercept", *_BOUNDS, "extrapolation"),
    "cr": _CUBIC,
    "cs": _CUBIC,
    "cc": _CUBIC,
}

# The maps of bayesreg.features, with the arguments that they need and those that they may have.
FEATURE_MAPS = {
    "polynomial": (("degree",), ("constant",)),
    "radial": (("centres", "width"), ()),
    "spline": (("knots",), ("degree",)),
}

State = dict[str, Any]


@dataclass(frozen=True)
class Basis:
    """Several columns that enter a model together."""

    values: Floats
    fields: tuple[str, ...]


def _check_options(options: Mapping[str, Any], text: str) -> None:
    for key, value in options.items():
        accepts, wanted = _RULES[key]
        if not accepts(value):
            raise BayesregError(f"In {shorten(text)}, {key} must be {wanted}.")


@dataclass(frozen=True)
class FeatureMap:
    """A call of a map from ``bayesreg.features``. These learn nothing."""

    name: str
    options: Mapping[str, Any]
    text: str
    inputs: tuple[str, ...]

    def __post_init__(self) -> None:
        _check_options(self.options, self.text)
        for key in FEATURE_MAPS[self.name][0]:
            if key not in self.options:
                raise BayesregError(f"{shorten(self.text)} needs {key}=.")

    @property
    def spans_intercept(self) -> bool:
        """Whether its first column is redundant beside an intercept."""
        return self.name != "radial" and self.options.get("constant", True)

    @property
    def width(self) -> int:
        """About how many columns it makes."""
        if self.name == "polynomial":
            return math.comb(len(self.inputs) + self.options["degree"], len(self.inputs))
        return len(self.options.get("centres", self.options.get("knots")))

    def apply(self, *values: Floats) -> Basis:
        """Map some columns."""
        named = [pd.Series(x, name=name) for x, name in zip(values, self.inputs, strict=True)]
        table = getattr(features, self.name)(*named, **self.options)
        return Basis(table.to_numpy(dtype=float), tuple(table.columns))


@dataclass(frozen=True)
class Transform:
    """A call of one of formulaic's transforms, with arguments that have been checked."""

    name: str
    options: Mapping[str, Any]
    text: str

    def __post_init__(self) -> None:
        _check_options(self.options, self.text)

    @property
    def is_spline(self) -> bool:
        """Whether it has knots and bounds."""
        return "knots" in PARAMETERS[self.name]

    @property
    def learns(self) -> bool:
        """Whether a row's value depends on the other training rows."""
        given = self.options
        if self.is_spline:
            return not {"knots", *_BOUNDS} <= given.keys() or "constraints" in given
        if self.name == "poly":
            return not given.get("raw", False)
        spread = given.get("scale", given.get("rescale", True))
        return given.get("center", True) is True or spread is True

    @property
    def spans_intercept(self) -> bool:
        """Whether its columns add up to one."""
        if self.name == "bs":
            return bool(self.options.get("include_intercept"))
        return self.is_spline and "constraints" not in self.options

    @property
    def width(self) -> int:
        """About how many columns it makes."""
        given = self.options
        return int(given.get("df") or len(given.get("knots", ())) + given.get("degree", 1))

    def apply(self, x: Floats, state: State) -> Floats | Basis:
        """Transform a column; an empty ``state`` is filled with what is learned from it."""
        options = dict(self.options)
        if not state and self.learns:
            self._check_spread(x)
        if self.name == "bs":
            options.setdefault("extrapolation", "extend")
        working = _from_json(state)
        result = TRANSFORMS[self.name](x, **options, _state=working)
        if not state:
            state.update(_to_json(working))
        if doubt := self.extrapolation(x, state):
            warn(doubt)
        if isinstance(result, dict):
            return Basis(np.column_stack(list(result.values())), tuple(map(str, result)))
        values = np.asarray(result, dtype=float)
        if values.ndim == 1:
            return values
        first = 0 if options.get("raw") else 1
        return Basis(values, tuple(str(first + j) for j in range(values.shape[1])))

    def extrapolation(self, x: Floats, state: State) -> str | None:
        """Say if a spline is extended beyond its bounds, unless the user asked for that."""
        if self.name != "bs" or "extrapolation" in self.options:
            return None
        low, high = (state[key] for key in _BOUNDS)
        if low <= x.min() and x.max() <= high:
            return None
        return (
            f"Some values lie outside the range of {self.text}, {low:g} to {high:g}. "
            "The spline is extrapolated there, which is unreliable."
        )

    def accepts(self, state: State) -> bool:
        """Return whether a saved state has the entries that this transform keeps."""
        dimensions = {"ddof": 0, "center": 0, "scale": 0}
        if self.name == "poly":
            dimensions = dict.fromkeys(_NUMBERED if self.learns else (), 1)
        elif self.is_spline:
            dimensions = {"lower_bound": 0, "upper_bound": 0, "knots": 1}
            dimensions |= {} if self.name == "bs" else {"cyclic": 0, "constraints": 2}

        def fits(key: str) -> bool:
            if state[key] is None:
                return key in ("center", "scale", "constraints")
            array = np.asarray(state[key])
            sized = array.ndim == dimensions[key] and array.size <= 2 * limits.SPLINE_COLUMNS
            return sized and array.dtype.kind in "fib" and bool(np.isfinite(array).all())

        return state.keys() == dimensions.keys() and all(map(fits, state))

    def _check_spread(self, x: Floats) -> None:
        # Past this point formulaic would scale rounding error up into a column.
        needed = {"center": 1, "poly": self.width + 1}.get(self.name, 2)
        if len(np.unique(x)) < needed:
            raise BayesregError(f"{self.text} needs at least {needed} different values.")


# poly keeps these as dictionaries with the keys 0, 1, ..., which JSON cannot hold.
_NUMBERED = ("alpha", "norms2")


def _to_json(state: State) -> State:
    return {
        key: np.asarray(
            [value[j] for j in range(len(value))] if key in _NUMBERED else value
        ).tolist()
        for key, value in state.items()
    }


def _from_json(state: State) -> State:
    working = dict(state)
    if working.get("constraints") is not None:
        working["constraints"] = np.array(working["constraints"])
    return working
