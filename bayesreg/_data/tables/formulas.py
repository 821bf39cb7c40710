"""The formulas of a first fit, and what they ask of a table that has some columns."""

import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from bayesreg._core.errors import BayesregError
from bayesreg._data.formula.expressions import Functions
from bayesreg._data.formula.parsing import Model, expand
from bayesreg._data.readers.purpose import Purpose
from bayesreg._data.readers.table import UNNAMED
from bayesreg._data.tables.roles import Computed, Roles

_ROW_LABELS = re.compile(rf"{UNNAMED.pattern}|rownames|row\.names|\.\.\.1")


def row_labels(names: Sequence[str]) -> list[str]:
    """Return the first columns, if they only name the rows. Each round trip of a file adds one."""
    return list(itertools.takewhile(_ROW_LABELS.fullmatch, names))


@dataclass(frozen=True, eq=False)
class Formulas:
    """Formulas with their options, before any table is known."""

    texts: Sequence[str]
    roles: Roles
    functions: Functions
    controls: Sequence[str] = ()
    # A long formula is slow to expand, and both the reader's purpose and the schema need that.
    _models: dict[tuple[str, ...], Model] = field(default_factory=dict, init=False)

    def expanded(self, names: Sequence[str], aside: Collection[str] = ()) -> tuple[Model, Computed]:
        """Expand them for a table's columns. The dot leaves out those that are set ``aside``."""
        computed = Computed.of(self.roles, names, self.functions)
        skipped = {*row_labels(names), *computed.sources(self.roles.columns), *aside}
        free = tuple(name for name in names if name not in skipped)
        if free not in self._models:
            self._models[free] = expand(self.texts, free, self.functions, controls=self.controls)
        return self._models[free], computed

    def purpose(self, names: Sequence[str], aside: Collection[str] = ()) -> Purpose:
        """Say which of a table's columns they take as numbers, as levels and as times."""
        try:
            model, computed = self.expanded(names, aside)
        except BayesregError:  # it is raised again, after any fault of the file itself
            return Purpose(numbers=names)
        every = (model.response, *model.inputs, *model.offsets, *computed.expressions.values())
        strict = [e for e in every if not e.takes_any_text]
        numbers = [*self.roles.columns, *(name for e in strict for name in e.variables)]
        numbers += [lag.source for e in strict for lag in e.lags]
        clocks = [*model.structure.clocks, *(lag.clock for e in every for lag in e.lags)]
        times = [name for c in clocks if c and c.time for name in c.time.variables]
        times += model.structure.axes
        groups = [*model.structure.groups, *(name for c in clocks if c for name in c.series)]
        factors = [e.root.value for e in every if e.contrast and e.root.kind == "column"]
        computed_with = (name for e in every if e.root.kind != "column" for name in e.variables)
        others = {*numbers, *times, *computed_with}
        factors, groups = ([n for n in own if n not in others] for own in (factors, groups))
        return Purpose(numbers, factors, groups, times)
