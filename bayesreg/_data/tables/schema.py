"""Which columns of a table an analysis reads, and as what."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Bools
from bayesreg._core.errors import BayesregError, nearest, suggestion
from bayesreg._core.families import Family
from bayesreg._core.likelihoods.censored import SAMPLED_NORMAL
from bayesreg._core.likelihoods.ordinal import MOST_CATEGORIES, Ordinal
from bayesreg._data.formula.expressions import Expression, Functions, quote
from bayesreg._data.formula.parsing import Model
from bayesreg._data.formula.structure import GroupTerm, SpreadTerm, StructureOptions
from bayesreg._data.readers.purpose import Purpose
from bayesreg._data.readers.reading import Reading
from bayesreg._data.readers.source import Data
from bayesreg._data.readers.table import UNNAMED, RawTable
from bayesreg._data.tables.columns import Columns, Kind, as_factor, complete_rows, kind_of
from bayesreg._data.tables.formulas import Formulas, row_labels
from bayesreg._data.tables.loading import load
from bayesreg._data.tables.roles import Computed, Roles
from bayesreg._data.tables.subjects import check_controls, check_lags
from bayesreg._data.tables.timeline import Timeline
from bayesreg._display.wording import listing, shorten

_COUNTER = re.compile("index|id|row|obs", re.I)


@dataclass(frozen=True)
class Tally:
    """What happened to the rows of a table. ``missing`` counts the empty cells of each column."""

    rows: int = 0
    observations: int = 0
    dropped: int = 0
    unobserved: int = 0
    gaps: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    missing: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.rows + other.rows,
            self.observations + other.observations,
            self.dropped + other.dropped,
            self.unobserved + other.unobserved,
            tuple(dict.fromkeys(self.gaps + other.gaps)),
            tuple(dict.fromkeys(self.notes + other.notes)),
            self.missing + other.missing,
        )

    def check(self) -> None:
        """Refuse a table that leaves nothing to fit."""
        if self.rows:
            return
        if self.dropped:
            raise BayesregError(
                f"No complete rows remain: values are missing in {listing(self.gaps)}. "
                "Leave out a column that is mostly empty."
            )
        raise BayesregError(
            "Every frequency is zero." if self.unobserved else "The data has no rows."
        )


@dataclass(frozen=True, eq=False)
class Schema:
    """The formulas, and the kind of every column that they read, in the table's order.

    The ``computed`` columns come last. ``family`` is None for a class, and for a Gaussian
    response that is not censored.
    """

    model: Model
    roles: Roles
    kinds: Mapping[str, Kind]
    functions: Functions
    classifies: bool
    reading: Reading = field(default_factory=Reading)
    singles: frozenset[str] = frozenset()  # the columns that were stored as float32
    computed: Computed = field(default_factory=Computed)
    family: Family | None = None
    timeline: Timeline = field(default_factory=Timeline)
    group_prior: str | None = None
    # Whether the priors of (x | g) and of anova apply at the mean of x. Up to 0.2, at 0.
    centred: bool = True

    @property
    def streams(self) -> bool:
        """Whether the rows can be read a part at a time, and forgotten."""
        return self.reducible and not (self.model.structure or self.timeline.lags)

    @property
    def reducible(self) -> bool:
        """Whether a triangular factor can stand for the rows."""
        return not self.classifies and self.family is None

    @property
    def has_sigma(self) -> bool:
        """Whether the response is the linear predictor plus noise of a scale σ."""
        return self.family.has_sigma if self.family else not self.classifies

    @property
    def purpose(self) -> Purpose:
        """Has a later file read as the training file was, unless it has options of its own."""
        numbers = self.kinds.keys() - self.text_columns
        return Purpose(numbers, text=self.text_columns, earlier=self.reading)

    def load_new(self, data: Data, scored: bool = False) -> RawTable:
        """Read rows to predict, each in its place. Rows to be ``scored`` lose their totals."""
        table = load(data, replace(self.purpose, keep_empty=True), fitted=scored)
        return self._spelled(table)

    def _spelled(self, table: RawTable) -> RawTable:
        return table.spelled({*self.kinds, *self.timeline.sources(self.kinds)})

    def after(self, table: RawTable) -> "Schema":
        """Return the schema whose series have seen a table's rows."""
        timeline = self.timeline.after(self._spelled(table), self.given_kinds, self.functions)
        return replace(self, timeline=timeline)

    @property
    def given_kinds(self) -> dict[str, Kind]:
        """The kinds of all but the ``computed`` columns."""
        return {n: kind for n, kind in self.kinds.items() if n not in self.computed.expressions}

    @cached_property
    def text_columns(self) -> frozenset[str]:
        """The columns that a reader must not turn into numbers."""
        return frozenset(name for name, kind in self.kinds.items() if kind == "text")

    def read(self, table: RawTable, names: Collection[str]) -> tuple[Columns, Bools, list[str]]:
        """Return the complete rows of some columns, as ``complete_rows`` does."""
        sources = self.computed.sources(names)
        table = self.timeline.added(self._spelled(table), sources, self.functions)
        present = set(table.names)
        absent = [name for name in sources if name not in present]
        check_present([*self.timeline.sources(absent), *sources], table)
        wanted = set(sources)
        kinds = {name: kind for name, kind in self.kinds.items() if name in wanted}
        columns, complete, gaps = complete_rows(table, kinds)
        columns = self.computed.added(columns, names, self.functions)
        self.roles.check(columns)
        return columns, complete, gaps

    def training_rows(self, table: RawTable) -> tuple[Columns, Tally]:
        """Return the rows that count towards a fit."""
        spelled = self._spelled(table)
        # Unlike rows to predict, these must hold the values that later rows will take as lags.
        lacking = [name for name in self.timeline.lags if name not in spelled.frame]
        check_present(self.timeline.sources(lacking), spelled)
        columns, _, gaps = self.read(table, self.kinds)
        complete = len(columns)
        observations = complete
        if self.roles.frequencies is not None:
            counts = columns.values[self.roles.frequencies]
            columns, observations = columns.take(counts > 0), int(counts.sum())
        dropped, kept = len(table.frame) - complete, len(columns)
        # A lag is absent at the start of every series, so count the table's own columns.
        frame = spelled.frame
        own = [name for name in self.timeline.sources(gaps) if name in frame]
        missing = +Counter({name: _count_missing(frame[name]) for name in own})
        unobserved = complete - kept
        tally = Tally(kept, observations, dropped, unobserved, tuple(gaps), table.notes, missing)
        return columns, tally


