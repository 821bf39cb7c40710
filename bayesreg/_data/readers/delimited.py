"""CSV and its relatives."""

import itertools
import re
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import charset_normalizer
import pyarrow as pa
import pyarrow.csv

from bayesreg._core.errors import BayesregError
from bayesreg._data.readers.cell_style import is_missing_number
from bayesreg._data.readers.grid import END, CellGrid, find_header, find_start, is_comment, tidied
from bayesreg._data.readers.purpose import Purpose
from bayesreg._data.readers.reading import ReadOptions
from bayesreg._display.wording import counted, shorten

_HEAD = 1 << 20
_BLOCK = 1 << 22
_LINE = 1 << 24
_QUOTED = r'"(?:[^"]|"")*+"'
# Stands in for a separator that is absent, or that the parser cannot take.
_UNIT = "\x1f"


def _encoding(head: bytes, code_page: str) -> str:
    if len(head) == _HEAD:
        head = head[: max(head.rfind(b"\n"), head.rfind(b"\r"))]
    # One chunk of one byte: judging a table by how much it looks like prose misreads short ones.
    known = ["utf_8", "utf_16", "utf_32", code_page]
    match = charset_normalizer.from_bytes(
        head, 1, 1, threshold=100, cp_isolation=known, preemptive_behaviour=False
    ).best()
    return match.encoding if match else "utf_8"


def _separator(lines: list[str]) -> str:
    """Return the sign between cells, or nothing if there is one column."""
    import clevercsv  # slow to import

    # The sniffer sees each cell as 0, so that commas and spaces within cells do not sway it.
    lines = [re.sub(_QUOTED, "0", line).strip(" ") for line in lines if line.strip()]
    commas = "," in re.sub(r"(?m)\n-?[\d.]+,\d+$", "", "\n".join(lines))
    lines = [line for line in lines if line[0] != "#"] or lines
    if len({len(line.split()) for line in lines}) == 1 < len({line.count("\t") for line in lines}):
        lines = [" ".join(line.split()) for line in lines]
    spaces = sum(bool(re.search(r"(^| )[-+]?[\d.]+ | [-+]?[\d.]+$", line)) for line in lines)
    text = re.sub(r" *([\t;|,]) *", r"\1", "\n".join(lines))
    text = re.sub(r"(?<=[\t;|])-?[\d.]+,\d+|(?<![^\n])-?[\d.]+,\d+(?=[\t;|])", "0", text)
    spaced = " " if 3 * spaces >= len(lines) else ""
    text = re.sub(" +", " ", re.sub(rf"[^\t;|,\n{spaced}]+", "0", text))
    dialect = clevercsv.Detector().detect(text, ("\t;|," if commas else "\t;|") + spaced)
    return (dialect.delimiter or "") if dialect else ","


