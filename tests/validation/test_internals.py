"""What the twins need of the parts of PyTensor and nutpie that may change."""

import numba
import numpy as np
import pymc as pm
import pymc.dims
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

from bayesreg._validation.pymc import internals
from bayesreg._validation.pymc.compiled import CompiledDensity
from bayesreg._validation.pymc.interpreter import interpret
from bayesreg._validation.pymc.reuse import reused
from bayesreg._validation.pymc.rewrites import quick_to_compile


def test_a_compiled_function_can_be_called_from_numba():
    x = pt.dvector()
    inner = numba.njit(internals.for_numba(pytensor.function([x], [2 * x], mode="NUMBA")))
    assert numba.njit(lambda x: inner(x)[0][1])(np.array([1.0, 4.0])) == 8


def test_nutpie_samples_a_density_that_it_did_not_compile():
    with pm.Model() as model:
        pm.Normal("x", pm.Data("centre", np.array([[5, -5]])), shape=(1, 2))
    density = CompiledDensity(reused(model))
    at = density.at(np.array([[4.0, -5.0]]), [(1, 2)])
    assert at == pytest.approx(stats.norm.logpdf([1, 0]).sum())
    draws, _ = density.sample([(1, 2)], np.zeros(2), None, draws=500, chains=2, seed=0)
    assert draws.mean(axis=(0, 1)) == pytest.approx([5, -5], abs=0.2)


def test_plainer_operations_give_the_same_values():
    a, u, v = pt.dmatrix(), pt.dvector(), pt.dvector()
    parts = pt.split(a, [1, a.shape[1] - 1], n_splits=2, axis=1)
    outputs = [pt.dot(a, v[:, None]), pt.dot(a.T, u[:, None]), pt.dot(u[None], a), *parts]
    plainer = quick_to_compile(outputs)
    assert not any(name in pytensor.dprint(plainer, file="str") for name in ("Dot", "Split"))
    x, y, z = np.arange(6.0).reshape(2, 3), np.array([2.0, -1]), np.array([1.0, 5, -3])
    expected = [(x @ z)[:, None], (y @ x)[:, None], (y @ x)[None], x[:, :1], x[:, 1:]]
    for found, value in zip(interpret([a, u, v], plainer)(x, y, z), expected, strict=True):
        np.testing.assert_array_equal(found, value, strict=True)
