"""Predictions for new rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesreg import plots
from bayesreg._core.distribution import Distribution, only
from bayesreg._core.facade import inner
from bayesreg._data.design.blocks import Blocks
from bayesreg._data.design.encoder import Encoder
from bayesreg._data.readers.source import Data
from bayesreg._data.tables.loading import as_source
from bayesreg._display.formats import BIC_SUMMARY, estimates, fixed, probabilities, text_of
from bayesreg._display.styles import summary_heads
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import counted, listing, percent
from bayesreg._fitting import likelihoods
from bayesreg._fitting.estimates import estimates_table
from bayesreg._fitting.regression import Regression
from bayesreg._reporting.adequacy import is_binary
from bayesreg._reporting.parts import BY_BIC, Chart, Section, attempt
from bayesreg._reporting.sections.findings import rounded
from bayesreg.plots._forecast import has_series, scale_of
from bayesreg.plots._style import namer, recorded

_MOST_INPUTS, _MOST_SAID = 4, 3


def predictions(result: Regression, new: Data, most: int | None) -> list[Section]:
    """Tabulate the predictions for new rows, or for the first ``most`` of them."""
    analysis, encoder = inner(result), inner(result).design.encoder
    blocks = Blocks.of(analysis.design, new)
    exact, shown = analysis.predict(blocks), np.arange(len(blocks.rows))[:most]
    index = exact.index[shown]
    index = (index + 1 if as_source(new) else index).set_names(  # a file's rows count from 1
        [name or "row" for name in index.names]
    )

    def summary(distribution: Distribution) -> pd.DataFrame:
        return only(distribution, shown).summary().iloc[shown].set_axis(index)

    frame, given = summary(exact), _inputs(encoder, new).iloc[shown].set_axis(index)
    inputs, name = given.iloc[:, :_MOST_INPUTS].astype(object).map(_as_given), _predicted(result)
    note = f" These are the first {len(frame):,} of {len(exact):,} rows." * (
        len(frame) < len(exact)
    )
    if hidden := given.shape[1] - inputs.shape[1]:
        note += f" The table leaves out {counted(hidden, 'more input')}."
    caption = "The distribution of a new observation of {} at each row, noise included."
    title = f"Predictions of {name} for new rows"
    table = estimates_table(analysis, title, frame, caption.format(name) + note)
    if analysis.has_bic:
        assert isinstance(table.accuracy, dict)
        bic = summary(analysis.predict(blocks, "bic")).add_prefix("bic_")
        table = replace(
            formatted(table, BIC_SUMMARY),
            frame=frame.assign(**{name: bic[name].to_numpy() for name in bic}),
            accuracy=table.accuracy | dict.fromkeys(bic, BY_BIC),
            caption=f"{table.caption} The columns marked BIC weight the models by BIC instead.",
        )
    if (family := encoder.schema.family) and family.discrete:
        table = formatted(table, fixed(0, "lower", "upper", "bic_lower", "bic_upper"))
    if analysis.model.likelihood.categories:
        shares = likelihoods.probabilities(analysis, exact).iloc[shown].set_axis(index)
        table = Table(
            title,
            shares.rename(columns=str),
            exact.accuracy,
            f"The probability of each category.{note}",
        )
        return [
            Section("Predictions", [_beside(formatted(table, probabilities(*table.frame)), inputs)])
        ]
    tables, band = [table], frame[["mean", "lower", "upper"]]
    if scale := scale_of(result):
        # Quantiles pass through the transform. A mean does not, and often does not exist.
        name, median = (
            namer(analysis.design)(scale.variable),
            only(exact, shown).quantile(0.5)[shown],
        )
        ends = np.sort(scale.inverse(frame[["lower", "upper"]].to_numpy()), axis=1)
        band = pd.DataFrame(np.c_[scale.inverse(median), ends], index, ["median", "lower", "upper"])
        tables.insert(0, _undone(result, name, band, caption.format(name) + note))
    band = band.set_axis(["estimate", "lower", "upper"], axis=1)
    chart = has_series(result) and attempt(
        f"Forecast of {name}",
        lambda: plots.forecast(result, new),
        result.posterior.accuracy,
        f"The observed series, and the predicted {'median' if scale else 'mean'} with the "
        f"{100 * result.level:g}% interval for a new observation at each time. The inputs of the "
        "new rows are taken as known.",
    )
    charts = [chart] if isinstance(chart, Chart) else []
    first, *modelled = (_beside(table, inputs) for table in tables)
    found = _findings(result, name, band, given)
    return [
        Section("Predictions", [*charts, first], findings=found, leads=bool(charts)),
        Section("Predictions on the model's scale", modelled, technical=True),
    ]


def _predicted(result: Regression) -> str:
    encoder = inner(result).design.encoder
    if encoder.outcome.expression.trials:
        return "the number of successes"
    return namer(inner(result).design)(recorded(encoder))


def _inputs(encoder: Encoder, new: Data) -> pd.DataFrame:
    """Return the columns of new rows that the formula reads: time, groups, and then the rest."""
    schema, dependence = encoder.schema, encoder.dependence
    names = [name for clock in schema.timeline.clocks for name in clock.variables]
    names += [*dependence.wanted, *dependence.needed] if dependence else []
    names += [*encoder.variables, *filter(None, [encoder.offset, encoder.weights])]
    if trials := encoder.outcome.expression.trials:
        names += trials.variables
    frame = schema.load_new(new).frame
    return frame[[n for n in schema.timeline.sources(schema.computed.sources(names)) if n in frame]]


def _as_given(value: object) -> str:
    """Return an input as text, so that a year gets no comma and a date no midnight."""
    if isinstance(value, float) and np.isfinite(value):
        return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.6g}"
    text = text_of(value)
    return text.removesuffix(" 00:00:00") if isinstance(value, pd.Timestamp) else text


def _beside(table: Table, inputs: pd.DataFrame) -> Table:
    frame, taken = (
        table.frame.copy(),
        {*table.frame, *table.frame.index.names, "median", "mean", "sd"},
    )
    for place, name in enumerate(inputs):
        frame.insert(place, name + " (input)" * (name in taken), inputs[name].to_numpy())
    return replace(table, frame=frame)


def _undone(result: Regression, name: str, band: pd.DataFrame, caption: str) -> Table:
    caption += f" The {100 * result.level:g}% interval is equal-tailed."
    table = Table(f"Predictions of {name} for new rows", band, result.posterior.accuracy, caption)
    return formatted(table, dict.fromkeys(band, _by_width), summary_heads(result.level))


def _by_width(values: np.ndarray, frame: pd.DataFrame) -> list[str]:
    """Round by the interval's lower arm, and alike in the rows where that is about the same."""
    arm = frame["median"] - frame["lower"]
    usual = arm.dropna().median()
    spread = arm.mask(arm.between(usual / 3, usual * 3), usual).to_frame("arm")
    return estimates("values", spread="arm")["values"](values, spread)


