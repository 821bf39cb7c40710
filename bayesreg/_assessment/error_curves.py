"""Training and held-out error against a setting: sample size, a tuning value or complexity."""

import math
import numbers
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._assessment import resampling
from bayesreg._assessment.candidates import (
    MAX_CANDIDATES,
    Candidates,
    Lineup,
    check_candidate,
    gather,
)
from bayesreg._assessment.criteria import HEADS
from bayesreg._assessment.losses import LOSSES
from bayesreg._assessment.narrative import by_candidate, of_warnings, quoted
from bayesreg._assessment.resampling import ErrorTable
from bayesreg._core.errors import BayesregError, within_memory
from bayesreg._core.facade import Facade
from bayesreg._core.options import SEED, check_count
from bayesreg._data.readers.source import Data
from bayesreg._display.cautions import Caution, coded
from bayesreg._display.records import plain, records
from bayesreg._display.results import Result
from bayesreg._display.tables import Table, formatted
from bayesreg._fitting.folds import Folding, Folds, shuffling_order
from bayesreg._fitting.series import in_order_of_time
from bayesreg.priors import Prior

_MOST_SIZES = 200


@within_memory
def learning_curve(
    result: Result,
    sizes: Iterable[int] | None = None,
    *,
    loss: str | None = None,
    folds: Any = "auto",
    groups: Any = None,
    seed: int = SEED,
) -> "ErrorCurve":
    """Find how the error falls as the training set grows.

    In each fold the model is refitted to nested random subsets of the training rows, or with
    time-ordered folds to the latest of them, and scored on the same held-out rows.

    Parameters
    ----------
    result : Fit, Average, LeastSquares or Classifier
    sizes : list of int, optional
        Numbers of training observations. By default there are eight, up to a fold's whole set.
        Folds in time are left out if they train on less than the largest size, or by default on
        less than half the observations.
    loss, folds, groups, seed
        As in `assess`.

    Returns
    -------
    ErrorCurve
    """
    folding = Folding(folds, groups, seed)
    lineup = Lineup.of({"": check_candidate(result)}, loss)
    candidate, split = lineup.by_name[""], lineup.split(folding)
    if sizes is not None:
        sizes = [
            check_count("a size", s, 1, split.design.summary.n)
            for s in _listed(sizes, "sizes", _MOST_SIZES)
        ]
    if split.in_time:  # the first folds have little history, and would cut the curve short
        split = split.with_history(split.design.summary.n // 2 if sizes is None else max(sizes))
    most = min(len(train) for train, _ in split.pairs)
    if sizes is None:
        least = min(max(2 * len(candidate.design.encoder.names) + 2, most // 20), -(-most // 2))
        sizes = np.geomspace(least, most, 8).round().astype(int).tolist()
    chosen = sorted({check_count("a size", size, 1, most) for size in sizes})
    rng = np.random.default_rng(seed)
    times = np.arange(split.design.summary.n) if split.groups is None else split.groups
    if split.in_time:
        latest = in_order_of_time(split.design, times)[::-1]
        orders = [latest[np.isin(latest, train)] for train, _ in split.pairs]
    else:
        every = shuffling_order(lineup.designs)
        orders = [rng.permutation(every[np.isin(every, train)]) for train, _ in split.pairs]
    rows, failures = [], {}
    for size in chosen:
        pairs = [
            (np.sort(order[:size]), t) for order, (_, t) in zip(orders, split.pairs, strict=True)
        ]
        smaller, fitted_errors = replace(split, pairs=pairs), []
        held = resampling.HeldOut(smaller, lineup.loss)
        try:
            for fitted, test in resampling.refitted(candidate, smaller):
                held.add(fitted.forecast(test), test)
                fitted_errors.append(lineup.loss.on(fitted, fitted.design.rows).mean)
            rows.append({"train_error": np.mean(fitted_errors)} | held.error)
        except BayesregError as error:
            rows.append({})
            failures[f"size {size:,}"] = coded(unfitted=str(error))
    table = pd.DataFrame(rows, pd.Index(chosen, name="size"), ["train_error", *resampling.CV])
    return _finished("learning", table, lineup, split, failures)


@within_memory
def tuning_curve(
    fit: Callable[[Any], Result],
    values: Iterable[float],
    *,
    loss: str | None = None,
    folds: Any = "auto",
    groups: Any = None,
    test: Data | None = None,
    seed: int = SEED,
) -> "ErrorCurve":
    """Cross-validate a model at each value of a tuning parameter, on the same folds.

    Parameters
    ----------
    fit : callable
        Takes a value and returns a fitted model, as in
        ``lambda value: br.least_squares("y ~ .", data, penalty=value)``.
    values : list of numbers
    loss, folds, groups, test, seed
        As in `assess`.

    Returns
    -------
    ErrorCurve
    """
    folding, listed = Folding(folds, groups, seed), _listed(values, "values", MAX_CANDIDATES)
    if not callable(fit):
        raise BayesregError("fit must be a function that takes a value and returns a fitted model.")
    if not all(isinstance(value, numbers.Real) and math.isfinite(value) for value in listed):
        raise BayesregError("values must be finite numbers. For other settings, use compare.")
    chosen = sorted(set(listed))
    results = {f"value {value}": check_candidate(fit(value)) for value in chosen}
    return _curve("tuning", Lineup.of(results, loss), pd.Index(chosen, name="value"), folding, test)


@within_memory
def complexity_curve(
    candidates: Candidates,
    data: Data | None = None,
    *,
    prior: Prior | str | None = None,
    loss: str | None = None,
    folds: Any = "auto",
    groups: Any = None,
    test: Data | None = None,
    seed: int = SEED,
) -> "ErrorCurve":
    """Set the candidates' training and held-out errors against their effective parameters.

    Parameters
    ----------
    candidates, data, prior
        As in `compare`. For weights or an offset, pass fitted results.
    loss, folds, groups, test, seed
        As in `assess`.

    Returns
    -------
    ErrorCurve
    """
    folding = Folding(folds, groups, seed).reading(data)
    lineup = Lineup.of(gather(candidates, data, prior, groups), loss)
    return _curve("complexity", lineup, pd.Index(lineup.by_name, name="candidate"), folding, test)


def _listed(values: Any, name: str, most: int) -> list[Any]:
    if isinstance(values, str) or not hasattr(values, "__len__") or not 0 < len(values) <= most:
        raise BayesregError(f"{name} must be a list of 1 to {most:,} numbers.")
    return list(values)


def _curve(
    kind: str, lineup: Lineup, index: pd.Index, folding: Folding, test: Data | None
) -> "ErrorCurve":
    scoring, split = lineup.loss, lineup.split(folding)
    tests, rows, failures = lineup.test_rows(test), [], {}
    for name, result in lineup.by_name.items():
        row = {
            "effective_parameters": float(result.complexity()),
            "train_error": lineup.train_error(result),
        } | dict.fromkeys(resampling.CV, np.nan)
        try:
            (held,), _ = resampling.cross_validate(result, split, [scoring])
            row |= held.error
        except BayesregError as error:
            failures[name] = coded(unfitted=str(error))
        if tests:
            row["test_error"] = scoring.mean_on(result, tests[name])
        rows.append(row)
    table = pd.DataFrame(rows, index)
    if kind == "complexity":
        table = table.sort_values("effective_parameters", kind="stable")
    return _finished(kind, table, lineup, split, failures)


def _finished(
    kind: str, table: pd.DataFrame, lineup: Lineup, folds: Folds, failures: dict[str, list[Caution]]
) -> "ErrorCurve":
    reasons = by_candidate(failures, everyone=None)
    if table["cv_error"].isna().all():
        raise BayesregError(f"No point on the curve has a held-out error. {' '.join(reasons[:1])}")
    cautions = [*lineup.cautions, *folds.cautions, *reasons, *of_warnings(lineup.warnings)]
    points = ErrorTable(lineup.design, table, folds.description, lineup.notes, cautions)
    return ErrorCurve(points, kind, lineup.loss.name)


def within_one_se(table: pd.DataFrame) -> Any:
    """Return the label of the simplest row within one standard error of the least ``cv_error``."""
    best = table.loc[table["cv_error"].idxmin()]
    near = table["cv_error"] <= best["cv_error"] + np.nan_to_num(best["cv_error_se"])
    return table.loc[near, "effective_parameters"].idxmin()


@dataclass(frozen=True, eq=False, repr=False)
class ErrorCurve(Result, Facade[ErrorTable]):
    """What `learning_curve`, `tuning_curve` and `complexity_curve` return.

    Attributes
    ----------
    kind : {"learning", "tuning", "complexity"}
    loss : str
    """

    kind: str
    loss: str

    @property
    def table(self) -> pd.DataFrame:
        """By size, value or candidate: ``train_error``, ``cv_error`` and ``cv_error_se``.

        Tuning and complexity curves add ``effective_parameters``, and any ``test_error``.
        """
        return self._inner.table.copy()

    @property
    def best(self) -> Any:
        """The size, value or candidate with the least cross-validated error."""
        return plain(self._inner.table["cv_error"].idxmin())

    @property
    def simplest(self) -> Any:
        """The one-standard-error rule: the simplest model that is about as good as `best`.

        It is None for a learning curve.
        """
        return None if self.kind == "learning" else plain(within_one_se(self._inner.table))

    @property
    def title(self) -> str:
        """One line that says what this is."""
        return f"{self.kind.capitalize()} curve for {self._inner.design.encoder.response}"

    def findings(self) -> list[str]:
        """Return the main conclusions in plain sentences, the most important first."""
        table, what = self._inner.table.dropna(subset="cv_error"), LOSSES[self.loss]
        if self.kind == "learning":
            first, last = table.iloc[0], table.iloc[-1]
            return [
                f"The held-out {what} goes from {first['cv_error']:.4g} with {first.name:,} "
                f"training observations to {last['cv_error']:.4g} with {last.name:,}, where the "
                f"training error is {last['train_error']:.4g}.",
                "More rows can close the gap between those two; going lower takes a better model.",
            ]
        best, row = self._said(self.best), table.loc[self.best]
        found = [
            f"The cross-validated {what} is least for {best}: {row['cv_error']:.4g}, with a "
            f"standard error of {row['cv_error_se']:.2g}. Being the least of several, it is "
            "optimistic for that choice."
        ]
        if self.simplest != self.best:
            found.append(
                f"The simplest model within one standard error is {self._said(self.simplest)}."
            )
        return [*found, *self._inner.notes]

    def _said(self, label: Any) -> str:
        return f"the value {label:.4g}" if self.kind == "tuning" else quoted(label)

    def cautions(self) -> list[Caution]:
        """Return the reasons for care with this result, each with what to do about it."""
        found, index = list(self._inner.cautions), self._inner.table.index
        if self.kind == "tuning" and len(index) > 1 and self.best in (index[0], index[-1]):
            found += coded(
                end_of_range="The best value is at an end of those tried. Try a wider range."
            )
        return found

    def tables(self) -> dict[str, Table]:
        """Return the table ``errors``."""
        held = resampling.accuracy_of(self._inner.folds)
        accuracy = {
            name: held if name in resampling.CV or self.kind == "learning" else resampling.ON_ROWS
            for name in self._inner.table
        }
        caption = f"Each error is the {LOSSES[self.loss]}."
        frame = self.table.rename("{:.6g}".format) if self.kind == "tuning" else self.table
        stub = {"learning": "Training rows", "tuning": "Value", "complexity": "Candidate"}
        table = Table("Errors along the curve", frame, accuracy, caption)
        return {"errors": formatted(table, heads=HEADS, stub=[stub[self.kind]])}

    def to_dict(self) -> dict[str, Any]:
        """Return plain values, with None for one that does not exist."""
        record = {name: getattr(self, name) for name in ("kind", "loss", "best", "simplest")}
        record |= {"folds": self._inner.folds, "points": records(self.table)}
        return plain(record | {"cautions": self.cautions()})
