"""Places where the data suggest another mode: those that fit a few observations alone."""

from collections.abc import Callable

import numpy as np
import pytensor.tensor as pt

from bayesreg._core.arrays import Floats, Ints
from bayesreg._models.integration.climbing import Axis, climb
from bayesreg._solving.conditional import Conditional
from bayesreg._solving.landscape import FAR, Frame, Landscape

_MOST_SUBSETS = 40


def hints(
    conditional: Conditional, summit: Frame, to_theta: Callable[[Floats], Floats], budget: int
) -> Floats:
    """Return (q, d) starts, which differ from a peak on the axes that have no transform.

    Some put an observed value on an axis. The others maximise the likelihood of just enough
    observations to determine those axes, or of all, with the Gaussian variables held still.
    """
    reading, peak, free = conditional.reading, summit.origin, conditional.transforms == ""
    if not (k := int(free.sum())) or not reading.responses:
        return np.empty((0, len(peak)))
    y = np.concatenate([each.ravel() for each in reading.responses.values()], dtype=float)
    y = np.unique(np.quantile(y, np.linspace(0, 1, 2 + budget // (20 * k)), method="nearest"))
    places = [*np.eye(len(peak), dtype=bool)[free], free]
    placed = np.vstack([np.where(place, y[:, None], peak) for place in places])

    rows = conditional.program([pt.concatenate([t.ravel() for t in reading.likelihood.values()])])
    z = next(conditional.given(to_theta(peak[None]))).mean
    n, rng = rows.examples[0].size, np.random.default_rng(0)
    count = min(_MOST_SUBSETS, budget // (10 * k * k))
    if not count or n < k:
        return np.unique(placed, axis=0)
    subsets = np.unique([np.sort(rng.choice(n, k, replace=False)) for _ in range(count)], axis=0)
    used = np.zeros((len(subsets) + 1, n), bool)
    used[np.arange(len(subsets))[:, None], subsets] = used[-1] = True
    sds = np.linalg.norm(summit.root, axis=1)[free]

    def at(u: Floats) -> Floats:
        """Steps lengthen with the distance from the peak, so that a few go any distance."""
        points = np.tile(peak, (len(u), 1))
        points[:, free] += sds * np.sinh(u)
        return points

    def likelihoods(which: Ints, u: Floats) -> Floats:
        own = np.repeat(used[which], u.shape[1], axis=0)
        land = Landscape(lambda x: rows(to_theta(x), z)[0][:, 0].sum(axis=1, where=own), ~free)
        return land.floored(at(u.reshape(-1, k))).reshape(u.shape[:2])

    axes = [Axis(-np.arcsinh(FAR), np.arcsinh(FAR))] * k
    fitted = climb(likelihoods, np.zeros((len(used), k)), axes, 1e-3, 1e-4).points
    return np.unique(np.vstack([placed, at(fitted)]), axis=0)
