"""Keeping compiled twins, so that one with the same graph and other data compiles nothing."""

import threading
from collections.abc import Iterable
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
    # The density owes nothing to the variables that are only reported, or to their names.
    digest, holds_data = _described(model, [*model.basic_RVs, *model.potentials])
    setattr(model, TWIN, None if holds_data else digest)
    key = threading.get_ident(), _described(model, model.named_vars.values())[0]
    kept = _kept[key] = _kept.pop(key, model)
    for old in list(_kept)[:-_MOST_KEPT]:
        _kept.pop(old, None)
    for name, labels in model.coords.items():
        kept.set_dim(name, len(labels), labels)
    for variable in model.data_vars:
        kept[variable.name].set_value(variable.get_value())
    return kept


def _described(model: pm.Model, variables: Iterable[Any]) -> tuple[str, bool]:
    """Return a digest of some variables' graph, and whether its constants seem to be data."""
    outputs = [*variables, *model.rvs_to_values.values()]
    known, fixed = {*model.data_vars, *model.dim_lengths.values()}, []
    for leaf in graph_inputs(outputs):
        if isinstance(leaf, TensorConstant):
            fixed.append(np.asarray(leaf.data))
        elif isinstance(leaf, SharedVariable) and not hasattr(leaf, "dtype"):
            leaf.name = "rng"  # or else its text would hold its address
        elif isinstance(leaf, SharedVariable) and leaf not in known:
            fixed.append(np.asarray(leaf.get_value()))
    graph = pytensor.dprint(outputs, file="str", print_type=True)
    text = f"{graph} {model.rvs_to_initial_values} {model.named_vars_to_dims}"
    digest = sha256(b"".join([_versions(), text.encode(), *map(np.ndarray.tobytes, fixed)]))
    return digest.hexdigest(), any(values.size > _MOST_FIXED for values in fixed)


@cache
def _versions() -> bytes:
    """Return all else that decides how a graph becomes a density."""
    sources = sorted(Path(str(files("bayesreg._validation"))).rglob("*.py"))
    libraries = [version(name).encode() for name in ("pymc", "pytensor", "scipy")]
    return sha256(b" ".join([*libraries, *map(Path.read_bytes, sources)])).digest()
