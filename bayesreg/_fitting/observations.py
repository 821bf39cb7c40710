"""The single observations of a design, which resampling parts and holds out."""

from dataclasses import replace

import numpy as np

from bayesreg._core.arrays import Ints
from bayesreg._core.errors import BayesregError
from bayesreg._data import limits
from bayesreg._data.design.design import Design
from bayesreg._data.design.rows import Rows
from bayesreg._display.wording import listing


def observed_rows(design: Design) -> Ints:
    """Return the row of each observation: a row appears as often as its frequency."""
    rows = design.rows
    if rows.frequencies is None:
        return np.arange(len(rows))
    if design.summary.n * rows.x.shape[1] > max(limits.REPEATED_CELLS, rows.x.size):
        raise BayesregError(
            f"Resampling needs a row for each of the {design.summary.n:,} observations that the "
            f"frequencies stand for, which is past the limit of {limits.REPEATED_CELLS:,} values."
        )
    return np.repeat(np.arange(len(rows)), rows.frequencies.astype(np.intp))


def one_row_each(design: Design) -> Design:
    """Return the design with each row repeated by its frequency, so that folds can part them."""
    if design.summary.n == len(design.rows):
        return design
    return with_observations(design, observed_rows(design))


def with_observations(design: Design, positions: Ints) -> Design:
    """Return a design whose rows are one observation from each position. Its factor is kept."""
    columns, name = design.kept().take(positions), design.encoder.frequencies
    ones = {} if name is None else {name: np.ones(len(columns))}
    return replace(
        design,
        summary=replace(design.summary, n_rows=len(columns)),
        _columns=replace(columns, values={**columns.values, **ones}),
    )


def held_out(design: Design, trained: Design, positions: Ints) -> Rows:
    """Return some of a design's rows, encoded with the transforms that ``trained`` learned."""
    if trained.encoder is design.encoder:
        return design.rows.take(positions)
    rows, dependence = design.encoded(trained.encoder, positions), trained.encoder.dependence
    if dependence is not None and dependence.unknown_controls(rows.places).any():
        raise BayesregError(
            "It holds out every row of a control's level, about which nothing is then known. Make "
            "the control a group term, as in (1 | g)."
        )
    return rows


def named_rows(design: Design, positions: Ints) -> str:
    """Return the first few of some rows, as their owner would look for them."""
    more = [f"{len(positions) - 5:,} more"] if len(positions) > 5 else []
    return listing([*(design.kept().row(int(row)) for row in positions[:5]), *more])
