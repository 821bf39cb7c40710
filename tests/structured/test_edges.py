"""Awkward data and formulas get a right answer or a clear message."""

import re

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg._display.cautions import code_of
from tests.structured.dense import Dense, beta_22, grid, half_cauchy, same

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")


def codes(result):
    return {code_of(caution) for caution in result.cautions()}


def ones(rows):
    return np.ones((len(rows), 1))


def in_groups(count, size=8):
    rng, g = np.random.default_rng(count), np.repeat(np.arange(count), size)
    x = rng.normal(size=len(g))
    return pd.DataFrame({"g": g, "x": x, "y": x + 1.5 * g + rng.normal(size=len(g))})


def dense_groups(data):
    def covariance(t, a, b):
        return np.eye(len(a)) + np.exp(2 * t[0]) * same(a["g"])

    points = grid((half_cauchy, -18, 9, 0.05))
    return Dense(data, ones, lambda rows: rows["x"][:, None], covariance, *points, len(data))


def test_two_groups_leave_some_moments_undefined():
    dense, fit = dense_groups(data := in_groups(2)), br.fit("y ~ x + (1 | g)", data, prior="g")
    assert fit.log_evidence == pytest.approx(dense.log_evidence, abs=1e-6)
    table, sd = fit.summary(), fit.groups.summary().iloc[0]
    assert np.isnan([table.at["Intercept", "sd"], sd["sd"], *fit.group_effects().sd]).all()
    assert np.isfinite([table.at["x", "sd"], sd["mean"], *table["upper"], fit.sigma.sd[0]]).all()
    assert dense.scale_cdf(np.exp(dense.points[:, 0]), sd["upper"]) == pytest.approx(
        0.975, abs=1e-4
    )
    known, new = fit.predict(pd.DataFrame({"x": [0, 0], "g": [1, 7]})).sd
    assert np.isfinite(known)
    assert np.isnan(new)
    assert np.isnan(fit.posterior.cov.at["Intercept", "x"])
    assert "heavy-tail" in codes(fit)
    assert np.isnan(br.average("y ~ x + (1 | g)", data).summary().at["Intercept", "sd"])
    light = br.fit("y ~ x + (1 | g)", data, group_prior="half-normal")
    assert np.isfinite(light.groups.sd[0])
    assert "few-groups" in codes(light)


def test_three_groups_have_a_variance_with_a_long_tail():
    dense, fit = dense_groups(data := in_groups(3)), br.fit("y ~ x + (1 | g)", data, prior="g")
    each = dense.weights * np.exp(2 * dense.points[:, 0]) * dense.noise * 23 / 21
    # Beyond the grid the terms fall as exp(-t).
    second = each.sum() + each[-1] / np.expm1(0.05)
    assert fit.groups.mean[0] ** 2 + fit.groups.sd[0] ** 2 == pytest.approx(second, rel=1e-4)


@pytest.mark.parametrize("step", [1, 2])
def test_a_random_walk(step):
    rng = np.random.default_rng(2)
    data = pd.DataFrame(rng.normal(size=(60, 2)).cumsum(axis=0), columns=["x", "y"])
    data["t"] = step * np.arange(60)

    def covariance(t, a, b):
        return np.tanh(t[0]) ** np.abs(np.subtract.outer(a["t"], a["t"]))

    points = grid((beta_22, -9, 9, 0.04))
    dense = Dense(data, ones, lambda rows: rows["x"][:, None], covariance, *points, 60)
    fit = br.fit("y ~ x + ar1(t)", data, prior="g")
    assert fit.log_evidence == pytest.approx(dense.log_evidence, abs=1e-5)
    assert fit.rho.mean[0] == pytest.approx(dense.weights @ np.tanh(points[0][:, 0]), abs=1e-6)
    assert dense.scale_cdf(1, fit.sigma.quantile(0.9)[0]) == pytest.approx(0.9, abs=1e-4)
    assert codes(fit) >= {"unit-root", *["time-step"] * (step - 1)}


def test_independent_random_walks_are_not_related():
    walks = np.random.default_rng(0).normal(size=(12, 100, 2)).cumsum(axis=1)
    tables = (pd.DataFrame(walk, columns=["x", "y"]) for walk in walks)
    assert max(br.average("y ~ x + ar1()", t).inclusion.at["x", "posterior"] for t in tables) < 0.9


def test_units_order_and_names_change_nothing(panel):
    formula = "y ~ x + (x || firm) + ar1(year, firm)"
    other = panel.sort_values("x").assign(x=panel["x"] * 1e6, y=panel["y"] + 1e7)
    other = other.assign(firm=-other["firm"].str[1].astype(int), year=other["year"] - 2004)
    one, two = (br.fit(formula, data) for data in (panel, other))
    assert one.log_evidence == pytest.approx(two.log_evidence, abs=1e-4)
    np.testing.assert_allclose(one.groups.mean, two.groups.mean * [1, 1e6], rtol=1e-3)


