"""Plots of decisions that were scored against the truth."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from bayesreg._classification.classifier import Classifier
from bayesreg._classification.decision_comparison import DecisionComparison
from bayesreg._classification.decisions import Decisions
from bayesreg._core.facade import inner
from bayesreg.plots._style import (
    BLUE,
    COLOURS,
    DASHES,
    GREY,
    INK,
    MOST_POINTS,
    canvas,
    label,
    note_part,
    panels,
    plot_of,
)

Scored = Decisions | DecisionComparison | Classifier

_MOST_LINES, _MOST_PANELS = 7, 12
_MOST_REJECTED = 0.9  # beyond this so few cases are left that the curve is noise


def _by_name(result: Scored) -> Mapping[str, Decisions]:
    if isinstance(result, DecisionComparison):
        return inner(result)
    return {"": result.decide() if isinstance(result, Classifier) else result}


@plot_of(Scored, "decide, compare_decisions or classify")
def rejection(result: Scored) -> Figure:
    """Plot the error rate of the cases that are kept against the share that is rejected.

    Under a loss matrix it plots their mean loss instead. A dot marks the reject option in use.

    Parameters
    ----------
    result : Decisions, DecisionComparison or Classifier
        Decisions need their true classes. A classifier is scored on the rows that it was fitted to.
    """
    methods = _by_name(result)
    rule = inner(next(iter(methods.values()))).rule
    measure = "error_rate" if rule.counts_errors else "mean_loss"
    figure, ax = canvas(3.6, wide=True) if len(methods) > 3 else canvas()
    styles = zip((*COLOURS, INK), (*DASHES, "-"), strict=True)
    for (name, decisions), (colour, dash) in zip(methods.items(), styles, strict=False):
        curve, used = decisions.rejection_curve(), 0.0
        if rule.rejects:
            made = inner(decisions)
            used = made.mean(made.rejected, made.scored)
            point = curve[np.isclose(curve["rejection_rate"], used, rtol=0, atol=1e-12)]
            ax.plot(
                point["rejection_rate"], point[measure], "o", color=colour, mec="w", ms=7, zorder=3
            )
        curve = curve[curve["rejection_rate"] <= max(_MOST_REJECTED, used + 1e-12)]
        curve = curve.iloc[:: 1 + len(curve) // MOST_POINTS]
        (line,) = ax.plot(curve["rejection_rate"], curve[measure], label=label(name, 24))
        line.set(color=colour, linestyle=dash, linewidth=1.2, marker="." * (len(curve) < 30))
    ax.set(xlim=(-0.02, 1), xlabel="Cases rejected")
    ax.set_ylim(bottom=min(0, rule.loss.min()))
    ax.set_ylabel(f"{'Error rate' if rule.counts_errors else 'Mean loss'} of the cases kept")
    ax.xaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
    if rule.counts_errors:
        ax.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
    ax.grid(axis="y")
    note_part(figure, "The first {} of {} methods", _MOST_LINES, len(methods))
    return figure


@plot_of(Scored, "decide, compare_decisions or classify")
def reliability(result: Scored, *, of: Any = None, bins: int = 8) -> Figure:
    """Plot calibration: how often a class occurred against the probability that it was given.

    Parameters
    ----------
    result : Decisions, DecisionComparison or Classifier
        As in `rejection`. Each method of a comparison has a panel.
    of : class label, optional
        By default the last class or, for one method with more than two classes, each in turn.
    bins : int
        The number of groups of cases, which are of about equal size. Their bars are 95% intervals.
    """
    methods = _by_name(result)
    first = next(iter(methods.values()))
    subject = first.classes[-1] if of is None else of
    views = [(name, decisions, subject) for name, decisions in methods.items()]
    if of is None and len(methods) == 1 and len(first.classes) > 2:
        views, subject = [(str(each), first, each) for each in first.classes], "the class"
    if len(views) == 1:
        figure, *axes = canvas()
    else:
        figure, axes = panels(min(len(views), _MOST_PANELS), height=2.0)
    for ax, (name, decisions, each) in zip(axes, views, strict=False):
        table = decisions.calibration(each, bins=bins)
        ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle=":")
        ax.vlines(table["predicted"], table["lower"], table["upper"], color=BLUE, linewidth=1)
        ax.plot(table["predicted"], table["observed"], "o", color=BLUE, clip_on=False)
        ax.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), title=label(name, 24))
        ax.set(
            xticks=[0, 0.5, 1], yticks=[0, 0.5, 1], xlabel=f"Probability of {label(subject, 12)}"
        )
        if ax.get_subplotspec().is_first_col():  # type: ignore[union-attr]
            ax.set_ylabel("Share observed")
    note_part(figure, "The first {} of {}", _MOST_PANELS, len(views))
    return figure
