"""The calls that a fit, an average and a logistic classifier all answer."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import pandas as pd

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.distribution import Distribution
from bayesreg._fitting.analysis import Analysis, Weighting
from bayesreg._fitting.contrasts import read_estimable
from bayesreg._fitting.posterior import Posterior
from bayesreg._fitting.predictor import Fitted, Predictor
from bayesreg._fitting.ratios import ratios, reported


class Inference[P: Predictor, One](Fitted[P]):
    """A posterior over models and coefficients. ``One`` is the result type of a single model."""

    @property
    @abstractmethod
    def _analysis(self) -> Analysis:
        """What answers these calls."""

    @abstractmethod
    def _one(self, model: Analysis) -> One:
        """Return one of the models as a result."""

    @property
    def posterior(self) -> Posterior:
        """The joint posterior of the coefficients; an excluded term counts as zero."""
        return Posterior(self._analysis.posterior)

    @property
    def coefficients(self) -> pd.Series:
        """The coefficients' posterior means. A classifier's are log odds of the second class."""
        return reported(self._analysis, self.posterior.mean)

    @property
    def marginals(self) -> Distribution:
        """Each coefficient's posterior distribution."""
        return self._analysis.posterior.marginals()

    @property
    def map(self) -> pd.Series:
        """The mode of the coefficients' marginal posterior, in the most probable model.

        Under ``hyper-g`` and ``hyper-g-n`` the density is unbounded at zero, so this is the local
        mode nearest to least squares.
        """
        best = self._analysis.best.posterior
        mode = pd.Series(best.mode(), best.index, name="map")
        return mode.reindex(self._analysis.posterior.index, fill_value=0.0)

    @property
    def signs(self) -> pd.DataFrame:
        """By coefficient, the probabilities that it is ``negative``, ``zero`` and ``positive``."""
        return self._analysis.signs.copy()

    def contrast(self, contrasts: Any) -> Distribution:
        """Return the posterior distribution of linear combinations of the coefficients.

        Parameters
        ----------
        contrasts : str, dict, array, DataFrame or list
            An expression such as ``"tension[T.M] - tension[T.H]"``, weights by coefficient name,
            or a weight for every coefficient in order. A list or a table gives several. Write a
            name as it is printed or as the formula has it. ``"a = b"`` means ``a - b``.
        """
        matrix, constants, index = read_estimable(contrasts, self._analysis.design.encoder)
        return self._analysis.posterior.linear(matrix, index, constants)

    @property
    def n_models(self) -> int:
        """The number of models allowed."""
        return self._analysis.n_models

    @property
    def n_saturated(self) -> int:
        """The number of models excluded because they have as many coefficients as rows, or more."""
        return self._analysis.n_saturated

    @property
    def search(self) -> str:
        """How the models were visited: "enumerate" or "mcmc"."""
        return self._analysis.search

    @property
    def accuracy(self) -> dict[str, Accuracy]:
        """How each kind of number was obtained.

        The keys are ``probabilities`` (of terms, sizes and the top models), ``log_evidence``,
        ``moments``, ``intervals`` and ``sets`` (`probability_of_any`). An average adds
        ``total_variation`` and, if there are BIC weights, ``bic`` (for ``weighting="bic"``).
        """
        return self._analysis.accuracy

    def ratios(self, level: float | None = None) -> pd.DataFrame:
        """Return each slope's odds ratio, rate ratio or, for a censored ``log(time)``, time ratio.

        ``ratio`` is the posterior median of exp(coefficient). In an average, it and its interval
        are given that the term is in the model, and ``inclusion`` is the probability of that.

        Parameters
        ----------
        level : float, optional
            As in `summary`.
        """
        return ratios(self._analysis, level)

    @property
    def inclusion(self) -> pd.DataFrame:
        """By term: ``prior``, ``posterior``, ``bic_weight`` and ``log_bayes_factor``.

        A sampled search adds ``mcse``, ``bic_mcse``, ``r_hat`` and ``ess``, and leaves out a Bayes
        factor whose probability it cannot tell from 0 or 1.
        """
        return self._analysis.inclusion

    @property
    def sizes(self) -> pd.DataFrame:
        """By number of terms: ``prior``, ``posterior``, ``bic_weight``; ``mcse`` if sampled."""
        return self._analysis.sizes

    @property
    def top_models(self) -> pd.DataFrame:
        """The 100 most probable models, best first. Their probabilities are not renormalised.

        The columns are ``terms``, ``probability``, ``bic_weight``, ``prior``, ``bayes_factor``
        (against the first row), ``log_evidence`` and ``bic``. A list of formulas adds ``formula``,
        and a sampled search ``mcse``.
        """
        return self._analysis.top_models.copy()

    @property
    def total_variation(self) -> float:
        """The largest gap between the exact probability and the BIC weight of any set of models."""
        return self._analysis.total_variation

    @property
    def disagreements(self) -> list[str]:
        """The terms that the exact probability and the BIC weight put on opposite sides of 1/2."""
        return self._analysis.disagreements

    @property
    def best_model(self) -> One:
        """The most probable model, fitted on its own."""
        return self._one(self._analysis.best)

    @property
    def median_model(self) -> One:
        """The model of the terms whose inclusion probability is above 1/2, fitted on its own."""
        return self.model(self.inclusion.query("posterior > 0.5").index)

    def model(self, terms: str | Sequence[str]) -> One:
        """Return the model that `fit` gives for some of the terms, on the same rows and prior.

        Parameters
        ----------
        terms : str or list of str
        """
        return self._one(self._analysis.submodel(self._analysis.mask(terms)))

    def probability_of_any(
        self, terms: str | Sequence[str], *, weighting: Weighting = "exact"
    ) -> float:
        """Return the probability that at least one of some terms is in the model.

        Collinear terms split their evidence, so each can look doubtful when together they are
        certain. ``accuracy["sets"]`` gives the error, or ``accuracy["bic"]`` under BIC weights.

        Parameters
        ----------
        terms : str or list of str
        weighting : {"exact", "bic"}
        """
        return self._analysis.probability_of_any(self._analysis.mask(terms), weighting)


def analysis_of(result: Inference) -> Analysis:
    """Return what answers a result's calls, or refuse a classifier that has no coefficients."""
    return result._analysis  # noqa: SLF001 - as in `inner`
