"""Leave-one-out against refitting, with the prior of the full design held fixed."""

import itertools
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import gammaln, logsumexp, roots_legendre, softmax

import bayesreg as br
from bayesreg._models.exact import from_factor

STEP = 0.125
T = np.arange(-40, 120, STEP)
LEGENDRE = roots_legendre(900)
MIXTURES = ["zellner-siow", "hyper-g", "hyper-g-n", "robust"]
CONJUGATE = ["flat", "normal(sigma=0.8, sd=3, mean=0.5)", "nig(a=2, b=1, scale=4, mean=-1)"]


class LogNormalG(br.priors.MixtureOfG):
    def log_density(self, g, n, k):
        return stats.lognorm.logpdf(g, 3, scale=n / k)


class BoundedG(br.priors.MixtureOfG):
    def support(self, n, k):
        return k, 50 * n

    def log_density(self, g, n, k):
        return -np.log(g * np.log(50 * n / k))


def grid_of_g(prior, x, y, w):
    """Values of g and their log prior masses, from the definitions."""
    n, k = x.shape
    if prior == "g" or k == 0:
        return np.array([float(n)]), np.zeros(1)
    if prior == "empirical-bayes":
        z = np.sqrt(w)[:, None] * np.c_[np.ones(n), x]
        rss = np.linalg.lstsq(z, np.sqrt(w) * y)[1][0]
        tss = w @ (y - np.average(y, weights=w)) ** 2
        return np.array([max((tss - rss) / k / (rss / (n - 1 - k)) - 1, 1e-30)]), np.zeros(1)
    if isinstance(prior, br.priors.MixtureOfG):  # Gauss-Legendre in log g
        low, high = np.log(np.clip(prior.support(n, k), 1e-15, 1e30))
        nodes, weights = LEGENDRE
        g = np.exp(low + (high - low) * (nodes + 1) / 2)
        return g, prior.log_density(g, n, k) + np.log(g * weights * (high - low) / 2)
    g = np.exp(T) + ((n + 1) / (k + 1) - 1) * (prior == "robust")
    log_density = {
        "zellner-siow": np.log(n / 2 / np.pi) / 2 - 1.5 * np.log(g) - n / 2 / g,
        "hyper-g": np.log(0.5) - 1.5 * np.log1p(g),
        "hyper-g-n": np.log(0.5 / n) - 1.5 * np.log1p(g / n),
        "robust": np.log(np.sqrt((n + 1) / (k + 1)) / 2) - 1.5 * np.log1p(g),
    }[prior]
    return g, log_density + T + np.log(STEP)


def refit_under_g(prior, x, y, w, kept):
    """Return the log evidence of the kept rows, and the posterior mean at every row."""
    g, log_mass = grid_of_g(prior, x, y, w)
    k = x.shape[1]
    root = np.linalg.qr(np.sqrt(w)[:, None] * (x - np.average(x, axis=0, weights=w)), mode="r")
    z = np.c_[np.ones(len(y)), x - x[kept].mean(axis=0)]
    data = np.sqrt(w[kept, None]) * np.c_[z[kept], y[kept]]
    penalty = np.pad(root, [(0, 0), (1, 1)]) / np.sqrt(g)[:, None, None]
    r = np.linalg.qr(np.concatenate([np.tile(data, (len(g), 1, 1)), penalty], axis=1), mode="r")
    logs, half = np.log(np.abs(np.einsum("gii->gi", r))), (len(data) - 1) / 2
    log_prior_det = np.log(np.abs(np.diag(root))).sum() - k / 2 * np.log(g)
    each = log_mass + log_prior_det - logs[:, :-1].sum(axis=1) - 2 * half * logs[:, -1]
    constant = gammaln(half) - half * np.log(np.pi) + np.log(w[kept]).sum() / 2
    coefficients = np.linalg.solve(r[:, :-1, :-1], r[:, :-1, -1:])[:, :, 0]
    return logsumexp(each) + constant, z @ (softmax(each) @ coefficients)


