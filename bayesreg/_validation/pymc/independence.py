"""A proof, from the graph of a log density, that it is a sum of terms of one element each."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, MakeVector, ScalarFromTensor
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import All
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from bayesreg._validation.pymc.interpreter import interpret

# These only copy elements of their first input, to places that the other inputs choose.
_MOVES = (
    DimShuffle,
    Subtensor,
    AdvancedSubtensor,
    Reshape,
    SpecifyShape,
    Alloc,
    CheckAndRaise,
)


def separates(terms: Sequence[Any], inputs: Sequence[Any], values: Sequence[np.ndarray]) -> bool:
    """Return whether no element of any term depends on two elements of the inputs.

    The positions of the first and the last element that each number depends on are carried
    through the graph. Any operation but arithmetic and indexing ends the proof with False.
    Trying points would not do, as a dependence can hide where no point lies.
    """
    parts = [part for term in terms for part in _factors(term)]
    spans, start = {}, 0
    for variable, value in zip(inputs, values, strict=True):
        own = np.arange(start, start := start + value.size).reshape(value.shape)
        spans[variable] = (pt.constant(own, dtype="int64"),) * 2
    for node in toposort(parts):
        known = [spans[each] for each in node.inputs if each in spans]
        if not known or isinstance(node.op, Shape | Shape_i):
            continue
        if isinstance(node.op, Elemwise):
            first = last = None
            for low, high in known:
                first = low if first is None else pt.minimum(first, low)
                last = high if last is None else pt.maximum(last, high)
            for output in node.outputs:
                spans[output] = tuple(pt.broadcast_to(end, output.shape) for end in (first, last))
        elif isinstance(node.op, _MOVES) and spans.keys().isdisjoint(node.inputs[1:]):
            spans[node.outputs[0]] = tuple(node.op(end, *node.inputs[1:]) for end in known[0])
        else:
            return False
    single = [pt.eq(*spans[part]).all() for part in parts if part in spans]
    try:
        return all(interpret(inputs, single)(*values))
    except (ValueError, IndexError, AssertionError):  # the values are not a point of the model
        return False


def _factors(term: Any, condition: bool = False) -> Iterator[Any]:
    """Yield a log density apart from the conditions on its parameters, which all must hold."""
    op = term.owner.op if term.owner else None
    if isinstance(op, CheckAndRaise):
        for place, part in enumerate(term.owner.inputs):
            yield from _factors(part, condition or place > 0)
    elif isinstance(op, Alloc):
        yield from _factors(term.owner.inputs[0], condition)
    elif condition and isinstance(op, All | MakeVector | ScalarFromTensor):
        for part in term.owner.inputs:
            yield from _factors(part, True)
    else:
        yield term
