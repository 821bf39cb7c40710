"""The classical criteria: optimism, Cp, AIC, BIC and GCV."""

import numbers
from collections.abc import Iterable

import numpy as np

from bayesreg._core.errors import BayesregError
from bayesreg._core.factor import Factor
from bayesreg._core.subsets import max_log_likelihood
from bayesreg._data.design.design import Design
from bayesreg._fitting.point_estimate import unpenalised


def check_sigma(sigma: float | None) -> float | None:
    """Return a known noise sd, if it is one."""
    if sigma is None:
        return None
    if isinstance(sigma, bool) or not isinstance(sigma, numbers.Real) or not 1e-150 < sigma < 1e150:
        raise BayesregError(f"sigma must be a positive number; got {sigma!r}.")
    return float(sigma)


def noise_of_largest(designs: Iterable[Design]) -> float:
    """Return the unbiased σ̂² of the largest design that least squares fits with a residual."""
    found, least = [], 0
    for design in sorted(designs, key=lambda design: -len(design.encoder.names)):
        if len(design.encoder.names) < least:
            break
        if (estimate := unpenalised(design)) and estimate.sigma > 0:
            # Per unit of mean precision, so that rescaling one candidate's weights changes nothing.
            found.append(estimate.sigma**2 * design.factor.n / design.factor.weight)
            least = len(design.encoder.names)
    return min(found, default=np.nan)


def squared_error_criteria(
    factor: Factor, rss: float, parameters: float, noise: float
) -> dict[str, float]:
    """Return the criteria on the scale of a mean squared error. ``noise`` is on that scale too."""
    n, train = factor.n, rss / factor.weight
    optimism, room = 2 * parameters * noise / n, 1 - parameters / n
    return {
        "train_mse": train,
        "effective_parameters": parameters,
        "optimism": optimism,
        "cp": train + optimism,
        "mallows_cp": n * train / noise - n + 2 * parameters,
        "gcv": train / room**2 if room > 1e-9 else np.nan,
    }


def gaussian_criteria(
    factor: Factor, rss: float, parameters: float, sigma: float | None
) -> dict[str, float]:
    """Return AIC, AICc and BIC. An estimated σ counts as a parameter, as in R."""
    n = factor.n
    if sigma is None:
        log_likelihood = float(max_log_likelihood(factor, np.float64(rss)))
        return information_criteria(log_likelihood, parameters + 1, n)
    log_likelihood = (factor.log_weight - n * np.log(2 * np.pi * sigma**2) - rss / sigma**2) / 2
    found = information_criteria(log_likelihood, parameters, n)
    return found | {"aicc": found["aic"]}  # with σ known, AIC has no bias to correct


def information_criteria(log_likelihood: float, parameters: float, n: int) -> dict[str, float]:
    """Return AIC, AICc and BIC; NaN if the likelihood has no maximum."""
    deviance = -2 * log_likelihood if np.isfinite(log_likelihood) else np.nan
    aic, room = deviance + 2 * parameters, n - parameters - 1
    return {
        "aic": aic,
        "aicc": aic + 2 * parameters * (parameters + 1) / room if room > 0 else np.nan,
        "bic": deviance + parameters * np.log(n),
    }
