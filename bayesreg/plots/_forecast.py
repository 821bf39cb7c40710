"""The figure of a series with its forecast."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import inner
from bayesreg._data.design.dependence import Serial
from bayesreg._data.readers.source import Data
from bayesreg._data.tables.calendars import Calendar
from bayesreg._fitting.regression import Regression
from bayesreg._fitting.response_scale import ResponseScale
from bayesreg.plots import _style as style

_MOST_SERIES, _MOST_TIMES = 4, 300


@style.plot_of(Regression, "fit or average")
def forecast(result: Regression, new: Data) -> Figure:
    """Plot a series and its forecast. A response such as ``log(y)`` is drawn as y.

    Parameters
    ----------
    result : Fit or Average
        With ``ar1``.
    new : DataFrame, path or Source
        The times to forecast, with the other predictors.
    """
    analysis = inner(result)
    design, rows = analysis.design, analysis.design.encode(new)
    if not has_series(result):
        raise BayesregError("A forecast needs a series, such as ar1(time), and its rows.")
    dependence = design.encoder.dependence
    assert dependence is not None
    *_, (term, series, times) = dependence.split(rows.places)
    assert isinstance(term, Serial)
    ahead = pd.DataFrame({"series": series, "time": times[:, 0]})[(series >= 0) & rows.complete]
    if (ahead := ahead.head(_MOST_SERIES * _MOST_TIMES)).empty:
        raise BayesregError("No new row belongs to a series that was fitted.")
    found = analysis.model.predict(analysis.posterior, rows.take(ahead.index.to_numpy()), True)
    *_, (_, series, times) = dependence.split(design.rows.places)
    past = pd.DataFrame({"series": series, "time": times[:, 0], "y": design.rows.y})
    name, centre, ends = design.encoder.response, found.mean, np.transpose(found.interval())
    if scale := scale_of(result):
        name, past["y"] = scale.variable, scale.inverse(past["y"].to_numpy())
        centre, ends = scale.inverse(found.quantile(0.5)), np.sort(scale.inverse(ends), axis=1)
    ahead = ahead.assign(estimate=centre, lower=ends[:, 0], upper=ends[:, 1])
    return _draw(result, term, past, ahead, style.namer(design)(name))


def has_series(result: Regression) -> bool:
    """Return whether there is a series to draw."""
    return inner(result).design.has_rows and "rho" in inner(result).model.hyperparameters


def scale_of(result: Regression) -> ResponseScale | None:
    """Return how to undo a response such as log(y), if it has to be and can be undone."""
    design = inner(result).design
    if (
        inner(result).model.likelihood.has_sigma
        and design.encoder.outcome.expression.root.kind != "column"
    ):
        with suppress(BayesregError):
            return ResponseScale.of(design)
    return None


def _draw(
    result: Regression, term: Serial, past: pd.DataFrame, ahead: pd.DataFrame, name: str
) -> Figure:
    calendar = inner(result).design.encoder.schema.timeline.calendars.get(term.clock)
    codes = ahead["series"].unique()
    count, cut = min(len(codes), _MOST_SERIES), False
    figure = style.blank(style.WIDE, 1.9 + 1.4 * count)
    axes = figure.subplots(count, sharex=True, squeeze=False)[:, 0]
    for ax, code in zip(axes, codes, strict=False):
        seen, own = (f[f["series"] == code].sort_values("time") for f in (past, ahead))
        # A long past would squeeze the forecast out of sight.
        near = (seen["time"] - own["time"].iloc[0]).abs().nsmallest(_MOST_TIMES).index
        cut, seen = cut or len(near) < len(seen), seen[seen.index.isin(near)]
        x = _times(seen["time"].to_numpy(), calendar)
        ax.plot(x, seen["y"], ".-", color=style.INK, linewidth=0.8, markersize=3, label="Observed")
        _band(ax, _times(own["time"].to_numpy(), calendar), own, f"{100 * result.level:g}%")
        ax.set_ylabel(style.label(name, 22 if count > 1 else 36))
        if term.grouping.factors:
            ax.set_title(style.label(f"{term.grouping.name} = {term.grouping.index[code]}"))
    dated = x.dtype.kind == "M"
    ax.xaxis.set_major_locator(AutoDateLocator() if dated else MaxNLocator(integer=True))
    if dated:
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    time = term.clock.time and style.namer(inner(result).design)(term.clock.time.label)
    ax.set_xlabel(style.label(time or "Place in the series"))
    notes = [f"The first {count} of {len(codes):,} series."] * (count < len(codes))
    if notes := notes + [f"Only the nearest {_MOST_TIMES} observations."] * cut:
        style.note(figure, " ".join(notes))
    return figure


def _band(ax: Axes, x: np.ndarray, own: pd.DataFrame, level: str) -> None:
    """Join consecutive times. Others may be gaps in the series, or rival scenarios."""
    joined = len(own) > 1 and bool((own["time"].diff().iloc[1:] == 1).all())
    look: dict[str, Any] = {"color": style.SKY, "label": f"{level} interval"}
    if joined:
        ax.fill_between(x, own["lower"], own["upper"], alpha=0.4, linewidth=0, **look)
    else:
        ax.vlines(x, own["lower"], own["upper"], linewidth=2.5, **look)
    ax.plot(x, own["estimate"], ".-" if joined else "o", color=style.BLUE, label="Forecast")


def _times(steps: Floats, calendar: Calendar | None) -> np.ndarray:
    return steps if calendar is None else calendar.dates(steps)
