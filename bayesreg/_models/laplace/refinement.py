"""Which models of an average are corrected, and what error the others leave.

The leading models get the second-order series, and a regression on their terms carries it to the
others. The most probable and the least normal are then sampled, with a few others as probes. The
series' errors grow as the square of a model's skew, so the gaps in the sampled models measure those
in the rest.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._models.integration.importance import REPLICATES
from bayesreg._models.laplace.estimates import FEWEST_DRAWS, USUAL_DRAWS, Estimate, power_of_two
from bayesreg._models.laplace.fitter import Fitter
from bayesreg._models.posterior.cloud import Cloud, systematic

NEGLIGIBLE = 1e-6  # the probability of the models that a posterior leaves out
POINTS = 2**15  # that the models of an average share
_FIRST, _PROBES, _MOST_SAMPLED = 16, 8, 1024
# Errors to aim for, in probabilities, log evidence, moments and interval ends; and how many draws
# times rows to spend on them, and on those that are three times as large.
_GOAL = np.array([0.001, 0.003, 0.005, 0.02])
_WORK, _HARD_WORK = 1.5e7, 1e9


class Effort(NamedTuple):
    """How an average's models are corrected. A saved result holds these arrays.

    Attributes
    ----------
    columns, draws, points : (m, K), (m,) and (m,) arrays
        The models that get the series, with their draws, if any, and the points that they keep.
    errors : (4,) array
        In the order of `_GOAL`.
    slope : () array
        What is added to the series' log evidence of those not sampled, for each unit of skew².
    trend : (K + 1,) array
        What is added to the log evidence of all other models, for each of their `traits`.
    """

    columns: Bools
    draws: Ints
    points: Ints
    errors: Floats
    slope: Floats
    trend: Floats


def allot(
    fitter: Fitter, columns: Bools, weights: Floats, log_evidence: Floats
) -> tuple[Floats, Effort, float]:
    """Correct models that have these probabilities under these first log evidences.

    Returns their log evidences, the effort, and the probability of those with doubtful samples.
    """
    series, sample, rows = fitter.series, fitter.sampled, fitter.draw_cost
    chosen, trends, (second, skew2), unexpanded = _expand(fitter, columns, weights, log_evidence)
    columns_only = columns[:, : len(fitter.problem.origin)]
    with np.errstate(divide="ignore"):
        log_prior = np.log(weights) - log_evidence
    p = softmax(log_prior + second)
    ranked = chosen[np.argsort(-(p * np.sqrt(skew2))[chosen], kind="stable")]
    first = int(np.clip(_HARD_WORK / 4 / rows / FEWEST_DRAWS, 1, _FIRST))
    batch = [*ranked[:first], *_probes(ranked[first:], p, min(first, _PROBES))]
    draws, done = np.zeros(len(p), int), dict[int, tuple[Estimate, Estimate]]()
    while True:
        for model in batch:
            draws[model] = np.clip(power_of_two(p[model] * USUAL_DRAWS), FEWEST_DRAWS, USUAL_DRAWS)
            done[model] = series(columns[[model]])[0], sample(columns[model], int(draws[model]))
        evidence, slope, errors = _measure(columns_only, log_prior, second, skew2, done)
        final = softmax(log_prior + evidence)
        left = ranked[(draws[ranked] == 0) & (final[ranked] > NEGLIGIBLE)]
        spent, shortfall = rows * sum(each.draws for _, each in done.values()), errors[1] / _GOAL
        budget = _HARD_WORK if shortfall[:3].max() > 3 else _WORK
        room = min(len(done), _MOST_SAMPLED - len(done), (budget - spent) / rows / FEWEST_DRAWS)
        if shortfall.max() <= 1 or room < 1 or not len(left):
            break
        batch = list(left[: int(room)])
    points = 2 ** np.ceil(np.log2(np.maximum(final[chosen] * POINTS, 64))).astype(int)
    errors = np.hypot(*errors) + unexpanded * np.array([0.5, 1, 1, 1])
    effort = Effort(columns[chosen], draws[chosen], points, errors, slope, trends @ [1, slope])
    return evidence, effort, sum(final[model] for model, (_, own) in done.items() if own.doubtful)


def traits(columns: Bools) -> Floats:
    """Return what a model's corrections are regressed on: its columns, and its size squared."""
    return np.column_stack([columns, columns.sum(axis=1) ** 2 / columns.shape[1]])


def _probes(models: Ints, weights: Floats, count: int) -> Ints:
    """Return a systematic sample of some models, in proportion to their weights."""
    return np.unique(models[systematic(weights[models], count)[: len(models)]])


