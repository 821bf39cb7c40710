"""How a file is written: what the user says of it, and what a result remembers."""

import codecs
import numbers
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from bayesreg._core.errors import BayesregError, suggestion
from bayesreg._core.options import check_choice, check_count

_SEPARATORS = {"\\t": "\t", "tab": "\t", "space": " "}
DATE_ORDERS = ("dmy", "mdy", "ymd")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """See ``Source``, which adds the path."""

    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    header_row: int | None = None
    first_row: int | None = None
    last_row: int | None = None
    missing: Sequence[str] | None = None
    not_missing: Sequence[str] | None = None
    totals: str | None = None
    date_order: str | None = None
    labels: Mapping[str, str] | None = field(default=None, hash=False)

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
        if self.first_row is not None:
            below = (self.header_row or 1) + 1
            check_count("first_row", self.first_row, minimum=below, maximum=20_000)
        if self.last_row is not None:
            check_count("last_row", self.last_row, minimum=(self.header_row or 0) + 1)
        if self.totals is not None:
            check_choice("totals", self.totals, ("drop", "keep"))
        if self.date_order is not None:
            check_choice("date_order", self.date_order, DATE_ORDERS)
        if (labels := self.labels) is not None:
            pairs = labels.items() if isinstance(labels, Mapping) else [(None, None)]
            if not all(isinstance(text, str) and text.strip() for _, text in pairs):
                raise BayesregError(
                    "labels must give some text for each column, as in {'wt': 'Weight (kg)'}."
                )
            object.__setattr__(self, "labels", {str(name): text.strip() for name, text in pairs})
        for name in "missing", "not_missing":
            if (given := getattr(self, name)) is not None:
                given = list(given) if isinstance(given, list | tuple | set) else [given]
                if not all(isinstance(item, str | numbers.Real) for item in given):
                    raise BayesregError(f"{name} must be a list of spellings, such as ['-999'].")
                object.__setattr__(self, name, tuple(str(item).strip() for item in given))
        for both in set(self.missing or ()) & set(self.not_missing or ()):
            raise BayesregError(f"{both!r} cannot be in both missing and not_missing.")


def stated(options: ReadOptions) -> dict[str, Any]:
    """Return the options that have a value."""
    values = {name: getattr(options, name) for name in ReadOptions.__dataclass_fields__}
    return {name: value for name, value in values.items() if value is not None}


class DateStyle(NamedTuple):
    """How a column's dates are read: the ``order`` of their numbers, and by which clock."""

    order: str | None = None
    local: bool | None = None


@dataclass(frozen=True)
class Reading:
    """How a file was read.

    Attributes
    ----------
    given, found : ReadOptions
        What the user said, and the separator, marks and columns' labels that the file showed.
    labelled : mapping
        For a column of numbers, the label of each code that has one.
    kept_as_text : tuple of str
        The columns that stayed text, though they may hold numerals: they name groups or levels.
    dates : mapping
        The style of each column of times, by its name in lower case.
    """

    given: ReadOptions = field(default_factory=ReadOptions)
    found: ReadOptions = field(default_factory=ReadOptions)
    labelled: Mapping[str, Mapping[float, str]] = field(default_factory=dict)
    kept_as_text: tuple[str, ...] = ()
    dates: Mapping[str, DateStyle] = field(default_factory=dict)

    @property
    def column_labels(self) -> dict[str, str]:
        """The readable names of columns: the user's, or else the file's."""
        return {**(self.found.labels or {}), **(self.given.labels or {})}

    def labelling(self, used: Collection[str], present: Collection[str]) -> Self:
        """Keep the labels of the columns in use, and refuse one for a column that is absent."""
        for name in (name for name in self.given.labels or () if name not in present):
            raise BayesregError(
                f"labels names {name!r}, which is not a column. {suggestion(name, present)}"
            )

        def kept(options: ReadOptions) -> ReadOptions:
            labels = {name: text for name, text in (options.labels or {}).items() if name in used}
            return replace(options, labels=labels or None)

        return replace(self, given=kept(self.given), found=kept(self.found))

    def to_state(self) -> dict[str, Any]:
        """Return plain values."""
        labelled = [
            [name, *pair] for name, codes in self.labelled.items() for pair in codes.items()
        ]
        return {
            "given": stated(self.given),
            "found": stated(self.found),
            "labelled": labelled,
            "labels": self.kept_as_text,
            "dates": [[name, *style] for name, style in self.dates.items()],
        }

    @classmethod
    def from_state(cls, saved: Any, missing: tuple[str, ...] | None) -> Self:
        """Undo ``to_state``. The first release saved only the missing-value codes."""
        if saved is None:
            return cls(ReadOptions(missing=missing))
        labelled: dict[str, dict[float, str]] = {}
        try:
            for name, code, label in saved["labelled"]:
                labelled.setdefault(name, {})[float(code)] = str(label)
            given, found = ReadOptions(**saved["given"]), ReadOptions(**saved["found"])
            dates = {
                str(name): DateStyle(ReadOptions(date_order=order).date_order, local)
                for name, order, local in saved.get("dates", ())
            }
            return cls(given, found, labelled, tuple(map(str, saved.get("labels", ()))), dates)
        except (BayesregError, KeyError) as error:
            raise ValueError("the reading options are wrong") from error
