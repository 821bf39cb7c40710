"""The forest plot of a meta-analysis."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayesreg._core.facade import inner
from bayesreg._display.formats import number
from bayesreg._fitting.meta_analysis import NEW, POOLED, MetaAnalysis
from bayesreg._fitting.regression import Regression
from bayesreg.plots import _style as style


@style.plot_of(Regression, "fit or average")
def forest(result: Regression) -> Figure:
    """Plot each study of a meta-analysis, the pooled effect, and the range for a new study.

    Parameters
    ----------
    result : Fit or Average
        With a row for each study, their precisions as weights, and a known σ.
    """
    meta = MetaAnalysis.of(inner(result))
    shown = np.sort(np.argsort(meta.errors, kind="stable")[: style.MOST_ROWS])
    own, pooled = meta.own.iloc[shown], meta.pooled
    table = pd.concat([own, pooled])
    figure, ax = style.rows(table.index, wide=True)
    figure.set_figheight(1.3 + 0.26 * len(table))
    ax.grid(False)
    ax.axvline(0, color=style.GREY, linewidth=0.8)
    y, sizes = np.arange(len(own)), 12 + 45 * (meta.errors.min() / meta.errors[shown]) ** 2
    ax.hlines(y, own["lower"], own["upper"], color=style.INK, linewidth=1)
    ax.scatter(own["estimate"], y, sizes, style.INK, marker="s", label="The study alone")
    if meta.group:
        shrunk = meta.shrunk.iloc[shown]
        ax.hlines(y + 0.3, shrunk["lower"], shrunk["upper"], color=style.SKY, linewidth=1)
        ax.plot(shrunk["estimate"], y + 0.3, ".", color=style.SKY, label="Given all the studies")
    for place, (name, (centre, lower, upper)) in enumerate(pooled.iterrows(), len(own)):
        if name == POOLED:
            heights = place + np.array([0, 0.3, 0, -0.3])
            ax.fill([lower, centre, upper, centre], heights, color=style.BLUE)
        elif name == NEW:
            ax.hlines(place, lower, upper, color=style.ORANGE, linewidth=4)
    decimals = max(0, 1 - int(np.floor(np.log10(meta.errors.min()))))
    texts = ["{} ({} to {})".format(*(number(v, decimals) for v in row)) for row in table.values]
    numbers = ax.secondary_yaxis("right")
    numbers.set_yticks(range(len(table)), texts)
    numbers.tick_params(length=0)
    numbers.spines["right"].set_visible(False)
    design = inner(result).design
    response = style.label(style.namer(design)(design.encoder.response))
    ax.set_xlabel(f"{response}, with {100 * result.level:g}% intervals")
    style.note_part(figure, "The {} most precise of {} studies", len(own), len(meta.errors))
    return figure
