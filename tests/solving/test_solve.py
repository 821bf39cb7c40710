"""`solve` against evidences and posteriors that are derived by hand."""

from functools import cache

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bayesreg as br
from bayesreg._core.facade import inner
from bayesreg._solving import posterior
from bayesreg._solving.conditional import Conditional
from bayesreg._solving.reading import Reading
from bayesreg._validation.pymc.settings import quiet
from benchmarks import solving_cases as cases
from benchmarks.solving_cases import ERRORS, SCORES, integral, normal

RNG = np.random.default_rng(0)
X = np.linspace(-1, 1, 12)
Y = 0.4 + 0.8 * X + 0.5 * RNG.normal(size=12)
GROUP = np.arange(12) % 4
SAME = GROUP[:, None] == GROUP


@cache
def solved(case):
    model, evidence = case()
    return br.solve(model), evidence


def closed(solution):
    conditional = inner(solution).posterior.conditional
    return set(conditional.names(conditional.inner))


@pytest.mark.parametrize(
    "case", [c for c in cases.DOZEN + cases.LARGE if c is not cases.lkj_slopes] + cases.NEAR_MISSES
)
def test_evidences_match_those_derived_by_hand(case):
    solution, evidence = solved(case)
    allowed = 1e-4 if solution.accuracy.kind == "exact" else 1e-3
    assert solution.log_evidence == pytest.approx(evidence(), abs=allowed)


def test_near_misses_are_not_taken_for_gaussian():
    found = [closed(solved(case)[0]) for case in cases.NEAR_MISSES]
    assert found == [set(), {"a"}, {"a"}]


