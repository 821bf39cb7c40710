"""Plots of effects, means and hypotheses, and of the response along a variable."""

import textwrap
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesreg._averaging.robustness.sensitivity import Sensitivity
from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import inner
from bayesreg._core.options import SEED
from bayesreg._display.wording import listing, percent
from bayesreg._fitting.inference import Inference
from bayesreg._questions.across_priors import AcrossPriors
from bayesreg._questions.answers import Answer, Sampling, analysed
from bayesreg._questions.estimates import Estimates
from bayesreg._questions.hypothesis import Hypothesis
from bayesreg._questions.questions import ask_effects, ask_means, response_name
from bayesreg._questions.variables import Variables
from bayesreg.plots._style import (
    BLUE,
    COLOURS,
    DASHES,
    GREY,
    MARKERS,
    MOST_POINTS,
    MOST_ROWS,
    NARROW,
    PALE,
    SKY,
    WIDE,
    canvas,
    dots,
    expect,
    intervals,
    label,
    legend,
    mark_unknown,
    namer,
    note,
    on_axis,
    panels,
    plot,
    rows,
    sampled_note,
)

_GRID, _FINE_GRID = 101, 481
_MOST_MARGINS, _MOST_PANELS = 7, 9


def is_standardised(result: Estimates) -> bool:
    """Return whether the effects have different units, and the rows to put them on one scale."""
    question, slopes = inner(result).question, inner(result).question.slopes
    mixed = len(set(slopes.values())) + (len(slopes) < len(question.settings)) > 1
    return mixed and not question.null and inner(result).analysis.design.has_rows


def across_priors(followed: AcrossPriors) -> Figure:
    """Draw a panel for each quantity, with a row for each prior."""
    names, priors = followed.names[:_MOST_PANELS], [label(name, 22) for name in followed.summaries]
    figure, axes = panels(len(names), columns=3, height=0.6 + 0.17 * len(priors))
    figure.set_figwidth(WIDE if len(names) > 1 else NARROW)
    for ax, name in zip(axes, names, strict=True):
        table, y = followed.frame.loc[name], np.arange(len(priors))
        colours = [BLUE, *[GREY] * (len(priors) - 1)]
        ax.hlines(y, table["lower"], table["upper"], color=colours)
        ax.scatter(table.iloc[:, 0], y, color=colours, s=18, zorder=3)
        if table["lower"].min() <= 0 <= table["upper"].max():
            ax.axvline(0, color=GREY, linewidth=0.8, linestyle=":")
        ax.set_yticks(y, priors)
        ax.tick_params(axis="y", length=0, labelleft=ax.get_subplotspec().is_first_col())  # type: ignore[union-attr]
        ax.set(title=label(name, 26), ylim=(len(y) - 0.4, -0.6))
    if len(names) < len(followed.names):
        note(figure, f"The first {len(names)} of {len(followed.names):,} quantities")
    return figure


@plot
def estimates(result: Estimates | Sensitivity, *, standardised: bool = True) -> Figure:
    """Plot effects, means or their differences, each with its interval.

    Parameters
    ----------
    result : Estimates or Sensitivity
        Of a sensitivity, each quantity that it followed is drawn under every prior.
    standardised : bool
        Where effects are in different units, multiply each slope by its variable's sd.
    """
    expect(result, Estimates | Sensitivity, "effects, means, r_squared or sensitivity")
    if isinstance(result, Sensitivity):
        if (followed := inner(result).followed) is None:
            raise BayesregError('This sensitivity followed nothing. Name a quantity, as in of="x".')
        return across_priors(followed)
    question, variables = inner(result).question, Variables(inner(result).analysis.design)
    table, named = _centred(inner(result)).set_axis(result.names), namer(variables.design)
    response, ratio = label(named(question.of or response_name(variables)), 30), bool(question.null)
    crossed = question.focus and len(question.settings.columns) == 2
    if crossed and question.settings.iloc[:, 1].nunique() <= len(COLOURS):
        return _along(inner(result), variables, joined=False)[0]
    table = table.iloc[:MOST_ROWS].copy()
    unit = {
        "effects": f"Change in {response}"
        + (" per unit" if len(question.slopes) == len(result.names) else ""),
        "differences": f"Difference in {response}",
        "means": f"{'Median' if question.targets.skewed else 'Mean'} of {response}",
        "ratios": f"Ratio of {response}",
    }.get(question.kind, "")
    if standardised and is_standardised(result):
        for name in table.index.intersection(list(question.slopes)):
            values = variables.observed(question.slopes[name])
            table.loc[name] *= np.sqrt(np.cov(values, fweights=variables.counts.astype(int)))
        unit = f"Change in {response} (slopes per sd)"
    figure, ax = rows(table.index.map(named))
    if question.kind in ("means", "r_squared"):
        ax.hlines(range(len(table)), table["lower"], table["upper"], color=BLUE)
        ax.plot(table["mean"], range(len(table)), "o", color=BLUE)
        mark_unknown(ax, table["lower"].to_numpy())
    else:
        intervals(ax, table.to_numpy(), ratio)
    if question.kind == "r_squared":
        ax.set_xlim(0, 1)
    ax.set_xlabel(unit)
    legend(figure)
    if len(table) < len(result.names):
        note(figure, f"The first {len(table)} of {len(result.names):,}")
    return figure


