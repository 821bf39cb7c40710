"""The weights of the models in a twig.

Each stage runs over all the leaves before the next begins, so the processor has independent work
while it waits for a division or a polynomial.
"""

import math

from bayesreg._averaging.enumeration.events import attend, begin, keep_best_fit, set_darkness
from bayesreg._averaging.enumeration.heaps import Pools
from bayesreg._averaging.enumeration.lanes import any_negative, inlined, item, load, store
from bayesreg._averaging.enumeration.lookup import Lookup, evaluate, locate
from bayesreg._averaging.enumeration.plan import LANES
from bayesreg._averaging.enumeration.records import (
    ANCHOR,
    CURVES,
    LEAF_SIZE,
    LOCATION,
    REFERENCE,
    RHO,
    TWIG,
    UV,
    Bundle,
    Findings,
    Powers,
    Problem,
    Scratch,
    TreeNode,
    V,
)
from bayesreg._averaging.enumeration.registers import GROUPS
from bayesreg._averaging.enumeration.weights import exponentials, exponentiate_factors, powers

_weigh_twig, _weigh_leaf = exponentials(TWIG), exponentials(0)
_weigh_dim_twig = exponentials(TWIG, dim=True)


@inlined
def weigh(
    problem: Problem,
    lookup: Lookup,
    scratch: Scratch,
    found: Findings,
    pools: Pools,
    bundle: Bundle,
    node: TreeNode,
    count: int,
    first: bool,
) -> None:
    """Go from rho to both weights in each of the ``count`` leaves under a node."""
    leaves, form = scratch.leaves, problem.powers
    for leaf in range(count):
        size = node.size + item(scratch.leaf_sizes, leaf)
        prior = item(scratch.leaf_priors, leaf) + item(problem.size_weight, size)
        scratch.leaf_offsets[leaf] = node.prior + prior
        if any_negative(load(leaves, leaf * LEAF_SIZE + RHO) - item(found.least_rho, size)):
            keep_best_fit(scratch, found, bundle, node, leaf)
    # With many rows and strong effects most models are faint, and few of those need attention.
    dim = scratch.met_faint[0] and count > 1 and not first
    by_powers = form.usable and count > 1 and not first and not dim
    alarms = _raise_to_powers(form, scratch, node) if by_powers else -1
    if alarms:
        _look_up(lookup, scratch, node, count)
        if first:
            begin(scratch, found, pools, bundle, count - 1)
            _set_anchors(form, scratch, node)
        attended = False
        for step in range(2 * GROUPS):
            kind, group = step // GROUPS, step % GROUPS
            if by_powers:
                alarm = alarms >> step & 1 == 1
            elif dim:
                alarm = _weigh_dim_twig(scratch, kind, group)
            elif count > 1:
                alarm = _weigh_twig(scratch, kind, group)
            else:
                alarm = _weigh_leaf(scratch, kind, group)
            if alarm:
                attend(scratch, found, pools, bundle, node.chosen, count, kind, group)
                attended = True
        if attended and scratch.met_faint[0]:
            set_darkness(scratch, found, bundle)
    if form.usable and alarms:
        # These stay in place until the lookup next overwrites them.
        for leaf in range(2**TWIG):
            store(leaves, leaf * LEAF_SIZE + V, form.v[0])
            store(leaves, leaf * LEAF_SIZE + UV, form.u[0] * form.v[0])


@inlined
def _look_up(lookup: Lookup, scratch: Scratch, node: TreeNode, count: int) -> None:
    leaves = scratch.leaves
    for leaf in range(count):
        at, k = leaf * LEAF_SIZE, node.columns + item(scratch.leaf_sizes, leaf)
        locate(lookup, k, load(leaves, at + RHO), leaves, at + LOCATION)
    for leaf in range(count):
        at, k = leaf * LEAF_SIZE, node.columns + item(scratch.leaf_sizes, leaf)
        evaluate(lookup, k, leaves, at + LOCATION, at + CURVES)


@inlined
def _set_anchors(form: Powers, scratch: Scratch, node: TreeNode) -> None:
    """Make the powers give weights in the same units as the exponentials."""
    for kind in range(2):
        level = scratch.leaf_offsets[0] - node.columns * form.penalty[kind]
        scratch.levels[kind] = level
        for lane in range(LANES):
            gap = level - scratch.state[(REFERENCE + kind) * LANES + lane]
            scratch.state[(ANCHOR + kind) * LANES + lane] = math.exp(2 * gap / form.halves[kind])


@inlined
def _raise_to_powers(form: Powers, scratch: Scratch, node: TreeNode) -> int:
    """Weigh a twig, and return a bit for each kind and group of lanes that needs attention."""
    for kind in range(2):
        for leaf in range(2**TWIG):
            penalty = (node.columns + item(scratch.leaf_sizes, leaf)) * form.penalty[kind]
            log_factor = scratch.leaf_offsets[leaf] - penalty - scratch.levels[kind]
            scratch.leaf_factors[(kind << TWIG) + leaf] = log_factor
    exponentiate_factors(scratch)
    alarms = 0
    for kind in range(2):
        for group in range(GROUPS):
            alarm = powers(scratch, kind, group, form.v[kind], form.u[kind], form.halves[kind])
            alarms |= alarm << kind * GROUPS + group
    return alarms
