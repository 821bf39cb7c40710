import runpy

import numpy as np
import pytest
from scipy import stats

import bayesreg as br
from bayesreg import BayesregError, BayesregWarning

FORMULA = "rating ~ complaints + learning + advance"


@pytest.fixture(scope="module")
def fit(attitude):
    return br.fit(FORMULA, attitude)


def within_its_error(result, name, expected):
    assert abs(getattr(result, name) - expected) < 4 * result.accuracy[name].error


def test_one_inequality_under_flat_is_a_t_test(attitude):
    x = np.column_stack([np.ones(30), attitude[["complaints", "learning", "advance"]]])
    slopes, (rss,), *_ = np.linalg.lstsq(x, attitude["rating"])
    c = np.array([0, 1, -2, 0])
    t = (c @ slopes - 0.1) / np.sqrt(rss / 26 * c @ np.linalg.inv(x.T @ x) @ c)
    found = br.hypothesis(
        br.fit(FORMULA, attitude, prior="flat"), "complaints > 2 * learning + 0.1"
    )
    assert found.probability == pytest.approx(stats.t.cdf(t, 26), rel=1e-9)
    assert found.prior_probability is found.bayes_factor is None
    assert "flat" in found.to_dict()["why_no_prior_probability"]


@pytest.mark.parametrize("prior", ["g", "zellner-siow", "robust"])
def test_the_g_family_gives_an_order_the_probability_of_its_wedge(attitude, prior):
    x = attitude[["complaints", "learning", "advance"]]
    c = np.array([[1, -1, 0], [0, 1, 0]])
    cov = c @ np.linalg.inv(x.cov()) @ c.T
    wedge = 1 / 4 + np.arcsin(cov[0, 1] / np.sqrt(cov[0, 0] * cov[1, 1])) / (2 * np.pi)
    fit = br.fit(FORMULA, attitude, prior=prior)
    found = br.hypothesis(fit, "complaints > learning > 0", draws=40_000)
    within_its_error(found, "prior_probability", wedge)
    assert found.bayes_factor == found.probability / found.prior_probability
    assert br.hypothesis(fit, "complaints > learning").prior_probability == 0.5


def test_several_inequalities_have_the_probability_of_a_gaussian_orthant(attitude):
    fit = br.fit(FORMULA, attitude, prior="normal(sigma=7, sd=[20, 1, 0.5, 2], mean=0.2)")
    found = br.hypothesis(fit, "(complaints > 0.5) & (advance <= -0.1)")
    names = ["complaints", "advance"]
    flip, mean = np.array([-1, 1]), fit.coefficients[names].to_numpy()
    cov = fit.posterior.cov.loc[names, names] * np.outer(flip, flip)
    within_its_error(
        found, "probability", stats.multivariate_normal.cdf([-0.5, -0.1], mean * flip, cov)
    )
    within_its_error(
        found, "prior_probability", stats.norm.sf(0.5, 0.2, 1) * stats.norm.cdf(-0.1, 0.2, 2)
    )


@pytest.mark.parametrize(
    ("prior", "law"),
    [
        ("normal(sigma=7, sd=2, mean=0.3)", stats.norm(0.6, 8**0.5)),
        ("nig(a=3, b=12, scale=0.5, mean=0.3)", stats.t(6, 0.6, 2**0.5)),
    ],
)
def test_a_proper_prior_gives_one_inequality_an_exact_probability(attitude, prior, law):
    found = br.hypothesis(br.fit(FORMULA, attitude, prior=prior), "Intercept + learning > 1.5")
    assert found.prior_probability == pytest.approx(law.sf(1.5), rel=1e-12)
    assert found.accuracy["bayes_factor"].kind == "exact"


def test_the_prior_independent_is_on_the_fit_at_the_means(attitude):
    prior = (
        "independent(mean={'Intercept': 60, 'learning': 0.5}, sd={'Intercept': 4, 'learning': 0.1})"
    )
    found = br.hypothesis(br.fit("rating ~ learning", attitude, prior=prior), "learning[70] > 65")
    gap = 70 - attitude["learning"].mean()
    expected = stats.norm.sf(65, 60 + 0.5 * gap, np.hypot(4, 0.1 * gap))
    assert found.prior_probability == pytest.approx(expected, rel=1e-12)


