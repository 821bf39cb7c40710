"""A twin's log density and its gradient as one C function, for any data of any shape."""

import ctypes
from collections.abc import Callable
from functools import cache, cached_property, partial
from hashlib import sha256
from math import prod
from types import FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from numba import carray, types
from pytensor.graph import clone_replace, rewrite_graph

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.caches import remove_damaged
from bayesreg._core.progress import announce
from bayesreg._validation.pymc import internals
from bayesreg._validation.pymc.nuts import run_nutpie
from bayesreg._validation.pymc.packing import Packing, Shapes, Stacks
from bayesreg._validation.pymc.rewrites import quick_to_compile
from bayesreg._validation.pymc.settings import cached_on_disk, quiet

TWIN = "_bayesreg_twin"
"""The attribute that marks a twin. Unless its graph holds data, it is a key for the disk cache."""

_FOLDER = pytensor.config.base_compiledir / "numba"
_REALS = types.CPointer(types.double)
_BY_ADDRESS = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_uint64, *[ctypes.c_void_p] * 4)


class CompiledDensity:
    """The log density in the sampler's unconstrained space, Jacobians included.

    The shapes of the free variables and the values of the shared ones reach it in one vector, so
    nothing is compiled again when they change. Raises NotImplementedError or NullTypeGradError
    for a model that has no gradient.
    """

    def __init__(self, model: Any) -> None:
        # The log density's own graph is slow to make, and one that is on the disk needs none.
        observed = [model.rvs_to_values[rv] for rv in model.observed_RVs]
        self._packing = Packing(model, [*model.basic_RVs, *model.potentials, *observed])
        if key := vars(model)[TWIN]:
            key = sha256(f"{key} {self._packing.shared}".encode()).hexdigest()
        compile_graph = partial(self._compile, model)
        if key:
            try:
                with cached_on_disk():
                    self._function, self._copy = _c_function(compile_graph, key), _copy()
                return
            except Exception:  # numba wraps the errors of its cache. Any other will come again
                remove_damaged(_FOLDER.glob("*.nb[ic]"))
        with quiet():
            self._function, self._copy = _c_function(compile_graph, None), _copy()

    def _compile(self, model: Any) -> Any:
        announce("Compiling a PyMC model of this kind. This happens once, and can take a minute.")
        logp = rewrite_graph(_log_density(model), include=["canonicalize", "stabilize"])
        slopes = pt.grad(logp, model.value_vars, disconnected_inputs="ignore")
        slope = pt.concatenate(
            [pt.as_tensor(each, allow_xtensor_conversion=True).ravel() for each in slopes]
        )
        position, data = pt.dvector("position"), pt.dvector("data")
        parts = self._packing.stand_ins(position, data)
        outputs = quick_to_compile(clone_replace([logp.astype(float), slope.astype(float)], parts))
        with model:  # whose check_bounds PyMC reads
            function = pm.compile([position, data], outputs, mode="NUMBA", on_unused_input="ignore")
        # For each function that is not inlined, the whole graph is optimised and assembled again.
        return numba.njit(internals.for_numba(function), inline="always")

    def at(
        self, rows: Floats, shapes: Shapes, stacks: Stacks | None = None, which: Ints | None = None
    ) -> Floats:
        """Return the log density at each row. ``shapes`` are those of the row's variables.

        With ``stacks`` of values for some of the data, each row has those at its ``which``.
        """
        data, rows = self._packing.data(shapes, stacks=stacks), np.ascontiguousarray(rows, float)
        assert rows.shape[1] == sum(map(prod, shapes))
        values, slope = np.full(len(rows), -np.inf), np.empty(rows.shape[1])
        call = _BY_ADDRESS(self._function.address)
        places = np.zeros(len(rows), int) if which is None else which * data.strides[0]
        size, gradient, given = len(slope), slope.ctypes.data, (data.ctypes.data + places).tolist()
        for row, value, own in zip(_addresses(rows), _addresses(values), given, strict=True):
            call(size, row, gradient, value, own)
        return values

    def bound(self, shapes: Shapes) -> Callable[[Floats], tuple[Floats, Floats]]:
        """Return a function from rows to log densities and gradients, on the data of the moment."""
        data, call = self._packing.data(shapes), _BY_ADDRESS(self._function.address)

        def evaluate(rows: Floats) -> tuple[Floats, Floats]:
            rows, size = np.ascontiguousarray(rows, float), sum(map(prod, shapes))
            assert rows.shape[1] == size
            values, slopes = np.full(len(rows), -np.inf), np.zeros(rows.shape)
            given = data.ctypes.data
            for row, slope, value in zip(*map(_addresses, (rows, slopes, values)), strict=True):
                call(size, row, slope, value, given)
            return np.where(np.isfinite(values), values, -np.inf), slopes

        return evaluate

    def sample(
        self, shapes: Shapes, centre: Floats, pins: Floats | None, **options: Any
    ) -> tuple[Floats, xr.Dataset]:
        """Sample as `PublicNuts.sample` does."""
        model = internals.nutpie_model(
            self._function, self._copy, self._packing.data(shapes, pins)[0], len(centre),
            lambda seed: centre + np.random.default_rng(seed).uniform(-1, 1, len(centre)),
        )  # fmt: skip
        return run_nutpie(model, **options)


