"""Draws in the groups of a DataTree. Figures use this, so it does without PyMC."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayesreg._core.arrays import Floats
from bayesreg._data.design.rows import Rows
from bayesreg._fitting.analysis import Analysis
from bayesreg._models.terms.effects import effects_name
from bayesreg._validation.labels import row_labels

Values = dict[str, Floats]
_DIMS = {"coefficients": ("coefficient",), "y": ("row",)}


def as_datatree(
    analysis: Analysis, drawn: Values, chains: int, rows: Rows | None, seed: int
) -> xr.DataTree:
    """Lay out draws, ours or a twin's, with the log likelihood and predictive of some rows."""
    drawn = with_known(analysis, drawn)
    known = {"sigma"} - analysis.posterior.first.parameters().keys()
    shown = {name: values for name, values in drawn.items() if name not in known}
    labels = {"coefficient": list(analysis.posterior.names)} | {
        f"{effects_name(name)}_dim_0": row_labels(index)
        for name, index in analysis.model.effects.items()
        if effects_name(name) in shown
    }
    classes = bool(analysis.design.encoder.classes)
    others = of_rows(analysis.model.replicate, drawn, chains, rows, seed, classes)
    return xr.DataTree.from_dict({"posterior": group(shown, chains, labels)} | others)


def group(
    values: Values, chains: int, labels: Mapping[str, Any], dims: Mapping[str, Any] = _DIMS
) -> xr.Dataset:
    """Return draws that run along each first axis, cut into chains."""
    draws = len(next(iter(values.values()))) // chains
    variables = {
        name: (
            ("chain", "draw", *dims.get(name, [f"{name}_dim_{i}" for i in range(v.ndim - 1)])),
            v.reshape(chains, draws, *v.shape[1:]),
        )
        for name, v in values.items()
    }
    return xr.Dataset(variables, {"chain": range(chains), "draw": range(draws), **labels})


def of_rows(
    replicate: Callable[..., Any],
    drawn: Values,
    chains: int,
    rows: Rows | None,
    seed: int,
    classes: bool,
) -> dict[str, xr.Dataset]:
    """Return the groups that hold a value for each row, if there are rows."""
    if rows is None:
        return {}
    # A stream of its own, so that the noise is independent of draws made with the same seed.
    log_likelihood, replicates = replicate(drawn, rows, np.random.default_rng([seed, 1]))
    labels = {"row": row_labels(rows.index)}
    observed = (rows.codes if classes else np.array(rows.y)).astype(replicates.dtype)
    return {
        "log_likelihood": group({"y": log_likelihood}, chains, labels),
        "posterior_predictive": group({"y": replicates}, chains, labels),
        "observed_data": xr.Dataset({"y": ("row", observed)}, labels),
    }


def with_known(analysis: Analysis, drawn: Values) -> Values:
    """Add σ to draws that lack it because it is known."""
    noise, count = analysis.posterior.first.noise, len(drawn["coefficients"])
    if noise is None or "sigma" in drawn:
        return drawn
    return drawn | {"sigma": np.full(count, noise[0, 0] ** 0.5)}
