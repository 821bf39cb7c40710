"""R's .rds and .RData files."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg._core.errors import BayesregError, suggestion
from bayesreg._data.readers.reading import ReadOptions
from bayesreg._display.wording import listing

_SECONDS = {"secs": 1, "mins": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}


def _floats(values: Any) -> np.ndarray:
    return np.ma.filled(np.ma.asarray(values).astype(float), np.nan)


def _moments(values: Any, about: Mapping[str, Any]) -> Any:
    zone = str(about.get("tzone", [""])[0]) or "dateutil/"  # the local zone, as in R
    return pd.to_datetime(_floats(values), unit="s", utc=True).tz_convert(zone).array


def _long_integers(values: Any, about: Mapping[str, Any]) -> Any:
    whole = np.asarray(values, np.float64).view(np.int64)
    return pd.arrays.IntegerArray(whole, whole == np.iinfo(np.int64).min)


def _durations(values: Any, about: Mapping[str, Any]) -> Any:
    return pd.to_timedelta(_floats(values) * _SECONDS[about["units"][0]], unit="s").array


class _Labelled(NamedTuple):
    """A column that haven read from Stata or SPSS."""

    codes: Any
    labels: dict[Any, str]


def _labelled(codes: Any, about: Mapping[str, Any]) -> _Labelled:
    named = about.get("labels")  # a vector with names comes as a DataArray
    pairs = () if named is None else zip(named.values, named[named.dims[0]].values, strict=True)
    return _Labelled(codes, {code.item(): str(label) for code, label in pairs})


def _data_frame(columns: Mapping[str, Any], about: Mapping[str, Any]) -> pd.DataFrame:
    import rdata

    labels = {str(n): c.labels for n, c in columns.items() if isinstance(c, _Labelled)}
    plain = {str(n): c.codes if isinstance(c, _Labelled) else c for n, c in columns.items()}
    # scale() leaves a matrix of one column.
    plain = {n: np.ravel(c) if getattr(c, "shape", ())[1:] == (1,) else c for n, c in plain.items()}
    frame = rdata.conversion.dataframe_constructor(plain, about)
    frame.attrs = labels
    return frame


def read_r(path: Path, options: ReadOptions) -> tuple[pd.DataFrame, dict[Any, dict[Any, str]]]:
    """Return a file's data frame, and the labels of its codes by column."""
    import rdata

    classes = {
        **rdata.conversion.DEFAULT_CLASS_MAP,
        "data.frame": _data_frame,
        "haven_labelled": _labelled,
        "Date": lambda values, _: pd.to_datetime(_floats(values), unit="D").array,
        "POSIXct": _moments,
        "difftime": _durations,
        "integer64": _long_integers,
        "ts": lambda values, _: values,
    }
    # It warns of each class that it reads as the next one, as a tibble is read as a data frame.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        found = rdata.read_rds(path, constructor_dict=classes, default_encoding=options.encoding)
    objects = found if isinstance(found, dict) else {path.stem: found}
    frames = {str(name): each for name, each in objects.items() if isinstance(each, pd.DataFrame)}
    if not frames:
        raise BayesregError("it holds no data frame. Convert it in R with as.data.frame.")
    if options.sheet is None and len(frames) > 1:
        raise BayesregError(
            f"it holds the data frames {listing(frames)}. Choose one, as in "
            f"br.Source(data, sheet={next(iter(frames))!r}). The flag is --sheet."
        )
    name = next(iter(frames)) if options.sheet is None else str(options.sheet)
    if name not in frames:
        raise BayesregError(f"it has no data frame {name!r}. {suggestion(name, frames)}")
    table = frames[name]
    labels, table.attrs = table.attrs, {}
    if not pd.to_numeric(table.index, errors="coerce").notna().all() and "rownames" not in table:
        table.insert(0, "rownames", table.index.astype("str"))
    return table.reset_index(drop=True), labels
