"""PyTensor's operations as NumPy functions of whole stacks of arguments.

A stack has two leading axes, which broadcast: one for the values of the hyperparameters, and one
for the values of the Gaussian variables that are tried at each.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.ops import ViewOp
from pytensor.graph.op import HasInnerGraph
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import basic, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.linalg import Cholesky, SolveTriangular
from pytensor.tensor.math import Dot, Max
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.special import LogSumExp
from pytensor.tensor.type import float_dtypes
from scipy import sparse
from scipy.linalg import lapack
from scipy.special import logsumexp

from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._validation.pymc.interpreter import interpret

Step = tuple[Callable[..., list[np.ndarray]], Sequence[int]]
"""A function of stacks, and the places among a node's inputs of those that it takes."""

SHAPES = (Shape, Shape_i)
UPDATES = (subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor)
_MOVE_ONE = (
    subtensor.Subtensor, subtensor.AdvancedSubtensor, DimShuffle, Reshape,
    SpecifyShape, basic.Alloc, basic.ExtractDiag, basic.Split, basic.ScalarFromTensor,
    basic.TensorFromScalar, ViewOp,
)  # fmt: skip
_REDUCTIONS: dict[type, Any] = {
    ps.Add: np.add, ps.Mul: np.multiply, ps.AND: np.logical_and, ps.OR: np.logical_or,
}  # fmt: skip
_ELEMENTWISE: dict[type, Any] = {
    ps.Add: lambda *terms: reduce(np.add, terms),
    ps.Mul: lambda *factors: reduce(np.multiply, factors),
    ps.Identity: lambda x: x,
    ps.Softplus: lambda x: np.logaddexp(0, x),
    ps.Clip: np.clip,
    ps.Reciprocal: lambda x: 1 / x,
}


def core(node: Any) -> Any:
    """Return a node's operation, without any broadcasting around it."""
    if isinstance(node.op, Elemwise):
        return node.op.scalar_op
    return node.op.core_op if isinstance(node.op, Blockwise) else node.op


def moved(node: Any) -> Sequence[int]:
    """Return the places of the inputs whose elements a node only rearranges or adds up."""
    if isinstance(node.op, basic.Join | basic.MakeVector):
        return range(len(node.inputs))
    if isinstance(node.op, UPDATES):
        return [0, 1]
    return [0] if isinstance(node.op, _MOVE_ONE) else []


def performer(node: Any) -> Callable[..., list[Any]]:
    """Return a node as a function of single values. Most have PyTensor's own."""
    if isinstance(node.op, HasInnerGraph):
        inputs = [each.type() for each in node.inputs]
        return interpret(inputs, node.op.make_node(*inputs).outputs)

    if isinstance(node.op, Elemwise) and len(node.inputs) == 1 and (function := _function(node)):
        return lambda x: [np.asarray(function(np.asarray(x)), node.outputs[0].dtype)]

    def perform(*arguments: Any) -> list[Any]:
        cells: list[list[Any]] = [[None] for _ in node.outputs]
        node.op.perform(node, list(arguments), cells)
        return [cell[0] for cell in cells]

    return perform


def step_for(node: Any, examples: Sequence[Any], varies: Sequence[bool]) -> Step:
    """Return a node as a function of stacks, given an example of each input."""
    op, every = core(node), range(len(examples))
    places = moved(node)
    if places and not any(varies[i] for i in every if i not in places):
        adds = isinstance(op, UPDATES) and not op.set_instead_of_inc
        return (_increment(op, examples) if adds else _gather(node, examples, places)), places
    if isinstance(op, ps.Second):
        full = np.broadcast_shapes(*map(np.shape, examples))
        return lambda x: [np.broadcast_to(x, (*x.shape[:2], *full))], [1]
    if isinstance(op, ps.Pow) and not varies[1] and np.size(examples[1]) == 1:
        power = float(np.ravel(examples[1])[0])
        return lambda x: [x if power == 1 else x**power], [0]
    if function := _function(node):
        return lambda *stacks: [function(*stacks)], every
    return _one_by_one(node, examples, varies), np.flatnonzero(varies).tolist()