def _count_missing(column: pd.Series) -> int:
    missing = column.isna() if column.dtype.kind in "fiu" else as_factor(column).codes < 0
    return int(missing.sum())


def check_present(names: Collection[str], table: RawTable) -> None:
    """Refuse a name that matches no column, or more than one."""
    counts = Counter(table.names)
    for name in names:
        if counts[name] > 1:
            raise BayesregError(f"The data has {counts[name]} columns named {name!r}. Rename them.")
        if counts[name]:
            continue
        advice = suggestion(name, counts)
        if spaced := [c for c in counts if name in re.split(r"\W+", c)]:
            advice = f"Did you mean {quote(spaced[0])}? Such a name needs its back-ticks."
        if table.from_file and len(counts) == 1:
            advice += " If the file has more columns than this one, give its separator as sep."
        elif table.from_file and not spaced and nearest(name, counts) is None:
            advice += " The file needs a row of names; if that is another row, give header_row."
        raise BayesregError(f"The data has no column {shorten(name)!r}. {advice}")


def find_schema(
    formulas: Formulas,
    table: RawTable,
    classifies: bool,
    family: Family | None = None,
    options: StructureOptions | None = None,
) -> tuple[Schema, list[str]]:
    """Match formulas to a table, and return notes on what was decided."""
    names, roles, functions = table.names, formulas.roles, formulas.functions
    model, computed = formulas.expanded(names, table.aside)
    taken = computed.sources(roles.columns)
    timeline = Timeline.of(model.structure.clocks, [model.response, *model.inputs, *model.offsets])
    if (matched := table.spelled([*timeline.sources(model.mentioned), *taken])) is not table:
        return find_schema(formulas, matched, classifies, family, options)
    family = family_for(model.response, family, options is not None)
    check_structure(model, options, family)
    check_present(timeline.sources(name for name in timeline.made if name not in names), table)
    timeline = timeline.dated(table)
    as_given, table = table, timeline.added(table, timeline.made, functions)
    names = table.names
    check_present(taken, table)
    if family is not None and not family.has_sigma and roles.weights is not None:
        raise BayesregError(
            f"Precision weights have no meaning in the {family.title} family. Give repeated rows "
            "as frequencies, an exposure as offset(log(exposure)), and binomial trials as "
            "cbind(successes, failures)."
        )
    computed = computed.with_offsets(model.offsets)
    expressions = [model.response, *model.inputs, *computed.expressions.values()]
    used = {name for expression in expressions for name in expression.variables}
    used.update(model.structure.groups, timeline.made)
    removed = set(table.removed) - used
    named = [n for n in model.mentioned if n not in removed and n not in timeline.made]
    check_present([*named, *sorted(model.dotted)], as_given)
    for name in filter(UNNAMED.fullmatch, sorted(model.dotted)):
        raise BayesregError(
            f"Column {names.index(name) + 1} has values but no name. Name it, or leave it out "
            f"with '- {quote(name)}'. If the names are in another row, give header_row."
        )
    strict = {
        name for e in expressions[classifies:] if not e.takes_any_text for name in e.variables
    }
    kinds: dict[str, Kind] = {}
    for name in names:
        if name in computed.names(roles) and name not in computed.expressions:
            kinds[name] = "number"
        elif name in used:
            smoothed = name in model.structure.axes
            kinds[name] = kind_of(table, name, any_text=name not in strict, smoothed=smoothed)
    _check_periods(model, kinds)
    for name in computed.expressions.keys() & kinds.keys():
        raise BayesregError(f"The offset {name} is also the name of a column. Rename the column.")
    if isinstance(family, Ordinal):
        _check_order(model.response, table)
    check_controls(model, as_given)
    check_lags(model, timeline, as_given)
    timeline.check_reached(table)
    notes = list(table.notes)
    if model.dot and not used.issuperset(row_labels(names)):
        notes.append("Left out the unnamed first column, which holds row labels.")
    for name in filter(_COUNTER.fullmatch, sorted(model.dotted)):
        column = table.frame[name]
        if column.dtype.kind in "iuf" and len(column) > 2 and (column.diff().dropna() == 1).all():
            notes.append(f"Column {name} only counts the rows. To leave it out, write '- {name}'.")
    notes += timeline.notes
    expressions += filter(None, [*model.response.beside, *(c.time for c in timeline.clocks)])
    called = {n.value for e in expressions for n in e.root.walk() if n.kind == "user"}
    functions = {name: functions[name] for name in sorted(called)}
    stored = {name: getattr(t := table.column(name).dtype, "numpy_dtype", t) for name in kinds}
    singles = frozenset(name for name in kinds if stored[name] in (np.float32, np.float16))
    labelled = {n: c for n, c in table.reading.labelled.items() if c and kinds.get(n) == "number"}
    reading = replace(table.reading, labelled=labelled).labelling(kinds, names)
    kinds.update(dict.fromkeys(computed.expressions, "number"))
    schema = Schema(model, roles, kinds, functions, classifies, reading, singles, computed, family)
    group_prior = options.group_prior if options else None
    return replace(schema, timeline=timeline, group_prior=group_prior), notes