def test_frequencies_are_repeated_rows(panel):
    counts = 1 + np.arange(42) % 3
    options = {"controls": "z", "weights": "w"}
    counted = br.fit("y ~ x + (x || firm)", panel.assign(n=counts), frequencies="n", **options)
    repeated = br.fit("y ~ x + (x || firm)", panel.loc[panel.index.repeat(counts)], **options)
    assert counted.log_evidence == pytest.approx(repeated.log_evidence, abs=1e-7)
    pd.testing.assert_frame_equal(counted.summary(), repeated.summary(), rtol=1e-6)


@pytest.mark.parametrize(
    ("terms", "controls", "expanded"),
    [
        ("x + z", ["firm", "C(year)"], "x + z + firm + C(year)"),
        ("x + firm", ["firm", "region"], "x + firm"),
        ("x", ["region", "firm", "z", "I(2 * z)"], "x + firm + z"),
        ("x", ["region", "region:year"], "x + region + region:year"),
        ("x * region", ["region"], "x * region"),
    ],
)
def test_controls_under_the_flat_prior_are_least_squares(panel, terms, controls, expanded):
    fit = br.fit(f"y ~ {terms}", panel, controls=controls, prior="flat", weights="w")
    whole = br.fit(f"y ~ {expanded}", panel, prior="flat", weights="w")
    slopes = fit.summary()[1:]
    pd.testing.assert_frame_equal(slopes, whole.summary().loc[slopes.index], rtol=1e-6)
    pd.testing.assert_frame_equal(fit.predict().summary(), whole.predict().summary(), rtol=1e-6)


def test_a_large_control_factor_is_absorbed():
    rng, firm = np.random.default_rng(0), np.repeat(np.arange(30_000), 2)
    level = rng.normal(size=30_000)[firm]
    x = level + rng.normal(size=60_000)
    data = pd.DataFrame({"firm": firm, "x": x, "y": 0.5 * x + 3 * level + rng.normal(size=60_000)})
    fit = br.fit("y ~ x", data, controls="C(firm)", prior="flat")
    dx, dy = data[["x", "y"]].diff()[1::2].to_numpy().T
    assert fit.coefficients["x"] == pytest.approx(dx @ dy / (dx @ dx), rel=1e-9)
    with pytest.warns(br.BayesregWarning, match="new level of a control"):
        assert np.isnan(fit.predict(pd.DataFrame({"firm": [1, -1], "x": 0})).mean).tolist() == [
            0,
            1,
        ]


def test_nested_terms_and_the_dot(panel):
    data = panel[["y", "x", "region", "kind"]]
    nested = br.fit("y ~ . + (1 | region/kind)", data)
    assert nested.posterior.names == ("Intercept", "x")
    assert list(nested.groups.index) == list(nested.icc.index) == ["region", "region:kind"]
    joined = data.assign(cell=data["region"] + data["kind"])
    spelled = br.fit("y ~ x + (1 | cell) + (1 | region)", joined)
    assert nested.log_evidence == pytest.approx(spelled.log_evidence, abs=1e-7)
    assert nested.group_effects("region:kind").index[0].startswith("r0:")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + (1 | row)", {}, "Each level of row has one row"),
        ("y ~ x + (1 | one)", {}, "two groups or more"),
        ("y ~ x + ar1(year)", {}, "same time.*name their column"),
        ("y ~ x + ar1(z)", {}, "must be whole numbers"),
        ("y ~ x + ar1(kind)", {}, "no date like the others"),
        ("y ~ x + ar1(year, row)", {}, "no series has two rows"),
        ("y ~ x + ar1() + ar1(row)", {}, "more than one ar1"),
        ("y ~ x:ar1()", {}, "term of its own"),
        ("y ~ x + 1 | firm", {}, "in brackets"),
        ("y ~ x - (1 | firm)", {}, "only be added"),
        ("y ~ x + (1 | )", {}, "needs effects, a bar and a column"),
        ("y ~ x + (1 | frm)", {}, "Did you mean 'firm'"),
        ("y ~ (1 | firm) + (x | firm)", {}, "varies by firm twice"),
        ("y ~ x + (one | firm)", {}, "one is constant"),
        ("y ~ x + (1 | firm) + (1 | firm:region)", {}, "cannot be told from"),
        ("y ~ x + (1 | region)", {"controls": "firm"}, "cannot be told from"),
        ("y ~ x + region", {"controls": "firm"}, r"determine region\[T.r1\]"),
        ("y ~ x", {"controls": "C(row)"}, "cannot determine"),
        ("y ~ x", {"controls": "y"}, "cannot hold the response"),
        ("y ~ 0 + x", {"controls": "firm", "prior": "flat"}, "need an intercept"),
        ("level ~ x + (1 | firm)", {}, "almost no noise"),
        ("level ~ x", {"controls": "firm"}, "exactly"),
        ("y ~ x", {"group_prior": "half-normal"}, "needs a group term"),
        ("y ~ (1 | firm)", {"group_prior": "gamma"}, "Unknown group prior"),
        ("y ~ (1 | firm)", {"group_prior": "half-normal", "prior": "anova"}, "its own prior"),
        ("y ~ x + (1 | firm)", {"prior": "empirical-bayes"}, "does not take group terms"),
        ("y ~ region / two", {"prior": "anova"}, "lower-order terms"),
        ("y ~ x + ar1()", {"frequencies": "1 + one"}, "cannot have frequencies"),
    ],
)
def test_refusals(panel, formula, options, message):
    data = panel.assign(row=np.arange(42), one=1, level=panel["firm"].str[1].astype(float) ** 2)
    with pytest.raises(br.BayesregError, match=message):
        br.fit(formula, data.assign(two=["p", "q"] * 21), **options)


