"""Averaging by refitting every model. It serves any prior, and is the kernel's reference."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from bayesreg._averaging.space import Census, Listed, Space, Subsets
from bayesreg._averaging.survey import ModelSample, Survey, Tally
from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._core.factor import Factor
from bayesreg._core.options import SEED
from bayesreg._core.progress import progress
from bayesreg._core.quadrature import normalise
from bayesreg._core.stack import Stack, pooled_moments
from bayesreg._core.subsets import max_log_likelihood, residuals_and_ranks, solve_models
from bayesreg._display.wording import counted
from bayesreg.priors import Prior
from bayesreg.priors._g import GPrior

KEEP_ALL = 2**16  # up to this many models, every one is retained
MAX_REFITTED = 2**22
_MAX_LISTED_CELLS = 2**29  # models times columns
TOP = 100
ACCURACY = 1e-6  # of an enumerated log Bayes factor
_LEADING, _DRAWS = 2**13, 2**15  # beyond it: these at their probabilities, and draws of the rest
_BLOCK = 2**21  # numbers in a batch of factors


def survey_plainly(
    factor: Factor, prior: Prior, space: Space, census: Census, seed: int = SEED
) -> Survey:
    """Score every model."""
    models = list_models(space)
    log_prior = space.log_weight(models) - census.log_total
    evidence, bic = score_models(factor, prior, space, models)
    exact = tally(space, models, log_prior + evidence, seed)
    moments = None
    if len(models) > KEEP_ALL:
        probabilities, _ = normalise(log_prior + evidence)
        moments = pooled_moments(
            (stack, probabilities[rows]) for rows, stack in condition(factor, prior, space, models)
        )
    error = 0.0
    if isinstance(prior, GPrior):
        by_evidence = np.argsort(-evidence, kind="stable")
        _, best = np.unique(models.sum(axis=1)[by_evidence], return_index=True)
        watched = np.vstack([exact.top, models[by_evidence[best]]])
        error, _ = measure_rounding(factor, prior, space, watched)
    by_bic = tally(space, models, log_prior - bic / 2, seed)
    return Survey("enumerate", exact, by_bic, moments, cautions=tuple(rounding_cautions(error)))


def measure_rounding(
    factor: Factor, prior: GPrior, space: Space, models: Bools
) -> tuple[float, bool]:
    """Return how far rounding can move these models' log Bayes factors, and if one fits exactly."""
    worst, exact_fit = 0.0, False
    for _, columns, _ in batches(factor, space, models):
        fit = solve_models(factor, columns, intercept=True)
        worst = max(worst, factor.n * float(fit.error.max()))
        if not fit.rss.all():
            # A prior that has no posterior for an exact fit says so here.
            prior._shrinkage(factor.n, columns.shape[1] - 1, np.zeros(1))
            exact_fit = True
    return worst, exact_fit


def rounding_cautions(error: float, tolerance: float = ACCURACY) -> list[str]:
    """Say if float64 cannot deliver the log Bayes factors."""
    if error <= tolerance:
        return []
    return [
        f"Rounding may move a log Bayes factor by up to {error:.1g}. The error grows with the "
        "number of rows, and as predictors near dependence or an exact fit. Centre them, or "
        "remove redundant ones."
    ]


def can_list(space: Space, n_models: int) -> bool:
    """Return whether so many models can each be refitted."""
    return n_models <= MAX_REFITTED and n_models * len(space.owner) <= _MAX_LISTED_CELLS


def too_many_to_refit(n_models: int) -> BayesregError:
    """Return the refusal for terms that only refitting serves."""
    return BayesregError(
        f"There are {counted(n_models, 'model')}, and each must be refitted, because a term's "
        f"columns depend on the other terms. That is limited to {MAX_REFITTED:,} (fewer with over "
        "128 columns). Put the margins of each interaction in the formula, as in x + g:x + k:x, "
        "leave out an interaction that has empty cells, or set max_size."
    )


def list_models(space: Space) -> Bools:
    """Return every model allowed."""
    if isinstance(space, Listed):
        return space.models
    if space.recode is None:
        return _list_subsets(space)
    models = _list_subsets(replace(space, max_columns=int(space.widths.sum())))
    return models[space.columns(models)[:, space.owner >= 0].sum(axis=1) <= space.max_columns]


