"""Which values of a variable an effect compares."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bayesreg._core.arrays import Floats
from bayesreg._questions.nesting import Nesting
from bayesreg._questions.variables import Points, as_text


class Comparisons(NamedTuple):
    """r differences, each a combination of the mean responses at m settings.

    Attributes
    ----------
    labels : list of (start, end, place)
        The two values as text. ``place`` is empty, or such as " in north" if a nested factor's
        levels need it.
    settings : Points
        They set the variable, and the factors that nesting makes move with it.
    weights : (r, m) array
    """

    labels: list[tuple[str, str, str]]
    settings: Points
    weights: Floats


def compare_values(
    nesting: Nesting,
    name: str,
    held: Mapping[str, float],
    moved: Sequence[str],
    values: Floats | None = None,
) -> Comparisons:
    """Compare some ``values`` with the first, or else a factor's levels with its baseline.

    A nested factor's levels are compared only within one setting of its parents. ``held`` has the
    other variables that are set. The factors in ``moved`` take the levels that fit each setting,
    in proportion to their rows. A comparison of settings that do not exist is left out.
    """
    variables = nesting.variables
    held = {other: value for other, value in held.items() if other != name}
    baseline = variables.baseline(name) if values is None else values[0]
    qualifiers = [parent for parent in nesting.qualifiers(name) if parent not in held]
    labels, settings, pairs = [], list[dict[str, float]](), []
    for parents, own in nesting.siblings(name) if values is None else [({}, values)]:
        if any(held.get(parent, level) != level for parent, level in parents.items()):
            continue
        start = int(np.argmax(own == baseline))  # the first, where the baseline is not among them
        texts = [as_text(value) for value in variables.shown(name, own)]
        within = [as_text(*variables.shown(n, np.array([parents[n]]))) for n in qualifiers]
        place = f" in {', '.join(within)}" if within else ""
        for end in (end for end in range(len(own)) if end != start):
            labels.append((texts[start], texts[end], place))
            pairs.append((len(settings) + start, len(settings) + end))
        settings += [held | parents | {name: value} for value in own]
    if not pairs:
        return Comparisons([], {}, np.zeros((0, 0)))
    points: Points = {n: np.array([setting[n] for setting in settings]) for n in settings[0]}
    points, averages = nesting.complete(points, moved, by_rows=True)
    starts, ends = np.transpose(pairs)
    exists = averages.sum(axis=1) > 0
    possible = exists[starts] & exists[ends]
    weights = (averages[ends[possible]] - averages[starts[possible]]).toarray()
    return Comparisons([labels[j] for j in np.flatnonzero(possible)], points, weights)
