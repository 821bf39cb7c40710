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
from pymc.distributions.shape_utils import change_dist_size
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


def _cut(rows: Floats, likes: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return the columns of some rows as stacks of arrays like the given ones."""
    parts, end = [], 0
    for like in likes:
        block = rows[:, end : (end := end + like.size)]
        block = block if like.dtype.kind == "f" else np.nan_to_num(block).round().clip(-1e18, 1e18)
        parts.append(block.reshape(len(rows), *like.shape).astype(like.dtype))
    return parts


def _log_sum(inputs: Sequence[Any], terms: Sequence[Any]) -> Callable[[Sequence[Any]], Floats]:
    """Return the sum of some log densities as a function of stacks of their inputs."""
    total = pt.sum([term.sum() for term in _plain(terms)])
    rewrites = "canonicalize", "stabilize", internals.IMPOSSIBLE_AS_MINUS_INFINITY
    function = _interpret(inputs, _plain([total], *rewrites))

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
            return np.concatenate([block(start) for start in range(0, len(values[0]) or 1, step)])


def functions_of_dist(dist: Any, where: str) -> tuple[tuple[int, ...], Any, Any, bool]:
    """Return a ``.dist()``'s shape, flat log density and sampler, and whether it is one whole."""
    value, count = dist.type(), pt.lscalar()
    try:
        logp = _plain(
            [pm.logp(dist, value).sum()], "canonicalize", internals.IMPOSSIBLE_AS_MINUS_INFINITY
        )
        many = change_dist_size(dist, [count], expand=True)
        draw = pm.compile([count], many, mode=_INTERPRETED)
        shape = draw(1).shape[1:]
    except (NotImplementedError, TypeError, ValueError, RuntimeError, AttributeError) as error:
        raise BayesregError(f"{where} is not a .dist() that PyMC can evaluate: {error}") from error
    if internals.has_random_variables(logp):
        raise BayesregError(f"{where} has random parameters. Give it numbers.")
    density = _interpret([value], logp)

    def sample(count: int, rng: np.random.Generator) -> Floats:
        for generator in filter(_is_generator, draw.get_shared()):
            generator.set_value(rng.spawn(1)[0])
        return draw(count).reshape(count, -1).astype(float)

    def log_density(x: Floats) -> float:
        return float(density(x.reshape(shape).astype(dist.dtype))[0])

    return shape, log_density, sample, prod(shape) == 1 or bool(dist.owner.op.ndim_supp)


class Graphs:
    """A model's log density, transforms and simulations. All follow its current data.

    Each function is built when it is first needed, and then kept. A flat point holds the free
    variables' elements end to end, and a row holds them in the space that the sampler moves in.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self.names = [rv.name for rv in model.free_RVs]
        self._inputs = [_input(rv) for rv in model.free_RVs]
        self._free = {rv: _like(rv, x) for rv, x in zip(model.free_RVs, self._inputs, strict=True)}
        self._values = self._free | {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
        self._simulators: dict[tuple[Any, bool], _Batched] = {}
        self._functions: dict[Any, Callable[..., list[np.ndarray]]] = {}
        self._start = _interpret([], _plain(internals.initial_values(model)))
        self._known: tuple[Any, list[np.ndarray]] = None, []
        self._terms = conditional_logp(self._values)
        if internals.has_random_variables(list(self._terms.values())):
            raise BayesregError(
                "The model's log density is random, so it has no exact posterior. Look for a "
                "Simulator, a Minibatch, or a .dist() used in place of a named variable."
            )

    def shape(self, name: Any) -> tuple[int, ...]:
        """Return the shape of a named variable, or of an expression, under the current data."""
        if name in self.names:
            return self._like_free[self.names.index(name)].shape
        if ("shape", name) not in self._functions:
            (variable,) = self._given([self.model.named_vars.get(name, name)], self._free)
            lengths = _plain([variable.shape], "ShapeOpt", "canonicalize")
            self._functions["shape", name] = _interpret(self._inputs, lengths)
        return tuple(self._functions["shape", name](*self._start())[0].tolist())

    def initial(self) -> dict[str, np.ndarray]:
        """Return the initial point, as a stack of one."""
        return {name: value[None] for name, value in zip(self.names, self._start(), strict=True)}

    def start(self) -> list[np.ndarray]:
        """Return each variable's initial value in the space that the sampler moves in."""
        initial = self.initial().values()
        return [function(initial)[0, ...] for function in self._forward]

    def layout(self) -> dict[str, Ints]:
        """Return where each free variable's elements lie in a flat point."""
        ends = np.cumsum([value.size for value in self._like_free])
        return dict(zip(self.names, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))

    def whole(self) -> Bools:
        """Return which elements of a flat point are discrete."""
        return np.concatenate([np.full(v.size, v.dtype.kind != "f") for v in self._like_free])

    def flatten(self, points: Points) -> Floats:
        """Return points as flat ones."""
        parts = [np.asarray(points[name]) for name in self.names]
        return np.hstack(
            [part.reshape(len(part), prod(part.shape[1:])) for part in parts], dtype=float
        )

    def split(self, flat: Floats) -> dict[str, np.ndarray]:
        """Return flat points as points. Discrete values are rounded."""
        return dict(zip(self.names, _cut(flat, self._like_free), strict=True))

    def point(self, flat: Floats) -> dict[str, Any]:
        """Return the variables of one flat point."""
        return {name: value[0] for name, value in self.split(flat[None]).items()}

    def values(self, rows: Floats) -> list[np.ndarray]:
        """Return rows as stacks of PyMC's value variables."""
        return _cut(rows, self.start())

    def describe(self, flat: Floats, names: Sequence[str] = ()) -> str:
        """Return the values of a flat point's first few variables, or of some, as text."""
        point, style = self.point(flat), {"all": "{:.4g}".format}
        shown = {
            name: np.array2string(np.asarray(point[name]), threshold=6, formatter=style)  # type: ignore[arg-type]
            for name in (names or self.names)[:4]
        }
        return ", ".join(f"{name} = {' '.join(text.split())}" for name, text in shown.items())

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

    def log_joint(self, points: Points, names: Sequence[str] = ()) -> Floats:
        """Return log p(θ, y) at each point, or some variables' log prior, with no Jacobians."""
        if (key := ("joint", *names)) not in self._functions:
            terms = [self._terms[self._free[self.model[name]]] for name in names]
            terms = terms or [*self._terms.values(), *self._given(self.model.potentials)]
            self._functions[key] = _log_sum(self._inputs, terms)
        logp = self._functions[key]([np.asarray(points[v.name], v.dtype) for v in self._inputs])
        # A transform such as `ordered` narrows the support without appearing in the density.
        return np.where(np.isnan(self.unconstrain(points)).any(axis=1), -np.inf, logp)

    def log_density(self, rows: Floats, names: Sequence[str] = ()) -> Floats:
        """Return `log_joint` at rows, with the Jacobians."""
        if (key := ("density", *names)) not in self._functions:
            logp = self.model.logp([self.model[name] for name in names] or None)
            self._functions[key] = _log_sum(
                list(self._moved.values()), self._given([logp], self._unmoved)
            )
        return self._functions[key](self.values(rows))

    def on_boundary(self, flat: Floats) -> Bools:
        """Return which flat points lie on an edge of the support, which no row reaches."""
        return np.isinf(self.unconstrain(self.split(flat))).any(axis=1)

    def snap(self, flat: Floats) -> Floats:
        """Return flat points with angles wrapped, and put on a constraint that they nearly meet."""
        if not len(flat):
            return flat
        rows = self.unconstrain(self.split(flat))
        back = self.flatten(self.constrain(np.nan_to_num(rows)))
        near = np.abs(back - flat).max(axis=1) <= 1e-7 * np.abs(flat).max(axis=1)
        moved = np.isfinite(rows).all(axis=1) & (near | self.repeats(rows))
        return np.where(moved[:, None], back, flat)

    def unconstrain(self, points: Points) -> Floats:
        """Return each point as one row of coordinates in the space that the sampler moves in."""
        parts = [function(points[name] for name in self.names) for function in self._forward]
        return np.hstack(
            [part.reshape(len(part), prod(part.shape[1:])) for part in parts], dtype=float
        )

    def constrain(self, rows: Floats) -> dict[str, np.ndarray]:
        """Return rows of unconstrained coordinates as points. Discrete values are rounded."""
        parts = self.values(rows)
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
        self, name: Any, elements: Ints, points: Points, *, predictive: bool, seed: int
    ) -> Floats:
        """Return some elements of a variable at each point.

        The observed variables are drawn afresh if ``predictive``, and otherwise keep their values.
        """
        if name in self.names:
            return points[name].reshape(len(points[name]), -1)[:, elements]
        if (name, predictive) not in self._simulators:
            values = self._free if predictive else self._values
            (variable,) = self._given([self.model.named_vars.get(name, name)], values)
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

    @property
    def _like_free(self) -> list[np.ndarray]:
        """An array like each free variable, found again only when the data change."""
        data = [v.get_value(borrow=True) for v in self._start.get_shared()]  # type: ignore[attr-defined]
        if self._known[0] is None or any(
            a is not b for a, b in zip(data, self._known[0], strict=True)
        ):
            self._known = data, self._start()
        return self._known[1]

    @cached_property
    def _moved(self) -> dict[Any, Any]:
        return {value: _input(value) for value in self.model.value_vars}

    @property
    def _unmoved(self) -> dict[Any, Any]:
        return {value: _like(value, plain) for value, plain in self._moved.items()}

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
        parts = self._given(self.model.replace_rvs_by_values(self.model.free_RVs), self._unmoved)
        return [_Batched(list(self._moved.values()), part) for part in parts]

    def _given(self, outputs: Sequence[Any], values: Mapping[Any, Any] | None = None) -> list[Any]:
        """Return plain graphs with values in place of the random variables."""
        if not outputs:
            return []
        return _plain(graph_replace(list(outputs), dict(values or self._values), strict=False))
