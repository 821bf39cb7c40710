"""What a model knows of time: when each row stands, and which responses it predicts from."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Bools, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._data.design.dependence import Serial
from bayesreg._data.design.design import Design
from bayesreg._data.formula.expressions import Clock, Lag


def _serial(design: Design) -> list[Serial]:
    dependence = design.encoder.dependence
    return [term for term in (dependence.terms if dependence else ()) if isinstance(term, Serial)]


def _lags(design: Design, names: Iterable[str]) -> list[tuple[Lag, Clock]]:
    lags = design.encoder.schema.timeline.lags
    return [lags[name] for name in names if name in lags]


def _predictors(design: Design) -> list[str]:
    encoder = design.encoder
    offsets = encoder.schema.computed.sources([encoder.offset] if encoder.offset else [])
    return [
        *encoder.variables,
        *offsets,
        *(encoder.dependence.needed if encoder.dependence else ()),
    ]


def clocks_of(design: Design) -> list[Clock]:
    """Return the times and series of a model's ``ar1`` and lags."""
    lags = _lags(design, [*_predictors(design), *design.encoder.response_variables])
    return [*(term.clock for term in _serial(design)), *(clock for _, clock in lags)]


def is_one_time(design: Design) -> bool:
    """Return whether all the rows have one time, as after a lag in a panel of two waves."""
    values = design.kept().values if design.has_rows else {}
    return any(c.column in values and np.ptp(values[c.column]) == 0 for c in clocks_of(design))


def times_of(designs: Iterable[Design]) -> Ints | None:
    """Return the rank of each row's time, if some models of the same rows have times."""
    ranks: dict[bytes, Ints] = {}
    for design in designs:
        values = design.kept().values
        for clock in clocks_of(design):
            # Version 0.2.0 saved the times of ar1, but not those of a lag.
            if clock.column not in values and clock.time is not None:
                raise BayesregError(
                    "This result was saved without the times of its lags, which the folds follow. "
                    "Fit it again, or give folds='time' and the column of times as groups."
                )
            times = values.get(clock.column, np.arange(len(design.rows)))
            rank = np.unique(times, return_inverse=True)[1]
            ranks[rank.tobytes()] = rank
    if len(ranks) > 1:
        raise BayesregError(
            "The lags and ar1 terms put the rows in different orders of time. Name the same time "
            "in each, or choose one with folds='time' and groups, the column of times."
        )
    return next(iter(ranks.values()), None)


def in_order_of_time(design: Design, times: Ints) -> Ints:
    """Return the rows from the earliest on. Their values break ties, so their order does not."""
    rows = design.rows
    places = () if rows.places is None else rows.places.T
    return np.lexsort([*rows.x.T, rows.target, *places, times])


def has_predecessor(design: Design, steps: int) -> Bools:
    """Mark the rows whose ``ar1`` series has a row some steps earlier; all, if there is none."""
    dependence = design.encoder.dependence
    for term, series, values in dependence.split(design.rows.places) if dependence else ():
        if isinstance(term, Serial):
            present = pd.MultiIndex.from_arrays([series, values[:, 0]])
            return pd.MultiIndex.from_arrays([series, values[:, 0] - steps]).isin(present)
    return np.ones(len(design.rows), bool)


class Memory(NamedTuple):
    """How other rows' responses enter a model's prediction of a row.

    Attributes
    ----------
    ar1
        Through the noise of the fitted rows that are nearest in time, before or after.
    lags
        As predictors, from so many steps earlier, whether or not those rows were fitted.
    """

    ar1: bool
    lags: frozenset[int]

    @classmethod
    def of(cls, design: Design) -> Self:
        """Read a model's formula."""
        encoder = design.encoder
        own = encoder.schema.timeline.sources(encoder.response_variables)
        lags = _lags(design, _predictors(design))
        return cls(bool(_serial(design)), frozenset(g.steps for g, _ in lags if g.source in own))
