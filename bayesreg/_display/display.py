"""Results in the terminal and in Jupyter."""

import itertools
import shutil
import sys
import textwrap
from collections.abc import Mapping
from html import escape

from rich.cells import cell_len

from bayesreg._core.accuracy import Accuracy
from bayesreg._display.formats import Column, columns_of, footnotes, marks
from bayesreg._display.results import Result
from bayesreg._display.tables import Table
from bayesreg._display.wording import printable

_GAP = "  "
_NARROWEST = 24  # that a column of text is wrapped to
_NOTEBOOK_ROWS = 60

_NOTEBOOK_STYLE = """<style>
.bayesreg figure { margin: 1em 0 }
.bayesreg table { margin: .3em 0; font-variant-numeric: tabular-nums }
.bayesreg table th, .bayesreg table td { text-align: left }
.bayesreg table .number { text-align: right; white-space: nowrap }
.bayesreg .notes, .bayesreg .marks { font-size: .9em; opacity: .8; margin: .2em 0 }
.bayesreg .caution { border-left: 4px solid #e69f00; padding-left: .7em }
</style>"""


def as_text(result: Result, cautions: bool = True) -> str:
    """Lay a result out for the terminal."""
    blocks = [
        _wrapped(result.title),
        "\n".join(_wrapped(finding, "- ") for finding in result.findings()),
        "\n".join(_wrapped(f"Warning: {line}", "! ") for line in result.cautions())
        if cautions
        else "",
        *map(table_text, result.tables().values()),
    ]
    return "\n\n".join(filter(None, blocks))


def table_text(table: Table) -> str:
    """Lay a table out for the terminal. Columns that do not fit continue below."""
    columns = columns_of(table.frame)
    labels = columns[: len(columns) - table.frame.shape[1]]
    blocks = [labels.copy()]
    for column in columns[len(labels) :]:
        if len(blocks[-1]) > len(labels) and _span([*blocks[-1], column]) > _width():
            blocks.append(labels.copy())
        blocks[-1].append(column)
    grids = "\n\n".join(map(_grid, blocks))
    return "\n".join([_wrapped(table.title), grids, _wrapped(table._notes(columns))])


def _width() -> int:
    """Return the terminal's width. Output to a file or a pipe keeps each row on one line."""
    return shutil.get_terminal_size().columns if sys.stdout and sys.stdout.isatty() else 10**6


def _wrapped(text: str, bullet: str = "") -> str:
    return textwrap.fill(
        bullet + printable(text),
        _width(),
        subsequent_indent=" " * len(bullet),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _natural(column: Column) -> int:
    return max(map(cell_len, [column.name, *column.aligned()]))


def _span(columns: list[Column], text: int = _NARROWEST) -> int:
    """Return the width of some columns when their text is wrapped to a width."""
    widths = (_natural(c) if c.numeric else min(_natural(c), text) for c in columns)
    return sum(width + len(_GAP) for width in widths) - len(_GAP)


def _grid(columns: list[Column]) -> str:
    room = max((_natural(column) for column in columns if not column.numeric), default=0)
    while room > _NARROWEST and _span(columns, room) > _width():
        room -= 1
    stacks = []
    for column in columns:
        width = _natural(column) if column.numeric else min(_natural(column), room)
        cells = [column.name, "─" * width, *column.aligned()]
        stacks.append([(_fitted(cell, width, column.numeric), width) for cell in cells])
    return "\n".join(
        _GAP.join(part or " " * cell[1] for part, cell in zip(line, row, strict=True)).rstrip()
        for row in zip(*stacks, strict=True)
        for line in itertools.zip_longest(*(lines for lines, _ in row))
    )


def _fitted(cell: str, width: int, right: bool) -> list[str]:
    lines = [cell] if len(cell) <= width else textwrap.wrap(cell, width)
    pads = [" " * (width - cell_len(line)) for line in lines]
    return [pad + line if right else line + pad for line, pad in zip(lines, pads, strict=True)]


def _safe(text: object) -> str:
    return escape(printable(text))


def as_html(result: Result) -> str:
    """Lay a result out for a notebook."""
    findings = "".join(f"<li>{_safe(finding)}</li>" for finding in result.findings())
    cautions = "".join(f'<p class="caution">{_safe(line)}</p>' for line in result.cautions())
    tables = "".join(map(table_html, result.tables().values()))
    return in_notebook(f"<h4>{_safe(result.title)}</h4><ul>{findings}</ul>{cautions}{tables}")


def in_notebook(body: str) -> str:
    """Style some HTML, and keep MathJax from reading a name such as ``$a_b$`` as mathematics."""
    return f'{_NOTEBOOK_STYLE}<div class="bayesreg tex2jax_ignore mathjax_ignore">{body}</div>'


def marks_html(accuracy: Accuracy | Mapping[str, Accuracy]) -> str:
    """Say how numbers were obtained."""
    spans = [
        f'<span><b class="{way.kind}">{way.kind}</b> {escape(names)}{": " * bool(names)}'
        f"{_safe(str(way).removeprefix(way.kind)[2:-1])}.</span>"
        for way, names in marks(accuracy)
    ]
    return f'<p class="marks">{" ".join(spans)}</p>'


def table_html(table: Table, most: int = _NOTEBOOK_ROWS) -> str:
    """Lay out a table's first rows, between its title and its notes."""
    columns = columns_of(table.frame.head(most))
    notes = [table.caption, *footnotes(columns)]
    if len(table.frame) > most:
        notes.append(f"These are the first {most:,} of {len(table.frame):,} rows.")
    kinds = [
        ' class="number"' if column.numeric else ' class="long"' * (_natural(column) > _NARROWEST)
        for column in columns
    ]
    head = "".join(
        f'<th scope="col"{kind}>{escape(column.name)}</th>'
        for column, kind in zip(columns, kinds, strict=True)
    )
    cells = [
        [f"<td{kind}>{escape(cell)}</td>" for cell in column.aligned("\N{FIGURE SPACE}")]
        for column, kind in zip(columns, kinds, strict=True)
    ]
    body = "\n".join(f"<tr>{''.join(row)}</tr>" for row in zip(*cells, strict=True))
    return (
        f'<figure class="table"><figcaption><b>{_safe(table.title)}</b></figcaption>'
        f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table>'
        f'</div><p class="notes">{_safe(" ".join(notes).strip())}</p>'
        f"{marks_html(table.accuracy)}</figure>"
    )
