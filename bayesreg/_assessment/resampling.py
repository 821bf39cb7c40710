"""Errors found by refitting: cross-validation and the bootstrap."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesreg._assessment.losses import LossFunction, Pointwise, confusion_counts, response_of
from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._core.progress import progress
from bayesreg._data.design.design import Design
from bayesreg._data.design.rows import Rows
from bayesreg._display.cautions import Caution, coded
from bayesreg._fitting.folds import Folds
from bayesreg._fitting.observations import held_out, one_row_each
from bayesreg._fitting.predictor import Forecast, Predictor

ON_ROWS = Accuracy("exact", "computed on the rows")
CV = ("cv_error", "cv_error_se")
BOOTSTRAP = ("bootstrap_optimism", "bootstrap_error", "bootstrap_632")
_NEW_TIMES = (
    " These folds follow time. If the earlier rows cannot predict the later ones, as when each "
    "time has its own effect, use folds='shuffled'."
)
_RESPONSES = 256  # the no-information error pairs each prediction with at most this many


class ErrorTable(NamedTuple):
    """Some models' errors, a row for each, and the division of the rows that gave them."""

    design: Design
    table: pd.DataFrame
    folds: str
    notes: Sequence[str]
    cautions: Sequence[Caution]


class HeldOut:
    """Losses gathered fold by fold. An observation held out more than once gets its mean loss."""

    def __init__(self, folds: Folds, loss: LossFunction) -> None:
        self.folds, self.loss = folds, loss
        self.totals, self.times = np.zeros((2, folds.design.summary.n))
        self.by_fold: list[float] = []

    def add(self, predicted: Forecast, rows: Rows) -> None:
        """Score the next fold."""
        scored, (_, test) = self.loss.of(predicted, rows), self.folds.pairs[len(self.by_fold)]
        np.add.at(self.totals, test, scored.values)
        np.add.at(self.times, test, 1)
        self.by_fold.append(scored.mean)

    @property
    def losses(self) -> Pointwise:
        """The losses of the observations that were held out."""
        seen = self.times > 0
        groups = self.folds.groups if self.folds.clusters is None else self.folds.clusters
        return Pointwise(
            self.totals[seen] / self.times[seen],
            self.loss.weights(self.folds.design.rows)[seen],
            np.ones(seen.sum()),
            None if groups is None else groups[seen],
        )

    @property
    def error(self) -> dict[str, float]:
        """Their mean and its standard error."""
        return dict(zip(CV, (self.losses.mean, self.losses.se), strict=True))


def accuracy_of(folds: str) -> Accuracy:
    """Return the accuracy of an error from the folds that are described."""
    return Accuracy("sampled", f"refitted in {folds}")


def in_each_fold[T](folds: Folds, fit: Callable[[Design], T]) -> Iterator[tuple[T, Rows]]:
    """Yield what ``fit`` makes of each fold's training rows, with the held-out rows."""
    parts = iter(folds)
    with progress("Cross-validating", len(folds.pairs), instead="Use fewer folds.") as advance:
        for number in range(len(folds.pairs)):
            try:
                trained, rows = next(parts)
                fitted = fit(trained)
            except BayesregError as error:
                advice = _NEW_TIMES if folds.in_time else ""
                raise BayesregError(
                    f"Fold {number + 1} of {len(folds.pairs)} cannot be fitted. {error}{advice}"
                ) from error
            yield fitted, rows
            advance(1)


def refitted(result: Predictor, folds: Folds) -> Iterator[tuple[Predictor, Rows]]:
    """Yield a result refitted in each fold, with the held-out rows."""
    own = replace(folds, design=one_row_each(result.design))
    return in_each_fold(own, result.refit)


def cross_validate(
    result: Predictor, folds: Folds, losses: Sequence[LossFunction]
) -> tuple[list[HeldOut], Floats]:
    """Return the held-out losses of each kind, and a classifier's confusion counts."""
    found = [HeldOut(folds, loss) for loss in losses]
    size = len(result.design.encoder.classes or ())
    confusion = np.zeros((size, size))
    for fitted, rows in refitted(result, folds):
        predicted = fitted.forecast(rows)
        for each in found:
            each.add(predicted, rows)
        if size:
            confusion += confusion_counts(predicted, rows, size)
    return found, confusion


