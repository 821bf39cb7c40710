"""Which models of an average are corrected, and what error the others leave.

Every model that carries any weight gets the second-order series. The most probable and the least
normal are then sampled, with a few others as probes. The series' errors grow as the square of a
model's skew, so the gaps in the sampled models measure those in the rest.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._models.families.estimates import (
    FEWEST_DRAWS,
    USUAL_DRAWS,
    Estimate,
    power_of_two,
)
from bayesreg._models.families.importance import REPLICATES

NEGLIGIBLE = 1e-6  # the probability of the models that keep plain Laplace, before correction
POINTS = 2**15  # that the models of an average share
_FIRST, _PROBES, _MOST_SAMPLED = 16, 8, 1024
# Errors to aim for, in probabilities, log evidence, moments and interval ends; and how many draws
# times rows to spend on them, and on those that are five times as large.
_GOAL = np.array([0.001, 0.003, 0.005, 0.02])
_WORK, _HARD_WORK = 5e7, 1e9


class Allotment(NamedTuple):
    """The outcome for m models.

    Attributes
    ----------
    change : (m,) array
        What to add to each log evidence.
    chosen, draws, points : int arrays
        The models that get the series, with their draws, if any, and the points that they keep.
    slope
        What is added to the series' log evidence of those not sampled, for each unit of skew².
    shift
        What is added to the log evidence of those not chosen.
    errors : (4,) array
        In the order of `_GOAL`.
    doubtful
        The probability of the sampled models whose weights are not to be trusted.
    """

    change: Floats
    chosen: Ints
    draws: Ints
    points: Ints
    slope: float
    shift: float
    errors: Floats
    doubtful: float


def allot(
    columns: Bools,
    weights: Floats,
    log_evidence: Floats,
    series: Callable[[Bools], list[Estimate]],
    sample: Callable[[Bools, int], Estimate],
    rows: int,
) -> Allotment:
    """Correct models that have these probabilities under these first log evidences."""
    order = np.argsort(-weights, kind="stable")
    matters = np.cumsum(weights[order][::-1])[::-1] > NEGLIGIBLE
    # A term's Bayes factor also needs the best models on its less probable side.
    for side in (columns[order], ~columns[order]):
        matters |= (side & (np.cumsum(side, axis=0) <= 4)).any(axis=1)
    chosen = order[matters]
    found = series(columns[chosen])
    second, skew2 = np.array([(each.log_evidence, each.skew**2) for each in found]).T
    with np.errstate(divide="ignore"):
        log_prior = np.log(weights[chosen]) - log_evidence[chosen]
    p = softmax(log_prior + second)
    ranked = np.argsort(-p * np.sqrt(skew2), kind="stable")
    first = int(np.clip(_HARD_WORK / 4 / rows / FEWEST_DRAWS, 1, _FIRST))
    edges = np.cumsum(p[ranked[first:]])
    probes = np.searchsorted(edges, (np.arange(_PROBES) + 0.5) / _PROBES * edges[-1:].sum())
    batch = [*ranked[:first], *ranked[first:][probes[: len(edges) and first]]]
    draws: dict[int, int] = {}
    done: dict[int, Estimate] = {}
    while True:
        for model in batch:
            draws[model] = min(max(power_of_two(p[model] * USUAL_DRAWS), FEWEST_DRAWS), USUAL_DRAWS)
            done[model] = sample(columns[chosen[model]], draws[model])
        evidence, slope, errors = _measure(columns[chosen], log_prior, found, done)
        final = softmax(log_prior + evidence)
        left = [model for model in ranked if model not in done and final[model] > NEGLIGIBLE]
        spent, shortfall = rows * sum(e.draws for e in done.values()), np.max(errors[1] / _GOAL)
        budget = _HARD_WORK if np.max(errors[1, :3] / _GOAL[:3]) > 5 else _WORK
        room = min(len(done), _MOST_SAMPLED - len(done), (budget - spent) / rows / FEWEST_DRAWS)
        if shortfall <= 1 or room < 1 or not left:
            break
        batch = left[: int(room)]
    shift = float(final @ (evidence - log_evidence[chosen]))
    change = np.full(len(columns), shift)
    change[chosen] = evidence - log_evidence[chosen]
    return Allotment(
        change,
        chosen,
        np.array([draws.get(model, 0) for model in range(len(chosen))]),
        2 ** np.ceil(np.log2(np.maximum(final * POINTS, 64))).astype(int),
        slope,
        shift,
        np.hypot(*errors),
        float(sum(final[model] for model in done if done[model].doubtful)),
    )


def _measure(
    columns: Bools, log_prior: Floats, series: list[Estimate], done: dict[int, Estimate]
) -> tuple[Floats, float, Floats]:
    """Return the best log evidences, the slope, and the errors of sampling and of the series."""
    (m, size), own = columns.shape, np.array(list(done))
    evidence, skew2 = np.array([(each.log_evidence, each.skew**2) for each in series]).T
    found = list(done.values())
    gaps = np.array([each.log_evidence for each in found]) - evidence[own]
    noise = np.array([each.errors for each in found])
    slope = float(np.mean(gaps / skew2[own]))

    def unexplained(gap: Floats, error: Floats) -> float:
        """Return the size of some gaps for each unit of skew squared, less their own noise."""
        gap2, error2 = (np.mean((each / skew2[own]) ** 2) for each in (gap, error))
        return float(np.sqrt(max(gap2 - error2, error2 / np.sqrt(len(own)))))

    evidence += slope * skew2
    evidence[own] = [each.log_evidence for each in found]
    p, rest = softmax(log_prior + evidence), ~np.isin(np.arange(m), own)

    # The sums are repeated with each replicate in turn, since the models share their points.
    logs, misses = np.tile(evidence, (REPLICATES, 1)), []
    first, second = np.zeros((2, REPLICATES, size))
    for model, each in done.items():
        logs[:, model] = each.replicates[:, 0]
    relative = p * np.exp(logs - evidence)
    totals = relative.sum(axis=1, keepdims=True)
    shares, heavy = relative / totals, np.zeros(size, bool)
    for model, each in done.items():
        mean, variance = np.split(each.replicates[:, 1:], 2, axis=1)
        first[:, columns[model]] += shares[:, [model]] * mean
        second[:, columns[model]] += shares[:, [model]] * (variance + mean**2)
        heavy[columns[model]] |= each.order <= 2
        old_mean, old = np.split(series[model].replicates[0, 1:], 2)
        moved, sd = np.abs(mean.mean(axis=0) - old_mean), np.sqrt(variance.mean(axis=0))
        misses.append(np.max(np.maximum(moved, np.abs(sd - np.sqrt(old))) / sd))
    held = shares[:, own].sum(axis=1, keepdims=True)
    first, second = first / held, second / held
    sd = np.sqrt(np.maximum(second - first**2, 1e-300))
    # A coefficient that is rarely in has an sd far below that given inclusion, which is the unit.
    included = np.maximum(p[own] @ columns[own] / p[own].sum(), 1e-300)
    unit = np.maximum(sd.mean(axis=0) / np.sqrt(included), 1e-150)
    moments = np.maximum(first.std(axis=0, ddof=1), sd.std(axis=0, ddof=1)) / unit
    spreads = [
        np.hstack([shares @ columns, shares[:, own]]).std(axis=0, ddof=1).max(),
        totals.std(ddof=1),
        max(moments[~heavy].max(initial=0), 0) * p[own].sum(),
    ]
    kept = np.minimum(np.maximum(p[own] * POINTS, 64), [1 / np.sum(e.weights**2) for e in found])
    thinning = 2.7 * np.sqrt(np.sum(p[own] ** 2 / kept))  # the error of a normal's 2.5% point
    sampling = [*np.divide(spreads, np.sqrt(REPLICATES)), max(thinning, p[own] @ noise[:, 2] / 2)]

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
