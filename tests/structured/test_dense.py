"""Evidence, coefficients, predictions and effects against dense matrices."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats

import bayesreg as br
from bayesreg._core.facade import inner
from bayesreg._models.solvers.blocked import Blocked
from bayesreg._models.solvers.effects import Combinations, draw_effects, expect
from bayesreg._models.terms.covariance import Covariance
from bayesreg._models.terms.effects import KINDS
from bayesreg._models.terms.series import Autoregression, Times
from tests.structured.dense import Dense, beta_22, grid, half_cauchy, same, uniform

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")

NEW = pd.DataFrame(
    {
        "x": [1.0, -2, 4, 0.5, 3],
        "z": [0.3, 1, -1, 0, 2],
        "firm": ["f0", "f3", "f3", "f6", "other"],
        "region": ["r1", "r1", "r1", "r1", "r0"],
        "year": [2009, 2012, 1998, 2010, 2004],
        "kind": ["a", "b", "c", "zzz", "a"],
        "w": [1, 2, 0.5, 1, 3],
    }
)


def ones(rows):
    return np.ones((len(rows), 1))


def slopes(rows):
    return np.column_stack([rows["x"], rows["z"]])


def pair(function):
    """Let a covariance take two tables, of which the second may be None for the same rows."""

    def covariance(theta, a, b):
        own, b = np.eye(len(a)) if b is None else 0.0, a if b is None else b
        return function(theta, a, b, own, np.outer(a["w"], b["w"]) ** -0.5)

    return covariance


def serial(t, a, b):
    gaps = np.abs(np.subtract.outer(np.asarray(a["year"]), np.asarray(b["year"])))
    return same(a["firm"], b["firm"]) * np.tanh(t) ** gaps


def assert_same(fit, dense, new, tolerance):
    assert fit.log_evidence == pytest.approx(dense.log_evidence, abs=tolerance)
    width, zero = dense.flat(new).shape[1], lambda theta: 0.0
    coefficients = dense.linear(np.eye(3, width) * [[1], [0], [0]], np.eye(3)[:, 1:], zero, zero)
    dense.assert_matches(fit.summary(), *coefficients, tolerance)
    dense.assert_matches(fit.predict(new).summary(), *dense.predict(new), tolerance)


def test_weighted_intercepts(panel):
    covariance = pair(lambda t, a, b, own, w: own * w + np.exp(2 * t[0]) * same(a.firm, b.firm))
    dense = Dense(panel, ones, slopes, covariance, *grid((half_cauchy, -20, 6, 0.04)), 42)
    fit = br.fit("y ~ x + z + (1 | firm)", panel, weights="w", prior="g")
    assert_same(fit, dense, NEW, 1e-7)
    firms = fit.group_effects().index
    effects = dense.linear(
        np.zeros((7, 1)),
        np.zeros((7, 2)),
        lambda t: np.exp(2 * t[0]) * same(firms, panel["firm"]),
        lambda t: np.exp(2 * t[0]),
    )
    dense.assert_matches(fit.group_effects("firm").summary(), *effects, 1e-7)
    for p in 0.025, 0.5, 0.975:
        ratio = np.exp(dense.points[:, 0])
        assert dense.scale_cdf(ratio, fit.groups.quantile(p)[0]) == pytest.approx(p, abs=5e-5)
        assert dense.scale_cdf(1, fit.sigma.quantile(p)[0]) == pytest.approx(p, abs=5e-5)


def test_a_weighted_panel_with_gaps_and_controls(panel):
    def flat(rows):
        dummies = same(rows["region"], ["r1", "r2"])
        return np.column_stack([ones(rows), dummies, rows["w"] - centre])

    centre, points = panel["w"].mean(), grid((beta_22, -3, 8, 0.01))
    dense = Dense(
        panel, flat, slopes, pair(lambda t, a, b, own, w: w * serial(t[0], a, b)), *points, 42
    )
    formula, controls = "y ~ x + z + ar1(year, firm)", ["region", "w"]
    fit = br.fit(formula, panel, weights="w", controls=controls, prior="g")
    seen = set(zip(panel["firm"], panel["year"], strict=True))
    gaps = [(f, y) for f in ("f1", "f2") for y in range(2000, 2009) if (f, y) not in seen]
    inside = pd.DataFrame(gaps, columns=["firm", "year"]).assign(x=1, z=0, region="r2", w=2)
    assert_same(fit, dense, pd.concat([NEW, inside]), 1e-6)
    edges = np.tanh(dense.points[:, 0] + 0.005)
    np.testing.assert_allclose(fit.rho.cdf(edges), np.cumsum(dense.weights), atol=2e-4)
    assert dense.scale_cdf(1, fit.sigma.quantile(0.975)[0]) == pytest.approx(0.975, abs=5e-5)


@pytest.mark.parametrize(
    ("terms", "axis", "covariance"),
    [
        (
            "(1 | firm) + ar1(year, firm)",
            (beta_22, -1.5, 5, 0.13),
            lambda t, a, b, own, w: np.exp(2 * t[0]) * same(a.firm, b.firm) + serial(t[1], a, b),
        ),
        (
            "(1 | firm) + (1 | kind)",
            (half_cauchy, -10, 3, 0.33),
            lambda t, a, b, own, w: (
                own
                + np.exp(2 * t[0]) * same(a.firm, b.firm)
                + np.exp(2 * t[1]) * same(a.kind, b.kind)
            ),
        ),
    ],
    ids=["serial", "crossed"],
)
def test_two_hyperparameters(panel, terms, axis, covariance):
    points, log_prior = grid((half_cauchy, -10, 3.4, 0.28), axis)
    dense = Dense(panel, ones, slopes, pair(covariance), points, log_prior, 42)
    assert_same(br.fit(f"y ~ x + z + {terms}", panel, prior="g"), dense, NEW, 2e-4)


def test_correlated_slopes(panel):
    sd, rows = panel["x"].std(), panel.sort_values("firm")
    mean = panel["x"].mean()
    z, y = np.column_stack([ones(rows), (rows["x"] - mean) / sd]), rows["y"].to_numpy()
    axes = (half_cauchy, -9, 3.1, 0.4), (half_cauchy, -7, 2.5, 0.3), (uniform, -5, 5, 0.4)
    points, log = grid(*axes)
    (a, b), r = np.exp(points[:, :2].T), np.tanh(points[:, 2])
    spread = np.array([[a * a, a * b * r], [a * b * r, b * b]]).T
    gram = 0
    for block in same(np.unique(rows["firm"]), rows["firm"]) > 0:
        v, m = np.eye(block.sum()) + z[block] @ spread @ z[block].T, np.c_[z[block, 0], y[block]]
        gram, log = gram + m.T @ np.linalg.solve(v, m), log - np.linalg.slogdet(v)[1] / 2
    tss = np.linalg.det(gram) / gram[:, 0, 0]
    weights = np.exp(log - np.log(gram[:, 0, 0]) / 2 - 20.5 * np.log(np.pi * tss))
    fit = br.fit("y ~ 1 + (x | firm)", panel)
    expected = np.log(weights.sum()) + special.gammaln(20.5)
    assert fit.log_evidence == pytest.approx(expected, abs=3e-4)
    found, weights = fit.to_dict(), weights / weights.sum()
    back = b * mean / sd  # from the intercept at the mean to that at zero
    at_zero = (a * r - back) / np.sqrt(a * a - 2 * a * r * back + back**2)
    assert found["correlations"]["Intercept, x | firm"]["mean"] == pytest.approx(
        weights @ at_zero, abs=3e-4
    )
    second = weights @ (tss / 39 * (b / sd) ** 2)
    assert np.hypot(*map(found["groups"]["x | firm"].get, ["mean", "sd"])) ** 2 == pytest.approx(
        second, rel=1e-3
    )


def test_bic_uses_the_maximum_of_the_likelihood(panel):
    x = np.column_stack([ones(panel), panel["x"], same(panel["kind"], list("bcdef"))])

    def deviance(theta):
        v = np.exp(2 * theta[0]) * same(panel["firm"]) + serial(theta[1], panel, panel)
        white = np.linalg.solve(np.linalg.cholesky(v), np.c_[x, panel["y"]])
        rss = np.linalg.lstsq(white[:, :-1], white[:, -1])[1][0]
        return 42 * (np.log(2 * np.pi * rss / 42) + 1) + np.linalg.slogdet(v)[1]

    best = optimize.minimize(deviance, [0, 0]).fun
    fit = br.fit("y ~ x + (1 | firm) + ar1(year, firm)", panel, controls="kind")
    assert fit.top_models["bic"][0] == pytest.approx(best + 10 * np.log(42), abs=1e-5)


@pytest.mark.parametrize("terms", ["(1 | firm)", "ar1(year, firm)"])
def test_leave_one_out_equals_refitting_under_a_fixed_prior(panel, terms):
    options = {"prior": "nig(a=3, b=2, scale=3)", "weights": "w", "controls": "kind"}
    left_out = br.leave_one_out(br.fit(f"y ~ x + {terms}", panel, **options)).rows
    for row in 0, 7, int(left_out["elpd"].argmin()):
        predicted = br.fit(f"y ~ x + {terms}", panel.drop(row), **options).predict(panel.loc[[row]])
        assert left_out["predicted"][row] == pytest.approx(predicted.mean[0], abs=1e-6)
        assert left_out["elpd"][row] == pytest.approx(
            predicted.logpdf(panel["y"][row])[0], abs=1e-6
        )


class Levels(list):
    key = ""


def effects(key, codes, count, z, kind):
    """Return a term as the model would make it from a design's."""
    grouping = Levels(range(count))
    grouping.key = key
    return KINDS[kind](SimpleNamespace(grouping=grouping), codes, z, None)


