import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import bayesreg as br

COLUMNS = ["u", "v"]


def test_lda_matches_scikit_learn_on_three_classes(three):
    other = LinearDiscriminantAnalysis(solver="lsqr").fit(three[COLUMNS], three["y"])
    fit = br.classify("y ~ .", three, method="lda")
    np.testing.assert_allclose(fit.predict(), other.predict_proba(three[COLUMNS]), rtol=1e-9)
    np.testing.assert_allclose(fit.covariances["c"], other.covariance_)
    assert fit._inner.n_parameters == 6 + 3 + 2


def test_qda_is_bayes_rule_on_maximum_likelihood_densities(three):
    priors = {"c": 0.7, "a": 0.1, "b": 0.2}
    joint = np.column_stack(
        [
            stats.multivariate_normal(x.mean(), x.cov(ddof=0)).logpdf(three[COLUMNS])
            + np.log(priors[label])
            for label, x in three.groupby("y")[COLUMNS]
        ]
    )
    fit = br.classify("y ~ .", three, method="qda", class_priors=priors)
    np.testing.assert_allclose(fit.predict(), softmax(joint, axis=1), rtol=1e-9)
    own = joint[np.arange(80), three["y"].factorize()[0]]
    assert fit._inner.max_log_likelihood == pytest.approx(own.sum())
    equal = br.classify("y ~ .", three, method="qda", class_priors="equal")
    assert equal.class_priors.tolist() == [1 / 3] * 3


def test_the_conjugate_fit_equals_learning_one_row_at_a_time(three):
    x, codes = three[COLUMNS].to_numpy(), three["y"].factorize()[0]
    states = [(x.mean(axis=0), 0.5, 6.5, 3.5 * 4 * np.diag(x.var(axis=0, ddof=1)))] * 3

    def predictive(mean, kappa, df, scatter):
        return stats.multivariate_t(mean, scatter * (kappa + 1) / kappa / (df - 1), df - 1)

    evidence, counts = 0.0, np.ones(3)
    for point, j in zip(x, codes, strict=True):
        evidence += np.log(counts[j] / counts.sum()) + predictive(*states[j]).logpdf(point)
        mean, kappa, df, scatter = states[j]
        gap, counts[j] = point - mean, counts[j] + 1
        scatter = scatter + kappa / (kappa + 1) * np.outer(gap, gap)
        states[j] = mean + gap / (kappa + 1), kappa + 1, df + 1, scatter

    fit = br.classify("y ~ .", three, method="qda-bayes", prior="niw(kappa=0.5, df=6.5, scale=2)")
    assert fit.log_evidence == pytest.approx(evidence, abs=1e-9)
    joint = np.column_stack([predictive(*state).logpdf(x) for state in states]) + np.log(counts)
    np.testing.assert_allclose(fit.predict(), softmax(joint, axis=1), rtol=1e-9)
    mean, kappa, df, scatter = states[2]
    np.testing.assert_allclose(fit.covariances["c"], scatter / (df - 3))
    marginal = stats.t(df - 1, mean[0], np.sqrt(scatter[0, 0] / kappa / (df - 1)))
    expected = [marginal.mean(), marginal.std(), *marginal.interval(0.9)]
    np.testing.assert_allclose(fit.summary(0.9).loc["c", "u"], expected)


@pytest.mark.parametrize("method", ["lda", "qda", "qda-bayes"])
def test_new_points_follow_the_fitted_densities(three, method):
    fit = br.classify("y ~ .", three, method=method, class_priors={"a": 0.2, "b": 0.3, "c": 0.5})
    drawn = fit.sample(200_000, seed=1)
    np.testing.assert_allclose(drawn["y"].value_counts(normalize=True), [0.5, 0.3, 0.2], atol=0.005)
    rare = drawn.loc[drawn["y"] == "c", COLUMNS]
    uncertain_mean = 1 / 15.01 if method == "qda-bayes" else 0
    expected = fit.covariances["c"].to_numpy() * (1 + uncertain_mean)
    unit = np.sqrt(np.diag(expected))
    assert np.abs((rare.cov().to_numpy() - expected) / np.outer(unit, unit)).max() < 0.02
    assert np.abs((rare.mean() - fit.summary().loc["c", "mean"]) / unit).max() < 0.015
    assert fit.sample(3, seed=1).equals(fit.sample(3, seed=1))


def test_far_from_the_data_the_probabilities_still_exist(three):
    for method in ["lda", "qda", "qda-bayes"]:
        p = br.classify("y ~ .", three, method=method).predict({"u": 100, "v": [1e4, 1e20]})
        assert p.iloc[0].max() == pytest.approx(1)
        np.testing.assert_allclose(p.iloc[1], p.iloc[0], atol=1e-12)


def test_a_small_class_is_refused_only_by_qda(three):
    small = three.iloc[:67]
    with pytest.raises(br.BayesregError, match=r"class 'c' has too few rows: 2, where qda needs 3"):
        br.classify("y ~ .", small, method="qda")
    for method in ["lda", "qda-bayes"]:
        assert np.isfinite(br.classify("y ~ .", small, method=method).predict()).all(axis=None)
    with pytest.raises(br.BayesregError, match="too few rows: lda needs 5"):
        br.classify("y ~ .", three.iloc[[0, 1, 41, 70]], method="lda")


def test_a_singular_covariance_is_traced_to_its_column(three):
    for method, w, message in [
        (
            "lda",
            three["u"] - 3 * three["v"],
            "shared covariance is singular.*w is a linear function",
        ),
        ("lda", (three["y"] == "a") * 0.1, "within the classes, w is constant"),
        (
            "qda",
            three["v"].abs().where(three["y"] != "b", 0.1),
            "class 'b' is singular.*w is const",
        ),
        ("qda-bayes", 0.1, "singular: w is constant in every row"),
    ]:
        with pytest.raises(br.BayesregError, match=message):
            br.classify("y ~ .", three.assign(w=w), method=method)
