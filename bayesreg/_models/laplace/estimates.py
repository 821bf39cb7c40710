"""What is known of one model: by the series alone, or corrected by importance sampling."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.components import spread_out
from bayesreg._models.integration.importance import REPLICATES, Proposal, WeightedPoints, pareto_k
from bayesreg._models.posterior.cloud import Cloud, moments_of

FEWEST_DRAWS, USUAL_DRAWS, MOST_DRAWS = 2**10, 2**14, 2**16
MOST_WORK = 2**28  # evaluations of a row's likelihood, for one model
MOST_K = 0.7
_HARMLESS = 10.0  # a largest weight, over the mean, that cannot matter whatever the tail's shape
_TAILS = np.array([0.025, 0.975])


class Errors(NamedTuple):
    """Of the log evidence; and the largest, in sds, of the moments and of 95% interval ends."""

    evidence: float
    moments: float
    intervals: float


GOAL = Errors(0.003, 0.005, 0.03)


class Estimate(NamedTuple):
    """One model's evidence and posterior.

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
        Each replicate's evidence, over that of them all.
    """

    posterior: Cloud
    errors: Errors
    skew: float
    draws: int = 0
    pareto_k: float = np.nan
    doubtful: bool = False
    roughness: float = 0.0
    replicates: Floats | float = 1.0

    @property
    def log_evidence(self) -> float:
        """The log evidence."""
        return float(self.posterior.log_evidence[0])


def batches(found: list[Estimate]) -> Iterator[tuple[Ints, Cloud]]:
    """Yield positions among some estimates whose posteriors have one form, and those posteriors."""
    alike = defaultdict(list)
    for j, (cloud, *_) in enumerate(found):
        alike[cloud.centres.shape, getattr(cloud, "covariance", None)].append(j)
    for own in alike.values():
        yield np.array(own), found[own[0]].posterior.joined([found[j].posterior for j in own[1:]])


def power_of_two(count: float) -> int:
    """Return the least power of two that is at least ``count``."""
    return 1 << int(np.ceil(np.log2(max(count, 1))))


def draws_within(cost: float, work: float = MOST_WORK) -> int:
    """Return how many draws some work allows, if each evaluates so many rows."""
    return int(np.clip(power_of_two(work / cost / 2), FEWEST_DRAWS, MOST_DRAWS))


def correct(
    proposal: Proposal,
    read: Callable[[WeightedPoints, Proposal], Estimate],
    draws: int,
    most: int,
    goal: Errors | None,
    pilot: int = 0,
) -> Estimate:
    """Sample one model with ``draws`` points, or up to ``most`` if they miss a ``goal``.

    The proposal learns from a ``pilot`` sample, which is the first sample if it is as large.
    """
    draws, size = min(draws, most), proposal.centres.shape[1]
    pilot = pilot or min(max(2 * FEWEST_DRAWS, power_of_two(64 * size)), most // 2)
    proposal, drawn = proposal.adapted(min(draws, max(pilot, FEWEST_DRAWS)))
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


def summarise(drawn: WeightedPoints, like: Cloud, back: Floats, dispersed: bool) -> Estimate:
    """Return the estimate that a sample gives, with the tails of a first approximation ``like``.

    The points begin with k coefficients, which ``back`` maps to the held ones, and then any log
    dispersion. They are blurred along the root of ``like``, and drawn in so that their mean and
    covariance stay.
    """
    k, weights, count = len(back), drawn.weights, len(drawn.strata)
    # A point with no weight may lie so far out that its powers overflow.
    points = np.where(weights[:, None] > 1e-200, drawn.points, drawn.points[weights.argmax()])
    mean, spread = moments_of(weights, points[:, :k])
    users = np.eye(k) - np.outer(np.eye(k, 1), like.origin[like.columns[0]])
    gaps = points[:, :k] - mean
    z = gaps @ (users @ back).T
    z /= np.sqrt(weights @ z**2)
    # These are the terms of Cornish and Fisher's expansion at the 2.5% point.
    misses = 0.47 * abs(weights @ (z * z * z)) + 0.07 * abs(weights @ (z * z) ** 2 - 3)
    roughness = misses.max(initial=0)
    total = np.logaddexp.reduce(drawn.log_evidences) - np.log(REPLICATES)
    replicates = np.exp(drawn.log_evidences - total)
    heavy = like.moment_bound(spread_out(like.columns.repeat(k, 0), users, len(like.origin))) <= 2
    spreads = np.array([replicates.std(ddof=1), *_spreads(drawn.log_weights, z, heavy)])

    # The blur loses 1.5 h² of the skewness, so it narrows as the posterior departs from a normal.
    h = np.clip(np.sqrt(0.002 / max(roughness, 1e-9)), 0.04, 0.5)
    kernel = np.linalg.solve(back, like.root[0])
    kernel = np.linalg.cholesky(kernel @ kernel.T)
    axes, lengths, _ = np.linalg.svd(np.linalg.solve(kernel, np.linalg.cholesky(spread)))
    axes, widths = kernel @ axes, h * np.minimum(lengths, 1)
    keep = (axes * np.sqrt(1 - (widths / lengths) ** 2)) @ np.linalg.inv(axes)
    d, blur = np.zeros(count), 0.0
    if dispersed:
        d = np.exp(np.minimum(points[:, k], 50))
        centre, square = float(weights @ d), float(weights @ d**2)
        blur = min(h, 0.2) * np.sqrt(1 - centre**2 / square)
        narrowing = (square / (1 + blur**2) - centre**2) / (square - centre**2)
        d = centre + (d - centre) * np.sqrt(narrowing)
    posterior = replace(
        like,
        log_evidence=total[None],
        weights=weights[None],
        centres=(mean + gaps @ keep.T)[None] @ back.T,
        root=back[None] @ (axes * widths),
        dispersion=d[None],
        blur=np.array([blur]),
    )
    errors, shape = Errors(*(spreads / np.sqrt(REPLICATES)).tolist()), pareto_k(drawn.log_weights)
    doubtful = bool(not shape <= MOST_K and weights.max() * count > _HARMLESS)
    skew = np.sqrt(2 * errors.evidence)  # as a series with this error would have
    return Estimate(posterior, errors, skew, count, shape, doubtful, float(roughness), replicates)


def widened(found: Estimate) -> Errors:
    """Return a sample's errors, allowing for weights that have no variance.

    With a Pareto k above ½, a mean of R replicates is better than one by R^(1 - k), and not by √R.
    """
    weights = found.posterior.weights
    heavy = found.pareto_k > 0.5 and weights.max() * weights.size > _HARMLESS
    factor = REPLICATES ** (min(found.pareto_k, 1) - 0.5) if heavy else 1.0
    return Errors(*(factor * error for error in found.errors))


def _spreads(log_weights: Floats, z: Floats, heavy: Bools) -> tuple[float, float]:
    """Return the most that the moments and interval ends of (Q, k) scores vary over replicates."""
    weights = softmax(log_weights.reshape(REPLICATES, 1, -1), axis=2)
    z = z.reshape(REPLICATES, weights.shape[2], z.shape[1])
    moments = np.maximum(
        (weights @ z).std(axis=0, ddof=1), (weights @ z**2).std(axis=0, ddof=1) / 2
    )
    each = np.broadcast_to(weights.mT, z.shape)
    ends = np.quantile(z, _TAILS, axis=1, weights=each, method="inverted_cdf")
    # Where there is no sd, a quarter of the interval stands for it.
    unit = np.where(heavy, np.ptp(ends.mean(axis=1), axis=0) / 4, 1)
    return moments[0, ~heavy].max(initial=0), np.max(ends.std(axis=1, ddof=1) / unit, initial=0)
