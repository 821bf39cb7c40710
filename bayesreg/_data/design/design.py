"""Encoded data: all that a fit needs."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError, warn
from bayesreg._core.factor import Factor
from bayesreg._data.design import state
from bayesreg._data.design.cells import Empty, empty_in_both
from bayesreg._data.design.encoder import FIXED_TRANSFORMS, Encoder
from bayesreg._data.design.reduction import Reduction, Sample, draw, factorise
from bayesreg._data.design.rows import Rows
from bayesreg._data.design.streaming import Stream, open_data
from bayesreg._data.design.summary import DataSummary, Fingerprint, chain, dropped_rows
from bayesreg._data.formula.expressions import Functions
from bayesreg._data.readers.source import Data
from bayesreg._data.readers.table import REMOVED, RawTable
from bayesreg._data.tables.columns import Columns
from bayesreg._data.tables.excerpt import Excerpt
from bayesreg._data.tables.loading import as_source
from bayesreg._data.tables.missing_codes import refuse_codes, refuse_new_codes
from bayesreg._data.tables.schema import Tally
from bayesreg._data.tables.spellings import found_levels, refuse_stray_spellings
from bayesreg._display.cautions import Caution
from bayesreg._display.wording import counted, listing

__all__ = ["DataSummary", "Design", "Encoder", "Rows"]

STREAMED = "The rows were streamed, and only a random sample of them is kept."


@dataclass(frozen=True, eq=False, repr=False)
class Design:
    """Encoded data: the encoder, the triangular factor and, where they were kept, the rows."""

    encoder: Encoder
    summary: DataSummary
    _factor: Factor | None
    _columns: Columns | None = None
    _sample: Sample | None = None
    excerpt: Excerpt | None = None

    @cached_property
    def factor(self) -> Factor:
        """The factor of the design matrix and of the response less its offset."""
        if self._factor is None:
            family = self.encoder.schema.family
            kind = f"A {family.title} response" if family else "A response of class labels"
            raise BayesregError(f"{kind} has no least-squares fit, which this needs.")
        return replace(self._factor, rounding=self.encoder.rounding)

    @property
    def cautions(self) -> list[Caution]:
        """The reasons for care about the data. A reader gives its doubts among the notes."""
        doubts = [note for note in self.summary.notes if isinstance(note, Caution)]
        if self.can_sample:
            doubts += self.encoder.extrapolations(self.at_hand())
        return [*dropped_rows(self.summary), *doubts]

    @property
    def has_rows(self) -> bool:
        """Whether every row is at hand."""
        return self._columns is not None

    @property
    def can_sample(self) -> bool:
        """Whether ``sample_rows`` has any rows to give."""
        return self.has_rows or self._sample is not None

    def kept(self) -> Columns:
        """Return the used columns of every row, or say why they are gone."""
        if self._columns is not None:
            return self._columns
        if self._sample is not None:
            raise BayesregError(
                "This needs every row, but the data was streamed and the rows were not kept. "
                "Fit a table that is in memory, such as a subset or Source(path).read()."
            )
        raise BayesregError(
            "This needs the training rows, but the result was saved without them. "
            "Fit it again from the data."
        )

    @cached_property
    def rows(self) -> Rows:
        """The encoded rows."""
        return self.encoder.rows(self.kept())

    @property
    def frame(self) -> pd.DataFrame:
        """The used rows and columns before any transform, from which a fold can be rebuilt."""
        return self._as_frame(self.kept())

    def _as_frame(self, columns: Columns) -> pd.DataFrame:
        computed = self.encoder.schema.computed.expressions
        frame = columns.select([name for name in columns.values if name not in computed]).to_frame()
        mentioned = self.encoder.schema.model.mentioned
        mentioned = tuple(self.encoder.schema.timeline.sources(mentioned))
        if removed := [name for name in mentioned if name not in columns.values]:
            frame.attrs[REMOVED] = removed
        return frame

    def at_hand(self) -> Columns:
        """Return every row or, if they were streamed, the random sample of them."""
        return self.kept() if self._sample is None else self._sample.columns

    def _subset(self, limit: int, seed: int) -> Columns:
        columns = self.at_hand()
        if len(columns) <= limit and self.encoder.frequencies is None:
            return columns
        return draw(self.encoder, columns, limit, np.random.default_rng(seed))

    def sample_rows(self, limit: int, seed: int) -> Rows:
        """Return a row for each observation, or for a random ``limit`` of them, in order."""
        columns = self._subset(limit, seed)
        if columns is self._columns:
            return self.rows
        return replace(self.encoder.rows(columns), frequencies=None)

    def sample_frame(self, limit: int, seed: int) -> pd.DataFrame:
        """Return the rows of ``sample_rows`` as ``frame`` would hold them."""
        return self._as_frame(self._subset(limit, seed))

    def sampled(self, limit: int, seed: int) -> "Design":
        """Return the design of the observations of ``sample_rows``, or else of whole groups."""
        if (dependence := self.encoder.dependence) is not None:
            order = dependence.order(self.rows.places, np.random.default_rng(seed))
            count = np.searchsorted(self.rows.counts[order].cumsum(), limit, side="right")
            return self.rebuilt(np.sort(order[: max(count, 1)]))
        kept = self._subset(limit, seed)
        summary = replace(self.summary, n=len(kept), n_rows=len(kept))
        factor = self._factor and factorise(self.encoder, self.encoder.rows(kept))
        return Design(self.encoder, summary, factor, kept)

    def with_factor(self, factor: Factor, rows: bool = True) -> "Design":
        """Return the design with another factor and, unless ``rows`` is false, the same rows."""
        return Design(self.encoder, self.summary, factor, self._columns if rows else None)

    def select(self, columns: Ints) -> "Design":
        """Return the submodel with some of the columns, in ascending order, on the same rows."""
        return self.recoded(self.encoder.select(columns))

    def recoded(self, encoder: Encoder) -> "Design":
        """Return the same rows under another encoder. Only columns that are new need the rows."""
        columns = self.positions(encoder)
        if self._factor is None:
            return self._with(encoder, None)
        if columns is None:
            return self._with(encoder, factorise(encoder, encoder.rows(self.kept())))
        return self._with(encoder, self._factor.select(columns))

    def positions(self, encoder: Encoder) -> Ints | None:
        """Return where this design has another encoder's columns, or None if it lacks any."""
        place = {name: j for j, name in enumerate(self.encoder.names)}
        if not place.keys() >= set(encoder.names):
            return None
        return np.array([place[name] for name in encoder.names], np.intp)

    def _with(self, encoder: Encoder, factor: Factor | None) -> "Design":
        stale = self.encoder.notes
        notes = (*(note for note in self.summary.notes if note not in stale), *encoder.notes)
        summary = replace(self.summary, factors=encoder.factors, notes=notes)
        return replace(self, encoder=encoder, summary=summary, _factor=factor)

    def lacking(self, empty: Empty) -> "Design":
        """Return the design without the columns that these empty cells make redundant."""
        return self.recoded(self.encoder.scoped(empty=empty)) if empty else self

    def _completed(self) -> "Design":
        """Return the design with those columns back, since more rows may fill the cells."""
        encoder, factor = self.encoder, self._factor
        if not encoder.scope.empty:
            return self
        if factor is not None and encoder.dropped:
            factor = factor.transformed(encoder.gaps.completion(encoder.kept))
        return self._with(encoder.scoped(empty={}), factor)

    def rebuilt(self, positions: Ints | Bools, frequencies: Floats | None = None) -> "Design":
        """Return the design of some of the rows: the same columns, with transforms relearned.

        Positions may repeat. In a design with frequencies, ``frequencies`` replaces the rows' own.
        """
        columns = self.kept().take(positions)
        if frequencies is not None and (name := self.encoder.frequencies) is not None:
            counts = np.array(frequencies, dtype=float)
            columns = replace(columns, values={**columns.values, name: counts}).take(counts > 0)
        if not len(columns):
            raise BayesregError("A fold has no rows to fit. Use fewer folds.")
        encoder = self.encoder.relearned(columns)
        rows = encoder.rows(columns)
        summary = replace(
            self.summary,
            n=len(rows) if rows.frequencies is None else int(rows.frequencies.sum()),
            n_rows=len(rows),
            fingerprint=str(Fingerprint().update(columns)),
        )
        return Design(encoder, summary, self._factor and factorise(encoder, rows), columns)

    def row_labels(self, index: pd.Index) -> pd.Index:
        """Return rows as their owner would look for them: in a file, counting data rows from 1."""
        return index + 1 if self.summary.source and index.dtype.kind == "i" else index

    def encoded(self, encoder: Encoder, positions: Ints | Bools) -> Rows:
        """Return some of the rows as a fold's encoder sees them."""
        return encoder.rows(self.kept().take(positions))

    @property
    def typical_weight(self) -> float:
        """The geometric mean: it follows the weights' unit, and a few huge ones hardly move it."""
        if self._factor is None:
            return float(np.exp(np.average(np.log(self.rows.precision), weights=self.rows.counts)))
        return float(np.exp(self._factor.log_weight / self._factor.n))

    def encode(
        self,
        new: Data,
        *,
        response: bool = False,
        packed: bool = False,
        weighted: bool = True,
        placed: bool = True,
    ) -> Rows:
        """Encode new rows. If ``weighted`` but without weights, they get a typical fitted row's."""
        schema = self.encoder.schema
        table = schema.load_new(new, scored=response)
        if self.can_sample and (response or table.from_file):
            refuse_new_codes(schema, self.at_hand(), table)
        rows = self.encoder.encode_table(
            table, response=response, packed=packed, weighted=weighted, placed=placed
        )
        if not weighted or self.encoder.weights is None or rows.weights is not None:
            return rows
        typical = self.typical_weight
        sources = self.encoder.schema.computed.sources([self.encoder.weights])
        warn(
            f"The new data has no column {listing(map(repr, sources), last='or')}, so each new row "
            f"gets the typical fitted weight, {typical:.3g}. Add the column if new observations "
            "are more or less precise than that."
        )
        return replace(rows, weights=np.full(len(rows), typical))

    def extended(self, data: Data) -> "Design":
        """Return the design of these rows and more."""
        grown, empty = self._completed()._extended(data)
        grown = grown.lacking(empty_in_both(self.encoder.scope.empty, empty))
        files = (*self.summary.inputs, *files_of(data))
        return replace(grown, summary=replace(grown.summary, _files=files))

    def _extended(self, data: Data) -> tuple["Design", Empty]:
        """Return the design of all the rows, and the cells that the new ones leave empty."""
        encoder, old = self.encoder, self.summary
        if encoder.learned:
            raise BayesregError(
                f"Cannot add rows: {listing(encoder.learned)} learned from the first rows, and "
                f"would be different on all of them. Fit all the rows together. {FIXED_TRANSFORMS}"
            )
        opened = open_data(data, encoder.schema.purpose, whole=not encoder.schema.streams)
        if isinstance(opened, Stream):
            added, digest = opened.reduce(encoder, seed=old.n_rows)
        else:
            columns, tally = encoder.schema.training_rows(opened)
            if self._columns is not None:
                return self._with_rows(self._columns, columns, tally, opened)
            refuse_codes(encoder.schema, columns, opened.reading.given)
            added = Reduction.of(encoder, columns, tally, np.random.default_rng([old.n_rows, 0]))
            digest = str(Fingerprint().update(columns))
        added.tally.check()
        sample = self._sample
        if self._columns is not None:
            sample = Sample.of(encoder, self._columns, np.random.default_rng([0, 0]))
        both = Reduction(Tally(), self._factor, sample).merge(added, encoder)
        summary = self._grown(added.tally, chain([old.fingerprint, digest]))
        if both.sample is not None:
            summary = replace(summary, notes=tuple(dict.fromkeys([*summary.notes, STREAMED])))
        grown = Design(encoder, summary, both.factor, None, both.sample, self.excerpt)
        return grown if isinstance(opened, Stream) else grown._after(opened), added.empty

    def _after(self, table: RawTable) -> "Design":
        """Return the design whose series continue from the end of a table."""
        old = self.encoder
        if not old.schema.timeline.clocks:
            return self
        return replace(self, encoder=old.with_schema(old.schema.after(table)))

    def _with_rows(
        self, kept: Columns, columns: Columns, tally: Tally, table: RawTable
    ) -> tuple["Design", Empty]:
        """Return what `_extended` does, for a design that has its rows."""
        added = Excerpt.of(self.encoder.schema, table, columns)
        encoder = self._after(table).encoder
        timeline, released = encoder.schema.timeline.released()
        if released is not None:
            encoder = encoder.with_schema(replace(encoder.schema, timeline=timeline))
            earlier, theirs = encoder.schema.training_rows(released)
            columns = Columns.join([columns, earlier])
            tally += replace(theirs, dropped=theirs.dropped - len(released.frame))
        if not (timeline.lags and tally.dropped):  # or else they may give later rows their lags
            tally.check()
        rows, factor = encoder.rows(columns), self._factor
        if factor is not None and len(rows):
            factor = factor.merge(factorise(encoder, rows))
        joined = Columns.join([kept, columns])
        refuse_codes(encoder.schema, joined, table.reading.given)
        refuse_stray_spellings(found_levels(joined), but=found_levels(kept))
        if not joined.index.is_unique:
            joined = replace(joined, index=pd.RangeIndex(len(joined)))
        summary = self._grown(tally, str(Fingerprint().update(joined)))
        excerpt = self.excerpt and self.excerpt.followed_by(added)
        grown = replace(self, summary=summary, _columns=joined, excerpt=excerpt)
        return grown._with(encoder.placing(joined), factor), encoder.empty_cells(
            columns if len(rows) else kept
        )

    def _grown(self, tally: Tally, fingerprint: str) -> DataSummary:
        old = self.summary
        return replace(
            old,
            n=old.n + tally.observations,
            n_rows=old.n_rows + tally.rows,
            n_dropped=old.n_dropped + tally.dropped,
            notes=tuple(dict.fromkeys([*old.notes, *tally_notes(tally)])),
            source=None,
            fingerprint=fingerprint,
            _missing=old.missing + tally.missing,
        )

    def to_state(self, rows: bool) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return strict JSON and float arrays. With ``rows``, they include the rows or sample."""
        columns, sample = (self._columns, self._sample) if rows else (None, None)
        return state.write(self.encoder, self.summary, self._factor, columns, sample)

    @classmethod
    def from_state(
        cls, meta: Any, arrays: Mapping[str, np.ndarray], functions: Functions | None = None
    ) -> Self:
        """Rebuild a design from ``to_state``, trusting none of it."""
        return cls(*state.read(meta, arrays, check_functions(functions)))


def files_of(data: Data) -> tuple[str, ...]:
    """Return the path of the data, if it is a file."""
    source = as_source(data)
    return (os.path.abspath(os.path.expanduser(source.path)),) if source else ()


def check_functions(functions: object) -> Functions:
    """Return the user's own functions for formulas, or refuse them."""
    if functions is None:
        return {}
    if not isinstance(functions, Mapping) or not all(
        isinstance(name, str) and callable(function) for name, function in functions.items()
    ):
        raise BayesregError("functions must map names to functions, as in {'logit': logit}.")
    return functions


def tally_notes(tally: Tally) -> list[str]:
    """Return the notes on the rows that were left out."""
    notes = [f"Values were missing in {listing(sorted(tally.gaps))}."] if tally.gaps else []
    if tally.unobserved:
        notes.append(f"Left out {counted(tally.unobserved, 'row')} with a frequency of zero.")
    return [*notes, *tally.notes]
