"""The rows as a twin holds them: some one by one, and the rest compressed."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayesreg._core.arrays import Floats, Ints
from bayesreg._data.rows import Rows

_BLOCK = 2**21  # numbers factorised at once


@dataclass(frozen=True, eq=False)
class Observations:
    """Weighted, centred rows with the sums of squares and products of all the observations.

    The first are those of ``seen``. Any others come from a QR factorisation of the remaining
    observations, which leaves their likelihood unchanged.

    Attributes
    ----------
    seen : Rows
        The observations that stay an observed variable, and ``positions`` their rows.
    ones, x, y : (m,), (m, k) and (m,) arrays
        A column of ones, the design less ``x_mean``, and the response less its offset and
        ``y_mean``. Each row is multiplied by the root of its precision weight.
    n : int
    log_weight : float
        The sum of the log precision weights of the compressed observations.
    """

    seen: Rows
    positions: Ints
    ones: Floats
    x: Floats
    y: Floats
    x_mean: Floats
    y_mean: float
    n: int
    log_weight: float

    @classmethod
    def of(cls, rows: Rows, most_seen: int) -> Self:
        """Keep evenly spaced observations, and compress the others."""
        counts, precision, target = rows.counts, rows.precision, rows.target
        n = int(counts.sum())
        spaced = np.linspace(0, n - 1, min(n, most_seen)).round()
        positions = np.searchsorted(counts.cumsum(), spaced, side="right")
        left = counts - np.bincount(positions, minlength=len(rows))
        share = counts * precision / (counts @ precision)
        means = np.r_[0.0, share @ rows.x, share @ target]

        def block(chosen: Ints, times: Floats | float) -> Floats:
            raw = np.column_stack([np.ones(len(chosen)), rows.x[chosen], target[chosen]])
            return (raw - means) * np.sqrt(times * precision[chosen])[:, None]

        rest, others = np.empty((0, len(means))), np.flatnonzero(left)
        step = max(_BLOCK // rows.x.shape[1], len(means))
        for chosen in (others[start : start + step] for start in range(0, len(others), step)):
            rest = np.linalg.qr(np.vstack([rest, block(chosen, left[chosen])]), mode="r")
        matrix = np.vstack([block(positions, 1.0), rest])
        # A second pass takes out what rounding left of the means.
        ones = matrix[:, 0]
        drift = ones @ matrix[:, 1:] / (ones @ ones)
        matrix[:, 1:] -= np.outer(ones, drift)
        means[1:] += drift
        return cls(
            replace(rows.take(positions), frequencies=None), positions, ones,
            matrix[:, 1:-1], matrix[:, -1], means[1:-1], float(means[-1]), n,
            float(left @ np.log(precision)),
        )  # fmt: skip

    @property
    def n_compressed(self) -> int:
        """The number of observations that are not kept one by one."""
        return self.n - len(self.seen)
