"""Columns that need the whole table in time order: times as whole numbers, and lagged values.

They are added before incomplete rows are dropped, and are then like any others.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._data.columns import as_factor, complete_rows
from bayesreg._data.dates import dates_of
from bayesreg._data.expressions import Aliases, Clock, Expression, Functions, Lag, compile_clock
from bayesreg._data.roles import numbers
from bayesreg._data.table import RawTable, row_name

_DAY = 86_400_000_000  # in microseconds


class Calendar(NamedTuple):
    """Dates as steps from an ``origin``, both counted in months or in microseconds."""

    monthly: bool
    origin: int
    step: int

    @classmethod
    def learn(cls, dates: pd.Series) -> "Calendar":
        """Find the longest step that fits all the dates."""
        known = pd.DatetimeIndex(dates.dropna().unique())
        same_day = known.day.nunique() == 1 or bool(known.is_month_end.all())
        monthly = same_day and (known - known.normalize()).nunique() == 1
        ticks = np.unique(cls(monthly, 0, 1).ticks(pd.Series(known)))
        step = int(np.gcd.reduce(np.diff(ticks))) or 1
        if not monthly and step % _DAY and step < np.diff(ticks).min(initial=step + 1):
            raise BayesregError(
                f"The times in {dates.name!r} are not regular. Round them to a whole number of "
                "some unit, such as hours or days."
            )
        return cls(monthly, int(ticks[0]) if len(ticks) else 0, step)

    def ticks(self, dates: pd.Series) -> Ints:
        """Return months or microseconds since the origin, for dates that are all present."""
        return (
            dates.to_numpy(f"datetime64[{'M' if self.monthly else 'us'}]").view(int) - self.origin
        )

    @property
    def unit(self) -> str:
        """One step, in words."""
        units = {"week": 7 * _DAY, "day": _DAY, "hour": _DAY // 24, "minute": 6e7, "second": 1e6}
        units = {"year": 12, "quarter": 3, "month": 1} if self.monthly else units
        name = next((name for name, size in units.items() if self.step % size == 0), "second")
        count = self.step / units[name]
        return f"one {name}" if count == 1 else f"{count:g} {name}s"


def _series(table: RawTable, clock: Clock) -> np.ndarray:
    """Return text that names each row's series; None where it is missing."""
    names, missing = np.full(len(table.frame), "", object), np.zeros(len(table.frame), bool)
    for name in clock.series:
        factor = as_factor(table.frame[name])
        names += np.array([f"{level}\0" for level in [*factor.categories, ""]], object)[
            factor.codes
        ]
        missing |= factor.codes < 0
    names[missing] = None
    return names


