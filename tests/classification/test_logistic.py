import itertools

import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from scipy.special import expit, log_expit, logsumexp, softmax

import bayesreg as br
from bayesreg._classification.logit_normal import log_class_probabilities


def allowed(result, kind):
    """Return how far two sampled answers may differ, by the error that one of them states."""
    return 3 * np.sqrt(2) * result.accuracy[kind].error


def assert_same_probabilities(fit, new, expected):
    """Allow the stated error of each side. No probability here has an sd above a quarter."""
    room = np.sqrt(2) * fit.to_dict()["accuracy"]["probabilities"]["error"] / 4
    np.testing.assert_allclose(fit.predict(new), expected, atol=room)


@pytest.mark.parametrize("sd", [1e-6, 0.7, 0.71, 1.4, 2.8, 2.81, 9, 200])
def test_quadrature_is_accurate_even_in_the_far_tail(sd):
    for mean in [-0.3, -4, -30, -500]:
        # The integrand peaks between the normal's mean and the logistic function's bend.
        peak = min(sd, -mean / sd)
        bend = [-mean / sd + step / sd for step in (-40, -4, 0, 4, 40)]
        cuts = sorted([*(peak + np.arange(-12.0, 13, 3)), *(b for b in bend if abs(b - peak) < 12)])
        shift = peak**2 / 2 - min(mean + sd * peak, 0)

        def integrand(z, mean=mean, shift=shift):
            return mpmath.exp(shift - z * z / 2) / (1 + mpmath.exp(-mean - sd * z))

        exact = float(mpmath.log(mpmath.quad(integrand, cuts))) - shift - np.log(2 * np.pi) / 2
        found = log_class_probabilities(np.array([mean, -mean]), np.array([sd, sd]))
        assert found[0, 1] == pytest.approx(exact, abs=1e-10)
        assert found[1, 0] == found[0, 1]
        assert np.exp(found).sum(axis=1) == pytest.approx(1, abs=1e-15)


def test_maximum_likelihood_matches_statsmodels_with_an_offset_and_frequencies(pima):
    data = pima.assign(f=np.arange(200) % 3 + 1, o=pima["ped"] - 0.5)
    fit = br.classify("type ~ glu + bmi", data, method="logistic-ml", frequencies="f", offset="o")
    other = sm.GLM(
        data["type"] == "Yes",
        sm.add_constant(data[["glu", "bmi"]]),
        sm.families.Binomial(),
        offset=data["o"],
        freq_weights=data["f"],
    ).fit(tol=1e-13)
    expected = np.column_stack([other.params, other.bse, other.conf_int()])
    np.testing.assert_allclose(fit.summary(), expected, rtol=1e-7)
    np.testing.assert_allclose(fit.predict(data)["Yes"], other.fittedvalues, rtol=1e-9)
    assert fit._inner.max_log_likelihood == pytest.approx(other.llf, abs=1e-8)
    assert (fit._inner.n_parameters, fit.log_evidence) == (3, None)


@pytest.fixture(scope="module")
def standardised(pima):
    """The columns of type ~ glu + ped as the prior has them, and the classes as ±1."""
    x = pima[["glu", "ped"]]
    return np.c_[np.ones(200), (x - x.mean()) / x.std()], np.where(pima["type"] == "Yes", 1, -1)


def test_the_mode_matches_a_plain_optimiser(pima, standardised):
    (z, y), sds = standardised, pima[["glu", "ped"]].std()

    def minus_log_joint(theta):
        return -log_expit(y * (z @ theta)).sum() - stats.norm.logpdf(theta, 0, 2.5).sum()

    found = optimize.minimize(minus_log_joint, np.zeros(3), jac="3-point", tol=1e-9)
    p = expit(z @ found.x)
    cov = np.linalg.inv((z.T * p * (1 - p)) @ z + np.eye(3) / 2.5**2)
    fit = br.classify("type ~ glu + ped", pima, method="logistic-map")
    np.testing.assert_allclose(fit.coefficients.iloc[1:] * sds, found.x[1:], rtol=1e-6)
    np.testing.assert_allclose(fit.summary()["sd"].iloc[1:] * sds, np.diag(cov)[1:] ** 0.5, 1e-6)
    assert fit.log_evidence == pytest.approx(np.linalg.slogdet(2 * np.pi * cov)[1] / 2 - found.fun)
    np.testing.assert_allclose(fit.predict()["Yes"], p, rtol=1e-6)


