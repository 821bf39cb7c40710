"""An average in sentences."""

import numpy as np

from bayesreg._averaging.averaged import Averaged
from bayesreg._averaging.posterior.shapes import SHAPES
from bayesreg._averaging.tables import model_name
from bayesreg._display.wording import counted, listing, percent
from bayesreg.priors._base import label

_LONGEST_TITLE = 80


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
