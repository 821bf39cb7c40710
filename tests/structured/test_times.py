"""Dates, lags and what later rows continue."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesreg as br

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")


@pytest.fixture(scope="module")
def lake(read):
    return read("lakehuron")


@pytest.mark.parametrize(
    "dates",
    [
        pd.date_range("1990-01-31", periods=99, freq="ME"),
        pd.date_range("2020-02-01", periods=99, freq="D", tz="Europe/London"),
        pd.date_range("2020-02-01", periods=99, freq="15min").astype(str),
        pd.period_range("1990Q1", periods=99, freq="Q"),
        pd.period_range("1990Q1", periods=99, freq="Q").astype(str),
        pd.date_range("2020-02-01", periods=99, freq="7D").date,
    ],
    ids=["months", "summer time", "text", "periods", "quarters", "weeks"],
)
def test_regular_dates_count_like_numbers(lake, dates, tmp_path):
    data = pd.concat([lake, pd.DataFrame({"year": [1973]})], ignore_index=True).assign(date=dates)
    data = data.drop([3, 40, 41])
    by_date, by_year = (br.fit(f"level ~ ar1({time})", data) for time in ("date", "year"))
    assert by_date.log_evidence == pytest.approx(by_year.log_evidence, abs=1e-9)
    br.save(by_date, tmp_path / "fit.npz")
    forecast = br.load(tmp_path / "fit.npz").predict(data[-1:])
    assert forecast.mean == pytest.approx(by_year.predict(data[-1:]).mean, rel=1e-9)


def test_row_order_keeps_the_gap_of_a_dropped_row_and_continues(lake):
    data = lake.assign(level=lake["level"].mask(lake["year"].isin([1900, 1972])))
    in_order, by_year = (br.fit(f"level ~ year + ar1({time})", data) for time in ("", "year"))
    assert in_order.log_evidence == pytest.approx(by_year.log_evidence, abs=1e-9)
    future = pd.DataFrame({"year": [1973, 1974]})
    grown = br.fit("level ~ year + ar1()", data[:50]).update(data[50:])
    for fit in in_order, grown:
        np.testing.assert_allclose(fit.predict(future).mean, by_year.predict(future).mean)


def test_a_lag_respects_the_series_and_its_times(panel):
    earlier = panel[["firm", "year", "x", "kind"]].assign(year=panel["year"] + 2)
    data = panel.assign(y=panel["y"].mask(panel.index < 3))
    by_hand = data.merge(earlier, on=["firm", "year"], how="left", suffixes=("", "2"))
    for formula, spelled in [
        ("y ~ lag(x, 2) + ar1(year, firm)", "y ~ x2 + ar1(year, firm)"),
        ("y ~ lag(abs(x), 2, year, firm)", "y ~ abs(x2)"),
        ("y ~ C(lag(kind, 2, time=year, series=firm))", "y ~ kind2"),
    ]:
        lagged, plain = br.fit(formula, data), br.fit(spelled, by_hand)
        assert lagged.n == plain.n < 30
        assert lagged.log_evidence == pytest.approx(plain.log_evidence, abs=1e-9)


@pytest.mark.parametrize("lag", ["lag(level)", "lag(level, 1, year)"])
def test_new_rows_take_their_lags_from_the_fitted_ones(lake, lag, tmp_path):
    whole = br.fit(f"level ~ {lag}", lake)
    br.save(br.fit(f"level ~ {lag}", lake[:60]), tmp_path / "fit.npz")
    grown = br.load(tmp_path / "fit.npz").update(lake[60:])
    assert grown.n == 97
    intercept, slope = whole.coefficients
    with pytest.warns(br.BayesregWarning, match="will have no result"):
        forecast = grown.predict(pd.DataFrame({"year": [1973, 1974]})).mean
    np.testing.assert_allclose(forecast, [intercept + slope * 579.96, np.nan])


def test_lags_that_could_mislead(panel):
    with pytest.raises(br.BayesregError, match="ambiguous"):
        br.fit("y ~ lag(x, 1, year)", panel)
    with pytest.raises(br.BayesregError, match="positive whole number"):
        br.fit("y ~ lag(x, -1)", panel)


def test_a_file_that_would_be_streamed_is_read_whole(lake, data_dir):
    streamed = br.Source(data_dir / "lakehuron.csv", chunk_rows=10)
    for formula in "level ~ lag(level)", "level ~ ar1(year)":
        assert br.fit(formula, streamed).log_evidence == pytest.approx(
            br.fit(formula, lake).log_evidence
        )


@pytest.fixture(scope="module")
def sleep():
    data = br.dataset("sleepstudy")
    return data.assign(before=data.groupby("Subject")["Reaction"].shift())


@pytest.mark.parametrize("layout", ["by subject", "by day", "shuffled", "no time", "other name"])
@pytest.mark.parametrize(
    ("terms", "controls"),
    [(" + (1 | {})", ""), ("", "{}"), (" + {}", ""), (" + C({})", "")],
    ids=["group", "control", "factor", "C"],
)
def test_a_lag_across_subjects_is_refused_with_the_spelling_that_works(
    sleep, terms, controls, layout
):
    data = {
        "by day": sleep.sort_values(["Days", "Subject"]),
        "shuffled": sleep.sample(frac=1, random_state=0),
        "no time": sleep.drop(columns="Days"),
        "other name": sleep.rename(columns={"Subject": "who"}),
    }.get(layout, sleep)
    name = "who" if layout == "other name" else "Subject"
    terms, controls = terms.format(name), controls.format(name).split()
    with pytest.raises(br.BayesregError, match=f"cross from one {name}") as refusal:
        br.fit(f"Reaction ~ lag(Reaction, 1){terms}", data, controls=controls)
    within = re.search(r"write (lag\(.*?\))\.", str(refusal.value))[1]
    found, by_hand = (
        br.fit(f"Reaction ~ {lag}{terms}", data, controls=controls, prior="g")
        for lag in (within, "before")
    )
    assert found.log_evidence == pytest.approx(by_hand.log_evidence, abs=1e-8)


def test_subjects_are_noticed_outside_the_formula_and_can_be_one_series(sleep):
    with pytest.raises(br.BayesregError, match=r"write lag\(Reaction, 1, series=\[\]\)"):
        br.fit("Reaction ~ lag(Reaction)", sleep)
    assert br.fit("Reaction ~ lag(Reaction, 1, series=[])", sleep).n == len(sleep) - 1


@pytest.mark.parametrize("factor", ["C(quarter)", "C(year)", "era", "weather"])
def test_the_factors_of_one_series_are_no_subjects(lake, factor):
    year, quarter = np.divmod(np.arange(len(lake)), 4)
    data = lake.assign(year=year, quarter=quarter, era=np.where(year < 10, "before", "after"))
    data["weather"] = np.random.default_rng(0).choice(["dry", "wet", "snow"], len(lake))
    data["id"] = [["a list"]] * len(lake)
    assert br.fit(f"level ~ lag(level) + {factor}", data).n == len(lake) - 1


@pytest.mark.parametrize(
    ("term", "spelling"),
    [
        ("ar1(year | firm)", "ar1(year, firm)"),
        ("ar1(year + 0 | firm)", "ar1(year, firm)"),
        ("ar1(0 + year | region/firm)", "ar1(year, [region, firm])"),
        ("lag(x, 1, year | firm)", "lag(x, 1, year, firm)"),
        ("ar1(year, region:firm)", "ar1(time, [block, plot])"),
        ("ar1(year + 0 | region:firm)", "ar1(time, [block, plot])"),
        ("ar1(year, region/firm)", "ar1(time, [block, plot])"),
        ("lag(x, 1, year, region:firm)", "ar1(time, [block, plot])"),
        ("ar(time=year, gr=firm)", "ar1(time, series)"),
    ],
)
def test_other_packages_series_get_our_spelling(panel, term, spelling):
    with pytest.raises(br.BayesregError, match=re.escape(spelling)):
        br.fit(f"y ~ x + {term}", panel)
    data = panel.assign(time=panel.year, series=panel.firm, block=panel.region, plot=panel.firm)
    assert np.isfinite(br.fit(f"y ~ {spelling}", data).log_evidence)


ORDERED = [
    "y ~ x + ar1(date, firm)",
    "y ~ lag(y, 1, date, firm) + x",
    "y ~ lag(x, 2, year, firm) + C(lag(side, 1, year, firm)) + side + offset(z / 2)",
    "y ~ lag(x) + ar1(year, firm)",
    "y ~ lag(y, 1, year, firm) + (1 | firm)",
]


@pytest.mark.parametrize("formula", ORDERED)
@settings(max_examples=4)
@given(seed=st.integers(0, 10**6))
def test_the_order_of_rows_changes_nothing(formula, seed, tmp_path):
    rng = np.random.default_rng(seed)
    firm, year = np.divmod(np.arange(90), 15)
    x, y, z = rng.normal(size=(3, 90))
    data = pd.DataFrame({"y": y + firm, "x": x, "z": z, "year": year, "firm": firm})
    data["date"] = pd.date_range("2020-01-01", periods=15, freq="BME")[year]
    data["side"] = rng.choice(["left", "right"], 90)
    future, data = data[year == 14], data[year < 14].drop([20, 50])
    data.loc[[5, 33], "y"], data.loc[[6, 70], "x"] = np.nan, np.nan
    whole, shuffled = br.fit(formula, data), data.sample(frac=1, random_state=rng)
    br.save(br.fit(formula, shuffled[:60]).update(shuffled[60:61]), tmp_path / "part.npz")
    grown = br.load(tmp_path / "part.npz").update(shuffled[61:])
    new = future.drop(columns="y")
    for other in br.fit(formula, shuffled), grown:
        assert other.n == whole.n
        assert other._inner.design.summary.n_dropped == len(data) - whole.n
        assert other.log_evidence == pytest.approx(whole.log_evidence, abs=1e-7)
        np.testing.assert_allclose(other.coefficients, whole.coefficients, atol=1e-7)
        forecast = other.predict(new[::-1]).mean[::-1]
        np.testing.assert_allclose(forecast, whole.predict(new).mean, atol=1e-7, equal_nan=False)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_an_update_with_earlier_rows_is_the_full_fit(lake, family):
    data, formula = lake.assign(y=(lake["level"] - 570).round()), "y ~ lag(y, 1, year)"
    whole = br.fit(formula, data, family=family)
    grown = br.fit(formula, data[50:], family=family).update(data[:49]).update(data[49:50])
    assert grown.n == whole.n == 97
    np.testing.assert_allclose(grown.coefficients, whole.coefficients, rtol=1e-6)
    with pytest.raises(br.BayesregError, match="ambiguous"):
        grown.update(data[10:12].assign(y=0))


def test_an_update_needs_the_column_that_is_lagged(panel):
    with pytest.raises(br.BayesregError, match="no column 'x'"):
        br.fit("y ~ lag(x, 1, year, firm)", panel[:35]).update(panel[35:].drop(columns="x"))


def test_no_advice_names_a_column_that_the_user_lacks(lake):
    data = pd.DataFrame({"y": lake["level"], "x": np.random.default_rng(0).normal(size=len(lake))})
    cautions = " ".join(br.fit("y ~ lag(x)", data).cautions())
    assert "ar1()" in cautions
    assert "the time of" not in cautions


@pytest.mark.parametrize("lag", ["lag(level, 1, year)", "lag(level)"])
def test_a_lag_as_the_offset_is_a_random_walk(lake, lag, tmp_path):
    br.save(br.fit(f"level ~ offset({lag})", lake[:60]).update(lake[60:]), tmp_path / "fit.npz")
    forecast = br.load(tmp_path / "fit.npz").predict({"year": [1973]}).mean
    np.testing.assert_allclose(forecast, lake["level"].iloc[-1] + lake["level"].diff().mean())


def on_days(*days):
    months = pd.date_range("2019-01-01", periods=24, freq="MS")
    return [month.replace(day=min(day, month.days_in_month)) for month in months for day in days]


@pytest.mark.parametrize(
    "times",
    [
        [100 * year + (year + 1) % 100 for year in range(1990, 2026)],
        [100 * year + (year + 1) % 100 for year in range(2001, 2037)],
        *(on_days(*days) for days in [(1, 15), (1, 16), (15, 31), (1, 11, 21), (10, 20, 31)]),
    ],
)
def test_fiscal_years_and_parts_of_months_are_single_steps(lake, times, tmp_path):
    data = lake[:36].assign(t=times[:36]).drop([3, 20, 21])
    found, expected = (br.fit(f"level ~ ar1({time})", data[:-1]) for time in ("t", "year"))
    assert found.log_evidence == pytest.approx(expected.log_evidence, abs=1e-9)
    br.save(found, tmp_path / "fit.npz")
    forecast = br.load(tmp_path / "fit.npz").predict(data[-1:])
    assert forecast.mean == pytest.approx(expected.predict(data[-1:]).mean)


@pytest.mark.parametrize("layout", ["%H%M", "%H%M%S"])
def test_times_of_day_are_refused_with_the_spelling_that_works(lake, layout):
    times = pd.date_range("2020-01-01 08:00", periods=20, freq="15min").strftime(layout)
    data = lake[:20].assign(t=times.astype(int))
    with pytest.raises(br.BayesregError, match="times of day") as refusal:
        br.fit("level ~ ar1(t)", data)
    time = re.search(r"the time as (.*?)\. If", str(refusal.value))[1]
    found, expected = (br.fit(f"level ~ ar1({t})", data) for t in (time, "year"))
    assert found.log_evidence == pytest.approx(expected.log_evidence)
    assert br.fit("level ~ ar1(t)", data.assign(t=50 * np.arange(20))).n == 20


@pytest.mark.parametrize("time", ["year", "when", "text"])
@pytest.mark.parametrize("order", ["newest first", "shuffled"])
def test_a_lag_of_rows_out_of_order_is_refused_with_the_spelling_that_works(lake, time, order):
    dates = pd.date_range("2000-01-01", periods=len(lake), freq="MS")
    data = lake.assign(when=dates, text=dates.astype(str))[["level", time]]
    expected = br.fit("level ~ lag(level, 1)", data)
    data = data[::-1] if order == "newest first" else data.sample(frac=1, random_state=0)
    with pytest.raises(br.BayesregError, match="not in order of time") as refusal:
        br.fit("level ~ lag(level, 1)", data)
    lag = re.search(r"as in (.*?\))\.", str(refusal.value))[1]
    assert br.fit(f"level ~ {lag}", data).log_evidence == pytest.approx(expected.log_evidence)


def test_subjects_of_any_name_and_their_order_are_noticed(sleep):
    data = sleep[["Reaction", "Days"]].assign(driver=pd.factorize(sleep["Subject"])[0])
    with pytest.raises(br.BayesregError, match=r"write lag\(Reaction, 1, Days, driver\)"):
        br.fit("Reaction ~ lag(Reaction, 1)", data)
    with pytest.raises(br.BayesregError, match=r"as in lag\(Reaction, 1, Days, \[driver\]\)"):
        br.fit("Reaction ~ lag(Reaction, 1, series=driver)", data[::-1])
    assert br.fit("Reaction ~ lag(Reaction, 1, Days, [driver])", data[::-1]).n == 162
    years = data.assign(driver=data["driver"] + 1990)
    assert br.fit("Reaction ~ lag(Reaction, 1)", years).n == 179