def test_the_guard_catches_a_false_proof(monkeypatch):
    monkeypatch.setattr(posterior, "gaussian_variables", lambda density, sizes: list(sizes))
    monkeypatch.setattr(posterior, "_sampled", lambda reading, reason, seed: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        br.solve(cases.clipped_mean()[0])


def test_eight_schools_has_the_posterior_of_a_fine_sum():
    tau = np.linspace(0, 300, 60_001)[1::2, None]
    total = tau**2 + ERRORS**2
    precision = 1 / 25 + np.sum(1 / total, 1, keepdims=True)
    mu = np.sum(SCORES / total, 1, keepdims=True) / precision
    log = (
        mu**2 * precision
        - np.log(precision)
        - np.sum(SCORES**2 / total + np.log(total), 1)[:, None]
    )
    weights = special.softmax(log / 2 + stats.halfcauchy.logpdf(tau, scale=5)).ravel()
    pull = (ERRORS**2 / total)[:, 0]
    mean = pull * mu.ravel() + (1 - pull) * SCORES[0]
    variance = (1 - pull) * ERRORS[0] ** 2 + pull**2 / precision.ravel()

    table = solved(cases.eight_schools)[0].summary(0.9)
    assert list(table.index[:3]) == ["mu", "tau", "theta[A]"]
    first, spread = table.loc["theta[A]"], table.loc["tau"]
    assert first["mean"] == pytest.approx(weights @ mean, 1e-4)
    assert first["sd"] ** 2 == pytest.approx(
        weights @ (variance + mean**2) - first["mean"] ** 2, 1e-4
    )
    assert weights @ stats.norm.cdf(first["upper"], mean, variance**0.5) == pytest.approx(
        0.95, 1e-4
    )
    assert spread["sd"] ** 2 + spread["mean"] ** 2 == pytest.approx(
        weights @ tau.ravel() ** 2, 1e-4
    )
    ends = np.interp([0.05, 0.95], np.cumsum(weights), tau.ravel() + 0.005)
    assert list(spread[["lower", "upper"]]) == pytest.approx(ends, 2e-3)


def test_a_non_centred_deterministic_has_the_centred_posterior():
    with pm.Model(coords={"school": list("ABCDEFGH")}) as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        theta = pm.Deterministic("theta", mu + tau * pm.Normal("eta", shape=8), dims="school")
        pm.Deterministic("beats", theta[0] > theta[2])
        pm.Normal("y", theta, ERRORS, observed=SCORES)
    solution, centred = br.solve(model), solved(cases.eight_schools)[0].summary()
    assert np.allclose(solution.summary().loc[centred.index], centred, atol=2e-3)
    assert 0.5 < solution.summary().loc["beats", "mean"] < 0.7
    assert any("summary of beats is sampled" in line for line in solution.findings())


def test_flat_priors_give_student_intervals_and_the_usual_bic():
    solution = solved(cases.flat_priors)[0]
    y, x = inner(solution).reading.responses["y"], np.arange(1980.0, 2020)
    line, row = stats.linregress(x, y), solution.summary().loc["beta[1]"]
    ends = stats.t.interval(0.95, 38, line.slope, line.stderr)
    assert [row["lower"], row["upper"]] == pytest.approx(ends, 1e-6)
    rss = np.sum((y - line.intercept - line.slope * x) ** 2)
    assert solution.bic == pytest.approx(40 * np.log(2 * np.pi * np.e * rss / 40) + 3 * np.log(40))


def test_a_band_has_the_variances_of_the_dense_matrix():
    with pm.Model() as model:
        walk = pm.AR("walk", [0.5, 0.3], init_dist=pm.Normal.dist(), steps=28)
        pm.Normal("y", pm.Normal("a") + walk, 1, observed=np.sin(np.arange(30)))
    steps = np.eye(30) - 0.5 * np.eye(30, k=-1) - 0.3 * np.eye(30, k=-2)
    steps[1, 0] = 0
    design = np.c_[np.eye(30), np.ones(30)]
    precision = design.T @ design + np.diag(np.eye(31)[-1])
    precision[:30, :30] += steps.T @ steps
    solution, covariance = br.solve(model), np.linalg.inv(precision)
    assert inner(solution).posterior.conditional.pattern.width == 2
    assert np.allclose(solution.summary()["sd"], np.diag(covariance) ** 0.5)
    assert np.allclose(solution.summary()["mean"], covariance @ design.T @ np.sin(np.arange(30)))


def _labelled():
    pm.modelcontext(None).add_coords({"group": range(4), "row": range(12)})
    effect = pmd.ZeroSumNormal("effect", core_dims="group", dims="group")
    index, y = pmd.as_xtensor(GROUP, dims=["row"]), pmd.as_xtensor(Y, dims=["row"])
    pmd.Normal("y", effect.isel(group=index), 0.5, observed=y, dims="row")
    return normal(Y, SAME - 1 / 4 + 0.25 * np.eye(12))


def _missing():
    with pytest.warns(pm.exceptions.ImputationWarning):
        pm.Normal("y", pm.Normal("b") * X, 0.5, observed=np.where(GROUP == 1, np.nan, Y))
    seen = GROUP != 1
    return normal(Y[seen], np.outer(X[seen], X[seen]) + 0.25 * np.eye(9))


def _summed():
    walk = pt.cumsum(pm.Normal("steps", shape=12))
    slope = pt.einsum("ij,j->i", np.c_[X], pm.Normal("b", shape=1))
    pm.MvNormal("y", walk + slope, cov=0.2 + np.eye(12), observed=Y)
    ones = np.tri(12)
    return normal(Y, ones @ ones.T + np.outer(X, X) + 0.2 + np.eye(12))


def _potential():
    a = pm.Normal("a")
    pm.Potential("data", pm.logp(pm.Normal.dist(a, 0.5), Y))
    return normal(Y, 1 + 0.25 * np.eye(12))


def _counts():
    y = np.array([3, 7, 4, 6])
    pm.Poisson("y", pm.Gamma("rate", 2, 0.5), observed=y)
    top = special.gammaln(22) - 22 * np.log(4.5) - special.gammaln(y + 1).sum()
    return top + 2 * np.log(0.5)


def _shares():
    counts = np.array([5, 9, 2, 4])
    pm.Multinomial("y", 20, pm.Dirichlet("p", np.full(4, 2.0)), observed=counts)
    return stats.dirichlet_multinomial.logpmf(counts, np.full(4, 2.0), 20)


def _huge_units():
    centre, sd = pm.Normal("centre", 0, 1e9), pm.LogNormal("sd", np.log(1e4), 1)
    pm.StudentT("y", nu=4, mu=centre, sigma=sd, observed=3e8 + 1e4 * Y)
    priors = [stats.norm(0, 1e9), stats.lognorm(1, scale=1e4)]

    def given(centre, sd):
        return stats.t.logpdf(3e8 + 1e4 * Y, 4, centre, sd).sum()

    return integral(given, priors, [(3e8 - 2e4, 3e8 + 3e4), (1e3, 3e4)], 50)


def _frequency():
    t = np.arange(8.0) ** 1.3
    y = np.sin(2.3 * t) + 0.4 * Y[:8]
    pm.Normal("y", pm.Normal("a") * pt.sin(pm.Uniform("omega", 0, 6) * t), 0.6, observed=y)

    def given(omega):
        return normal(y, np.outer(np.sin(omega * t), np.sin(omega * t)) + 0.36 * np.eye(8))

    return integral(given, [stats.uniform(0, 6)], [(0, 6)], 600)


def _mixture():
    y, means = np.r_[Y - 3, Y[:6] + 3], pm.Normal("means", 0, 4, shape=2)
    pm.NormalMixture("y", [0.5, 0.5], means, sigma=0.7, observed=y)
    alone = (normal(part, 16 + 0.49 * np.eye(len(part))) for part in (y[:12], y[12:]))
    return sum(alone) + 17 * np.log(0.5)


def _change_point():
    """Which rows a coefficient touches depends on θ, so zeros found at one θ do not last."""
    x, y = np.linspace(0, 1, 28), np.sin(np.arange(28.0)) + 3 * (np.arange(28) > 20)
    pair = np.arange(28) // 2
    u, cut = pm.Normal("u", shape=15), pm.Uniform("cut", 0, 1, initval=0.02)
    pm.Normal("y", u[pair] + pt.switch(x < cut, u[14], 0), 1, observed=y)
    same = (pair[:, None] == pair) + np.eye(28)
    logs = [normal(y, same + np.outer(x <= end, x <= end)) for end in x[:-1]]
    return special.logsumexp(logs) - np.log(27)


@pytest.mark.parametrize(
    "build",
    [_labelled, _missing, _summed, _potential, _counts, _shares, _huge_units, _frequency, _mixture,
     _change_point],
)  # fmt: skip
def test_other_ways_to_write_a_model(build):
    with pm.Model() as model:
        evidence = build()
    solution = br.solve(model)
    assert solution.accuracy.kind != "sampled"
    assert abs(solution.log_evidence - evidence) < max(1e-4, 4 * (solution.accuracy.error or 0))
    assert np.isfinite(solution.summary()).all(axis=None)
    assert solution.findings()


def test_a_funnel_that_is_not_gaussian_is_left_to_the_sampler(monkeypatch):
    monkeypatch.setattr(posterior, "_sampled", lambda reading, reason, seed: pytest.fail(reason))
    with pm.Model() as model:
        u = pm.Normal("1|group", 0, pm.HalfNormal("tau"), shape=2)
        pm.Poisson("y", pt.exp(u[GROUP % 2]), observed=GROUP // 2)
    with pytest.raises(pytest.fail.Exception, match=r"funnel|far from normal"):
        br.solve(model)


@quiet()
def test_stacks_give_the_densities_that_pymc_does():
    with pm.Model() as model:
        s, p, w = pm.Weibull("s", 2, 1), pm.Beta("p", 2, 3), pm.Dirichlet("w", np.ones(3))
        a = pm.TruncatedNormal("a", pm.Logistic("m"), s, lower=-1, upper=3, shape=4)
        root, *_ = pm.LKJCholeskyCov("root", n=3, eta=2, sd_dist=pm.Exponential.dist(1))
        pm.MvStudentT("t", nu=3 + s, mu=a[:3], chol=root, observed=Y.reshape(4, 3))
        pm.MvNormal("by_precision", 0, tau=root @ root.T, observed=Y[:3])
        pm.ZeroInflatedNegativeBinomial("z", psi=p, mu=pt.exp(a[GROUP]), alpha=s, observed=GROUP)
        pm.OrderedProbit("o", a[0] * X, pt.cumsum(w), observed=GROUP, compute_p=False)
        pm.Categorical("c", pm.math.softmax(a), observed=GROUP)
        pm.Censored("cut", pm.LogNormal.dist(a[1], s), None, 2, observed=np.minimum(np.exp(Y), 2))
        pm.VonMises("angle", a.max(), s, observed=Y)
        pm.Potential("steps", pt.log(pt.switch(a > 1, 3, 7)) + pt.inc_subtensor(a[[0, 0]], s))
        pm.Potential("solved", pt.linalg.solve(root, w) - abs(a[::-1][1:]))
    reading = Reading(model)
    conditional = Conditional(reading, reading.log_density, [])
    rows = conditional.start + 0.4 * np.random.default_rng(1).normal(
        size=(5, len(conditional.start))
    )
    expected = reading.sampler.graphs.log_density(rows)
    assert np.isfinite(expected).all()
    assert conditional.log_integral(rows) == pytest.approx(expected, rel=1e-7)


def test_a_moment_that_does_not_exist_is_nan():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), pm.HalfCauchy("sigma", 1), observed=Y[:2])
    table = br.solve(model).summary()
    assert np.isfinite(table["mean"]).all()
    assert table["sd"].isna().all()


