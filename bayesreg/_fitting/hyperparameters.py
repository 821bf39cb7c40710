"""The terms' parameters and the group effects, as distributions, sentences, tables and JSON."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._core.distribution import Distribution, side_by_side
from bayesreg._core.errors import BayesregError, suggestion
from bayesreg._data.design.dependence import Varying, is_control
from bayesreg._data.design.design import Design
from bayesreg._data.tables.dates import from_years
from bayesreg._display.formats import SUMMARY, in_words
from bayesreg._display.styles import summary_heads
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import listing, relabelled
from bayesreg._fitting.analysis import Analysis
from bayesreg._models.terms.spread import noise_precision, spread_name

_MOST_LISTED = 500  # group effects in JSON
_SHOWN = 20  # and in a table
_KINDS = {
    "groups": (
        "Group sds",
        "How much each effect varies between groups, in the coefficients' units.",
    ),
    "correlations": ("Correlations of group effects", "How two effects of a group go together."),
    "icc": (
        "Intraclass correlations",
        "Each group term's share of the variance that the terms leave unexplained.",
    ),
    "sizes": (
        "Roughness of the curves",
        "The sd of each smooth's prior, on the scale of the linear predictor. Near zero the curve "
        "is straight, or flat if it is cyclic. It is large for a curve that bends much or often.",
    ),
    "spread": (
        "Spread of the noise",
        "The log of what multiplies the noise's sd: in each level of a factor, against the levels' "
        "geometric mean, and for each sd of a number. σ is the geometric mean over the rows.",
    ),
    "rho": ("Serial correlation", "The correlation, ρ, of the noise at neighbouring times."),
}


def hyperparameters(analysis: Analysis, kind: str) -> Distribution | None:
    """Return those of one kind, if there are any."""
    if not (names := analysis.model.hyperparameters.get(kind)):
        return None
    each = [analysis.posterior.parameter(name) for name in names.values()]
    return side_by_side(each, pd.Index(list(names), name="parameter"))


def find_effects(analysis: Analysis, name: str | None) -> str:
    """Return the name of some effects, however it is spaced; by default, that of the first."""
    known = list(analysis.model.effects)
    if not known:
        raise BayesregError("This model has no group term, such as (1 | g), and no controls.")
    if name is None or name in known:
        return name or known[0]
    typed = str(name).replace(" ", "")
    for each in known:
        if typed in (bare := each.replace(" ", ""), f"1|{bare}", f"(1|{bare})", f"C({bare})"):
            return each
    raise BayesregError(f"There are no effects named {name!r}. {suggestion(str(name), known)}")


def group_effects(analysis: Analysis, name: str | None) -> Distribution:
    """Return the effects of a group term or a control."""
    return analysis.model.effects_of(analysis.posterior, find_effects(analysis, name))


def _listed(analysis: Analysis, most: int) -> list[str]:
    model = analysis.model
    return [n for n in model.hyperparameters.get("groups", ()) if len(model.effects[n]) <= most]


def _slopes(analysis: Analysis, group: str) -> list[tuple[Varying, int]]:
    """Return the term and the column of each slope that varies by a group."""
    dependence = analysis.design.encoder.dependence
    return [
        (term, int(column))
        for term in (dependence.terms if dependence else ())
        if isinstance(term, Varying) and not is_control(term) and term.grouping.name == group
        for column in np.flatnonzero(term.layout.owner >= 0)
    ]


def origin(analysis: Analysis, name: str) -> str:
    """Return " at x = 0" for a group's intercept, if the group also has slopes."""
    zeros = [f"{term.layout.names[column]} = 0" for term, column in _slopes(analysis, name)]
    return f" at {listing(zeros, 3)}" if zeros else ""


def origin_note(analysis: Analysis) -> str:
    """Say, for a caption, where the groups' intercepts apply."""
    names = analysis.model.hyperparameters.get("groups", ())
    places = [f"{name} is the intercept{at}" for name in names if (at := origin(analysis, name))]
    return f" The effect named {listing(places)}." if places else ""


def _centring(analysis: Analysis, group: str) -> str:
    """Advise centring if a group's intercept applies outside the data."""
    design = analysis.design
    for term, column in _slopes(analysis, group) if design.has_rows else ():
        x = term.columns(design.kept(), design.encoder.functions)[:, column]
        name, low, high = term.layout.names[column], x.min(), x.max()
        if low > 0 or high < 0:
            decimals = 1 - int(np.floor(np.log10(high - low)))
            middle = round(float(x.mean()), max(decimals, 0))
            example = f", as in I({name} {'-' if middle > 0 else '+'} {abs(middle):.12g})"
            example = example if name.isidentifier() else ""
            return (
                f" That is outside the data, where {name} runs from {low:g} to {high:g}. To "
                f"compare the groups within the data, centre {name}{example}."
            )
    return ""


