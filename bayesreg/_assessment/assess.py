"""Every criterion for one model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._assessment import narrative
from bayesreg._assessment.candidates import gather
from bayesreg._assessment.criteria import CRITERIA, HEADS, in_order, worth_showing
from bayesreg._assessment.loo import LeaveOneOut
from bayesreg._assessment.scorecards import Resamples, Scoreboard, Scorecard, ScoringOptions
from bayesreg._assessment.scoring import score_all
from bayesreg._core.errors import BayesregError, within_memory
from bayesreg._core.facade import Facade
from bayesreg._core.options import SEED
from bayesreg._data.readers.source import Data
from bayesreg._display.cautions import Caution
from bayesreg._display.records import plain
from bayesreg._display.results import Result
from bayesreg._display.tables import Table, formatted
from bayesreg.priors import Prior
from bayesreg.priors._groups import GroupPrior


@within_memory
def assess(
    result: Result | str,
    data: Data | None = None,
    *,
    family: str | None = None,
    prior: Prior | str | None = None,
    weights: str | None = None,
    frequencies: str | None = None,
    offset: str | None = None,
    controls: str | Sequence[str] | None = None,
    group_prior: GroupPrior | str | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    loss: str | None = None,
    folds: Any = "auto",
    groups: Any = None,
    bootstrap: Resamples = "auto",
    test: Data | None = None,
    sigma: float | None = None,
    seed: int = SEED,
) -> "Assessment":
    """Estimate how well a model will predict, by every criterion.

    Parameters
    ----------
    result : Fit, Average, LeastSquares, Classifier or str
        A fitted model, or a formula to fit.
    data : DataFrame, path or Source, optional
        For a formula, or to look up ``groups``. New rows to score go in ``test``.
    family, prior, weights, frequencies, offset, controls, group_prior, functions
        For a formula, as in `fit`.
    loss : {"squared", "absolute", "zero-one", "deviance"}, optional
        For the criteria named ``*_error`` and the bootstrap. By default squared for a regression
        and zero-one for a classifier. Absolute loss scores the predictive median.
    folds : int, str, scikit-learn splitter or None
        A number of folds, or "shuffled", "grouped", "time" or "loo"; ``"time(4)"`` sets both.
        Transforms, tuning and averaging are redone in each fold. "auto" makes ten unless that
        would be slow, and None makes none.
    groups : str, Series or array, optional
        Each row's group, which folds and resamples keep whole; with "time", each row's time.
        For a model with one grouping factor or with ``ar1``, "grouped" and "time" use its own.
    bootstrap : int, "auto" or None
        The number of resamples. "auto" draws 200, unless that is slow or the folds follow time.
    test : DataFrame, path or Source, optional
        New rows with their responses.
    sigma : float, optional
        The noise sd, if it is known, for the optimism, Cp, AIC and BIC.
    seed : int
        For the folds and the resamples.

    Returns
    -------
    Assessment
    """
    if isinstance(result, list | tuple | Mapping):
        raise BayesregError("assess takes one model. For several, use compare.")
    options = ScoringOptions(loss, folds, groups, bootstrap, test, sigma, seed)
    roles: dict[str, Any] = {"weights": weights, "frequencies": frequencies, "offset": offset}
    roles |= {"family": family, "controls": controls, "group_prior": group_prior}
    results = gather([result], data, prior, groups, functions=functions, **roles)  # type: ignore[arg-type]
    return Assessment(score_all(results, options, data))


class Assessment(Result, Facade[Scoreboard]):
    """One model's criteria, as `assess` returns them.

    For a Bayesian fit, the criteria from ``train_mse`` to ``loo_mse`` describe the least-squares
    fit of its formula, and the rest describe the posterior.
    """

    @property
    def _score(self) -> Scorecard:
        return next(iter(self._inner.by_name.values()))

    @property
    def n(self) -> int:
        """The number of observations used."""
        return self._inner.design.summary.n

    @property
    def loss(self) -> str:
        """The loss behind the criteria named ``*_error`` and the bootstrap."""
        return self._inner.loss.name

    @property
    def criteria(self) -> pd.Series:
        """Every criterion by name, with standard errors as ``*_se``. NaN if it does not exist."""
        return in_order(self._inner.frame).iloc[0].rename("value").rename_axis("criterion")

    @property
    def loo(self) -> LeaveOneOut | None:
        """The leave-one-out values by row; None where they have no closed form."""
        return self._score.loo

    @property
    def fold_errors(self) -> pd.Series | None:
        """The mean loss in each fold; None without cross-validation."""
        errors = self._score.by_fold
        if errors is None:
            return None
        return pd.Series(errors, pd.RangeIndex(1, len(errors) + 1, name="fold"), name="error")

    @property
    def confusion(self) -> pd.DataFrame | None:
        """A classifier's counts by true class, in rows, and predicted class, in columns.

        They are for the test rows if there are any, or else the held-out folds, or else the
        training rows. A row counts as often as it is held out.
        """
        if self._score.confusion is None:
            return None
        classes = list(self._inner.design.encoder.classes or ())
        labels = pd.Index(classes, name="truth"), pd.Index(classes, name="predicted")
        return pd.DataFrame(self._score.confusion[1].round().astype(int), *labels)

    @property
    def title(self) -> str:
        """One line that says what this is."""
        result = self._score.result
        return f"Assessment of {next(iter(self._inner.by_name))}, {result.method}"

    def findings(self) -> list[str]:
        """Return the main conclusions in plain sentences, the most important first."""
        scores, score = self._inner, self._score
        return [
            *narrative.of_one(scores, score),
            *(self.loo.findings() if self.loo else ()),
            *score.notes,
            *scores.notes,
            *self._inner.design.summary.sentences()[:1],
        ]

    def cautions(self) -> list[Caution]:
        """Return the reasons for care with this result, each with what to do about it."""
        return [*self._inner.cautions, *self._score.cautions]

    def tables(self) -> dict[str, Table]:
        """Return the table ``criteria``, and ``influence`` or ``confusion``."""
        scores, values = self._inner, self.criteria
        names = worth_showing(scores.frame)
        columns = {
            "value": values[names].to_numpy(),
            "se": [values.get(f"{name}_se", np.nan) for name in names],
            "meaning": [CRITERIA[name].meaning for name in names],
        }
        frame = pd.DataFrame(columns, pd.Index(names, name="criterion"))
        accuracy = {name: scores.accuracy(name) for name in names}
        table = Table("Criteria", frame, accuracy, narrative.caption(scores))
        heads = {"value": "Value", "se": HEADS["se"], "meaning": "Meaning"}
        tables = {"criteria": formatted(table, heads=heads, stub=["Criterion"], rows=HEADS)}
        if self._score.confusion is not None and (counts := self.confusion) is not None:
            part = self._score.confusion[0]
            where = {"train": "training rows", "cv": "held-out folds", "test": "test rows"}[part]
            table = Table(
                f"Confusion on the {where}",
                counts.rename(columns=lambda label: f"predicted {label}").rename_axis(columns=None),
                scores.accuracy(f"{part}_error"),
                "Observations by their true class and the class that was given most probability.",
            )
            heads = {f"predicted {label}": f"Predicted {label}" for label in counts}
            tables["confusion"] = formatted(table, heads=heads, stub=["True class"])
        return tables | (self.loo.tables() if self.loo else {})

    def to_dict(self) -> dict[str, Any]:
        """Return what ``--json`` prints: plain values, with None for one that does not exist."""
        result, counts = self._score.result, self.confusion
        return plain(
            {"formula": result.formula, "method": result.method}
            | narrative.settings(self._inner)
            | self.criteria.to_dict()
            | {
                "fold_errors": self._score.by_fold,
                "influential": self.loo and self.loo.to_dict()["influential"],
                "confusion": None if counts is None else counts.to_dict("index"),
                "cautions": self.cautions(),
            }
        )
