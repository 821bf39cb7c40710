"""Drawing from a PyMC model, which is compiled once however often it is sampled."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.gradient import NullTypeGradError

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._core.options import SEED
from bayesreg._core.progress import progress
from bayesreg._validation.pymc.compiled import TWIN, CompiledDensity
from bayesreg._validation.pymc.diagnostics import Diagnostics, diagnose
from bayesreg._validation.pymc.graphs import Graphs
from bayesreg._validation.pymc.nuts import PublicNuts
from bayesreg._validation.pymc.packing import Stacks
from bayesreg._validation.pymc.settings import quiet

LARGEST_STORED = 500
"""A deterministic variable with more elements than this is left out of the trace."""

_ACCEPT = 0.9
_ATTRIBUTE = "_bayesreg_sampler"


def sampler_for(model: Any) -> "PymcSampler":
    """Return the model's sampler, which lasts until a variable is added to the model."""
    if not isinstance(model, pm.Model):
        raise BayesregError(f"model must be a pymc.Model; got {type(model).__name__}.")
    if not model.free_RVs:
        raise BayesregError("The model has no free variables, so it has no posterior.")
    sampler = vars(model).get(_ATTRIBUTE)
    if sampler is None or sampler.model is not model or sampler.variables != _variables(model):
        sampler = PymcSampler(model)
        setattr(model, _ATTRIBUTE, sampler)
    return sampler


def _variables(model: Any) -> list[int]:
    return [
        id(item) for item in (*model.named_vars.values(), *model.rvs_to_initial_values.values())
    ]


