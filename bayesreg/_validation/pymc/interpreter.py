"""PyTensor graphs as functions that run without waiting for a compiler."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from math import prod
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.compile import Mode
from pytensor.graph import (
    Constant,
    FunctionGraph,
    ancestors,
    graph_inputs,
    rewrite_graph,
    vectorize_graph,
)
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.scan.op import Scan
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomGeneratorType
from pytensor.tensor.rewriting.basic import local_view_op

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError

# These functions are called too few times to repay compiling them.
_INTERPRETED = Mode("py", "None")
_STABLE = Mode("py", RewriteDatabaseQuery(include=["canonicalize", "stabilize"]))
_BLOCK = 2**21  # numbers simulated at once
_SMALL = 2**12  # entries of a matrix


def plain(outputs: Sequence[Any], *rewrites: str) -> list[Any]:
    """Return copies of graphs in plain tensors, with none of ``pymc.dims``'s labelled ones."""
    tensors = [pt.as_tensor(output, allow_xtensor_conversion=True) for output in outputs]
    graph = FunctionGraph(outputs=tensors, copy_inputs=False)
    rewrite_graph(graph, include=["lower_xtensor", *rewrites])
    return graph.outputs


def interpret(inputs: Iterable[Any], outputs: Sequence[Any]) -> Callable[..., list[np.ndarray]]:
    return pytensor.function(list(inputs), outputs, mode=_INTERPRETED, on_unused_input="ignore")


def input_like(variable: Any, *leading: None) -> Any:
    # pt.tensor would try to read a name such as Bambi's "1|group" as a dtype.
    return pt.TensorType(variable.dtype, (*leading, *variable.type.shape))(variable.name)


def _is_generator(variable: Any) -> bool:
    return isinstance(variable.type, RandomGeneratorType)


def is_random(outputs: Sequence[Any]) -> bool:
    """Return whether any of some graphs draws random numbers."""
    return any(map(_is_generator, graph_inputs(outputs)))


def _log_density(inputs: Sequence[Any], logp: Any) -> Callable[..., list[np.ndarray]]:
    """Interpret a log density. A parameter that is out of range gives −∞, and does not raise."""
    with pm.Model(model=None):  # or PyMC would follow the check_bounds of the user's open model
        return pm.compile(list(inputs), plain([logp]), mode=_STABLE, on_unused_input="ignore")


def log_sum(inputs: Sequence[Any], terms: Sequence[Any]) -> Callable[[Sequence[Any]], Floats]:
    """Return the sum of some log densities as a function of stacks of their inputs."""
    total = pt.sum([term.sum() for term in plain(terms)])
    function = _log_density(inputs, total)

    def at(stacks: Sequence[Any], i: int) -> Any:
        try:
            return function(*(stack[i, ...] for stack in stacks))[0]
        except (IndexError, ValueError):  # a label out of range, or a matrix that has no root
            return -np.inf

    def at_each(stacks: Sequence[Any]) -> Floats:
        with np.errstate(all="ignore"):
            values = np.array([at(stacks, i) for i in range(len(stacks[0]))], dtype=float)
        return np.where(np.isnan(values), -np.inf, values)

    return at_each


def _stacked(variable: Any, stacks: Mapping[Any, Any]) -> Any:
    """Return a variable at a whole stack of points, which needs no compiler; or else None."""
    node = variable.owner
    size = node.inputs[1] if node and isinstance(node.op, RandomVariable) else None
    if size is not None and getattr(size.type, "shape", None) == (0,):
        # PyTensor cannot stack a draw whose size is given as ().
        variable = node.op.make_node(node.inputs[0], None, *node.inputs[2:]).outputs[-1]
    nodes = {v.owner for v in ancestors([variable]) if v.owner}
    random = [node for node in nodes if any(map(_is_generator, node.inputs))]
    # A step that does not depend on the point would be taken once for the whole stack.
    steps = variable, *(node.outputs[-1] for node in random)
    if (
        any(stacks.keys().isdisjoint(ancestors([step])) for step in steps)
        or not all(isinstance(node.op, RandomVariable) for node in random)
        or any(isinstance(node.op, Scan) for node in nodes)
    ):
        return None
    try:
        # Or else a named variable would be copied point by point, and a draw's size be found by
        # broadcasting its parameters number by number.
        variable = rewrite_graph(variable, (), in2out(local_view_op), clone=True)
        return plain([vectorize_graph(variable, stacks)], "local_second_to_alloc")[0]
    except (ValueError, NotImplementedError):
        return None


