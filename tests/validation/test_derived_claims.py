"""Conditionals, draws, parts, functions, factors and marginal likelihoods as claims."""

import json

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import signal, stats
from scipy.special import expit, logit

import bayesreg as br

PAIR = stats.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]])
COUNTS = np.array([3, 0, 7, 2])


def failed(result):
    return set(result.comparisons.query("outcome == 'fail'")["quantity"])


@pytest.fixture(scope="module")
def pair():
    with pm.Model(coords={"side": ["left", "right"]}) as model:
        pm.Deterministic("total", pm.MvNormal("x", PAIR.mean, PAIR.cov, dims="side").sum())
        pm.Normal("y", model["x"], 1e6, observed=[0, 0])
    return model


@pytest.fixture
def check(pair, exact_draws):
    trace = {"x": exact_draws(PAIR)}
    return lambda **claims: br.validate(pair, trace=trace, **claims)


@pytest.fixture(scope="module")
def rates():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rates", 2, pm.Exponential("b", 1), shape=4), observed=COUNTS)
    return model


GIVEN = {
    "rates": lambda b: stats.gamma(2 + COUNTS, scale=1 / (b + 1)),
    "b": lambda rates: stats.gamma(9, scale=1 / (1 + rates.sum())),
}


def summed_out(b):
    return stats.nbinom(2, b / (b + 1)).logpmf(COUNTS).sum()


def test_right_conditionals_agree_without_sampling(rates):
    result = br.assert_valid(rates, conditionals=GIVEN)
    assert result.trace is None
    assert "holds for rates given the rest and b given the rest" in result.findings()[1]


@pytest.mark.parametrize(
    "wrong",
    [
        lambda rates: stats.gamma(9.001, scale=1 / (1 + rates.sum())),
        lambda rates: stats.gamma(9, scale=1 / (1 + 4 * rates[0])),
        lambda rates: stats.norm(9 / (1 + rates.sum()), 3 / (1 + rates.sum())),
        lambda b, rates: 9 * np.log(b) - b * (1 + rates.sum()),
    ],
)
def test_the_wrong_conditional_is_named(rates, wrong):
    assert failed(br.validate(rates, conditionals=GIVEN | {"b": wrong})) == {"b given the rest"}


def test_a_conditional_may_be_a_pymc_distribution(rates):
    br.assert_valid(rates, conditionals={"b": lambda rates: pm.Gamma.dist(9, 1 + rates.sum())})


def test_a_conditional_passed_as_the_joint_density_gets_a_hint(rates):
    def of_b(b, rates):
        return 8 * np.log(b) - b * (1 + rates.sum())

    hint = br.validate(rates, log_density=of_b, draws=0).findings()[1]
    assert "right as the full conditional of b." in hint
    br.assert_valid(rates, conditionals={"b": of_b})


def test_conditionals_of_single_elements_and_their_tails(pair, check):
    def given(other, limit=np.inf):
        return lambda x: stats.truncnorm(-limit, limit, 0.6 * x[other], 0.8)

    br.assert_valid(pair, conditionals={"x[left]": given(1), "x[1]": given(0)})
    result = check(conditionals={"x[left]": given(1), "x[1]": given(0, limit=4)})
    assert failed(result) == {"x[1] given the rest"}


def test_a_discrete_conditional():
    y = np.array([-1.2, 0.3, 2.2, 3.1])
    with pm.Model() as model:
        pm.Normal("y", 2 * pm.Bernoulli("z", pm.Beta("w", 2, 2), shape=4), 1, observed=y)
    for odds, verdict in ((logit, "agree"), (np.log, "disagree")):
        given = {
            "z": lambda w, odds=odds: stats.bernoulli(expit(odds(w) + 2 * y - 2)),
            "w": lambda z: stats.beta(2 + z.sum(), 6 - z.sum()),
        }
        # This seed meets a w whose last digit changes on the way through the log odds and back.
        assert br.validate(model, conditionals=given, seed=120).verdict == verdict