def _function(node: Any) -> Callable[..., Any] | None:
    op, dtype = core(node), getattr(node.outputs[0], "dtype", float)
    if isinstance(node.op, Elemwise) and len(node.outputs) == 1:
        if isinstance(op, ps.Cast):
            return lambda x: x.astype(dtype)
        function = _ELEMENTWISE.get(type(op)) or _usual(op, dtype)
        if len(node.inputs) == 1 and dtype in float_dtypes:  # or NumPy may work in half precision
            return lambda x: function(x.astype(float, copy=False))
        return function
    if isinstance(op, CAReduce) and type(op.scalar_op) in _REDUCTIONS:
        axes = range(node.inputs[0].ndim) if op.axis is None else op.axis
        return partial(_REDUCTIONS[type(op.scalar_op)].reduce, axis=tuple(a + 2 for a in axes))
    if isinstance(op, Max) and dtype in float_dtypes:
        axes = range(node.inputs[0].ndim) if op.axis is None else op.axis
        return partial(np.max, axis=tuple(a + 2 for a in axes), initial=-np.inf)
    if isinstance(op, LogSumExp):
        return partial(logsumexp, axis=tuple(a + 2 if a >= 0 else a for a in op.axis))
    if isinstance(op, CheckAndRaise):
        return partial(_checked, -np.inf if isinstance(op, CheckParameterValue) else np.nan)
    if isinstance(node.op, CumOp) and op.mode == "add":
        return partial(np.cumsum, axis=op.axis + 2)
    if isinstance(op, Dot):
        return _product
    if isinstance(op, Cholesky) and op.lower:
        return cholesky
    if isinstance(op, SolveTriangular) and not op.unit_diagonal:
        return partial(_solve, op)
    return None


def _usual(op: Any, dtype: Any) -> Callable[..., Any]:
    """Return the function of NumPy or SciPy that a scalar operation names, or else a loop."""
    if not (spec := getattr(op, "nfunc_spec", None)):
        return np.vectorize(op.impl, [dtype])
    return resolve_name(spec[0] if "." in spec[0] else f"numpy.{spec[0]}")


def _checked(otherwise: float, x: Floats, *conditions: np.ndarray) -> Floats:
    holds = reduce(np.logical_and, conditions)
    if holds.all():
        return x
    return np.where(holds.reshape(holds.shape + (1,) * (x.ndim - 2)), x, otherwise)


def _flat(stack: np.ndarray) -> np.ndarray:
    return stack.reshape(*stack.shape[:2], -1)


def _gather(node: Any, examples: Sequence[Any], places: Sequence[int]) -> Any:
    """Let the operation rearrange the elements' numbers once, and then follow those."""
    numbered, end = list(examples), 0
    for i in places:
        size = np.size(examples[i])
        numbered[i] = np.arange(end, end := end + size).reshape(np.shape(examples[i]))
    if isinstance(node.op, basic.MakeVector | basic.ScalarFromTensor | basic.TensorFromScalar):
        picks = [np.arange(end).reshape((-1,) * node.outputs[0].type.ndim)]
    else:
        picks = [np.asarray(each, int) for each in performer(node)(*numbered)]
    if len(places) == len(picks) == 1 and np.array_equal(picks[0].ravel(), np.arange(end)):
        return lambda x: [x.reshape(*x.shape[:2], *picks[0].shape)]

    def gather(*stacks: np.ndarray) -> list[np.ndarray]:
        parts = list(map(_flat, stacks))
        if len(parts) > 1:
            lead = np.broadcast_shapes(*(part.shape[:2] for part in parts))
            parts = [np.concatenate([np.broadcast_to(p, (*lead, p.shape[2])) for p in parts], 2)]
        return [parts[0].take(pick, axis=2) for pick in picks]

    return gather


