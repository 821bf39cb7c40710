"""The effects that one number cannot describe: curves and interactions, drawn and put in words."""

from collections.abc import Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from bayesreg import plots
from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import inner
from bayesreg._display.formats import evenly
from bayesreg._fitting.regression import Regression
from bayesreg._questions.answers import Answer, Sampling
from bayesreg._questions.questions import ask_means, ask_pairs, response_name
from bayesreg._questions.variables import Variables
from bayesreg._reporting.parts import Chart, Section, attempt, report_seed
from bayesreg._reporting.sizes import Predictor, Sizes, season, texts_of
from bayesreg.plots._style import WIDE, namer

_MOST_CURVES, _MOST_STRETCHES, _MOST_LEVELS = 4, 5, 3
_GRID, _DRAWS = 101, 1000
_FEW_VALUES = 12  # which may be the only possible ones
_CLEAR = 3  # sds of a rise or a fall, which is more than usual because its ends were chosen


def curves(result: Regression, sizes: Sizes) -> tuple[Section, list[str]]:
    """Return the figures and their findings, and the predictors whose curves turn."""
    charts, found, turning = list[Chart](), list[str](), list[str]()
    variables = Variables(inner(result).design)
    for each, by in _drawn(sizes) if variables.design.has_rows else ():
        if not isinstance(chart := response_chart(result, each.name, by), Chart):
            continue
        charts.append(chart)
        if each.curve > 0.5 and (words := _shapes(result, each.name, by)):
            found.append(words)
            if not (season(variables, each.name) and each.tangled):  # a trend has its own effect
                turning.append(each.name)
    if len(charts) == 1:
        charts[0].figure.set_figwidth(WIDE)
    leads = bool(found or variables.curves) or len(sizes.predictors) == 1
    return Section("The shape of the response", charts, findings=found, leads=leads), turning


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
    return attempt(
        f"The response along {namer(design)(name)}",
        partial(plots.response, result, name, by=by, seed=report_seed.get()),
        result.posterior.accuracy,
        caption,
    )


def _shapes(result: Regression, name: str, by: str | None) -> str:
    """Describe a curve that turns, for each of a few levels of its partner."""
    variables = Variables(inner(result).design)
    named, levels = namer(variables.design), variables.levels.get(by or "", ())
    places: dict[str, Mapping[str, Any]] = {"As": {}}
    if by and 0 < len(levels) <= _MOST_LEVELS:
        places = {f"Where {named(by)} is {level}, as": {by: level} for level in levels}
    try:
        shapes = {start: _shape(result, variables, name, at) for start, at in places.items()}
    except BayesregError:  # an expression may be undefined between the observed values
        return ""
    if not any(turns for _, turns in shapes.values()):
        return ""
    response = named(response_name(variables))
    each = (
        f"{start} {named(name)} goes {shape.format(response)}"
        for start, (shape, _) in shapes.items()
    )
    return " ".join(each)


def _shape(
    result: Regression, variables: Variables, name: str, at: Mapping[str, Any]
) -> tuple[str, bool]:
    """Put a curve in words, with {} for the response, and say whether it rises and falls."""
    analysis, seen = inner(result), variables.observed(name)
    grid, period = np.unique(seen), season(variables, name)
    if period:
        grid = grid[grid > grid[-1] - 0.999 * period]
    if len(grid) > _FEW_VALUES:
        decimals = 2 - int(np.floor(np.log10(np.ptp(grid) * 3)))
        between = np.linspace(grid[0], grid[-1], _GRID).round(decimals)
        grid = np.unique(between.clip(grid[0], grid[-1]))

    levels = iter([f"{100 * result.level:g}% interval "])  # said once

    def means(places: Any) -> Any:
        return ask_means(variables, name, None, {**at, name: grid[places]})

    def change(start: int, end: int) -> str:
        pair = [start, end] if curve[start] > curve[end] else [end, start]
        question = ask_pairs(means(pair), variables)
        row = Answer(analysis, question, Sampling(None, report_seed.get())).summary().iloc[0]
        estimate, lower, upper = evenly(row["mean"], row["lower"], row["upper"])
        return f"{estimate} ({next(levels, '')}{lower} to {upper})"

    draws = Answer(analysis, means(slice(None)), Sampling(_DRAWS, report_seed.get())).sample
    curve, stretches = draws.mean(axis=0), _stretches(draws)
    text = texts_of(variables, name, grid)
    steps = []
    in_steps = not period and len(stretches) <= _MOST_STRETCHES
    for start, end, sign in stretches if in_steps else ():
        how = (
            f"{'rises' if sign > 0 else 'falls'} by {change(start, end)}"
            if sign
            else "changes little"
        )
        steps.append(f"{how} until {text[end]}" if end < len(grid) - 1 else how)
    words = ", then ".join(steps)
    if not in_steps:
        low, high = int(curve.argmin()), int(curve.argmax())
        words = (
            f"{'completes a cycle' if period else 'rises and falls repeatedly'}. It is lowest at "
            f"{text[low]}, and higher by {change(low, high)} at {text[high]}"
        )
    turns = bool(period) or {-1, 1} <= {sign for *_, sign in stretches}
    return f"from {text[0]} to {text[-1]}, {{}} {words}.", turns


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
