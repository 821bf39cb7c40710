"""Functions of a PyMC model's free variables, on their own scale."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob import conditional_logp
from pytensor.compile import Mode, SharedVariable
from pytensor.graph import (
    Constant,
    FunctionGraph,
    ancestors,
    graph_inputs,
    graph_replace,
    rewrite_graph,
    vectorize_graph,
)
from pytensor.scan.op import Scan
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomGeneratorType
from pytensor.xtensor import as_xtensor

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError, suggestion
from bayesreg._validation import internals

Points = Mapping[str, np.ndarray]
"""Values of the free variables by name, with one point along each first axis."""

# These functions are called too few times to repay compiling them.
_INTERPRETED = Mode("py", "None")
_BLOCK = 2**21  # numbers simulated at once


def _plain(outputs: Sequence[Any], *rewrites: str) -> list[Any]:
    """Return copies of graphs in plain tensors, with none of ``pymc.dims``'s labelled ones."""
    tensors = [pt.as_tensor(output, allow_xtensor_conversion=True) for output in outputs]
    graph = FunctionGraph(outputs=tensors, copy_inputs=False)
    rewrite_graph(graph, include=[internals.WITHOUT_LABELS, *rewrites])
    return graph.outputs


def _interpret(inputs: Iterable[Any], outputs: Sequence[Any]) -> Callable[..., list[np.ndarray]]:
    return pytensor.function(list(inputs), outputs, mode=_INTERPRETED, on_unused_input="ignore")


def _like(variable: Any, tensor: Any) -> Any:
    """Return a tensor with the labelled dimensions of a variable, if that has any."""
    return as_xtensor(tensor, dims=variable.type.dims) if hasattr(variable.type, "dims") else tensor


def _input(variable: Any, *leading: None) -> Any:
    return pt.tensor(variable.name, dtype=variable.dtype, shape=(*leading, *variable.type.shape))


def _is_generator(variable: Any) -> bool:
    return isinstance(variable.type, RandomGeneratorType)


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
        return vectorize_graph(variable, stacks)
    except (ValueError, NotImplementedError):
        return None


