"""What a reader must know to read a coefficient: its baseline, and whether it stands alone."""

from collections import defaultdict

import numpy as np

from bayesreg._data.encoder import Encoder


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
    """Return the coefficients of a variable that also has a power, a basis or an interaction.

    None of these is the variable's effect on its own.
    """
    layout, users = encoder.layout, defaultdict(set)
    for name, recipe, term in zip(layout.names, layout.recipes, layout.owner, strict=True):
        # The columns of a lone factor are separate comparisons, and count as one use.
        plain = all(encoder.inputs[code].fields is None for code, *_ in recipe)
        for code, *_ in recipe:
            for column in encoder.inputs[code].expression.variables:
                users[column].add(term if plain else name)
    return [
        name
        for name, recipe in zip(layout.names, layout.recipes, strict=True)
        if any(
            len(users[column]) > 1
            for code, *_ in recipe
            for column in encoder.inputs[code].expression.variables
        )
    ]
