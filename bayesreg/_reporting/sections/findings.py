"""What a fit or an average found, and how large it is: the opening of its report."""

import math
from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import inner
from bayesreg._display.formats import evenly, probabilities
from bayesreg._display.styles import summary_heads
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import listing, percent
from bayesreg._fitting import hyperparameters, likelihoods
from bayesreg._fitting.ratios import family_findings, ratio_name
from bayesreg._fitting.regression import Regression
from bayesreg._fitting.response_scale import ResponseScale
from bayesreg._models.coefficients.independent import NormalCoefficients
from bayesreg._questions.estimates import r_squared
from bayesreg._reporting.parts import Chart, Section, report_seed
from bayesreg._reporting.sizes import ANY_VALUE, Interaction, Predictor, Sizes
from bayesreg.plots import _style as style
from bayesreg.plots._style import recorded
from bayesreg.priors import Independent

_MOST_FORCED, _MOST_SAID, _MOST_TANGLED = 6, 3, 2
_SURE = 0.995  # a probability that would be shown as over 99%
_LOGS = {"log": 1.0, "log2": math.log(2), "log10": math.log(10)}
_DRAWS = 1000  # for R², which is given to two digits
_MOST_CELLS = 10**6  # rows times columns, beyond which a draw of R² that visits the rows is slow


def rounded(row: Any, step: float = 1.0, ratio: bool = False) -> list[str]:
    """Round an estimate and its interval, over some step, to the second digit of the spread."""
    return evenly(row.estimate / step, row.lower / step, row.upper / step, ratio)


def modelled(result: Regression) -> str:
    """Name what an effect changes."""
    encoder, family = inner(result).design.encoder, inner(result).model.likelihood
    response = _named(result, recorded(encoder))
    if not ratio_name(inner(result)):
        return response
    if family.has_sigma:
        return f"the median of {_named(result, ResponseScale.of(inner(result).design).variable)}"
    if family.categories:
        return f"the odds of a higher {response}"
    if not family.bounded:
        return f"the {'rate' if encoder.offset else 'mean'} of {response}"
    if encoder.outcome.expression.trials:
        return "the odds of a success"
    return f"the odds of {response} = {(encoder.outcome.levels or (1,))[-1]}"


def _multiplied(result: Regression) -> str:
    return "are multiplied" if ratio_name(inner(result)) == "odds ratio" else "is multiplied"


def _named(result: Regression, *codes: str, most: int = 8) -> str:
    """List some columns or terms by their labels."""
    return listing(map(style.namer(inner(result).design), codes), most)


def on_scale(result: Regression, frame: pd.DataFrame) -> pd.DataFrame:
    """Return changes as they are or, with a link, as ratios."""
    if not ratio_name(inner(result)):
        return frame
    with np.errstate(over="ignore"):
        return frame.assign(**{c: np.exp(frame[c]) for c in ("estimate", "lower", "upper")})


def effect_sentences(result: Regression, sizes: Sizes) -> list[str]:
    """Give the forced-in effects and the largest of the others, and name those that are unclear."""
    if sizes.frame.empty:
        return list(sizes.notes)
    frame, several = sizes.frame.dropna(subset="lower"), result.n_models > 1
    lost = _named(
        result,
        *sizes.frame["predictor"][~sizes.frame["predictor"].isin(frame["predictor"])].unique(),
    )
    unknown = [
        f"No overall effect can be estimated for {lost}, since it would depend on combinations "
        "of levels that have no rows."
    ] * bool(lost)
    if frame.empty:
        return unknown
    frame = frame.assign(clear=(frame["lower"] > 0) | (frame["upper"] < 0))
    size = frame["estimate"].abs() / (1 if sizes.has_rows else frame["upper"] - frame["lower"])
    # A factor is represented by its largest clear comparison.
    ranked = frame.assign(size=size).sort_values(["clear", "size"], ascending=False, kind="stable")
    ranked = ranked.drop_duplicates("predictor")
    own = [sizes.predictors[name] for name in ranked["predictor"]]
    informed = _informed(result)
    terms = inner(result).design.encoder.owner[list(informed)]
    forced = np.array([(several and each.forced) or each.terms[terms].any() for each in own])
    likely = np.array([several and each.inclusion > 0.5 for each in own]) | ranked["clear"]
    others = ranked[~forced & (likely | (len(ranked) <= 2 and not several))]
    # No coefficient gives the effect of these, so a reader would not find it elsewhere.
    smaller = others.iloc[_MOST_SAID:]
    tangled = smaller[smaller["predictor"].isin([each.name for each in own if each.tangled])]
    said = pd.concat(
        [ranked[forced].head(_MOST_FORCED), others.head(_MOST_SAID), tangled.head(_MOST_TANGLED)]
    )
    found = [_sentence(result, sizes, row) for row in on_scale(result, said).itertuples()]
    if informed:
        found.append(
            f"These results use a normal prior {listing(informed.values(), _MOST_FORCED)}."
        )
    rest = ranked[~ranked["predictor"].isin(said["predictor"])]
    clear, unclear = (
        _named(result, *rest["predictor"][rest["clear"] == side]) for side in (True, False)
    )
    ending = [
        f"There are also clear effects of {clear}." * bool(clear and not several),
        f"The direction of the effect is uncertain for {unclear}." * bool(unclear and not several),
    ]
    found += [_interaction(result, sizes, each) for each in sizes.interactions[:_MOST_SAID]]
    return [*found, *filter(None, [" ".join(filter(None, ending))]), *unknown]


