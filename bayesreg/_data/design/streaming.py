"""Passes over rows that are never all in memory: here, or on a Dask cluster."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched
from typing import Any

import numpy as np

from bayesreg._core.cluster import active_client, announce_wait, connected
from bayesreg._core.errors import BayesregError, import_extra
from bayesreg._core.progress import progress
from bayesreg._data.design.encoder import Encoder
from bayesreg._data.design.reduction import CHUNK_VALUES, Reduction, Survey
from bayesreg._data.design.summary import Fingerprint, chain
from bayesreg._data.readers.memory import library, table_of
from bayesreg._data.readers.opening import Files
from bayesreg._data.readers.purpose import Purpose
from bayesreg._data.readers.reading import ReadOptions
from bayesreg._data.readers.source import Data, options_of
from bayesreg._data.readers.table import RawTable
from bayesreg._data.readers.totals import (
    Screened,
    Sums,
    late_totals,
    sums_of_part,
    with_ends,
)
from bayesreg._data.readers.typed import Parquet
from bayesreg._data.tables.formulas import Formulas
from bayesreg._data.tables.loading import (
    as_source,
    earlier_reading,
    load,
    opened,
    read_whole,
    settled,
    with_options,
)
from bayesreg._data.tables.missing_codes import Extremes
from bayesreg._data.tables.schema import Schema, Tally

_FAN_IN = 8
_FEWEST_ROWS = 100


@dataclass(frozen=True)
class _Reader:
    """Reads one of ``count`` parts, ``rows`` rows at a time."""

    rows: int
    options: ReadOptions
    count: int

    def tables(self, part: Any, text: Collection[str]) -> Iterator[RawTable]:
        if isinstance(part, Files | Screened):
            return part.tables(self.rows, text)
        return iter([table_of(part, self.options)])


def _survey(schema: Schema, reader: _Reader, part: Any, number: int) -> Survey:
    survey = Survey(Tally(), {})
    for table in reader.tables(part, schema.text_columns):
        survey = survey.merge(Survey.of(schema, *schema.training_rows(table)), schema)
    return survey


def _merge_surveys(schema: Schema, first: Survey, *rest: Survey) -> Survey:
    for other in rest:
        first = first.merge(other, schema)
    return first


@dataclass(frozen=True)
class _Passed:
    """What is kept of some parts: their reduction, digests, and what shows codes and totals."""

    reduction: Reduction
    digests: list[str]
    extremes: Extremes
    sums: Sums


def _reduce(encoder: Encoder, reader: _Reader, seed: int, part: Any, number: int) -> _Passed:
    rng, schema = np.random.default_rng([seed, number]), encoder.schema
    total, fingerprint, extremes, sums = Reduction(Tally()), Fingerprint(), Extremes(), Sums()
    for table, first, last in with_ends(reader.tables(part, schema.text_columns)):
        # A cluster's parts cannot see each other, so their totals can be refused but not left out.
        if not isinstance(part, Screened) and reader.options.totals != "keep":
            sums += sums_of_part(table, first and not number, last and number == reader.count - 1)
        columns, tally = schema.training_rows(table)
        fingerprint.update(columns)
        extremes += Extremes.of(schema, columns)
        total = total.merge(Reduction.of(encoder, columns, tally, rng), encoder)
    return _Passed(total, [str(fingerprint)], extremes, sums)


def _merge_passes(encoder: Encoder, first: _Passed, *rest: _Passed) -> _Passed:
    for other in rest:
        first = _Passed(
            first.reduction.merge(other.reduction, encoder),
            first.digests + other.digests,
            first.extremes + other.extremes,
            first.sums + other.sums,
        )
    return first


@dataclass(frozen=True)
class Stream:
    """Parts of a table: files, or a Dask frame's partitions. ``rows`` is the size of a chunk."""

    parts: Sequence[Any]
    rows: int
    options: ReadOptions
    wanted: Purpose | Formulas
    on_dask: bool = False
    scheduler: Any = None

    @property
    def _reader(self) -> _Reader:
        return _Reader(self.rows, self.options, len(self.parts))

    def head(self) -> RawTable:
        """Return the first rows, from which the kinds of the columns are decided."""
        if not isinstance(self.parts[0], Files | Screened):
            announce_wait(active_client())
        for part in self.parts:
            if isinstance(part, Files | Screened):
                tables = part.tables(max(CHUNK_VALUES // part.width, _FEWEST_ROWS))
            else:
                tables = iter([table_of(part.head(100_000).compute(), self.options)])
            for table in tables:
                if len(table.frame):
                    return settled(table, self.wanted)
        raise BayesregError("The data has no rows.")

    def learn(self, schema: Schema, head: RawTable) -> Encoder:
        """Return the encoder of all the rows, with a pass over them if it needs one."""
        first, tally = schema.training_rows(head)
        if len(first) and not Survey.needs_all_rows(schema):
            return Survey.of(schema, first, tally).encoder(schema, first)
        survey = self._fold(
            "Finding levels and transforms",
            partial(_survey, schema, self._reader),
            partial(_merge_surveys, schema),
        )
        return survey.encoder(schema, first)

    def reduce(self, encoder: Encoder, seed: int = 0) -> tuple[Reduction, str]:
        """Return the reduction of all the rows, and their fingerprint."""
        passed = self._fold(
            "Reading rows",
            partial(_reduce, encoder, self._reader, seed),
            partial(_merge_passes, encoder),
        )
        if (verdict := passed.sums.verdict("drop")).marks:
            raise late_totals(verdict)
        passed.extremes.check(encoder.schema, self.options)
        digests = passed.digests
        return passed.reduction, digests[0] if len(digests) == 1 else chain(digests)

    def _fold[T](self, task: str, work: Callable[[Any, int], T], merge: Callable[..., T]) -> T:
        with progress(task):
            if not self.on_dask:
                return work(self.parts[0], 0)
            delayed = import_extra("dask", "dask").delayed
            parts = [delayed(p, traverse=False) if isinstance(p, Files) else p for p in self.parts]
            # The shape of the tree is fixed, so the result does not depend on the workers.
            layer = [delayed(work)(part, number) for number, part in enumerate(parts)]
            while len(layer) > 1:
                layer = [delayed(merge)(*some) for some in batched(layer, _FAN_IN)]
            with connected(self.scheduler) as client:
                return layer[0].compute(scheduler=client)


def open_data(data: Data, wanted: Purpose | Formulas, *, whole: bool = False) -> Stream | RawTable:
    """Return a stream if the data is large or asks for one, and otherwise the whole table."""
    source, table = as_source(data), with_options(data).path
    options = options_of(with_options(data), earlier_reading(wanted))
    if not whole and library(table) == "dask" and hasattr(table, "columns"):
        return Stream(table.to_delayed(), 0, options, wanted, on_dask=True)
    if whole or source is None:
        return load(data, wanted, fitted=True)
    files = opened(source, wanted)
    rows = source.chunk_rows or max(CHUNK_VALUES // max(files.width, 1), _FEWEST_ROWS)
    scheduler = source.scheduler
    if scheduler is None and os.path.isdir(source.path):
        scheduler = active_client()
    if scheduler is None:
        if not (source.chunk_rows or files.large):
            return read_whole(files, wanted, fitted=True)
        part = files if options.totals == "keep" else Screened(files, options.totals)
        return Stream([part], rows, options, wanted)
    if not isinstance(files.readers[0], Parquet):
        raise BayesregError(
            "A scheduler reduces Parquet files only. Leave it out to stream this file here, or "
            "pass a Dask DataFrame."
        )
    each = [replace(files, readers=[reader]) for reader in files.readers]
    return Stream(each, rows, options, wanted, on_dask=True, scheduler=scheduler)
