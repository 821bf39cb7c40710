"""The single observations of a design, which resampling parts and holds out."""

from dataclasses import replace

from bayesreg._core.arrays import Ints
from bayesreg._core.errors import BayesregError
from bayesreg._data.design.design import Design
from bayesreg._data.design.rows import Rows
from bayesreg._display.wording import listing


def observed_rows(design: Design) -> Ints:
    """Return the row of each observation: a row appears as often as its frequency."""
    return design.rows.observations()


def one_row_each(design: Design) -> Design:
    """Return the design with each row repeated by its frequency, so that folds can part them."""
    if design.summary.n == len(design.rows):
        return design
    return with_observations(design, observed_rows(design))


def with_observations(design: Design, positions: Ints) -> Design:
    """Return a design whose rows are one observation from each position. Its factor is kept."""
    columns = design.kept().take(positions).once_each(design.encoder.frequencies)
    return replace(design, summary=replace(design.summary, n_rows=len(columns)), _columns=columns)


def held_out(design: Design, trained: Design, positions: Ints) -> Rows:
    """Return some of a design's rows, encoded with the transforms that ``trained`` learned."""
    if trained.encoder is design.encoder:
        return design.rows.take(positions)
    rows = trained.encoder.rows(design.kept().take(positions))
    dependence = trained.encoder.dependence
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