def _informed(result: Regression) -> dict[int, str]:
    """Describe, by column, the priors that the user gave to particular slopes."""
    analysis, prior = inner(result), result.prior
    if not isinstance(prior, Independent):
        return {}
    encoder, coefficients = analysis.design.encoder, analysis.model.coefficients
    assert isinstance(coefficients, NormalCoefficients)
    named: set[str] = set()
    for given in (prior.mean, prior.sd):
        if isinstance(given, dict | tuple):
            named |= set(given if isinstance(given, dict) else encoder.names)
    mean, sd, _ = coefficients.scales
    return {
        j: f"with mean {mean[j]:.4g} and sd {sd[j]:.4g} on the coefficient {name}"
        for j, name in enumerate(encoder.names)
        if name in named and encoder.owner[j] >= 0
    }


def _change(result: Regression, row: Any) -> str:
    name = _named(result, row.predictor)
    if not np.isfinite(row.step) or (row.start, row.end) == ("0", "1"):
        return f"{name} is {row.end} rather than {row.start}"
    if row.start == ANY_VALUE:
        return f"{name} rises by 1"
    return f"{name} goes from {row.start} to {row.end}"


def _sentence(result: Regression, sizes: Sizes, row: Any) -> str:
    predictor, ratio = sizes.predictors[row.predictor], ratio_name(inner(result))
    when, numeric = f"When {_change(result, row)}", np.isfinite(row.step)
    falls = not ratio and row.lower < 0 >= row.upper
    verb = "is lower by" if falls else "is higher by" if row.lower >= 0 else "changes by"
    if ratio:
        verb = f"{_multiplied(result)} by"

    def amount(step: float, level: str = "") -> str:
        estimate, lower, upper = rounded(row, -step if falls else step, bool(ratio))
        return f"{estimate} ({level}{' to '.join([upper, lower] if falls else [lower, upper])})"

    found = f"{when}, {modelled(result)} {verb} {amount(1, f'{100 * result.level:g}% interval ')}"
    if numeric and not (predictor.curved or ratio or row.step == 1):
        found += f", which is {amount(row.step)} per unit"
    found += f".{_in_percent(result, row)}{_asides(result, predictor)}"
    if result.n_models > 1 and float(bool(ratio)) in (row.lower, row.upper):
        found += f" The probability of no effect is {percent(1 - predictor.inclusion)}."
    return found


def _in_percent(result: Regression, row: Any) -> str:
    """Put a change in log(y) as a percentage of the median of y."""
    root = inner(result).design.encoder.outcome.expression.root
    logged = root.kind == "numpy" and root.value in _LOGS and root.arguments[0].kind == "column"
    if not logged or ratio_name(inner(result)):
        return ""
    with np.errstate(over="ignore"):
        ends = 100 * np.expm1(_LOGS[root.value] * np.array([row.estimate, row.lower, row.upper]))
    verb = "is higher by" if row.lower >= 0 else "changes by"
    if row.lower < 0 >= row.upper:
        verb, ends = "is lower by", -ends[[0, 2, 1]]
    amounts = rounded(SimpleNamespace(estimate=ends[0], lower=ends[1], upper=ends[2]))
    name = _named(result, root.arguments[0].value)
    return f" So the median of {name} {verb} " + "{}% ({}% to {}%).".format(*amounts)


def _asides(result: Regression, predictor: Predictor) -> str:
    """Say what one number hides, and how probable that is."""
    asides = []
    if predictor.curved and (predictor.always_curved or predictor.curve >= _SURE):
        asides.append("may differ over other ranges, since the model lets it curve")
    elif predictor.curved:
        asides.append(f"may be curved (probability {percent(predictor.curve)})")
    chances = [(_named(result, name), p) for name, p in predictor.partners.items()]
    if sure := [name for name, chance in chances if chance >= _SURE]:
        asides.append(f"is an average over {listing(sure, 3)}")
    if unsure := [f"{name} (probability {percent(p)})" for name, p in chances if p < _SURE]:
        asides.append(f"is averaged over a possible interaction with {listing(unsure, 3)}")
    return f" This effect {', and it '.join(asides)}." * bool(asides)


