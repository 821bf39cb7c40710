"""Columns that need the whole table in time order: times as whole numbers, and lagged values.

They are added before incomplete rows are dropped, and are then like any others.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesreg._core.errors import BayesregError
from bayesreg._data.formula.compiler import Aliases, compile_clock
from bayesreg._data.formula.contrasts import is_level
from bayesreg._data.formula.expressions import Clock, Expression, Functions, Lag
from bayesreg._data.readers.table import RawTable, row_name
from bayesreg._data.tables import calendars
from bayesreg._data.tables.calendars import Calendar
from bayesreg._data.tables.columns import Kind, as_factor, complete_rows
from bayesreg._data.tables.dates import dates_of
from bayesreg._data.tables.roles import numbers

_KEYS = ["series", "time"]
_LATEST = 1e15  # floats hold every whole number up to here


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


def _series_column(clock: Clock) -> str:
    return f"the series of {clock.code}"


def _numbers(table: RawTable, time: Expression, functions: Functions) -> pd.Series:
    """Return a time that is no date, with NaN where it is missing."""
    columns, known, _ = complete_rows(table, dict.fromkeys(time.variables, "number"))
    values = np.full(len(known), np.nan)
    values[known] = numbers(time, columns, functions)
    return pd.Series(values, name=time.label)


def _where(table: RawTable, position: int) -> str:
    return row_name(table.frame.index, position, table.from_file)


def _earlier(known: pd.DataFrame, rows: pd.DataFrame, lag: Lag) -> Any:
    """Return a lag for rows that have a series and a time, from the first known value of each."""
    known = known[[*_KEYS, lag.name]].dropna().drop_duplicates(_KEYS)
    known = known.astype({"series": object, "time": float})
    wanted = rows[_KEYS].astype({"series": object}).assign(time=rows["time"] - lag.steps)
    return wanted.merge(known, on=_KEYS, how="left")[lag.name].array


def _joined(*frames: pd.DataFrame) -> pd.DataFrame:
    """Stack frames. An empty one would change the types of the columns."""
    return pd.concat([frame for frame in frames if len(frame)] or frames[:1])


@dataclass(frozen=True, eq=False)
class Timeline:
    """The series of an analysis, and what new rows need to know of the fitted ones.

    Attributes
    ----------
    serial : tuple of Clock
        Those of the ``ar1`` terms.
    past : mapping
        By clock, the rows so far: ``series``, ``time`` and, under each lag's name, its source.
        If the order of the rows is the time, only the end of each series is kept.
    waiting : DataFrame or None
        The rows that lack only a lag, which an update may bring. A result from version 0.2.0 has
        None, and only the end of each series in ``past``.
    """

    serial: tuple[Clock, ...] = ()
    lags: Mapping[str, tuple[Lag, Clock]] = field(default_factory=dict)
    calendars: Mapping[Clock, Calendar] = field(default_factory=dict)
    past: Mapping[Clock, pd.DataFrame] = field(default_factory=dict)
    waiting: pd.DataFrame | None = field(default_factory=pd.DataFrame)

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

    def _lags_of(self, clock: Clock) -> list[Lag]:
        return [lag for lag, own in self.lags.values() if own == clock]

    @property
    def made(self) -> list[str]:
        """The names of the columns that are added."""
        return [*(clock.column for clock in self.clocks), *self.lags]

    @property
    def notes(self) -> list[str]:
        """What a step of time is, where the data decided it."""
        notes = []
        for clock, calendar in self.calendars.items():
            coding = f", read as {calendar.coding}," if calendar.coding else ""
            notes.append(f"A step of {clock.variables[0]}{coding} is {calendar.unit}.")
        return list(dict.fromkeys(notes))

    @property
    def series_seen(self) -> dict[str, list[str]]:
        """The series that the lags have seen, by the names of their columns."""
        return {
            ":".join(clock.series): [s[:-1].replace("\0", ":") for s in rows["series"].unique()]
            for clock, rows in self.past.items()
            if clock.series
        }

    def sources(self, names: Iterable[str]) -> list[str]:
        """Return the table's own columns that are needed for some columns."""
        needs = {clock.column: clock.variables for clock in self.clocks}
        needs |= {name: (lag.source, *clock.variables) for name, (lag, clock) in self.lags.items()}
        return list(dict.fromkeys(found for name in names for found in needs.get(name, [name])))

    def dated(self, table: RawTable) -> Self:
        """Learn the step of each time that holds dates, or numbers that stand for them."""
        found = {}
        for clock in self.clocks:
            if clock.time is None or not clock.time.is_column:
                continue
            series = pd.factorize(_series(table, clock))[0]
            if (dates := dates_of(table, clock.time.label)) is not None:
                found[clock] = calendars.of_dates(dates, series)
            elif coded := calendars.of_numbers(_numbers(table, clock.time, {}), series):
                found[clock] = coded
        return replace(self, calendars=found)

    def _times(self, table: RawTable, clock: Clock, functions: Functions) -> pd.DataFrame:
        """Return each row's ``series`` and ``time``."""
        frame = pd.DataFrame({"series": pd.Series(_series(table, clock), dtype=object)})
        if clock.time is None:
            ends = self.past[clock].groupby("series")["time"].max() if clock in self.past else {}
            before = frame["series"].map(ends).astype(float).fillna(0)
            return frame.assign(time=before + frame.groupby("series").cumcount() + 1)
        name, calendar = clock.time.label, self.calendars.get(clock)
        dates = dates_of(table, name) if clock.time.is_column else None
        if (dates is not None) != (calendar is not None and not calendar.coding):
            wanted = "dates" if dates is None else "numbers"
            raise BayesregError(f"The time {name!r} must hold {wanted}, as it did.")
        given = _numbers(table, clock.time, functions) if dates is None else dates
        known, times = given.notna().to_numpy(), np.full(len(frame), np.nan)
        if calendar and calendar.coding:
            given = calendars.decoded(given, calendar.coding)
            for position in np.flatnonzero(known & given.isna())[:1]:
                raise BayesregError(
                    f"The fitted times in {name!r} were read as {calendar.coding}, and that in "
                    f"{_where(table, position)} is no such date. Correct it or, if the times just "
                    f"count, fit again with I({clock.time.code}) as the time."
                )
        times[known] = calendar.steps(given[known]) if calendar else given[known]
        # Float32 and division leave a whole number a little off.
        wrong = (abs(times - times.round()) > 1e-3) | (abs(times) > _LATEST)
        for position in np.flatnonzero(wrong)[:1]:
            if calendar:
                raise BayesregError(
                    f"The date in {_where(table, position)} falls between the fitted ones, which "
                    f"are spaced in steps of {calendar.unit}. To add it, fit all the rows together."
                )
            raise BayesregError(
                f"The time {name} is {times[position]:g} in {_where(table, position)}, but times "
                "must be whole numbers. Give dates, or count in steps, as in ar1(12 * year) for "
                "months."
            )
        return frame.assign(time=times.round())

    def _history(self, table: RawTable, clock: Clock, functions: Functions) -> pd.DataFrame:
        """Return the rows' series, times and the values that lags will take from them."""
        frame = self._times(table, clock, functions)
        for lag in self._lags_of(clock):
            frame[lag.name] = table.frame[lag.source].array if lag.source in table.frame else np.nan
        return frame

    def added(self, table: RawTable, names: Collection[str], functions: Functions) -> RawTable:
        """Return the table with those of ``names`` that it lacks and can be given."""
        present, new = set(table.names), {}
        wanted = set(names) - present
        for clock in self.clocks:
            lags = [lag for lag in self._lags_of(clock) if lag.name in wanted]
            if not ((lags or clock.column in wanted) and present.issuperset(clock.variables)):
                continue
            rows = self._history(table, clock, functions)
            if clock.column in wanted:
                new[clock.column] = rows["time"].to_numpy()
            for lag in lags:
                if clock in self.past or lag.source in present:
                    known = rows[[*_KEYS, lag.name]].dropna()
                    _check_one_value(known, lag, table)
                    known = _joined(known, self.past.get(clock, known[:0]))
                    new[lag.name] = _earlier(known, rows, lag)
        return replace(table, frame=table.frame.assign(**new)) if new else table

    def check_reached(self, table: RawTable) -> None:
        """Refuse a lag that the `added` table has for no row, because its times go in strides."""
        for lag, clock in self.lags.values():
            if clock.time is None or table.frame[lag.name].notna().any():
                continue
            times = np.unique(table.frame[clock.column].dropna()).astype(np.int64)
            if (stride := np.gcd.reduce(np.diff(times))) > 1 and lag.steps % stride:
                time = clock.time.code if clock.time.is_column else f"({clock.time.code})"
                raise BayesregError(
                    f"No row has a value of {lag.name}, because the times go in steps of {stride}. "
                    f"To count in those steps, write the time as {time} // {stride}."
                )

    def after(self, table: RawTable, kinds: Mapping[str, Kind], functions: Functions) -> Self:
        """Return the timeline that has seen some more rows, of which a fit reads ``kinds``."""
        past = dict(self.past)
        for clock in self.clocks:
            lags = self._lags_of(clock)
            if (lags or clock.time is None) and set(clock.variables) <= set(table.names):
                rows = self._history(table, clock, functions).dropna(subset=_KEYS)
                if clock in past:
                    self._check_later(table, clock, rows)
                    rows = _joined(past[clock], rows)
                for lag in lags:
                    _check_one_value(rows[[*_KEYS, lag.name]].dropna(), lag, table)
                rows = rows.groupby(_KEYS, as_index=False).first()
                reach = max((lag.steps for lag in lags), default=1)
                past[clock] = rows if clock.time else rows.groupby("series").tail(reach)
        if self.waiting is None or not any(clock.time for _, clock in self.lags.values()):
            return replace(self, past=past)
        waiting = _joined(self.waiting, self._lacking_lags(table, kinds, functions))
        return replace(self, past=past, waiting=waiting)

    def _check_later(self, table: RawTable, clock: Clock, rows: pd.DataFrame) -> None:
        """Refuse rows that an old result cannot put among its own."""
        if self.waiting is None:
            ends = rows["series"].map(self.past[clock].groupby("series")["time"].max())
            for position in rows.index[rows["time"] <= ends][:1]:
                raise BayesregError(
                    f"Cannot add {_where(table, position)}: it is no later than the fitted rows, "
                    "and version 0.2.0 saved only their last values. Fit all the rows together."
                )

    def _lacking_lags(
        self, table: RawTable, kinds: Mapping[str, Kind], functions: Functions
    ) -> pd.DataFrame:
        """Return the rows that have all but some lag, with the series in which to look for it."""
        table = self.added(table, kinds, functions)
        lags = {name: kind for name, kind in kinds.items() if name in self.lags}
        lacking = ~complete_rows(table, lags)[1]
        series = {_series_column(clock): _series(table, clock) for _, clock in self.lags.values()}
        table = replace(table, frame=table.frame.assign(**series)[lacking])
        others = {name: kind for name, kind in kinds.items() if name not in lags}
        columns, complete, _ = complete_rows(table, others)
        own = {name: table.frame[name].to_numpy()[complete] for name in series}
        return columns.to_frame().assign(**own).dropna()

    def released(self) -> tuple[Self, RawTable | None]:
        """Return the timeline without the waiting rows whose lags are now known, and those rows."""
        if self.waiting is None or self.waiting.empty:
            return self, None
        rows = self.waiting.copy()
        for lag, clock in self.lags.values():
            keys = rows[[_series_column(clock), clock.column]].set_axis(_KEYS, axis=1)
            rows[lag.name] = _earlier(self.past[clock], keys, lag)
        ready = rows.notna().all(axis=1).to_numpy()
        if not ready.any():
            return self, None
        return replace(self, waiting=self.waiting[~ready]), RawTable(rows[ready])

    def to_state(self) -> dict[str, Any]:
        """Return what the formulas do not say, as plain values."""
        state = {
            "lags": {name: clock.code for name, (_, clock) in self.lags.items()},
            "calendars": {clock.code: list(each) for clock, each in self.calendars.items()},
            "past": {clock.code: _cells(rows) for clock, rows in self.past.items()},
        }
        return state if self.waiting is None else state | {"waiting": _cells(self.waiting)}

    def restored(
        self, state: Mapping[str, Any], kinds: Mapping[str, Kind], functions: Functions
    ) -> Self:
        """Invert `to_state`, and raise ValueError for what it cannot have written."""

        def clock(code: str) -> Clock:
            aliases = Aliases(code)
            return compile_clock(aliases.text, aliases, functions)

        lags = {name: (lag, clock(state["lags"][name])) for name, (lag, _) in self.lags.items()}
        found = {clock(code): Calendar.restored(c) for code, c in state["calendars"].items()}
        past = {clock(code): _frame(cells) for code, cells in state["past"].items()}
        waiting = _frame(state["waiting"]) if "waiting" in state else None
        if not all(each.time for each in found):
            raise ValueError("a calendar has no time")
        for rows in past.values():
            _check_keys(rows["series"], rows["time"])
        for name, (_, own) in lags.items():
            if name not in past[own]:
                raise ValueError("a lag has no past")
            if waiting is not None and not waiting.empty:
                _check_keys(waiting[_series_column(own)], waiting[own.column])
        if waiting is not None and not waiting.empty and kinds.keys() - {*waiting, *lags}:
            raise ValueError("a waiting row lacks a column")
        return replace(self, lags=lags, calendars=found, past=past, waiting=waiting)


