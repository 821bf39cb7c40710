"""Marginals meet the density identity only where the posterior is provably their product."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesreg as br
from bayesreg._validation.pymc.graphs import Graphs

GROUP, COUNTS = np.array([0, 0, 1, 2, 2]), np.array([3, 5, 0, 9, 7])
SHAPE, RATE = 2.5 + np.bincount(GROUP, COUNTS), 0.7 + np.bincount(GROUP)


@pytest.fixture(scope="module")
def rates():
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2.5, 0.7, shape=3)
        pm.Poisson("y", rate[GROUP], observed=COUNTS)
    return model


def test_a_slight_slip_in_independent_marginals_is_caught_and_described(rates, tmp_path):
    def validate(rate):
        return br.validate(rates, posterior={"rate": stats.gamma(SHAPE, scale=1 / rate)}, draws=0)

    right, wrong = validate(RATE), validate(RATE - 0.002)
    assert (right.verdict, wrong.verdict) == ("agree", "disagree")
    br.report(wrong, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert "validated" not in wrong.title
    for text in ("y (observed) ~ Poisson given rate", "posterior of rate: gamma([10.5, 2.5, 18.5]"):
        assert page.count(text) == 2  # in the findings and in the record
    assert "| density | at" in (failures := wrong.tables()["failures"].to_markdown())
    assert "points | – | – |" in failures


def test_marginals_under_several_keys_are_joined_in_the_right_order(rates):
    claims = {f"rate[{i}]": stats.gamma(SHAPE[i], scale=1 / RATE[i]) for i in (2, 0, 1)}
    assert br.validate(rates, posterior=claims, draws=0).verdict == "agree"


@pytest.mark.parametrize(
    "tie",
    [
        lambda x: pm.Normal("y", x.sum(), observed=1.0),
        lambda x: pm.Normal("y", x[1:] - x[:-1], observed=[1.0, 0.0]),
        lambda x: pm.Normal("y", x[pm.Bernoulli("k", 0.5)], observed=1.0),
        lambda x: pm.Normal("z", x[0]),
        lambda x: pm.Potential("far", -1.0 * ((x[0] > 9) & (x[2] > 9))),
        lambda x: pm.Normal(
            "z", shape=2, transform=pm.distributions.transforms.ordered, initval=[0, 1]
        ),
    ],
)
def test_no_dependence_passes_for_independence(tie):
    with pm.Model() as model:
        x = pm.Normal("x", shape=3)
        assert Graphs(model).factorises()
        tie(x)
    assert not Graphs(model).factorises()


def test_right_marginals_of_dependent_elements_agree_and_say_what_was_left_out(exact_draws):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", shape=2).sum(), observed=0.0)
    trace = {"x": exact_draws(stats.multivariate_normal(cov=np.eye(2) - 1 / 3), draws=1000)}
    result = br.validate(model, posterior={"x": stats.norm([0, 0], np.sqrt(2 / 3))}, trace=trace)
    assert result.verdict == "agree"
    (note,) = (text for text in result.findings() if "was not applied to x" in text)
    assert f"under {result.detectable['mean']:.2g} sd in a mean" in note
    assert "posterior={'x': [distribution]}" in note


def test_a_passing_evidence_and_a_passing_count_do_not_look_failed(rates, exact_draws):
    posterior = stats.gamma(SHAPE, scale=1 / RATE)
    x = posterior.mean()
    evidence = stats.gamma(2.5, scale=1 / 0.7).logpdf(x).sum() - posterior.logpdf(x).sum()
    result = br.validate(
        rates,
        posterior={"rate": posterior},
        predictive={"y": stats.nbinom(SHAPE[GROUP], RATE[GROUP] / (RATE[GROUP] + 1))},
        log_evidence=evidence + stats.poisson(x[GROUP]).logpmf(COUNTS).sum(),
        trace={"rate": exact_draws(posterior, 3, draws=1000)},
    )
    assert result.verdict == "agree"
    row = result.tables()["summary"].frame.loc["log evidence"]
    assert row["compared"] == 2
    assert row["largest_gap"] < row["detectable"]
    lines = [line for ax in br.plots.claims(result).axes for line in ax.lines]
    assert {line.get_linestyle() for line in lines} == {"-"}
