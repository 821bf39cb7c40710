"""A caution suggests only what could help this model."""

import numpy as np
import pandas as pd
import pytest

import bayesreg as br


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, z, w = rng.uniform(1, 10, 300), rng.uniform(-1, 1, 300), rng.uniform(0.9, 1.1, 300)
    frame = pd.DataFrame({"x": x, "w": w, "g": np.tile([*"abcdef"], 50), "up": x * (1 + z / 2)})
    return frame.assign(
        down=30 - frame["up"],
        signed=frame["up"] - 4,
        narrow=frame["up"] + 100,
        zeros=frame["up"] - frame["up"].min(),
        huge=np.exp(frame["up"]),
        bent=x**2 + z,
        h=np.where(x > 5, "p", "q"),
        product=np.where(x > 5, 1, 5) * np.tile(np.arange(6), 50) + z,
    )


def caution(result, code):
    (found,) = [each for each in result.cautions() if each.code == code]
    return found


@pytest.mark.parametrize("groups", ["", " + (1 | g)"])
@pytest.mark.parametrize(
    ("response", "remedy"),
    [
        ("up", "Model the log of the response"),
        ("zeros", "Model the square root of the response"),
        ("log(huge)", "Try another scale for the response than log(huge)"),
        ("down", "Look for a missing term"),
        ("signed", "Look for a missing term"),
        ("narrow", "Look for a missing term"),
    ],
)
def test_a_log_is_suggested_only_where_it_could_even_the_spread(data, response, remedy, groups):
    found = caution(br.fit(f"{response} ~ x{groups}", data), "uneven-spread")
    assert found.endswith(f"{remedy}, or give precision weights.")
    assert ("is less where" in found) == (response == "down")


def test_weights_that_were_given_are_not_asked_for(data):
    found = caution(br.fit("up ~ x", data, weights="w"), "uneven-spread")
    assert found.endswith("check the precision weights.")


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("bent ~ x", "a polynomial or a spline"),
        ("bent ~ x + g", "a polynomial, a spline or an interaction"),
        ("product ~ g + h", "an interaction"),
    ],
)
def test_only_terms_that_the_predictors_allow_are_suggested(data, formula, terms):
    assert f"Add {terms}, or transform" in caution(br.fit(formula, data), "curved-residuals")


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
def test_levels_are_not_mentioned_without_a_factor(data):
    fit = br.fit("h ~ x", data.head(20), family="binomial", prior="g")
    assert caution(fit, "separation").endswith("Drop a term.")
