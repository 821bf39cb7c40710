"""The compiled walk over one chunk of models.

A model is a *head*, listed by the plan, and a subset of the *tail*, which is the last few terms.
Heads with the same counts of terms and columns and the same open terms have trees of the same
shape below them, so a bundle of them walks its tree in step, one head to a lane.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesreg._averaging.enumeration.events import offset, pour, write_model
from bayesreg._averaging.enumeration.heaps import Pools
from bayesreg._averaging.enumeration.lanes import (
    any_negative,
    entry_point,
    inlined,
    internal,
    item,
    load,
    store,
    tune_for_lanes,
)
from bayesreg._averaging.enumeration.leaves import weigh
from bayesreg._averaging.enumeration.lookup import Lookup
from bayesreg._averaging.enumeration.plan import LANES
from bayesreg._averaging.enumeration.records import (
    HEAD_PRIOR,
    NOISE,
    RHO,
    SINGULAR,
    TWIG,
    VISITED,
    Bundle,
    Findings,
    Problem,
    Scratch,
    TreeNode,
)
from bayesreg._averaging.enumeration.triangles import (
    BIC_WEIGHT,
    WEIGHT,
    add,
    factor_row,
    fold,
    lift,
    residual,
    sums_row,
)
from bayesreg._averaging.enumeration.unrolled import ascent, descent
from bayesreg._core.arrays import Ints

# The pivots of an empty factor. They keep rotations defined where columns outnumber rows.
_EMPTY = 1e-80

_descend_twig, _ascend_twig, _ascend_leaf = descent(TWIG), ascent(TWIG), ascent(0)


@entry_point
def walk_chunk(*arguments: Any) -> None:
    """Call the kernel from Python."""
    _walk_chunk(*arguments)


@inlined
def _walk_chunk(
    problem: Problem,
    lookup: Lookup,
    scratch: Scratch,
    found: Findings,
    pools: Pools,
    heads: NDArray[np.int16],
    bounds: Ints,
    open_terms: Ints,
) -> None:
    """Add every model under ``heads`` to ``found`` and ``pools``, stopping at a singular one."""
    for i in range(len(open_terms)):
        bundle = _set_out(problem, scratch, heads, bounds[i], bounds[i + 1], open_terms[i])
        _factorise(problem, scratch, bundle)
        _walk(problem, lookup, scratch, found, pools, bundle)
        if found.status[SINGULAR]:
            return
        _gather_weights(problem, scratch, found, bundle, open_terms[i])
        _gather_moments(scratch, found, bundle)


@internal
def _set_out(
    problem: Problem,
    scratch: Scratch,
    heads: NDArray[np.int16],
    start: int,
    stop: int,
    open_terms: int,
) -> Bundle:
    """Number each lane's columns: the response, the open terms backwards, then the head."""
    starts, n_open, n_columns = problem.starts, 0, 0
    for place in range(len(problem.needs)):
        if open_terms >> place & 1:
            scratch.places[n_open] = place
            n_open += 1
    scratch.edges[n_open] = 0
    for lane in range(LANES):
        head = min(start + lane, stop - 1)
        scratch.sources[lane, 0] = len(problem.columns) - 1
        n_columns, prior = 0, 0.0
        for i in range(n_open - 1, -1 - heads.shape[1], -1):
            term = problem.first_tail + scratch.places[i] if i >= 0 else heads[head, i]
            for column in range(starts[term + 1] - 1, starts[term] - 1, -1):
                n_columns += 1
                scratch.sources[lane, n_columns] = column
                scratch.least_pivot[n_columns * LANES + lane] = problem.least_pivot[column]
            if i >= 0:
                scratch.edges[i] = n_columns
            else:
                prior += problem.term_weight[term]
        scratch.state[HEAD_PRIOR * LANES + lane] = prior
    return Bundle(
        heads, start, stop - start, n_open, n_columns - scratch.edges[0], problem.first_tail
    )


