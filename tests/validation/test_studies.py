"""The studies in models/, and errors planted in their claims, on PyMC's own draws."""

import json

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesreg as br
from bayesreg._core.facade import inner

RIGHT = [
    "beta_binomial",
    "gamma_poisson",
    "normal_mean_variance",
    "linear_gaussian",
    "gaussian_conditioning",
]


@pytest.fixture
def revalidate(study, outcome):
    return lambda name, **claims: br.validate(
        study(name).model(), trace=outcome(name).trace, **claims
    )


def sampled_failures(result):
    return result.comparisons.query("z.notna() and outcome == 'fail'")


@pytest.mark.parametrize("name", RIGHT)
def test_right_claims_agree_by_sampling_identity_and_bridge(name, outcome):
    result = outcome(name)
    assert result.verdict == "agree", result.findings()
    passed = result.comparisons.query("outcome == 'pass'")
    assert {"mean", "sd", "quantile", "density"} <= set(passed["statistic"])
    assert {"by the density identity", "by bridge sampling"} <= set(passed["detail"])
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["verdict"] == "agree"


def test_each_misprint_is_rejected_and_each_correction_accepted(study, outcome):
    verdicts = {heading: result.verdict for heading, result in outcome("misprints").items()}
    assert len(verdicts) == 2 * len(study("misprints").GALLERY) == 24
    for heading, verdict in verdicts.items():
        accepted = "approximate" if heading.startswith("BIC") else "agree"
        assert verdict == ("disagree" if "misprinted" in heading else accepted), heading


@pytest.mark.parametrize(
    ("name", "verdicts", "fault"),
    [
        ("gibbs_sampler", ["agree", "disagree"], "identity fails for tau2 given the rest"),
        ("kalman_filter", ["agree", "disagree"], "of x[-1] is claimed"),
        ("gaussian_process", ["agree"] * 2 + ["disagree"] * 2, "depends on the hyperparameters"),
    ],
)
def test_a_derivation_agrees_and_its_slip_is_found(outcome, name, verdicts, fault):
    results = list(outcome(name).values())
    assert [result.verdict for result in results] == verdicts
    assert fault in " ".join(results[-1].findings())


def test_only_the_identity_sees_a_shape_off_by_a_half(study, revalidate):
    counts = study("gamma_poisson")
    wrong = stats.gamma(counts.A + 0.5, scale=1 / counts.B)
    result = revalidate("gamma_poisson", posterior={"rate": wrong})
    assert result.verdict == "disagree"
    assert sampled_failures(result).empty
    # The true shift is 0.5 / sqrt(shape), or 0.0063 sd.
    assert "shift: rate is about 0.006" in result.findings()[1]


def test_degrees_of_freedom_off_by_one(study, revalidate):
    mu, kappa, a, b = study("normal_mean_variance").updated()
    wrong = stats.normal_inverse_gamma(mu, kappa, a - 0.5, b)
    result = revalidate("normal_mean_variance", posterior={("mu", "variance"): wrong})
    assert result.verdict == "disagree"


def test_an_sd_five_percent_too_large_is_caught_by_sampling_and_located(study, revalidate):
    right = study("linear_gaussian").claims()["posterior"]["x"]
    result = revalidate("linear_gaussian", sd={"x": right.sd * [1, 1.05, 1]})
    assert list(sampled_failures(result)["quantity"]) == ["x[1]"]
    assert "scale factor of 1.0" in result.findings()[1]


def test_bridge_sampling_alone_catches_a_small_error_in_the_evidence(study, revalidate):
    right = study("normal_mean_variance").claims()["log_evidence"]
    assert revalidate("normal_mean_variance", log_evidence=right).verdict == "agree"
    assert revalidate("normal_mean_variance", log_evidence=right + 0.02).verdict == "disagree"


def test_a_familiar_constant_is_named(study, revalidate):
    right = study("beta_binomial").claims()["log_evidence"]
    result = revalidate("beta_binomial", log_evidence=right - np.log(2 * np.pi) / 2)
    assert "too low by 0.92" in result.findings()[1]
    assert "constant: 1/2 × log 2π" in result.findings()[1]


@pytest.mark.parametrize(
    ("offset", "normalised", "error", "verdict"),
    [
        (0, None, 0, "agree"),
        (0, None, 1e-4, "disagree"),  # found to be normalised, so the identity decides
        (0, False, 1e-4, "agree"),  # too small for bridge sampling
        (7, None, 0, "agree"),
        (7, None, -7, "disagree"),  # consistent with the density, but not with the model
        (7, True, None, "disagree"),
        (0, True, None, "agree"),
    ],
)
def test_a_log_density_need_not_be_normalised(
    study, revalidate, offset, normalised, error, verdict
):
    claims = study("beta_binomial").claims()
    result = revalidate(
        "beta_binomial",
        log_density=lambda p: claims["posterior"]["p"].logpdf(p) + offset,
        normalised=normalised,
        log_evidence=None if error is None else claims["log_evidence"] + error,
    )
    assert result.verdict == verdict


def test_a_plug_in_predictive_is_too_narrow(revalidate):
    result = revalidate("beta_binomial", predictive={"successes": stats.binom(40, 19 / 47)})
    assert result.verdict == "disagree"
    assert "scale factor of 0.7" in result.findings()[1]


def test_the_curves_are_the_claimed_densities(outcome):
    density, mass = inner(outcome("beta_binomial")).curves
    np.testing.assert_allclose(density.density, stats.beta(19, 28).pdf(density.x))
    np.testing.assert_allclose(mass.density, stats.betabinom(40, 19, 28).pmf(mass.x))
    assert (mass.discrete, mass.predictive, len(mass.draws)) == (True, True, 20_000)


def test_a_report_diagnoses_shared_draws_once(tmp_path):
    with pm.Model() as model:
        pm.Normal("x")
    draws = np.random.default_rng(0).normal(size=(2, 4, 500))
    results = {
        name: br.validate(model, mean={"x": 0}, trace={"x": draws[which]})
        for name, which in [("first", 0), ("again", 0), ("other", 1)]
    }
    page = br.report(results, tmp_path / "page.html").path.read_text()
    assert (page.count("Sampling diagnostics</b>"), page.count("diagnosed above")) == (2, 1)
