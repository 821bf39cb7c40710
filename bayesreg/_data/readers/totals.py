"""Rows that sum up the other rows of a table, and so are no observations."""

import math
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice, takewhile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._data.readers.grid import LAST_ROWS
from bayesreg._data.readers.opening import Files
from bayesreg._data.readers.table import RawTable, as_numbers, row_name, sum_of
from bayesreg._display.wording import counted, listing

_WORD = r"(sub|grand )?-?(total|totals|totale|totaal|totalt|sum|summe|somme|gesamt|insgesamt)"
_TOTAL = rf"(?i)^\s*(.*[\s(]{_WORD}\)?|{_WORD}([\s:(].*)?|zwischensumme|gesamtergebnis)\s*$"
_TOTAL_STEM = "(?i)tota|sum|somme|gesamt"  # which all those have, and is far quicker to compile
_AVERAGE = re.compile(r"(mean|average|avg|mittelwert|durchschnitt|moyenne)\W?", re.I)
_OTHER_STATISTIC = re.compile(r"(median|std?\.? ?dev|std|standard deviation)\W?", re.I)
# These are also names and codes: Max, South Dakota, Sweden or north.
_SHORT_STATISTIC = re.compile(
    r"(s\.?[de]\.?m?|(std?\.?|standard) ?(err(or)?|abw(eichung)?)|[ée]cart.type|var(iance)?|cv ?%?|"
    r"(min|max)(imum)?|lowest|highest|range|iqr|q[13]|\d\d?%|mode|n|obs|count|anzahl)\W?",
    re.I,
)
# The labels of such rows stand at the left, and so many columns of numbers are evidence enough.
_TEXT_COLUMNS, _NUMBER_COLUMNS = 4, 20
_NAMED_ROWS = 5
# A sum of rounded cells is this close to the rounded sum.
_ROUNDING = 0.01
# No row of a series that doubles, which is nearly the sum of those before it, stands out so far.
_DWARFS = 2.5
# With fewer cells to add up, a row without a label is their sum by chance too often.
_FEWEST_CELLS = 4

_LABELLED, _MEAN, _OTHER, _BLANK, _FIRST, _LAST = 1, 2, 4, 8, 16, 32
_STATISTICS = _MEAN | _OTHER
# Each of the last rows has a mark of its own, for a short label that only its numbers can confirm.
_SHORT = [256 << j for j in range(LAST_ROWS)]
# A mean with rows of unknown labels under it, and those rows.
_INNER_MEAN, _UNDER = 64, 128
# Which rows may be the totals, in the order in which that is tried.
_GUESSES = (_LABELLED | _BLANK, _LABELLED, _LABELLED | _LAST, _BLANK, _LAST, _FIRST)


def _labels(table: RawTable) -> Iterator[tuple[Ints, pa.Array]]:
    """Yield the first columns of text, and the index if it is text, as codes and their texts."""
    index = table.frame.index
    levels = (index.get_level_values(j) for j in range(index.nlevels))
    columns = (table.column_at(j) for j, kind in enumerate(table.dtype_kinds) if kind in "OU")
    for column in [*islice(columns, _TEXT_COLUMNS), *(i for i in levels if i.dtype.kind == "O")]:
        hashable = column.astype("str") if column.dtype == object else column
        with suppress(NotImplementedError):  # Arrow's lists, which are no labels
            codes, distinct = hashable.array.factorize(use_na_sentinel=False)
            yield codes, pa.array(pd.array(distinct, dtype="str")).fill_null("")


