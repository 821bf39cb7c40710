"""A few of a rule's points, weighted so that they integrate smooth functions as all of them do."""

from itertools import combinations_with_replacement
from math import comb

import numpy as np

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.blocks import blocks

_HIGHEST = 9  # degree
_CANDIDATES = 12  # points for each function that is matched
_STRAIGHT = 3.0  # sds from the mean, beyond which a coordinate levels off


def matched(points: Floats, shares: Floats, scales: list[int], most: int) -> tuple[Ints, Floats]:
    """Return positions among (q, d) points, and their weights: about ``most`` of them.

    They match the polynomials of as high a degree as that allows, but at least the second, and the
    second moments of the ``scales``, whose logs are among the coordinates.
    """
    from scipy.optimize import nnls

    d = points.shape[1]
    degree = max((n for n in range(2, _HIGHEST + 1) if comb(d + n, n) <= most), default=2)
    powers = [p for n in range(degree) for p in combinations_with_replacement(range(d), n + 1)]
    if len(points) <= 1.5 * (size := 1 + len(powers) + len(scales)):
        return np.arange(len(points)), shares
    gaps = points - shares @ points
    # What depends on θ levels off in its tails, so polynomials in θ itself would fit it badly.
    z = np.tanh(gaps / np.sqrt(shares @ gaps**2 + 1e-300) / _STRAIGHT).T
    squares = np.exp(2 * gaps[:, scales]).T
    squares /= (squares @ shares)[:, None]

    def functions(some: Ints | slice) -> Floats:
        found = {(): np.ones(len(shares[some]))} | dict.fromkeys(powers, shares)
        for power in powers:
            found[power] = found[power[:-1]] * z[power[-1], some]
        return np.vstack([*found.values(), squares[:, some]])

    wanted = sum(functions(some) @ shares[some] for some in blocks(len(points), size))
    # The candidates are a systematic sample that favours the tails.
    chance = np.sqrt(shares * (1 + squares.sum(axis=0)))
    chance = np.minimum(chance / chance.sum() * _CANDIDATES * size, 1)
    # Each size starts elsewhere, so that two sets of one degree can check each other.
    tried = np.flatnonzero(np.diff(np.floor(np.cumsum(chance) + np.sqrt(most) % 1), prepend=0))
    # This scaling makes the fit prefer the likely points.
    scale = np.sqrt(shares[tried] / chance[tried])
    left, values, right = np.linalg.svd(functions(tried) * scale, full_matrices=False)
    sound = values > 1e-10 * values[0]
    weights = nnls(right[sound], (wanted @ left / values)[sound], maxiter=100 * size)[0] * scale
    return tried[weights > 0], weights[weights > 0] / weights.sum()
