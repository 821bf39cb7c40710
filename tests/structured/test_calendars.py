"""Every way of writing regular times gives the fit that counting them gives."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesreg as br

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")

COUNT = 60


def dates(freq, **options):
    return pd.date_range("2019-03-01", periods=COUNT, freq=freq, **options)


def digits(freq, layout):
    return dates(freq).strftime(layout).astype(int)


def since(origin, freq, unit="D"):
    return (dates(freq) - pd.Timestamp(origin)) // pd.Timedelta(1, unit)


def notes(fit):
    return " ".join(fit._inner.design.summary.notes)


HOLIDAYS = pd.to_timedelta(np.where(np.arange(COUNT) % 9 == 4, 1, 0), "D")
TIMES = {
    "last workdays": (dates("BME"), "one month"),
    "first workdays": (dates("BMS").astype(str), "one month"),
    "third Fridays": (dates("WOM-3FRI"), "one month"),
    "month ends or the next workday": (dates("ME") + 0 * pd.offsets.BDay(), "one month"),
    "quarters' last workdays": (dates("BQE"), "one quarter"),
    "years' last workdays": (dates("BYE"), "one year"),
    "every 28 days": (dates("28D"), "4 weeks"),
    "Fridays or the day before": (dates("W-FRI") - HOLIDAYS, "one week"),
    "workdays": (dates("B"), "one working day"),
    "Sunday to Thursday": (dates(pd.offsets.CDay(weekmask="1111001")), "one working day"),
    "YYYYMM": (digits("MS", "%Y%m"), "one month"),
    "YYYYMM as text": (dates("MS").strftime("%Y%m"), "one month"),
    "YYYYQ": (dates("QS").year * 10 + dates("QS").quarter, "one quarter"),
    "YYYYWW": (digits("W-MON", "%G%V"), "one week"),
    "YYMMDD daily": (pd.date_range("2020-01-01", periods=COUNT).strftime("%y%m%d"), "one day"),
    "YYMMDD monthly": (digits("MS", "%y%m%d"), "one month"),
    "YYYYDDD": (digits("10D", "%Y%j"), "10 days"),
    "YYYYMMDD daily": (digits("D", "%Y%m%d"), "one day"),
    "YYYYMMDD month ends": (digits("ME", "%Y%m%d"), "one month"),
    "YYYYMMDD workdays": (digits("B", "%Y%m%d").astype(float), "one working day"),
    "YYYYMMDDhh": (digits("h", "%Y%m%d%H"), "one hour"),
    "Excel months": (since("1899-12-30", "MS"), "one month"),
    "Excel weeks": (since("1899-12-30", "7D"), "one week"),
    "Excel workdays": (since("1899-12-30", "B"), "one working day"),
    "R months": (since("1970-01-01", "MS"), "one month"),
    "Stata month ends": (since("1960-01-01", "ME"), "one month"),
    "Unix days": (since("1970-01-01", "D", "s"), "one day"),
}


@pytest.fixture(scope="module")
def series(read):
    return read("lakehuron")[:COUNT]


@pytest.mark.parametrize("kind", TIMES)
def test_regular_times_count_like_numbers(series, kind, tmp_path):
    times, step = TIMES[kind]
    data = series.assign(t=times).drop([3, 40, 41])
    found, counted = (br.fit(f"level ~ lag(level, 1, {t})", data[:-1]) for t in ("t", "year"))
    assert found.log_evidence == pytest.approx(counted.log_evidence, abs=1e-9)
    assert f" is {step}." in notes(found)
    br.save(found, tmp_path / "fit.npz")
    forecast = br.load(tmp_path / "fit.npz").predict(data[-1:]).mean
    np.testing.assert_allclose(forecast, counted.predict(data[-1:]).mean, equal_nan=False)


def test_last_workdays_give_what_month_ends_give():
    data = pd.read_csv(Path(__file__).parents[1] / "cases" / "last_workdays.csv")
    data["code"] = data["month_end"].str[:7].str.replace("-", "").astype(int)
    plain = br.fit("y ~ k", data).log_evidence
    for time in "month_end", "last_workday", "code":
        evidence = br.fit(f"y ~ k + ar1({time})", data).log_evidence
        assert np.exp(evidence - plain) == pytest.approx(53, abs=0.5)


@pytest.mark.parametrize("freq", ["7D", "14D", pd.DateOffset(months=1)])
def test_subjects_may_start_on_different_days(series, freq):
    starts = ["2020-01-06", "2020-01-09", "2020-02-25"]
    days = np.concatenate([pd.date_range(start, periods=20, freq=freq) for start in starts])
    data = series.assign(t=days, g=np.arange(COUNT) // 20)
    found, counted = (br.fit(f"level ~ lag(level, 1, {t}, g)", data) for t in ("t", "year"))
    assert found.log_evidence == pytest.approx(counted.log_evidence, abs=1e-9)


@pytest.mark.parametrize("first", [0, 1990, 19_995, 44_000, 200_090, 20_230_190])
def test_numbers_that_just_count_are_no_dates(series, first):
    fit = br.fit("level ~ lag(level, 1, t)", series.assign(t=first + np.arange(COUNT)))
    assert fit.n == COUNT - 1
    assert "A step of" not in notes(fit)


def test_scattered_dates_keep_their_days(series):
    days = np.sort(np.random.default_rng(0).choice(900, COUNT, replace=False))
    data = series.assign(t=pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"), days=days)
    found, counted = (br.fit(f"level ~ ar1({t})", data) for t in ("t", "days"))
    assert found.log_evidence == pytest.approx(counted.log_evidence, abs=1e-9)


@pytest.mark.parametrize(
    ("year", "base", "periods"), [(2001, 10, 2), (2001, 100, 4), (21, 100, 12)]
)
def test_an_unclear_code_is_refused_with_a_spelling_that_works(series, year, base, periods):
    years, period = np.divmod(np.arange(COUNT), periods)
    data = series.assign(t=(year + years) * base + period + 1)
    with pytest.raises(br.BayesregError, match="how many periods") as refusal:
        br.fit("level ~ ar1(t)", data)
    time, number = re.search(r"time as (.*)\. If.* write (.*)\.", str(refusal.value)).groups()
    assert br.fit(f"level ~ lag(level, 1, {time})", data).n == COUNT - 1
    assert br.fit(f"level ~ lag(level, 1, {number})", data).n == COUNT - COUNT // periods


@pytest.mark.parametrize(
    ("kind", "time", "message"),
    [("workdays", "2019-06-01", "falls between"), ("YYYYMM", 202413, "no such date")],
)
def test_a_new_time_must_be_on_the_calendar(series, kind, time, message):
    fit = br.fit("level ~ lag(level, 1, t)", series.assign(t=TIMES[kind][0]))
    with pytest.raises(br.BayesregError, match=message):
        fit.predict({"t": [time]})


@pytest.mark.parametrize("kind", ["workdays", "YYYYMM", "Excel months", "every 28 days"])
def test_steps_give_back_their_dates_for_a_plot(series, kind):
    design = br.fit("level ~ lag(level, 1, t)", series.assign(t=TIMES[kind][0]))._inner.design
    (calendar,) = design.encoder.schema.timeline.calendars.values()
    expected = dates("MS") if kind == "YYYYMM" else TIMES[kind][0]
    np.testing.assert_array_equal(calendar.dates(np.arange(COUNT)), expected)


@pytest.mark.parametrize("layout", ["%d%m%Y", "%m%Y"])
def test_digits_with_the_year_last_are_refused(series, layout):
    with pytest.raises(br.BayesregError, match="year last"):
        br.fit("level ~ ar1(t)", series.assign(t=digits("MS", layout)))


def test_a_lag_of_times_in_strides_is_told_how_to_count(series):
    data = series.assign(t=5 * series["year"] + 2)
    with pytest.raises(br.BayesregError, match="write the time as t // 5"):
        br.fit("level ~ lag(level, 1, t)", data)
    assert br.fit("level ~ lag(level, 1, t // 5)", data).n == COUNT - 1
