"""What a reader must know to read a coefficient: its baseline, and what it cannot tell."""

from collections import defaultdict

import numpy as np

from bayesreg._core.arrays import Bools
from bayesreg._core.factor import Factor
from bayesreg._core.subsets import AliasedError, solve_models
from bayesreg._data.design.design import Design
from bayesreg._data.design.encoder import Encoder

_MOST_COLUMNS = 500  # that are searched for aliases


def reader_labels(design: Design, one_model: bool) -> tuple[dict[str, str], str]:
    """Return labels with baselines and a mark on what is not estimable, and a note on the marks.

    The columns of several models may be aliased though no model's are, so those get no such mark.
    """
    encoder, notes = design.encoder, []
    labels, names = baseline_labels(encoder), np.array(encoder.names)
    lost = encoder.gaps.undetermined.any(axis=1)[encoder.kept]
    if lost.any():
        notes.append(
            f"A coefficient that is not estimable depends on {encoder.gaps.describe()}. It serves "
            "in predictions, but does not mean what its name says."
        )
    if one_model and len(names) > design.summary.n_rows:
        notes.append(
            "There are more coefficients than rows, so the data alone cannot separate them."
        )
    elif one_model and (aliased := aliased_columns(design)).any():
        lost = lost | aliased
        notes.append(
            "The data cannot separate aliased coefficients, which are marked as not estimable. "
            "Their values rest on the prior or the penalty."
        )
    for name in names[lost].tolist():
        labels[name] = f"{labels.get(name, name)} (not estimable)"
    return labels, "".join(f" {note}" for note in notes)


def aliased_columns(design: Design) -> Bools:
    """Mark the columns that take part in a linear dependence."""
    encoder = design.encoder
    found = np.zeros(len(encoder.names), bool)
    if not 0 < len(found) <= _MOST_COLUMNS:
        return found
    if not (encoder.schema.family or encoder.classes):
        factor = design.factor
    elif design.has_rows:
        factor = Factor.from_rows(design.rows.x, np.zeros(len(design.rows)))
    else:
        return found
    # The test is that of the fit itself. Only uncentred columns show the intercept's part.
    columns, centred = np.arange(len(found)), encoder.has_intercept
    while len(columns) > centred:
        try:
            solve_models(factor, columns[None], centred)
            break
        except AliasedError as error:
            if not centred:
                found[error.columns] = True
                columns = columns[columns != error.columns[-1]]
            centred = False
    return found


def baseline_labels(encoder: Encoder) -> dict[str, str]:
    """Return ``wool[T.B] vs A`` for each coefficient that compares levels with their baselines."""
    layout, bases, found = encoder.layout, {}, {}
    for (code, reduced), coding in layout.codings.items():
        if coding is not None and (levels := encoder.inputs[code].levels) is not None:
            zero = ~coding.any(axis=1)
            if zero.sum() == 1 and np.array_equal(coding[~zero], np.eye(len(coding) - 1)):
                bases[code, reduced] = str(levels[int(zero.argmax())])
    for name, recipe in zip(layout.names, layout.recipes, strict=True):
        if against := [bases[part[:2]] for part in recipe if part[:2] in bases]:
            found[name] = f"{name} vs {', '.join(against)}"
    return found


def entangled(encoder: Encoder) -> list[str]:
    """Return the coefficients of a variable that also has a power, a curve or an interaction.

    None of these is the variable's effect on its own.
    """
    layout, users = encoder.layout, defaultdict(set)
    for name, recipe, term in zip(layout.names, layout.recipes, layout.owner, strict=True):
        # The columns of a lone factor are separate comparisons, and count as one use.
        plain = all(encoder.inputs[code].fields is None for code, *_ in recipe)
        for code, *_ in recipe:
            for column in encoder.inputs[code].expression.variables:
                users[column].add(term if plain else name)
    for curve in encoder.dependence.curves if encoder.dependence else ():
        for variable in curve.inputs.values():
            for column in variable.expression.variables:
                users[column].add(curve.code)
    return [
        name
        for name, recipe in zip(layout.names, layout.recipes, strict=True)
        if any(
            len(users[column]) > 1
            for code, *_ in recipe
            for column in encoder.inputs[code].expression.variables
        )
    ]
