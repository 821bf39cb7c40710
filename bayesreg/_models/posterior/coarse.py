"""Predictions for many rows in a family, from a summary of the posterior's points.

The summary is tried against all the points on a few of the rows, and is used only if they agree.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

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
from bayesreg._models.posterior.with_terms import WithTerms

# Below so many rows, each visits every point. A point costs far more if the model has terms.
MANY_ROWS, _MANY_WITH_TERMS = 1000, 200
_FEWEST_POINTS = 32  # for one model; with fewer, only its mean and covariance matter
_PROBES = 12  # rows of each of two kinds
# The disagreement that is allowed, in the sds of η and of a new observation, unless the points' own
# error is larger. A fit with terms aims at no better than the first, which then serves for both.
_OF_ETA, _OF_OBSERVATION = 0.05, 0.01
_TAILS = np.array([0.025, 0.5, 0.975])


def on_fewer_points(posterior: Joint, count: int) -> Joint:
    """Return a family's posterior on about ``count`` points, or on the fewest that will serve."""
    parts = []
    for part, p in posterior.parts:
        assert isinstance(part, Cloud)
        own = int(count * p.max())
        parts.append((part.fewer(own) if own > _FEWEST_POINTS else part.coarse, p))
    return replace(posterior, parts=parts)


def _probes(rows: Rows, known: Ints) -> Ints:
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
    has_terms = isinstance(posterior.first, WithTerms)
    fewest, allowed = (_MANY_WITH_TERMS, _OF_ETA) if has_terms else (MANY_ROWS, _OF_OBSERVATION)
    if len(known) < fewest or any(cast(Cloud, c).order.min() < np.inf for c, _ in posterior.parts):
        return found
    summary, tried, own = on_fewer_points(posterior, 1), _probes(rows, known), posterior.accuracy
    # Even one normal is spread over many points for a new observation.
    if 4 * len(summary.weights) > max(len(posterior.weights), POINTS // 8 if noise else 0):
        return found
    coarse = through_link(parts, summary, linear := eta(summary), rows, noise, coarse=True)
    error = _gap(found, coarse, tried) if noise else _gap(whole, linear, tried)
    noisy = own.error or 0.0
    if not error <= (max(allowed, noisy) if noise else max(_OF_ETA, 2 * noisy)):
        return found
    accuracy = replace(
        own,
        method=f"fewer points, tried on {len(tried)} rows, from {own.method}",
        error=None if own.error is None else float(np.hypot(own.error, error)),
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
