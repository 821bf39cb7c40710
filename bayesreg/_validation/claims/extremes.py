"""Points at which some variables lie at the far ends of the posterior, and the rest are typical."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from bayesreg._core.arrays import Floats
from bayesreg._validation.claims.probes import reach
from bayesreg._validation.pymc.sampler import PymcSampler

_SDS = 5.0  # how far from their mean the typical points are carried
_SHARES = (1.0, 0.5)  # of the way to the end. At the end itself, rounding may blunt a test
_MIXED = 2  # points at which an array's elements go to their ends in random directions


class Extremes:
    """The two ends of each coordinate, in the space that the sampler moves in.

    An end is the further of two places: where the density has fallen by `probes.FALL` along that
    axis, and `_SDS` sds of some ``typical`` flat points, which allows for correlations.
    """

    def __init__(self, sampler: PymcSampler, typical: Floats, seed: int) -> None:
        self._graphs = graphs = sampler.graphs
        self._density, self._rng = sampler.quick_log_density, np.random.default_rng(seed)
        rows = graphs.unconstrain(graphs.split(typical))
        self._rows = rows[np.isfinite(rows).all(axis=1)]
        self._owners = np.repeat(graphs.names, [part.size for part in graphs.start()])
        self._steps = cache(self._steps_of)

    def of(self, names: Sequence[str]) -> Iterator[Floats]:
        """Yield flat points with each of some variables at its ends, and then all of them."""
        graphs = self._graphs
        if not (names and len(self._rows)):
            return
        groups = [[name] for name in names] + ([list(names)] if len(names) > 1 else [])
        for group in groups:
            down, up = np.sum([self._steps(name) for name in group], axis=0)
            steps = [down, up]
            if np.count_nonzero(up - down) > 1:
                for high in self._rng.random((_MIXED, len(up))) < 0.5:
                    steps.append(np.where(high, up, down))
            rows = np.vstack([self._rows[-1] + share * np.array(steps) for share in _SHARES])
            points = np.unique(graphs.flatten(graphs.constrain(rows)), axis=0)
            yield from points[graphs.possible(points)]

    def _steps_of(self, name: str) -> Floats:
        """Return the (2, coordinate) steps from the last typical point to a variable's two ends."""
        centre, steps = self._rows[-1], np.zeros((2, len(self._owners)))
        middle, sd = self._rows.mean(axis=0) - centre, self._rows.std(axis=0)
        for i in np.flatnonzero(self._owners == name):
            axis = np.eye(1, len(centre), i)[0]
            low, high = reach(self._density, centre, np.array([-axis, axis]))[:, i]
            steps[:, i] = min(low, middle[i] - _SDS * sd[i]), max(high, middle[i] + _SDS * sd[i])
        return steps
