"""The mean of the logistic function over a normal distribution, by quadrature."""

import numpy as np
from scipy.special import expit, log_expit, log_ndtr, logsumexp

from bayesreg._core.arrays import Floats
from bayesreg._core.blocks import blocks

# The trapezoid rule's step must shrink as the logistic function's poles close in on the real line.
_SPREADS = np.array([0.0, 0.25, 0.7, 1.4, 2.8])
_STEP = 0.5
_MOST_NODES = 164  # that any of the rules below has


def log_class_probabilities(mean: Floats, sd: Floats) -> Floats:
    """Return log E[σ(−η)] and log E[σ(η)] for η ~ N(mean, sd²), along a new last axis.

    Even a tiny probability has a relative error below 1e-10.
    """
    smaller = _log_mean(-np.abs(mean).ravel(), sd.ravel()).reshape(mean.shape)
    smaller = np.where(mean == 0, -np.log(2), smaller)
    both = np.stack([smaller, np.where(mean == 0, smaller, np.log1p(-np.exp(smaller)))], axis=-1)
    return np.where(mean[..., None] > 0, both, both[..., ::-1])


def _log_mean(mean: Floats, sd: Floats) -> Floats:
    # σ(η) = exp(η) σ(−η), which reflects the far tail to where the integrand stays on the grid.
    tilt = np.minimum(mean + sd**2 / 2, 0)
    mean = mean - 2 * tilt
    result, tiers = np.empty(len(mean)), np.searchsorted(_SPREADS, sd)
    for tier in np.unique(tiers):
        chosen = np.flatnonzero(tiers == tier)
        for part in (chosen[some] for some in blocks(len(chosen), _MOST_NODES)):
            if tier == 0:
                result[part] = log_expit(mean[part])
            elif tier == 1:
                z, weights = np.polynomial.hermite_e.hermegauss(6)
                each = expit(mean[part, None] + sd[part, None] * z)
                result[part] = np.log(each @ (weights / weights.sum()))
            elif tier < len(_SPREADS):
                result[part] = _over_the_normal(mean[part], sd[part], _STEP / _SPREADS[tier])
            else:
                result[part] = _over_the_logistic(mean[part], sd[part])
    return result + tilt


def _over_the_normal(mean: Floats, sd: Floats, step: float) -> Floats:
    z = np.arange(-7.5, 9.0, step)
    weights = np.exp(-(z**2) / 2)
    return np.log(expit(mean[:, None] + sd[:, None] * z) @ (weights / weights.sum()))


def _over_the_logistic(mean: Floats, sd: Floats) -> Floats:
    """Integrate P(η > t) over a standard logistic t, which is the smoother way for a wide η."""
    t = np.arange(-54.0, 28.0, _STEP)
    log_weights = log_expit(t) + log_expit(-t) + np.log(_STEP)
    return logsumexp(log_ndtr((mean[:, None] - t) / sd[:, None]) + log_weights, axis=1)
