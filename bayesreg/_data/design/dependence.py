"""Where each row stands among the groups, the controls, the smooths and the series."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._data import limits
from bayesreg._data.design.layout import INTERCEPT, Layout, lay_out
from bayesreg._data.design.noise import Coded, NoiseColumns
from bayesreg._data.formula.bases import BASES, Basis
from bayesreg._data.formula.contrasts import as_levels, locate
from bayesreg._data.formula.expressions import Clock, Expression, Functions, quote
from bayesreg._data.formula.heredity import find_parents
from bayesreg._data.formula.structure import BasisTerm, GroupTerm, Part, SpreadTerm, Structure, Term
from bayesreg._data.tables.columns import Columns, as_factor
from bayesreg._data.tables.variables import Variable, values_of
from bayesreg._display.wording import counted, listing

_FAR = 10  # sds between a column's mean and zero
_MOST_BY_LEVEL = 1200  # columns of a smooth that has a curve for each level


def _coded(values: Any) -> tuple[Ints, tuple[Any, ...]]:
    """Return each row's position among the values that occur, and those, in order."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "fb":
        codes, distinct = pd.factorize(values, sort=True)
        return codes, as_levels(distinct.tolist())
    factor = as_factor(values).remove_unused_categories()
    return factor.codes.astype(np.intp), tuple(factor.categories)


@dataclass(frozen=True, eq=False)
class Grouping:
    """The combinations of some factors' levels that the fitted rows have. There may be any number.

    With no factors there is one.
    """

    factors: tuple[Expression, ...]
    levels: tuple[tuple[Any, ...], ...]
    cells: Ints  # (count, factors) positions among the levels

    @classmethod
    def learn(cls, factors: Sequence[Expression], columns: Columns, functions: Functions) -> Self:
        """Find the combinations."""
        coded = [_coded(values_of(factor, columns, functions)) for factor in factors]
        for factor, (_, levels) in zip(factors, coded, strict=True):
            if isinstance(levels[-1], int | float) and max(-levels[0], levels[-1]) >= 2**53:
                raise BayesregError(
                    f"{factor.label} has codes too long to tell apart as numbers. Make them text."
                )
        cells = np.arange(len(coded[0][1]))[:, None] if coded else np.zeros((1, 0), np.intp)
        if len(coded) > 1:
            found = pd.MultiIndex.from_arrays([codes for codes, _ in coded]).unique().sort_values()
            cells = found.to_frame().to_numpy()
        return cls(tuple(factors), tuple(levels for _, levels in coded), cells)

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def name(self) -> str:
        """The factors, as results name them."""
        return ":".join(f.root.value if f.root.kind == "column" else f.label for f in self.factors)

    @property
    def key(self) -> str:
        """Text that is the same for groupings that give the same codes."""
        return self.name or "the numeric controls"

    @cached_property
    def index(self) -> pd.Index:
        """The name of each combination."""
        parts = [np.array(own, object)[self.cells[:, j]] for j, own in enumerate(self.levels)]
        labels = [":".join(map(str, row)) for row in zip(*parts, strict=True)]
        return pd.Index(parts[0].tolist() if len(parts) == 1 else labels or [""], name=self.name)

    def codes(self, columns: Columns, functions: Functions) -> Ints:
        """Return each row's combination. A new one has a negative code of its own.

        If a column is absent, the rows that agree in the others share one.
        """
        fitted = self._fitted(columns, functions)
        if not (new := fitted < 0).any():
            return fitted
        present = [f for f in self.factors if columns.values.keys() >= set(f.variables)]
        if present:
            own = np.column_stack([_coded(values_of(f, columns, functions))[0] for f in present])
            fitted[new] = -1 - np.unique(own[new], axis=0, return_inverse=True)[1]
        return fitted

    def _fitted(self, columns: Columns, functions: Functions) -> Ints:
        """Return each row's combination, or -1."""
        found = []
        for factor, levels in zip(self.factors, self.levels, strict=True):
            if not columns.values.keys() >= set(factor.variables):
                return np.full(len(columns), -1)
            codes, own = _coded(values_of(factor, columns, functions))
            found.append(codes if own == levels else np.array(locate(own, levels))[codes])
        if len(found) < 2:
            return found[0] if found else np.zeros(len(columns), np.intp)
        return pd.MultiIndex.from_arrays(self.cells.T).get_indexer(pd.MultiIndex.from_arrays(found))


