"""A column's dates, however they are written."""

import datetime
import re
from collections.abc import Callable

import numpy as np
import pandas as pd
from pandas.api import types

from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._data.formula.bases import DAYS_IN_YEAR
from bayesreg._data.readers.reading import DATE_ORDERS, DateStyle
from bayesreg._data.readers.table import RawTable, row_name
from bayesreg._display.wording import shorten

MONTHS = (
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
)  # fmt: skip
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+")
_CLOCK = re.compile(
    r"(?:t|[\s,:]+(?:at )?)(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?\s*(?:([ap])\.?m\.?)?$"
)
_OFFSET = r"(?i)^(.*:\d\d(?:\.\d+)?) ?(?:Z|UTC|GMT|(?:UTC|GMT)?([-+])(\d\d):?(\d\d)?)$"
_CENTURY = 50  # a year of two digits below this is after 2000
_LONGEST_YEARS = 80  # dates that span more were probably put in the wrong centuries
_YEAR = pd.Timedelta(days=DAYS_IN_YEAR).round("s").as_unit("s")


def _year(digits: str) -> int:
    if len(digits) not in (2, 4):
        raise ValueError(digits)
    return int(digits) if len(digits) == 4 else (int(digits) - _CENTURY) % 100 + 1900 + _CENTURY


def _day(text: str, order: str) -> datetime.date:
    """Read a date in lower case. ``order`` matters only where the text leaves it open."""
    match re.findall(r"\d+|[a-z]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b( of)?", "", text)):
        case [year, "q", quarter] | ["q", quarter, year] | [quarter, "q", year] if (
            len(quarter) == 1
        ):
            return datetime.date(_year(year), 3 * int(quarter) - 2, 1)
        case [year, "w", week]:
            return datetime.date.fromisocalendar(_year(year), int(week), 1)
        case [year, "m", month]:
            day = "1"
        case [a, b]:
            year_first = b.isalpha() or (a.isdigit() and len(a) == 4)
            year, month, day = (a, b, "1") if year_first else (b, a, "1")
            if month.isdigit() and len(year) < 4:  # 03/04 may be a day without its year
                raise ValueError(text)
        case [a, b, c] if a.isalpha():
            month, day, year = a, b, c
        case [a, b, c] if len(a) == 4 or (order == "ymd" and b.isdigit()):
            year, month, day = a, b, c
        case [a, b, year]:
            day, month = (a, b) if order == "dmy" or b.isalpha() else (b, a)
        case _:
            raise ValueError(text)
    if month.isalpha():
        (number,) = (j for j, name in enumerate(MONTHS, 1) if name.startswith(month) and month[2:])
        month = str(number)
    return datetime.date(_year(year), int(month), int(day))


def _moment(text: str, order: str) -> datetime.datetime | None:
    text = _WEEKDAY.sub("", text.lower())
    clock = _CLOCK.search(text)
    hour, minute, second, half = clock.groups("") if clock else ("0", "0", "", "")
    hours = int(hour) % 12 + (12 if half == "p" else 0) if half else int(hour)
    try:
        day = _day(text[: clock.start()] if clock else text, order)
        moment = datetime.datetime.combine(day, datetime.time(hours, int(minute)))
        return moment + datetime.timedelta(seconds=float(second or 0))
    except (ValueError, OverflowError):
        return None


