"""Comparisons and verdicts. The draws are independent ones from SciPy, so nothing is compiled."""

import re

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import signal, stats

import bayesreg as br
from bayesreg._core.facade import inner
from bayesreg._validation.claims.comparisons import Series, compare_estimate, compare_share
from bayesreg._validation.claims.result import extended

COV = np.array([[1.0, 0.6], [0.6, 4.0]])
PAIR = stats.multivariate_normal([1, 10], COV)


@pytest.fixture(scope="module")
def model():
    with pm.Model(coords={"side": ["left", "right"]}) as model:
        x = pm.MvNormal("x", PAIR.mean, COV, dims="side")
        pm.Deterministic("total", x.sum())
        pm.Deterministic("grid", x[:, None] * np.array([1.0, 0.0, -2.0]))
        pm.Normal("y", 0, 1, observed=[0.5, 1.0])
    return model


@pytest.fixture
def check(model, exact_draws):
    trace = {"x": exact_draws(PAIR)}
    return lambda **claims: br.validate(model, **{"trace": trace} | claims)


def one_variable(family, *args, **kwargs):
    with pm.Model() as model:
        family("x", *args, **kwargs)
    return model


def test_a_mix_of_right_claims_agrees(check):
    result = check(
        posterior={"x": PAIR, "total": stats.norm(11, 6.2**0.5)},
        mean={"grid": [[1, 0, -2], [10, 0, -20]]},
        sd={"grid": [[1, 0, 2], [2, 0, 4]]},
        cov={("total", "x"): [[6.2, 1.6, 4.6], [1.6, 1, 0.6], [4.6, 0.6, 4]]},
        quantiles={"x": {0.9: stats.norm([1, 10], [1, 2]).ppf(0.9)}},
    )
    assert result.verdict == "agree"
    table = result.comparisons
    assert not table.duplicated(["quantity", "statistic", "detail"]).any()
    assert {"x[left]", "grid[1, 2]", "total and x[right]"} <= set(table["quantity"])


def test_labelled_claims_are_matched_by_label(check):
    sides = ["right", "left"]
    mean = pd.Series([10, 1], sides)
    cov = pd.DataFrame(COV[::-1, ::-1], sides, sides)
    median = xr.DataArray([10, 1], {"side": sides})
    assert (
        check(mean={"x": mean}, cov={"x": cov}, quantiles={"x": {0.5: median}}).verdict == "agree"
    )
    assert check(mean={"x": pd.Series([1, 10], sides)}).verdict == "disagree"


def test_elements_with_the_same_label_are_each_compared(exact_draws):
    with pm.Model(coords={"group": ["a", "a"]}) as model:
        pm.Normal("x", [0, 3], dims="group")
    trace = {"x": exact_draws(stats.norm([0, 3]), 2)}
    assert br.validate(model, mean={"x": [0, 0]}, trace=trace).verdict == "disagree"


@pytest.mark.parametrize(("value", "verdict"), [(-1000, "inconclusive"), (11, "disagree")])
def test_a_quantile_beyond_the_draws_is_never_agreed(check, value, verdict):
    assert check(quantiles={"total": {1e-4: value}}).verdict == verdict


def test_an_empty_tolerance_is_none(check):
    assert check(mean={"total": 11}, tolerance={}).verdict == "agree"


def test_new_data_are_not_rounded_to_fit(exact_draws):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b") * pm.Data("x", np.array([0])), 1, observed=[1.0])
    claims = {"predictive": {"y": stats.norm()}, "trace": {"b": exact_draws(stats.norm())}}
    with pytest.raises(br.BayesregError, match="would be rounded"):
        br.validate(model, new_data={"x": [0.5]}, **claims)


def test_marginals_of_correlated_elements_are_not_a_joint_density(check):
    result = check(posterior={"x": stats.norm([1, 10], [1, 2])})
    assert result.verdict == "agree"
    assert not {"density", "correlation"} & set(result.comparisons["statistic"])
    assert check(posterior={"x": br.Gaussian([1, 10], [1, 4])}).verdict == "disagree"


def test_our_own_distributions_can_be_claimed(attitude, exact_draws):
    predicted = br.fit("rating ~ complaints", attitude, prior="flat").predict(attitude[:2])
    reference = stats.t(28, predicted.mean, predicted.sd * (26 / 28) ** 0.5)
    model = one_variable(pm.StudentT, 28, mu=reference.args[1], sigma=reference.args[2])
    trace = {"x": exact_draws(reference, 2)}
    result = br.assert_valid(model, posterior={"x": predicted}, trace=trace)
    assert len(inner(result).curves) == 2
    moved = one_variable(pm.StudentT, 28, mu=reference.args[1] + 1, sigma=reference.args[2])
    assert br.validate(moved, posterior={"x": predicted}, trace={"x": trace["x"] + 1}).verdict == (
        "disagree"
    )


