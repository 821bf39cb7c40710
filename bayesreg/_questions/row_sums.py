"""Sums over many rows of a function of η, for each of many draws of the coefficients."""

from collections.abc import Callable

import numpy as np

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.blocks import CACHED, blocks
from bayesreg._questions.scales import Function

_FEW_ROWS = 1000  # with no more, every row is evaluated at every draw
# A parabola meets the function at Gauss and Hermite's three nodes, and is tried 4 sds out. It may
# miss there by 3% of a usual row's rise, which moves a sum by under 0.01 of its sd.
_NODE, _FAR, _MISS = np.sqrt(3), 4.0, 0.03


def row_sums(
    f: Function,
    x: Floats,
    weights: Floats,
    draws: Floats,
    more: Callable[[Ints], Floats] | None = None,
) -> Floats:
    """Return Σᵢ weights[i] f(xᵢᵀβ), (c, s), for (n, k) rows, (n, c) weights and (s, k) draws.

    ``more`` gives the (rows, s) rest of η for some of the rows.
    """
    total, rest = np.zeros((weights.shape[1], len(draws))), np.arange(len(x))
    if more is None and len(x) > _FEW_ROWS:
        total, done = _by_parabolas(f, x, weights, draws)
        rest = rest[~done]
    for some in blocks(len(rest), len(draws), 4 * CACHED):
        rows = rest[some]
        eta = x[rows] @ draws.T
        total += weights[rows].T @ f(eta if more is None else eta + more(rows))
    return total


def _by_parabolas(f: Function, x: Floats, weights: Floats, draws: Floats) -> tuple[Floats, Bools]:
    """Sum the rows whose η varies so little that f is a parabola there, and mark them.

    Their sum is a quadratic form in the coefficients, which costs nothing for each further draw.
    """
    centre = draws.mean(axis=0)
    white, root = np.linalg.qr(draws - centre)
    at, loadings = x @ centre, x @ root.T  # η = at + loadings @ white[draw]
    sd = np.maximum(np.linalg.norm(loadings, axis=1) / np.sqrt(len(draws)), 1e-100)
    least, low, level, high, most = (f(at + z * sd) for z in (-_FAR, -_NODE, 0, _NODE, _FAR))
    slope, bend = (high - low) / (2 * _NODE), (high + low - 2 * level) / (2 * _NODE**2)
    miss = np.abs((most - least) / 2 - _FAR * slope)
    miss += np.abs((most + least) / 2 - level - _FAR**2 * bend)
    done = miss < _MISS * np.median(np.abs(most - least)) / 2
    level, slope, bend = (np.where(done, each, 0) for each in (level, slope / sd, bend / sd**2))
    total = [
        own @ level
        + white @ ((own * slope) @ loadings)
        + np.vecdot(white @ ((loadings.T * (own * bend)) @ loadings), white)
        for own in weights.T
    ]
    return np.reshape(total, (weights.shape[1], len(draws))), done
