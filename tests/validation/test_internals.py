"""What the validator needs of the parts of PyMC, PyTensor and nutpie that may change."""

import numba
import numpy as np
import nutpie
import pymc as pm
import pymc.dims
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph import rewrite_graph
from scipy import stats

from bayesreg._validation import internals
from bayesreg._validation.compiled import CompiledDensity

PLAIN = pytensor.compile.Mode("py", "None")


def test_a_parameter_out_of_range_can_be_made_to_give_minus_infinity():
    sd = pt.dscalar()
    logp = pm.logp(pm.Normal.dist(0, sd), 0.0)
    logp = rewrite_graph(logp, include=["canonicalize", internals.IMPOSSIBLE_AS_MINUS_INFINITY])
    with np.errstate(all="ignore"):
        assert logp.eval({sd: -1}, mode=PLAIN) == -np.inf


def test_labelled_tensors_can_be_made_plain():
    labelled = (pymc.dims.as_xtensor(pt.dvector(), dims=["side"]) + 1).values
    plain = rewrite_graph(labelled, include=[internals.WITHOUT_LABELS], clone=True)
    assert "XElemwise" in pytensor.dprint(labelled, file="str")
    assert "XElemwise" not in pytensor.dprint(plain, file="str")


def test_random_variables_are_found_in_a_graph():
    assert internals.has_random_variables([pm.Normal.dist() + 1])
    assert not internals.has_random_variables([pm.logp(pm.Normal.dist(), 1.0)])


def test_initial_values_are_on_each_variables_own_scale():
    with pm.Model() as model:
        pm.Normal("x", pm.HalfNormal("s", initval=3.0))
    assert [v.eval(mode=PLAIN) for v in internals.initial_values(model)] == pytest.approx([3, 3])


def test_a_compiled_function_can_be_called_from_numba():
    x = pt.dvector()
    inner = internals.numba_function(pytensor.function([x], [2 * x], mode="NUMBA"))
    assert numba.njit(lambda x: inner(x)[0][1])(np.array([1.0, 4.0])) == 8


def test_nutpie_samples_a_density_that_it_did_not_compile():
    with pm.Model() as model:
        pm.Normal("x", pm.Data("centre", np.array([[5, -5]])), shape=(1, 2))
    density = CompiledDensity(model)
    at = density.at(np.array([[4.0, -5.0]]), [(1, 2)])
    assert at == pytest.approx(stats.norm.logpdf([1, 0]).sum())
    compiled = density.for_nutpie([(1, 2)], lambda seed: np.zeros(2))
    trace = nutpie.sample(compiled, draws=500, chains=2, seed=0, progress_bar=False)
    means = trace["posterior"]["position"].mean(["chain", "draw"]).to_numpy()
    assert means == pytest.approx([5, -5], abs=0.2)


def test_steps_can_be_run_again_from_the_start():
    with pm.Model() as model:
        pm.Poisson("count", 4)
    steps, start = internals.Steps(model, 0.9), {"count": np.array(4)}
    first, again = (steps.chain(start, 300, 3000, np.random.default_rng(0))[0] for _ in range(2))
    assert first == again
    assert np.mean([point["count"] for point in first]) == pytest.approx(4, abs=0.4)
