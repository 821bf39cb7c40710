"""Questions with group terms, series, controls and the prior anova."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bayesreg as br
from bayesreg import BayesregError

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")


def within_its_error(result, expected):
    assert abs(result.prior_probability - expected) < 4 * result.accuracy["prior_probability"].error


def test_effects_and_means_are_those_of_a_typical_group(data_dir):
    sleep = pd.read_csv(data_dir / "sleepstudy.csv")
    fit = br.fit("Reaction ~ Days + (1 | Subject)", sleep)
    np.testing.assert_allclose(br.effects(fit).summary(), fit.summary()[1:])
    found = br.means(fit, "Days", at={"Days": 4}).summary()
    np.testing.assert_allclose(found, fit.contrast("Intercept + 4 * Days").summary())
    # Nakagawa's two shares, from lme4's estimates: 0.704 with the groups and 0.280 without.
    shares = br.r_squared(fit, draws=1000).summary()
    assert (np.abs(shares["mean"] - [0.704, 0.280]) < 0.5 * shares["sd"]).all()


def test_a_control_answers_as_a_term_with_a_flat_prior(co2):
    formula = "uptake ~ Type * log(conc)"
    control = br.fit(formula, co2, prior="flat", controls="Treatment")
    term = br.fit(f"{formula} + Treatment", co2, prior="flat")
    np.testing.assert_allclose(br.effects(control).summary(), br.effects(term).summary()[:2])
    means = [br.means(fit, "Type", draws=4000) for fit in (control, term)]
    np.testing.assert_allclose(*(each.differences.summary() for each in means))
    for one, other in means, [br.r_squared(fit, draws=4000) for fit in (control, term)]:
        gaps = (one.summary() - other.summary()).div(other.summary()["sd"], axis=0)
        assert gaps[["mean", "sd"]].abs().max(axis=None) < 4 * np.sqrt(2 / 4000)
    assert br.hypothesis(control, "Type[Quebec] > Type[Mississippi]").probability > 0.99
    with pytest.raises(BayesregError, match="only compare means"):
        br.hypothesis(means[0], "Type[Quebec] > 30")


@pytest.mark.parametrize("control", ["conc", "log(conc)", "I(conc > 300)", "high"])
def test_a_mean_holds_a_control_where_it_holds_that_term(co2, control):
    table = co2.assign(high=co2["conc"] > 600)
    held = br.fit("uptake ~ Type", table, prior="flat", controls=control)
    found = br.means(held, "Type", draws=4000)
    expected = br.means(br.fit(f"uptake ~ Type + {control}", table, prior="flat"), "Type")
    gaps = (found.summary() - expected.summary()).div(expected.summary()["sd"], axis=0)
    assert gaps[["mean", "sd"]].abs().max(axis=None) < 4 * np.sqrt(1 / 4000)
    assert (f"conc = {table['conc'].mean():.6g}" in str(found)) == (control != "high")


def test_an_average_answers_as_the_mixture_of_its_fits(co2):
    average = br.average("uptake ~ Type + Treatment + (1 | conc)", co2[::5], prior="g")
    mean = sum(
        row.probability * br.effects(fit, "Type").summary()["mean"].iloc[0]
        for row in average.top_models.itertuples()
        if "Type" in row.terms
        for fit in [br.fit(f"uptake ~ {' + '.join(row.terms)} + (1 | conc)", co2[::5], prior="g")]
    )
    assert br.effects(average, "Type").summary()["mean"].iloc[0] == pytest.approx(mean, rel=1e-4)


def test_a_variable_that_a_control_reads_is_refused(co2):
    fit = br.fit("uptake ~ conc", co2, controls="I(conc**2)")
    for ask in br.effects, br.means:
        with pytest.raises(BayesregError, match="through a control"):
            ask(fit, "conc")


def test_the_prior_anova_makes_levels_exchangeable_however_unbalanced(warpbreaks):
    fit = br.fit(
        "breaks ~ tension", warpbreaks.query("tension != 'M' or breaks < 18"), prior="anova"
    )
    found = br.hypothesis(fit, "tension[L] > tension[M] > tension[H]", draws=40_000)
    within_its_error(found, 1 / 6)
    assert br.hypothesis(fit, "tension[L] > tension[H] + 1").prior_probability is None


def test_a_proper_prior_keeps_its_exact_probability(warpbreaks):
    prior = "independent(mean={'wool[T.B]': -2}, sd={'wool[T.B]': 4})"
    fit = br.fit("breaks ~ wool + (1 | tension)", warpbreaks, prior=prior)
    found = br.hypothesis(fit, "wool[B] > wool[A] + 1")
    assert found.prior_probability == pytest.approx(stats.norm.sf(1, -2, 4), rel=1e-12)


def test_the_prior_of_an_order_allows_for_the_whitening():
    rng, group = np.random.default_rng(2), np.repeat(np.arange(8), 4)
    shared, own = 3 * rng.normal(size=8)[group], rng.normal(size=32)
    table = {"a": shared + own, "b": shared - own + 0.3 * rng.normal(size=32), "g": group}
    fit = br.fit("y ~ a + b + (1 | g)", table | {"y": rng.normal(size=32)}, prior="g")
    x, same = np.column_stack([np.ones(32), table["a"], table["b"]]), group[:, None] == group

    def quadrant(angle):  # the tangent of a uniform angle is half-Cauchy
        cov = np.linalg.inv(x.T @ np.linalg.solve(np.eye(32) + np.tan(angle) ** 2 * same, x))
        return 1 / 4 + np.arcsin(cov[1, 2] / np.sqrt(cov[1, 1] * cov[2, 2])) / (2 * np.pi)

    expected = integrate.quad(quadrant, 0, np.pi / 2)[0] * 2 / np.pi
    assert abs(expected - quadrant(0)) > 0.05
    within_its_error(br.hypothesis(fit, "a > 0 & b > 0", draws=20_000), expected)
