"""What a family asks of the response."""

from dataclasses import replace

import numpy as np

from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.errors import BayesregError
from bayesreg._core.families import Family
from bayesreg._core.likelihoods.ordinal import MOST_CATEGORIES, Ordinal
from bayesreg._data.tables.columns import Columns
from bayesreg._data.tables.roles import numbers
from bayesreg._data.tables.schema import Schema, no_order
from bayesreg._data.tables.variables import Variable, values_of
from bayesreg._display.wording import listing

_PROPORTIONS = "For counts or proportions, write the response as cbind(successes, failures)"


def check_outcome(schema: Schema, outcome: Variable) -> None:
    """Refuse a kind of response that the analysis cannot take."""
    name, family, levels = outcome.expression.label, schema.family, outcome.levels
    binomial = family is not None and family.bounded
    if outcome.fields is not None:
        raise BayesregError(f"The response {name} must be a single column.")
    if outcome.expression.trials is not None and not binomial:
        raise BayesregError(
            f"The response {name} counts successes and failures, so it needs the family binomial."
        )
    takes_labels = schema.classifies or binomial or isinstance(family, Ordinal)
    if levels is None or (takes_labels and not outcome.expression.beside):
        return
    advice = "To predict a class, use classify."
    if len(levels) == 2 and outcome.expression.trials is None:
        advice = f"For odds ratios, use the family binomial. {advice}"
    elif not outcome.expression.beside:
        advice = f"If they have an order, use the family ordinal. {advice}"
    raise BayesregError(
        f"The response {name} is not numeric: its values are {listing(levels)}. {advice}"
    )


def ordered(outcome: Variable, columns: Columns, schema: Schema) -> Variable:
    """Return an ordinal response with its categories in order, or refuse one that has none."""
    expression, levels = outcome.expression, outcome.levels
    if outcome.fields is not None:
        return outcome
    values = values_of(expression, columns, schema.functions)
    if levels is None:
        levels = tuple(int(v) if v == int(v) else v for v in np.unique(values).tolist())
    given = getattr(values, "ordered", False) or getattr(expression.contrast, "levels", None)
    if isinstance(levels[0], str) and not given:
        raise no_order(expression, levels)
    if not 2 <= len(levels) <= MOST_CATEGORIES:
        advice = "For so many, use the family gaussian or student, or merge some."
        raise BayesregError(
            f"An ordinal response has from 2 to {MOST_CATEGORIES} categories, but "
            f"{expression.label} has {len(levels):,}. {advice if levels[1:] else ''}".strip()
        )
    return replace(outcome, levels=levels)


def with_categories(schema: Schema, outcome: Variable) -> Schema:
    """Return the schema, with an ordinal family that knows the response's categories."""
    if isinstance(schema.family, Ordinal) and schema.family.categories != outcome.levels:
        return replace(schema, family=Ordinal(outcome.levels or ()))
    return schema


def censoring_of(schema: Schema, columns: Columns) -> Floats | None:
    """Return -1 for each row that is censored on the left, 1 on the right, and otherwise 0."""
    if not (conditions := schema.model.response.censoring):
        return None
    holds = dict.fromkeys(["left", "right"], np.zeros(len(columns)))
    for side, condition in conditions.items():
        found = holds[side] = numbers(condition, columns, schema.functions)
        wanted = f"{side}= must be true or false. Write a comparison, such as {side}=status == 1"
        _require(np.isin(found, [0, 1]), columns, f"{condition.label} is {{:g}}", found, wanted)
    if (both := holds["left"] * holds["right"]).any():
        raise BayesregError(
            f"The response is censored on both sides in {columns.row(int(both.argmax()))}. "
            "Correct the conditions, so that at most one of them holds in a row."
        )
    return holds["right"] - holds["left"]


def trials_of(schema: Schema, columns: Columns) -> Floats | None:
    """Return the number of trials in each row, if the response has them and the rows give them."""
    trials = schema.model.response.trials
    if trials is None or not columns.values.keys() >= set(trials.variables):
        return None
    assert schema.family is not None
    found = numbers(trials, columns, schema.functions)
    wanted = f"the number of trials must be {schema.family.wanted}"
    _require(schema.family.admits(found), columns, f"{trials.label} is {{:g}}", found, wanted)
    return found


def check_response(
    family: Family, outcome: Variable, columns: Columns, y: Floats, trials: Floats | None
) -> None:
    """Refuse the first value that the family cannot give."""
    name, levels = outcome.expression.label, outcome.levels
    said = f"The response {name} is {{:g}}"
    if levels is not None and len(levels) > 2:
        rarest = np.argmin(np.where(counts := np.bincount(y.astype(int)), counts, np.inf))
        raise BayesregError(
            f"A binomial response has two labels, but {name} has {len(levels)}: "
            f"{listing(map(repr, levels))}. The rarest is {levels[rarest]!r}, first in "
            f"{columns.row(int(np.argmax(y == rarest)))}. Correct it, write a comparison such as "
            f"I({outcome.expression.variables[0]} == {levels[0]!r}), or use classify."
        )
    if trials is not None:
        said = said.replace("is {:g}", "has {:g} successes")
        wanted = "successes and failures must be whole numbers, and not negative"
        _require(family.admits(y) & (y <= trials), columns, said, y, wanted)
    elif family.bounded:
        wanted = (
            f"a binomial response must be 0 or 1. {_PROPORTIONS}. For two other codes, write "
            f"C({outcome.expression.code})"
        )
        _require((y == 0) | (y == 1), columns, said, y, wanted)
    else:
        wanted = f"a {family.title} response must be {family.wanted}"
        if family.discrete and y.min() >= 0:
            wanted += ". For a rate, give the count, with + offset(log(exposure)) in the formula"
        _require(family.admits(y), columns, said, y, wanted)


def _require(valid: Bools, columns: Columns, said: str, values: Floats, wanted: str) -> None:
    if not valid.all():
        position = int(np.argmin(valid))
        found = said.replace("{:g}", f"{values[position]:.15g}")
        raise BayesregError(f"{found} in {columns.row(position)}, but {wanted}.")
