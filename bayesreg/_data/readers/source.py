"""A file with the options for reading it."""

import numbers
import os
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from itertools import combinations
from typing import Any

import pandas as pd

from bayesreg._core.errors import BayesregError, warn
from bayesreg._core.options import check_count
from bayesreg._data.readers.memory import not_a_table, table_of
from bayesreg._data.readers.opening import Files, open_files
from bayesreg._data.readers.purpose import NO_PURPOSE, Purpose
from bayesreg._data.readers.reading import Reading, ReadOptions, stated

_FOR_TABLES = {"missing", "not_missing", "totals", "date_order", "labels"}


def names_file(data: object) -> bool:
    """Return whether data is a path."""
    return isinstance(data, str | os.PathLike)


@dataclass(frozen=True)
class Source(ReadOptions):
    """A file, a folder of Parquet files, standard input or a table, with options for reading it.

    Pass one as ``data`` when a plain path is not enough. What is not given is found from the file.

    Parameters
    ----------
    path : str, path or table
        A CSV, TSV, Parquet, Excel, Stata, SPSS, SAS or R file; a folder of Parquet files; or
        ``"-"``. A table such as a DataFrame takes only ``missing``, ``not_missing``, ``totals``,
        ``date_order`` and ``labels``.
    sep : str, optional
        The sign between cells, or ``"tab"`` or ``"space"``.
    decimal : {".", ","}, optional
        The decimal mark.
    thousands : str, optional
        The mark between groups of three digits.
    encoding : str, optional
        Needed for text that is neither Unicode nor Windows-1252.
    sheet : str or int, optional
        A sheet's name, or its number among the visible sheets, counting from 1. By default, the
        first visible sheet that holds a table. In an ``.RData`` file, the name of a data frame.
    header_row : int, optional
        The row of column names, counting from 1.
    first_row, last_row : int, optional
        The first and last rows of data in a text file or a sheet, counted as ``header_row`` is.
    missing : list of str, optional
        More spellings of a missing value, such as ``["-999"]``. A list that includes ``""``
        replaces the usual spellings, so ``[""]`` makes ``NA`` an ordinary level.
    not_missing : list of str, optional
        Values that look like codes for a missing value but are real, such as ``["999", "NA"]``.
    totals : {"drop", "keep"}, optional
        What to do with a row that may sum up the others. ``"keep"`` fits every row.
    date_order : {"dmy", "mdy", "ymd"}, optional
        The order of the day, month and year in dates such as ``01/02/2024``.
    labels : dict, optional
        Readable names with units, for reports and plots, such as ``{"wt": "Weight (kg)"}``. A
        Stata, SPSS or SAS file brings its own.
    chunk_rows : int, optional
        Stream the file this many rows at a time, without keeping the rows.
    scheduler : str or distributed.Client, optional
        The Dask cluster that reduces Parquet files. Its workers must see the same paths.

    Examples
    --------
    >>> br.fit("y ~ .", br.Source("survey.csv", sep=";", missing=["-999"]))  # doctest: +SKIP
    """

    path: Any
    _: KW_ONLY
    chunk_rows: int | None = None
    scheduler: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not names_file(self.path):
            if self.path is None or isinstance(self.path, numbers.Number | bytes | Source):
                raise not_a_table(self.path)
            for name in self._given().keys() - _FOR_TABLES:
                raise BayesregError(f"{name} is an option for a file, and this is a table.")
        if self.chunk_rows is not None:
            check_count("chunk_rows", self.chunk_rows, maximum=10**9)

    def _given(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k != "path" and v is not None}

    def __repr__(self) -> str:
        path = repr(os.fspath(self.path)) if names_file(self.path) else type(self.path).__name__
        return f"Source({', '.join([path, *(f'{k}={v!r}' for k, v in self._given().items())])})"

    def read(self) -> pd.DataFrame:
        """Return the whole table. A column with a cell that is not a number stays text."""
        if not names_file(self.path):
            return table_of(self.path, options_of(self)).frame
        files = open_source(self)
        if grid := files.grid:
            grid.purpose = Purpose(numbers=grid.names)
            for doubt in grid.unsure_decimals:
                warn(doubt)  # a frame has no notes to show
        return files.read().frame.reset_index(drop=True)


def options_of(source: Source, earlier: Reading | None = None) -> ReadOptions:
    """Return a source's options, with the codes of an earlier file."""
    # Plain options, because they travel to a cluster's workers and a client cannot.
    own = stated(source)
    if earlier:
        given = earlier.given
        for name, other in ("missing", "not_missing"), ("not_missing", "missing"):
            kept = [
                c for c in getattr(given, name) or () if c not in (getattr(source, other) or ())
            ]
            own.setdefault(name, kept or None)
    return ReadOptions(**own)


def open_source(source: Source, purpose: Purpose = NO_PURPOSE) -> Files:
    """Open a file. An earlier file's layout holds as far as it leads to the result's columns."""
    name, own = os.fspath(source.path), stated(options_of(source, purpose.earlier))
    given = stated(purpose.earlier.given) if purpose.earlier else {}
    layout = [key for key in ("sep", "sheet", "header_row") if key in given]
    for size in range(len(layout), 0, -1):
        for keys in combinations(layout, size):
            with suppress(BayesregError):
                files = open_files(name, ReadOptions(**{k: given[k] for k in keys} | own), purpose)
                if files.grid is None or purpose.fits(files.grid.names):
                    return files
    return open_files(name, ReadOptions(**own), purpose)


# A path, a Source, a dict of columns, a list of records, an xarray Dataset, or a pandas, Polars,
# Arrow or Dask frame. Naming those types here would mean importing them.
type Data = Any
