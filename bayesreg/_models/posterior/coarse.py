"""Predictions for many rows in a family, from a summary of the posterior's points.

The summary is tried against all the points on a few of the rows, and is used only if they agree.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.distribution import Distribution
from bayesreg._core.facade import inner
from bayesreg._core.joint import Joint
from bayesreg._data.design.rows import Rows
from bayesreg._models.parts import Parts
from bayesreg._models.posterior.cloud import Cloud
from bayesreg._models.posterior.responses import POINTS, through_link

FEWEST_ROWS = 1000  # below this, every row visits every point
_PROBES = 12  # rows of each of two kinds
# The disagreement that is allowed in η's sds, unless the points' own error is larger; and in those
# of a new observation.
_OF_ETA, _OF_OBSERVATION = 0.05, 0.01
_TAILS = np.array([0.025, 0.5, 0.975])


def summary_of(posterior: Joint, rows: Rows) -> Joint | None:
    """Return the posterior on far fewer points, if the rows are many and it has light tails."""
    clouds = [(part, p) for part, p in posterior.parts if isinstance(part, Cloud)]
    if len(rows) < FEWEST_ROWS or len(clouds) < len(posterior.parts):
        return None
    if any(np.isfinite(cloud.order).any() for cloud, _ in clouds):
        return None
    found = replace(posterior, parts=[(cloud.coarse, p) for cloud, p in clouds])
    # Even one normal is otherwise spread over many points.
    width = max(len(posterior.weights), POINTS // 8)
    return found if 4 * len(found.weights) <= width else None


def probes(rows: Rows, known: Ints) -> Ints:
    """Return some of the ``known`` rows: evenly spaced ones, and the farthest from the centre."""
    gaps = (rows.x[known] - rows.x[known].mean(axis=0)) ** 2
    distance = gaps @ (1 / np.maximum(gaps.mean(axis=0), 1e-300))
    spaced = np.linspace(0, len(known) - 1, _PROBES).astype(np.intp)
    return known[np.union1d(spaced, np.argsort(distance)[-_PROBES:])]


def predict_many(
    parts: Parts, posterior: Joint, rows: Rows, noise: bool, eta: Callable[[Joint], Distribution]
) -> Distribution:
    """Do as `through_link` does, given what makes the rows' η from a posterior."""
    whole = eta(posterior)
    found, known = through_link(parts, posterior, whole, rows, noise), inner(whole).known
    if len(known) < FEWEST_ROWS or (summary := summary_of(posterior, rows)) is None:
        return found
    if not noise and len(summary.weights) == len(posterior.weights):
        return found
    tried, own, linear = probes(rows, known), posterior.accuracy, eta(summary)
    if not (error := _gap(whole, linear, tried)) <= max(_OF_ETA, 2 * (own.error or 0)):
        return found
    coarse = through_link(parts, summary, linear, rows, noise, coarse=True)
    if not (further := _gap(found, coarse, tried) if noise else 0.0) <= _OF_OBSERVATION:
        return found
    accuracy = replace(
        own,
        method=f"fewer points, tried on {len(tried)} rows, from {own.method}",
        error=None if own.error is None else float(np.hypot(own.error, max(error, further))),
    )
    return Distribution(replace(inner(coarse), accuracy=accuracy))


def _gap(whole: Distribution, coarse: Distribution, rows: Ints) -> float:
    """Return the most by which some rows' moments and quantiles differ, in sds."""
    first, second = (inner(each).mixture(rows) for each in (whole, coarse))
    (mean, variance), (other_mean, other_variance) = first.moments(), second.moments()
    ends = first.pooled().quantiles(_TAILS)

    def scores(below: Floats) -> Floats:
        return ndtri(np.clip(below, 1e-3, 1 - 1e-3))

    with np.errstate(divide="ignore", invalid="ignore"):
        moments = [(other_mean - mean) / np.sqrt(variance), np.sqrt(other_variance / variance) - 1]
    return float(np.abs([*moments, *scores(first.cdf(ends)) - scores(second.cdf(ends))]).max())