@internal
def _factorise(problem: Problem, scratch: Scratch, bundle: Bundle) -> None:
    """Build each lane's factor by folding in the rows of its columns, and clear the tallies."""
    factors, root = scratch.factors, scratch.root
    count = scratch.edges[0] + bundle.head_columns + 1
    for r in range(count):
        for j in range(r + 1):
            store(factors, root + factor_row(r) + j, _EMPTY if j == r else 0.0)
    spare = root + factor_row(count)
    store(factors, spare + count, 1.0)
    for row in range(problem.columns.shape[1]):
        for lane in range(LANES):
            for r in range(count):
                column = np.uint64(scratch.sources[lane, r])
                factors[np.uint64((spare + r) * LANES + lane)] = problem.columns[column, row]
        fold(factors, root, root, count)
    for i in range(4 * bundle.n_open):
        store(scratch.sides, i, 0.0)
    for i in range(2 * bundle.n_open + 2):
        store(scratch.sizes, i, 0.0)
    store(scratch.state, NOISE, 0.0)


@inlined
def _credit(scratch: Scratch, base: int, i: int, side: int) -> None:
    """Count the models below a node as being without (0) or with (1) open term i."""
    add(scratch.sides, 4 * i + 2 * side, load(scratch.sums, base + WEIGHT))
    add(scratch.sides, 4 * i + 2 * side + 1, load(scratch.sums, base + BIC_WEIGHT))


@inlined
def _exclude(scratch: Scratch, base: int, i: int) -> None:
    """Form the factor without open term i in the next block."""
    source = base
    for r in range(scratch.edges[i], scratch.edges[i + 1], -1):
        fold(scratch.factors, source, base - scratch.stride, r)
        source = base - scratch.stride


@internal
def _walk(
    problem: Problem,
    lookup: Lookup,
    scratch: Scratch,
    found: Findings,
    pools: Pools,
    bundle: Bundle,
) -> None:
    """Visit the tail's allowed subsets depth first, including each term before excluding it."""
    factors, sums = scratch.factors, scratch.sums
    places, edges, priors = scratch.places, scratch.edges, scratch.priors
    n_open, head_size = bundle.n_open, bundle.heads.shape[1]
    base, size, k = scratch.root, head_size, bundle.head_columns
    i = chosen = visited = 0
    tune_for_lanes()
    twig_start, twig_needs = _set_out_twig(problem, scratch, n_open)
    while True:
        room = min(problem.max_size - size, problem.max_columns - k)
        twig = i == twig_start and room >= TWIG and not twig_needs & ~chosen
        if i < n_open and room > 0 and not twig:
            width, place = item(edges, i) - item(edges, i + 1), item(places, i)
            if k + width <= problem.max_columns and not item(problem.needs, place) & ~chosen:
                chosen, size, k = chosen | 1 << place, size + 1, k + width
                priors[i + 1] = priors[i] + item(problem.term_weight, problem.first_tail + place)
            else:
                for entry in range(sums_row(edges[i] + 1)):
                    store(sums, base + entry, 0.0)
                _exclude(scratch, base, i)
                base -= scratch.stride
                priors[i + 1] = priors[i]
            i += 1
            continue

        if twig:
            _descend_twig(scratch, base)
        else:
            store(scratch.leaves, RHO, residual(factors, base, item(edges, i)))
        count, node = 2**TWIG if twig else 1, TreeNode(chosen, item(priors, i), size, k)
        weigh(problem, lookup, scratch, found, pools, bundle, node, count, visited == 0)
        visited += count
        if twig:
            _ascend_twig(scratch, base, i, size - head_size, problem.per_df)
            # Exclusions only raise pivots, so the twig's least are those of its full model.
            for r in range(1, TWIG + 1):
                if _is_singular(scratch, found, bundle, base, r, chosen | scratch.leaf_terms[-1]):
                    return
        else:
            _ascend_leaf(scratch, base, i, size - head_size, problem.per_df)
            for entry in range(sums_row(1), sums_row(item(edges, i) + 1)):
                store(sums, base + entry, 0.0)
            for later in range(i, n_open):
                _credit(scratch, base, later, 0)

        i -= 1
        while i >= 0 and not chosen >> places[i] & 1:
            _credit(scratch, base, i, 0)
            for entry in range(base, base + sums_row(edges[i + 1] + 1)):
                add(sums, entry + scratch.stride, load(sums, entry))
            base += scratch.stride
            i -= 1
        # Back at the root, the head's columns are lifted like one more term.
        top = edges[i] if i >= 0 else edges[0] + bundle.head_columns
        for r in range(edges[i + 1] + 1, top + 1):
            lift(factors, sums, base, r, problem.per_df)
            if _is_singular(scratch, found, bundle, base, r, chosen):
                return
        if i < 0:
            found.status[VISITED] += visited * bundle.live
            return
        _credit(scratch, base, i, 1)
        chosen, size, k = chosen ^ 1 << places[i], size - 1, k - (top - edges[i + 1])
        _exclude(scratch, base, i)
        base -= scratch.stride
        priors[i + 1] = priors[i]
        i += 1


