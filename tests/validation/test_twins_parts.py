"""Likelihoods, terms and priors compose in the twin."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import bayesreg as br
from bayesreg._data.design.building import build_design
from bayesreg._models.registry import as_prior, structure_options
from bayesreg._validation.pymc.bridge import bridge
from bayesreg._validation.pymc.reuse import reused
from bayesreg._validation.pymc.sampler import sampler_for
from bayesreg._validation.twins import likelihoods, terms
from bayesreg._validation.twins.base import Twin

CASES = Path(__file__).parents[1] / "cases"


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 24
    table = pd.DataFrame({"x": rng.normal(3, 2, n), "c": rng.normal(size=n), "g": [*"uvwz"] * 6})
    return table.assign(y=1 + rng.negative_binomial(2, 0.3, n), f=[*"aabbab"] * 4)


def twin_of(formula, data, prior, family=None, controls=None):
    options = structure_options(prior := as_prior(prior), controls)
    design = build_design(formula, data, family=family, structure=options)
    return Twin(design, prior, br.priors.HalfCauchy())


def graphs_of(twin):
    return sampler_for(twin.build(np.ones(len(twin.design.encoder.names), bool))).graphs


def law(family, eta, d, sigma):
    return {
        "gaussian": lambda: stats.norm(eta, sigma).logpdf,
        "student": lambda: stats.t(4, eta, sigma).logpdf,
        "binomial": lambda: stats.binom(40, expit(eta)).logpmf,
        "poisson": lambda: stats.poisson(np.exp(eta)).logpmf,
        "negative-binomial": lambda: stats.nbinom(d**-2, 1 / (1 + d**2 * np.exp(eta))).logpmf,
        "gamma": lambda: stats.gamma(d**-2, scale=d**2 * np.exp(eta)).logpdf,
    }[family]()


@pytest.mark.parametrize(
    ("family", "prior"),
    [
        *product(sorted(likelihoods.LIKELIHOODS.keys() - {"ordinal"}), ["g(5)"]),
        ("poisson", "independent(sd={'x': 0.3})"),
    ],
)
def test_groups_and_controls_have_the_stated_density_in_every_family(data, family, prior):
    y, x, c = (data[name].to_numpy() for name in "yxc")
    response = "cbind(y, 40 - y)" if family == "binomial" else "y"
    twin = twin_of(
        f"{response} ~ x + (1 | g)", data, prior, None if family == "gaussian" else family, "c"
    )
    graphs = graphs_of(twin)
    # Given the hyperparameters the effects are linear in white, so unit steps give the Jacobian.
    free = {"ratio_0": [0.7], "dispersion": 0.6, "log_variance_ratio": 0.2, "nu_above_2": 2.0}
    free = {name: np.array([free[name]] * 8) for name in graphs.names if "white" not in name}
    free["white"], free["white_levels"] = np.hsplit(0.3 + np.eye(8, 7, k=-1), [3])

    def read(name, size):
        return graphs.simulate(name, np.arange(size), free, predictive=False, seed=0)

    effects = np.hstack([read("coefficients", 2), read("effects(c)", 1), read("effects(g)", 4)])
    (a, slope, control, *u), z = effects[0], pd.get_dummies(data["g"]).to_numpy(float)
    sigma = read("sigma", 1)[0, 0] if family in ("gaussian", "student") else 1.0
    eta = a + slope * x + control * (c - c.mean()) + z @ u
    expected = law(family, eta, 0.6, sigma)(y).sum() + stats.halfcauchy.logpdf(0.7)
    expected += stats.norm.logpdf(u, 0, 0.7 * sigma).sum() - 0.6 * ("dispersion" in free)
    if family == "student":
        expected += stats.gamma.logpdf(2, 2, scale=10)
    expected += np.linalg.slogdet(effects[1:] - effects[0])[1]
    mean, size = y.mean(), 1.0
    if "dispersion" in free:
        sizes = np.geomspace(1, 20, 20_001)
        size = sizes[law(family, np.log(mean), sizes[:, None] ** -0.5, 1)(y).sum(axis=1).argmax()]
    if prior == "g(5)":
        weights = {"binomial": mean * (1 - mean / 40), "poisson": mean, "gamma": size}
        weights["negative-binomial"] = mean / (1 + mean / size)
        precision = np.linalg.inv(np.eye(24) / weights.get(family, 1) + 0.7**2 * z @ z.T)
        both = np.column_stack([np.ones(24), c, x])
        variance = 5 * sigma**2 * np.linalg.inv(both.T @ precision @ both)[2, 2]
        expected += stats.norm.logpdf(slope, 0, np.sqrt(variance))
    else:
        expected += stats.norm.logpdf(
            [a + slope * x.mean(), slope], [np.log(mean), 0], [2.5, 0.3]
        ).sum()
    assert graphs.log_joint(free)[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("formula", "prior"),
    [("y ~ x + (x + I(x**2) | g)", "g"), ("y ~ f * x + (1 | g)", "anova")],
)
def test_the_origin_of_x_changes_no_density_where_the_prior_applies_at_its_mean(
    data, formula, prior
):
    near, far = (graphs_of(twin_of(formula, data.assign(x=data["x"] + s), prior)) for s in (0, 50))
    points = near.scatter(3, np.random.default_rng(0))
    np.testing.assert_allclose(far.log_joint(points), near.log_joint(points), rtol=1e-8)


@pytest.mark.parametrize("prior", ["hyper-g", "nig(2, 3, 1)"])
def test_factorising_level_by_level_gives_the_dense_factors_density(data, prior, monkeypatch):
    formula = "y ~ x + (x + c | g) + (1 | f)"
    by_levels = graphs_of(twin_of(formula, data, prior))
    monkeypatch.setattr(terms, "_MOST_UNROLLED", 0)
    dense = graphs_of(twin_of(formula, data, prior))
    points = by_levels.scatter(4, np.random.default_rng(0))
    found = by_levels.log_joint(points)
    points["white"] = np.hstack([points.pop("white_levels"), points["white"]])
    # The two roots of a level's effects differ by a rotation, which the standard normals hide.
    np.testing.assert_allclose(found, dense.log_joint(points), rtol=1e-9)


def test_a_censored_student_row_has_its_tail_for_a_likelihood(data):
    twin = twin_of("censored(y, left=y < 3, right=y > 8) ~ x", data, "flat", "student")
    points = {"log_variance_ratio": [0.2], "level": [0.3], "theta": [[-0.4]], "nu_above_2": [2.0]}
    points, y = {name: np.array(value) for name, value in points.items()}, data["y"].to_numpy()
    graphs, plain = graphs_of(twin), graphs_of(twin_of("y ~ x", data, "flat", "student"))
    (a, slope), (sigma,) = (
        graphs.simulate(name, np.arange(size), points, predictive=False, seed=0)[0]
        for name, size in [("coefficients", 2), ("sigma", 1)]
    )
    t = stats.t(4, a + slope * data["x"], sigma)
    traded = np.select([y < 3, y > 8], [t.logcdf(y), t.logsf(y)], t.logpdf(y)) - t.logpdf(y)
    assert graphs.log_joint(points) - plain.log_joint(points) == pytest.approx(traded.sum())


def test_herds_of_cattle_have_the_reference_posterior():
    evidence, means, prior = -103.292, [-1.002, -1.143, -1.622, 0.721], "zellner-siow"
    formula = "cbind(incidence, size - incidence) ~ period + (1 | herd)"
    model = reused(twin_of(formula, CASES / "cbpp.csv", prior, "binomial").build(np.ones(4, bool)))
    trace, diagnostics = sampler_for(model).sample_well(4000, 2)
    assert not diagnostics.problems
    assert bridge(model, trace, seed=0)[0] == pytest.approx(evidence, abs=0.03)
    found = trace["posterior"].mean(["chain", "draw"])
    np.testing.assert_allclose(
        np.r_[found["coefficients"][1:], found["sd(herd)"]], means, atol=0.03
    )
