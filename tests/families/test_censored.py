"""Censored responses, against reference values, closed forms and sums over a grid."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

import bayesreg as br

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
LUNG = "censored(log(time), right=died == 0) ~ age + sex"


@pytest.fixture(scope="module")
def lung():
    return br.fit(LUNG, br.dataset("lung"))


def test_lung_has_its_reference_posterior(lung):
    assert lung.log_evidence == pytest.approx(-292.916137, abs=0.02)
    found = pd.concat([lung.summary(), lung.sigma.summary()])
    known = {"age": (-0.0231425, 0.00842109), "sex[T.male]": (-0.514901, 0.155793)}
    for name, (mean, sd) in (known | {"sigma": (1.061609, 0.0600793)}).items():
        np.testing.assert_allclose(found.loc[name, ["mean", "sd"]], [mean, sd], atol=0.02 * sd)


def test_time_ratios_and_survival_curves(lung):
    assert lung.ratios().at["sex[T.male]", "ratio"] == pytest.approx(np.exp(-0.5149), rel=0.005)
    assert lung.findings()[0].startswith("Time ratios")
    new, times = {"age": [60], "sex": ["male"]}, np.array([0, 100, 365, 1000])
    draws = lung.predict(new, original_scale=True).sample(20_000)
    np.testing.assert_allclose(
        lung.survival(times, new).iloc[0], (draws > times).mean(0), atol=0.012
    )


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("x + (x | g)", {"weights": "w"}),
        ("x + spread(b)", {"controls": "g"}),
        ("s(x) + (1 | g)", {"prior": "independent"}),
    ],
)
def test_with_no_row_censored_it_is_the_closed_form(terms, options):
    rng = np.random.default_rng(0)
    x, g, w = rng.normal(size=64), np.arange(64) % 8, rng.uniform(0.5, 2, 64)
    y = 40 * (x + rng.normal(size=8)[g] + rng.normal(size=64))
    table = pd.DataFrame({"x": x, "g": g.astype(str), "b": x > 0, "w": w, "y": y})
    exact = br.fit(f"y ~ {terms}", table, **options)
    fit = br.fit(f"censored(y, left=y < -1e9) ~ {terms}", table, **options)
    assert fit.log_evidence == pytest.approx(exact.log_evidence, abs=0.03)
    pairs = [(f.marginals, f.sigma, f.predict(table[:3]), f.groups) for f in (fit, exact)]
    for found, known in zip(*pairs, strict=True):
        if known is not None:
            gaps = (found.quantile([0.1, 0.9]) - known.quantile([0.1, 0.9])) / known.sd
            np.testing.assert_allclose(gaps, 0, atol=0.1)


@pytest.mark.parametrize("family", ["gaussian", "student", "gamma"])
def test_the_evidence_with_both_limits_is_the_sum_over_a_grid(family):
    y = np.random.default_rng(1).gamma(4, 0.5, 24).clip(1.2, 2.8)
    fit = br.fit("censored(y, left=y <= 1.2, right=y >= 2.8) ~ 1", {"y": y}, family=family)
    axes = np.linspace(-1, 4, 121), np.linspace(-2.2, 1.5, 38), np.linspace(-4, 5, 19)
    a, s, phi = np.ix_(*axes)
    # Without a ν, its prior just sums to 1.
    log = stats.gamma.logpdf(np.exp(phi), 2, scale=10) + phi
    log = log + (s - np.exp(s) if family == "gamma" else np.log(2))
    law = {
        "gaussian": stats.norm(a, np.exp(s)),
        "student": stats.t(2 + np.exp(phi), a, np.exp(s)),
        "gamma": stats.gamma(np.exp(-2 * s), scale=np.exp(a + 2 * s)),
    }[family]
    log = log + sum(map(law.logpdf, y[(y > 1.2) & (y < 2.8)]))
    log = log + np.sum(y == 1.2) * law.logcdf(1.2) + np.sum(y == 2.8) * law.logsf(2.8)
    total = logsumexp(log) + sum(np.log(axis[1] - axis[0]) for axis in axes)
    assert fit.log_evidence == pytest.approx(total, abs=0.01)


def test_leaving_out_a_censored_row_gives_its_tail_probability():
    table = br.dataset("lung")[:40]
    formula, row = "censored(log(time), right=died == 0) ~ 1", int(table.died.argmin())
    whole, rest = br.fit(formula, table), br.fit(formula, table.drop(row))
    tail = np.log(rest.survival(table.time[row], table[:1]).iloc[0, 0])
    assert whole.log_evidence - rest.log_evidence == pytest.approx(tail, abs=0.01)
    left_out = br.leave_one_out(whole)
    assert left_out.rows["elpd"][row] == pytest.approx(tail, abs=0.01)
    assert np.isnan(left_out.mse)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("censored(y, right=y > -1) ~ x", {}, "censored in every row, from row 0 to row 7"),
        ("censored(y, right=y > 1) ~ x", {}, "2 exact values"),
        ("censored(y, left=y < 3, right=y > 1) ~ x", {}, "both sides in .*2"),
        ("censored(y, right=y) ~ x", {}, "y is 2 in .*2.* true or false"),
        ("censored(y, right=y > 6) ~ x", {"family": "gamma"}, "is 0 in .*0.* positive"),
        ("censored(y, right=y > 6) ~ x", {"family": "poisson"}, "gaussian, student or gamma"),
        ("censored(y, right=y > 5) ~ x", {"controls": "g"}, "all censored on one side"),
        ("censored(y, y > 6) ~ x", {}, "name the side"),
        ("x ~ censored(y, right=y > 6)", {}, "only be the response"),
    ],
)
def test_refusals(formula, options, message):
    table = {"y": np.arange(8), "x": [1, 3, 2, 5, 4, 8, 6, 7], "g": [*"aaabbbcc"]}
    with pytest.raises(br.BayesregError, match=message):
        br.fit(formula, table, **options)


def test_pymc_agrees(lung):
    assert br.check(lung).verdict == "agree"