class PymcSampler:
    """NUTS through nutpie or, for a model without gradients, PyMC's own choice of steps.

    What it compiles for NUTS is kept, and follows ``pm.set_data``. Only a twin that came through
    `reuse.reused` gets the quicker `CompiledDensity`, which needs private calls.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self.variables = _variables(model)
        self._joined: dict[tuple[str, ...], Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        # Compiled code cannot be pickled, and the model that holds it must stay picklable.
        return type(None), ()

    @cached_property
    def graphs(self) -> Graphs:
        """The model's functions that need no compiling."""
        with quiet():
            graphs = Graphs(self.model)
        if TWIN not in vars(self.model):  # a twin may never need the graph that this derives
            graphs.require_exact_density()
        return graphs

    def sample(
        self,
        draws: int = 5000,
        chains: int = 4,
        seed: int = SEED,
        *,
        tune: int = 1000,
        target_accept: float = _ACCEPT,
    ) -> xr.DataTree:
        """Return draws from the posterior under the model's current data."""
        graphs = self.graphs
        rows, stats = self.rows(draws, chains, seed, tune=tune, target_accept=target_accept)
        with quiet():
            points = graphs.constrain(rows.reshape(chains * draws, -1))
            stored = points | self._derived(points, seed)
        posterior = {name: v.reshape(chains, draws, *v.shape[1:]) for name, v in stored.items()}
        groups = {"posterior": self.dataset(posterior, chain=range(chains), draw=range(draws))}
        groups |= {group: self.dataset(data) for group, data in graphs.data().items() if data}
        return xr.DataTree.from_dict(groups | {"sample_stats": stats})

    def rows(
        self, draws: int, chains: int, seed: int, *, tune: int = 1000,
        target_accept: float = _ACCEPT, pins: Floats | None = None,
    ) -> tuple[Floats, xr.Dataset]:  # fmt: skip
        """Return (chain, draw, coordinate) unconstrained draws, and what the sampler recorded.

        ``pins`` are as in `PublicNuts.sample`, and need a differentiable model.
        """
        try:
            with quiet():
                if not self._nuts:
                    return self._by_steps(draws, chains, seed, tune, target_accept)
                parts = self.graphs.start()
                return self._nuts.sample(
                    [part.shape for part in parts], _row(parts), pins, draws=draws, tune=tune,
                    chains=chains, seed=seed, target_accept=target_accept,
                )  # fmt: skip
        except RuntimeError as error:
            reason = str(error).strip().partition("\n")[0].rstrip(".")
            raise BayesregError(
                f"PyMC could not sample the model: {reason}. "
                "Look for impossible data or parameters with model.debug()."
            ) from error

    def diagnose(self, trace: xr.DataTree) -> Diagnostics:
        """Diagnose the free variables. An element that its distribution fixes is not stuck."""
        found = diagnose(trace, self.graphs.names)
        if not found.stuck:
            return found
        with quiet():
            moved = self.graphs.flatten(self.graphs.scatter(3, np.random.default_rng(0)))
        fixed = found.frame.index[
            np.ptp(moved, axis=0) < 1e-14 * np.abs(moved).max(axis=0) + 1e-300
        ]
        return replace(found, stuck=tuple(label for label in found.stuck if label not in fixed))

    def sample_well(
        self, draws: int = 5000, chains: int = 4, seed: int = SEED
    ) -> tuple[xr.DataTree, Diagnostics]:
        """Sample and diagnose. If smaller steps could cure a fault, try once more with them."""
        trace = self.sample(draws, chains, seed)
        diagnostics = self.diagnose(trace)
        if diagnostics.too_divergent:
            trace = self.sample(draws, chains, seed, tune=2000, target_accept=0.99)
            diagnostics = self.diagnose(trace)
        return trace, diagnostics

    def log_density(self, rows: Floats) -> Floats:
        """Return the log density, Jacobians included, at rows of unconstrained coordinates."""
        if isinstance(self._nuts, CompiledDensity):
            values = self._nuts.at(rows, [part.shape for part in self.graphs.start()])
        else:
            with quiet():
                points = zip(*self.graphs.values(rows), strict=True)
                values = np.array([self._logp(*point) for point in points], dtype=float)
        return np.where(np.isnan(values), -np.inf, values)

    def log_density_given(self, point: Stacks, stacks: Stacks, which: Ints) -> Floats:
        """Return the log density at draws of the unconstrained variables, each with its own data.

        Draw i has the values at ``which[i]`` of the ``stacks``, which go by the data's names.
        """
        assert isinstance(self._nuts, CompiledDensity)
        parts = [point[rv.name] for rv in self.model.free_RVs]
        rows = np.hstack([part.reshape(len(part), -1) for part in parts])
        values = self._nuts.at(rows, [part.shape[1:] for part in parts], stacks, which)
        return np.where(np.isnan(values), -np.inf, values)

    def with_gradient(self) -> tuple[Callable[[Floats], tuple[Floats, Floats]], Floats]:
        """Return a function that gives `log_density` and its gradient, and the initial row."""
        assert isinstance(self._nuts, CompiledDensity)
        parts = self.graphs.start()
        return self._nuts.bound([part.shape for part in parts]), _row(parts)

    def quick_log_density(self, rows: Floats) -> Floats:
        """Return `log_density` at a few rows. Until NUTS has run, it is interpreted."""
        return (self if vars(self).get("_nuts") else self.graphs).log_density(rows)

    @property
    def differentiable(self) -> bool:
        """Whether all the variables are continuous and have a gradient."""
        return self._nuts is not None

    @cached_property
    def _nuts(self) -> CompiledDensity | PublicNuts | None:
        """None if the model has no gradient."""
        kind = CompiledDensity if TWIN in vars(self.model) else PublicNuts
        try:
            with quiet():
                return None if self.model.discrete_value_vars else kind(self.model)
        except (NotImplementedError, NullTypeGradError):
            return None

    @cached_property
    def _logp(self) -> Any:
        return self.model.compile_fn(
            self.model.logp(),
            inputs=self.model.value_vars,
            point_fn=False,
            on_unused_input="ignore",
        )

    def _by_steps(
        self, draws: int, chains: int, seed: int, tune: int, target_accept: float
    ) -> tuple[Floats, xr.Dataset]:
        graphs = self.graphs
        if not np.isfinite(graphs.log_joint(graphs.initial())).all():
            raise RuntimeError("the log density is not finite at the initial point")
        # PyMC refuses options for a step that it did not choose. Only divergences raise the target.
        options = {"nuts": {"target_accept": target_accept}} if target_accept > _ACCEPT else {}
        with progress("Sampling with PyMC"):
            trace = pm.sample(
                draws, tune=tune, chains=chains, cores=1, random_seed=seed, model=self.model,
                nuts_sampler="pymc", quiet=True, compute_convergence_checks=False,
                var_names=graphs.names, **options,
            )  # fmt: skip
        posterior = trace["posterior"]
        if (posterior.sizes["chain"], posterior.sizes["draw"]) != (chains, draws):
            raise KeyboardInterrupt  # which PyMC caught, to return what it had
        points = {name: np.concatenate(posterior[name].to_numpy()) for name in graphs.names}
        stats = trace["sample_stats"].to_dataset()
        kept = [name for name in ("diverging", "energy") if name in stats]
        return graphs.unconstrain(points).reshape(chains, draws, -1), stats[kept]

    def _derived(self, points: dict[str, np.ndarray], seed: int) -> dict[str, np.ndarray]:
        sizes = {v.name: prod(self.graphs.shape(v.name)) for v in self.model.deterministics}
        names = tuple(name for name, size in sizes.items() if 0 < size <= LARGEST_STORED)
        if names and TWIN in vars(self.model):
            return self.together(names, points)
        found = {}
        for name in names:
            every = np.arange(sizes[name])
            values = self.graphs.simulate(name, every, points, predictive=False, seed=seed)
            found[name] = values.reshape(-1, *self.graphs.shape(name))
        return found

    def together(self, names: tuple[str, ...], points: Stacks) -> dict[str, Floats]:
        """Return some of a twin's variables from one pass over its graph, whose work they share."""
        if names not in self._joined:
            self._joined[names] = pt.concatenate([self.model[name].ravel() for name in names])
        shapes = [self.graphs.shape(name) if self.model[name].ndim else () for name in names]
        ends = np.cumsum(list(map(prod, shapes)))
        every = self._joined[names], np.arange(ends[-1])
        whole = self.graphs.simulate(*every, points, predictive=False, seed=0)
        parts = zip(names, shapes, np.split(whole, ends[:-1], axis=1), strict=True)
        return {name: part.reshape(len(whole), *shape) for name, shape, part in parts}

    def dataset(self, arrays: dict[str, np.ndarray], **leading: range) -> xr.Dataset:
        """Return arrays under the model's dimensions and coordinates."""
        variables, coords = {}, dict[str, Any](leading)
        for name, array in arrays.items():
            named, dims = self.model.named_vars_to_dims.get(name, ()), list(leading)
            for axis, length in enumerate(array.shape[len(leading) :]):
                dim = named[axis] if axis < len(named) else None
                labels = self.model.coords.get(dim) or range(length)
                if dim is None or dim in dims or len(labels) != length:
                    dim, labels = f"{name}_dim_{axis}", range(length)
                dims.append(dim)
                coords[dim] = pd.Index(labels, tupleize_cols=False)
            variables[name] = dims, array
        return xr.Dataset(variables, coords)


def _row(parts: list[np.ndarray]) -> Floats:
    return np.concatenate([np.ravel(part) for part in parts], dtype=float)
