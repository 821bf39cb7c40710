"""Dates, lags and what later rows continue."""

import numpy as np
import pandas as pd
import pytest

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
@pytest.mark.parametrize("rows", [True, False])
def test_new_rows_take_their_lags_from_the_fitted_ones(lake, lag, rows, tmp_path):
    whole = br.fit(f"level ~ {lag}", lake)
    br.save(br.fit(f"level ~ {lag}", lake[:60]), tmp_path / "fit.npz", rows=rows)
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
    with pytest.warns(br.BayesregWarning, match="across the groups"):
        br.fit("y ~ lag(x) + (1 | firm)", panel)


def test_a_file_that_would_be_streamed_is_read_whole(lake, data_dir):
    streamed = br.Source(data_dir / "lakehuron.csv", chunk_rows=10)
    for formula in "level ~ lag(level)", "level ~ ar1(year)":
        assert br.fit(formula, streamed).log_evidence == pytest.approx(
            br.fit(formula, lake).log_evidence
        )
