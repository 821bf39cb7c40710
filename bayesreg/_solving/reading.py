"""What a PyMC model says, as plain graphs of its unconstrained variables."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.utils import CheckParameterValue
from pymc.variational.minibatch_rv import MinibatchRandomVariable, get_scaling
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import ancestors, graph_inputs, graph_replace
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.basic import MvNormalRV, NormalRV

from bayesreg._core.errors import BayesregError
from bayesreg._display.wording import listing
from bayesreg._solving.program import Program
from bayesreg._validation.pymc.diagnostics import element_labels
from bayesreg._validation.pymc.graphs import data_changes, like
from bayesreg._validation.pymc.interpreter import input_like, is_random, plain
from bayesreg._validation.pymc.sampler import sampler_for

MOST_PARAMETERS = 20_000
_RANDOM = "Look for a Simulator, a Minibatch, or a .dist() used in place of a named variable."
# PyMC's names for some distributions. It does not renormalise one that a transform cuts short.
_FLAT = ("flat", "half_flat", "icar")
_ON_THE_LINE = ("normal", "t", "cauchy", "laplace", "logistic", "multivariate_normal")


class Normal(NamedTuple):
    """Graphs of a mean and of its sd or, if the elements are ``joint``, of their covariance."""

    graphs: list[Any]
    joint: bool


class Reading:
    """A model's log density, term by term, with a copy of the data that it had when it was read.

    Attributes
    ----------
    start : dict
        The initial value of each input, which stands for a free variable on the real line.
    priors, likelihood, potentials : dict
        The terms by name. The priors have their Jacobians.
    """

    def __init__(self, model: Any) -> None:
        self.model, self.sampler = model, sampler_for(model)
        self.free, self.observed = list(model.free_RVs), list(model.observed_RVs)
        self.deterministics = list(model.deterministics)
        _refuse_unsolvable(model)
        self.inputs = {rv.name: input_like(model.rvs_to_values[rv]) for rv in self.free}
        self.transforms = {rv.name: _name(model.rvs_to_transforms[rv]) for rv in self.free}
        leaves = graph_inputs([*model.named_vars.values(), *model.value_vars])
        shared = (v for v in leaves if isinstance(v, SharedVariable) and not is_random([v]))
        self.data = {v: v.get_value() for v in shared}
        self.coords = dict(model.coords)

        groups = self.free, self.observed, list(model.potentials)
        every = [rv for group in groups for rv in group]
        try:
            terms = dict(zip(every, self._lowered(model.logp(every, sum=False)), strict=True))
        except (ValueError, NotImplementedError) as error:
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise BayesregError(f"PyMC finds no log density: {cause}. {_RANDOM}") from error
        if is_random(list(terms.values())):
            raise BayesregError(f"The model's log density is random. {_RANDOM}")
        for rv in self.free:
            if self.transforms[rv.name] == "zerosum":
                terms[rv] = _without_zero_sum_check(terms[rv])
        self.priors, self.likelihood, self.potentials = (
            {rv.name: terms[rv] for rv in group} for group in groups
        )
        self.log_density = total(list(terms.values()))

        starts = make_initial_point_expression(
            free_rvs=self.free,
            rvs_to_transforms=model.rvs_to_transforms,
            initval_strategies=dict.fromkeys(self.free) | _given_starts(model),
            return_transformed=True,
        )
        values = (np.asarray(each, float) for each in self.evaluate(starts))
        self.start = dict(zip(self.inputs.values(), values, strict=True))
        if (size := sum(value.size for value in self.start.values())) > MOST_PARAMETERS:
            raise BayesregError(
                f"solve is limited to {MOST_PARAMETERS:,} parameters, and this model has {size:,}. "
                "Sample it with pm.sample."
            )
        responses = self.evaluate([model.rvs_to_values[rv] for rv in self.observed])
        self.responses = dict(zip(self.likelihood, responses, strict=True))

    def evaluate(self, graphs: Sequence[Any]) -> list[np.ndarray]:
        """Return the values of graphs of the data alone."""
        return Program(plain(graphs), {}, {}, self.data).examples if graphs else []

    def graphs(self, variables: Sequence[Any]) -> list[Any]:
        """Return some of the model's variables as graphs of the inputs."""
        return self._lowered(self.model.replace_rvs_by_values(variables))

    def normal(self, name: str) -> Normal | None:
        """Return an observed variable's distribution, if it is normal."""
        node = self.drawn(name).owner
        if not isinstance(node.op, NormalRV | MvNormalRV):
            return None
        mean, spread = _inlined(node.op.dist_params(node))
        if isinstance(node.op, NormalRV):
            return Normal(list(pt.broadcast_arrays(mean, spread)), joint=False)
        return Normal([mean, spread], joint=True) if spread.ndim == 2 else None

    def drawn(self, name: str) -> Any:
        """Return an observed variable as a draw whose parameters are graphs of the inputs."""
        node = self.model[name].owner
        given = node.clone_with_new_inputs(self.model.replace_rvs_by_values(node.inputs))
        return self._lowered([given.outputs[self.model[name].index]], inline=False)[0]

    @cached_property
    def improper(self) -> list[str]:
        """The free variables with a flat prior, or with one inside theirs as a walk's start."""
        found = []
        for rv in self.free:
            others = set(self.free) - {rv}
            own = (v for v in ancestors([rv], blockers=others) if v.owner and v not in others)
            found += [rv.name] if any(_distribution(v) in _FLAT for v in own) else []
        return found

    @cached_property
    def unnormalised(self) -> list[str]:
        """The terms whose constants are arbitrary: `improper` priors, cut ones, and potentials."""
        cut = [
            rv.name
            for rv in self.free
            if (transform := self.transforms[rv.name]) in ("ordered", "chain", "sumto1")
            or (transform and _distribution(rv) in _ON_THE_LINE)
            or _distribution(rv) == "car"
            or isinstance(rv.owner.op, MinibatchRandomVariable)
        ]
        return list(dict.fromkeys([*self.improper, *cut, *self.potentials]))

    @cached_property
    def rescaled(self) -> dict[str, float]:
        """The factors by which ``total_size`` multiplies the observed variables' log densities."""
        scalings = {
            rv.name: get_scaling(rv.owner.inputs[1:], self.responses[rv.name].shape)
            for rv in self.observed
            if isinstance(rv.owner.op, MinibatchRandomVariable)
        }
        factors = zip(scalings, self.evaluate(list(scalings.values())), strict=True)
        return {name: float(factor) for name, factor in factors if factor != 1}

    def labels(self, name: str, shape: tuple[int, ...]) -> list[str]:
        """Return ArviZ's name for each element of a variable."""
        dims = self.model.named_vars_to_dims.get(name, ())
        return element_labels(name, shape, [self.coords.get(dim) or () for dim in dims])

    def with_data(self, new_data: Mapping[str, Any]) -> Self:
        """Return the reading with other values of some ``pm.Data``. The model is not touched."""
        if not isinstance(new_data, Mapping):
            raise BayesregError('new_data is a dict of pm.Data values, such as {"x": [1.0, 2.0]}.')
        changed, changes = copy(self), data_changes(self.model, new_data)
        changed.data = self.data | {v: np.asarray(x, v.dtype) for v, x in changes.items()}
        resized = {dim for dim, length in self.model.dim_lengths.items() if length in changes}
        changed.coords = {dim: x for dim, x in self.coords.items() if dim not in resized}
        return changed

    def restored(self) -> AbstractContextManager[None]:
        """Give the model these data for the length of a block, for PyMC's own functions."""
        if sampler_for(self.model) is not self.sampler:
            raise BayesregError(
                "The model has gained variables since it was solved. Solve it again."
            )
        return self.sampler.graphs.holding(self.data)

    def _lowered(self, graphs: Sequence[Any], inline: bool = True) -> list[Any]:
        values = (self.model.rvs_to_values[rv] for rv in self.free)
        inputs = {v: like(v, x) for v, x in zip(values, self.inputs.values(), strict=True)}
        lowered = plain(graph_replace(list(graphs), inputs, strict=False))
        return _inlined(lowered) if inline else lowered


