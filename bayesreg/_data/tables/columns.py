"""From a table's columns to complete rows of numbers, flags and levels."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pandas.api import types

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._data.formula.contrasts import as_levels, locate
from bayesreg._data.formula.expressions import quote
from bayesreg._data.readers.table import RawTable, as_numbers, row_name, sum_of
from bayesreg._data.tables.dates import MONTHS, years_of
from bayesreg._display.wording import shorten

Kind = Literal["number", "flag", "text", "date"]  # a date is held as a number of years

_WEEKDAYS = "monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[-+]?inf(inity)?", re.I | re.A)
# Unicode's currency signs, some with a country's letters, and the commonest abbreviations.
_SIGNS = r"$¢-¥\u058f\u060b\u09f3\u0e3f\u17db\u20a0-\u20cf\ufdfc\uff04\uffe0-\uffe6元円원"
_ISO_4217 = (
    "AED|ARS|AUD|BDT|BGN|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|GHS|HKD|HUF|IDR|ILS|INR|ISK|"
    "JPY|KES|KRW|LKR|MAD|MXN|MYR|NGN|NOK|NZD|PEN|PHP|PKR|PLN|QAR|RMB|RON|RSD|RUB|SAR|SEK|SGD|THB|"
    "TRY|TWD|TZS|UAH|UGX|USD|VND|XAF|XOF|ZAR"
)
_CURRENCY = rf"[A-Za-z]{{0,3}}[{_SIGNS}]|(Rs|Rp|kr|S?Fr|zł|Kč|Ft|[Ee]uros?)\.?|{_ISO_4217}"
_DRESSED = re.compile(
    rf"([-+−–<>≤≥=~('\s]|{_CURRENCY})*[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?([-–%)*\s]|{_CURRENCY})*+"
)
_WITH_UNIT = re.compile(r"[-+]?\d[\d.,]*\s*[^\W\d_][^\d]{0,8}|[A-Z]{3} -?\d[\d.,]*")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"([a-z]{3,9},? )?(\d{4}([-/.])\d\d?\3\d\d?|\d\d?([-/.]) ?\d\d?\4 ?(\d\d|\d{4})"
    rf"|\d\d?(st|nd|rd|th|\.)?[-/ ]?{_MONTH}[-/ ,]*\d{{2,4}}|{_MONTH}[-/ ](\d\d?\w*,? )?\d{{2,4}}"
    r"|(19|20)\d\d[-/](0[1-9]|1[0-2])|\d\d?/(19|20)\d\d)([T ,]+\d\d?:\d\d.*)?"
    r"|\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?|(-?\d+ days?,? \+?)?\d+:\d\d:\d\d(\.\d+)?",
    re.I,
)
_QUARTER_OR_WEEK = re.compile(r"\d{4}\W?[qwm]\d\d?|q\d\W?\d{4}", re.I)
_TIMES = ("datetime64", "datetime", "date", "timedelta64", "timedelta", "time", "period")
_NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal", "empty")
# More different numerals than this are measurements, not codes.
_CODES = 12


@dataclass(frozen=True, eq=False)
class Columns:
    """Rows without missing values, as a float array, a bool array or a Categorical by column."""

    values: Mapping[str, Any]
    index: pd.Index
    from_file: bool = False

    def __len__(self) -> int:
        return len(self.index)

    def row(self, position: int) -> str:
        """Name a row in a message."""
        return row_name(self.index, position, self.from_file)

    def take(self, positions: Ints | Bools | slice) -> Self:
        """Return some of the rows."""
        values = {name: column[positions] for name, column in self.values.items()}
        return replace(self, values=values, index=self.index[positions])

    def select(self, names: Collection[str]) -> Self:
        """Return some of the columns."""
        return replace(self, values={name: self.values[name] for name in names})

    def once_each(self, frequencies: str | None) -> Self:
        """Return the rows as one observation each, given the column of frequencies, if any."""
        ones = {} if frequencies is None else {frequencies: np.ones(len(self))}
        return replace(self, values={**self.values, **ones})

    def to_frame(self) -> pd.DataFrame:
        """Return a copy as a frame."""
        return pd.DataFrame(dict(self.values), index=self.index)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Return the rows of all the parts, in order."""
        values = {name: _join([p.values[name] for p in parts]) for name in parts[0].values}
        index = parts[0].index.append([part.index for part in parts[1:]])
        return cls(values, index, all(part.from_file for part in parts))


