"""The last levels of the tree, where most of its nodes are, as straight-line code.

A *twig* is the subtree of the last few terms when each is one column and all their subsets are
allowed. The recursions here run while compiling. They emit the steps of ``triangles`` for four
lanes at a time, with no loops and little traffic to memory. A single model is a twig of depth 0.

Bit r - 1 of a leaf's number says whether it has column r.
"""

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import chain, count
from operator import add
from typing import Any, NamedTuple

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from bayesreg._averaging.enumeration.lanes import INT64
from bayesreg._averaging.enumeration.records import LEAF_SIZE, NOISE, RHO, UV, WEIGHTS, V
from bayesreg._averaging.enumeration.registers import GROUPS, Entries, Group, Quad
from bayesreg._averaging.enumeration.triangles import SPREAD, factor_row


class _Sums(NamedTuple):
    noise: Quad
    spread: Quad
    rows: list[list[Quad]]


def _fold(rows: list[list[Quad]]) -> list[list[Quad]]:
    *x, weight = rows[-1]
    folded = []
    for *entries, old in rows[-2:0:-1]:
        lead = x.pop()
        weighted = weight * lead
        pivot = old + weighted * lead
        inverse = pivot.inverse()
        keep, take = old * inverse, weighted * inverse
        weight = weight * keep
        folded.append([*(keep * e + take * m for e, m in zip(entries, x, strict=True)), pivot])
        x = [m - lead * e for e, m in zip(entries, x, strict=True)]
    return [[rows[0][0] + weight * x[0] * x[0]], *folded[::-1]]


def _lift(sums: _Sums, u: list[Quad], scale: Quad) -> list[Quad]:
    def substitute(values: list[Quad]) -> Quad:
        return -reduce(add, (a * b for a, b in zip(u, values, strict=True)))

    order = range(len(u))
    products = [substitute([sums.rows[max(i, j)][1 + min(i, j)] for i in order]) for j in order]
    square = sums.spread * scale + substitute(products)
    return [substitute([row[0] for row in sums.rows]), *products, square]


def descent(depth: int) -> Callable[..., None]:
    """Return the intrinsic that finds the rho of each leaf under the factor at ``base``."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        with cgutils.for_range(builder, INT64(GROUPS)) as loop:
            entries = Group(context, builder, signature, values, loop.index).entries
            factor = entries("factors", values[1])
            starts = [factor_row.py_func(r) for r in range(depth + 1)]
            rows = [[factor[start + j] for j in range(r + 1)] for r, start in enumerate(starts)]
            _descend(rows, 0, entries("leaves"), entries("twig"), count())

    return intrinsic(lambda _, scratch, base: (types.none(scratch, types.int64), emit))


def _descend(
    rows: list[list[Quad]], leaf: int, leaves: Entries, saved: Entries, slots: Iterator[int]
) -> None:
    *u, pivot = rows[-1]
    if not u:
        leaves[leaf * LEAF_SIZE + RHO] = pivot
        return
    for value in (*u, pivot.inverse()):
        saved[next(slots)] = value
    _descend(rows[:-1], 2 * leaf + 1, leaves, saved, slots)
    _descend(_fold(rows), 2 * leaf, leaves, saved, slots)


def ascent(depth: int) -> Callable[..., None]:
    """Return the intrinsic that writes a twig's sums at ``base``, and adds to the tallies.

    The twig starts at open term ``i``, with ``added`` terms of the tail already in.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _, base, i, added, per_df = values
        with cgutils.for_range(builder, INT64(GROUPS)) as loop:
            entries = Group(context, builder, signature, values, loop.index).entries
            leaves, out = entries("leaves"), entries("sums", base)
            for kind in range(2):
                weights = [leaves[leaf * LEAF_SIZE + WEIGHTS + kind] for leaf in range(2**depth)]
                out[kind] = _tally(
                    weights, kind, entries("sides", i, 4), entries("sizes", added, 2)
                )
            sums = _ascend(depth, 0, leaves, entries("twig"), count(), Quad(builder, per_df))
            for entry, value in enumerate(chain([sums.spread], *sums.rows), SPREAD):
                out[entry] = value
            entries("state")[NOISE] += sums.noise

    def typer(_: Any, scratch: Any, base: Any, i: Any, added: Any, per_df: Any) -> Any:
        return types.none(scratch, types.int64, types.int64, types.int64, types.f8), emit

    return intrinsic(typer)


def _tally(weights: list[Quad], kind: int, sides: Entries, sizes: Entries) -> Quad:
    """Add the leaves' weights to the tallies of terms and of sizes, and return their sum."""
    depth = len(weights).bit_length() - 1
    for size in range(depth + 1):
        alike = (weight for leaf, weight in enumerate(weights) if leaf.bit_count() == size)
        sizes[2 * size + kind] += reduce(add, alike)
    for i in range(depth):
        halves = weights[: len(weights) // 2], weights[len(weights) // 2 :]
        for side, half in enumerate(halves):
            sides[4 * i + 2 * side + kind] += reduce(add, half)
        weights = [*map(add, *halves)]
    return weights[0]


def _ascend(
    r: int, leaf: int, leaves: Entries, saved: Entries, slots: Iterator[int], per_df: Quad
) -> _Sums:
    """Return the sums under a node that has r columns to decide."""
    if r == 0:
        weight, rho, v, uv = (leaves[leaf * LEAF_SIZE + entry] for entry in (WEIGHTS, RHO, V, UV))
        v, uv = weight * v, weight * uv
        u = weight - v
        u_squared = u - uv
        return _Sums(v + rho * u, uv + rho * u_squared, [[-u, u_squared]])
    mine = [next(slots) for _ in range(r + 1)]
    inside = _ascend(r - 1, 2 * leaf + 1, leaves, saved, slots, per_df)
    *row, inverse = (saved[slot] for slot in mine)
    new = _lift(inside, row, inverse * per_df)
    outside = _ascend(r - 1, 2 * leaf, leaves, saved, slots, per_df)
    rows = [[*map(add, a, b)] for a, b in zip(inside.rows, outside.rows, strict=True)]
    return _Sums(inside.noise + outside.noise, inside.spread + outside.spread, [*rows, new])