def _findings(result: Regression, name: str, band: pd.DataFrame, inputs: pd.DataFrame) -> list[str]:
    """Give the first and the last prediction."""
    encoder, known = inner(result).design.encoder, np.flatnonzero(band.notna().all(axis=1))
    family, named, said = encoder.schema.family, namer(inner(result).design), []
    for place in np.unique(np.r_[known[:1], known[-1:]]):
        row, label = band.iloc[place], text_of(band.index[place])
        estimate, lower, upper = rounded(row)
        if family and family.discrete:
            lower, upper = f"{row.lower:,.0f}", f"{row.upper:,.0f}"
        amount = f"{estimate} ({100 * result.level:g}% interval {lower} to {upper})"
        values = inputs.iloc[[place], :_MOST_SAID].astype(object).iloc[0]
        at = [f"{named(str(column))} = {_as_given(value)}" for column, value in values.items()]
        where = listing(at) or f"row {label}"
        if inputs.shape[1] > _MOST_SAID:
            where = f"row {label} ({', '.join(at)}, …)"
        said.append(f"{percent(row.estimate) if is_binary(result) else amount} for {where}")
    what = f"A new observation of {name} is predicted to be about"
    if has_series(result):
        what = f"The forecast of {name} is"
    if is_binary(result):
        what = f"The predicted probability that {name} = {(encoder.outcome.levels or (1,))[-1]} is"
    others = " The other new rows are under Predictions." * (len(known) > 2)
    return [f"{what} {listing(said)}.{others}"] * bool(said)
