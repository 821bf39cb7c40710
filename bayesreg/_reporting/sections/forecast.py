"""The figure of a series with its forecast."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayesreg._core.arrays import Floats
from bayesreg._core.facade import inner
from bayesreg._data.design.dependence import Serial
from bayesreg._data.design.rows import Rows
from bayesreg._data.tables.calendars import Calendar
from bayesreg._fitting.regression import Regression
from bayesreg._fitting.response_scale import ResponseScale
from bayesreg._reporting.parts import Chart
from bayesreg.plots import _style as style

_MOST_SERIES, _MOST_TIMES = 4, 300


def forecast_chart(
    result: Regression, new: Rows, band: pd.DataFrame, name: str, scale: ResponseScale | None
) -> Chart | None:
    """Draw the fitted series that new rows belong to, with the rows' ``band``, if there are any."""
    design = inner(result).design
    if (dependence := design.encoder.dependence) is None or not design.has_rows:
        return None
    *_, (term, series, times) = dependence.split(new.places)
    if not isinstance(term, Serial):
        return None
    ahead = band.assign(series=series, time=times[:, 0])[series >= 0].dropna()
    if ahead.empty:
        return None
    *_, (_, series, times) = dependence.split(design.rows.places)
    y = np.asarray(design.rows.y)
    past = pd.DataFrame({"series": series, "time": times[:, 0]})
    past["y"] = scale.inverse(y) if scale else y
    return Chart(
        f"Forecast of {name}",
        _draw(result, term, past, ahead.reset_index(drop=True), name),
        result.posterior.accuracy,
        f"The observed series, and the predicted {'median' if scale else 'mean'} with the "
        f"{100 * result.level:g}% interval for a new observation at each time. The inputs of the "
        "new rows are taken as known.",
    )


@style.plot
def _draw(
    result: Regression, term: Serial, past: pd.DataFrame, ahead: pd.DataFrame, name: str
) -> Figure:
    calendar = inner(result).design.encoder.schema.timeline.calendars.get(term.clock)
    codes = ahead["series"].unique()
    count, cut = min(len(codes), _MOST_SERIES), False
    figure = style.blank(style.WIDE, 1.5 + 1.5 * count)
    axes = figure.subplots(count, sharex=True, squeeze=False)[:, 0]
    for ax, code in zip(axes, codes, strict=False):
        seen, own = (f[f["series"] == code].sort_values("time") for f in (past, ahead))
        # A long past would squeeze the forecast out of sight.
        near = (seen["time"] - own["time"].iloc[0]).abs().nsmallest(_MOST_TIMES).index
        cut, seen = cut or len(near) < len(seen), seen[seen.index.isin(near)]
        x = _times(seen["time"].to_numpy(), calendar)
        ax.plot(x, seen["y"], ".-", color=style.INK, linewidth=0.8, markersize=3, label="Observed")
        _band(ax, _times(own["time"].to_numpy(), calendar), own, f"{100 * result.level:g}%")
        ax.set_ylabel(style.label(name, 22))
        if term.grouping.factors:
            ax.set_title(style.label(f"{term.grouping.name} = {term.grouping.index[code]}"))
    dated = x.dtype.kind == "M"
    ax.xaxis.set_major_locator(AutoDateLocator() if dated else MaxNLocator(integer=True))
    if dated:
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    ax.set_xlabel(style.label(term.clock.time.label) if term.clock.time else "Place in the series")
    style.legend(figure)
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
