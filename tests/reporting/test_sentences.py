"""What the findings say of curves, interactions, logs, random slopes and new rows."""

import re

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg._core.facade import inner
from bayesreg._reporting.sections import coefficients, curves, findings
from bayesreg._reporting.sections.predictions import predictions
from bayesreg._reporting.sizes import sizes_of

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")


def said(result, start):
    found = findings.effect_sentences(result, sizes_of(inner(result), 0))
    return " ".join(sentence for sentence in found if sentence.startswith(start))


def numbers(pattern, text):
    return [float(n.replace(",", "")) for n in re.search(pattern, text).groups()]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(120, 3)), columns=list("xze"))
    return frame.assign(g=["a", "b"] * 60, t=np.arange(120))


def test_an_interaction_gives_each_levels_slope_and_their_difference(data):
    data = data.assign(y=data.x * np.where(data.g == "a", 1, 3) + data.e)
    fit = br.fit("y ~ g * I(x - 1)", data, prior="flat")
    a, b = (np.polyfit(own.x, own.y, 1)[0] for _, own in data.groupby("g"))
    pattern = r"rises by 1, y changes by (\S+) .* g is a and by (\S+) .* b minus a, is (\S+)"
    found = numbers(pattern, said(fit, "The effect of x depends on g"))
    np.testing.assert_allclose(found, [a, b, b - a], atol=0.006)
    assert "curve" not in said(fit, "When x")
    assert "no one coefficient" in fit.findings()[0]
    twins = pd.concat([data.assign(g="a"), data.assign(g="b")])
    assert not said(br.fit("y ~ g * x", twins), "The effect of")


def test_a_numeric_partner_is_taken_low_and_high(data):
    data = data.assign(y=data.x * data.z + data.e)
    beta = np.linalg.lstsq(np.c_[np.ones(120), data.x, data.z, data.x * data.z], data.y)[0]
    text = said(br.fit("y ~ x * z", data, prior="flat"), "The effect of x")
    low, z1, high, z2 = numbers(r"s by (\S+) \(.* z is (\S+) and by (\S+) .* z is (\S+)\. ", text)
    np.testing.assert_allclose([low, high], beta[1] + beta[3] * np.array([z1, z2]), atol=0.006)


def test_a_curve_is_as_probable_as_its_term(data):
    data = data.assign(y=3 * data.x + data.z + data.z**2 + data.e)
    average = br.average("y ~ x + z + I(x**2) + I(z**2)", data)
    (chance,) = numbers(r"may be curved \(probability (\S+)%", said(average, "When x"))
    assert chance == pytest.approx(100 * average.inclusion.posterior["I(x ** 2)"], abs=0.5)
    charts = curves.curves(average, sizes_of(inner(average), 0))[0].blocks
    assert [chart.title for chart in charts] == ["The response along z"]


@pytest.mark.parametrize("log", ["log", "log10"])
def test_a_change_in_logs_is_also_a_percentage(data, log):
    data = data.assign(y=np.exp(data.e / 5 - (data.g == "b")))
    a, b = np.log(data.y).groupby(data.g).mean()
    text = said(br.fit(f"{log}(y) ~ g", data, prior="flat"), "When g")
    fall, least, most = numbers(r"median of y is lower by (\S+)% \((\S+)% to (\S+)%", text)
    assert least < fall < most
    assert fall == pytest.approx(100 * (1 - np.exp(b - a)), abs=0.06)


def test_an_interval_of_nothing_rounds_its_estimate():
    row = pd.Series({"estimate": -0.00022769286, "lower": 0.0, "upper": 0.0})
    assert findings.rounded(row) == ["-0.00023", "0", "0"]


def test_a_family_is_named_and_its_ratios_stand_once():
    fit = br.fit("breaks ~ wool + tension", br.dataset("warpbreaks"), family="poisson")
    assert "Poisson" in " ".join(findings.context(fit))
    blocks = coefficients.coefficients(fit, fit.tables(), sizes_of(inner(fit), 0)).blocks
    assert [block.title for block in blocks if block] == ["Coefficients", "Posterior densities"]


def test_a_random_intercept_is_placed_and_centring_advised():
    data = br.dataset("sleepstudy").head(60).assign(age=lambda d: d.Days + 20)
    fit = br.fit("Reaction ~ age + (age || Subject)", data)
    (sentence,) = (s for s in fit.findings() if s.startswith("The level of Reaction at age = 0"))
    assert re.search(r"runs from 20 to 29.*I\(age - 24.5\)", sentence)
    assert "at age = 0" in fit.tables()["groups"].caption


def test_a_forecast_has_its_times_its_units_and_a_figure(data):
    days = pd.date_range("2000-01-01", periods=120, freq="MS")
    data = data.assign(y=np.exp(5 + data.e.rolling(3, 1).mean()), day=days, mean=data.x)
    fit, new = br.fit("log(y) ~ mean + ar1(day)", data[:114]), data[114:]
    section, appendix = predictions(fit, new, None)
    chart, undone, logs = *section.blocks, *appendix.blocks
    expected = fit.predict(new, original_scale=True).summary()[["median", "lower", "upper"]]
    assert list(undone.frame)[:2] == list(logs.frame)[:2] == ["day", "mean (input)"]
    assert "log(y)" in logs.title
    np.testing.assert_allclose(undone.frame[expected.columns], expected, rtol=1e-6)
    seen, ahead = chart.figure.axes[0].lines
    np.testing.assert_allclose(np.r_[seen.get_ydata()], data.y[:114])
    np.testing.assert_allclose(np.r_[ahead.get_ydata()], expected["median"], rtol=1e-6)
    assert list(ahead.get_xdata()) == list(days[114:])
    (first,) = numbers(r"forecast of y is (\S+) .* for day = 2009-07-01", section.findings[0])
    assert first == pytest.approx(expected["median"].iloc[0], rel=0.01)


def test_the_predictive_figure_keeps_an_outlier():
    x, y = np.random.default_rng(1).normal(size=(2, 1500))
    frame = pd.DataFrame({"x": x, "z": x**2, "y": np.r_[9, y[1:]]})
    lines = br.plots.predictive(br.fit("y ~ x + z", frame)).axes[0].lines
    assert 9 in lines[-1].get_ydata()
