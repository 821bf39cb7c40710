"""Keeping compiled twins, so that one with the same graph and other data compiles nothing."""

import threading
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pytensor.compile import SharedVariable
from pytensor.graph import graph_inputs
from pytensor.tensor import TensorConstant

from bayesreg._validation.pymc.compiled import TWIN

_MOST_KEPT = 16
_MOST_FIXED = 100  # numbers in one constant. A graph with more holds data, and will not come again
_kept: dict[tuple[int, str], pm.Model] = {}


def reused(model: pm.Model) -> pm.Model:
    """Return an earlier model with the same graph, if there is one, given this one's data.

    It holds those data until the next call in the same thread. Its density is kept on disk too.
    """
    text, fixed = _described(model)
    digest = sha256(b"".join([_versions(), text.encode(), *map(np.ndarray.tobytes, fixed)]))
    holds_data = any(values.size > _MOST_FIXED for values in fixed)
    setattr(model, TWIN, None if holds_data else digest.hexdigest())
    key = threading.get_ident(), digest.hexdigest()
    kept = _kept[key] = _kept.pop(key, model)
    for old in list(_kept)[:-_MOST_KEPT]:
        _kept.pop(old, None)
    for name, labels in model.coords.items():
        kept.set_dim(name, len(labels), labels)
    for variable in model.data_vars:
        kept[variable.name].set_value(variable.get_value())
    return kept


def _described(model: pm.Model) -> tuple[str, list[np.ndarray]]:
    """Return a model's graph as text, and the numbers in it that are not its data."""
    outputs: list[Any] = [*model.named_vars.values(), *model.rvs_to_values.values()]
    known, fixed = {*model.data_vars, *model.dim_lengths.values()}, []
    for leaf in graph_inputs(outputs):
        if isinstance(leaf, TensorConstant):
            fixed.append(np.asarray(leaf.data))
        elif isinstance(leaf, SharedVariable) and not hasattr(leaf, "dtype"):
            leaf.name = "rng"  # or else its text would hold its address
        elif isinstance(leaf, SharedVariable) and leaf not in known:
            fixed.append(np.asarray(leaf.get_value()))
    graph = pytensor.dprint(outputs, file="str", print_type=True)
    return f"{graph} {model.rvs_to_initial_values} {model.named_vars_to_dims}", fixed


@cache
def _versions() -> bytes:
    """Return all else that decides how a graph becomes a density."""
    sources = sorted(Path(str(files("bayesreg._validation"))).rglob("*.py"))
    libraries = [version(name).encode() for name in ("pymc", "pytensor", "scipy")]
    return sha256(b" ".join([*libraries, *map(Path.read_bytes, sources)])).digest()
