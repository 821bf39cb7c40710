"""CSV and its relatives."""

import bz2
import csv
import gzip
import itertools
import lzma
import re
import statistics
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import charset_normalizer
import pyarrow as pa
import pyarrow.csv

from bayesreg._core.errors import BayesregError
from bayesreg._data.readers.cells import CellStyle, is_value
from bayesreg._data.readers.grid import Grid, as_block, find_header, tidied
from bayesreg._data.readers.options import ReadOptions
from bayesreg._data.table import shorten
from bayesreg._display.wording import counted

COMPRESSED: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
}
# In order of preference. Guesses among other code pages are too often wrong on a short table.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_HEAD = 1 << 20
_BLOCK = 1 << 22
_LINE = 1 << 24


def _records(lines: Iterable[str], sep: str, *, strict: bool = False) -> Any:
    if sep == " ":
        lines = (line.strip() + "\n" for line in lines)
    elif strict:
        # The strict reader, which notices a quote left open, rejects spaces after a closing one.
        lines = (re.sub(rf'(?<=") +(?={re.escape(sep)}|$)', "", line) for line in lines)
    return csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=strict)


def _separator(lines: list[str]) -> str:
    """Return the sign that splits most lines into the same number of cells."""
    filled = [line for line in lines if line.strip()]

    numerals = all(re.fullmatch(r"-?\d+(,\d+)?\s*", line) for line in filled[1:])
    if numerals and not re.search(r"[\t;|,]", filled[0]):
        return ";"  # one column, perhaps with decimal commas

    def regularity(sep: str) -> int:
        try:
            rows = list(_records(filled, sep))
        except csv.Error:
            return 0
        width = statistics.median_high(map(len, rows))
        plausible = sep != " " or any(is_value(cell) for row in rows for cell in row)
        return sum(len(row) == width for row in rows) if width > 1 and plausible else 0

    # A comma may be a decimal mark, so it loses a tie.
    best = max("\t;|,", key=regularity)
    return best if regularity(best) else " " if regularity(" ") else ","


class Delimited(Grid):
    """A text file, read a block at a time."""

    def __init__(self, path: Path, opener: Callable[..., Any], options: ReadOptions) -> None:
        self._path, self._opener = path, opener
        self._encoding = options.encoding or self._detect_encoding()
        lines = self._first_lines(options.header_row or 0)
        if not any(line.strip() for line in lines):
            raise BayesregError("it is empty.")
        if sum(line.count("\0") for line in lines) > sum(map(len, lines)) / 4:
            raise BayesregError("it is not a table of text. If it is, give its encoding.")
        declared = re.fullmatch(r'"?sep=([^"\n])"?\s*', lines[0])
        self._sep = options.sep or (declared[1] if declared else _separator(lines))
        reader = _records(lines, self._sep)
        records = [(row, reader.line_num) for row in reader]
        rows = tidied([row for row, _ in records])
        at = find_header(rows, options.header_row)
        self._skip = records[at][1]
        body = [row for row in rows[at + 1 :] if any(row)]
        header = self._align(rows[at], body, lines[self._skip :])
        super().__init__(header, rows[:at], CellStyle.of(body, options, self._sep))
        if options.encoding is None and self._encoding == "cp1252":
            self.notes.append("Read the text as Windows-1252. If names look wrong, give encoding.")

    def _detect_encoding(self) -> str:
        with self._opener(self._path, "rb") as stream:
            head = stream.read(_HEAD)
        if len(head) == _HEAD:
            head = head[: max(head.rfind(b"\n"), head.rfind(b"\r"))]
        matches = charset_normalizer.from_bytes(
            head, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False
        )
        possible = {name for match in matches for name in match.could_be_from_charset}
        return next((name for name in _ENCODINGS if name in possible), "utf_8")

    def _lines(self) -> Iterator[str]:
        with self._opener(self._path, "rt", encoding=self._encoding) as stream:
            for number, line in enumerate(iter(lambda: stream.readline(_LINE), "")):
                if len(line) == _LINE:
                    raise BayesregError(f"a line is limited to {_LINE:,} characters.")
                yield line if number else line.removeprefix("\ufeff")

    def _first_lines(self, at_least: int) -> list[str]:
        lines = self._lines()
        found = list(itertools.islice(lines, at_least + 8))
        return found + _take(itertools.islice(lines, 2000), _HEAD // 8)

    @staticmethod
    def _align(header: list[str], body: list[list[str]], lines: list[str]) -> list[str]:
        """Give the header as many cells as the rows have, where the reason is plain."""
        width = statistics.median_high([len(row) for row in body] or [len(header)])
        while len(header) > width and not header[-1]:
            header = header[:-1]
        if width != len(header) + 1:
            return header
        if not any(row[-1] for row in body if len(row) == width):
            return [*header, ""]
        # R's write.table quotes its row labels and puts no name above them.
        labelled = lines[0].startswith('"') and len({row[0] for row in body}) == len(body)
        return ["", *header] if labelled else header

    def blocks(self) -> Iterator[pa.Table]:
        """Yield the rows below the header."""
        lines = itertools.islice(self._lines(), self._skip, None)
        # Each block costs something for each column, so a wide file needs larger ones.
        number, size = self._skip, _BLOCK * min(1 + len(self.names) // 1000, 16)
        while batch := _take(lines, size):
            block, used = self._split_plain(batch), len(batch)
            if block is None:
                block, used = self._split(batch, lines, number)
            number += used
            yield block

    def _split_plain(self, batch: list[str]) -> pa.Table | None:
        """Split lines quickly if each is one regular row; otherwise return None."""
        text = "".join(batch)
        if self._sep == " " or not self._sep.isascii() or ' "' in text or text.count('"') % 2:
            return None
        names = list(map(str, range(len(self.names))))
        data = text.encode()
        try:
            block = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    column_names=names, use_threads=False, block_size=len(data) + 1
                ),
                pyarrow.csv.ParseOptions(delimiter=self._sep),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
        return block if block.num_rows == len(batch) else None

    def _split(self, batch: list[str], rest: Iterator[str], number: int) -> tuple[pa.Table, int]:
        """Split lines, reading on if the last cell spans more. Also return how many were used."""
        width = len(self.names)
        reader = _records(itertools.chain(batch, rest), self._sep, strict=True)
        rows = []
        while (done := reader.line_num) < len(batch):
            try:
                row = next(reader)
            except csv.Error:
                raise BayesregError(
                    f"line {number + done + 1} has a quotation mark that is out of place or never "
                    f"closed: {shorten(batch[done].strip())!r}."
                ) from None
            if len(row) != width:
                content = "".join(row).strip()
                if not content.strip("`\x1a"):
                    row = [""] if width == 1 else []
                elif len(row) < width or "".join(row[width:]).strip():
                    raise BayesregError(
                        f"line {number + done + 1} has {counted(len(row), 'cell')}, but the header "
                        f"has {width}: {shorten(batch[done].strip())!r}. Correct the line, or give "
                        "sep or header_row."
                    )
            if row:
                rows.append(row[:width])
        return as_block(rows, width), reader.line_num


def _take(lines: Iterator[str], size: int) -> list[str]:
    """Return the next lines, up to about ``size`` characters."""
    found = []
    for line in lines:
        found.append(line)
        if (size := size - len(line)) <= 0:
            break
    return found
