"""The proof that some variables are Gaussian given the rest.

Each node of a graph gets a bound on its degree as a polynomial in those variables. A log density
of degree at most 2 is that of a Gaussian. An operation that is not listed here has no bound.
"""

from collections.abc import Collection, Mapping, Sequence
from math import inf
from typing import Any

import pytensor.scalar as ps
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import get_underlying_scalar_constant_value
from pytensor.tensor.elemwise import CAReduce
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.linalg import CholeskySolve, Solve, SolveTriangular
from pytensor.tensor.math import Dot

from bayesreg._solving.operations import SHAPES, core, moved


def degrees(outputs: Sequence[Any], variables: Collection[Any]) -> list[float]:
    """Return a bound on each output's degree in some variables together."""
    found: dict[Any, float] = dict.fromkeys(variables, 1)
    for node in toposort(outputs):
        if any(given := [found.get(each, 0) for each in node.inputs]):
            found.update(dict.fromkeys(node.outputs, _degree(node, given)))
    return [found.get(output, 0) for output in outputs]


def gaussian_variables(log_density: Any, sizes: Mapping[Any, int]) -> list[Any]:
    """Return variables that are jointly Gaussian. Of two that multiply, the larger is taken."""
    chosen: list[Any] = []
    for variable in sorted(sizes, key=lambda variable: -sizes[variable]):
        if degrees([log_density], [*chosen, variable])[0] <= 2:
            chosen.append(variable)
    return [variable for variable in sizes if variable in chosen]


def _degree(node: Any, given: list[float]) -> float:
    op = core(node)
    if isinstance(op, SHAPES):
        return 0
    if isinstance(op, ps.Second):  # it takes only a shape from its first input
        return given[1]
    if isinstance(op, ps.Mul | Dot):
        return sum(given)
    if isinstance(op, ps.Sqr):
        return 2 * given[0]
    if isinstance(op, ps.Pow):
        power = get_underlying_scalar_constant_value(node.inputs[1], raise_not_constant=False)
        return given[0] * int(power) if not hasattr(power, "owner") and power in (1, 2) else inf
    places = _linear_in(node, op)
    others = (degree for place, degree in enumerate(given) if place not in places)
    return inf if any(others) else max(given)


def _linear_in(node: Any, op: Any) -> Sequence[int]:
    """Return the places of the inputs in which a node is linear while the others are fixed."""
    if isinstance(op, ps.Add | ps.Sub | ps.Neg | ps.Identity):
        return range(len(node.inputs))
    if isinstance(op, ps.Switch):
        return [1, 2]
    if isinstance(op, Solve | SolveTriangular | CholeskySolve):
        return [1]
    in_first = (
        isinstance(op, ps.TrueDiv | CheckAndRaise)
        or (isinstance(op, ps.Cast) and node.outputs[0].dtype == "float64")
        or (isinstance(op, CAReduce) and isinstance(op.scalar_op, ps.Add))
        or (isinstance(op, CumOp) and op.mode == "add")
    )
    return [0] if in_first else moved(node)