def total(terms: Sequence[Any]) -> Any:
    """Return the sum of all the elements of some graphs."""
    return pt.add(0.0, *(term.sum() for term in terms))


def _name(thing: Any) -> str:
    return getattr(thing, "name", None) or ""


def _distribution(variable: Any) -> str:
    """Return the name of a variable's distribution, which ``pymc.dims`` wraps."""
    return _name(getattr(variable.owner.op, "core_op", variable.owner.op))


def _given_starts(model: Any) -> dict[Any, Any]:
    """Return the user's initial values, except draws, which would differ from run to run."""
    return {rv: x for rv, x in model.rvs_to_initial_values.items() if not isinstance(x, str)}


def _refuse_unsolvable(model: Any) -> None:
    if discrete := [rv.name for rv in model.free_RVs if not rv.dtype.startswith("float")]:
        raise BayesregError(
            f"solve needs continuous variables, and the model has the discrete "
            f"{listing(discrete)}. Sum such a variable out, as pm.Mixture does, or solve a model "
            "for each of its values and compare them."
        )
    if not model.observed_RVs and not model.potentials:
        raise BayesregError(
            "The model has no data, so its evidence is not defined. Give a variable observed=."
        )


def _without_zero_sum_check(term: Any) -> Any:
    """Drop the test of a constraint that the variable's transform always meets."""
    checks = {
        node.outputs[0]: node.inputs[0]
        for node in toposort([term])
        if isinstance(node.op, CheckParameterValue) and "n_zerosum_axes" in node.op.msg
    }
    return checks[term] if term in checks else graph_replace(term, checks, strict=False)


def _inlined(outputs: Sequence[Any]) -> list[Any]:
    """Open the operations that only wrap a graph, such as ``einsum``, so that they can be read."""
    for node in toposort(outputs):
        if isinstance(node.op, OpFromGraph) and not is_random(node.outputs):
            opened = dict(zip(node.outputs, node.op.fgraph.bind(node.inputs), strict=True))
            rest = graph_replace(list(outputs), opened, strict=False)
            return _inlined([opened.get(a, b) for a, b in zip(outputs, rest, strict=True)])
    return list(outputs)
