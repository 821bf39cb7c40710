"""The effects that one number cannot describe: curves and interactions, drawn and put in words."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bayesreg import plots
from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import inner
from bayesreg._data.formula.structure import GroupTerm
from bayesreg._display.formats import evenly
from bayesreg._fitting.regression import Regression
from bayesreg._questions.answers import Answer, Sampling
from bayesreg._questions.questions import Question, ask_means, ask_pairs, response_name
from bayesreg._questions.variables import OFFSET, Variables
from bayesreg._reporting.parts import Chart, Section, attempt, report_seed
from bayesreg._reporting.sizes import Predictor, Sizes, Turns, season, texts_of
from bayesreg.plots._style import WIDE, namer

_MOST_CURVES, _MOST_STRETCHES, _MOST_LEVELS = 4, 5, 3
_GRID, _DRAWS = 101, 1000
_FEW_VALUES = 12  # which may be the only possible ones
_CLEAR = 3  # sds of a rise or a fall, which is more than usual because its ends were chosen


class _Shape(NamedTuple):
    sentence: Callable[[], str]  # its numbers take time, and most curves need none
    turns: bool
    stretches: list[Floats]


def curves(result: Regression, sizes: Sizes) -> tuple[Section, list[str]]:
    """Return the figures and their findings, and the predictors whose curves turn."""
    charts, found, turning = list[Chart](), list[str](), list[str]()
    variables = Variables(inner(result).design)
    for each, by in _drawn(sizes) if variables.design.has_rows else ():
        if not isinstance(chart := response_chart(result, each.name, by), Chart):
            continue
        charts.append(chart)
        shapes = _shapes(result, each.name, by) if each.curve > 0.5 else []
        if any(shape.turns for shape in shapes):
            found += [shape.sentence() for shape in shapes]
            if not (season(variables, each.name) and each.tangled):  # a trend has its own effect
                turning.append(each.name)
    if len(charts) == 1:
        charts[0].figure.set_figwidth(WIDE)
    leads = bool(charts and (found or variables.curves or len(sizes.predictors) == 1))
    return Section("The shape of the response", charts, findings=found, leads=leads), turning


def turns_of(result: Regression, sizes: Sizes) -> Turns:
    """Return where the curves turn, without drawing them."""
    bent = (each for each in sizes.predictors.values() if each.curve > 0.5)
    shapes = {each.name: _shapes(result, each.name, None) for each in bent}
    return {name: own[0].stretches for name, own in shapes.items() if own and own[0].turns}


def _drawn(sizes: Sizes) -> list[tuple[Predictor, str | None]]:
    """Return the predictors that probably have a curve or an interaction, each with its partner."""
    found, numeric = {}, set(sizes.frame["predictor"][sizes.frame["step"].notna()])
    given = [sizes.predictors[name] for name in sizes.frame["predictor"].unique()]

    def rank(each: Predictor) -> tuple[bool, float, float]:
        chance = max([each.curve, *each.partners.values()])
        return each.name not in numeric, -round(chance, 9), -round(each.curve, 9)

    for each in sorted(given, key=rank):
        by = next((name for name, chance in each.partners.items() if chance > 0.5), None)
        if frozenset([each.name, by]) in found:
            by = None
        if by or each.curve > 0.5 or set(sizes.predictors) == {each.name} <= numeric:
            found[frozenset([each.name, by])] = each, by
    return list(found.values())[:_MOST_CURVES]


def response_chart(result: Regression, name: str, by: str | None) -> Chart | str:
    """Draw the mean response along one predictor, for some values of another."""
    design = inner(result).design
    caption = f"The mean response, with its {100 * result.level:g}% interval."
    if set(design.encoder.variables) - {name, by}:
        caption += (
            " Any other numeric predictor is at its mean, and the levels of any other factor "
            "count equally."
        )
    if conditions := _conditions(Variables(design)):
        caption += f" It is the mean{conditions}."
    return attempt(
        f"The response along {namer(design)(name)}",
        partial(plots.response, result, name, by=by, seed=report_seed.get()),
        result.posterior.accuracy,
        caption,
    )


def _conditions(variables: Variables) -> str:
    """Say at what exposure, and in which group, `ask_means` takes the response."""
    design, found = variables.design, ""
    offset = design.encoder.offset
    if offset and set(design.encoder.variables).isdisjoint(variables.read_by([OFFSET])):
        value = np.average(np.asarray(design.rows.offset), weights=variables.counts)
        root = variables.inputs[OFFSET].expression.root
        if root.kind == "numpy" and root.value == "log" and root.arguments[0].kind == "column":
            offset, value = root.arguments[0].value, np.exp(value)
        found = f" at {namer(design)(offset)} = {float(f'{value:.3g}'):,g}"
    if any(isinstance(part, GroupTerm) for part in design.encoder.schema.model.structure.parts):
        found += " in a typical group"
    return found


def _shapes(result: Regression, name: str, by: str | None) -> list[_Shape]:
    """Describe a curve, for each of a few levels of its partner."""
    variables = Variables(inner(result).design)
    levels = variables.levels.get(by or "", ())
    places = [{by: level} for level in levels] if by and 0 < len(levels) <= _MOST_LEVELS else [{}]
    try:
        return [_shape(result, variables, name, at) for at in places]
    except BayesregError:  # an expression may be undefined between the observed values
        return []


def _grid(seen: Floats, period: float, is_date: bool) -> Floats:
    """Return round values over a variable's range, or over its last cycle."""
    grid = np.unique(seen[seen > seen.max() - 0.999 * period] if period else seen)
    if len(grid) <= _FEW_VALUES:
        return grid
    decimals = 2 - int(np.floor(np.log10(3 * np.ptp(grid))))  # which leaves 30 to 300 values
    between = np.linspace(grid[0], grid[-1], _GRID).round(decimals)
    ends = grid[[0, -1]]
    if not is_date:  # the ends keep one more digit, and stay within the data
        scale = 10.0 ** (decimals + 1)
        low, high = (ends * scale).round(6)
        ends = (np.array([np.ceil(low), np.floor(high)]) / scale).round(decimals + 1)
    return np.unique(between.clip(*ends))


