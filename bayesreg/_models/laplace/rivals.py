"""Other modes of a likelihood that is not concave, which take other rows for the outliers."""

from collections.abc import Iterator

import numpy as np

from bayesreg._core.arrays import Floats
from bayesreg._core.options import SEED
from bayesreg._models.integration.climbing import bounds
from bayesreg._models.laplace.marginal import Marginal, Working

_STARTS, _STEPS, _MOST_ROWS, _MOST_RIVALS = 64, 12, 400, 3
_NU = 2.5  # tails so heavy that every mode shows
_DEPTH = 10.0  # a start this far below the best, in log likelihood, is not followed
APART = 6.0  # the squared distance, in sds, at which two fits count as different


def rival_starts(model: Marginal, work: Working, h: Floats) -> Iterator[tuple[Working, Floats]]:
    """Yield starts far from one mode, by the EM algorithm from exact fits to a few random rows."""
    data, rng, (n, k) = model.data, np.random.default_rng(SEED), model.x.shape
    rows = rng.permutation(n)[: max(_MOST_ROWS, 4 * k)]
    root, counts = np.sqrt(data.precision[rows]), data.counts[rows]
    left, gains, right = np.linalg.svd(model.x[rows] * root[:, None], full_matrices=False)
    kept = gains > 1e-12 * gains.max(initial=0)
    x, back = left[:, kept], right[kept].T / gains[kept]
    y = (data.y - work.eta)[rows] * root / data.unit
    chosen = rng.random((_STARTS, len(rows))).argsort(axis=1) < k
    weights, variance = np.where(chosen, 1.0, 1e-9), np.ones((_STARTS, 1))
    for step in range(_STEPS):
        weighted = x.T * weights[:, None]
        moves = np.linalg.solve(weighted @ x + 1e-30 * np.eye(len(x.T)), weighted @ y[:, None])
        squares = (y - moves[..., 0] @ x.T) ** 2
        if not step:
            variance = np.quantile(squares, 0.5 + k / len(rows) / 2, axis=1, keepdims=True)
        else:
            variance = np.average(squares, 1, weights, keepdims=True)
        variance = np.maximum(variance, 1e-24)
        weights = counts * np.maximum((_NU + 1) / (_NU + squares / variance), 1e-12)
    heights = -(np.log(variance) + (_NU + 1) * np.log1p(squares / variance / _NU)) @ counts / 2
    taken = [np.zeros(len(x.T))]
    for j in np.argsort(-heights):
        if heights[j] < heights.max() - _DEPTH or len(taken) > _MOST_RIVALS:
            return
        gaps = (np.array(taken) - moves[j, :, 0]) @ x.T
        if (gaps**2 @ weights[j]).min() > APART * variance[j, 0]:
            taken.append(moves[j, :, 0])
            eta = work.eta + data.unit * model.x @ back @ taken[-1]
            start = _start(model, eta, data.unit * np.sqrt(variance[j, 0]), h)
            yield model.working_at(eta, start), start


def _start(model: Marginal, eta: Floats, sigma: float, h: Floats) -> Floats:
    """Return h with that σ and heavy tails, and with a g too large to pull the fit back."""
    data, start = model.data, np.r_[np.log([sigma, _NU - 2]), h[2:]]
    weights, fit = data.counts * data.precision, eta - data.offset
    explained = weights @ (fit - np.average(fit, weights=weights)) ** 2 / sigma**2
    start[2 + model.covariance.size :] = np.log(data.observations + explained)
    return np.clip(start, *bounds(model.axes))