def _addresses(array: Floats) -> range:
    """Return where each entry along a contiguous array's first axis begins."""
    step = array.itemsize * prod(array.shape[1:])
    return range(array.ctypes.data, array.ctypes.data + array.nbytes, step)


def _log_density(model: Any) -> Any:
    """Return ``model.logp()`` with one copy of the work that the potentials share with the data.

    PyMC rewrites the data's copy first, after which the compiler may not see that they are equal.
    """
    observed = [pm.logp(rv, model.rvs_to_values[rv]) for rv in model.observed_RVs]
    terms = model.replace_rvs_by_values([*observed, *model.potentials])
    return model.logp(model.free_RVs) + sum(term.sum() for term in terms)


def _c_function(compile_graph: Callable[[], Any], key: str | None) -> Any:
    """Wrap a function as nutpie wants it: 0 is success, and a positive code a rejected point.

    With a ``key`` it is kept on disk, and the graph is compiled only if it is not there yet.
    """

    class Graph(ModuleType):
        """A module, since numba reads a module's attribute only when it has to compile."""

        function = cached_property(lambda _: compile_graph())

    graph = Graph("graph")
    if not key:
        _ = graph.function  # here, as numba would wrap its errors
    density = FunctionType(_density.__code__, globals() | {"_graph": graph})
    return _cfunc(density, types.int64(types.uint64, *[_REALS] * 4), key)


_graph: Any = None  # each copy of `_density` has its own


def _density(size: int, position: Any, slope: Any, value: Any, data: Any) -> int:
    length, held = int(data[0]), np.empty(size)
    for i in range(len(held)):
        held[i] = position[i] if np.isnan(data[length + i]) else data[length + i]
    try:
        logp, gradient = _graph.function(held, carray(data, length))
    except Exception:
        return 1
    value[0], finite = logp.item(), np.isfinite(logp.item())
    for i in range(len(held)):
        slope[i] = gradient[i]
        if not np.isnan(data[length + i]):
            value[0], slope[i] = value[0] - position[i] ** 2 / 2, -position[i]
        finite &= np.isfinite(slope[i])
    return 0 if finite else 3


@cache
def _copy() -> Any:
    def copy(size: int, same: int, position: Any, stored: Any, data: Any) -> int:
        for i in range(size):
            stored[i] = position[i]
        return 0

    # Cached code imports the module that made it, so an entry from another module cannot be read.
    return _cfunc(copy, types.int64(types.uint64, types.uint64, *[_REALS] * 3), __name__)


def _cfunc(function: Any, signature: Any, key: str | None) -> Any:
    on_disk = key is not None and internals.name_in_cache(function, key)
    return numba.cfunc(signature, cache=on_disk)(function)
