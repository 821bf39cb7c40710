"""Encoded data: all that a fit needs."""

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
from bayesreg._data.design.cells import Empty
from bayesreg._data.design.encoder import Encoder
from bayesreg._data.design.learning import relearned
from bayesreg._data.design.new_rows import encode_table
from bayesreg._data.design.notes import column_notes, extrapolations
from bayesreg._data.design.reduction import Sample, draw, factorise
from bayesreg._data.design.rows import Rows
from bayesreg._data.design.summary import DataSummary, Fingerprint, dropped_rows
from bayesreg._data.formula.expressions import Functions
from bayesreg._data.formula.parsing import check_functions
from bayesreg._data.readers.source import Data
from bayesreg._data.readers.table import REMOVED
from bayesreg._data.tables.columns import Columns
from bayesreg._data.tables.excerpt import Excerpt
from bayesreg._data.tables.missing_codes import refuse_new_codes
from bayesreg._display.cautions import Caution
from bayesreg._display.wording import listing

__all__ = ["DataSummary", "Design", "Encoder", "Rows"]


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
            doubts += extrapolations(self.encoder, self.at_hand())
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
            return self.with_encoder(encoder, None)
        if columns is None:
            return self.with_encoder(encoder, factorise(encoder, encoder.rows(self.kept())))
        return self.with_encoder(encoder, self._factor.select(columns))

    def positions(self, encoder: Encoder) -> Ints | None:
        """Return where this design has another encoder's columns, or None if it lacks any."""
        place = {name: j for j, name in enumerate(self.encoder.names)}
        if not place.keys() >= set(encoder.names):
            return None
        return np.array([place[name] for name in encoder.names], np.intp)

    def with_encoder(self, encoder: Encoder, factor: Factor | None) -> "Design":
        """Return the same rows under another encoder, given their factor under that."""
        stale = column_notes(self.encoder)
        notes = (
            *(note for note in self.summary.notes if note not in stale),
            *column_notes(encoder),
        )
        summary = replace(self.summary, factors=encoder.factors, notes=notes)
        return replace(self, encoder=encoder, summary=summary, _factor=factor)

    def lacking(self, empty: Empty) -> "Design":
        """Return the design without the columns that these empty cells make redundant."""
        return self.recoded(self.encoder.scoped(empty=empty)) if empty else self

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
        encoder = relearned(self.encoder, columns)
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
        """Encode new rows, one for each row given.

        A row that is incomplete, or in an empty cell, is NaN, with a warning. ``packed`` is as in
        `Encoder.rows`. If ``weighted``, rows without weights get a typical fitted row's. Unless
        ``placed``, the rows belong to no group or series, and need no controls.
        """
        schema = self.encoder.schema
        table = schema.load_new(new, scored=response)
        if self.can_sample and (response or table.from_file):
            refuse_new_codes(schema, self.at_hand(), table)
        rows = encode_table(
            self.encoder, table, response=response, packed=packed, weighted=weighted, placed=placed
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
