"""A model and the claims about it, in a line each."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import ancestors

from bayesreg._display.wording import listing

_MOST = 6


def describe_model(model: Any) -> str:
    """Return each variable's family, and the variables that it depends on.

    Parameters are left out, because PyMC stores some in another form than they were given in.
    """
    variables, lines = [*model.free_RVs, *model.observed_RVs], []
    for rv in [*variables, *model.potentials]:
        above = set(ancestors(rv.owner.inputs if rv.owner else [], blockers=variables))
        given = listing((each.name for each in variables if each in above), _MOST)
        family = _family(rv) if rv in variables else "potential"
        observed = " (observed)" * (rv in model.observed_RVs)
        lines.append(f"{rv.name}{observed} ~ {family}" + f" given {given}" * bool(given))
    return _joined(lines)


def describe_claims(arguments: Mapping[str, Any]) -> str:
    """Return the claims among the arguments of ``validate``."""
    lines = []
    for argument, given in arguments.items():
        name = argument.replace("_", " ")
        if isinstance(given, Mapping):
            lines += [f"{name} of {_key(key)}: {_value(value)}" for key, value in given.items()]
        elif given is not None:
            lines.append(f"{name}: {_value(given)}")
    return _joined(lines)


def _joined(lines: list[str]) -> str:
    if len(lines) > _MOST + 1:
        lines = [*lines[: _MOST - 1], f"{len(lines) - _MOST:,} more", lines[-1]]
    return "; ".join(lines)


def _family(rv: Any) -> str:
    op = getattr(rv.owner.op, "core_op", rv.owner.op)
    return type(op).__name__.removesuffix("RV")


def _key(key: Any) -> str:
    if isinstance(key, tuple):
        return listing(map(_key, key))
    return _value(key) if callable(key) else str(getattr(key, "name", key) or "an expression")


def _value(value: Any) -> str:
    if isinstance(value, numbers.Real):
        return f"{float(value):.6g}"
    if isinstance(value, pt.TensorVariable):
        return _family(value) if value.owner else "an expression"
    if isinstance(value, Mapping):
        return listing((f"{_value(part)} at {level}" for level, part in value.items()), 3)
    if hasattr(value, "dist") and hasattr(value, "kwds"):  # frozen, from SciPy
        named = (f"{name}={_value(part)}" for name, part in value.kwds.items())
        return f"{value.dist.name}({', '.join([*map(_value, value.args), *named])})"
    if callable(value):
        name = getattr(value, "__name__", "<lambda>")
        return "a function" if name == "<lambda>" else f"the function {name}"
    if isinstance(value, list | tuple) or hasattr(value, "__array__"):
        try:
            array = np.asarray(value, dtype=float)
        except (TypeError, ValueError):
            if isinstance(value, list | tuple):
                return f"independent {listing(map(_value, value), 3)}"
        else:
            if array.ndim > 1:
                return f"an array of shape {array.shape}"
            shown = [f"{x:.4g}" for x in array.ravel()[:3]] + ["…"] * (array.size > 3)
            return f"[{', '.join(shown)}]" if array.ndim else shown[0]
    return type(value).__name__.removesuffix("_frozen")