def _flat_log_scale(centred):
    tau, y = pt.exp(pm.Flat("log_tau")), Y + 30 * GROUP  # the plateau lies far below the peak
    u = pm.Normal("u", 0, tau, shape=4) if centred else tau * pm.Normal("u", shape=4)
    pm.Normal("y", u[GROUP], 0.5, observed=y)


IMPROPER = {
    "repeated": lambda: pm.Normal("y", pm.Flat("a") + pm.Flat("b"), pm.HalfNormal("s"), observed=Y),
    "unused": lambda: [pm.Flat("b"), pm.Normal("y", pm.Normal("a"), observed=Y)],
    "centred": lambda: _flat_log_scale(True),
    "non-centred": lambda: _flat_log_scale(False),
    "separated": lambda: pm.Bernoulli(
        "y", logit_p=pm.Flat("a") + pm.Flat("b") * X, observed=X > 0.3
    ),
    "ridge": lambda: pm.Poisson("y", pt.exp(pm.Flat("a") + pm.Flat("b")), observed=GROUP),
    "too few": lambda: pm.Normal("y", pm.Flat("a"), pm.HalfFlat("s"), observed=Y[:2]),
    "exact fit": lambda: pm.Normal("y", pm.Normal("a"), pm.HalfNormal("s"), observed=np.ones(5)),
    "product": lambda: pm.Normal("y", pm.Flat("a") * pm.Normal("b", 1, 1), observed=Y),
    "growing": lambda: pm.Potential("p", pm.Normal("a") ** 2),
}


