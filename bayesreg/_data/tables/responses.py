"""What a family asks of the response."""

import numpy as np

from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.errors import BayesregError
from bayesreg._core.families import Family
from bayesreg._data.tables.columns import Columns
from bayesreg._data.tables.roles import numbers
from bayesreg._data.tables.schema import Schema
from bayesreg._data.tables.variables import Variable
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
    if levels is None or schema.labels or (binomial and outcome.expression.trials is None):
        return
    advice = "To predict a class, use classify."
    if len(levels) == 2 and outcome.expression.trials is None:
        advice = f"For odds ratios, use the family binomial. {advice}"
    raise BayesregError(
        f"The response {name} is not numeric: its values are {listing(levels)}. {advice}"
    )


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