def _parsed(
    texts: pd.Series, style: DateStyle, given: str | None, where: Callable[[int], str]
) -> tuple[pd.Series, str | None]:
    """Read distinct texts. Also return the order of their numbers, if that mattered."""
    iso = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True)
    if not iso.hasnans:
        readings = {"ymd": iso.dt.tz_convert(None)}
    else:
        readings = {
            order: pd.Series([_moment(text, order) for text in texts], dtype="datetime64[us]")
            for order in ([given] if given else DATE_ORDERS)
        }
    best = min(readings.values(), key=lambda dates: dates.isna().sum())
    if best.hasnans:
        raise BayesregError(
            f"{where(int(best.isna().argmax()))}, which is no date"
            f"{f' in the order {given}' if given else ' like the others'}. Times must be whole "
            "numbers, or dates such as 2024-03-31, 31.03.2024, 31 Mar 2024, 2024-03 or 2024Q1. "
            "Convert other dates with pandas.to_datetime."
        )
    whole = {order: dates for order, dates in readings.items() if not dates.hasnans}
    if style.order in whole:
        whole = {style.order: whole[style.order]}
    spans = {order: dates.max() - dates.min() for order, dates in whole.items()}
    # Few people write 24/03/31 for 2024, and taking days for years scatters the dates.
    shortest = min((span for order, span in spans.items() if order != "ymd"), default=None)
    if "ymd" in whole and shortest is not None and spans["ymd"] >= shortest:
        del whole["ymd"]
    (order, dates), *others = whole.items()
    for other, rival in others:
        if (differ := dates != rival).any():
            j = int(differ.argmax())
            raise BayesregError(
                f"{where(j)}, which could be {dates[j]:%d %B %Y} or {rival[j]:%d %B %Y}. Give "
                f"br.Source(data, date_order={order!r}) for the first, or "
                f"br.Source(data, date_order={other!r}) for the second. The flag is --date-order."
            )
    short = ~texts.str.contains(r"\d{4}")
    # Mar-23 is March 2023 if the months change from row to row, and may otherwise be a day.
    days = texts.str.fullmatch(r"[A-Za-z]+\W*\d\d|\d\d\W*[A-Za-z]+").all() and (
        2 * (dates.dt.month.diff() == 0).sum() >= len(dates)
    )
    if days or (short.any() and spans[order].days > 365 * _LONGEST_YEARS):
        raise BayesregError(
            f"{where(int(short.argmax()))}, whose year is unclear. Write years with four digits."
        )
    return dates, given or (order if len(readings) > 1 and not others else style.order)


def _spacing(dates: pd.Series) -> int:
    return int(
        np.gcd.reduce(np.diff(np.unique(dates.dropna().to_numpy("datetime64[us]")).view(int)))
    )


def _read(table: RawTable, name: str) -> tuple[pd.Series | None, DateStyle]:
    """Return a column's dates and their style, which is an earlier table's where it is in doubt."""
    column, style = table.frame[name], table.reading.dates.get(name.casefold(), DateStyle())
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(column.dtype.categories.dtype if column.notna().all() else object)
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.start_time, style
    if types.is_timedelta64_dtype(column):
        return pd.Timestamp(0) + column, style
    if types.is_datetime64_any_dtype(column):
        if column.dt.tz is None:
            return column, style
        local, universal = column.dt.tz_localize(None), column.dt.tz_convert(None)
    elif pd.to_numeric(column, errors="coerce").notna().sum() >= column.notna().sum() / 2:
        return None, style
    else:
        codes, distinct = pd.factorize(column.astype("str").str.strip().replace("", None))
        texts = pd.Series(distinct, dtype="str")

        def where(j: int) -> str:
            row = row_name(column.index, int(np.argmax(codes == j)), table.from_file)
            return f"The time {name!r} is {shorten(texts[j])!r} in {row}"

        def by_row(dates: pd.Series) -> pd.Series:
            return pd.Series(dates.array.take(codes, allow_fill=True), column.index, name=name)

        plain, sign, hours, minutes = (part for _, part in texts.str.extract(_OFFSET).items())
        dates, order = _parsed(plain.fillna(texts), style, table.reading.given.date_order, where)
        local, style = by_row(dates), style._replace(order=order)
        if plain.isna().all():
            return local, style
        ahead = 60 * hours.astype(float).fillna(0) + minutes.astype(float).fillna(0)
        universal = by_row(dates - pd.to_timedelta(ahead.where(sign != "-", -ahead), unit="min"))
    if style.local is None:
        # Daily times follow the local clock through changes to summer time, and hourly ones do not.
        daily = (local - local.dt.normalize()).nunique() == 1
        style = style._replace(local=bool(daily or _spacing(local) > _spacing(universal)))
    return local if style.local else universal, style


def dates_of(table: RawTable, name: str) -> pd.Series | None:
    """Return a column's dates, or None if it holds numbers."""
    return _read(table, name)[0]


def years_of(table: RawTable, name: str) -> Floats | None:
    """Return a column's dates in years of equal length, such as 2024.5, or None for numbers."""
    if (dates := dates_of(table, name)) is None:
        return None
    return 1970 + ((dates - pd.Timestamp(0).as_unit("s")) / _YEAR).to_numpy(float, na_value=np.nan)


def from_years(years: Floats) -> pd.DatetimeIndex:
    """Invert `years_of`, to the second."""
    seconds = np.round((np.asarray(years) - 1970) * _YEAR.total_seconds())
    return pd.DatetimeIndex(seconds.astype("datetime64[s]"))


def date_style(table: RawTable, name: str) -> DateStyle:
    """Return how a column's dates are read, so that later rows can be read alike."""
    try:
        return _read(table, name)[1]
    except BayesregError:  # it is raised again if the column is read as dates, and not as a factor
        return DateStyle()
