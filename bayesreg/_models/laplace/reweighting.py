"""Leave-one-out in a family: by reweighting the posterior's points, or else by refitting."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, cast

import numpy as np
from scipy.special import logsumexp, softmax

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.blocks import blocks
from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import inner
from bayesreg._core.joint import Joint
from bayesreg._core.mixture import Mixture
from bayesreg._core.progress import progress
from bayesreg._display.cautions import Caution
from bayesreg._display.wording import counted
from bayesreg._models.integration.importance import pareto_k
from bayesreg._models.laplace.estimates import FEWEST_DRAWS, Estimate
from bayesreg._models.laplace.fitter import Fitter
from bayesreg._models.laplace.sampled import Sample, Sampled
from bayesreg._models.posterior.coarse import summary_of
from bayesreg._models.posterior.leave_one_out import reweighted
from bayesreg._models.posterior.predictions import linear_predictor, predict
from bayesreg._models.posterior.responses import POINTS, Observation, capped, own_parameters
from bayesreg._models.results import LeftOut

# The share of the effective points that a row keeps. Between these, its Pareto k decides.
_EVEN, _UNEVEN, _MOST_K = 0.6, 0.3, 0.5
_OWN_LEVEL = 0.85  # below this share, a row's group is integrated again without it
# Above this share, a normal may stand for the points. It is tried against them on some of those
# rows, and may then miss the elpd by so much.
_SLIGHT, _TRIED, _MOST_BIAS = 0.97, 64, 0.1
_REFIT_WORK = 2e9  # draws times rows
_MOST_MODELS = 128

# Mixes the estimates of some models, given their columns and their weights.
Mixing = Callable[[Bools, list[Estimate], Floats], Joint]


def leave_one_out(
    fitter: Fitter, mixing: Mixing, columns: Bools, found: list[Estimate], weights: Floats
) -> LeftOut:
    """Predict each row from the others, in models that have some estimates and weights."""
    design, data = fitter.parts.design, fitter.parts.responses
    posterior, family, n = mixing(columns, found, weights), data.family, len(data.y)
    samples = _samples(posterior)
    log_density, fitted, left_out, leverage, variance, kept = np.empty((6, n))
    suspect, influence = np.zeros(n, bool), list[Any]([0.0, 0.0])

    def reweigh(rows: Ints, w: Floats, log: Floats, means: Floats, done: Callable) -> Floats:
        """Record some rows, and return how they move the weights of the points."""
        log_density[rows], shares = reweighted(np.where(w > 1e-12 / len(w), w, 0), log)
        left_out[rows], kept[rows] = np.vecdot(means, shares), (w @ w) / np.vecdot(shares, shares)
        suspect[rows] = ~(kept[rows] >= _UNEVEN)
        for j in np.flatnonzero((kept[rows] < _EVEN) & ~suspect[rows] & done(rows)):
            with np.errstate(divide="ignore"):
                suspect[rows[j]] = pareto_k(np.log(shares[j])) > _MOST_K
        trusted = np.flatnonzero(~suspect[rows] & done(rows))
        return data.counts[rows[trusted]] @ (shares[trusted] - w)

    def is_final(rows: Ints) -> Bools:
        return (kept[rows] >= _OWN_LEVEL) | (not samples)

    def visit(
        joint: Joint, todo: Ints, coarse: bool = False
    ) -> Iterator[tuple[Ints, Floats, Floats, Floats]]:
        """Record rows' fits. Yield runs of them, with points' weights, log densities and means."""
        eta = inner(linear_predictor(design, joint, design.rows, noise=False))
        own = own_parameters(fitter.parts, joint)
        for rows in (todo[some] for some in blocks(len(todo), max(len(joint.weights), POINTS))):
            mixture = cast(Mixture, eta.mixture(rows))
            points = Observation.of(family, design.rows.take(rows), mixture, own, coarse)
            w, arguments = points.weights[0], (points.trials, points.loc, points.d)
            with np.errstate(divide="ignore", over="ignore"):
                log = family.take(rows).log_density(data.y[rows, None], *arguments)
            means = family.expected(*arguments)
            fitted[rows], variance[rows] = means @ w, family.variance(*arguments) @ w
            spread = (means - fitted[rows, None]) ** 2 @ w
            leverage[rows] = spread / np.maximum(variance[rows], 1e-300)
            yield rows, w, log, means

    def summarise(summary: Joint) -> tuple[Ints, float]:
        """Settle the rows that hardly move the posterior. Return them, and their squared error."""
        for rows, w, log, means in visit(summary, np.arange(n), coarse=True):
            log_density[rows], shares = reweighted(w, log)
            left_out[rows] = np.vecdot(means, shares)
            kept[rows] = np.minimum(1 / (shares**2 @ (1 / np.maximum(w, 1e-300))), 1)
        if not len(slight := np.flatnonzero((kept > _SLIGHT) & (leverage < 1 - _SLIGHT))):
            return slight, 0.0
        tried, counts = slight[:: 1 + len(slight) // _TRIED], data.counts[slight]
        whole = [reweighted(w, log)[0] for _, w, log, _ in visit(posterior, tried)]
        bias = counts.sum() * np.mean(np.concatenate(whole) - log_density[tried])
        if not abs(bias) < _MOST_BIAS:
            return slight[:0], 0.0
        # Over the points, the rows' total is like a χ² on their effective number of parameters.
        parameters = counts @ (1 / kept[slight] - 1)
        noise = min(posterior.weights @ posterior.weights, (posterior.accuracy.error or 1) ** 2)
        return slight, float(bias**2 + 2 * parameters * noise)

    summary = None if samples else summary_of(posterior, design.rows)
    settled, squares = summarise(summary) if summary else (np.arange(0), 0.0)
    order = np.argsort(samples[0].levels.codes, kind="stable") if samples else np.arange(n)
    for rows, w, log, means in visit(posterior, order[~np.isin(order, settled)]):
        influence[0] += reweigh(rows, w, log, means, is_final)
        if len(again := rows[~is_final(rows)]):
            log, means = np.concatenate([_without(sample, again) for sample in samples], axis=2)
            influence[1] += reweigh(again, posterior.weights, log, means, lambda rows: rows >= 0)

    order = np.argsort(-weights)[:_MOST_MODELS]
    order = order[np.cumsum(weights[order]) - weights[order] < 0.999]
    each = 4 * FEWEST_DRAWS + (1000 if samples else 50) * len(order)
    affordable = int(_REFIT_WORK / max(fitter.draw_cost, 2e4 if samples else 0) / each)
    worst = np.flatnonzero(suspect)[np.argsort(kept[suspect])]
    squares += sum(float(np.sum(np.square(moved))) for moved in influence)
    with progress("Refitting without influential rows", len(worst[:affordable])) as advance:
        for row in worst[:affordable]:
            log_density[row] = left_out[row] = np.nan
            with suppress(BayesregError):
                refit = _refit(fitter, mixing, columns[order], weights[order], int(row))
                log_density[row], left_out[row] = refit[:2]
                squares += (data.counts[row] * refit[2]) ** 2
            advance(1)
    cautions = []
    if len(worst) > affordable:
        text = (
            f"Leave-one-out is unreliable for {counted(len(worst) - affordable, 'row')} whose "
            "weights are uneven or have a high Pareto k, and were too many to refit. Use folds."
        )
        cautions.append(Caution(text, "unreliable-loo"))
    refits = f", with {counted(len(worst[:affordable]), 'row')} refitted" if len(worst) else ""
    normal = f", with a normal for {counted(len(settled), 'row')}" if len(settled) else ""
    accuracy = Accuracy(
        "sampled", f"importance sampling{normal}{refits}; in the elpd", np.sqrt(squares)
    )
    # Cook's distance is the fit's move, in its own sds, for each parameter.
    moved = (fitted - left_out) ** 2 / np.maximum(leverage * variance, 1e-300)
    distance = np.where(np.isnan(log_density), np.nan, np.nan_to_num(moved, nan=np.inf))
    distance /= max(data.counts @ leverage, 1)
    residual, error = data.y - fitted, data.y - left_out
    return LeftOut(residual, leverage, error, log_density, accuracy, tuple(cautions), distance)


def _samples(posterior: Joint) -> list[Sample]:
    """Return every model's points, in the order of the components, if the models have terms."""
    return [s for part, _ in posterior.parts if isinstance(part, Sampled) for s in part.samples]


