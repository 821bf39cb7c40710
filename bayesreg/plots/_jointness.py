"""The heat map of jointness."""

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from bayesreg._averaging.jointness import Jointness
from bayesreg._core.facade import inner
from bayesreg.plots._style import (
    BLUE,
    PALE,
    RED,
    blank,
    label,
    note_part,
    plot_of,
)

_MOST_TERMS = 30
_STRONGEST = 5.0


@plot_of(Jointness, "jointness")
def jointness(result: Jointness) -> Figure:
    """Draw a heat map of each pair's jointness, with substitutes in red and complements in blue.

    A grey pair is constrained, or its jointness is unknown or within twice its error of zero.

    Parameters
    ----------
    result : Jointness
    """
    pairs = inner(result)
    measure, error = pairs.measure
    measure = np.where((error > 0.25) & (np.abs(measure) < 2 * error), np.nan, measure)
    strength = np.nan_to_num(np.abs(measure)).max(axis=1)
    shown = np.sort(np.argsort(-strength, kind="stable")[:_MOST_TERMS])
    names, values = [label(name, 20) for name in pairs.terms[shown]], measure[np.ix_(shown, shown)]
    side = 1.6 + 0.24 * max(len(shown), 6) + 0.06 * max(map(len, names))
    figure = blank(side + 0.9, side)
    ax = figure.add_subplot()
    colours = LinearSegmentedColormap.from_list("", [RED, "white", BLUE]).with_extremes(bad=PALE)
    edges = np.arange(len(shown) + 1) - 0.5
    clipped = values.clip(-_STRONGEST, _STRONGEST)
    image = ax.pcolormesh(edges, edges, clipped, cmap=colours, vmin=-_STRONGEST, vmax=_STRONGEST)
    for row, column in np.argwhere(np.isfinite(values) & (np.abs(values) > 2)):
        ax.text(column, row, f"{values[row, column]:.0f}", ha="center", va="center", size=7)
    ax.set_xticks(range(len(shown)), names, rotation=90)
    ax.set_yticks(range(len(shown)), names)
    ax.invert_yaxis()
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    words = "← substitutes     Jointness     complements →"
    figure.colorbar(image, ax=ax, shrink=0.8, extend="both", label=words)
    note_part(figure, "The {} most dependent of {} terms", len(shown), len(pairs.terms))
    return figure