@dataclass(frozen=True, eq=False)
class Varying:
    """A group term or a control: for each level of a grouping, an effect of each of some columns.

    The s columns are held as ``(x - centre) @ basis``, and a group term's prior applies to the
    effects of those. ``basis`` times them gives the effects of x itself. Only a numeric control has
    a ``centre``. With ``baseline`` the first level has no effects.
    """

    code: str
    kind: Literal["flat", "independent", "correlated", "penalised"]
    grouping: Grouping
    inputs: Mapping[str, Variable]
    layout: Layout
    centre: Floats
    basis: Floats
    baseline: bool = False

    @property
    def names(self) -> list[str]:
        """Each column's effects, as results name them: ``g``, ``x | g``, or a control's ``x``."""
        group = [self.grouping.name] * bool(self.grouping.factors)
        return [" | ".join([name] * (name != INTERCEPT) + group) for name in self.layout.names]

    def columns(self, columns: Columns, functions: Functions) -> Floats:
        """Return the rows' values of the columns, in the data's units."""
        values = {code: v.evaluate(columns, functions) for code, v in self.inputs.items()}
        return self.layout.fill(values, len(columns))

    def placed(self, columns: Columns, functions: Functions) -> Floats:
        """Return each row's level, and then its loadings."""
        codes = self.grouping.codes(columns, functions)
        z = (self.columns(columns, functions) - self.centre) @ self.basis
        z[(codes == 0) & self.baseline] = 0
        return np.column_stack([codes, z])


@dataclass(frozen=True, eq=False)
class Expanded(Varying):
    """A basis term: one level, with an effect for each column of its ``expansion``.

    With ``by``, each level of that factor has a copy of the columns.
    """

    part: BasisTerm = field(kw_only=True)
    expansion: Basis = field(kw_only=True)

    @property
    def axes(self) -> list[str]:
        """The columns that its inputs read."""
        each = (self.inputs[code].expression.variables for code in self.part.inputs)
        return list(dict.fromkeys(itertools.chain(*each)))

    @property
    def by(self) -> str | None:
        """The column that gives each row its curve, if there are several."""
        return self.part.by and self.inputs[self.part.by].expression.variables[0]

    @property
    def period(self) -> float | str | None:
        """The period of a cyclic curve."""
        return self.part.period

    @property
    def names(self) -> list[str]:
        """The term's code, with the number of each column."""
        return [f"{self.code}[{j + 1}]" for j in range(len(self.basis))]

    def columns(self, columns: Columns, functions: Functions) -> Floats:
        """Return the rows' values of the basis."""
        return self.expand({c: v.evaluate(columns, functions) for c, v in self.inputs.items()})

    def expand(self, values: Mapping[str, Any]) -> Floats:
        """Return the same, given the value of each of the ``inputs``."""
        z = self.expansion.columns(np.column_stack([values[code] for code in self.part.inputs]))
        if (by := self.part.by) is None:
            return z
        own = values[by][:, None] == np.arange(_copies(self.inputs[by]))
        return (own[:, :, None] * z[:, None]).reshape(len(z), -1)

    def placed(self, columns: Columns, functions: Functions) -> Floats:
        """Return the one level, and then the basis."""
        return np.column_stack([np.zeros(len(columns)), self.columns(columns, functions)])


def _copies(by: Variable) -> int:
    """Count the levels of a factor, or of a column that holds 0 and 1."""
    return len(by.levels or (0, 1))


@dataclass(frozen=True, eq=False)
class Scaling:
    """A ``spread`` term. Its ``grouping`` has one level."""

    code: str
    grouping: Grouping
    inputs: Mapping[str, Variable]
    noise: NoiseColumns

    def placed(self, columns: Columns, functions: Functions) -> Floats:
        """Return the one level, and then z."""
        return np.column_stack([np.zeros(len(columns)), self.noise.values(columns, functions)])