def _centred(answer: Answer) -> pd.DataFrame:
    """Return an answer's interval, after its ``mean`` or the median that stands in for that."""
    return answer.summary().rename(columns={"median": "mean"})[["mean", "lower", "upper"]]


def _along(answer: Answer, variables: Variables, joined: bool) -> tuple[Figure, Axes]:
    """Draw means against their first variable, by their second. ``joined`` makes them bands."""
    settings, table = answer.question.settings, _centred(answer).reset_index(drop=True)
    (name, *by), named = settings.columns, namer(variables.design)
    groups = table.groupby(settings[by[0]], sort=False) if by else [(None, table)]
    if len(groups) > len(COLOURS):
        raise BayesregError(
            f"{by[0]} has {len(groups)} values, and {len(COLOURS)} can be told apart. Choose some "
            "with at."
        )
    (figure, ax), ticks = canvas(3.4), pd.Index(settings[name].unique())
    for place, (value, own) in enumerate(groups):
        shown = f"{value:.4g}" if isinstance(value, float) else value
        style: dict[str, Any] = {"color": COLOURS[place]}
        title = label(f"{named(by[0])} = {shown}", 32) if by else None
        if joined:
            x = on_axis(
                variables.design, name, variables.chosen({name: settings[name][own.index]})[name]
            )
            ax.fill_between(x, own["lower"], own["upper"], alpha=0.2, linewidth=0, **style)
            ax.plot(x, own["mean"], linestyle=DASHES[place], label=title, **style)
        else:
            dodge = 0.4 * (place - (len(groups) - 1) / 2) / len(groups)
            x = ticks.get_indexer(settings[name][own.index]) + dodge
            ax.vlines(x, own["lower"], own["upper"], **style)
            ax.plot(x, own["mean"], alpha=0.4, linewidth=0.8 if by else 0, **style)
            ax.plot(x, own["mean"], MARKERS[place], label=title, **style)
    if not joined:
        step = 1 + len(ticks) // 25
        texts = [label(f"{v:.4g}" if isinstance(v, float) else v, 14) for v in ticks[::step]]
        ax.set_xticks(range(0, len(ticks), step), texts, rotation=90 * (sum(map(len, texts)) > 36))
        ax.set_xlim(-0.5, len(ticks) - 0.5)
    ax.set(xlabel=label(named(name)), ylabel=label(named(answer.question.of)))
    legend(figure)
    if table["lower"].isna().any():
        note(figure, "What is missing is not estimable")
    return figure, ax


