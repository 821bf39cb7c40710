"""The density identity, which needs no sampling."""

import re

import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import bayesreg as br


def identity(model, **claims):
    return br.validate(model, draws=0, **claims)


def prior_only(family, *args, **kwargs):
    with pm.Model() as model:
        family("x", *args, **kwargs)
    return model


@pytest.fixture(scope="module")
def counts():
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 1)
        pm.Poisson("y", rate, observed=pm.Data("total", 0))
    return model


@settings(max_examples=8)
@given(st.integers(0, 100_000))
def test_a_right_posterior_holds_and_a_slightly_wrong_one_fails(counts, total):
    pm.set_data({"total": total}, model=counts)
    evidence = stats.nbinom(2, 0.5).logpmf(total)

    def verdict(shape, error=0.0):
        posterior = {"rate": stats.gamma(shape + total, scale=0.5)}
        return identity(counts, posterior=posterior, log_evidence=evidence + error).verdict

    assert (verdict(2), verdict(2.5), verdict(2, 0.01)) == ("agree", "disagree", "disagree")


@pytest.mark.parametrize(
    ("model", "right", "wrong"),
    [
        (
            prior_only(pm.Dirichlet, [3, 7, 6]),
            stats.dirichlet([3, 7, 6]),
            stats.dirichlet([3, 7, 7]),
        ),
        (prior_only(pm.Poisson, 4), stats.poisson(4), stats.poisson(4.01)),
        (prior_only(pm.Normal, 1, 2), stats.Normal(mu=1, sigma=2), stats.Normal(mu=1, sigma=4)),
        (
            prior_only(pm.Multinomial, 9, [0.2, 0.3, 0.5]),
            stats.multinomial(9, [0.2, 0.3, 0.5]),
            stats.multinomial(9, [0.3, 0.2, 0.5]),
        ),
        (
            prior_only(pm.MvStudentT, 3, mu=[0, 1], scale=np.array([[2, 0.5], [0.5, 1]])),
            stats.multivariate_t([0, 1], [[2, 0.5], [0.5, 1]], df=3),
            stats.multivariate_t([0, 1], [[2, 0.5], [0.5, 1]], df=4),
        ),
    ],
    ids=["dirichlet", "poisson", "new-style", "multinomial", "multivariate t"],
)
def test_each_kind_of_joint_claim(model, right, wrong):
    assert identity(model, posterior={"x": right}, log_evidence=0).verdict == "agree"
    assert identity(model, posterior={"x": wrong}).verdict == "disagree"


@pytest.mark.parametrize(
    ("model", "claim", "message"),
    [
        (prior_only(pm.Normal), stats.halfnorm(), "no finite log density at x = -"),
        (prior_only(pm.TruncatedNormal, lower=-4), stats.norm(), "has mass at x = -5"),
        (
            prior_only(
                pm.Normal, shape=2, transform=pm.distributions.transforms.ordered, initval=[0, 1]
            ),
            br.Gaussian([0, 0], 1),
            "where the model has none",
        ),
    ],
    ids=["too narrow", "too wide", "ordered"],
)
def test_a_proportional_density_on_the_wrong_support_fails(model, claim, message):
    result = identity(model, posterior={"x": claim})
    assert result.verdict == "disagree"
    assert message in result.findings()[1]


def test_densities_are_on_the_variables_own_scale():
    with pm.Model() as model:
        pm.Uniform("u", 0, pm.HalfNormal("s"))
    assert identity(model, log_density=lambda u, s: -(s**2) / 2 - np.log(s)).verdict == "agree"
    assert identity(model, log_density=lambda u, s: -(s**2) / 2).verdict == "disagree"


def test_variables_with_labelled_dimensions():
    import pymc.dims

    with pm.Model(coords={"side": ["left", "right"]}) as model:
        pymc.dims.HalfNormal("x", 1, dims="side")
    assert identity(model, log_density=lambda x: -x @ x / 2).verdict == "agree"
    wrong = identity(model, log_density=lambda x: -x @ x / 2 + x[1])
    assert "varies most with x[right]" in wrong.findings()[1]


