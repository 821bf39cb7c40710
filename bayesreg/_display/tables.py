"""A table that knows how to read it and how exact it is."""

import json
import re
import unicodedata
from dataclasses import dataclass

import pandas as pd

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.errors import BayesregError
from bayesreg._core.files import PathLike, check_output, whole_file
from bayesreg._display.formats import Column, columns_of, footnotes, labelled, marks, text_of
from bayesreg._display.records import plain
from bayesreg._display.wording import printable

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
        columns = columns_of(self.frame)
        lines = [
            [_markdown(column.name) for column in columns],
            ["---:" if column.numeric else ":---" for column in columns],
            *zip(*(map(_markdown, column.cells) for column in columns), strict=True),
        ]
        body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        return f"**{_markdown(self.title)}**\n\n{body}\n\n{_markdown(self._notes(columns))}\n"

    def to_latex(self) -> str:
        """Return a rounded ``table`` environment, which needs the ``booktabs`` package."""
        columns = columns_of(self.frame)
        cells = [
            [_latex(column.name), *map(_latex_number if column.numeric else _latex, column.cells)]
            for column in columns
        ]
        head, *body = (" & ".join(line) + r" \\" for line in zip(*cells, strict=True))
        lines = [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{_latex(f'{self.title}. {self._notes(columns)}')}}}",
            rf"\begin{{tabular}}{{{''.join('r' if c.numeric else 'l' for c in columns)}}}",
            *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"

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
        from bayesreg._display.display import table_text

        return table_text(self)

    def _repr_html_(self) -> str:
        from bayesreg._display.display import in_notebook, table_html

        return in_notebook(table_html(self))


def _inert(value: object) -> object:
    if not isinstance(value, str | tuple | list):
        return value
    text = text_of(value)
    return "'" * text.lstrip().startswith(("=", "+", "-", "@")) + text


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|$&~#]", r"\\\g<0>", printable(text))


_LATEX = {char: rf"\{char}" for char in "#$%&_{}"} | {
    # After a line's closing \\, a bracket or a star would be read as its argument.
    "[": "{[}", "]": "{]}", "*": "{*}", "\\": r"\textbackslash{}", "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}", "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}",
    "−": "$-$", "∞": r"$\infty$", "≤": r"$\le$", "≥": r"$\ge$", "∝": r"$\propto$",
    "√": r"$\surd$", "ᵀ": r"$^\top$", "⁻": "$^-$", "λ": r"$\lambda$",
} | {
    char: rf"$\{unicodedata.name(char).split()[-1].lower()}$" for char in "αβγδεζηθικμνξπρστυφχψω"
}  # fmt: skip


def _latex(text: str) -> str:
    return "".join(_LATEX.get(char, char) for char in printable(text))


def _latex_number(cell: str) -> str:
    cell = re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", cell).replace("∞", r"\infty")
    return f"${cell.replace(',', '{,}')}$" if re.search(r"\d|infty", cell) else "--"