@dataclass(frozen=True, eq=False)
class Serial:
    """An ``ar1`` term, and its series."""

    clock: Clock
    grouping: Grouping

    @property
    def code(self) -> str:
        """The term as a formula would have it."""
        return self.clock.code

    def placed(self, columns: Columns, functions: Functions) -> Floats:
        """Return each row's series and time. A row without a time is in no series."""
        if self.clock.column not in columns.values:
            return np.tile([-1.0, 0.0], (len(columns), 1))
        times = columns.values[self.clock.column]
        return np.column_stack([self.grouping.codes(columns, functions), times])


Learned = Varying | Scaling | Serial


class Placed(NamedTuple):
    """Some rows under one term: (n,) levels or series, and (n, s) loadings or times."""

    term: Learned
    codes: Ints
    values: Floats


@dataclass(frozen=True, eq=False)
class Dependence:
    """The terms that a `Structure` declares, with what they learned from the fitted rows.

    ``members`` marks each formula's terms. The controls come first, and ``spread`` and ``ar1``
    last. With ``chooses_curves``, the models of an average may each lack any of the `curves`.
    """

    terms: tuple[Learned, ...]
    members: Bools
    chooses_curves: bool = False

    @classmethod
    def learn(
        cls,
        structure: Structure,
        columns: Columns,
        counts: Floats | None,
        functions: Functions,
        centred: bool,
    ) -> Self:
        """Find the levels, and the scale of each slope."""
        counts = np.ones(len(columns)) if counts is None else counts
        learner = _Learner(structure.expressions, columns, counts, functions, centred)
        terms = [learner.control(term) for term in structure.controls]
        parts = [learner.part(part) for part in structure.parts]
        own = [[True] * len(terms) + [p in f for p in structure.parts] for f in structure.formulas]
        found = cls((*terms, *parts), np.array(own, bool))
        if centred:
            _refuse_far_origins(found, columns, functions)
        return found

    def narrowed(self, codes: Sequence[str]) -> Self:
        """Return the controls and the terms with some codes, as one formula's."""
        terms = tuple(term for term in self.terms if is_control(term) or term.code in codes)
        return type(self)(terms, np.ones((1, len(terms)), bool))

    def codes_of(self, formula: int) -> list[str]:
        """Return the group terms and ``ar1`` of one formula, as it would have them."""
        own = itertools.compress(self.terms, self.members[formula])
        return [term.code for term in own if not is_control(term)]

    @property
    def controls(self) -> list[Varying]:
        """The terms that have a flat prior."""
        return [term for term in self.terms if isinstance(term, Varying) and term.kind == "flat"]

    @property
    def curves(self) -> list[Expanded]:
        """The basis terms."""
        return [term for term in self.terms if isinstance(term, Expanded)]

    @property
    def scalings(self) -> list[Scaling]:
        """The ``spread`` terms, of which each formula has at most one."""
        return [term for term in self.terms if isinstance(term, Scaling)]

    @property
    def optional(self) -> Bools:
        """Marks the terms that some models lack."""
        if self.chooses_curves:
            return np.array([isinstance(term, Expanded) for term in self.terms])
        return ~self.members.all(axis=0)

    @property
    def needed(self) -> list[str]:
        """The columns that a new row must have."""
        varying = [term for term in self.terms if not isinstance(term, Serial)]
        expressions = [v.expression for term in varying for v in term.inputs.values()]
        expressions += [factor for term in self.controls for factor in term.grouping.factors]
        return list(dict.fromkeys(name for e in expressions for name in e.variables))

    @property
    def wanted(self) -> list[str]:
        """The columns without which a new row is in a new group or a new series."""
        names = [f.label for t in self.terms if not is_control(t) for f in t.grouping.factors]
        names += [term.clock.column for term in self.terms if isinstance(term, Serial)]
        return list(dict.fromkeys(names))

    def places(self, columns: Columns, functions: Functions) -> Floats:
        """Return the `Rows.places` of some rows."""
        limits.check_cells(len(columns), sum(self._widths))
        if not len(columns):
            return np.empty((0, sum(self._widths)))
        placed = [term.placed(columns, functions) for term in self.terms]
        return np.hstack([np.empty((len(columns), 0)), *placed])

    def unplaced(self, count: int) -> Floats:
        """Return the `places` of rows in new groups, with each control at its baseline."""
        places = np.zeros((count, sum(self._widths)))
        for term, start in zip(self.terms, np.cumsum([0, *self._widths]), strict=False):
            places[:, start] = -1 if _is_group(term) or isinstance(term, Serial) else 0
        return places

    def typical(self, columns: Columns, functions: Functions) -> Floats:
        """Return the same, but with the rows' own curves and, if they can give it, spread."""
        places, ends = self.unplaced(len(columns)), np.cumsum([0, *self._widths])
        for term, start, stop in zip(self.terms, ends, ends[1:], strict=False):
            if isinstance(term, Expanded | Scaling) and len(columns):
                read = {name for v in term.inputs.values() for name in v.expression.variables}
                if read <= columns.values.keys():
                    places[:, start:stop] = term.placed(columns, functions)
        return places

    @property
    def _widths(self) -> list[int]:
        return [1 + _width(term) for term in self.terms]

    def split(self, places: Floats | None) -> Iterator[Placed]:
        """Yield what `places` holds for each term."""
        assert places is not None
        parts = np.split(places, np.cumsum(self._widths), axis=1)
        for term, own in zip(self.terms, parts, strict=False):
            yield Placed(term, own[:, 0].astype(np.intp), own[:, 1:])

    def unknown_controls(self, places: Floats | None) -> Bools:
        """Mark the rows that have a new level of a control, about which nothing is known."""
        return np.any([(codes < 0) & is_control(t) for t, codes, _ in self.split(places)], axis=0)

    def order(self, places: Floats | None, rng: np.random.Generator) -> Ints:
        """Return the rows by the largest factor's levels, in random order, and then by time."""
        placed = list(self.split(places))
        term, codes, _ = max(placed, key=lambda each: len(each.term.grouping))
        last = placed[-1]
        within = last.values[:, 0] if isinstance(last.term, Serial) else rng.random(len(codes))
        # A few large groups are sampled within, so that all of them stay.
        level = rng.permutation(len(term.grouping))[codes] * (len(term.grouping) > 20)
        return np.lexsort([within, level])

    @property
    def notes(self) -> list[str]:
        """What a reader must know about the groups and the controls."""
        sizes = {t.grouping.name: len(t.grouping) for t in self.terms if _is_group(t)}
        described = listing(f"{name} ({counted(size, 'level')})" for name, size in sizes.items())
        notes = [f"Grouped by {described}."] * bool(sizes)
        if self.controls:
            each = (
                t.code + f" ({counted(len(t.grouping), 'level')})" * bool(t.grouping.factors)
                for t in self.controls
            )
            notes.append(
                f"Controlled for {listing(each)}. The intercept is at a control factor's first "
                "level, and at a numeric control's mean."
            )
        return notes


