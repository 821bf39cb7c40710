import json
import math

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from sklearn.linear_model import LassoLars, Ridge
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer, StandardScaler

import bayesreg as br

DIGITS = {"Norris": 13.5, "Pontius": 13, "NoInt1": 14, "NoInt2": 14, "Filip": 7, "Longley": 14}
DIGITS |= {f"Wampler{i}": 12.5 if i == 2 else 14 for i in range(1, 6)}


@pytest.mark.filterwarnings("ignore:The columns are so nearly collinear")
@pytest.mark.parametrize("name", DIGITS)
@pytest.mark.filterwarnings("ignore:Nearly aliased")
def test_nist_certified_values(outside, name):
    certified = json.loads((outside / "nist" / "certified.json").read_text())[name]
    terms = certified["predictors"] + [
        f"I(x**{p})" for p in range(2, (certified["degree"] or 1) + 1)
    ]
    formula = f"y ~ {int(certified['intercept'])} + {' + '.join(terms)}"
    fit = br.least_squares(formula, outside / "nist" / f"{name}.csv")
    np.testing.assert_allclose(
        fit.coefficients, np.array(certified["coefficients"], float), rtol=10 ** -DIGITS[name]
    )
    if float(certified["residual_sd"]):
        expected = np.array(certified["coefficient_sds"], float)
        np.testing.assert_allclose(
            fit.standard_errors, expected, rtol=1e-6 if name == "Filip" else 1e-12
        )
    assert fit.r_squared == pytest.approx(float(certified["r_squared"]), rel=1e-8)


def test_weighted_fit_equals_statsmodels(simulate):
    data = simulate().assign(w=np.linspace(1, 9, 25))
    fit, peer = (
        br.least_squares("y ~ .", data, weights="w"),
        smf.wls("y ~ x0 + x1 + x2", data, weights=data.w).fit(),
    )
    np.testing.assert_allclose(fit.summary(), np.column_stack([peer.params, peer.bse]))
    assert [fit.log_likelihood, fit.noise_variance, fit.r_squared] == pytest.approx(
        [peer.llf, peer.ssr / 25, peer.rsquared]
    )


@given(st.integers(0, 1000), st.floats(1e-3, 1e3), st.sampled_from([4, 30]))
def test_ridge_equals_scikit_learn(simulate, seed, ridge, p):
    data = simulate(20, p, seed)
    peer = Ridge(ridge, solver="svd").fit(data.drop(columns="y"), data.y)
    found = br.least_squares("y ~ .", data, ridge=ridge).coefficients
    np.testing.assert_allclose(found, np.r_[peer.intercept_, peer.coef_], atol=1e-9)


@pytest.mark.filterwarnings("ignore:Prior-data conflict")
def test_map_is_ridge_with_the_prior_counted_once(simulate):
    data, ridge = simulate(), 1.5**2 / 0.8**2
    mode = br.fit("y ~ .", data, prior="normal(sigma=1.5, sd=0.8)").map
    once, each_row = (
        br.least_squares("y ~ .", data, ridge=r, penalise_intercept=True).coefficients
        for r in (ridge, 25 * ridge)
    )
    np.testing.assert_allclose(once, mode)
    assert np.abs(each_row - mode).max() > 0.1


def test_ridge_standard_errors_are_the_sandwich(simulate):
    data = simulate()
    fit = br.least_squares("y ~ .", data, ridge=20)
    x = np.column_stack([np.ones(25), data.drop(columns="y")])
    solver = np.linalg.solve(x.T @ x + np.diag([0, 20, 20, 20]), x.T)
    np.testing.assert_allclose(fit.standard_errors, fit.sigma * np.linalg.norm(solver, axis=1))
    assert fit.effective_parameters == pytest.approx(np.trace(x @ solver))


