"""Leave-one-out with the prior held fixed: by reweighting the posterior, or else by refitting."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp, softmax

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.errors import BayesregError
from bayesreg._core.joint import Joint
from bayesreg._core.progress import progress
from bayesreg._display.cautions import Caution
from bayesreg._display.wording import counted
from bayesreg._models.families.cloud import clouds
from bayesreg._models.families.estimates import FEWEST_DRAWS, by_sampling, by_series
from bayesreg._models.families.fitter import Fitter
from bayesreg._models.families.importance import pareto_k
from bayesreg._models.families.newton import by_size
from bayesreg._models.families.predictive import Observation, dispersion_of, predicted
from bayesreg._models.families.separation import SeparatedError
from bayesreg._models.interface import LeftOut

# The share of the effective points that a row keeps. Between these, its Pareto k decides.
_EVEN, _UNEVEN, _MOST_K = 0.6, 0.3, 0.5
_REFIT_WORK = 2e9  # draws times rows
_MOST_MODELS = 128


def leave_one_out(fitter: Fitter, posterior: Joint, columns: Bools, weights: Floats) -> LeftOut:
    """Predict each row from the others. ``posterior`` mixes these models with these weights."""
    data, rows, d = fitter.likelihood, fitter.design.rows, dispersion_of(posterior)
    family, n = data.family, len(rows)
    log_density, fitted, left_out, leverage, variance, kept = np.empty((6, n))
    suspect, influence = np.zeros(n, bool), 0.0
    step = max(1, 2**20 // len(posterior.weights))
    for part in (slice(start, start + step) for start in range(0, n, step)):
        eta = posterior.combine(rows.x[part], data.offset[part], 0 * data.offset[part])
        points = Observation.of(family, data.trials[part], eta, d)
        w, arguments = points.weights[0], (points.trials, points.loc, points.dispersion)
        with np.errstate(divide="ignore", over="ignore"):
            each = family.log_density(data.y[part, None], *arguments)
            logs = np.where(w > 1e-12 / len(w), np.log(w) - each, -np.inf)
        log_density[part], shares = -logsumexp(logs, axis=1), softmax(logs, axis=1)
        means = points.trials * family.mean(points.loc)
        fitted[part], left_out[part] = means @ w, np.sum(means * shares, axis=1)
        variance[part] = family.variance(*arguments) @ w
        leverage[part] = (means - fitted[part, None]) ** 2 @ w / np.maximum(variance[part], 1e-300)
        kept[part] = (w @ w) / np.sum(shares**2, axis=1)
        for j in np.flatnonzero(kept[part] < _EVEN):
            suspect[part.start + j] = kept[part][j] < _UNEVEN or pareto_k(logs[j]) > _MOST_K
        influence = influence + (data.counts * ~suspect)[part] @ (shares - w)

    order = np.argsort(-weights)[:_MOST_MODELS]
    order = order[np.cumsum(weights[order]) - weights[order] < 0.999]
    affordable = int(_REFIT_WORK / n / (4 * FEWEST_DRAWS + 50 * len(order)))
    worst = np.flatnonzero(suspect)[np.argsort(kept[suspect])]
    squares = float(np.sum(np.square(influence)))
    with progress("Refitting without influential rows", len(worst[:affordable])) as advance:
        for row in worst[:affordable]:
            log_density[row] = left_out[row] = np.nan
            with suppress(BayesregError, SeparatedError):
                found = _refit(fitter, posterior, columns[order], weights[order], int(row))
                log_density[row], left_out[row] = found[:2]
                squares += (data.counts[row] * found[2]) ** 2
            advance(1)
    cautions = []
    if len(worst) > affordable:
        cautions.append(
            Caution(
                f"Leave-one-out is unreliable for {counted(len(worst) - affordable, 'row')} whose "
                "weights are uneven or have a high Pareto k, and were too many to refit. Use "
                "folds.",
                "unreliable-loo",
            )
        )
    refits = f", with {counted(len(worst[:affordable]), 'row')} refitted" * bool(len(worst))
    accuracy = Accuracy("sampled", f"importance sampling{refits}; in the elpd", np.sqrt(squares))
    # Cook's distance is the fit's move, in its own sds, for each parameter.
    moved = (fitted - left_out) ** 2 / np.maximum(leverage * variance, 1e-300)
    distance = np.where(np.isnan(log_density), np.nan, np.nan_to_num(moved, nan=np.inf))
    distance /= max(data.counts @ leverage, 1)
    residual, error = data.y - fitted, data.y - left_out
    return LeftOut(residual, leverage, error, log_density, accuracy, tuple(cautions), distance)


def _refit(
    fitter: Fitter, posterior: Joint, columns: Bools, weights: Floats, row: int
) -> tuple[float, float, float]:
    """Return a row's log density and mean given the others, and the error of the first.

    The density is the ratio of two evidences, which stays accurate however far out the row lies.
    """
    whole, counts = fitter.problem, fitter.likelihood.counts.copy()
    counts[row] -= 1
    fewer = replace(fitter.likelihood, counts=counts)
    problem = replace(whole, likelihood=fewer, separated=True, prior_weights=whole.weights)
    before = fitter.series(columns)
    after = before.copy()
    for models, own in by_size(columns, len(counts)):
        for model, each in zip(models, by_series(problem, own), strict=True):
            after[model] = each
    logs = np.log(weights / weights.sum())
    gains = np.array([a.log_evidence - b.log_evidence for a, b in zip(after, before, strict=True)])
    shares = softmax(logs + gains)
    errors = np.array([abs(a.skew**2 - b.skew**2) / 10 for a, b in zip(after, before, strict=True)])
    for model in np.argsort(-shares * errors)[:4]:
        draws = 4 * FEWEST_DRAWS if shares[model] > 0.5 else FEWEST_DRAWS
        old = fitter.sampled(columns[model], None if len(columns) == 1 else draws)
        new = after[model] = by_sampling(
            problem, np.flatnonzero(columns[model]), after[model], draws
        )
        gains[model] = new.log_evidence - old.log_evidence
        errors[model] = np.hypot(new.errors.evidence, old.errors.evidence)
    shares = softmax(logs + gains)
    parts = [(cloud, shares[models]) for models, cloud in clouds(columns, after, problem.origin)]
    one = fitter.design.rows.take([row])
    mean = predicted(fewer.family, replace(posterior, parts=parts), one, noise=True).mean[0]
    return -float(logsumexp(logs + gains)), float(mean), float(shares @ errors)
