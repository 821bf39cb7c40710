"""The prior and BIC as short polynomials, found from the bits of a float with no logarithm.

Each octave of q (see ``g_tables``) is cut into equal pieces, so the leading bits of q number the
piece and the others give the place in it. A piece holds four curves side by side, and one vector
multiply-add takes all four a step through Horner's rule.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.polynomial import chebyshev

from bayesreg._averaging.enumeration import lanes as vector
from bayesreg._averaging.enumeration.lanes import (
    DOUBLE,
    FLOATS,
    FUSED,
    INT64,
    INTS,
    Lanes,
    inlined,
    item,
)
from bayesreg._averaging.enumeration.plan import LANES
from bayesreg._averaging.weights.g_tables import GTable, curves, rounding
from bayesreg._core.arrays import Floats, Ints

_DEGREE = 5
_CURVES = 4
_NODES = chebyshev.chebpts1(_DEGREE + 1) / 2
_CHECKS = chebyshev.chebpts2(5) / 2
_FIT = np.linalg.inv(np.vander(_NODES))
_TOLERANCE = 1e-10
_MANTISSA, _BIAS = 52, 1023


class Lookup(NamedTuple):
    """Polynomial pieces for each number of slopes.

    Attributes
    ----------
    stretch, top : (K + 1,) arrays
        The definition of q, and its largest value.
    bits : (K + 1,) int array
        An octave has ``2**bits`` pieces.
    origin : (K + 1,) int array
        Added to the leading bits of q, it gives the piece.
    pieces : flat array of (pieces, degree + 1, 4)
        The log Bayes factor, -BIC / 2 less the intercept-only model's, E[v] and E[uv].
    """

    stretch: Floats
    top: Floats
    bits: Ints
    origin: Ints
    pieces: Floats


def build_lookup(table: GTable, n: int) -> tuple[Lookup, float]:
    """Return the lookup, and the worst error measured in its log Bayes factors."""
    octaves = np.rint(table.ends[table.first[1:] - 1, 1] / np.log(2)).astype(int)
    bits, pieces, errors = zip(
        *(_fit(table, n, k, count) for k, count in enumerate(octaves)), strict=True
    )
    origin = np.cumsum([0, *map(len, pieces[:-1])]) - (_BIAS << np.array(bits))
    values = np.concatenate(pieces).ravel()
    aligned = vector.allocate(len(values) // LANES + 1)[: len(values)]
    aligned[:] = values
    top = np.minimum(1 + table.stretch * (1 / table.least_rho - 1), np.nextafter(2.0**octaves, 0))
    return Lookup(table.stretch, top, np.array(bits), origin, aligned), table.error + max(errors)


def _fit(table: GTable, n: int, k: int, octaves: int) -> tuple[int, Floats, float]:
    """Cut the octaves of one k finer until the pieces agree with the table."""
    for bits in range(3, 8):
        places = np.arange(2**bits)[:, None] + 0.5 + np.concatenate([_NODES, _CHECKS])
        q = np.vstack([2.0**octave * (1 + places / 2**bits) for octave in range(octaves)])
        bic = n / 2 * np.log1p((q - 1) / table.stretch[k]) - k / 2 * np.log(n)
        values = np.insert(curves(table, k, q), 1, bic, axis=2)
        centre = values[:, :1]
        pieces = _FIT @ (values[:, : len(_NODES)] - centre)
        pieces[:, -1:] += centre
        fitted = np.vander(_CHECKS, _DEGREE + 1) @ pieces
        errors = np.abs(fitted - values[:, len(_NODES) :]).max(axis=1)
        # The table's own panels meet only to within its error.
        allowed = _TOLERANCE + 2 * table.error + 2 * rounding(n, values[:, :, 1])
        if np.all(errors.max(axis=1) <= allowed):
            break
    return bits, pieces, float(errors[:, 0].max())


@inlined
def locate(lookup: Lookup, k: int, rho: Lanes, array: Floats, entry: int) -> None:
    """Write two entries: each rho's piece, as an integer, and its place there from -1/2 to 1/2."""
    stretch = item(lookup.stretch, k)
    q = stretch / rho + (1 - stretch)
    _split(array, entry, q, item(lookup.top, k), item(lookup.bits, k))


