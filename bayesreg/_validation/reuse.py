"""Keeping compiled models, so that one with the same graph and other data compiles nothing."""

import threading
from collections.abc import Hashable
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pytensor.compile import SharedVariable
from pytensor.graph import graph_inputs
from pytensor.tensor import TensorConstant

_MOST_KEPT = 16
_kept: dict[Hashable, pm.Model] = {}


def reused(model: pm.Model) -> pm.Model:
    """Return an earlier model with the same graph, if there is one, given this one's data.

    It holds those data until the next call in the same thread.
    """
    key = threading.get_ident(), _fingerprint(model)
    kept = _kept[key] = _kept.pop(key, model)
    for old in list(_kept)[:-_MOST_KEPT]:
        _kept.pop(old, None)
    for name, labels in model.coords.items():
        kept.set_dim(name, len(labels), labels)
    for variable in model.data_vars:
        kept[variable.name].set_value(variable.get_value())
    return kept


def _fingerprint(model: pm.Model) -> Hashable:
    outputs: list[Any] = [
        *model.named_vars.values(),
        *map(model.rvs_to_values.get, model.basic_RVs),
    ]
    known = {*model.data_vars, *model.dim_lengths.values()}
    fixed = [
        np.asarray(v.data if isinstance(v, TensorConstant) else v.get_value()).tobytes()
        for v in graph_inputs(outputs)
        if isinstance(v, TensorConstant | SharedVariable) and hasattr(v, "dtype") and v not in known
    ]
    for generator in graph_inputs(outputs):  # whose text would hold its address
        if isinstance(generator, SharedVariable) and not hasattr(generator, "dtype"):
            generator.name = "rng"
    graph = pytensor.dprint(outputs, file="str", print_type=True)
    return graph, *fixed, str(model.rvs_to_initial_values), str(model.named_vars_to_dims)