def _check_one_value(known: pd.DataFrame, lag: Lag, table: RawTable) -> None:
    """Refuse two values for one time. The later is in the table, at the position in the index."""
    known = known.drop_duplicates()
    for position in known.index[known.duplicated(_KEYS)][:1]:
        raise BayesregError(
            f"{lag.name} is ambiguous: the time of {_where(table, position)} comes earlier too. "
            "If there are several series, name their column, as in lag(x, 1, year, firm)."
        )


def _cells(rows: pd.DataFrame) -> dict[str, list[Any]]:
    def cell(value: Any) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        if pd.isna(value):
            return None
        return value if isinstance(value, str | int | float) else str(value)

    return {name: [*map(cell, rows[name].tolist())] for name in rows.columns}


def _frame(cells: Mapping[str, list[Any]]) -> pd.DataFrame:
    for column in cells.values():
        if not isinstance(column, list) or not all(c is None or is_level(c) for c in column):
            raise ValueError("a lag's rows are not plain values")
    return pd.DataFrame(cells)


def _check_keys(series: pd.Series, times: pd.Series) -> None:
    named = all(isinstance(name, str) for name in series)
    if not (named and times.dtype.kind in "fi" and (times.abs() <= _LATEST).all()):
        raise ValueError("a lag's series or times are wrong")