def _interaction(result: Regression, sizes: Sizes, pair: Interaction) -> str:
    """Give an effect at some values of its partner, and the difference between two of them."""
    predictor, ratio = sizes.predictors[pair.name], bool(ratio_name(inner(result)))
    name, partner = _named(result, pair.name), _named(result, pair.partner)
    frame, chance = pair.frame, predictor.partners[pair.partner]
    first = next(frame.itertuples())
    change = _change(result, first)
    if np.isfinite(first.step) and first.step != 1 and not predictor.curved:
        change = f"{name} rises by 1"
        frame = frame[["estimate", "lower", "upper"]] / first.step
    *each, gap = (rounded(row, ratio=ratio) for row in on_scale(result, frame).itertuples())
    sides = (
        f"by {estimate} ({lower} to {upper}) if {partner} is {value}"
        for (estimate, lower, upper), value in zip(each, frame.index, strict=False)
    )
    depends = f"depends on {partner}"
    if chance < _SURE:
        depends = f"may depend on {partner} (probability {percent(chance)})"
    verb = _multiplied(result) if ratio else "changes"
    contrast = "ratio, {} over {}" if ratio else "difference, {} minus {}"
    if pair.partner in set(sizes.frame["predictor"][sizes.frame["step"].notna()]):
        contrast = contrast.format("the second", "the first")
    elif all(value.lstrip("-").replace(".", "").isdigit() for value in pair.compared):
        contrast = contrast.replace("{}", "level {}")
    return (
        f"The effect of {name} {depends}. When {change}, {modelled(result)} {verb} "
        f"{listing(sides)}. The {contrast.format(*pair.compared)}, is "
        f"{gap[0]} ({100 * result.level:g}% interval {gap[1]} to {gap[2]})."
    )


def explained(result: Regression) -> list[str]:
    """Say how much of the variance the model explains, unless that is slow or unknown."""
    analysis = inner(result)
    design, encoder = analysis.design, analysis.design.encoder
    by_row = encoder.dependence or encoder.schema.family
    if not encoder.choices or (by_row and design.summary.n_rows * len(encoder.names) > _MOST_CELLS):
        return []
    if analysis.model.likelihood.categories:
        return []
    if any(caution.code == "overdispersion" for caution in result.cautions()):
        return []  # R² counts only the variance that the family allows
    try:
        table = r_squared(result, draws=_DRAWS, seed=report_seed.get()).summary()
    except BayesregError:
        return []
    if table.isna().any(axis=None):
        return []
    response = (
        "single trials" if encoder.outcome.expression.trials else _named(result, recorded(encoder))
    )
    whole, *fixed = (_shares(row) for _, row in table.iterrows())
    subject = "The average over models" if result.n_models > 1 else "The model"
    return [
        f"{subject} explains about {whole[0]} of the variance of {response} (R², "
        f"{100 * result.level:g}% interval {whole[1]} to {whole[2]})."
        + "".join(" Without the group effects it explains {} ({} to {}).".format(*t) for t in fixed)
        + " That includes what the offset explains."
        * bool(encoder.offset and encoder.schema.family)
    ]


def _shares(row: pd.Series) -> list[str]:
    """Round R² and its interval alike, and finely enough to tell the ends apart."""
    width = max(row["upper"] - row["lower"], 1e-6)
    decimals = max(0, math.ceil(-math.log10(width / 0.03)))
    return [f"{row[name]:.{decimals}%}" for name in ("mean", "lower", "upper")]


def context(result: Regression, groups: bool = True) -> list[str]:
    """Say how groups and series vary, what the family is, and what was done to the data."""
    analysis = inner(result)
    summary = analysis.design.summary
    used = " ".join([summary.sentences()[0], *summary.notes])
    linear_in = [] if analysis.model.likelihood.has_sigma else family_findings(analysis)[-1:]
    if ratio_name(analysis) and "groups" in analysis.model.hyperparameters and linear_in:
        linear_in[0] += " Its ratios hold within a group, and not for an average over the groups."
    varying = hyperparameters.findings(analysis) if groups else []
    return [*likelihoods.findings(analysis), *varying, *linear_in, used]


