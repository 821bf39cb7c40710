import itertools

import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy import special

import bayesreg as br


def test_each_column_is_the_average_under_that_choice(simulate):
    data = simulate(12, 3)
    table = br.sensitivity(br.average("y ~ .", data, model_prior="uniform")).inclusion
    for column, options in [
        ("hyper-g(a=3)", {"prior": "hyper-g", "model_prior": "uniform"}),
        ("beta-binomial(a=1, b=1) models", {}),
    ]:
        np.testing.assert_allclose(
            table[column], br.average("y ~ .", data, **options).inclusion["posterior"]
        )
    masks = np.array(list(itertools.product([False, True], repeat=3)))
    fits = [
        smf.ols("y ~ " + " + ".join(["1", *data.columns[:3][mask]]), data).fit() for mask in masks
    ]
    d = masks.sum(axis=1) + 2
    aicc = -2 * np.array([fit.llf for fit in fits]) + 2 * d + 2 * d * (d + 1) / (12 - d - 1)
    np.testing.assert_allclose(table["AICc"], special.softmax(-aicc / 2) @ masks)


def test_aicc_weights_are_the_same_from_the_kernel(simulate, monkeypatch):
    average = br.average("y ~ .", simulate(10, 8))
    plainly = br.sensitivity(average, priors=[], model_priors=[]).inclusion["AICc"]
    for module in "robustness.akaike", "search":
        monkeypatch.setattr(f"bayesreg._averaging.{module}.KEEP_ALL", 0)
    quickly = br.sensitivity(average, priors=[], model_priors=[]).inclusion["AICc"]
    assert quickly.tolist() == pytest.approx(plainly.tolist(), abs=1e-8)


def test_unemployment_flips_in_the_crime_data(crime):
    found = br.sensitivity(br.average("y ~ .", crime))
    assert "U2" in found.flips
    assert "Ineq" not in found.flips
    assert "U2" in found.cautions()[0]


@pytest.mark.parametrize("formula", ["y ~ .", ["y ~ x0", "y ~ x0 + x1", "y ~ x0 + x1 + x2"]])
def test_akaike_weights_use_no_model_prior(simulate, formula):
    uniform, sized = (
        br.sensitivity(br.average(formula, simulate(12, 3), model_prior=prior), priors=[])
        for prior in ("uniform", "beta-binomial(a=1, b=9)")
    )
    np.testing.assert_allclose(sized.inclusion["AICc"], uniform.inclusion["AICc"])
    assert "Akaike weights" in sized.tables()["inclusion"].caption


def test_aicc_alone_makes_no_flip(crime):
    found = br.sensitivity(br.average("y ~ .", crime[["y", *crime.columns[:8]]]), priors=[])
    inside = found.inclusion > 0.5
    others = inside.drop(columns="AICc")
    lone = others.ne(inside["AICc"], axis=0).all(axis=1)
    assert lone.any()
    assert found.flips == list(others.index[others.nunique(axis=1) > 1])


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
def test_monte_carlo_error_alone_makes_no_flip(simulate):
    """Under every prior here, x0 is in with the same probability, which is set just above 1/2."""
    data, priors = simulate(30, 6, noise=3), ["g(30.001)", "g(30.002)", "g(30.003)", "g(30.004)"]
    even = br.average("y ~ .", data, prior="g(30)", model_prior="uniform").inclusion
    chances = dict.fromkeys(even.index, 0.5)
    chances["x0"] = float(special.expit(1e-3 - even.at["x0", "log_bayes_factor"]))
    options = {"prior": "g(30)", "model_prior": br.priors.Bernoulli(chances)}
    average = br.average("y ~ .", data, search="mcmc", draws=200, **options)
    found = br.sensitivity(average, priors=priors, model_priors=[])
    assert found.inclusion.loc["x0"].iloc[:5].between(0.45, 0.55).all()
    assert "x0" not in found.flips
    assert any("cannot tell the side of 50% for x0" in line for line in found.findings())