def test_other_analyses_refuse_dependent_rows(panel, tmp_path):
    for run in br.least_squares, br.best_subsets, br.classify:
        with pytest.raises(br.BayesregError, match="are for fit and average"):
            run("y ~ x + (1 | firm)", panel)
    with pytest.raises(br.BayesregError, match="without its rows"):
        br.save(br.fit("y ~ x + (1 | firm)", panel), tmp_path / "fit.npz", rows=False)


def test_a_saturated_design_points_to_a_group_term(data_dir):
    model = "RT ~ shape * color * ID", data_dir / "puzzles.csv"
    assert any("Saturated" in each and "(1 | ID)" in each for each in br.fit(*model).cautions())
    with pytest.raises(br.BayesregError, match=r"add \(1 \| ID\)"):
        br.fit(*model, prior="anova")


def test_time_folds_start_when_there_is_history_to_fit():
    rng = np.random.default_rng(0)
    table = {"t": np.tile(np.arange(6), 5), "firm": np.repeat(list("abcde"), 6)}
    table |= {"x": rng.normal(size=30), "y": rng.normal(size=30)}
    found = br.assess(br.fit("y ~ x + ar1(t, firm)", table), folds="time", bootstrap=0)
    assert np.isfinite(found.criteria["cv_error"])
    assert any("too little history" in caution for caution in found.cautions())


def leftover(formula, table):
    found = br.fit(formula, table).cautions()
    return " ".join(each for each in found if each.startswith("Beyond what the model allows"))


def test_a_season_that_the_formula_lacks_is_noticed():
    rng, t = np.random.default_rng(0), np.arange(180)
    noise = np.convolve(rng.normal(size=200), 0.5 ** np.arange(21), "valid")
    table = pd.DataFrame({"t": t, "y": noise + 1.5 * rng.normal(size=12)[t % 12]})
    assert re.search("(12|24) steps apart", leftover("y ~ 1 + ar1(t)", table))
    table["month"] = [f"m{each}" for each in t % 12]
    assert "differ by month" in leftover("y ~ 1 + ar1(t)", table)
    assert not leftover("y ~ month + ar1(t)", table)
    assert not leftover("y ~ 1 + ar1(t)", table.assign(y=noise))


def test_the_effective_parameters_of_a_series_are_about_their_number():
    lake = br.fit("level ~ year + ar1(year)", br.dataset("lakehuron"))
    assert 1 < br.leave_one_out(lake).p < 5  # two coefficients, σ and ρ
    sleep = br.dataset("sleepstudy")
    fit = br.fit("Reaction ~ Days + (1 | Subject)", sleep)
    left = br.leave_one_out(fit)
    assert left.p + left.elpd == pytest.approx(fit.predict().logpdf(sleep["Reaction"]).sum())


def test_weights_far_from_one_get_advice_that_undoes_their_unit():
    rng = np.random.default_rng(0)
    g = np.arange(60) % 10
    table = pd.DataFrame({"g": g, "y": rng.normal(size=10)[g] + rng.normal(size=60), "w": 1e-4})
    with pytest.warns(br.BayesregWarning, match="typical weight is 0.0001") as caught:
        br.fit("y ~ (1 | g)", table, weights="w")
    mended = br.fit("y ~ (1 | g)", table, weights=str(caught[0].message).split("'")[1])
    assert mended.groups.mean == pytest.approx(br.fit("y ~ (1 | g)", table).groups.mean)
