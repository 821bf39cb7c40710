"""A model's log density and its gradient as one C function, for any data of any shape."""

import ctypes
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from hashlib import sha256
from itertools import chain, compress, count
from math import prod
from pathlib import Path
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numba import carray, types
from numba.extending import overload
from pytensor.compile import SharedVariable
from pytensor.graph import clone_replace, graph_inputs, rewrite_graph

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.caches import remove_damaged
from bayesreg._validation import internals
from bayesreg._validation.settings import cached_on_disk, quiet

Shapes = Sequence[tuple[int, ...]]
Stacks = Mapping[str, Floats]

CACHE_KEY = "_bayesreg_cache_key"
"""A model's attribute, if it has one, that tells its graph from every other in any process."""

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
        logp = model.logp()
        self._shared = [v for v in graph_inputs([logp]) if isinstance(v, SharedVariable)]
        if any(hasattr(variable, "format") for variable in self._shared):
            raise NotImplementedError("sparse data")
        # The data begin with their own length, and then each length that the graph leaves open.
        self._open = [n is None for v in model.value_vars + self._shared for n in v.type.shape]
        if key := vars(model).get(CACHE_KEY):
            key = sha256(
                f"{key} {self._shared} {Path(__file__).read_bytes()!r}".encode()
            ).hexdigest()
        compile_graph = partial(self._compile, model, logp)
        if key:
            try:
                with cached_on_disk():
                    self._function, self._copy = _c_function(compile_graph, key), _copy()
                return
            except Exception:  # numba wraps the errors of its cache. Any other will come again
                remove_damaged(_FOLDER.glob("*.nb[ic]"))
        with quiet():
            self._function, self._copy = _c_function(compile_graph, None), _copy()

    def _compile(self, model: Any, logp: Any) -> Any:
        logp = rewrite_graph(logp, include=["canonicalize", "stabilize"])
        slopes = pt.grad(logp, model.value_vars, disconnected_inputs="ignore")
        slope = pt.concatenate(
            [pt.as_tensor(each, allow_xtensor_conversion=True).ravel() for each in slopes]
        )
        position, data = pt.dvector("position"), pt.dvector("data")
        lengths = (data[i].astype("int64") for i in count(1))
        parts = _cut(position, 0, model.value_vars, lengths)
        parts |= _cut(data, 1 + sum(self._open), self._shared, lengths)
        outputs = clone_replace([logp.astype(float), slope.astype(float)], parts)
        with model:  # whose check_bounds PyMC reads
            function = pm.compile([position, data], outputs, mode="NUMBA", on_unused_input="ignore")
        return internals.numba_function(function)

    def at(
        self, rows: Floats, shapes: Shapes, stacks: Stacks | None = None, which: Ints | None = None
    ) -> Floats:
        """Return the log density at each row. ``shapes`` are those of the row's variables.

        With ``stacks`` of values for some of the data, each row has those at its ``which``.
        """
        data, rows = self._data(shapes, stacks=stacks), np.ascontiguousarray(rows, float)
        assert rows.shape[1] == sum(map(prod, shapes))
        values, slope = np.full(len(rows), -np.inf), np.empty(rows.shape[1])
        call = _BY_ADDRESS(self._function.address)
        row, gradient, value, given = (a.ctypes.data for a in (rows, slope, values, data))
        places = np.zeros(len(rows), int) if which is None else which * data.strides[0]
        for i, place in enumerate((given + places).tolist()):
            call(len(slope), row + i * slope.nbytes, gradient, value + i * values.itemsize, place)
        return values

    def bound(self, shapes: Shapes) -> Callable[[Floats], tuple[Floats, Floats]]:
        """Return a function from rows to log densities and gradients, on the data of the moment."""
        data, call = self._data(shapes), _BY_ADDRESS(self._function.address)

        def evaluate(rows: Floats) -> tuple[Floats, Floats]:
            rows, size = np.ascontiguousarray(rows, float), sum(map(prod, shapes))
            assert rows.shape[1] == size
            values, slopes = np.full(len(rows), -np.inf), np.zeros(rows.shape)
            row, slope, value, given = (a.ctypes.data for a in (rows, slopes, values, data))
            for i in range(0, values.nbytes, values.itemsize):
                call(size, row + i * size, slope + i * size, value + i, given)
            return np.where(np.isfinite(values), values, -np.inf), slopes

        return evaluate

    def for_nutpie(
        self, shapes: Shapes, start: Callable[[int], Floats], pins: Floats | None = None
    ) -> Any:
        """Return what ``nutpie.sample`` takes, with the data of the moment.

        A coordinate whose pin is not NaN is held at it, and a standard normal takes its place.
        """
        size = sum(map(prod, shapes))
        return internals.nutpie_model(
            self._function, self._copy, self._data(shapes, pins)[0], size, start
        )

    def _data(
        self, shapes: Shapes, pins: Floats | None = None, stacks: Stacks | None = None
    ) -> Floats:
        values = [
            (stacks or {}).get(v.name, np.asarray(v.get_value(borrow=True))[None])
            for v in self._shared
        ]
        lengths = list(compress(chain(*shapes, *(value.shape[1:] for value in values)), self._open))
        head = [1 + len(lengths) + sum(value[0].size for value in values), *lengths]
        tail = np.full(sum(map(prod, shapes)), np.nan) if pins is None else pins
        parts = [head, *(value.reshape(len(value), value[0].size) for value in values), tail]
        count = max(map(len, (stacks or {}).values()), default=1)
        wide = [np.broadcast_to(part, (count, np.shape(part)[-1])) for part in parts]
        return np.concatenate(wide, axis=1, out=np.empty((count, head[0] + len(tail))))


