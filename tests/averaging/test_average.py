import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import bayesreg as br
from bayesreg._averaging.posterior import mixing
from bayesreg._averaging.weights import refitting, sums

PRIORS = [
    "g",
    "zellner-siow",
    "hyper-g",
    "robust",
    "empirical-bayes",
    "nig(2, 3, 1.5, 0.2)",
    "normal(1, 2)",
]
pytestmark = pytest.mark.filterwarnings("ignore:Prior-data conflict")


@settings(max_examples=14)
@given(st.sampled_from(PRIORS), st.integers(0, 1000))
def test_an_average_is_the_mixture_of_separate_fits(simulate, prior, seed):
    data, terms, p = simulate(18, 3, seed), ["x0", "x1", "x2"], np.array([0.2, 0.5, 0.7])
    data = data.assign(w=np.linspace(1, 3, 18))
    average = br.average(
        "y ~ .", data, prior=prior, model_prior=br.priors.Bernoulli(p), weights="w"
    )
    masks = np.array(list(itertools.product([False, True], repeat=3)))
    formulas = ["y ~ " + " + ".join(["1", *itertools.compress(terms, mask)]) for mask in masks]
    fits = [br.fit(formula, data, prior=prior, weights="w") for formula in formulas]
    log_prior = np.log(np.where(masks, p, 1 - p)).sum(axis=1)
    scores = log_prior + [fit.log_evidence for fit in fits]
    bics = np.array([smf.wls(f, data, weights=data.w).fit().bic + np.log(18) for f in formulas])
    exact, bic = special.softmax(scores), special.softmax(log_prior - bics / 2)

    assert average.log_evidence == pytest.approx(special.logsumexp(scores))
    assert average.total_variation == pytest.approx(np.abs(exact - bic).sum() / 2)
    table = average.inclusion
    np.testing.assert_allclose(
        table[["prior", "posterior", "bic_weight"]].T, [p, exact @ masks, bic @ masks]
    )
    np.testing.assert_allclose(average.sizes["posterior"], np.bincount(masks.sum(axis=1), exact))
    np.testing.assert_allclose(average.top_models["bic"], bics[np.argsort(-exact, kind="stable")])
    assert average.probability_of_any(["x1", "x2"]) == pytest.approx(
        exact @ masks[:, 1:].any(axis=1)
    )
    for weighting, weights in [("exact", exact), ("bic", bic)]:
        parts, mixed = (
            [fit.predict(data[:2]) for fit in fits],
            average.predict(data[:2], weighting=weighting),
        )
        mean = weights @ [part.mean for part in parts]
        np.testing.assert_allclose(mixed.mean, mean)
        np.testing.assert_allclose(
            mixed.sd**2, weights @ [q.sd**2 + (q.mean - mean) ** 2 for q in parts]
        )
        np.testing.assert_allclose(
            weights @ [part.cdf(mixed.quantile(0.1)) for part in parts], 0.1, atol=1e-5
        )
    has = masks[:, 2]
    slopes = [fit.contrast("x2") for fit in itertools.compress(fits, has)]
    given_in, share = average.summary(conditional=True).loc["x2"], exact[has] / exact[has].sum()
    assert given_in["mean"] == pytest.approx(share @ [slope.mean[0] for slope in slopes])
    assert average.signs.at["x2", "positive"] == pytest.approx(
        exact[has] @ [1 - s.cdf(0)[0] for s in slopes]
    )
    np.testing.assert_allclose(average.signs.sum(axis=1), 1)


def test_quantiles_respect_the_point_mass(attitude):
    average = br.average("rating ~ .", attitude)
    raises, signs = average.contrast("raises"), average.signs.loc["raises"]
    inside = [signs.negative + 1e-4, 1 - signs.positive - 1e-4]
    assert raises.quantile(inside).tolist() == [[0], [0]]
    levels = np.array([signs.negative / 2, 1 - signs.positive / 2])
    np.testing.assert_allclose(raises.cdf(raises.quantile(levels))[:, 0], levels, atol=1e-5)
    draws = average.posterior.sample(20_000)
    assert stats.binomtest(int((draws.raises == 0).sum()), 20_000, signs.zero).pvalue > 1e-3
    assert stats.kstest(draws.Intercept[:3000], average.contrast("Intercept").cdf).pvalue > 1e-3


