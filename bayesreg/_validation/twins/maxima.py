"""The greatest likelihoods behind BIC, found a second time. NaN stands for one that was not."""

from collections.abc import Sequence

import numpy as np
from scipy import optimize
from scipy.linalg import lapack

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._validation.twins import likelihoods
from bayesreg._validation.twins.assembly import Assembly
from bayesreg._validation.twins.likelihoods import Family, Gaussian, offset_of
from bayesreg._validation.twins.observations import BLOCK, Batch
from bayesreg._validation.twins.terms import Term, root_places, whitened

# Past 100 models, the most multiplications spent on linear models, and on a step in the others.
_FEW_MODELS, _MOST_LINEAR_WORK, _MOST_NEWTON_WORK = 100, 10**10, 2 * 10**8
_MOST_SEARCHED = 256  # models, where each needs a search over hyperparameters
_STEPS, _HALVINGS, _LEVEL = 60, 20, 1e-10  # a rise in the log likelihood that counts as none


def greatest(twin: Assembly, columns: Bools) -> tuple[Floats, Floats] | None:
    """Return m models' greatest log likelihoods and their numbers of parameters, if it is quick."""
    likelihood, rows, controls = twin.likelihood, twin.design.rows, twin.term_columns(flat=True)
    terms, many = [term for term in twin.terms if not term.flat], len(columns) > _FEW_MODELS
    sizes = columns.sum(axis=1, dtype=float) + controls.shape[1]
    if isinstance(likelihood, Family) and likelihood.climbs and not terms:
        x, start = np.hstack([rows.x, controls]), offset_of(rows)
        columns = np.pad(columns, [(0, 0), (0, controls.shape[1])], constant_values=True)
        if many and columns.size * x.size > _MOST_NEWTON_WORK:
            return None
        if twin.design.encoder.has_intercept and columns[:, 0].all():
            x, start = x - np.append(0, x[:, 1:].mean(axis=0)), start + likelihood.null[0]
        x = x / np.abs(x).max(axis=0).clip(1e-300)
        blocks = np.array_split(columns, min(len(columns), 1 + len(columns) * x.size // BLOCK))
        each = [_climb(likelihood, x * block[:, None], start) for block in blocks]
        return np.concatenate(each), sizes + likelihood.dispersed
    if type(likelihood) is not Gaussian or any(term.start is None for term in terms):
        return None
    slow = sizes @ sizes * len(twin.data.y if twin.terms else twin.compressed.y) > _MOST_LINEAR_WORK
    if (many and slow) or (terms and len(columns) > _MOST_SEARCHED):
        return None
    # Each is the log of the residual sum of squares, with any determinant's share.
    n, logs = likelihood.n, np.empty(len(columns))
    for block in twin.blocks(columns):
        if twin.terms:
            logs[block] = [_profile(twin, terms, model) for model in columns[block]]
        else:
            logs[block] = _least_squares(twin.batch(twin.compressed, columns[block]))
    found = rows.counts @ np.log(rows.precision) - n * (logs + np.log(2 * np.pi / n) + 1)
    return found / 2, sizes + 1 + sum(np.asarray(term.start).size for term in terms)


def _least_squares(batch: Batch) -> Floats:
    data, r = batch.data, np.abs(np.diagonal(np.linalg.qr(batch.columns(), mode="r"), 0, 1, 2))
    if r.shape[1] <= batch.places.shape[1]:
        return np.full(len(r), np.nan)
    # Beside the columns as they are stored, whose rounding is what can hide an alias.
    stored = 1e-3 * np.linalg.norm(data.ones) * data.x_mean
    lengths = batch.each(np.hypot(np.linalg.norm(data.x, axis=0), stored))
    clear = np.all(r[:, :-1] > 1e-6 * lengths, axis=1) & (r[:, -1] > 0)
    return 2 * np.log(np.where(clear, r[:, -1], np.nan))


def _profile(twin: Assembly, terms: Sequence[Term], model: Bools) -> float:
    """Minimise over the hyperparameters of some terms, at the best coefficients for each."""
    (own,), n = twin.batch(twin.data, model[None]).columns(), twin.likelihood.n
    # Orthonormal columns, and their residual, leave the products little to lose.
    basis, triangle = np.linalg.qr(np.hstack([twin.coefficients.controls, own]))
    lengths = np.abs(np.diag(triangle))
    if len(own) < len(triangle.T) or np.any(lengths < 1e-9 * np.linalg.norm(triangle, axis=0)):
        return np.nan
    if not terms:
        return 2 * np.log(lengths[-1])
    blocks = [term.columns * twin.weight[:, None, None] for term in terms]
    blocks = [z / np.linalg.norm(z, axis=(0, 2), keepdims=True) * len(z.T) ** 0.5 for z in blocks]
    whole = np.hstack([*(z.reshape(len(z), -1) for z in blocks), basis]).T
    count, plain = len(whole) - len(lengths), whole @ whole.T
    places, unit = root_places(terms, len(lengths)), np.diag(np.arange(len(whole)) < count)
    starts = [np.asarray(term.start) for term in terms]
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
    return best.fun / n + 2 * np.log(lengths[-1]) if reached else np.nan


def _climb(family: Family, x: Floats, start: Floats) -> Floats:
    """Take Newton's steps in the coefficients of (m, n, K) columns and in the size, in turn."""
    counts, largest = family.rows.counts, family.largest_size
    eta, size = np.tile(start, (len(x), 1)), np.full((len(x), 1), min(family.null[1], 1e3))

    def height_at(eta: Floats, size: Floats) -> Floats:
        return np.nan_to_num(family.log_density(eta, size) @ counts, nan=-np.inf)

    def advance(at: Ints, move: Floats, turn: Floats) -> None:
        """Take a step in some models, halved until it does not descend."""
        for _ in range(_HALVINGS):
            new = eta[at] + move, np.minimum(size[at] * np.exp(turn), largest)
            better = (found := height_at(*new)) >= height[at]
            eta[at[better]], size[at[better]] = new[0][better], new[1][better]
            height[at[better]], left = found[better], found < height[at] - _LEVEL
            if not left.any():
                break
            at, move, turn = at[left], move[left] / 2, turn[left] / 2

    height, rise = height_at(eta, size), np.full(len(x), np.inf)
    for _ in range(_STEPS):
        if not len(at := np.flatnonzero(rise > _LEVEL)):
            break
        own, before, (slope, bend) = x[at], height[at], family.derivatives(eta[at], size[at])
        information = own.mT * (counts * bend)[:, None] @ own
        information += 1e-13 * (bend @ counts)[:, None, None] * np.eye(x.shape[2])
        step = np.linalg.solve(information, np.vecmat(counts * slope, own)[..., None])
        advance(at, (own @ step)[..., 0], np.zeros((len(at), 1)))
        if family.dispersed:
            # The likelihood flattens as the size outgrows the counts, and needs a wider look.
            h = np.sqrt(size[at] / largest / 10).clip(1e-3, 0.1)
            up, down = (height_at(eta[at], size[at] * np.exp(each)) for each in (h, -h))
            turn = (up - down) / np.abs(2 * height[at] - up - down).clip(1e-300) / 2
            advance(at, 0 * slope, (h * turn[:, None]).clip(-2, 2))
        rise[at] = height[at] - before
    height[(rise > _LEVEL) | (far := size[:, 0] > largest / 10)] = np.nan
    if far.any() and isinstance(family, likelihoods.NegativeBinomial):
        # Without overdispersion the maximum is Poisson's, at a size that no step reaches.
        height[far] = _climb(likelihoods.Poisson(family.rows), x[far], start)
    return height
