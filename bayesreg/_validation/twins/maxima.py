"""The greatest likelihoods behind BIC, found a second time. NaN stands for one that was not."""

from collections.abc import Sequence

import numpy as np
from scipy import optimize
from scipy.linalg import lapack

from bayesreg._core.arrays import Bools, Floats
from bayesreg._validation.twins.assembly import Assembly
from bayesreg._validation.twins.likelihoods import (
    Family,
    NegativeBinomial,
    Ordinal,
)
from bayesreg._validation.twins.observations import Batch, offset_of
from bayesreg._validation.twins.terms import Term, root_places, whitened

_FEW_MODELS, _MOST_LINEAR_WORK = 100, 10**10  # past so many models, the most multiplications
_MOST_SEARCHED = 256  # models, where each needs a search over hyperparameters
_MOST_CLIMBED = 2**20  # models times rows in a family, where under 1,000 rows are no quicker
_LEAST_DISPERSION = 1e-3  # at which rounding leaves a log likelihood its fifth decimal


def greatest(twin: Assembly, columns: Bools) -> tuple[Floats, Floats] | None:
    """Return m models' greatest log likelihoods and their numbers of parameters, if it is quick."""
    likelihood, rows, controls = twin.likelihood, twin.design.rows, twin.coefficients.controls
    terms, many = [term for term in twin.terms if not term.flat], len(columns) > _FEW_MODELS
    sizes, found = columns.sum(axis=1) + controls.shape[1], np.full(len(columns), np.nan)
    climbs = isinstance(likelihood, Family) and not (terms or isinstance(likelihood, Ordinal))
    data = twin.compressed if twin.linear else twin.data
    slow = np.sum(1.0 * sizes**2) * len(data.y) > _MOST_LINEAR_WORK
    slow |= climbs and len(columns) * max(len(rows), 1000) > _MOST_CLIMBED
    slow |= bool(terms) and len(columns) > _MOST_SEARCHED
    if (many and slow) or not (climbs or twin.gaussian):
        return None
    n = likelihood.n
    constant = rows.counts @ np.log(rows.precision) - n * (np.log(2 * np.pi / n) + 1)
    for block in twin.blocks(columns, data):
        batch = twin.batch(data, columns[block])
        whole = batch.columns(controls)
        lengths = _lengths(batch, whole)
        if isinstance(likelihood, Family):
            for i, own, clear in zip(block, whole, np.isfinite(lengths), strict=True):
                found[i] = _climb(twin, likelihood, own, batch.has_intercept) if clear else np.nan
            continue
        found[block] = constant / 2 - n * np.log(np.where(lengths > 0, lengths, np.nan))
        for i, own in zip(block, whole, strict=True) if terms else ():
            found[i] -= _profile(twin, terms, own) / 2 if np.isfinite(found[i]) else 0
    noise = bool(likelihood.least_dispersion) if isinstance(likelihood, Family) else 1
    return found, sizes + float(noise + sum(term.start.size for term in terms))


def _lengths(batch: Batch, whole: Floats) -> Floats:
    """Return the length of each model's least-squares residual, or NaN if it has an alias."""
    data, r = batch.data, np.abs(np.diagonal(np.linalg.qr(whole, mode="r"), 0, 1, 2))
    if r.shape[1] < whole.shape[2]:
        return np.full(len(r), np.nan)
    # Beside the columns as they are stored, whose rounding is what can hide an alias.
    stored = 1e-3 * np.linalg.norm(data.ones) * data.x_mean
    lengths = batch.each(np.hypot(np.linalg.norm(data.x, axis=0), stored))
    clear = np.all(r[:, -1 - lengths.shape[1] : -1] > 1e-6 * lengths, axis=1)
    return np.where(clear, r[:, -1], np.nan)


def _profile(twin: Assembly, terms: Sequence[Term], columns: Floats) -> float:
    """Return the least that some terms add to the deviance of the columns and the response."""
    # Orthonormal columns, and their residual, leave the products little to lose.
    basis, n, size = np.linalg.qr(columns)[0], twin.likelihood.n, columns.shape[1]
    blocks = [term.columns * twin.weight[:, None, None] for term in terms]
    blocks = [z / np.linalg.norm(z, axis=(0, 2), keepdims=True) * len(z.T) ** 0.5 for z in blocks]
    whole = np.hstack([*(z.reshape(len(z), -1) for z in blocks), basis]).T
    count, plain = len(whole) - size, whole @ whole.T
    places, unit = root_places(terms, size), np.diag(np.arange(len(whole)) < count)
    starts = [term.start for term in terms]
    ends, changes_noise = np.cumsum(list(map(len, starts))), any(t.changes_noise for t in terms)

    def deviance(point: Floats) -> float:
        parts = np.split(point.clip(-12, 12), ends[:-1])
        found = [term.at(part) for term, part in zip(terms, parts, strict=True)]
        white, scale = whitened(whole, found) if changes_noise else (whole, 1.0)
        root = np.concatenate([[0, 1], *(each.root.ravel() for each in found)])[places]
        products = white @ white.T if changes_noise else plain
        lower, failed = lapack.dpotrf(root.T @ products @ root + unit, lower=True)
        logs = np.log(np.abs(lower.diagonal()))
        return np.inf if failed else 2 * (np.log(scale).sum() + logs[:count].sum() + n * logs[-1])

    # Small and large group effects may each have a peak of their own.
    points = np.unique(np.outer([0.4, 2.5], np.concatenate(starts)), axis=0)
    options = {"method": "BFGS", "jac": "3-point", "options": {"gtol": 1e-5}}
    best = min((optimize.minimize(deviance, p, **options) for p in points), key=lambda r: r.fun)
    reached = np.abs(best.x).max() < 9 and np.abs(best.jac).max() < 1e-3
    return best.fun if reached else np.nan


def _climb(twin: Assembly, family: Family, columns: Floats, has_intercept: bool) -> float:
    """Maximise a family's likelihood in some weighted columns, from the fit without slopes."""
    x, (level, log_d) = np.linalg.qr(columns[:, :-1])[0] / twin.weight[:, None], family.null
    start = offset_of(family.rows) + (level if has_intercept else 0.0)
    # From a smaller dispersion, a count's likelihood would be too flat to climb.
    eta, log_d, reached = family.climb(x, start, max(log_d, -3))
    if isinstance(family, NegativeBinomial) and np.exp(log_d) < 3 * family.least_dispersion:
        return _climb(twin, family.limit, columns, has_intercept)
    sharp = reached and np.exp(log_d) > _LEAST_DISPERSION
    return float(family.rows.counts @ family.log_density(eta, log_d)) if sharp else np.nan
