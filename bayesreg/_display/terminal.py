"""Text and tables for the terminal."""

import io
import shutil
import sys
import textwrap
from dataclasses import replace

from rich.cells import cell_len, set_cell_size

from bayesreg._core.encoding import legible
from bayesreg._display.formats import Column, side_by_side
from bayesreg._display.wording import printable

_GAP = 2
_NARROWEST = 24  # that a column of text is wrapped to
_MOST_WRAPPED = 500  # rows; rich would take minutes over a file's worth of predictions


def _width() -> int:
    """Return the terminal's width. Output to a file or a pipe keeps each row on one line."""
    return shutil.get_terminal_size().columns if sys.stdout and sys.stdout.isatty() else 10**6


def paragraph(text: str, bullet: str = "") -> str:
    """Wrap text to the terminal."""
    return textwrap.fill(
        bullet + legible(printable(text)),
        _width(),
        subsequent_indent=" " * len(bullet),
        break_long_words=False,
        break_on_hyphens=False,
    )


def grids(columns: list[Column], labels: int) -> str:
    """Lay columns out. Those that do not fit continue below, after the first ``labels`` again."""
    columns = [replace(c, name=legible(c.name), cells=[*map(legible, c.cells)]) for c in columns]
    widths = [max(map(cell_len, [column.name, *column.aligned()])) for column in columns]
    least = [
        max(map(cell_len, ["", *c.name.split(), *c.aligned()])) if c.numeric else min(w, _NARROWEST)
        for c, w in zip(columns, widths, strict=True)
    ]
    blocks = side_by_side(columns, labels, least, widths, _width(), _GAP)
    return "\n\n".join(map(_grid, blocks))


def _grid(block: list[tuple[Column, int]]) -> str:
    from rich import box, console, table, text

    grid = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    cells = []
    for column, width in block:
        head = text.Text(column.name, justify="right" if column.numeric else "left")
        grid.add_column(head, width=width, overflow="fold")
        cells.append([" " * (width - cell_len(c)) * column.numeric + c for c in column.aligned()])
    rows = list(zip(*cells, strict=True))
    for row in rows[:_MOST_WRAPPED]:
        grid.add_row(*map(text.Text, row))
    span, out = sum(width + _GAP for _, width in block), io.StringIO()
    console.Console(
        file=out, width=span, height=1, color_system=None, force_jupyter=False, legacy_windows=False
    ).print(grid)
    rest = (
        "".join(
            set_cell_size(cell, max(width, cell_len(cell)) + _GAP)
            for cell, (_, width) in zip(row, block, strict=True)
        )
        for row in rows[_MOST_WRAPPED:]
    )
    return "\n".join(line.rstrip() for line in [*legible(out.getvalue()).splitlines(), *rest])
