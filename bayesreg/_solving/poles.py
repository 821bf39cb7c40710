"""The moments that a quantity lacks because it divides by something that can be zero."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.traversal import toposort
from scipy.optimize.elementwise import find_root

from bayesreg._core.arrays import Floats
from bayesreg._core.blocks import blocks
from bayesreg._solving.operations import core
from bayesreg._solving.posterior import Posterior
from bayesreg._solving.program import Program
from bayesreg._solving.proof import degrees

_STRETCHES = np.array([1, 5, 100, 1e4])  # of some draws about their mean, to reach a distant zero
_NEAR, _NEARER = 1e-5, 1e-7  # distances from a zero, in posterior sds


def pole_powers(posterior: Posterior, program: Program) -> Floats:
    """Return, for each element, the greatest p such that it grows as |x|⁻ᵖ at a divisor's zero.

    Its moment of order k exists only if kp < 1.
    """
    conditional, powers = posterior.conditional, np.zeros(program.examples[0].size)
    divisors = _divisors(program.outputs, conditional.reading.start)
    if not divisors:
        return powers
    divisor = conditional.program([pt.concatenate([each.ravel() for each in divisors])])
    rng, d = np.random.default_rng(0), len(conditional.start)
    theta = posterior.nodes.resampled(32, rng)
    drawn = np.hstack([theta, conditional.draw(theta, rng)[:, 0]])
    middle, sds = drawn.mean(axis=0), drawn.std(axis=0) + 1e-300
    moves = np.concatenate(middle + np.multiply.outer(_STRETCHES, drawn - middle)) - drawn[0]

    def at(function: Program, points: Floats) -> Floats:
        return sum(function(points[:, :d], points[:, None, d:]))[:, 0]  # type: ignore[index]

    def crossing(t: Floats, move: Any, element: Any) -> Floats:
        return at(divisor, drawn[0] + t[:, None] * moves[move])[np.arange(len(t)), element]

    signs = np.sign(at(divisor, drawn[0] + moves))
    opposite = signs * signs[0] < 0
    elements, usual = np.flatnonzero(opposite.any(axis=0)), np.abs(at(program, drawn[:1]))
    for some in blocks(len(elements), signs.shape[1] + len(powers) + len(sds)):
        move = opposite[:, elements[some]].argmax(axis=0)
        found = find_root(crossing, (0.0, 1.0), args=(move, elements[some]), maxiter=100)
        way = moves[move] / np.abs(moves[move] / sds).max(axis=1, keepdims=True)
        zeros = drawn[0] + np.nan_to_num(found.x)[:, None] * moves[move]
        for side in (way, -way):
            near, nearer = (np.abs(at(program, zeros + gap * side)) for gap in (_NEAR, _NEARER))
            # A little of the usual size keeps rounding from passing for growth.
            growth = np.log((nearer + 1e-6 * usual) / (near + 1e-6 * usual))
            growth = np.where(np.isinf(nearer), np.inf, growth) / np.log(_NEAR / _NEARER)
            possible = np.isfinite(at(conditional.density, zeros + _NEAR * side))[:, 0]
            powers = np.fmax.reduce(np.vstack([powers, growth[possible]]))
    return powers


def _divisors(outputs: Sequence[Any], variables: Any) -> list[Any]:
    """Return graphs of the variables that change sign wherever the outputs may divide by zero."""
    found = []
    for node in toposort(outputs):
        op = core(node)
        if isinstance(op, ps.TrueDiv | ps.Reciprocal):
            found.append(node.inputs[-1])
        elif isinstance(op, ps.Tan):
            found.append(pt.cos(node.inputs[0]))
        elif isinstance(op, ps.Pow) and degrees(node.outputs, node.inputs[:1])[0] > 2:
            found.append(node.inputs[0])
    folded = (n for n in toposort(found) if isinstance(core(n), ps.Abs | ps.Sqr | ps.Pow))
    found = list(dict.fromkeys([*found, *(node.inputs[0] for node in folded)]))
    return [each for each, degree in zip(found, degrees(found, variables), strict=True) if degree]