@dataclass(frozen=True, eq=False)
class Timeline:
    """The series of an analysis, and what later rows need to know of the earlier ones.

    ``past`` holds, by clock, the last rows of each series: ``series``, ``time`` and, under each
    lag's name, its source.
    """

    serial: tuple[Clock, ...] = ()
    lags: Mapping[str, tuple[Lag, Clock]] = field(default_factory=dict)
    calendars: Mapping[Clock, Calendar] = field(default_factory=dict)
    past: Mapping[Clock, pd.DataFrame] = field(default_factory=dict)

    @classmethod
    def of(cls, serial: Collection[Clock], expressions: Iterable[Expression]) -> Self:
        """Give each lag its own clock, or else that of ``ar1``, or else the order of the rows."""
        lags = {lag.name: lag for expression in expressions for lag in expression.lags}
        if len(serial) > 1 and any(lag.clock is None for lag in lags.values()):
            raise BayesregError(
                "The formulas have different ar1 terms, so a lag needs its own times, as in "
                "lag(x, 1, year, firm)."
            )
        usual = next(iter(serial), Clock())
        return cls(tuple(serial), {n: (lag, lag.clock or usual) for n, lag in lags.items()})

    @property
    def clocks(self) -> list[Clock]:
        """Every series."""
        return list(dict.fromkeys([*self.serial, *(clock for _, clock in self.lags.values())]))

    @property
    def made(self) -> list[str]:
        """The names of the columns that are added."""
        return list(dict.fromkeys([*(clock.column for clock in self.serial), *self.lags]))

    @property
    def notes(self) -> list[str]:
        """What a step of time is, where the data decided it."""
        steps = (
            f"A step of {c.variables[0]} is {each.unit}." for c, each in self.calendars.items()
        )
        return list(dict.fromkeys(steps))

    def sources(self, names: Iterable[str]) -> list[str]:
        """Return the table's own columns that are needed for some columns."""
        needs = {clock.column: clock.variables for clock in self.serial}
        needs |= {name: (lag.source, *clock.variables) for name, (lag, clock) in self.lags.items()}
        return list(dict.fromkeys(found for name in names for found in needs.get(name, [name])))

    def _times(self, table: RawTable, clock: Clock, functions: Functions) -> pd.DataFrame:
        """Return each row's ``series`` and ``time``."""
        frame = pd.DataFrame({"series": pd.Series(_series(table, clock), dtype=object)})
        if clock.time is None:
            ends = self.past[clock].groupby("series")["time"].max() if clock in self.past else {}
            before = frame["series"].map(ends).astype(float).fillna(0)
            return frame.assign(time=before + frame.groupby("series").cumcount() + 1)
        times: Floats = np.full(len(frame), np.nan)
        dates = dates_of(table, clock.time.label) if clock.time.is_column else None
        if (dates is None) == (clock in self.calendars):
            wanted = "dates" if dates is None else "numbers"
            raise BayesregError(f"The time {clock.time.label!r} must hold {wanted}, as it did.")
        if dates is None:
            columns, known, _ = complete_rows(table, dict.fromkeys(clock.time.variables, "number"))
            times[known] = numbers(clock.time, columns, functions)
        else:
            known, calendar = dates.notna().to_numpy(), self.calendars[clock]
            times[known] = calendar.ticks(dates[known]) / calendar.step
        # Float32 and division leave a whole number a little off.
        for position in np.flatnonzero((abs(times - times.round()) > 1e-3) | (abs(times) > 1e15))[
            :1
        ]:
            where = row_name(table.frame.index, position, table.from_file)
            raise BayesregError(
                f"The time {clock.time.label} is {times[position]:g} in {where}, but times must be "
                "whole numbers. Count them in steps, as in ar1(12 * year) for months."
                if dates is None
                else f"The date in {where} falls between the fitted ones, which are spaced in "
                f"steps of {self.calendars[clock].unit}."
            )
        return frame.assign(time=times.round())

    def _history(self, table: RawTable, clock: Clock, functions: Functions) -> pd.DataFrame:
        """Return the rows' series, times and the values that lags will take from them."""
        frame = self._times(table, clock, functions)
        for name, (lag, own) in self.lags.items():
            if own == clock:
                present = lag.source in table.frame
                frame[name] = table.frame[lag.source].array if present else np.nan
        return frame

    def added(self, table: RawTable, names: Collection[str], functions: Functions) -> RawTable:
        """Return the table with those of ``names`` that it lacks and can be given."""
        present, new = set(table.frame.columns), {}
        for clock in self.clocks:
            lags = [n for n, (_, own) in self.lags.items() if own == clock and n not in present]
            lags = [name for name in lags if name in names]
            timed = clock in self.serial and clock.column in names and clock.column not in present
            if not ((lags or timed) and present.issuperset(clock.variables)):
                continue
            rows = self._history(table, clock, functions)
            if timed:
                new[clock.column] = rows["time"].to_numpy()
            for name in lags:
                if clock in self.past or self.lags[name][0].source in present:
                    new[name] = self._lagged(table, rows, name)
        return replace(table, frame=table.frame.assign(**new)) if new else table

    def _lagged(self, table: RawTable, rows: pd.DataFrame, name: str) -> Any:
        (lag, clock), keys = self.lags[name], ["series", "time"]
        known = rows[[*keys, name]].dropna().drop_duplicates()
        for position in known.index[known.duplicated(keys)][:1]:
            raise BayesregError(
                f"{name} is ambiguous: the time of "
                f"{row_name(table.frame.index, position, table.from_file)} comes earlier too. If "
                "there are several series, name their column, as in lag(x, 1, year, firm)."
            )
        if clock in self.past:
            earlier = self.past[clock][[*keys, name]].dropna()
            known = pd.concat([known, earlier]) if len(known) else earlier
        known = known.drop_duplicates(keys).astype({"series": object, "time": float})
        wanted = rows[keys].assign(time=rows["time"] - lag.steps)
        return wanted.merge(known, on=keys, how="left")[name].array

    def dated(self, table: RawTable) -> Self:
        """Learn the step of each time that holds dates."""
        times = {c: c.time for c in self.clocks if c.time and c.time.label in table.frame}
        dates = {
            clock: dates_of(table, time.label) for clock, time in times.items() if time.is_column
        }
        found = {clock: Calendar.learn(each) for clock, each in dates.items() if each is not None}
        return replace(self, calendars=found)

    def after(self, table: RawTable, functions: Functions) -> Self:
        """Return the timeline that later rows continue."""
        past = dict(self.past)
        for clock in self.clocks:
            steps = [lag.steps for lag, own in self.lags.values() if own == clock]
            if (steps or clock.time is None) and set(clock.variables) <= set(table.frame.columns):
                rows = self._history(table, clock, functions).dropna(subset=["series", "time"])
                rows = pd.concat([past[clock], rows]) if clock in past else rows
                rows = rows.drop_duplicates(["series", "time"]).sort_values("time")
                past[clock] = rows.groupby("series").tail(max(steps, default=1))
        return replace(self, past=past)

    def to_state(self) -> dict[str, Any]:
        """Return what the formulas do not say, as plain values."""
        past = {c.code: rows.astype(object).to_dict("list") for c, rows in self.past.items()}
        return {
            "lags": {name: clock.code for name, (_, clock) in self.lags.items()},
            "calendars": {clock.code: list(each) for clock, each in self.calendars.items()},
            "past": past,
        }

    def restored(self, state: Mapping[str, Any], functions: Functions) -> Self:
        """Invert `to_state`."""

        def clock(code: str) -> Clock:
            aliases = Aliases(code)
            return compile_clock(aliases.text, aliases, functions)

        lags = {name: (lag, clock(state["lags"][name])) for name, (lag, _) in self.lags.items()}
        calendars = {clock(code): Calendar(*each) for code, each in state["calendars"].items()}
        past = {clock(code): pd.DataFrame(rows) for code, rows in state["past"].items()}
        return replace(self, lags=lags, calendars=calendars, past=past)
