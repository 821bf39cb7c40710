"""Functions of a PyMC model's free variables, on their own scale."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pymc as pm
from pymc.logprob import conditional_logp
from pytensor.compile import SharedVariable
from pytensor.graph import (
    Variable,
    ancestors,
    graph_inputs,
    graph_replace,
)
from pytensor.xtensor import as_xtensor

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError, suggestion
from bayesreg._validation.pymc.independence import separates
from bayesreg._validation.pymc.interpreter import (
    Batched,
    input_like,
    interpret,
    is_random,
    log_sum,
    plain,
)
from bayesreg._validation.pymc.settings import quiet

Points = Mapping[str, np.ndarray]
"""Values of the free variables by name, with one point along each first axis."""


def like(variable: Any, tensor: Any) -> Any:
    """Return a tensor with the labelled dimensions of a variable, if that has any."""
    return as_xtensor(tensor, dims=variable.type.dims) if hasattr(variable.type, "dims") else tensor


def _cut(rows: Floats, likes: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return the columns of some rows as stacks of arrays like the given ones."""
    parts, end = [], 0
    for each in likes:
        block = rows[:, end : (end := end + each.size)]
        block = block if each.dtype.kind == "f" else np.nan_to_num(block).round().clip(-1e18, 1e18)
        parts.append(block.reshape(len(rows), *each.shape).astype(each.dtype))
    return parts


def data_changes(model: Any, data: Mapping[str, Any]) -> dict[Any, Any]:
    """Return the shared variables that new values of ``pm.Data`` change, with their values."""
    known = {v.name: v for v in model.data_vars if hasattr(v, "set_value")}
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
        dims = model.named_vars_to_dims.get(name, ())
        for dim, length in zip(dims, array.shape, strict=False):
            if hasattr(model.dim_lengths.get(dim), "set_value"):
                changes[model.dim_lengths[dim]] = length
    return changes