def test_the_study_goes_from_the_prior_to_its_hypotheses(data_dir):
    results = runpy.run_path(str(data_dir.parent / "tooth_growth.py"))["study"]()
    assert results["What the prior expects"].cautions() == []
    rising = results["Does length rise with the dose?"]
    # Averaged over the two sources, each dose's effect has half of its interaction.
    cov = (5**2 + 1.5**2) * np.array([[1, -1], [-1, 2]])
    within_its_error(rising, "prior_probability", stats.multivariate_normal.cdf([4, 4], cov=cov))
    assert rising.probability > 0.999


def test_an_average_has_mass_at_zero_before_and_after(attitude):
    average = br.average(FORMULA, attitude, model_prior="bernoulli(0.3)")
    signs = average.signs.loc["learning"]
    above, not_below = (br.hypothesis(average, f"learning {sign} 0") for sign in (">", ">="))
    assert above.probability == pytest.approx(signs["positive"])
    assert not_below.probability == pytest.approx(1 - signs["negative"])
    assert (above.prior_probability, not_below.prior_probability) == pytest.approx((0.15, 0.85))
    # Saying it twice takes the path through draws.
    twice = br.hypothesis(average, "learning >= 0 & 0 ≤ learning", draws=40_000)
    within_its_error(twice, "probability", not_below.probability)
    within_its_error(twice, "prior_probability", 0.85)


def test_no_prior_probability_where_an_improper_part_matters(attitude, fit):
    for statement, cause in [("complaints > 0.5", "units of σ"), ("Intercept > 0", "intercept")]:
        found = br.hypothesis(fit, statement)
        assert found.prior_probability is found.bayes_factor is None
        assert cause in found.findings()[1]
    tuned = br.hypothesis(br.fit(FORMULA, attitude, prior="empirical-bayes"), "learning > 0")
    assert "chosen from the data" in tuned.findings()[1]


def test_names_reach_coefficients_effects_and_means(warpbreaks):
    fit = br.fit("breaks ~ wool * tension", warpbreaks)

    def chance(result, statement):
        return br.hypothesis(result, statement).probability

    means = br.means(fit, "wool", by="tension")
    with pytest.warns(BayesregWarning, match="not the variable's whole effect"):
        expected = chance(fit, "wool[T.B] > 0")
    assert expected == pytest.approx(chance(fit, "wool[B]:tension[H] > tension[H]:wool[A]"))
    assert expected == pytest.approx(chance(fit, "wool[B-A]:tension[H] > 0"))
    assert expected == pytest.approx(chance(means, "wool[B]:tension[H] > wool[A]:tension[H]"))
    assert expected == pytest.approx(chance(means.differences, "wool[A - B]:tension[H] < 0"))
    order = br.hypothesis(fit, "tension[L] > tension[M] > mean(tension[H])", draws=40_000)
    within_its_error(order, "prior_probability", 1 / 6)  # balanced levels are exchangeable


def test_signs_through_a_link_are_those_of_the_coefficients(pima):
    model = br.classify("type ~ bp + band", pima)
    expected = br.hypothesis(model, "bp > 0").probability
    assert br.hypothesis(br.effects(model), "bp > 0").probability == pytest.approx(expected)
    assert br.hypothesis(model, "bp[90] > bp[60]").probability == pytest.approx(expected)
    lower = br.effects(model, "bp").summary(0.5)["lower"].item()
    found = br.hypothesis(model, f"effect(bp) > {lower}", draws=10_000, seed=3)
    assert found.probability == pytest.approx(0.75, abs=0.025)


def test_a_region_that_no_draw_reaches_has_no_bayes_factor(fit):
    with pytest.warns(BayesregWarning, match="Fewer than 10 draws from the posterior and prior"):
        found = br.hypothesis(fit, "learning > advance > learning", draws=1000)
    assert found.bayes_factor is None
    assert found.accuracy["probability"].error > 0
    assert 0 < br.hypothesis(fit, "complaints < -2").probability < 1e-12


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("learning = 0", "equality"),
        ("learning == advance", "equality"),
        ("learning", "Cannot read"),
        ("learning > ", "Cannot read"),
        ("learning > 0 &", "Cannot read"),
        ("learning > 0 | advance > 0", "Cannot read"),
        ("learning * advance > 0", "Cannot read"),
        ("lerning > 0", "Did you mean 'learning'"),
        ("learning > learning", "does not depend"),
        ("1 > 0", "names no"),
        ("mean(learning) > 0", "There is no"),
        (None, "text"),
    ],
)
def test_bad_statements_are_refused(fit, statement, message):
    with pytest.raises(BayesregError, match=message):
        br.hypothesis(fit, statement)