def findings(analysis: Analysis) -> list[str]:
    """Say how much the groups differ, and how much the noise persists."""
    level, found = analysis.level, {}
    for kind in analysis.model.hyperparameters.keys() - {"correlations"}:
        each = hyperparameters(analysis, kind)
        assert each is not None
        found[kind] = dict(zip(each.index, in_words(each, level), strict=True))
    sentences, encoder = [], analysis.design.encoder
    named = partial(relabelled, encoder.schema.reading.column_labels)
    link, response = analysis.model.likelihood.link_name, named(encoder.response)
    scale = "" if link == "identity" else f", on the {link} scale,"
    if "groups" in found and encoder.names == ("Intercept",):
        (overall,) = in_words(analysis.posterior.marginals(), level)
        subject = "the log odds are" if link == "logit" else f"{response}{scale} is"
        sentences.append(f"Over all groups, {subject} {overall}.")
    for name, values in found.get("groups", {}).items():
        slope, _, group = name.rpartition(" | ")
        what, varies = f"The level of {response}{scale}", "varies"
        if slope:
            what = f"The slope of {named(slope)}"
        elif link == "logit":
            what, varies = "The log odds", "vary"
        where, advice = origin(analysis, name), _centring(analysis, name)
        if name in found.get("at the mean", {}):
            slopes = [term.layout.names[column] for term, column in _slopes(analysis, name)]
            where, advice = f" at the mean of {listing(slopes, 3)}", ""
            values = found["at the mean"][name]
        sentences.append(
            f"{what}{where} {varies} by {named(group)} with an sd of {values}.{advice}"
        )
        if name in found.get("icc", {}):
            sentences[-1] += f" Its intraclass correlation is {found['icc'][name]}."
    sentences += _spread_findings(analysis)
    for values in found.get("rho", {}).values():
        sentences.append(f"The noise at neighbouring times has a correlation of {values}.")
    return sentences


def _spread_findings(analysis: Analysis) -> list[str]:
    """Say how far the noise's scale differs between the fitted rows."""
    if (ratios := hyperparameters(analysis, "spread")) is None:
        return []
    design = analysis.design
    typical = dict(zip(map(spread_name, ratios.index), ratios.mean[:, None], strict=True))
    logs = np.log(design.rows.precision / noise_precision(design, typical, design.rows)[0]) / 2
    low, high = analysis.posterior.parameter("sigma").quantile(0.5) * np.exp([min(logs), max(logs)])
    assert design.encoder.dependence is not None
    read = [
        v.expression for each in design.encoder.dependence.scalings for v in each.inputs.values()
    ]
    names, kept = list(dict.fromkeys(n for e in read for n in e.variables)), design.kept().values

    def where(row: np.intp) -> str:
        return listing((f"{name} = {_shown(design, name, kept[name][row])}" for name in names), 3)

    unit = " at a weight of 1" if design.encoder.weights else ""
    return [
        f"The noise's scale{unit} runs from about {low:.3g} where {where(logs.argmin())} to about "
        f"{high:.3g} where {where(logs.argmax())}."
    ]


def _shown(design: Design, name: str, value: Any) -> str:
    if design.encoder.schema.kinds[name] == "date":
        return f"{from_years(np.array([value]))[0]:%Y-%m-%d}"
    return f"{value:g}" if isinstance(value, float) else str(value)


def unlisted_note(analysis: Analysis) -> str:
    """Name the effects that are too many for the table, and say where they are."""
    shown = _listed(analysis, _SHOWN)
    left = [n for n in analysis.model.hyperparameters.get("groups", ()) if n not in shown]
    if not left:
        return ""
    return (
        f"The effects of {listing(left)} are not listed, since there are over {_SHOWN} groups. "
        f"In Python, fit.group_effects({left[0]!r}) gives them."
    )


def tables(analysis: Analysis) -> dict[str, Table]:
    """Return a table for each kind, and ``group_effects`` if there are few."""
    found, level = {}, f" The {100 * analysis.level:g}% interval is equal-tailed."
    if analysis.design.encoder.listed.shape != analysis.design.encoder.candidates.shape:
        level += " A model that lacks the term counts as zero."
    heads = summary_heads(analysis.level)
    for kind, (title, caption) in _KINDS.items():
        if (each := hyperparameters(analysis, kind)) is not None:
            frame, gaussian = each.summary(), analysis.model.parts.is_gaussian
            marks = dict.fromkeys(frame, each.accuracy)
            if each.accuracy.kind != "sampled" or not gaussian:
                moments = analysis.accuracy["sets" if gaussian else "moments"]
                marks |= dict.fromkeys(["mean", "sd"], moments)
            note = origin_note(analysis) if kind in ("groups", "correlations", "icc") else ""
            table = Table(title, frame, marks, caption + note + level)
            found[kind] = formatted(table, SUMMARY, heads, ["Parameter"])
    effects = {name: group_effects(analysis, name) for name in _listed(analysis, _SHOWN)}
    if effects:
        frames = [
            e.summary().rename(lambda label, n=n: f"{n} = {label}") for n, e in effects.items()
        ]
        caption = "How far each group lies from the overall fit, shrunk towards zero."
        caption += f"{origin_note(analysis)}{level} {unlisted_note(analysis)}"
        accuracy = next(iter(effects.values())).accuracy
        frame = pd.concat(frames).rename_axis("effect")
        table = Table("Group effects", frame, accuracy, caption.strip())
        found["group_effects"] = formatted(table, SUMMARY, heads, ["Effect"])
    return found


def record(analysis: Analysis) -> dict[str, Any]:
    """Return the JSON keys that the model has a use for."""
    found: dict[str, Any] = {}
    for kind in _KINDS:
        if (each := hyperparameters(analysis, kind)) is not None:
            rows = each.summary().to_dict("index")
            found[kind] = rows["rho"] if kind == "rho" else rows
    if names := _listed(analysis, _MOST_LISTED):
        each_name = (group_effects(analysis, name).summary().rename(str) for name in names)
        found["group_effects"] = {
            n: e.to_dict("index") for n, e in zip(names, each_name, strict=True)
        }
    schema = analysis.design.encoder.schema
    if schema.model.structure.controls:
        found["controls"] = schema.model.structure.control_codes
    if prior := analysis.model.group_prior:
        found["group_prior"] = str(prior)
    return found
