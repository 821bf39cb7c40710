"""Every use of a part of PyMC, PyTensor or nutpie that its makers do not promise to keep.

Each has a test in tests/validation/test_internals.py, and pyproject.toml bounds the versions.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from nutpie.compile_pymc import CompiledPyMCModel
from pymc.initial_point import make_initial_point_expression
from pymc.pytensorf import rvs_in_graph
from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS

from bayesreg._core.arrays import Floats

IMPOSSIBLE_AS_MINUS_INFINITY = "local_check_parameter_to_ninf_switch"
"""The rewrite by which a parameter out of range gives a log density of −∞, and does not raise."""

WITHOUT_LABELS = "lower_xtensor"
"""The rewrite that turns the labelled tensors of ``pymc.dims`` into plain ones."""


def has_random_variables(outputs: list[Any]) -> bool:
    """Return whether any of some graphs draws a random variable."""
    return bool(rvs_in_graph(outputs))


def initial_values(model: Any) -> list[Any]:
    """Return a graph of each free variable's starting value, on its own scale."""
    return make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies=model.rvs_to_initial_values,
    )


def numba_function(function: Any) -> Any:
    """Return the numba function inside a PyTensor function, for other numba code to call."""
    return function.vm.jit_fn


def name_in_cache(function: Any, key: str) -> bool:
    """Give a function its own file in PyTensor's cache for numba. Return whether that is in use."""
    CACHED_SRC_FUNCTIONS[function] = key
    return bool(pytensor.config.numba__cache)


def nutpie_model(
    density: Any, copy: Any, data: np.ndarray, size: int, start: Callable[[int], Floats]
) -> Any:
    """Return a model for ``nutpie.sample`` whose one variable is the vector "position".

    ``density`` and ``copy`` are numba C functions, which are passed the address of ``data``.
    ``nutpie.compile_pymc_model`` takes several times as long, and fixes the shapes.
    """
    return CompiledPyMCModel(
        compiled_logp_func=density, compiled_expand_func=copy, initial_point_func=start,
        user_data=data, n_expanded=size, shape_info=(["position"], [slice(size)], [(size,)]),
        _n_dim=size, _shapes={"position": (size,)}, _coords={}, dims={}, shared_data={},
        shared_var_keys={}, logp_func=None, expand_func=None,
    )  # fmt: skip


class Steps:
    """PyMC's own choice of steps, compiled once. ``pm.sample`` would compile on every call."""

    def __init__(self, model: Any, target_accept: float) -> None:
        _, chosen = assign_step_methods(model)
        options = {"nuts": {"target_accept": target_accept}} if pm.NUTS in chosen else {}
        steps = instantiate_steppers(model, [], chosen, step_kwargs=options)
        self._step = pm.step_methods.CompoundStep(steps if isinstance(steps, list) else [steps])
        self._untuned = self._step.sampling_state

    def chain(
        self, point: dict[str, Any], tune: int, draws: int, rng: np.random.Generator
    ) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        """Return the points after tuning and, for each, what the steps recorded."""
        self._step.sampling_state = self._untuned
        self._step.setup_chain(rng, tune, draws)
        points, records = [], []
        for count in range(tune + draws):
            if count == tune:
                self._step.stop_tuning()
            point, recorded = self._step.step(point)
            points.append({name: np.array(value) for name, value in point.items()})
            records.append({name: value for each in recorded for name, value in each.items()})
        return points[tune:], records[tune:]
