"""The calls that every classifier answers."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from bayesreg._classification.decisions import Decisions, confusion_table
from bayesreg._classification.labels import Loss, quoted
from bayesreg._classification.rule import Rule
from bayesreg._classification.settings import Settings
from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError, warn, within_memory
from bayesreg._core.options import SEED
from bayesreg._data.blocks import Blocks
from bayesreg._data.contrasts import Level
from bayesreg._data.design import Design, Rows
from bayesreg._data.source import Data
from bayesreg._display.cautions import code_of
from bayesreg._display.records import plain
from bayesreg._display.results import Result
from bayesreg._display.tables import Table
from bayesreg._display.wording import counted, listing
from bayesreg._fitting.folds import counts_of

Arrays = dict[str, np.ndarray]
Shapes = dict[str, tuple[int, ...]]

MOST_CLASSES = 200
_MOST_FRACTIONAL = 20  # more labels than this, such as 27.4, are measurements
MOST_COLUMNS = 2_000
_EXTREME = 1e130


def codes_of(rows: Rows) -> Ints:
    """Return the position of each row's class."""
    return np.asarray(rows.y).astype(np.intp)


@dataclass(frozen=True, eq=False, repr=False)
class Classifier(Result):
    """A fitted classifier, as `classify` returns it.

    A call that means nothing for the method, such as `sample` for a logistic model, raises an
    error that names the methods which have it.
    """

    _design: Design
    _settings: Settings
    _arrays: Mapping[str, np.ndarray]  # all that was fitted; `_shapes` lists them
    _warnings: tuple[str, ...] = ()
    _rule: Rule | None = None  # for `decide`, when it is given no rule of its own

    _NAMES: ClassVar[dict[str, str]]
    _has_bic: ClassVar[bool] = True  # as an average of regressions has, for the plot of inclusion

    @classmethod
    def _of(cls, design: Design, settings: Settings) -> Self:
        encoder, rows = design.encoder, design.rows
        classes = encoder.classes or ()
        if len(classes) < 2:
            raise BayesregError(
                f"The response {encoder.response} has only one class, {quoted(classes)}, in the "
                "rows used. A classifier needs rows of at least two."
            )
        measured = any(isinstance(label, float) and not label.is_integer() for label in classes)
        most = _MOST_FRACTIONAL if measured else MOST_CLASSES
        if len(classes) > most or len(classes) == design.summary.n > 2:
            raise BayesregError(
                f"The response {encoder.response} has {len(classes):,} different values, too many "
                "to be classes. To predict a number, use fit."
            )
        if len(encoder.names) > MOST_COLUMNS:
            raise BayesregError(f"A classifier is limited to {MOST_COLUMNS:,} columns.")
        largest = np.maximum(rows.x.max(axis=0), -rows.x.min(axis=0))
        for j in np.flatnonzero((largest > _EXTREME) | ((largest > 0) & (largest < 1 / _EXTREME))):
            raise BayesregError(f"{encoder.names[j]} is too large or small to square. Rescale it.")
        sizes = np.bincount(codes_of(rows), counts_of(rows), len(classes))
        if not sizes.all():
            raise BayesregError(
                f"No row has the class {classes[int(sizes.argmin())]!r}, so it cannot be learned."
            )
        arrays, warnings = cls._fit(design, settings)
        # One memory layout, as after loading, so that the rounding in predictions is the same.
        arrays = {name: np.array(values, order="C") for name, values in arrays.items()}
        return cls(design, settings, arrays | {"class_sizes": sizes}, tuple(warnings))

    @classmethod
    @abstractmethod
    def _fit(cls, design: Design, settings: Settings) -> tuple[Arrays, list[str]]:
        """Return the fitted arrays, and any warnings."""

    @classmethod
    @abstractmethod
    def _shapes(cls, design: Design, settings: Settings, arrays: Mapping[str, Any]) -> Shapes:
        """Return the shape of each array that `_fit` returns."""

    @abstractmethod
    def _predict(self, x: Floats, offset: Floats) -> Floats:
        """Return the (n, classes) log probabilities of complete rows."""

    @abstractmethod
    def summary(self, level: float | None = None) -> pd.DataFrame:
        """Return the estimates: ``mean``, ``sd``, ``lower`` and ``upper``.

        A logistic model has a row for each coefficient, as log odds of the second class on the
        scale of the data's columns. The others have a row for each class's mean of each column.
        Under maximum likelihood these are the estimate, its standard error and Wald's interval.

        Parameters
        ----------
        level : float, optional
            The probability between ``lower`` and ``upper``; by default the result's own.
        """

    @abstractmethod
    def _describe(self) -> str:
        """Return the model and its prior, in a sentence or two."""

    @property
    @abstractmethod
    def _accuracy(self) -> Accuracy:
        """How the class probabilities are obtained."""

    @property
    @abstractmethod
    def _n_parameters(self) -> float:
        """The number of free parameters, for AIC and BIC."""

    @property
    def method(self) -> str:
        """The method's name."""
        return self._settings.method

    @property
    def formula(self) -> str:
        """The formula; several are joined by semicolons."""
        return "; ".join(self._design.encoder.formulas)

    @property
    def classes(self) -> tuple[Level, ...]:
        """The class labels, sorted."""
        return self._design.encoder.classes or ()

    @property
    def n(self) -> int:
        """The number of observations used."""
        return self._design.summary.n

    @property
    def n_dropped(self) -> int:
        """The number of rows dropped for a missing value."""
        return self._design.summary.n_dropped

    @property
    def level(self) -> float:
        """The probability of the intervals that it reports."""
        return self._settings.level

    @property
    def log_evidence(self) -> float | None:
        """The log marginal likelihood; None under maximum likelihood.

        For a logistic model it is Laplace's approximation, and is of the classes given the
        predictors. For ``qda-bayes`` it is exact, and is of both together.
        """
        return self._scalar("log_evidence")

    @property
    def coefficients(self) -> pd.Series:
        """A logistic model's coefficients: log odds of the second class."""
        raise self._lacks("coefficients", "the logistic methods")

    @property
    def inclusion(self) -> pd.DataFrame:
        """For an average, by term: ``prior``, ``posterior`` and ``bic_weight``."""
        raise self._lacks("inclusion probabilities", "logistic-average")

    @property
    def top_models(self) -> pd.DataFrame:
        """For an average, the 100 most probable models, best first.

        The columns are ``terms``, ``probability``, ``bic_weight``, ``prior``, ``log_evidence``
        and ``bic``.
        """
        raise self._lacks("table of models", "logistic-average")

    @property
    def class_priors(self) -> pd.Series:
        """For a generative method, each class's probability before the predictors are seen."""
        raise self._lacks("class priors", "lda, qda or qda-bayes")

    @property
    def covariances(self) -> dict[Level, pd.DataFrame]:
        """For a generative method, each class's covariance matrix, or its posterior mean."""
        raise self._lacks("class covariances", "lda, qda or qda-bayes")

    def sample(self, draws: int = 1, *, seed: int = SEED) -> pd.DataFrame:
        """For a generative method, draw new points with their classes.

        Parameters
        ----------
        draws : int
        seed : int

        Returns
        -------
        DataFrame
            The model's columns, after any transform in the formula, and the response.
        """
        raise self._lacks("model of the predictors to draw from", "lda, qda or qda-bayes")

    @within_memory
    def predict(self, new: Data | None = None) -> pd.DataFrame:
        """Return a DataFrame with a column of probabilities for each class.

        To choose a class for each row, use `decide`.

        Parameters
        ----------
        new : DataFrame, path or Source, optional
            The predictors; by default the rows that were fitted. A row with a missing value gives
            NaN, with a warning, so that output rows line up with input rows.
        """
        blocks = Blocks.of(self._design, new)
        p = np.exp(blocks.map(self._log_probabilities))
        return pd.DataFrame(p, blocks.rows.index, list(self.classes))

    @within_memory
    def decide(
        self,
        new: Data | None = None,
        *,
        loss: Loss | None = None,
        reject_below: float | None = None,
        reject_cost: float | None = None,
    ) -> Decisions:
        """Predict and decide. If the rows have the response, the decisions are scored against it.

        Parameters
        ----------
        new : DataFrame, path or Source, optional
            As in `predict`.
        loss, reject_below, reject_cost
            As in `bayesreg.decide`. Each defaults to what `classify` was given.
        """
        rule = Rule.read(self.classes, loss, reject_below, reject_cost)
        if self._rule and loss is None:
            rule = replace(rule, loss=self._rule.loss)
        if self._rule and not rule.rejects:
            rule = replace(self._rule, loss=rule.loss)
        blocks = Blocks.of(self._design, new)
        rows = blocks.rows
        truth, counts = (codes_of(rows), counts_of(rows)) if new is None else self._outcomes(new)
        p = np.exp(blocks.map(self._log_probabilities))
        return Decisions(self.classes, p, rows.index, rule, truth, counts, self._accuracy)

    @within_memory
    def update(self, data: Data) -> Self:
        """Return the classifier on these rows and the earlier ones together.

        Parameters
        ----------
        data : DataFrame, path or Source
            More rows, with the same columns.
        """
        self._design._kept()  # unlike a regression, this needs the earlier rows themselves
        return self._refit(self._design.extended(data))._warned()

    def _outcomes(self, new: Data) -> tuple[Ints | None, Floats]:
        """Return new rows' classes, if they have any, and frequencies."""
        encoder = self._design.encoder
        table = encoder.schema.load_new(new)
        truth, counts = np.full(len(table.frame), -1), np.ones(len(table.frame))
        if not all(name in table.frame for name in encoder.response_variables):
            return None, counts
        counting = encoder.schema.computed.available([encoder.frequencies], table.frame.columns)
        try:
            columns, known, _ = encoder.schema.read(table, [*encoder.response_variables, *counting])
            if known.any():
                truth[known] = encoder.outcome.evaluate(columns, encoder.functions)
        except BayesregError as error:  # a placeholder for the class must not stop a prediction
            warn(f"The decisions are not scored. {error}")
            return None, counts
        for name in counting:
            counts[known] = columns.values[name]
        return truth, counts

    def _log_probabilities(self, rows: Rows) -> Floats:
        result, known = np.full((len(rows), len(self.classes)), np.nan), rows.complete
        offset = np.zeros(len(rows)) if rows.offset is None else rows.offset
        if known.any():
            with np.errstate(all="ignore"):
                result[known] = self._predict(rows.x[known], offset[known])
        if np.isnan(result[known]).any():
            raise BayesregError("Some rows' values are too large to give probabilities.")
        return result

    def _refit(self, design: Design) -> Self:
        return replace(self._of(design, self._settings), _rule=self._rule)

    def _warned(self) -> Self:
        for message in self._warnings:
            warn(message)
        return self

    def _scalar(self, name: str) -> float | None:
        value = float(self._arrays[name])
        return None if np.isnan(value) else value

    def _lacks(self, what: str, methods: str) -> BayesregError:
        return BayesregError(f"The method {self.method} has no {what}. Use {methods}.")

    def _require_posterior(self) -> None:
        if not self._has_posterior:
            raise self._lacks(
                "prior, and so no posterior to sample or to check against PyMC",
                f"its Bayesian counterpart, {'qda-bayes' if self._generative else 'logistic'}",
            )

    @property
    def _generative(self) -> bool:
        return self._settings.generative

    @property
    def _has_posterior(self) -> bool:
        return self._settings.prior is not None

    @property
    def _max_log_likelihood(self) -> float | None:
        return self._scalar("max_log_likelihood")

    @cached_property
    def _confusion(self) -> Floats:
        """The counts of the fitted rows by true class and most probable class."""
        if "confusion" in self._arrays:
            return self._arrays["confusion"]
        return replace(self, _rule=None).decide()._tally()

    def _state(self) -> tuple[dict[str, Any], Arrays]:
        """Return strict JSON and float arrays, which `classify.from_state` reads."""
        meta = self._settings.to_state() | {"warnings": list(self._warnings)}
        meta["codes"] = [*map(code_of, self._warnings)]
        meta["rule"] = self._rule and plain(vars(self._rule))
        return meta, {**self._arrays, "confusion": self._confusion}

    @property
    def title(self) -> str:
        """One line that says what this is."""
        return f"{self._NAMES[self.method]}: {self.formula}"

    def _conclusions(self) -> list[str]:
        return []

    def findings(self) -> list[str]:
        """Return the main conclusions in plain sentences, the most important first."""
        sizes, wrong = self._arrays["class_sizes"], self.n - int(np.trace(self._confusion))
        shares = [f"{label} ({size:,.0f})" for label, size in zip(self.classes, sizes, strict=True)]
        return [
            *self._conclusions(),
            f"The most probable class is wrong for {wrong:,} of the "
            f"{counted(self.n, 'fitted observation')} ({wrong / self.n:.1%}), against "
            f"{1 - sizes.max() / self.n:.1%} for always choosing the commonest. Expect more errors "
            "on new rows; assess estimates how many.",
            self._describe(),
            f"The classes are {listing(shares)}.",
            *self._design.summary.sentences(),
        ]

    def cautions(self) -> list[str]:
        """Return the reasons for care with this result, each with what to do about it."""
        return list(self._warnings)

    def tables(self) -> dict[str, Table]:
        """Return the method's estimates, and ``confusion`` on the fitted rows."""
        title = "Confusion table on the fitted rows"
        return {"confusion": confusion_table(self._confusion, self.classes, title)}

    def to_dict(self) -> dict[str, Any]:
        """Return what ``--json`` prints: plain values, with None for one that does not exist."""
        confusion = confusion_table(self._confusion, self.classes, "").frame
        return plain(
            {
                "formula": self.formula,
                "method": self.method,
                "prior": self._settings.prior and str(self._settings.prior),
                "level": self.level,
                "classes": [str(label) for label in self.classes],
                "n": self.n,
                "n_dropped": self.n_dropped,
                "log_evidence": self.log_evidence,
                "train_error": 1 - np.trace(self._confusion) / self.n,
                "train_confusion": confusion.to_dict("index"),
                "accuracy": {"probabilities": self._accuracy},
                "data": self._design.summary.to_dict(),
                "cautions": self.cautions(),
            }
        )
