"""A classifier, as users see it."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesreg._classification.decided import Decided
from bayesreg._classification.decisions import Decisions, confusion_table
from bayesreg._classification.generative import Generative
from bayesreg._classification.labels import Loss
from bayesreg._classification.logistic import Logistic
from bayesreg._classification.rule import Rule
from bayesreg._classification.settings import METHODS
from bayesreg._classification.trained import Trained
from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError, warn, within_memory
from bayesreg._core.options import SEED
from bayesreg._data.design.blocks import Blocks
from bayesreg._data.design.updating import extended
from bayesreg._data.formula.contrasts import Level
from bayesreg._data.readers.source import Data
from bayesreg._data.tables.loading import as_source
from bayesreg._display.cautions import Caution
from bayesreg._display.records import plain
from bayesreg._display.tables import Table
from bayesreg._display.wording import counted, listing
from bayesreg._fitting.analysis import Analysis
from bayesreg._fitting.inference import Inference


class Classifier(Inference[Trained, "Classifier"]):
    """A fitted classifier, as `classify` returns it.

    A logistic one answers the calls of an `Average` about models and coefficients. A call that
    means nothing for the method raises an error that names the methods which have it.
    """

    @property
    def _analysis(self) -> Analysis:
        if (analysis := self._inner.analysis) is None:
            raise self._inner.lacks(
                "coefficients, and no probabilities of terms or models",
                "logistic-average or another of the logistic methods",
            )
        return analysis

    def _one(self, model: Analysis) -> "Classifier":
        assert isinstance(self._inner, Logistic)
        return Classifier(self._inner.with_model(model))

    def _densities(self, what: str) -> Generative:
        if not isinstance(self._inner, Generative):
            raise self._inner.lacks(what, "lda, qda or qda-bayes")
        return self._inner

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
        return self._inner.summary(level)

    @property
    def method(self) -> str:
        """The method's name."""
        return self._inner.method

    @property
    def classes(self) -> tuple[Level, ...]:
        """The class labels, sorted."""
        return self._inner.classes

    @property
    def level(self) -> float:
        """The probability of the intervals that it reports."""
        return self._inner.settings.level

    @property
    def log_evidence(self) -> float | None:
        """The log marginal likelihood; None under maximum likelihood.

        For a logistic model it is of the classes given the predictors, with the error that
        `accuracy` states. For ``qda-bayes`` it is exact, and is of both together.
        """
        return self._inner.log_evidence

    @property
    def inclusion(self) -> pd.DataFrame:
        """By term: ``prior``, ``posterior`` and ``bic_weight``; more if models were sampled."""
        return super().inclusion.drop(columns="log_bayes_factor")

    @property
    def top_models(self) -> pd.DataFrame:
        """The 100 most probable models, best first.

        The columns are ``terms``, ``probability``, ``bic_weight``, ``prior``, ``log_evidence``
        and ``bic``. A sampled search adds ``mcse``.
        """
        return super().top_models.drop(columns=["bayes_factor", "formula"], errors="ignore")

    @property
    def class_priors(self) -> pd.Series:
        """For a generative method, each class's probability before the predictors are seen."""
        return self._densities("class priors").class_priors

    @property
    def covariances(self) -> dict[Level, pd.DataFrame]:
        """For a generative method, each class's covariance matrix, or its posterior mean."""
        return self._densities("class covariances").covariances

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
        return self._densities("model of the predictors to draw from").sample(draws, seed)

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
        blocks = Blocks.of(self._inner.design, new)
        p = np.exp(blocks.map(self._inner.log_probabilities))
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
        if self._inner.rule and loss is None:
            rule = replace(rule, loss=self._inner.rule.loss)
        if self._inner.rule and not rule.rejects:
            rule = replace(self._inner.rule, loss=rule.loss)
        blocks = Blocks.of(self._inner.design, new)
        rows = blocks.rows
        truth, counts = (rows.codes, rows.counts) if new is None else self._outcomes(new)
        p = np.exp(blocks.map(self._inner.log_probabilities))
        files, way = (*self._inner.design.summary.inputs, as_source(new)), self._inner.accuracy
        return Decisions(Decided(self.classes, p, rows.index, rule, truth, counts, way, files))

    @within_memory
    def update(self, data: Data) -> Self:
        """Return the classifier on these rows and the earlier ones together.

        Parameters
        ----------
        data : DataFrame, path or Source
            More rows, with the same columns.
        """
        design = self._inner.design
        design.kept()  # unlike a regression, this needs the earlier rows themselves
        return type(self)(self._inner.refit(extended(design, data)).warned())

    def _outcomes(self, new: Data) -> tuple[Ints | None, Floats]:
        """Return new rows' classes, if they have any, and frequencies."""
        encoder = self._inner.design.encoder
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

    @property
    def title(self) -> str:
        """One line that says what this is."""
        return f"{METHODS[self.method].title}: {self.formula}"

    def findings(self) -> list[str]:
        """Return the main conclusions in plain sentences, the most important first."""
        trained, sizes, errors = self._inner, self._inner.class_sizes, []
        if trained.confusion is not None:
            wrong = self.n - int(np.trace(trained.confusion))
            errors.append(
                f"The most probable class is wrong for {wrong:,} of the "
                f"{counted(self.n, 'fitted observation')} ({wrong / self.n:.1%}), against "
                f"{1 - sizes.max() / self.n:.1%} for always choosing the commonest. Expect more "
                "errors on new rows; assess estimates how many."
            )
        shares = [f"{label} ({size:,.0f})" for label, size in zip(self.classes, sizes, strict=True)]
        return [
            *trained.conclusions(),
            *errors,
            trained.describe(),
            f"The classes are {listing(shares)}.",
            *trained.design.summary.sentences(),
        ]

    def cautions(self) -> list[Caution]:
        """Return the reasons for care with this result, each with what to do about it."""
        return self._inner.cautions()

    def tables(self) -> dict[str, Table]:
        """Return the method's estimates, and ``confusion`` on the fitted rows."""
        tables, counts = self._inner.tables(), self._inner.confusion
        if counts is None:
            return tables
        title = "Confusion table on the fitted rows"
        return tables | {"confusion": confusion_table(counts, self.classes, title)}

    def to_dict(self) -> dict[str, Any]:
        """Return what ``--json`` prints: plain values, with None for one that does not exist."""
        trained, error, confusion = self._inner, None, None
        if (counts := trained.confusion) is not None:
            error = 1 - np.trace(counts) / self.n
            confusion = confusion_table(counts, self.classes, "").frame.to_dict("index")
        return plain(
            {
                "formula": self.formula,
                "method": self.method,
                "prior": trained.settings.prior and str(trained.settings.prior),
                "level": self.level,
                "classes": [str(label) for label in self.classes],
                "n": self.n,
                "n_dropped": self.n_dropped,
                "log_evidence": self.log_evidence,
                "train_error": error,
                "train_confusion": confusion,
                "accuracy": {"probabilities": trained.accuracy},
                "data": trained.design.summary.to_dict(),
                "cautions": self.cautions(),
            }
            | trained.record()
        )