class _Batched:
    """A graph of some inputs, evaluated at many values of them."""

    def __init__(self, inputs: Sequence[Any], output: Any) -> None:
        stacks = {each: _input(each, None) for each in inputs}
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
        # What is computed for a point is seldom larger than the result or the data's longest side.
        step = max(1, _BLOCK // max(size, 1, *(n for each in data for n in np.shape(each))))

        def block(start: int) -> np.ndarray:
            if self._stacked:
                found = self._function(*(value[start : start + step] for value in values))
            else:
                rows = range(len(values[0]))[start : start + step]
                found = np.array([self._function(*(v[i, ...] for v in values)) for i in rows])
            return found if elements is None else found.reshape(len(found), -1)[:, elements]

        with np.errstate(all="ignore"):
            return np.concatenate([block(start) for start in range(0, len(values[0]), step)])


class Graphs:
    """A model's log density, transforms and simulations. All follow its current data.

    Each function is built when it is first needed, and then kept.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self.names = [rv.name for rv in model.free_RVs]
        self._inputs = [_input(rv) for rv in model.free_RVs]
        self._free = {rv: _like(rv, x) for rv, x in zip(model.free_RVs, self._inputs, strict=True)}
        self._values = self._free | {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
        self._simulators: dict[tuple[str, bool], _Batched] = {}
        self._shapes: dict[str, Callable[..., list[np.ndarray]]] = {}
        self._start = _interpret([], _plain(internals.initial_values(model)))
        self._terms = list(conditional_logp(self._values).values())
        if internals.has_random_variables(self._terms):
            raise BayesregError(
                "The model's log density is random, so it has no exact posterior. Look for a "
                "Simulator, a Minibatch, or a .dist() used in place of a named variable."
            )

    def shape(self, name: str) -> tuple[int, ...]:
        """Return the shape of a variable under the current data."""
        if name in self.names:
            return self._start()[self.names.index(name)].shape
        if name not in self._shapes:
            (variable,) = self._given([self.model.named_vars[name]], self._free)
            lengths = _plain([variable.shape], "ShapeOpt", "canonicalize")
            self._shapes[name] = _interpret(self._inputs, lengths)
        return tuple(self._shapes[name](*self._start())[0].tolist())

    def start(self) -> list[np.ndarray]:
        """Return each variable's initial value in the space that the sampler moves in."""
        return [function(v[None] for v in self._start())[0, ...] for function in self._forward]

    def data(self) -> dict[str, dict[str, np.ndarray]]:
        """Return the observed and the other data by name, in the groups of an ArviZ trace."""
        observed = [self.model.rvs_to_values[rv] for rv in self.model.observed_RVs]
        names = [rv.name for rv in self.model.observed_RVs]
        return {
            "observed_data": dict(zip(names, self._observed(), strict=True)),
            "constant_data": {
                v.name: v.get_value() if isinstance(v, SharedVariable) else v.data
                for v in self.model.data_vars
                if v not in set(ancestors(observed))
            },
        }

    def log_joint(self, points: Points) -> Floats:
        """Return log p(θ, y) at each point, with no Jacobians."""
        columns = [np.asarray(points[v.name], dtype=v.dtype) for v in self._inputs]
        each = ([column[i, ...] for column in columns] for i in range(len(columns[0])))
        with np.errstate(all="ignore"):
            logp = np.array([self._logp(*point)[0] for point in each], dtype=float)
        # A transform such as `ordered` narrows the support without appearing in the density.
        outside = np.isnan(self.unconstrain(points)).any(axis=1)
        return np.where(outside | np.isnan(logp), -np.inf, logp)

    def unconstrain(self, points: Points) -> Floats:
        """Return each point as one row of coordinates in the space that the sampler moves in."""
        parts = [function(points[name] for name in self.names) for function in self._forward]
        return np.hstack([part.reshape(len(part), -1) for part in parts], dtype=float)

    def constrain(self, rows: Floats) -> dict[str, np.ndarray]:
        """Return rows of unconstrained coordinates as points. Discrete values are rounded."""
        start = self.start()
        blocks = np.split(rows, np.cumsum([part.size for part in start])[:-1], axis=1)
        parts = [
            (block if part.dtype.kind == "f" else block.round()).reshape(len(rows), *part.shape)
            for block, part in zip(blocks, start, strict=True)
        ]
        return {name: back(parts) for name, back in zip(self.names, self._backward, strict=True)}

    def repeats(self, rows: Floats) -> Bools:
        """Return which rows of unconstrained coordinates take an angle past its one full turn."""
        transforms = [self.model.rvs_to_transforms[rv] for rv in self.model.free_RVs]
        circular = [isinstance(t, type(pm.distributions.transforms.circular)) for t in transforms]
        angles = rows[:, np.repeat(circular, [part.size for part in self.start()])]
        return (np.abs(angles) > np.pi).any(axis=1)

    def scatter(self, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return points around the model's initial point, near and far, without sampling."""
        start = np.concatenate([part.ravel() for part in self.start()])
        widths = np.geomspace(0.1, 3, count)[:, None]
        return self.constrain(start + widths * rng.standard_normal((count, len(start))))

    def simulate(
        self, name: str, elements: Ints, points: Points, *, predictive: bool, seed: int
    ) -> Floats:
        """Return some elements of a variable at each point.

        The observed variables are drawn afresh if ``predictive``, and otherwise keep their values.
        """
        if (name, predictive) not in self._simulators:
            values = self._free if predictive else self._values
            (variable,) = self._given([self.model.named_vars[name]], values)
            self._simulators[name, predictive] = _Batched(self._inputs, variable)
        columns = (points[free] for free in self.names)
        return self._simulators[name, predictive](columns, elements, prod(self.shape(name)), seed)

    @contextmanager
    def with_data(self, data: Mapping[str, Any]) -> Iterator[None]:
        """Give the model's ``pm.Data`` variables other values for the length of a block."""
        known = {v.name: v for v in self.model.data_vars if hasattr(v, "set_value")}
        changes = {}
        for name, value in data.items():
            if name not in known:
                raise BayesregError(f"The model has no pm.Data {name!r}. {suggestion(name, known)}")
            try:
                array = known[name].type.filter(np.asarray(value), allow_downcast=True)
            except (TypeError, ValueError) as error:
                raise BayesregError(f"new_data[{name!r}] does not fit: {error}") from error
            if array.dtype.kind != "f" and not np.array_equal(array, value):
                raise BayesregError(
                    f"new_data[{name!r}] would be rounded, because that pm.Data holds "
                    f"{array.dtype}. Create it from floats."
                )
            changes[known[name]] = array
            dims = self.model.named_vars_to_dims.get(name, ())
            for dim, length in zip(dims, array.shape, strict=False):
                if hasattr(self.model.dim_lengths.get(dim), "set_value"):
                    changes[self.model.dim_lengths[dim]] = length
        before = {variable: variable.get_value() for variable in changes}
        try:
            for variable, value in changes.items():
                variable.set_value(value)
            yield
        finally:
            for variable, value in before.items():
                variable.set_value(value)

    @cached_property
    def _logp(self) -> Callable[..., list[np.ndarray]]:
        terms = _plain([*self._terms, *self._given(self.model.potentials)])
        rewrites = "canonicalize", "stabilize", internals.IMPOSSIBLE_AS_MINUS_INFINITY
        return _interpret(self._inputs, _plain([pt.sum([t.sum() for t in terms])], *rewrites))

    @cached_property
    def _observed(self) -> Callable[[], list[np.ndarray]]:
        return _interpret([], _plain([self._values[rv] for rv in self.model.observed_RVs]))

    @cached_property
    def _forward(self) -> list[_Batched]:
        parts = []
        for rv, value in self._free.items():
            transform = self.model.rvs_to_transforms[rv]
            parts.append(value if transform is None else transform.forward(value, *rv.owner.inputs))
        return [_Batched(self._inputs, part) for part in self._given(parts)]

    @cached_property
    def _backward(self) -> list[_Batched]:
        moved = {value: _input(value) for value in self.model.value_vars}
        constrained = self.model.replace_rvs_by_values(self.model.free_RVs)
        parts = self._given(constrained, {v: _like(v, x) for v, x in moved.items()})
        return [_Batched(list(moved.values()), part) for part in parts]

    def _given(self, outputs: Sequence[Any], values: Mapping[Any, Any] | None = None) -> list[Any]:
        """Return plain graphs with values in place of the random variables."""
        if not outputs:
            return []
        return _plain(graph_replace(list(outputs), dict(values or self._values), strict=False))
