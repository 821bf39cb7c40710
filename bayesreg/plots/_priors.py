"""Plots of what the prior expects."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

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
    label,
    note,
    plot_of,
)

_CURVES, _STEPS = 50, 200


@plot_of(PriorPredictive, "prior_predictive")
def prior_predictive(result: PriorPredictive) -> Figure:
    """Plot data sets simulated from the prior beside the data, with their means and sds.

    Parameters
    ----------
    result : PriorPredictive
    """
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
        logged = not binary and min(drawn.min(), seen) > 0 and np.quantile(drawn, 0.9) > 5 * seen
        if logged:
            edges = np.exp(np.linspace(*_span(np.log(drawn), np.log([seen])), 31))
            ax.set_xscale("log")
            ax.xaxis.set(major_locator=LogLocator(numticks=5), minor_formatter=NullFormatter())
        else:
            low, high = (0.0, 1.0) if binary else _span(drawn, np.r_[seen])
            edges = np.linspace(low, high, 31)
            ax.xaxis.set_major_locator(MaxNLocator(4))
        ax.hist(drawn, edges, weights=np.full(len(drawn), 1 / len(drawn)), color=SKY, label="Prior")
        ax.axvline(seen, color=INK, label="Observed")
        beyond = np.mean((drawn < edges[0]) | (drawn > edges[-1]))
        off = f" ({beyond:.0%} off the axis)" * bool(beyond > 0.025)
        ax.set_xlabel(f"{'Mean' if name == 'mean' else 'SD'} of {response}{off}")
        ax.set_ylabel("Share of data sets")
    if result.held:
        names = {"Intercept": "the intercept", "sigma": "σ"}
        note(figure, f"Held fixed: {listing(names.get(name, name) for name in result.held)}")
    return figure


def _span(drawn: Floats, seen: Floats, tail: float = 0.01) -> tuple[float, float]:
    """Return limits that hold the data and the bulk of some draws, whose tails can be vast."""
    low, lower, upper, high = np.quantile(drawn[np.isfinite(drawn)], [tail, 0.25, 0.75, 1 - tail])
    low = min(max(low, lower - 3 * (upper - lower)), seen.min())
    high = max(min(high, upper + 3 * (upper - lower)), seen.max())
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