def effects(result: Regression, sizes: Sizes) -> Section:
    """Draw and tabulate every comparison."""
    if sizes.frame.empty or sizes.frame["lower"].isna().all():
        return Section("Effects", sizes.notes)
    analysis, frame = inner(result), on_scale(result, sizes.frame)
    ratio, several = ratio_name(analysis), result.n_models > 1
    level, subject = f"{100 * result.level:g}%", modelled(result)
    title = f"{ratio.capitalize()}s" if ratio else f"Effects on {subject}"
    title += ", averaged over the models" * several
    what = f"The factor that multiplies {subject}" if ratio else f"The change in {subject}"
    how = [f"{what} when one predictor changes as shown and the others stay as observed."]
    if frame["step"].notna().any() and sizes.has_rows:
        how.append("A numeric predictor goes from about its lower quartile to its upper one.")
    if frame["step"].isna().any():
        how.append("Each level of a factor is compared with its baseline, which is named first.")
    if any(each.curved or each.partners for each in sizes.predictors.values()):
        how.append("Every term that uses the predictor is counted, such as a square or a product.")
    how.append("These are associations in the model, which need not be causes.")
    absent = (
        f" The {level} interval includes the chance that the predictor is not in the model, so it "
        f"can end at exactly {int(bool(ratio))}."
    ) * several
    accuracy = {"each point": result.accuracy["moments"], "each bar": result.posterior.accuracy}
    if not ratio and frame["sd"].isna().any():
        absent += " An estimate is a posterior median where there is no mean."
    if ratio:
        centre = "mean of its log, exponentiated" if several else "median"
        absent += f" Each {ratio} is the posterior {centre}."
    chart = None
    if sizes.has_rows or frame["predictor"].nunique() == 1:
        figure = _forest(result, sizes, frame, ratio.capitalize() if ratio else None)
        chart = Chart(title, figure, accuracy, " ".join(how))
    table = _table(result, sizes, frame, title, " ".join(how) + absent)
    return Section("Effects", [chart, table, *sizes.notes], leads=chart is not None)


def _table(result: Regression, sizes: Sizes, frame: pd.DataFrame, title: str, note: str) -> Table:
    ratio = ratio_name(inner(result))
    ends = ["estimate", "lower", "upper"]
    shown = frame.assign(comparison=frame["start"] + " → " + frame["end"])
    shown = shown.set_index("predictor")[["comparison", *ends]]
    heads = summary_heads(result.level) | {
        "comparison": "From → to",
        "estimate": ratio.capitalize() if ratio else "Change",
        "per_unit": "Per unit",
        "inclusion": "In the model",
    }
    accuracy = dict.fromkeys(ends, result.posterior.accuracy)
    accuracy["estimate"] = result.accuracy["moments"]
    each = zip(*(rounded(row, ratio=bool(ratio)) for row in frame.itertuples()), strict=True)
    formats = {name: partial(_given, cells) for name, cells in zip(ends, each, strict=True)}
    if (frame["step"].dropna() != 1).any():
        slopes = on_scale(result, sizes.frame[ends].div(frame["step"], axis=0))
        shown["per_unit"], accuracy["per_unit"] = (
            slopes["estimate"].to_numpy(),
            accuracy["estimate"],
        )
        formats["per_unit"] = partial(
            _given, [rounded(row, ratio=bool(ratio))[0] for row in slopes.itertuples()]
        )
        note += (
            " “Per unit” is for a step of 1 in the predictor, on average between the two values."
        )
    if result.n_models > 1:
        shown["inclusion"] = [sizes.predictors[name].inclusion for name in shown.index]
        accuracy["inclusion"] = result.accuracy["sets"]
        note += " “In the model” is the posterior probability that some term uses the predictor."
    table, rows = Table(title, shown, accuracy, note), {n: _named(result, n) for n in shown.index}
    return formatted(table, formats | probabilities("inclusion"), heads, ["Predictor"], rows)


def _given(cells: Sequence[str], values: np.ndarray, frame: pd.DataFrame) -> list[str]:
    return list(cells[: len(values)])


@style.plot
def _forest(result: Regression, sizes: Sizes, frame: pd.DataFrame, ratio: str | None) -> Figure:
    labels = [
        f"{style.label(_named(result, name))}: {style.label(start, 20)} → {style.label(end, 20)}"
        for name, start, end in frame[["predictor", "start", "end"]].to_numpy()
    ]
    figure, ax = style.rows([""] * len(frame), wide=max(map(len, labels)) > 24)
    ax.set_yticks(range(len(frame)), labels)
    likely = np.array([sizes.predictors[name].inclusion > 0.5 for name in frame["predictor"]])
    values = frame[["estimate", "lower", "upper"]].to_numpy()
    style.intervals(ax, values, bool(ratio), likely if result.n_models > 1 else None)
    ax.set_xlabel(ratio or f"Change in {style.label(modelled(result), 30)}")
    style.legend(figure)
    return figure
