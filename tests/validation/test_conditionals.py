"""Full conditionals that are wrong only at rare values of the other variables."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesreg as br

Y = np.random.default_rng(0).normal(300, 40, 30)
N, SQUARES = len(Y), np.sum((Y - Y.mean()) ** 2)
VARIANCE = stats.invgamma(2 + (N - 1) / 2, scale=1 + SQUARES / 2)  # its marginal posterior


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        variance = pm.InverseGamma("variance", 2, 1)
        pm.Normal("y", pm.Flat("mu"), variance**0.5, observed=Y)
    return model


def of_variance(mu):
    return stats.invgamma(2 + N / 2, scale=1 + np.sum((Y - mu) ** 2) / 2)


def of_mu(low=0.0, high=np.inf):
    return lambda variance: stats.norm(Y.mean(), np.sqrt(np.clip(variance, low, high) / N))


@pytest.mark.parametrize("others", [{"variance": of_variance}, {}], ids=["all", "alone"])
@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (VARIANCE.ppf(0.04), np.inf, "disagree"),
        (VARIANCE.ppf(1e-4), np.inf, "disagree"),
        (0, VARIANCE.isf(1e-4), "disagree"),
        (1e-12, 1e12, "agree"),  # guards that the posterior never meets
    ],
)
def test_a_floor_or_a_cap_that_seldom_binds(model, others, low, high, verdict):
    result = br.validate(model, conditionals={"mu": of_mu(low, high), **others})
    assert result.verdict == verdict
    assert ("fails for mu given the rest" in result.findings()[1]) == (verdict == "disagree")


def test_a_floor_is_found_when_there_are_draws(model, exact_draws):
    variance = exact_draws(VARIANCE, draws=500)
    trace = {
        "variance": variance,
        "mu": exact_draws(stats.norm(Y.mean(), np.sqrt(variance / N)), draws=500),
    }
    result = br.validate(model, conditionals={"mu": of_mu(VARIANCE.ppf(0.001))}, trace=trace)
    assert "but not at variance = " in result.findings()[1]


@pytest.mark.parametrize(("floor", "verdict"), [(0, "agree"), (0.1, "disagree")])
def test_a_floor_under_one_element_of_many(floor, verdict):
    with pm.Model() as model:
        pm.Normal("x", 0, pm.LogNormal("scales", 0, 0.7, shape=30), shape=30)
    floors = np.where(np.arange(30) == 17, floor, 0)
    given = {"x": lambda scales: stats.norm(0, np.maximum(scales, floors))}
    assert br.validate(model, conditionals=given).verdict == verdict
