"""What a result remembers of how its file was written."""

import codecs
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from bayesreg._core.errors import BayesregError
from bayesreg._data.readers.options import ReadOptions, stated


@dataclass(frozen=True)
class Reading:
    """How a file was read.

    Attributes
    ----------
    given, found : ReadOptions
        What the user said, and the separator and marks that the file itself showed.
    labelled : mapping
        For a column of numbers, the label of each code that has one.
    """

    given: ReadOptions = field(default_factory=ReadOptions)
    found: ReadOptions = field(default_factory=ReadOptions)
    labelled: Mapping[str, Mapping[float, str]] = field(default_factory=dict)

    def to_state(self) -> dict[str, Any]:
        """Return plain values."""
        labelled = [
            [name, *pair] for name, codes in self.labelled.items() for pair in codes.items()
        ]
        return {"given": stated(self.given), "found": stated(self.found), "labelled": labelled}

    @classmethod
    def from_state(cls, saved: Any, missing: tuple[str, ...] | None) -> Self:
        """Undo ``to_state``. The first release saved only the missing-value codes."""
        if saved is None:
            return cls(ReadOptions(missing=missing))
        labelled: dict[str, dict[float, str]] = {}
        try:
            for name, code, label in saved["labelled"]:
                labelled.setdefault(name, {})[float(code)] = str(label)
            return cls(ReadOptions(**saved["given"]), ReadOptions(**saved["found"]), labelled)
        except (BayesregError, KeyError) as error:
            raise ValueError("the reading options are wrong") from error


@dataclass(frozen=True)
class Purpose:
    """What a file is read for.

    Attributes
    ----------
    numbers : callable
        Takes the file's column names, and returns those that are wanted as numbers.
    earlier : Reading or None
        For rows to predict or to add, how the result's own file was read.
    columns : collection of str
        The columns that the result reads.
    """

    numbers: Callable[[Sequence[str]], Collection[str]] = list
    earlier: Reading | None = None
    columns: Collection[str] = ()

    def fits(self, names: Sequence[str]) -> bool:
        """Return whether a header names any of the result's columns."""
        return not {name.casefold() for name in names}.isdisjoint(map(str.casefold, self.columns))

    @property
    def code_page(self) -> str:
        """The encoding to expect of text that is not Unicode."""
        given = self.earlier and self.earlier.given.encoding
        return codecs.lookup(given).name if given else "cp1252"

    def marks(self, sep: str | None) -> tuple[str | None, str | None]:
        """Return the decimal and thousands marks to expect, if the cells do not contradict them.

        ``sep`` is this file's separator: empty for a single column, and None for a workbook.
        """
        if self.earlier is None:
            return None, None
        given, found = self.earlier.given, self.earlier.found
        if decimal := given.decimal or {".": ",", ",": "."}.get(given.thousands or ""):
            return decimal, given.thousands or (
                found.thousands if found.decimal == decimal else None
            )
        if not sep or sep == found.sep:
            return found.decimal, found.thousands
        # Another separator suggests another program. After decimal commas, 1.234 stays in doubt.
        return ("," if found.decimal == "," and sep != "," else None), None
