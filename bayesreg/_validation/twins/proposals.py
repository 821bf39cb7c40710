"""Draws from a Gaussian linear twin's posterior, in many models at once, for PyMC to weigh.

A mistake here cannot pass for agreement: it would only make the weights uneven.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from bayesreg._core.arrays import Floats, Ints

NODES = 70
_FALL = 19  # in a log density, beyond which nothing is proposed


class Scales(NamedTuple):
    """σ, and the effects' prior sd over σ, which is None if they are flat."""

    sigma: Any
    spread: Any


class Evidence(NamedTuple):
    """What the data say about the d effects of m models, and the model of each draw.

    ``basis`` is (m, rows, d), with orthogonal columns of length ``gain``. ``target`` is (m, rows).
    """

    basis: Floats
    target: Floats
    gain: Floats
    models: Ints

    def ridge(self, penalty: float) -> tuple[Floats, Floats]:
        """Return the penalised fits, and their residual sums of squares."""
        fit = np.vecmat(self.target, self.basis) / np.maximum(self.gain**2 + penalty, 1e-300)
        return fit, np.sum((self.target - np.matvec(self.basis, fit)) ** 2, axis=1)


def on_a_grid(
    height: Callable[[Floats], Floats], ends: Any, passes: int, data: Evidence, rng: Any
) -> tuple[Floats, Floats, Floats]:
    """Draw from a log density for each model, on a grid that narrows with each pass.

    Return the draws, their grid's step, and their log density. A random offset leaves no bias.
    """
    (count, size), models = data.gain.shape, data.models
    low, high = np.full((2, count, 1), np.reshape(ends, (2, 1, 1)), float)
    for nodes in [NODES] * (passes - 1) + [NODES + size]:
        step = (high - low) / nodes
        t = low + step * (np.arange(nodes) + rng.random((count, 1)))
        logs = height(t)
        near = {"axis": 1, "keepdims": True, "where": logs > logs.max(1, keepdims=True) - _FALL}
        low, high = t.min(initial=np.inf, **near) - step, t.max(initial=-np.inf, **near) + step
    weights = softmax(logs, axis=1)
    chosen = np.searchsorted(weights.cumsum(), models + rng.random(len(models)))
    chosen, step = np.clip(chosen - models * nodes, 0, nodes - 1), step[models, 0]
    return t[models, chosen], step, np.log(weights[models, chosen] / step)
