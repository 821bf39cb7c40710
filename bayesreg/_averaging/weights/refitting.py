"""Enumeration by refitting. It serves any class of models, and is the kernel's reference."""

from collections.abc import Callable

import numpy as np

from bayesreg._averaging.space.spaces import PriorSums, Space
from bayesreg._averaging.weights.rounding import rounding_cautions
from bayesreg._averaging.weights.search_result import SearchResult
from bayesreg._averaging.weights.sums import KEEP_ALL, TOP, tally
from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.blocks import blocks
from bayesreg._core.joint import pooled_moments
from bayesreg._core.progress import progress
from bayesreg._core.quadrature import normalise
from bayesreg._models.model import Model
from bayesreg._models.results import ModelScores, Refinement

_STEP = 2**12  # models scored between reports of progress

# Log weights to sum in place of the log evidences.
Criterion = Callable[[ModelScores], Floats]


def score_models(model: Model, space: Space, models: Bools) -> ModelScores:
    """Score some of a space's models."""
    found = np.empty((4, len(models)))
    # Least squares shares work between models, the more the larger the batch.
    step = KEEP_ALL if model.method.curve else _STEP
    for part in blocks(len(models), 1, step, "Scoring models"):
        found[:, part] = np.broadcast_arrays(*model.score(space.columns(models[part])))
    return ModelScores(*found)


@progress("Weighing the models")
def refit_all(
    model: Model,
    space: Space,
    prior_sums: PriorSums,
    seed: int,
    criterion: Criterion | None = None,
) -> SearchResult:
    """Score every model."""
    models = space.every_model()
    model.method.foresee(len(models))
    log_prior = space.log_weight(models) - prior_sums.log_total
    scores = score_models(model, space, models)
    logs = log_prior + (criterion(scores) if criterion else scores.log_evidence)
    refined = Refinement(np.zeros(len(models)), {}, ())
    if model.method.is_rough and not criterion and np.isfinite(logs.max()):
        refined = model.method.refine(
            space.columns(models), normalise(logs)[0], scores.log_evidence
        )
        logs = logs + refined.change
    logs_by_bic = log_prior - scores.bic(model.observations) / 2
    exact, by_bic = (tally(space, models, each, seed) for each in (logs, logs_by_bic))
    with np.errstate(invalid="ignore"):
        weights, bic_weights = (
            np.exp(logs - exact.log_total),
            np.exp(logs_by_bic - by_bic.log_total),
        )
    moments = None
    if len(models) > KEEP_ALL and not criterion:
        parts = model.condition(space.columns(models))
        moments = pooled_moments((part, weights[rows]) for rows, part in parts)
    return SearchResult(
        "enumerate",
        exact,
        by_bic,
        moments,
        cautions=(*rounding_cautions(_worst_rounding(models, scores, logs)), *refined.cautions),
        total_variation=float(np.abs(weights - bic_weights).sum() / 2),
        effort=refined.effort,
    )


def _worst_rounding(models: Bools, scores: ModelScores, log_weights: Floats) -> float:
    """Return the rounding where it matters: in the leading models, and in the best of each size."""
    sizes, best = np.count_nonzero(models, axis=1), np.full(models.shape[1] + 1, -np.inf)
    np.fmax.at(best, sizes, scores.log_evidence)
    trailing = log_weights < np.sort(log_weights)[-TOP:][0]
    watched = (scores.log_evidence == best[sizes]) | ~trailing
    return float(np.asarray(scores.rounding)[watched].max())
