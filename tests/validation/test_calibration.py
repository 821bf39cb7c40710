import json
from dataclasses import replace

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from matplotlib import pyplot as plt
from scipy import stats

import bayesreg as br
from bayesreg._models.coefficients.conjugate import ConjugateCoefficients
from bayesreg._validation.calibration.result import Simulated, summarise

PRIOR = br.priors.NIG(3, 2, mean=[1, -1, 0.5], cov=[[4, 1, 0], [1, 1, 0.3], [0, 0.3, 0.5]])


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(1, 1, (8, 4)), columns=["y", "a", "b", "o"])
    return frame.assign(w=rng.uniform(1, 5, 8), f=[1, 2] * 4)


@pytest.fixture(scope="module")
def fit(data):
    return br.fit("y ~ a + b", data, prior=PRIOR, weights="w", frequencies="f", offset="o")


@pytest.fixture(scope="module")
def counts():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 3, 1), observed=[1, 4, 2, 0, 3])
    return model


def gamma_draws(shape, rate, seed=0):
    rng = np.random.default_rng(seed)
    return lambda y: {"rate": rng.gamma(shape(y), 1 / rate, 50)}


def test_our_fit_is_calibrated_and_arviz_plots_it(fit):
    found = br.calibrate(fit, simulations=400)
    assert found.verdict == "agree"
    assert list(found.pit.columns[-3:]) == ["coefficients[b]", "the log likelihood", "sigma"]
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["simulations"] == 400
    figure = az.plot_ecdf_pit(found.trace).viz["figure"].item()
    assert sum(bool(ax.lines) for ax in figure.axes) == 5
    plt.close(figure)


def test_our_average_is_calibrated_with_its_point_masses(data):
    average = br.average("y ~ a + b", data, prior="normal(1, 0.7)", model_prior="bernoulli(0.3)")
    assert br.calibrate(average, simulations=200).verdict == "agree"


def test_a_closed_form_that_drops_the_prior_mean_is_rejected(fit, monkeypatch):
    right = ConjugateCoefficients.condition

    def wrong(self, *rest):
        return right(replace(self, prior=replace(self.prior, mean=0.0)), *rest)

    monkeypatch.setattr(ConjugateCoefficients, "condition", wrong)
    assert br.calibrate(fit, simulations=200).verdict == "disagree"


def test_a_right_function_is_accepted_as_distributions_or_draws(counts):
    exact = br.calibrate(
        counts, lambda y: {"rate": stats.gamma(3 + y.sum(), scale=1 / 6)}, simulations=200
    )
    assert exact.verdict == "agree"
    assert br.calibrate(counts, gamma_draws(lambda y: 3 + y.sum(), 6)).verdict == "agree"


@pytest.mark.parametrize(
    ("posterior", "fault"),
    [
        (gamma_draws(lambda y: 4 + y.sum(), 6), "too high"),
        (gamma_draws(lambda y: 2 * (3 + y.sum()), 12), "too narrow"),
        (gamma_draws(lambda y: 3, 1), "does not use them"),
    ],
    ids=["shape off by one", "data counted twice", "the prior itself"],
)
def test_wrong_functions_are_rejected_with_the_cause(counts, posterior, fault):
    found = br.calibrate(counts, posterior)
    assert found.verdict == "disagree"
    assert fault in found.findings()[1]


def test_discrete_and_named_vector_variables():
    with pm.Model(coords={"site": ["north", "south"]}) as model:
        born = pm.Poisson("born", 3, dims="site")
        pm.Binomial("seen", born, 0.4, observed=[1, 2], dims="site")
    found = br.calibrate(model, lambda seen: {"born": stats.poisson(1.8, seen)}, simulations=200)
    assert found.verdict == "agree"
    assert list(found.tests.index) == ["born[north]", "born[south]"]


def test_uniform_ranks_are_rejected_at_most_at_the_stated_rate():
    rng = np.random.default_rng(0)
    summaries = summarise(rng.standard_t(2, (100, 6)))
    runs = (
        br.Calibration(Simulated("", summaries), pd.DataFrame(rng.random((100, 2))))
        for _ in range(500)
    )
    assert sum(run.verdict == "disagree" for run in runs) <= stats.binom(500, 0.01).ppf(0.99)


@pytest.mark.parametrize(
    ("posterior", "message"),
    [
        (None, "give posterior"),
        (lambda counts: {}, "called with y by name"),
        (lambda y: stats.gamma(2), "must return a dict"),
        (lambda y: {"rat": [1.0]}, "Did you mean 'rate'"),
        (lambda y: {"rate": np.ones((9, 2))}, r"draws need \(draws\)"),
        (lambda y: {"rate": [np.nan]}, "not finite"),
        (lambda y: {"rate": stats.gamma([1, 2])}, "has shape"),
    ],
)
def test_a_bad_function_gets_a_clear_error(counts, posterior, message):
    with pytest.raises(br.BayesregError, match=message):
        br.calibrate(counts, posterior, simulations=100)


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
def test_what_cannot_be_simulated_is_refused(data):
    with pm.Model() as flat:
        pm.Normal("y", pm.Flat("mu"), observed=[1.0])
    with pm.Model() as tilted:
        pm.Normal("y", mu := pm.Normal("mu"), observed=[1.0])
        pm.Potential("tilt", mu)
    for arguments, message in [
        ((flat, dict), "proper priors"),
        ((tilted, dict), "ignores potentials"),
        ((br.fit("y ~ a", data),), "zellner-siow is improper"),
        ((br.fit("y ~ a", data, prior="nig(0.001, 0.001, 1)"),), "so vague"),
        ((data,), "calibrate takes"),
    ]:
        with pytest.raises(br.BayesregError, match=message):
            br.calibrate(*arguments)
