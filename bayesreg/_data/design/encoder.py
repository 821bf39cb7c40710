"""The rule that turns any table into the columns of one design."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError, suggestion
from bayesreg._core.factor import ROUNDING, SINGLE_ROUNDING
from bayesreg._core.likelihoods.ordinal import Ordinal
from bayesreg._data import limits
from bayesreg._data.design.cells import Empty, Gaps, find_empty
from bayesreg._data.design.dependence import Dependence
from bayesreg._data.design.layout import Submodels, lay_out
from bayesreg._data.design.rows import Rows
from bayesreg._data.formula.contrasts import Level
from bayesreg._data.formula.expressions import Expression, Functions
from bayesreg._data.formula.heredity import find_parents
from bayesreg._data.formula.parsing import expand
from bayesreg._data.formula.structure import BasisTerm
from bayesreg._data.tables.columns import Columns
from bayesreg._data.tables.responses import (
    censoring_of,
    check_outcome,
    check_response,
    trials_of,
    with_categories,
)
from bayesreg._data.tables.schema import Schema
from bayesreg._data.tables.variables import Variable


@dataclass(frozen=True, eq=False)
class Scope:
    """Which of the formulas' columns an encoder makes.

    ``selection`` and ``terms`` are the positions of one model's columns and terms, before empty
    cells are allowed for. An average saved without ``submodels`` keeps the models that it had:
    each a subset of the full model's columns, with heredity among interactions alone.
    ``dependence`` is always learned from the rows at hand, and ``parts`` names one model's share.
    """

    submodels: Submodels | None = None
    selection: Ints | None = None
    terms: tuple[int, ...] | None = None
    empty: Empty = field(default_factory=dict)
    dependence: Dependence | None = None
    parts: tuple[str, ...] | None = None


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
        The names of columns, which may be computed ones.
    classes : tuple or None
        The sorted labels of a response that is a class.
    inputs, active : mapping
        The variables of the formulas by code, and those of them that these terms use.
    whole, layout : Layout
        Before and after empty cells take columns. ``kept`` marks those that remain.
    dependence : Dependence or None
        The group terms, controls and ``ar1``.
    """

    def __init__(
        self,
        schema: Schema,
        outcome: Variable,
        inputs: Mapping[str, Variable],
        scope: Scope | None = None,
    ) -> None:
        model = schema.model
        self.schema = schema = with_categories(schema, outcome)
        self.outcome = outcome
        self.inputs = inputs
        self.scope = scope = scope or Scope()
        self.whole = lay_out(model.terms, inputs, scope.submodels, model.structure.controls)
        dependence = scope.dependence
        if dependence is not None and scope.parts is not None:
            dependence = dependence.narrowed(scope.parts)
        elif dependence is not None and scope.submodels and len(model.formulas) == 1:
            dependence = replace(dependence, chooses_curves=scope.selection is None)
        self.dependence: Dependence | None = dependence if dependence and dependence.terms else None
        self._places = np.arange(len(self.whole.names)), np.arange(len(self.whole.terms))
        if (selection := scope.selection) is not None:
            _check_selection(selection, len(self.whole.names))
            terms = self.whole.terms
            self.whole = self.whole.select(selection, scope.terms)
            place = {term: j for j, term in enumerate(terms)}
            self._places = selection, np.array([place[t] for t in self.whole.terms], np.intp)
        self.gaps = Gaps(self.whole, inputs, scope.empty)
        formulas = self.gaps.narrow(self.whole.candidates)
        self.kept = self._needed(formulas)
        self.layout = replace(self.whole, candidates=formulas).keep(self.kept)
        self.dropped: tuple[str, ...] = tuple(
            self.whole.names[j] for j in np.flatnonzero(~self.kept)
        )
        self.active = {code: inputs[code] for term in self.layout.terms for code in term}
        self.response: str = model.response.label
        self.response_variables: tuple[str, ...] = model.response.variables
        curves = dependence.curves if dependence else ()
        read = [*self.active.values(), *(v for curve in curves for v in curve.inputs.values())]
        self.variables: tuple[str, ...] = tuple(
            dict.fromkeys(name for v in read for name in v.expression.variables)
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
            parts += [f"offset({offset.code})" for offset in model.offsets]
            parts = [*(parts or ["1"]), *(dependence.codes_of(0) if dependence else ())]
            self.formulas = (f"{model.response.code} ~ {' + '.join(parts)}",)
        self.formula: str = self.formulas[0]
        self.weights: str | None = schema.roles.weights
        self.frequencies: str | None = schema.roles.frequencies
        self.offset: str | None = schema.computed.offset
        self.functions: Functions = schema.functions
        self.classes: tuple[Level, ...] | None = outcome.levels if schema.classifies else None
        check_outcome(schema, outcome)

    @cached_property
    def listed(self) -> Bools:
        """Each formula's columns, and then which it has of the `Dependence.optional` terms."""
        if self.dependence is None or not self.dependence.optional.any():
            return self.candidates
        return np.hstack([self.candidates, self.dependence.members[:, self.dependence.optional]])

    def _needed(self, formulas: Bools) -> Bools:
        """Mark the columns that empty cells do not make redundant in every model that has them."""
        whole, submodels = self.whole, self.scope.submodels
        needed = formulas.any(axis=0) | ~whole.candidates.any(axis=0)
        if needed.all() or not submodels or len(formulas) > 1 or self.scope.selection is not None:
            return needed
        for term in np.unique(whole.owner[~needed]):
            least = np.zeros((1, len(whole.terms)), bool)
            parents = self.parents[term] if submodels.heredity else ()
            least[0, [term, *submodels.forced, *parents]] = True
            columns = whole.columns_of(least)
            needed |= (whole.owner == term) & (self.gaps.narrow(columns) | ~columns)[0]
        return needed

    def scoped(self, **changes: Any) -> Self:
        """Return the encoder with some fields of its scope changed."""
        return type(self)(self.schema, self.outcome, self.inputs, replace(self.scope, **changes))

    def with_schema(self, schema: Schema) -> Self:
        """Return the encoder of the same columns under another schema."""
        return type(self)(schema, self.outcome, self.inputs, self.scope)

    def for_submodels(self, heredity: bool, always: Sequence[str] | None) -> Self:
        """Return the encoder whose columns serve every subset of the terms.

        ``always`` is None if the models are just the formulas.
        """
        if always is None:
            return self.scoped(submodels=Submodels(True, tuple(range(len(self.terms)))))
        terms = []
        for name in always:
            curve = self._curve_named(name)
            terms += self.straight_part(curve) if curve else [self.term_index(name)]
        if heredity and terms:
            parents = find_parents(self.layout.terms, self.schema.model.expressions, powers=True)
            terms += [parent for term in terms for parent in parents[term]]
        return self.scoped(submodels=Submodels(heredity, tuple(sorted(set(terms)))))

    @cached_property
    def curves(self) -> list[BasisTerm]:
        """The smooths of one formula. Where terms are marked or counted, these follow `terms`."""
        parts, own = self.schema.model.structure.parts, self.scope.parts
        found = [part for part in parts if isinstance(part, BasisTerm) and len(self.formulas) == 1]
        return [curve for curve in found if own is None or curve.code in own]

    @property
    def links_rows(self) -> bool:
        """Whether there is a group term, a control or an ``ar1``."""
        dependence = self.dependence
        others = [*dependence.curves, *dependence.scalings] if dependence else []
        return dependence is not None and len(dependence.terms) > len(others)

    @property
    def choices(self) -> tuple[str, ...]:
        """The names of the `terms`, and then of the `curves`."""
        return (*self.terms, *(curve.code for curve in self.curves))

    def _curve_named(self, name: str) -> BasisTerm | None:
        typed = _loose(str(name).replace('"', "'"))
        return next((curve for curve in self.curves if _loose(curve.code) == typed), None)

    def straight_part(self, curve: BasisTerm) -> list[int]:
        """Return the positions of the terms that a smooth needs."""
        needed = set(map(frozenset, curve.straight))
        return [j for j, term in enumerate(self.layout.terms) if frozenset(term) in needed]

    def columns_of(self, models: Bools) -> Bools:
        """Return the columns, (m, k), of m subsets of one formula's terms, and any curves."""
        terms, curves = np.split(models, [len(self.terms)], axis=1)
        return np.hstack([self.gaps.narrow(self.whole.columns_of(terms))[:, self.kept], curves])

    @property
    def recodes(self) -> bool:
        """Whether a term's columns depend on which other terms are in the model."""
        return bool(self.whole.recodings) or not self.candidates.all()

    def select(self, columns: Ints) -> Self:
        """Return the encoder of the model with some of these columns."""
        columns = np.asarray(columns, dtype=np.intp)
        _check_selection(columns, len(self.names))
        return self.scoped(selection=self._places[0][self.kept][columns], terms=None)

    def subset(self, terms: Bools) -> Self:
        """Return the encoder of the model with some `choices`. A curve brings what it needs."""
        terms, curves = np.split(terms.copy(), [len(self.terms)])
        for curve in compress(self.curves, curves):
            terms[self.straight_part(curve)] = True
        found = self._model(self.whole.columns_of(terms[None])[0], terms)
        if self.dependence is None or not self.curves:
            return found
        dropped = {curve.code for curve in compress(self.curves, ~curves)}
        return found.scoped(parts=tuple(c for c in self.dependence.codes_of(0) if c not in dropped))

    def candidate(self, position: int) -> Self:
        """Return the encoder of one of the formulas."""
        found = self._model(self.whole.candidates[position], self.whole.members[position])
        if self.dependence is None:
            return found
        return found.scoped(parts=tuple(self.dependence.codes_of(position)))

    def _model(self, columns: Bools, terms: Bools) -> Self:
        chosen = tuple(self._places[1][terms].tolist())
        return self.scoped(selection=self._places[0][columns], terms=chosen)

    def alone(self) -> Self:
        """Return the encoder that this one's formula would have if it were fitted on its own."""
        controls = self.schema.model.structure.control_codes
        model = expand(self.formulas, (), self.functions, quiet=True, controls=controls)
        schema = replace(self.schema, model=replace(model, mentioned=self.schema.model.mentioned))
        inputs = {code: self.inputs[code] for code in model.expressions}
        empty = {f: table for f, table in self.scope.empty.items() if inputs.keys() >= set(f)}
        return type(self)(
            schema, self.outcome, inputs, Scope(empty=empty, dependence=self.dependence)
        )

    def empty_cells(self, columns: Columns) -> Empty:
        """Return the combinations of levels that the terms cross and these rows lack."""
        return find_empty(self.layout, self.inputs, columns, self.functions)

    @cached_property
    def parents(self) -> tuple[tuple[int, ...], ...]:
        """For each term, the others that divide it: its margins, and lower powers."""
        powers = self.scope.submodels is not None
        return find_parents(self.whole.terms, self.schema.model.expressions, powers=powers)

    @property
    def rounding(self) -> Floats:
        """The ``rounding`` of a factor of these columns and the response."""
        # Columns computed from one stored number share its error, so it cannot make them aliased.
        readers = Counter(name for v in self.inputs.values() for name in v.expression.variables)
        coarse = {
            code
            for code, v in self.inputs.items()
            if v.levels is None and v.fields is None
            if any(readers[n] == 1 and n in self.schema.singles for n in v.expression.variables)
        }
        single = [len(recipe) == 1 and recipe[0][0] in coarse for recipe in self.layout.recipes]
        return np.where([*single, False], SINGLE_ROUNDING, ROUNDING)

    @property
    def factors(self) -> dict[str, tuple[Level, ...]]:
        """The levels of each factor, under its column's name where it is just a column."""
        found: dict[str, tuple[Level, ...]] = {}
        for variable in self.active.values():
            if variable.levels is not None:
                found.setdefault(variable.expression.name, variable.levels)
        return found

    @cached_property
    def learned(self) -> list[str]:
        """The expressions whose value for a row depends on the other training rows."""
        variables = [self.outcome, *self.active.values()]
        return [v.expression.label for v in variables if v.expression.learns]

    def term_index(self, name: str) -> int:
        """Return a term's position, however it is spaced, quoted or ordered."""
        if name in self.terms:
            return self.terms.index(name)
        if curve := self._curve_named(name):
            return self.choices.index(curve.code)
        keys = [_loose(term) for term in self.terms]
        if keys.count(_loose(str(name))) == 1:
            return keys.index(_loose(str(name)))
        try:
            model = expand([f"`~` ~ 0 + {name}"], [], self.functions, quiet=True)
            if not model.structure:  # or else s(x) would pass for x
                (found,) = model.terms[0]
                return [set(term) for term in self.layout.terms].index(set(found))
        except (BayesregError, ValueError):
            pass
        raise BayesregError(f"The formula has no term {name!r}. {suggestion(name, self.choices)}")

    def rows(self, columns: Columns, *, response: bool = True, packed: bool = False) -> Rows:
        """Encode complete rows. If ``packed``, ``x`` holds only what `unpack` needs."""
        n = len(columns)
        limits.check_cells(n, sum(v.expression.width for v in self.active.values()))
        x, y = np.empty((0, len(self.names))), np.empty(0)
        if n:
            values = {c: v.evaluate(columns, self.functions) for c, v in self.active.items()}
            x = np.column_stack([np.ones(n), *values.values()]) if packed else self._fill(values, n)
            if response:
                y = np.full(n, self.outcome.evaluate(columns, self.functions), float)
        trials = trials_of(self.schema, columns)
        if isinstance(self.schema.family, Ordinal):
            y = self.schema.family.scores[y.astype(np.intp)]
        elif n and response and self.schema.family is not None:
            check_response(self.schema.family, self.outcome, columns, y, trials)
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
            trials,
            self.dependence.places(columns, self.functions) if self.dependence else None,
            censoring_of(self.schema, columns) if response else None,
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
        for code, variable in self.active.items():
            stop = start + len(variable.fields or [code])
            part, start = packed[:, start:stop] if variable.fields else packed[:, start], stop
            values[code] = part if variable.levels is None else part.astype(np.intp)
        return self._fill(values, len(packed))


def _in_term(expression: Expression) -> str:
    return expression.code if ":" in expression.label else expression.label


def _loose(term: str) -> list[str]:
    return sorted(re.sub(r"[\s`]", "", term).split(":"))


def _check_selection(columns: Ints, count: int) -> None:
    inside = columns.ndim == 1 and ((columns >= 0) & (columns < count)).all()
    if not inside or (np.diff(columns) <= 0).any():
        raise BayesregError(f"A submodel's columns must be ascending positions below {count}.")
