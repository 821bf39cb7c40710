"""Recognising the columns that name subjects or times, where a formula would take them for less."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Ints
from bayesreg._core.errors import BayesregError
from bayesreg._data.formula.expressions import Clock, Lag, quote
from bayesreg._data.formula.parsing import Model
from bayesreg._data.formula.structure import GroupTerm
from bayesreg._data.readers.table import RawTable
from bayesreg._data.tables.calendars import YEARS
from bayesreg._data.tables.columns import as_factor
from bayesreg._data.tables.dates import dates_of
from bayesreg._data.tables.timeline import Timeline

_SUBJECTS = re.compile(
    r"(\w+ )*(id|code)|id( \w+)+|(subject|subj|sub|participant|patient|person|individual|"
    r"respondent|student|child|animal|mouse|rat|firm|company|store|country|county|state|site|"
    r"clinic|hospital|school|cluster|plot|block|batch|item|p|s) ?(id|no|nr|num|number)|"
    r"subject|subj|participant|patient|person|individual|respondent|student|child|animal|mouse|"
    r"rat|firm|company|store|country|county|site|clinic|hospital|school|cluster|plot|block|batch"
)
_TIMES = re.compile(
    r"\b(t|time|date|year|yr|quarter|qtr|season|month|mon|week|weekday|wday|dow|day|hour|minute|"
    r"period|wave|visit|trial|session)s?\b"
)
_AMOUNTS = re.compile(r"\b(age|dose|size|count|score|level|grade|rating|n|x|z)\d*\b")
_FEWEST_CODES = 5  # fewer equally common numbers are more often a designed dose than subjects
_MOST_SEASONS = 12


def _words(name: str) -> str:
    """Return a name as lower-case words, so that PatientID and patient_id are alike."""
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)).lower()


def _names_subjects(name: str) -> bool:
    return bool(_SUBJECTS.fullmatch(_words(name)) and not _TIMES.search(_words(name)))


def check_controls(model: Model, table: RawTable) -> None:
    """Refuse a control that would get one slope, although its numbers are only codes."""
    structure = model.structure
    for expression in (structure.expressions[c] for term in structure.controls for c in term):
        name = expression.label
        if expression.is_column and not expression.lags and _holds_codes(table.frame[name], name):
            raise BayesregError(
                f"The control {name} holds numbers that look like codes, and would get just one "
                f"slope. Write C({expression.code}) for an effect of each code, or "
                f"I({expression.code}) to keep it as a number."
            )


def _holds_codes(column: pd.Series, name: str) -> bool:
    if column.dtype.kind not in "fiu":
        return False
    values, counts = np.unique(column.dropna().to_numpy(float), return_counts=True)
    # With two values, a slope and a factor are the same model.
    if len(values) < 3 or counts.max() == 1 or not np.isfinite(values).all():
        return False
    if _names_subjects(name):
        return True
    if _TIMES.search(_words(name)) or _AMOUNTS.search(_words(name)) or (values % 1).any():
        return False
    in_turn, balanced = np.median(np.diff(values)) == 1, np.ptp(counts) == 0
    return bool(len(values) >= _FEWEST_CODES and in_turn and balanced)


def check_lags(model: Model, timeline: Timeline, table: RawTable) -> None:
    """Refuse a lag that follows the order of the rows, if they mix subjects or are out of order."""
    lags = [lag for lag, c in timeline.lags.values() if lag.clock is None and not c.variables]
    for names in _subjects(model, table, {lag.source for lag in lags}) if lags else ():
        raise _crossing(lags[0], names, _time_within(table, names))
    for lag, clock in timeline.lags.values():
        if clock.time is None:
            _check_order(lag, clock, table, {lag.source, *model.response.variables})


def _times(table: RawTable, but: set[str]) -> dict[str, pd.Series]:
    """Return the columns of dates, those of numbers that are named as times, and dated rows."""
    found, index = {}, table.frame.index
    if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex):
        found[""] = pd.Series(index if index.dtype.kind == "M" else index.to_timestamp())
    for name in (name for name in _plain_columns(table.frame) if name not in but):
        column = table.frame[name]
        if column.dtype.kind not in "fiub":
            with suppress(BayesregError):  # text that is no date
                if (dates := dates_of(table, name)) is not None:
                    found[name] = dates
        elif _TIMES.search(_words(name)):
            found[name] = column.astype(float)
    return {name: times.reset_index(drop=True) for name, times in found.items()}


def _check_order(lag: Lag, clock: Clock, table: RawTable, measured: set[str]) -> None:
    """Refuse a lag in the order of the rows, if a time contradicts it and none bears it out."""
    series = _codes(table, clock.series) if clock.series else np.zeros(len(table.frame), int)
    against = []
    for name, times in _times(table, measured).items():
        moves = times.rank(method="dense").dropna().groupby(series[times.notna()]).diff().dropna()
        forward, back = (moves > 0).sum(), (moves < 0).sum()
        if forward and not back:
            return
        once = not pd.DataFrame({"series": series, "time": times}).dropna().duplicated().any()
        # Numbers that are uneven may be durations, and months or hours start again once.
        dated = times.dtype.kind == "M" or times.dropna().between(*YEARS).all()
        counted = not dated and back > 1 and np.ptp(np.diff(np.unique(times.dropna()))) == 0
        reversed_ = not forward and (dated or back > 1)
        if back and (reversed_ or (once and (dated or counted))):
            against.append((once, name))
    if against:
        once, name = max(against)
        arguments = [quote(lag.source), str(lag.steps), quote(name)]
        arguments += [f"[{', '.join(map(quote, clock.series))}]"] if clock.series else []
        named = f", or name the time, as in lag({', '.join(arguments)})" if once and name else ""
        raise BayesregError(
            f"{lag.name} follows the order of the rows, but {name or 'their index'} shows that "
            f"they are not in order of time. Sort them with the oldest first{named}. If that is "
            "not their time, leave it out of the table."
        )


def _subjects(model: Model, table: RawTable, lagged: set[str]) -> Iterator[Sequence[str]]:
    """Yield the sets of columns that seem to name subjects, the likeliest first."""
    frame = table.frame
    groups = [part.factors for part in model.structure.parts if isinstance(part, GroupTerm)]

    def rank(names: Sequence[str]) -> tuple[bool, int, bool]:
        codes = _codes(table, names)
        return _in_blocks(codes), len(names), _names_subjects(names[0])

    yield from sorted(groups, key=rank, reverse=True)
    factors = {
        e.root.value
        for e in model.inputs
        if e.root.kind == "column" and not e.lags
        if e.contrast or frame[e.root.value].dtype.kind not in "fiub"
    }
    found: list[tuple[bool, int, str]] = []
    for name in _plain_columns(frame):
        named = _names_subjects(name)
        # The seasons of one series look just like the subjects of a panel, but for their name.
        if name in lagged or _TIMES.search(_words(name)):
            continue
        codes = _codes(table, [name])
        count = int(codes.max()) + 1
        if not 1 < count <= len(codes) / 2:
            continue
        in_turn = np.array_equal(codes[count:], codes[:-count])
        # Two blocks are more often the times before and after some event.
        in_blocks = _in_blocks(codes) and (named or count > 2)
        if not (named or name in factors):
            if (in_blocks or (in_turn and count > _MOST_SEASONS)) and _restarts_time(table, name):
                found.append((named, count, name))
        elif in_blocks or in_turn or _times_within(table, [name]) or (named and name in factors):
            found.append((named, count, name))
    yield from ([name] for *_, name in sorted(found, reverse=True))


def _restarts_time(table: RawTable, name: str) -> bool:
    """Return whether each value of a column has the same times, and it is no longer period."""
    column, times = table.frame[name], _times(table, set())
    years = column.dtype.kind in "fiu" and column.dropna().between(*YEARS).all()
    one_series = any(t.is_unique and t.is_monotonic_increasing for t in times.values())
    if years or one_series or name in times:
        return False
    return not times.keys().isdisjoint(_times_within(table, [name]))


def _plain_columns(frame: pd.DataFrame) -> list[str]:
    """Return the columns that have a name of their own, and hold no lists."""
    named = frame.loc[:, ~frame.columns.duplicated(keep=False)]
    return [
        str(name)
        for name, column in named.items()
        if column.dtype.kind != "O" or all(map(pd.api.types.is_hashable, column))
    ]


def _codes(table: RawTable, names: Sequence[str]) -> Ints:
    """Return the position of each row's combination of levels, in order of appearance."""
    codes = [as_factor(table.frame[name]).codes for name in names]
    return pd.MultiIndex.from_arrays(codes).factorize()[0]


