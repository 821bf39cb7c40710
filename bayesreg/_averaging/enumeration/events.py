"""What the kernel does, lane by lane, for the few models that need more than adding up."""

import math

import numpy as np
from numpy.typing import NDArray

from bayesreg._averaging.enumeration.heaps import Pools, admit, uniform
from bayesreg._averaging.enumeration.lanes import inlined, internal
from bayesreg._averaging.enumeration.plan import LANES
from bayesreg._averaging.enumeration.records import (
    BAR,
    CEILING,
    CLOCK,
    CURVES,
    DARK,
    FAINT,
    HEAD_PRIOR,
    LEAF_SIZE,
    OVERFLOWED,
    RATE,
    REFERENCE,
    RHO,
    WEIGHT_BAR,
    WEIGHTS,
    Bundle,
    Findings,
    Scratch,
    TreeNode,
)
from bayesreg._core.arrays import Floats

# 2^50 models, each this far below a sum on the log scale, change it by about 1e-15.
_NEGLIGIBLE = 70.0


@inlined
def pour(tallies: Floats, kind: int, row: int, column: int, log_weight: float) -> None:
    """Add a weight to one of ``Findings.tallies``."""
    gap = log_weight - tallies[kind, row, column, 0]
    if gap > 0:
        tallies[kind, row, column, 0] = log_weight
        tallies[kind, row, column, 1] = tallies[kind, row, column, 1] * math.exp(-gap) + 1
    elif gap > -_NEGLIGIBLE:
        tallies[kind, row, column, 1] += math.exp(gap)


@internal
def write_model(
    models: NDArray[np.uint8], row: int, bundle: Bundle, lane: int, chosen: int
) -> None:
    """Pack a lane's head and the tail's ``chosen`` terms into a row of bits."""
    for byte in range(models.shape[1]):
        shift = 8 * byte - bundle.first_tail
        models[row, byte] = (
            chosen >> min(shift, 63) if shift >= 0 else chosen << min(-shift, 8)
        ) & 255
    for i in range(bundle.heads.shape[1]):
        term = bundle.heads[bundle.start + lane, i]
        models[row, term >> 3] |= 1 << (term & 7)


@inlined
def offset(state: Floats, kind: int, lane: int) -> float:
    """Return the log weight that a lane holds as 1."""
    return state[(REFERENCE + kind) * LANES + lane] + state[HEAD_PRIOR * LANES + lane]


@internal
def _set_bar(state: Floats, bar: float, kind: int, lane: int) -> None:
    """Put the log weight that would join the leaders into a lane's own terms."""
    own = min(bar - offset(state, kind, lane), CEILING)
    state[(BAR + kind) * LANES + lane] = own
    # The margin covers the lookup's error, by which the model is then judged.
    state[(WEIGHT_BAR + kind) * LANES + lane] = math.exp(own - 1e-4)


@internal
def _wind(state: Floats, random: NDArray[np.uint64], bar: float, kind: int, lane: int) -> None:
    """Draw the weight that will pass before a model's Gumbel score beats ``bar``.

    This spares a random number for each model.
    """
    rate = offset(state, kind, lane) - bar
    state[(RATE + kind) * LANES + lane] = rate
    state[(CLOCK + kind) * LANES + lane] = -math.log(uniform(random)) * math.exp(-rate)


@internal
def begin(scratch: Scratch, found: Findings, pools: Pools, bundle: Bundle, leaf: int) -> None:
    """Take a leaf's models, or better ones that are known of, as the lanes' references."""
    state = scratch.state
    scratch.met_faint[0] = False
    for kind in range(2):
        for lane in range(LANES):
            at = kind * LANES + lane
            peak = found.peaks[kind, bundle.start + min(lane, bundle.live - 1)]
            own = (
                scratch.leaves[(leaf * LEAF_SIZE + CURVES) * LANES + at]
                + scratch.leaf_offsets[leaf]
            )
            state[REFERENCE * LANES + at] = max(own, peak)
            state[BAR * LANES + at] = state[WEIGHT_BAR * LANES + at] = np.inf
            state[CLOCK * LANES + at] = np.inf
            if lane < bundle.live:
                _set_bar(state, pools.bars[kind], kind, lane)
                _wind(state, scratch.random, pools.bars[2 + kind], kind, lane)