def _marks(table: RawTable, first: bool, last: bool) -> np.ndarray:
    """Return each row's reasons to be taken for a total, as bits."""
    count = len(table.frame)
    marks, statistics = np.zeros((2, count), np.uint32)
    ending = range(count - 1, max(count - 1 - LAST_ROWS, 0), -1) if last else ()
    for codes, texts in _labels(table):
        if pc.any(pc.match_substring_regex(texts, _TOTAL_STEM)).as_py():
            marks[np.asarray(pc.match_substring_regex(texts, _TOTAL))[codes]] |= _LABELLED
        marks[np.asarray(pc.binary_length(texts))[codes] == 0] |= _BLANK
        # "Average" is a level of a rating if it comes twice.
        lone = np.bincount(codes) == 1
        for row, short in zip(ending, _SHORT, strict=False):
            patterns = {_SHORT_STATISTIC: short, _AVERAGE: _MEAN, _OTHER_STATISTIC: _OTHER}
            for pattern, mark in patterns.items() if lone[codes[row]] else ():
                if pattern.fullmatch(texts[codes[row]].as_py()):
                    statistics[row] = mark
    footer = list(takewhile(lambda row: statistics[row] or marks[row] & _LABELLED, ending))
    for row in footer:
        # Below a mean or a total, a short label needs no confirming.
        below = any(statistics[above] not in _SHORT for above in footer if above < row)
        marks[row] = (
            _OTHER if below and statistics[row] in _SHORT else statistics[row] or marks[row]
        )
    for row in (row for row in ending[len(footer) :] if statistics[row] == _MEAN):
        marks[row] |= _INNER_MEAN
        marks[row + 1 :] |= _UNDER
    if count:
        marks[0] |= _FIRST if first else 0
        marks[-1] |= _LAST if last else 0
    return marks


def _numbers(table: RawTable) -> Iterator[tuple[str, Floats]]:
    """Yield the first columns of numbers, with their names."""
    numeric = {table.names[j]: j for j, kind in enumerate(table.dtype_kinds) if kind in "fiu"}
    for name, j in islice(numeric.items(), _NUMBER_COLUMNS):
        yield name, as_numbers(table.column_at(j))


def _has_suspect(table: RawTable, marks: np.ndarray) -> bool:
    """Return whether a row has a suspect label, or lies at an end and is near the others' sum.

    Most tables have no such row, which one sum of each column shows.
    """
    if len(marks) < 2 or marks[0] != _FIRST or marks[-1] != _LAST or marks[1:-1].any():
        return True
    for _, values in _numbers(table):
        if not math.isfinite(total := sum_of(values)):
            total = sum_of(values[np.isfinite(values)])
        ends = values.item(0), values.item(-1)
        if any(abs(end - (total - end)) < 2 * _ROUNDING * abs(end) for end in ends):
            return True
    return False


def _added_up(values: Floats) -> tuple[float, ...]:
    """Return the entries of `_Rows` for the finite values of one column."""
    with np.errstate(all="ignore"):
        if not np.isfinite(total := values.sum()):
            values = values[np.isfinite(values)]
            total = values.sum()
        squares = np.einsum("i,i", values, values)
    low, high = values.min(initial=np.inf), values.max(initial=-np.inf)
    return total, squares, len(values), int(np.count_nonzero(values)), low, high


@dataclass(frozen=True, eq=False)
class _Rows:
    """Rows with the same marks. Each array has an entry for each column of numbers."""

    count: int
    names: tuple[str, ...]  # of the first few
    sums: Floats
    squares: Floats
    filled: Floats
    nonzero: Floats
    low: Floats
    high: Floats

    @property
    def largest(self) -> Floats:
        return np.maximum(np.maximum(self.high, -self.low), 0)

    def within(self, columns: list[int]) -> "_Rows":
        arrays = self.sums, self.squares, self.filled, self.nonzero, self.low, self.high
        return _Rows(self.count, self.names, *(array[columns] for array in arrays))

    def describes(self, rest: "_Rows", mean: bool = False) -> bool:
        """Return whether most cells of this one row are others' mean, or one other statistic."""
        with np.errstate(all="ignore"):
            variance = (rest.squares - rest.sums**2 / rest.filled) / (rest.filled - 1)
            spreads = variance, np.sqrt(variance), np.sqrt(variance / rest.filled)
            statistics = np.array([rest.low, rest.high, rest.filled, *spreads])
            statistics = rest.sums[None] / rest.filled if mean else statistics
            agree = np.isclose(self.sums, statistics, _ROUNDING, 0) & (self.filled > 0)
        return bool(2 * agree.sum(axis=1).max() > self.filled.sum())

    @np.errstate(all="ignore")
    def __add__(self, other: "_Rows") -> "_Rows":
        return _Rows(
            self.count + other.count,
            (self.names + other.names)[:_NAMED_ROWS],
            self.sums + other.sums,
            self.squares + other.squares,
            self.filled + other.filled,
            self.nonzero + other.nonzero,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
        )

    def __str__(self) -> str:
        more = self.count - len(self.names)
        return listing([*self.names, f"{more:,} more"] if more else self.names)