def _check_periods(model: Model, kinds: Mapping[str, Kind]) -> None:
    """Refuse a period that is a number for dates, or a word for numbers."""
    for smooth in (each for each in model.structure.smooths if each.period):
        dated = kinds.get(model.structure.expressions[smooth.inputs[0]].label) == "date"
        if dated != isinstance(smooth.period, str):
            held, period = ("dates", "year") if dated else ("numbers", 12)
            raise BayesregError(
                f"In {smooth.code}, {smooth.inputs[0]} holds {held}, so give the period "
                f"{'as a word' if dated else 'in their unit'}, as in "
                f"{replace(smooth, period=period).code}."
            )


def no_order(response: Expression, levels: Sequence[object]) -> BayesregError:
    """Return the refusal of an ordinal response that is plain text."""
    code = quote(response.root.value) if response.root.kind == "column" else response.code
    return BayesregError(
        f"The response {response.label} is text, which has no order. Write it as "
        f"C({code}, levels={list(levels[:MOST_CATEGORIES])}), with the levels rearranged from the "
        "lowest to the highest."
    )


def _check_order(response: Expression, table: RawTable) -> None:
    """Refuse a categorical whose only order is the alphabet's, which pandas gives by default."""
    dtype = table.frame[response.label].dtype if response.is_column else None
    if isinstance(dtype, pd.CategoricalDtype) and not dtype.ordered:
        levels = dtype.categories.tolist()
        if all(isinstance(level, str) for level in levels) and levels == sorted(levels):
            raise no_order(response, levels)


