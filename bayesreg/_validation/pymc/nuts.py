"""NUTS for a user's model, through the public calls of PyMC and nutpie."""

from typing import Any

import numpy as np
import nutpie
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import graph_replace

from bayesreg._core.arrays import Floats
from bayesreg._core.progress import progress
from bayesreg._validation.pymc.packing import Packing, Shapes


class PublicNuts:
    """Samples a model through a stand-in with one flat variable, whose density is the model's.

    nutpie then never sees the coordinates, some kinds of which it refuses, and computes no
    deterministic variable. It compiles once for each number of parameters. Raises
    NotImplementedError or NullTypeGradError for a model that has no gradient.
    """

    def __init__(self, model: Any) -> None:
        self._logp, self._check_bounds = model.logp(), model.check_bounds
        self._packing = Packing(model, [self._logp])
        pt.grad(self._logp, model.value_vars, disconnected_inputs="ignore")
        self._compiled: dict[int, Any] = {}

    def sample(
        self, shapes: Shapes, centre: Floats, pins: Floats | None, **options: Any
    ) -> tuple[Floats, xr.Dataset]:
        """Return (chain, draw, coordinate) draws from starts near a centre, and nutpie's records.

        A coordinate whose pin is not NaN is held at it, and a standard normal takes its place.
        """
        size, data = len(centre), np.r_[self._packing.data(shapes, pins)[0], centre]
        if size not in self._compiled:
            self._compiled[size] = nutpie.compile_pymc_model(self._stand_in(size, data))
        offsets, stats = run_nutpie(self._compiled[size].with_data(data=data), **options)
        return centre + offsets, stats

    def _stand_in(self, size: int, values: Floats) -> pm.Model:
        with pm.Model(model=None, check_bounds=self._check_bounds) as model:
            offset = pm.Flat("position", shape=size)
            data = pytensor.shared(values, "data")  # pm.Data refuses the pins' NaNs
            pins, centre = data[-2 * size : -size], data[-size:]
            free = pt.isnan(pins)
            parts = self._packing.stand_ins(pt.where(free, centre + offset, pins), data)
            pm.Potential("model", graph_replace(self._logp, parts, strict=False))
            pm.Potential("pinned", pt.where(free, 0, -(offset**2) / 2))
        return model


def run_nutpie(compiled: Any, **options: Any) -> tuple[Floats, xr.Dataset]:
    """Return the draws of a compiled model's variable "position", and what nutpie recorded."""
    running = nutpie.sample(
        compiled, **options, save_warmup=False, progress_bar=False, blocking=False
    )
    try:
        with progress("Sampling with PyMC"):
            trace = running.wait()
    except KeyboardInterrupt:  # a blocking call would return half a trace as if whole
        running.cancel()
        raise
    return trace["posterior"]["position"].to_numpy(), trace["sample_stats"].to_dataset()
