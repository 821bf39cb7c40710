"""Simulation-based calibration: a right posterior places the true value uniformly."""

from collections.abc import Callable, Mapping
from typing import Any

from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import inner
from bayesreg._core.options import SEED, check_count, check_seed
from bayesreg._fitting.regression import Regression
from bayesreg._validation.calibration.result import Calibration

__all__ = ["Calibration", "calibrate"]


def calibrate(
    model: Any,
    posterior: Callable[..., Mapping[str, Any]] | None = None,
    *,
    simulations: int = 1000,
    seed: int = SEED,
) -> Calibration:
    """Test a posterior on data sets simulated from the prior, where the truth is known.

    `validate` tests a formula on one data set; this tests it on all that the prior expects. A
    right posterior gets "disagree" at most 1% of the time. The prior must be proper.

    Parameters
    ----------
    model : Fit, Average or pymc.Model
        A fit or an average under ``normal``, ``nig`` or ``independent`` supplies the design and
        the priors, and its closed form is tested. An average may have up to 64 models.
    posterior : callable, optional
        For a PyMC model, the function to test. It takes simulated values of the observed variables
        by name, and returns a dict by variable name. Each value is a distribution, as for
        `validate`, or an array of independent draws along its first axis.
    simulations : int
        At least 100.
    seed : int

    Returns
    -------
    Calibration
    """
    simulations, seed = check_count("simulations", simulations, 100, 100_000), check_seed(seed)
    if not isinstance(model, Regression):
        from bayesreg._validation.calibration.functions import calibrate_function

        return calibrate_function(model, posterior, simulations, seed)
    if posterior is not None:
        raise BayesregError(
            "A fit or an average has its own posterior. To test a function, pass a PyMC model."
        )
    from bayesreg._validation.calibration.regressions import calibrate_regression

    return calibrate_regression(inner(model), simulations, seed)
