"""Passes over rows that are never all in memory: here, or on a Dask cluster."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bayesreg._core.errors import BayesregError, import_extra
from bayesreg._core.progress import progress
from bayesreg._data.cluster import active_client, announce_wait, connected
from bayesreg._data.encoder import Encoder
from bayesreg._data.frames import as_source, library, load
from bayesreg._data.readers.opening import Files
from bayesreg._data.readers.typed import Parquet
from bayesreg._data.reduction import CHUNK_VALUES, Reduction, Survey
from bayesreg._data.schema import Schema, Tally
from bayesreg._data.source import Data, open_source
from bayesreg._data.summary import Fingerprint, chain
from bayesreg._data.table import RawTable

_FAN_IN = 8


def _tables(part: Any, rows: int, text: Collection[str]) -> Iterator[RawTable]:
    return part.tables(rows, text) if isinstance(part, Files) else iter([load(part)])


def _survey(schema: Schema, rows: int, part: Any, number: int) -> Survey:
    survey = Survey(Tally(), {})
    for table in _tables(part, rows, schema.text_columns):
        survey = survey.merge(Survey.of(schema, *schema.training_rows(table)), schema)
    return survey


def _merge_surveys(schema: Schema, first: Survey, *rest: Survey) -> Survey:
    for other in rest:
        first = first.merge(other, schema)
    return first


_Digested = tuple[Reduction, list[str]]


def _reduce(encoder: Encoder, rows: int, seed: int, part: Any, number: int) -> _Digested:
    rng = np.random.default_rng([seed, number])
    total, fingerprint = Reduction(Tally()), Fingerprint()
    for table in _tables(part, rows, encoder.schema.text_columns):
        columns, tally = encoder.schema.training_rows(table)
        fingerprint.update(columns)
        total = total.merge(Reduction.of(encoder, columns, tally, rng), encoder)
    return total, [str(fingerprint)]


def _merge_reductions(encoder: Encoder, first: _Digested, *rest: _Digested) -> _Digested:
    for reduction, digests in rest:
        first = first[0].merge(reduction, encoder), first[1] + digests
    return first


@dataclass(frozen=True)
class Stream:
    """Parts of a table: files, or a Dask frame's partitions. ``rows`` is the size of a chunk."""

    parts: Sequence[Any]
    rows: int
    on_dask: bool = False
    scheduler: Any = None

    def head(self) -> RawTable:
        """Return the first rows, from which the kinds of the columns are decided."""
        if not isinstance(self.parts[0], Files):
            announce_wait(active_client())
        for part in self.parts:
            if isinstance(part, Files):
                tables = part.tables(max(CHUNK_VALUES // part.width, 100))
            else:
                tables = iter([load(part.head(100_000).compute())])
            for table in tables:
                if len(table.frame):
                    return table
        raise BayesregError("The data has no rows.")

    def learn(self, schema: Schema, head: RawTable) -> Encoder:
        """Return the encoder of all the rows, with a pass over them if it needs one."""
        first, tally = schema.training_rows(head)
        if len(first) and not Survey.needs_all_rows(schema):
            return Survey.of(schema, first, tally).encoder(schema, first)
        survey = self._fold(
            "Finding levels and transforms",
            partial(_survey, schema, self.rows),
            partial(_merge_surveys, schema),
        )
        return survey.encoder(schema, first)

    def reduce(self, encoder: Encoder, seed: int = 0) -> tuple[Reduction, str]:
        """Return the reduction of all the rows, and their fingerprint."""
        reduction, digests = self._fold(
            "Reading rows",
            partial(_reduce, encoder, self.rows, seed),
            partial(_merge_reductions, encoder),
        )
        return reduction, digests[0] if len(digests) == 1 else chain(digests)

    def _fold[T](self, task: str, work: Callable[[Any, int], T], merge: Callable[..., T]) -> T:
        with progress(task):
            if not self.on_dask:
                return work(self.parts[0], 0)
            delayed = import_extra("dask", "dask").delayed
            parts = [delayed(p, traverse=False) if isinstance(p, Files) else p for p in self.parts]
            # The shape of the tree is fixed, so the result does not depend on the workers.
            layer = [delayed(work)(part, number) for number, part in enumerate(parts)]
            while len(layer) > 1:
                groups = range(0, len(layer), _FAN_IN)
                layer = [delayed(merge)(*layer[j : j + _FAN_IN]) for j in groups]
            with connected(self.scheduler) as client:
                return layer[0].compute(scheduler=client)


def open_data(data: Data, text: Collection[str] = (), *, whole: bool = False) -> Stream | RawTable:
    """Return a stream if the data is large or asks for one, and otherwise the whole table."""
    source = as_source(data)
    if source is None:
        if not whole and library(data) == "dask" and hasattr(data, "columns"):
            return Stream(data.to_delayed(), 0, on_dask=True)
        return load(data)
    files = open_source(source)
    if whole:
        return files.read(text)
    rows = source.chunk_rows or max(CHUNK_VALUES // max(files.width, 1), 100)
    scheduler = source.scheduler
    if scheduler is None and os.path.isdir(source.path):
        scheduler = active_client()
    if scheduler is None:
        return Stream([files], rows) if source.chunk_rows or files.large else files.read(text)
    if not isinstance(files.readers[0], Parquet):
        raise BayesregError(
            "A scheduler reduces Parquet files only. Leave it out to stream this file here, or "
            "pass a Dask DataFrame."
        )
    each = [replace(files, readers=[reader]) for reader in files.readers]
    return Stream(each, rows, on_dask=True, scheduler=scheduler)
