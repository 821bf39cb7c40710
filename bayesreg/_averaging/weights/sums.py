"""Summing weights over models, choosing the models to keep, and changing their weights."""

from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from bayesreg._averaging.space.spaces import Space
from bayesreg._averaging.weights.search_result import ModelSample, ModelSums
from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.quadrature import normalise

KEEP_ALL = 2**16  # up to this many models, every one is retained
TOP = 100  # the best models that a result lists
_NEGLIGIBLE = 1e-9  # a probability that is not worth drawing from
_UNDERFLOW = 1e-280  # a sum of weights that may have lost its digits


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
        for term in np.flatnonzero(np.minimum(inside, outside) < _UNDERFLOW):
            relative, has = log_weights - log_weights.max(), members[:, term]
            log_odds[term] = logsumexp(relative[has]) - logsumexp(relative[~has])
    sizes = np.bincount(space.size(models), weights, count + 1)
    order = np.argsort(-log_weights, kind="stable")
    sample = retain(models[order], weights[order], seed, KEEP_ALL)
    return ModelSums(log_total, log_odds, sizes, sample, models[order[:TOP]])


def retain(models: Bools, weights: Floats, seed: int, most: int) -> ModelSample:
    """Choose what stands in for models that are sorted by weight: the leaders, and draws."""
    omitted, leading, draws = float(weights[most:].sum()), most // 8, most // 2
    if omitted < _NEGLIGIBLE:
        return ModelSample(models[:most], weights[:most] / (1 - omitted), omitted)
    rest = float(weights[leading:].sum())
    counts = np.random.default_rng(seed).multinomial(draws, weights[leading:] / rest)
    kept = np.r_[weights[:leading], counts * rest / draws]
    return ModelSample(models[kept > 0], kept[kept > 0], rest / 2 / np.sqrt(draws), draws)


def merge_repeats(models: Bools, weights: Floats) -> tuple[Bools, Floats]:
    """Return the distinct models with their summed weights, the heaviest first."""
    bits = np.ascontiguousarray(np.packbits(models, axis=1))
    keys = bits.view(f"V{bits.shape[1]}")[:, 0]  # one value for each model sorts much faster
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    summed = np.bincount(which, weights)
    order = np.argsort(-summed, kind="stable")
    return models[first[order]], summed[order]


def reweighted(sums: ModelSums, space: Space, log_ratio: Floats) -> ModelSums:
    """Multiply each model's weight by a ratio that is known only in the sample's models.

    This is importance sampling. The sum over any set of models is multiplied by the mean ratio
    among the sample's models in that set.
    """
    old, members = sums.sample.weights, space.members(sums.sample.models)
    log_mean = float(logsumexp(log_ratio, b=old))
    new = old * np.exp(log_ratio - log_mean)

    def mean_ratio(sets: Bools) -> Floats:
        """Return the factor for each set of models; 1 for one that the sample lacks."""
        tiny = np.finfo(float).tiny
        return (new @ sets + tiny) / (old @ sets + tiny)

    log_odds = sums.log_odds + np.log(mean_ratio(members) / mean_ratio(~members))
    sizes = sums.sizes * mean_ratio(members.sum(axis=1)[:, None] == np.arange(len(sums.sizes)))
    # The errors grow with the ratio's root mean square. Where the leading models are exact, it is
    # that of the others which matters, and in the plain mean over models they are the majority.
    ratio = new / old
    growth = float(np.sqrt(np.maximum(old @ ratio**2, np.mean(ratio**2))))
    errors = {name: error * growth for name, error in sums.errors.items()}
    sample = replace(sums.sample, weights=new, error=sums.sample.error * growth)
    return ModelSums(
        sums.log_total + log_mean, log_odds, sizes / sizes.sum(), sample, sums.top, errors
    )
