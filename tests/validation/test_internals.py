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
from bayesreg._validation.pymc.reuse import reused


def test_a_compiled_function_can_be_called_from_numba():
    x = pt.dvector()
    inner = internals.numba_function(pytensor.function([x], [2 * x], mode="NUMBA"))
    assert numba.njit(lambda x: inner(x)[0][1])(np.array([1.0, 4.0])) == 8


def test_nutpie_samples_a_density_that_it_did_not_compile():
    with pm.Model() as model:
        pm.Normal("x", pm.Data("centre", np.array([[5, -5]])), shape=(1, 2))
    density = CompiledDensity(reused(model))
    at = density.at(np.array([[4.0, -5.0]]), [(1, 2)])
    assert at == pytest.approx(stats.norm.logpdf([1, 0]).sum())
    draws, _ = density.sample([(1, 2)], np.zeros(2), None, draws=500, chains=2, seed=0)
    assert draws.mean(axis=(0, 1)) == pytest.approx([5, -5], abs=0.2)
