"""What is known of one model: by the series alone, or corrected by importance sampling."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from bayesreg._core.arrays import Floats
from bayesreg._models.integration.importance import REPLICATES, Proposal, WeightedPoints, pareto_k
from bayesreg._models.posterior.cloud import moments_of, thin

FEWEST_DRAWS, USUAL_DRAWS, MOST_DRAWS = 2**10, 2**14, 2**16
WORK = 2**28  # draws times rows, for one model
MOST_K = 0.7
_HARMLESS = 10.0  # a largest weight, over the mean, that cannot matter whatever the tail's shape
_FEWEST_EFFECTIVE = 30  # points, below which a sample is worse than the approximation
_TAILS = np.array([0.025, 0.975])


class Errors(NamedTuple):
    """Of the log evidence; and the largest, in sds, of the moments and of 95% interval ends."""

    evidence: float
    moments: float
    intervals: float


GOAL = Errors(0.003, 0.005, 0.03)


class Estimate(NamedTuple):
    """One model's evidence and posterior. The first ten fields are those of a `Cloud`.

    Attributes
    ----------
    skew
        How far from normal the series finds the posterior. Its errors grow with this.
    draws, pareto_k
        Zero and NaN unless it was sampled.
    doubtful
        Whether the weights' tail is too heavy for the errors to be trusted.
    roughness
        How far, in sds, a normal with the same moments would miss the interval ends.
    replicates
        For each replicate, its log evidence and then the user's coefficients' means and variances.
        A series has one row.
    sample
        In a model with terms, all its unknowns at the points that ``centres`` came from.
    """

    log_evidence: float
    weights: Floats
    centres: Floats
    root: Floats
    dispersion: Floats
    blur: float
    loose: Floats
    order: float
    drift: Floats
    shrinkage: float
    errors: Errors
    skew: float
    replicates: Floats
    draws: int = 0
    pareto_k: float = np.nan
    doubtful: bool = False
    roughness: float = 0.0
    sample: Any = None

    def thinned(self, count: int) -> "Estimate":
        """Return the posterior on about ``count`` points, with the same mean and covariance."""
        count = max(count, 8 * len(self.root))
        if 2 * count > len(self.weights) or self.roughness > 0.5:
            return self
        picks, centres = thin(self.weights, self.centres, self.root, count)
        weights = np.full(count, 1 / count)
        d = self.dispersion[picks]
        d = d * (self.weights @ self.dispersion / max(d.mean(), 1e-300))
        sample = self.sample and self.sample.take(picks)
        return self._replace(weights=weights, centres=centres, dispersion=d, sample=sample)


def power_of_two(count: float) -> int:
    """Return the least power of two that is at least ``count``."""
    return 1 << int(np.ceil(np.log2(max(count, 1))))


def correct(
    proposal: Proposal,
    read: Callable[[WeightedPoints, Proposal], Estimate],
    draws: int,
    most: int,
    goal: Errors | None,
) -> Estimate:
    """Sample one model with ``draws`` points, or up to ``most`` if they miss a ``goal``."""
    draws = min(draws, most)
    pilot = min(
        draws, max(2 * FEWEST_DRAWS, power_of_two(64 * proposal.centres.shape[1])), most // 2
    )
    proposal, drawn = proposal.adapted(max(pilot, min(draws, FEWEST_DRAWS)))
    if len(drawn.strata) < draws:
        drawn = proposal.draw(draws, seed=100)
    found = read(drawn, proposal)
    while draws < most and (found.doubtful or (goal and np.greater(found.errors, goal).any())):
        draws = min(4 * draws, most)
        proposal = proposal.refitted(drawn) if found.doubtful else proposal
        found = read(drawn := proposal.draw(draws, seed=101), proposal)
        if goal is None:
            break
    return found


def summarise(
    drawn: WeightedPoints,
    series: Estimate,
    kernel: Floats,
    back: Floats,
    users: Floats,
    dispersed: bool,
) -> Estimate:
    """Find a sample's errors, and blur its points without changing their mean or covariance.

    The points begin with k coefficients, which ``back`` maps to the held ones and ``users`` to the
    user's, and then any log dispersion. ``kernel`` is a root of their covariance at the mode.
    """
    k, weights, count = len(back), drawn.weights, len(drawn.strata)
    if len(series.centres) and not drawn.effective > _FEWEST_EFFECTIVE:
        return series._replace(pareto_k=pareto_k(drawn.log_weights), doubtful=True)
    # A point with no weight may lie so far out that its powers overflow.
    theta = np.where(
        weights[:, None] > 1e-200, drawn.points[:, :k], drawn.points[weights.argmax(), :k]
    )
    mean, spread = moments_of(weights, theta)
    values = (theta - mean) @ users.T
    sd = np.sqrt(weights @ values**2)
    z = values / sd
    third, fourth = np.abs(weights @ (z * z * z)), np.abs(weights @ (z * z) ** 2 - 3)
    roughness = float(np.max(0.47 * third + 0.07 * fourth))

    own = softmax(drawn.log_weights.reshape(REPLICATES, 1, -1), axis=2)
    blocks = values.reshape(REPLICATES, -1, k)
    means, variances = (own @ blocks)[:, 0], (own @ blocks**2)[:, 0]
    heavy = np.abs(users @ np.linalg.solve(back, series.loose)).sum(axis=1)
    heavy = heavy > 1e-7 * np.linalg.norm(users, axis=1) if series.order <= 2 else heavy < 0
    moments = np.maximum(means.std(axis=0, ddof=1), variances.std(axis=0, ddof=1) / (2 * sd)) / sd
    order = np.argsort(blocks, axis=1)
    below = np.cumsum(np.take_along_axis(own.mT, order, axis=1), axis=1)
    places = np.minimum((below[..., None] < _TAILS).sum(axis=1), count // REPLICATES - 1).mT
    ends = np.take_along_axis(blocks, np.take_along_axis(order, places, axis=1), axis=1)
    # Where there is no sd, a quarter of the interval stands for it.
    unit = np.where(heavy, np.ptp(ends.mean(axis=0), axis=0) / 4, sd)
    each = drawn.log_evidences
    total = float(np.logaddexp.reduce(each) - np.log(REPLICATES))
    spreads = (
        np.exp(each - total).std(ddof=1),
        moments[~heavy].max(initial=0),
        np.max(ends.std(axis=0, ddof=1) / unit),
    )

    # The blur loses 1.5 h² of the skewness, so it narrows as the posterior departs from a normal.
    h = float(np.clip(np.sqrt(0.002 / max(roughness, 1e-9)), 0.04, 0.5))
    kernel = np.linalg.cholesky(kernel @ kernel.T)
    axes, lengths, _ = np.linalg.svd(np.linalg.solve(kernel, np.linalg.cholesky(spread)))
    axes, widths = kernel @ axes, h * np.minimum(lengths, 1)
    keep = (axes * np.sqrt(1 - (widths / lengths) ** 2)) @ np.linalg.inv(axes)
    d, blur = np.zeros(count), 0.0
    if dispersed:
        d = np.exp(np.minimum(drawn.points[:, k], 50))
        centre, square = float(weights @ d), float(weights @ d**2)
        blur = min(h, 0.2) * np.sqrt(1 - centre**2 / square)
        d = centre + (d - centre) * np.sqrt(
            (square / (1 + blur**2) - centre**2) / (square - centre**2)
        )
    shape = pareto_k(drawn.log_weights)
    alive = weights > 0
    return series._replace(
        log_evidence=total,
        weights=weights,
        centres=np.where(alive[:, None], mean + (theta - mean) @ keep.T, mean) @ back.T,
        root=back @ (axes * widths),
        dispersion=np.where(alive, d, weights @ d),
        blur=blur,
        errors=Errors(*(float(spread / np.sqrt(REPLICATES)) for spread in spreads)),
        replicates=np.column_stack([each, means + users @ mean, variances - means**2]),
        draws=count,
        pareto_k=shape,
        doubtful=bool(not shape <= MOST_K and weights.max() * count > _HARMLESS),
        roughness=roughness,
    )