@pytest.mark.parametrize("name", IMPROPER)
def test_an_improper_posterior_is_refused(name):
    with pm.Model() as model:
        IMPROPER[name]()
    with pytest.raises(br.BayesregError, match="improper"):
        br.solve(model)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pm.Normal("y", pm.Bernoulli("k", 0.5), observed=Y), "discrete k"),
        (lambda: pm.Normal("a"), "no data"),
        (lambda: pm.Normal("y", observed=Y), "no free variables"),
        (lambda: pm.Poisson("y", pm.Gamma("a", 1, 1), observed=[-1]), "zero or undefined"),
        (lambda: pm.Normal("y", pm.Normal("a", shape=20_001)[0], observed=Y), "limited to 20,000"),
        (lambda: pm.Normal("y", pm.Laplace("a", 0, 1, shape=2001)[0], observed=Y), "up to 2,000"),
        (
            lambda: pm.Normal("y", pm.Normal("a") + pm.Normal.dist(), observed=Y),
            "in place of a named",
        ),
    ],
)
def test_what_cannot_be_solved_gets_a_message(build, message):
    with pm.Model() as model:
        build()
    with pytest.raises(br.BayesregError, match=message):
        br.solve(model)


def test_many_parameters_that_are_not_gaussian_are_sampled():
    counts = np.arange(18) % 7
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 6, 2, shape=18), observed=counts)
    solution = br.solve(model)
    assert solution.accuracy.kind == "sampled"
    evidence = stats.nbinom.logpmf(counts, 6, 2 / 3).sum()
    assert abs(solution.log_evidence - evidence) < 4 * solution.accuracy.error < 0.1
    assert np.allclose(solution.summary()["mean"], (6 + counts) / 3, atol=0.05)
    assert solution.tables()["diagnostics"].frame["r_hat"].max() < 1.01
    assert "Sampled with NUTS: rate" in solution.findings()[1]
    assert br.check(solution, draws=1000).verdict == "agree"
