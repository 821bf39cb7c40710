"""Averages, comparisons, assessment and draws of structured models."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import bayesreg as br
from bayesreg._averaging import search
from bayesreg._core.facade import inner
from bayesreg._display.cautions import code_of
from bayesreg._models.exact import general, mixed

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")

LISTED = ["y ~ x", "y ~ x + (1 | firm)", "y ~ x + ar1(year, firm)", "y ~ z + (1 | firm)"]


def test_listed_formulas_may_differ_in_structure(panel, tmp_path):
    fits = [br.fit(formula, panel) for formula in LISTED]
    weights = softmax([fit.log_evidence for fit in fits])
    br.save(br.average(LISTED, panel, model_prior="uniform"), tmp_path / "average.npz")
    average = br.load(tmp_path / "average.npz")
    top = average.top_models.set_index("formula").loc[LISTED]
    np.testing.assert_allclose(top["probability"], weights, atol=1e-7)
    np.testing.assert_allclose(top["bic"], [fit.top_models["bic"][0] for fit in fits], atol=1e-5)
    assert average.rho.mean[0] == pytest.approx(weights[2] * fits[2].rho.mean[0], rel=1e-6)
    assert average.groups.cdf(0)[0] == pytest.approx(weights[0] + weights[2], rel=1e-6)
    assert average.rho.quantile(1 - weights[2] / 2) == pytest.approx(
        fits[2].rho.quantile(0.5), abs=1e-3
    )
    mean = weights @ [fit.predict(panel[:3]).mean for fit in fits]
    np.testing.assert_allclose(average.predict(panel[:3]).mean, mean, rtol=1e-6)
    below = weights @ [fit.sigma.cdf(1.3)[0] for fit in fits]
    assert average.sigma.cdf(1.3)[0] == pytest.approx(below, abs=3e-4)
    best = average.best_model
    br.save(best, tmp_path / "best.npz")
    assert br.load(tmp_path / "best.npz").formula == best.formula == LISTED[weights.argmax()]
    assert br.load(tmp_path / "best.npz").log_evidence == pytest.approx(
        fits[weights.argmax()].log_evidence
    )
    compared = br.compare(LISTED, panel, folds=None)
    np.testing.assert_allclose(compared.weights["posterior"], weights, atol=1e-7)


@pytest.mark.parametrize(
    ("terms", "controls"), [(" + (1 | g)", "x6"), (" + ar1()", None), ("", "g")]
)
def test_the_kernel_finds_what_refitting_does(simulate, monkeypatch, terms, controls):
    data = simulate(60, 7, seed=3).assign(g=[f"g{j % 10}" for j in range(60)])
    data["y"] += np.tile(np.random.default_rng(0).normal(size=10), 6)
    formula = f"y ~ x0 + x1 + x2 + x3 + x4 + x5{terms}"
    refitted = br.average(formula, data, controls=controls)
    monkeypatch.setattr(search, "WORTH_SLICING", 1)
    sliced = br.average(formula, data, controls=controls)
    assert inner(sliced).searched.moments is not None
    assert sliced.log_evidence == pytest.approx(refitted.log_evidence, abs=1e-5)
    gaps = (sliced.inclusion - refitted.inclusion).abs().max()
    assert gaps["posterior"] < 1e-5
    assert gaps["bic_weight"] < 1e-6
    np.testing.assert_allclose(sliced.summary(), refitted.summary(), atol=1e-4)
    np.testing.assert_allclose(
        sliced.top_models["bic_weight"], refitted.top_models["bic_weight"], atol=1e-6
    )


@pytest.mark.parametrize("kept", [2**11, 2**7])
def test_bic_maximises_over_the_group_sd_to_the_stated_error(monkeypatch, kept):
    """Predictors of the groups change the group sd, and so how far integrating it is from BIC."""
    rng, groups = np.random.default_rng(1), np.arange(48) % 8
    x = np.hstack([rng.normal(size=(8, 4))[groups], rng.normal(size=(48, 5))])
    y = x[:, 0] + x[:, 1] / 2 + x[:, 5] / 3 + rng.normal(size=8)[groups] + rng.normal(size=48)
    data = pd.DataFrame(x).add_prefix("x").assign(g=groups.astype(str), y=y)
    refitted = br.average("y ~ . - g + (1 | g)", data)
    monkeypatch.setattr(search, "WORTH_SLICING", 1)
    monkeypatch.setattr("bayesreg._averaging.enumeration.sliced._KEPT", kept)
    sliced = br.average("y ~ . - g + (1 | g)", data)
    error = sliced.accuracy["bic"].error if kept < refitted.n_models else 1e-6
    assert error < 0.05
    for table in "inclusion", "sizes", "top_models":
        found, expected = (getattr(each, table)["bic_weight"] for each in (sliced, refitted))
        np.testing.assert_allclose(found, expected, atol=2 * error)


def test_strong_terms_that_are_always_in_draw_a_warning():
    rng = np.random.default_rng(1)
    size, x, noise = rng.normal(size=(3, 60))
    data = pd.DataFrame({"size": size, "x": x, "y": 100 * size + 0.45 * x + noise})
    with pytest.warns(br.BayesregWarning, match="give them as controls"):
        shared = br.average("y ~ size + x", data, always="size")
    apart = br.average("y ~ size + x", data, controls="size")
    assert list(apart.inclusion.index) == ["x"]
    shown = f"about {np.exp(apart.inclusion.at['x', 'log_bayes_factor']):.2g} if"
    assert any(shown in caution for caution in shared.cautions())
    weak = br.average("y ~ size + x", data.assign(y=data["y"] - 99.7 * size), always="size")
    assert "strong-always" not in map(code_of, weak.cautions())
    with pytest.raises(br.BayesregError, match="different controls"):
        shared.log_bayes_factor(apart)


def test_anova_bayes_factors_across_all_and_matched_models(read):
    """R's BayesFactor 0.9.12 gives 1.198757 for supp and 4.983636e12 for dose, by quadrature."""
    average = br.average("len ~ supp * dose", read("toothgrowth"), prior="anova")
    top = average.top_models.set_index("terms")
    null, supp, dose, both, full = (
        np.exp(top["log_evidence"][top.index == terms].iloc[0])
        if terms
        else np.exp(top["log_evidence"].min())
        for terms in [(), ("supp",), ("dose",), ("supp", "dose"), ("supp", "dose", "supp:dose")]
    )
    assert supp / null == pytest.approx(1.198757, rel=1e-5)
    assert dose / null == pytest.approx(4.983636e12, rel=1e-5)
    even = br.average(
        "len ~ supp * dose", read("toothgrowth"), prior="anova", model_prior="uniform"
    )
    matched = [(supp + both) / (null + dose), (dose + both) / (null + supp), full / both]
    np.testing.assert_allclose(even.inclusion["matched_bayes_factor"], matched, rtol=1e-4)
    across = (supp + both + full) / 3 / ((null + dose) / 2)
    assert even.inclusion.at["supp", "bayes_factor"] == pytest.approx(across, rel=1e-4)


