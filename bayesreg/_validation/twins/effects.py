"""The effects in coordinates where NUTS meets no funnel.

Given the hyperparameters, the free variables are standard normal under the likelihood's working
problem. The prior and the Jacobian are stated outright, so a poor map could only slow the sampler.
"""

from collections.abc import Sequence
from operator import mul
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesreg._validation.twins.observations import Given
from bayesreg._validation.twins.proposals import Scales
from bayesreg._validation.twins.terms import Covariance, whitened


def placement(given: Given, scales: Scales) -> tuple[Any, Any]:
    """Return the centre and the width for which orthogonal effects are centre + width × theta.

    ``gain`` is the length of each effect's weighted column, and ``along`` its product with y.
    """
    ratio = 1 / given["gain"] if scales.spread is None else scales.spread / _stretch(given, scales)
    return ratio**2 * given["along"], ratio * scales.sigma


def _stretch(given: Given, scales: Scales) -> Any:
    return (1 + (scales.spread * given["gain"]) ** 2) ** 0.5


def one_by_one(given: Given, scales: Scales) -> Any:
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


def from_free(given: Given, scales: Scales, point: Given) -> Any:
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


def together(given: Given, scales: Scales, covariances: Sequence[Covariance]) -> Any:
    """Add the effects of the terms and then those of the coefficients, and return them.

    Those marked ``normal`` are independent, and those marked ``shared`` have the g-prior. The
    others are flat. ``products`` are those of the ``weighted`` columns and the response. A first
    term that is factorised level by level has ``within`` and ``across``, and no part in the rest.
    """
    (sigma, spread), normal, shared = scales, given["normal"], given.get("shared")
    if (gram := given.get("products")) is None:
        independent = whitened(given["weighted"], covariances)[0]
        gram = independent @ independent.T
    roots, levels = [found.root for found in covariances], None
    if "within" in given:
        levels = _Levels(given["within"], given["across"], roots.pop(0))
        gram -= levels.across @ levels.across.T
    products, along, sd = gram[:-1, :-1], gram[:-1, -1], pt.ones_like(normal)
    if "places" in given:
        mixing = pt.concatenate([[0.0, 1.0], *(root.ravel() for root in roots)])[given["places"]]
        products, along = mixing.T @ products @ mixing, mixing.T @ along
    if shared is None and spread is not None:
        sd = sd[given["first_slope"] :].set(spread)
    lower, shrink = pt.linalg.cholesky(products + pt.diag(normal / sd**2)), pt.ones_like(normal)
    if shared is not None:
        spread = pt.maximum(spread, 1e-6)  # empirical Bayes may give 0
        shrink = pt.where(shared, spread / pt.sqrt(1 + spread**2), 1.0)
    centre, white = (
        pt.linalg.solve_triangular(lower, along, lower=True),
        pm.Flat("white", shape=normal.shape),
    )
    turned = shrink * (shrink * centre + sigma * white)
    effects = pt.linalg.solve_triangular(lower.T, turned, lower=False)
    log_diagonal = pt.log(pt.diag(lower))
    pm.Potential("jacobian", pt.log(sigma * shrink) - log_diagonal)
    pm.Potential("effects_prior", normal * pm.logp(pm.Normal.dist(0, sigma * sd), effects))
    if shared is not None:
        # The slopes come last, so their block of the factor is a root of X̃ᵀX̃.
        density = pm.logp(pm.Normal.dist(0, sigma * spread), turned) + log_diagonal
        pm.Potential("slopes_prior", shared * density)
    if "places" in given:
        effects = mixing @ effects
    return pt.concatenate([levels.declare(effects, sigma), effects]) if levels else effects


class _Levels:
    """A group term's rows of the Cholesky factor. Its levels share no rows, so they go at once.

    The cost is then linear in the J levels, where a dense factor's is cubic. ``within`` is
    (s, s, J), with the products among each level's s columns. ``across`` is (s, k, J), with their
    products with the k other columns, the last of which is the response.
    """

    def __init__(self, within: Any, across: Any, root: Any) -> None:
        size, lower = root.type.shape[0], dict[Any, Any]()
        inverse = [_solved(root, column) for column in np.eye(size)]
        for a in range(size):
            for b in range(a + 1):
                left = within[a, b] + sum(map(mul, inverse[a], inverse[b]))
                left -= sum(lower[a, c] * lower[b, c] for c in range(b))
                lower[a, b] = pt.sqrt(left) if a == b else left / lower[b, b]
        self.root, self.lower, self.shape = root, lower, (size, within.shape[2])
        self.across = pt.concatenate(_solved(lower, [across[a] for a in range(size)]), axis=1)

    def declare(self, others: Any, sigma: Any) -> Any:
        """Add the term's s × J effects, given the other effects, and return them."""
        (size, count), lower, found = self.shape, self.lower, dict[int, Any]()
        centre = pt.concatenate([-others, [1.0]]) @ self.across
        turned = (centre + sigma * pm.Flat("white_levels", shape=size * count)).reshape(self.shape)
        for a in reversed(range(size)):
            found[a] = (turned[a] - sum(lower[b, a] * found[b] for b in found)) / lower[a, a]
        effects = [found[a] for a in range(size)]
        # Their prior is N(0, σ² root rootᵀ), whose 1 / σ cancels the Jacobian's σ.
        prior = sum(pm.logp(pm.Normal.dist(), z / sigma) for z in _solved(self.root, effects))
        volume = sum(pt.log(self.root[a, a] * lower[a, a]) for a in found)
        pm.Potential("levels_prior", prior - volume)
        return pt.concatenate(effects)


def _solved(lower: Any, parts: Any) -> list[Any]:
    """Solve a small triangular system entry by entry, so that each entry may be an array."""
    found: list[Any] = []
    for a, part in enumerate(parts):
        found.append((part - sum(lower[a, b] * found[b] for b in range(a))) / lower[a, a])
    return found
