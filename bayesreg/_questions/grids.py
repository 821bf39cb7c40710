"""The design's columns, or their slopes, averaged over grids of rows.

A row here has every column of the layout, those that empty cells made redundant too, then those of
the smooths, and last the offset.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.blocks import blocks
from bayesreg._core.errors import BayesregError
from bayesreg._questions.variables import OFFSET, Points, Variables

MOST_SETTINGS = 10_000
# Gives values of some variables to average over, and their weights.
Background = Callable[[Sequence[str]], tuple[Points, Floats]]


def crossed(values: Mapping[str, Floats], most: int = MOST_SETTINGS) -> dict[str, Floats]:
    """Return every combination of some variables' values. The last variable changes fastest."""
    if (count := math.prod(map(len, values.values()))) > most:
        raise BayesregError(
            f"{', '.join(values)} have {count:,} combinations of values, and the limit is "
            f"{most:,}. Choose fewer with at."
        )
    table = np.array(list(itertools.product(*values.values())), float).reshape(count, len(values))
    return dict(zip(values, table.T, strict=True))


def size(points: Points) -> int:
    """Count some points. With no variables there is one."""
    return len(next(iter(points.values()), [0]))


def varying(points: Points) -> list[str]:
    """Return the variables that differ among some points."""
    return [name for name, values in points.items() if len(np.unique(values)) > 1]


def distinct(points: Points, count: int) -> tuple[dict[str, Floats], Ints]:
    """Return the different points among ``count``, and which of them each one is."""
    if not points:
        return {}, np.zeros(count, np.intp)
    if any(len(pd.unique(values)) == count for values in points.values()):  # quicker than sorting
        return dict(points), np.arange(count)
    table, which = np.unique(np.column_stack(list(points.values())), axis=0, return_inverse=True)
    return dict(zip(points, table.T, strict=True)), which


def product(weights: Floats | csr_array, values: Floats) -> Floats:
    """Multiply matrices. What cancels is exactly zero, since point masses and empty cells care."""
    total = weights @ values
    return np.where(np.abs(total) <= 1e-13 * (np.abs(weights) @ np.abs(values)), 0.0, total)


@dataclass(frozen=True, eq=False)
class Grids:
    """Makes rows from values of the variables."""

    variables: Variables

    @property
    def width(self) -> int:
        """The length of a row."""
        bends = sum(len(curve.names) for curve in self.variables.curves.values())
        return len(self.variables.design.encoder.whole.names) + bends + 1

    @cached_property
    def _products(self) -> dict[tuple[str, ...], list[int]]:
        """The columns that multiply each set of expressions."""
        found = defaultdict(list)
        for j, recipe in enumerate(self.variables.design.encoder.whole.recipes):
            found[tuple(part[0] for part in recipe)].append(j)
        start = len(self.variables.design.encoder.whole.names)
        for code, curve in self.variables.curves.items():
            found[(code,)] = list(range(start, start := start + len(curve.names)))
        return dict(found) | (
            {(OFFSET,): [self.width - 1]} if OFFSET in self.variables.inputs else {}
        )

    def _pieces(self, slope: str | None) -> Iterator[tuple[list[str], str | None, list[int]]]:
        """Yield the expressions of each product, the one to differentiate, and the columns."""
        for codes, columns in self._products.items():
            if slope is None:
                yield list(codes), None, columns
            for code in codes:
                if code in self.variables.curves:
                    if slope in self.variables.read_by([code]):
                        yield [code], code, columns
                    continue
                variable = self.variables.inputs[code]
                if slope in variable.expression.variables and variable.levels is None:
                    plain = variable.expression.root.kind == "column"  # its slope is 1
                    yield [c for c in codes if c != code or not plain], code, columns

    def _fill(
        self, codes: list[str], moved: str | None, slope: str | None, js: list[int], points: Points
    ) -> Floats:
        """Return the share of some expressions in some columns."""
        variables, layout, n = self.variables, self.variables.design.encoder.whole, size(points)
        if len(layout.names) <= js[0] < self.width - 1:
            return variables.bends(codes[0], points, slope) if codes else np.ones((n, len(js)))
        values = {
            c: variables.slopes(c, slope, points)
            if slope and c == moved
            else variables.values(c, points)
            for c in codes
        }
        if js == [self.width - 1]:
            return np.broadcast_to(values.get(OFFSET, 1.0), n)[:, None]
        return np.column_stack([layout.column(j, values, n) for j in js])

    def rows(self, points: Points, slope: str | None = None) -> Floats:
        """Return the rows at some values of all the variables, or their slopes along one."""
        found = np.zeros((size(points), self.width))
        for codes, moved, columns in self._pieces(slope):
            found[:, columns] += self._fill(codes, moved, slope, columns, points)
        return found

    def averaged(
        self,
        settings: Points,
        background: Background,
        slope: str | None = None,
        through: Collection[str] | None = None,
    ) -> Floats:
        """Return a row for each setting of some variables, averaged over the others.

        It is that of the slopes along ``slope``, if that is given. With ``through``, the columns
        that depend on none of those variables are zero. A product is averaged only over the
        variables that it reads, so that the full grid is never made.
        """
        read_by, found = self.variables.read_by, np.zeros((size(settings), self.width))
        for codes, moved, columns in self._pieces(slope):
            if through is not None and set(through).isdisjoint(read_by(codes)):
                continue
            mixed = [code for code in codes if not settings.keys() >= set(read_by([code]))]
            part = self._fill([c for c in codes if c not in mixed], moved, slope, columns, settings)
            if mixed:
                others, weights = background([n for n in read_by(mixed) if n not in settings])
                own = {name: settings[name] for name in read_by(mixed) if name in settings}
                own, which = distinct(own, size(settings))
                means = np.zeros((size(own), len(columns)))
                shares, runs = weights / weights.sum(), blocks(len(weights), len(columns))
                for place, run in itertools.product(range(size(own)), runs):
                    some, points = shares[run], {n: v[run] for n, v in others.items()}
                    points |= {n: np.full(len(some), v[place]) for n, v in own.items()}
                    means[place] += product(some, self._fill(mixed, moved, slope, columns, points))
                part = part * means[which]
            found[:, columns] += part
        return found
