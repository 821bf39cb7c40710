"""From cells of text to numbers, flags and levels."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesreg._data.formula.contrasts import plain_label
from bayesreg._data.readers.purpose import NO_PURPOSE, Purpose
from bayesreg._data.readers.reading import ReadOptions
from bayesreg._data.readers.table import UNNAMED, RawTable, respellings

_MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", ".", "?")
# These are ordinary levels of a factor.
_MISSING_NUMBER = (
    *("None", "none", "-", "--", "–", "—", "na", "n.a.", "missing", "Missing", "\\N"),
    *("#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"),  # as in a workbook
)
# East Asian keyboards type ASCII's signs in these wide forms.
_FULL_WIDTH = {ord("！") + j: ord("!") + j for j in range(94)}
_REGIONS = ("EU", "EMEA", "APAC", "LATAM")
_FLAGS = pa.array(["false", "true"])
_GROUPED = r"[1-9]\d{0,2}(?:[%s]\d{3})+"
_OTHER = {".": ",", ",": "."}
_SAMPLE_CELLS = 20_000
_SPACERS = " '’"
_NUMERAL = re.compile(r"[-+−]?[.,]?\d[\d.,'’ ]*([eE][-+]?\d+)?")


def tidy(text: str) -> str:
    """Remove the differences between spellings of a text that cannot be seen."""
    visible = re.sub("[\0\u200b\ufeff]", "", re.sub("[\u00a0\u202f\u2009]", " ", text))
    return unicodedata.normalize("NFC", visible.strip())


def is_value(cell: str) -> bool:
    """Return whether a cell is a number or stands for a missing one, and so is no name."""
    return bool(cell) and (cell in _MISSING or _NUMERAL.fullmatch(cell) is not None)


def is_missing_number(cell: str) -> bool:
    """Return whether a cell is one of the usual spellings of a missing number."""
    return cell in _MISSING or cell in _MISSING_NUMBER


def is_words(cell: str) -> bool:
    """Return whether a cell is neither empty, a missing value nor anything like a number."""
    return not is_missing_number(cell) and not re.match(r"\W*\d[^a-z]*$", cell)


def listed_numbers(spellings: Iterable[str] | None, decimal: str = ".") -> list[float]:
    """Return the missing-value codes that are numbers, such as -999."""
    number = re.compile(rf"[-+−]?(\d+([.{decimal}]\d*)?|[.{decimal}]\d+)([eE][-+]?\d+)?")
    codes = filter(number.fullmatch, spellings or ())
    return [float(code.replace(",", ".").replace("−", "-")) for code in codes]


def _marks(numerals: Iterable[str]) -> Counter[str]:
    """Count the cells that can be read in only one way, by their decimal and thousands marks."""
    shown: Counter[str] = Counter()
    for cell in numerals:
        digits = re.sub(rf"[eE].*|[-+−{_SPACERS}]", "", cell)
        for mark, other in (".,", ",."):
            if re.fullmatch(rf"[1-9]\d{{0,2}}[{mark}]\d{{3}}", digits):
                shown[f"?{mark}"] += 1
            elif re.fullmatch(rf"\d*[{mark}]\d+", digits):
                shown[mark] += 1
            elif re.fullmatch(rf"{_GROUPED % other}([{mark}]\d+|[{other}]\d{{3}})", digits):
                shown.update([mark, mark + other])
    return shown


def _may_be_thousands(numerals: Sequence[str], mark: str) -> bool:
    """Return whether a column reads like 800, 1.600, 950, whatever the other columns say."""
    cells = [cell.lstrip("-+−") for cell in numerals]
    plain = [cell for cell in cells if not re.fullmatch(_GROUPED % mark, cell)]
    whole = all(cell.isdigit() for cell in plain)
    return whole and len(plain) < len(cells) and max(map(len, plain), default=0) == 3


@dataclass(frozen=True)
class CellStyle:
    """How one file writes numbers and missing values.

    ``decimal`` is empty if that is unclear, and ``unclear`` lists columns for which it is.
    The columns in ``inferred`` take their decimal point on the word of other columns alone.
    """

    decimal: str
    thousands: str
    missing: tuple[str, ...]
    unclear: frozenset[int] = frozenset()
    inferred: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()
    purpose: Purpose = NO_PURPOSE

    @classmethod
    def of(
        cls,
        names: Sequence[str],
        rows: Sequence[Sequence[str]],
        options: ReadOptions,
        purpose: Purpose,
        sep: str | None,
    ) -> tuple[Self, ReadOptions]:
        """Go by the options, an earlier file and the cells. Also return what the cells showed."""
        rows = rows[: max(8, _SAMPLE_CELLS // len(names))]
        columns = [list(filter(_NUMERAL.fullmatch, c)) for c in zip_longest(*rows, fillvalue="")]
        purpose = purpose.spelled(names)
        # The id 1.10 says nothing of how numbers are written.
        ids = {*purpose.groups, *purpose.kept_as_text}
        columns = [[] if n in ids else c for n, c in zip(names, columns, strict=False)]
        marks = list(map(_marks, columns))
        shown: Counter[str] = sum(marks, Counter())
        if purpose.earlier or shown[","] or (sep == ";" and shown["?."]):
            # 1.1 in a column that is not used may be the number of a section.
            used = purpose.numbers
            own = sum((m for n, m in zip(names, marks, strict=False) if n in used), Counter[str]())
            shown = own if own["."] or own[","] or sep == "," else own + Counter({",": shown[","]})
        decimal = "," if shown[","] > shown["."] else "."
        grouped = _OTHER[decimal] if shown[decimal + _OTHER[decimal]] else None
        certain = decimal if shown[decimal] else None
        found = ReadOptions(sep=sep or None, decimal=certain, thousands=grouped)
        habit, grouping = purpose.marks(sep)
        stated = options.decimal or _OTHER.get(options.thousands or "")
        if not stated and habit and not (own[_OTHER[habit]] and decimal != habit):
            stated, options = habit, replace(options, thousands=options.thousands or grouping)
        # Where semicolons separate the cells, 1.234 is as likely to be a thousand and more.
        decimal = stated or ("" if sep == ";" and shown["?."] and not certain else decimal)
        thousands = options.thousands or (grouped if decimal == certain else None) or ""
        usual = sep in (",", "") and decimal == "."
        doubted = [] if stated or options.thousands or not decimal or usual else columns
        unclear = frozenset(j for j, c in enumerate(doubted) if _may_be_thousands(c, decimal))
        inferred = tuple(
            name
            for j, (name, seen) in enumerate(zip(names, marks, strict=False))
            if sep == ";" and decimal == "." and doubted and set(seen) == {"?."}
            if j not in unclear and name in used
        )
        missing, real = tuple(options.missing or ()), tuple(options.not_missing or ())
        return cls(decimal, thousands, missing, unclear, inferred, real, purpose), found

    @cached_property
    def _missing(self) -> tuple[pa.Array, pa.Array]:
        """The spellings of a missing level, and of a missing number."""
        if "" in self.missing:
            return pa.array(self.missing), pa.array(self.missing)
        levels = (*_MISSING, *self.missing)
        absent = [spelling for spelling in levels if spelling not in self.not_missing]
        return pa.array(absent, pa.string()), pa.array((*levels, *_MISSING_NUMBER))

    @cached_property
    def _pattern(self) -> str:
        whole = rf"(?:\d+|{_GROUPED % (_SPACERS + self.thousands)})"
        if self.decimal:
            whole = rf"(?:{whole}(?:[{self.decimal}]\d*)?|[{self.decimal}]\d+)"
        return rf"^[-+−]?(?:{whole}(?:[eE][-+]?\d+)?|(?i:inf|infinity))$"

    def table(
        self,
        names: Sequence[str],
        cells: Sequence[pa.ChunkedArray],
        index: pd.Index,
        text: Collection[str],
    ) -> RawTable:
        """Type each column but those in ``text``."""
        kept, columns, faults, unclear = [], [], {}, {}
        text = {*text, *respellings(names, text)}
        for j, (name, column) in enumerate(zip(names, cells, strict=True)):
            values, fault = self.typed(j, name, column, name in text)
            if fault is not None and self._has_unclear_na(column, values):
                unclear[name] = (
                    f"Column {name!r} holds NA among codes such as {values.dropna()[0]!r}. If it "
                    "is a level, give br.Source(data, not_missing=['NA']); if it is a missing "
                    "value, br.Source(data, missing=['NA']). The flags are --not-missing and "
                    "--missing."
                )
            if UNNAMED.fullmatch(name) and pd.isna(values).all():
                continue
            kept.append(name)
            columns.append(values)
            if fault is not None:
                faults[name] = fault
        frame = pd.DataFrame(dict(enumerate(columns)), index=index, copy=False)
        frame.columns = pd.Index(kept)
        return RawTable(frame, True, faults=faults, unclear=unclear)

    def typed(
        self, j: int, name: str, cells: pa.ChunkedArray, is_text: bool = False
    ) -> tuple[Any, int | None]:
        """Return the values of the j-th column, as `column` does, but with labels as spelled."""
        style = replace(self, decimal="", thousands="") if j in self.unclear else self
        if name not in self.purpose.groups and name not in self.purpose.factors:
            return style.column(cells, is_text)
        values, fault = style.column(cells, False)
        if not isinstance(values, np.ndarray):
            return style.column(cells, True) if is_text else (values, fault)
        spelled = pd.Series(style.column(cells, True)[0]).mask(np.isnan(values))
        spelled = spelled if spelled.str.isascii().all() else spelled.str.translate(_FULL_WIDTH)
        firsts = spelled.dropna().drop_duplicates()
        numbers = dict(zip(firsts, values[firsts.index].tolist(), strict=True))
        lost = self._lost_spellings(numbers, name in self.purpose.groups)
        if not lost and not is_text:
            return values, None
        # Of 1 and 1.0, the shorter stands for both. But 1.00 differs from them, as 1.10 from 1.1.
        plain = {text: re.sub(r"[.,]0$", "", text) for text in numbers}
        shortest = {plain[text]: text for text in sorted(numbers, key=len, reverse=True)}
        levels = sorted(shortest.values(), key=lambda text: (numbers[text], text))
        labels = spelled.map({text: shortest[plain[text]] for text in numbers})
        fault = int(np.argmax(spelled == lost[0])) if lost else None
        return pd.Categorical(labels, levels, ordered=True), fault

    def _lost_spellings(self, numbers: dict[str, float], is_group: bool) -> list[str]:
        """Return the labels that their numbers would not give back."""
        padded = len({len(text.partition(self.decimal or ".")[2]) for text in numbers}) == 1

        def survives(text: str, number: float) -> bool:
            if float(number).is_integer():
                return abs(number) < 2**53 and plain_label(text) == str(int(number))
            # A later file may hold the group 1.10, where this one has only 1.1. But 0.50 is a dose.
            text = text.replace(",", ".")
            return not is_group and str(number) == (text.rstrip("0") if padded else text)

        return [text for text, number in numbers.items() if not survives(text, number)]

    def _has_unclear_na(self, cells: pa.ChunkedArray, values: Any) -> bool:
        """Return whether NA may be Namibia or North America, and not a missing value."""
        if {"", "NA"} & {*self.missing, *self.not_missing} or not pd.isna(values).any():
            return False
        levels = pd.Series(values.dropna().unique()).astype("str")
        codes = levels.str.fullmatch("[A-Z]{2}").all() or levels.isin(_REGIONS).any()
        return bool(codes) and pc.any(pc.equal(pc.utf8_trim_whitespace(cells), "NA")).as_py()

    def column(self, cells: pa.ChunkedArray, is_text: bool) -> tuple[Any, int | None]:
        """Return a column's values and, if they stay text, the first that is not a number."""
        if self.decimal == "." and not is_text:
            numbers = _cast(cells)
            if numbers is None:
                numbers = _cast(_without(pc.ascii_trim_whitespace(cells), self._missing[1]))
            if numbers is not None:
                return self._finish(numbers), None
        coded = pc.dictionary_encode(cells.combine_chunks())
        spelled = coded.dictionary
        if pc.all(pc.ascii_is_printable(spelled)).as_py():
            spelled = pc.ascii_trim_whitespace(spelled)
        else:
            texts = [tidy(cell) for cell in spelled.to_pylist()]
            # A level that is typed in both widths is one level.
            known, narrow = set(texts), (text.translate(_FULL_WIDTH) for text in texts)
            merged = [n if n in known else text for text, n in zip(texts, narrow, strict=True)]
            spelled = pa.array(merged, pa.string())
        levels = _without(spelled, self._absent_levels(spelled)).take(coded.indices)
        if is_text:
            return pd.array(levels, dtype="str"), None
        if not pc.all(pc.string_is_ascii(spelled)).as_py():
            spelled = pa.array([c.translate(_FULL_WIDTH) for c in spelled.to_pylist()], pa.string())
        present = _without(spelled, self._missing[1])
        valid = pc.match_substring_regex(present, self._pattern).fill_null(True)
        if pc.all(valid, min_count=0).as_py():
            plain = pc.replace_substring_regex(present, f"[+{_SPACERS}{self.thousands}]", "")
            plain = pc.replace_substring(pc.replace_substring(plain, "−", "-"), ",", ".")
            return self._finish(pc.cast(plain, pa.float64()).take(coded.indices)), None
        flags = pc.index_in(pc.utf8_lower(present), _FLAGS)
        if flags.null_count == present.null_count:
            return pd.array(pc.cast(flags, pa.bool_()).take(coded.indices), dtype="boolean"), None
        return pd.array(levels, dtype="str"), pc.index(valid.take(coded.indices), False).as_py()

    def _absent_levels(self, spelled: pa.Array) -> pa.Array:
        """Return the spellings of a missing level. The code -9 is also written -9.0."""
        codes = set(listed_numbers(self.missing, self.decimal))
        if not codes:
            return self._missing[0]
        padded = spelled.filter(pc.match_substring_regex(spelled, r"^-?\d+[.,]0+$")).to_pylist()
        alike = [
            cell for cell in padded if codes.intersection(listed_numbers([cell], self.decimal))
        ]
        return pa.array([*self._missing[0].to_pylist(), *alike])

    def _finish(self, numbers: Any) -> np.ndarray:
        values = np.array(numbers.to_numpy(zero_copy_only=False))
        if self.missing:
            values[np.isin(values, listed_numbers(self.missing, self.decimal))] = np.nan
        if len(values) and values[0].is_integer():
            with np.errstate(invalid="ignore"):
                whole = values.astype(np.int64)
            if (whole == values).all():
                return whole
        return values


def _without(cells: Any, missing: pa.Array) -> Any:
    return pc.if_else(pc.is_in(cells, missing), pa.scalar(None, pa.string()), cells)


def _cast(cells: Any) -> Any:
    try:
        # A cast that fails still visits every cell, so try a few first.
        if len(cells) > 1024:
            pc.cast(cells[:256], pa.float64())
        return pc.cast(cells, pa.float64())
    except pa.ArrowInvalid:
        return None
