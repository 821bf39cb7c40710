"""Ratios, the original scale, and controls and many rows under a link."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.special import expit

import bayesreg as br
from bayesreg._core.facade import inner
from bayesreg._questions.row_sums import row_sums

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
DRAWS = 20_000


def assert_like(summary, draws):
    """Compare a row's interval with other draws, to four Monte Carlo errors of each."""
    lower, upper = np.quantile(draws, [0.025, 0.975])
    shares = np.mean(draws < summary["lower"]), np.mean(draws > summary["upper"])
    np.testing.assert_allclose(shares, 0.025, atol=4 * np.sqrt(0.025 * 2 / len(draws)))
    centre = np.median(draws) if "median" in summary else draws.mean()
    assert summary.iloc[0] == pytest.approx(centre, abs=0.02 * (upper - lower))


@pytest.mark.parametrize("response", ["log(breaks)", "log10(breaks)", "I(-log(breaks / 7))"])
def test_medians_and_their_ratios_are_the_classical_ones_under_a_flat_prior(looms, response):
    fit = br.fit(f"{response} ~ wool + tension", looms, prior="flat")
    classical = smf.ols("np.log(breaks) ~ wool + tension", looms).fit()

    def undone(contrasts):
        test = classical.t_test(np.array(contrasts))
        return np.exp(np.c_[test.effect, test.conf_int()])

    medians = br.means(fit, "wool", original_scale=True)
    assert list(medians.summary()) == ["median", "lower", "upper"]
    expected = undone([[1, 0, 1 / 3, 1 / 3], [1, 1, 1 / 3, 1 / 3]])
    np.testing.assert_allclose(medians.summary(), expected, rtol=1e-7)
    np.testing.assert_allclose(medians.ratios.summary(), undone([[0, -1, 0, 0]]), rtol=1e-7)
    effects = br.effects(fit, original_scale=True)
    np.testing.assert_allclose(effects.ratios.summary(), undone(np.eye(4)[1:]), rtol=1e-7)
    assert effects.ratios.names[0] == "wool[B / A]"
    assert list(medians.tables()) == ["means", "differences", "ratios"]
    assert medians.to_dict()["ratios"]["wool[A / B]"]["median"] > 1
    larger = br.hypothesis(medians, "wool[A] > wool[B]", draws=DRAWS).probability
    assert larger == pytest.approx(1 - classical.pvalues["wool[T.B]"] / 2, abs=0.01)


@pytest.mark.parametrize(
    ("response", "undo"),
    [("log(uptake)", np.exp), ("sqrt(uptake)", np.square), ("I(100 / (uptake + 40))", None)],
)
def test_effects_on_the_original_scale_are_changes_in_the_median(co2, response, undo):
    undo = undo or (lambda z: 100 / z - 40)
    fit = br.fit(f"{response} ~ Type * conc", co2)
    beta = inner(fit).posterior.draw(DRAWS, np.random.default_rng(1))["coefficients"]

    def average(quebec, conc):
        return undo(beta @ [np.ones(len(co2)), quebec, conc, quebec * conc]).mean(axis=1)

    quebec, conc = 1.0 * (co2["Type"] == "Quebec"), co2["conc"]
    found = br.effects(fit, original_scale=True)
    assert_like(found.summary().iloc[0], average(1 + 0 * quebec, conc) - average(0 * quebec, conc))
    assert_like(found.summary().iloc[1], average(quebec, conc + 0.5) - average(quebec, conc - 0.5))
    assert ("ratios" in found.tables()) == (undo is np.exp)


def test_a_scale_without_ratios_says_where_they_are(looms):
    fit = br.fit("breaks ~ wool", looms)
    assert (
        br.means(fit, "wool", original_scale=True).summary().equals(br.means(fit, "wool").summary())
    )
    with pytest.raises(br.BayesregError, match="log or logit link"):
        br.means(fit, "wool").ratios  # noqa: B018


def test_under_a_log_link_the_ratios_of_additive_terms_are_the_rate_ratios():
    fit = br.fit("seizures ~ trt + base + (1 | subject)", br.dataset("epil"), family="poisson")
    ratios = br.effects(fit).ratios
    np.testing.assert_allclose(ratios.summary(), fit.ratios(), rtol=1e-4)
    assert "typical group" in ratios.tables()["ratios"].caption
    inverse = br.means(fit, "trt").ratios.summary().iloc[0]
    np.testing.assert_allclose(1 / inverse.iloc[[0, 2, 1]], fit.ratios().iloc[0], rtol=1e-4)
    halved = br.hypothesis(ratios, "trt[progabide / placebo] < 0.8", draws=DRAWS).probability
    assert halved == pytest.approx(
        br.hypothesis(fit, "trt[T.progabide] < -0.2231").probability, abs=0.015
    )


