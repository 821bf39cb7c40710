"""What one step of time is, for dates and for numbers that stand for dates."""

from typing import Any, Literal, NamedTuple, Self, get_args

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._data.formula.expressions import quote

Scale = Literal["clock", "workday", "week", "third of a month", "half month", "month"]

_DAY = 86_400_000_000  # in microseconds
_MINUTE = _DAY // 1440
YEARS = (1600, 2199)  # a code outside these years is just a number
_CHANCE = 0.01  # how rarely scattered dates may fit a pattern that is taken for theirs
# A period's days, how far its date may wander, and the starts to try. The third Friday of a month
# wanders by 6 days, and a holiday moves a weekly date by one or two.
_PERIODS: dict[Scale, tuple[int, int, tuple[int, ...]]] = {
    "month": (30, 8, (0, 15)),
    "week": (7, 2, tuple(range(7))),
}
# How many such parts a month has, and the days in each but the last.
_PARTS: dict[Scale, tuple[int, int]] = {"half month": (2, 14), "third of a month": (3, 10)}
# Dates written as digits: how many there are, and how pandas reads them.
_CODES = {
    "YYYYQ": (5, "%Y%m"),
    "YYYYyy": (6, "%Y"),
    "YYYYMM": (6, "%Y%m"),
    "YYYYWW": (6, "%G%V%u"),
    "YYMMDD": (6, "%y%m%d"),
    "YYYYDDD": (7, "%Y%j"),
    "YYYYMMDD": (8, "%Y%m%d"),
    "YYYYMMDDhh": (10, "%Y%m%d%H"),
    "YYYYMMDDhhmm": (12, "%Y%m%d%H%M"),
    "YYYYMMDDhhmmss": (14, "%Y%m%d%H%M%S"),
}
# Dates as counts: the origin, the unit in microseconds, and the range that real dates have. The
# serial days are Excel's. Those of R and Stata start on other days, which moves no step.
_COUNTS = {
    "serial days": ("1899-12-30", _DAY, 1e4, 8e4),
    "Unix seconds": ("1970-01-01", 10**6, 1e8, 5e9),
    "Unix milliseconds": ("1970-01-01", 10**3, 1e11, 5e12),
}