def test_the_posterior_and_leave_one_out_match_a_grid_within_the_stated_errors(pima, standardised):
    (z, y), sds = standardised, pima[["glu", "ped"]].std()
    axis = np.linspace(-1.4, 1.4, 29)  # seven sds each way, in steps of half an sd
    theta = np.array(list(itertools.product(axis, repeat=3))) + np.array([-0.9, 1.25, 0.5])
    each = log_expit(y * (theta @ z.T))
    log_joint = each.sum(axis=1) + stats.norm.logpdf(theta, 0, 2.5).sum(axis=1)
    weights = softmax(log_joint)
    mean = weights @ theta
    sd = np.sqrt(weights @ (theta - mean) ** 2)

    fit = br.classify("type ~ glu + ped", pima)
    errors = {kind: 3 * way.error for kind, way in fit.accuracy.items()}
    assert max(errors["moments"], errors["log_evidence"]) < 0.05
    found = fit.summary().iloc[1:].mul(sds, axis=0)
    assert np.abs((found["mean"] - mean[1:]) / sd[1:]).max() < errors["moments"]
    assert np.abs(found["sd"] / sd[1:] - 1).max() < errors["moments"]
    evidence = logsumexp(log_joint) + 3 * np.log(0.1)
    assert fit.log_evidence == pytest.approx(evidence, abs=errors["log_evidence"])
    np.testing.assert_allclose(fit.predict()["Yes"], weights @ expit(theta @ z.T), atol=1e-3)
    np.testing.assert_allclose(np.log(fit.ratios()["ratio"]) * sds, mean[1:], atol=0.1 * sd.max())

    left_out, loo = 1 / (weights @ np.exp(-each)), br.leave_one_out(fit)
    assert loo.elpd == pytest.approx(np.log(left_out).sum(), abs=3 * loo.accuracy.error)
    assert loo.mse == pytest.approx(np.mean((1 - left_out) ** 2), abs=2e-4)
    criteria = br.assess(fit, folds=None, bootstrap=None).criteria
    assert criteria["elpd_loo"] == loo.elpd
    assert criteria["loo_error"] == pytest.approx(np.mean(left_out < 0.5))


def test_the_prior_is_the_users_to_change(pima):
    def slopes(prior, **options):
        return br.classify("type ~ glu + ped", pima, prior=prior, **options).coefficients

    vague = slopes("normal(sd=1e5)", method="logistic-map")
    np.testing.assert_allclose(vague, slopes(None, method="logistic-ml"), 1e-8)
    pinned = slopes("normal(sd={'ped': 1e-7}, mean={'ped': 3}, standardise=False)")
    assert pinned["ped"] == pytest.approx(3)
    centred = slopes("normal(intercept_sd=1e-7)") @ [1, pima["glu"].mean(), pima["ped"].mean()]
    assert centred == pytest.approx(0, abs=1e-9)


def test_without_an_intercept_zero_has_even_odds(pima):
    fit = br.classify("type ~ 0 + glu + ped", pima)
    assert fit.predict({"glu": 0, "ped": 0}).iloc[0].tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([1, 2, 3, 4, 5, 6], [0, 0, 0, 1, 1, 1], "perfect separation: x predicts"),
        ([1, 2, 3, 3, 5, 6], [0, 0, 0, 1, 1, 1], "quasi-complete separation: x .* 4 of the 6"),
        ([*"aabbcc"], [0, 1, 0, 1, 1, 1], "quasi-complete separation: x .* 2 of the 6"),
    ],
)
def test_separation_stops_maximum_likelihood_but_not_bayes(x, y, message):
    data = pd.DataFrame({"x": x, "y": y})
    with pytest.raises(br.BayesregError, match=f"{message}.*Bayesian fit, method logistic"):
        br.classify("y ~ x", data, method="logistic-ml")
    for method in ["logistic", "logistic-average"]:
        with pytest.warns(br.BayesregWarning, match=message):
            fit = br.classify("y ~ x", data, method=method)
        assert np.isfinite(fit.summary()).all(axis=None)
        assert 0.5 < fit.predict()[1].iloc[-1] < 0.99
        assert np.isnan(fit._inner.max_log_likelihood)


