"""What each method of classification must give, and what they share."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesreg._classification.labels import quoted
from bayesreg._classification.rule import Rule
from bayesreg._classification.settings import Settings
from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._data.design.blocks import Blocks
from bayesreg._data.design.codes import labelled_codes, suspected_codes
from bayesreg._data.design.design import Design, Rows
from bayesreg._data.formula.contrasts import Level
from bayesreg._display.cautions import Caution, coded
from bayesreg._display.tables import Table
from bayesreg._fitting.analysis import Analysis
from bayesreg._fitting.predictor import ClassicalFit, Forecast, Predictor

MOST_CLASSES = 200
_MOST_FRACTIONAL = 20  # more labels than this, such as 27.4, are measurements
MOST_COLUMNS = 2_000
_EXTREME = 1e130
PLUGGED_IN = Accuracy("exact", "the estimate plugged in")


@dataclass(frozen=True, eq=False, kw_only=True)
class Trained(Predictor):
    """The workings of a classifier.

    Attributes
    ----------
    max_log_likelihood : float
        NaN if the likelihood has no single maximum.
    rule : Rule or None
        For decisions that are given no rule of their own.
    saved_confusion : array or None
        What `confusion` was when the classifier was saved.
    """

    settings: Settings
    class_sizes: Floats
    max_log_likelihood: float
    warnings: tuple[Caution, ...] = ()
    rule: Rule | None = None
    saved_confusion: Floats | None = None

    @classmethod
    @abstractmethod
    def of(cls, design: Design, settings: Settings) -> Self:
        """Fit the method."""

    @abstractmethod
    def _predict(self, rows: Rows) -> Floats:
        """Return the (n, classes) log probabilities of complete rows."""

    @abstractmethod
    def summary(self, level: float | None) -> pd.DataFrame:
        """Return the estimates and their intervals."""

    @abstractmethod
    def describe(self) -> str:
        """Return the model and its prior, in a sentence or two."""

    @property
    @abstractmethod
    def accuracy(self) -> Accuracy:
        """How the class probabilities are obtained."""

    @property
    def log_evidence(self) -> float | None:
        """The log marginal likelihood, if there is one."""
        return None if self.evidence is None else self.evidence.log

    @property
    @abstractmethod
    def n_parameters(self) -> float:
        """The number of free parameters, for AIC and BIC."""

    @abstractmethod
    def tables(self) -> dict[str, Table]:
        """Return the method's own tables."""

    @abstractmethod
    def record(self) -> dict[str, Any]:
        """Return the method's own JSON keys."""

    def cautions(self) -> list[Caution]:
        """Return the reasons for care."""
        return [
            *self.warnings,
            *self.design.cautions,
            *labelled_codes(self.design),
            *suspected_codes(self.design),
        ]

    def conclusions(self) -> list[str]:
        """Return the method's own findings."""
        return []

    @property
    def analysis(self) -> Analysis | None:
        """Its posterior over models and coefficients, if it is logistic."""
        return None

    @property
    def method(self) -> str:
        """The method's name."""
        return self.settings.method

    @property
    def classes(self) -> tuple[Level, ...]:
        """The class labels, sorted."""
        return self.design.encoder.classes or ()

    def refit(self, design: Design) -> Self:
        """Return the same method on other rows, without warnings."""
        return replace(self.of(design, self.settings), rule=self.rule)

    def lacks(self, what: str, methods: str) -> BayesregError:
        """Return the error for a call that means nothing for this method."""
        return BayesregError(f"The method {self.method} has no {what}. Use {methods}.")

    def require_prior(self) -> None:
        """Refuse a fit by maximum likelihood."""
        if self.settings.prior is None:
            counterpart = "qda-bayes" if self.settings.generative else "logistic"
            raise self.lacks(
                "prior, and so no posterior to sample or to check against PyMC",
                f"its Bayesian counterpart, {counterpart}",
            )

    def log_probabilities(self, rows: Rows) -> Floats:
        """Return the (n, classes) log probabilities; NaN for an incomplete row."""
        result, known = np.full((len(rows), len(self.classes)), np.nan), rows.complete
        if known.any():
            with np.errstate(all="ignore"):
                result[known] = self._predict(rows if known.all() else rows.take(known))
        if np.isnan(result[known]).any():
            raise BayesregError("Some rows' values are too large to give probabilities.")
        return result

    def forecast(self, rows: Rows) -> Forecast:
        """Predict complete rows."""
        logs = self.log_probabilities(rows)
        best = logs.argmax(axis=1).astype(float)
        return Forecast(best, lambda y: logs[np.arange(len(y)), y.astype(np.intp)])

    def classical_fit(self) -> ClassicalFit:
        """Return the maximum of the likelihood."""
        return ClassicalFit(self.n_parameters, self.max_log_likelihood)

    @property
    def scoring_cautions(self) -> list[Caution]:
        """Say if the classes are expected in other proportions than the rows have."""
        if not self.settings.class_priors:
            return []
        return coded(
            class_balance="The errors are for classes as common as they are in the rows scored, "
            "not as class_priors says. To judge it fairly, give test rows with that balance."
        )

    @cached_property
    def confusion(self) -> Floats | None:
        """The counts of the fitted rows by true class and most probable class, if known."""
        if self.saved_confusion is not None or not self.design.has_rows:
            return self.saved_confusion
        rows, counts = self.design.rows, np.zeros((len(self.classes),) * 2)
        best = Blocks.of(self.design, None).map(self.log_probabilities).argmax(axis=1)
        np.add.at(counts, (rows.codes, best), rows.counts)
        return counts


def class_sizes(design: Design) -> Floats:
    """Count the observations of each class, and refuse data that no method can take."""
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
    sizes = np.bincount(rows.codes, rows.counts, len(classes))
    if not sizes.all():
        raise BayesregError(
            f"No row has the class {classes[int(sizes.argmin())]!r}, so it cannot be learned."
        )
    return sizes
