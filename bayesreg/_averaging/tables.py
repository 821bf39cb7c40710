"""An average in tables and JSON."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._averaging.averaged import Averaged
from bayesreg._averaging.posterior.shapes import SHAPES
from bayesreg._core.accuracy import BIC_FOR_EVIDENCE, CLOSED_FORM, Accuracy
from bayesreg._display.formats import bayes_factors, fixed, probabilities, standard_errors
from bayesreg._display.records import plain
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import percent
from bayesreg._fitting.estimates import coefficient_table

_SHOWN = 10
_MATCHED = (
    " The Bayes factor compares all the models that have the term with all that do not. The "
    "matched one compares only pairs that differ in the term alone, and lack its interactions."
)
_HEADS = {
    "model": "Model",
    "prior": "Prior probability",
    "posterior": "Posterior probability",
    "probability": "Posterior probability",
    "bic_weight": "Probability by BIC",
    "bayes_factor": "Bayes factor",
    "log_bayes_factor": "Log Bayes factor",
    "matched_bayes_factor": "Matched Bayes factor",
    "mcse": "Monte Carlo error",
    "bic_mcse": "Monte Carlo error by BIC",
    "r_hat": "R-hat",
    "ess": "Effective sample size",
    **{shape: shape.capitalize() for shape in SHAPES},
    **{f"bic_{shape}": f"{shape.capitalize()}, by BIC" for shape in SHAPES},
    "p_zero": "Probability of zero",
    "p_positive": "Probability above zero",
}


def model_name(terms: tuple[str, ...]) -> str:
    """Return a model's terms as the right-hand side of a formula."""
    return " + ".join(terms) or "(no terms)"


def _shape_table(average: Averaged) -> dict[str, Table]:
    if (table := average.shapes) is None:
        return {}
    marks = {n: average.accuracy["sets"] if n in SHAPES else BIC_FOR_EVIDENCE for n in table}
    caption = (
        "The probabilities that each smoothed variable is out of the model, in it as a straight "
        "line, or in it as a curve, beside what BIC weights make of them."
    )
    found = Table("Shapes", table, marks, caption)
    return {"shapes": formatted(found, probabilities(*table), _HEADS, ["Variable"])}


def tables(average: Averaged, scale: str = "") -> dict[str, Table]:
    """Return the tables of terms, models and coefficients. ``scale`` opens the last caption."""
    accuracy = average.accuracy["probabilities"]
    bic = BIC_FOR_EVIDENCE
    if average.search == "mcmc" and average.has_bic:
        worst = average.searched.bic.errors["inclusion"].max(initial=0)
        bic = replace(accuracy, error=float(worst))

    def marks(columns: Any) -> dict[str, Accuracy]:
        special = {
            "prior": CLOSED_FORM,
            "bic_weight": bic,
            "bayes_factor": average.model.accuracy,
        }
        return {name: special.get(name, accuracy) for name in columns if name != "model"}

    inclusion = average.inclusion
    logs = inclusion["log_bayes_factor"]
    factors = bayes_factors("bayes_factor", logs) | fixed(3, "r_hat") | fixed(0, "ess")
    factors |= standard_errors("mcse", "bic_mcse")
    if "matched_bayes_factor" in inclusion:
        matched = pd.Series(average.matched_log_factors, logs.index)
        factors |= bayes_factors("matched_bayes_factor", matched)
    else:
        inclusion = inclusion.copy()
        with np.errstate(over="ignore"):
            inclusion.insert(4, "bayes_factor", np.exp(logs))
    top = average.top_models.head(_SHOWN)
    held = 1 if len(top) == average.prior_sums.n_models else min(top["probability"].sum(), 1)
    gaps = top["log_evidence"].to_numpy() - top["log_evidence"].iloc[0]
    top.insert(0, "model", top.get("formula", top["terms"].map(model_name)))
    top = top.drop(columns=["terms", "formula", "prior", "log_evidence", "bic"], errors="ignore")
    top = top.set_axis(range(1, len(top) + 1)).rename_axis("rank")
    signs = average.signs
    coefficients = average.estimates.assign(p_zero=signs["zero"], p_positive=signs["positive"])
    return {
        "inclusion": formatted(
            Table(
                "Inclusion probabilities",
                inclusion,
                marks(inclusion) | {"bayes_factor": accuracy},
                "The probability that each term is in the model, before and after the data, "
                "beside what BIC weights make of it. A Bayes factor above 1 is evidence for "
                f"the term.{_MATCHED if 'matched_bayes_factor' in inclusion else ''}",
            ),
            probabilities("prior", "posterior", "bic_weight") | factors,
            _HEADS,
            ["Term"],
        ),
        **_shape_table(average),
        "top_models": formatted(
            Table(
                "Most probable models",
                top,
                marks(top),
                f"These hold {percent(held)} of the posterior "
                "probability. Each Bayes factor is against the first model.",
            ),
            probabilities("probability", "bic_weight")
            | standard_errors("mcse")
            | bayes_factors("bayes_factor", pd.Series(gaps, top.index)),
            _HEADS,
            ["Rank"],
        ),
        "coefficients": formatted(
            coefficient_table(
                average,
                "Averaged coefficients",
                coefficients,
                f"{scale}A model that leaves a term out counts it as zero.",
            ),
            probabilities("p_zero", "p_positive"),
            _HEADS,
        ),
    }


def record(average: Averaged) -> dict[str, Any]:
    """Return the JSON keys that an average adds to those of a fit."""
    bic_coefficients = (
        average.summary(None, weighting="bic") if len(average.searched.bic.sample.weights) else None
    )
    return plain(
        {
            "model_prior": str(average.model_prior),
            "search": average.search,
            "seed": average.plan.seed,
            "n_models": average.n_models,
            "n_saturated": average.n_saturated,
            "inclusion": average.inclusion.to_dict("index"),
            **({} if average.shapes is None else {"shapes": average.shapes.to_dict("index")}),
            "top_models": average.top_models.to_dict("records"),
            "sizes": average.sizes.to_dict("index"),
            "signs": average.signs.to_dict("index"),
            "total_variation": average.total_variation,
            "disagreements": average.disagreements,
            "bic_coefficients": None
            if bic_coefficients is None
            else bic_coefficients.to_dict("index"),
        }
    )