@internal
def set_darkness(scratch: Scratch, found: Findings, bundle: Bundle) -> None:
    """Find, for each lane, in its own terms, the log weight below which no term's odds change."""
    state = scratch.state
    for kind in range(2):
        least = np.inf
        for i in range(2 * bundle.n_open):
            term = bundle.first_tail + scratch.places[i >> 1]
            least = min(least, found.tallies[kind, i & 1, term, 0] - _NEGLIGIBLE)
        for lane in range(LANES):
            # Kept finite, so that a twig with no faint model has a margin and not a NaN.
            dark = max(least - offset(state, kind, lane), -1e300) if lane < bundle.live else np.inf
            state[(DARK + kind) * LANES + lane] = dark


@internal
def keep_best_fit(
    scratch: Scratch, found: Findings, bundle: Bundle, node: TreeNode, leaf: int
) -> None:
    """Record any of a leaf's models that fits best for its size."""
    size, chosen = node.size + scratch.leaf_sizes[leaf], node.chosen | scratch.leaf_terms[leaf]
    for lane in range(bundle.live):
        rho = scratch.leaves[(leaf * LEAF_SIZE + RHO) * LANES + lane]
        if rho < found.least_rho[size]:
            found.least_rho[size] = rho
            write_model(found.least_models, size, bundle, lane, chosen)


@internal
def attend(
    scratch: Scratch,
    found: Findings,
    pools: Pools,
    bundle: Bundle,
    chosen: int,
    count: int,
    kind: int,
    group: int,
) -> None:
    """Record the models in four lanes that lead, are drawn, or lie outside their lane's range."""
    for leaf in range(count):
        _attend(scratch, found, pools, bundle, chosen | scratch.leaf_terms[leaf], leaf, kind, group)


@inlined
def _attend(
    scratch: Scratch,
    found: Findings,
    pools: Pools,
    bundle: Bundle,
    chosen: int,
    leaf: int,
    kind: int,
    group: int,
) -> None:
    state, leaves, prior = scratch.state, scratch.leaves, scratch.leaf_offsets[leaf]
    first, last = 4 * group, min(4 * group + 4, bundle.live)
    curves, weights = (leaf * LEAF_SIZE + CURVES) * LANES, (leaf * LEAF_SIZE + WEIGHTS) * LANES
    brightest = -np.inf
    for lane in range(first, last):
        at = kind * LANES + lane
        exponent = leaves[curves + at] + prior - state[REFERENCE * LANES + at]
        log_weight = exponent + offset(state, kind, lane)
        if exponent < FAINT:
            leaves[weights + at] = 0
            brightest = max(brightest, log_weight)
            scratch.met_faint[0] = True
        elif exponent > CEILING:
            found.status[OVERFLOWED] = 1
            head = bundle.start + lane
            found.peaks[kind, head] = max(found.peaks[kind, head], leaves[curves + at] + prior)
        if exponent > state[BAR * LANES + at]:
            if log_weight > pools.bars[kind]:
                slot = admit(pools, kind, log_weight, log_weight)
                write_model(pools.models[kind], slot, bundle, lane, chosen)
            _set_bar(state, pools.bars[kind], kind, lane)
        state[CLOCK * LANES + at] -= leaves[weights + at]
        if state[CLOCK * LANES + at] < 0:
            # An exponential variable, given that it fell within this model's share.
            chance = -math.expm1(-math.exp(exponent + state[RATE * LANES + at]))
            score = log_weight - math.log(-math.log1p(-uniform(scratch.random) * chance))
            if score > pools.bars[2 + kind]:
                slot = admit(pools, 2 + kind, score, log_weight)
                write_model(pools.models[2 + kind], slot, bundle, lane, chosen)
            _wind(state, scratch.random, pools.bars[2 + kind], kind, lane)
    # A faint model can still be the best that lacks some term, and so decide its odds.
    for i in range(bundle.n_open if brightest > -np.inf else 0):
        side, term = chosen >> scratch.places[i] & 1, bundle.first_tail + scratch.places[i]
        if brightest > found.tallies[kind, side, term, 0] - _NEGLIGIBLE:
            for lane in range(first, last):
                if leaves[weights + kind * LANES + lane] == 0:
                    own = leaves[curves + kind * LANES + lane] + prior
                    pour(found.tallies, kind, side, term, own + state[HEAD_PRIOR * LANES + lane])
