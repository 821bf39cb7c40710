"""Every use of a part of PyTensor or nutpie that its makers do not promise to keep.

Only the twins' `CompiledDensity` calls these. Each has a test, and pyproject.toml bounds the
versions. The ratios are of CPU times from benchmarks/private_calls.py, for the twin of a linear
model and for one with random slopes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor
from nutpie.compile_pymc import CompiledPyMCModel
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS

from bayesreg._core.arrays import Floats


def for_numba(function: Any) -> Any:
    """Return a PyTensor function as one in Python that numba can compile into other code.

    One compilation then serves both sampling and weighing. The public calls need two, and take
    1.9 and 1.2 times as long to a first draw and density.
    """
    from pytensor.link.numba.dispatch import numba_funcify  # which a cached twin does without

    return numba_funcify(function.maker.fgraph).py_func


def name_in_cache(function: Any, key: str) -> bool:
    """Give a function its own file in PyTensor's cache for numba. Return whether that is in use.

    A twin that is read back reaches a first draw 110 and 50 times sooner than one that is compiled.
    """
    CACHED_SRC_FUNCTIONS[function] = key
    return bool(pytensor.config.numba__cache)


def nutpie_model(
    density: Any, copy: Any, data: np.ndarray, size: int, start: Callable[[int], Floats]
) -> Any:
    """Return a model for ``nutpie.sample`` whose one variable is the vector "position".

    ``density`` and ``copy`` are numba C functions, which are passed the address of ``data``.
    ``nutpie.compile_pymc_model`` cannot take a density from the disk, so it takes 220 and 60 times
    as long. It also compiles again for each number of parameters.
    """
    return CompiledPyMCModel(
        compiled_logp_func=density, compiled_expand_func=copy, initial_point_func=start,
        user_data=data, n_expanded=size, shape_info=(["position"], [slice(size)], [(size,)]),
        _n_dim=size, _shapes={"position": (size,)}, _coords={}, dims={}, shared_data={},
        shared_var_keys={}, logp_func=None, expand_func=None,
    )  # fmt: skip
