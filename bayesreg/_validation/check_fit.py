"""The check of a single model."""

from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np

from bayesreg._core.arrays import Floats
from bayesreg._data.blocks import Blocks
from bayesreg._fitting.analysis import Analysis
from bayesreg._validation.diagnostics import effective_size
from bayesreg._validation.result import Validation, extended
from bayesreg._validation.reuse import reused
from bayesreg._validation.twins.base import Twin, Values
from bayesreg._validation.validate import validate


class ChainOptions(TypedDict):
    """How much to sample."""

    draws: int
    chains: int
    seed: int


def stacked(trace: Any) -> Values:
    """Return a trace's draws, with the chains laid end to end."""
    posterior = trace["posterior"].data_vars
    return {name: np.concatenate(draws.to_numpy()) for name, draws in posterior.items()}


def mcse(values: Floats) -> float:
    """Return the standard error of the mean of a (chain, draw) array."""
    return float(values.std() / np.sqrt(effective_size(values)))


def check_model(
    fit: Analysis,
    twin: Twin,
    tolerance: Mapping[str, float] | None = None,
    predicts: bool = True,
    **sampling: Any,
) -> Validation:
    """Validate all that one model claims against its twin."""
    posterior, models, design = fit.posterior, fit.model_class, fit.design
    model, notes = reused(twin.build(fit.retained[0])), []
    named = [name for name in posterior.first.parameters() if name in model]
    claims: dict[str, Any] = {"posterior": {name: posterior.parameter(name) for name in named}}
    if posterior.names:
        claims["posterior"] = {"coefficients": posterior.marginals()} | claims["posterior"]
        if not tolerance and np.isfinite(cov := posterior.covariance()).all():
            claims["cov"] = {"coefficients": cov}
    # Any nearer to 1, the draws of g / (1 + g) differ by little more than rounding.
    if "shrinkage" in model and (shrinkage := models.shrinkage(posterior.first) or 1) < 1 - 1e-9:
        claims["mean"] = {"shrinkage": shrinkage}
    if predicts and "y" in model and not fit.classifies:
        rows = design.rows.take(twin.seen)
        claims["predictive"] = {"y": fit.predict(Blocks(rows, rows.x.shape[1]))}
    if density := claimed_density(fit, twin):
        claims |= {"log_density": density, "normalised": True}
    elif not tolerance:
        notes.append("This posterior has no joint density in closed form, so only draws tested it.")
    found = validate(
        model, log_evidence=fit.log_evidence, tolerance=tolerance, **claims, **sampling
    )
    # The quantiles stand in for moments that heavy tails leave without a standard error.
    return extended(found, notes=notes, waive=["mean", "sd", "correlation"])


def claimed_density(fit: Analysis, twin: Twin) -> Any:
    """Return a model's log posterior density in its twin's free variables, if it has one."""
    if not (translate := twin.translation(fit.retained[0])):
        return None

    def density(**point: Any) -> Floats:
        values, log_slope = translate(point)
        stack = {name: np.asarray(value)[None] for name, value in values.items()}
        return np.add(fit.model_class.log_posterior(fit.posterior.first, stack), log_slope)  # type: ignore[arg-type]

    return density
