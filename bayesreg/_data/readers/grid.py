"""What text files and spreadsheets share: a header somewhere near the top, then rows of cells."""

import re
import statistics
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesreg._core.errors import BayesregError, warn
from bayesreg._data.readers.cell_style import CellStyle, is_value, tidy
from bayesreg._data.reading import Purpose, Reading, ReadOptions
from bayesreg._data.table import RawTable, shorten
from bayesreg._display.wording import counted, listing

Cells = Sequence[Sequence[str]]

# How many rows at each end of a table may be titles or notes.
END = 50
_NOTE = re.compile(r"[#*†]|[^\W\d][^:]{0,30}:(\s|$)")
_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|mean|average):?", re.I)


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
    """Rows of text under a header. ``sample`` holds the first of them."""

    def __init__(
        self,
        header: Sequence[str],
        above: Cells,
        sample: Cells,
        options: ReadOptions,
        purpose: Purpose,
        sep: str | None = None,
    ) -> None:
        self.names = [re.sub(r"\s*\n\s*", " ", n) or f"Unnamed: {j}" for j, n in enumerate(header)]
        self.style, found = CellStyle.of(self.names, sample, options, purpose, sep)
        self.reading, self._sample = Reading(options, found), sample[:END]
        self.notes = ["Read numbers with a decimal comma."] * (self.style.decimal == ",")
        self._keep_empty, self._skips = purpose.keep_empty, set[str]()
        self.doubt = ""
        if self.style.inferred:
            self.doubt = (
                f"Read the point in {listing(self.style.inferred)} as a decimal point, because "
                "another column has one. If it marks thousands, give thousands='.'."
            )
            self.notes.append(self.doubt)
        if skipped := sum(map(any, above)):
            self.notes.append(f"Skipped {counted(skipped, 'row')} above the header.")

    def closing_notes(self, last: Cells) -> int:
        """Return how many of the last rows are notes, and point out a row of totals above them."""
        filled = [j for j, row in enumerate(last) if any(row)]
        end = len(last)
        while filled and self._is_note(last[filled[-1]]):
            note = next(filter(None, last[filled.pop()]))
            end = filled[-1] + 1 if filled else 0
        if end < len(last):
            self._skips.add(f"Skipped the notes under the table, from {shorten(note)!r}.")
        rows = [row for row in last[:end] if sum(map(bool, row)) > 1]
        for row in rows[2:][-3:]:
            for name, label in zip(self.names, row, strict=False):
                if _TOTAL.fullmatch(label) and sum(label in other for other in rows) == 1:
                    warn(
                        f"A row at the end has {label!r} in column {name!r}, and is read as data. "
                        "If it summarises the other rows, delete it or give last_row."
                    )
        return len(last) - end

    def _is_note(self, row: Sequence[str]) -> bool:
        """Tell a note from a row of data, whose other cells may all be missing."""
        j, first = next((j, cell) for j, cell in enumerate(row) if cell)
        alone, ragged = sum(map(bool, row)) == 1, len(row) != len(self.names)
        column = [other[j] for other in self._sample if any(other[j : j + 1]) and other != row]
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
        """Yield at least one table, of up to ``rows`` rows each."""
        held, start = as_block([], len(self.names)), 0
        for block in self.blocks():
            held = pa.concat_tables([held, block]) if held.num_rows else block
            while rows is not None and held.num_rows > rows:
                yield self._table(held.slice(0, rows), start, text)
                held, start = held.slice(rows), start + rows
        for note in self._skips if self._keep_empty else ():
            warn(note)  # a prediction has no notes to show
        yield self._table(held, start, text)

    def _table(self, block: pa.Table, start: int, text: Collection[str]) -> RawTable:
        index: pd.Index = pd.RangeIndex(start, start + block.num_rows)
        keep = ~_blank(block)
        if self._keep_empty:
            # New rows keep their places, so only the empty rows at the end go.
            keep = np.logical_or.accumulate(keep[::-1])[::-1]
            if keep.any() and not keep.all():
                warn(f"Left out {counted(int(np.sum(~keep)), 'empty row')} after the last new row.")
        if not keep.all():
            block, index = block.filter(pa.array(keep)), index[keep]
        frame, faults = self.style.table(self.names, block.columns, index, text)
        notes = (*self.notes, *sorted(self._skips))
        return RawTable(frame, True, notes, faults, reading=self.reading)


def tidied(rows: Cells) -> list[list[str]]:
    """Return rows with every cell tidied."""
    return [[cell.strip() if cell.isascii() else tidy(cell) for cell in row] for row in rows]
