"""The look that all plots share, and figures that need no pyplot."""

import functools
import io
import math
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from types import UnionType
from typing import Any

import matplotlib as mpl
import matplotlib.style
import numpy as np
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.errors import BayesregError
from bayesreg._data.design.design import Design, Encoder
from bayesreg._data.tables.dates import from_years
from bayesreg._display.wording import printable, relabelled

# Okabe and Ito's colours, which stay distinct under every common colour blindness.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY = COLOURS = (
    "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9",
)  # fmt: skip
INK, GREY, PALE = "#1f2933", "#7b8794", "#d5dbe1"
_PANEL = "#f5f7f9"
MARKERS = ("o", "D", "s", "^", "v", "P")
DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 2)))

# In inches. A report sets two narrow figures side by side, and one of them fits a phone.
NARROW, WIDE = 4.2, 8.4
MOST_ROWS, MOST_POINTS = 50, 2000
_LONGEST_ROW = 54  # characters
_GAP = 0.16  # added between lines of panels

_STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": GREY,
    "axes.formatter.limits": (-4, 6),
    "axes.labelcolor": INK,
    "axes.linewidth": 0.7,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlepad": 4,
    "axes.titlesize": 9,
    "axes.titleweight": "bold",
    "date.converter": "concise",
    "figure.constrained_layout.hspace": 0.05,
    "figure.constrained_layout.wspace": 0.06,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "font.size": 9,
    "grid.color": "#e8ecef",
    "legend.columnspacing": 1.2,
    "legend.frameon": False,
    "legend.handlelength": 1.5,
    "legend.handletextpad": 0.5,
    "lines.linewidth": 1.5,
    "lines.markersize": 4.5,
    "path.simplify_threshold": 0.2,
    "svg.fonttype": "none",
    "svg.hashsalt": "bayesreg",
    "text.color": INK,
    "xtick.color": GREY,
    "xtick.labelcolor": INK,
    "xtick.labelsize": 8.5,
    "ytick.color": GREY,
    "ytick.labelcolor": INK,
    "ytick.labelsize": 8.5,
}


@contextmanager
def styled() -> Iterator[None]:
    """Use our style in place of the user's, until the block ends."""
    with mpl.style.context(["default", _STYLE]):
        yield


class _Figure(Figure):
    """A figure that Jupyter shows even when pyplot has never been used."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=110)
        return buffer.getvalue()


def plot[**P](draw: Callable[P, Figure]) -> Callable[P, Figure]:
    """Make a function that returns a figure draw it in our style."""

    @functools.wraps(draw)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Figure:
        with styled():
            return draw(*args, **kwargs)

    return wrapper


def expect(result: object, kind: type | UnionType, source: str) -> None:
    """Refuse a result of the wrong kind. ``source`` names the functions that give the right one."""
    if not isinstance(result, kind):
        raise BayesregError(f"This plot takes the result of {source}; got {type(result).__name__}.")


def plot_of[**P](
    kind: type | UnionType, source: str
) -> Callable[[Callable[P, Figure]], Callable[P, Figure]]:
    """As `plot`, after `expect` of its ``result``. Labelled artists get a legend."""

    def decorate(draw: Callable[P, Figure]) -> Callable[P, Figure]:
        @plot
        @functools.wraps(draw)
        def wrapper(*args: P.args, **kwargs: P.kwargs) -> Figure:
            expect(args[0] if args else kwargs.get("result"), kind, source)
            figure = draw(*args, **kwargs)
            if not figure.legends:
                legend(figure)
            return figure

        return wrapper

    return decorate


def label(text: object, most: int = 40) -> str:
    """Return users' text so that Matplotlib shows it as it is, shortened in the middle if long."""
    shown = printable(text)
    if len(shown) > most:
        shown = f"{shown[: most // 2]}…{shown[len(shown) - (most - 1) // 2 :]}"
    # A legend would skip an entry that starts with an underscore.
    return "\u200b" * shown.startswith("_") + shown.replace("$", r"\$")


def namer(design: Design) -> Callable[[str], str]:
    """Return what puts the columns' labels, if they have any, in place of their names."""
    return functools.partial(relabelled, design.encoder.schema.reading.column_labels)


def recorded(encoder: Encoder) -> str:
    """Return the response, less any ``censored`` or ``C`` around it."""
    expression = encoder.outcome.expression.recorded or encoder.outcome.expression
    return str(expression.root.value) if expression.root.kind == "column" else expression.label


def on_axis(design: Design, name: str, values: Floats) -> Any:
    """Return a numeric column's values for an axis. A smooth holds its dates as years."""
    return from_years(values) if design.encoder.schema.kinds.get(name) == "date" else values


def blank(width: float, height: float) -> Figure:
    """Return an empty figure."""
    return _Figure(figsize=(width, height), layout="constrained")


def canvas(height: float = 3.1, *, wide: bool = False) -> tuple[Figure, Axes]:
    """Return a figure with one set of axes."""
    figure = blank(WIDE if wide else NARROW, height)
    return figure, figure.add_subplot()


