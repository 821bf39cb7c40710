"""Enumeration by refitting. It serves any class of models, and is the kernel's reference."""

from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp

from bayesreg._averaging.search_result import ModelSample, ModelSums, SearchResult
from bayesreg._averaging.space import PriorSums, Space
from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.factor import Factor
from bayesreg._core.joint import pooled_moments
from bayesreg._core.progress import progress
from bayesreg._core.quadrature import normalise
from bayesreg._core.subsets import batches, solve_models
from bayesreg._display.cautions import Caution
from bayesreg._models.curves import Curve
from bayesreg._models.interface import ModelClass, ModelScores

KEEP_ALL = 2**16  # up to this many models, every one is retained
TOP = 100
ACCURACY = 1e-6  # of an enumerated log Bayes factor
_STEP = 2**12  # models scored between reports of progress

# Log weights to sum in place of the log evidences.
Criterion = Callable[[ModelScores], Floats]


def score_models(model_class: ModelClass, space: Space, models: Bools) -> ModelScores:
    """Score some of a space's models."""
    found = np.empty((4, len(models)))
    # Least squares shares work between models, the more the larger the batch.
    step = KEEP_ALL if model_class.curve else _STEP
    with progress("Scoring models", len(models)) as advance:
        for start in range(0, len(models), step):
            part = slice(start, start + step)
            found[:, part] = np.broadcast_arrays(*model_class.score(space.columns(models[part])))
            advance(len(models[part]))
    return ModelScores(*found)


def refit_all(
    model_class: ModelClass,
    space: Space,
    prior_sums: PriorSums,
    seed: int,
    criterion: Criterion | None = None,
) -> SearchResult:
    """Score every model."""
    models = space.every_model()
    log_prior = space.log_weight(models) - prior_sums.log_total
    scores = score_models(model_class, space, models)
    logs = log_prior + (criterion(scores) if criterion else scores.log_evidence)
    refined = None
    if model_class.is_rough and not criterion and np.isfinite(logs.max()):
        refined = model_class.refine(space.columns(models), normalise(logs)[0], scores.log_evidence)
    logs = logs + refined.change if refined else logs
    logs_by_bic = log_prior - scores.bic(model_class.observations) / 2
    exact, by_bic = (tally(space, models, each, seed) for each in (logs, logs_by_bic))
    with np.errstate(invalid="ignore"):
        weights, bic_weights = (
            np.exp(logs - exact.log_total),
            np.exp(logs_by_bic - by_bic.log_total),
        )
    moments = None
    if len(models) > KEEP_ALL and not criterion:
        parts = model_class.condition(space.columns(models))
        moments = pooled_moments((part, weights[rows]) for rows, part in parts)
    # Rounding matters in the leading models, and in the best of each size.
    sizes, best = np.count_nonzero(models, axis=1), np.full(models.shape[1] + 1, -np.inf)
    np.fmax.at(best, sizes, scores.log_evidence)
    watched = (scores.log_evidence == best[sizes]) | ~(logs < np.sort(logs)[-TOP:][0])
    cautions = tuple(rounding_cautions(np.asarray(scores.rounding)[watched].max()))
    distance = float(np.abs(weights - bic_weights).sum() / 2)
    effort, cautions = (refined.effort, cautions + refined.cautions) if refined else ({}, cautions)
    return SearchResult("enumerate", exact, by_bic, moments, {}, cautions, distance, effort)


def measure_rounding(
    factor: Factor, curve: Curve, space: Space, models: Bools
) -> tuple[float, bool]:
    """Return how far rounding can move these models' log Bayes factors, and if one fits exactly."""
    worst, exact_fit = 0.0, False
    for _, columns, _ in batches(factor, space.columns(models), True):
        fit = solve_models(factor, columns, intercept=True)
        worst = max(worst, factor.n * float(fit.error.max()))
        if not fit.rss.all():
            # A prior that has no posterior for an exact fit says so here.
            curve.shrinkage(factor.n, columns.shape[1] - 1, np.zeros(1))
            exact_fit = True
    return worst, exact_fit


def rounding_cautions(error: float, tolerance: float = ACCURACY) -> list[Caution]:
    """Say if float64 cannot deliver the log Bayes factors."""
    if error <= tolerance:
        return []
    return [
        Caution(
            f"Rounding may move a log Bayes factor by up to {error:.1g}. The error grows with the "
            "number of rows, and as predictors near dependence or an exact fit. Centre them, or "
            "remove redundant ones.",
            "rounding",
        )
    ]


def tally(space: Space, models: Bools, log_weights: Floats, seed: int) -> ModelSums:
    """Sum over all models. A missing or infinite weight, as of an exact fit, leaves all NaN."""
    count = len(space.terms)
    if not np.isfinite(log_weights.max()):
        nothing = ModelSample(models[:0], np.empty(0))
        return ModelSums(
            np.nan, np.full(count, np.nan), np.full(count + 1, np.nan), nothing, models[:0]
        )
    weights, log_total = normalise(log_weights)
    members = space.members(models)
    inside, outside = (np.einsum("m,mt->t", weights, side) for side in (members, ~members))
    with np.errstate(divide="ignore"):
        log_odds = np.log(inside) - np.log(outside)
        for term in np.flatnonzero(np.minimum(inside, outside) < 1e-280):  # weights underflow
            relative, has = log_weights - log_weights.max(), members[:, term]
            log_odds[term] = logsumexp(relative[has]) - logsumexp(relative[~has])
    sizes = np.bincount(space.size(models), weights, count + 1)
    order = np.argsort(-log_weights, kind="stable")
    sample = retain(models[order], weights[order], seed, KEEP_ALL)
    return ModelSums(log_total, log_odds, sizes, sample, models[order[:TOP]])


def retain(models: Bools, weights: Floats, seed: int, most: int) -> ModelSample:
    """Choose what stands in for models that are sorted by weight: the leaders, and draws."""
    omitted, leading, draws = float(weights[most:].sum()), most // 8, most // 2
    if omitted < 1e-9:
        return ModelSample(models[:most], weights[:most] / (1 - omitted), omitted)
    rest = float(weights[leading:].sum())
    counts = np.random.default_rng(seed).multinomial(draws, weights[leading:] / rest)
    kept = np.r_[weights[:leading], counts * rest / draws]
    return ModelSample(models[kept > 0], kept[kept > 0], rest / 2 / np.sqrt(draws), draws)