class Graphs:
    """A model's log density, transforms and simulations. All follow its current data.

    Each function is built when it is first needed, and then kept. A flat point holds the free
    variables' elements end to end, and a row holds them in the space that the sampler moves in.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self.names = [rv.name for rv in model.free_RVs]
        self._inputs = [input_like(rv) for rv in model.free_RVs]
        self._free = {rv: like(rv, x) for rv, x in zip(model.free_RVs, self._inputs, strict=True)}
        self._values = self._free | {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
        self._simulators: dict[tuple[Any, bool], Batched] = {}
        self._functions: dict[Any, Callable[..., Any]] = {}
        starts = [v for v in model.rvs_to_initial_values.values() if isinstance(v, Variable)]
        leaves = graph_inputs([*model.free_RVs, *starts])
        self._priors_data = [
            v for v in leaves if isinstance(v, SharedVariable) and not is_random([v])
        ]
        self._known: tuple[Any, list[np.ndarray], list[np.ndarray]] = None, [], []

    def require_exact_density(self) -> None:
        """Refuse a model whose log density draws random numbers."""
        if is_random(list(self._terms.values())):
            raise BayesregError(
                "The model's log density is random, so it has no exact posterior. Look for a "
                "Simulator, a Minibatch, or a .dist() used in place of a named variable."
            )

    def shape(self, name: Any) -> tuple[int, ...]:
        """Return the shape of a named variable, or of an expression, under the current data."""
        if name in self.names:
            return self._like_free[self.names.index(name)].shape
        if not self.model.named_vars.get(name, name).ndim:
            return ()
        if ("shape", name) not in self._functions:
            (variable,) = self._given([self.model.named_vars.get(name, name)], self._free)
            lengths = plain([variable.shape], "ShapeOpt", "canonicalize")
            self._functions["shape", name] = interpret(self._inputs, lengths)
        return tuple(self._functions["shape", name](*self._like_free)[0].tolist())

    def initial(self) -> dict[str, np.ndarray]:
        """Return the initial point, as a stack of one."""
        return {name: value[None] for name, value in zip(self.names, self._like_free, strict=True)}

    def start(self) -> list[np.ndarray]:
        """Return each variable's initial value in the space that the sampler moves in."""
        return self._initial()[0]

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
            self._functions[key] = log_sum(self._inputs, terms)
        logp = self._functions[key]([np.asarray(points[v.name], v.dtype) for v in self._inputs])
        # A transform such as `ordered` narrows the support without appearing in the density.
        return np.where(np.isnan(self.unconstrain(points)).any(axis=1), -np.inf, logp)

    def factorises(self) -> bool:
        """Return whether the posterior provably makes all the free elements independent."""
        terms = plain([*self._terms.values(), *self._given(self.model.potentials)])
        terms += self._transformed()  # one such as `ordered` ties elements together
        return separates(terms, self._inputs, self._like_free)

    def log_density(self, rows: Floats, names: Sequence[str] = ()) -> Floats:
        """Return `log_joint` at rows, with the Jacobians."""
        if (key := ("density", *names)) not in self._functions:
            logp = self.model.logp([self.model[name] for name in names] or None)
            self._functions[key] = log_sum(
                list(self._moved.values()), self._given([logp], self._unmoved)
            )
        return self._functions[key](self.values(rows))

    def on_boundary(self, flat: Floats) -> Bools:
        """Return which flat points lie on an edge of the support, which no row reaches."""
        return np.isinf(self.unconstrain(self.split(flat))).any(axis=1)

    def possible(self, flat: Floats) -> Bools:
        """Return which flat points lie inside the support."""
        return np.isfinite(self.log_joint(self.split(flat))) & ~self.on_boundary(flat)

    def at_float_limit(self, flat: Floats) -> bool:
        """Return whether any flat point is as near an edge of the support as a float can be."""
        step = (4 * np.spacing(np.abs(flat)) + 1e-300) * ~self.whole()
        rows = self.unconstrain(self.split(np.vstack([flat - step, flat + step])))
        return not np.isfinite(rows).all() or np.abs(flat).max() > 1e300

    def snap(self, flat: Floats) -> Floats:
        """Return flat points with angles wrapped, and put on a constraint that they nearly meet."""
        if not len(flat):
            return flat
        flat = np.where(self.whole(), flat.round(), flat)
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
            self._simulators[name, predictive] = Batched(self._inputs, variable)
        columns = (points[free] for free in self.names)
        return self._simulators[name, predictive](columns, elements, prod(self.shape(name)), seed)

    @contextmanager
    def with_data(self, data: Mapping[str, Any]) -> Iterator[None]:
        """Give the model's ``pm.Data`` variables other values for the length of a block."""
        with self.holding(data_changes(self.model, data)):
            yield

    @contextmanager
    def holding(self, changes: Mapping[Any, Any]) -> Iterator[None]:
        """Give some shared variables other values for the length of a block."""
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
        """An array like each free variable."""
        return self._initial()[1]

    def _initial(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return the initial values in both spaces, found again only when their data change."""
        data, known = [v.get_value(borrow=True) for v in self._priors_data], self._known[0]
        if known is None or not all(map(operator.is_, data, known)):
            with quiet():
                point = self.model.initial_point(random_seed=0)
                moved = [point[value.name] for value in self.model.value_vars]
                own = [back(value[None] for value in moved)[0, ...] for back in self._backward]
            self._known = data, moved, own
        return self._known[1:]

    @cached_property
    def _terms(self) -> dict[Any, Any]:
        with quiet():
            return conditional_logp(self._values)

    @cached_property
    def _moved(self) -> dict[Any, Any]:
        return {value: input_like(value) for value in self.model.value_vars}

    @property
    def _unmoved(self) -> dict[Any, Any]:
        return {value: like(value, tensor) for value, tensor in self._moved.items()}

    @cached_property
    def _observed(self) -> Callable[[], list[np.ndarray]]:
        return interpret([], plain([self._values[rv] for rv in self.model.observed_RVs]))

    @cached_property
    def _forward(self) -> list[Batched]:
        return [Batched(self._inputs, part) for part in self._transformed()]

    def _transformed(self) -> list[Any]:
        parts = []
        for rv, value in self._free.items():
            transform = self.model.rvs_to_transforms[rv]
            parts.append(value if transform is None else transform.forward(value, *rv.owner.inputs))
        return self._given(parts)

    @cached_property
    def _backward(self) -> list[Batched]:
        parts = self._given(self.model.replace_rvs_by_values(self.model.free_RVs), self._unmoved)
        return [Batched(list(self._moved.values()), part) for part in parts]

    def _given(self, outputs: Sequence[Any], values: Mapping[Any, Any] | None = None) -> list[Any]:
        """Return plain graphs with values in place of the random variables."""
        if not outputs:
            return []
        return plain(graph_replace(list(outputs), dict(values or self._values), strict=False))
