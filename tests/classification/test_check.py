from dataclasses import replace

import arviz as az
import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import expit, log_expit

import bayesreg as br
from bayesreg._core.facade import inner
from bayesreg._validation.check import _within_reach
from bayesreg._validation.checks.decisions import rows_to_classify
from bayesreg._validation.pymc.sampler import sampler_for
from bayesreg._validation.twins import twin_for

LOSS = {"Yes": {"No": 5}, "No": {"Yes": 1}}


def largest_gaps(check):
    return check.tables()["summary"].frame["largest_gap"]


def at_its_mode(fit):
    """Return a classifier as release 0.2.0 saved it, with no correction to Laplace's method."""
    own = inner(fit).analysis
    models = own.model.of(own.design, own.prior, at_mode=True)
    return br.Classifier(replace(inner(fit), fitted=own.of(models)))


def test_a_classifier_of_25_women_agrees(pima, pima_test):
    assert (
        br.check(br.classify("type ~ glu + bmi", pima.head(25)), new=pima_test).verdict == "agree"
    )


def test_laplace_is_good_enough_for_200_women_but_is_not_exact(pima):
    fit = at_its_mode(br.classify("type ~ .", pima))
    check = br.check(fit, draws=2000)
    assert check.verdict == "approximate"
    assert check.comparisons["z"].abs().max() > 3 * check.threshold
    assert any("changes no decision in the 200 fitted rows" in line for line in check.findings())
    assert any("rows compared are" in line for line in check.findings())
    assert br.check(fit, draws=500, tolerance={"mean": 0.05}).verdict == "disagree"


@pytest.mark.filterwarnings("ignore:There is perfect separation")
def test_it_is_not_good_enough_for_25_and_that_changes_decisions(pima, pima_test):
    fit = at_its_mode(br.classify("type ~ .", pima.head(25)))
    check = br.check(fit, draws=1000, new=pima_test, loss=LOSS)
    assert check.verdict == "disagree"
    x = np.column_stack([np.ones(332), pima_test.drop(columns="type")])
    sampled = expit(check.trace["posterior"]["coefficients"].to_numpy() @ x.T).mean(axis=(0, 1))
    ours = fit.predict(pima_test)["Yes"]
    assert largest_gaps(check)["probability"] == pytest.approx(np.abs(ours - sampled).max())
    changed = np.sum((ours > 1 / 6) != (sampled > 1 / 6))
    assert any(f"changes the decision in {changed} " in line for line in check.findings())


def test_an_average_is_checked_by_importance_sampling_which_finds_the_true_evidence(pima):
    data = pima.assign(f=np.arange(200) % 2 + 1, o=pima["ped"] - 0.5)
    fit = br.classify(
        "type ~ glu + bp", data, method="logistic-average", frequencies="f", offset="o"
    )
    check = br.check(fit, draws=1500)
    assert check.verdict == "agree"
    assert {"including bp", "averaged coefficients[glu]"} <= set(check.comparisons["quantity"])
    stated = fit.accuracy["log_evidence"].error  # which is all that blunts the comparison
    assert check.detectable["inclusion probability"] < 10 * stated < 1e-3
    by_bic = check.comparisons.query("statistic == 'BIC weight'")
    assert by_bic["detectable"][~by_bic["quantity"].str.contains("total variation")].max() < 1e-4
    evidences = check.comparisons.query("statistic == 'log evidence'")
    np.testing.assert_allclose(evidences["claimed"][1:3], fit.top_models["log_evidence"][:2])

    # The model with no terms has one coefficient, so quadrature gives its evidence.
    signs, twin = np.where(data["type"] == "Yes", 1, -1), twin_for(inner(fit).analysis.model)
    logs = twin.propose(np.eye(1, 3, dtype=bool), np.zeros(2000, int), np.random.default_rng(0))[1]

    def joint(a):
        log_likelihood = data["f"] @ log_expit(signs * (a + data["o"]))
        return np.exp(log_likelihood - logs.max()) * stats.norm.pdf(a, 0, 2.5)

    ratios = np.exp(logs - logs.max()) / integrate.quad(joint, -3, 2)[0]
    assert abs(ratios.mean() - 1) < 4 * stats.sem(ratios) < 0.05