@dataclass(frozen=True, eq=False)
class Sums:
    """A table's column sums, kept apart by the rows' marks. Those of its parts add up."""

    columns: tuple[str, ...] = ()
    by_marks: dict[int, _Rows] = field(default_factory=dict)

    @classmethod
    def of(cls, table: RawTable, marks: np.ndarray) -> "Sums":
        """Add up a table."""
        frame = table.frame
        columns = dict(_numbers(table))
        present = np.flatnonzero(np.bincount(marks))
        places = [np.flatnonzero(marks == mark) for mark in present]
        found = np.zeros((len(present), 6, len(columns)))
        for j, values in enumerate(columns.values()):
            for k, rows in enumerate(places):
                unbroken = rows[-1] - rows[0] < len(rows)  # a slice needs no copy
                found[k, :, j] = _added_up(
                    values[rows[0] : rows[-1] + 1] if unbroken else values[rows]
                )
        by_marks = {}
        for mark, rows, own in zip(present.tolist(), places, found, strict=True):
            names = tuple(row_name(frame.index, j, table.from_file) for j in rows[:_NAMED_ROWS])
            by_marks[mark] = _Rows(len(rows), names, *own)
        return cls(tuple(columns), by_marks)

    def __add__(self, other: "Sums") -> "Sums":
        if not (self.by_marks and other.by_marks):
            return self if self.by_marks else other
        columns = tuple(name for name in self.columns if name in other.columns)
        by_marks: dict[int, _Rows] = {}
        for part in self, other:
            at = [part.columns.index(name) for name in columns]
            for mark, r in part.by_marks.items():
                rows = r.within(at)
                by_marks[mark] = by_marks[mark] + rows if mark in by_marks else rows
        return Sums(columns, by_marks)

    def _rows(self, having: int, lacking: int = 0) -> _Rows:
        """Return the rows with any mark in ``having``, or all if it is 0, less some others."""
        zeros = np.zeros(len(self.columns))
        chosen = (
            rows
            for mark, rows in self.by_marks.items()
            if (mark & having or not having) and not mark & lacking
        )
        return sum(chosen, _Rows(0, (), zeros, zeros, zeros, zeros, zeros + np.inf, zeros - np.inf))

    def _summed(self, guess: int) -> tuple[int, Bools, Bools]:
        """Compare some rows with the others.

        Return how many columns they fill, in which they may be the others' sum, and in which
        that is beyond chance.
        """
        own, rest = self._rows(guess, _STATISTICS), self._rows(0, guess | _STATISTICS)
        labelled = bool(guess & _LABELLED)
        with np.errstate(all="ignore"):
            ratio = own.sums / rest.sums
            # Subtotals and a grand total hold every row twice.
            times = np.clip(ratio.round(), 1, min(own.count, 3))
            gap = abs(ratio / times - 1)
            larger, dwarfs = own.largest > rest.largest, own.largest > _DWARFS * rest.largest
            varies = abs(rest.sums) != rest.nonzero * rest.largest
        possible = rest.nonzero >= (2 if labelled else _FEWEST_CELLS)
        if own.count > 1:  # each covers two rows at least, and a code for their kind is no sum
            possible &= larger & varies & (own.count <= rest.count / 2 + times - 1)
        exact = possible & (gap < 1e-9)
        summed = exact | (possible & (gap < _ROUNDING) & (larger if labelled else dwarfs))
        sure = exact if own.count > 1 else summed
        return int(np.count_nonzero(own.nonzero)), summed, sure if labelled else sure & dwarfs

    def _totals(self) -> tuple[int, int]:
        """Return the marks of the rows that are totals, or else of those that may be."""
        labelled, doubted = self._rows(_LABELLED), 0
        for guess in _GUESSES:
            if guess & _LABELLED and not labelled.count:
                continue
            filled, summed, sure = self._summed(guess)
            all_labelled = guess & _LABELLED and self._rows(guess).count == labelled.count
            if summed.sum() >= max(2, filled / 2) or (all_labelled and sure.any()):
                return guess, 0
            # Among many columns, one may agree by chance.
            if (all_labelled and summed.any()) or sure.sum() >= (1 if filled <= 3 else 2):
                doubted = doubted or guess
        rest = self._rows(0, _LABELLED | _STATISTICS)
        with np.errstate(all="ignore"):
            large = labelled.sums / labelled.count / (rest.sums / rest.count) > _DWARFS
        at_an_end = any(m & _LABELLED and m & (_FIRST | _LAST) for m in self.by_marks)
        # Otherwise "total" is a level like any other, as in a total hip replacement.
        if (labelled.count == 1 and at_an_end) or 2 * large.sum() > np.sum(labelled.nonzero > 0):
            doubted = doubted or _LABELLED
        return 0, doubted

    def _has_means(self) -> bool:
        """Return whether a row that is labelled as the mean is that, in half of its columns."""
        own, rest = self._rows(_MEAN), self._rows(0, _STATISTICS)
        with np.errstate(all="ignore"):
            means = abs(own.sums * rest.count / rest.sums - 1) < _ROUNDING
        return bool(means.any() and 2 * means.sum() >= np.count_nonzero(own.nonzero))

    def verdict(self, choice: str | None) -> "Verdict":
        """Return which rows to leave out, or refuse if that is unclear and there is no choice."""
        rest = self._rows(0, _LABELLED | _STATISTICS | sum(_SHORT))
        short = (mark for mark in _SHORT if any(mark & marks for marks in self.by_marks))
        confirmed = sum(mark for mark in short if self._rows(mark).describes(rest))
        if self._rows(_INNER_MEAN).describes(self._rows(0, _INNER_MEAN | _UNDER), mean=True):
            confirmed |= _INNER_MEAN | _UNDER
        by_marks = {m | _OTHER if m & confirmed else m: rows for m, rows in self.by_marks.items()}
        found = replace(self, by_marks=by_marks).by_labels(choice)
        return replace(found, marks=found.marks | confirmed)

    def by_labels(self, choice: str | None) -> "Verdict":
        """Return the verdict on the rows whose marks need no confirming."""
        totals, doubted = self._totals()
        if self._rows(_STATISTICS).count:
            if totals or self._has_means():
                totals |= _STATISTICS
            else:
                doubted |= _STATISTICS
        if doubted and choice is None:
            raise BayesregError(
                f"It is unclear whether {self._rows(doubted)} sums up the other rows or is an "
                "observation. Give br.Source(data, totals='drop') to leave it out, or "
                "br.Source(data, totals='keep') to fit it. The flag is --totals."
            )
        rows = self._rows(totals | doubted) if totals | doubted else None
        note = rows and f"Left out {counted(rows.count, 'row')} of totals or averages: {rows}."
        return Verdict(totals | doubted, note or "")

    def stands_out(self) -> bool:
        """Return whether a row before the last may be a total, whatever rows are to come."""
        first, rest = self._rows(_FIRST), self._rows(0, _FIRST)
        large = (first.largest > 0) & (first.largest >= (1 - _ROUNDING) * abs(rest.sums))
        large &= first.largest >= rest.largest
        return bool(self._rows(_LABELLED).count or large.any())


