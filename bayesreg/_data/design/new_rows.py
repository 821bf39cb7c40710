"""Encoding rows to predict or to score, each of which keeps its place."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Bools, Ints
from bayesreg._core.errors import BayesregError, warn
from bayesreg._data.design.encoder import Encoder
from bayesreg._data.design.notes import near_groups
from bayesreg._data.design.rows import Rows
from bayesreg._data.readers.table import RawTable, row_name
from bayesreg._data.tables.columns import Columns
from bayesreg._display.wording import counted, listing

# What a row without a result holds. It is in no group, and counts as one uncensored trial.
_BLANKS = {
    "x": np.nan,
    "y": np.nan,
    "offset": np.nan,
    "weights": 1.0,
    "frequencies": 1.0,
    "trials": 1.0,
    "places": -1.0,
    "censoring": 0.0,
}


def encode_table(
    encoder: Encoder, table: RawTable, *, response: bool, packed: bool, weighted: bool, placed: bool
) -> Rows:
    """Encode new rows as `Design.encode` says, but give no weights to rows that lack them."""
    frame, dependence = table.frame, encoder.dependence
    if not len(frame):
        raise BayesregError("The new data has no rows.")

    def warn_of(positions: Ints, sentence: str) -> None:
        first = row_name(frame.index, int(positions[0]), table.from_file)
        warn(f"{sentence} will have no result; the first is {first}.")

    names = _columns_to_read(encoder, frame, response, weighted, placed)
    columns, complete, gaps = encoder.schema.read(table, names)
    if dependence is not None and not placed:
        rows = encoder.scoped(dependence=None).rows(columns, response=response, packed=packed)
        rows = replace(rows, places=dependence.typical(columns, encoder.functions))
    else:
        rows = encoder.rows(columns, response=response, packed=packed)
    for note in near_groups(encoder, columns):
        warn(note)
    if gaps:
        lost = np.flatnonzero(~complete)
        warn_of(lost, f"{counted(len(lost), 'new row')} with a missing value in {listing(gaps)}")
    unknown = _in_unknown_cells(encoder, columns)
    cause = encoder.gaps.describe() if unknown.any() else "a new level of a control"
    if dependence is not None:
        unknown |= dependence.unknown_controls(rows.places)
    if unknown.any():
        lost = np.flatnonzero(complete)[unknown]
        warn_of(
            lost, f"What depends on {cause} is not estimable, so {counted(len(lost), 'new row')}"
        )
        rows, complete = rows.take(~unknown), complete.copy()
        complete[lost] = False
    return rows if complete.all() else _with_blanks(rows, frame.index, complete)


def _columns_to_read(
    encoder: Encoder, frame: pd.DataFrame, response: bool, weighted: bool, placed: bool
) -> list[str]:
    """Return the columns that new rows must have, and the optional ones that these do have."""
    names = [*encoder.variables, *(encoder.response_variables if response else ())]
    sources = encoder.schema.computed.sources
    if encoder.offset is not None:
        given = {*frame.columns, *encoder.schema.timeline.lags}
        for name in (name for name in sources([encoder.offset]) if name not in given):
            raise BayesregError(f"The new data needs the offset column {name!r}.")
        names.append(encoder.offset)
    optional = (encoder.weights if weighted else None, encoder.frequencies if response else None)
    names += encoder.schema.computed.available(optional, frame.columns)
    trials = encoder.outcome.expression.trials
    if trials and all(n in frame and frame[n].notna().any() for n in trials.variables):
        names += trials.variables
    if encoder.dependence is not None and placed:
        names += [
            *encoder.dependence.needed,
            *_given(encoder, encoder.dependence.wanted, frame.columns),
        ]
    elif encoder.dependence is not None:
        names += [name for name in encoder.dependence.needed if name in frame.columns]
    return names


def _given(encoder: Encoder, wanted: Sequence[str], present: Collection[str]) -> list[str]:
    """Return the columns of groups and times that a table can give, and warn of the rest."""
    sources = encoder.schema.timeline.sources
    lacking = {n: set(sources([n])).difference(present) for n in wanted if n not in present}
    if absent := sorted({repr(name) for names in lacking.values() for name in names}):
        warn(
            f"The new data has no column {listing(absent)}, so each row is predicted as in a "
            "new group or series. Add it to use what is known of the fitted ones."
        )
    return [name for name in wanted if not lacking.get(name)]


def _in_unknown_cells(encoder: Encoder, columns: Columns) -> Bools:
    """Mark the rows that lie in a cell for which there is no prediction."""
    found = np.zeros(len(columns), bool)
    for factors, table in encoder.gaps.unknown.items() if len(columns) else ():
        codes = (encoder.inputs[code].evaluate(columns, encoder.functions) for code in factors)
        found |= table[tuple(each.astype(np.intp) for each in codes)]
    return found


def _with_blanks(rows: Rows, index: pd.Index, complete: Bools) -> Rows:
    """Return the rows with a blank one wherever ``complete`` is false."""
    arrays = {}
    for name, blank in _BLANKS.items():
        if (values := getattr(rows, name)) is not None:
            arrays[name] = np.full((len(complete), *values.shape[1:]), blank)
            arrays[name][complete] = values
    return replace(rows, index=index, complete=complete, **arrays)
