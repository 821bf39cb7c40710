"""Values that users give by class: class priors and loss matrices."""

import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._data.formula.contrasts import Level, as_levels, locate
from bayesreg._data.readers.source import Source
from bayesreg._data.tables.loading import with_options
from bayesreg._display.wording import listing

type ClassPriors = Mapping[Any, float] | pd.Series | str
type Loss = Mapping[Any, Mapping[Any, float]] | pd.DataFrame | str | os.PathLike[str] | Source

_LOSS_FORM = "{true class: {decision: loss}}"
_LARGEST_LOSS = 1e100


def quoted(classes: Iterable[Level]) -> str:
    """Return the classes as they would be typed, for a message."""
    return listing(map(repr, classes), 12)


def positions_of(labels: Iterable[Any], classes: Sequence[Level], what: str) -> list[int]:
    """Return the class of each label, if they are distinct classes."""
    given = as_levels(list(labels))
    found = locate(given, classes)
    if unknown := [label for label, j in zip(given, found, strict=True) if j < 0]:
        raise BayesregError(
            f"Unknown class in {what}: {quoted(unknown)}. The classes are {quoted(classes)}."
        )
    if len(set(found)) < len(found):
        raise BayesregError(f"A class appears twice in {what}: {quoted(given)}.")
    return found


def read_class_priors(given: ClassPriors, classes: Sequence[Level]) -> Floats:
    """Return the prior probability of each class."""
    if isinstance(given, str) and given == "equal":
        return np.full(len(classes), 1 / len(classes))
    if not isinstance(given, Mapping | pd.Series):
        raise BayesregError(
            f'class_priors is "equal", or a dict with a probability for each of {quoted(classes)}.'
        )
    priors = np.full(len(classes), np.nan)
    values = [_number(value, "class_priors") for _, value in given.items()]
    priors[positions_of(given.keys(), classes, "class_priors")] = values
    if missing := [label for label, p in zip(classes, priors, strict=True) if np.isnan(p)]:
        raise BayesregError(f"class_priors has no probability for {quoted(missing)}.")
    if priors.min() <= 0 or abs(priors.sum() - 1) > 1e-6:
        raise BayesregError(
            f"class_priors must be positive and sum to 1; got {listing(values)}, which sum to "
            f"{priors.sum():.7g}."
        )
    return priors / priors.sum()


def read_loss(loss: Loss | None, classes: Sequence[Level]) -> Floats:
    """Return the loss by true class (rows) and decision. A right decision costs 0 unless given."""
    if loss is None:
        return 1 - np.eye(len(classes))
    if isinstance(loss, str | os.PathLike | Source):
        table = with_options(loss).read()
        loss = table.set_index(table.columns[0])
    if isinstance(loss, pd.DataFrame):
        turned = loss.index.name == "decision" or loss.columns.name == "truth"
        rows = list((loss.T if turned else loss).iterrows())
    elif isinstance(loss, Mapping) and all(hasattr(row, "items") for row in loss.values()):
        rows = list(loss.items())
    else:
        raise BayesregError(
            f"The loss matrix needs labels, so that it cannot be read the wrong way round. Give "
            f"{_LOSS_FORM}, or a table with a row for each true class and a column for each "
            f"decision. The classes are {quoted(classes)}."
        )
    matrix = np.where(np.eye(len(classes), dtype=bool), 0.0, np.nan)
    truths = positions_of([label for label, _ in rows], classes, "the loss matrix")
    for i, (_, row) in zip(truths, rows, strict=True):
        values = [_number(value, "the loss matrix") for _, value in row.items()]
        matrix[i, positions_of(row.keys(), classes, "the loss matrix")] = values
    for i, j in np.argwhere(np.isnan(matrix)):
        raise BayesregError(
            f"The loss matrix has no loss for deciding {classes[j]!r} when the true class is "
            f"{classes[i]!r}. Its form is {_LOSS_FORM}."
        )
    return matrix


def _number(value: Any, what: str) -> float:
    """Return a number. NaN stands for a value that was left out."""
    if not isinstance(value, numbers.Real) or abs(float(value)) > _LARGEST_LOSS:
        raise BayesregError(f"The values in {what} must be finite numbers; got {value!r}.")
    return float(value)
