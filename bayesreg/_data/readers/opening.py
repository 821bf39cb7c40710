"""Finding the right reader for a path, and wording its failures."""

import atexit
import bz2
import gzip
import lzma
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from bayesreg._core.errors import BayesregError, suggestion
from bayesreg._data import limits
from bayesreg._data.readers.delimited import Delimited
from bayesreg._data.readers.grid import CellGrid
from bayesreg._data.readers.purpose import Purpose
from bayesreg._data.readers.reading import ReadOptions
from bayesreg._data.readers.table import RawTable, stacked
from bayesreg._data.readers.typed import Labelled, Parquet, parquet_files
from bayesreg._data.readers.workbook import Workbook

_FOREIGN = re.compile(r"\.(jsonl?|pkl|pickle|nc|h5|np[yz]|feather|zip|pdf|html|png)")
_LABELLED = {
    "dta": (rb"<stata_dta>|[\x71-\x73][\x01\x02]\x01", [".dta"]),
    "sav": (rb"\$FL[23]@", [".sav", ".zsav"]),
    "por": (rb".{40}ASCII SPSS PORT", [".por"]),
    "sas7bdat": (rb"\0{12}\xc2\xea\x81\x60", [".sas7bdat"]),
    "xport": (rb"HEADER RECORD\*{7}", [".xpt"]),
    "r": (rb"RD[XA][23]\n|X\n\0\0\0[\x02\x03]", [".rds", ".rdata", ".rda"]),
}
_COMPRESSED: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh[1-9]1AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
# A generous guess at how far a table compresses.
_COMPRESSION = 5


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except Warning:
        raise
    except UnicodeError as error:
        raise BayesregError(
            f"Cannot read {name}: it is not text in {getattr(error, 'encoding', 'that encoding')}. "
            "Give its encoding, such as cp1252, cp1251 or shift_jis."
        ) from error
    except BayesregError as error:
        raise BayesregError(f"Cannot read {name}: {error}") from error.__cause__
    except MemoryError as error:
        raise BayesregError(f"Cannot read {name} into memory. Give chunk_rows.") from error
    except Exception as error:  # each library has its own ways to fail on a damaged file
        reason = getattr(error, "strerror", None) or f"it seems to be damaged ({error})"
        raise BayesregError(f"Cannot read {name}: {reason}.") from error


@dataclass(frozen=True)
class Files:
    """The readers of a file or folder. ``large`` says that it should be streamed."""

    name: str
    readers: Sequence[CellGrid | Labelled | Parquet]
    width: int
    large: bool = False

    @property
    def grid(self) -> CellGrid | None:
        """The reader of a text file or a sheet. Other files have types of their own."""
        return first if isinstance(first := self.readers[0], CellGrid) else None

    def tables(self, rows: int | None, text: Collection[str] = ()) -> Iterator[RawTable]:
        """Yield the rows of each file in turn."""
        with _reading(self.name):
            for reader in self.readers:
                yield from reader.tables(rows, text)

    def read(self, text: Collection[str] = ()) -> RawTable:
        """Return all the rows."""
        first, *rest = self.tables(None, text)
        for table in rest:
            if odd := set(first.frame.columns) ^ set(table.frame.columns):
                raise BayesregError(f"Only some files in {self.name} have the column {min(odd)!r}.")
        frames = [table.frame for table in (first, *rest) if len(table.frame)]
        return replace(first, frame=stacked(frames)) if rest and frames else first


@cache
def _spooled(stream: Any, identity: object = None) -> Path:
    """Copy standard input or a pipe, which can be read only once, to a file."""
    # Windows cannot reopen a temporary file that is held open.
    with tempfile.NamedTemporaryFile(prefix="bayesreg-", delete=False) as copy:
        atexit.register(Path(copy.name).unlink, missing_ok=True)
        if isinstance(stream, Path):
            with stream.open("rb") as pipe:
                shutil.copyfileobj(pipe, copy)
        elif hasattr(stream, "buffer"):
            shutil.copyfileobj(stream.buffer, copy)
        else:
            copy.write(stream.read().encode())
    return Path(copy.name)


def _locate(name: str) -> Path:
    if name == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise BayesregError("nothing is piped in. Name a file.")
        return _spooled(sys.stdin)
    path = Path(name).expanduser()
    if "://" in name:
        raise BayesregError("addresses are not read. Download the file first.")
    if not name or not path.exists():
        siblings = path.parent.iterdir() if path.parent.is_dir() else ()
        hint = suggestion(path.name, (sibling.name for sibling in siblings))
        raise BayesregError(f"there is no such file.{f' {hint}' if hint.startswith('Did') else ''}")
    if path.is_fifo():
        # A named pipe may carry other rows next time; one that the shell made cannot.
        identity = path.stat().st_ino if name.startswith(("/dev/", "/proc/")) else object()
        return _spooled(path, identity)
    if not path.is_file() and not path.is_dir():
        raise BayesregError("it is not an ordinary file.")
    return path


def open_files(name: str, options: ReadOptions, purpose: Purpose) -> Files:
    """Choose a reader by what the file holds, since names mislead and a pipe has none."""
    shown = "standard input" if name == "-" else name
    with _reading(shown):
        path = _locate(name).absolute()
        magic, suffix = b"", path.suffix.lower()
        if not path.is_dir():
            with path.open("rb") as stream:
                magic = stream.read(64)
        if path.is_dir() or magic.startswith(b"PAR1\x15") or suffix == ".parquet":
            files = parquet_files(path, options) if path.is_dir() else [Parquet(path, options)]
            rows, width = files[-1].shape()
            large = (files[-1].start + rows) * width > limits.STREAM_VALUES
            return Files(shown, files, width, large)
        if _FOREIGN.fullmatch(suffix):
            raise BayesregError(
                "the formats are CSV, TSV, Parquet, Excel, Stata, SPSS, SAS and R. Convert it."
            )
        opener = next((o for start, o in _COMPRESSED.items() if re.match(start, magic)), None)
        if opener:
            with opener(path, "rb") as stream:
                inside = stream.read(8)
            magic = inside if re.match(_LABELLED["r"][0], inside) else magic
        for kind, (start, suffixes) in _LABELLED.items():
            if re.match(start, magic, re.S) or suffix in suffixes:
                return Files(shown, [Labelled(path, kind, options, purpose)], 1)
        if magic.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            book = Workbook(path, options, purpose)
            return Files(shown, [book], len(book.names))
        text = Delimited(path, opener or open, options, purpose)
        size = path.stat().st_size * (_COMPRESSION if opener else 1)
        return Files(shown, [text], len(text.names), size > limits.STREAM_BYTES)
