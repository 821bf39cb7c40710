import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.special import softmax

import bayesreg as br
from bayesreg._assessment.candidate_weights import best_mixture

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
CLOSED = {"folds": None, "bootstrap": 0}
FORMULAS = ["rating ~ complaints", "rating ~ complaints + learning", "rating ~ ."]


@pytest.fixture(scope="module")
def three(attitude):
    return br.compare(FORMULAS, attitude, folds=5, bootstrap=10)


def test_each_row_is_that_candidates_assessment(three, attitude):
    alone = br.assess(FORMULAS[1], attitude, folds=5, bootstrap=10).criteria
    shared = alone.index.drop(["optimism", "cp", "mallows_cp"])
    assert_allclose(three.table.loc[FORMULAS[1], shared], alone[shared], rtol=1e-9)
    assert three.assessments[FORMULAS[1]].criteria["aic"] == pytest.approx(alone["aic"])


def test_cp_takes_its_noise_from_the_largest_model(three, attitude):
    fits = [br.least_squares(formula, attitude) for formula in FORMULAS]
    rss, d, noise = np.array([fit.rss for fit in fits]), np.array([2, 3, 7]), fits[2].sigma ** 2
    assert_allclose(three.table["cp"], rss / 30 + 2 * d * noise / 30)
    assert_allclose(three.table["mallows_cp"], rss / noise - 30 + 2 * d)


def test_weights_are_those_of_an_average(three, attitude):
    top = br.average(FORMULAS, attitude, model_prior="uniform").top_models.set_index("formula")
    assert_allclose(three.weights["posterior"], top.loc[FORMULAS, "probability"])
    assert_allclose(three.weights["bic_weight"], top.loc[FORMULAS, "bic_weight"])
    assert_allclose(three.weights["aic_weight"], softmax(-three.table["aic"] / 2))


def test_a_bayes_factor_is_posterior_odds_over_prior_odds(attitude):
    weights = br.compare(FORMULAS[:2], attitude, model_prior=[1, 9], **CLOSED).weights
    odds = weights.iloc[1] / weights.iloc[0].replace(0, 1)
    factor = np.exp(weights["log_bayes_factor"].diff().iloc[1])
    assert odds["prior"] == pytest.approx(9)
    assert factor == pytest.approx(odds["posterior"] / odds["prior"])
    small, large = (br.fit(formula, attitude) for formula in FORMULAS[:2])
    assert np.log(factor) == pytest.approx(large.log_bayes_factor(small))


def test_picks_and_why_they_differ(three):
    assert three.picks[["bic", "log_evidence"]].tolist() == [FORMULAS[0]] * 2
    assert three.picks[["aic", "elpd_loo"]].tolist() == [FORMULAS[1]] * 2
    text = " ".join(three.findings())
    assert "different questions" in text
    assert "do not clearly separate" in text
    record = json.loads(json.dumps(three.to_dict(), allow_nan=False))
    assert [candidate["name"] for candidate in record["candidates"]] == FORMULAS


def test_paired_errors_and_stacking_match_arviz(three):
    import arviz as az

    theirs = az.compare(three.to_arviz(), round_to="none").loc[FORMULAS]
    gaps = three.differences.xs("elpd_loo")
    assert_allclose(abs(gaps["difference"]), abs(theirs["elpd_diff"]), atol=1e-10)
    assert_allclose(gaps["se"], theirs["dse"], atol=1e-10)
    assert_allclose(three.weights["stacking_weight"], theirs["weight"], atol=5e-3)


@given(seed=st.integers(0, 999), size=st.integers(2, 6), spread=st.sampled_from([0.01, 1, 1e4]))
def test_no_candidate_could_improve_the_stack(seed, size, spread):
    logs = np.random.default_rng(seed).normal(size=(40, size)) * spread
    weights, densities = best_mixture(logs, np.ones(40)), softmax(logs, axis=1)
    assert weights.sum() == pytest.approx(1)
    assert np.mean(densities / (densities @ weights)[:, None], axis=0).max() < 1 + 1e-6


