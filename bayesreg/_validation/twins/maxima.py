"""The greatest likelihoods behind BIC, found a second time. NaN stands for one that was not."""

from collections.abc import Sequence

import numpy as np
from scipy import optimize
from scipy.linalg import lapack

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._validation.twins.likelihoods import Family, NegativeBinomial, Poisson, offset_of
from bayesreg._validation.twins.observations import BLOCK, Batch
from bayesreg._validation.twins.terms import Term, root_places, whitened

_STEPS, _HALVINGS, _LEVEL = 60, 20, 1e-10  # a rise in the log likelihood that counts as none


def least_squares(batch: Batch) -> Floats:
    """Return the maxima of Gaussian models of one size, but for the weights' constant."""
    data = batch.data
    r = np.abs(np.diagonal(np.linalg.qr(batch.columns(), mode="r"), 0, 1, 2))
    if r.shape[1] <= batch.places.shape[1]:
        return np.full(len(r), np.nan)
    # Beside the columns as they are stored, whose rounding is what can hide an alias.
    stored = 1e-3 * np.linalg.norm(data.ones) * data.x_mean
    lengths = batch.each(np.hypot(np.linalg.norm(data.x, axis=0), stored))
    clear = np.all(r[:, :-1] > 1e-6 * lengths, axis=1) & (r[:, -1] > 0)
    return -data.n * (np.log(2 * np.pi * np.where(clear, r[:, -1], np.nan) ** 2 / data.n) + 1) / 2


def profile(columns: Floats, terms: Sequence[Term], weight: Floats, n: int) -> float:
    """Return the same for one model with terms. The weighted ``columns`` end with the response."""
    # Orthonormal columns, and their residual, leave the products little to lose.
    basis, triangle = np.linalg.qr(columns)
    lengths = np.abs(np.diag(triangle))
    if len(columns) < len(triangle.T) or np.any(lengths < 1e-9 * np.linalg.norm(triangle, axis=0)):
        return np.nan
    blocks = [term.columns * weight[:, None, None] for term in terms]
    blocks = [
        z / np.sqrt(np.mean(z**2, (0, 2), keepdims=True) * len(z)) if z.size else z for z in blocks
    ]
    whole = np.hstack([*(z.reshape(len(z), -1) for z in blocks), basis]).T
    count, places, plain = (
        len(whole) - len(lengths),
        root_places(terms, len(lengths)),
        whole @ whole.T,
    )
    starts = [np.asarray(term.start) for term in terms]
    ends, unit = np.cumsum(list(map(len, starts))), np.diag(1.0 * (np.arange(len(whole)) < count))
    changes_noise = any(term.changes_noise for term in terms)

    def deviance(point: Floats) -> float:
        parts = np.split(point.clip(-12, 12), ends[:-1])
        found = [term.at(part) for term, part in zip(terms, parts, strict=False)]
        white, scale = whitened(whole, found) if changes_noise else (whole, 1.0)
        root = np.concatenate([[0, 1], *(each.root.ravel() for each in found)])[places]
        products = white @ white.T if changes_noise else plain
        lower, failed = lapack.dpotrf(root.T @ products @ root + unit, lower=True)
        logs = np.log(np.abs(lower.diagonal()))
        return np.inf if failed else 2 * (np.log(scale).sum() + logs[:count].sum() + n * logs[-1])

    least = 0.0
    if terms:
        # Small and large group effects may each have a peak of their own.
        points = np.unique(np.outer([0.4, 2.5], np.concatenate(starts)), axis=0)
        options = {"method": "BFGS", "jac": "3-point", "options": {"gtol": 1e-5}}
        best = min((optimize.minimize(deviance, p, **options) for p in points), key=lambda r: r.fun)
        least = best.fun if np.abs(best.x).max() < 9 and np.abs(best.jac).max() < 1e-3 else np.nan
    return -(least + n * (np.log(2 * np.pi * lengths[-1] ** 2 / n) + 1)) / 2


def by_newton(family: Family, x: Floats, columns: Bools, has_intercept: bool) -> Floats:
    """Return the maxima of m models of a family, climbing from the fit without slopes."""
    start = offset_of(family.rows)
    if has_intercept:
        x, start = x - np.append(0, x[:, 1:].mean(axis=0)), start + family.null[0]
    x = x / np.abs(x).max(axis=0).clip(1e-300)
    blocks = np.array_split(columns, min(len(columns), 1 + len(columns) * x.size // BLOCK))
    return np.concatenate([_climb(family, x * block[:, None], start) for block in blocks])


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
    if far.any() and isinstance(family, NegativeBinomial):
        # Without overdispersion the maximum is Poisson's, at a size that no step reaches.
        height[far] = _climb(Poisson(family.rows), x[far], start)
    return height