def test_separation_by_a_combination_is_named(pima):
    data = pima.assign(y=pima["glu"] > 4 * pima["bmi"] + 0.01)
    with pytest.raises(br.BayesregError, match="a combination of glu and bmi"):
        br.classify("y ~ glu + bmi", data, method="logistic-ml")


def test_quasi_separation_is_found_among_more_rows_than_one_programme_holds(pima):
    data = pima.loc[pima.index.repeat(20)].reset_index(drop=True)
    rare = data.index.isin([21, 22, 23])
    with pytest.raises(
        br.BayesregError, match=r"quasi-complete separation: rare .* 3 of the 4,000"
    ):
        br.classify("type ~ .", data.assign(rare=rare), method="logistic-ml")


def test_values_that_overflow_are_refused(pima):
    with pytest.raises(br.BayesregError, match="too large to give probabilities"):
        br.classify("type ~ glu", pima).predict({"glu": 1e300})
    with pytest.raises(br.BayesregError, match="glu is too large"):
        br.classify("type ~ glu", pima.assign(glu=pima["glu"] * 1e200))


def test_one_narrow_overlap_and_extreme_probabilities_are_not_separation():
    data = pd.DataFrame({"x": [-900, -2, -1, 1e-3, 0, 1, 2, 900], "y": [0, 0, 0, 0, 1, 1, 1, 1]})
    fit = br.classify("y ~ x", data, method="logistic-ml")
    residuals = data["y"] - fit.predict()[1]
    np.testing.assert_allclose([residuals.sum(), residuals @ data["x"]], 0, atol=1e-9)


@given(st.lists(st.tuples(st.integers(-3, 3), st.booleans()), min_size=3, max_size=9))
def test_separation_on_a_line_is_found_exactly_when_the_ranges_do_not_overlap(points):
    data = pd.DataFrame([*points, (0, True), (1, False)], columns=["x", "y"])
    ranges = data.groupby("y")["x"].agg(["min", "max"])
    if (ranges["max"].to_numpy() <= ranges["min"].to_numpy()[::-1]).any():
        with pytest.raises(br.BayesregError, match="separation"):
            br.classify("y ~ x", data, method="logistic-ml")
    else:
        assert br.classify("y ~ x", data, method="logistic-ml").summary()["sd"].max() < 50


def test_aliased_terms_are_named_and_only_the_prior_fits_them(pima):
    data = pima.assign(both=pima["glu"] + pima["bmi"], same=7.1)
    for method in ["logistic-ml", "logistic-average"]:
        with pytest.raises(br.BayesregError, match="both is a linear function of glu and bmi"):
            br.classify("type ~ glu + bmi + both", data, method=method)
    assert br.classify("type ~ glu + bmi + both", data)._inner.n_parameters == 3
    with pytest.warns(br.BayesregWarning, match="Constant in these rows: same"):
        fit = br.classify("type ~ glu + same", data)
    assert_same_probabilities(fit, data, br.classify("type ~ glu", data).predict())


