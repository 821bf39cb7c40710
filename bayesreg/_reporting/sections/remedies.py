"""The model that the cautions advise, fitted beside the user's to see if the effects survive."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesreg._core.errors import BayesregError, BayesregWarning
from bayesreg._core.facade import inner
from bayesreg._data.design.building import build_design
from bayesreg._data.formula.expressions import quote
from bayesreg._data.readers.source import Source
from bayesreg._data.tables.dates import from_years
from bayesreg._display.cautions import Remedy
from bayesreg._display.formats import bayes_factor, evenly
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import listing
from bayesreg._fitting.analysis import Analysis
from bayesreg._fitting.fit import Fit
from bayesreg._fitting.ratios import ratio_name
from bayesreg._fitting.regression import Regression, why_no_bayes_factor
from bayesreg._models.model import Model
from bayesreg._models.registry import structure_options
from bayesreg._reporting.adequacy import flagged_by
from bayesreg._reporting.parts import Chart, Section, report_seed
from bayesreg._reporting.sections.curves import response_chart, turns_of
from bayesreg._reporting.sections.findings import modelled, on_scale
from bayesreg._reporting.sizes import Sizes, sizes_of
from bayesreg.plots._style import namer

_TITLE = "Do the effects survive a better model?"
# By a formula in the model's size and never by the clock, so a report is the same everywhere.
MOST_SECONDS = 10
_CHANGES = {
    "Reversed": "reverses the effect of {}",
    "No longer clear": "leaves in doubt the effect of {}",
    "Now clear": "shows a clear effect of {}",
    "Holds, but smaller": "gives a smaller effect of {}",
    "Holds, but larger": "gives a larger effect of {}",
}


def remedies(result: Regression, sizes: Sizes) -> Section:
    """Fit what the cautions advise: all of it at once or, if that is refused, the first part."""
    own = inner(result).best
    advice = list(dict.fromkeys(each.remedy for each in result.cautions() if each.remedy))
    if not (advice and own.design.has_rows and len(sizes.frame)):
        return Section(_TITLE, [])
    with warnings.catch_warnings(action="ignore", category=BayesregWarning):
        for tried in dict.fromkeys([tuple(advice), *((each,) for each in advice)]):
            try:
                rest = [each for each in advice if each not in tried]
                caveat = f" The model that also has {_changes(rest)} was not tried." if rest else ""
                return _compared(result, _mended(own, tried), tried, caveat)
            except BayesregError as error:
                reason = str(error)
    return Section(_TITLE, [f"The model with {_changes(advice)} was not tried. {reason}"])


def _changes(advice: Sequence[Remedy]) -> str:
    terms = dict.fromkeys(term for each in advice for term in each.terms)
    return listing([*terms, *{f"the family {each.family}" for each in advice if each.family}])


def _mended(own: Analysis, advice: Sequence[Remedy]) -> Analysis:
    """Fit the advised model to the same rows, under the same priors."""
    design, encoder = own.design, own.design.encoder
    schema, frame = encoder.schema, design.frame
    dates = [name for name in frame if schema.kinds.get(str(name)) == "date"]
    frame = frame.assign(**{str(name): from_years(frame[name].to_numpy()) for name in dates})
    unused = design.excerpt.unused if design.excerpt else pd.DataFrame()
    unused = unused.drop(columns=list(frame), errors="ignore")
    if len(unused) == len(frame):
        frame = frame.assign(**{str(name): values.array for name, values in unused.items()})
    elif any(f" {quote(str(name))})" in _changes(advice) for name in unused):
        raise BayesregError("It needs a column that this result did not keep, so fit it yourself.")
    terms = [":".join(term) for term in encoder.layout.terms]
    terms += [f"offset({offset.code})" for offset in schema.model.offsets]
    terms += encoder.dependence.codes_of(0) if encoder.dependence else ()
    terms = [term for term in terms if term not in {each.replaced for each in advice}]
    terms += [term for each in advice for term in each.terms]
    right = " + ".join(dict.fromkeys(terms if encoder.has_intercept else ["0", *terms]))
    families = [each.family for each in advice if each.family]
    other = build_design(
        f"{schema.model.response.code} ~ {right or 1}",
        Source(
            frame,
            labels=schema.reading.column_labels,
            totals="keep",
            not_missing=schema.reading.given.not_missing,
        ),
        family=families[0] if families else Fit(own).family,
        functions=encoder.functions,
        structure=structure_options(
            own.prior, schema.model.structure.control_codes, schema.group_prior
        ),
        **vars(schema.roles),
    )
    if other.summary.n != design.summary.n:
        raise BayesregError("It would not use the same rows.")
    model = Model.of(other, own.prior)
    if model.method.seconds(1) > MOST_SECONDS:
        raise BayesregError("It would take too long for a report, so fit it yourself.")
    return Analysis.of(model, own.level)


def _compared(result: Regression, other: Analysis, tried: Sequence[Remedy], caveat: str) -> Section:
    own, named, seed = inner(result).best, namer(other.design), report_seed.get()
    keys, turns = ["predictor", "start", "end"], turns_of(Fit(other), sizes_of(other, seed))
    both = (sizes_of(model, seed, turns).frame for model in (own, other))
    before, after = (frame.set_index(keys).dropna(subset="lower") for frame in both)
    if (shared := before.index.intersection(after.index, sort=False)).empty:
        raise BayesregError("It has no effect in common with this model.")
    before, after, ratio = before.loc[shared], after.loc[shared], ratio_name(own)
    names, starts, ends = (shared.get_level_values(key) for key in keys)
    verdicts = _verdicts(before, after)

    def cells(frame: pd.DataFrame) -> list[str]:
        rows = on_scale(result, frame)[["estimate", "lower", "upper"]].to_numpy()
        return ["{} ({} to {})".format(*evenly(a, b, c, bool(ratio))) for a, b, c in rows]

    columns = {"comparison": starts + " → " + ends, "own": cells(before), "other": cells(after)}
    frame = pd.DataFrame(columns | {"verdict": verdicts}).set_axis(names)
    heads = {"comparison": "From → to", "own": "As fitted", "other": "Mended", "verdict": "Effect"}
    caption = (
        f"Each {ratio or f'change in {modelled(result)}'} has its "
        f"{100 * own.level:g}% interval. An effect is clear if that excludes {int(bool(ratio))}, "
        "and larger or smaller if either estimate lies outside the other's interval."
    )
    accuracy = {"own": own.posterior.accuracy, "other": other.posterior.accuracy}
    table = Table("Effects before and after mending the model", frame, accuracy, caption)
    table = formatted(table, heads=heads, stub=["Predictor"], rows={n: named(n) for n in names})
    # A predictor is named once, under the gravest change among its comparisons.
    ranks = (
        pd.Series(verdicts, names)
        .map({v: j for j, v in enumerate(_CHANGES)})
        .groupby(level=0, sort=False)
        .min()
    )
    changed = [
        words.format(listing(map(named, ranks.index[ranks == rank])))
        for rank, words in enumerate(_CHANGES.values())
        if rank in ranks.values
    ]
    outcome = listing(changed) or "changes no conclusion"
    finding = f"Refitting with {_changes(tried)}, as the warnings advise, {outcome}.{caveat}"
    drawn = (response_chart(Fit(other), name, None) for name in list(turns)[:1])
    charts = [replace(c, title=f"{c.title}, when mended") for c in drawn if isinstance(c, Chart)]
    return Section(_TITLE, [_about(result, other), table, *charts], findings=[finding])


def _verdicts(before: pd.DataFrame, after: pd.DataFrame) -> np.ndarray:
    old, new = (1 * (each["lower"] > 0) - (each["upper"] < 0) for each in (before, after))
    near = after["estimate"].between(before["lower"], before["upper"])
    near &= before["estimate"].between(after["lower"], after["upper"])
    cases = {
        "Still unclear": (old == 0) & (new == 0),
        "Now clear": old == 0,
        "No longer clear": new == 0,
        "Reversed": old != new,
        "Holds": near,
        "Holds, but larger": after["estimate"].abs() > before["estimate"].abs(),
    }
    return np.select(list(cases.values()), list(cases), "Holds, but smaller")


def _about(result: Regression, other: Analysis) -> str:
    """Say what was fitted, how the data like it, and what is still wrong."""
    own = inner(result).best
    words = [f"The mended model is the {other.model.title} {other.formula}."]
    if result.n_models > 1:
        words.append(f"It is compared with the most probable model, {own.formula}.")
    if not why_no_bayes_factor(other, own):
        factor = bayes_factor(Fit(other).log_bayes_factor(Fit(own)))
        words.append(f"Its Bayes factor against the model as fitted is {factor}.")
    if left := [name.lower() for name in flagged_by(other.cautions)]:
        words.append(f"It is still flagged for {listing(left)}.")
    words.append(
        "It was chosen after seeing the data, and was not checked against PyMC. The rest of this "
        "report is about your own model."
    )
    return " ".join(words)