@pytest.mark.parametrize(
    ("claim", "diagnosis", "size"),
    [
        (stats.norm([1, 10.4], [1, 2]), r"like a shift of \+(.*)\.$", 0.4),
        (stats.norm([1, 10], [1, 2.4]), "like a scale factor of (.*) on the spread", 1.2),
        (stats.norm([1, 30], [1, 6]), "scale factor of (.*) on the variable itself", 3),
        (stats.norm([1, 9], [1, 3]), "together with a scale factor of (.*) on", 1.5),
    ],
)
def test_a_failure_says_where_and_how(check, claim, diagnosis, size):
    result = check(posterior={"x": claim})
    assert result.verdict == "disagree"
    assert set(result.tables()["failures"].frame.index) == {"x[right]"}
    assert "x[right]" in result.findings()[1]
    assert float(re.search(diagnosis, result.findings()[1])[1]) == pytest.approx(size, abs=0.05)


def test_right_moments_with_wrong_quantiles_are_a_wrong_shape(check):
    skewed = stats.skewnorm([0, 6], [1, 7.4489], [1, 3.2415])
    assert "the shape or the tails" in check(posterior={"x": skewed}).findings()[1]


def test_a_constant_must_be_right_to_rounding(check):
    assert check(mean={"grid": [[1, 0.01, -2], [10, 0, -20]]}).verdict == "disagree"


def test_the_stated_smallest_error_is_caught_and_a_third_of_it_is_not(check):
    size = check(mean={"total": 11}).detectable["mean"] * 6.2**0.5
    centre = check(mean={"total": 11}).comparisons["estimate"].item()
    assert check(mean={"total": centre + size}).verdict == "disagree"
    assert check(mean={"total": centre + size / 3}).verdict == "agree"


def test_moments_that_do_not_exist_give_way_to_quantiles(exact_draws):
    model, trace = one_variable(pm.Cauchy, 0, 1, shape=2), {"x": exact_draws(stats.cauchy(), 2)}
    right = br.assert_valid(model, posterior={"x": stats.cauchy([0, 0])}, trace=trace)
    assert set(right.comparisons.query("outcome == 'pass'")["statistic"]) == {"quantile", "density"}
    assert "Not compared: the mean of x[0]" in right.cautions()[0]
    wrong = br.validate(model, posterior={"x": stats.cauchy([0, 0], 1.2)}, trace=trace)
    assert "scale factor of 1.2" in wrong.findings()[1]
    assert br.validate(model, mean={"x": [0, 0]}, trace=trace).verdict == "inconclusive"


def test_an_sd_without_a_fourth_moment_is_not_tested(exact_draws):
    model, trace = one_variable(pm.StudentT, 3), {"x": exact_draws(stats.t(3))}
    result = br.validate(model, sd={"x": 3**0.5}, trace=trace)
    assert result.verdict == "inconclusive"
    assert "Claim quantiles" in result.findings()[1]
    assert extended(result, waive=["sd"]).verdict == "inconclusive"  # nothing at all was compared
    both = br.validate(model, sd={"x": 3**0.5}, quantiles={"x": {0.5: 0}}, trace=trace)
    assert extended(both, waive=["sd"]).verdict == "agree"


def test_the_dependence_of_a_heavy_tailed_t_is_still_tested(exact_draws):
    right = stats.multivariate_t([0, 0], COV, df=2)
    with pm.Model() as model:
        pm.MvStudentT("x", 2, mu=[0, 0], scale=COV)
        pm.Normal("other")
    trace = {"x": exact_draws(right), "other": exact_draws(stats.norm())}
    br.assert_valid(model, posterior={"x": right}, trace=trace)
    wrong = stats.multivariate_t([0, 0], np.diag([1, 4]), df=2)
    assert br.validate(model, posterior={"x": wrong}, trace=trace).verdict == "disagree"


def test_one_wrong_correlation_among_hundreds(exact_draws):
    model, trace = (
        one_variable(pm.Normal, shape=25),
        {"x": exact_draws(stats.norm(), 25, draws=999)},
    )
    cov = np.eye(25)
    cov[20, 23] = cov[23, 20] = 0.15
    result = br.validate(model, cov={"x": cov}, trace=trace)
    assert list(result.tables()["failures"].frame.index) == ["x[20] and x[23]"]
    assert result.threshold == pytest.approx(stats.norm.isf(0.005 / 2 / (25 + 300)))


