"""The highest-scoring models seen in a chunk, kept in heaps of fixed size.

Pools 0 and 1 score a model by its log weight, exact or BIC's, and so hold the leaders. Pools 2 and
3 add Gumbel noise to it, and so hold a sample drawn without replacement.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesreg._averaging.enumeration.lanes import inlined, internal
from bayesreg._core.arrays import Floats, Ints


class Pools(NamedTuple):
    """Four heaps, lowest score first, whose ``slots`` point into ``log_weights`` and ``models``.

    ``bars`` are the scores to beat, and each model is packed into bits.
    """

    capacities: Ints
    counts: Ints
    bars: Floats
    scores: Floats
    slots: Ints
    log_weights: Floats
    models: NDArray[np.uint8]


@internal
def admit(pools: Pools, pool: int, score: float, log_weight: float) -> int:
    """Make room for a model that beats the bar, and return the slot for its bits."""
    scores, slots, count = pools.scores[pool], pools.slots[pool], pools.counts[pool]
    if count < pools.capacities[pool]:
        slot, at = count, _rise(scores, slots, count, score)
        count += 1
    else:
        slot = slots[0]
        at = _sink(scores, slots, count, score)
    scores[at], slots[at] = score, slot
    pools.log_weights[pool, slot] = log_weight
    pools.counts[pool] = count
    if count == pools.capacities[pool]:
        pools.bars[pool] = scores[0]
    return slot


@inlined
def _rise(scores: Floats, slots: Ints, at: int, score: float) -> int:
    """Return the place for a score that enters at the end of a heap."""
    while at > 0:
        parent = (at - 1) >> 1
        if scores[parent] <= score:
            break
        scores[at], slots[at] = scores[parent], slots[parent]
        at = parent
    return at


@inlined
def _sink(scores: Floats, slots: Ints, count: int, score: float) -> int:
    """Return the place for a score that replaces the lowest."""
    at = 0
    while 2 * at + 1 < count:
        child = 2 * at + 1
        child += scores[min(child + 1, count - 1)] < scores[child]
        if scores[child] >= score:
            break
        scores[at], slots[at] = scores[child], slots[child]
        at = child
    return at


@internal
def uniform(state: NDArray[np.uint64]) -> float:
    """Return the next number, strictly between 0 and 1, from a SplitMix64 generator."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    z = state[0]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(12)) + 0.5) * 2.0**-52
