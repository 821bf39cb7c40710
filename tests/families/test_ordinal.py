"""Ordered categories, against reference values, Dirichlet's integral and the binomial family."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import digamma, gammaln

import bayesreg as br

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
SAT = "C(Sat, levels=['Low', 'Medium', 'High'])"


@pytest.fixture(scope="module")
def housing():
    formula = f"{SAT} ~ Infl + Type + Cont"
    return br.fit(formula, br.dataset("housing"), family="ordinal", frequencies="Freq")


def test_housing_has_its_reference_posterior(housing):
    assert housing.log_evidence == pytest.approx(-1763.573654, abs=0.02)
    mean = np.array([-1.287691, -0.721824, 0.206295, -0.518218, 0.571808, -0.360005])
    sd = np.array([0.127106, 0.124273, 0.138018, 0.133344, 0.119132, 0.0954669])
    found = housing.summary()  # which has no intercept
    np.testing.assert_allclose((found[["mean", "sd"]].to_numpy().T - [mean, sd]) / sd, 0, atol=0.02)
    np.testing.assert_allclose(housing.ratios()["ratio"], np.exp(mean), rtol=0.01)
    assert "unequal-odds" not in {each.code for each in housing.cautions()}


def test_the_probabilities_follow_from_the_cutpoints_and_slopes(housing):
    new = {"Infl": ["High", "Low"], "Type": ["Apartment"] * 2, "Cont": ["High"] * 2}
    found = housing.probabilities(new)
    assert list(found) == ["Low", "Medium", "High"]
    odds = np.exp(housing.cutpoints.mean - [[0], [housing.coefficients["Infl[T.Low]"]]])
    np.testing.assert_allclose(found.cumsum(axis=1).iloc[:, :2], odds / (1 + odds), atol=0.003)
    np.testing.assert_allclose(housing.predict_mean(new).mean, found @ [1, 2, 3], atol=1e-3)
    gap = br.effects(housing, "Cont").summary()["mean"].iloc[0]
    assert gap == pytest.approx(housing.coefficients["Cont[T.Low]"], abs=1e-3)


@pytest.mark.parametrize("counts", [[5, 9, 3, 7], [6, 0, 4]])
def test_without_slopes_it_is_dirichlets_integral(counts):
    # Flat cutpoints have the density 1 / ∏ γ(1 - γ) in the cumulative probabilities γ.
    levels, counts = [-2, 0.5, 3, 10][: len(counts)], np.array(counts)
    table = {"y": np.repeat(levels, counts)}
    fit = br.fit(f"C(y, levels={levels}) ~ 1", table, family="ordinal")
    shape = counts + np.r_[0, np.ones(len(counts) - 2), 0]
    shares = np.random.default_rng(0).dirichlet(shape, 200_000)
    below = shares.cumsum(axis=1)[:, :-1]
    weights = shares[:, 0] * shares[:, -1] / np.prod(below * (1 - below), axis=1)
    total = gammaln(shape).sum() - gammaln(shape.sum()) + np.log(weights.mean())
    assert fit.log_evidence == pytest.approx(total, abs=0.02)
    found = fit.probabilities().iloc[0]
    np.testing.assert_allclose(found, np.average(shares, 0, weights), atol=0.005)
    assert set(fit.predict().sample(50).ravel()) <= set(levels)


def test_two_categories_are_the_binomial_family():
    # With two, w = (1 - p³ - q³) / 3 is pq, so even the priors are the same.
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=90), np.arange(90) % 9
    table = {"x": x, "g": g, "y": 1 * (x + rng.normal(size=9)[g] > rng.logistic(size=90))}
    one, other = (br.fit("y ~ x + (1 | g)", table, family=f) for f in ("ordinal", "binomial"))
    assert one.log_evidence == pytest.approx(other.log_evidence, abs=0.02)
    assert one.cutpoints.mean[0] == pytest.approx(-other.coefficients["Intercept"], abs=0.02)
    alone = br.fit("y ~ 1", table, family="ordinal").cutpoints.mean[0]
    assert alone == pytest.approx(
        digamma(90 - sum(table["y"])) - digamma(sum(table["y"])), abs=0.005
    )


def test_odds_that_are_not_proportional_get_advice_that_runs():
    rng = np.random.default_rng(0)
    x, z = rng.integers(2, size=600), rng.normal(size=600)
    y = np.digitize(z / 2 + (1 + 1.5 * x) * rng.logistic(size=600), [-1.5, 0, 1.5])
    table = {"x": x, "z": z, "y": pd.Categorical.from_codes(y, [*"dcba"], ordered=True)}
    fit = br.fit("y ~ x + z", table, family="ordinal")
    (caution,) = (each for each in fit.cautions() if each.code == "unequal-odds")
    assert "odds ratio of x differs" in caution
    formula = re.search("fit (.*) with the family binomial", caution)[1]
    assert br.fit(formula, table, family="binomial").coefficients["x"] < 0


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("text ~ x", r"no order. Write it as C\(text, levels=\['hi', 'lo', 'mid'\]\)"),
        ("unordered ~ x", "no order"),
        ("C(text, levels=['lo', 'hi']) ~ x", "level 'mid' in .*1"),
        ("C(y, levels=[0, 1, 2, 3]) ~ x", r"category 0, .* C\(y, levels=\[1, 2, 3\]\)"),
        ("y ~ 0 + x", "cutpoints in place of an intercept"),
        ("x ~ y", "from 2 to 21 categories"),
        ("y ~ x + spread(x)", "Leave it out"),
        ("y ~ I(y + x / 100)", "separation"),
        ("y ~ x + (1 | text)", "nothing bounds the group sd"),
    ],
)
def test_refusals(formula, message):
    table = pd.DataFrame({"y": [1, 2, 3] * 8, "text": ["lo", "mid", "hi"] * 8, "x": range(24)})
    with pytest.raises(br.BayesregError, match=message):
        br.fit(formula, table.assign(unordered=table.text.astype("category")), family="ordinal")


def test_pymc_agrees(housing):
    assert br.check(housing).verdict == "agree"
