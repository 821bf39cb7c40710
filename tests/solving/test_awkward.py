"""Distant modes, edges, kinks, poles and constants that do not cancel, against plain sums."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bayesreg as br
from bayesreg._solving import posterior

U = np.array([1.2, 3.1, 2.2, 0.4])


@pytest.fixture(autouse=True)
def _no_sampling(monkeypatch):
    monkeypatch.setattr(posterior, "_sampled", lambda reading, reason, seed: pytest.fail(reason))


def middles(low, high, count=100_000):
    return low + (np.arange(count) + 0.5) * (high - low) / count


def agrees(model, name, x, log):
    solution, weights = br.solve(model), special.softmax(log)
    evidence = special.logsumexp(log) + np.log(x[1] - x[0])
    assert solution.log_evidence == pytest.approx(evidence, abs=1e-4)
    mean = weights @ x
    sd = np.sqrt(weights @ (x - mean) ** 2)
    ends = np.interp([0.025, 0.975], np.cumsum(weights) - weights / 2, x)
    assert list(solution.summary().loc[name]) == pytest.approx([mean, sd, *ends], abs=5e-3 * sd)


@pytest.mark.parametrize(
    ("y", "sigma"),
    [
        ([0, 1, 200, 201, 202], 1),
        ([5, 5.5, 300, 300.5, 301], 1),
        ([-20, -20.1, 55, 55.05], 0.1),
        ([-20, -20.1, 55, 55.05, 55.1], 0.1),
    ],
)
def test_a_mode_far_beyond_the_prior_is_found(y, sigma):
    with pm.Model() as model:
        pm.StudentT("y", nu=3, mu=pm.Cauchy("b", 0, 1), sigma=sigma, observed=y)
    b = middles(-100, 400)
    agrees(model, "b", b, stats.cauchy.logpdf(b) + stats.t.logpdf(y, 3, b[:, None], sigma).sum(1))


def test_a_distant_mode_with_no_slope_towards_it_is_found():
    y = np.array([0, 700, 700.1, 700.2, 700.1])
    with pm.Model() as model:
        means = pt.stack([pm.Cauchy("b", 0, 1), 0])
        pm.NormalMixture("y", [0.9, 0.1], means, sigma=[0.1, 1000], observed=y)
    b = middles(-300, 701, 200_000)
    rows = 0.9 * stats.norm.pdf(y, b[:, None], 0.1) + 0.1 * stats.norm.pdf(y, 0, 1000)
    evidence = np.log(stats.cauchy.pdf(b) @ rows.prod(axis=1) * (b[1] - b[0]))
    assert br.solve(model).log_evidence == pytest.approx(evidence, abs=1e-4)


def test_a_distant_mode_on_no_axis_is_found():
    x = np.r_[-1, 0, 1, np.linspace(-1.2, 1.2, 8)]
    y = np.r_[0, 0, 0, 150 + 400 * x[3:]]
    with pm.Model() as model:
        mean = pm.Cauchy("a", 0, 1) + pm.Cauchy("b", 0, 1) * x
        pm.StudentT("y", nu=3, mu=mean, sigma=1, observed=y)
    a, b = np.meshgrid(middles(142, 158, 100), middles(392, 408, 100))
    log = stats.t.logpdf(y, 3, a[..., None] + b[..., None] * x).sum(2)
    evidence = special.logsumexp(log + stats.cauchy.logpdf(a) + stats.cauchy.logpdf(b))
    assert br.solve(model).log_evidence == pytest.approx(evidence + 2 * np.log(0.16), abs=1e-3)


def test_a_narrow_frequency_is_found_and_summarised():
    rng = np.random.default_rng(1)
    t = np.sort(rng.uniform(0, 100, 25))
    y = np.sin(7.3 * t) + 0.4 * rng.normal(size=25)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") * pt.sin(pm.Uniform("w", 0, 20) * t), 0.4, observed=y)
    w = middles(0, 20)
    wave = np.sin(w[:, None] * t) / 0.4
    precision = 1 + np.sum(wave**2, axis=1)
    log = ((wave @ y / 0.4) ** 2 / precision - np.log(precision)) / 2
    log += stats.norm.logpdf(y, 0, 0.4).sum() - np.log(20)
    solution = br.solve(model)
    assert solution.log_evidence == pytest.approx(special.logsumexp(log) + np.log(2e-4), abs=1e-3)
    assert solution.summary().loc["w", "mean"] == pytest.approx(special.softmax(log) @ w, abs=1e-3)


def test_a_peak_on_the_edge_of_the_support():
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.Exponential("top", 0.2), observed=U)
    top = middles(3.1, 103.1)
    agrees(model, "top", top, stats.expon.logpdf(top, scale=5) - 4 * np.log(top))


@pytest.mark.parametrize("unit", [1, 150, 1e4])
@pytest.mark.parametrize("prior", [pm.HalfFlat, pm.Flat])
def test_a_flat_prior_on_an_end_gives_a_pareto(prior, unit):
    with pm.Model() as model:
        pm.Uniform("y", 0, prior("top"), observed=unit * U)
    solution, exact = br.solve(model), stats.pareto(3, scale=3.1 * unit)
    assert solution.log_evidence == pytest.approx(-np.log(3 * (3.1 * unit) ** 3), abs=1e-5)
    expected = [exact.mean(), exact.std(), *exact.interval(0.95)]
    assert list(solution.summary().loc["top"]) == pytest.approx(expected, rel=5e-3)


def test_two_edges():
    with pm.Model() as model:
        centre = pm.Normal("centre", 1.5, 1)
        pm.Uniform("y", centre - 2, centre + 2, observed=U)
    x = middles(1.1, 2.4)
    agrees(model, "centre", x, stats.norm.logpdf(x, 1.5) - 4 * np.log(4))


def test_an_edge_does_not_hide_an_endless_tail():
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.HalfFlat("top"), observed=U[:1])
    with pytest.raises(br.BayesregError, match="improper"):
        br.solve(model)


def test_a_peak_on_an_oblique_edge_is_left_to_the_sampler():
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.Exponential("a", 0.2) + pm.Exponential("b", 0.2), observed=U)
    with pytest.raises(pytest.fail.Exception, match=r"edge|far from normal"):
        br.solve(model)


def test_the_stated_error_covers_a_diagonal_kink():
    with pm.Model() as model:
        larger = pt.maximum(pm.Normal("a", 0, 2), pm.Normal("b", 0, 2))
        pm.Normal("y", larger, 0.5, observed=[1, 1.4])
    x = middles(-6, 8, 1400)
    log = stats.norm.logpdf(x, 0, 2) + stats.norm.logcdf(x, 0, 2)
    log += stats.norm.logpdf([1, 1.4], x[:, None], 0.5).sum(1)
    solution, evidence = br.solve(model), special.logsumexp(log) + np.log(2 * 0.01)
    assert abs(solution.log_evidence - evidence) < solution.accuracy.error < 1e-3


@pytest.mark.parametrize("prior", [pm.Normal, pm.Logistic])
def test_a_pole_takes_away_moments(prior):
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, 2, shape=2), prior("b", 0, 2)
        pm.Normal("y", pt.stack([a[0], a[1], b]), 1, observed=[1, 12, 1])
        cases = {
            "ratio": (a[0] / b, 0),
            "distant": (1 / a[1], 0),
            "square": (a[0] / b**2, 0),
            "power": (b**-1, 0),
            "tangent": (pt.tan(b), 0),
            "root": (abs(b) ** -0.5, 1),
            "bounded": (pt.tanh(a[0] / b), 2),
            "cancelled": (pt.sin(b) / b, 2),
            "positive": (a[0] / (1 + b**2), 2),
        }
        for name, (graph, _) in cases.items():
            pm.Deterministic(name, graph)
    table = br.solve(model).summary()
    found = table.loc[list(cases), ["mean", "sd"]].count(axis=1)
    assert found.to_dict() == {name: moments for name, (_, moments) in cases.items()}
    assert np.isfinite(table[["lower", "upper"]]).all(axis=None)


def _solved(potential=None, sd=1, total_size=None):
    with pm.Model() as model:
        b = pm.Normal("b", 0, sd)
        if potential:
            pm.Potential("p", potential(b))
        pm.Normal("y", b, observed=U, total_size=total_size)
    return br.solve(model)


def _has_bayes_factor(*solutions):
    return br.compare(solutions).weights["posterior"].notna().all()


def test_only_the_same_potentials_cancel():
    def shifted(k, sd=1):
        return _solved(lambda b: -(b**2) - pm.Data("k", k), sd)

    def long(k):
        return _solved(lambda b: -((b - k * np.eye(2000)[1000]) ** 2).sum())

    one = shifted(0.0)
    assert _has_bayes_factor(one, shifted(0.0))
    assert not _has_bayes_factor(one, shifted(5.0))
    assert not _has_bayes_factor(one, shifted(0.0, sd=10))
    assert not _has_bayes_factor(long(1), long(4))


def test_a_rescaled_likelihood_is_not_compared_with_a_plain_one():
    plain = _solved()
    assert _has_bayes_factor(plain, _solved(total_size=4))
    found = br.compare([plain, _solved(total_size=100)])
    assert found.weights[["posterior", "bic_weight", "stacking_weight"]].isna().all(axis=None)
    assert "total_size of y" in found.cautions()[0]