def _in_blocks(codes: Ints) -> bool:
    return bool((np.diff(codes) >= 0).all())


def _times_within(table: RawTable, names: Sequence[str]) -> list[str]:
    """Return the columns whose values recur in different subjects, but never within one."""
    frame, codes, found = table.frame, _codes(table, names), []
    for name in (name for name in _plain_columns(frame) if name not in names):
        times = pd.factorize(frame[name])[0]
        pairs = pd.DataFrame({"subject": codes, "time": times})[times >= 0]
        # Values that recur only now and then are ties in a measurement.
        if 1 < times.max() + 1 <= 0.6 * len(pairs) and not pairs.duplicated().any():
            found.append(name)
    return found


def _time_within(table: RawTable, names: Sequence[str]) -> str | None:
    """Return the column that is surely the subjects' time, if there is one."""
    found = [n for n in _times_within(table, names) if _TIMES.search(_words(n))]
    if len(found) != 1:
        return None
    column = table.frame[found[0]].dropna()
    counts = column.dtype.kind in "fiu" and np.diff(np.unique(column)).min() == 1
    return found[0] if column.dtype.kind == "M" or (counts and not (column % 1).any()) else None


def _crossing(lag: Lag, names: Sequence[str], time: str | None) -> BayesregError:
    call, series = lag.name.removesuffix(")"), ", ".join(map(quote, names))
    series = f"[{series}]" if len(names) > 1 else series
    within = f"write {call}, {quote(time or '')}, {series})"
    if time is None:
        within = f"put its rows in order of time, and write {call}, series={series})"
    return BayesregError(
        f"{lag.name} follows the order of all the rows, so it would cross from one "
        f"{':'.join(names)} to another. For a lag within each, {within}. If the rows are one "
        f"series, write {call}, series=[])."
    )
