"""The check of a single model."""

from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np

from bayesreg._core.arrays import Floats
from bayesreg._core.options import SEED
from bayesreg._data.design.blocks import Blocks
from bayesreg._fitting.analysis import Analysis
from bayesreg._validation.claims.case import Case
from bayesreg._validation.claims.result import Validation, extended
from bayesreg._validation.pymc.diagnostics import effective_size
from bayesreg._validation.pymc.reuse import reused
from bayesreg._validation.pymc.sampler import sampler_for
from bayesreg._validation.pymc.settings import quiet
from bayesreg._validation.twins.base import Twin
from bayesreg._validation.twins.observations import Values
from bayesreg._validation.twins.terms import SLASH

USUAL_DRAWS = 5000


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


def validate_once(model: Any, sampling: Mapping[str, Any], **claims: Any) -> Validation:
    """Validate some claims on one run of draws. A check takes its second look as a whole."""
    tolerance, normalised = claims.pop("tolerance", None), claims.pop("normalised", None)
    run = {"trace": None, "draws": USUAL_DRAWS, "chains": 4, "seed": SEED, **sampling}
    with quiet():
        return Case(sampler_for(model), claims, normalised, {}, tolerance).judge("", **run)


def check_model(
    fit: Analysis,
    twin: Twin,
    tolerance: Mapping[str, float] | None = None,
    predicts: bool = True,
    **sampling: Any,
) -> Validation:
    """Validate all that one model claims against its twin."""
    posterior, models, design = fit.posterior, fit.model, fit.design
    model, notes = reused(twin.build(fit.retained[0])), []
    names = {name.replace("/", SLASH): name for name in posterior.first.parameters()}
    claims: dict[str, Any] = {
        "posterior": {own: posterior.parameter(name) for own, name in names.items() if own in model}
    }
    if posterior.names:
        claims["posterior"] = {"coefficients": posterior.marginals()} | claims["posterior"]
        if not tolerance and np.isfinite(cov := posterior.covariance()).all():
            claims["cov"] = {"coefficients": cov}
    # Any nearer to 1, the draws of g / (1 + g) differ by little more than rounding.
    if "shrinkage" in model and (shrinkage := models.shrinkage(posterior.first) or 1) < 1 - 1e-9:
        claims["mean"] = {"shrinkage": shrinkage}
    # In a series, PyMC's y is given the row before it, which a prediction at that time is not.
    # For categories it is a position, and `compare_derived` tests the predictions.
    labels = fit.classifies or models.likelihood.categories
    if predicts and not labels and not any(term.changes_noise for term in twin.terms):
        rows = design.rows.take(twin.data.seen)
        claims["predictive"] = {"y": fit.predict(Blocks(rows, rows.x.shape[1]))}
    if density := claimed_density(fit, twin):
        claims |= {"log_density": density, "normalised": True}
    elif not tolerance:
        notes.append("This posterior has no joint density in closed form, so only draws tested it.")
    found = validate_once(
        model, sampling, log_evidence=fit.log_evidence, tolerance=tolerance, **claims
    )
    # The quantiles stand in for moments that heavy tails leave without a standard error.
    return extended(found, notes=notes, waive=["mean", "sd", "correlation"])


def claimed_density(fit: Analysis, twin: Twin) -> Any:
    """Return a model's log posterior density in its twin's free variables, if it has one."""
    method = fit.model.least_squares
    if not (method and (translate := twin.translation(fit.retained[0]))):
        return None

    def density(**point: Any) -> Floats:
        values, log_slope = translate(point)
        stack = {name: np.asarray(value)[None] for name, value in values.items()}
        return np.add(method.log_posterior(fit.posterior.first, stack), log_slope)

    return density
