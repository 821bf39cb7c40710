"""A design's predictors as users think of them, and its columns at any values of those."""

import numbers
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError, BayesregWarning, suggestion
from bayesreg._core.families import Family
from bayesreg._core.options import as_names
from bayesreg._data.design.dependence import Expanded
from bayesreg._data.design.design import Design
from bayesreg._data.formula.contrasts import Level, as_levels, is_level, locate
from bayesreg._data.formula.expressions import Expression
from bayesreg._data.readers.table import RawTable
from bayesreg._data.tables.columns import Columns, as_factor
from bayesreg._data.tables.dates import from_years, years_of
from bayesreg._data.tables.variables import Variable
from bayesreg._fitting.response_scale import ResponseScale
from bayesreg._models.diagnostics.advice import family_of
from bayesreg._questions import curves
from bayesreg._questions.scales import Scale

# Some rows, by variable. A factor holds the positions of its levels.
Points = Mapping[str, Floats]
OFFSET = ""  # the code of the offset, which no expression has

_FEW = 5  # a numeric variable with no more values than this is shown at each of them
_STEPS = {"floor", "ceil", "round", "sign", "mod", "floor_divide", "equal", "not_equal"} | {
    "less", "less_equal", "greater", "greater_equal",
}  # fmt: skip
# The slope at 0 of the quartic through 1, ..., 5, as weights on the rises from 1.
_STENCIL = np.array([107 / 6, -39 / 2, 61 / 6, -25 / 12])


