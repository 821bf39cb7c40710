"""Leave-one-out in a family: by reweighting the posterior's points, or else by refitting.

Most rows hardly move the posterior, and are settled on a few of its points. A row whose weights
are uneven there goes on to more costly ways, and at last to a refit.
"""

from collections.abc import Iterator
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
from bayesreg._core.options import LEVEL
from bayesreg._core.progress import progress
from bayesreg._display.cautions import Caution
from bayesreg._display.wording import counted
from bayesreg._models.integration.importance import pareto_k
from bayesreg._models.laplace.estimates import FEWEST_DRAWS, Estimate, batches
from bayesreg._models.laplace.fitter import Fitter
from bayesreg._models.laplace.general import QUICK
from bayesreg._models.laplace.levels import Levels
from bayesreg._models.laplace.sampled import Sample, Sampled
from bayesreg._models.parts import Parts
from bayesreg._models.posterior.coarse import MANY_ROWS, on_fewer_points
from bayesreg._models.posterior.leave_one_out import reweighted
from bayesreg._models.posterior.predictions import linear_predictor, predict
from bayesreg._models.posterior.responses import POINTS, Observation, own_parameters
from bayesreg._models.results import LeftOut

# Shares of the effective points that a row keeps. Above the first two, it hardly moves a normal
# posterior, or its own level. Between the last two, its Pareto k decides whether it is refitted.
_UNMOVED, _SLIGHT, _EVEN, _UNEVEN, _MOST_K = 0.97, 0.85, 0.6, 0.3, 0.5
_FEW_WORK, _FEWEST_POINTS = 2**21, 256  # points times rows, and points, before all are used
_TRIED = 64  # rows; or as many as there are levels, since each needs a copy of its own
_REFIT_WORK = 2e9  # draws times rows
_COARSE_REFIT = 0.1  # an error in the elpd that a refit on the fewest draws is well within
_MOST_MODELS = 128  # that are refitted


class _Table:
    """Each row's log density and mean, in the fit and when it is left out, and the fit's spread."""

    def __init__(self, parts: Parts) -> None:
        self.parts, n = parts, len(parts.responses.y)
        self.fitted_density, self.fitted, self.spread, self.variance = np.empty((4, n))
        self.log_density, self.left_out, self.kept = np.empty((3, n))

    def _visit(self, joint: Joint, todo: Ints, coarse: bool) -> Iterator[tuple[Any, ...]]:
        """Record rows' fits. Yield runs of them, with points' weights, log densities and means."""
        design, data = self.parts.design, self.parts.responses
        eta, family = inner(linear_predictor(design, joint, design.rows, noise=False)), data.family
        own = own_parameters(self.parts, joint)
        # Neighbours in this order share their levels, which are then integrated only once.
        if levels := _levels(joint):
            todo = todo[np.argsort(levels.codes[todo], kind="stable")]
        width = 4 * len(joint.weights) if coarse else len(joint.weights) + POINTS
        for rows in (todo[run] for run in blocks(len(todo), width, doing="Leaving out each row")):
            mixture = cast(Mixture, eta.mixture(rows))
            points = Observation.of(family, design.rows.take(rows), mixture, own, coarse)
            w, arguments = points.weights[0], (points.trials, points.loc, points.d)
            with np.errstate(divide="ignore", over="ignore"):
                log = family.take(rows).log_density(data.y[rows, None], *arguments)
                self.fitted_density[rows] = -reweighted(w, -log)[0]
            means = family.expected(*arguments)
            self.fitted[rows], self.variance[rows] = means @ w, family.variance(*arguments) @ w
            self.spread[rows] = (means - self.fitted[rows, None]) ** 2 @ w
            if levels and not coarse:  # a row may move its own level far
                w, (log, means) = (
                    joint.weights,
                    np.dstack([s.without(rows) for s in _samples(joint)]),
                )
            yield rows, w, log, means

    def settle(
        self, joint: Joint, todo: Ints, least: float | None, coarse: bool = False
    ) -> tuple[Ints, float]:
        """Reweigh a posterior for some rows. Return those left, and the others' error in the elpd.

        A row is left if it keeps less than the ``least`` share, or else as Pareto's k decides.
        """
        settled, moves = np.zeros(len(self.kept), bool), np.zeros(1)
        for rows, w, log, means in self._visit(joint, todo, coarse):
            self.log_density[rows], shares = reweighted(np.where(w > 1e-12 / len(w), w, 0), log)
            self.left_out[rows] = np.vecdot(means, shares)
            if least is not None:  # a few points cannot show the tail, so their weights are moot
                self.kept[rows] = kept = 1 / (shares**2 @ (1 / np.maximum(w, 1e-300)))
            else:
                self.kept[rows] = kept = (w @ w) / np.vecdot(shares, shares)
            good = kept >= (least or _EVEN)
            for j in () if least else np.flatnonzero(~good & (kept >= _UNEVEN)):
                with np.errstate(divide="ignore"):
                    good[j] = not pareto_k(np.log(shares[j])) > _MOST_K
            settled[rows], own = good, self.parts.responses.counts[rows[good]] @ (shares[good] - w)
            # A component's nodes are one draw, but points that are scattered about it are many.
            moves = moves + (own.reshape(len(joint.weights), -1).sum(axis=1) if coarse else own)
        return todo[~settled[todo]], float(np.linalg.norm(moves))


