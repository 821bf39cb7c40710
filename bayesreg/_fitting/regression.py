"""The calls that a fit and an average both answer."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesreg._core.distribution import Distribution, drawn_by
from bayesreg._core.errors import BayesregError, within_memory
from bayesreg._core.facade import inner
from bayesreg._core.families import GAUSSIAN
from bayesreg._data.design.blocks import Blocks
from bayesreg._data.design.design import Design
from bayesreg._data.design.updating import extended
from bayesreg._data.readers.source import Data
from bayesreg._display.cautions import Caution
from bayesreg._display.records import plain
from bayesreg._fitting import hyperparameters, likelihoods
from bayesreg._fitting.analysis import Analysis, Weighting
from bayesreg._fitting.inference import Inference
from bayesreg._fitting.ratios import ratio_name, reported
from bayesreg._fitting.response_scale import on_original_scale
from bayesreg._models.posterior.predictions import in_typical_group
from bayesreg.priors import Prior


class Regression[A: Analysis, One](Inference[A, One]):
    """What `Fit` and `Average` have in common. A fit is an average of one model."""

    @property
    def _analysis(self) -> Analysis:
        return self._inner

    @property
    def prior(self) -> Prior:
        """The prior within each model."""
        return self._inner.prior

    @property
    def level(self) -> float:
        """The probability of the intervals that it reports."""
        return self._inner.level

    @property
    def log_evidence(self) -> float | None:
        """The log marginal likelihood; None under ``flat``, and a maximum under empirical Bayes.

        An average's is log Σ p(M) p(y | M). From a sampled search it is an estimate, or None.
        """
        return self._inner.log_evidence

    @property
    def sigma(self) -> Distribution:
        """The posterior distribution of the noise's sd or, for Student noise, of its scale."""
        return self._inner.posterior.parameter("sigma")

    @property
    def family(self) -> str:
        """The name of the response's family."""
        family = self._inner.design.encoder.schema.family
        return family.name if family else GAUSSIAN

    @property
    def dispersion(self) -> Distribution:
        """The posterior of d: the variance is μ + d²μ² (negative binomial) or d²μ² (gamma)."""
        return likelihoods.parameter(self._inner, "dispersion")

    @property
    def nu(self) -> Distribution:
        """The posterior of ν, the degrees of freedom of Student noise."""
        return likelihoods.parameter(self._inner, "nu")

    @property
    def cutpoints(self) -> Distribution:
        """The posterior of an ordinal model's cutpoints cₖ, where P(y ≤ k) = logistic(cₖ - η)."""
        return likelihoods.cutpoints(self._inner)

    def row_weights(self) -> pd.Series:
        """Return how much each fitted row counts under Student noise.

        A typical row has a weight near 1, and an outlier one near 0. These are means over
        posterior draws, and are good to about two digits.
        """
        return likelihoods.weights(self._inner)

    @property
    def groups(self) -> Distribution | None:
        """The sds of the group effects, in the data's units; None without a group term.

        They are named ``g`` for intercepts and ``x | g`` for slopes.
        """
        return hyperparameters.hyperparameters(self._inner, "groups")

    @property
    def icc(self) -> Distribution | None:
        """Each group term's share of the unexplained variance; None with slopes or weights."""
        return hyperparameters.hyperparameters(self._inner, "icc")

    @property
    def rho(self) -> Distribution | None:
        """The correlation of the noise at neighbouring times; None without ``ar1``."""
        return hyperparameters.hyperparameters(self._inner, "rho")

    @property
    def spread(self) -> Distribution | None:
        """The logs of what multiplies the noise's sd; None without ``spread``.

        There is one for each level of a factor, and one for an sd of each number.
        """
        return hyperparameters.hyperparameters(self._inner, "spread")

    def group_effects(self, name: str | None = None) -> Distribution:
        """Return each group's effect: how far its intercept or slope lies from the overall one.

        Parameters
        ----------
        name : str, optional
            One of the names of `groups`, or a control. By default, the first.
        """
        return hyperparameters.group_effects(self._inner, name)

    @within_memory
    def update(self, data: Data) -> Self:
        """Return the result on these rows and the earlier ones together.

        Parameters
        ----------
        data : DataFrame, path or Source
            More rows, with the same columns.
        """
        again: Any = self._inner.refit(extended(self._inner.design, data))
        return type(self)(again.warned())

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
        return reported(self._inner, self._inner.summary(level, conditional, weighting))

    @within_memory
    def predict(
        self,
        new: Data | None = None,
        *,
        weighting: Weighting = "exact",
        original_scale: bool = False,
        typical: bool = False,
    ) -> Distribution:
        """Return the predictive distribution of a new observation, noise included, for each row.

        Parameters
        ----------
        new : DataFrame, path or Source, optional
            The predictors; by default the rows that were fitted. A row with a missing value gives
            NaN, with a warning, so that output rows line up with input rows.
        weighting : {"exact", "bic"}
            As in `summary`.
        original_scale : bool
            For a response such as ``log(y)``, predict y itself. The summary then has a ``median``,
            and a mean that does not exist is NaN.
        typical : bool
            Predict for a typical group, whose own effects are zero. Otherwise a known group has
            its own effects, and those of a new group are unknown, which widens the prediction.
        """
        return self._predicted(new, weighting, True, original_scale, typical)

    @within_memory
    def predict_mean(
        self,
        new: Data | None = None,
        *,
        weighting: Weighting = "exact",
        original_scale: bool = False,
        typical: bool = False,
    ) -> Distribution:
        """Return the posterior distribution of the mean response for each row.

        In the binomial family that is the risk: the probability of a success in one trial. In
        the ordinal family it is the mean of the categories' numbers, or of 1, 2, 3 for labels.

        Parameters
        ----------
        new, weighting, typical
            As in `predict`.
        original_scale : bool
            For a response such as ``log(y)``, undo the transform. That gives the posterior of the
            median of y at each row, and not of its mean.
        """
        return self._predicted(new, weighting, False, original_scale, typical)

    def probabilities(self, new: Data | None = None) -> pd.DataFrame:
        """Return the predictive probability of each category of an ordinal response, by row.

        Parameters
        ----------
        new
            As in `predict`.
        """
        return likelihoods.probabilities(self._inner, self.predict(new))

    def survival(self, times: ArrayLike, new: Data | None = None) -> pd.DataFrame:
        """Return survival curves: for each row, the probability of lasting beyond each time.

        Parameters
        ----------
        times : float or list of float
            In the data's own unit, even if the response is ``log(time)``.
        new
            As in `predict`.
        """
        undo = self._inner.model.likelihood.has_sigma
        return likelihoods.survival(self.predict(new, original_scale=undo), times)

    def _predicted(
        self, new: Data | None, weighting: Weighting, noise: bool, undo: bool, typical: bool
    ) -> Distribution:
        analysis = self._inner
        blocks, posterior = Blocks.of(analysis.design, new), analysis.weighted(weighting)
        if typical:
            blocks = replace(blocks, rows=in_typical_group(analysis.design, blocks.rows))
        draw = partial(analysis.model.draw_predictions, posterior, blocks, noise)
        found = drawn_by(analysis.predict(blocks, weighting, noise), draw)
        return on_original_scale(found, analysis) if undo else found

    def log_bayes_factor(self, other: "Regression") -> float:
        """Return the log of this result's evidence over another's.

        Parameters
        ----------
        other : Fit or Average
            For the same response on the same rows, under a prior of the same family.
        """
        if not isinstance(other, Regression):
            raise BayesregError(
                f"A Bayes factor compares two fits or averages; got {type(other).__name__}."
            )
        if reason := why_no_bayes_factor(self._inner, inner(other)):
            raise BayesregError(reason)
        return float(self.log_evidence or 0.0) - float(other.log_evidence or 0.0)

    def cautions(self) -> list[Caution]:
        """Return the reasons for care with this result, each with what to do about it."""
        return list(self._inner.cautions)

    def to_dict(self) -> dict[str, Any]:
        """Return what ``--json`` prints: plain values, with None for one that does not exist."""
        analysis = self._inner
        has_sigma = analysis.model.likelihood.has_sigma
        of_family = {}
        if (family := analysis.design.encoder.schema.family) and ratio_name(analysis):
            d = self.dispersion.summary().iloc[0].to_dict() if family.dispersed else None
            of_family = {"ratios": self.ratios().to_dict("index"), "dispersion": d}
        return plain(
            {
                "formula": self.formula,
                "family": self.family,
                "prior": str(self.prior),
                "level": self.level,
                "n": self.n,
                "n_dropped": self.n_dropped,
                "log_evidence": self.log_evidence,
                "log_evidence_is_maximum": analysis.model.coefficients.evidence_is_maximum,
                "coefficients": self.summary().to_dict("index"),
                "sigma": self.sigma.summary().iloc[0].to_dict() if has_sigma else None,
                **of_family,
                **likelihoods.record(analysis),
                "accuracy": self.accuracy,
                "data": analysis.design.summary.to_dict(),
                "cautions": self.cautions(),
            }
            | hyperparameters.record(analysis)
        )


