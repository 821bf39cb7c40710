"""Letting a class of models improve the evidences that a search found, where they matter."""

from dataclasses import replace

import numpy as np

from bayesreg._averaging.space.spaces import Space
from bayesreg._averaging.weights.search_result import SearchResult
from bayesreg._averaging.weights.sums import reweighted
from bayesreg._core.progress import progress
from bayesreg._models.model import Model


@progress("Refining the evidences")
def refine_sampled(model: Model, space: Space, searched: SearchResult) -> SearchResult:
    """Reweight a sampler's estimates by the change in the evidence of each model that it kept."""
    sample = searched.exact.sample
    columns = space.columns(sample.models)
    refined = model.method.refine(columns, sample.weights, model.score(columns).log_evidence)
    exact, top = reweighted(searched.exact, space, refined.change), searched.exact.top
    scores = model.with_effort(refined.effort).score(space.columns(top))
    order = np.argsort(-space.log_weight(top) - scores.log_evidence, kind="stable")
    return replace(
        searched,
        exact=replace(exact, top=top[order]),
        cautions=searched.cautions + refined.cautions,
        effort=refined.effort,
    )
