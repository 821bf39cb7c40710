"""A model's log density as a graph of two vectors, so that other data compile nothing again."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, compress, count
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph import graph_inputs

from bayesreg._core.arrays import Floats

Shapes = Sequence[tuple[int, ...]]
Stacks = Mapping[str, Floats]


class Packing:
    """How a model's variables are cut from a vector of coordinates and a vector of data.

    The data hold their own length, each length that the graph leaves open, and the values of the
    shared variables in some ``graphs``. After that length comes one pin for each coordinate, which
    is NaN if the coordinate is free. Raises NotImplementedError for sparse data.
    """

    def __init__(self, model: Any, graphs: Sequence[Any]) -> None:
        shared = (v for v in graph_inputs(graphs) if isinstance(v, SharedVariable))
        self.shared = [v for v in shared if hasattr(v, "dtype")]  # and so no random generator
        self._values = model.value_vars
        if any(hasattr(variable, "format") for variable in self.shared):
            raise NotImplementedError("sparse data")
        self._open = [n is None for v in self._values + self.shared for n in v.type.shape]

    def stand_ins(self, position: Any, data: Any) -> dict[Any, Any]:
        """Return the part of the two vectors that stands for each input of the log density."""
        lengths = (data[i].astype("int64") for i in count(1))
        parts = _cut(position, 0, self._values, lengths)
        return parts | _cut(data, 1 + sum(self._open), self.shared, lengths)

    def data(
        self, shapes: Shapes, pins: Floats | None = None, stacks: Stacks | None = None
    ) -> Floats:
        """Return the data of the moment as one row, or a row for each entry of the ``stacks``."""
        values = [
            (stacks or {}).get(v.name, np.asarray(v.get_value(borrow=True))[None])
            for v in self.shared
        ]
        lengths = list(compress(chain(*shapes, *(value.shape[1:] for value in values)), self._open))
        head = [1 + len(lengths) + sum(value[0].size for value in values), *lengths]
        tail = np.full(sum(map(prod, shapes)), np.nan) if pins is None else pins
        parts = [head, *(value.reshape(len(value), value[0].size) for value in values), tail]
        count = max(map(len, (stacks or {}).values()), default=1)
        wide = [np.broadcast_to(part, (count, np.shape(part)[-1])) for part in parts]
        return np.concatenate(wide, axis=1, out=np.empty((count, head[0] + len(tail))))


def _cut(vector: Any, end: Any, variables: list[Any], lengths: Iterator[Any]) -> dict[Any, Any]:
    """Return a stand-in for each variable, cut from a vector in turn from position ``end``."""
    parts = {}
    for variable in variables:
        shape = [next(lengths) if n is None else n for n in variable.type.shape]
        start, end = end, end + prod(shape)
        part = vector[start:end] if shape else vector[start]
        part = part.reshape(shape) if len(shape) > 1 else part
        part = pt.specify_shape(part, variable.type.shape).astype(variable.dtype)
        parts[variable] = variable.type.filter_variable(part)
    return parts
