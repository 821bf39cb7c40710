"""Odds ratios and rate ratios, and what a family adds to a result's words."""

import numpy as np
import pandas as pd

from bayesreg._core.errors import BayesregError
from bayesreg._core.options import check_level
from bayesreg._data.design.coefficients import reader_labels
from bayesreg._display.formats import RATIOS, probabilities
from bayesreg._display.styles import summary_heads
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import listing
from bayesreg._fitting.analysis import Analysis

_MOST_SAID = 4


def reported[T: (pd.DataFrame, pd.Series)](analysis: Analysis, table: T) -> T:
    """Return a table of coefficients, without the intercept if cutpoints stand in its place."""
    return table.iloc[1:] if analysis.model.likelihood.categories else table


def ratio_name(analysis: Analysis) -> str:
    """Return what exp(coefficient) is called, or nothing if it has no meaning."""
    family, response = analysis.model.likelihood, analysis.design.encoder.outcome.expression
    logged = response.root.value == "log" and response.root.kind == "numpy"
    if family.has_sigma and response.censoring and logged:
        return "time ratio" if "right" in response.censoring else "median ratio"
    return family.ratio


def ratios(analysis: Analysis, level: float | None = None) -> pd.DataFrame:
    """Return exp of each slope's median and interval ends, given that it is in the model."""
    encoder = analysis.design.encoder
    if not ratio_name(analysis):
        raise BayesregError(
            f"A {analysis.model.likelihood.title} model's coefficients are differences, not "
            "ratios. For odds ratios or rate ratios, fit with a family such as binomial or "
            "poisson; for time ratios, write censored(log(time), right=...)."
        )
    tail = (1 - (analysis.level if level is None else check_level(level))) / 2
    with np.errstate(over="ignore"):
        values = np.exp(analysis.quantiles_if_included((0.5, tail, 1 - tail)))
    frame = pd.DataFrame(values.T, analysis.posterior.index, ["ratio", "lower", "upper"])
    if analysis.kind == "average":
        frame["inclusion"] = analysis.included()
    return frame[encoder.owner >= 0]


def ratio_tables(analysis: Analysis) -> dict[str, Table]:
    """Return the table ``ratios``, if the model has a family and slopes."""
    if not (name := ratio_name(analysis).capitalize()) or not analysis.design.encoder.terms:
        return {}
    frame = ratios(analysis)
    caption = (
        f"The posterior median and equal-tailed {100 * analysis.level:g}% interval of "
        "exp(coefficient): the factor for one more unit of the column, or for a level against "
        "the baseline."
    )
    if "groups" in analysis.model.hyperparameters:
        caption += " It holds for a typical group, and not for the average over all groups."
    accuracy = dict.fromkeys(frame, analysis.posterior.accuracy)
    if "inclusion" in frame:
        caption += (
            " Each is given that its term is in the model, which has the probability shown. "
            "Otherwise the ratio is 1."
        )
        accuracy["inclusion"] = analysis.accuracy["probabilities"]
    rows, note = reader_labels(analysis.design, analysis.kind != "average")
    table = Table(f"{name}s", frame, accuracy, caption + note)
    formats = {**RATIOS, **probabilities("inclusion")}
    heads = summary_heads(analysis.level)
    heads |= {"ratio": name, "inclusion": "Inclusion probability"}
    return {"ratios": formatted(table, formats, heads, ["Coefficient"], rows)}


def family_findings(analysis: Analysis) -> list[str]:
    """Give the clearest ratios, and say what is modelled."""
    encoder, family = analysis.design.encoder, analysis.design.encoder.schema.family
    if family is None or not (name := ratio_name(analysis)):
        return []
    found, frame = [], ratios(analysis)
    clear = frame[((frame["lower"] > 1) | (frame["upper"] < 1)) & (frame.get("inclusion", 1) > 0.5)]
    if len(clear):
        with np.errstate(divide="ignore", invalid="ignore"):
            logs = np.log(clear[["ratio", "lower", "upper"]])
        order = (-logs["ratio"].abs() / (logs["upper"] - logs["lower"])).argsort(kind="stable")
        shown = clear.iloc[order]
        texts = {c: RATIOS[c](shown[c].to_numpy(), shown) for c in logs}
        said = [
            f"{n} {r} ({a} to {b})" for n, r, a, b in zip(shown.index, *texts.values(), strict=True)
        ]
        given = " in a typical group" if "groups" in analysis.model.hyperparameters else ""
        given += " if the term is in" if "inclusion" in frame else ""
        found.append(
            f"{name.capitalize()}s{given}, with {100 * analysis.level:g}% intervals that "
            f"exclude 1: {listing(said, _MOST_SAID)}."
        )
    response = encoder.outcome.expression
    modelled = f"the mean of {(response.recorded or response).label}"
    if family.has_sigma:
        return found
    if family.categories:
        order = " < ".join(map(str, family.categories))
        modelled = f"the odds of a higher category, at every cut of {order}"
    if family.bounded:
        event = (encoder.outcome.levels or (1,))[-1]
        modelled = f"the odds that {encoder.response} is {event!r}"
        modelled = "the odds of a success" if response.trials else modelled
    offset = f", with the offset {encoder.offset}" if encoder.offset else ""
    return [*found, f"This {family.title} model describes the log of {modelled}{offset}."]