def test_scores_far_apart_give_weights_that_sum_to_one(simulate):
    found = br.compare(["y ~ c", "y ~ a + b"], simulate(2000, noise=0.01), **CLOSED)
    assert np.ptp(found.table["bic"]) > 10_000
    weights = found.weights.drop(columns=["prior", "log_bayes_factor"])
    assert_allclose(weights, [[0] * 4, [1] * 4], atol=2e-3)
    assert_allclose(weights.sum(), 1)


def test_different_missing_rows_are_scored_on_the_same_rows(simulate):
    frame, formulas, options = simulate(20), ["y ~ scale(a)", "y ~ b"], {"folds": 3, "bootstrap": 3}
    frame.loc[1, "a"], frame.loc[[4, 9], "b"] = np.nan, np.nan
    expected = br.compare(formulas, frame.dropna(), **options).table
    assert_frame_equal(br.compare(formulas, frame, **options).table, expected)
    found = br.compare([br.fit(formula, frame) for formula in formulas], **options)
    assert_frame_equal(found.table, expected)
    assert found.n == 17
    assert any("17 rows that they share" in line for line in found.findings())


def test_different_variables_are_refused(attitude):
    formulas = ["rating ~ complaints", "log(raises) ~ complaints"]
    with pytest.raises(br.BayesregError, match=r"rating and log\(raises\).*different scales"):
        br.compare([br.fit(formula, attitude) for formula in formulas])
    with pytest.raises(br.BayesregError, match="response"):
        br.compare(formulas, attitude)


def test_g_against_nig_has_no_bayes_factor_but_has_elpd(attitude):
    priors = {"g": "g", "nig": "nig(a=3, b=100, scale=0.5)"}
    fits = {name: br.fit(FORMULAS[0], attitude, prior=prior) for name, prior in priors.items()}
    found = br.compare(fits, **CLOSED)
    assert found.weights[["posterior", "log_bayes_factor"]].isna().all(axis=None)
    assert "arbitrary constant" in found.cautions()[0]
    assert "elpd_loo" in found.picks
    assert not {"log_evidence", "aic"} & set(found.picks.index)  # AIC ties, as priors do not enter


def test_mixed_kinds(simulate):
    frame = simulate(25)
    found = br.compare(
        [
            br.fit("y ~ a", frame, prior="flat"),
            br.average("y ~ a + b + c", frame),
            br.least_squares("y ~ a + b + c", frame, ridge=1.0),
            br.least_squares("y ~ a + b + c", frame, penalty=5.0),
        ],
        folds=3,
        bootstrap=0,
    )
    present = found.table[["aic", "loo_mse", "elpd_loo", "cv_error", "stacking_weight"]].notna()
    assert present.astype(int).to_numpy().T.tolist() == [
        [1, 0, 1, 1],
        [1, 1, 1, 0],
        [1, 1, 0, 0],
        [1, 1, 1, 1],
        [1, 1, 1, 1],
    ]
    assert found.weights["posterior"].isna().all()


def test_different_precision_weights_are_scored_alike(simulate):
    frame = simulate()
    fits = [br.fit("y ~ a", frame), br.fit("y ~ a", frame, weights="w")]
    found = br.compare(fits, **CLOSED)
    expected = [np.mean((frame["y"] - fit.predict().mean) ** 2) for fit in fits]
    assert_allclose(found.table["train_error"], expected)
    assert found.table["cp"].isna().all()
    assert "different precision weights" in found.cautions()[0]


def test_classifiers(data_dir):
    def fit(formula, method):
        return br.classify(formula, data_dir / "pima_train.csv", method=method)

    options = {"folds": 3, "bootstrap": 0}
    nested = br.compare([fit("type ~ bp", "logistic"), fit("type ~ glu", "logistic")], **options)
    assert set(nested.picks) == {"type ~ glu"}
    assert nested.weights["posterior"]["type ~ glu"] > 0.999
    for other in "logistic", "lda":
        mixed = br.compare([fit("type ~ glu", "lda"), fit("type ~ bp", other)], **options)
        assert "aic" not in mixed.picks
        assert "cv_deviance" in mixed.picks
        assert "generative" in mixed.cautions()[0]
    assert "aic" in br.compare([fit("type ~ glu", "lda"), fit("type ~ glu", "qda")], **CLOSED).picks