def test_own_draws_are_compared_with_error_on_both_sides(check, exact_draws):
    few, many = (exact_draws(PAIR, draws=draws) for draws in (500, 5000))
    assert check(posterior={"x": few}).verdict == check(posterior={"x": many[0]}).verdict == "agree"
    errors = check(posterior={"x": few}).comparisons.query("statistic == 'mean'")["mcse"]
    np.testing.assert_allclose(errors, np.sqrt(1 / 2000 + 1 / 20_000), rtol=0.15)
    assert failed(check(posterior={"x": many * [1, 1.1]})) == {"x[right]"}
    swapped = pd.DataFrame(many[0] * [1.1, 1], columns=["right", "left"])
    assert failed(check(posterior={"x": swapped})) == {"x[right]"}
    unpaired = {"x[0]": many[..., 0], "x[1]": many[::-1, :, 1]}
    assert failed(check(posterior=unpaired)) == {"x[0] and x[1]"}


def test_own_draws_that_mix_poorly_are_inconclusive(check, exact_draws):
    sticky = signal.lfilter([np.sqrt(1 - 0.99**2)], [1, -0.99], exact_draws(stats.norm()))
    result = check(posterior={"x[0]": sticky})
    assert result.verdict == "inconclusive"
    assert result.findings()[1].startswith("In the claimed draws")


def test_parts_and_functions(check, pair):
    def difference(x):
        return x[0] - x[1]

    sds = np.sqrt([0.8, 3.2])
    result = check(
        posterior={"x[-1]": stats.norm(), (difference, "total"): [stats.norm(0, sds)]},
        mean={lambda total: total > 0: 0.5, lambda total: total**2: 3.2, pair["x"].prod(): 0.6},
        sd={"x[:1]": [1], "x['right']": 1},
        predictive={"y[0]": stats.norm(0, 1e6), lambda y: y.sum(): stats.norm(0, 2**0.5 * 1e6)},
    )  # fmt: skip
    assert result.verdict == "agree"
    assert {"difference(x)", "f(total)", "f(total)′"} <= set(result.comparisons["quantity"])
    assert failed(check(sd={difference: 2**0.5, "x[left]": 1})) == {"difference(x)"}


def test_a_list_claims_independence(check):
    each = stats.norm([0, 0])
    assert check(posterior={"x": each}).verdict == "agree"
    assert failed(check(posterior={"x": [each]})) == {"x", "x[left] and x[right]"}
    assert check(posterior={"x": [each]}, tolerance=0.7).verdict == "approximate"


def test_factors_of_mixed_kinds_fix_the_joint_density():
    with pm.Model() as model:
        pm.Poisson("count", 3), pm.Normal("x", [1, 2])
    for rate, verdict in ((3, "agree"), (3.001, "disagree")):
        factors = {("x", "count"): [pm.Normal.dist([1, 2]), stats.poisson(rate)]}
        assert br.validate(model, posterior=factors, log_evidence=0, draws=0).verdict == verdict


def test_dependence_without_correlation(check, exact_draws):
    turned = {(lambda x: x[0], lambda x: x[0] ** 2): [stats.norm(), stats.chi2(1)]}
    assert "being extreme" in check(posterior=turned).findings()[1]


S = np.array([[2, 0.5], [0.5, 1]])


@pytest.mark.parametrize(
    ("family", "right", "wrong"),
    [
        (lambda: pm.Wishart("x", 5, S), stats.wishart(5, S), stats.wishart(6, S)),
        (
            lambda: pm.MatrixNormal("x", S, rowcov=S, colcov=np.eye(2)),
            stats.matrix_normal(S, S, np.eye(2)),
            stats.matrix_normal(S, np.eye(2), S),
        ),
        (
            lambda: pm.DirichletMultinomial("x", 9, [1, 2, 3]),
            stats.dirichlet_multinomial([1, 2, 3], 9),
            stats.dirichlet_multinomial([1, 2, 3.1], 9),
        ),
        (
            lambda: pm.MvNormal("x", [0, 1], S),
            pm.MvNormal.dist([0, 1], S),
            pm.MvStudentT.dist(100, mu=[0, 1], scale=S),
        ),
    ],
    ids=["wishart", "matrix_normal", "dirichlet_multinomial", "dist"],
)
def test_more_joint_distributions(family, right, wrong):
    with pm.Model() as model:
        family()
    br.assert_valid(model, posterior={"x": right}, log_evidence=0, draws=0)
    assert br.validate(model, posterior={"x": wrong}, draws=0).verdict == "disagree"