@plot
def response(
    result: Inference,
    variable: str,
    *,
    by: str | None = None,
    at: Mapping[str, Any] | None = None,
    slope: bool = False,
    seed: int = SEED,
) -> Figure:
    """Plot the mean response along one variable, with its band, for each level of another.

    The other variables are as in `means`. If there are none, the data are drawn too.

    Parameters
    ----------
    result : Fit, Average or logistic Classifier
    variable : str
    by : str, optional
        A factor, or a numeric variable, which is taken at its quartiles if it has many values.
    at : dict, optional
        Values for some variables, as in `means`.
    slope : bool
        Draw the curve's slope instead, as `effects` gives it.
    seed : int
        For the draws that a link needs, and to choose rows if there are too many to draw.
    """
    analysis = analysed(result, "This plot")
    design, variables = analysis.design, Variables(analysis.design)
    names, others = variables.named(variable, "variable"), variables.named(by, "by")
    if len(names) != 1 or len(others) > 1:
        raise BayesregError("This plot takes one variable, and at most one in by.")
    given = {n: variables.shown(n, np.sort(values)) for n, values in variables.chosen(at).items()}
    if (joined := variables.has_slope(name := names[0])) and name not in given:
        seen = variables.observed(name)
        seasonal = any(curve.period for curve in variables.curves.values())
        grid = np.linspace(seen.min(), seen.max(), _FINE_GRID if seasonal else _GRID)
        given[name] = variables.shown(name, grid)
    if slope and not joined:
        raise BayesregError(f"{name} has levels, and so no slope.")
    if slope:
        question = ask_effects(variables, name, others, given)
        settings = question.settings[[name, *others]]
        question = replace(question, settings=settings, of=f"Slope of {response_name(variables)}")
    else:
        question = ask_means(variables, name, others, given)
    answer = Answer(analysis, question, Sampling(None, seed))
    if len(needed := answer.question.settings.columns) > 2:
        raise BayesregError(
            f"Nesting makes this a plot of {listing(needed)}, which is too many. Use means."
        )
    figure, ax = _along(answer, variables, joined)
    alone = set(variables.names) == {name, *others} and set(others) <= set(variables.levels)
    if slope:
        ax.axhline(0, color=GREY, linewidth=0.8)
    elif joined and alone and design.has_rows:
        fitted = design.rows
        y = np.asarray(fitted.y) / (1 if fitted.trials is None else np.maximum(fitted.trials, 1))
        chosen = np.random.default_rng(seed).permutation(len(y))[:MOST_POINTS]
        groups = variables.observed(others[0])[chosen] if others else np.zeros(len(chosen))
        shown = (
            variables.chosen(given).get(others[0], variables.usual(others[0])) if others else [0]
        )
        for colour, level in zip(COLOURS, shown, strict=False):
            own = chosen[groups == level]
            dots(ax, on_axis(design, name, variables.observed(name)[own]), y[own], color=colour)
        sampled_note(figure, len(chosen), len(y))
    return figure


@plot
def hypothesis(result: Hypothesis) -> Figure:
    """Plot a hypothesis's probability before and after the data, and each inequality's margin.

    Parameters
    ----------
    result : Hypothesis
    """
    expect(result, Hypothesis, "hypothesis")
    names, sample = inner(result).margins.question.targets.names, inner(result).margins.sample
    figure, (first, *axes) = panels(1 + min(len(names), _MOST_MARGINS), height=1.8)
    chances = {"Prior": result.prior_probability, "Posterior": result.probability}
    for place, chance in enumerate(chances.values()):
        first.bar(place, chance or 0, color=[PALE, BLUE][place], width=0.6)
        text = "none" if chance is None else percent(float(np.clip(chance, 1e-9, 1 - 1e-9)))
        first.text(place, (chance or 0) + 0.03, text, ha="center")
    first.set_xticks([0, 1], chances)
    first.set(ylim=(0, 1.2), yticks=[0, 0.5, 1], title="Probability")
    for ax, name, values in zip(axes, names, sample.T, strict=False):
        ties, smooth = np.mean(values == 0), values[(values != 0) & np.isfinite(values)]
        if len(smooth) > 1:
            low, high = np.quantile(smooth, [0.002, 0.998])
            width = (high - low) / 40 or 1.0
            edges = width * np.arange(np.floor(low / width), np.floor(high / width) + 2)
            heights, holds = np.histogram(smooth, edges)[0], edges[:-1] >= 0
            for chosen, colour, side in [(holds, SKY, "Holds"), (~holds, PALE, "Fails")]:
                ax.stairs(heights * chosen, edges, fill=True, color=colour, label=side)
            ax.set_ylim(0, 1.25 * heights.max())
        if ties:
            ax.text(0, 1, f"P(zero) {percent(ties)}", transform=ax.transAxes, va="top", fontsize=8)
        ax.axvline(0, color=GREY, linewidth=0.8)
        lines = textwrap.wrap(name, 30 if len(axes) == 2 else 22, max_lines=3, placeholder="…")
        ax.set(title="\n".join(map(label, lines)), xlabel="Margin", yticks=[])
        ax.spines["left"].set_visible(False)
    legend(figure)
    if len(axes) < len(names):
        note(figure, f"The first {len(axes)} of {len(names)} inequalities")
    return figure
