"""Excel and OpenDocument workbooks."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pyarrow as pa
from python_calamine import CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from bayesreg._core.errors import BayesregError, suggestion
from bayesreg._data.readers.cell_style import is_value
from bayesreg._data.readers.grid import END, CellGrid, as_block, find_header, find_start, tidied
from bayesreg._data.readers.purpose import Purpose
from bayesreg._data.readers.reading import ReadOptions

_SAMPLE_ROWS = 500
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"

_Range = tuple[tuple[int, int], tuple[int, int]]


def _spelled(rows: list[list[Any]], decimal: str = ".") -> list[list[str]]:
    def spell(cell: Any) -> str:
        return (
            str(cell).removesuffix(".0").replace(".", decimal) if type(cell) is float else str(cell)
        )

    return [list(map(spell, row)) for row in rows]


def _is_table(rows: list[list[Any]]) -> bool:
    """Tell a sheet of data from a sheet of notes."""
    return sum(sum(map(bool, row)) > 1 and any(map(is_value, row)) for row in _spelled(rows)) > 2


def _choose(book: CalamineWorkbook, sheet: str | int | None) -> CalamineSheet:
    visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    if sheet is None:
        sheets = map(book.get_sheet_by_name, visible)
        first = next((s for s in sheets if _is_table(s.to_python(nrows=_SAMPLE_ROWS))), None)
        return first or max(map(book.get_sheet_by_name, visible), key=lambda s: s.height > 0)
    numbered = {key: name for j, name in enumerate(visible, 1) for key in (j, str(j))}
    name = (numbered | {name: name for name in book.sheet_names}).get(sheet)
    if name is None:
        raise BayesregError(
            f"it has no sheet {sheet!r}. {suggestion(str(sheet), book.sheet_names)}"
        )
    return book.get_sheet_by_name(name)


def _ods_merged(path: Path, sheet: str) -> list[_Range]:
    """Return the merged cells of an OpenDocument sheet, which calamine does not report."""
    merged: list[_Range] = []
    with zipfile.ZipFile(path) as book:
        if "content.xml" not in book.namelist():
            return merged
        top = 0
        for _, element in ElementTree.iterparse(book.open("content.xml")):
            if element.tag == f"{_ODS}table-row":
                left = 0
                for cell in element:
                    down = int(cell.get(f"{_ODS}number-rows-spanned", 1))
                    across = int(cell.get(f"{_ODS}number-columns-spanned", 1))
                    if down * across > 1:
                        merged.append(((top, left), (top + down - 1, left + across - 1)))
                    left += int(cell.get(f"{_ODS}number-columns-repeated", 1))
                top += int(element.get(f"{_ODS}number-rows-repeated", 1))
                element.clear()
            elif element.tag == f"{_ODS}table":
                if element.get(f"{_ODS}name") == sheet:
                    break
                merged, top = [], 0
    return merged


def _fill_merged(cells: list[list[Any]], merged: list[_Range], header: int) -> None:
    """Give a merged value to each of its cells, in the rows of data that hold anything else."""
    filled = [len(row) - row.count("") for row in cells]
    for (top, left), (bottom, right) in merged:
        for j in range(top, min(bottom + 1, len(cells))):
            if j == header:
                cells[j][left : left + 1] = cells[top][left : left + 1]
            elif top > header and filled[j] > (j == top) and left < len(cells[j]):
                cells[j][left : right + 1] = [cells[top][left]] * len(cells[j][left : right + 1])


class Workbook(CellGrid):
    """One sheet of a workbook."""

    def __init__(self, path: Path, options: ReadOptions, purpose: Purpose) -> None:
        # Given a stream, calamine goes by the content and not by the file's name.
        with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
            sheet = _choose(book, options.sheet)
            cells = sheet.to_python(skip_empty_area=False)[: options.last_row]
            several = len(book.sheet_names) > 1
        top = tidied(
            _spelled(cells[: _SAMPLE_ROWS + (options.first_row or options.header_row or 0)])
        )
        at = find_header(top, options.header_row)
        merged = sheet.merged_cell_ranges
        _fill_merged(cells, _ods_merged(path, sheet.name) if merged is None else merged, at)
        start = find_start(top, at, options)
        self._rows = cells[start:]
        # A true number shows that its column holds numbers, but not how typed ones are written.
        sample = [
            ["0" if type(c) in (int, float) else c for c in row]
            for row in self._rows[:_SAMPLE_ROWS]
        ]
        header, under = tidied(_spelled([cells[at]]))[0], top[at + 1 : start]
        super().__init__(header, top[:at], tidied(_spelled(sample)), options, purpose, None, under)
        if several and options.sheet != sheet.name:
            self.notes.append(f"Read the sheet {sheet.name!r}. To read another, give sheet.")

    def blocks(self) -> Iterator[pa.Table]:
        """Yield the rows below the header, with true numbers spelled like those typed as text."""
        rows = _spelled(self._rows, self.style.decimal)
        yield as_block(rows[: len(rows) - self.closing_notes(tidied(rows[-END:]))], len(self.names))
