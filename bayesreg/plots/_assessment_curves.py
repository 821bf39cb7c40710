"""Plots of error against sample size, a tuning value or complexity."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayesreg._assessment.best_subsets import BestSubsets
from bayesreg._assessment.error_curves import ErrorCurve
from bayesreg._assessment.losses import LOSSES
from bayesreg._core.facade import inner
from bayesreg._fitting.ridge import RidgePath
from bayesreg.plots._style import (
    BLUE,
    COLOURS,
    DASHES,
    GREEN,
    GREY,
    INK,
    MARKERS,
    ORANGE,
    PALE,
    PURPLE,
    canvas,
    label,
    note_part,
    plot_of,
)

_AXES = {
    "learning": "Training observations",
    "tuning": "Value of the tuning parameter",
    "complexity": "Effective parameters",
}
_MOST_PATHS = 100


def _errors(ax: Axes, x: pd.Series, table: pd.DataFrame, chosen: dict[str, object]) -> None:
    """Draw the errors that a table has, and ring the ``chosen`` rows."""
    lines = {
        "train_error": ("Training", ORANGE, "s--"),
        "cp": ("Cp", PURPLE, "v-."),
        "cv_error": ("Cross-validated", BLUE, "o-"),
        "test_error": ("Test", GREEN, "^:"),
    }
    for name, (text, colour, style) in lines.items():
        if name in table:
            ax.plot(x, table[name], style, color=colour, markersize=3.5, label=text)
    if "cv_error" in table:
        error, se = table["cv_error"], table["cv_error_se"]
        ax.fill_between(x, error - se, error + se, color=BLUE, alpha=0.15, linewidth=0)
    for (text, row), marker in zip(chosen.items(), "oD", strict=False):
        point = x[row], table.loc[row, "cv_error"]
        ax.plot(*point, marker, markersize=9, fillstyle="none", color=INK, label=text)
    values = table[[name for name in lines if name in table and name != "train_error"]]
    if values.min().min() > 0 and values.max().max() > 20 * values.min().min():
        ax.set_yscale("log")
        ax.set_ylim(bottom=max(table["train_error"].min() / 1.5, values.min().min() / 100))


@plot_of(ErrorCurve, "learning_curve, tuning_curve or complexity_curve")
def error_curve(result: ErrorCurve) -> Figure:
    """Plot a learning, tuning or complexity curve, with a band of one standard error.

    Parameters
    ----------
    result : ErrorCurve
    """
    table = result.table
    x = table["effective_parameters"] if result.kind == "complexity" else table.index.to_series()
    figure, ax = canvas(3.3)
    chosen = {"Least": result.best, "Simplest within 1 SE": result.simplest}
    _errors(ax, x, table, {} if result.kind == "learning" else chosen)
    if x.min() > 0 and x.max() > 50 * x.min():
        ax.set_xscale("log")
    elif pd.api.types.is_integer_dtype(x):
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel=_AXES[result.kind], ylabel=LOSSES[result.loss].capitalize())
    return figure


@plot_of(BestSubsets, "best_subsets")
def best_subsets(result: BestSubsets) -> Figure:
    """Plot the errors of the best subset of each size.

    Parameters
    ----------
    result : BestSubsets
    """
    table, picks = result.table.rename(columns={"train_mse": "train_error"}), result.picks
    names = {"Least": "cv_error", "Simplest within 1 SE": "one_se"}
    figure, ax = canvas(3.3)
    chosen = {text: picks[name] for text, name in names.items() if name in picks}
    _errors(ax, table.index.to_series(), table, chosen)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="Number of terms", ylabel="Mean squared error")
    return figure


@plot_of(RidgePath, "ridge_path")
def ridge_scores(result: RidgePath) -> Figure:
    """Plot the tuning curves of a ridge path, and the penalty that each criterion picks.

    Parameters
    ----------
    result : RidgePath
    """
    scores = result.scores
    figure, ax = canvas(3.3)
    ax.plot(scores.index, scores["train_mse"], color=GREY, linewidth=1, label="Training")
    names = {"loo": "Leave-one-out", "gcv": "GCV", "kfold": "K-fold"}
    for (name, text), colour, dash, marker in zip(
        names.items(), COLOURS, DASHES, MARKERS, strict=False
    ):
        if name in scores:
            ax.plot(scores.index, scores[name], color=colour, linestyle=dash, label=text)
            best = result.best[name]
            least = np.interp(np.log(best), np.log(scores.index), scores[name])
            ax.plot(best, least, marker, color=colour)
    ax.axvline(result.best["evidence"], color=PURPLE, linestyle=":", label="Best evidence")
    ax.set(xscale="log", xlabel="Ridge penalty", ylabel="Mean squared error")
    return figure


@plot_of(RidgePath, "ridge_path")
def ridge_coefficients(result: RidgePath) -> Figure:
    """Plot each slope against the ridge penalty. The six largest are named.

    Parameters
    ----------
    result : RidgePath
    """
    paths = result.coefficients
    if inner(result).design.encoder.has_intercept and paths.shape[1] > 1:
        paths = paths.iloc[:, 1:]
    order = paths.abs().max().sort_values(ascending=False, kind="stable").index
    figure, ax = canvas(3.3)
    for name in order[len(COLOURS) : _MOST_PATHS]:
        ax.plot(paths.index, paths[name], color=PALE, linewidth=1)
    for name, colour, dash in zip(order, COLOURS, DASHES, strict=False):
        ax.plot(paths.index, paths[name], color=colour, linestyle=dash, label=label(name, 24))
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.set(xscale="log", xlabel="Ridge penalty", ylabel="Coefficient")
    note_part(figure, "The {} largest of {} coefficients", _MOST_PATHS, len(order))
    return figure