@pytest.mark.parametrize(("prior", "noise"), [("hyper-g", 30), ("zellner-siow", 1)])
def test_pooled_intervals_are_within_their_stated_error(simulate, monkeypatch, prior, noise):
    data = simulate(20, 10, noise=noise)
    monkeypatch.setattr(mixing, "_COMPONENTS", 0)  # the fewest nodes that any average gets
    pooled = br.average("y ~ .", data, prior=prior)
    found, stated = pooled.summary(), pooled.accuracy["intervals"]
    monkeypatch.setattr(mixing, "_LEADING", 1024)
    monkeypatch.setattr("bayesreg._core.mixture.MERGE_ABOVE", 10**9)
    full = br.average("y ~ .", data, prior=prior).summary()
    gaps = (found - full).abs().div(full["sd"], axis=0).max()
    assert stated.kind == "approximate"
    assert max(gaps["mean"], gaps["sd"]) < 1e-10
    assert 0 < max(gaps["lower"], gaps["upper"]) < stated.error


def test_beyond_the_retained_models_moments_stay_exact_and_the_rest_says_it_is_sampled(
    simulate, monkeypatch
):
    data = simulate(30, 8, noise=3)
    whole = br.average("y ~ .", data, prior="nig(2, 9, 0.3)")
    monkeypatch.setattr(refitting, "KEEP_ALL", 32)
    monkeypatch.setattr(sums, "KEEP_ALL", 32)
    monkeypatch.setattr(mixing, "_LEADING", 8)
    part = br.average("y ~ .", data, prior="nig(2, 9, 0.3)")
    for conditional in False, True:
        pair = [result.summary(conditional=conditional)[["mean", "sd"]] for result in (part, whole)]
        pd.testing.assert_frame_equal(*pair, rtol=1e-9)
    np.testing.assert_allclose(part.predict().sd, whole.predict().sd)
    stated = part.accuracy["intervals"]
    assert (stated.kind, part.accuracy["moments"].kind) == ("sampled", "exact")
    assert np.abs(whole.predict().cdf(part.predict().quantile(0.5)) - 0.5).max() < 3 * stated.error
    assert abs(part.total_variation - whole.total_variation) < 3 * stated.error


def test_a_forced_term_leaves_the_others_their_prior(simulate):
    average = br.average("y ~ .", simulate(p=5), model_prior="bernoulli(0.3)", always="x2")
    np.testing.assert_allclose(average.inclusion["prior"], [0.3, 0.3, 1, 0.3, 0.3])
    assert (average.n_models, average.inclusion.at["x2", "posterior"]) == (16, 1)


def test_a_maximum_size(simulate):
    average = br.average("y ~ .", simulate(p=6), max_size=2)
    assert average.n_models == len(average.top_models) == 22
    assert average.top_models[
        ["prior", "probability", "bic_weight"]
    ].sum().tolist() == pytest.approx([1] * 3)


def test_heredity(warpbreaks):
    average = br.average("breaks ~ wool * tension", warpbreaks, model_prior="uniform")
    assert average.n_models == 5
    np.testing.assert_allclose(average.inclusion["prior"], [0.6, 0.6, 0.2])
    assert br.average("breaks ~ wool * tension", warpbreaks, heredity=False).n_models == 8
    assert br.average("breaks ~ wool * tension", warpbreaks, always="tension:wool").n_models == 1


def test_a_factor_is_one_term_whatever_its_reference_level(simulate):
    data = simulate(24, 1).assign(f=list("abcd") * 6)
    first, second = (
        br.average("y ~ .", table).inclusion for table in (data, data.replace("a", "z"))
    )
    assert list(first.index) == ["x0", "f"]
    pd.testing.assert_frame_equal(first, second)


def test_saturated_models_are_excluded_and_counted(simulate):
    average = br.average("y ~ .", simulate(8, 10))
    assert (average.n_models, average.n_saturated) == (848, 176)
    assert np.isfinite(average.summary()).all().all()
    assert np.isfinite(average.predict().interval()).all()