def test_refusals(simulate):
    frame = simulate()
    fit, gappy = br.fit("y ~ a", frame), frame.assign(b=[np.nan, *frame["b"][1:]])
    repeats = gappy.set_axis([0, 1] * 7)
    cases = {
        "different data": [fit, br.fit("y ~ a", simulate(seed=2))],
        "same frequencies": [fit, br.fit("y ~ a", frame, frequencies="f")],
        "labels repeat": [br.fit("y ~ a", repeats), br.fit("y ~ b", repeats)],
        "one is a classifier": [
            br.fit("z ~ a", coded := frame.assign(z=[0, 1] * 7)),
            br.classify("z ~ a", coded),
        ],
        "got str": [fit, "y ~ b"],
        "needs data": ["y ~ a", "y ~ b"],
        "got 0": [],
        "as a list": fit,
    }
    for message, candidates in cases.items():
        with pytest.raises(br.BayesregError, match=message):
            br.compare(candidates)
    for prior in [1], [1, -1], "beta-binomial", pd.Series({"y ~ a": 1}):
        with pytest.raises(br.BayesregError, match="positive weight for each"):
            br.compare(["y ~ a", "y ~ b"], frame, model_prior=prior)


def test_an_exact_fit_does_not_hand_aic_to_a_worse_model(simulate):
    frame = simulate().eval("y = 2 * a")
    found = br.compare([br.least_squares(f"y ~ {x}", frame) for x in "abc"], **CLOSED)
    assert set(found.picks) == {"y ~ a"}
    assert found.weights["aic_weight"].isna().all()
    assert 0 not in br.best_subsets("y ~ a + b", frame).picks.tolist()


def test_bic_weights_are_marked_approximate(attitude):
    found = br.compare(["rating ~ complaints", "rating ~ ."], attitude, folds=None, bootstrap=None)
    marks = found.tables()["weights"].accuracy
    assert (marks["bic_weight"].kind, marks["posterior"].kind) == ("approximate", "exact")


@pytest.mark.parametrize(("mean", "comparable"), [(0.1, False), (30, True)])
def test_a_density_is_set_against_probabilities_only_if_it_is_wide(mean, comparable):
    data = {"y": np.random.default_rng(0).poisson(mean, 60)}
    fits = [br.fit("y ~ 1", data, family=family) for family in ("gaussian", "poisson")]
    comparison = br.compare(fits, folds=None, bootstrap=0)
    assert ("elpd_loo" in comparison.picks) == ("aic" in comparison.picks) == comparable
    assert ("elpd_loo" in comparison.differences.index) == comparable
    assert comparison.weights["stacking_weight"].notna().all() == comparable


def test_a_candidates_warning_is_among_the_cautions(simulate):
    frame = simulate(40)
    frame["twin"] = frame["a"] + 1e-7 * frame["b"]
    with pytest.warns(br.BayesregWarning) as caught:
        fit = br.least_squares("y ~ a + twin", frame)
    scored = br.assess(fit, folds=None, bootstrap=0), br.holdout([fit]), br.complexity_curve([fit])
    for result in fit, *scored:
        assert any(str(caught[0].message) in each for each in result.to_dict()["cautions"])


def test_least_squares_refuses_groups_that_it_would_ignore(simulate):
    with pytest.raises(br.BayesregError, match="ridge='kfold'"):
        br.least_squares("y ~ a + b", simulate(), ridge="loo", groups="site")
    tuned = br.least_squares("y ~ a + b", simulate(), ridge="kfold", groups="site")
    assert tuned.ridge == br.ridge_path("y ~ a + b", simulate(), groups="site").best["kfold"]
