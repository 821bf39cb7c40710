"""spread(): against reference values and dense matrices, and the advice that leads to it."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesreg as br
from bayesreg._core.facade import inner
from tests.curves import dense

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")

SPRAYS = Path(__file__).parents[1] / "cases" / "sprays.csv"


def agrees(fit, tolerance, evidence, expected):
    """Compare the evidence and, in sds, the mean and the sd of each slope and of σ."""
    found = pd.concat([fit.summary()[1:], fit.sigma.summary()])[["mean", "sd"]].to_numpy()
    assert fit.log_evidence == pytest.approx(evidence, abs=tolerance)
    assert np.abs((found - expected) / found[:, 1:]).max() < tolerance


def test_hills_has_the_reference_values():
    fit = br.fit("time ~ dist + climb + spread(climb)", br.dataset("hills"))
    expected = [[6.191998, 0.655225], [0.009745866, 0.002999004], [15.447465, 2.047590]]
    agrees(fit, 0.002, -149.967237, expected)


def test_sprays_has_the_reference_values():
    means = [0.816730, -12.132292, -9.360518, -10.745536, 2.117704, 3.333440]
    sds = [1.970245, 1.587656, 1.640623, 1.558083, 2.361894, 0.300137]
    agrees(br.fit("count ~ spray + spread(spray)", SPRAYS), 0.01, -205.343071, np.c_[means, sds])


def test_two_groups_get_welchs_interval():
    rng = np.random.default_rng(0)
    few, many = rng.normal(1, 4, 40), rng.normal(0, 1, 200)
    rows = {"y": np.r_[many, few], "g": ["a"] * 200 + ["b"] * 40}
    fit = br.fit("y ~ g + spread(g)", rows, prior="flat")
    welch = stats.ttest_ind(few, many, equal_var=False).confidence_interval()
    assert fit.summary().iloc[1][["lower", "upper"]].tolist() == pytest.approx(welch, abs=0.05)
    assert np.exp(np.ptp(fit.spread.mean)) == pytest.approx(few.std() / many.std(), rel=0.05)


@pytest.mark.parametrize("other", ["", " + (1 | site)", " + ar1(t)"])
def test_it_matches_dense_matrices_with_weights_groups_and_series(table, other):
    table = table.assign(w=1 + table.t % 2)
    new = pd.DataFrame({"x": [3, 4], "g": ["a", "b"], "site": "q", "t": [60, 61], "w": [1, 2]})
    both, n = pd.concat([table, new]), len(table)
    z = np.where(both.g == "a", 1, -1) / np.sqrt(2)
    z, x = z - z[:n].mean(), both[["x"]].to_numpy()
    same = np.equal.outer(*[pd.factorize(both.site)[0]] * 2)
    gaps = np.abs(np.subtract.outer(*[both.t.to_numpy()] * 2))
    deltas, rhos = np.arange(-1.2, 1.2, 0.1), np.arange(-0.56, 0.7, 0.08)
    # Each is the noise's correlation, the effects' covariance and a log weight.
    others = {
        "": [(gaps == 0, 0, 0.0)],
        " + (1 | site)": [
            (gaps == 0, r**2 * same, w) for r, w in np.transpose(dense.half_cauchy(1, 0.4))
        ],
        " + ar1(t)": [(rho**gaps, 0, np.log(0.75 * (1 - rho**2) * 0.08)) for rho in rhos],
    }[other]
    each, weights = [], []
    for delta in deltas:
        scales = np.exp(delta * z) / np.sqrt(both.w.to_numpy())
        for correlation, effects, weight in others:
            v = correlation * np.outer(scales, scales) + effects
            each.append(
                dense.given(v[:n, :n], x[:n], table.y.values, (x[n:], v[n:, :n], v.diagonal()[n:]))
            )
            weights.append(weight + stats.norm.logpdf(delta) + np.log(0.1))
    evidence, mean, sd = dense.mixed(each, weights)
    fit = br.fit(f"y ~ x + spread(g){other}", table, prior="g", weights="w")
    found = fit.predict(new)
    assert fit.log_evidence == pytest.approx(evidence, abs=1e-3)
    assert np.allclose([found.mean, found.sd], [mean, sd], atol=1e-3)
    assert found.sample(4000, seed=0).std(axis=0) == pytest.approx(sd, rel=0.05)


def test_leaving_a_row_out_gives_its_density_given_the_others():
    rng = np.random.default_rng(0)
    g, y = np.repeat(["a", "b"], 10), rng.normal(0, np.repeat([1, 3], 10))
    z, deltas = np.where(g == "a", 1, -1) / np.sqrt(2), np.arange(-4, 4, 0.1)

    def evidence(rows):
        variances = (np.exp(2 * delta * z[rows]) for delta in deltas)
        each = (dense.given(np.diag(v), np.zeros((len(v), 0)), y[rows]) for v in variances)
        return dense.mixed(each, stats.norm.logpdf(deltas))[0]

    fit = inner(br.fit("y ~ spread(g)", {"y": y, "g": g}))
    found = fit.model.method.leave_one_out(np.ones((1, 1), bool), np.zeros(1)).log_density
    expected = [evidence(np.arange(20)) - evidence(np.arange(20) != row) for row in (0, 19)]
    assert found[[0, 19]] == pytest.approx(expected, abs=2e-3)


def test_listed_formulas_give_its_bayes_factor_and_are_saved(table, tmp_path):
    formulas = ["y ~ s(x)", "y ~ s(x) + spread(g)"]
    average, (even, uneven) = br.average(formulas, table), (br.fit(f, table) for f in formulas)
    found = average.top_models.set_index("formula")["probability"][formulas]
    assert np.diff(np.log(found)) == pytest.approx(uneven.log_evidence - even.log_evidence)
    br.save(uneven, tmp_path / "fit.npz")
    assert br.load(tmp_path / "fit.npz").spread.mean == pytest.approx(uneven.spread.mean)


def test_a_product_gives_each_cell_a_scale(table):
    rows = table.assign(h=np.where(table.t < 30, "early", "late"))
    assert len(br.fit("y ~ spread(g:h)", rows).spread.index) == 2 + 2 + 4


def followed(fit, code):
    """Return the formula that a caution advises."""
    (text,) = [each for each in fit.cautions() if each.code == code]
    if swap := re.search(r"Write (.*) in place of (.*\))\.", text):
        return fit.formula.replace(swap[2], swap[1])
    return re.search(r"that, fit (.*?)(\. Or|\.$| with the)", text)[1]


def test_the_cautions_lead_to_a_good_model_of_mcycle():
    crash = br.dataset("mcycle")
    curve = br.fit(followed(br.fit("accel ~ times", crash), "curved-residuals"), crash)
    formula = followed(curve, "uneven-spread")
    assert formula == "accel ~ times + s(times) + spread(s(times))"
    line = br.fit("accel ~ s(times) + spread(times)", crash)
    assert followed(line, "uneven-spread").endswith("+ spread(s(times))")
    fit = br.fit(formula, crash)
    assert not fit.cautions()
    assert fit.log_evidence > curve.log_evidence + 20
    quiet, violent = fit.predict({"times": [7, 30]}).sd
    assert quiet < 5 < 25 < violent
    # The upper end from 80,000 draws of PyMC, whose own error is about 0.01 sd.
    slope, stated = fit.spread.summary().iloc[0], fit.spread.accuracy.error
    assert abs(slope["upper"] - 0.6056) < 3 * stated * slope["sd"] < 0.3 * slope["sd"]


@pytest.mark.parametrize(
    ("response", "code", "added"),
    [
        ("np.sin(x / 3) * 9 + e", "curved-residuals", "s(x)"),
        ("x * (g == 1) + e", "curved-residuals", "x:C(g)"),
        ("e * (1 + g**2)", "uneven-spread", "spread(C(g))"),
        ("e * np.exp(z)", "uneven-spread", "spread(z)"),
    ],
)
def test_advice_names_the_term_that_mends_the_misfit(response, code, added):
    rng = np.random.default_rng(0)
    rows = {"x": rng.uniform(0, 8, 300), "z": rng.uniform(-1, 1, 300), "g": np.arange(300) % 3}
    rows["y"] = eval(response, {"np": np, "e": rng.normal(size=300), **rows})
    formula = followed(br.fit("y ~ x + z + C(g)", rows), code)
    assert formula == f"y ~ x + z + C(g) + {added}"
    assert code not in {each.code for each in br.fit(formula, rows).cautions()}


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("count ~ x + spread(g)", {"family": "poisson"}, "Gaussian or Student noise"),
        ("y ~ spread(g) + spread(x)", {}, r"spread\(a \+ b\)"),
        ("y ~ spread(g, x)", {}, "sum of terms"),
        ("y ~ spread(1)", {}, "sum of terms"),
        ("y ~ spread((1 | g))", {}, "no group term"),
        ("y ~ spread(I(0 * x))", {}, "is constant"),
        ("y ~ spread(C(t))", {}, "merge some levels"),
        ("y ~ x + spread(g)", {"prior": "empirical-bayes"}, "zellner-siow"),
    ],
)
def test_what_has_no_meaning_is_refused(table, formula, options, words):
    with pytest.raises(br.BayesregError, match=words):
        br.fit(formula, table, **options)
