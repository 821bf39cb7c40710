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
from bayesreg._data.readers.cells import CellStyle, is_value, tidy
from bayesreg._data.readers.options import ReadOptions
from bayesreg._data.reading import Reading
from bayesreg._data.table import RawTable
from bayesreg._display.wording import counted

Cells = Sequence[Sequence[str]]

_TOP = 50
_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|mean|average):?", re.I)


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
    width = statistics.median_high(filter(None, filled))
    wide = [j for j, count in enumerate(filled) if 2 * count > width]
    top = next(j for j, count in enumerate(filled) if count)
    # The name above a column of row labels may be blank.
    if filled[top] >= width - 1 and len(rows[top]) > 1 and not rows[top][0]:
        wide = sorted({top, *wide})
    data = next((j for j in wide if filled[j] >= width and any(map(is_value, rows[j]))), 0)
    above = [j for j in wide if j < min(data, _TOP) and not any(map(is_value, rows[j]))]

    def merit(j: int) -> tuple[int, bool, bool]:
        names = min(filled[j] + (not rows[j][0]), width)
        return names, len(rows[j]) == len(rows[data]), j > 0 and not filled[j - 1]

    return max(above, key=merit, default=wide[0])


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


class Grid(ABC):
    """Rows of text under a header."""

    def __init__(self, header: Sequence[str], above: Cells, style: CellStyle) -> None:
        self.names = [re.sub(r"\s*\n\s*", " ", n) or f"Unnamed: {j}" for j, n in enumerate(header)]
        self.style = style
        self.notes = style.notes
        if skipped := sum(map(any, above)):
            self.notes.append(f"Skipped {counted(skipped, 'row')} above the header.")

    @abstractmethod
    def blocks(self) -> Iterator[pa.Table]:
        """Yield the rows below the header, a column of text for each name."""

    def tables(
        self, rows: int | None, text: Collection[str], *, keep_empty: bool = False
    ) -> Iterator[RawTable]:
        """Yield at least one table, of up to ``rows`` rows each."""
        held, start = as_block([], len(self.names)), 0
        for block in self.blocks():
            held = pa.concat_tables([held, block]) if held.num_rows else block
            while rows is not None and held.num_rows > rows:
                yield self._table(held.slice(0, rows), start, text, keep_empty)
                held, start = held.slice(rows), start + rows
        last = self._table(held, start, text, keep_empty)
        _check_total(last)
        yield last

    def _table(
        self, block: pa.Table, start: int, text: Collection[str], keep_empty: bool
    ) -> RawTable:
        index: pd.Index = pd.RangeIndex(start, start + block.num_rows)
        keep = ~_blank(block)
        if keep_empty:
            # New rows keep their places, so only the empty rows at the end go.
            keep = np.logical_or.accumulate(keep[::-1])[::-1]
            if keep.any() and not keep.all():
                warn(f"Left out {counted(int(np.sum(~keep)), 'empty row')} after the last new row.")
        if not keep.all():
            block, index = block.filter(pa.array(keep)), index[keep]
        frame, faults = self.style.table(self.names, block.columns, index, text)
        reading = Reading(ReadOptions(missing=self.style.missing or None))
        return RawTable(frame, True, tuple(self.notes), faults, reading=reading)


def _check_total(table: RawTable) -> None:
    for name, column in table.frame.select_dtypes("str").items():
        label = column.iloc[-1] if len(column) > 2 else None
        if isinstance(label, str) and _TOTAL.fullmatch(label) and (column == label).sum() == 1:
            warn(
                f"The last row has {label!r} in column {name!r}, and is read as data. "
                "If it summarises the other rows, delete it."
            )


def tidied(rows: Cells) -> list[list[str]]:
    """Return rows with every cell tidied."""
    return [[cell.strip() if cell.isascii() else tidy(cell) for cell in row] for row in rows]
