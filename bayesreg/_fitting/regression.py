"""The calls that a fit and an average both answer."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.distribution import Distribution, in_blocks
from bayesreg._core.errors import BayesregError, within_memory
from bayesreg._core.options import as_names, check_choice
from bayesreg._data.blocks import Blocks
from bayesreg._data.design import Design
from bayesreg._data.rows import Rows
from bayesreg._data.source import Data
from bayesreg._display.formats import SUMMARY, reproducing
from bayesreg._display.records import plain
from bayesreg._display.results import Result
from bayesreg._display.tables import Table, formatted
from bayesreg._fitting.aliasing import read_estimable
from bayesreg._fitting.posterior import Posterior
from bayesreg.priors import Prior

if TYPE_CHECKING:
    from bayesreg._fitting.fit import Fit

Weighting = Literal["exact", "bic"]


@dataclass(frozen=True, eq=False, repr=False)
class Regression(Result):
    """What `Fit` and `Average` have in common. A fit is an average of one model.

    Attributes
    ----------
    prior : priors.Prior
    level : float
        The probability of the intervals that it reports.
    """

    _design: Design
    prior: Prior
    level: float

    @property
    @abstractmethod
    def posterior(self) -> Posterior:
        """The joint posterior of the coefficients."""

    @property
    @abstractmethod
    def log_evidence(self) -> float | None:
        """The log marginal likelihood; None if there is none, as under ``flat``."""

    @property
    @abstractmethod
    def n_models(self) -> int:
        """The number of models allowed."""

    @property
    @abstractmethod
    def inclusion(self) -> pd.DataFrame:
        """By term: ``prior``, ``posterior``, ``bic_weight`` and ``log_bayes_factor``."""

    @property
    @abstractmethod
    def top_models(self) -> pd.DataFrame:
        """The 100 most probable models, best first.

        The columns are ``terms``, ``probability``, ``bic_weight``, ``prior``, ``bayes_factor``
        (against the first row), ``log_evidence`` and ``bic``.
        """

    @property
    @abstractmethod
    def accuracy(self) -> dict[str, Accuracy]:
        """How each kind of number was obtained."""

    @property
    @abstractmethod
    def best_model(self) -> "Fit":
        """The most probable model, fitted on its own."""

    @abstractmethod
    def _refit(self, design: Design) -> Self:
        """Return the same analysis of other rows, without warnings."""

    @abstractmethod
    def _warned(self) -> Self:
        """Raise the warnings that this result calls for, and return it."""

    @within_memory
    def update(self, data: Data) -> Self:
        """Return the result on these rows and the earlier ones together.

        Parameters
        ----------
        data : DataFrame, path or Source
            More rows, with the same columns.
        """
        return self._refit(self._design.extended(data))._warned()

    @property
    def formula(self) -> str:
        """The formula; several are joined by semicolons."""
        return "; ".join(self._design.encoder.formulas)

    @property
    def n(self) -> int:
        """The number of observations used."""
        return self._design.factor.n

    @property
    def n_dropped(self) -> int:
        """The number of rows dropped for a missing value."""
        return self._design.summary.n_dropped

    @property
    def coefficients(self) -> pd.Series:
        """The coefficients' posterior means."""
        return self.posterior.mean

    @property
    def marginals(self) -> Distribution:
        """Each coefficient's posterior distribution."""
        return self.posterior._marginals()

    @property
    def sigma(self) -> Distribution:
        """The posterior distribution of the noise's standard deviation."""
        return self.posterior._sigma()

    @property
    def map(self) -> pd.Series:
        """The mode of the coefficients' marginal posterior, in the most probable model."""
        return self.best_model.map.reindex(self.posterior._index, fill_value=0.0)

    @property
    def signs(self) -> pd.DataFrame:
        """By coefficient, the probabilities that it is ``negative``, ``zero`` and ``positive``."""
        return self._signs.copy()

    @cached_property
    def _signs(self) -> pd.DataFrame:
        given = self.posterior._marginals(conditional=True)
        below, up_to = given.cdf(np.array([[-np.finfo(float).tiny], [0.0]]))
        included = self._included("exact")
        shares = {"negative": below, "zero": up_to - below, "positive": 1 - up_to}
        signs = pd.DataFrame(shares, self.posterior._index).mul(included, axis=0)
        signs[included == 0] = 0.0
        return signs.assign(zero=signs["zero"].fillna(0) + (1 - included))

    def summary(
        self,
        level: float | None = None,
        *,
        conditional: bool = False,
        weighting: Weighting = "exact",
    ) -> pd.DataFrame:
        """Return each coefficient's posterior ``mean`` and ``sd`` and its interval.

        Parameters
        ----------
        level : float, optional
            The probability between ``lower`` and ``upper``; by default the result's own.
        conditional : bool
            In an average, condition on the coefficient's term being in the model. Otherwise an
            excluded term counts as zero. It is NaN if no retained model has the term with a
            probability above the smallest float.
        weighting : {"exact", "bic"}
            In an average, weight the same models' posteriors by their probabilities or by BIC.
        """
        if level is None and not conditional and weighting == "exact":
            return self._summary.copy()
        posterior = self._weighted(weighting)
        table = posterior._marginals(conditional).summary(level)
        if conditional and posterior._all_models:
            # The moments over all models give the conditional ones, unless inclusion is very rare.
            whole, p = posterior._marginals(), self._included(weighting)
            common = p > 1e-6
            mean, p = whole.mean[common] / p[common], p[common]
            table.loc[common, "mean"] = mean
            table.loc[common, "sd"] = np.sqrt(whole.sd[common] ** 2 / p - mean**2 * (1 - p))
        return table

    def contrast(self, contrasts: Any) -> Distribution:
        """Return the posterior distribution of linear combinations of the coefficients.

        Parameters
        ----------
        contrasts : str, dict, array, DataFrame or list
            An expression such as ``"tension[T.M] - tension[T.H]"``, weights by coefficient name,
            or a weight for every coefficient in order. A list or a table gives several. Write a
            name as it is printed or as the formula has it. ``"a = b"`` means ``a - b``.
        """
        matrix, constants, index = read_estimable(contrasts, self._design.encoder)
        return self.posterior._linear(matrix, index, constants)

    def predict(self, new: Data | None = None, *, weighting: Weighting = "exact") -> Distribution:
        """Return the predictive distribution of a new observation, noise included, for each row.

        Parameters
        ----------
        new : DataFrame, path or Source, optional
            The predictors; by default the rows that were fitted. A row with a missing value gives
            NaN, with a warning, so that output rows line up with input rows.
        weighting : {"exact", "bic"}
            As in `summary`.
        """
        return self._predict(new, weighting, noise=True)

    def predict_mean(
        self, new: Data | None = None, *, weighting: Weighting = "exact"
    ) -> Distribution:
        """Return the posterior distribution of the mean response for each row.

        Parameters
        ----------
        new, weighting
            As in `predict`.
        """
        return self._predict(new, weighting, noise=False)

    def log_bayes_factor(self, other: "Regression") -> float:
        """Return the log of this result's evidence over another's.

        Parameters
        ----------
        other : Fit or Average
            For the same response on the same rows, under a prior of the same family.
        """
        if reason := self._why_no_bayes_factor(other):
            raise BayesregError(reason)
        return float(self.log_evidence or 0.0) - float(other.log_evidence or 0.0)

    def _why_no_bayes_factor(self, other: "Regression") -> str | None:
        if not isinstance(other, Regression):
            return f"A Bayes factor compares two fits or averages; got {type(other).__name__}."
        for result in self, other:
            if result.log_evidence is None:
                return f"There is no Bayes factor: one result has no evidence ({result.prior})."
        if self.prior._evidence_family != other.prior._evidence_family:
            return (
                f"There is no Bayes factor between the priors {self.prior.name} and "
                f"{other.prior.name}: the g family's evidence has an arbitrary constant. "
                "Compare them by elpd_loo."
            )
        mine, theirs = self._design, other._design
        if mine.encoder.response != theirs.encoder.response:
            return (
                f"The responses {mine.encoder.response} and {theirs.encoder.response} differ, so "
                "their evidences are densities of different things."
            )
        if not mine.has_rows or not theirs.has_rows:
            first, second = [[d.factor.n, d.factor.means[-1], d.factor.tss] for d in (mine, theirs)]
            same = np.allclose(
                first, second, rtol=1e-9, atol=1e-9 * np.sqrt(mine.factor.tss / self.n)
            )
        else:
            same = _observations(mine).equals(_observations(theirs))
        if not same:
            return (
                f"The two results use different rows ({self.n:,} and {other.n:,}). "
                "Fit both to the same rows, as compare does."
            )
        return None

    def _mask(self, terms: str | Sequence[str]) -> Bools:
        mask = np.zeros(len(self._design.encoder.terms), bool)
        mask[[self._design.encoder.term_index(name) for name in as_names(terms, "terms")]] = True
        return mask

    def _weighted(self, weighting: Weighting) -> Posterior:
        check_choice("weighting", weighting, ("exact", "bic"))
        return self.posterior

    def _included(self, weighting: Weighting) -> Floats:
        """Return the probability that each coefficient is in the model."""
        return np.ones(len(self.posterior.names))

    @within_memory
    def _predict(self, new: Data | None, weighting: Weighting, noise: bool) -> Distribution:
        blocks, posterior = Blocks.of(self._design, new), self._weighted(weighting)

        def of(rows: Rows) -> Distribution:
            offset = 0.0 if rows.offset is None else rows.offset
            return posterior._linear(rows.x, rows.index, offset, noise / rows.precision)

        if len(blocks.rows) <= blocks.step:
            return of(blocks.take(slice(None)))
        rows = blocks.rows
        return in_blocks(
            lambda positions: of(blocks.take(positions)), rows.index, rows.complete, blocks.step
        )

    @cached_property
    def _summary(self) -> pd.DataFrame:
        return self.marginals.summary()

    @property
    def _moment_accuracy(self) -> Accuracy:
        return self.prior._accuracy

    def _estimates(
        self, title: str, frame: pd.DataFrame, caption: str, level: float | None = None
    ) -> Table:
        """Return a table of means, sds and intervals, each marked with its accuracy."""
        accuracy = dict.fromkeys(frame.columns, self.posterior.accuracy)
        accuracy |= dict.fromkeys(["mean", "sd"], self._moment_accuracy)
        caption += f" The {100 * (level or self.level):g}% interval is equal-tailed."
        return formatted(Table(title, frame, accuracy, caption), SUMMARY)

    def _coefficient_table(self, title: str, frame: pd.DataFrame, caption: str) -> Table:
        sigma = float(self.sigma.mean[0])
        formats = reproducing("mean", "sd", frame.index, self._design.factor, sigma)
        return formatted(self._estimates(title, frame, caption), formats)

    def _sigma_table(self) -> Table:
        table = self._estimates(
            "Noise", self.sigma.summary().rename_axis("parameter"), "The sd of the noise, σ."
        )
        return replace(table, accuracy=self.posterior.accuracy)

    def to_dict(self) -> dict[str, Any]:
        """Return what ``--json`` prints: plain values, with None for one that does not exist."""
        return plain(
            {
                "formula": self.formula,
                "prior": str(self.prior),
                "level": self.level,
                "n": self.n,
                "n_dropped": self.n_dropped,
                "log_evidence": self.log_evidence,
                "log_evidence_is_maximum": self.prior._evidence_is_maximum,
                "coefficients": self._summary.to_dict("index"),
                "sigma": self.sigma.summary().iloc[0].to_dict(),
                "accuracy": self.accuracy,
                "data": self._design.summary.to_dict(),
                "cautions": self.cautions(),
            }
        )


def _observations(design: Design) -> pd.Series:
    """Return how often each value of the response was observed."""
    rows = design.rows
    counts = np.ones(len(rows)) if rows.frequencies is None else rows.frequencies
    return pd.Series(counts).groupby(rows.y).sum()