def bootstrap(
    result: Predictor, loss: LossFunction, resamples: int, groups: Ints | None, seed: int
) -> tuple[list[float], Accuracy, list[Caution]]:
    """Refit to observations, or whole groups, drawn with replacement, for `BOOTSTRAP`."""
    if result.design.encoder.links_rows:
        raise BayesregError("Resampling would repeat the groups and times of the model. Use folds.")
    design = one_row_each(result.design)
    rows, everyone = design.rows, np.arange(design.summary.n)
    units = everyone if groups is None else groups
    count, weights = int(units.max()) + 1, loss.weights(rows)
    rng, gaps, reason = np.random.default_rng(seed), [], ""
    totals, times = np.zeros((2, len(rows)))
    with progress("Bootstrapping", resamples, instead="Use fewer resamples.") as advance:
        for _ in range(resamples):
            drawn = np.bincount(rng.integers(count, size=count), minlength=count)[units]
            advance(1)
            try:
                trained = design.rebuilt(np.repeat(everyone, drawn))
                encoded = held_out(design, trained, everyone)
                scored = loss.on(result.refit(trained), encoded)
            except BayesregError as error:
                reason = str(error)
                continue
            out = drawn == 0
            gaps.append(
                scored.mean - np.average(scored.values[~out], weights=(weights * drawn)[~out])
            )
            totals[out] += scored.values[out]
            times += out
    seen, failures = times > 0, resamples - len(gaps)
    if len(gaps) < max(2, resamples / 2) or not seen.any():
        failed = f"{failures:,} of the {resamples:,} resamples cannot be fitted."
        raise BayesregError(f"{failed} {reason}" if reason else "No resample left a row out.")
    fitted = result.forecast(rows)
    train, optimism = loss.of(fitted, rows).mean, float(np.mean(gaps))
    left_out = float(np.average(totals[seen] / times[seen], weights=weights[seen]))
    with np.errstate(invalid="ignore"):
        mcse = float(np.std(gaps, ddof=1) / np.sqrt(len(gaps)))
    plus = plus_632(train, left_out, no_information(fitted, rows, loss))
    way = Accuracy("sampled", f"{resamples:,} resamples; in the optimism", mcse)
    skipped = (
        f"The bootstrap skipped {failures:,} of {resamples:,} resamples that cannot be fitted, so "
        f"it is optimistic. {reason}"
    )
    return (
        [optimism, train + optimism, plus],
        way,
        coded(skipped_resamples=skipped) * bool(failures),
    )


def plus_632(train: float, left_out: float, uninformed: float) -> float:
    """Return the .632+ estimate of Efron and Tibshirani (1997)."""
    excess = min(left_out, uninformed) - train
    overfit = excess / (uninformed - train) if excess > 0 else 0.0
    return (
        0.368 * train + 0.632 * left_out + excess * 0.368 * 0.632 * overfit / (1 - 0.368 * overfit)
    )


def no_information(predicted: Forecast, rows: Rows, loss: LossFunction) -> float:
    """Return the mean loss over every pairing of a response with a prediction."""
    y, weights = response_of(rows), loss.weights(rows)
    if loss.name == "squared":
        centre = np.average(y, weights=weights)
        return float(
            np.average((y - centre) ** 2 + (predicted.point - centre) ** 2, weights=weights)
        )
    values, which = np.unique(y, return_inverse=True)
    shares = np.bincount(which, weights) / weights.sum()
    if len(values) > _RESPONSES and loss.name != "zero-one":
        middles = (np.arange(_RESPONSES) + 0.5) / _RESPONSES
        values = values[np.searchsorted(np.cumsum(shares), middles)]
        shares = np.full(_RESPONSES, 1 / _RESPONSES)
    each = [loss.each(predicted, np.full(len(y), value)) @ weights for value in values]
    return float(shares @ each / weights.sum())