def test_under_a_logit_link_they_are_ratios_of_risks(pima):
    fit = br.fit("type ~ band + glu", pima, family="binomial")
    a, b, c, slope = inner(fit).posterior.draw(DRAWS, np.random.default_rng(1))["coefficients"].T
    eta = a[:, None] + np.outer(slope, pima["glu"])
    ratios = br.effects(fit).ratios.summary()
    assert_like(ratios.loc["band[c / a]"], expit(eta + c[:, None]).mean(1) / expit(eta).mean(1))
    eta += np.outer(b, pima["band"] == "b") + np.outer(c, pima["band"] == "c")
    up, down = (expit(eta + step * slope[:, None]).mean(1) for step in (0.5, -0.5))
    assert_like(ratios.loc["glu"], up / down)
    middle = a + slope * pima["glu"].mean()
    assert_like(
        br.means(fit, "band").ratios.summary().loc["a / b"], expit(middle) / expit(middle + b)
    )


@pytest.mark.parametrize(
    ("formula", "options"),
    [("breaks ~ wool", {"family": "poisson"}), ("log(breaks) ~ wool", {"prior": "g"})],
)
def test_a_control_acts_inside_the_link(looms, formula, options):
    table = looms.assign(breaks=looms["breaks"] * np.where(looms["tension"] == "L", 9, 1))
    fit = br.fit(formula, table, controls="tension", **options)
    draws = inner(fit).posterior.draw(4000, np.random.default_rng(1))
    (a, b), own = draws["coefficients"].T, draws["effects(tension)"]
    found = br.means(fit, "wool", original_scale=True)
    assert_like(found.summary().loc["B"], np.exp(a + b + own.mean(axis=1)))
    assert found.summary().iloc[1, 0] == pytest.approx(45, rel=0.15)
    level = np.exp(a[:, None] + own) @ table["tension"].value_counts(normalize=True).sort_index()
    assert_like(br.effects(fit, original_scale=True).summary().iloc[0], level * np.expm1(b))


@pytest.mark.parametrize("f", [expit, np.exp, lambda eta: expit(eta) * expit(-eta)])
def test_sums_over_many_rows_are_within_a_hundredth_of_an_sd(f):
    rng, evaluated = np.random.default_rng(0), []
    x = np.c_[np.ones(4000), rng.standard_t(5, (4000, 4)) + 1e6, rng.random(4000) < 0.01]
    draws = rng.normal([0, 0.3, -0.3, 0.2, 0, 0.5], [0.03] * 5 + [0.5], (500, 6))
    draws[:, 0] -= 1e6 * draws[:, 1:5].sum(axis=1)
    weights = np.c_[np.ones(4000), x[:, 1] - 1e6, x[:, 5]]
    found = row_sums(lambda eta: evaluated.append(eta.size) or f(eta), x, weights, draws)
    exact = weights.T @ f(x @ draws.T)
    assert np.max(np.std(found - exact, axis=1) / exact.std(axis=1)) < 0.01
    assert np.max(np.abs(np.mean(found - exact, axis=1)) / exact.std(axis=1)) < 0.01
    assert sum(evaluated) < 0.5 * 4000 * 500


def test_among_many_rows_an_excluded_term_still_has_exactly_no_effect():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=3000), "f": rng.choice(["a", "b"], 3000)})
    table["y"] = rng.random(3000) < expit(table["x"])
    average = br.average("y ~ x + f", table, family="binomial")
    effects = br.effects(average, "f")
    absent = 1 - average.inclusion.at["f", "posterior"]
    assert np.mean(inner(effects).sample == 0) == pytest.approx(absent, abs=0.02)
    assert np.mean(inner(effects.ratios).sample == 1) == pytest.approx(absent, abs=0.02)


def test_a_column_of_ones_and_twos_has_the_effect_of_zeros_and_ones():
    table = {"y": [0] * 19 + [1] * 20 + [0], "x": np.repeat([0, 1], 20)}
    fits = [br.fit("y ~ x", table | {"x": table["x"] + k}, family="binomial") for k in (0, 1)]
    first, second = (br.effects(fit) for fit in fits)
    assert second.summary()["mean"].item() == pytest.approx(
        first.summary()["mean"].item(), abs=0.01
    )
    assert "at 2 less that at 1" in str(second)