def _shape(result: Regression, variables: Variables, name: str, at: Mapping[str, Any]) -> _Shape:
    analysis, named, period = inner(result), namer(variables.design), season(variables, name)
    is_date = variables.design.encoder.schema.kinds.get(name) == "date"
    grid, seed = _grid(variables.observed(name), period, is_date), report_seed.get()
    level = iter([f"{100 * result.level:g}% interval "])  # which is said once

    def means(places: Any) -> Question:
        return ask_means(variables, name, None, {**at, name: grid[places]})

    def gap(*pair: int) -> str:
        question = ask_pairs(means(sorted(pair, key=lambda place: -curve[place])), variables)
        row = Answer(analysis, question, Sampling(None, seed)).summary().iloc[0]
        estimate, lower, upper = evenly(row["mean"], row["lower"], row["upper"])
        return f"{estimate} ({next(level, '')}{lower} to {upper})"

    def step(start: int, end: int, sign: int) -> str:
        how = (
            f"{'rises' if sign > 0 else 'falls'} by {gap(start, end)}" if sign else "changes little"
        )
        return f"{how} until {text[end]}" if end < len(grid) - 1 else how

    draws = Answer(analysis, means(slice(None)), Sampling(_DRAWS, seed)).sample
    curve, stretches, text = draws.mean(axis=0), _stretches(draws), texts_of(variables, name, grid)
    turns = bool(period) or {-1, 1} <= {sign for *_, sign in stretches}
    low, high = int(curve.argmin()), int(curve.argmax())
    in_steps = not period and len(stretches) <= _MOST_STRETCHES

    def sentence() -> str:
        if in_steps:
            words = ", then ".join(step(*each) for each in stretches)
        else:
            words = "completes a cycle" if period else "turns repeatedly"
            words += (
                f". It is lowest at {text[low]}, and higher by {gap(low, high)} at {text[high]}"
            )
        start = "".join(f"Where {named(by)} is {value}, as" for by, value in at.items()) or "As"
        response = named(response_name(variables)) + _conditions(variables)
        return f"{start} {named(name)} goes from {text[0]} to {text[-1]}, {response} {words}."

    pairs = [[start, end] for start, end, sign in stretches if sign] if in_steps else [[low, high]]
    return _Shape(sentence, turns, [grid[pair] for pair in pairs])


def _stretches(draws: Floats) -> list[tuple[int, int, int]]:
    """Cut (s, points) draws of a curve at its turns. Each sign is 0 if the change is unclear."""
    curve = draws.mean(axis=0)
    ends = [0, *(np.flatnonzero(np.diff(np.diff(curve) > 0)) + 1).tolist(), len(curve) - 1]

    def sign(start: int, end: int) -> int:
        change = draws[:, end] - draws[:, start]
        return int(np.sign(change.mean())) if abs(change.mean()) > _CLEAR * change.std() else 0

    # Removing both ends of the smallest unclear wiggle joins the stretches on either side.
    while wiggles := [pair for pair in pairwise(ends[1:-1]) if not sign(*pair)]:
        smallest = min(wiggles, key=lambda pair: abs(curve[pair[1]] - curve[pair[0]]))
        ends = [end for end in ends if end not in smallest]
    return [(start, end, sign(start, end)) for start, end in pairwise(ends)]
