"""Plots of assessments and comparisons."""

import numpy as np
from matplotlib.figure import Figure

from bayesreg._assessment.assess import Assessment
from bayesreg._assessment.compare import Comparison, yardstick
from bayesreg._assessment.criteria import CRITERIA
from bayesreg._assessment.loo import INFLUENTIAL, LeaveOneOut
from bayesreg._assessment.losses import LOSSES
from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import inner
from bayesreg._validation.export.psis import PsisLoo
from bayesreg.plots._style import (
    BLUE,
    COLOURS,
    GREY,
    MARKERS,
    MOST_ROWS,
    RED,
    canvas,
    expect,
    label,
    legend,
    note,
    note_part,
    plot,
    plot_of,
    rows,
)

_POINTS = 2_000
_WEIGHTS = {
    "posterior": "Posterior",
    "bic_weight": "BIC",
    "aic_weight": "AIC",
    "stacking_weight": "Stacking",
}


@plot_of(Comparison, "compare")
def candidate_weights(result: Comparison) -> Figure:
    """Plot each candidate's posterior, BIC, AIC and stacking weights.

    Parameters
    ----------
    result : Comparison
    """
    whole = result.weights[list(_WEIGHTS)].dropna(axis=1, how="all")
    if whole.empty:
        raise BayesregError("These candidates have no weights to plot.")
    ranks = whole.max(axis=1).rank(ascending=False, method="first", na_option="bottom")
    table = whole[ranks <= MOST_ROWS]
    figure, ax = rows(table.index)
    shifts = np.linspace(-0.2, 0.2, table.shape[1] + 2)[1:-1]
    for name, shift in zip(table, shifts, strict=True):
        style = list(_WEIGHTS).index(name)
        y = np.arange(len(table)) + shift
        ax.plot(table[name], y, MARKERS[style], color=COLOURS[style], label=_WEIGHTS[name])
    ax.set(xlim=(-0.03, 1.03), xlabel="Weight")
    note_part(figure, "The {} weightiest of {} candidates", len(table), len(whole))
    return figure


@plot_of(Comparison, "compare")
def differences(result: Comparison, criterion: str | None = None) -> Figure:
    """Plot how far each candidate is behind the best, with two paired standard errors.

    Parameters
    ----------
    result : Comparison
    criterion : str, optional
        One that has `Comparison.differences`. By default, ``elpd_loo`` or else ``cv_error``.
    """
    gaps = result.differences
    known = list(gaps.index.unique("criterion"))
    criterion = criterion or yardstick(result)
    if criterion is None or criterion not in known:
        raise BayesregError(f"Paired differences exist for: {', '.join(known) or 'nothing here'}.")
    whole = gaps.xs(criterion).sort_values("difference", key=abs, kind="stable")
    table = whole.head(MOST_ROWS)
    figure, ax = rows(table.index)
    ax.axvline(0, color=GREY, linewidth=0.8)
    y = np.arange(len(table))
    ax.locator_params(axis="x", nbins=4)  # long names leave the axis short
    ax.errorbar(table["difference"], y, xerr=2 * table["se"], fmt="o", color=BLUE)
    what = f" ({LOSSES[inner(result).loss.name]})" * CRITERIA[criterion].is_loss
    ax.set_xlabel(f"{CRITERIA[criterion].head} less the best{what}".replace(" (", "\n("))
    note_part(figure, "The best {} of {} candidates", len(table), len(whole))
    return figure


@plot
def influence(result: LeaveOneOut | Assessment) -> Figure:
    """Plot each row's leave-one-out error against its leverage, and name the influential rows.

    Parameters
    ----------
    result : LeaveOneOut or Assessment
    """
    loo = result.loo if isinstance(result, Assessment) else result
    expect(loo, LeaveOneOut, "leave_one_out, or of assess for a regression")
    assert loo is not None
    ranked, half = inner(loo).ranked, _POINTS // 2
    shown = ranked
    if len(ranked) > _POINTS:
        shown = np.r_[ranked[:half], ranked[np.linspace(half, len(ranked) - 1, half).astype(int)]]
    table = inner(loo).labelled(shown)
    error, flagged = table["observed"] - table["predicted"], table["influential"]
    figure, ax = canvas()
    ax.axhline(0, color=GREY, linewidth=0.8)
    x = table["leverage"]
    ax.plot(x[~flagged], error[~flagged], "o", color=BLUE, alpha=0.6, mew=0, label="Row")
    if (flagged & error.notna()).any():
        name = f"Cook's distance above {INFLUENTIAL}"
        ax.plot(x[flagged], error[flagged], "D", color=RED, label=name)
        for j in range(min(flagged.sum(), 5)):
            name, point = label(table.index[j], 14), (x.iloc[j], error.iloc[j])
            ax.annotate(name, point, (-5, 3), textcoords="offset points", ha="right")
        legend(figure)
    ax.margins(0.07)
    ax.set(xlabel="Leverage", ylabel="Leave-one-out residual")
    if len(shown) < len(ranked):
        note(figure, f"The {half:,} most influential of {len(ranked):,} rows, and {half:,} more")
    return figure


@plot_of(PsisLoo, "psis_loo")
def psis(result: PsisLoo) -> Figure:
    """Plot each row's error in the PSIS estimate against its Pareto k.

    Parameters
    ----------
    result : PsisLoo
    """
    figure, ax = canvas(3.0 + 0.15 * len(result.rows))
    ax.axhline(0, color=GREY, linewidth=0.8)
    limit = inner(result).good_k
    ax.axvline(limit, color=GREY, linestyle="--", linewidth=0.8, label="Limit of reliability")
    for (name, table), colour, marker in zip(result.rows.items(), COLOURS, MARKERS, strict=False):
        gap = table["psis"] - table["exact"]
        (points,) = ax.plot(table["pareto_k"], gap, marker, label=label(name))
        points.set(color=colour, alpha=0.7, markeredgewidth=0, rasterized=len(gap) > 500)
    ax.set(xlabel="Pareto k", ylabel="PSIS less exact log density")
    return figure
