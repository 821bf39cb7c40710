"""Weights for candidates: from AIC, from BIC, from the evidence and by stacking."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from bayesreg._assessment.scorecards import Scoreboard
from bayesreg._core.accuracy import BIC_FOR_EVIDENCE, CLOSED_FORM, Accuracy
from bayesreg._core.arrays import Floats, as_floats
from bayesreg._core.errors import BayesregError, suggestion
from bayesreg._core.quadrature import normalise
from bayesreg._display.cautions import Caution
from bayesreg._display.formats import bayes_factors, probabilities
from bayesreg._display.tables import Table, formatted
from bayesreg._fitting.predictor import Predictor

ModelWeights = Mapping[str, float] | Sequence[float] | str | None

HEADS = {
    "label": "Label",
    "prior": "Prior probability",
    "aic_weight": "AIC weight",
    "bic_weight": "Probability by BIC",
    "posterior": "Posterior probability",
    "stacking_weight": "Stacking weight",
    "log_bayes_factor": "Log Bayes factor",
    "bayes_factor": "Bayes factor",
}
SHARES = ("prior", "posterior", "bic_weight", "aic_weight", "stacking_weight")


def prior_probabilities(model_prior: ModelWeights, names: list[str]) -> pd.Series:
    """Return each candidate's prior probability."""
    values: object = model_prior
    if model_prior is None or str(model_prior) == "uniform":
        values = np.ones(len(names))
    elif isinstance(model_prior, Mapping | pd.Series):
        given = {str(name): value for name, value in model_prior.items()}
        for name in given.keys() - set(names):
            raise BayesregError(
                f"model_prior names no candidate {name!r}. {suggestion(name, names)}"
            )
        values = [given.get(name, np.nan) for name in names]
    weights = as_floats(values)
    if weights.shape != (len(names),) or not np.all((weights > 0) & (weights < 1e300)):
        raise BayesregError(
            f"Here model_prior is a positive weight for each of the {len(names)} candidates, as a "
            "list or a dict by name. For a prior over terms, use average with a list of formulas."
        )
    return pd.Series(weights / weights.sum(), names)


def _softmax(scores: pd.Series) -> pd.Series:
    """Return weights proportional to exp(score) among the candidates that have a score."""
    known = scores.dropna()
    weights = normalise(known.to_numpy())[0] if len(known) else np.empty(0)
    return pd.Series(weights, known.index, dtype=float).reindex(scores.index)


def weigh(criteria: pd.DataFrame, prior: pd.Series, stacking: pd.Series | float) -> pd.DataFrame:
    """Return the candidates' weights, each shared among those that have its criterion."""
    log_prior, evidence, columns = np.log(prior), criteria["log_evidence"], {"prior": prior}
    if "aic" in criteria:
        columns["aic_weight"] = _softmax(-criteria["aic"] / 2)
    columns |= {
        "bic_weight": _softmax(log_prior - criteria["bic"] / 2),
        "posterior": _softmax(log_prior + evidence),
        "stacking_weight": stacking,
        "log_bayes_factor": evidence - evidence.max(),
    }
    return pd.DataFrame(columns, criteria.index)


def as_table(
    weights: pd.DataFrame, evidence: Accuracy, others: Mapping[str, Accuracy], caption: str
) -> Table:
    """Return the weights that exist, given how the evidence and the ``others`` were obtained."""
    weights, formats = weights.dropna(axis=1, how="all"), probabilities(*SHARES)
    if (logs := weights.get("log_bayes_factor")) is not None:
        weights["bayes_factor"] = np.exp(logs)
        formats |= bayes_factors("bayes_factor", logs)
    known = {"prior": CLOSED_FORM, "bic_weight": BIC_FOR_EVIDENCE, **others}
    ways = {name: known.get(name, evidence) for name in weights if name != "label"}
    table = Table("Candidates and weights", weights, ways, caption)
    return formatted(table, formats, HEADS, ["Candidate"])


def why_no_likelihood_ratio(results: list[Predictor]) -> Caution | None:
    """Return why some classifiers' likelihoods are not comparable, if they are not."""
    if len({result.modelled for result in results}) < 2:
        return None
    return Caution(
        "AIC, BIC and the evidence do not compare these classifiers: a generative model's "
        "likelihood is that of its predictors as well as the class, so these are densities of "
        "different things. Compare them by cross-validation.",
        "other-likelihoods",
    )


def why_no_bayes_factor(results: list[Predictor]) -> Caution | None:
    """Return why the evidences of results that have one are not comparable, if they are not."""
    evidences = filter(None, (result.evidence for result in results))
    reasons = (one.mismatch(other) for one, other in pairwise(evidences))
    reason = next(filter(None, reasons), None)
    return why_no_likelihood_ratio(results) or (
        Caution(reason, "no-bayes-factor") if reason else None
    )


def stacking_weights(scores: Scoreboard) -> tuple[pd.Series, str | None]:
    """Return the mixture that predicts held-out rows best, and which held-out rows those were."""
    ways = {
        "leave-one-out": {n: s.pointwise.get("elpd_loo") for n, s in scores.by_name.items()},
        "cross-validated": {n: s.held_out_density for n, s in scores.by_name.items()},
    }
    usable = {
        way: {n: d for n, d in found.items() if d is not None and not np.isnan(d.values).any()}
        for way, found in ways.items()
    }
    way = max(reversed(usable) if scores.dependent else usable, key=lambda way: len(usable[way]))
    deviances, weights = list(usable[way].values()), pd.Series(np.nan, list(scores.by_name))
    if len(deviances) < min(2, len(weights)) or "stacking_weight" in scores.incomparable:
        return weights, None
    log_densities = np.column_stack([deviance.values for deviance in deviances]) / -2
    weights[list(usable[way])] = best_mixture(log_densities, deviances[0].counts)
    return weights, way


def best_mixture(log_densities: Floats, counts: Floats) -> Floats:
    """Maximise Σᵢ log Σₖ wₖ pᵢₖ over weights that sum to 1.

    Subtracting Σ wₖ from the mean log density makes that sum 1 at the optimum, so that only the
    bounds wₖ ≥ 0 remain.
    """
    from scipy.optimize import minimize

    peak = log_densities.max(axis=1)
    # A row that every candidate rules out cannot tell them apart.
    told = np.isfinite(peak)
    densities, shares = np.exp(log_densities[told] - peak[told, None]), counts[told] / counts.sum()

    def objective(weights: Floats) -> tuple[float, Floats]:
        mixed = densities @ weights
        return float(weights.sum() - shares @ np.log(mixed)), 1 - (shares / mixed) @ densities

    size = densities.shape[1]
    options = {"ftol": 1e-16, "gtol": 1e-10}
    bounds = [(1e-14, 1)] * size
    found = minimize(objective, np.full(size, 1 / size), jac=True, bounds=bounds, options=options).x
    found[found < 1e-12] = 0
    return found / found.sum()
