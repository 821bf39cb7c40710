"""What text files and spreadsheets share: a header somewhere near the top, then rows of cells."""

import re
import statistics
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesreg._core.errors import BayesregError, warn
from bayesreg._data.readers.cell_style import CellStyle, is_value, is_words, tidy
from bayesreg._data.readers.purpose import Purpose
from bayesreg._data.readers.reading import Reading, ReadOptions
from bayesreg._data.readers.table import RawTable
from bayesreg._display.wording import counted, listing, shorten

Cells = Sequence[Sequence[str]]

# How many rows at each end of a table may be titles or notes.
END = 50
# How many may hold a mean or a standard deviation. They stay together in a stream.
LAST_ROWS = 10
_NOTE = re.compile(r"[#*†]|[^\W\d][^:]{0,30}:(\s|$)")
# How many rows under the header may describe the columns.
_MOST_DESCRIBING = 3


def is_comment(row: Sequence[str]) -> bool:
    """Return whether a row is a comment, though a name or a label may also begin with #."""
    return row[0].partition(" ")[0] in ("#", "##") and not any(map(is_value, row))


def find_header(rows: Cells, given: int | None) -> int:
    """Return the position of the row of names, among the first rows of tidy cells.

    A wrong choice cannot pass unnoticed, because the formula's names must be in that row.
    """
    filled = [sum(map(bool, row)) for row in rows]
    if not any(filled):
        raise BayesregError("it is empty.")
    if given is not None:
        if given > len(rows) or not filled[given - 1]:
            raise BayesregError(f"header_row is {given}, but that row is empty.")
        return given - 1
    plain = [count for count, row in zip(filled, rows, strict=True) if count and row[0][:1] != "#"]
    width = statistics.median_high(plain or filter(None, filled))
    wide = [j for j, count in enumerate(filled) if 2 * count > width]
    top = next(j for j, count in enumerate(filled) if count)
    # The name above a column of row labels may be blank.
    if filled[top] >= width - 1 and len(rows[top]) > 1 and not rows[top][0]:
        wide = sorted({top, *wide})
    # A row that begins with # holds the names only if no other row does.
    bare = [j for j in wide if not re.match("#(?!N/A)", rows[j][0])] or wide
    data = next((j for j in bare if filled[j] >= width and any(map(is_value, rows[j]))), 0)
    above = [j for j in wide if j < data and not any(map(is_value, rows[j]))]
    above = [j for j in above if j in bare][:END] or above[-1:]
    first = next((j for j in wide if not is_comment(rows[j]) or rows[j][0] == "#"), wide[0])

    def merit(j: int) -> tuple[int, bool, bool]:
        names = min(filled[j] + (not rows[j][0]), width)
        return names, len(rows[j]) == len(rows[data]), j > 0 and not filled[j - 1]

    return max(above, key=merit, default=first)


def find_start(rows: Cells, header: int, options: ReadOptions) -> int:
    """Return the position of the first row of data, below any questions or units."""
    if options.first_row is not None:
        if options.first_row <= header + 1:
            raise BayesregError(f"first_row must be below the header, which is row {header + 1}.")
        return options.first_row - 1
    filled = [j for j in range(header + 1, len(rows)) if any(rows[j]) and not is_comment(rows[j])]
    start = header + 1
    for place, j in enumerate(filled[:_MOST_DESCRIBING]):
        below = [rows[k] for k in filled[place + 1 :][:END]]
        if any(map(is_value, rows[j])) or not set(rows[j]).isdisjoint(options.missing or ()):
            break
        if _describes_columns(rows[j], below):
            start = j + 1
    return start


def _describes_columns(row: Sequence[str], below: Cells) -> bool:
    """Return whether a row without numbers holds a survey's questions, or units."""
    if any(cell.startswith('{"ImportId"') for cell in row):  # as Qualtrics writes
        return True
    columns = [[other[j] for other in below if any(other[j : j + 1])] for j in range(len(row))]
    pairs = [(cell, column) for cell, column in zip(row, columns, strict=True) if cell and column]
    if any(cell in column for cell, column in pairs):
        return False
    numerals = [sum(v[-1].isdigit() and not is_words(v) for v in column) for _, column in pairs]
    over_numbers = [cell for (cell, c), n in zip(pairs, numerals, strict=True) if 2 * n > len(c)]
    if not all(map(is_words, over_numbers)):
        return False
    asks = [c for c, column in pairs if "?" in c and not any("?" in v for v in column)]
    return len(set(over_numbers)) > 1 or bool(asks and (over_numbers or len(asks) == len(pairs)))


def as_block(rows: Cells, width: int) -> pa.Table:
    """Return rows of equal length as columns of text."""
    columns = list(zip(*rows, strict=True)) or [()] * width
    return pa.table([pa.array(c, pa.string()) for c in columns], names=list(map(str, range(width))))


def _blank(block: pa.Table) -> np.ndarray:
    blank = np.ones(block.num_rows, dtype=bool)
    for column in block.itercolumns():
        blank &= pc.equal(pc.utf8_trim_whitespace(column), "").to_numpy()
        if not blank.any():
            break
    return blank