def test_lasso_equals_least_angle_regression(simulate):
    data = simulate(30, 8)
    fit = br.least_squares("y ~ .", data, penalty=25)
    peer = LassoLars(25 / 2 / 30).fit(data.drop(columns="y"), data.y)
    np.testing.assert_allclose(fit.coefficients, np.r_[peer.intercept_, peer.coef_], atol=1e-9)
    assert fit.effective_parameters == 1 + np.count_nonzero(peer.coef_) < 9
    assert fit.accuracy.error < 1e-10


@pytest.mark.parametrize("norm", [1.1, 1.5, 2, 3.5])
def test_a_p_norm_fit_is_the_minimum(simulate, norm):
    data = simulate(30, 3)
    x = np.column_stack([np.ones(30), data.drop(columns="y")])
    fit = br.least_squares("y ~ .", data, penalty=9, norm=norm)
    peer = optimize.minimize(
        lambda w: np.sum((data.y.to_numpy() - x @ w) ** 2) + 9 * np.sum(np.abs(w[1:]) ** norm),
        np.zeros(4),
        method="Nelder-Mead",
        options={"xatol": 1e-9, "fatol": 1e-12, "maxfev": 10_000},
    )
    np.testing.assert_allclose(fit.coefficients, peer.x, atol=1e-6)
    assert fit.accuracy.error < 1e-9


def test_path_scores_equal_refitting(simulate):
    data = simulate(20, 3).assign(w=np.linspace(1, 3, 20))
    x, ridges = data[["x0", "x1", "x2"]], [0.5, 40]
    scores = br.ridge_path("y ~ .", data, ridges=ridges, weights="w").scores
    hat = smf.wls("y ~ x0 + x1 + x2", data, weights=data.w).fit()
    wrong_leverage = np.sum(np.linalg.qr(hat.model.wexog)[0] ** 2, axis=1)
    for ridge in ridges:
        left_out = cross_val_predict(
            Ridge(ridge), x, data.y, cv=KFold(20), params={"sample_weight": data.w}
        )
        assert scores.at[ridge, "loo"] == pytest.approx(
            np.average((data.y - left_out) ** 2, weights=data.w)
        )
        residuals = data.y - Ridge(ridge).fit(x, data.y, data.w).predict(x)
        misprint = np.average((residuals / (1 - wrong_leverage)) ** 2, weights=data.w)
        assert scores.at[ridge, "loo"] != pytest.approx(misprint, rel=1e-3)


def test_folds_relearn_transforms(simulate):
    data, folds = simulate(20, 2), KFold(4)
    found = br.ridge_path(
        "y ~ scale(x0, ddof=0) + scale(x1, ddof=0)", data, ridges=[9], folds=folds
    )
    predicted = cross_val_predict(
        make_pipeline(StandardScaler(), Ridge(9)), data[["x0", "x1"]], data.y, cv=folds
    )
    assert found.scores.at[9, "kfold"] == pytest.approx(np.mean((data.y - predicted) ** 2))


@pytest.mark.filterwarnings("ignore:Prior-data conflict")
def test_path_evidence_is_the_limit_of_nig(simulate):
    data = simulate()
    found = br.ridge_path(
        "y ~ .", data, ridges=[0.3, 50], penalise_intercept=True, folds=None
    ).scores["evidence"]
    limit = [
        br.fit("y ~ .", data, prior=br.priors.NIG(1e-10, 1e-10, r**-0.5)).log_evidence
        for r in found.index
    ]
    np.testing.assert_allclose(found, np.array(limit) + math.lgamma(1e-10), atol=1e-7)


@pytest.mark.parametrize("criterion", ["loo", "gcv", "kfold", "evidence"])
def test_tuning_finds_the_optimum(simulate, criterion):
    data = simulate(30, 8)
    ridge = br.least_squares("y ~ .", data, ridge=criterion).ridge
    assert (
        br.ridge_path("y ~ .", data, ridges=ridge * np.array([0.01, 0.99, 1, 1.01, 100])).best[
            criterion
        ]
        == ridge
    )


