"""Where each row stands among the groups, the controls, the smooths and the series."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._data import limits
from bayesreg._data.design.grouping import Grouping
from bayesreg._data.design.layout import INTERCEPT, Layout
from bayesreg._data.design.noise import NoiseColumns
from bayesreg._data.formula.bases import Basis
from bayesreg._data.formula.expressions import Clock, Functions
from bayesreg._data.formula.structure import BasisTerm
from bayesreg._data.tables.columns import Columns
from bayesreg._data.tables.variables import Variable
from bayesreg._display.wording import counted, listing

_FEW_GROUPS = 20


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
        if not self.grouping.factors:
            return list(self.layout.names)
        group = self.grouping.name
        return [group if name == INTERCEPT else f"{name} | {group}" for name in self.layout.names]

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
        own = values[by][:, None] == np.arange(copies(self.inputs[by]))
        return (own[:, :, None] * z[:, None]).reshape(len(z), -1)

    def placed(self, columns: Columns, functions: Functions) -> Floats:
        """Return the one level, and then the basis."""
        return np.column_stack([np.zeros(len(columns)), self.columns(columns, functions)])


def copies(by: Variable) -> int:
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
            places[:, start] = -1 if is_group(term) or isinstance(term, Serial) else 0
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
        level = rng.permutation(len(term.grouping))[codes]
        return np.lexsort([within, level] if len(term.grouping) > _FEW_GROUPS else [within])

    @property
    def notes(self) -> list[str]:
        """What a reader must know about the groups and the controls."""
        sizes = {t.grouping.name: len(t.grouping) for t in self.terms if is_group(t)}
        described = listing(f"{name} ({counted(size, 'level')})" for name, size in sizes.items())
        notes = [f"Grouped by {described}."] if sizes else []
        if self.controls:
            each = (
                f"{t.code} ({counted(len(t.grouping), 'level')})" if t.grouping.factors else t.code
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


def is_group(term: Learned) -> bool:
    """Return whether a term has an effect for each group, with an unknown sd."""
    return isinstance(term, Varying) and term.kind in ("independent", "correlated")
