"""Two ways from rho to the weights of a twig's models, emitted for a group of four lanes.

The general way takes the exponential of a curve from the lookup. Under a fixed g, and for BIC, the
Bayes factor is a power of a linear function of rho, and repeated squaring is cheaper.

Either intrinsic runs the lanes' clocks down and returns False, or leaves them and returns True
because some model may need attention.
"""

from collections.abc import Callable
from functools import reduce
from math import exp, inf
from operator import add
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from bayesreg._averaging.enumeration.lanes import INT64
from bayesreg._averaging.enumeration.records import (
    ANCHOR,
    BAR,
    CLOCK,
    CURVES,
    DARK,
    FAINT,
    LEAF_SIZE,
    REFERENCE,
    RHO,
    TWIG,
    WEIGHT_BAR,
    WEIGHTS,
)
from bayesreg._averaging.enumeration.registers import QUAD, Entries, Group, Quad

_LEAVES = range(0, LEAF_SIZE << TWIG, LEAF_SIZE)


def exponentials(depth: int, dim: bool = False) -> Callable[..., bool]:
    """Return the intrinsic of the general way, for twigs of a depth.

    If ``dim``, it gives faint models no weight itself, and only those above DARK need attention.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        group = Group(context, builder, signature, values, values[2])
        leaves, state = (group.entries(name, values[1]) for name in ("leaves", "state"))
        reference, exponents, weights, faint = state[REFERENCE], [], [], []
        for leaf, at in enumerate(_LEAVES[: 2**depth]):
            prior = group.scalar("leaf_offsets", INT64(leaf))
            exponent = leaves[at + CURVES] + (prior - reference)
            weight = exponent.exp()
            if dim:
                weight = exponent.choose("<", FAINT, 0.0, weight)
                faint.append(exponent.choose("<", FAINT, exponent, -inf))
            leaves[at + WEIGHTS] = weight
            exponents.append(exponent)
            weights.append(weight)
        low = state[DARK] - _extreme(">", faint) if dim else _extreme("<", exponents) - FAINT
        return _alarm(state, weights, low, state[BAR] - _extreme(">", exponents))

    def typer(_: Any, scratch: Any, kind: Any, group: Any) -> Any:
        return types.boolean(scratch, types.int64, types.int64), emit

    return intrinsic(typer)


@intrinsic
def powers(_: Any, scratch: Any, kind: Any, group: Any, v: Any, u: Any, halves: Any) -> Any:
    """Weigh each leaf as its factor times (anchor / (v + u rho))^(halves / 2), with halves ≥ 2."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _, kind, index, v, u, halves = values
        group = Group(context, builder, signature, values, index)
        leaves, state = (group.entries(name, kind) for name in ("leaves", "state"))
        rho, anchor = group.entries("leaves"), state[ANCHOR]
        slots = [cgutils.alloca_once(builder, QUAD) for _ in _LEAVES]

        def update(step: Callable[[Quad, int], Quad]) -> None:
            for slot, at in zip(slots, _LEAVES, strict=True):
                builder.store(step(Quad(builder, builder.load(slot)), at).value, slot)

        def has_bit(bit: Any) -> Any:
            return builder.if_then(builder.trunc(builder.lshr(halves, bit), cgutils.bool_t))

        for slot, at in zip(slots, _LEAVES, strict=True):
            base = leaves[at + WEIGHTS] = anchor / rho[at + RHO].times_plus(u, v)
            builder.store(base.value, slot)
        top = builder.sub(INT64(62), builder.ctlz(halves, cgutils.true_bit))
        with cgutils.for_range(builder, top) as loop:
            update(lambda power, _: power * power)
            with has_bit(builder.sub(top, loop.index)):
                update(lambda power, at: power * leaves[at + WEIGHTS])
        with has_bit(INT64(0)):
            update(lambda power, at: power * leaves[at + WEIGHTS].call("sqrt"))
        weights = []
        for leaf, (slot, at) in enumerate(zip(slots, _LEAVES, strict=True)):
            entry = builder.add(builder.shl(kind, INT64(TWIG)), INT64(leaf))
            weights.append(group.scalar("leaf_factors", entry) * builder.load(slot))
            leaves[at + WEIGHTS] = weights[-1]
        # The margin covers the lookup's error, by which a model is then judged faint or not.
        low = _extreme("<", weights) - exp(FAINT + 1)
        return _alarm(state, weights, low, state[WEIGHT_BAR] - _extreme(">", weights))

    whole = types.int64
    return types.boolean(scratch, whole, whole, types.f8, types.f8, whole), emit


@intrinsic
def exponentiate_factors(_: Any, scratch: Any) -> Any:
    """Replace the logarithms in ``leaf_factors`` by their exponentials."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for index in range(2 * len(_LEAVES) // 4):
            quad = Group(context, builder, signature, values, INT64(index)).entries("leaf_factors")
            quad[0] = quad[0].exp()

    return types.none(scratch), emit


def _extreme(comparison: str, values: list[Quad]) -> Quad:
    """Return the least for "<" and the greatest for ">". Of two, one being NaN, it is the later."""
    return reduce(lambda a, b: a.choose(comparison, b, a, b), values)


def _alarm(state: Entries, weights: list[Quad], *margins: Quad) -> Any:
    """Emit whether a clock runs out or a margin is negative."""
    builder, clock = state.builder, state[CLOCK]
    left = clock - reduce(add, weights)
    # A weight out of range can make ``left`` NaN, which must not hide the margins.
    alarm = _extreme("<", [left, *margins]).any_negative()
    state[CLOCK] = Quad(builder, builder.select(alarm, clock.value, left.value))
    return alarm
