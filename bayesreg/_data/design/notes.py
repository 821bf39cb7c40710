"""What a reader must know about an encoder's levels and columns."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesreg._data.design.encoder import Encoder
from bayesreg._data.formula.contrasts import Level, locate
from bayesreg._data.formula.expressions import Expression
from bayesreg._data.tables.columns import Columns
from bayesreg._data.tables.variables import values_of
from bayesreg._display.cautions import Caution, coded
from bayesreg._display.wording import listing


def column_notes(encoder: Encoder) -> list[str]:
    """Return what a reader of the coefficients must know about the columns."""
    labels: dict[str, Sequence[Level]] = {**encoder.schema.timeline.series_seen, **encoder.factors}
    labels |= {factor.name: levels for factor, levels in _groups(encoder)}
    notes = [note for name, levels in labels.items() for note in _twins(name, levels)]
    notes += encoder.dependence.notes if encoder.dependence else []
    if encoder.layout.centred:
        notes.append(
            "Without strong heredity, interactions have sum-to-zero contrasts, so a main "
            "effect is an average over the levels of the factors that it interacts with."
        )
    if encoder.gaps.unknown:
        note = f"What depends on {encoder.gaps.describe()} is not estimable."
        if encoder.dropped:
            note += f" Dropped as redundant: {listing(encoder.dropped)}."
        resting = encoder.gaps.undetermined.any(axis=1)[encoder.kept]
        if resting.any():
            names = listing(np.array(encoder.names)[resting])
            note += f" Alone, these coefficients are not estimable either: {names}."
        notes.append(note)
    return notes


def near_groups(encoder: Encoder, columns: Columns) -> list[str]:
    """Say if new rows name a group that is spelled almost as a fitted one is."""
    notes = {}
    for factor, levels in _groups(encoder):
        name = factor.name
        if not isinstance(given := columns.values.get(name), pd.Categorical):
            continue
        own = list(given.remove_unused_categories().categories)
        new = [level for level, j in zip(own, locate(own, levels), strict=True) if j < 0]
        fitted = {_folded(level): level for level in levels} if new else {}
        for level in (level for level in new if _folded(level) in fitted):
            notes[name] = (
                f"In {name}, {fitted[_folded(level)]!r} and {level!r} count as different "
                f"levels, so {level!r} is a new one. To use what was fitted, spell them alike."
            )
    return list(notes.values())


def extrapolations(encoder: Encoder, columns: Columns) -> list[Caution]:
    """Name the splines whose given bounds leave out some of the fitted rows."""
    found = []
    for variable in encoder.active.values():
        root = variable.expression.root
        if root.kind == "transform" and root.value.options.keys() & {"lower_bound", "upper_bound"}:
            argument = replace(variable.expression, root=root.arguments[0])
            x = np.asarray(values_of(argument, columns, encoder.functions), float)
            doubt = root.value.extrapolation(x, variable.states[root.value.text])
            found += coded(extrapolated_spline=doubt)
    return found


def _groups(encoder: Encoder) -> list[tuple[Expression, Sequence[Level]]]:
    """Return the factors of the group terms, the controls and the series, with their levels."""
    groupings = [term.grouping for term in encoder.dependence.terms] if encoder.dependence else []
    return [pair for each in groupings for pair in zip(each.factors, each.levels, strict=True)]


def _folded(level: Level) -> str:
    text = " ".join(str(level).casefold().split()).rstrip(".,;")
    return text.lstrip("0") if text.isdigit() else text


def _twins(name: str, levels: Sequence[Level]) -> list[str]:
    """Name the first two levels that differ only in case, spaces, leading zeros or a full stop."""
    seen: dict[str, Level] = {}
    for level in levels:
        if (twin := seen.setdefault(_folded(level), level)) is not level:
            return [f"In {name}, {twin!r} and {level!r} count as different levels."]
    return []
