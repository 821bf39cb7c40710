"""Claims that are wrong only far out, and right ones about awkward models."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats
from scipy.special import gammaln, logsumexp

import bayesreg as br
from bayesreg._validation.pymc.bridge import bridge
from bayesreg._validation.pymc.sampler import sampler_for


def prior_only(family, *args, **kwargs):
    with pm.Model() as model:
        family("x", *args, **kwargs)
    return model


@pytest.fixture(scope="module")
def wide():
    return prior_only(pm.Normal, 1500, 70, initval=0)


@pytest.mark.parametrize("k", [3, 5])
@pytest.mark.parametrize("sampled", [False, True])
def test_a_claim_that_is_wrong_only_in_the_tails(wide, exact_draws, k, sampled):
    def huber(x, k=k):
        u = abs(x - 1500) / 70
        return -(u**2) / 2 if u < k else k**2 / 2 - k * u

    for seed in range(3):
        trace = {"x": exact_draws(stats.norm(1500, 70), draws=500)}
        options = {"seed": seed} | ({"trace": trace} if sampled else {"draws": 0})
        truncated = {"x": stats.truncnorm(-k, k, 1500, 70)}
        assert br.validate(wide, posterior=truncated, **options).verdict == "disagree"
        assert br.validate(wide, log_density=huber, **options).verdict == "disagree"
    br.assert_valid(wide, log_density=lambda x: huber(x, np.inf), **options)


def test_one_truncated_element_among_many(exact_draws):
    trace = {"x": exact_draws(stats.norm(), 30, draws=1000)}
    result = br.validate(
        prior_only(pm.Normal, shape=30), trace=trace,
        log_density=lambda x: -x @ x / 2 if x[17] < 3 else -np.inf,
    )  # fmt: skip
    assert result.verdict == "disagree"


def test_a_claim_that_is_wrong_only_at_an_edge():
    model = prior_only(pm.Beta, 2, 2)
    right = stats.beta(2, 2).logpdf
    br.assert_valid(model, log_density=right, draws=0)
    result = br.validate(model, log_density=lambda x: right(min(x, 0.999)), draws=0)
    assert "right near the centre" in result.findings()[1]


def test_a_density_that_is_normalised_over_too_wide_a_support():
    model, options = prior_only(pm.HalfNormal), {"normalised": True, "draws": 0}
    result = br.validate(model, log_density=stats.norm().logpdf, log_evidence=np.log(2), **options)
    assert result.verdict == "inconclusive"
    assert "where the model has no mass" in result.findings()[1]
    br.assert_valid(model, log_density=stats.halfnorm().logpdf, log_evidence=0, **options)


@pytest.mark.parametrize("draws", [0, 1000])
def test_a_vague_prior_whose_posterior_underflows(exact_draws, draws):
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 0.001, 0.001), observed=np.zeros(5, int))
    right, wrong = ({"rate": stats.gamma(shape, scale=1 / 5.001)} for shape in (0.001, 0.002))
    br.assert_valid(model, posterior=right, draws=draws)
    assert br.validate(model, posterior=wrong, draws=0).verdict == "disagree"
    # Half of these draws are exactly zero.
    br.assert_valid(model, posterior=right, trace={"rate": exact_draws(right["rate"])})


def test_the_allowance_follows_the_cancellation_in_huge_counts():
    y = np.random.default_rng(0).poisson(1e6, 1000)
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1e-6), observed=y)
    a, b = 2 + y.sum(), 1e-6 + len(y)
    evidence = gammaln(a) - a * np.log(b) + 2 * np.log(1e-6) - gammaln(y + 1).sum()

    def validate(shape, error=0, seed=0):
        posterior, claimed = {"rate": stats.gamma(shape, scale=1 / b)}, evidence + error
        return br.validate(model, posterior=posterior, log_evidence=claimed, draws=0, seed=seed)

    assert {validate(a, seed=seed).verdict for seed in range(5)} == {"agree"}
    assert 1e-5 < validate(a).detectable["density"] < 1e-3
    assert validate(a + 100).verdict == validate(a, 0.003).verdict == "disagree"


def test_a_density_too_noisy_to_test_is_inconclusive(wide):
    noise = np.random.default_rng(0).normal
    claim = stats.norm(1500, 70).logpdf
    result = br.validate(wide, log_density=lambda x: claim(x) + noise(0, 0.05), draws=0)
    assert result.verdict == "inconclusive"


def test_a_singular_normal():
    model, centring = prior_only(pm.ZeroSumNormal, 2, shape=4), np.eye(4) - 1 / 4

    def verdict(cov):
        claim = stats.multivariate_normal(np.zeros(4), cov, allow_singular=True)
        return br.validate(model, posterior={"x": claim}, log_evidence=0, draws=0).verdict

    assert verdict(4 * centring) == "agree"
    assert verdict(4.01 * centring) == verdict(4 * np.eye(4)) == "disagree"


@pytest.mark.parametrize("distance", [12, -60])
def test_a_mode_that_the_chains_missed(exact_draws, distance):
    model = prior_only(pm.NormalMixture, [0.9, 0.1], [0, distance], 1)
    right = stats.Mixture([stats.Normal(), stats.Normal(mu=distance)], weights=[0.9, 0.1])
    trace = {"x": exact_draws(stats.norm())}
    for claims in ({"posterior": {"x": right}}, {"mean": {"x": distance / 10}}, {"sd": {"x": 1}}):
        result = br.validate(model, **claims, trace=trace)
        assert result.verdict == "inconclusive"
        assert "The chains missed mass" in result.findings()[1]
    assert br.validate(model, posterior={"x": stats.norm()}, trace=trace).verdict == "disagree"
    trace["x"] += distance * exact_draws(stats.bernoulli(0.1))
    br.assert_valid(model, posterior={"x": right}, trace=trace)


def test_a_missed_mode_is_sought_where_the_claim_points(exact_draws):
    with pm.Model() as model:
        x, far = pm.Flat("x", shape=3), np.array([20, -30, 9])
        parts = [np.log(0.9) - x @ x / 2, np.log(0.1) - (x - far) @ (x - far) / 2]
        pm.Potential("modes", pm.math.logaddexp(*parts))
    result = br.validate(model, mean={"x": far / 10}, trace={"x": exact_draws(stats.norm(), 3)})
    assert result.verdict == "inconclusive"


def test_draws_cannot_overrule_the_identity(wide, exact_draws):
    trace = {"x": exact_draws(stats.truncnorm(-2, 2, 1500, 70))}
    result = br.validate(wide, posterior={"x": stats.norm(1500, 70)}, trace=trace)
    assert result.verdict == "inconclusive"


def test_the_error_of_the_bridge_holds_where_an_intercept_fans_out(data_dir):
    """Lake Huron's levels about a trend, with AR(1) noise, against quadrature over ρ."""
    y = pd.read_csv(data_dir / "lakehuron.csv")["level"].to_numpy() - 579
    n, x = len(y), np.linspace(-1, 1, len(y))
    with pm.Model() as model:
        rho, sd = pm.Uniform("rho", -1, 1), pm.math.exp(pm.Flat("log_variance") / 2)
        mean = pm.Flat("intercept") + pm.Flat("slope") * x
        pm.Normal("first", mean[0], sd / pm.math.sqrt(1 - rho**2), observed=y[0])
        pm.Normal("y", mean[1:] + rho * (y[:-1] - mean[:-1]), sd, observed=y[1:])

    def given(angle):  # with ρ = cos(angle)
        rows = np.column_stack([np.ones(n), x, y])
        white = np.vstack([np.sin(angle) * rows[0], rows[1:] - np.cos(angle) * rows[:-1]])
        *pivots, residual = np.abs(np.diag(np.linalg.qr(white, mode="r")))
        rest = gammaln(n / 2 - 1) - (n / 2 - 1) * np.log(np.pi * residual**2)
        return 2 * np.log(np.sin(angle)) - np.log(pivots).sum() + rest

    exact = logsumexp([given(a) for a in (np.arange(500) + 0.5) * np.pi / 500]) + np.log(
        np.pi / 1000
    )
    sampler = sampler_for(model)
    found = [bridge(model, sampler.sample(1500, 2, seed), seed=seed) for seed in range(25)]
    z = np.array([(estimate - exact) / error for estimate, error in found])
    assert np.sqrt(np.mean(z**2)) < 1.35


