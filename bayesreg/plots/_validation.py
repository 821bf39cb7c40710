"""Plots of analytic claims against PyMC."""

import re
from itertools import cycle

import numpy as np
from matplotlib.figure import Figure

from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import inner
from bayesreg._validation.claims.result import Validation
from bayesreg.plots._style import (
    BLUE,
    GREY,
    INK,
    MOST_POINTS,
    PALE,
    RED,
    SKY,
    canvas,
    dots,
    label,
    note,
    note_part,
    panels,
    plot_of,
    rows,
)

SOURCE = "check or validate"
_MOST_CURVES = 16
_MOST_IDENTITIES = 4
_BINS = 40


def short(quantity: str, most: int = 22) -> str:
    """Return a panel's title, in which a coefficient goes by its own name."""
    return label(re.sub(r"(?s)^coefficients\[(.*)\]$", r"\1", quantity), most)


@plot_of(Validation, SOURCE)
def claims(result: Validation) -> Figure:
    """Plot each claimed density over a histogram of PyMC's draws, any that failed first.

    Parameters
    ----------
    result : Validation
    """
    if not (compared := inner(result).curves):
        raise BayesregError("No claimed distribution was compared with draws.")
    failed = set(result.comparisons.query("outcome == 'fail'")["quantity"])
    # A scalar such as σ comes before the many elements of an array.
    order = sorted(compared, key=lambda c: (c.quantity not in failed, "[" in c.quantity))
    first = [curve for curve in order if not curve.predictive or curve.quantity in failed]
    predictions = [curve for curve in order if curve not in first]
    # At least one prediction is shown, and as many as fill the last line of panels.
    first = first[: _MOST_CURVES - bool(predictions)]
    curves = first + predictions[: 4 - len(first) % 4]
    figure, axes = panels(len(curves), height=1.35 if len(curves) > 2 else 2.4)
    for ax, curve in zip(axes, curves, strict=True):
        low, high = curve.x[0] - curve.discrete / 2, curve.x[-1] + curve.discrete / 2
        if curve.discrete:
            edges = np.arange(low, high + 1, np.ceil((high - low) / _BINS))
        else:
            edges = np.linspace(low, high if high > low else low + 1, _BINS + 1)
        heights = np.histogram(curve.draws, edges)[0] / np.diff(edges) / len(curve.draws)
        ax.stairs(heights, edges, fill=True, color=PALE, label="PyMC's draws")
        wrong = curve.quantity in failed
        style = "." * curve.discrete + ("--" if wrong else "-")  # "-." would be a line style
        name = "Claimed draws" if curve.sampled else "Formula"
        name += " that disagree" + "s" * (not curve.sampled) if wrong else ""
        ax.plot(curve.x, curve.density, style, color=RED if wrong else BLUE, label=name)
        peak = np.max(curve.density, where=np.isfinite(curve.density), initial=0)
        tallest = max(heights.max(), min(peak, 3 * heights.max())) or 1
        ax.set(ylim=(0, 1.06 * tallest), yticks=[], title=short(curve.quantity))
        ax.spines["left"].set_visible(False)
    if len(curves) < len(order):
        note(figure, f"{len(order)} distributions were compared; these are {len(curves)}")
    return figure


@plot_of(Validation, SOURCE)
def z_scores(result: Validation) -> Figure:
    """Plot the gap of every sampled comparison, in Monte Carlo standard errors.

    Parameters
    ----------
    result : Validation
    """
    table = result.comparisons.dropna(subset="z")
    if table.empty:
        raise BayesregError("Nothing was compared with draws.")
    total, limit = len(table), result.threshold
    table = table.loc[table["z"].abs().nlargest(MOST_POINTS).index].sort_index()
    codes, statistics = table["statistic"].factorize()
    figure, ax = rows(statistics)
    figure.set_figheight(3.1)
    # The golden ratio spreads points evenly within a row.
    y = codes + 0.6 * ((0.5 + table.groupby(codes).cumcount().to_numpy() * 0.618034) % 1 - 0.5)
    z, failed = table["z"].clip(-1e3, 1e3).to_numpy(), (table["outcome"] == "fail").to_numpy()
    ax.axvspan(-limit, limit, color=SKY, alpha=0.18, linewidth=0, label="Monte Carlo error")
    ax.axvline(0, color=GREY, linewidth=0.8)
    dots(ax, z[~failed], y[~failed], color=BLUE)
    if failed.any():
        dots(ax, z[failed], y[failed], color=RED, marker="D", label="Fails")
    reach = 1.15 * max(limit, np.abs(z).max())
    if reach > 60:
        ax.set_xscale("symlog", linthresh=10, linscale=1.5)
        ax.set_xticks([-1000, -100, -10, 0, 10, 100, 1000])
        ax.xaxis.set_major_formatter("{x:g}")
    ax.set(xlim=(-reach, reach), xlabel="Gap in standard errors, z")
    note_part(figure, "The largest {} of {} gaps", len(table), total)
    return figure


@plot_of(Validation, SOURCE)
def identity(result: Validation) -> Figure:
    """Plot how far log p(θ, y) − log q(θ) is from constant, at each point tried.

    Parameters
    ----------
    result : Validation
    """
    identities = inner(result).identities
    if not identities:
        raise BayesregError("The density identity was not run: it needs a claimed joint density.")
    figure, ax = canvas()
    limit = max(found.limit for found in identities)
    ax.axhspan(1e-17, limit, color=SKY, alpha=0.18, linewidth=0, label="Rounding error")
    shown = sorted(identities, key=lambda found: found.holds)[:_MOST_IDENTITIES]
    for found, style in zip(shown, cycle(["-", "--", ":", "-."])):
        gaps = np.sort(np.abs(found.residuals).clip(1e-16))
        name = label(found.label, 30) if len(identities) > 1 else None
        colour = RED if found.spread > found.limit else INK
        ax.plot(np.arange(1, len(gaps) + 1), gaps, style, linewidth=2.5, color=colour, label=name)
    top = max(np.abs(found.residuals).max(initial=0.1) for found in shown)
    ax.set(yscale="log", ylim=(1e-17, 100 * top))
    ax.set(xlabel="Points, in order of their departure", ylabel="Departure from a constant")
    ax.yaxis.set_major_formatter("{x:g}")
    if any(np.isinf(found.spread) for found in shown):
        note(figure, "At some other points only one of the densities is positive")
    elif len(shown) < len(identities):
        note(figure, f"{len(identities)} densities were tested; these are {len(shown)}")
    return figure