def leave_one_out(
    fitter: Fitter, columns: Bools, found: list[Estimate], weights: Floats, way: Accuracy
) -> LeftOut:
    """Predict each row from the others, in models that have some estimates and weights."""
    data, table = fitter.parts.responses, _Table(fitter.parts)
    posterior = _mixed(fitter.parts, found, weights, way)
    few = on_fewer_points(posterior, max(_FEWEST_POINTS, int(_FEW_WORK / fitter.draw_cost)))
    todo = every = np.arange(len(data.y))
    error, levels = 0.0, _levels(posterior)
    if levels:
        todo, error = table.settle(few, todo, _SLIGHT, coarse=True)
    elif len(todo) >= MANY_ROWS:
        todo, error = table.settle(on_fewer_points(posterior, 1), todo, _UNMOVED, coarse=True)
    # That took some things to be normal. A few of its rows go on too, to measure the bias.
    rough = np.delete(every, todo)
    tried = rough[:: 1 + len(rough) // min(_TRIED, levels.proper.shape[1] if levels else _TRIED)]
    first, todo = table.log_density[tried], np.append(todo, tried)
    if len(few.weights) < len(posterior.weights):
        todo, more = table.settle(few, todo, _EVEN)
        error += more
    todo, more = table.settle(posterior, todo, None)
    # A summary has the error of all the points too: the rows' total is a χ² on their parameters.
    leverage = table.spread / np.maximum(table.variance, 1e-300)
    noise = min(posterior.weights @ posterior.weights, (way.error or 1) ** 2)
    squares = max(error**2 + more**2, float(2 * noise * data.counts @ np.minimum(leverage, 1)))
    if len(rough):
        squares += (data.counts[rough].sum() * np.mean(table.log_density[tried] - first)) ** 2

    best = np.argsort(-weights)[:_MOST_MODELS]
    best = best[np.cumsum(weights[best]) - weights[best] < 0.999]
    general = isinstance(posterior.first, Sampled)  # whose series is a sample, with a slow start
    each = 4 * FEWEST_DRAWS + (1000 if general else 50) * len(best)
    affordable = int(_REFIT_WORK / max(fitter.draw_cost, 2e4 if general else 0) / each)
    worst, cautions = todo[np.argsort(table.kept[todo])][:affordable], []
    # Where the other rows leave a large error, a refit need not be much better than its share.
    most = QUICK if general and squares > len(worst) * _COARSE_REFIT**2 else 4 * FEWEST_DRAWS
    with progress("Refitting without influential rows", len(worst)) as advance:
        for row in worst.tolist():
            table.log_density[row] = table.left_out[row] = np.nan
            with suppress(BayesregError):
                *values, error = _refit(fitter, columns[best], weights[best], row, way, most)
                table.log_density[row], table.left_out[row] = values
                squares += (data.counts[row] * error) ** 2
            advance(1)
    if len(todo) > len(worst):
        text = (
            f"Leave-one-out is unreliable for {counted(len(todo) - len(worst), 'row')} whose "
            "weights are uneven or have a high Pareto k, and were too many to refit. Use folds."
        )
        cautions.append(Caution(text, "unreliable-loo"))
    refits = f", with {counted(len(worst), 'row')} refitted" if len(todo) else ""
    accuracy = Accuracy("sampled", f"importance sampling{refits}; in the elpd", np.sqrt(squares))
    # Cook's distance is the fit's move, in its own sds, for each parameter.
    moved = (table.fitted - table.left_out) ** 2 / np.maximum(table.spread, 1e-300)
    distance = np.where(np.isnan(table.log_density), np.nan, np.nan_to_num(moved, nan=np.inf))
    distance /= max(data.counts @ leverage, 1)
    by_row = data.y - table.fitted, leverage, data.y - table.left_out, table.log_density
    return LeftOut(*by_row, accuracy, tuple(cautions), distance, table.fitted_density)


def _samples(posterior: Joint) -> list[Sample]:
    return [s for part, _ in posterior.parts if isinstance(part, Sampled) for s in part.samples]


def _levels(posterior: Joint) -> Levels | None:
    """Return the leading factor of the first model that has one."""
    return next((s.model.levels for s in _samples(posterior) if s.model.levels), None)


def _mixed(parts: Parts, found: list[Estimate], weights: Floats, way: Accuracy) -> Joint:
    each = [(cloud, weights[models]) for models, cloud in batches(found)]
    return Joint(parts.design.encoder.names, each, way, LEVEL)


def _refit(
    fitter: Fitter, columns: Bools, weights: Floats, row: int, way: Accuracy, most: int
) -> tuple[float, float, float]:
    """Return a row's log density and mean given the others, and the error of the first.

    The density is the ratio of two evidences, which stays accurate however far out the row lies.
    """
    fewer, parts = fitter.without(row), fitter.parts
    before, after = fitter.series(columns), fewer.series(columns)
    logs = np.log(weights / weights.sum())
    gains = np.array([a.log_evidence - b.log_evidence for a, b in zip(after, before, strict=True)])
    shares = softmax(logs + gains)
    errors = np.array([abs(a.skew**2 - b.skew**2) / 10 for a, b in zip(after, before, strict=True)])
    for model in np.argsort(-shares * errors)[:4]:
        draws = most if shares[model] > 0.5 else min(most, FEWEST_DRAWS)
        old = fitter.sampled(columns[model], None if len(columns) == 1 else draws)
        new = after[model] = fewer.sampled(columns[model], draws)
        gains[model] = new.log_evidence - old.log_evidence
        errors[model] = np.hypot(new.errors.evidence, old.errors.evidence)
    shares, one = softmax(logs + gains), parts.design.rows.take([row])
    mean = predict(parts, _mixed(parts, after, shares, way), one, noise=True).mean[0]
    return -float(logsumexp(logs + gains)), float(mean), float(shares @ errors)