def test_the_residuals_tell_a_shift_from_a_scale_factor():
    model = prior_only(pm.Normal, shape=3)
    shifted = identity(model, posterior={"x": br.Gaussian([0, -0.01, 0], 1)})
    size = re.search(r"shift: x\[1\] is about (.*) sd too low", shifted.findings()[1])[1]
    assert float(size) == pytest.approx(0.01, rel=0.2)
    wide = identity(model, posterior={"x": br.Gaussian([0, 0, 0], [1, 1, 1.01**2])})
    assert "scale factor: the distribution of x[2]" in wide.findings()[1]
    assert wide.findings()[1].endswith("too wide.")


@pytest.mark.parametrize("sd", [0.4, 0.8, 1.4])
@pytest.mark.parametrize("sampled", [False, True])
def test_the_size_of_a_large_scale_factor_is_right_or_left_out(sd, sampled):
    draws = stats.norm.ppf(np.random.default_rng(0).random((4, 1000)))
    source = {"trace": {"x": draws}} if sampled else {"draws": 0}
    result = br.validate(prior_only(pm.Normal), posterior={"x": stats.norm(0, sd)}, **source)
    size = re.search(r"distribution of x is (?:about (.*)% )?too", " ".join(result.findings()))[1]
    assert size or sd != 0.8
    assert size is None or float(size) == pytest.approx(100 * abs(sd - 1), rel=0.2)


def test_an_evidence_needs_a_density_known_to_be_normalised():
    claims = {"log_density": stats.norm().logpdf, "log_evidence": 0.0}
    assert identity(prior_only(pm.Normal), **claims).verdict == "inconclusive"
    assert identity(prior_only(pm.Normal), **claims, normalised=True).verdict == "agree"


def test_a_typed_evidence_must_be_right_to_its_last_digit():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), 1, observed=2.0)

    def typed(value):  # the log evidence is -2.265512...
        return identity(model, posterior={"mu": stats.norm(1, 0.5**0.5)}, log_evidence=value)

    assert {typed(value).verdict for value in (-2.27, -2.2655)} == {"agree"}
    assert {typed(value).verdict for value in (-2.26, -2.2656, -2.3)} == {"disagree"}
    assert "allowed 5e-05 for rounding" in typed(-2.2655).cautions()[0]
    assert "rounded" in typed(-2.3).findings()[1]


def test_a_normalisation_that_was_not_tested_is_said_to_be_so():
    result = identity(prior_only(pm.Normal), log_density=lambda x: -(x**2) / 2, normalised=True)
    assert "Whether the claimed density is normalised was not tested." in result.findings()


def test_rounding_far_from_the_posterior_is_not_an_error():
    x = np.column_stack([np.ones(30), np.arange(1990.0, 2020)])
    y = x @ [3, 0.5] + np.random.default_rng(0).normal(size=30)
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Normal("b", 0, 1000, shape=2), 1, observed=y)
    cov = np.linalg.inv(x.T @ x + np.eye(2) / 1e6)
    mean, precision = cov @ x.T @ y, np.linalg.inv(cov)
    for factor, verdict in ((1, "agree"), (1.0001, "disagree")):
        claim = br.Gaussian(mean, factor * cov)
        assert identity(model, posterior={"b": claim}).verdict == verdict
        found = identity(
            model, log_density=lambda b, f=factor: -(b - mean) @ precision @ (b - mean) / (2 * f)
        )
        assert found.verdict == verdict


def test_a_density_of_a_deterministic_is_not_applied_to_the_free_variable():
    with pm.Model() as model:
        pm.Deterministic("rate", pm.math.exp(pm.Normal("log_rate")))
    with pytest.raises(br.BayesregError, match=r"by name \(log_rate\)"):
        identity(model, log_density=lambda rate: stats.lognorm(1).logpdf(rate))


def test_a_random_log_density_is_refused():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x") + pm.Normal.dist(), 1, observed=1.0)
    with pytest.raises(br.BayesregError, match="log density is random"):
        identity(model, posterior={"x": stats.norm()})


def test_a_density_that_underflows_is_not_called_wrong():
    model = prior_only(pm.Normal, 0, 0.05)
    result = identity(model, log_density=lambda x: np.log(np.exp(-(x**2) / 0.005)))
    assert result.verdict == "agree"