def brute_force(prior, frame, models, weights=None, rows=None):
    """Return log densities and predictions, under a uniform prior over the models."""
    y, n = frame["y"].to_numpy(), len(frame)
    w = np.ones(n) if weights is None else frame[weights].to_numpy()

    def refit(kept):
        fits = [refit_under_g(prior, frame[[*m]].to_numpy(float), y, w, kept) for m in models]
        evidence = np.array([fit[0] for fit in fits])
        return logsumexp(evidence), softmax(evidence) @ np.array([fit[1] for fit in fits])

    whole = refit(np.ones(n, bool))[0]
    found = {i: refit(np.arange(n) != i) for i in (range(n) if rows is None else rows)}
    return np.array([(whole - evidence, mean[i]) for i, (evidence, mean) in found.items()]).T


def exact(result):
    return br.leave_one_out(result).rows[["elpd", "predicted"]].to_numpy().T


def refitted(formula, frame, fit=br.fit, **options):
    pairs = []
    for i in frame.index:
        predictive = fit(formula, frame.drop(i), **options).predict(frame.loc[[i]])
        pairs.append((predictive.logpdf(frame.loc[i, "y"])[0], predictive.mean[0]))
    return np.array(pairs).T


def subsets(names):
    return [m for size in range(len(names) + 1) for m in itertools.combinations(names, size)]


@pytest.mark.parametrize("prior", ["g", "empirical-bayes", *MIXTURES])
def test_g_family_equals_refitting(simulate, prior):
    frame = simulate()
    fit = br.fit("y ~ a + b + c", frame, prior=prior, weights="w")
    assert_allclose(exact(fit), brute_force(prior, frame, ["abc"], "w"), atol=1e-9)


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
@pytest.mark.parametrize("prior", CONJUGATE)
@pytest.mark.parametrize("formula", ["y ~ a + b", "y ~ 0 + a + b"])
def test_conjugate_priors_equal_refitting(simulate, prior, formula):
    frame, options = simulate(9), {"prior": prior, "weights": "w", "offset": "o"}
    found = exact(br.fit(formula, frame, **options))
    assert_allclose(found, refitted(formula, frame, **options), rtol=1e-9)


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
@pytest.mark.parametrize("prior", ["g", *MIXTURES])
@pytest.mark.parametrize(("column", "value"), [("y", 300.0), ("y", 1e7), ("a", 1e3), ("a", 1e7)])
def test_an_outlier_that_moves_g_off_the_grid(simulate, prior, column, value):
    frame = simulate(40, noise=0.01)
    frame.loc[0, column] = value
    found = exact(br.fit("y ~ a + b + c", frame, prior=prior))[:, :2]
    assert_allclose(found, brute_force(prior, frame, ["abc"], rows=[0, 1]), rtol=1e-7)


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
@pytest.mark.parametrize("prior", [LogNormalG(), BoundedG()], ids=str)
@pytest.mark.parametrize(("column", "value"), [("c", 0.0), ("y", 300.0), ("a", 1e3), ("a", 1e7)])
def test_a_users_prior_on_g_equals_refitting(simulate, prior, column, value):
    frame = simulate(40, noise=0.01)
    frame.loc[0, column] = value
    fit = br.fit("y ~ a + b", frame, prior=prior)
    assert_allclose(exact(fit)[:, :2], brute_force(prior, frame, ["ab"], rows=[0, 1]), rtol=1e-7)
    average = br.average("y ~ a + b", frame, prior=prior, model_prior="uniform")
    expected = brute_force(prior, frame, subsets("ab"), rows=[0, 1])
    assert_allclose(exact(average)[:, :2], expected, rtol=1e-7)


