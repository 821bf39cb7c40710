"""Probabilities and true classes that come from outside, checked before they are used."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._classification.labels import positions_of, quoted
from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._data.formula.contrasts import Level, as_levels, locate

_SUM = 1e-4  # room for single precision and for probabilities printed to five places


def read_probabilities(
    given: Any, classes: Sequence[Any] | None
) -> tuple[pd.DataFrame, tuple[Level, ...]]:
    """Return a column for each class, and the classes. An incomplete row is all NaN."""
    try:
        p = np.array(given, dtype=float)
    except (TypeError, ValueError) as error:
        raise BayesregError("probabilities must be a table or an array of numbers.") from error
    if p.ndim not in (1, 2) or not p.size:
        raise BayesregError(f"probabilities needs a row for each case; its shape is {p.shape}.")
    if p.ndim == 1 or p.shape[1] == 1:
        _check_second(given, _labels(classes, 2))
        p = np.column_stack([1 - p, p])
    elif isinstance(given, pd.DataFrame) and not isinstance(given.columns, pd.RangeIndex):
        if classes is None:
            classes = list(given.columns)
        else:
            order = positions_of(given.columns, _labels(classes, p.shape[1]), "the columns")
            p = p[:, np.argsort(order)]
    labels = _labels(classes, p.shape[1])
    p[np.isnan(p).any(axis=1)] = np.nan
    wrong = np.any((p < 0) | (p > 1), axis=1) | (np.abs(p.sum(axis=1) - 1) > _SUM)
    for row in np.flatnonzero(wrong):
        raise BayesregError(
            "Each row of probabilities must lie between 0 and 1 and sum to 1, but the row at "
            f"position {row} is {p[row, :8].tolist()}. From scikit-learn, use predict_proba."
        )
    index = given.index if isinstance(given, pd.DataFrame | pd.Series) else None
    return pd.DataFrame(p, index), labels


def _check_second(column: Any, labels: tuple[Level, ...]) -> None:
    """Refuse a lone column named for the first class, which would be read the wrong way round."""
    name = getattr(column, "name", None)
    if isinstance(column, pd.DataFrame) and not isinstance(column.columns, pd.RangeIndex):
        name = column.columns[0]
    if name is not None and locate(as_levels([name]), labels)[0] == 0:
        raise BayesregError(
            f"One column is the probability of the second class, {labels[1]!r}, but this one is "
            f"named {labels[0]!r}. Give a column for each class, or list {labels[0]!r} second."
        )


def _check_order(values: Any, index: pd.Index, name: str) -> None:
    reordered = isinstance(values, pd.Series) and not values.index.equals(index)
    if reordered and values.index.isin(index).all():
        raise BayesregError(
            f"{name} has the same row labels as the probabilities, but in another order. Sort it "
            f"alike, or pass {name}.to_numpy() to pair the rows by position."
        )


def _labels(classes: Sequence[Any] | None, count: int) -> tuple[Level, ...]:
    if classes is None or not pd.api.types.is_list_like(classes, allow_sets=False):
        raise BayesregError(
            "Name the classes in the order of the columns, as in classes=model.classes_ or "
            "classes=['No', 'Yes']. One column is the probability of the second class."
        )
    labels = as_levels(list(classes))
    if len(labels) != count or len(set(labels)) != count or len(set(map(str, labels))) != count:
        raise BayesregError(
            f"The probabilities are of {count} classes, which need different labels; "
            f"got {quoted(labels)}."
        )
    return labels


def read_truth(truth: Any, index: pd.Index, classes: Sequence[Level]) -> Ints:
    """Return the position of each row's true class, or -1 where it is missing."""
    values = np.asarray(truth, dtype=object)
    if values.shape != (len(index),):
        raise BayesregError(
            f"truth needs one class for each of the {len(index):,} rows; its shape is "
            f"{values.shape}."
        )
    _check_order(truth, index, "truth")
    codes, labels = pd.factorize(values)
    return np.array([*(positions_of([v], classes, "truth")[0] for v in labels), -1])[codes]


def read_frequencies(frequencies: Any, index: pd.Index) -> Floats:
    """Return how many cases each row stands for."""
    count = len(index)
    counts = np.ones(count) if frequencies is None else np.asarray(frequencies)
    usable = counts.shape == (count,) and counts.dtype.kind in "iuf"
    if not usable or not np.all((counts >= 0) & (counts <= 1e12) & (counts == counts.round())):
        raise BayesregError(f"frequencies must be {count:,} whole numbers, one for each row.")
    _check_order(frequencies, index, "frequencies")
    return counts.astype(float)