@inlined
def evaluate(lookup: Lookup, k: int, array: Floats, located: int, entry: int) -> None:
    """Write the four curves to four entries, from the two that ``locate`` wrote."""
    _evaluate(array, located, entry, lookup.pieces, item(lookup.origin, k))


@intrinsic
def _split(_: Any, array: Any, entry: Any, q: Any, top: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        q, top, bits = values[2], vector.repeat(builder, values[3]), values[4]
        one = FLOATS([1.0] * LANES)
        # Written this way round, the limits also replace a NaN.
        q = builder.select(builder.fcmp_ordered(">", q, one), q, one)
        raw = builder.bitcast(builder.select(builder.fcmp_ordered("<", q, top), q, top), INTS)
        piece = builder.lshr(raw, vector.repeat(builder, builder.sub(INT64(_MANTISSA), bits)))
        rest = builder.shl(raw, vector.repeat(builder, bits))
        rest = builder.and_(rest, INTS([2**_MANTISSA - 1] * LANES))
        place = builder.bitcast(builder.or_(rest, builder.bitcast(one, INTS)), FLOATS)
        out = vector.address(context, builder, signature, values, FLOATS)
        builder.store(builder.bitcast(piece, FLOATS), out, align=8)
        place = builder.fsub(place, FLOATS([1.5] * LANES))
        builder.store(place, builder.gep(out, [INT64(1)]), align=8)

    return types.none(array, types.int64, vector.lanes, types.f8, types.int64), emit


@intrinsic
def _evaluate(_: Any, array: Any, located: Any, entry: Any, pieces: Any, origin: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        quad = ir.VectorType(DOUBLE, _CURVES)
        numbers = vector.address(context, builder, signature, values, INT64)
        places = builder.bitcast(builder.gep(numbers, [INT64(LANES)]), DOUBLE.as_pointer())
        out = vector.address(context, builder, signature, [values[0], values[2]], quad)
        data = context.make_array(pieces)(context, builder, values[3]).data
        rows = builder.bitcast(data, quad.as_pointer())
        rows = builder.gep(rows, [builder.mul(values[4], INT64(_DEGREE + 1))])
        for group in range(LANES // 4):
            each = [
                _horner(
                    builder, rows, *(builder.gep(at, [INT64(lane)]) for at in (numbers, places))
                )
                for lane in range(4 * group, 4 * group + 4)
            ]
            for curve, value in enumerate(_transpose(builder, each)):
                builder.store(value, builder.gep(out, [INT64(curve * LANES // 4 + group)]), align=8)

    return types.none(array, types.int64, types.int64, pieces, types.int64), emit


def _horner(builder: Any, pieces: Any, piece: Any, x: Any) -> Any:
    rows = builder.gep(pieces, [builder.mul(builder.load(piece), INT64(_DEGREE + 1))])
    place = vector.repeat(builder, builder.load(x), _CURVES)
    value = builder.load(rows, align=8)
    for power in range(1, _DEGREE + 1):
        row = builder.load(builder.gep(rows, [INT64(power)]), align=8)
        value = builder.fadd(builder.fmul(value, place, flags=FUSED), row, flags=FUSED)
    return value


def _transpose(builder: Any, each: list[Any]) -> list[Any]:
    """Emit four lanes of each curve, from the four curves of each lane."""

    def pairs(vectors: list[Any], order: list[int]) -> list[Any]:
        return [
            vector.shuffle(builder, a, b, order)
            for a, b in zip(vectors[::2], vectors[1::2], strict=True)
        ]

    even, odd = pairs(each, [0, 4, 2, 6]), pairs(each, [1, 5, 3, 7])
    return [pairs(half, order)[0] for order in ([0, 1, 4, 5], [2, 3, 6, 7]) for half in (even, odd)]
