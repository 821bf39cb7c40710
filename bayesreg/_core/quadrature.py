"""Integration of many one-dimensional densities at once, in log space."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev

from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError

_SCAN = np.arange(-70.0, 210.0, 2.5)
_DEPTH = 36.0  # below exp(-36) of its peak, an integrand is lost in rounding
_MAX_NODES = 2**14
_DEGREE, _PANEL = 35, 6.0  # of a Chebyshev series, and the widest span of one
_HALVINGS = 4  # of a span, after which it is noise that keeps a series from converging
_NODES = chebyshev.chebpts1(_DEGREE + 1)
_FIT = np.linalg.inv(chebyshev.chebvander(_NODES, _DEGREE))


def trapezoid(
    log_f: Callable[[Floats], Floats], low: Floats, high: Floats, step: float
) -> tuple[Floats, Floats, Floats]:
    """Integrate m smooth functions, each of which is negligible outside its own range.

    For an analytic integrand, halving the step at least squares the rule's error. The range is
    narrowed and the grid refined until every other node alone gives 1e-6, which leaves about 1e-12.

    Parameters
    ----------
    log_f : callable
        Maps (m, q) points to the (m, q) log integrands.
    low, high : (m,) arrays
    step : float
        The widest spacing to try.

    Returns
    -------
    log_integral : (m,) array
    nodes, weights : (m, q) arrays
        Each function as a discrete probability distribution.
    """
    halves = 16
    while 2 * (halves := max(halves, int(np.ceil(np.max(high - low) / step / 2)))) < _MAX_NODES:
        nodes = _grids(low, high, 2 * halves)
        values, width = log_f(nodes), high - low
        peak = values.max(axis=1, keepdims=True)
        weights = np.exp(values - peak)
        total, hidden = weights.sum(axis=1), _hidden(values)
        rounding = 16 * np.finfo(float).eps * np.abs(peak[:, 0])
        done = np.abs(2 * weights[:, ::2].sum(axis=1) / total - 1) < 1e-6 + rounding
        done &= np.max(hidden, axis=1, where=values + hidden > peak - _DEPTH, initial=0) < 1
        if done.all():
            return (
                peak[:, 0] + np.log(total * width / (2 * halves)),
                nodes,
                weights / total[:, None],
            )
        low, high = _support(nodes, values + hidden, peak)
        if np.any(~done & (high - low > 0.7 * width)):
            halves += halves // 2
    raise BayesregError(
        "An integral did not converge, since the prior is extreme or far at odds with the data. "
        "Check its values."
    )


def bracket(log_f: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
    """Return where each of m functions of log g matters. They take (1, q) or (m, q) points."""
    low, high = _support(_SCAN[None, :], log_f(_SCAN[None, :]))
    if low.min() == _SCAN[0] or high.max() == _SCAN[-1]:
        raise BayesregError(
            "The posterior of g is too diffuse to integrate. Use a less extreme prior, "
            "or fewer predictors for so few rows."
        )
    grid = _grids(low, high, 32)
    return _support(grid, log_f(grid))


def within_reach(log_f: Callable[[slice], Floats], depth: float) -> slice:
    """Return the nodes of a fixed line at which any of m functions is within ``depth`` of its peak.

    ``log_f`` gives the (m, ·) values at some nodes. Only every sixth is tried.
    """
    rough = log_f(slice(None, None, 6))
    alive = np.flatnonzero((rough > rough.max(axis=1, keepdims=True) - depth).any(axis=0))
    return slice(max(6 * alive[0] - 5, 0), 6 * alive[-1] + 6)


def _grids(low: Floats, high: Floats, steps: int) -> Floats:
    return low[:, None] + (high - low)[:, None] * (np.arange(steps + 1) / steps)


def _hidden(values: Floats) -> Floats:
    """Bound how far a peak may rise beside each node. A prior at odds with the data gives two."""
    with np.errstate(invalid="ignore"):
        rises = np.diff(values, axis=1)
        left, right, found = rises[:, :-1], rises[:, 1:], np.zeros_like(values)
        np.subtract(left, right, out=found[:, 1:-1], where=(left >= 0) & (right <= 0))
    return np.nan_to_num(found / 2, posinf=0)


def _support(grid: Floats, values: Floats, peak: Floats | None = None) -> tuple[Floats, Floats]:
    """Return the grid points just outside the range where each integrand matters."""
    alive = values > (values.max(axis=1, keepdims=True) if peak is None else peak) - _DEPTH
    last = values.shape[1] - 1
    first = np.maximum(alive.argmax(axis=1) - 1, 0)
    final = np.minimum(last - alive[:, ::-1].argmax(axis=1) + 1, last)
    grid, rows = np.broadcast_to(grid, values.shape), np.arange(len(values))
    return grid[rows, first], grid[rows, final]


def interpolated(
    f: Callable[[Floats], Floats],
    t: Floats,
    tolerance: Floats,
    known: dict[tuple[int, int], Floats | None],
    halvings: int = 0,
) -> Floats:
    """Return (m, j) values of a smooth, costly function of t ≥ 0, from few evaluations.

    Each panel of t has a Chebyshev series, which ``known`` keeps for later calls. A panel is halved
    until its series decays below the (j,) ``tolerance``, or else is evaluated directly.
    """
    if halvings > _HALVINGS:
        return f(t)
    width = _PANEL / 2**halvings
    panels, found = (t / width).astype(np.intp), np.empty((len(t), len(tolerance)))
    for panel in np.flatnonzero(np.bincount(panels)).tolist():
        if (halvings, panel) not in known:
            values = f(width * (panel + (1 + _NODES) / 2))
            terms = _FIT @ (values - values[0])
            terms[0] += values[0]
            known[halvings, panel] = terms if np.all(np.abs(terms[-3:]) < tolerance) else None
        own = np.flatnonzero(panels == panel)
        if (series := known[halvings, panel]) is None:
            found[own] = interpolated(f, t[own], tolerance, known, halvings + 1)
        else:
            found[own] = chebyshev.chebvander(2 * (t[own] / width - panel) - 1, _DEGREE) @ series
    return found


def quantiles(log_density: Callable[[Floats], Floats], probabilities: Floats) -> Floats:
    """Return quantiles of a smooth density on the real line, which is negligible beyond ±200."""
    t = np.sinh(np.linspace(-6, 6, 2**14 + 1))
    with np.errstate(over="ignore"):
        below = np.r_[0, np.cumsum(np.exp(log_density((t[1:] + t[:-1]) / 2)) * np.diff(t))]
    return np.interp(probabilities * below[-1], below, t)


def gauss_rule(points: Floats, weights: Floats, size: int) -> tuple[Floats, Floats]:
    """Replace each row's distribution by ``size`` points with its first 2 size - 1 moments.

    This is Lanczos's recurrence followed by Golub and Welsch's eigenproblem.
    """
    centre = np.sum(weights * points, axis=1, keepdims=True)
    if size == 1:
        return centre, np.ones_like(centre)
    spread = np.sqrt(np.sum(weights * (points - centre) ** 2, axis=1, keepdims=True))
    z = (points - centre) / np.where(spread > 0, spread, 1)
    jacobi = np.zeros((len(points), size, size))
    previous, current, link = np.zeros_like(z), np.sqrt(weights), np.zeros((len(z), 1))
    for i in range(size):
        following = z * current - link * previous
        jacobi[:, i, i] = np.einsum("mq,mq->m", following, current)
        if i + 1 < size:
            following -= jacobi[:, i, i, None] * current
            link = np.linalg.norm(following, axis=1, keepdims=True)
            jacobi[:, i + 1, i] = link[:, 0]
            previous, current = current, following / np.where(link > 0, link, 1)
    roots, vectors = np.linalg.eigh(jacobi)
    ends = points.min(axis=1, keepdims=True), points.max(axis=1, keepdims=True)
    return np.clip(centre + spread * roots, *ends), vectors[:, 0, :] ** 2


def normalise(log_weights: Floats) -> tuple[Floats, float]:
    """Return weights that sum to 1, and the log of the sum that they had."""
    peak = log_weights.max()
    weights = np.exp(log_weights - peak)
    return weights / weights.sum(), float(peak + np.log(weights.sum()))