@dataclass(frozen=True)
class Verdict:
    """The marks of the rows to leave out, and what to say of them."""

    marks: int = 0
    note: str = ""

    def applied(self, table: RawTable, marks: np.ndarray, files: Files | None) -> RawTable:
        """Return a table without those rows."""
        if not (gone := (marks & self.marks) > 0).any():
            return table
        frame, faults = table.frame[~gone], dict(table.faults)
        grid = files.grid if files else None
        # The word "Total" has made text of a column of years.
        for j, name in enumerate(frame.columns):
            column = frame.iloc[:, j]
            if grid and name in table.faults:
                values, fault = grid.retyped(name, column)
                faults = {n: f for n, f in (faults | {name: fault}).items() if f is not None}
                frame.isetitem(j, values)
            elif not table.from_file and column.dtype.kind == "O" and len(column):
                frame.isetitem(j, _retyped(column, table.frame.iloc[gone, j]))
        return replace(table, frame=frame, faults=faults, notes=(*table.notes, self.note))


def _retyped(column: pd.Series, gone: pd.Series) -> pd.Series:
    """Return numbers if only the cells that have gone were words, and no spelling is lost."""
    if not gone.astype("str").str.contains("[A-Za-z]").any():
        return column.infer_objects()
    numbers = pd.to_numeric(column.astype(object), errors="coerce")
    return numbers if numbers.astype("str").equals(column.astype("str")) else column


