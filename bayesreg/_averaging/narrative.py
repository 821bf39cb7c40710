"""An average in sentences, tables and JSON."""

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
from bayesreg._display.wording import counted, listing, percent
from bayesreg._fitting.estimates import coefficient_table
from bayesreg.priors._base import label

_SHOWN = 10
_LONGEST_TITLE = 80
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


def subject(average: Averaged) -> str:
    """Return the formula, or a few formulas, or else their number."""
    encoder = average.design.encoder
    if len(encoder.formulas) == 1 or len(average.formula) <= _LONGEST_TITLE:
        return average.formula
    return f"{counted(len(encoder.formulas), 'formula')} for {encoder.response}"


def formula_findings(average: Averaged) -> list[str]:
    """Say how the probability falls among listed formulas, and which one BIC prefers."""
    top = average.top_models
    best, *rest = (f"{row.formula} ({percent(row.probability)})" for row in top.itertuples())
    found = f"The most probable of {counted(average.n_models, 'formula')} is {best}"
    found += f", followed by {listing(rest[:2])}." if rest else "."
    needed = int(top["probability"].cumsum().searchsorted(0.95)) + 1
    if 3 < needed <= len(top):
        found += f" It takes the best {needed} to hold 95% of the probability."
    if not (average.has_bic and rest):
        return [found]
    by_bic = top.loc[top["bic_weight"].idxmax()]
    which = "the same formula" if by_bic.name == top.index[0] else by_bic["formula"]
    return [found, f"BIC weights put {which} first ({percent(by_bic['bic_weight'])})."]


def findings(average: Averaged) -> list[str]:
    """Say which terms matter, how sure the best model is, and how far off BIC is."""
    found = formula_findings(average) if average.rules.listed else _term_findings(average)
    return found[:1] + _shape_findings(average) + found[1:] + _how_found(average)


def _shape_findings(average: Averaged) -> list[str]:
    if (table := average.shapes) is None:
        return []
    ranked = (row.sort_values(ascending=False) for _, row in table[list(SHAPES)].iterrows())
    each = (f"{row.name} is {row.index[0]} ({percent(row.iloc[0])})" for row in ranked)
    return [f"Of absent, straight and bent, it is most probable that {listing(each, 12)}."]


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


def _term_findings(average: Averaged) -> list[str]:
    table = average.inclusion
    free = table[table["prior"] < 1]["posterior"].sort_values(ascending=False)
    found = []
    for words, chosen in [
        ("Very probably in the model (95% or more)", free[free >= 0.95]),
        ("More likely in than out", free[(free > 0.5) & (free < 0.95)]),
    ]:
        if len(chosen):
            found.append(
                f"{words}: {listing((f'{t} ({percent(p)})' for t, p in chosen.items()), 12)}."
            )
    if len(free) and not found:
        found.append(
            f"No term is more likely in than out; the nearest is {free.index[0]} "
            f"({percent(free.iloc[0])})."
        )
    if len(free) < len(table):
        found.append(f"In every model: {listing(table.index[table['prior'] >= 1])}.")
    best = average.top_models.iloc[0]
    found.append(
        f"The most probable of {counted(average.n_models, 'model')} is "
        f"{model_name(best['terms'])}, with probability {percent(best['probability'])}."
    )
    if average.has_bic and len(free):
        found.append(_bic_finding(average))
    return found


def _how_found(average: Averaged) -> list[str]:
    found, how = [], "Every model was enumerated."
    if average.search == "mcmc":
        how = (
            "The models were sampled, and the largest Monte Carlo error of an inclusion "
            f"probability is {average.accuracy['probabilities'].error:.1g}."
        )
    found.append(
        f"The prior is {average.method} within models and {label(average.model_prior)} "
        f"over them. {how}{_evidence_finding(average)}"
    )
    if average.n_saturated:
        found.append(
            f"Excluded for having as many coefficients as rows, or more: "
            f"{counted(average.n_saturated, 'model')}."
        )
    return found


def _evidence_finding(average: Averaged) -> str:
    if average.log_evidence is None:
        return ""
    kind = (
        ", with each model's maximised over g,"
        if average.model.coefficients.evidence_is_maximum
        else ""
    )
    error = average.accuracy["log_evidence"].error
    spread = "" if error is None else f" ± {error:.1g}"
    return f" The log evidence{kind} is {average.log_evidence:.3f}{spread}."


def _bic_finding(average: Averaged) -> str:
    table = average.inclusion
    gap = (table["bic_weight"] - table["posterior"]).abs()
    distance = ""
    if np.isfinite(average.total_variation):
        about = "" if average.accuracy["total_variation"].kind == "exact" else "about "
        distance = (
            f"are {about}{average.total_variation:.3f} from the model probabilities in total "
            "variation, and "
        )
    differing = [
        f"{term} ({percent(row['bic_weight'])} against {percent(row['posterior'])})"
        for term, row in table.loc[average.disagreements].iterrows()
    ]
    verdict = (
        f"They reverse the conclusion for {listing(differing)}."
        if differing
        else "They change no conclusion."
    )
    return (
        f"BIC weights {distance}miss an inclusion probability by at most {gap.max():.3f} "
        f"({gap.idxmax()}). {verdict}"
    )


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
