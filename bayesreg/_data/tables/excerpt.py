"""A few rows of a table, with the columns that no formula reads, for noticing times and groups."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Ints
from bayesreg._data.readers.table import UNNAMED, RawTable
from bayesreg._data.tables.columns import Columns
from bayesreg._data.tables.schema import Schema
from bayesreg._display.cautions import Caution

MOST_USED = 200  # columns
_MOST_UNUSED = 40
_RUNS, _RUN = 50, 100  # neighbours stay together, and a sorted table is covered from end to end


@dataclass(frozen=True, eq=False)
class Excerpt:
    """Some of the fitted rows, in their order. It is held in memory and never saved.

    Attributes
    ----------
    used : Columns or None
    unused : DataFrame
        The same rows of some other columns.
    noticed : mapping
        In place of those, for a saved result: what was found in them, by the model's columns.
    """

    used: Columns | None
    unused: pd.DataFrame = field(default_factory=pd.DataFrame)
    noticed: Mapping[tuple[str, ...], tuple[Caution, ...]] = field(default_factory=dict)

    @classmethod
    def of(cls, schema: Schema, table: RawTable, used: Columns | None = None) -> Self | None:
        """Take an excerpt of a table, whose complete rows may be at hand as ``used``."""
        if schema.roles.frequencies or len(schema.kinds) > MOST_USED:
            return None
        used = schema.training_rows(table)[0] if used is None else used
        table = table.spelled(schema.kinds)
        frame, rows = table.frame, runs(len(used))
        some = used if len(rows) == len(used) else used.take(rows)
        # A lag's time was made here, so no advice may name it.
        made = {c.column for c in schema.timeline.clocks if c not in schema.timeline.serial}
        some = some.select([name for name in some.values if name not in made])
        places = {name: j for j, name in enumerate(table.names)}
        spare = [j for n, j in places.items() if not (n in schema.kinds or UNNAMED.fullmatch(n))]
        if not spare:
            return cls(some)
        if len(spare) > _MOST_UNUSED:  # measurements are the least likely to be times or groups
            kinds = table.dtype_kinds
            spare = sorted(spare, key=lambda j: (kinds[j] == "f", kinds[j] in "iub"))[:_MOST_UNUSED]
            frame, spare = frame.take(spare, axis=1), list(range(_MOST_UNUSED))
        if len(used) < len(frame) and frame.index.is_unique:
            rows = frame.index.get_indexer(some.index)
        elif len(used) < len(frame):
            rows = np.flatnonzero(schema.read(table, schema.kinds)[1])[rows]
        return cls(some, frame.take(rows).take(spare, axis=1).reset_index(drop=True))

    def followed_by(self, later: Self | None) -> Self | None:
        """Return an excerpt of both sets of rows."""
        if later is None or self.used is None or later.used is None:
            return None
        used = Columns.join([self.used, later.used])
        unused = pd.concat([self.unused, later.unused], join="inner", ignore_index=True)
        rows = runs(len(used))
        return type(self)(used.take(rows), unused.reindex(rows).reset_index(drop=True))


def runs(n: int) -> Ints:
    """Return every position or, of many, some evenly spread runs."""
    if n <= _RUNS * _RUN:
        return np.arange(n)
    return (np.arange(_RUNS)[:, None] * (n - _RUN) // (_RUNS - 1) + np.arange(_RUN)).ravel()