class CellGrid(ABC):
    """Rows of text under a header. ``sample`` holds the first, and ``under`` any before those.

    Opening finds the ``names``. Cells are typed later, so ``purpose`` may be set from those.
    """

    def __init__(
        self,
        header: Sequence[str],
        above: Cells,
        sample: Cells,
        options: ReadOptions,
        purpose: Purpose,
        sep: str | None = None,
        under: Cells = (),
    ) -> None:
        self.names = [re.sub(r"\s*\n\s*", " ", n) or f"Unnamed: {j}" for j, n in enumerate(header)]
        self._options, self.purpose, self._cell_sep = options, purpose, sep
        self._sample, self._skips = sample, set[str]()
        self.notes: list[str] = []
        if skipped := sum(map(any, above)):
            self.notes.append(f"Skipped {counted(skipped, 'row')} above the header.")
        if described := [next(filter(None, row)) for row in under if any(row)]:
            self._skips.add(
                f"Skipped {counted(len(described), 'row')} under the header, from "
                f"{shorten(described[0])!r}. To start at another row, give first_row."
            )
        # In a single column, an empty line is a missing value, unless it follows every line.
        self._has_gaps = len({j for row in (header, *sample) for j, c in enumerate(row) if c}) == 1

    @cached_property
    def _styled(self) -> tuple[CellStyle, ReadOptions]:
        return CellStyle.of(self.names, self._sample, self._options, self.purpose, self._cell_sep)

    @property
    def style(self) -> CellStyle:
        """How the cells write numbers and missing values."""
        return self._styled[0]

    @property
    def unsure_decimals(self) -> list[str]:
        """Name the columns whose decimal point rests on the word of the others."""
        if not self.style.inferred:
            return []
        return [
            f"Read the point in {listing(self.style.inferred)} as a decimal point, because "
            "another column has one. If it marks thousands, give thousands='.'."
        ]

    def closing_notes(self, last: Cells) -> int:
        """Return how many of the last rows are notes."""
        filled = [j for j, row in enumerate(last) if any(row)]
        end = len(last)
        while filled and self._is_note(last[filled[-1]]):
            note = next(filter(None, last[filled.pop()]))
            end = filled[-1] + 1 if filled else 0
        if end < len(last):
            self._skips.add(f"Skipped the notes under the table, from {shorten(note)!r}.")
        return len(last) - end

    def _is_note(self, row: Sequence[str]) -> bool:
        """Tell a note from a row of data, whose other cells may all be missing."""
        j, first = next((j, cell) for j, cell in enumerate(row) if cell)
        alone, ragged = sum(map(bool, row)) == 1, len(row) != len(self.names)
        column = [
            other[j] for other in self._sample[:END] if any(other[j : j + 1]) and other != row
        ]
        numeric = 2 * sum(map(is_value, column)) > len(column)
        if first[0] in "#*†" and any(map(is_value, row)):
            return ragged and not is_value(first)
        if _NOTE.match(first):
            return ragged or numeric or (alone and not any(map(_NOTE.match, column[:1] or [first])))
        prose = first[0].isalpha() and " " in first and len(self.names) > 1
        return prose and (alone or not any(map(is_value, row))) and (ragged or numeric)

    @abstractmethod
    def blocks(self) -> Iterator[pa.Table]:
        """Yield the rows below the header, a column of text for each name."""

    def tables(self, rows: int | None, text: Collection[str]) -> Iterator[RawTable]:
        """Yield at least one table, of about ``rows`` rows each."""
        held, start = as_block([], len(self.names)), 0
        for block in self.blocks():
            held = pa.concat_tables([held, block]) if held.num_rows else block
            while rows is not None and held.num_rows > rows + LAST_ROWS:
                yield self._table(held.slice(0, rows), start, text, last=False)
                held, start = held.slice(rows), start + rows
        for note in self._skips if self.purpose.keep_empty else ():
            warn(note)  # a prediction has no notes to show
        yield self._table(held, start, text, last=True)

    def _table(self, block: pa.Table, start: int, text: Collection[str], last: bool) -> RawTable:
        index: pd.Index = pd.RangeIndex(start, start + block.num_rows)
        keep = ~_blank(block)
        if self.purpose.keep_empty:
            # New rows keep their places, so only the empty rows at the end go.
            keep = np.logical_or.accumulate(keep[::-1])[::-1]
            if keep.any() and not keep.all():
                warn(f"Left out {counted(int(np.sum(~keep)), 'empty row')} after the last new row.")
        elif self._has_gaps and (keep[1:] & keep[:-1]).any():
            keep = np.logical_or.accumulate(keep[::-1])[::-1] | (not last)
        if not keep.all():
            block, index = block.filter(pa.array(keep)), index[keep]
        text = [*text, *self.purpose.kept_as_text]
        comma = ["Read numbers with a decimal comma."] if self.style.decimal == "," else []
        return replace(
            self.style.table(self.names, block.columns, index, text),
            notes=(*comma, *self.unsure_decimals, *self.notes, *sorted(self._skips)),
            reading=Reading(self._options, self._styled[1]),
        )

    def retyped(self, name: str, column: pd.Series) -> tuple[Any, int | None]:
        """Type a column of text again, as `CellStyle.column` does, after rows have left it."""
        cells = pa.chunked_array([column.astype("str").fillna("").tolist()], pa.string())
        return self.style.typed(self.names.index(name), name, cells)


def tidied(rows: Cells) -> list[list[str]]:
    """Return rows with every cell tidied."""
    return [[cell.strip() if cell.isascii() else tidy(cell) for cell in row] for row in rows]
