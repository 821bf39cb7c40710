"""Plots of what the prior expects."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayesreg._core.arrays import Floats
from bayesreg._core.facade import inner
from bayesreg._display.wording import listing
from bayesreg._fitting.prior_predictive import PriorPredictive
from bayesreg.plots._style import (
    BLUE,
    INK,
    NARROW,
    SKY,
    WIDE,
    blank,
    expect,
    label,
    legend,
    note,
    plot,
)

_CURVES, _STEPS = 50, 200


@plot
def prior_predictive(result: PriorPredictive) -> Figure:
    """Plot data sets simulated from the prior beside the data, with their means and sds.

    Parameters
    ----------
    result : PriorPredictive
    """
    expect(result, PriorPredictive, "prior_predictive")
    imagined = inner(result)
    response = label(imagined.analysis.design.encoder.response, 24)
    shown = dict(list(imagined.statistics.items())[:2])
    binary = len(shown) == 1
    figure = blank(NARROW if binary else WIDE, 3.0)
    axes = figure.subplots(1, 1 if binary else 3, squeeze=False)[0]
    if not binary:
        _curves(axes[0], imagined.responses[:_CURVES], imagined.observed)
        axes[0].set(xlabel=response, ylabel="Share of observations below")
    for ax, (name, (drawn, seen)) in zip(axes[not binary :], shown.items(), strict=True):
        logged = name == "sd" and min(drawn.min(), seen) > 0
        low, high = _span(np.log(drawn), np.log([seen])) if logged else _span(drawn, np.r_[seen])
        edges = np.linspace(*((0, 1) if binary else (low, high)), 31)
        share = np.full(len(drawn), 1 / len(drawn))
        ax.hist(drawn, np.exp(edges) if logged else edges, weights=share, color=SKY, label="Prior")
        ax.axvline(seen, color=INK, label="Observed")
        ax.set(xlabel=f"{name.capitalize() if name == 'mean' else 'SD'} of {response}")
        ax.set(ylabel="Share of data sets", xscale="log" if logged else "linear")
        if not logged:
            ax.xaxis.set_major_locator(MaxNLocator(4))
    legend(figure)
    if result.held:
        names = {"Intercept": "the intercept", "sigma": "σ"}
        note(figure, f"Held fixed: {listing(names.get(name, name) for name in result.held)}")
    return figure


def _span(drawn: Floats, seen: Floats, tail: float = 0.01) -> tuple[float, float]:
    """Return limits that hold the data and the bulk of some draws, whose tails can be vast."""
    low, high = np.quantile(drawn[np.isfinite(drawn)], [tail, 1 - tail])
    low, high = min(low, seen.min()), max(high, seen.max())
    margin = (high - low) / 25 or 1.0
    return low - margin, high + margin


def _curves(ax: Axes, drawn: Floats, seen: Floats) -> None:
    """Draw the distribution function of each data set."""
    levels = np.linspace(0, 1, min(len(seen), _STEPS) + 1)
    for values in drawn:
        cuts = np.quantile(values, levels, method="inverted_cdf")
        ax.step(cuts, levels, where="post", color=BLUE, alpha=0.25, linewidth=0.7)
    cuts = np.quantile(seen, levels, method="inverted_cdf")
    ax.step(cuts, levels, where="post", color=INK, linewidth=1.8)
    ax.set_xlim(_span(drawn, seen, 0.04))
    ax.xaxis.set_major_locator(MaxNLocator(4))
