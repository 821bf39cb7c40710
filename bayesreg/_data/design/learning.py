"""What an encoder learns from the training rows: levels, transforms and groups."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from bayesreg._core.errors import BayesregError
from bayesreg._core.likelihoods.ordinal import Ordinal
from bayesreg._data import limits
from bayesreg._data.design.encoder import Encoder
from bayesreg._data.design.term_learning import learn_dependence
from bayesreg._data.formula.expressions import Expression
from bayesreg._data.tables.columns import Columns
from bayesreg._data.tables.responses import (
    ordered,
)
from bayesreg._data.tables.schema import Schema, check_identifier
from bayesreg._data.tables.variables import Variable
from bayesreg._display.wording import listing

FIXED_TRANSFORMS = (
    "Use fixed numbers instead, as in I(x - 50), poly(x, 2, raw=True) or "
    "bs(x, knots=[2, 5], lower_bound=0, upper_bound=10)."
)


def learn_encoder(
    schema: Schema, rows_for: Callable[[Expression], Columns], n_rows: int
) -> Encoder:
    """Learn each expression from the training rows that ``rows_for`` gives for it."""

    def learn(expression: Expression, classes: bool = False) -> Variable:
        columns = _observations(schema, expression, rows_for(expression))
        if expression.is_column and expression.label in schema.text_columns and not classes:
            distinct = len(np.unique(columns.values[expression.label].codes))
            check_identifier(schema, expression, distinct, n_rows)
        return Variable.learn(expression, columns, schema.functions, classes=classes)

    outcome = learn(schema.model.response, schema.classifies)
    if isinstance(schema.family, Ordinal):
        outcome = ordered(outcome, rows_for(outcome.expression), schema)
    return Encoder(schema, outcome, {c: learn(e) for c, e in schema.model.expressions.items()})


def with_groups(encoder: Encoder, columns: Columns) -> Encoder:
    """Return the encoder with the groups, smooths and series of some training rows."""
    if not encoder.schema.model.structure:
        return encoder
    return encoder.scoped(dependence=learn_dependence(encoder.schema, columns))


def relearned(encoder: Encoder, columns: Columns) -> Encoder:
    """Return the same columns, with transforms learned from other rows and levels kept."""
    if not encoder.learned:
        return with_groups(encoder, columns)

    def again(variable: Variable) -> Variable:
        expression = variable.expression
        if expression.label not in encoder.learned:
            return variable
        rows = _observations(encoder.schema, expression, columns)
        return replace(variable, states=Variable.learn(expression, rows, encoder.functions).states)

    inputs = {code: again(variable) for code, variable in encoder.inputs.items()}
    return with_groups(
        Encoder(encoder.schema, again(encoder.outcome), inputs, encoder.scope), columns
    )


def _observations(schema: Schema, expression: Expression, columns: Columns) -> Columns:
    """Repeat rows by their frequencies, so that a mean or a knot is that of the observations."""
    if not expression.learns or schema.roles.frequencies is None:
        return columns
    frequencies = columns.values[schema.roles.frequencies]
    check_learnable([expression], int(frequencies.sum()))
    positions = np.repeat(np.arange(len(columns)), frequencies.astype(np.intp))
    return columns.select(expression.variables).take(positions)


def check_learnable(expressions: Sequence[Expression], observations: int) -> None:
    """Refuse transforms that would have to gather too many observations."""
    width = sum(len(e.variables) + e.width for e in expressions)
    if observations * width > limits.LEARNING_VALUES:
        raise BayesregError(
            f"{listing(e.label for e in expressions)} must learn from all observations at once, "
            f"and {limits.LEARNING_VALUES // width:,} is the limit for that. {FIXED_TRANSFORMS}"
        )