def _expand(
    fitter: Fitter, columns: Bools, weights: Floats, first: Floats
) -> tuple[Ints, Floats, Floats, float]:
    """Give more and more models the series, until the regression serves for the others.

    Returns
    -------
    chosen : int array
    trends : (traits, 2) array
        The regressions of the change in the log evidence, and of skew².
    values : (2, m) array
        Each model's log evidence and skew².
    error : float
        What the regression leaves in the total log evidence.
    """
    order, x = np.argsort(-weights, kind="stable"), traits(columns)
    # A term's Bayes factor also needs the best models on its less probable side.
    sides = np.hstack([columns[order], ~columns[order]])
    needed = order[(sides & (np.cumsum(sides, axis=0) <= 4)).any(axis=1)]
    count = max(fitter.expanded, fitter.expanded // 32 * x.shape[1])
    while True:
        probes = _probes(order[count:], weights, count // 4)
        chosen = np.unique(np.concatenate([order[:count], needed, probes]))
        found = np.array([(e.log_evidence, e.skew**2) for e in fitter.series(columns[chosen])])
        found[:, 0] -= first[chosen]
        trends = np.linalg.lstsq(x[chosen], found)[0]
        values, rest = x @ trends, np.delete(weights, chosen).sum()
        misses = (found[:, 0] - values[chosen, 0])[np.isin(chosen, probes)]
        error = float(rest * np.sqrt(np.sum(misses**2) / max(len(misses), 1)))
        if error < fitter.tolerated or count >= 2**15:
            values[chosen] = found
            return chosen, trends, np.array([first + values[:, 0], values[:, 1].clip(1e-12)]), error
        count *= 4


def _measure(
    columns: Bools,
    log_prior: Floats,
    expanded: Floats,
    skew2: Floats,
    pairs: dict[int, tuple[Estimate, Estimate]],
) -> tuple[Floats, Floats, Floats]:
    """Return the best log evidences, the slope, and the errors of sampling and of the series."""
    own, found = np.array(list(pairs)), [sampled for _, sampled in pairs.values()]
    gaps = np.array([each.log_evidence for each in found]) - expanded[own]
    noise = np.array([each.errors for each in found])
    slope = np.array(np.mean(gaps / skew2[own]))

    def unexplained(gap: Floats, error: Floats) -> float:
        """Return the size of some gaps for each unit of skew squared, less their own noise."""
        gap2, error2 = (np.mean((each / skew2[own]) ** 2) for each in (gap, error))
        return float(np.sqrt(max(gap2 - error2, error2 / np.sqrt(len(own)))))

    evidence = expanded + slope * skew2
    evidence[own] = [each.log_evidence for each in found]
    p, rest = softmax(log_prior + evidence), ~np.isin(np.arange(len(columns)), own)

    # The sums are repeated with each replicate in turn, since the models share their points.
    relative = np.tile(p, (REPLICATES, 1))
    for model, each in zip(own, found, strict=True):
        relative[:, model] *= each.replicates
    totals = relative.sum(axis=1, keepdims=True)
    shares = np.hstack([relative @ columns, relative[:, own]]) / totals
    spreads = np.array([shares.std(axis=0, ddof=1).max(), totals.std(ddof=1)]) / np.sqrt(REPLICATES)
    effective = [1 / np.sum(each.posterior.weights**2) for each in found]
    kept = np.minimum(np.maximum(p[own] * POINTS, 64), effective)
    thinning = 2.7 * np.sqrt(np.sum(p[own] ** 2 / kept))  # the error of a normal's 2.5% point
    # Models of one size share their points, and so their errors.
    moments = np.linalg.norm(np.bincount(columns[own].sum(axis=1), p[own] * noise[:, 1]))
    sampling = [*spreads, np.hypot(moments, spreads[0]), max(thinning, p[own] @ noise[:, 2] / 2)]

    misses = [_miss(series.posterior, sampled.posterior) for series, sampled in pairs.values()]
    exposed = p[rest] @ skew2[rest]
    doubt = exposed * unexplained(gaps - slope * skew2[own], noise[:, 0]) + NEGLIGIBLE
    rough = np.array([min(each.roughness, 2) for each in found]) / np.sqrt(skew2[own])
    left = [
        doubt / 2,
        doubt,
        doubt + exposed * unexplained(np.array(misses), noise[:, 1]),
        doubt + p[rest] @ np.sqrt(skew2[rest]) * rough.mean(),
    ]
    return evidence, slope, np.array([sampling, left])


def _miss(series: Cloud, sampled: Cloud) -> float:
    """Return the most, in sds, by which the series missed one model's means and sds."""
    (_, old_mean, old), (_, mean, root) = series.moments(), sampled.moments()
    old, sd = np.linalg.norm(old, axis=2), np.linalg.norm(root, axis=2)
    # Only the unbounded slopes lack moments, and the intercept may go with them.
    lacking = (sampled.loose.any(axis=2) | (sampled.columns == 0)) & sampled.lacks_moments
    return float((np.maximum(abs(mean - old_mean), abs(sd - old)) / sd)[~lacking].max(initial=0))
