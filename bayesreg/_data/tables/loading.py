"""Every accepted kind of data as one table."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import pandas as pd
from pandas.api import types

from bayesreg._data.readers.memory import table_of
from bayesreg._data.readers.reading import Purpose, Uses
from bayesreg._data.readers.source import Data, Request, Source, names_file, open_source, options_of
from bayesreg._data.readers.table import REMOVED, RawTable
from bayesreg._data.readers.totals import without_totals
from bayesreg._data.tables.columns import has_long_codes
from bayesreg._data.tables.dates import date_style

__all__ = ["REMOVED", "as_source", "load", "read_frame", "read_labels", "requested", "settled"]

_TEXT = ("string", "categorical")


def with_options(data: Data) -> Source:
    """Return a file or a table as a `Source`."""
    return data if isinstance(data, Source) else Source(data)


def as_source(data: Data) -> Source | None:
    """Return the file that ``data`` names, if it names one."""
    if names_file(data):
        return Source(data)
    return data if isinstance(data, Source) and names_file(data.path) else None


def requested(data: Data, purpose: Purpose) -> Request:
    """Return the data, and what it is read for."""
    return Request(**dict[str, Any](vars(with_options(data)), purpose=purpose))


def load(
    data: Data, text: Collection[str] = (), *, keep_empty: bool = False, fitted: bool = False
) -> RawTable:
    """Read a whole table. In a file, the columns in ``text`` stay text.

    Rows that are to be ``fitted`` lose their totals.
    """
    source = with_options(data)
    options, purpose = options_of(source)
    files = open_source(source, keep_empty=keep_empty) if names_file(source.path) else None
    table = files.read(text) if files else table_of(source.path, options)
    return settled(without_totals(table, files) if fitted else table, purpose)


def settled(table: RawTable, purpose: Purpose) -> RawTable:
    """Return a table whose labels and times are read as later ones will be, or earlier were."""
    if purpose.earlier:
        return replace(table, reading=replace(table.reading, dates=purpose.earlier.dates))
    frame, names = table.frame, table.frame.columns.tolist()
    uses, single = purpose.uses(names), set(frame.columns.drop_duplicates(keep=False))
    labels = sorted(single.intersection([*uses.factors, *uses.groups]))
    long = [name for name in labels if has_long_codes(frame[name])]
    frame = frame.astype(dict.fromkeys(long, "str")) if long else frame
    texts = tuple(name for name in labels if types.infer_dtype(frame[name]) in _TEXT)
    dates = {n.casefold(): date_style(table, n) for n in sorted(single.intersection(uses.times))}
    return replace(table, frame=frame, reading=replace(table.reading, labels=texts, dates=dates))


def read_frame(data: Data) -> pd.DataFrame:
    """Return any accepted data as a pandas frame."""
    return with_options(data).read()


def read_labels(data: Data, name: str) -> RawTable:
    """Read a table as a fit does, with a column that names groups or holds times."""
    purpose = Purpose(lambda _: (), uses=lambda _: Uses(groups=[name]))
    return load(requested(data, purpose), fitted=True)
