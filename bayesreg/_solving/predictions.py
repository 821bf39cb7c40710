"""A solved model's observed and deterministic variables, at its own data or at new ones."""

from math import prod
from typing import Any

import numpy as np
import pandas as pd
from pytensor.tensor.random.op import RandomVariable

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.distribution import Distribution, Quantities
from bayesreg._core.errors import BayesregError
from bayesreg._core.mixture import Mixture
from bayesreg._solving.conditional import Conditional
from bayesreg._solving.marginals import DRAWS, Points, Summariser
from bayesreg._solving.proof import degrees
from bayesreg._solving.reading import Reading
from bayesreg._validation.pymc.interpreter import is_random


def predict(summariser: Summariser, reading: Reading, name: str, level: float) -> Distribution:
    """Return a variable's distribution under the data of ``reading``."""
    try:
        found = _closed(summariser, reading, name, level)
        return Distribution(found or _drawn(summariser, reading, name, level))
    except NotImplementedError as error:
        raise BayesregError(f"{name} cannot be predicted, since PyMC cannot draw it.") from error
    except (ValueError, IndexError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(". ")
        raise BayesregError(
            f"{name} cannot be predicted at new_data: {cause}. Give every pm.Data that has a "
            "value for each row, and let the variable follow them, as with shape=x.shape."
        ) from error


def _closed(summariser: Summariser, reading: Reading, name: str, level: float) -> Quantities | None:
    """Return mixtures of normals, if the variable is normal given θ."""
    posterior, conditional = summariser.posterior, summariser.posterior.conditional
    if name not in reading.responses:
        graphs = reading.graphs([reading.model[name]])
    elif (normal := reading.normal(name)) and not normal.joint:
        graphs = normal.graphs
    else:
        return None
    mean_degree, *sd_degree = degrees(graphs, conditional.inner)
    if mean_degree > 1 or any(sd_degree) or is_random(graphs):
        return None
    program = conditional.program(graphs, reading.data)
    if (mixture := summariser.mixture(program)) is None or not mixture.scale.all():
        return None
    own = program.examples[0].shape
    shape = _shape(conditional, reading, name, own) if sd_degree else own
    picks = np.broadcast_to(np.arange(prod(own)).reshape(own), shape).ravel()
    mean, variance = mixture.moments()
    orders = summariser.orders(program, np.sqrt(variance)) + 0.5
    smooth = summariser.smooth(mixture, program)

    def some(rows: Ints) -> Mixture:
        arrays = smooth.weights, smooth.loc, smooth.scale
        return Mixture(smooth.shape, *(each[picks[rows]] for each in arrays))

    def joint(count: int, rng: np.random.Generator) -> Floats:
        loc, *sd = (each[:, 0, picks] for each in program(*posterior.draw(count, rng)))
        return rng.normal(loc, sd[0]) if sd else loc

    return Quantities(
        pd.Index(reading.labels(name, shape)), posterior.accuracy, some, smooth.loc.shape[1],
        np.arange(len(picks)), lambda: (mean[picks], variance[picks]), level, orders[picks],
        joint=joint,
    )  # fmt: skip


def _drawn(summariser: Summariser, reading: Reading, name: str, level: float) -> Quantities:
    conditional, rng = summariser.posterior.conditional, np.random.default_rng([summariser.seed, 1])
    values = simulate(conditional, reading, name, summariser.draws, rng)
    loc, weights = values.reshape(DRAWS, -1).T.astype(float), np.full(DRAWS, 1 / DRAWS)
    return Quantities(
        pd.Index(reading.labels(name, values.shape[1:])), summariser.draws_accuracy,
        lambda rows: Points(loc[rows], weights), DRAWS, np.arange(len(loc)), level=level,
        discrete=values.dtype.kind != "f",
        joint=lambda count, rng: Points(loc, weights).sample(rng, count),
    )  # fmt: skip


def simulate(
    conditional: Conditional, reading: Reading, name: str, draws: tuple[Floats, Floats],
    rng: np.random.Generator,
) -> np.ndarray:  # fmt: skip
    """Return a variable at draws of θ and z. An observed one is drawn afresh."""
    if name not in reading.responses:
        if not is_random(derived := reading.graphs([reading.model[name]])):
            return conditional.values(derived, draws, reading.data)[0]
    elif isinstance(op := (node := reading.drawn(name).owner).op, RandomVariable):
        parameters = conditional.values(op.dist_params(node), draws, reading.data)
        pairs = zip(parameters, op.ndims_params, strict=True)
        own = np.broadcast_shapes(*(x.shape[1 : x.ndim - core] for x, core in pairs))
        size = len(draws[0]), *_shape(conditional, reading, name, own)
        kinds = (each.dtype for each in op.dist_params(node))
        return op.rng_fn(rng, *map(np.ndarray.astype, parameters, kinds), size)
    # A distribution that is built from others is left to PyMC, which is slower.
    values = conditional.values(reading.graphs(reading.free), draws)
    with reading.restored():
        graphs, points = reading.sampler.graphs, dict(zip(reading.inputs, values, strict=True))
        shape, seed = graphs.shape(name), int(rng.integers(2**31))
        found = graphs.simulate(name, np.arange(prod(shape)), points, predictive=True, seed=seed)
    return found.reshape(-1, *shape)


def _shape(conditional: Conditional, reading: Reading, name: str, own: tuple[int, ...]) -> Any:
    """Return a variable's declared shape, with the lengths that new data give its parameters."""
    size = reading.drawn(name).owner.inputs[1]
    if not hasattr(size, "dtype"):
        return own
    declared = conditional.program([size], reading.data).examples[0].tolist()
    before = conditional.program(reading.drawn(name).owner.inputs[2:]).examples
    fixed = (all(x.shape[axis] == 1 for x in before) for axis in range(len(own)))
    return tuple(n if f and m == 1 else m for m, n, f in zip(own, declared, fixed, strict=True))