@internal
def _set_out_twig(problem: Problem, scratch: Scratch, n_open: int) -> tuple[int, int]:
    """Describe the leaves; return the open term where twigs start, or -1, and what they need."""
    start, needs = n_open - TWIG, 0
    if start < 0 or scratch.edges[start] != TWIG:
        return -1, needs
    for bit in range(TWIG):
        place = scratch.places[n_open - 1 - bit]
        needs |= problem.needs[place]
        weight = problem.term_weight[problem.first_tail + place]
        for leaf in range(1 << bit):
            scratch.leaf_sizes[leaf | 1 << bit] = scratch.leaf_sizes[leaf] + 1
            scratch.leaf_terms[leaf | 1 << bit] = scratch.leaf_terms[leaf] | 1 << place
            scratch.leaf_priors[leaf | 1 << bit] = scratch.leaf_priors[leaf] + weight
    return start, needs


@inlined
def _is_singular(
    scratch: Scratch, found: Findings, bundle: Bundle, base: int, r: int, chosen: int
) -> bool:
    """Return whether column r depends on those before it in some lane, and record that model."""
    pivot = base + factor_row(r) + r
    if not any_negative(load(scratch.factors, pivot) - load(scratch.least_pivot, r)):
        return False
    found.status[SINGULAR] = 1
    for lane in range(bundle.live):
        if not scratch.factors[pivot * LANES + lane] >= scratch.least_pivot[r * LANES + lane]:
            write_model(found.singular, np.int64(0), bundle, lane, chosen)
    return True


@internal
def _gather_weights(
    problem: Problem, scratch: Scratch, found: Findings, bundle: Bundle, open_terms: int
) -> None:
    """Move each lane's weights into the chunk's tallies."""
    tallies, head_size = found.tallies, bundle.heads.shape[1]
    for kind in range(2):
        for lane in range(bundle.live):
            head, unit = bundle.start + lane, offset(scratch.state, kind, lane)
            total = unit + math.log(scratch.sums[(scratch.root + kind) * LANES + lane])
            found.head_totals[kind, head] = total
            for i in range(head_size):
                pour(tallies, kind, 1, bundle.heads[head, i], total)
            for place in range(len(problem.needs)):
                if not open_terms >> place & 1:
                    pour(tallies, kind, 0, problem.first_tail + place, total)
            for i in range(2 * bundle.n_open):
                weight = scratch.sides[(2 * i + kind) * LANES + lane]
                term = problem.first_tail + scratch.places[i >> 1]
                pour(tallies, kind, i & 1, term, unit + math.log(weight))
            for added in range(min(bundle.n_open, problem.max_size - head_size) + 1):
                weight = scratch.sizes[(2 * added + kind) * LANES + lane]
                pour(tallies, kind, 2, head_size + added, unit + math.log(weight))


@internal
def _gather_moments(scratch: Scratch, found: Findings, bundle: Bundle) -> None:
    """Move each lane's sums of coefficients and products into the chunk's."""
    sums, p = scratch.sums, len(found.means) - 1
    for lane in range(bundle.live):
        total = found.head_totals[0, bundle.start + lane]
        # The margin makes this costly step rare.
        if total > found.scale[0] + 20:
            shrink = math.exp(found.scale[0] - total)
            found.scale[0] = total
            for a in range(p + 1):
                found.means[a] *= shrink
                for b in range(p + 1):
                    found.products[a, b] *= shrink
        unit = math.exp(offset(scratch.state, 0, lane) - found.scale[0])
        found.products[p, p] += unit * sums[(scratch.root + WEIGHT) * LANES + lane]
        found.means[p] += unit * scratch.state[NOISE * LANES + lane]
        for r in range(1, scratch.edges[0] + bundle.head_columns + 1):
            row, a = scratch.root + sums_row(r), scratch.sources[lane, r]
            found.means[a] += unit * sums[row * LANES + lane]
            for j in range(1, r + 1):
                b = scratch.sources[lane, j]
                found.products[a, b] += unit * sums[(row + 1 + j) * LANES + lane]