def test_a_law_without_closed_marginals_is_compared_by_its_draws(exact_draws):
    with pm.Model() as model:
        pm.Deterministic("cov", pm.math.matrix_inverse(pm.Wishart("x", 12, S)))
    trace = {"x": exact_draws(stats.wishart(12, S), draws=2000)}
    for df, verdict in ((12, "agree"), (13, "disagree")):
        claim = {"cov": stats.invwishart(df, np.linalg.inv(S))}
        assert br.validate(model, posterior=claim, trace=trace).verdict == verdict


def test_a_marginal_likelihood_is_exact_beside_the_conditional(rates):
    def validate(function):
        return br.validate(rates, conditionals=GIVEN, log_evidence=function, draws=0)

    assert validate(summed_out).verdict == "agree"
    assert "constant: log 2" in validate(lambda b: summed_out(b) + np.log(2)).findings()[1]
    assert "depends on the hyper" in validate(lambda b: summed_out(b) + b / 1e4).findings()[1]
    assert br.validate(rates, log_evidence=summed_out, draws=0).verdict == "inconclusive"


def test_a_marginal_likelihood_alone_is_bridged(rates, tmp_path):
    result = br.assert_valid(rates, log_evidence=summed_out)
    assert result.detectable["log evidence"] < 0.05
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["verdict"] == "agree"
    assert "8 settings of the hyper" in br.report(result, tmp_path / "a.html").path.read_text()
    with_prior = br.validate(rates, log_evidence=lambda b: summed_out(b) - b)
    assert with_prior.verdict == "disagree"


@pytest.mark.parametrize(
    ("claims", "message"),
    [
        ({"conditionals": [GIVEN]}, "must be a dict"),
        ({"conditionals": {"b": stats.gamma(2)}}, "must be a function"),
        ({"conditionals": {"b": lambda rate: 0}}, "Did you mean 'rates'"),
        ({"conditionals": {"b": lambda rates: 1.0}}, "must return a distribution"),
        ({"conditionals": {"b": lambda rates: stats.gamma(rates)}}, r"b has shape \(\)"),
        ({"conditionals": {"b": lambda rates: stats.poisson(1)}}, "must be discrete just where"),
        ({"conditionals": {"b": lambda rates: rates[9]}}, "raised IndexError"),
        ({"conditionals": {("rates", "rates[0]"): GIVEN["rates"]}}, "parts of them, once"),
        ({"mean": {"rates[4]": 1}}, "picks no element"),
        ({"mean": {"rates[left]": 1}}, r"as in rates\[3\]"),
        ({"mean": {lambda b: "high": 1}}, "numbers of one shape"),
        ({"posterior": {"rates": np.ones((4, 100))}}, r"\(chain, draw, 4\)"),
        ({"posterior": {"rates": [1, 2, 3, 4]}}, "Draws have shape"),
        ({"posterior": {"b": np.full(50, np.nan)}}, "not finite"),
        ({"posterior": {"b": pm.Normal.dist(pm.Normal.dist())}}, "random parameters"),
        ({"log_evidence": lambda rates: 0}, "must take b too"),
        ({"log_evidence": lambda: 0}, "take some free variables"),
        ({"log_density": lambda b: 0}, "conditionals="),
    ],
)
def test_bad_input_is_named(rates, claims, message):
    with pytest.raises(br.BayesregError, match=message):
        br.validate(rates, **claims)