def test_scores_far_apart_stay_finite(simulate):
    average = br.average("y ~ .", simulate(50_000, 3, noise=0.1))
    assert np.ptp(average.top_models["log_evidence"]) > 10_000
    assert np.isfinite(average.inclusion).all().all()
    assert average.inclusion["log_bayes_factor"].max() > 10_000
    assert average.top_models["probability"].sum() == pytest.approx(1, abs=1e-10)
    assert np.isfinite(average.summary()).all().all()


def test_a_list_of_formulas_that_overlap(simulate):
    data = simulate(30, 2)
    data.loc[3, "x1"] = np.nan
    formulas = ["y ~ x0", "y ~ poly(x0, 2)", "y ~ poly(x0, 3) + x1"]
    average = br.average(formulas, data, model_prior="uniform")
    fits = [br.fit(formula, data.dropna()) for formula in formulas]
    weights = special.softmax([fit.log_evidence for fit in fits])
    np.testing.assert_allclose(
        average.top_models.set_index("formula").loc[formulas, "probability"], weights
    )
    np.testing.assert_allclose(
        average.predict(data[:3]).mean, weights @ [f.predict(data[:3]).mean for f in fits]
    )
    assert (average.n, average.n_dropped) == (29, 1)


def test_updating_an_average(simulate):
    data = simulate(40)
    first, whole = br.average("y ~ .", data[:10], max_size=2), br.average("y ~ .", data, max_size=2)
    pd.testing.assert_frame_equal(first.update(data[10:]).inclusion, whole.inclusion)


@pytest.mark.filterwarnings("ignore:The columns are so nearly collinear")
@pytest.mark.filterwarnings("ignore:Nearly aliased")
def test_ill_conditioned_predictions_keep_their_sd(simulate):
    data = simulate(40, 2).assign(x0=lambda d: d.x1 + 1e-8 * d.x0)
    with pytest.warns(br.BayesregWarning, match="Rounding may move"):
        average = br.average("y ~ x0 + x1", data, always="x0", prior="g")
    parts = [average.model(terms).predict_mean() for terms in average.top_models["terms"]]
    weights, mixed = average.top_models["probability"].to_numpy(), average.predict_mean()
    np.testing.assert_allclose(
        mixed.sd**2, weights @ [q.sd**2 + (q.mean - mixed.mean) ** 2 for q in parts], rtol=1e-5
    )


@pytest.fixture(scope="module")
def crime_average(crime):
    return br.average("y ~ .", crime, prior="g", model_prior="uniform")


def test_collinear_terms_split_their_evidence(crime_average):
    assert crime_average.inclusion.loc[["Po1", "Po2"], "posterior"].max() < 0.67
    assert crime_average.probability_of_any(["Po1", "Po2"]) > 0.999
    terms = ("M", "Ed", "Po1", "NW", "U2", "Ineq", "Prob")
    assert tuple(crime_average.median_model.inclusion.index) == terms
    assert tuple(crime_average.best_model.inclusion.index) == terms


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"prior": "flat"}, "no evidence"),
        ({"always": "lerning"}, "Did you mean 'learning'"),
        ({"always": ["raises", "learning"], "max_size": 1}, "max_size is 1"),
        ({"max_size": -1}, "whole number"),
        ({"search": "fast"}, "Unknown search"),
        ({"model_prior": "bernoulli([0.1, 0.2])"}, "needs one, or 6"),
        ({"level": 95}, "between 0 and 1"),
    ],
)
def test_bad_options_name_the_cause(attitude, options, cause):
    with pytest.raises(br.BayesregError, match=cause):
        br.average("rating ~ .", attitude, **options)


def test_too_many_models_are_refused_before_any_work(simulate):
    with pytest.raises(br.BayesregError, match="limited to 2\\^48"):
        br.average("y ~ .", simulate(80, 60), search="enumerate")
    with pytest.raises(br.BayesregError, match="each would be refitted"):
        br.average("y ~ .", simulate(80, 30), prior="nig(2, 2, 2)", search="enumerate")