def panels(count: int, *, columns: int = 4, height: float = 1.55) -> tuple[Figure, list[Axes]]:
    """Return a grid of small axes, each ``height`` tall. The figure is narrow for one or two."""
    columns = math.ceil(count / math.ceil(count / columns))
    lines = math.ceil(count / columns)
    # Without a gap and a tint, a title seems to belong to the axis just above it.
    tall = height * lines + _GAP * (lines - 1) + 0.5
    figure = blank(WIDE if columns > 2 else NARROW, tall)
    figure.set_layout_engine("constrained", hspace=1.6 * _GAP * lines / tall)
    axes = [figure.add_subplot(lines, columns, place + 1) for place in range(count)]
    for ax in axes:
        ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
        if lines > 1:
            ax.set_facecolor(_PANEL)
    return figure, axes


def rows(names: Collection[object], *, wide: bool = False) -> tuple[Figure, Axes]:
    """Return axes with a labelled row for each name, at y = 0, 1, ... from the top.

    Long names make the figure wide.
    """
    wide = wide or any(len(label(name)) > 20 for name in names)
    figure, ax = canvas(
        max(1.9, 1.05 + (0.2 if len(names) < 25 else 0.165) * len(names)), wide=wide
    )
    name_rows(ax, names)
    return figure, ax


def name_rows(ax: Axes, names: Collection[object]) -> None:
    """Give some axes a labelled row for each name."""
    ax.set_yticks(range(len(names)), [label(name, _LONGEST_ROW) for name in names])
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    ax.grid(axis="y")


def intervals(ax: Axes, values: Floats, ratio: bool = False, likely: Bools | None = None) -> None:
    """Draw the (n, 3) estimates and intervals of some effects, one on each of the `rows`.

    A point is solid if its interval excludes no effect or, in an average, if it is ``likely``.
    """
    (estimate, lower, upper), y, none = values.T, np.arange(len(values)), float(ratio)
    solid, names = (lower > none) | (upper < none), ("excludes", "includes")
    labels = [f"Interval {name} {none:g}" for name in names]
    if likely is not None:
        solid, labels = likely, ["More likely in", "More likely out"]
    if ratio:
        estimate, lower, upper = values.T.clip(1e-300, 1e300)
        _ratio_axis(ax, lower, upper)
    ax.axvline(none, color=GREY, linewidth=0.8)
    ax.hlines(y, lower, upper, color=BLUE)
    for side, face, name in zip((solid, ~solid), (BLUE, "white"), labels, strict=True):
        if (chosen := side & ~np.isnan(lower)).any():
            ax.plot(estimate[chosen], y[chosen], "o", color=BLUE, mfc=face, label=name)
    mark_unknown(ax, lower)


def mark_unknown(ax: Axes, values: Floats) -> None:
    """Say which rows have nothing to draw."""
    for place in np.flatnonzero(np.isnan(values)).tolist():
        ax.text(0.02, place, "not estimable", transform=ax.get_yaxis_transform(), va="center")


def _ratio_axis(ax: Axes, lower: Floats, upper: Floats) -> None:
    """Make a log axis. Separation can leave an interval all but endless, so that gets an arrow."""
    low, high = max(np.nanmin(lower, initial=1), 1e-4), min(np.nanmax(upper, initial=1), 1e4)
    span = max(high / low, 1.001)
    low, high = low / span**0.05, high * span**0.05
    ax.set(xscale="log", xlim=(low, high))
    for cut, edge, mark in (lower < low, low, "<"), (upper > high, high, ">"):
        ax.plot(np.full(cut.sum(), edge), np.flatnonzero(cut), mark, color=BLUE, clip_on=False)
    steps = (1,) if span > 100 else (1, 3) if span > 30 else (1, 2, 5)
    even = MaxNLocator(6, steps=[1, 2, 5, 10])
    ax.xaxis.set_major_locator(LogLocator(subs=steps, numticks=6) if span > 5 else even)
    ax.xaxis.set_minor_locator(NullLocator())
    ax.xaxis.set_major_formatter("{x:g}")


def legend(figure: Figure, columns: int | None = None) -> None:
    """Put one legend above the figure, from the labelled artists of all its axes."""
    entries = {
        name: handle
        for ax in figure.axes
        for handle, name in zip(*ax.get_legend_handles_labels(), strict=True)
    }
    fit = int(figure.get_figwidth() / (0.45 + 0.07 * max(map(len, entries), default=1)))
    columns = columns or max(1, min(len(entries), fit))
    if entries:
        figure.legend(entries.values(), entries.keys(), loc="outside upper right", ncols=columns)


def dots(ax: Axes, x: Floats, y: Floats, **style: Any) -> None:
    """Scatter points. Many are drawn smaller, and as one image, to keep the file small."""
    many = len(x) > 300
    usual: dict[str, Any] = {
        "color": INK,
        "marker": "o",
        "markersize": 2.2 if many else 3.8,
        "mew": 0,
    }
    ax.plot(x, y, linestyle="", alpha=0.5 if many else 0.85, rasterized=many, **usual | style)


def note(figure: Figure, text: str) -> None:
    """State under the figure what it leaves out, such as the rows past a limit."""
    figure.supxlabel(text, fontsize=8, color=INK, style="italic", x=0.99, ha="right")


def note_part(figure: Figure, text: str, shown: int, total: int) -> None:
    """State that only some things are drawn, if that is so. ``text`` has a {} for each count."""
    if shown < total:
        note(figure, text.format(f"{shown:,}", f"{total:,}"))


def sampled_note(figure: Figure, shown: int, total: int) -> None:
    """State that only some observations are drawn, if that is so."""
    note_part(figure, "A random {} of {} observations", shown, total)