def _without(sample: Sample, rows: Ints) -> Floats:
    """Return some rows' (2, r, Q) log densities and means, given each point and their other rows.

    Each row gets a copy of its level, whose integral is taken with the row and without it.
    """
    levels, family = sample.levels, sample.levels.data.family.take(rows)
    alone = not len(levels.proper)  # with no leading effects, the points are all there is
    members = [
        [row] if alone else np.flatnonzero(levels.codes == levels.codes[row]) for row in rows
    ]
    copied, codes = np.concatenate(members), np.repeat(np.arange(len(rows)), [*map(len, members)])
    whole = levels.take(copied, codes, levels.codes[rows])
    places = np.flatnonzero(copied == rows[codes])
    fewer = whole.counting(whole.data.counts - (copied == rows[codes]))
    y, trials = levels.data.y[rows, None], levels.data.trials[rows, None]
    found = np.empty((2, len(rows), len(sample.points)))
    pairs = zip(sample.integrals(whole, copied), sample.integrals(fewer, copied), strict=True)
    for (some, base, before), (_, _, after) in pairs:
        d = family.given(sample.model.given(sample.points[some], rows)[1])
        eta = base[places] + after.values(np.arange(len(rows)), whole.z[places])
        found[0, :, some] = (
            before.log_integrals - after.log_integrals + family.constant(y, trials, d)
        )
        found[1, :, some] = np.sum(
            after.shares * family.expected(trials, capped(family, eta), d), 0
        )
    return np.nan_to_num(found)


def _refit(
    fitter: Fitter, mixing: Mixing, columns: Bools, weights: Floats, row: int
) -> tuple[float, float, float]:
    """Return a row's log density and mean given the others, and the error of the first.

    The density is the ratio of two evidences, which stays accurate however far out the row lies.
    """
    fewer = fitter.without(row)
    before, after = fitter.series(columns), fewer.series(columns)
    logs = np.log(weights / weights.sum())
    gains = np.array([a.log_evidence - b.log_evidence for a, b in zip(after, before, strict=True)])
    shares = softmax(logs + gains)
    errors = np.array([abs(a.skew**2 - b.skew**2) / 10 for a, b in zip(after, before, strict=True)])
    for model in np.argsort(-shares * errors)[:4]:
        draws = 4 * FEWEST_DRAWS if shares[model] > 0.5 else FEWEST_DRAWS
        old = fitter.sampled(columns[model], None if len(columns) == 1 else draws)
        new = after[model] = fewer.sampled(columns[model], draws)
        gains[model] = new.log_evidence - old.log_evidence
        errors[model] = np.hypot(new.errors.evidence, old.errors.evidence)
    shares, parts = softmax(logs + gains), fitter.parts
    one = parts.design.rows.take([row])
    mean = predict(parts, mixing(columns, after, shares), one, noise=True).mean[0]
    return -float(logsumexp(logs + gains)), float(mean), float(shares @ errors)
