"""A report says under what conditions and priors its numbers hold."""

import re

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg._core.facade import inner
from bayesreg._reporting.adequacy import _worst_tail
from bayesreg._reporting.sections import curves, findings
from bayesreg._reporting.sizes import sizes_of

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(120, 4)), columns=list("xzwe"))
    return frame.assign(g=np.arange(120) % 24, h=np.arange(120) // 24, hours=[2, 8] * 60)


def said(fit):
    return " ".join(findings.effect_sentences(fit, sizes_of(inner(fit), 0)))


def test_a_curve_has_round_ends_an_exposure_and_a_group(data):
    counts = np.random.default_rng(1).poisson(data.hours * np.exp(1 - data.x**2 / 2))
    formula = "y ~ x + I(x**2) + (1 | h) + offset(log(hours))"
    fit = br.fit(formula, data.assign(y=counts), family="poisson")
    section, _ = curves.curves(fit, sizes_of(inner(fit), 0))
    pattern = r"from (-\d\.\d\d?) to (\d\.\d\d?), y at hours = 4 in a typical group rises"
    ends = np.array(re.search(pattern, section.findings[0]).groups(), float)
    np.testing.assert_allclose(ends, [data.x.min(), data.x.max()], atol=0.05)
    assert "at hours = 4 in a typical group" in section.blocks[0].caption
    assert "is linear" not in " ".join(fit.findings())


def test_a_term_with_its_own_prior_has_its_estimate_and_that_prior(data):
    prior = "independent(mean={'w': 0.02}, sd={'w': 0.15})"
    text = said(br.fit("y ~ x + z + w", data.assign(y=data.x + data.z + data.e), prior=prior))
    assert "When w goes from" in text
    assert "mean 0.02 and sd 0.15 on the coefficient w" in text


def test_a_smooth_is_not_said_to_be_curved_or_a_group(data):
    fit = br.fit("y ~ z + s(x)", data.assign(y=1 * (data.x + data.e > 0)), family="binomial")
    assert "the model lets it curve" in said(fit)
    assert "covariance of the smooths to" in inner(fit).model.describe_prior()
    assert "response's units" not in fit.tables()["sizes"].caption


def test_an_ordinal_model_has_no_intercept(data):
    fit = br.fit("y ~ x", data.assign(y=np.digitize(data.e, [-1, 0, 1])), family="ordinal")
    assert "prior on the intercept" not in inner(fit).model.describe_prior()


def test_effects_that_are_not_listed_are_named(data):
    fit = br.fit("e ~ x + (1 | g) + (1 | h)", data)
    assert "fit.group_effects('g') gives them" in fit.tables()["group_effects"].caption
    assert len(fit.group_effects("g").summary()) == 24


def test_censored_rows_are_counted(data):
    fit = br.fit("censored(e, right=h == 0) ~ x", data)
    assert "Of 120 observations, 24 are censored on the right." in " ".join(fit.findings())


def test_a_failed_calibration_names_the_tail():
    text = _worst_tail(np.r_[np.linspace(0.01, 0.99, 95), [0.999] * 5])
    assert re.search(r"highest 0.1% .* 5 rows in all, where 0.1 would", text)


def test_group_effects_do_not_pass_for_miscalibration_and_a_missing_square_does():
    def flagged(seed, square):
        rng = np.random.default_rng(seed)
        a, b = np.indices((24, 16)).reshape(2, -1)
        x = rng.normal(size=384)
        eta = x + square * (x**2 - 1) + rng.normal(0, 0.8, 24)[a] + rng.normal(0, 0.6, 16)[b]
        frame = pd.DataFrame({"y": 1 * (eta > rng.logistic(size=384)), "x": x, "a": a, "b": b})
        fit = br.fit("y ~ x + (1 | a) + (1 | b)", frame, family="binomial")
        return "miscalibrated" in {caution.code for caution in fit.cautions()}

    assert not any(flagged(seed, 0) for seed in range(4))
    assert flagged(0, 0.7)


def test_a_solution_gives_its_estimates_and_its_model():
    import pymc as pm

    from bayesreg._reporting.sections.solution import chapter

    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a", 0, 1), 1, observed=[1.0, 2.0, 3.0])
    found = chapter(br.solve(model))
    assert "a is 1.5" in found.findings[0]
    assert "likelihood was y ~ Normal(a, 1). The priors were a ~ Normal(0, 1)." in found.methods