def why_no_bayes_factor(one: Analysis, other: Analysis) -> str | None:
    """Return why two evidences cannot be compared, if they cannot."""
    if one.evidence is None or other.evidence is None:
        lacking = other if one.evidence else one
        return f"There is no Bayes factor: one result has no evidence ({lacking.prior})."
    if reason := one.evidence.mismatch(other.evidence):
        return reason
    mine, theirs = one.design, other.design
    if mine.encoder.response != theirs.encoder.response:
        return (
            f"The responses {mine.encoder.response} and {theirs.encoder.response} differ, so "
            "their evidences are densities of different things."
        )
    if not (mine.encoder.schema.reducible or (mine.has_rows and theirs.has_rows)):
        return "This Bayes factor needs the rows of both results, and one was saved without them."
    if not mine.has_rows or not theirs.has_rows:
        first, second = [[d.factor.n, d.factor.means[-1], d.factor.tss] for d in (mine, theirs)]
        same = np.allclose(
            first, second, rtol=1e-9, atol=1e-9 * np.sqrt(mine.factor.tss / mine.summary.n)
        )
    else:
        same = _observations(mine).equals(_observations(theirs))
    if not same:
        return (
            f"The two results use different rows ({mine.summary.n:,} and {theirs.summary.n:,}). "
            "Fit both to the same rows, as compare does."
        )
    return None


def _observations(design: Design) -> pd.Series:
    """Return how often each value of the response was observed."""
    rows = design.rows
    keys = [rows.y] if rows.censoring is None else [rows.y, rows.censoring]
    return pd.Series(rows.counts).groupby(keys).sum()