@pytest.mark.parametrize(
    "options",
    [{"ridge": -1}, {"ridge": "best"}, {"penalty": 1, "norm": 0.5}, {"ridge": 1, "penalty": 1}],
)
def test_bad_penalties_are_refused(attitude, options):
    with pytest.raises(br.BayesregError):
        br.least_squares("rating ~ .", attitude, **options)


def test_prostate_matches_the_textbook(outside):
    data = pd.read_csv(outside / "prostate.csv")
    inputs = list(data.columns[1:9])
    data[inputs] = (data[inputs] - data[inputs].mean()) / data[inputs].std()
    train, test = data[data.train == "T"], data[data.train == "F"]
    fit = br.least_squares(f"lpsa ~ {' + '.join(inputs)}", train)
    expected = [2.465, 0.680, 0.263, -0.141, 0.210, 0.305, -0.288, -0.021, 0.267]
    np.testing.assert_allclose(fit.coefficients, expected, atol=5e-4)
    assert np.mean((fit.predict(test) - test.lpsa) ** 2) == pytest.approx(0.521, abs=5e-4)


@given(st.integers(1, 4), st.integers(0, 4))
def test_polynomial_features(d, degree):
    x = np.random.default_rng(0).normal(size=(5, d))
    found = br.features.polynomial(x, degree=degree)
    assert found.shape == (5, math.comb(d + degree, degree))
    np.testing.assert_allclose(found, PolynomialFeatures(degree).fit_transform(x))


def test_radial_and_spline_features():
    x, centres = np.random.default_rng(0).random((9, 2)), np.array([[0, 1], [0.5, 0.2]])
    bumps = [stats.multivariate_normal(c, 0.09).pdf(x) * 2 * np.pi * 0.09 for c in centres]
    np.testing.assert_allclose(br.features.radial(x, centres=centres, width=0.3).T, bumps)
    basis = br.features.spline(x[:, 0], knots=[0, 0.4, 1])
    peer = SplineTransformer(knots=np.array([[0], [0.4], [1]])).fit_transform(x[:, :1])
    assert basis.shape == peer.shape
    np.testing.assert_allclose(basis @ np.linalg.lstsq(basis, peer)[0], peer, atol=1e-10)


@pytest.mark.parametrize(
    ("options", "loss"),
    [
        ({}, np.square),
        ({"loss": "absolute"}, np.abs),
        ({"loss": "asymmetric", "under": 4, "over": 1}, lambda e: np.maximum(4 * e, -e)),
    ],
)
def test_point_predictions_minimise_expected_loss(simulate, options, loss):
    ours, peer = br.fit("y ~ x0", simulate(9)).sigma, stats.gamma(2.5)
    levels = (np.arange(4000) + 0.5) / 4000
    for distribution, values in [
        (ours, ours.quantile(levels[2::5])),
        (peer, peer.ppf(levels)),
        (peer.ppf(levels),) * 2,
    ]:
        best = optimize.minimize_scalar(lambda a, v=values: loss(v - a).mean()).x
        assert br.point_prediction(distribution, **options) == pytest.approx(best, rel=2e-3)


@pytest.mark.filterwarnings("ignore:Prior-data conflict", "ignore:Some terms are aliased")
@pytest.mark.parametrize(("n", "p"), [(40, 3), (5, 8)])
def test_ridge_beside_a_column_in_huge_units(simulate, n, p):
    data = simulate(n, p, noise=0.3).assign(x2=lambda d: d.x2 * 1e17)
    by_qr = br.fit("y ~ .", data, prior="nig(1, 1, 1)").coefficients
    found = br.least_squares("y ~ .", data, ridge=1, penalise_intercept=True).coefficients
    np.testing.assert_allclose(found, by_qr, rtol=1e-9)


def test_tuning_reaches_a_small_column_beside_a_huge_one(simulate):
    data = simulate(40, 1, noise=0.3).assign(gdp=np.exp(np.linspace(28, 33, 40)))
    tuned, plain = (br.least_squares("y ~ .", data, ridge=ridge) for ridge in ("loo", 0))
    assert tuned.r_squared == pytest.approx(plain.r_squared, abs=0.01)
