"""Questions through a link."""

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg import BayesregError
from bayesreg._core.facade import inner

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
CLAIMS = "Claims ~ District + Group + Age + offset(log(Holders))"


@pytest.fixture(scope="module")
def insurance(data_dir):
    return pd.read_csv(data_dir / "insurance.csv")


@pytest.fixture(scope="module")
def claims(insurance):
    return br.fit(CLAIMS, insurance, family="poisson", prior="g(1e8)")


def test_poisson_means_are_close_to_those_of_emmeans(claims, insurance):
    # m <- glm(Claims ~ District + Group + Age + offset(log(Holders)), poisson, insurance)
    # emmeans(m, "Age", type = "response"), which prints maximum likelihood to one decimal
    expected = np.array([31.1, 25.7, 22.0, 18.2])
    found = br.means(claims, "Age").summary()
    assert (np.abs(found["mean"] - expected) < 0.05 + 0.05 * found["sd"]).all()
    rates = br.means(claims, "Age", at={"Holders": 1}).summary()
    np.testing.assert_allclose(rates * np.exp(np.log(insurance["Holders"]).mean()), found)


def test_an_effect_is_a_change_in_the_predicted_mean(claims, insurance):
    young, old = (claims.predict_mean(insurance.assign(Age=age)).mean for age in ("a1", "a4"))
    row = br.effects(claims, "Age").summary().loc["Age[a4 - a1]"]
    assert abs(row["mean"] - np.mean(old - young)) < 4 * row["sd"] / np.sqrt(20_000)
    same = br.hypothesis(claims, "Age[T.a2] < 0").probability
    assert br.hypothesis(claims, "Age[a2 - a1] < 0").probability == pytest.approx(same)


def test_only_signs_have_a_prior_probability_under_a_flat_intercept(claims):
    assert br.hypothesis(claims, "Age[a1] > Age[a2]").prior_probability == 0.5
    orders = [
        br.hypothesis(claims, statement, draws=20_000)
        for statement in ("Age[a1] > Age[a2] > Age[a3]", "0 > Age[T.a2] > Age[T.a3]")
    ]
    assert orders[0].bayes_factor == orders[1].bayes_factor > 2
    size = br.hypothesis(claims, "Age[a1] > Age[a2] + 5", draws=2000)
    assert size.prior_probability is None
    assert 0.4 < size.probability < 0.7  # the two means differ by about 5.4


def test_counts_of_trials_answer_as_their_expanded_rows():
    table = pd.DataFrame({"x": [0.0, 1, 2, 3], "s": [1, 4, 9, 3], "f": [20, 6, 4, 1]})
    long = table.loc[table.index.repeat(table["s"] + table["f"])]
    long = long.assign(y=long.groupby(level=0).cumcount() < long["s"])
    fits = [
        br.fit(formula, rows, family="binomial", prior="g")
        for formula, rows in [("cbind(s, f) ~ x", table), ("y ~ x", long)]
    ]
    for ask in br.effects, br.r_squared:
        one, other = (ask(fit).summary().iloc[0] for fit in fits)
        np.testing.assert_allclose(one, other, atol=0.1 * one["sd"])


def test_r_squared_counts_the_dispersion_as_noise(attitude):
    fit = br.fit("rating ~ complaints", attitude, family="gamma")
    draws = inner(fit).posterior.draw(20_000, np.random.default_rng(7))
    mean = np.exp(draws["coefficients"] @ [np.ones(30), attitude["complaints"]])
    fitted, noise = mean.var(axis=1, ddof=1), draws["dispersion"] ** 2 * np.mean(mean**2, axis=1)
    row = br.r_squared(fit).summary().iloc[0]
    assert abs(row["mean"] - np.mean(fitted / (fitted + noise))) < 4 * row["sd"] / 100


def test_under_separation_a_mean_that_does_not_exist_is_not_given():
    table = {"x": [0.0] * 6 + [1.0] * 6, "y": [3, 5, 2, 4, 6, 3] + [0] * 6}
    fit = br.fit("y ~ x", table, family="poisson")
    found = br.means(fit, "x", at={"x": [-1, 0, 1]}).summary()
    assert found["mean"].isna().tolist() == [True, False, False]
    assert br.effects(fit).summary()["mean"]["x"] == pytest.approx(-23 / 6, abs=0.3)
    slope = br.effects(br.fit("y ~ x", table | {"x": [0] * 6 + [2] * 6}, family="poisson"))
    assert slope.summary().isna().iloc[0].tolist() == [True, True, False, False]


def test_a_gamma_model_is_compared_with_a_logged_response_and_counts_are_not(attitude):
    logged = br.fit("log(rating) ~ complaints", attitude)
    gamma = br.fit("rating ~ complaints", attitude, family="gamma")
    scores = br.compare([logged, gamma]).table["elpd_loo"]
    assert scores.iloc[0] == pytest.approx(scores.iloc[1], abs=1)
    with pytest.raises(BayesregError, match="whole numbers"):
        br.compare([logged, br.fit("rating ~ complaints", attitude, family="poisson")])