class Delimited(CellGrid):
    """A text file, read a block at a time."""

    def __init__(
        self, path: Path, opener: Callable[..., Any], options: ReadOptions, purpose: Purpose
    ) -> None:
        self._path, self._opener, self._last = path, opener, options.last_row
        with opener(path, "rb") as stream:
            head = stream.read(_HEAD)
        self._encoding = options.encoding or _encoding(head, purpose.code_page)
        top = (options.header_row or 1) - 1
        lines = _take(itertools.islice(self._lines(), top, self._last), _HEAD // 32, 8)[:200]
        if sum(line.count("\0") for line in lines) > sum(map(len, lines)) / 4:
            raise BayesregError("it is not a table of text. If it is, give its encoding.")
        declared = re.fullmatch(r'"?sep=([^"\n])"?\s*', next(self._lines(), ""))
        sep = options.sep or (declared[1] if declared else _separator(lines))
        self._sep = sep or _UNIT
        top = max(top, options.first_row or 0)
        records = _take(itertools.islice(self._records(), top + 2000), _HEAD // 8, top + 8)
        rows = self._rows(records)
        at = find_header(rows, options.header_row)
        self._start = start = find_start(rows, at, options)
        body = [row for row in rows[start:] if any(row) and not is_comment(row)]
        header = _align(rows[at], body, "".join(records[start : start + 1]))
        super().__init__(header, rows[:at], body, options, purpose, sep, rows[at + 1 : start])
        self._hashed = 2 * sum(row[0].startswith("#") for row in body) > len(body)
        if options.encoding is None and self._encoding == "cp1252":
            self.notes.append("Read the text as Windows-1252. If names look wrong, give encoding.")

    def _lines(self) -> Iterator[str]:
        def pages() -> Iterator[list[str]]:
            with self._opener(self._path, "rt", encoding=self._encoding) as stream:
                while page := stream.read(1 << 16):
                    if len(rest := stream.readline(_LINE)) == _LINE:
                        raise BayesregError(f"a line is limited to {_LINE:,} characters.")
                    yield (page + rest).removeprefix("\ufeff").removesuffix("\n").split("\n")

        return itertools.chain.from_iterable(pages())

    def _records(self) -> Iterator[str]:
        """Yield the text of each row, which has several lines if a quoted cell does."""
        edge = r"[ \t]" if self._sep == " " else re.escape(self._sep)
        closed = re.compile(rf'(?:(?: *{_QUOTED} *|(?! *")(?:(?!{edge}).)*)(?:{edge}|\Z))*+')
        lines = enumerate(self._lines(), 1)
        for number, record in itertools.islice(lines, self._last):
            if '"' in record and record.count('"') % 2:
                first = record = record.replace('"', "'") if record.startswith("# ") else record
                while not closed.fullmatch(record):
                    _, more = next(lines, (0, None))
                    if more is None or len(record) > len(first) + _HEAD // 16:
                        raise BayesregError(
                            f"line {number} has a quotation mark that is out of place or never "
                            f"closed: {shorten(first.strip())!r}."
                        )
                    record += "\n" + more
            yield record

    def _parse(self, records: list[str], width: int) -> tuple[pa.Table, dict[int, int]]:
        """Return the rows that have ``width`` cells, and how many cells each other one has."""
        text, sep, ragged = "\n".join(records) + "\n", self._sep, {}
        if sep == " ":
            text = re.sub(rf"(?m)^[ \t]+|[ \t]+(?=[ \t\n])|(?<![^ \t\n])({_QUOTED})", r"\1", text)
            text = text.replace("\t", " ")
        elif '"' in text and " " in text and ' "' in text:  # one sign is the quicker to find
            text = re.sub(rf"(?<![^\n{re.escape(sep)}]) *({_QUOTED})", r"\1", text)
        if not sep.isascii():
            text, sep = text.replace(sep, _UNIT), _UNIT

        def set_aside(row: pyarrow.csv.InvalidRow) -> str:
            ragged[row.number - 1] = row.actual_columns
            return "skip"

        names, data = list(map(str, range(width))), text.encode()
        block = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 2, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=sep, ignore_empty_lines=False, invalid_row_handler=set_aside
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        if records and block.num_rows + len(ragged) != len(records):
            raise BayesregError("it has a quotation mark that is out of place or never closed.")
        return block[: len(records)], ragged

    def _rows(self, records: list[str]) -> list[list[str]]:
        """Return the tidy cells of rows of any lengths."""
        widths = self._parse(records, 1)[1]
        rows: dict[int, tuple[str, ...]] = {}
        for width in {1, *widths.values()}:
            alike = [j for j in range(len(records)) if widths.get(j, 1) == width]
            columns = self._parse([records[j] for j in alike], width)[0].to_pydict().values()
            rows.update(zip(alike, zip(*columns, strict=True), strict=True))
        return tidied([rows[j] for j in range(len(records))])

    def blocks(self) -> Iterator[pa.Table]:
        """Yield the rows below the header, without comments and closing notes."""
        records = self._records()
        done = len(list(itertools.islice(records, self._start)))
        # Each block costs something for each column, so a wide file needs larger ones.
        size, ahead = _BLOCK * min(1 + len(self.names) // 1000, 16), list[str]()
        while len(batch := ahead + _take(records, size, END + 1)) > len(ahead) + END:
            batch, ahead = batch[:-END], batch[-END:]
            yield self._block(batch, done)
            done += len(batch)
        yield self._block(batch[: len(batch) - self.closing_notes(self._rows(batch[-END:]))], done)

    def _block(self, records: list[str], done: int) -> pa.Table:
        width = len(self.names)
        block, ragged = self._parse(records, width)
        # Empty lines and comments are among the records that sort before a dollar sign.
        marked = [j for j, r in enumerate(records) if r < "$" and (not r or r[0] == "#")]
        if not (odd := sorted({*ragged, *marked})):
            return block
        mended = dict(enumerate(records))
        for j, row in zip(odd, self._rows([records[j] for j in odd]), strict=True):
            if is_comment(row) or (j in ragged and row[0].startswith("#")):
                del mended[j]
                self._skips.add("Skipped the comment lines among the rows.")
            elif not "".join(row).strip("`\x1a"):
                if width > 1:
                    del mended[j]
            elif len(row) < width or any(row[width:]):
                above = itertools.islice(self._records(), done + j)
                line = 1 + sum(1 + record.count("\n") for record in above)
                raise BayesregError(
                    f"line {line} has {counted(len(row), 'cell')}, but the header has {width}: "
                    f"{shorten(records[j].strip())!r}. Correct the line, or give sep or "
                    "header_row. If the table ends above it, give last_row."
                )
            elif len(row) > width:
                mended[j] = records[j].rsplit(self._sep, len(row) - width)[0]
            elif row[0].startswith("#") and not is_missing_number(row[0]) and not self._hashed:
                self._skips.add("Read a line that begins with # as data, since it fills the row.")
        return self._parse(list(mended.values()), width)[0]


def _align(header: list[str], body: list[list[str]], first: str) -> list[str]:
    """Give the header as many cells as the rows have, where the reason is plain."""
    width = statistics.median_high([len(row) for row in body] or [len(header)])
    while len(header) > width and not header[-1]:
        header = header[:-1]
    if width != len(header) + 1:
        return header
    if not any(row[-1] for row in body if len(row) == width):
        return [*header, ""]
    # R's write.table quotes its row labels and puts no name above them.
    labelled = first.startswith('"') and len({row[0] for row in body}) == len(body)
    return ["", *header] if labelled else header


def _take(lines: Iterator[str], size: int, at_least: int) -> list[str]:
    """Return the next few lines, and then more up to about ``size`` characters."""
    found = list(itertools.islice(lines, at_least))
    while size > 0 and (more := list(itertools.islice(lines, 32))):
        found += more
        size -= sum(map(len, more)) + len(more)
    return found
