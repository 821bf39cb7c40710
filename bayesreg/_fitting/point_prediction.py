"""The single number to predict, given a distribution and a loss."""

import numbers
from typing import Any

import numpy as np

from bayesreg._core.arrays import Floats, as_floats
from bayesreg._core.distribution import Distribution
from bayesreg._core.errors import BayesregError
from bayesreg._core.options import check_choice


def point_prediction(
    distribution: Any, loss: str = "squared", *, under: float = 1.0, over: float = 1.0
) -> Floats:
    """Return the prediction that minimises the expected loss.

    That is the mean under squared loss, the median under absolute loss, and the quantile at
    ``under / (under + over)`` under asymmetric loss.

    Parameters
    ----------
    distribution : Distribution, SciPy distribution or array
        An array holds draws along its first axis; the answer then has their Monte Carlo error.
    loss : {"squared", "absolute", "asymmetric"}
    under, over : float
        For asymmetric loss, the cost of each unit by which the prediction is too low or too high.

    Returns
    -------
    ndarray
    """
    loss = check_choice("loss", loss, ("squared", "absolute", "asymmetric"))
    if not all(
        isinstance(cost, numbers.Real) and 0 < float(cost) < np.inf for cost in (under, over)
    ):
        raise BayesregError(f"under and over must be positive costs; got {under!r} and {over!r}.")
    if loss != "asymmetric" and under != over:
        raise BayesregError("Unequal costs under and over need loss='asymmetric'.")
    p = under / (under + over)
    quantile = getattr(distribution, "ppf", None) or getattr(distribution, "icdf", None)
    if isinstance(distribution, Distribution):
        quantile = distribution.quantile
    if quantile is None:
        draws = as_floats(distribution)
        if not draws.ndim or not len(draws):
            raise BayesregError("Give a Distribution, a SciPy distribution or an array of draws.")
        if loss == "squared":
            return np.asarray(draws.mean(axis=0))
        return np.asarray(np.quantile(draws, p, axis=0, method="averaged_inverted_cdf"))
    if loss != "squared":
        return np.asarray(quantile(p))
    mean = np.asarray(distribution.mean() if callable(distribution.mean) else distribution.mean)
    if not np.isfinite(mean).any() and np.isfinite(quantile(0.5)).any():
        raise BayesregError("This distribution has no mean, so use loss='absolute'.")
    return mean
