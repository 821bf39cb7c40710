"""Every accepted kind of data as one table.

A file is opened as far as its names. The formulas turn those into a `Purpose`, with which the
reader types the cells. Later rows have their purpose from the start.
"""

import os
from dataclasses import replace

from pandas.api import types

from bayesreg._data.readers.memory import table_of
from bayesreg._data.readers.opening import Files
from bayesreg._data.readers.purpose import NO_PURPOSE, Purpose
from bayesreg._data.readers.reading import Reading
from bayesreg._data.readers.source import Data, Source, names_file, open_source, options_of
from bayesreg._data.readers.table import RawTable
from bayesreg._data.readers.totals import without_totals
from bayesreg._data.tables.columns import has_long_codes
from bayesreg._data.tables.dates import date_style
from bayesreg._data.tables.formulas import Formulas

_TEXT = ("string", "categorical")


def with_options(data: Data) -> Source:
    """Return a file or a table as a `Source`."""
    return data if isinstance(data, Source) else Source(data)


def as_source(data: Data) -> Source | None:
    """Return the file that ``data`` names, if it names one."""
    if names_file(data):
        return Source(data)
    return data if isinstance(data, Source) and names_file(data.path) else None


def files_of(data: Data) -> tuple[str, ...]:
    """Return the path of the data, if it is a file."""
    source = as_source(data)
    return (os.path.abspath(os.path.expanduser(source.path)),) if source else ()


def earlier_reading(wanted: Purpose | Formulas) -> Reading | None:
    """Return how the result's own file was read, if these are later rows."""
    return wanted.earlier if isinstance(wanted, Purpose) else None


def opened(source: Source, wanted: Purpose | Formulas) -> Files:
    """Return the readers of a file, told what it is wanted for."""
    if isinstance(wanted, Purpose):
        return open_source(source, wanted)
    files = open_source(source)
    if files.grid:
        files.grid.purpose = wanted.purpose(files.grid.names)
    return files


def load(data: Data, wanted: Purpose | Formulas = NO_PURPOSE, *, fitted: bool = False) -> RawTable:
    """Read a whole table. Rows that are to be ``fitted`` lose their totals."""
    source = with_options(data)
    if names_file(source.path):
        return read_whole(opened(source, wanted), wanted, fitted=fitted)
    table = table_of(source.path, options_of(source, earlier_reading(wanted)))
    return settled(without_totals(table) if fitted else table, wanted)


def read_whole(files: Files, wanted: Purpose | Formulas, *, fitted: bool) -> RawTable:
    """Do as `load` does, for a file that has been `opened`."""
    table = files.read(wanted.text if isinstance(wanted, Purpose) else ())
    return settled(without_totals(table, files) if fitted else table, wanted)


def settled(table: RawTable, wanted: Purpose | Formulas) -> RawTable:
    """Return a table whose levels and times are read as later ones will be, or earlier were."""
    if earlier := earlier_reading(wanted):
        return replace(table, reading=replace(table.reading, dates=earlier.dates))
    frame, names = table.frame, table.names
    purpose = wanted if isinstance(wanted, Purpose) else wanted.purpose(names, table.aside)
    if not (purpose.factors or purpose.groups or purpose.times):
        return table
    purpose, single = purpose.spelled(names), set(frame.columns.drop_duplicates(keep=False))
    coded = sorted(single.intersection([*purpose.factors, *purpose.groups]))
    long = [name for name in coded if has_long_codes(frame[name])]
    frame = frame.astype(dict.fromkeys(long, "str")) if long else frame
    texts = tuple(name for name in coded if types.infer_dtype(frame[name]) in _TEXT)
    dates = {n.casefold(): date_style(table, n) for n in sorted(single.intersection(purpose.times))}
    reading = replace(table.reading, kept_as_text=texts, dates=dates)
    return replace(table, frame=frame, reading=reading)


def read_groups(data: Data, name: str) -> RawTable:
    """Read a table as a fit does, with a column that names groups or holds times."""
    return load(data, Purpose(groups=[name]), fitted=True)
