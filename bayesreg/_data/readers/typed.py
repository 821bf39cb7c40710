"""Parquet and Stata files, whose columns already have types."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.dataset
import pyarrow.parquet

from bayesreg._core.errors import BayesregError
from bayesreg._data.readers.cells import listed_numbers
from bayesreg._data.readers.options import ReadOptions
from bayesreg._data.reading import Reading
from bayesreg._data.table import RawTable


def _table(
    frame: pd.DataFrame, start: int, options: ReadOptions, aside: tuple[str, ...] = ()
) -> RawTable:
    frame.index = pd.RangeIndex(start, start + len(frame))
    if options.missing:
        frame = frame.mask(frame.isin([*options.missing, *listed_numbers(options.missing)]))
    return RawTable(frame, from_file=True, aside=aside, reading=Reading(options))


@dataclass(frozen=True)
class Stata:
    """A .dta file. A column with value labels is a factor."""

    path: Path
    options: ReadOptions

    def tables(
        self, rows: int | None, text: Collection[str], *, keep_empty: bool = False
    ) -> Iterator[RawTable]:
        """Yield tables of up to ``rows`` rows."""
        frame = pd.read_stata(self.path, compression=None)
        step = rows or len(frame) or 1
        for start in range(0, len(frame) or 1, step):
            yield _table(frame.iloc[start : start + step], start, self.options)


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

    def tables(
        self, rows: int | None, text: Collection[str], *, keep_empty: bool = False
    ) -> Iterator[RawTable]:
        """Yield tables of up to ``rows`` rows."""
        with pyarrow.parquet.ParquetFile(self.path, buffer_size=1 << 16, pre_buffer=False) as file:
            names = file.schema_arrow.names
            wanted = [
                n for n in names if not re.fullmatch(r"__(index_level_\d+|null_dask_index)__", n)
            ]
            whole = rows is None or not file.metadata.num_rows
            blocks = [file.read(wanted)] if whole else file.iter_batches(rows, columns=wanted)
            index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", ())
            start, aside = self.start, tuple(name for name in wanted if name in index)
            for block in blocks:
                frame = block.to_pandas(ignore_metadata=True)
                for name, value in self.keys.items():
                    frame[name] = value
                yield _table(frame, start, self.options, aside)
                start += len(frame)


def parquet_files(folder: Path, options: ReadOptions) -> list[Parquet]:
    """Return the Parquet files in and below a folder, with part 2 before part 10."""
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
    files, start = [], 0
    for fragment in dataset.get_fragments():
        keys = pyarrow.dataset.get_partition_keys(fragment.partition_expression)
        files.append(Parquet(Path(fragment.path), options, start, dict(sorted(keys.items()))))
        start += files[-1].shape()[0]
    return files