@pytest.mark.parametrize("value", [30.0, 1e5])
def test_outliers_among_many_predictors_where_the_grid_is_narrow(value):
    rng = np.random.default_rng(3)
    names = [f"x{j}" for j in range(14)]
    frame = pd.DataFrame(rng.normal(size=(60, 14)), columns=names)
    frame["y"] = frame["x0"] + rng.normal(0, 1e-3, 60)
    for column in "y", "x0":
        wrong = frame.copy()
        wrong.loc[0, column] = value
        expected = brute_force("zellner-siow", wrong, [names], rows=[0])
        assert_allclose(exact(br.fit("y ~ .", wrong))[:, :1], expected, rtol=1e-7)


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
@pytest.mark.parametrize("prior", CONJUGATE)
def test_extreme_rows_keep_their_digits_under_conjugate_priors(simulate, prior):
    frame = simulate(9)
    frame.loc[0, "y"], frame.loc[1, "a"] = 1e9, 1e8
    found = exact(br.fit("y ~ a + b", frame, prior=prior))[:, :2]
    assert_allclose(found, refitted("y ~ a + b", frame, prior=prior)[:, :2], rtol=1e-6)


@pytest.mark.parametrize("prior", ["g", "zellner-siow", "empirical-bayes"])
def test_an_average_reweights_its_models(simulate, prior):
    frame = simulate(10)
    frame.loc[0, "y"] += 25
    average = br.average("y ~ a + b + c", frame, prior=prior, model_prior="uniform", weights="w")
    expected = brute_force(prior, frame, subsets("abc"), "w", rows=range(4))
    assert_allclose(exact(average)[:, :4], expected, atol=1e-9)


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
@pytest.mark.parametrize("formula", ["y ~ a * b", ["y ~ 0 + a", "y ~ a", "y ~ b + c"]])
def test_a_conjugate_average_equals_averaging_again(simulate, formula):
    frame, prior = simulate(9), CONJUGATE[2]
    expected = refitted(formula, frame, br.average, prior=prior)
    assert_allclose(exact(br.average(formula, frame, prior=prior)), expected, rtol=1e-9)


def test_an_average_with_nearly_saturated_models(simulate):
    frame = simulate(5)
    average = br.average("y ~ a + b + c", frame, model_prior="uniform")
    assert_allclose(exact(average), brute_force("zellner-siow", frame, subsets("abc")), atol=1e-8)


def test_blocks_and_pruning_do_not_change_an_average(simulate, monkeypatch):
    frame = simulate(600)
    average = br.average("y ~ a + b + c", frame, model_prior="uniform")
    counts = []
    monkeypatch.setattr(from_factor, "check_work", lambda models, *_: counts.append(models))
    found = exact(average)
    monkeypatch.setattr(from_factor, "reach", lambda design: np.inf)
    monkeypatch.setattr(from_factor, "CACHED", 2500)
    assert_allclose(found, exact(average), rtol=1e-11)
    assert counts[0] < counts[1] == 8


def test_thousands_of_models_give_the_ratio_of_evidences(crime):
    average = br.average("y ~ .", crime, prior="nig(a=2, b=0.1, scale=10)", max_size=5)
    others = br.average("y ~ .", crime.drop(10), prior=average.prior, max_size=5)
    expected = average.log_evidence - others.log_evidence
    assert br.leave_one_out(average).rows["elpd"][10] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("options", [{}, {"ridge": 40.0}, {"ridge": 2, "penalise_intercept": True}])
@pytest.mark.parametrize("far", [30.0, 1e8])
def test_high_leverage_equals_refitting_and_differs_from_gcv(simulate, options, far):
    frame, options = simulate(), options | {"weights": "w"}
    frame.loc[0, "a"] = far
    expected = [
        br.least_squares("y ~ a + b", frame.drop(i), **options).predict(frame.loc[[i]]).iloc[0]
        for i in frame.index
    ]
    found = br.assess(br.least_squares("y ~ a + b", frame, **options), folds=None, bootstrap=0)
    assert_allclose(found.loo.rows["predicted"], expected, rtol=1e-7)
    squares = np.average((frame["y"] - expected) ** 2, weights=frame["w"])
    assert found.criteria["loo_mse"] == pytest.approx(squares)
    assert found.criteria["loo_mse"] > 2 * found.criteria["gcv"]
    assert found.loo.influential.index[0] == 0
    assert "index 0" in found.cautions()[0]


