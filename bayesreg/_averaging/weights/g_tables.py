"""A g-prior as error-checked polynomials, so that compiled code need know no prior.

All that the prior contributes to a model depends on its number of slopes k and on rho = 1 - R².
For each k, three curves are interpolated in log q, where q = 1 + stretch · (1/rho - 1): the log
Bayes factor, log E[v] and E[uv] / E[v], with u = g / (1 + g) and v = 1 - u. A stretch near n opens
out the region of width 1/n next to rho = 1, and all three curves straighten as rho goes to 0.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from bayesreg._averaging.compiling import cached
from bayesreg._core.arrays import Floats, Ints

if TYPE_CHECKING:  # the compiled code's cache depends on all that this module imports
    from bayesreg._models.coefficients.curves import Curve

LEAST_RHO = 1e-30
_DEGREE = 15
_NODES = chebyshev.chebpts1(_DEGREE + 1)
# Interpolation errs most at the extrema that lie between its nodes.
_CHECKS = chebyshev.chebpts2(_DEGREE + 2)[[0, 2, 5, 8, 11, 14, 16]]
_FIT = np.linalg.inv(chebyshev.chebvander(_NODES, _DEGREE))
_TOLERANCE = 2e-11
_MAX_PANELS = 64


class GTable(NamedTuple):
    """Chebyshev series on panels of log q; those of k slopes are ``first[k]`` to ``first[k + 1]``.

    Attributes
    ----------
    stretch : (K + 1,) array
        Chosen so that a kink falls where q is a power of 2.
    first : (K + 2,) int array
    ends : (panels, 2) array
        The last panel of each k ends where q is a power of 2.
    series : (panels, 3, degree + 1) array
    least_rho : float
    error : float
        The worst error measured in the log Bayes factor.
    """

    stretch: Floats
    first: Ints
    ends: Floats
    series: Floats
    least_rho: float
    error: float


def tabulate(curve: "Curve", n: int, max_columns: int, least_rho: float = LEAST_RHO) -> GTable:
    """Tabulate a prior for 0 to ``max_columns`` slopes and rho from ``least_rho`` to 1."""
    least_rho = min(max(float(least_rho), LEAST_RHO), 1.0)
    stretch, ends, series, errors = zip(
        *(_tabulate_one(curve, n, k, least_rho) for k in range(max_columns + 1)), strict=True
    )
    first = np.cumsum([0, *map(len, ends)])
    return GTable(
        np.array(stretch), first, np.vstack(ends), np.vstack(series), least_rho, max(errors)
    )


@cached(nogil=True, error_model="numpy")
def log_bayes_factor(table: GTable, k: int, rho: float) -> float:
    """Return the log Bayes factor against the intercept alone, with rho clamped to the table."""
    rho = min(max(rho, table.least_rho), 1.0)
    t = np.log1p(table.stretch[k] * (1 - rho) / rho)
    panel = table.first[k]
    while panel + 1 < table.first[k + 1] and t > table.ends[panel, 1]:
        panel += 1
    low, high = table.ends[panel, 0], table.ends[panel, 1]
    x = (2 * t - low - high) / (high - low)
    current = previous = 0.0
    for j in range(_DEGREE, 0, -1):
        current, previous = 2 * x * current + (table.series[panel, 0, j] - previous), current
    return x * current + (table.series[panel, 0, 0] - previous)


def curves(table: GTable, k: int, q: Floats) -> Floats:
    """Return the log Bayes factor, E[v] and E[uv], along a new last axis."""
    panels = slice(table.first[k], table.first[k + 1])
    t = np.log(q)
    which = np.searchsorted(table.ends[panels, 1][:-1], t)
    values = np.empty((*q.shape, 3))
    for i, (low, high) in enumerate(table.ends[panels]):
        inside = which == i
        x = (2 * t[inside] - low - high) / (high - low)
        values[inside] = chebyshev.chebval(x, table.series[panels][i].T).T
    values[..., 1] = np.exp(values[..., 1])
    values[..., 2] *= values[..., 1]
    return values


def rounding(n: int, log_bayes_factors: Floats) -> Floats:
    """Return the error that float64 alone leaves in each row of log Bayes factors."""
    return 8 * np.finfo(float).eps * (n / 4 + np.abs(log_bayes_factors).max(axis=-1))


def _tabulate_one(
    curve: "Curve", n: int, k: int, least_rho: float
) -> tuple[float, Floats, Floats, float]:
    """Halve the panels of one k until they agree with the prior between their nodes."""
    stretch, cuts = float(n), {0}
    if (kink := curve.kink(n, k)) is not None:
        gap = (1 - kink) / kink
        octave = max(1, round(np.log2(1 + n * gap)))
        stretch, cuts = (2.0**octave - 1) / gap, {0, octave}
    octaves = int(np.log2(1 + stretch * (1 / least_rho - 1))) + 1
    edges = np.log(2) * np.array(sorted({min(cut, octaves) for cut in (*cuts, 4, 12, octaves)}))
    pending = np.column_stack([edges[:-1], edges[1:]])
    done: list[tuple[Floats, Floats, float]] = []
    while len(pending):
        middle, half = pending.mean(axis=1), np.diff(pending) / 2
        t = np.maximum(middle[:, None] + half * np.concatenate([_NODES, _CHECKS]), 0)
        values = _evaluate(curve, n, k, stretch / (stretch + np.expm1(t)))
        centre = values[..., :1]
        series = (values[..., : len(_NODES)] - centre) @ _FIT.T
        series[..., :1] += centre
        fitted = series @ chebyshev.chebvander(_CHECKS, _DEGREE).T
        errors = np.abs(fitted - values[..., len(_NODES) :]).max(axis=2)
        allowed = _TOLERANCE + rounding(n, values[:, 0])
        # Quadrature drops tails of mass near 1e-16, which limits the accuracy of a tiny E[v].
        dropped = np.minimum(2e-16 * np.exp(-values[:, 1].min(axis=1)), 1e-5)
        good = (errors[:, 0] <= allowed) & (errors[:, 1:].max(axis=1) <= allowed + dropped)
        # Noise in the prior's own values cannot be fitted; it shows in the error reported.
        good |= len(done) + len(pending) > _MAX_PANELS
        done += zip(pending[good], series[good], errors[good, 0], strict=True)
        low, high = pending[~good].T
        pending = np.column_stack([np.r_[low, middle[~good]], np.r_[middle[~good], high]])
    ends, fits, worst = zip(*sorted(done, key=lambda panel: panel[0][0]), strict=True)
    return stretch, np.array(ends), np.array(fits), float(max(worst))


def _evaluate(curve: "Curve", n: int, k: int, rho: Floats) -> Floats:
    """Return the three curves, (panels, 3, points), at (panels, points) values of rho."""
    values = np.zeros((3, rho.size))
    # Without slopes g plays no part, and rho is 1.
    if k:
        g = curve.shrinkage(n, k, rho.ravel())
        v = np.sum(g.weights * g.v, axis=1)
        values[:] = g.log_bayes_factor, np.log(v), np.sum(g.weights * g.v * g.u, axis=1) / v
    return values.reshape(3, *rho.shape).swapaxes(0, 1)