def _join(parts: list[Any]) -> Any:
    if not isinstance(parts[0], pd.Categorical):
        return np.concatenate(parts)
    # The parts' own order stands if one of them lists every level, however the parts are grouped.
    parts = [parts[0], *(_respelled(part, list(parts[0].categories)) for part in parts[1:])]
    levels = {level for part in parts for level in part.categories}
    given = (p.categories for p in parts if p.ordered and len(p.categories) == len(levels))
    order = next(given, None)
    if order is None and parts[0].ordered and all(_NUMBER.fullmatch(str(v)) for v in levels):
        order = sorted(levels, key=lambda level: (float(level), str(level)))
    ordered, alike = order is not None, len({isinstance(level, str) for level in levels}) == 1
    known = pd.Index(order if ordered else _sorted(levels, alike), dtype=object)
    codes = [known.get_indexer(part.categories)[part.codes] for part in parts]
    return pd.Categorical.from_codes(np.concatenate(codes), known, ordered=ordered)


def _respelled(part: pd.Categorical, known: list[Any]) -> pd.Categorical:
    """Return a factor whose levels are spelled as the known ones that they match: 1 as "01"."""
    own = list(part.categories)
    if not known or set(own).issubset(known):
        return part
    places = locate(own, known)
    levels = [known[j] if j >= 0 else level for level, j in zip(own, places, strict=True)]
    distinct = pd.Index(list(dict.fromkeys(levels)), dtype=object)
    codes = distinct.get_indexer(pd.Index(levels, dtype=object))[part.codes]
    return pd.Categorical.from_codes(codes, distinct, ordered=part.ordered)


def has_long_codes(column: pd.Series) -> bool:
    """Return whether a column holds whole numbers that floating point cannot tell apart."""
    whole = types.infer_dtype(column, skipna=True) == "integer" and column.notna().any()
    return bool(whole and max(int(column.max()), -int(column.min())) >= 2**53)


def _sorted(levels: Collection[Any], alike: bool = True) -> list[Any]:
    """Sort levels. English months and weekdays, whole or abbreviated, take the calendar's order."""
    for names in MONTHS, _WEEKDAYS:
        places = {name[:length]: j for j, name in enumerate(names) for length in (3, 4, 5, 9)}
        found = {level: places.get(str(level).lower().rstrip(".")) for level in levels}
        if None not in found.values():
            return sorted(levels, key=lambda level: (found[level], level))
    return sorted(levels, key=None if alike else str)


def as_factor(column: Any) -> pd.Categorical:
    """Return values as plain levels. ``ordered`` marks an order that was given, not sorted."""
    given = isinstance(column.dtype, pd.CategoricalDtype)
    if given:
        codes, distinct = pd.Categorical(column).codes, column.dtype.categories
    else:
        codes, distinct = pd.factorize(column)
    levels = as_levels(list(distinct))
    if len({isinstance(level, str) for level in levels}) > 1:
        levels = tuple(map(str, levels))
    found = [level for level in dict.fromkeys(levels) if str(level).strip()]
    known = found if given else _sorted(found)
    place = {level: j for j, level in enumerate(known)}
    lookup = np.array([*(place.get(level, -1) for level in levels), -1])
    return pd.Categorical.from_codes(lookup[codes], pd.Index(known, dtype=object), ordered=given)


def kind_of(table: RawTable, name: str, *, any_text: bool, smoothed: bool = False) -> Kind:
    """Decide what a training column holds. Unless ``any_text``, refuse text that is no factor.

    Only a column that is ``smoothed`` may hold dates.
    """
    column = table.column(name)
    if name in table.unclear:
        raise BayesregError(table.unclear[name])
    if column.dtype.kind in "fiu":
        return "number"
    _check_scalars(column)
    content = types.infer_dtype(column, skipna=True)
    if content in _NUMBERS or (content != "categorical" and column.isna().all()):
        return "number"
    if content == "boolean":
        return "flag"
    return "text" if any_text else _kind_of_text(table, name, smoothed)


def _check_scalars(column: pd.Series) -> None:
    nested = column.dtype == object or isinstance(column.dtype, pd.ArrowDtype)
    if column.dtype.kind == "c" or (nested and not all(map(types.is_hashable, column))):
        raise BayesregError(
            f"Column {column.name!r} holds values that are neither real numbers nor text."
        )


def _kind_of_text(table: RawTable, name: str, smoothed: bool) -> Kind:
    column = table.column(name)
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    content = types.infer_dtype(column.cat.categories if declared else column, skipna=True)
    seen = column.value_counts(sort=False).iloc[:10_000]
    texts, counts = [str(value).strip() for value in seen.index], seen.to_numpy()

    def most(*patterns: re.Pattern[str]) -> bool:
        hit = np.array([len(t) < 64 and any(p.fullmatch(t) for p in patterns) for t in texts], bool)
        return bool(counts[hit].sum() > counts.sum() / 2 or hit.sum() > max(2, len(hit) / 2))

    if content in _TIMES or most(_DATE) or (smoothed and most(_QUARTER_OR_WEEK)):
        if smoothed:
            return "date"
        raise BayesregError(
            f"Column {name!r} holds dates or times. Convert it to a number, such as days since "
            f"the start; write C({quote(name)}) for one level per value, or s({quote(name)}) for a "
            f"trend; or leave it out with '- {quote(name)}'."
        )
    # pandas.read_stata gives mixed categories for a measurement with a few labelled values.
    if declared and not content.startswith("mixed"):
        return "text"
    if not (most(_NUMBER, _DRESSED) or (len(texts) > _CODES and most(_NUMBER, _WITH_UNIT))):
        return "text"
    as_factor_instead = f" If it is a factor, write C({quote(name)})."
    _parse_numbers(table, name, as_factor_instead)
    if len(texts) > min(_CODES, counts.sum() / 2) or not all(t.isdigit() for t in texts if t):
        raise BayesregError(
            f"Column {name!r} holds numbers stored as text. Convert it with pandas.to_numeric."
            + as_factor_instead
        )
    return "text"


