"""Draws that the user supplies, put in the model's own order."""

from typing import Any

import pandas as pd
import xarray as xr


def in_model_order(draws: Any, model: Any) -> Any:
    """Match a tree, dataset or array to the model by its labels, along each axis that has them."""
    if isinstance(draws, xr.DataTree):
        return draws.map_over_datasets(lambda group: in_model_order(group, model))
    if not isinstance(draws, xr.Dataset | xr.DataArray):
        return draws
    for dim, given in draws.indexes.items():
        wanted = pd.Index(model.coords.get(dim) or (), tupleize_cols=False)
        if given.is_unique and wanted.is_unique and len(given) == len(wanted):
            # A file may hold dates and other labels as text.
            for order in (
                given.get_indexer(wanted),
                given.map(str).get_indexer_for(wanted.map(str)),
            ):
                if len(order) == len(wanted) and (order >= 0).all():
                    draws = draws.isel({dim: order})
                    break
    if isinstance(draws, xr.Dataset):
        return draws.assign({name: _turned(array, model) for name, array in draws.items()})
    return _turned(draws, model)


def _turned(array: xr.DataArray, model: Any) -> xr.DataArray:
    dims = model.named_vars_to_dims.get(array.name, ())
    named = len(set(dims)) == len(dims) and set(dims) <= set(array.dims)
    return array.transpose(..., *dims) if named else array