def test_cooks_distance_matches_statsmodels(attitude):
    from statsmodels.formula.api import ols

    influence = ols("rating ~ complaints + raises", attitude).fit().get_influence()
    rows = br.leave_one_out(br.fit("rating ~ complaints + raises", attitude, prior="flat")).rows
    assert_allclose(rows["cooks_distance"], influence.cooks_distance[0])
    assert_allclose(rows["leverage"], influence.hat_matrix_diag)


def test_a_level_seen_once(simulate):
    frame = simulate().assign(rare=[1.0] + [0.0] * 13)
    for result in (
        br.least_squares("y ~ a + rare", frame),
        br.fit("y ~ a + rare", frame, prior="flat"),
    ):
        loo = br.leave_one_out(result)
        assert np.isnan(loo.mse)
        assert loo.rows["predicted"].isna().tolist() == [True] + [False] * 13
        assert "index 0 cannot be predicted" in loo.cautions()[0]
    expected = brute_force("zellner-siow", frame, [["a", "rare"]], rows=[0, 1])
    assert_allclose(exact(br.fit("y ~ a + rare", frame))[:, :2], expected, rtol=1e-7)


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
def test_more_columns_than_rows():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(5, 320))).add_prefix("x").assign(y=rng.normal(size=5))
    prior = "nig(a=2, b=1, scale=0.5)"
    found = br.assess("y ~ .", frame, prior=prior, folds=None, bootstrap=0)
    assert_allclose(found.loo.rows["elpd"], refitted("y ~ .", frame, prior=prior)[0], rtol=1e-8)
    assert np.isnan(found.criteria["aic"])
    assert 4 < found.criteria["effective_parameters"] < 5


@settings(max_examples=10)
@given(seed=st.integers(0, 999), prior=st.sampled_from(["flat", "g", "zellner-siow", "hyper-g"]))
@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
def test_frequencies_are_repeated_rows(simulate, seed, prior):
    frame = simulate(8, seed)
    counted = br.leave_one_out(br.fit("y ~ a", frame, prior=prior, weights="w", frequencies="f"))
    long = frame.loc[frame.index.repeat(frame["f"])]
    repeated = br.leave_one_out(br.fit("y ~ a", long, prior=prior, weights="w"))
    for name in "mse", "elpd", "se", "p":
        assert getattr(counted, name) == pytest.approx(getattr(repeated, name), rel=1e-9)


def test_memory_is_a_few_numbers_for_each_row(simulate):
    fit = br.fit("y ~ a + b + c", simulate(100_000))
    tracemalloc.start()
    loo = br.leave_one_out(fit)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # One array of rows by values of g would take 800 bytes a row.
    assert peak < 150 * fit.n
    assert loo.mse == pytest.approx(0.49, rel=0.02)


def test_refusals(simulate, crime, monkeypatch):
    frame = simulate()
    monkeypatch.setattr("bayesreg._fitting.analysis.MOST_REWEIGHTED", 4)
    average = br.average("y ~ a + b + c", frame)
    cases = {
        "limited to 4": average,
        "not a linear smoother": br.least_squares("y ~ a", frame, penalty=1.0),
        "no residual left": br.fit("y ~ a", frame[:3], prior="flat"),
        "no closed form": br.classify("So ~ Ed", crime, method="lda"),
        "got DataFrame": frame,
    }
    for message, result in cases.items():
        with pytest.raises(br.BayesregError, match=message):
            br.leave_one_out(result)
    found = br.assess(average, folds=3, bootstrap=0)
    assert np.isnan(found.criteria["elpd_loo"])
    assert np.isfinite(found.criteria["cv_error"])
    assert "limited to 4" in found.cautions()[0]
