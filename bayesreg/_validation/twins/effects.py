"""The effects in coordinates where NUTS meets no funnel.

Given the hyperparameters, the free variables are standard normal under the likelihood's working
problem. The prior and the Jacobian are stated outright, so a poor map could only slow the sampler.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesreg._validation.twins.proposals import Scales
from bayesreg._validation.twins.terms import Covariance, whitened


def placement(given: Mapping[str, Any], scales: Scales) -> tuple[Any, Any]:
    """Return the centre and the width for which orthogonal effects are centre + width × theta.

    ``gain`` is the length of each effect's weighted column, and ``along`` its product with y.
    """
    ratio = 1 / given["gain"] if scales.spread is None else scales.spread / _stretch(given, scales)
    return ratio**2 * given["along"], ratio * scales.sigma


def _stretch(given: Mapping[str, Any], scales: Scales) -> Any:
    return (1 + (scales.spread * given["gain"]) ** 2) ** 0.5


def one_by_one(given: Mapping[str, Any], scales: Scales) -> Any:
    """Add effects that are orthogonal, and return them. A proper prior stays generative."""
    parts = []
    if "level_sd" in given:
        width = scales.sigma * given["level_sd"]
        parts.append(width * pm.Flat("level"))
        # Flat at one per unit of the intercept, which fixes the evidence's constant.
        pm.Potential("flat_intercept", pt.log(width[0]))
    if "gain" in given:
        centre, width = placement(given, scales)
        if scales.spread is None:
            theta = pm.Flat("theta", shape=given["gain"].shape)
            pm.Potential("flat_slopes", pt.sum(pt.log(width)))
        else:
            stretch = _stretch(given, scales)
            shift = scales.spread / stretch * given["along"] / scales.sigma
            theta = pm.Normal("theta", -shift, stretch)
        parts.append(centre + width * theta)
    return pt.concatenate(parts)


def from_free(given: Mapping[str, Any], scales: Scales, point: Mapping[str, Any]) -> Any:
    """Return the same effects from arrays of the free variables, and their widths."""
    parts = []
    if "level_sd" in given:
        parts.append((0.0, scales.sigma * given["level_sd"], np.asarray(point["level"])[..., None]))
    if "gain" in given:
        parts.append((*placement(given, scales), point["theta"]))
    return (
        np.concatenate([centre + width * free for centre, width, free in parts], axis=-1),
        np.concatenate([width for _, width, _ in parts], axis=-1),
    )


def together(given: Mapping[str, Any], scales: Scales, covariances: Sequence[Covariance]) -> Any:
    """Add the effects of the terms and then those of the coefficients, and return them.

    Those marked ``normal`` are independent, and those marked ``shared`` have the g-prior. The
    others are flat. ``products`` are those of the ``weighted`` columns and the response.
    """
    (sigma, spread), normal, shared = scales, given["normal"], given.get("shared")
    if (gram := given.get("products")) is None:
        independent = whitened(given["weighted"], covariances)[0]
        gram = independent @ independent.T
    entries = [pt.as_tensor([0.0, 1.0]), *(found.root.ravel() for found in covariances)]
    mixing, sd = pt.concatenate(entries)[given["places"]], pt.ones_like(normal)
    if shared is None and spread is not None:
        sd = sd[given["first_slope"] :].set(spread)
    tight = lower = pt.linalg.cholesky(mixing.T @ gram[:-1, :-1] @ mixing + pt.diag(normal / sd**2))
    if shared is not None:
        spread = pt.maximum(spread, 1e-6)  # empirical Bayes may give 0
        tight = lower * pt.sqrt(1 + shared / spread**2)
    centre = pt.linalg.solve_triangular(tight, mixing.T @ gram[:-1, -1], lower=True)
    white = pm.Flat("white", shape=normal.shape)
    effects = pt.linalg.solve_triangular(tight.T, centre + sigma * white, lower=False)
    pm.Potential("jacobian", pt.sum(pt.log(sigma / pt.diag(tight))))
    pm.Potential("effects_prior", normal @ pm.logp(pm.Normal.dist(0, sigma * sd), effects))
    if shared is not None:
        # The slopes come last, so their block of the factor is a root of X̃ᵀX̃.
        density = pm.logp(pm.Normal.dist(0, sigma * spread), lower.T @ effects)
        pm.Potential("slopes_prior", shared @ (density + pt.log(pt.diag(lower))))
    return mixing @ effects
