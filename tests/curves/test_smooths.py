"""s(x): against the process without knots, and through the rest of the package."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import bayesreg as br
from tests.curves import dense

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")

AIRLINE = 'log(passengers) ~ s(month) + s(month, period="year") + ar1(month)'
NEW = pd.DataFrame({"x": [-6, 2.5, 7, 11, 25], "z": [0, 0.3, -0.5, 1.5, 0], "g": [*"abaab"]})


def brute_force(table, covariance, columns):
    n, (ratios, weights) = len(table), dense.half_cauchy(0.15, 0.2)
    y, x = table.y.to_numpy(), columns.astype(float)
    each = (
        dense.given(
            np.eye(n) + r**2 * covariance[:n, :n],
            x[:n],
            y,
            (x[n:], r**2 * covariance[n:, :n], r**2 * covariance.diagonal()[n:]),
        )
        for r in ratios
    )
    return dense.mixed(each, weights)


@pytest.mark.parametrize(
    ("terms", "gap"),
    [("s(x)", 2e-3), ("s(x, by=g)", 2e-3), ("z + s(x, period=9)", 5e-3), ("s(x, z, k=400)", 0.05)],
)
def test_a_smooth_is_the_process_without_knots_within_the_data_and_beyond(table, terms, gap):
    both, n = pd.concat([table, NEW]), len(table)
    x, z, b = both.x.to_numpy(), both.z.to_numpy(), (both.g == "b").to_numpy()
    covariance, columns = {
        "s(x)": (dense.smoothing_spline(x, n), [x]),
        "s(x, by=g)": (dense.smoothing_spline(x, n) * np.equal.outer(b, b), [x, b, x * b]),
        "z + s(x, period=9)": (dense.cyclic_spline(x, 9, n), [z]),
        "s(x, z, k=400)": (dense.thin_plate(np.c_[x, z], n), [x, z]),
    }[terms]
    evidence, mean, sd = brute_force(table, covariance, np.transpose(columns))
    fit = br.fit(f"y ~ {terms}", table, prior="g")
    found = fit.predict_mean(NEW)
    assert fit.log_evidence == pytest.approx(evidence, abs=gap)
    assert np.abs((found.mean - mean) / sd).max() < gap
    assert found.sd == pytest.approx(sd, rel=gap)


@pytest.mark.parametrize("terms", ["s(x)", "s(x, z)", "s(x, by=g)", "s(x, period={})"])
def test_origins_and_units_change_nothing(table, terms):
    def moved(frame):
        return frame.assign(x=1e6 - 250 * frame.x, z=frame.z / 1000 + 3)

    one = br.fit(f"y ~ {terms.format(4)}", table)
    other = br.fit(f"y ~ {terms.format(1000)}", moved(table))
    assert other.log_evidence == pytest.approx(one.log_evidence, abs=1e-6)
    assert np.allclose(other.predict(moved(NEW)).summary(), one.predict(NEW).summary(), atol=1e-4)


def test_the_prior_on_group_sds_leaves_a_curve_free(table):
    fit = br.fit("y ~ s(x) + (1 | site)", table, group_prior="half-normal(scale=0.0001)")
    assert fit.log_evidence == pytest.approx(br.fit("y ~ s(x)", table).log_evidence, abs=1e-3)


def test_frequencies_are_repeated_rows(table):
    times = 1 + np.arange(len(table)) % 3
    formula = "y ~ s(x) + spread(z)"
    counted = br.fit(formula, table.assign(n=times), frequencies="n")
    repeated = br.fit(formula, table.loc[table.index.repeat(times)])
    assert counted.log_evidence == pytest.approx(repeated.log_evidence, abs=1e-6)


def test_an_average_says_absent_straight_or_bent_as_its_fits_do(table):
    average = br.average("y ~ s(x) + s(z)", table, model_prior="uniform")
    terms = [["1", name, f"s({name})"] for name in "xz"]
    fits = [br.fit(f"y ~ {a} + {b}", table) for a in terms[0] for b in terms[1]]
    logs = {
        "": [fit.log_evidence for fit in fits],
        "bic_": [-fit.top_models["bic"].iloc[0] / 2 for fit in fits],
    }
    for prefix, own in logs.items():
        joint = softmax(own).reshape(3, 3)
        found = average.shapes[[prefix + shape for shape in ("absent", "straight", "bent")]]
        assert np.allclose(found, [joint.sum(axis=1), joint.sum(axis=0)], atol=1e-4)
    means = softmax(logs[""]) @ [fit.predict_mean(NEW).mean for fit in fits]
    assert average.predict_mean(NEW).mean == pytest.approx(means, abs=1e-3)
    assert average.model(["s(z)"]).log_evidence == pytest.approx(fits[2].log_evidence)
    assert average.model(["x"]).log_evidence == pytest.approx(fits[3].log_evidence)
    assert average.to_dict()["shapes"]["x"]["bent"] > 0.99


def test_a_curve_that_is_always_in_brings_its_line(table):
    average = br.average("y ~ s(x) + s(z)", table, always="s( z )", heredity=False)
    assert average.n_models == 3
    assert average.shapes.loc["z", "bent"] == pytest.approx(1)


@pytest.mark.parametrize("terms", ["s(x) + z", "s(exp(x / 9), by=g)", "s(x, z)", "s(x, period=9)"])
def test_questions_give_the_curve_and_its_slope(table, terms):
    fit, at = br.fit(f"y ~ {terms}", table), {"x": [2.0, 6.0, 12.0], "z": 0.2, "g": "b"}
    rows = pd.DataFrame(at)
    at = {name: value for name, value in at.items() if re.search(rf"\b{name}\b", terms)}
    assert np.allclose(br.means(fit, "x", at=at).summary(), fit.predict_mean(rows).summary())
    low, high = (fit.predict_mean(rows.assign(x=rows.x + h)).mean for h in (-1e-3, 1e-3))
    slopes = br.effects(fit, "x", at=at).summary()["mean"]
    assert slopes.to_numpy() == pytest.approx((high - low) / 2e-3, abs=1e-4)


def test_a_hypothesis_and_r_squared_count_the_bend(table):
    fit = br.fit("y ~ s(x) + (1 | site)", table)
    slopes = br.effects(fit, "x", at={"x": [5, 9]})
    assert br.hypothesis(slopes, "x:x[5] < 0 < x:x[9]", draws=1000).probability > 0.9
    line = br.r_squared(br.fit("y ~ x", table)).summary()["mean"].iloc[0]
    assert (br.r_squared(fit, draws=1000).summary()["mean"] > line + 0.2).all()


def test_a_smooth_in_a_family_follows_the_curve(table):
    fit, x = br.fit("count ~ s(x)", table, family="poisson"), np.array([2.4, 4.7, 7.0])
    truth = np.exp(1 + np.sin(x / 1.5))
    means = br.means(fit, "x", at={"x": x}, draws=2000).summary()
    assert (np.abs(means["mean"] - truth) < 3 * means["sd"]).all()
    assert means["mean"].to_numpy() == pytest.approx(fit.predict_mean({"x": x}).mean, rel=0.03)
    slope = br.effects(fit, "x", at={"x": 4.7}, draws=2000).summary().iloc[0]
    assert slope["lower"] < -np.e / 1.5 < slope["upper"] < 0


def test_an_average_in_a_family_weighs_the_curve_against_the_line(table):
    rows = table[:25]
    found = br.average("count ~ s(x, k=8)", rows, family="poisson", model_prior="uniform").shapes
    fits = (br.fit(f"count ~ {t}", rows, family="poisson") for t in ("1", "x", "s(x, k=8)"))
    expected = softmax([fit.log_evidence for fit in fits])
    assert found.iloc[0, :3].to_numpy() == pytest.approx(expected, abs=0.01)


def test_a_monthly_series_is_forecast_from_its_dates(tmp_path):
    months = br.dataset("airpassengers")
    past, ahead = months[:120], months[120:]
    fit = br.fit(AIRLINE, past)
    found, truth = fit.predict(ahead[["month"]]).summary(), np.log(ahead.passengers)
    assert ((found.lower < truth) & (truth < found.upper)).mean() > 0.85
    assert found.sd.iloc[-1] > 2 * found.sd.iloc[0]
    br.save(fit, tmp_path / "fit.npz")
    dated = {"month": pd.to_datetime(ahead.month)}
    assert br.load(tmp_path / "fit.npz").predict(dated).mean == pytest.approx(found["mean"].values)


def test_a_week_of_dates_is_seven_days(table):
    dated = table.assign(day=pd.Timestamp("2024-02-01") + pd.to_timedelta(table.t, "D"))
    one = br.fit("y ~ s(day) + s(day, period='week')", dated)
    other = br.fit("y ~ s(t) + s(t, period=7)", table)
    assert one.log_evidence == pytest.approx(other.log_evidence, abs=1e-5)
    yearly = br.effects(one, "day", at={"day": "2024-02-11"}).summary()
    daily = br.effects(other, "t", at={"t": 10}).summary()
    assert yearly.index[0][1] == "2024-02-11"
    assert np.allclose(yearly / 365.2425, daily, atol=1e-4)
    with pytest.raises(br.BayesregError, match=r"s\(day, period='year'\)"):
        br.fit("y ~ s(day, period=7)", dated)


def test_a_curve_that_outruns_its_knots_names_a_larger_basis():
    rng = np.random.default_rng(0)
    x = rng.random(1000)

    def fitted(waves, term):
        truth = np.sin(2 * np.pi * waves * x)
        fit = br.fit(f"y ~ {term}", {"x": x, "y": rng.normal(truth, 0.3)})
        advice = [each for each in fit.cautions() if each.code == "few-knots"]
        return np.std(fit.predict_mean().mean - truth), advice

    error, advice = fitted(6, "s(x)")
    assert error < 0.08
    assert not advice
    _, (advice,) = fitted(18, "s(x)")
    assert fitted(18, re.search(r"Write (.*) in place", advice)[1])[0] < 0.1


def test_saved_averages_assessments_and_reports_take_smooths(table, tmp_path):
    average = br.average("y ~ s(x) + z", table)
    br.save(average, tmp_path / "average.npz")
    assert np.allclose(br.load(tmp_path / "average.npz").shapes, average.shapes)
    both = {"line": br.fit("y ~ x + z", table), "curve": average.best_model}
    assert set(br.compare(both, folds=3).picks) == {"curve"}
    br.report(average, tmp_path / "report.html", check=False)
    assert "Straight, by BIC" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        ("s()", r"write s\(x\)"),
        ("s(x + z)", "inside I"),
        ("s(x, z, t)", "two different ones"),
        ("s(x, x)", "two different ones"),
        ("s(x, z, period=3)", "without a period"),
        ("s(x, bs='cc')", "period=12"),
        ("s(x, period=-1)", "positive number"),
        ("s(x, period='year')", "holds numbers"),
        ("s(t, period=2)", "fewer than three points"),
        ("s(x, k=2.5)", "whole number"),
        ("s(g)", "one column of numbers"),
        ("s(I(x > 3))", "three different values"),
        ("s(x, by=t)", r"by=C\(t\)"),
        ("s(x):g", r"s\(x, by=g\)"),
        ("s(y)", "cannot hold the response"),
        ("z - s(x)", "only be added"),
    ],
)
def test_what_has_no_meaning_is_refused(table, terms, words):
    with pytest.raises(br.BayesregError, match=words):
        br.fit(f"y ~ {terms}", table)