class Batched:
    """A graph of some inputs, evaluated at many values of them."""

    def __init__(self, inputs: Sequence[Any], output: Any) -> None:
        stacks = {each: input_like(each, None) for each in inputs}
        stacked = _stacked(output, stacks)
        self._stacked, self._inputs = stacked is not None, inputs
        self._leaves = list(graph_inputs([output]))
        self._function = pm.compile(
            list(stacks.values()) if self._stacked else inputs,
            stacked if self._stacked else output,
            mode=_INTERPRETED if self._stacked else None,
            on_unused_input="ignore",
        )

    def __call__(
        self, columns: Iterable[Any], elements: Ints | None = None, size: int = 1, seed: int = 0
    ) -> np.ndarray:
        """Return the output at each point, or some of its ``size`` elements."""
        values = [np.asarray(c, v.dtype) for c, v in zip(columns, self._inputs, strict=True)]
        shared = self._function.get_shared()
        for count, generator in enumerate(filter(_is_generator, shared)):
            generator.set_value(np.random.default_rng([seed, count]))
        data = [v.data for v in self._leaves if isinstance(v, Constant)]
        data += [v.get_value(borrow=True) for v in shared]
        # What is computed for a point is seldom larger than the result, the data's longest side or
        # a small matrix among the data, which may be factorised.
        sides = [n for each in data for n in (*np.shape(each), min(np.size(each), _SMALL))]
        step = max(1, _BLOCK // max(size, 1, *sides))

        def block(start: int) -> np.ndarray:
            if self._stacked:
                found = self._function(*(value[start : start + step] for value in values))
            else:
                rows = range(len(values[0]))[start : start + step]
                found = np.array([self._function(*(v[i, ...] for v in values)) for i in rows])
            return found if elements is None else found.reshape(len(found), -1)[:, elements]

        with np.errstate(all="ignore"):
            return np.concatenate([block(start) for start in range(0, len(values[0]) or 1, step)])


def functions_of_dist(dist: Any, where: str) -> tuple[tuple[int, ...], Any, Any, bool]:
    """Return a ``.dist()``'s shape, flat log density and sampler, and whether it is one whole."""
    value = dist.type()

    @cache
    def drawing(count: int) -> Any:
        return pm.compile([], change_dist_size(dist, [count], expand=True), mode=_INTERPRETED)

    try:
        logp = pm.logp(dist, value).sum()
        shape = drawing(1)().shape[1:]
    except (NotImplementedError, TypeError, ValueError, RuntimeError, AttributeError) as error:
        raise BayesregError(f"{where} is not a .dist() that PyMC can evaluate: {error}") from error
    if is_random([logp]):
        raise BayesregError(f"{where} has random parameters. Give it numbers.")
    density = _log_density([value], logp)

    def sample(count: int, rng: np.random.Generator) -> Floats:
        for generator in filter(_is_generator, drawing(count).get_shared()):
            generator.set_value(rng.spawn(1)[0])
        return drawing(count)().reshape(count, -1).astype(float)

    def log_density(x: Floats) -> float:
        return float(density(x.reshape(shape).astype(dist.dtype))[0])

    return shape, log_density, sample, prod(shape) == 1 or bool(dist.owner.op.ndim_supp)
