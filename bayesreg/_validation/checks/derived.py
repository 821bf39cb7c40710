"""What a fit or an average derives from its posterior: effects, predictions, signs and ratios."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesreg._core.arrays import Floats
from bayesreg._data.design.blocks import Blocks
from bayesreg._data.design.dependence import Serial, is_control
from bayesreg._data.design.design import Design
from bayesreg._data.design.rows import Rows
from bayesreg._display.wording import listing
from bayesreg._fitting.analysis import Analysis
from bayesreg._fitting.ratios import ratio_name
from bayesreg._validation.checks.draws import SELDOM, Comparer, likeliest
from bayesreg._validation.claims.draws import spread
from bayesreg._validation.twins.base import Twin

_FITTED_ROWS, _NEW_ROWS = 8, 3
_STEPS_AHEAD = (1, 2, 6)


def compare_derived(comparer: Comparer, twin: Twin, rng: np.random.Generator) -> Iterator[str]:
    """Add those comparisons, and yield notes that name each kind of number that is left out."""
    analysis, values = comparer.analysis, comparer.drawn.values
    models, chosen = analysis.model, likeliest(analysis)
    prefix = "averaged " if analysis.kind == "average" else ""
    comparer.signs([f"{prefix}coefficients[{analysis.posterior.names[j]}]" for j in chosen], chosen)
    if ratio_name(analysis):
        comparer.ratios(chosen)
    for name, levels in models.effects.items():
        if (drawn := values.get(f"effects({name})")) is not None:
            labels = [f"{prefix}effects({name})[{level}]" for level in levels]
            comparer.distribution(labels, models.effects_of(analysis.posterior, name), drawn)
    for where, rows in () if analysis.classifies else _rows_to_predict(analysis.design):
        for noise, what in [(True, "predicted y"), (False, "mean response")]:
            labels = [f"{prefix}{what}[{label}]{where}" for label in rows.index]
            claimed = analysis.predict(Blocks(rows, rows.x.shape[1]), noise=noise)
            comparer.distribution(labels, claimed, twin.predict(values, rows, rng, noise))
    if comparer.heavy:
        yield (
            f"The sd was not compared for {listing(comparer.heavy, 3)}, where the tails are too "
            "heavy. The interval was."
        )
    named = [*analysis.posterior.first.parameters(), *map("effects({})".format, models.effects)]
    left = [*(name for name in named if name not in values), *_left_out(analysis, comparer.allowed)]
    yield f"Not compared: {listing(left, len(left))}."


def _left_out(analysis: Analysis, approximate: float) -> Iterator[str]:
    """Yield the kinds of number in a result's report that no comparison covers."""
    if analysis.kind == "average":
        yield "summaries given inclusion"
        if analysis.has_bic:
            yield "summaries under BIC weights"
        if ratio_name(analysis):
            yield f"the ratios of terms whose probability is below {SELDOM:g}"
    else:
        yield "BIC"
    if approximate:
        yield "probabilities of sign"
    yield "the predictors' effects, marginal means and R²"
    yield "leave-one-out and other measures of fit"
    yield "error rates and calibration" if analysis.classifies else "tests of the residuals"
    yield "the sensitivity to the prior"


def _rows_to_predict(design: Design) -> Iterator[tuple[str, Rows]]:
    """Yield some fitted rows, and the same in new groups and at new times, with words for where."""
    rows, dependence = design.rows, design.encoder.dependence
    yield "", rows.take(spread(len(rows), _FITTED_ROWS))
    if dependence is None:
        return

    def moved(rows: Rows, new: set[str], steps: Floats | float = 0.0) -> Rows:
        """Put rows in new levels of some groupings, and some steps later."""
        places = []
        for term, codes, values in dependence.split(rows.places):
            unseen = term.grouping.key in new and not is_control(term)
            places.append(np.full(len(rows), -1) if unseen else codes)
            places.append(
                values + np.reshape(steps, (-1, 1)) if isinstance(term, Serial) else values
            )
        return replace(rows, places=np.column_stack(places))

    some = rows.take(spread(len(rows), _NEW_ROWS))
    groupings = [t.grouping for t in dependence.terms if t.grouping.factors and not is_control(t)]
    keys = list(dict.fromkeys(grouping.key for grouping in groupings))
    for key in keys:
        yield f" in a new {key}", moved(some, {key})
    if len(keys) > 1:
        yield " in new groups of every kind", moved(some, set(keys))
    *_, (term, series, times) = dependence.split(rows.places)
    if isinstance(term, Serial):
        order = np.lexsort([times[:, 0], series])
        ends = np.flatnonzero(np.diff(series[order], append=-1))
        last = rows.take(order[ends[spread(len(ends), 2)]])
        for steps in _STEPS_AHEAD:
            yield f" at {steps} after its series", moved(last, set(), steps)
        yield " at 1 before its series", moved(rows.take(order[:1]), set(), -1)
        gaps = np.setdiff1d(np.flatnonzero(np.diff(times[order, 0]) > 1), ends)
        if len(gaps):
            yield " in the gap after it", moved(rows.take(order[gaps[:1]]), set(), 1)
