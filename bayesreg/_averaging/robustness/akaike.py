"""Akaike weights, from AICc, summed over the models of an average."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesreg._averaging.averaged import Averaged
from bayesreg._averaging.search import Search
from bayesreg._averaging.space.prior_sums import sum_listed, sum_prior
from bayesreg._averaging.space.spaces import Subsets, unweighted
from bayesreg._averaging.weights.search_result import SearchResult
from bayesreg._averaging.weights.sums import KEEP_ALL
from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._models.coefficients.curves import Curve, Shrinkage
from bayesreg._models.results import ModelScores

AICC = "AICc"


def _aicc_penalty(n: int, parameters: Any) -> Any:
    """Return half of what AICc adds to the deviance; infinity where it does not exist."""
    with np.errstate(divide="ignore"):
        return parameters * n / np.maximum(n - parameters - 1.0, 0)


class _AkaikeCurve(Curve):
    """exp(−AICc / 2) of least squares, over that of the intercept alone. It weighs no slopes."""

    def identity(self, n: int) -> str:
        return AICC

    def with_slopes(self, n: int, k: int, rho: Floats) -> Shrinkage:
        if np.any(rho == 0):
            raise BayesregError("AICc does not exist for an exact fit.")
        # Besides its slopes, a model has an intercept and σ.
        score = -n / 2 * np.log(rho) - _aicc_penalty(n, k + 2) + _aicc_penalty(n, 2)
        return Shrinkage.at(0 * rho, score)


def akaike_weights(own: Averaged, plan: Search) -> SearchResult | None:
    """Sum the Akaike weights, exp(−AICc / 2) normalised over the models allowed."""
    n, space = own.model.observations, unweighted(own.space)

    def log_weights(scores: ModelScores) -> Floats:
        with np.errstate(invalid="ignore"):
            weights = scores.log_likelihood - _aicc_penalty(n, scores.parameters)
        return np.where(scores.parameters >= n - 1, -np.inf, weights)

    try:
        if not isinstance(space, Subsets):
            prior_sums = sum_listed(space, space.models, 0)
        elif own.n_models <= KEEP_ALL:
            prior_sums, plan = sum_prior(space), replace(plan, search="auto")
        else:  # the faster searches need finite weights, which a model with more columns lacks
            space = replace(space, max_columns=min(space.max_columns, n - 4))
            prior_sums = sum_prior(space)
        return plan.run(own.model, space, prior_sums, (log_weights, _AkaikeCurve()))
    except BayesregError:  # it is infinite for an exact fit, or for every model allowed
        return None
