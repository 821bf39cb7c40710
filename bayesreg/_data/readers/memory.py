"""Tables that are already in memory, of every accepted kind, as a pandas frame."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from bayesreg._core.errors import BayesregError
from bayesreg._data.readers.reading import Reading, ReadOptions
from bayesreg._data.readers.table import REMOVED, RawTable
from bayesreg._data.readers.typed import without_codes


def library(data: Any) -> str:
    """Return the package that an object's type comes from, without importing any."""
    return type(data).__module__.partition(".")[0]


def _from_xarray(data: Any) -> pd.DataFrame:
    frame = data.to_dataframe()
    # A dimension that has labels is a variable. A lone one stays the index, as in pandas.
    labelled = [name for name in frame.index.names if name in data.coords]
    if frame.index.nlevels > 1 and labelled:
        frame = frame.reset_index(labelled)
    return frame.drop(columns=[name for name, value in data.coords.items() if not value.ndim])


def _convert(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if library(data) == "xarray":
        return _from_xarray(data)
    if library(data) == "dask":
        return _convert(data.compute())
    if library(data) == "polars" and hasattr(data, "lazy"):
        # A Categorical's order is only that of first appearance. An Enum's is meant, and stays.
        polars = sys.modules["polars"]
        data = data.lazy().cast({polars.Categorical: polars.String}).collect()
    if library(data) in ("polars", "pyarrow") and hasattr(data, "to_pandas"):
        return pd.DataFrame(data.to_pandas())
    if isinstance(data, Mapping | pd.Series):
        one_row = not any(types.is_list_like(value) for _, value in data.items())
        return pd.DataFrame([dict(data)] if one_row else dict(data))
    records = isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data)
    if records or (isinstance(data, np.ndarray) and data.dtype.names):
        return pd.DataFrame(data)
    raise not_a_table(data)


def not_a_table(data: Any) -> BayesregError:
    """Return the error for data of a kind that is not accepted."""
    return BayesregError(
        "data must be a file's path or a table with named columns, such as a DataFrame; "
        f"got {type(data).__name__}."
    )


def table_of(data: Any, options: ReadOptions) -> RawTable:
    """Return a table with text for its column names, and without the missing-value codes."""
    try:
        frame = _convert(data)
    except (ValueError, TypeError) as error:
        raise BayesregError(f"Cannot use the data as a table: {error}.") from error
    if frame.columns.nlevels > 1:
        raise BayesregError("The columns have several levels of names. Flatten them to one.")
    removed = tuple(frame.attrs.get(REMOVED, ()))
    if all(type(name) is str for name in frame.columns.tolist()):
        frame = frame.copy(deep=False)
    else:
        frame = frame.set_axis([str(name) for name in frame.columns.tolist()], axis="columns")
    # pandas would copy these on every access to a column.
    frame.attrs = {}
    names = list(frame.index.names)
    aside = [n for n in names if isinstance(n, str) and n not in frame and names.count(n) == 1]
    if aside:
        levels = {name: frame.index.get_level_values(name) for name in aside}
        frame = pd.concat([frame, pd.DataFrame(levels, index=frame.index)], axis=1)
    frame, reading = without_codes(frame, options), Reading(options)
    return RawTable(frame, removed=removed, aside=tuple(aside), reading=reading)
