"""Regressors on arrays, for scikit-learn's pipelines and searches.

With ``prior="auto"`` they use ``zellner-siow`` wherever its posterior exists. For aliased columns,
as from one-hot encoding, too few rows or an exact fit, they warn and use ``nig`` on the centred
columns, with a prior sd of σ for the effect of one sd of each.

A ``sample_weight`` of whole numbers says how often each row was observed. Any other is a precision
weight, and `predict` is then for a row of average weight. A row of weight zero is left out.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from bayesreg._averaging.average import average
from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError, NoPosteriorError, warn
from bayesreg._core.options import SEED
from bayesreg._data.tables.missing_codes import as_given
from bayesreg._fitting.fit import fit
from bayesreg._fitting.regression import Regression
from bayesreg.priors import NIG, ModelPrior, Prior

__all__ = ["AveragingRegressor", "BayesianRegressor"]


class _FitError(BayesregError, ValueError):
    """scikit-learn expects a ValueError from a fit that fails."""


class _Regressor(RegressorMixin, BaseEstimator):
    prior: Prior | str

    def _fit(
        self,
        x: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        method: Callable[..., Regression],
    ) -> Any:
        inputs, response = validate_data(
            self, x, y, dtype=float, y_numeric=True, ensure_min_samples=2
        )
        weights = _weights(sample_weight, len(inputs))
        inputs, response, weights = (each[weights > 0] for each in (inputs, response, weights))
        counts = np.array_equal(weights, np.round(weights))
        columns = {"y": response}
        if np.any(weights != 1):
            columns["w"] = weights if counts else weights / weights.mean()
            method = partial(method, **{"frequencies" if counts else "weights": "w"})
        automatic = isinstance(self.prior, str) and self.prior == "auto"
        self._origin = np.zeros(inputs.shape[1])
        try:
            try:
                if automatic and (weights.sum() if counts else len(inputs)) < 4:
                    raise NoPosteriorError("With under four rows its predictions have no sd.")
                prior = "zellner-siow" if automatic else self.prior
                table = as_given(self._table(inputs).assign(**columns))
                result = method("y ~ .", table, prior=prior)
            except NoPosteriorError as error:
                if not automatic:
                    raise
                warn(f"Using the prior nig, since zellner-siow cannot be used. {error}")
                self._origin = np.average(inputs, axis=0, weights=weights)
                table = as_given(self._table(inputs).assign(**columns))
                result = method("y ~ .", table, prior=_scaled_prior(inputs, response, weights))
        except BayesregError as error:
            raise _FitError(str(error)) from error
        means = result.coefficients.to_numpy()
        self.result_, self.coef_ = result, means[1:]
        self.intercept_ = float(means[0] - self._origin @ self.coef_)
        return result

    def _table(self, inputs: Floats) -> pd.DataFrame:
        return pd.DataFrame(
            inputs - self._origin, columns=[f"x{j}" for j in range(inputs.shape[1])]
        )

    def predict(self, X: ArrayLike, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """Return the predictive mean of each row and, if asked, its sd, noise included.

        Parameters
        ----------
        X : (m, p) array
        return_std : bool
        """
        check_is_fitted(self, "result_")
        table = self._table(validate_data(self, X, dtype=float, reset=False))
        predictive = self.result_.predict(table.assign(w=1.0))
        return (predictive.mean, predictive.sd) if return_std else predictive.mean


def _weights(given: Any, count: int) -> Floats:
    if given is None or np.isscalar(given):
        given = np.full(count, 1.0 if given is None else given)
    weights = check_array(given, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (count,):
        raise _FitError(f"sample_weight must have shape ({count},); got {weights.shape}.")
    if weights.min() < 0 or not weights.any():
        raise _FitError("sample_weight must not be negative, and needs a weight that is not zero.")
    return weights


def _scaled_prior(inputs: Floats, response: Floats, weights: Floats) -> NIG:
    both = np.column_stack([inputs, response])
    means = np.average(both, axis=0, weights=weights)
    variances = np.average((both - means) ** 2, axis=0, weights=weights)
    size = np.abs(inputs).max(axis=0)
    varies = np.ptp(inputs, axis=0) > 1e-13 * size
    spread = np.where(varies, np.sqrt(variances[:-1]), np.where(size > 0, size, 1))
    mean = np.r_[means[-1], np.zeros(len(spread))]
    return NIG(1, 1e-3 * (float(variances[-1]) or 1.0), np.r_[100, 1 / spread], mean)


class BayesianRegressor(_Regressor):
    """Exact Bayesian linear regression.

    Parameters
    ----------
    prior : priors.Prior or str

    Attributes
    ----------
    coef_, intercept_
        Posterior means.
    result_ : Fit
        The columns are named x0, x1, and so on.
    """

    def __init__(self, prior: Prior | str = "auto") -> None:
        self.prior = prior

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Compute the posterior from (n, p) inputs, n responses and, optionally, n weights."""
        self._fit(X, y, sample_weight, fit)
        return self


class AveragingRegressor(_Regressor):
    """Bayesian linear regression, averaged over subsets of the columns.

    Parameters
    ----------
    prior, model_prior, max_size, search, seed
        As in `average`.

    Attributes
    ----------
    coef_, intercept_
        Averaged posterior means.
    inclusion_ : (p,) array
        Each column's posterior probability of being in the model.
    result_ : Average
    """

    def __init__(
        self,
        prior: Prior | str = "auto",
        *,
        model_prior: ModelPrior | str = "beta-binomial",
        max_size: int | None = None,
        search: str = "auto",
        seed: int = SEED,
    ) -> None:
        self.prior = prior
        self.model_prior = model_prior
        self.max_size = max_size
        self.search = search
        self.seed = seed

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Compute the average from (n, p) inputs, n responses and, optionally, n weights."""
        options = {
            name: getattr(self, name) for name in ("model_prior", "max_size", "search", "seed")
        }
        self.inclusion_ = (
            self._fit(X, y, sample_weight, partial(average, **options))
            .inclusion["posterior"]
            .to_numpy()
        )
        return self
