"""A numeric column that holds only 0 and 1 gets the difference between them."""

import numpy as np
import pandas as pd
import pytest

import bayesreg as br

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": [0, 1] * 40, "z": rng.normal(size=80)})
    mean = np.exp(1.5 * rows["x"] + 0.3 * rows["z"])
    return rows.assign(count=rng.poisson(mean), size=rng.gamma(5, mean / 5))


def test_risks_of_5_and_95_percent_differ_by_90():
    rows = {"x": [0] * 400 + [1] * 400, "y": [1] * 20 + [0] * 400 + [1] * 380}
    fit = br.fit("y ~ x", rows, family="binomial")
    found = br.effects(fit)
    assert found.summary().loc["x", "mean"] == pytest.approx(0.9, abs=0.005)
    assert found.findings()[0].startswith("The effect of x (1 rather than 0) is 0.")
    assert br.hypothesis(fit, "effect(x) > 0.8", draws=2000).probability > 0.99


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("size", "gaussian"),
        ("size", "gamma"),
        ("count", "poisson"),
        ("count", "negative-binomial"),
    ],
)
def test_it_is_the_change_in_the_predicted_mean(trial, response, family):
    fit = br.fit(f"{response} ~ exp(x) * z", trial, family=family)
    off, on = (fit.predict_mean(trial.assign(x=value)).mean for value in (0, 1))
    row = br.effects(fit, "x", draws=4000).summary().iloc[0]
    assert abs(row["mean"] - np.mean(on - off)) < 4 * row["sd"] / np.sqrt(4000)


def test_plots_show_two_values_and_do_not_rescale_the_difference(trial):
    fit = br.fit("size ~ x * z", trial)
    found = br.effects(fit)
    bars = br.plots.estimates(found).axes[0].collections[0].get_segments()
    np.testing.assert_allclose(bars[0][:, 0], found.summary().loc["x", ["lower", "upper"]])
    ticks = br.plots.response(fit, "x").axes[0].get_xticklabels()
    assert [tick.get_text() for tick in ticks] == ["0", "1"]
    assert {name for name, _ in br.effects(fit, by="x").summary().index} == {"z"}