def test_elements_that_a_distribution_fixes_are_not_stuck(exact_draws):
    model, r = prior_only(pm.LKJCorr, n=2, eta=2), exact_draws(stats.beta(2, 2, -1, 2))
    root = np.stack([1 + 0 * r, 0 * r, r, np.sqrt(1 - r**2)], axis=-1).reshape(*r.shape, 2, 2)
    br.assert_valid(model, sd={"x[1, 0]": 0.2**0.5}, trace={"x": root})
    stuck = np.stack([r, 0 * r], axis=-1)
    result = br.validate(prior_only(pm.Normal, shape=2), mean={"x[0]": 0}, trace={"x": stuck})
    assert "x[1] never moved" in result.findings()[1]


def test_a_trace_is_matched_by_label(exact_draws):
    coords, mean = {"town": ["c", "a", "b"], "year": [2021, 2020]}, np.arange(6.0).reshape(3, 2)
    with pm.Model(coords=coords) as model:
        pm.Normal("x", mean, dims=("town", "year"))
        pm.Normal("y", 0, 1, observed=[3.0, 1.0, 2.0], dims="town")
    draws = ("chain", "draw", "town", "year"), exact_draws(stats.norm(mean), 3, 2, draws=1000)
    groups = {"posterior": {"x": draws}, "observed_data": {"y": ("town", [3.0, 1.0, 2.0])}}
    trace = {
        name: xr.Dataset(group, coords).sortby(["town", "year"]).transpose(..., "year", "town")
        for name, group in groups.items()
    }
    br.assert_valid(model, mean={"x": mean}, trace=xr.DataTree.from_dict(trace))
    br.assert_valid(
        model, posterior=trace["posterior"], trace={"x": exact_draws(stats.norm(mean), 3, 2)}
    )
