"""A table that knows how to read it and how exact it is."""

import json
import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.errors import BayesregError
from bayesreg._core.files import PathLike, check_output, whole_file
from bayesreg._display import html, latex, terminal
from bayesreg._display.formats import Column, Formats, accuracy_note, footnotes, labelled, text_of
from bayesreg._display.records import plain
from bayesreg._display.styles import Style, Words
from bayesreg._display.wording import printable

_NOTEBOOK_ROWS = 60
SUFFIXES = {".csv": "to_csv", ".md": "to_markdown", ".tex": "to_latex", ".json": "to_json"}


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """A table of results.

    Attributes
    ----------
    title : str
    frame : DataFrame
        The values, at full precision. A named index is shown as the first column.
    accuracy : Accuracy or dict
        How the numbers were obtained: for the whole table, or by column.
    caption : str
        How to read the table.
    """

    title: str
    frame: pd.DataFrame
    accuracy: Accuracy | dict[str, Accuracy]
    caption: str = ""

    def styled(
        self,
        *,
        columns: Iterable[Hashable] | str | None = None,
        column_labels: Mapping[Any, str] | None = None,
        row_labels: Mapping[Any, str] | None = None,
        digits: int | Mapping[Any, int] | None = None,
        title: str | None = None,
        caption: str | None = None,
    ) -> "Table":
        """Return a copy for a paper, with your own columns, labels and digits.

        Columns and rows are named as in ``frame``. Your labels are plain text, which each format
        escapes. ``frame`` and ``to_json`` keep the names and the full precision.

        Parameters
        ----------
        columns : list of str, optional
            The columns to keep, in order. The rows' labels always stay.
        column_labels : dict, optional
            New heads, such as ``{"mean": "Estimate"}``. The name of the index may have one too.
        row_labels : dict, optional
            New labels for rows, such as ``{"wt": "Weight"}``.
        digits : int or dict, optional
            The number of decimals, for all columns or by column. Counts stay whole.
        title, caption : str, optional
            Text to replace the title, or the note on how to read the table.

        Returns
        -------
        Table
        """
        for name, text in [("title", title), ("caption", caption)]:
            if not isinstance(text, str | None):
                raise BayesregError(f"{name} must be text; got {text!r}.")
        frame, style = _style(self).chosen(self.frame, columns, column_labels, row_labels, digits)
        accuracy = self.accuracy
        if not isinstance(accuracy, Accuracy):
            accuracy = {k: way for k, way in accuracy.items() if k in frame or k not in self.frame}
        title = self.title if title is None else title
        return _Styled(title, frame, accuracy, self.caption if caption is None else caption, style)

    def to_csv(self) -> str:
        """Return the values at full precision, with an empty cell for one that is not defined.

        The names are those of ``frame``, and only ``styled`` changes them or rounds the values.
        Text that a spreadsheet would run as a formula, such as ``=1+1``, gets a leading apostrophe.
        """
        frame = _flat(_style(self).exported(self.frame)).rename(columns=_inert)
        for place, kind in enumerate(frame.dtypes):
            if not pd.api.types.is_numeric_dtype(kind):
                frame.isetitem(place, frame.iloc[:, place].map(_inert, na_action="ignore"))
        return str(frame.to_csv(index=False, lineterminator="\n"))

    def to_json(self) -> str:
        """Return strict JSON with the ``title``, ``caption``, ``accuracy`` and ``rows``."""
        record = {"title": self.title, "caption": self.caption, "accuracy": self.accuracy}
        rows = _flat(self.frame).to_dict("records")
        return json.dumps(plain(record | {"rows": rows}), indent=1, default=str) + "\n"

    def to_markdown(self) -> str:
        """Return a rounded pipe table between its title and its notes."""
        columns = _columns(self)
        lines = [
            [_markdown(column.name) for column in columns],
            ["---:" if column.numeric else ":---" for column in columns],
            *zip(*(map(_markdown, column.cells) for column in columns), strict=True),
        ]
        body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        return f"**{_markdown(self.title)}**\n\n{body}\n\n{_markdown(self._notes(columns))}\n"

    def to_latex(self) -> str:
        """Return a rounded ``table`` environment, which needs the ``booktabs`` package.

        Columns that do not fit the page continue below, and rows in further environments.
        """
        columns = _columns(self)
        labels = len(columns) - self.frame.shape[1]
        return latex.floats(printable(self.title), columns, labels, self._notes(columns))

    def save(self, path: PathLike) -> None:
        """Write the table, whole or not at all.

        Parameters
        ----------
        path : path
            Its suffix chooses the format: ``.csv``, ``.md``, ``.tex`` or ``.json``.
        """
        suffix = check_output(path).suffix.lower()
        if suffix not in SUFFIXES:
            raise BayesregError(f"Cannot write {path}: end its name in {', '.join(SUFFIXES)}.")
        with whole_file(path) as draft:
            draft.write_text(getattr(self, SUFFIXES[suffix])(), encoding="utf-8")

    def _notes(self, columns: list[Column]) -> str:
        obtained = accuracy_note(self.accuracy, _style(self).head)
        return printable(" ".join([self.caption, *footnotes(columns), obtained]).strip())

    def __repr__(self) -> str:
        columns = _columns(self)
        grids = terminal.grids(columns, len(columns) - self.frame.shape[1])
        title, notes = map(terminal.paragraph, [self.title, self._notes(columns)])
        return "\n".join([title, grids, notes])

    def _repr_html_(self) -> str:
        return html.in_notebook(table_html(self))


@dataclass(frozen=True, eq=False, repr=False)
class _Styled(Table):
    """A table with a style, which stays out of the constructor that users call."""

    style: Style = field(default_factory=Style)


def _style(table: Table) -> Style:
    return table.style if isinstance(table, _Styled) else Style()


def _columns(table: Table, most: int | None = None) -> list[Column]:
    return _style(table).columns(table.frame.iloc[:most])


def _flat(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.reset_index(drop=not labelled(frame), allow_duplicates=True)


def formatted(
    table: Table,
    formats: Formats | None = None,
    heads: Words | None = None,
    stub: Iterable[str] = (),
    rows: Words | None = None,
) -> Table:
    """Declare how a table is shown, as ``Style`` describes. This adds to what was declared before.

    A column without a format keeps three digits or more.
    """
    own = _style(table)
    style = replace(
        own,
        formats={**own.formats, **(formats or {})},
        heads={**own.heads, **(heads or {})},
        stub=tuple(stub) or own.stub,
        rows={**own.rows, **(rows or {})},
    )
    return _Styled(table.title, table.frame, table.accuracy, table.caption, style)


def table_html(table: Table, most: int = _NOTEBOOK_ROWS) -> str:
    """Lay out a table's first rows for a page."""
    columns = _columns(table, most)
    notes = [table.caption, *footnotes(columns)]
    if len(table.frame) > most:
        notes.append(f"These are the first {most:,} of {len(table.frame):,} rows.")
    marked = html.marks_html(table.accuracy, _style(table).head)
    return html.figure(table.title, columns, " ".join(notes).strip(), marked)


def _inert(value: object) -> object:
    if not isinstance(value, str | tuple | list):
        return value
    text = text_of(value)
    return "'" * text.lstrip().startswith(("=", "+", "-", "@")) + text


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|$&~#]", r"\\\g<0>", printable(text))