@pytest.mark.parametrize("layout", ["crossed", "sparse", "nested"])
@settings(max_examples=8)
@given(st.integers(0, 10**6), st.booleans(), st.booleans())
def test_the_equations_at_any_hyperparameters(layout, seed, in_time, balanced):
    levels = {"crossed": 5, "sparse": 210, "nested": 120}[layout]
    rng, n = np.random.default_rng(seed), {"crossed": 40, "sparse": 840, "nested": 180}[layout]
    lead, times = (
        np.arange(n) % (count := n // 3),
        np.arange(n) // (n // 3) * 2 + rng.integers(2, size=n),
    )
    other, block = rng.permutation(n) % levels, rng.permutation(n) % 3
    z = np.column_stack([np.ones(n), rng.normal(size=(n, 2))])
    if layout == "nested":
        other = rng.permutation(levels)[2 * lead + (np.arange(n) >= count)]
    if balanced:
        z = z[:4][np.arange(n) // count]
    terms = (
        effects("block", block, 3, 1.0 * (block > 0)[:, None], "flat"),
        effects("lead", lead, count, z[:, : (s := rng.integers(2, 4))], "correlated"),
        effects("other", other, levels, z[:, :2], rng.choice(["independent", "correlated"])),
    )
    w, columns = rng.uniform(0.5, 2, n), np.column_stack([np.ones(n), rng.normal(3, 1, (n, 3))])
    w = np.ones(n) if balanced else w
    covariance = Covariance(
        terms, Autoregression(None, Times(lead, times)) if in_time else None, w, np.ones(n)
    )
    solver, theta = Blocked(covariance, columns, nest=True), rng.normal(size=(1, covariance.size))
    assert (2 in solver.leading, solver.step == 1) == (layout == "nested", layout == "sparse")
    v = same(lead) * np.tanh(theta[0, -1]) ** abs(times[:, None] - times) if in_time else np.eye(n)
    v, roots = v / np.sqrt(np.outer(w, w)), covariance.roots(theta)
    noise, flat = v.copy(), same(block, [1, 2])
    for term, root in zip(terms[1:], roots[1:], strict=True):
        v += same(term.codes) * (term.z @ root[0] @ root[0].T @ term.z.T)
    np.testing.assert_allclose(np.linalg.norm(roots[1][0], axis=1), np.exp(theta[0, :s]))
    inverse = np.linalg.inv(v)
    gram = flat.T @ inverse @ flat
    away = inverse - inverse @ flat @ np.linalg.solve(gram, flat.T @ inverse)
    (factor,), (log_det,) = solver.whiten(theta)
    np.testing.assert_allclose(factor.T @ factor, columns.T @ away @ columns, rtol=1e-8)
    assert log_det == pytest.approx(np.linalg.slogdet(v)[1] + np.linalg.slogdet(gram)[1], abs=1e-8)

    # All of a row's effects together are the row less its noise.
    targets = Combinations(
        columns[:, :-1], [t.codes for t in terms], [t.z for t in terms], np.zeros(n)
    )
    (pull,), (variance,) = expect(solver, theta, targets)
    np.testing.assert_allclose(pull, columns - noise @ away @ columns, atol=1e-7)
    np.testing.assert_allclose(variance, np.diag(noise - noise @ away @ noise), rtol=1e-7)
    drawn = draw_effects(solver, theta.repeat(400, 0), np.ones((400, 3)), np.full(400, 2.0), rng)
    total = sum((d[:, :, t.codes] * t.z.T).sum(axis=1) for t, d in zip(terms, drawn, strict=True))
    scores = (total - pull @ [-1, -1, -1, 1]) / np.sqrt(4 * variance)
    assert abs(scores.mean(axis=0)).max() < 0.26
    assert scores.var() == pytest.approx(1, abs=0.05)


def test_the_independent_prior(panel):
    y, x = panel["y"].to_numpy(), panel["x"].to_numpy() - panel["x"].mean()
    sd = y.std(ddof=1)
    points, log = grid((half_cauchy, -14, 3, 0.2), (lambda t: t - np.exp(t), -2.5, 1, 0.05))
    ratio, sigma = np.exp(points.T) * [[1], [sd]]
    v = sigma[:, None, None] ** 2 * (np.eye(42) + ratio[:, None, None] ** 2 * same(panel["firm"]))
    v += (2.5 * sd) ** 2 + 0.1**2 * np.outer(x, x)
    pull = np.linalg.solve(v, gap := y - y.mean() - 0.5 * x)
    log += -(np.linalg.slogdet(2 * np.pi * v)[1] + pull @ gap) / 2
    weights = special.softmax(log)
    fit = br.fit("y ~ x + (1 | firm)", panel, prior="independent(mean={'x': 0.5}, sd={'x': 0.1})")
    assert fit.log_evidence == pytest.approx(special.logsumexp(log), abs=1e-5)
    found = fit.coefficients["x"], fit.sigma.mean[0], fit.groups.mean[0]
    expected = weights @ np.column_stack([0.5 + 0.01 * pull @ x, sigma, ratio * sigma])
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    assert fit.sigma.cdf(sd * np.exp(-0.525))[0] == pytest.approx(
        weights @ (points[:, 1] < -0.525), abs=2e-3
    )


def test_prior_draws_follow_the_declared_prior(panel):
    fit = br.fit("y ~ x + (1 | firm)", panel, prior="g(4)", group_prior="half-normal(2)")
    drawn = inner(fit).draw_prior(400, np.random.default_rng(0)).values
    ratio, columns = drawn["sd(firm)"] / drawn["sigma"], np.column_stack([ones(panel), panel["x"]])
    v = np.eye(42) + ratio[:, None, None] ** 2 * same(panel["firm"])
    variance = 4 * np.linalg.inv(columns.T @ np.linalg.inv(v) @ columns)[:, 1, 1]
    slopes = drawn["coefficients"][:, 1] / drawn["sigma"] / np.sqrt(variance)
    assert stats.kstest(ratio / 2, "halfnorm").pvalue > 1e-3
    assert stats.kstest(slopes, "norm").pvalue > 1e-3
    assert stats.kstest(drawn["effects(firm)"][:, 0] / drawn["sd(firm)"], "norm").pvalue > 1e-3
