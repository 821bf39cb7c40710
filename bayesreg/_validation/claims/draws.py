"""Posterior draws, ours or the user's, as series of single numbers."""

from collections.abc import Iterator, Mapping
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._validation.claims.comparisons import Series
from bayesreg._validation.claims.quantities import NamedQuantities, misfit
from bayesreg._validation.claims.reading import Claim
from bayesreg._validation.pymc.diagnostics import element_labels
from bayesreg._validation.pymc.graphs import Graphs

FEWEST_DRAWS = 20

_BLOCK = 2**22  # numbers held at once while a claim is screened


def read_trace(trace: Any, graphs: Graphs) -> xr.DataTree:
    """Return the user's draws as a tree, if they are draws from this model on these data."""
    if isinstance(trace, xr.Dataset):
        trace = xr.DataTree.from_dict({"posterior": trace})
    elif isinstance(trace, Mapping) and not isinstance(trace, xr.DataTree):
        trace = _from_arrays(trace, graphs)
    if not isinstance(trace, xr.DataTree) or "posterior" not in trace.children:
        raise BayesregError(
            "trace must be what pm.sample returns, or a dict of arrays of shape (chain, draw, ...)."
        )
    posterior = trace["posterior"]
    for name in graphs.names:
        if name not in posterior.data_vars or not {"chain", "draw"} <= set(posterior[name].dims):
            raise BayesregError(f"trace has no chains of {name!r}. It needs every free variable.")
        values = posterior[name].transpose("chain", "draw", ...).to_numpy()
        _check_draws(name, values, graphs)
    for group, data in graphs.data().items():
        recorded: Any = trace.children.get(group, {})
        for name, values in data.items():
            if name in recorded and not np.array_equal(
                recorded[name].values.ravel(), np.ravel(values), equal_nan=True
            ):
                raise BayesregError(
                    f"trace was sampled with other values of {name!r}. Sample again."
                )
    return trace


def _from_arrays(arrays: Mapping[str, Any], graphs: Graphs) -> xr.DataTree:
    variables = {}
    try:
        for name in (name for name in graphs.names if name in arrays):
            values = np.asarray(arrays[name])
            _check_draws(name, values, graphs)
            dims = [f"{name}_dim_{axis}" for axis in range(values.ndim - 2)]
            variables[name] = (["chain", "draw", *dims], values)
        return xr.DataTree.from_dict({"posterior": xr.Dataset(variables)})
    except ValueError as error:
        raise BayesregError(f"The arrays in trace do not line up: {error}") from error


def _check_draws(name: str, values: np.ndarray, graphs: Graphs) -> None:
    shape = graphs.shape(name)
    if values.ndim < 2 or values.shape[2:] != shape:
        wanted = ", ".join(map(str, ("chain", "draw", *shape)))
        raise BayesregError(f"trace[{name!r}] has shape {values.shape}; it must be ({wanted}).")
    if values.shape[1] < FEWEST_DRAWS or not len(values):
        raise BayesregError(f"trace needs at least {FEWEST_DRAWS} draws in each chain.")
    if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise BayesregError(f"trace[{name!r}] holds values that are not finite numbers.")


class Draws:
    """A trace, with whatever else the model can compute or simulate from it."""

    def __init__(self, trace: xr.DataTree, graphs: NamedQuantities, seed: int) -> None:
        self._posterior, self._graphs, self._seed = trace["posterior"], graphs, seed
        self._layout = self._posterior.sizes["chain"], self._posterior.sizes["draw"]
        self._series: dict[tuple[str, bool, int], Series] = {}
        self._simulated: dict[tuple[str, bool], np.ndarray] = {}
        self.points = {name: self._stacked(name) for name in graphs.names}

    def series(self, claim: Claim, elements: Ints) -> list[Series]:
        """Return the draws of some elements of a claim's variables, given in rising order."""
        found, start = [], 0
        for name, shape in claim.shapes.items():
            own = elements[(elements >= start) & (elements < start + prod(shape))] - start
            start += prod(shape)
            if any((name, claim.predictive, i) not in self._series for i in own):
                labels = labels_of(self._graphs.model, name, shape)
                prefix = "predicted " if claim.predictive else ""
                for i, column in zip(own, self._values(name, own, claim.predictive).T, strict=True):
                    if not np.isfinite(column).all():
                        raise BayesregError(f"{labels[i]} is not finite in some of the draws.")
                    values = np.ascontiguousarray(column, float).reshape(self._layout)
                    self._series[name, claim.predictive, i] = Series(prefix + labels[i], values)
            found += [self._series[name, claim.predictive, i] for i in own]
        return found

    def blocks(self, claim: Claim) -> Iterator[Floats]:
        """Yield the draws of all of a claim's elements, as a few (draw, element) arrays."""
        step = max(1, _BLOCK // claim.size)
        for start in range(0, prod(self._layout), step):
            rows = slice(start, start + step)
            parts = [
                self._values(name, np.arange(prod(shape)), claim.predictive, rows)
                for name, shape in claim.shapes.items()
            ]
            if step >= prod(self._layout):  # they are all here, and `series` will want some again
                keys = [(name, claim.predictive) for name in claim.shapes]
                self._simulated.update(zip(keys, parts, strict=True))
            yield np.hstack(parts, dtype=float)

    def _values(
        self, name: str, elements: Ints, predictive: bool, rows: slice = slice(0, None)
    ) -> np.ndarray:
        if not predictive and name in self._posterior.data_vars:
            return self._stacked(name).reshape(prod(self._layout), -1)[rows, elements]
        if (name, predictive) in self._simulated:
            return self._simulated[name, predictive][rows, elements]
        points = {free: values[rows] for free, values in self.points.items()}
        try:
            return self._graphs.simulate(
                name, elements, points, predictive=predictive, seed=self._seed + rows.start
            )
        except (ValueError, IndexError, AssertionError) as error:
            raise misfit(error) from error

    def _stacked(self, name: str) -> np.ndarray:
        values = self._posterior[name].transpose("chain", "draw", ...).to_numpy()
        return values.reshape(-1, *values.shape[2:])


def labels_of(model: Any, name: str, shape: tuple[int, ...]) -> list[str]:
    """Return the names of a variable's elements, from the model's coordinates."""
    dims = model.named_vars_to_dims.get(name, ())
    return element_labels(name, shape, [model.coords.get(dim) or () for dim in dims])


def spread(size: int, count: int) -> Ints:
    """Return at most ``count`` evenly spaced positions below ``size``."""
    return np.linspace(0, size - 1, min(size, count)).round().astype(np.intp)
