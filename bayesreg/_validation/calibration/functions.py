"""Calibration of a user's posterior function, on data that PyMC simulates."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pymc.distributions.transforms import Chain, Ordered
from pytensor.compile.mode import Mode

from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError, suggestion
from bayesreg._core.progress import progress
from bayesreg._validation.calibration import ranks
from bayesreg._validation.calibration.result import Calibration, Simulated, summarise
from bayesreg._validation.claims.distributions import as_marginals
from bayesreg._validation.claims.draws import labels_of
from bayesreg._validation.pymc.settings import quiet


def calibrate_function(model: Any, posterior: Any, simulations: int, seed: int) -> Calibration:
    """Call a posterior function on data sets from a model's prior predictive distribution."""
    _check_model(model)
    observed = [variable.name for variable in model.observed_RVs]
    if not callable(posterior):
        raise BayesregError(
            f"For a PyMC model, give posterior: a function of {', '.join(observed)} that returns "
            "a dict of distributions or draws by variable name."
        )
    simulated = _simulate(model, simulations, seed)
    data = {name: simulated.pop(name) for name in observed}
    rng, pit = np.random.default_rng([seed, 1]), []
    with progress("Calibrating", simulations) as advance:
        for i in range(simulations):
            claims = _call(posterior, {name: values[i].copy() for name, values in data.items()})
            if not i:
                names = _check_names(claims, simulated)
            if claims.keys() != set(names):
                raise BayesregError("posterior must return the same names for every data set.")
            pit.append(np.hstack([_place(n, claims[n], simulated[n][i], rng) for n in names]))
            advance(1)
    labels = [label for n in names for label in labels_of(model, n, simulated[n].shape[1:])]
    flat = np.hstack([values.reshape(simulations, -1) for values in data.values()], dtype=float)
    trials = Simulated("Calibration of a posterior function", summarise(flat))
    return Calibration(trials, pd.DataFrame(pit, columns=labels))


def _check_model(model: Any) -> None:
    if not isinstance(model, pm.Model):
        raise BayesregError(
            f"calibrate takes a fit, an average or a pymc.Model; got {type(model).__name__}."
        )
    if not (model.free_RVs and model.observed_RVs):
        raise BayesregError("Calibration needs a model with free and observed variables.")
    transforms = [
        part
        for whole in model.rvs_to_transforms.values()
        for part in (whole.transform_list if isinstance(whole, Chain) else [whole])
    ]
    if model.potentials or any(isinstance(part, Ordered) for part in transforms):
        raise BayesregError(
            "PyMC ignores potentials and ordering constraints when it simulates, so the data would "
            "not come from this model. Write them as distributions, or use validate."
        )


def _simulate(model: pm.Model, count: int, seed: int) -> dict[str, np.ndarray]:
    variables = [*model.basic_RVs, *model.deterministics]
    try:
        with quiet():
            simulate = pm.compile([], variables, random_seed=seed, mode=Mode("py", None))
            first = [np.array(value) for value in simulate()]
            ranks.check_size(count, sum(value.size for value in first))
            rest = [[np.array(value) for value in simulate()] for _ in range(count - 1)]
    except (NotImplementedError, ValueError) as error:
        raise BayesregError(
            f"PyMC cannot simulate from the model: {str(error).splitlines()[0]}. Calibration needs "
            "proper priors; validate does not."
        ) from error
    values = [np.array(column) for column in zip(first, *rest, strict=True)]
    ranks.check_simulated(*values[: len(model.basic_RVs)])
    return {variable.name: value for variable, value in zip(variables, values, strict=True)}


def _call(posterior: Any, data: dict[str, np.ndarray]) -> Mapping[str, Any]:
    try:
        claims = posterior(**data)
    except Exception as error:
        raise BayesregError(
            f"posterior, called with {', '.join(data)} by name, raised "
            f"{type(error).__name__}: {error}"
        ) from error
    if not (isinstance(claims, Mapping) and claims):
        raise BayesregError(
            "posterior must return a dict of distributions or draws by variable name; got "
            f"{type(claims).__name__}{' with nothing in it' * isinstance(claims, Mapping)}."
        )
    return claims


def _check_names(claims: Mapping[str, Any], known: Mapping[str, Any]) -> list[str]:
    for name in claims.keys() - known.keys():
        raise BayesregError(
            f"posterior returned {name!r}, which is not an unobserved variable of the model. "
            f"{suggestion(name, known)}"
        )
    return list(claims)


def _place(name: str, claim: Any, truth: np.ndarray, rng: np.random.Generator) -> Floats:
    """Return where each element of a variable falls in its claimed posterior."""
    where = f"The posterior of {name!r}"
    if hasattr(claim, "__array__") or isinstance(claim, list | tuple):
        try:
            draws = np.asarray(claim, dtype=float)
        except (TypeError, ValueError) as error:
            raise BayesregError(f"{where} is neither a distribution nor numbers.") from error
        if not draws.ndim or not len(draws) or draws.shape[1:] != truth.shape:
            wanted = ", ".join(map(str, ("draws", *truth.shape)))
            raise BayesregError(f"{where} has shape {draws.shape}; draws need ({wanted}).")
        if not np.isfinite(draws).all():
            raise BayesregError(f"{where} has draws that are not finite.")
        return np.ravel(ranks.among_draws(truth, draws, rng))
    with np.errstate(all="ignore"):
        marginals = as_marginals(claim, where)
    if marginals.shape not in (truth.shape, (truth.size,)) and truth.size * marginals.mean.size > 1:
        raise BayesregError(f"{where} has shape {marginals.shape}, but it needs {truth.shape}.")
    values = truth.ravel().astype(float)
    before = values - 1 if marginals.discrete else np.nextafter(values, -np.inf)
    return ranks.under_cdf(values, before, marginals.cdf, rng)