def _width(term: Learned) -> int:
    """Count the values that a term holds for each row."""
    if isinstance(term, Scaling):
        return term.noise.reported.shape[1]
    return 1 if isinstance(term, Serial) else len(term.basis)


def is_control(term: Learned) -> bool:
    """Return whether a term has a flat prior."""
    return isinstance(term, Varying) and term.kind == "flat"


def _is_group(term: Learned) -> bool:
    return isinstance(term, Varying) and term.kind in ("independent", "correlated")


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
        if not sd > 1e-13 * np.abs(x[:, j]).max():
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
    groups = [term for term in dependence.terms if isinstance(term, Varying) and _is_group(term)]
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
        counts = self.counts
        means = counts @ x / counts.sum()
        sd = np.sqrt(counts @ (x - means) ** 2 / max(counts.sum() - 1, 1))
        constant = slopes & ~(sd > 1e-13 * np.abs(means))
        if kind != "flat" and constant.any():
            name = layout.names[int(constant.argmax())]
            raise BayesregError(f"In {code}, {name} is constant, so it has no slope. Leave it out.")
        if not grouping.factors:
            return replace(found, centre=np.where(constant, x[0], means))
        if kind == "flat":
            return found
        if kind == "correlated" and self.centred:
            return replace(found, basis=_standardising(found, x, counts))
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
            if (size := size * _copies(by)) > _MOST_BY_LEVEL:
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