def test_anova_depends_on_no_coding_and_gives_numbers_zellner_siow(panel):
    data = panel.assign(two=["p", "q"] * 21)
    formulas = "y ~ region * two", "y ~ two * C(region, Sum)"
    one, other = (br.fit(formula, data, prior="anova") for formula in formulas)
    assert one.log_evidence == pytest.approx(other.log_evidence, abs=1e-4)
    np.testing.assert_allclose(one.predict(data[:4]).mean, other.predict(data[:4]).mean, rtol=1e-4)
    numeric, usual = (
        br.fit("y ~ x + z", data, prior=p) for p in ("anova(continuous=1)", "zellner-siow")
    )
    assert numeric.log_bayes_factor(usual) == pytest.approx(0, abs=1e-8)
    pd.testing.assert_frame_equal(numeric.summary(), usual.summary(), rtol=1e-6)


def test_assessment_leaves_out_groups_or_the_future(panel):
    fit = br.fit("y ~ x + (1 | firm)", panel)
    errors = [
        (own["y"] - br.fit(fit.formula, panel.drop(own.index)).predict(own).mean) ** 2
        for _, own in panel.groupby("firm")
    ]
    assert br.assess(fit, folds="grouped").criteria["cv_error"] == pytest.approx(
        pd.concat(errors).mean()
    )
    fit = br.fit("y ~ x + ar1(year, firm)", panel)
    errors = []
    for first in 2003, 2006:
        own = panel[panel["year"].between(first, first + 2)]
        errors += [
            (own["y"] - br.fit(fit.formula, panel[panel["year"] < first]).predict(own).mean) ** 2
        ]
    assert br.assess(fit, folds="time(2)").criteria["cv_error"] == pytest.approx(
        pd.concat(errors).mean()
    )


def test_draws_have_the_exact_moments(panel):
    fit = br.fit("y ~ x + (1 | firm) + ar1(year, firm)", panel)
    drawn = br.to_datatree(fit, draws=1500)["posterior"]
    exact = {"sd(firm)": fit.groups, "rho": fit.rho, "sigma": fit.sigma}
    exact |= {"effects(firm)": fit.group_effects(), "coefficients": fit.marginals}
    assert len(np.unique(drawn["rho"])) > 5000
    for name, distribution in exact.items():
        values = drawn[name].to_numpy().reshape(6000, -1)
        for p in 0.1, 0.5, 0.9:
            below = np.mean(values < distribution.quantile(p), axis=0)
            np.testing.assert_allclose(below, p, atol=4 * np.sqrt(p * (1 - p) / 6000))


@pytest.mark.parametrize("terms", ["(z | firm) + (1 | kind)", "(x || firm)"])
def test_predictions_from_fewer_points_are_as_good_as_they_say(panel, monkeypatch, terms):
    monkeypatch.setattr(mixed, "_ONE_ROW", 10**9)  # as if there were very many rows
    light = (fit := br.fit(f"y ~ x + {terms}", panel)).predict(panel[:3])
    monkeypatch.setattr(mixed.Mixed, "light", lambda self, rows: self)
    monkeypatch.setattr(general, "_MOST_POINTS", 2**17)
    exact = br.fit(fit.formula, panel).predict(panel[:3]).summary()
    gaps = (light.summary() - exact).div(exact["sd"], axis=0).abs()
    assert 0 < gaps.max().max() < light.accuracy.error


def test_ar1_is_not_weighed_against_a_lag_of_the_response(panel):
    rivals = ["y ~ ar1(year, firm)", "y ~ lag(y, 1, year, firm)"]
    with pytest.raises(br.BayesregError, match="Use compare"):
        br.average(rivals, panel)
    assert len(br.compare(rivals, panel).table) == 2
    assert br.average([rivals[1], f"{rivals[1]} + ar1(year, firm)"], panel).n_models == 2
