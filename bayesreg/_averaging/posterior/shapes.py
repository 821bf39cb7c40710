"""The probabilities that a smoothed variable is absent, straight or bent."""

import numpy as np
import pandas as pd

from bayesreg._averaging.space.spaces import Space
from bayesreg._averaging.weights.search_result import ModelSums
from bayesreg._core.arrays import Floats
from bayesreg._data.design.design import Encoder

SHAPES = ("absent", "straight", "bent")


def shapes(encoder: Encoder, space: Space, exact: ModelSums, bic: ModelSums) -> pd.DataFrame | None:
    """Return a row for each variable of a smooth, with the exact probabilities and then BIC's."""
    curves = encoder.dependence.curves if encoder.dependence else []
    if not (names := list(dict.fromkeys(name for curve in curves for name in curve.axes))):
        return None
    rows = [[*_shares(encoder, space, exact, n), *_shares(encoder, space, bic, n)] for n in names]
    columns = [*SHAPES, *(f"bic_{shape}" for shape in SHAPES)]
    return pd.DataFrame(rows, pd.Index(names, name="variable"), columns)


def _shares(encoder: Encoder, space: Space, tally: ModelSums, name: str) -> Floats:
    """A variable is bent in a model with a smooth of it, or with a term such as its square."""
    models, weights, dependence = tally.sample.models, tally.sample.weights, encoder.dependence
    assert dependence is not None
    if not len(weights):
        return np.full(len(SHAPES), np.nan)
    members, held = space.members(models), np.ones((len(models), len(dependence.terms)), bool)
    held[:, dependence.optional] = space.columns(models)[:, len(encoder.names) :]
    curves = [dependence.terms.index(curve) for curve in dependence.curves if name in curve.axes]
    straight, bent = np.zeros(len(models), bool), held[:, curves].any(axis=1)
    for term, marks in zip(encoder.layout.terms, members.T, strict=False):
        reading = [e for code in term if name in (e := encoder.inputs[code].expression).variables]
        # The straight part of s(log(x)) is log(x).
        axes = {code for curve in dependence.curves for code in curve.part.inputs}
        if any(not (e.is_column or e.code in axes) for e in reading):
            bent |= marks
        elif reading:
            straight |= marks
    return np.bincount(np.where(bent, 2, straight), weights, len(SHAPES)) / weights.sum()
