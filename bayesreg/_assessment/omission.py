"""Leaving out each observation in closed form.

Given a model and g, dropping an observation is a rank-one change to a Gaussian posterior. Over
models and values of g, 1 / p(yᵢ | y₋ᵢ) is the posterior mean of the same reciprocal, and the terms
of that mean are the weights that the models would have without the observation.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp, poch

from bayesreg._assessment.candidates import response_of, rows_at_once
from bayesreg._assessment.extremes import Remainders, without
from bayesreg._averaging import plain
from bayesreg._averaging.average import Average
from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._core.progress import announce, progress
from bayesreg._data.design import Design
from bayesreg._data.rows import Rows
from bayesreg._display.wording import counted
from bayesreg._fitting.least_squares import LeastSquares
from bayesreg._fitting.regression import Regression
from bayesreg._models.linear.stack import DenseRoot, Stack
from bayesreg.priors._g import GPrior, MixtureOfG

MAX_MODELS = 2**17
MAX_WORK = 2**33  # models times rows times values of g
_NODES = 64  # about as many values of g as a mixture takes
_BLOCK = 2**16  # numbers in each working array
_CANCELLED = 1e-6  # a difference this small, relative to its terms, has lost too many digits


@dataclass(frozen=True, eq=False)
class Omitted:
    """By row, for one of its observations. A value that does not exist is NaN.

    Attributes
    ----------
    residual, leverage : (n,) arrays
        From the fit to all the observations.
    error : (n,) array
        The observation less its prediction from the others.
    log_density : (n,) array or None
        log p(yᵢ | y₋ᵢ); None for a point estimate.
    """

    residual: Floats
    leverage: Floats
    error: Floats
    log_density: Floats | None = None


def omit_from_smoother(fit: LeastSquares) -> Omitted:
    """Apply eᵢ / (1 - Sᵢᵢ), with the smoother's own leverages and its penalty held fixed."""
    design = fit._design
    rows = design.rows
    _check_rows(design, 2)
    residual, leverage = np.empty((2, len(rows)))
    for part in rows_at_once(rows):
        block = rows.take(part)
        found = fit._leverages(block)
        if found is None:
            raise BayesregError(
                "A p-norm penalty is not a linear smoother, so leave-one-out has no closed form. "
                "Use folds, such as folds='loo'."
            )
        residual[part], leverage[part] = response_of(block) - fit._mean(block), found
    extreme = leverage > 1 - _CANCELLED
    error = residual / np.where(extreme, np.nan, 1 - leverage)
    method, remainders = replace(fit._method, ridge=fit.ridge), Remainders(rows)
    for row in np.flatnonzero(extreme).tolist():
        others = Design(design.encoder, design.summary, remainders[row])
        try:
            one = rows.take([row])
            error[row] = (response_of(one) - fit._of(others, method)._mean(one))[0]
        except BayesregError:
            pass  # only this row determines some coefficient, so it has no prediction
    return Omitted(residual, leverage, error)