def test_a_quantile_of_a_discrete_variable_is_an_atom(exact_draws):
    model, trace = one_variable(pm.Poisson, 4), {"x": exact_draws(stats.poisson(4))}
    br.assert_valid(model, quantiles={"x": {0.5: 4, 0.6: 4}}, trace=trace)
    assert br.validate(model, quantiles={"x": {0.5: 5}}, trace=trace).verdict == "disagree"


def test_an_indicator_that_never_flips():
    model, trace = one_variable(pm.Bernoulli, 1e-6), {"x": np.zeros((4, 1000), dtype=int)}
    br.assert_valid(model, posterior={"x": stats.bernoulli(1e-6)}, trace=trace)
    assert br.validate(model, mean={"x": 0.3}, trace=trace).verdict == "inconclusive"


def test_a_long_predictive_says_how_much_was_compared(exact_draws):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), 1, observed=np.zeros(99))
    trace = {"mu": exact_draws(stats.norm(0, 0.1), draws=500)}
    result = br.assert_valid(model, predictive={"y": stats.norm(0, 1.01**0.5)}, trace=trace)
    assert "All 99 elements of y were screened, and the 50" in " ".join(result.findings())


def test_a_predictive_that_ignores_the_parameters_is_drawn_afresh_each_time(check):
    assert check(predictive={"y": stats.norm()}).verdict == "agree"


@pytest.mark.parametrize(
    ("shift", "verdict"), [(0, "approximate"), (0.1, "approximate"), (0.4, "disagree")]
)
def test_a_tolerance_gives_approximate_and_never_agree(check, shift, verdict):
    claim = br.Gaussian([1 + shift, 10], COV)
    assert check(posterior={"x": claim}, tolerance=0.2).verdict == verdict


def test_a_gap_at_the_edge_of_the_tolerance_is_undecided(check):
    centre = check(mean={"total": 11}).comparisons["estimate"].item()
    edge = centre + 0.205 * 6.2**0.5
    assert check(mean={"total": edge}, tolerance=0.2).verdict == "inconclusive"


def test_a_statistic_without_a_tolerance_must_be_exact(check):
    claims = {"mean": {"total": 11.25}, "tolerance": {"mean": 0.2}}
    assert check(**claims, sd={"x": [1, 2]}).verdict == "approximate"
    assert check(**claims, sd={"x": [1, 2.2]}).verdict == "disagree"


def as_tree(draws, **recorded):
    dims = ("chain", "draw")
    return xr.DataTree.from_dict(
        {
            "posterior": xr.Dataset({"x": (dims, draws)}),
            "sample_stats": xr.Dataset({name: (dims, value) for name, value in recorded.items()}),
        }
    )


def sticky(noise, memory):
    return signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: as_tree(x + np.array([[0], [0], [0], [1]])), "R-hat"),
        (lambda x: as_tree(np.sort(x.ravel())[None]), "R-hat"),
        (lambda x: as_tree(sticky(x, 0.99)), "effective sample size"),
        (lambda x: as_tree(x, diverging=x > 2.5), "diverged"),
        (lambda x: as_tree(x, energy=sticky(x, 0.95)), "energy fraction"),
        (lambda x: as_tree(0 * x), "never moved"),
    ],
)
def test_poor_sampling_gives_no_verdict_unless_the_identity_fails(exact_draws, spoil, message):
    model, trace = one_variable(pm.Normal), spoil(exact_draws(stats.norm()))
    for claims in ({"posterior": {"x": stats.norm()}}, {"mean": {"x": 3}}):
        result = br.validate(model, trace=trace, **claims)
        assert result.verdict == "inconclusive"
        assert message in " ".join(result.findings())
    assert br.validate(model, trace=trace, posterior={"x": stats.halfnorm(5)}).verdict == "disagree"


def test_z_scores_are_standard_normal_for_correlated_and_skewed_draws():
    rng, gamma, scores = np.random.default_rng(1), stats.gamma(4), []
    grid = np.linspace(-7, 7, 2001)
    values = gamma.ppf(stats.norm.cdf(grid))
    for _ in range(250):
        u, v = sticky(rng.standard_normal((2, 4, 1050)), 0.6)[..., 50:]
        skewed = Series("x", np.interp(u, grid, values))
        rows = (
            skewed.compare_mean(4),
            skewed.compare_sd(2),
            skewed.compare_quantile(0.975, gamma.ppf(0.975)),
            Series("u", u).compare_correlation(Series("v", 0.8 * u + 0.6 * v), 0.8),
        )
        scores.append([row.z for row in rows])
    assert np.isnan(scores).mean() < 0.01
    assert np.abs(np.nanmean(scores, axis=0)).max() < 0.2
    assert np.abs(np.nanstd(scores, axis=0) - 1).max() < 0.15


