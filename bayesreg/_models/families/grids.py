"""A prior on g as the nodes of a trapezoid rule."""

from typing import NamedTuple

import numpy as np

from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._models.curves import IntegratedG
from bayesreg.priors import G, MixtureOfG

_REACH = 80.0  # in the log of g's distance from its least value


class Grid(NamedTuple):
    """Values of g in rising order, and the log of the prior's mass at each.

    For large g the prior's density falls as g to the power -``tail``/2.
    """

    g: Floats
    log_mass: Floats
    tail: float = np.inf


def grid_for(prior: G | MixtureOfG, n: int, k: int) -> Grid:
    """Return the values of g for a model with k slopes. Without slopes any one will do."""
    if isinstance(prior, G) or not k:
        return Grid(np.full(1, float(getattr(prior, "g", None) or n)), np.zeros(1))
    curve = IntegratedG(prior)
    curve.check_density(n, k)
    # Given the slopes, log g has an sd near sqrt(2 / k), unless the prior itself is narrower.
    for step in np.sqrt(2 / (k + 3)) / 1.5 ** np.arange(12):
        t = np.arange(-_REACH, _REACH, step)
        g, log_mass = curve.unbounded(np.stack([t, t + step / 2]), n, k)
        if np.ptp(np.exp(log_mass).sum(axis=1)) * step < 1e-5:
            break
    else:
        raise BayesregError(f"The prior {prior.name} is too narrow to integrate. Use the prior g.")
    tail = np.inf
    if prior.support(n, k)[1] == np.inf and log_mass[0, -1] > -700:
        tail = round(float(2 - 2 * (log_mass[0, -1] - log_mass[0, -2]) / step), 6)
    # Below its mode the prior's mass is dropped once no likelihood could make up for it.
    alive = log_mass[0] > np.where(t < t[log_mass[0].argmax()], -40 - 10 * k, -700)
    return Grid(g[0, alive], log_mass[0, alive] + np.log(step), tail)
