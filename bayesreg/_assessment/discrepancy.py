"""How far a fit is from a known truth: what Cp and AIC estimate."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesreg._assessment.candidates import check_candidate
from bayesreg._assessment.classical import check_sigma
from bayesreg._assessment.losses import response_of
from bayesreg._core.arrays import Floats, as_floats
from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import inner
from bayesreg._display.results import Result
from bayesreg._display.wording import counted


def discrepancy(result: Result, mean: ArrayLike, sigma: float) -> pd.Series:
    """Measure a regression against the true model, at the rows that it was fitted to.

    The fit is taken as a Gaussian about its point predictions, with the maximum-likelihood noise.

    Parameters
    ----------
    result : Fit, Average or LeastSquares
    mean : array
        The true mean response of each row used, offset included.
    sigma : float
        The true sd of the Gaussian noise, at a precision weight of 1.

    Returns
    -------
    Series
        - ``l2``: the mean squared gap between the fitted and true means.
        - ``in_sample_error``: the expected squared error on fresh responses at the same rows,
          which is ``l2`` plus the noise. ``cp`` estimates it.
        - ``kl``: the Kullback-Leibler divergence from the true model to the fit, per observation.
        - ``expected_deviance``: −2 times the expected log likelihood of fresh responses at the
          same rows, which is 2n ``kl`` plus a constant. ``aic`` and ``aicc`` estimate it.
    """
    candidate, noise = inner(check_candidate(result)), (check_sigma(sigma) or np.nan) ** 2
    if candidate.classifies or np.isnan(noise):
        raise BayesregError("discrepancy needs a regression, and the true sd of its noise.")
    rows, truth = candidate.design.rows, as_floats(mean)
    if truth.shape not in ((), (1,), (len(rows),)) or not np.isfinite(truth).all():
        raise BayesregError(
            f"mean needs a number for each of the {counted(len(rows), 'row')} used."
        )
    factor, fitted = candidate.design.factor, candidate.forecast(rows).point
    weights, n = rows.counts * rows.precision, factor.n
    gap, variance = weights @ (fitted - truth) ** 2, weights @ (response_of(rows) - fitted) ** 2 / n
    kl: float | Floats = np.inf
    if variance > 0:
        kl = (np.log(variance / noise) + (noise + gap / n) / variance - 1) / 2
    found = {
        "l2": gap / factor.weight,
        "in_sample_error": (gap + n * noise) / factor.weight,
        "kl": kl,
        "expected_deviance": n * (2 * kl + np.log(2 * np.pi * noise) + 1) - factor.log_weight,
    }
    return pd.Series(found, name="discrepancy")