class Calendar(NamedTuple):
    """Dates as whole steps.

    Attributes
    ----------
    scale : str
        What a tick is: a microsecond on the clock, a working day, a week, or a month or a
        part of one.
    origin, step : int
        The first time and one step, in ticks.
    shift : int
        The days by which weeks start after a Thursday, or months after their first day.
    workdays : str
        Marks the working days, from Monday on.
    staggered : bool
        Whether the series have the same step but are out of phase.
    coding : str
        How numbers stand for the dates, if they do.
    """

    scale: Scale
    origin: int = 0
    step: int = 1
    shift: int = 0
    workdays: str = "1111111"
    staggered: bool = False
    coding: str = ""

    @classmethod
    def restored(cls, saved: list[Any]) -> Self:
        """Invert ``list(calendar)``. Version 0.2.0 saved a flag for months as the scale."""
        scale, *rest = saved
        if isinstance(scale, bool):
            scale = "month" if scale else "clock"
        found = cls(scale, *rest)
        if not (
            [*map(type, found)] == [*map(type, cls("clock"))]
            and scale in get_args(Scale)
            and found.coding in ("", *_CODES, *_COUNTS)
            and abs(found.origin) < 2**62
            and 0 < found.step < 2**62
            and 0 <= found.shift < 31
            and np.busdaycalendar(found.workdays)
        ):
            raise ValueError("a calendar is wrong")
        return found

    def ticks(self, dates: pd.Series) -> Ints:
        """Return the ticks since 1970 of dates that are all present."""
        if self.scale == "clock":
            return dates.to_numpy("datetime64[us]").view(int)
        days = dates.to_numpy("datetime64[D]") - np.timedelta64(self.shift, "D")
        if self.scale == "workday":
            return np.busday_count(self._first_workday, days, self.workdays)
        if self.scale in _PARTS:
            (count, length), months = _PARTS[self.scale], days.astype("datetime64[M]")
            part = np.minimum((days - months).view(int) // length, count - 1)
            return count * months.view(int) + part
        return days.astype("datetime64[M]" if self.scale == "month" else "datetime64[W]").view(int)

    def steps(self, dates: pd.Series) -> Floats:
        """Return the steps since the origin. A date between two steps gets a fraction."""
        ticks = self.ticks(dates) - self.origin
        steps = np.asarray(ticks // self.step if self.staggered else ticks / self.step, float)
        days_off = ~np.is_busday(dates.to_numpy("datetime64[D]"), self.workdays)
        return np.where(days_off, steps - 0.5, steps)

    def dates(self, steps: Floats) -> np.ndarray:
        """Return the date at which each step starts or, for serial days, its number."""
        ticks = steps.astype(np.int64) * self.step + self.origin
        if self.scale == "workday":
            starts = np.busday_offset(self._first_workday, ticks, weekmask=self.workdays)
        elif self.scale in _PARTS:
            count, length = _PARTS[self.scale]
            days = (ticks % count * length).astype("timedelta64[D]")
            starts = (ticks // count).astype("datetime64[M]") + days
        else:
            unit = {"clock": "us", "week": "W", "month": "M"}[self.scale]
            starts = ticks.astype(f"datetime64[{unit}]")
        dates = starts.astype("datetime64[us]") + np.timedelta64(self.shift, "D")
        if self.coding == "serial days":  # their origin is only a guess
            return (dates - np.datetime64(_COUNTS[self.coding][0])) / np.timedelta64(1, "D")
        return dates

    @property
    def _first_workday(self) -> np.datetime64:
        return np.busday_offset("1970-01-01", 0, roll="forward", weekmask=self.workdays)

    @property
    def unit(self) -> str:
        """One step, in words."""
        clock = {"week": 7 * _DAY, "day": _DAY, "hour": 60 * _MINUTE, "minute": _MINUTE}
        units = {
            "clock": clock | {"second": 10**6},
            "workday": {"working day": 1},
            "week": {"week": 1},
            "third of a month": {"third of a month": 1},
            "half month": {"half month": 1},
            "month": {"year": 12, "quarter": 3, "month": 1},
        }[self.scale]
        name = next((name for name, size in units.items() if self.step % size == 0), "second")
        count = self.step / units[name]
        return f"one {name}" if count == 1 else f"{count:g} {name}s"


def of_dates(dates: pd.Series, series: Ints) -> Calendar:
    """Find the longest step that fits the dates within each series."""
    if (found := _Dates(dates, series).calendar()) is None:
        raise BayesregError(
            f"The times in {dates.name!r} are not regular. Round them to a whole number of "
            "some unit, such as hours or days."
        )
    return found


def of_numbers(numbers: pd.Series, series: Ints) -> Calendar | None:
    """Find the calendar of numbers that stand for dates, or return None if they just count."""
    distinct = pd.Series(numbers.dropna().unique(), name=numbers.name)
    if len(distinct) < 2 or (distinct % 1 != 0).any():
        return None
    readings = {}
    for coding, (digits, _) in _CODES.items():
        if distinct.between(10 ** (digits - 1), 10**digits - 1).all():
            dates = decoded(distinct, coding)
            if dates.dt.year.between(*YEARS).all():
                found = of_dates(decoded(numbers, coding), series)._replace(coding=coding)
                readings[found] = np.ptp(found.steps(dates))
    if readings:
        # Of several ways to read six digits, the right one leaves the fewest steps empty.
        found = min(readings, key=readings.__getitem__)
        _check_periods(distinct, found.coding)
        return found
    _check_periods(distinct, "")
    _check_year_last(distinct)
    _check_clock(distinct)
    for coding, (_, unit, least, most) in _COUNTS.items():
        if distinct.between(least, most).all():
            counted = _Dates(decoded(numbers, coding), series).calendar()
            # Any count fits the clock, so only a step that a calendar would have is evidence.
            usual = 7 * _DAY if unit == _DAY else _MINUTE
            if counted and (counted.scale != "clock" or counted.step % usual == 0):
                return counted._replace(coding=coding)
    return None


def decoded(numbers: pd.Series, coding: str) -> pd.Series:
    """Return the dates that numbers stand for, and NaT for a number that stands for none."""
    if coding in _COUNTS:
        origin, unit, _, most = _COUNTS[coding]
        elapsed = (numbers.where(numbers.abs() < 2 * most) * unit).astype("timedelta64[us]")
        return pd.Timestamp(origin) + elapsed
    digits, layout = _CODES[coding]
    codes = numbers.where((numbers % 1 == 0) & numbers.between(10 ** (digits - 1), 10**digits - 1))
    if coding == "YYYYQ":  # as the quarter's first month
        quarter = codes % 10
        codes = (codes // 10 * 100 + 3 * quarter - 2).where(quarter.between(1, 4))
    elif coding == "YYYYyy":  # a fiscal year such as 199091, as the year in which it starts
        codes = (codes // 100).where((codes // 100 + 1) % 100 == codes % 100)
    elif coding == "YYYYWW":  # as the week's Monday
        codes = codes * 10 + 1
    text = codes.astype("Int64").astype("string")
    dates = pd.to_datetime(text, format=layout, errors="coerce")
    # The parser is lenient: it takes 60 seconds, and day 366 of any year.
    return dates.where(dates.dt.strftime(layout).astype("string").eq(text).fillna(False))


def _check_periods(codes: pd.Series, coding: str) -> None:
    """Refuse a year and a period in one number, if it is unclear how many periods a year has."""
    base = 10 if coding == "YYYYQ" else 100
    years, periods = codes // base, codes % base
    name, last = quote(str(codes.name)), int(periods.max())
    if years.nunique() < 2 or periods.nunique() < 2 or periods.min() < 1:
        return
    short_years = years.between(0, 99).all() and last == 12 and periods.min() == 1
    other_weeks = years.between(*YEARS).all() and last == 53
    unclear = {"YYYYQ": last < 4, "YYYYMM": last <= 4, "": short_years or other_weeks}
    if not unclear.get(coding):
        return
    remedy = f"If it has {last}, write the time as {last} * ({name} // {base}) + {name} % {base}."
    if last == 53:
        remedy = "These are not ISO weeks, so give the date on which each starts."
    raise BayesregError(
        f"The time {codes.name!r} looks like a year and a period, as in {codes.max():.0f}, but it "
        f"is unclear how many periods a year has. {remedy} If it just counts, write I({name})."
    )


def _check_year_last(codes: pd.Series) -> None:
    """Refuse dates such as 31122023 or 122023, whose order as numbers is not their order."""
    starts, years = codes // 10_000, codes % 10_000
    if years.between(*YEARS).all() and starts.between(1, 3112).all() and starts.nunique() > 2:
        raise BayesregError(
            f"The time {codes.name!r} looks like dates with the year last, as in "
            f"{codes.max():.0f}. Write them as 2023-12-31 or 2023-12. If it just counts, write "
            f"I({quote(str(codes.name))})."
        )


def _check_clock(codes: pd.Series) -> None:
    """Refuse times of day such as 830, 845, 900, which are regular only if an hour has 60."""
    name, times = quote(str(codes.name)), np.sort(codes.to_numpy(float))
    if times[-1] > 2400 and not (times % 100).any():  # with seconds
        hours, minutes, times = f"{name} // 10000", f"{name} // 100 % 100", times // 100
    else:
        hours, minutes = f"{name} // 100", f"{name} % 100"
    # A count such as 30, 40, 50, 100 ends with a longer step.
    if times[0] < 0 or times[-1] > 2400 or (times % 100 >= 60).any() or np.sum(times >= 100) < 3:
        return
    gaps = np.diff(60 * (times // 100) + times % 100).astype(int)
    step, new_hour = np.gcd.reduce(gaps), np.diff(times // 100) > 0
    if step < 60 and np.mean(gaps == step) > 2 / 3 and (gaps[new_hour] == step).any():
        raise BayesregError(
            f"The time {codes.name!r} looks like times of day, as in {codes.max():.0f}. If so, "
            f"write the time as (60 * ({hours}) + {minutes}) // {step}. If it just counts, write "
            f"I({name})."
        )


class _Dates:
    """The distinct dates of some series, in order within each."""

    def __init__(self, dates: pd.Series, series: Ints) -> None:
        pairs = pd.DataFrame({"series": series, "date": dates.to_numpy("datetime64[us]")})
        pairs = pairs.dropna().drop_duplicates().sort_values(["series", "date"])
        self.dates, self.series = pairs["date"], pairs["series"].to_numpy()
        self.distinct = pd.DatetimeIndex(self.dates.unique())
        self.one_time_of_day = (self.distinct - self.distinct.normalize()).nunique() == 1

    def calendar(self) -> Calendar | None:
        """Return the first calendar that fits, trying the exact ones first."""
        same_day = self.distinct.day.nunique() == 1 or self.distinct.is_month_end.all()
        if same_day and self.one_time_of_day:
            return self.fitted(Calendar("month"))
        clock = self.fitted(Calendar("clock"))
        gaps = self.gaps(clock)
        if not len(gaps) or clock.step == gaps.min():
            return self.on_workdays() or clock
        periodic = self.once_a("month") or self.within_months() or self.once_a("week")
        return periodic or (None if clock.step % _DAY else clock)

    def gaps(self, calendar: Calendar) -> Ints:
        """Return the ticks from each date to the next in its series."""
        return np.diff(calendar.ticks(self.dates))[np.diff(self.series) == 0]

    def fitted(self, calendar: Calendar) -> Calendar:
        """Return a calendar with the origin and the step of these dates."""
        ticks = np.unique(calendar.ticks(self.dates))
        shared = int(np.gcd.reduce(np.diff(ticks))) or 1
        step = int(np.gcd.reduce(self.gaps(calendar))) or shared
        origin = int(ticks[0]) if len(ticks) else 0
        return calendar._replace(origin=origin, step=step, staggered=step != shared)

    def follows(self, calendar: Calendar, chance: float) -> bool:
        """Return whether the dates keep to a calendar too well for scattered ones."""
        gaps = self.gaps(calendar)
        single = np.mean(gaps == calendar.step)
        # A series may have lost most of its rows, but dates that are far apart follow nothing.
        return bool(gaps.min() > 0 and (single == 1 or (single > 0.25 and chance < _CHANCE)))

    def on_workdays(self) -> Calendar | None:
        """Return the calendar of daily dates that never fall on one or two days of the week."""
        worked = np.isin(np.arange(7), self.distinct.day_of_week)
        if worked.sum() not in (5, 6) or not self.one_time_of_day:
            return None
        workdays = "".join(map(str, worked.astype(int)))
        found = self.fitted(Calendar("workday", workdays=workdays))
        days = (self.distinct.max() - self.distinct.min()).days
        skipped = days - np.ptp(found.ticks(self.dates))
        chance = worked.mean() ** len(self.distinct)
        daily = found.step == 1 and skipped > 1 and len(self.gaps(found))
        return found if daily and self.follows(found, chance) else None

    def within_months(self) -> Calendar | None:
        """Return the calendar of dates on the same two or three days of each month."""
        days = np.unique(np.minimum(self.distinct.day, 28))  # the last day, in any month
        for scale, (count, length) in _PARTS.items():
            evenly = len(days) == count and (abs(np.diff(days) - length) <= 2).all()
            chance = (count / 30) ** (len(self.distinct) - count)
            for shift in (0, 7) if evenly and chance < _CHANCE else ():
                found = self.fitted(Calendar(scale, shift=shift))
                if found.step == 1 and self.follows(found, chance):
                    return found
        return None

    def once_a(self, scale: Scale) -> Calendar | None:
        """Return the calendar of dates that come at nearly the same place in each period."""
        length, wander, shifts = _PERIODS[scale]
        chance = ((wander + 1) / length) ** (len(self.distinct) - 1)
        margins = {}
        for shift in shifts:
            days = (self.dates - pd.Timedelta(days=shift)).dt
            place = days.day - 1 if scale == "month" else (days.day_of_week - 3) % 7
            own, found = place.groupby(self.series), self.fitted(Calendar(scale, shift=shift))
            if (own.max() - own.min()).max() <= wander and self.follows(found, chance):
                # Keep to real months. Put a week's dates in its middle, so that later ones fit.
                margins[found] = shift if scale == "month" else abs(place.mean() - 3)
        return min(margins, key=margins.__getitem__, default=None)
