"""The table of an average's most probable models."""

import numpy as np
import pandas as pd

from bayesreg._averaging.space.spaces import Listed, PriorSums, Space
from bayesreg._averaging.weights.refitting import score_models
from bayesreg._averaging.weights.search_result import ModelSums, SearchResult
from bayesreg._averaging.weights.sums import TOP
from bayesreg._core.arrays import Bools, Floats
from bayesreg._models.model import Model


def rank_models(
    model: Model, space: Space, prior_sums: PriorSums, searched: SearchResult
) -> tuple[Bools, pd.DataFrame]:
    """Refit the leading models, and return them with their table."""
    exact = searched.exact
    models = exact.top[:TOP]
    design, scores = model.design, score_models(model, space, models)
    evidence, bic = scores.log_evidence, scores.bic(model.observations)
    log_prior = space.log_weight(models) - prior_sums.log_total
    terms = np.array(space.terms, dtype=object)
    table = pd.DataFrame(
        {
            "terms": [tuple(terms[members]) for members in space.members(models)],
            "probability": _probabilities(exact, models, log_prior + evidence),
            "bic_weight": _probabilities(searched.bic, models, log_prior - bic / 2),
            "prior": np.exp(log_prior),
            "bayes_factor": np.exp(np.minimum(evidence - evidence[0], 700)),
            "log_evidence": evidence,
            "bic": bic,
        }
    )
    if isinstance(space, Listed):
        encoder = design.encoder
        formulas = dict(zip(map(bytes, encoder.listed), encoder.formulas, strict=True))
        table["formula"] = [formulas[bytes(each)] for each in models]
    if exact.errors:
        p = table["probability"]
        by_total = p * exact.errors["log_total"]
        table["mcse"] = by_total.fillna(
            2 * exact.sample.error * np.sqrt(p * (1 - p) + exact.sample.error**2)
        )
    return models, table


def _probabilities(tally: ModelSums, models: Bools, log_weights: Floats) -> Floats:
    """Normalise by the sum over all models or, where that is unknown, count the visits."""
    if np.isfinite(tally.log_total):
        return np.exp(np.minimum(log_weights - tally.log_total, 0))
    visits = dict(zip(map(bytes, tally.sample.models), tally.sample.weights, strict=True))
    return np.array([visits.get(bytes(model), 0.0 if visits else np.nan) for model in models])
