"""Losses by observation, with their means and paired standard errors."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._core.options import check_choice
from bayesreg._data.design.rows import Rows
from bayesreg._fitting.predictor import Forecast, Predictor

LOSSES = {
    "squared": "mean squared error",
    "absolute": "mean absolute error",
    "zero-one": "misclassification rate",
    "deviance": "mean deviance",
}


def response_of(rows: Rows) -> Floats:
    """Return the response, with any offset still in it."""
    return rows.target if rows.y is None else rows.y


@dataclass(frozen=True, eq=False)
class Pointwise:
    """A value for each row, with its weight, its frequency and any group that it belongs to."""

    values: Floats
    weights: Floats
    counts: Floats
    groups: Ints | None = None

    @property
    def n(self) -> float:
        """The number of observations."""
        return float(self.counts.sum())

    @property
    def mean(self) -> float:
        """The weighted mean."""
        with np.errstate(invalid="ignore"):
            return float(np.average(self.values, weights=self.weights * self.counts))

    @property
    def se(self) -> float:
        """The standard error of the mean, if observations, or else groups, are independent."""
        if not np.isfinite(self.mean) or self.n < 2:
            return np.nan
        pull = self.weights * (self.values - self.mean) / (self.weights @ self.counts)
        if self.groups is None:
            return float(np.sqrt(self.counts @ pull**2))
        count, sums = len(np.unique(self.groups)), np.bincount(self.groups, pull * self.counts)
        return float(np.sqrt(sums @ sums * count / (count - 1))) if count > 1 else np.nan

    @classmethod
    def join(cls, parts: Iterable[Self]) -> Self:
        """Return the values of several blocks of rows."""
        arrays = zip(*((part.values, part.weights, part.counts) for part in parts), strict=True)
        values, weights, counts = map(np.concatenate, arrays)
        return cls(values, weights, counts)

    def minus(self, other: Self) -> Self:
        """Return the paired differences."""
        with np.errstate(invalid="ignore"):
            return replace(self, values=self.values - other.values)


@dataclass(frozen=True)
class LossFunction:
    """A loss, and whether rows count by their precision weights."""

    name: str
    weighted: bool = True

    @classmethod
    def choose(cls, name: str | None, result: Predictor, weighted: bool = True) -> Self:
        """Return the loss asked for, if it suits the result, or the usual one."""
        allowed = ("zero-one",) if result.classifies else ("squared", "absolute")
        if result.design.encoder.outcome.expression.censoring:
            if name not in (None, "deviance"):
                raise BayesregError(
                    "A censored row has no error to measure. Use the loss deviance."
                )
            name = "deviance"
        if name is None:
            return cls(allowed[0], weighted)
        name = check_choice("loss", "zero-one" if name == "0-1" else name, LOSSES)
        if name not in (*allowed, "deviance"):
            kind = "a classifier" if result.classifies else "a regression"
            raise BayesregError(
                f"The loss {name} does not suit {kind}. Use {', '.join(allowed)} or deviance."
            )
        return cls(name, weighted)

    def weights(self, rows: Rows) -> Floats:
        """Return each row's weight in the mean. A density already holds its row's precision."""
        return rows.precision if self.weighted and self.name != "deviance" else np.ones(len(rows))

    def over(self, values: Floats, rows: Rows) -> Pointwise:
        """Attach the rows' weights and frequencies to their losses."""
        return Pointwise(values, self.weights(rows), rows.counts)

    def each(self, predicted: Forecast, y: Floats) -> Floats:
        """Return each row's loss if its response is ``y``, from the prediction that suits it."""
        if self.name == "deviance":
            return -2 * predicted.log_density(y)
        if self.name == "zero-one":
            return (predicted.point != y).astype(float)
        if self.name == "absolute":
            return np.abs(y - (predicted.median() if predicted.median else predicted.point))
        return (y - predicted.point) ** 2

    def of(self, predicted: Forecast, rows: Rows) -> Pointwise:
        """Score predictions of some rows."""
        return self.over(self.each(predicted, response_of(rows)), rows)

    def on(self, fitted: Predictor, rows: Rows) -> Pointwise:
        """Predict some rows and score them."""
        return self.of(fitted.forecast(rows), rows)

    def mean_on(self, fitted: Predictor, blocks: Iterable[Rows]) -> float:
        """Return the mean loss on rows that come in blocks."""
        return Pointwise.join(self.on(fitted, rows) for rows in blocks).mean


DEVIANCE, SQUARED = LossFunction("deviance"), LossFunction("squared")


def confusion_counts(predicted: Forecast, rows: Rows, size: int) -> Floats:
    """Count observations by true class, in rows, and predicted class, in columns."""
    cells = (response_of(rows) * size + predicted.point).astype(np.intp)
    return np.bincount(cells, rows.counts, size**2).reshape(size, size)
