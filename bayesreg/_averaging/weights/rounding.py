"""How far float64 can be trusted with the log Bayes factors."""

import numpy as np

from bayesreg._averaging.space.spaces import Space
from bayesreg._core.arrays import Bools
from bayesreg._core.factor import Factor
from bayesreg._core.subsets import batches, solve_models
from bayesreg._display.cautions import Caution
from bayesreg._models.coefficients.curves import Curve

ACCURACY = 1e-6  # of an enumerated log Bayes factor


def measure_rounding(
    factor: Factor, curve: Curve, space: Space, models: Bools
) -> tuple[float, bool]:
    """Return how far rounding can move these models' log Bayes factors, and if one fits exactly."""
    worst, exact_fit = 0.0, False
    for _, columns, _ in batches(factor, space.columns(models), True):
        fit = solve_models(factor, columns, intercept=True)
        worst = max(worst, factor.n * float(fit.error.max()))
        if not fit.rss.all():
            # A prior that has no posterior for an exact fit says so here.
            curve.shrinkage(factor.n, columns.shape[1] - 1, np.zeros(1))
            exact_fit = True
    return worst, exact_fit


def rounding_cautions(error: float, tolerance: float = ACCURACY) -> list[Caution]:
    """Say if float64 cannot deliver the log Bayes factors."""
    if error <= tolerance:
        return []
    return [
        Caution(
            f"Rounding may move a log Bayes factor by up to {error:.1g}. The error grows with the "
            "number of rows, and as predictors near dependence or an exact fit. Centre them, or "
            "remove redundant ones.",
            "rounding",
        )
    ]
