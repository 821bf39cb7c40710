"""Reducing rows to pieces that merge, so that no step needs all of them."""

from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Self

import numpy as np

from bayesreg._core.arrays import Floats
from bayesreg._core.blocks import blocks
from bayesreg._core.errors import BayesregError
from bayesreg._core.factor import Factor
from bayesreg._data.design.cells import Empty, empty_in_both
from bayesreg._data.design.encoder import Encoder
from bayesreg._data.design.learning import check_learnable, learn_encoder
from bayesreg._data.design.rows import Rows
from bayesreg._data.formula.expressions import Expression
from bayesreg._data.tables.columns import Columns
from bayesreg._data.tables.schema import Schema, Tally
from bayesreg._data.tables.variables import representatives

CHUNK_VALUES = 2_000_000
_SAMPLE_ROWS = 50_000
_SAMPLE_VALUES = 4_000_000
# Squares of anything past these cannot be summed in floating point.
_LARGEST = 1e70
_SMALLEST = 1e-70


def factorise(encoder: Encoder, rows: Rows) -> Factor:
    """Return the factor of some rows, if their squares can be represented."""
    with np.errstate(all="ignore"):
        factor = Factor.from_rows(rows.x, rows.target, rows.weights, rows.frequencies)
        size = np.maximum(np.abs(factor.r).max(axis=0), np.sqrt(factor.weight) * abs(factor.means))
    extreme = ~(size < _LARGEST) | ((size > 0) & (size < _SMALLEST))
    if extreme.any():
        name = [*encoder.names, encoder.response][int(np.argmax(extreme))]
        raise BayesregError(
            f"The values of {name}{' or the weights' if encoder.weights else ''} are too large or "
            "too small to square in floating point. Rescale them."
        )
    return factor


def draw(encoder: Encoder, columns: Columns, limit: int, rng: np.random.Generator) -> Columns:
    """Return up to ``limit`` observations in their order, each as a row of frequency one."""
    name = encoder.frequencies
    ends = np.cumsum(np.ones(len(columns)) if name is None else columns.values[name])
    total = int(ends[-1])
    chosen = np.sort(rng.choice(total, limit, replace=False)) if total > limit else np.arange(total)
    return columns.take(np.searchsorted(ends, chosen, side="right")).once_each(name)


def _sample_size(encoder: Encoder) -> int:
    return min(_SAMPLE_ROWS, _SAMPLE_VALUES // max(len(encoder.names), len(encoder.schema.kinds)))


@dataclass(frozen=True, eq=False)
class Sample:
    """The observations with the smallest random keys. Two such samples merge into a uniform one."""

    columns: Columns
    keys: Floats

    @classmethod
    def of(cls, encoder: Encoder, columns: Columns, rng: np.random.Generator) -> Self:
        """Sample the observations that some rows stand for."""
        if encoder.frequencies is None:
            return cls(columns, rng.random(len(columns))).bounded(encoder)
        total = columns.values[encoder.frequencies].sum()
        chosen = draw(encoder, columns, _sample_size(encoder), rng)
        # The smallest of ``total`` uniform keys, without making the others.
        gaps = rng.exponential(size=len(chosen)).cumsum()
        keys = gaps / (gaps[-1] + rng.gamma(total + 1 - len(chosen)))
        return cls(chosen, rng.permutation(keys))

    def bounded(self, encoder: Encoder) -> Self:
        """Return as many rows as are kept, in their order."""
        size = _sample_size(encoder)
        chosen = np.arange(len(self.keys))
        if len(chosen) > size:
            chosen = np.sort(np.argpartition(self.keys, size)[:size])
        return type(self)(self.columns.take(chosen), self.keys[chosen])

    def merge(self, other: Self, encoder: Encoder) -> Self:
        """Return a sample of both sets of rows."""
        columns = Columns.join([self.columns, other.columns])
        return type(self)(columns, np.concatenate([self.keys, other.keys])).bounded(encoder)


@dataclass(frozen=True, eq=False)
class Reduction:
    """What is kept of rows that have passed. Without rows it has no factor and no sample."""

    tally: Tally
    factor: Factor | None = None
    sample: Sample | None = None
    empty: Empty = field(default_factory=dict)

    @classmethod
    def of(cls, encoder: Encoder, columns: Columns, tally: Tally, rng: np.random.Generator) -> Self:
        """Reduce rows, a bounded number at a time."""
        if not len(columns):
            return cls(tally)
        step = max(CHUNK_VALUES // (len(encoder.names) + 1), len(encoder.names))
        parts = (encoder.rows(columns.take(some)) for some in blocks(len(columns), 1, step))
        factor = reduce(Factor.merge, (factorise(encoder, rows) for rows in parts))
        return cls(tally, factor, Sample.of(encoder, columns, rng), encoder.empty_cells(columns))

    def merge(self, other: Self, encoder: Encoder) -> Self:
        """Return the reduction of both sets of rows."""
        tally = self.tally + other.tally
        if self.factor is None or other.factor is None:
            return replace(other if self.factor is None else self, tally=tally)
        sample = self.sample.merge(other.sample, encoder) if self.sample and other.sample else None
        empty = empty_in_both(self.empty, other.empty)
        return type(self)(tally, self.factor.merge(other.factor), sample, empty)


def _computed(schema: Schema) -> list[Expression]:
    """Return the expressions that are more than a column of numbers."""
    expressions = [schema.model.response, *schema.model.expressions.values()]
    return [e for e in expressions if not e.is_column or e.label in schema.text_columns]


@dataclass(frozen=True, eq=False)
class Survey:
    """For each expression, rows that teach it as much as the whole table would.

    A factor needs a row for each level. A transform such as ``scale(x)`` needs every row, but
    only of its own columns.
    """

    tally: Tally
    rows: dict[str, list[Columns]]

    @staticmethod
    def needs_all_rows(schema: Schema) -> bool:
        """Return whether a late row could change the encoding."""
        return bool(schema.text_columns) or any(
            e.learns or e.takes_any_text for e in _computed(schema)
        )

    @classmethod
    def of(cls, schema: Schema, columns: Columns, tally: Tally) -> Self:
        """Survey some rows."""
        counts = [name for name in [schema.roles.frequencies] if name is not None]
        rows = {}
        for expression in _computed(schema) if len(columns) else ():
            own = columns.select([*expression.variables, *counts])
            if expression.learns:
                # A copy, so that the chunk's other columns can be freed.
                rows[expression.code] = [own.take(np.arange(len(own)))]
            else:
                rows[expression.code] = [representatives(expression, own, schema.functions)]
        return cls(tally, rows)

    def merge(self, other: Self, schema: Schema) -> Self:
        """Return the survey of both sets of rows."""
        tally = self.tally + other.tally
        check_learnable([e for e in _computed(schema) if e.learns], tally.observations)
        rows = {}
        for expression in _computed(schema):
            parts = self.rows.get(expression.code, []) + other.rows.get(expression.code, [])
            if len(parts) > 1 and not expression.learns:
                parts = [representatives(expression, Columns.join(parts), schema.functions)]
            rows[expression.code] = parts
        return type(self)(tally, rows)

    def encoder(self, schema: Schema, first: Columns) -> Encoder:
        """Return the encoder that all the rows together would give."""
        self.tally.check()

        def rows_for(expression: Expression) -> Columns:
            parts = self.rows.get(expression.code)
            return Columns.join(parts) if parts else first

        return learn_encoder(schema, rows_for, self.tally.rows)
