"""What a reader is told of the use of a table. It is plain data, and knows no formula."""

import codecs
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

from bayesreg._data.readers.reading import Reading
from bayesreg._data.readers.table import respellings


@dataclass(frozen=True)
class Purpose:
    """What a table is read for.

    Attributes
    ----------
    numbers : collection of str
        The columns that are wanted as numbers.
    factors, groups, times : collection of str
        Those that a first fit takes only in ``C()``, only as groups or series, and as times.
    text : collection of str
        For rows to predict or to add, the columns that the result holds as text.
    earlier : Reading or None
        For such rows, how the result's own file was read.
    keep_empty : bool
        Whether an empty row keeps its place, as one to predict must.
    """

    numbers: Collection[str] = ()
    factors: Collection[str] = ()
    groups: Collection[str] = ()
    times: Collection[str] = ()
    text: Collection[str] = ()
    earlier: Reading | None = None
    keep_empty: bool = False

    def spelled(self, names: Sequence[str]) -> Self:
        """Return the purpose for a table whose names may differ from these in letter case."""

        def both(wanted: Collection[str]) -> set[str]:
            return {*wanted, *respellings(names, wanted)}

        return replace(
            self,
            numbers=both(self.numbers),
            factors=both(self.factors),
            groups=both(self.groups),
            times=both(self.times),
        )

    def fits(self, names: Sequence[str]) -> bool:
        """Return whether a header names any of the result's columns."""
        wanted = (*self.numbers, *self.text)
        return not {name.casefold() for name in names}.isdisjoint(map(str.casefold, wanted))

    @property
    def kept_as_text(self) -> Collection[str]:
        """The columns whose numerals stayed text in the result's own file."""
        return self.earlier.kept_as_text if self.earlier else ()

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


NO_PURPOSE = Purpose()
