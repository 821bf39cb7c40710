"""Where a classifier chooses each class, in the plane of two features."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayesreg._classification.bayes_classifier import BayesClassifier
from bayesreg._classification.classifier import Classifier
from bayesreg._classification.decisions import decide
from bayesreg._classification.labels import Loss
from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import inner
from bayesreg._core.options import SEED, check_seed
from bayesreg._display.wording import listing
from bayesreg.plots._style import (
    COLOURS,
    GREY,
    INK,
    MARKERS,
    MOST_POINTS,
    canvas,
    label,
    namer,
    note,
    plot_of,
)

_GRID = 90
_MOST_TERMS = 2 * 10**7  # grid points × models


@plot_of(Classifier | BayesClassifier, "classify, or a BayesClassifier")
def decision_regions(
    result: Classifier | BayesClassifier,
    features: Sequence[str] | None = None,
    *,
    loss: Loss | None = None,
    reject_below: float | None = None,
    reject_cost: float | None = None,
    seed: int = SEED,
) -> Figure:
    """Shade the plane of two features by the class that is chosen there, under the data's points.

    Any other feature is held at its median or, if it is not a number, its commonest value.

    Parameters
    ----------
    result : Classifier or BayesClassifier
        With up to six classes.
    features : list of str, optional
        Two numeric columns; by default the two whose class means differ most.
    loss, reject_below, reject_cost
        As in `decide`. Where the rule abstains, the plane is grey.
    seed : int
        For the points, if there are too many to draw or the densities are known.
    """
    frame, codes, notes = _points(result, check_seed(seed))
    if len(result.classes) > len(COLOURS):
        raise BayesregError(f"This plot is limited to {len(COLOURS)} classes.")
    across, up = pair = _choose(result, frame, codes, features)
    analysis = inner(result).analysis if isinstance(result, Classifier) else None
    models = analysis.posterior.n_models if analysis else 1
    size = min(_GRID, max(24, int(np.sqrt(_MOST_TERMS / models / 8))))
    x, y = np.meshgrid(*(np.linspace(frame[n].min(), frame[n].max(), size) for n in pair))
    grid = pd.DataFrame({across: x.ravel(), up: y.ravel()})
    for name, column in frame.drop(columns=list(pair)).items():
        grid[name] = column.median() if column.dtype.kind == "f" else column.mode().iloc[0]
    p = result.predict(grid)
    made = inner(decide(p, loss=loss, reject_below=reject_below, reject_cost=reject_cost))

    figure, ax = canvas(3.5)
    risks, rule = made.p @ made.rule.loss, made.rule
    doubt = np.full(len(risks), -1.0)
    if rule.cost is not None:
        doubt = made.risk - rule.cost
    elif rule.below is not None:
        doubt = rule.below - made.p.max(axis=1)

    many = len(frame) > 300  # one size for all the classes, so that none looks commoner than it is
    dots: dict[str, Any] = {"ms": 2.6 if many else 3.8, "mew": 0, "alpha": 0.8, "rasterized": many}
    dots["clip_on"] = False  # the plane ends at the outermost points

    def shade(advantage: Floats, colour: str, alpha: float) -> None:
        # Contours of a smooth margin follow the boundary between the grid's points.
        values = np.ma.masked_invalid(advantage.reshape(x.shape))
        if values.max() > 0:
            ax.contourf(x, y, values, [0, np.inf], colors=[colour], alpha=alpha)
        if values.min() < 0 < values.max():
            ax.contour(x, y, values, [0], colors=[INK], linewidths=0.6)

    for j, name in enumerate(result.classes):
        lead = np.delete(risks, j, axis=1).min(axis=1) - risks[:, j]
        shade(np.minimum(lead, -doubt), COLOURS[j], 0.16)
        own = frame[codes == j]
        ax.plot(own[across], own[up], MARKERS[j], color=COLOURS[j], label=label(name, 20), **dots)
    if rule.rejects:
        shade(doubt, GREY, 0.4)
        ax.fill_between([], [], color=GREY, alpha=0.4, linewidth=0, label="Rejected")
    named = namer(inner(result).design) if isinstance(result, Classifier) else str
    ax.set(xlabel=label(named(across)), ylabel=label(named(up)))
    if len(grid.columns) > 2:
        notes.append("The other features are held at typical values")
    if notes:
        note(figure, "\n".join(notes))
    return figure


def _points(result: Any, seed: int) -> tuple[pd.DataFrame, Ints, list[str]]:
    """Return the columns that predictions need, each point's class, and any note."""
    if isinstance(result, BayesClassifier):
        drawn = result.sample(600, seed=seed)
        codes = pd.Index(result.classes).get_indexer(drawn.pop("y"))
        return drawn, codes, ["Points drawn at random"]
    design = inner(result).design
    offset = design.encoder.schema.computed.sources([*filter(None, [design.encoder.offset])])
    needed = dict.fromkeys([*design.encoder.variables, *offset])
    frame = design.sample_frame(MOST_POINTS, seed)[list(needed)]
    notes = [f"A random {len(frame):,} of {result.n:,} rows"] if len(frame) < result.n else []
    return frame, design.sample_rows(MOST_POINTS, seed).codes, notes


def _choose(result: Any, frame: pd.DataFrame, codes: Ints, features: Any) -> tuple[str, str]:
    names = list(frame)
    if isinstance(result, Classifier):
        encoder = inner(result).design.encoder
        factors = [v.expression.variables for v in encoder.inputs.values() if v.levels]
        names = [name for name in encoder.variables if (name,) not in factors]
    names = [n for n in names if frame[n].dtype.kind == "f" and frame[n].nunique() > 2]
    if len(names) < 2:
        raise BayesregError(
            "Decision regions need a model with two numeric features, other than 0/1 columns."
        )
    if features is None:
        between = frame[names].groupby(codes).transform("mean").var() / frame[names].var()
        features = [name for name in names if name in between.nlargest(2).index]
    usable = isinstance(features, list | tuple) and all(name in names for name in features)
    if not usable or len(features) != 2 or features[0] == features[1]:
        raise BayesregError(f"features must be two of {listing(names, 20)}; got {features!r}.")
    return features[0], features[1]