@dataclass(frozen=True, eq=False)
class Variables:
    """The columns of the data that the mean response depends on.

    With ``original_scale``, questions about a response such as log(y) are about y.
    """

    design: Design
    original_scale: bool = False

    @cached_property
    def inputs(self) -> dict[str, Variable]:
        """The expressions of the terms and of the offset, by code."""
        encoder = self.design.encoder
        found = {code: encoder.inputs[code] for term in encoder.whole.terms for code in term}
        found |= {code: v for curve in self.curves.values() for code, v in curve.inputs.items()}
        if (name := encoder.offset) is not None:
            computed = encoder.schema.computed.expressions
            found[OFFSET] = Variable(computed.get(name) or Expression.column(name))
        return found

    @cached_property
    def curves(self) -> dict[str, Expanded]:
        """The smooths, by code."""
        return {curve.code: curve for curve in curves.of(self.design.encoder)}

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The predictors, and then what only the offset reads."""
        return self.read_by(self.inputs)

    @property
    def family(self) -> Family | None:
        """The likelihood, unless it is the Gaussian."""
        return family_of(self.design)

    @cached_property
    def scale(self) -> Scale | None:
        """What gives a question's quantity from the linear predictor, unless they are the same."""
        if self.family and not self.family.is_linear:
            return Scale.of_link(self.family)
        if self.original_scale and (transform := ResponseScale.of(self.design)).steps:
            return Scale.undoing(transform, self.design.encoder.response)
        return None

    def read_by(self, codes: Collection[str]) -> tuple[str, ...]:
        """Return the variables that some expressions or smooths read."""
        codes = [own for c in codes for own in (self.curves[c].inputs if c in self.curves else [c])]
        return tuple(dict.fromkeys(n for c in codes for n in self.inputs[c].expression.variables))

    def named(self, names: str | Sequence[str] | None, argument: str) -> list[str]:
        """Return the variables that a user names, each as a column or as ``C(column)``."""
        found = []
        for name in as_names(names, argument):
            known = {v.expression.label: n for n, v in self.factors.items()}
            known |= {n: n for n in self.names}
            if (own := known.get(name) or known.get(name.strip().strip("`"))) is None:
                raise BayesregError(
                    f"{name!r} is not a variable that the model's coefficients apply to. "
                    + suggestion(name, self.names)
                )
            found.append(own)
        return list(dict.fromkeys(found))

    @cached_property
    def factors(self) -> dict[str, Variable]:
        """The variables that enter the formula as factors."""
        factors = (v for v in self.inputs.values() if v.levels is not None)
        return {v.expression.root.value: v for v in factors if v.expression.root.kind == "column"}

    def _kind(self, name: str) -> str:
        return self.design.encoder.schema.kinds.get(name, "number")

    @cached_property
    def levels(self) -> dict[str, tuple[Level, ...]]:
        """The levels of each variable that is a factor or a flag."""
        found = {name: variable.levels or () for name, variable in self.factors.items()}
        for name in (name for name in self.names if name not in found):
            if self._kind(name) == "flag":
                found[name] = False, True
            elif self._kind(name) == "text":
                seen = as_factor(self.design.kept().values[name]).remove_unused_categories()
                found[name] = tuple(seen.categories)
        return found

    def baseline(self, name: str) -> int:
        """Return the position of the level that a factor's others are compared with."""
        contrast = self.factors[name].expression.contrast if name in self.factors else None
        if contrast and contrast.base is not None:
            return locate([contrast.base], self.levels[name])[0]
        return len(self.levels[name]) - 1 if contrast and contrast.kind == "SAS" else 0

    def jumps(self, name: str) -> bool:
        """Return whether the mean response can jump as a numeric variable passes some value."""
        return any(
            variable.levels is not None
            or any(
                node.kind == "numpy"
                and node.value in _STEPS
                and any(leaf.kind == "column" and leaf.value == name for leaf in node.walk())
                for node in variable.expression.root.walk()
            )
            for variable in self.inputs.values()
            if name in variable.expression.variables
        )

    @cached_property
    def counts(self) -> Floats:
        """How many observations, or binomial trials, each fitted row stands for."""
        rows = self.design.rows
        return rows.counts if rows.trials is None else rows.counts * rows.trials

    def observed(self, name: str) -> Floats:
        """Return a variable in the fitted rows."""
        values = self.design.kept().values[name]
        if name not in self.levels:
            return np.asarray(values, float)
        factor = as_factor(values)
        return np.array(locate(list(factor.categories), self.levels[name]), float)[factor.codes]

    def mean(self, name: str) -> float:
        """Return a numeric variable's mean. The design's factor has it if the rows are gone."""
        design, encoder = self.design, self.design.encoder
        plain = ((Expression.column(name).code, False, 0),)
        recipes = encoder.layout.recipes
        if plain in recipes and not (design.has_rows or encoder.weights or self.family):
            return float(design.factor.means[recipes.index(plain)])
        return float(np.average(self.observed(name), weights=self.counts))

    def is_discrete(self, name: str) -> bool:
        """Return whether a variable has levels, or so few values that each can be shown."""
        return name in self.levels or len(pd.unique(self.observed(name))) <= _FEW

    def is_indicator(self, name: str) -> bool:
        """Return whether a variable is numeric with two values one apart, such as 0 and 1."""
        if name in self.levels or not self.design.has_rows:
            return False
        values = self.observed(name)
        low, high = values.min(), values.max()
        return bool(high - low == 1 and np.all((values == low) | (values == high)))

    def has_slope(self, name: str) -> bool:
        """Return whether a variable's effect is a slope, and not a difference."""
        return not (name in self.levels or self.is_indicator(name))

    def has(self, name: str, values: Floats) -> bool:
        """Return whether a variable takes all of some values in the fitted rows."""
        return name in self.levels or bool(np.isin(values, self.observed(name)).all())

    def usual(self, name: str) -> Floats:
        """Return a variable's levels, its few values, or else its quartiles."""
        if name in self.levels:
            return np.arange(len(self.levels[name]), dtype=float)
        values = self.observed(name)
        if not self.is_discrete(name):
            shares = [0.25, 0.5, 0.75]
            values = np.quantile(values, shares, weights=self.counts, method="inverted_cdf")
        return np.unique(values)

    def chosen(self, at: Mapping[str, Any] | None) -> dict[str, Floats]:
        """Return the values that a user gives for some variables."""
        if not isinstance(at, Mapping | None):
            raise BayesregError(f"at must be a dict, such as {{'dose': [1, 2]}}; got {at!r}.")
        found = {}
        for key, given in (at or {}).items():
            (name,) = self.named([key], "at")
            if self._kind(name) == "date" and np.asarray(given).dtype.kind == "M":
                given = np.asarray(given).astype(str)
            values = as_levels(np.asarray(given, object).ravel().tolist())
            if not values:
                raise BayesregError(f"at gives no value for {name}.")
            found[name] = pd.unique(np.array([self._position(name, v) for v in values], float))
        return found

    def _position(self, name: str, value: Level) -> float:
        if name in self.levels:
            if (place := locate([value], self.levels[name])[0]) < 0:
                advice = suggestion(str(value), map(str, self.levels[name]))
                raise BayesregError(f"{name} has no level {value!r}. {advice}")
            return place
        number = pd.to_numeric(value, errors="coerce")
        if self._kind(name) == "date" and isinstance(value, str):
            years = years_of(RawTable(pd.DataFrame({name: [value]})), name)
            number = number if years is None else years[0]
        if not (isinstance(number, numbers.Real) and is_level(float(number))):
            raise BayesregError(f"A value of {name} must be a finite number; got {value!r}.")
        return float(number)

    def shown(self, name: str, values: Floats) -> list[Level]:
        """Return some of a variable's values as users write them."""
        if name in self.levels:
            return [self.levels[name][int(place)] for place in values]
        if self._kind(name) == "date":
            return from_years(values).astype(str).tolist()
        return list(as_levels(values.tolist()))

    def values(self, code: str, points: Points) -> Floats | Ints:
        """Evaluate an expression."""
        variable, columns = self.inputs[code], dict[str, Any]()
        for name in variable.expression.variables:
            own: Any = points[name]
            if self._kind(name) == "text":
                own = pd.Categorical.from_codes(
                    own.astype(int), pd.Index(self.levels[name], object)
                )
            elif name in self.levels:
                kind = bool if self._kind(name) == "flag" else float
                own = np.array(self.levels[name], kind)[own.astype(int)]
            columns[name] = own
        return variable.evaluate(
            _Setting(columns, pd.RangeIndex(len(own))), self.design.encoder.functions
        )

    def bends(self, code: str, points: Points, slope: str | None) -> Floats:
        """Return a smooth's columns, or their slopes along a variable."""
        curve = self.curves[code]
        values = {c: self.values(c, points) for c in curve.inputs}
        if slope is None:
            return curve.expand(values)
        found = np.zeros((len(points[slope]), len(curve.names)))
        for c in (c for c in curve.part.inputs if slope in self.read_by([c])):
            seen = self.values(c, {name: self.observed(name) for name in self.read_by([c])})
            plain = self.inputs[c].expression.is_column
            inner = 1.0 if plain else self.slopes(c, slope, points)[:, None]
            found += inner * curves.slopes(curve, values, c, np.asarray(seen, float))
        return found

    def slopes(self, code: str, name: str, points: Points) -> Floats:
        """Differentiate a numeric expression. A slope that does not exist is NaN.

        The steps lead towards the middle of the data, so they stay where the expression is
        defined, and they shrink in each row until the slope settles.
        """
        seen, x = self.observed(name), points[name]
        step = 2.0 ** np.floor(np.log2(np.ptp(seen) or 1.0) - 9)
        towards = np.where(x > (seen.min() + seen.max()) / 2, -1.0, 1.0)
        fields = self.inputs[code].fields
        found, last = np.full((2, len(x), len(fields or [code])), np.nan)
        rows, floor = np.arange(len(x)), None
        for _ in range(14):
            own = {n: points[n][rows] for n in self.read_by([code])}
            steps = step * towards[rows]
            with warnings.catch_warnings(action="ignore", category=BayesregWarning):
                each = [self.values(code, own | {name: x[rows] + j * steps}) for j in range(1, 6)]
            first, *others = (np.reshape(value, (len(rows), -1)) for value in each)
            slope = np.tensordot(_STENCIL, others - first, 1) / steps[:, None]
            floor = 1e-9 * np.median(np.abs(slope), axis=0) if floor is None else floor
            room = 1e-8 * np.abs(slope) + floor + 3e-14 * np.abs(first) / step
            settled = (np.abs(slope - last[rows]) <= room).all(axis=1)
            found[rows[settled]], last[rows] = slope[settled], slope
            step /= 16
            if not len(rows := rows[~settled & (step > 1e-11 * np.abs(x[rows]))]):
                break
        return found if fields else found[:, 0]


def as_text(value: object) -> str:
    """Return a level or a value as the name of a quantity has it."""
    return f"{value:.12g}" if isinstance(value, float) else str(value)


class _Setting(Columns):
    """Rows that are not the data's, so that a message cannot give their numbers."""

    def row(self, position: int) -> str:
        return "one of the settings asked for"