def _cut(vector: Any, end: Any, variables: list[Any], lengths: Iterator[Any]) -> dict[Any, Any]:
    """Return a stand-in for each variable, cut from a vector in turn from position ``end``."""
    parts = {}
    for variable in variables:
        shape = [next(lengths) if n is None else n for n in variable.type.shape]
        start, end = end, end + prod(shape)
        part = vector[start:end] if shape else vector[start]
        part = part.reshape(shape) if len(shape) > 1 else part
        part = pt.specify_shape(part, variable.type.shape).astype(variable.dtype)
        parts[variable] = variable.type.filter_variable(part)
    return parts


def _c_function(compile_graph: Callable[[], Any], key: str | None) -> Any:
    """Wrap a function as nutpie wants it: 0 is success, and a positive code a rejected point.

    With a ``key`` it is kept on disk, and the graph is compiled only if it is not there yet.
    """

    def inner(position: Floats, data: Floats) -> Any:
        """Stand for the graph until numba asks for it."""

    compiled = cache(compile_graph)
    if not key:
        compiled()

    @overload(inner, strict=False)
    def _(position: Any, data: Any) -> Any:
        function = compiled()
        return lambda position, data: function(position, data)

    def density(size: int, position: Any, slope: Any, value: Any, data: Any) -> int:
        length, held = int(data[0]), np.empty(size)
        for i in range(len(held)):
            held[i] = position[i] if np.isnan(data[length + i]) else data[length + i]
        try:
            logp, gradient = inner(held, carray(data, length))
        except Exception:
            return 1
        value[0], finite = logp.item(), np.isfinite(logp.item())
        for i in range(len(held)):
            slope[i] = gradient[i]
            if not np.isnan(data[length + i]):
                value[0], slope[i] = value[0] - position[i] ** 2 / 2, -position[i]
            finite &= np.isfinite(slope[i])
        return 0 if finite else 3

    return _cfunc(density, types.int64(types.uint64, *[_REALS] * 4), key)


@cache
def _copy() -> Any:
    def copy(size: int, same: int, position: Any, stored: Any, data: Any) -> int:
        for i in range(size):
            stored[i] = position[i]
        return 0

    return _cfunc(copy, types.int64(types.uint64, types.uint64, *[_REALS] * 3), "copy")


def _cfunc(function: Any, signature: Any, key: str | None) -> Any:
    on_disk = key is not None and internals.name_in_cache(function, key)
    return numba.cfunc(signature, cache=on_disk)(function)
