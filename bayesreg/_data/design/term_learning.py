"""What the group terms, controls, smooths and series learn from the fitted rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._core.factor import ROUNDING
from bayesreg._data.design.dependence import (
    Dependence,
    Expanded,
    Learned,
    Scaling,
    Serial,
    Varying,
    copies,
    is_group,
)
from bayesreg._data.design.grouping import Grouping
from bayesreg._data.design.layout import lay_out
from bayesreg._data.design.noise import Coded, NoiseColumns, moments
from bayesreg._data.formula.bases import BASES
from bayesreg._data.formula.expressions import Expression, Functions, quote
from bayesreg._data.formula.heredity import find_parents
from bayesreg._data.formula.structure import BasisTerm, GroupTerm, Part, SpreadTerm, Term
from bayesreg._data.tables.columns import Columns
from bayesreg._data.tables.schema import Schema
from bayesreg._data.tables.variables import Variable, values_of

_FAR = 10  # sds between a column's mean and zero
_MOST_BY_LEVEL = 1200  # columns of a smooth that has a curve for each level


def learn_dependence(schema: Schema, columns: Columns) -> Dependence:
    """Find the levels, and the scale of each slope."""
    structure, name = schema.model.structure, schema.roles.frequencies
    counts = np.ones(len(columns)) if name is None else np.asarray(columns.values[name], float)
    learner = _Learner(structure.expressions, columns, counts, schema.functions, schema.centred)
    terms = [learner.control(term) for term in structure.controls]
    parts = [learner.part(part) for part in structure.parts]
    own = [[True] * len(terms) + [p in f for p in structure.parts] for f in structure.formulas]
    found = Dependence((*terms, *parts), np.array(own, bool))
    if schema.centred:
        _refuse_far_origins(found, columns, schema.functions)
    return found


def _standardising(term: Varying, x: Floats, counts: Floats) -> Floats:
    """Return the (s, s) matrix that centres each slope's column of x, and gives it an sd of 1.

    A product or a power also loses what its margins explain. Then no origin changes the result.
    """
    layout, root = term.layout, np.sqrt(counts)[:, None]
    expressions = {code: variable.expression for code, variable in term.inputs.items()}
    parents = find_parents(layout.terms, expressions, powers=True)
    # The intercept, or else the columns of a factor that stand in for it.
    constant = layout.owner < 0
    factors = [j for j, own in enumerate(layout.terms) if all(term.inputs[c].levels for c in own)]
    if factors and not constant.any():
        constant = layout.owner == factors[0]
    basis = np.eye(len(layout.names))
    for j in sorted(np.flatnonzero(layout.owner >= 0), key=lambda j: len(parents[layout.owner[j]])):
        if not constant[j]:
            margins = basis[:, constant | np.isin(layout.owner, parents[layout.owner[j]])]
            for _ in range(2):  # the second pass removes what rounding left of a far origin
                along = np.linalg.lstsq(x @ margins * root, x @ basis[:, [j]] * root)[0]
                basis[:, [j]] -= margins @ along
        z = x @ basis[:, j]
        sd = np.sqrt(np.cov(z, fweights=counts.astype(np.int64)))
        if not sd > ROUNDING * np.abs(x[:, j]).max():
            raise BayesregError(
                f"In {term.code}, the other columns determine {layout.names[j]}. Leave it out."
            )
        basis[:, j] /= sd
    return basis


def _refuse_far_origins(dependence: Dependence, columns: Columns, functions: Functions) -> None:
    """Refuse slopes that are independent of their group's intercept at a point far from the data.

    The lines of all the groups would have to cross near that point, which forces the slopes' sd to
    zero whatever the data say.
    """
    groups = [term for term in dependence.terms if isinstance(term, Varying) and is_group(term)]
    for term in groups:
        others = [each for each in groups if each.grouping.key == term.grouping.key]
        intercept = next((each for each in others if (each.layout.owner < 0).any()), None)
        if intercept is None or (intercept is term and term.kind == "correlated"):
            continue
        both = dependence.members[:, [dependence.terms.index(t) for t in (term, intercept)]]
        for code, variable in term.inputs.items() if both.all(axis=1).any() else ():
            x = variable.evaluate(columns, functions)
            if not variable.levels and (abs(x.mean(axis=0)) > _FAR * x.std(axis=0, ddof=1)).any():
                group = ":".join(quote(factor.label) for factor in term.grouping.factors)
                raise BayesregError(
                    f"In {term.code}, slopes and intercepts are independent at {code} = 0, which "
                    f"is more than {_FAR} sds from the data. Write (center({code}) || {group}) to "
                    f"make them independent at its mean, or ({code} | {group}) to correlate them."
                )


@dataclass(frozen=True, eq=False)
class _Learner:
    expressions: Mapping[str, Expression]
    columns: Columns
    counts: Floats
    functions: Functions
    centred: bool

    def grouping(self, factors: Sequence[Expression]) -> Grouping:
        return Grouping.learn(factors, self.columns, self.functions)

    def inputs(self, terms: Sequence[Term]) -> dict[str, Variable]:
        return {
            name: Variable.learn(self.expressions[name], self.columns, self.functions)
            for term in terms
            for name in term
        }

    def varying(self, code: str, kind: Any, grouping: Grouping, terms: Sequence[Term]) -> Varying:
        inputs = self.inputs(terms)
        layout = lay_out([terms], inputs)
        zero, slopes = np.zeros(len(layout.names)), layout.owner >= 0
        found = Varying(code, kind, grouping, inputs, layout, zero, np.eye(len(zero)))
        x = found.columns(self.columns, self.functions)
        means, sd, constant = moments(x, self.counts)
        constant &= slopes
        if kind != "flat" and constant.any():
            name = layout.names[int(constant.argmax())]
            raise BayesregError(f"In {code}, {name} is constant, so it has no slope. Leave it out.")
        if not grouping.factors:
            return replace(found, centre=np.where(constant, x[0], means))
        if kind == "flat":
            return found
        if kind == "correlated" and self.centred:
            return replace(found, basis=_standardising(found, x, self.counts))
        return replace(found, basis=np.diag(1 / np.where(slopes, sd, 1)))

    def control(self, term: Term) -> Varying:
        def is_factor(expression: Expression) -> bool:
            values = values_of(expression, self.columns, self.functions)
            text = getattr(values, "dtype", np.dtype(float)).kind in "OUT"
            return text or expression.contrast is not None

        factors = [code for code in term if is_factor(self.expressions[code])]
        numeric = tuple(code for code in term if code not in factors)
        grouping = self.grouping([self.expressions[code] for code in factors])
        found = self.varying(":".join(term), "flat", grouping, [numeric])
        return replace(found, baseline=not numeric)

    def basis(self, part: BasisTerm, inputs: Mapping[str, Variable]) -> tuple[Any, int]:
        """Return a basis, and its number of columns."""
        for code in part.inputs:
            if inputs[code].levels or inputs[code].fields:
                raise BayesregError(
                    f"In {part.code}, {code} must be one column of numbers or dates. For a curve "
                    "in each level of a factor g, write s(x, by=g)."
                )
        values = [inputs[code].evaluate(self.columns, self.functions) for code in part.inputs]
        x = np.column_stack(values).astype(float)
        try:
            found = BASES[part.name].learn(x, self.counts, **part.options)
        except BayesregError as error:
            raise BayesregError(f"Cannot fit {part.code}: {error}. Leave it out.") from None
        return found, found.columns(x[:1]).shape[1]

    def expanded(self, part: BasisTerm) -> Expanded:
        inputs = self.inputs(part.terms)
        expansion, size = self.basis(part, inputs)
        if part.by:
            by = inputs[part.by]
            if not (by.levels or np.isin(by.evaluate(self.columns, self.functions), (0, 1)).all()):
                factor = replace(part, by=f"C({part.by})").code
                raise BayesregError(
                    f"In {part.code}, by takes a factor, but {part.by} holds numbers. Write "
                    f"{factor} for a curve at each value, or s({part.inputs[0]}, {part.by}) for a "
                    "surface."
                )
            if (size := size * copies(by)) > _MOST_BY_LEVEL:
                raise BayesregError(
                    f"{part.code} has {size:,} columns, and the limit is {_MOST_BY_LEVEL:,}. Give "
                    f"it fewer knots, as with k=8, or write s({part.inputs[0]}) + "
                    f"({part.inputs[0]} | {part.by}) for one curve and a slope in each group."
                )
        layout = lay_out([[(code,) for code in part.inputs]], inputs)
        fields = self.grouping([]), inputs, layout, np.zeros(size), np.eye(size)
        return Expanded(part.code, "penalised", *fields, part=part, expansion=expansion)

    def scaling(self, part: SpreadTerm) -> Scaling:
        inputs = self.inputs(part.terms)
        bends = [
            Coded.bends(inputs[each.inputs[0]], each.code, self.basis(each, inputs)[0])
            for each in part.smooths
        ]
        rows = self.columns, self.counts, self.functions
        noise = NoiseColumns.learn(part.plain, inputs, bends, *rows)
        return Scaling(part.code, self.grouping([]), inputs, noise)

    def part(self, part: Part) -> Learned:
        if isinstance(part, GroupTerm):
            grouping = self.grouping([Expression.column(name) for name in part.factors])
            kind = "correlated" if part.correlated else "independent"
            return self.varying(part.code, kind, grouping, part.terms)
        if isinstance(part, BasisTerm):
            return self.expanded(part)
        if isinstance(part, SpreadTerm):
            return self.scaling(part)
        return Serial(part, self.grouping([Expression.column(name) for name in part.series]))
