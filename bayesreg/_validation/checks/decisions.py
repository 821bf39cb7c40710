"""A classifier's probabilities and decisions, against those of PyMC's draws."""

from dataclasses import replace
from functools import partial

import numpy as np

from bayesreg._classification.rule import Rule
from bayesreg._classification.trained import Trained
from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._data.design.design import Design, Rows
from bayesreg._data.readers.source import Data
from bayesreg._data.tables.loading import as_source
from bayesreg._display.wording import counted, percent
from bayesreg._validation.checks.draws import Weighted
from bayesreg._validation.claims.comparisons import compare_estimate
from bayesreg._validation.claims.draws import spread
from bayesreg._validation.claims.result import Validation, extended
from bayesreg._validation.twins.base import Twin

LISTED = 12  # rows whose probabilities appear among the comparisons
_MOST_PREDICTED = 2_000


def numbering(design: Design, new: Data | None) -> str:
    """Say how the rows of `rows_to_classify` are numbered."""
    if design.summary.source if new is None else as_source(new):
        return "The rows compared are the file's data rows, counted from 1."
    return "The rows compared are named by the table's index."


def rows_to_classify(design: Design, new: Data | None) -> Rows:
    """Return the complete rows to predict, counting those of a file from 1."""
    if new is None:
        return replace(design.rows, index=design.row_labels(design.rows.index))
    rows = design.encode(new)
    if as_source(new) and rows.index.dtype.kind == "i":
        rows = replace(rows, index=rows.index + 1)
    if not rows.complete.any():
        raise BayesregError("None of the new rows is complete, so there is nothing to compare.")
    return rows.take(rows.complete)


def check_decisions(
    found: Validation,
    model: Trained,
    twin: Twin,
    drawn: Weighted,
    rows: Rows,
    kind: str,
    rule: Rule,
) -> Validation:
    """Add the comparisons of a classifier's probabilities for some rows of a ``kind``."""
    notes = [f"The {kind}s compared are evenly spaced among all {len(rows):,}."]
    notes, rows = (
        notes * (len(rows) > _MOST_PREDICTED),
        rows.take(spread(len(rows), _MOST_PREDICTED)),
    )
    chances = partial(twin.predict, drawn.values, rng=np.random.default_rng(0), noise=False)
    ours = np.exp(model.log_probabilities(rows))
    weights = drawn.weights.ravel() / drawn.weights.size
    blocks = (rows.take(slice(start, start + 50)) for start in range(0, len(rows), 50))
    theirs = np.concatenate([weights @ chances(block) for block in blocks])
    compared = [
        compare_estimate(
            f"{model.classes[1]} in row {rows.index[i]}", "probability", ours[i, 1],
            *drawn.mean(chances(rows.take([i]))),
        )
        for i in np.argsort(-np.abs(ours[:, 1] - theirs))[:LISTED]
    ]  # fmt: skip
    compared[0] = replace(compared[0], family=1 + len(rows) - len(compared))
    return extended(found, compared, notes=[*notes, _changes(rows, kind, rule, ours, theirs)])


def _changes(rows: Rows, kind: str, rule: Rule, ours: Floats, theirs: Floats) -> str:
    """Say whether PyMC's probabilities would give other decisions, and what ours then cost."""
    risks = np.column_stack([1 - theirs, theirs]) @ rule.loss
    made = (ours @ rule.loss).argmin(axis=1)
    changed = int(np.sum(made != risks.argmin(axis=1)))
    where = f"{counted(len(rows), kind)}, under {'0-1' if rule.counts_errors else 'the given'} loss"
    if not changed:
        return f"The gap changes no decision in the {where}."
    taken, least = (
        np.average(v, weights=rows.counts) for v in (risks[range(len(rows)), made], risks.min(1))
    )
    return (
        f"The gap changes the decision in {changed:,} ({percent(changed / len(rows))}) of the "
        f"{where}. By PyMC's probabilities that adds {taken - least:.2g} to an expected loss of "
        f"{least:.3g} for each case."
    )
