"""Plots of the models in an average."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from bayesreg._averaging.average import Average
from bayesreg._averaging.averaged import Averaged
from bayesreg._averaging.robustness.sensitivity import Sensitivity
from bayesreg._classification.classifier import Classifier
from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import inner
from bayesreg._display.wording import counted
from bayesreg.plots._questions import estimates
from bayesreg.plots._style import (
    BLUE,
    GREEN,
    GREY,
    INK,
    MOST_ROWS,
    ORANGE,
    PALE,
    SKY,
    canvas,
    namer,
    note,
    note_part,
    plot_of,
    rows,
)

_MAPPED = 40  # models
_THINNEST = 0.004  # of the map's width
_SMALLEST = 1e-6  # of the largest weight, on a log scale
_VARIED = {
    "prior": ("|", 7, INK, "Other priors"),
    "model_prior": ("s", 4, GREEN, "Other model priors"),
    "criterion": ("D", 4, ORANGE, "BIC, AICc"),
}


def _averaged(result: Average | Classifier) -> Averaged:
    analysis = inner(result) if isinstance(result, Average) else inner(result).analysis
    if not isinstance(analysis, Averaged):
        raise BayesregError("This plot needs an average. Use the method logistic-average.")
    return analysis


def _ranked(probabilities: pd.Series) -> pd.Index:
    """Return the terms that get a row, the most probable first."""
    if probabilities.empty:
        raise BayesregError("The formula has no terms to plot.")
    return probabilities.sort_values(ascending=False, kind="stable").index[:MOST_ROWS]


@plot_of(Average | Classifier, "average or classify")
def inclusion(result: Average | Classifier) -> Figure:
    """Plot each term's inclusion probability, beside its prior and its BIC weight.

    Parameters
    ----------
    result : Average or Classifier
        A classifier must be an average too.
    """
    average = _averaged(result)
    whole = result.inclusion
    table = whole.loc[_ranked(whole["posterior"])]
    figure, ax = rows(table.index.map(namer(average.design)))
    y = np.arange(len(table))
    ax.barh(y, table["posterior"], 0.62, xerr=table.get("mcse"), color=SKY, label="Posterior")
    if average.has_bic:
        (marks,) = ax.plot(table["bic_weight"], y, "D", color=ORANGE, label="BIC weight")
        marks.set(mec=INK, mew=0.5, clip_on=False, zorder=3)
    ax.plot(table["prior"], y, "|", color=INK, markersize=11, mew=1.3, label="Prior")
    ax.axvline(0.5, color=GREY, linewidth=0.8, linestyle=":", zorder=0)
    ax.set(xlim=(0, 1), xlabel="Inclusion probability")
    note_part(figure, "The {} most probable of {} terms", len(table), len(whole))
    return figure


@plot_of(Average | Classifier, "average or classify")
def model_weights(result: Average | Classifier) -> Figure:
    """Plot the leading models' BIC weights against their posterior probabilities.

    Parameters
    ----------
    result : Average or Classifier
    """
    average = _averaged(result)
    average.included("bic")  # says why, if there are no BIC weights
    if np.isnan(average.searched.bic.log_total + average.searched.exact.log_total):
        raise BayesregError(
            "The sampler visited each model too rarely to weigh it. Take more draws."
        )
    top = result.top_models[["probability", "bic_weight"]]
    floor = _SMALLEST * top.max(axis=None)
    shown = top[top["probability"] > floor].clip(lower=floor)
    figure, ax = canvas(3.3)
    ends = shown.min(axis=None) / 1.5, shown.max(axis=None) * 1.5
    ax.plot(ends, ends, color=GREY, linewidth=0.9, label="Equal")
    name = f"The best {counted(len(shown), 'model')}"
    ax.plot(shown["probability"], shown["bic_weight"], "o", color=BLUE, alpha=0.65, label=name)
    ax.set(xscale="log", yscale="log", xlim=ends, ylim=ends)
    ax.set(xlabel="Posterior probability", ylabel="BIC weight")
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_locator(LogLocator(numticks=5))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("{x:g}" if ends[1] < 6 * ends[0] else "")
    if (shown["bic_weight"] == floor).any():
        note(figure, f"BIC weights below {floor:.0e} are drawn at that value")
    return figure


def _signs(average: Averaged, models: Bools) -> Floats:
    """Return each term's sign in each model: 0 if its coefficients differ, and NaN if it is out."""
    space = average.space
    owned, columns = space.owner[:, None] == np.arange(len(space.terms)), space.columns(models)
    each = np.zeros(columns.shape)
    for positions, part in average.model.condition(columns):
        own, means, _ = part.moments()
        each[positions[:, None], own] = np.sign(means)
    each, columns = each[:, : len(owned)], columns[:, : len(owned)]  # smooths have no sign
    agreement = each @ owned / np.maximum(columns @ owned.astype(float), 1)
    return np.where(space.members(models), np.trunc(agreement), np.nan)