def _list_subsets(space: Subsets) -> Bools:
    # A term needs more than any of its parents does, so this order puts parents first.
    order = np.argsort([len(parents) for parents in space.parents], kind="stable")
    order = order[~space.forced[order]]
    level, last = space.forced[None], np.array([-1])
    found = [level]
    for _ in range(space.max_size - int(space.forced.sum())):
        room = space.max_columns - level @ space.widths
        can_add = (np.arange(len(order)) > last[:, None]) & (space.widths[order] <= room[:, None])
        for position, term in enumerate(order):
            if space.parents[term]:
                can_add[:, position] &= level[:, space.parents[term]].all(axis=1)
        rows, last = np.nonzero(can_add)
        if not len(rows):
            break
        level = level[rows]
        level[np.arange(len(rows)), order[last]] = True
        found.append(level)
    return np.concatenate(found)


def batches(factor: Factor, space: Space, models: Bools) -> Iterator[tuple[Ints, Ints, bool]]:
    """Yield positions in ``models``, their (m, k) columns, and if they have an intercept."""
    masks = space.columns(models)
    kinds = 2 * masks.sum(axis=1) + (masks[:, 0] & (space.owner[0] < 0))
    for kind in np.unique(kinds):
        rows, (size, intercept) = np.flatnonzero(kinds == kind), divmod(int(kind), 2)
        step = max(1, _BLOCK // max(512, (size + 1) * (len(factor.r) + size)))
        for start in range(0, len(rows), step):
            part = rows[start : start + step]
            yield part, np.nonzero(masks[part])[1].reshape(len(part), size), bool(intercept)


def condition(
    factor: Factor, prior: Prior, space: Space, models: Bools
) -> Iterator[tuple[Ints, Stack]]:
    """Yield positions in ``models`` with the posteriors of those models."""
    for rows, columns, intercept in batches(factor, space, models):
        yield rows, prior._condition(factor, columns, intercept)


def maximise(factor: Factor, space: Space, models: Bools) -> tuple[Floats, Floats]:
    """Return each model's maximised log likelihood and its number of parameters, σ included."""
    rss, ranks = np.empty((2, len(models)))
    for rows, columns, intercept in batches(factor, space, models):
        rss[rows], ranks[rows] = residuals_and_ranks(factor, columns, intercept)
    return max_log_likelihood(factor, rss), ranks + 1


def score_models(
    factor: Factor, prior: Prior, space: Space, models: Bools
) -> tuple[Floats, Floats]:
    """Return each model's log evidence and BIC."""
    evidence = np.empty(len(models))
    with progress("Scoring models", len(models)) as advance:
        for rows, stack in condition(factor, prior, space, models):
            evidence[rows] = stack.log_evidence
            advance(len(rows))
    log_likelihood, parameters = maximise(factor, space, models)
    return evidence, parameters * np.log(factor.n) - 2 * log_likelihood


def tally(space: Space, models: Bools, log_weights: Floats, seed: int) -> Tally:
    """Sum over all models. Infinite weights, as BIC gives an exact fit, leave everything NaN."""
    count = len(space.terms)
    if not np.isfinite(log_weights.max()):
        nothing = ModelSample(models[:0], np.empty(0))
        return Tally(
            np.nan, np.full(count, np.nan), np.full(count + 1, np.nan), nothing, models[:0]
        )
    weights, log_total = normalise(log_weights)
    members = space.members(models)
    relative = log_weights - log_weights.max()
    with np.errstate(divide="ignore"):
        log_odds = [logsumexp(relative[has]) - logsumexp(relative[~has]) for has in members.T]
    sizes = np.bincount(members.sum(axis=1), weights, count + 1)
    order = np.argsort(-log_weights, kind="stable")
    sample = _retain(models[order], weights[order], seed)
    return Tally(log_total, np.array(log_odds), sizes, sample, models[order[:TOP]])


def _retain(models: Bools, weights: Floats, seed: int) -> ModelSample:
    """Choose what stands in for models that are sorted by weight."""
    omitted = float(weights[KEEP_ALL:].sum())
    if omitted < 1e-9:
        return ModelSample(models[:KEEP_ALL], weights[:KEEP_ALL] / (1 - omitted), omitted)
    rest = float(weights[_LEADING:].sum())
    counts = np.random.default_rng(seed).multinomial(_DRAWS, weights[_LEADING:] / rest)
    kept = np.r_[weights[:_LEADING], counts * rest / _DRAWS]
    return ModelSample(models[kept > 0], kept[kept > 0], rest / 2 / np.sqrt(_DRAWS), _DRAWS)