def _parse_numbers(table: RawTable, name: str, advice: str = "") -> Floats:
    if name in table.faults:
        raise _cell_error(table, name, table.faults[name], advice)
    codes, distinct = pd.factorize(table.column(name))
    numbers = np.full(len(distinct) + 1, np.nan)
    for j, value in enumerate(distinct):
        text = str(int(value) if isinstance(value, bool | np.bool_) else value).strip()
        if _NUMBER.fullmatch(text):
            numbers[j] = float(text)
        elif text:
            raise _cell_error(table, name, int(np.argmax(codes == j)), advice)
    return numbers[codes]


def _cell_error(table: RawTable, name: str, position: int, advice: str) -> BayesregError:
    text = str(table.column(name).iloc[position])
    problem = "is not a number. Correct the cell."
    if re.search(r"\d\s*%$", text):
        problem = "is not a number. Remove the % signs, choosing percentages or proportions."
    elif negative := re.fullmatch(r"\((\d[\d.,]*)\)|(\d[\d.,]*)-", text):
        problem = f"is not a number. If it is negative, write -{negative[1] or negative[2]}."
    elif table.from_file and re.fullmatch(r"[-+]?\d+([.,]\d+)+", text):
        problem = (
            "is ambiguous or unlike the file's other numbers. Correct the cell, or give the "
            "decimal or thousands option."
        )
    elif table.from_file and not re.search(r"\d", text):
        problem = "is not a number. Correct it, or give it as the missing option if it means none."
        if table.frame.index[position] == 0:
            problem += (
                " If that row holds units or questions, give first_row, the row on which the data "
                "start; if the names, give header_row."
            )
        else:
            problem += " If the table ends above that row, give last_row."
    where = row_name(table.frame.index, position, table.from_file)
    return BayesregError(
        f"Column {name!r} holds {shorten(text)!r} in {where}, which {problem}{advice}"
    )


def _numbers(table: RawTable, name: str, column: pd.Series) -> Floats:
    if column.dtype.kind not in "fiub":
        return _parse_numbers(table, name)
    return np.ascontiguousarray(as_numbers(column))


def complete_rows(table: RawTable, kinds: Mapping[str, Kind]) -> tuple[Columns, Bools, list[str]]:
    """Return the complete rows, which rows those are, and the columns that had gaps.

    The result may share memory with the table.
    """
    frame = table.frame
    values: dict[str, Any] = {}
    complete = np.ones(len(frame), dtype=bool)
    gaps, doubtful = [], []
    for name, kind in kinds.items():
        column = table.column(name)
        _check_scalars(column)
        if kind == "text":
            if column.dtype.kind == "f" and column.abs().max() >= 2**53:
                raise BayesregError(
                    f"Column {name!r} has codes too long to tell apart as floating-point numbers. "
                    "Read them as text."
                )
            values[name] = as_factor(column)
            missing = values[name].codes < 0
        else:
            years = years_of(table, name) if kind == "date" else None
            values[name] = _numbers(table, name, column) if years is None else years
            if math.isfinite(sum_of(values[name])):
                continue
            missing = np.isnan(values[name])
            doubtful.append(name)
        if missing.any():
            complete &= ~missing
            gaps.append(name)
    columns = Columns(values, frame.index, table.from_file)
    if gaps:
        columns = columns.take(complete)
    for name in doubtful:
        require(columns, name, np.isfinite(columns.values[name]), "finite")
    flags = {}
    for name, kind in kinds.items():
        if kind == "flag":
            column = columns.values[name]
            require(columns, name, (column == 0) | (column == 1), "true or false")
            flags[name] = column.astype(bool)
    return replace(columns, values={**columns.values, **flags}), complete, gaps


def require(columns: Columns, name: str, valid: Bools, wanted: str) -> None:
    """Refuse the first value of a numeric column that is not valid."""
    if not valid.all():
        position = int(np.argmin(valid))
        raise BayesregError(
            f"Column {name!r} holds {columns.values[name][position]:g} in "
            f"{columns.row(position)}, but its values must be {wanted}."
        )
