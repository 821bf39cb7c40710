"""Tables for notebooks and reports."""

from collections.abc import Callable, Mapping
from html import escape

from bayesreg._core.accuracy import Accuracy
from bayesreg._display.formats import Column, accuracy_note
from bayesreg._display.wording import printable

_LONG = 24  # characters, beyond which a column of text may wrap
_NOTEBOOK_STYLE = """<style>
.bayesreg figure { margin: 1em 0 }
.bayesreg table { margin: .3em 0; font-variant-numeric: tabular-nums }
.bayesreg table th, .bayesreg table td { text-align: left }
.bayesreg table .number { text-align: right; white-space: nowrap }
.bayesreg table th.number { white-space: normal }
.bayesreg .notes, .bayesreg .marks { font-size: .9em; opacity: .8; margin: .2em 0 }
.bayesreg .caution { border-left: 4px solid #e69f00; padding-left: .7em }
</style>"""


def safe(text: object) -> str:
    """Return text that a page shows as it is."""
    return escape(printable(text))


def in_notebook(body: str) -> str:
    """Style some HTML, and keep MathJax from reading a name such as ``$a_b$`` as mathematics."""
    return f'{_NOTEBOOK_STYLE}<div class="bayesreg tex2jax_ignore mathjax_ignore">{body}</div>'


def marks_html(
    accuracy: Accuracy | Mapping[str, Accuracy], head: Callable[[str], str] = printable
) -> str:
    """Say how numbers were obtained."""
    note = accuracy_note(accuracy, head, lambda kind: f'<b class="{kind}">{kind}</b>', safe)
    return f'<p class="marks">{note}</p>'


def figure(title: str, columns: list[Column], notes: str, accuracy: str) -> str:
    """Lay out columns between their title and their notes."""
    long = [any(len(cell) > _LONG for cell in [column.name, *column.cells]) for column in columns]
    kinds = [
        ' class="number"' if column.numeric else ' class="long"' * wraps
        for column, wraps in zip(columns, long, strict=True)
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
        f'<figure class="table"><figcaption><b>{safe(title)}</b></figcaption>'
        f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table>'
        f'</div><p class="notes">{safe(notes)}</p>'
        f"{accuracy}</figure>"
    )
