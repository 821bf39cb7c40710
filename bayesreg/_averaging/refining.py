"""Letting a class of models improve the evidences that a search found, where they matter."""

from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from bayesreg._averaging.search_result import ModelSums, SearchResult
from bayesreg._averaging.space import Space
from bayesreg._core.arrays import Floats
from bayesreg._models.interface import ModelClass


def refine_sampled(model_class: ModelClass, space: Space, searched: SearchResult) -> SearchResult:
    """Reweight a sampler's estimates by the change in the evidence of each model that it kept."""
    sample = searched.exact.sample
    columns = space.columns(sample.models)
    refined = model_class.refine(columns, sample.weights, model_class.score(columns).log_evidence)
    exact, top = _reweighted(searched.exact, space, refined.change), searched.exact.top
    scores = model_class.spending(refined.effort).score(space.columns(top))
    order = np.argsort(-space.log_weight(top) - scores.log_evidence, kind="stable")
    return replace(
        searched,
        exact=replace(exact, top=top[order]),
        cautions=searched.cautions + refined.cautions,
        effort=refined.effort,
    )


def _reweighted(sums: ModelSums, space: Space, change: Floats) -> ModelSums:
    old, members = sums.sample.weights, space.members(sums.sample.models)
    total = float(logsumexp(change, b=old))
    new = old * np.exp(change - total)

    def gain(sets: np.ndarray) -> Floats:
        """Return the factor for each set of models; 1 for one that the sample lacks."""
        return (new @ sets + 1e-300) / (old @ sets + 1e-300)

    log_odds = sums.log_odds + np.log(gain(members) / gain(~members))
    sizes = sums.sizes * gain(members.sum(axis=1)[:, None] == np.arange(len(sums.sizes)))
    # The errors grow as the weights become uneven.
    growth = np.sqrt(np.sum(new**2 / old))
    errors = {name: error * growth for name, error in sums.errors.items()}
    sample = replace(sums.sample, weights=new, error=sums.sample.error * growth)
    return ModelSums(
        sums.log_total + total, log_odds, sizes / sizes.sum(), sample, sums.top, errors
    )
