"""The options that say how a file is written."""

import codecs
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bayesreg._core.errors import BayesregError
from bayesreg._core.options import check_count

_SEPARATORS = {"\\t": "\t", "tab": "\t", "space": " "}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """See ``Source``, which adds the path."""

    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    header_row: int | None = None
    last_row: int | None = None
    missing: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.sep is not None:
            sep = _SEPARATORS.get(str(self.sep), self.sep)
            if not isinstance(sep, str) or len(sep) != 1 or sep in '"\r\n\0' or sep.isalnum():
                raise BayesregError(f"sep must be one sign, such as ';', or 'tab'; got {sep!r}.")
            object.__setattr__(self, "sep", sep)
        if self.decimal not in (None, ".", ","):
            raise BayesregError(f"decimal must be '.' or ','; got {self.decimal!r}.")
        if self.thousands not in (None, ".", ",", " ", "'"):
            raise BayesregError(
                f"thousands must be '.', ',', a space or an apostrophe; got {self.thousands!r}."
            )
        if self.decimal is not None and self.decimal == self.thousands:
            raise BayesregError("decimal and thousands must differ.")
        if self.encoding is not None:
            try:
                "".encode(codecs.lookup(self.encoding).name)
            except (LookupError, TypeError, ValueError):
                raise BayesregError(
                    f"Unknown encoding {self.encoding!r}. Examples: utf-8, cp1252, shift_jis."
                ) from None
        if self.sheet is not None and not isinstance(self.sheet, str):
            check_count("sheet", self.sheet)
        if self.header_row is not None:
            check_count("header_row", self.header_row, maximum=10_000)
        if self.last_row is not None:
            check_count("last_row", self.last_row, minimum=(self.header_row or 0) + 1)
        if self.missing is not None:
            several = isinstance(self.missing, list | tuple | set)
            given = list(self.missing) if several else [self.missing]
            if not all(isinstance(item, str | numbers.Real) for item in given):
                raise BayesregError("missing must be a list of spellings, such as ['-999'].")
            object.__setattr__(self, "missing", tuple(str(item).strip() for item in given))


def stated(options: ReadOptions) -> dict[str, Any]:
    """Return the options that have a value."""
    values = {name: getattr(options, name) for name in ReadOptions.__dataclass_fields__}
    return {name: value for name, value in values.items() if value is not None}
