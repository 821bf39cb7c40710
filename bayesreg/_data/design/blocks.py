"""Rows to predict, expanded into the design's columns a block at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayesreg._core.arrays import Floats
from bayesreg._core.blocks import blocks
from bayesreg._data.design.design import Design
from bayesreg._data.design.rows import Rows
from bayesreg._data.readers.source import Data

CELLS = 2**22  # in one block


@dataclass(frozen=True, eq=False)
class Blocks:
    """Rows that have been read and checked, whose design matrix is never held whole.

    Attributes
    ----------
    rows : Rows
        Its ``x`` is only what ``expand`` needs: for a factor, one column of codes.
    width : int
        The number of the design's columns.
    """

    rows: Rows
    width: int
    expand: Callable[[Floats], Floats] = np.asarray

    @classmethod
    def of(cls, design: Design, new: Data | None) -> Self:
        """Return new rows or, by default, those that were fitted."""
        encoder = design.encoder
        if new is None:
            return cls(design.rows, len(encoder.names))
        return cls(design.encode(new, packed=True), len(encoder.names), encoder.unpack)

    def take(self, positions: Any) -> Rows:
        """Return some of the rows, with the design's columns."""
        part = self.rows.take(positions)
        return replace(part, x=self.expand(part.x))

    @property
    def step(self) -> int:
        """The number of rows in a block."""
        return max(1, CELLS // self.width)

    def __iter__(self) -> Iterator[Rows]:
        return map(self.take, blocks(len(self.rows), self.width, CELLS))

    def map(self, compute: Callable[[Rows], Floats]) -> Floats:
        """Return what a function gives for each row."""
        return np.concatenate([compute(rows) for rows in self])
