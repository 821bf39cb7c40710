"""Parquet, Stata, SPSS, SAS and R files, whose columns already have types."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet

from bayesreg._core.blocks import blocks
from bayesreg._core.errors import BayesregError
from bayesreg._data.readers.cell_style import listed_numbers
from bayesreg._data.readers.purpose import Purpose
from bayesreg._data.readers.r_files import read_r
from bayesreg._data.readers.reading import Reading, ReadOptions
from bayesreg._data.readers.table import RawTable


def without_codes(frame: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    """Return a typed table with the cells that ``missing`` lists left empty."""
    if not options.missing:
        return frame
    # No float32 equals -99.9, even after it has been copied into a float64.
    numbers = listed_numbers(options.missing, options.decimal or ".")
    with np.errstate(over="ignore"):
        singles = [float(np.float32(n)) for n in numbers if not n.is_integer() or abs(n) > 1e15]
        codes = [*options.missing, *numbers, *singles, *(Decimal(str(n)) for n in numbers)]
        absent = frame.isin(codes)
        for name, kind in frame.dtypes.items():
            if kind in (np.float16, np.float32):  # which round large whole numbers too
                stored = np.array(numbers).astype(kind)
                absent[name] = np.isin(frame[name], stored[np.isfinite(stored)])
    return frame.mask(absent)


@dataclass(frozen=True)
class Labelled:
    """A file that keeps codes and their labels apart. ``kind`` is pyreadstat's name, or r."""

    path: Path
    kind: str
    options: ReadOptions
    purpose: Purpose

    def _read(self) -> tuple[pd.DataFrame, Mapping[str, dict[Any, str]], dict[str, str]]:
        """Return the codes, their labels by column, and the columns' own labels."""
        if self.kind == "r":
            return *read_r(self.path, self.options), {}
        import pyreadstat

        encoding = {"encoding": self.options.encoding} if self.kind != "por" else {}
        with self.path.open("rb") as stream:
            frame, about = getattr(pyreadstat, f"read_{self.kind}")(stream, **encoding)
        singles = [name for name, kind in about.readstat_variable_types.items() if kind == "float"]
        frame = frame.infer_objects().astype(dict.fromkeys(singles, "float32"))
        named = {
            n: text for n, text in about.column_names_to_labels.items() if (text or "").strip()
        }
        return frame, about.variable_value_labels, named

    def tables(self, rows: int | None, text: Collection[str]) -> Iterator[RawTable]:
        """Yield tables of up to ``rows`` rows."""
        frame, value_labels, column_labels = self._read()
        frame, labelled = without_codes(frame, self.options), {}
        # New rows may hold only labelled codes of a column that the fit took as a number.
        numbers = self.purpose.spelled(list(frame)).numbers
        for name, labels in value_labels.items():
            column = frame[name]
            column = column.mask(
                column.map(labels).isin(self.options.missing or ()) | (column == "")
            )
            codes = sorted(column.dropna().unique().tolist())
            if name in text or (codes and name not in numbers and labels.keys() >= set(codes)):
                column = column.map(levels := _levels(codes, labels))
                column = column.astype(pd.CategoricalDtype(list(levels.values()), ordered=True))
            elif column.dtype.kind in "fiu":
                labelled[name] = {code: labels[code] for code in codes if code in labels}
            frame[name] = column
        reading = Reading(self.options, ReadOptions(labels=column_labels), labelled)
        count = len(frame) or 1  # a file without rows still gives a table
        for some in blocks(count, 1, rows or count):
            yield RawTable(frame.iloc[some], True, reading=reading)


def _levels(codes: list[Any], labels: dict[Any, str]) -> dict[Any, str]:
    """Name each code by its label. Codes that share a label stay apart."""
    uses, levels = Counter(labels.values()), {}
    for code in codes:
        label, plain = labels.get(code, ""), str(code).removesuffix(".0")
        levels[code] = (f"{label} ({plain})" if uses[label] > 1 else label.strip()) or plain
    return levels


@dataclass(frozen=True)
class Parquet:
    """One Parquet file. ``keys`` are the columns that its folders' names give, as in year=2024."""

    path: Path
    options: ReadOptions
    start: int = 0
    keys: dict[str, Any] = field(default_factory=dict)

    def shape(self) -> tuple[int, int]:
        """Return the numbers of rows and columns."""
        metadata = pyarrow.parquet.read_metadata(self.path)
        return metadata.num_rows, metadata.num_columns

    def tables(self, rows: int | None, text: Collection[str]) -> Iterator[RawTable]:
        """Yield tables of up to ``rows`` rows."""
        with pyarrow.parquet.ParquetFile(self.path, buffer_size=1 << 16, pre_buffer=False) as file:
            schema = file.schema_arrow
            unnamed = re.compile(r"__(index_level_\d+|null_dask_index)__")
            wanted = [name for name in schema.names if not unnamed.fullmatch(name)]
            if rows and file.metadata.num_rows:
                batches = file.iter_batches(rows, columns=wanted)
            else:  # a batch for each list of categories, as when streaming
                batches = (whole := file.read(wanted)).to_batches() or [whole]
            index = (schema.pandas_metadata or {}).get("index_columns", ())
            start, aside = self.start, tuple(name for name in wanted if name in index)
            for block in batches:
                frame = block.to_pandas(ignore_metadata=True)
                for name, value in self.keys.items():
                    frame[name] = str(value) if name in text and type(value) is float else value
                frame.index = pd.RangeIndex(start, start := start + len(frame))
                frame = without_codes(frame, self.options)
                yield RawTable(frame, True, aside=aside, reading=Reading(self.options))


def parquet_files(folder: Path, options: ReadOptions) -> list[Parquet]:
    """Return the Parquet files in and below a folder, with part 2 before part 10."""
    import pyarrow.dataset

    paths = [
        str(path)
        for path in folder.rglob("*")
        if path.suffix.lower() in (".parquet", ".parq", ".pq")
        and path.is_file()
        and not any(part.startswith(("_", ".")) for part in path.relative_to(folder).parts)
    ]
    if not paths:
        raise BayesregError("it is a folder with no Parquet files. Name a file.")
    paths.sort(key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path))
    dataset = pyarrow.dataset.dataset(paths, partitioning="hive", partition_base_dir=str(folder))
    parts = list(dataset.get_fragments())
    keys = [pyarrow.dataset.get_partition_keys(part.partition_expression) for part in parts]
    # Arrow takes only small whole numbers for numbers.
    text = {n for own in keys for n, v in own.items() if v and not listed_numbers([str(v)])}
    files, start = [], 0
    for part, own in zip(parts, keys, strict=True):
        own |= {n: float(v) for n, v in own.items() if v and isinstance(v, str) and n not in text}
        files.append(Parquet(Path(part.path), options, start, dict(sorted(own.items()))))
        start += files[-1].shape()[0]
    return files
