"""A table that knows how to read it and how exact it is."""

import json
import re
from dataclasses import dataclass, field

import pandas as pd

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.errors import BayesregError
from bayesreg._core.files import PathLike, check_output, whole_file
from bayesreg._display import html, latex, terminal
from bayesreg._display.formats import (
    Column,
    Formats,
    columns_of,
    footnotes,
    labelled,
    marks,
    text_of,
)
from bayesreg._display.records import plain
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

    def to_csv(self) -> str:
        """Return the values at full precision, with an empty cell for one that is not defined.

        Text that a spreadsheet would run as a formula, such as ``=1+1``, gets a leading apostrophe.
        """
        frame = self._flat().rename(columns=_inert)
        for place, kind in enumerate(frame.dtypes):
            if not pd.api.types.is_numeric_dtype(kind):
                frame.isetitem(place, frame.iloc[:, place].map(_inert, na_action="ignore"))
        return str(frame.to_csv(index=False, lineterminator="\n"))

    def to_json(self) -> str:
        """Return strict JSON with the ``title``, ``caption``, ``accuracy`` and ``rows``."""
        record = {"title": self.title, "caption": self.caption, "accuracy": self.accuracy}
        rows = self._flat().to_dict("records")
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

    def _flat(self) -> pd.DataFrame:
        return self.frame.reset_index(drop=not labelled(self.frame), allow_duplicates=True)

    def _notes(self, columns: list[Column]) -> str:
        ways = [f"{names}: {way}" if names else str(way) for way, names in marks(self.accuracy)]
        obtained = [f"Accuracy: {'; '.join(ways)}."] * bool(ways)
        return printable(" ".join([self.caption, *footnotes(columns), *obtained]).strip())

    def __repr__(self) -> str:
        columns = _columns(self)
        grids = terminal.grids(columns, len(columns) - self.frame.shape[1])
        title, notes = map(terminal.paragraph, [self.title, self._notes(columns)])
        return "\n".join([title, grids, notes])

    def _repr_html_(self) -> str:
        return html.in_notebook(table_html(self))


@dataclass(frozen=True, eq=False, repr=False)
class _Formatted(Table):
    """A table with declared formats, which stay out of the constructor that users call."""

    formats: Formats = field(default_factory=dict)


def _formats(table: Table) -> Formats:
    return table.formats if isinstance(table, _Formatted) else {}


def _columns(table: Table, most: int | None = None) -> list[Column]:
    return columns_of(table.frame.iloc[:most], _formats(table))


def formatted(table: Table, formats: Formats) -> Table:
    """Declare how some of a table's columns are rounded. The others keep three digits or more."""
    return _Formatted(
        table.title, table.frame, table.accuracy, table.caption, {**_formats(table), **formats}
    )


def table_html(table: Table, most: int = _NOTEBOOK_ROWS) -> str:
    """Lay out a table's first rows for a page."""
    columns = _columns(table, most)
    notes = [table.caption, *footnotes(columns)]
    if len(table.frame) > most:
        notes.append(f"These are the first {most:,} of {len(table.frame):,} rows.")
    marked = html.marks_html(table.accuracy)
    return html.figure(table.title, columns, " ".join(notes).strip(), marked)


def _inert(value: object) -> object:
    if not isinstance(value, str | tuple | list):
        return value
    text = text_of(value)
    return "'" * text.lstrip().startswith(("=", "+", "-", "@")) + text


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|$&~#]", r"\\\g<0>", printable(text))