def test_an_average_equals_its_models_fitted_one_by_one(pima, pima_test):
    terms = ["bs(age, df=3)", "bmi", "ped", "skin"]
    average = br.classify(f"type ~ {'+'.join(terms)}", pima, method="logistic-average")
    models = np.array(list(itertools.product([False, True], repeat=4)))
    formulas = ["type ~ " + " + ".join(["1", *np.array(terms)[model]]) for model in models]
    fits = [br.classify(formula, pima) for formula in formulas]
    log_prior = -np.log([5 * [1, 4, 6, 4, 1][size] for size in models.sum(axis=1)])
    evidence = np.array([fit.log_evidence for fit in fits])
    bic = np.array(
        [f._inner.n_parameters * np.log(200) - 2 * f._inner.max_log_likelihood for f in fits]
    )
    weights = softmax(log_prior + evidence)

    total = logsumexp(log_prior + evidence)
    assert average.log_evidence == pytest.approx(total, abs=allowed(average, "log_evidence"))
    expected = [np.full(4, 0.5), weights @ models, softmax(log_prior - bic / 2) @ models]
    np.testing.assert_allclose(average.inclusion.T[::2], expected[::2], rtol=1e-6)
    chances = allowed(average, "probabilities")
    assert chances < 0.01
    np.testing.assert_allclose(average.inclusion["posterior"], expected[1], atol=chances)
    order = np.argsort(-weights)
    np.testing.assert_allclose(np.sort(average.top_models["bic"]), np.sort(bic), rtol=1e-8)
    assert average.top_models["terms"][0] == tuple(np.array(terms)[models[order[0]]])
    new = pima_test.query("age < 60")
    mixed = sum(w * fit.predict(new) for w, fit in zip(weights, fits, strict=True))
    assert_same_probabilities(average, new, mixed)
    ped = weights @ [fit.coefficients.get("ped", 0) for fit in fits]
    room = allowed(average, "moments") * average.summary().at["ped", "sd"]
    assert average.coefficients["ped"] == pytest.approx(ped, abs=room)

    listed = br.classify(formulas[1:3], pima, method="logistic-average", model_prior="uniform")
    np.testing.assert_allclose(
        listed.top_models["probability"],
        np.sort(softmax(evidence[1:3]))[::-1],
        atol=allowed(listed, "probabilities"),
    )


def test_an_average_keeps_to_its_constraints(pima):
    def models(**rules):
        average = br.classify("type ~ glu * bmi + age", pima, method="logistic-average", **rules)
        return {frozenset(terms) for terms in average.top_models["terms"]}

    assert (len(models()), len(models(heredity=False))) == (10, 16)
    expected = [{"age"}, {"age", "glu"}, {"age", "bmi"}]
    assert models(always="age", max_size=2) == set(map(frozenset, expected))
    factors = pima.assign(a=pima["age"].gt(30).map(str), b=pima["bmi"].gt(30).map(str))
    factors = factors.replace({"True": "high", "False": "low"})
    with pytest.raises(br.BayesregError, match=r"Write C\(a, Sum\) and C\(b, Sum\)"):
        br.classify("type ~ a * b", factors, method="logistic-average", heredity=False)
    with pytest.raises(br.BayesregError, match="limited to 65,536"):
        br.classify("type ~ (.)**2", pima, method="logistic-average", search="enumerate")


def test_an_average_answers_as_a_regression_does(pima, pima_test, tmp_path):
    average = br.classify("type ~ glu + bmi + bp + ped", pima, method="logistic-average")
    inside = average.inclusion.query("posterior > 0.5").index
    br.save(average, tmp_path / "small.npz", rows=False)
    for result in average, br.load(tmp_path / "small.npz"):
        pairs = (result.best_model, average.top_models["terms"][0]), (result.median_model, inside)
        for model, terms in pairs:
            alone = br.classify(f"type ~ {' + '.join(terms)}", pima)
            assert (model.method, model.log_evidence) == (
                "logistic",
                pytest.approx(alone.log_evidence, abs=allowed(model, "log_evidence")),
            )
            assert_same_probabilities(model, pima_test, alone.predict(pima_test))
            assert "Bayesian logistic regression" in repr(model)
    assert average.contrast("2 * bmi").sd == pytest.approx(2 * average.summary().at["bmi", "sd"])
    wider = br.classify(average.formula, pima, method="logistic-average", prior="normal(sd=9)")
    varied = br.sensitivity(average, priors=["normal(sd=9)"]).inclusion
    np.testing.assert_allclose(varied.iloc[:, 1], wider.inclusion["posterior"])


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
def test_probabilities_under_separation_are_those_of_weighted_prior_draws():
    fit = br.classify("type ~ .", br.dataset("pima_train").head(25))
    found = fit.predict(br.dataset("pima_test").iloc[[54, 189, 72, 69, 179]])["Yes"]
    # From 12 million draws of the prior, weighted by their likelihoods.
    np.testing.assert_allclose(found, [0.365, 0.543, 0.298, 0.413, 0.434], atol=0.007)