def omit_from_posterior(result: Regression) -> Omitted:
    """Leave out each observation's likelihood, with the prior held as it is for all the rows."""
    design, prior = result._design, result.prior
    rows = design.rows
    _check_rows(design, 3 if isinstance(prior, GPrior) else 2)
    count, parts = _models(result)
    sums, remainders = _Sums(len(rows)), Remainders(rows)
    with progress("Leaving out each row", count * len(rows)) as advance:
        for log_weight, stack in parts:
            if stack.df <= 1:
                raise BayesregError(
                    "With one row left out there is no residual left, so under the prior flat "
                    "the posterior does not exist. Use fewer terms or another prior."
                )
            m, q = stack.u.shape
            size = max(q, stack.columns.shape[1])
            row_step = min(len(rows), max(1, _BLOCK // size))
            step = max(1, _BLOCK // (size * row_step))
            for first in range(0, m, step):
                models = np.arange(first, min(first + step, m))
                some = _take(stack, models)
                for start in range(0, len(rows), row_step):
                    part = slice(start, start + row_step)
                    terms, extreme = _rank_one(some, rows.take(part))
                    for row in np.flatnonzero(extreme.any(axis=0)).tolist():
                        which = np.flatnonzero(extreme[:, row])
                        terms[:2, which, row] = without(
                            prior, _take(some, which), remainders, start + row
                        )
                    sums.add(part, log_weight[models], terms)
                    advance(extreme.size)
    return sums.finish()


def _check_rows(design: Design, least: int) -> None:
    if design.summary.n < least:
        raise BayesregError(f"Leave-one-out needs at least {least} observations for this model.")


def _take(stack: Stack, models: Ints) -> Stack:
    if len(models) == len(stack.columns):
        return stack
    names = ("columns", "log_evidence", "shift", "weights", "u", "v", "floor", "slope")
    arrays = {name: getattr(stack, name)[models] for name in names}
    return replace(stack, root=DenseRoot(stack.root.matrix[models]), **arrays)


def _models(result: Regression) -> tuple[int, Iterator[tuple[Floats, Stack]]]:
    """Return the number of models, and their posteriors with relative log weights."""
    if not isinstance(result, Average):
        return 1, iter([(np.zeros(1), result.best_model._stack)])
    design, prior, space = result._design, result.prior, result._space
    if result.n_models > MAX_MODELS:
        raise BayesregError(
            f"Exact leave-one-out reweights every model, which is limited to {MAX_MODELS:,}; this "
            f"average has {counted(result.n_models, 'model')}. Set max_size, or use folds."
        )
    models = plain.list_models(space)
    each = len(design.rows) * (_NODES if isinstance(prior, MixtureOfG) else 4)
    if isinstance(prior, GPrior) and len(design.rows) > 500:
        evidence, _ = plain.score_models(design.factor, prior, space, models)
        log_weight = space.log_weight(models) + evidence
        models = models[log_weight - log_weight.max() > -_reach(design) - 30 - np.log(len(models))]
    size = f"{counted(len(models), 'model')} for each of {counted(len(design.rows), 'row')}"
    if len(models) * each > MAX_WORK:
        raise BayesregError(
            f"Exact leave-one-out would reweight {size}, and under this prior the product is "
            f"limited to {MAX_WORK * len(design.rows) // each:,}. Set max_size, or use folds."
        )
    if len(models) * each > MAX_WORK // 16:
        announce(f"Leave-one-out is reweighting {size}.")
    best = result.best_model.log_evidence or 0.0
    return len(models), (
        (space.log_weight(models[chosen]) + (stack.log_evidence - best), stack)
        for chosen, stack in plain.condition(design.factor, prior, space, models)
    )


def _reach(design: Design) -> float:
    """Bound how far dropping one observation moves the log odds of any two g-prior models.

    No submodel gives a row more leverage than the full model does, and at that row the two fits
    differ by at most √(leverage × the submodel's sum of squares).
    """
    try:
        full = LeastSquares._of(design)
        found = omit_from_smoother(full)
    except BayesregError:
        return np.inf
    if not full.rss > 0 or found.leverage.max() > 0.5:
        return np.inf
    own = np.abs(found.residual) * np.sqrt(design.rows.precision / full.rss)
    share = np.max((own + np.sqrt(found.leverage)) ** 2 / (1 - found.leverage))
    if share >= 1:
        return np.inf
    return float(np.log(2 * design.factor.tss / full.rss) - full.n * np.log1p(-share)) / 2


def _rank_one(stack: Stack, rows: Rows) -> tuple[Floats, Bools]:
    """Return (4, m, r) log densities, errors, residuals and leverages, and which to distrust."""
    w, centring, df = rows.precision, stack.centring, stack.df
    own = np.swapaxes((rows.x - centring.means).T[stack.columns], 1, 2)
    shift = np.einsum("mrk,mk->mr", own, stack.shift)
    lever = w * stack.root.variance(own)
    # With no shrinkage: the residual, and 1 less the leverage.
    residual, room = rows.target - centring.level - shift, 1 - w * centring.variance - lever
    v, scale2 = stack.v[:, None, :], stack.scale2[:, None, :]
    with np.errstate(all="ignore"):
        spare = room[:, :, None] + v * lever[:, :, None]
        gap = residual[:, :, None] + v * shift[:, :, None]
        error = gap / spare
        share = error * gap * (w[:, None] / scale2)
        if np.isinf(df):
            constant, tail, left = -np.log(2 * np.pi) / 2, share / 2, spare
        else:
            constant = np.log(poch((df - 1) / 2, 0.5) / np.sqrt(np.pi * df))
            share /= -df
            tail, left = (1 - df) / 2 * np.log1p(share), spare * (1 + share)
        # The posterior of g without the observation, before it is normalised.
        tail += (np.log(stack.weights) + np.log(stack.scale2) / 2)[:, None, :]
        peak = tail.max(axis=2)
        tilted = np.exp(tail - peak[:, :, None]) / np.sqrt(spare)
        total = tilted.sum(axis=2)
        log_density = constant + np.log(w) / 2 - peak - np.log(total)
        mean_error = np.einsum("mrq,mrq->mr", tilted, error) / total
        sound = (left.min(axis=2) > _CANCELLED) & (spare[:, :, -1] > 0)
        if tilted.shape[2] > 1:
            # The grid was made for all the rows. It must still cover and resolve the posterior,
            # which can have a second mode far beyond it if the row has great leverage.
            sound &= np.maximum(tilted[:, :, 0], tilted[:, :, -1]) < 1e-11 * total
            sound &= np.abs(2 * tilted[:, :, ::2].sum(axis=2) / total - 1) < 1e-5
            sound &= room > 0.02
    mean_v = stack.expect(stack.v)[:, None]
    fitted = residual + mean_v * shift, 1 - room - mean_v * lever
    return np.stack([log_density, mean_error, *fitted]), ~sound


class _Sums:
    """Running weighted means over models, by row."""

    def __init__(self, n: int) -> None:
        self.log_mass, self.log_tilted = np.full((2, n), -np.inf)
        self.means = np.zeros((3, n))

    def add(self, part: slice, log_weight: Floats, terms: Floats) -> None:
        weights = np.broadcast_to(log_weight[:, None], terms.shape[1:])
        for totals, logs, means, values in [
            (self.log_tilted, weights - terms[0], self.means[:1], terms[1:2]),
            (self.log_mass, weights, self.means[1:], terms[2:]),
        ]:
            with np.errstate(invalid="ignore"):
                total = np.logaddexp(totals[part], logsumexp(logs, axis=0))
                means[:, part] *= np.exp(totals[part] - total)
                means[:, part] += np.sum(np.exp(logs - total) * values, axis=1)
            totals[part] = total

    def finish(self) -> Omitted:
        error, residual, leverage = self.means
        return Omitted(residual, leverage, error, self.log_mass - self.log_tilted)