@plot_of(Average | Classifier, "average or classify")
def model_map(result: Average | Classifier) -> Figure:
    """Plot which terms the leading models hold, and with which sign.

    Each model is a column as wide as its probability. A model too improbable to see is left out,
    and so is a term that is in none of those drawn.

    Parameters
    ----------
    result : Average or Classifier
    """
    average = _averaged(result)
    probabilities = result.inclusion["posterior"]
    terms = _ranked(probabilities)
    models, table = average.leaders
    widths = table["probability"].to_numpy()[:_MAPPED]
    visible = np.flatnonzero(widths >= _THINNEST * widths.sum())
    widths = widths[visible]
    signs = _signs(average, models[visible])[:, probabilities.index.get_indexer(terms)]
    if (used := ~np.isnan(signs).all(axis=0)).any():
        terms, signs = terms[used], signs[:, used]
    edges = np.r_[0, np.cumsum(widths)]
    figure, ax = rows(terms.map(namer(average.design)))
    kinds = [(1, BLUE, "Positive"), (-1, ORANGE, "Negative"), (0, GREY, "No one sign")]
    for sign, colour, name in kinds:
        for row in np.flatnonzero((signs == sign).any(axis=0)):
            # Neighbouring models that agree share one bar, which keeps the file small.
            changes = np.flatnonzero(np.diff(np.r_[False, signs[:, row] == sign, False]))
            spans = [(start, end - start) for start, end in edges[changes].reshape(-1, 2)]
            ax.broken_barh(spans, (row - 0.43, 0.86), color=colour, linewidth=0, label=name)
    ax.vlines(edges[1:], -0.6, len(terms), color="white", linewidth=0.5)
    ax.grid(False)
    ax.xaxis.set_major_locator(MaxNLocator(4))
    ax.set_xlim(0, edges[-1] or 1)
    ax.set_xlabel(f"Cumulative probability, best {counted(len(widths), 'model')}")
    note_part(figure, "Only {} of the {} terms are drawn", len(terms), len(probabilities))
    return figure


@plot_of(Average | Classifier, "average or classify")
def model_sizes(result: Average | Classifier) -> Figure:
    """Plot the prior and posterior probability of each number of terms.

    Parameters
    ----------
    result : Average or Classifier
    """
    average = _averaged(result)
    table = result.sizes
    if len(table) > MOST_ROWS:
        table = table.loc[: max(table.index[table["posterior"] > 1e-6].max() + 5, 10)]
    figure, ax = canvas(3.3)
    ax.bar(
        table.index, table["posterior"], 0.7, yerr=table.get("mcse"), color=SKY, label="Posterior"
    )
    if average.has_bic:
        ax.plot(table["bic_weight"], "D", color=ORANGE, mec=INK, mew=0.5, label="BIC weight")
    ax.plot(table["prior"], ".--", color=INK, linewidth=1, label="Prior")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set_xlim(table.index[0] - 0.9, table.index[-1] + 0.9)
    ax.set(xlabel="Number of terms", ylabel="Probability")
    if len(table) < len(result.sizes):
        note(figure, "Larger sizes, each with a posterior under 1e-6, are left out")
    return figure


@plot_of(Sensitivity, "sensitivity")
def sensitivity(result: Sensitivity) -> Figure:
    """Plot each term's inclusion probability under every prior and criterion tried.

    For a fit, which has no such probabilities, it is `estimates`.

    Parameters
    ----------
    result : Sensitivity
    """
    if inner(result).of_one_model:
        return estimates(result)
    table = result.inclusion.loc[_ranked(result.inclusion.iloc[:, 0])]
    figure, ax = rows(table.index.map(namer(inner(result).design)))
    figure.set_figheight(figure.get_figheight() + 0.5)  # the legend takes two lines
    y = np.arange(len(table))
    band = inner(result).probabilities.loc[table.index]
    ax.hlines(y, band.min(axis=1), band.max(axis=1), color=PALE, linewidth=7)
    ax.axvline(0.5, color=GREY, linewidth=0.8, linestyle=":")
    ax.plot(table.iloc[:, 0], y, "o", color=BLUE, zorder=3, clip_on=False, label="As run")
    for name, column in table.iloc[:, 1:].items():
        marker, size, colour, kind = _VARIED[inner(result).kinds.get(name, "prior")]
        ax.plot(column, y, marker, color=colour, markersize=size, clip_on=False, label=kind)
    for tick, flips in zip(ax.get_yticklabels(), table.index.isin(result.flips), strict=True):
        tick.set_fontweight("bold" if flips else "normal")
    ax.set(xlim=(0, 1), xlabel="Inclusion probability")
    note_part(figure, "The {} most probable of {} terms", len(table), len(result.inclusion))
    return figure
