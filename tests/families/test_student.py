"""Student noise, against reference values and against sums over a grid."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import bayesreg as br
from bayesreg._core.facade import inner
from bayesreg._models.laplace import general

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")


@pytest.fixture(scope="module")
def hills():
    return br.fit("time ~ dist + climb", br.dataset("hills"), family="student")


def test_hills_has_its_reference_posterior(hills):
    assert hills.log_evidence == pytest.approx(-137.023915, abs=0.02)
    found = pd.concat([hills.summary(), hills.sigma.summary()])
    known = {"dist": (6.570843, 0.279325), "climb": (0.00742859, 0.00137391)}
    for name, (mean, sd) in (known | {"sigma": (5.507790, 1.297186)}).items():
        np.testing.assert_allclose(found.loc[name, ["mean", "sd"]], [mean, sd], atol=0.02 * sd)
    predicted = hills.predict(br.dataset("hills")[:3])
    np.testing.assert_allclose(predicted.cdf(predicted.quantile(0.975)), 0.975, atol=1e-3)


def test_hills_names_its_outliers_and_weighs_gaussian_noise(hills):
    # Knock Hill's record was misprinted by an hour, and Bens of Jura is the steepest race.
    assert list(hills.row_weights().nsmallest(2).index) == [17, 6]
    plain = br.fit("time ~ dist + climb", br.dataset("hills"))
    factor = hills.to_dict()["log_bayes_factor_against_gaussian"]
    assert factor == pytest.approx(hills.log_bayes_factor(plain))
    assert factor > 10
    (caution,) = (each for each in plain.cautions() if each.code == "outlying-rows")
    assert 'family="student"' in caution
    assert caution.remedy.family == "student"
    assert not {each.code for each in hills.cautions()} & {"outlying-rows"}


def on_a_grid(x, y, slopes, levels, log_sigmas):
    """Return the axes and the log mass of each cell, for one slope under the default prior."""
    x, n, phis = x - x.mean(), len(y), np.linspace(-5, 5, 15)
    b, a, s, phi = np.ix_(slopes, levels, log_sigmas, phis)
    sigma, nu = np.exp(s), 2 + np.exp(phi)
    log = stats.gamma.logpdf(nu - 2, 2, scale=10) + phi + np.log(2)
    log = log + stats.cauchy.logpdf(b, 0, sigma * np.sqrt(n / (x @ x)))
    log = log + n * (stats.t.logpdf(0, nu) - s)
    for own, seen in zip(x, y, strict=True):
        log = log - (nu + 1) / 2 * np.log1p(((seen - a - b * own) / sigma) ** 2 / nu)
    steps = [axis[1] - axis[0] for axis in (slopes, levels, log_sigmas, phis)]
    return (b, a, sigma, nu), log + np.log(steps).sum()


def test_both_modes_are_found_and_weighed():
    # Two far rows are either outliers, or else they fix the slope.
    rng = np.random.default_rng(3)
    x = np.r_[np.linspace(-1, 1, 28), 6, 6.2]
    y = np.r_[x[:28] + 0.2 * rng.normal(size=28), 0, 0.1]
    fit = br.fit("y ~ x", {"x": x, "y": y}, family="student")
    axes = np.linspace(-0.5, 1.5, 81), np.linspace(-0.4, 0.9, 44), np.linspace(-2.6, 0.4, 21)
    (b, a, sigma, nu), log = on_a_grid(x, y, *axes)
    mass = softmax(log)
    steep = mass[axes[0] > 0.5125].sum()
    assert 0.02 < steep < 0.98
    assert len(inner(fit).model.method.fitter.modes(np.ones(2, bool))) == 2
    assert fit.log_evidence == pytest.approx(logsumexp(log), abs=0.02)
    assert 1 - fit.marginals.cdf(0.5125)[1] == pytest.approx(steep, abs=0.01)
    z = (y[-1] - a - b * (x[-1] - x.mean())) / sigma
    weight = np.sum(mass * (nu + 1) / (nu + z**2))
    assert fit.row_weights().iloc[-1] == pytest.approx(weight, abs=0.03)
    predicted, at = fit.predict({"x": [x.mean() + 1]}), np.array([-1.0, 0.5, 3.0])
    kept = mass > 1e-7
    z, df = (np.broadcast_to(each, mass.shape)[kept] for each in (a + b, nu))
    scale = np.broadcast_to(sigma, mass.shape)[kept]
    below = stats.t.cdf((at[:, None] - z) / scale, df) @ mass[kept]
    np.testing.assert_allclose(predicted.cdf(at[:, None])[:, 0], below, atol=0.01)
    np.testing.assert_allclose(
        predicted.cdf(predicted.quantile([0.01, 0.6])), [[0.01], [0.6]], atol=2e-3
    )


def test_a_smooth_beside_outliers_has_weights_whose_errors_can_be_trusted(monkeypatch):
    monkeypatch.setattr(general, "draws_within", lambda *work: 8192)
    fit = br.fit("time ~ dist + s(climb)", br.dataset("hills"), family="student")
    way = fit.accuracy["log_evidence"]
    assert float(way.method.split("Pareto k ")[1]) < 0.5  # so the weights have a variance
    assert fit.log_evidence == pytest.approx(-134.644, abs=3 * way.error)  # from 786,432 draws


def test_a_spread_that_may_explain_an_outlier_is_weighed_against_one_that_does_not():
    table, rng = br.dataset("hills"), np.random.default_rng(0)
    fit = br.fit("time ~ dist + climb + spread(climb)", table, family="student")
    errors = {kind: way.error for kind, way in fit.accuracy.items()}
    assert errors["moments"] < 0.008
    assert "pareto-k" not in {each.code for each in fit.cautions()}
    # Plain importance sampling, over the fit at the means, the slopes, log σ, log(ν - 2) and δ.
    x = (table[["dist", "climb"]] - table[["dist", "climb"]].mean()).to_numpy()
    drawn = inner(fit).posterior.draw(4000, rng)
    beta, (delta,) = drawn["coefficients"], (v for k, v in drawn.items() if "spread" in k)
    level = beta @ [1, *table[["dist", "climb"]].mean()]
    pilot = np.c_[level, beta[:, 1:], np.log([drawn["sigma"], drawn["nu"] - 2]).T, delta]
    law = stats.multivariate_t(pilot.mean(axis=0), np.cov(pilot.T), df=3)
    points = law.rvs(200_000, rng)
    points = points[np.abs(points[:, 3:]).max(axis=1) < 20]
    (a, _, climb, s, phi, delta), b = points.T[..., None], points[:, 1:3]
    log_scale, nu = s + delta * x[:, 1] / x[:, 1].std(ddof=1), 2 + np.exp(phi)
    z = (table["time"].to_numpy() - a - b @ x.T) / np.exp(log_scale)
    log = np.sum(stats.t.logpdf(0, nu) - (nu + 1) / 2 * np.log1p(z**2 / nu) - log_scale, axis=1)
    log += (stats.gamma.logpdf(nu - 2, 2, scale=10) + phi + stats.norm.logpdf(delta))[:, 0]
    w = np.exp(-2 * log_scale)[..., None]
    centred = x - (w * x).sum(axis=1, keepdims=True) / w.sum(axis=1, keepdims=True)
    precision = (w * centred).mT @ centred / len(x)  # of the slopes' Cauchy prior
    length = np.vecdot(b, np.matvec(precision, b))
    log += np.linalg.slogdet(precision)[1] / 2 - 1.5 * np.log1p(length) - np.log(np.pi)
    log -= law.logpdf(points)
    weights = softmax(log)
    room = 4 * np.hypot(errors["log_evidence"], np.linalg.norm(weights))
    assert fit.log_evidence == pytest.approx(logsumexp(log) - np.log(200_000), abs=room)
    mean, found = weights @ climb[:, 0], fit.summary().loc["climb"]
    sd = np.sqrt(weights @ (climb[:, 0] - mean) ** 2)
    np.testing.assert_allclose(found[["mean", "sd"]], [mean, sd], atol=room * sd)


@pytest.mark.parametrize("terms", ["x", "x + (1 | g) + spread(x)"])
def test_the_unit_and_origin_of_the_response_change_nothing(terms):
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=60), np.arange(60) % 6
    table = pd.DataFrame({"x": x, "g": g, "y": x + rng.normal(size=6)[g] + rng.standard_t(3, 60)})
    one = br.fit(f"y ~ {terms}", table, family="student")
    for unit in 1e-9, 1e9:
        other = br.fit(f"y ~ {terms}", table.assign(y=unit * (table.y + 500)), family="student")
        assert other.log_evidence + 59 * np.log(unit) == pytest.approx(one.log_evidence, abs=0.03)
        assert other.sigma.mean / unit == pytest.approx(one.sigma.mean, rel=0.01)


def test_one_wild_value_hardly_moves_the_fit():
    rng = np.random.default_rng(0)
    x = rng.normal(size=80)
    y = np.r_[1e7, 2 * x[1:] + rng.normal(size=79)]
    fit = br.fit("y ~ x", {"x": x, "y": y}, family="student")
    assert fit.coefficients["x"] == pytest.approx(np.polyfit(x[1:], y[1:], 1)[0], abs=0.15)
    assert fit.row_weights()[0] < 1e-9


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("tied ~ x", "so many of the rows exactly"),
        ("I(0 * y) ~ x", "is constant"),
        ("y ~ 1 + ar1(x)", r"Leave it out, and add \(1 \| x\) or lag\(y, 1, x\)"),
    ],
)
def test_refusals(formula, message):
    y = np.random.default_rng(0).normal(size=30)
    table = {"x": np.arange(30), "y": y, "tied": np.where(np.arange(30) % 6, 0, y)}
    with pytest.raises(br.BayesregError, match=message):
        br.fit(formula, table, family="student")
