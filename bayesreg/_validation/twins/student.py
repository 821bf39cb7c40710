"""The twin's Student noise."""

from typing import Any

import pymc as pm

from bayesreg._core.arrays import Floats
from bayesreg._data.design.rows import Rows
from bayesreg._validation.twins.likelihoods import Likelihood
from bayesreg._validation.twins.observations import Values


class Student(Likelihood):
    """y = η + σ t(ν), where ν - 2 is gamma with the shape 2 and the rate 0.1."""

    def law(self, eta: Any, scale: Any) -> tuple[Any, dict[str, Any]]:
        nu = pm.Deterministic("nu", 2 + pm.Gamma("nu_above_2", alpha=2.0, beta=0.1))
        return pm.StudentT, {"nu": nu, "mu": eta, "sigma": scale}

    def draw(self, eta: Floats, scale: Floats, draws: Values, rows: Rows, rng: Any) -> Floats:
        return eta + scale * rng.standard_t(draws["nu"][:, None], eta.shape)
