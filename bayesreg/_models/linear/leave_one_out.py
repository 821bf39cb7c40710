"""Leaving out each observation in closed form.

Given a model and g, dropping an observation is a rank-one change to a Gaussian posterior. Over
models and values of g, 1 / p(yᵢ | y₋ᵢ) is the posterior mean of the same reciprocal, and the terms
of that mean are the weights that the models would have without the observation.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp, poch

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._core.factor import Factor
from bayesreg._core.progress import announce, progress
from bayesreg._core.subsets import Solution, solve_models
from bayesreg._data.blocks import Blocks
from bayesreg._data.design import Design
from bayesreg._data.rows import Rows
from bayesreg._display.wording import counted
from bayesreg._models.interface import LeftOut, ModelClass
from bayesreg._models.linear.extreme_rows import Remainders
from bayesreg._models.linear.stack import DenseRoot, Stack

MAX_WORK = 2**33  # models times rows times values of g
_BLOCK = 2**16  # numbers in each working array
CANCELLED = 1e-6  # a difference this small, relative to its terms, has lost too many digits


def leave_out(
    model_class: ModelClass,
    columns: Bools,
    log_prior: Floats,
    afresh: Callable[[Stack, Factor, Rows], Floats],
    nodes: int = 4,
) -> LeftOut:
    """Leave out each observation's likelihood, with the prior held as it is for all the rows.

    ``afresh`` predicts an extreme row from the others' factor. ``nodes`` is the work for each row
    in one model: about its number of values of g.
    """
    rows = model_class.design.rows
    check_rows(model_class.design, 2)
    check_work(len(columns), len(rows), nodes)
    sums, remainders = RowMeans(len(rows)), Remainders(rows)
    with progress("Leaving out each row", len(columns) * len(rows)) as advance:
        for chosen, stack in model_class.condition(columns):
            assert isinstance(stack, Stack)
            log_weight = log_prior[chosen] + np.nan_to_num(stack.log_evidence)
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
                        others, one = remainders[start + row], rows.take([start + row])
                        try:
                            terms[:2, which, row] = afresh(_take(some, which), others, one)
                        except BayesregError:  # the other rows have no posterior
                            terms[:2, which, row] = np.nan
                    sums.add(part, log_weight[models], terms)
                    advance(extreme.size)
    error, residual, leverage = sums.means
    log_density = sums.log_mass - sums.log_tilted
    return LeftOut(residual, leverage, error, log_density, model_class.accuracy)


def check_rows(design: Design, least: int) -> None:
    """Refuse too few observations."""
    if design.summary.n < least:
        raise BayesregError(f"Leave-one-out needs at least {least} observations for this model.")


def _take(stack: Stack, models: Ints) -> Stack:
    if len(models) == len(stack.columns):
        return stack
    names = ("columns", "log_evidence", "shift", "weights", "u", "v", "floor", "slope")
    arrays = {name: getattr(stack, name)[models] for name in names}
    return replace(stack, root=DenseRoot(stack.root.matrix[models]), **arrays)


def check_work(models: int, rows: int, nodes: int) -> None:
    """Refuse too much work, and announce a good deal."""
    size, work = f"{counted(models, 'model')} for each of {counted(rows, 'row')}", models * rows
    if models > 1 and work > MAX_WORK // nodes:
        raise BayesregError(
            f"Exact leave-one-out would reweight {size}, and under this prior the product is "
            f"limited to {MAX_WORK // nodes:,}. Set max_size, or use folds."
        )
    if models > 1 and work > MAX_WORK // nodes // 16:
        announce(f"Leave-one-out is reweighting {size}.")


def hat_values(design: Design, fit: Solution, rows: Rows) -> Floats:
    """Return some rows' leverages in the least-squares fit of every column."""
    factor, intercept = design.factor, design.encoder.has_intercept
    x = rows.x[:, 1:] - factor.means[1:-1] if intercept else rows.x
    return rows.precision * (np.sum((x @ fit.root[0]) ** 2, axis=1) + intercept / factor.weight)


def reach(design: Design) -> float:
    """Bound how far dropping one observation moves the log odds of any two g-prior models.

    No submodel gives a row more leverage than the full model does, and at that row the two fits
    differ by at most √(leverage × the submodel's sum of squares).
    """
    factor, rows = design.factor, design.rows
    try:
        full = solve_models(factor, np.arange(rows.x.shape[1])[None], intercept=True)
    except BayesregError:
        return np.inf
    leverage = Blocks.of(design, None).map(lambda part: hat_values(design, full, part))
    if not full.rss[0] > 0 or leverage.max() > 0.5:
        return np.inf
    residual = rows.target - rows.x[:, 1:] @ full.coefficients[0]
    residual -= np.average(residual, weights=rows.precision * rows.counts)
    own = np.abs(residual) * np.sqrt(rows.precision / full.rss[0])
    share = np.max((own + np.sqrt(leverage)) ** 2 / (1 - leverage))
    if share >= 1:
        return np.inf
    return float(np.log(2 * factor.tss / full.rss[0]) - factor.n * np.log1p(-share)) / 2


def _rank_one(stack: Stack, rows: Rows) -> tuple[Floats, Bools]:
    """Return (4, m, r) log densities, errors, residuals and leverages, and which to distrust."""
    w, centring, df = rows.precision, stack.centring, stack.df
    own = np.swapaxes((rows.x - centring.means).T[stack.columns], 1, 2)
    shift = np.einsum("mrk,mk->mr", own, stack.shift)
    lever = w * stack.root.variance(own)
    # With no shrinkage: the residual, and 1 less the leverage.
    residual, room = rows.target - centring.level - shift, 1 - w * centring.variance - lever
    v, scale2 = stack.v[:, None, :], stack.noise[:, None, :]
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
        tail += (np.log(stack.weights) + np.log(stack.noise) / 2)[:, None, :]
        peak = tail.max(axis=2)
        tilted = np.exp(tail - peak[:, :, None]) / np.sqrt(spare)
        total = tilted.sum(axis=2)
        log_density = constant + np.log(w) / 2 - peak - np.log(total)
        mean_error = np.einsum("mrq,mrq->mr", tilted, error) / total
        sound = (left.min(axis=2) > CANCELLED) & (spare[:, :, -1] > 0)
        if tilted.shape[2] > 1:
            # The grid was made for all the rows. It must still cover and resolve the posterior,
            # which can have a second mode far beyond it if the row has great leverage.
            sound &= np.maximum(tilted[:, :, 0], tilted[:, :, -1]) < 1e-11 * total
            sound &= np.abs(2 * tilted[:, :, ::2].sum(axis=2) / total - 1) < 1e-5
            sound &= room > 0.02
    mean_v = stack.expect(stack.v)[:, None]
    fitted = residual + mean_v * shift, 1 - room - mean_v * lever
    return np.stack([log_density, mean_error, *fitted]), ~sound


class RowMeans:
    """Running weighted means over models, by row."""

    def __init__(self, n: int) -> None:
        self.log_mass, self.log_tilted = np.full((2, n), -np.inf)
        self.means = np.zeros((3, n))

    def add(self, part: slice, log_weight: Floats, terms: Floats) -> None:
        """Add m models' (4, m, r) log densities, errors, residuals and leverages."""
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