def test_the_twin_of_an_average_has_its_model_prior_and_likelihood(pima):
    fit = br.classify(
        "type ~ glu + bp", pima, method="logistic-average", model_prior="bernoulli(0.2)"
    )
    graphs, theta = sampler_for(br.to_pymc(fit)).graphs, np.array([-1, 0.5])
    odds = -1 + 0.5 * (pima["glu"] - pima["glu"].mean()) / pima["glu"].std()
    expected = stats.bernoulli.logpmf(pima["type"] == "Yes", expit(odds)).sum()
    expected += np.log(0.2 * 0.8) + stats.norm.logpdf(theta, 0, 2.5).sum()
    # The twin's first two free variables are a linear map of the coefficients on that scale.
    points = {"model": np.ones(3, int), "theta": np.eye(3, k=-1)}
    drawn = graphs.simulate("coefficients", np.arange(2), points, predictive=False, seed=0)
    origin, *moved = drawn @ [[1, 0], [pima["glu"].mean(), pima["glu"].std()]]
    free = np.linalg.solve(slopes := (moved - origin).T, theta - origin)
    # The excluded coefficient must integrate out, whatever density it is given.
    grid = np.linspace(-8, 8, 81)
    joint = graphs.log_joint({"model": np.ones(81, int), "theta": [np.r_[free, t] for t in grid]})
    total = integrate.trapezoid(np.exp(joint), grid) / abs(np.linalg.det(slopes))
    assert np.log(total) == pytest.approx(expected)


def test_the_conjugate_fit_agrees_with_pymc_and_a_wrong_one_does_not(three):
    fit = br.classify("y ~ .", three, method="qda-bayes", prior="niw(kappa=1, df=5.5)")
    check = br.check(fit, draws=1000)
    assert check.verdict == "agree"
    made = check.comparisons.query("outcome == 'pass'")
    assert {"mean", "sd", "quantile", "probability", "log evidence"} == set(made["statistic"])
    arrays = inner(fit).arrays
    too_wide = br.Classifier(replace(inner(fit), arrays={**arrays, "roots": 1.1 * arrays["roots"]}))
    assert br.check(too_wide, draws=500).verdict == "disagree"


@pytest.mark.parametrize("method", ["logistic", "logistic-average", "qda-bayes"])
def test_draws_for_arviz_follow_the_summary_and_the_predictions(pima, method):
    fit = br.classify("type ~ glu + bmi + bp", pima, method=method)
    tree = br.to_datatree(fit, draws=2000)
    name = "means" if method == "qda-bayes" else "coefficients"
    drawn, summary = tree["posterior"][name].to_numpy().reshape(8000, -1), fit.summary()
    assert np.abs((drawn.mean(axis=0) - summary["mean"]) / summary["sd"]).max() < 0.05
    np.testing.assert_allclose(drawn.std(axis=0), summary["sd"], rtol=0.1)
    replicated = tree["posterior_predictive"]["y"].mean(["chain", "draw"])
    assert np.abs(replicated - fit.predict()["Yes"]).mean() < 0.01
    if method != "logistic-average":
        by_aic = inner(fit).max_log_likelihood - inner(fit).n_parameters
        assert az.loo(tree).elpd == pytest.approx(by_aic, abs=3)


def test_many_rows_are_checked_on_a_stated_sample(pima):
    fit = br.classify("type ~ glu", pima.assign(f=60), method="qda-bayes", frequencies="f")
    smaller, (note,) = _within_reach(inner(fit), None, seed=0)
    assert smaller.design.summary.n == smaller.class_sizes.sum() == 10_000
    assert "10,000 of its 12,000" in note


@pytest.mark.parametrize("call", ["check", "to_pymc", "to_datatree"])
def test_a_method_without_a_posterior_points_to_one_with(pima, call):
    with pytest.raises(br.BayesregError, match="Bayesian counterpart, qda-bayes"):
        getattr(br, call)(br.classify("type ~ glu", pima, method="lda"))


def test_the_rows_of_a_file_are_counted_from_one(pima, data_dir):
    path = data_dir / "pima_train.csv"
    for fitted, new, first in [(path, None, 1), (pima, None, 0), (pima, path, 1), (path, pima, 0)]:
        assert (
            rows_to_classify(inner(br.classify("type ~ glu", fitted)).design, new).index[0] == first
        )