def test_more_comparisons_share_one_false_alarm_rate(check):
    alone = check(mean={"total": 11})
    extra = [compare_estimate("other", "log evidence", 0, 0.001, 0.01)] * 9
    assert extended(alone, extra).threshold == pytest.approx(stats.norm.isf(0.005 / 2 / 10))
    assert extended(alone, extra, problems=["Stuck."]).verdict == "inconclusive"
    never = np.zeros((4, 1000), dtype=bool)
    assert extended(alone, [compare_share("model", 1e-4, never)]).verdict == "agree"
    assert extended(alone, [compare_share("model", 0.05, never)]).verdict == "disagree"


def test_the_assertion_fails_with_the_findings(model, exact_draws):
    with pytest.raises(AssertionError, match="The mean of total is claimed to be 12"):
        br.assert_valid(model, mean={"total": 12}, trace={"x": exact_draws(PAIR)})
    with pytest.raises(AssertionError, match="inconclusive"):
        br.assert_valid(model, mean={"total": 11}, trace={"x": exact_draws(PAIR, draws=30)})


@pytest.mark.parametrize(
    ("claims", "message"),
    [
        ({}, "nothing to validate"),
        ({"mean": {"totl": 1}}, "Did you mean 'total'"),
        ({"mean": {"y": [0, 0]}}, "predictive="),
        ({"predictive": {"x": PAIR}}, "posterior="),
        ({"mean": [1, 10]}, "dict by variable name"),
        ({"mean": {"x": [1, 2, 3]}}, r"shape \(3,\), but x has shape \(2,\)"),
        ({"mean": {"grid": np.zeros((3, 2))}}, r"grid has shape \(2, 3\)"),
        ({"mean": {("x", "x"): [1] * 4}}, "each variable once"),
        ({"mean": {"total": np.nan}}, "claim quantiles"),
        ({"mean": {"total": "high"}}, "numeric"),
        ({"sd": {"total": -1}}, "negative"),
        ({"cov": {"x": np.eye(3)}}, r"covariance of x has shape \(2, 2\)"),
        ({"quantiles": {"total": {95: 1}}}, "levels between 0 and 1"),
        ({"posterior": {"x": stats.norm()}}, r"shape \(\), but x has shape \(2,\)"),
        ({"posterior": {"total": stats.gamma}}, "needs its parameters"),
        ({"posterior": {"total": stats.norm(0, -1)}}, "parameters are in range"),
        ({"posterior": {"total": 3.0}}, "not a distribution"),
        ({"predictive": {"y": stats.norm([0, 0, 0])}}, r"y has shape \(2,\)"),
        ({"log_density": 3}, "must be a function of x"),
        ({"log_density": lambda a, b: 0}, "free variables by name"),
        ({"log_density": lambda x: x}, "one number"),
        ({"log_density": lambda x: None}, "one number"),
        ({"log_density": lambda x: x[5]}, "raised IndexError"),
        ({"log_evidence": np.inf}, "not finite"),
        ({"posterior": {"x": stats.norm([0, 1], [1, 2, 3])}}, "SciPy cannot use"),
        ({"log_evidence": 0, "tolerance": -1}, "positive"),
        ({"log_evidence": 0, "tolerance": {"means": 1}}, "Did you mean 'mean'"),
        ({"log_evidence": 0, "normalised": True}, "describes log_density"),
        ({"log_evidence": 0, "new_data": {"x": 1}}, "goes with predictive"),
        ({"log_evidence": 0, "draws": 10**9}, "limited to"),
        ({"log_evidence": 0, "draws": {"x": []}}, "trace="),
        ({"log_evidence": 0, "seed": -1}, "seed"),
        ({"log_evidence": 0, "trace": [1, 2]}, r"what pm\.sample returns"),
        ({"log_evidence": 0, "trace": {"z": [1]}}, "no chains of 'x'"),
        ({"log_evidence": 0, "trace": {"x": np.ones((99, 2))}}, r"\(chain, draw, 2\)"),
        ({"log_evidence": 0, "trace": {"x": np.full((2, 99, 2), np.nan)}}, "not finite"),
        ({"mean": {"total": 11}, "trace": None, "draws": 0}, "need draws"),
    ],
)
def test_bad_input_is_named(check, claims, message):
    with pytest.raises(br.BayesregError, match=message):
        check(**claims)


def test_the_model_must_have_a_posterior():
    with pytest.raises(br.BayesregError, match=r"must be a pymc\.Model"):
        br.validate("y ~ x", log_evidence=0)
    with pytest.raises(br.BayesregError, match="no free variables"):
        br.validate(pm.Model(), log_evidence=0)
