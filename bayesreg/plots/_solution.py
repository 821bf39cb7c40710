"""The plot of a solved PyMC model."""

from matplotlib.figure import Figure

from bayesreg._solving.solution import Solution
from bayesreg.plots import _style as style

_MOST_VARIABLES, _MOST_ELEMENTS = 8, 12


@style.plot_of(Solution, "solve")
def solution(result: Solution) -> Figure:
    """Plot each variable's posterior means and intervals, on a scale of its own.

    Parameters
    ----------
    result : Solution
    """
    table = result.summary()
    groups = table.groupby(table.index.str.replace(r"\[.*", "", regex=True), sort=False)
    shown = [own.head(_MOST_ELEMENTS) for _, own in groups][:_MOST_VARIABLES]
    sizes = [len(own) for own in shown]
    figure = style.blank(style.WIDE, 0.3 + 0.2 * sum(sizes) + 0.42 * len(shown))
    axes = figure.subplots(len(shown), squeeze=False, height_ratios=[n + 0.4 for n in sizes])
    for ax, own in zip(axes[:, 0], shown, strict=True):
        style.name_rows(ax, own.index)
        ax.hlines(range(len(own)), own["lower"], own["upper"], color=style.BLUE)
        ax.plot(own["mean"], range(len(own)), "o", color=style.BLUE)
    style.note_part(figure, "The first {} of {} quantities", sum(sizes), len(table))
    return figure
