"""Plots of simulations."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from bayesreg._assessment.simulation import Simulation
from bayesreg._assessment.simulation_bias import BiasVariance
from bayesreg._core.errors import BayesregError, suggestion
from bayesreg.plots._style import (
    BLUE,
    COLOURS,
    DASHES,
    INK,
    MARKERS,
    ORANGE,
    PALE,
    canvas,
    label,
    legend,
    plot_of,
    rows,
)


@plot_of(Simulation, "simulate")
def simulation(result: Simulation, measure: str | None = None) -> Figure:
    """Plot one measure against the settings, with bands of two Monte Carlo standard errors.

    Parameters
    ----------
    result : Simulation
    measure : str, optional
        By default, the first.
    """
    measures = list(result.means.columns.unique("measure"))
    measure = measures[0] if measure is None else measure
    if measure not in measures:
        raise BayesregError(f"There is no measure {measure!r}. {suggestion(measure, measures)}")
    figure, ax = canvas()
    means, errors = result.means[measure].sort_index(), result.errors[measure].sort_index()
    x = means.index.to_numpy(float)
    for place, (method, values) in enumerate(means.items()):
        style = place % len(COLOURS)
        colour, reach = COLOURS[style], 2 * errors[method]
        ax.fill_between(x, values - reach, values + reach, color=colour, alpha=0.15, linewidth=0)
        (line,) = ax.plot(x, values, color=colour, label=label(method))
        line.set(marker=MARKERS[style], linestyle=DASHES[style])
    if x[0] > 0 and x[-1] >= 30 * x[0]:
        ax.set_xscale("log")
        if len(x) <= 7:
            ax.set_xticks(x, [f"{value:,g}" for value in x])
            ax.xaxis.set_minor_locator(NullLocator())
    ax.set(xlabel=label(means.index.name), ylabel=label(measure))
    ax.grid(axis="y")
    return figure


@plot_of(BiasVariance, "bias_variance")
def bias_variance(result: BiasVariance) -> Figure:
    """Plot each learner's test error as noise, bias² and variance, beside its training error.

    Parameters
    ----------
    result : BiasVariance
    """
    means = result.means
    figure, ax = rows(means.index)
    y, left = np.arange(len(means)), np.zeros(len(means))
    for column, colour in {"noise": PALE, "bias2": ORANGE, "variance": BLUE}.items():
        width = means[column].clip(lower=0).to_numpy()
        ax.barh(y, width, 0.65, left, color=colour, label=column.replace("2", "²"))
        left = left + width
    reach = 2 * result.errors["test_error"]
    ax.errorbar(means["test_error"], y, xerr=reach, fmt="none", ecolor=INK, capsize=2, linewidth=1)
    ax.plot(means["train_error"], y, "D", color=INK, mfc="white", label="training error")
    ax.set_xlabel("Mean squared error")
    ax.grid(False)
    legend(figure, 4)
    return figure
