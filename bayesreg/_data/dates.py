"""A column's dates, however they are written."""

import numpy as np
import pandas as pd
from pandas.api import types

from bayesreg._core.errors import BayesregError
from bayesreg._data.table import RawTable, row_name, shorten

_QUARTERS = {rf"^(\d{{4}})[- ]?Q{q}$": rf"\1-{3 * q - 2:02}" for q in (1, 2, 3, 4)}


def dates_of(table: RawTable, name: str) -> pd.Series | None:
    """Return a column's dates, or None if it holds numbers."""
    column = table.frame[name]
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(column.dtype.categories.dtype if column.notna().all() else object)
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.start_time
    if types.is_timedelta64_dtype(column):
        return pd.Timestamp(0) + column
    if not types.is_datetime64_any_dtype(column):
        if pd.to_numeric(column, errors="coerce").notna().sum() >= column.notna().sum() / 2:
            return None
        text = column.astype("string").str.strip().replace(_QUARTERS, regex=True).replace("", None)
        column = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
        for position in np.flatnonzero(column.isna() & text.notna())[:1]:
            raise BayesregError(
                f"The time {name!r} is {shorten(text.iloc[position])!r} in "
                f"{row_name(column.index, position, table.from_file)}. Times must be whole "
                "numbers, or dates written as 2024-03-31, 2024-03 or 2024Q1. Convert other dates "
                "with pandas.to_datetime."
            )
    if column.dt.tz is None:
        return column
    # Daily times follow the local clock through changes to summer time.
    local = column.dt.tz_localize(None)
    return local if (local - local.dt.normalize()).nunique() == 1 else column.dt.tz_convert(None)