def family_for(response: Expression, family: Family | None, bayesian: bool = True) -> Family | None:
    """Return the family of a response that may be censored, or refuse it."""
    if not response.censoring:
        return family
    if not bayesian or (family is not None and type(family).log_tail is Family.log_tail):
        raise BayesregError(
            "censored() is for fit and average, with the family gaussian, student or gamma. Use "
            "one of those, or write the response without it."
        )
    return family or SAMPLED_NORMAL


def check_structure(model: Model, options: StructureOptions | None, family: Family | None) -> None:
    """Refuse dependent rows where they would be taken for independent ones."""
    structure = model.structure
    if structure and options is None:
        raise BayesregError(
            "Group terms, ar1 and controls are for fit and average, as are s() and spread(), and "
            "not for least squares, ridge or a classifier. Use fit, with family='binomial' for "
            "two classes."
        )
    if family is not None and structure.clocks:
        (clock, *_), response = structure.clocks, quote(model.response.variables[0])
        shared = [":".join(map(quote, clock.series))] if clock.series else []
        shared += [clock.time.code] if clock.time and clock.time.is_column else []
        within = clock.code.removeprefix("ar1(") if clock.variables else "series=[])"
        others = [*(f"(1 | {name})" for name in shared), f"lag({response}, 1, {within}"]
        raise BayesregError(
            f"ar1 needs Gaussian noise that is seen in full, unlike the {family.title} family's. "
            f"Leave it out, and add {listing(others, last='or')} for what the rows share."
        )
    spread = any(isinstance(part, SpreadTerm) for part in structure.parts)
    if spread and family is not None and not family.has_sigma:
        raise BayesregError(
            f"spread describes the scale of Gaussian or Student noise, which the {family.title} "
            "family does not have. Leave it out."
        )
    grouped = any(isinstance(part, GroupTerm) for part in structure.parts)
    if options and options.group_prior is not None and not grouped:
        raise BayesregError("group_prior needs a group term in the formula, such as (1 | g).")


def check_identifier(schema: Schema, expression: Expression, levels: int, rows: int) -> None:
    """Refuse a factor under ``.`` that has a level for every row."""
    if expression.label in schema.model.dotted and levels == rows > 2:
        raise BayesregError(
            f"Column {expression.label!r} has a different text in every row, so it is an "
            f"identifier, not a predictor. Leave it out with '. - {expression.code}'."
        )
