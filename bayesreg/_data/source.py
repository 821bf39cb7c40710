"""A file with the options for reading it."""

import os
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import combinations
from typing import Any

import pandas as pd

from bayesreg._core.errors import BayesregError, warn
from bayesreg._core.files import PathLike
from bayesreg._core.options import check_count
from bayesreg._data.readers.grid import CellGrid
from bayesreg._data.readers.opening import Files, open_files
from bayesreg._data.reading import Purpose, ReadOptions, stated


@dataclass(frozen=True)
class Source(ReadOptions):
    """A file, a folder of Parquet files or standard input, with options for reading it.

    Pass one as ``data`` when a plain path is not enough. What is not given is found from the file.

    Parameters
    ----------
    path : str or path
        A CSV, TSV, Parquet, Excel, Stata, SPSS or SAS file; a folder of Parquet files; or
        ``"-"``.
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
        first visible sheet that holds a table.
    header_row : int, optional
        The row of column names, counting from 1.
    last_row : int, optional
        The last row of the table in a text file or a sheet, counted as ``header_row`` is.
    missing : list of str, optional
        More spellings of a missing value, such as ``["-999"]``. A list that includes ``""``
        replaces the usual spellings, so ``[""]`` makes ``NA`` an ordinary level.
    chunk_rows : int, optional
        Stream the file this many rows at a time, without keeping the rows.
    scheduler : str or distributed.Client, optional
        The Dask cluster that reduces Parquet files. Its workers must see the same paths.

    Examples
    --------
    >>> br.fit("y ~ .", br.Source("survey.csv", sep=";", missing=["-999"]))  # doctest: +SKIP
    """

    path: PathLike
    _: KW_ONLY
    chunk_rows: int | None = None
    scheduler: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.path, str | os.PathLike):
            raise BayesregError(f"path must name a file; got {type(self.path).__name__}.")
        if self.chunk_rows is not None:
            check_count("chunk_rows", self.chunk_rows, maximum=10**9)

    def __repr__(self) -> str:
        given = [f"{k}={v!r}" for k, v in vars(self).items() if k != "path" and v is not None]
        return f"Source({', '.join([repr(os.fspath(self.path)), *given])})"

    def read(self) -> pd.DataFrame:
        """Return the whole table. A column with a cell that is not a number stays text."""
        files = open_source(self)
        if isinstance(grid := files.readers[0], CellGrid) and grid.doubt:
            warn(grid.doubt)  # a frame has no notes to show
        return files.read().frame.reset_index(drop=True)


@dataclass(frozen=True, repr=False)
class Request(Source):
    """A source, with what it is read for."""

    purpose: Purpose = field(default_factory=Purpose)


def open_source(source: Source, *, keep_empty: bool = False) -> Files:
    """Open a file. An earlier file's layout holds as far as it leads to the result's columns."""
    # Plain options, because they travel to a cluster's workers and a client cannot.
    name, own = os.fspath(source.path), stated(source)
    purpose = source.purpose if isinstance(source, Request) else Purpose()
    purpose = replace(purpose, keep_empty=keep_empty)
    given = stated(purpose.earlier.given) if purpose.earlier else {}
    own.setdefault("missing", given.get("missing"))
    layout = [key for key in ("sep", "sheet", "header_row") if key in given]
    for size in range(len(layout), 0, -1):
        for keys in combinations(layout, size):
            with suppress(BayesregError):
                files = open_files(name, ReadOptions(**{k: given[k] for k in keys} | own), purpose)
                if not isinstance(first := files.readers[0], CellGrid) or purpose.fits(first.names):
                    return files
    return open_files(name, ReadOptions(**own), purpose)


# A path, a Source, a dict of columns, a list of records, an xarray Dataset, or a pandas, Polars,
# Arrow or Dask frame. Naming those types here would mean importing them.
type Data = Any