def _increment(op: Any, examples: Sequence[Any]) -> Any:
    """Return ``x[index] += y``, in which an index may repeat, as a sparse product."""
    x, y = (np.arange(np.size(each)).reshape(np.shape(each)) for each in examples[:2])
    to = x[subtensor.indices_from_subtensor(examples[2:], op.idx_list)]
    where = np.ravel(to), np.broadcast_to(y, np.shape(to)).ravel()
    if getattr(op, "ignore_duplicates", False):
        last = np.size(to) - 1 - np.unique(where[0][::-1], return_index=True)[1]
        where = where[0][last], where[1][last]
    matrix = sparse.csr_array((np.ones(len(where[0])), where), shape=(x.size, y.size))

    def increment(base: Floats, more: Floats) -> list[Floats]:
        rows = more.reshape(more.shape[0] * more.shape[1], y.size)
        return [base + (matrix @ rows.T).T.reshape(*more.shape[:2], *x.shape)]

    return increment


def _one_by_one(node: Any, examples: Sequence[Any], varies: Sequence[bool]) -> Any:
    perform, places = performer(node), np.flatnonzero(varies)
    likes = perform(*examples)

    def loop(*stacks: np.ndarray) -> list[np.ndarray]:
        lead, arguments = np.broadcast_shapes(*(s.shape[:2] for s in stacks)), list(examples)
        stacks = tuple(np.broadcast_to(s, lead + s.shape[2:]) for s in stacks)
        found = [np.zeros(lead + np.shape(like), np.asarray(like).dtype) for like in likes]
        for i, j in np.ndindex(lead):
            for place, stack in zip(places, stacks, strict=True):
                arguments[place] = np.array(stack[i, j], node.inputs[place].dtype)
            try:
                values = perform(*arguments)
            except (ValueError, IndexError):  # a singular matrix, or a label out of range
                values = [np.full(each.shape[2:], np.nan).astype(each.dtype) for each in found]
            for each, value in zip(found, values, strict=True):
                if np.shape(value) != each.shape[2:]:
                    raise BayesregError(
                        "solve needs fixed shapes, and one here depends on the parameters. Use "
                        "pm.math.switch in place of a mask."
                    )
                each[i, j] = value
        return found

    return loop


def _product(a: Floats, b: Floats) -> Floats:
    """Multiply matrices, with one large product wherever many share a factor."""
    lead, (m, k), n = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2:], b.shape[-1]
    if n == 1 and set(a.shape[1:-2]) == {1}:
        return (b.reshape(len(b), -1, k) @ a.reshape(len(a), m, k).mT).reshape(*lead, m, n)
    if set(b.shape[1:-2]) == {1}:
        return (a.reshape(len(a), -1, k) @ b.reshape(len(b), k, n)).reshape(*lead, m, n)
    return a @ b


def _each_matrix(routine: Callable[..., tuple[Floats, int]], matrices: Floats) -> Floats:
    found = np.full(matrices.shape, np.nan)
    for i in np.ndindex(matrices.shape[:-2]) if matrices.size else ():
        result, failed = routine(matrices[i], lower=1)
        if not failed:
            found[i] = result
    return found


def cholesky(matrices: Floats) -> Floats:
    """Return lower roots, with NaN for a matrix that has none."""
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return _each_matrix(lapack.dpotrf, matrices)


def invert_lower(matrices: Floats) -> Floats:
    """Return the inverses of lower triangles, with NaN for a singular one."""
    return _each_matrix(lapack.dtrtri, np.tril(matrices))


def _solve(op: Any, a: Floats, b: Floats) -> Floats:
    inverse = invert_lower(a) if op.lower else invert_lower(a.mT).mT
    return _product(inverse, b) if op.b_ndim == 2 else _product(inverse, b[..., None])[..., 0]