def without_totals(table: RawTable, files: Files | None = None) -> RawTable:
    """Return a whole table without its totals. ``files`` is what it was read from."""
    choice = table.reading.given.totals
    if choice == "keep":
        return table
    marks = _marks(table, True, True)
    if not _has_suspect(table, marks):
        return table
    return Sums.of(table, marks).verdict(choice).applied(table, marks, files)


def with_ends(tables: Iterator[RawTable]) -> Iterator[tuple[RawTable, bool, bool]]:
    """Yield each table, and whether it has the first row and the last."""
    held, first = next(tables), True
    for table in tables:
        if len(table.frame):
            yield held, first, False
            held, first = table, first and not len(held.frame)
    yield held, first, True


@dataclass
class Screened:
    """Files that are streamed without their totals.

    A last row is judged when it comes. Any other suspect costs one more pass over the files.
    """

    files: Files
    choice: str | None
    verdict: Verdict | None = None

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.files.width

    def tables(self, rows: int | None, text: Collection[str] = ()) -> Iterator[RawTable]:
        """Yield the rows, as `Files.tables` does."""
        sums = Sums()
        for table, first, last in with_ends(self.files.tables(rows, text)):
            marks = _marks(table, first, last)
            if self.verdict is None:
                sums, before = sums + Sums.of(table, marks), sums
                if last:
                    self.verdict = sums.verdict(self.choice)
                    if any(mark & self.verdict.marks for mark in before.by_marks):
                        raise late_totals(self.verdict)
                elif sums.stands_out():
                    parts = (sums_of_part(*each) for each in with_ends(self.files.tables(rows)))
                    self.verdict = sum(parts, Sums()).verdict(self.choice)
            yield self.verdict.applied(table, marks, self.files) if self.verdict else table


def sums_of_part(table: RawTable, first: bool, last: bool) -> Sums:
    """Add up some rows, which may be the first or the last of a table."""
    return Sums.of(table, _marks(table, first, last))


def late_totals(verdict: Verdict) -> BayesregError:
    """Return the error for totals that a stream has already passed on."""
    return BayesregError(
        f"The data has{verdict.note.removeprefix('Left out')} They were found too late to be "
        "left out of a stream. Remove them, or give br.Source(data, totals='keep') to fit them."
    )
