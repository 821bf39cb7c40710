"""Adding rows to a design."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesreg._core.errors import BayesregError
from bayesreg._data.design.cells import Empty, empty_in_both
from bayesreg._data.design.design import Design
from bayesreg._data.design.learning import FIXED_TRANSFORMS, with_groups
from bayesreg._data.design.reduction import Reduction, Sample, factorise
from bayesreg._data.design.streaming import Stream, open_data
from bayesreg._data.design.summary import STREAMED, DataSummary, Fingerprint, chain, tally_notes
from bayesreg._data.readers.source import Data
from bayesreg._data.readers.table import RawTable
from bayesreg._data.tables.columns import Columns
from bayesreg._data.tables.excerpt import Excerpt
from bayesreg._data.tables.loading import files_of
from bayesreg._data.tables.missing_codes import refuse_codes
from bayesreg._data.tables.schema import Tally
from bayesreg._data.tables.spellings import found_levels, refuse_stray_spellings
from bayesreg._display.wording import listing


def extended(design: Design, data: Data) -> Design:
    """Return the design of these rows and more."""
    grown, empty = _with_more(_completed(design), data)
    grown = grown.lacking(empty_in_both(design.encoder.scope.empty, empty))
    files = (*design.summary.inputs, *files_of(data))
    return replace(grown, summary=replace(grown.summary, _files=files))


def _completed(design: Design) -> Design:
    """Return the design with the columns that empty cells took, since more rows may fill them."""
    encoder, factor = design.encoder, design._factor
    if not encoder.scope.empty:
        return design
    if factor is not None and encoder.dropped:
        factor = factor.transformed(encoder.gaps.completion(encoder.kept))
    return design.with_encoder(encoder.scoped(empty={}), factor)


def _with_more(design: Design, data: Data) -> tuple[Design, Empty]:
    """Return the design of all the rows, and the cells that the new ones leave empty."""
    encoder, old = design.encoder, design.summary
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
        if design._columns is not None:
            return _with_rows(design, design._columns, columns, tally, opened)
        refuse_codes(encoder.schema, columns, opened.reading.given)
        added = Reduction.of(encoder, columns, tally, np.random.default_rng([old.n_rows, 0]))
        digest = str(Fingerprint().update(columns))
    added.tally.check()
    sample = design._sample
    if design._columns is not None:
        sample = Sample.of(encoder, design._columns, np.random.default_rng([0, 0]))
    both = Reduction(Tally(), design._factor, sample).merge(added, encoder)
    summary = _grown(design, added.tally, chain([old.fingerprint, digest]))
    if both.sample is not None:
        summary = replace(summary, notes=tuple(dict.fromkeys([*summary.notes, STREAMED])))
    grown = Design(encoder, summary, both.factor, None, both.sample, design.excerpt)
    return grown if isinstance(opened, Stream) else _after(grown, opened), added.empty


def _after(design: Design, table: RawTable) -> Design:
    """Return the design whose series continue from the end of a table."""
    old = design.encoder
    if not old.schema.timeline.clocks:
        return design
    return replace(design, encoder=old.with_schema(old.schema.after(table)))


def _with_rows(
    design: Design, kept: Columns, columns: Columns, tally: Tally, table: RawTable
) -> tuple[Design, Empty]:
    """Return what `_with_more` does, for a design that has its rows."""
    added = Excerpt.of(design.encoder.schema, table, columns)
    encoder = _after(design, table).encoder
    timeline, released = encoder.schema.timeline.released()
    if released is not None:
        encoder = encoder.with_schema(replace(encoder.schema, timeline=timeline))
        earlier, theirs = encoder.schema.training_rows(released)
        columns = Columns.join([columns, earlier])
        tally += replace(theirs, dropped=theirs.dropped - len(released.frame))
    if not (timeline.lags and tally.dropped):  # or else they may give later rows their lags
        tally.check()
    rows, factor = encoder.rows(columns), design._factor
    if factor is not None and len(rows):
        factor = factor.merge(factorise(encoder, rows))
    joined = Columns.join([kept, columns])
    refuse_codes(encoder.schema, joined, table.reading.given)
    refuse_stray_spellings(found_levels(joined), but=found_levels(kept))
    if not joined.index.is_unique:
        joined = replace(joined, index=pd.RangeIndex(len(joined)))
    summary = _grown(design, tally, str(Fingerprint().update(joined)))
    excerpt = design.excerpt and design.excerpt.followed_by(added)
    grown = replace(design, summary=summary, _columns=joined, excerpt=excerpt)
    empty = encoder.empty_cells(columns if len(rows) else kept)
    return grown.with_encoder(with_groups(encoder, joined), factor), empty


def _grown(design: Design, tally: Tally, fingerprint: str) -> DataSummary:
    old = design.summary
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
