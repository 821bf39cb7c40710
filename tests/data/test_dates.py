"""Dates as people and programs write them."""

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg._data.tables.dates import dates_of
from bayesreg._data.tables.loading import load

DAYS = pd.date_range("2021-02-20", periods=45)
MONTHS = pd.date_range("1998-01-01", periods=45, freq="MS")
Y = np.random.default_rng(0).normal(size=45).cumsum()


def read(values, **options):
    return dates_of(load(br.Source(pd.DataFrame({"t": values}), **options)), "t").tolist()


@pytest.mark.parametrize(
    ("dates", "form"),
    [
        *(
            (DAYS, form)
            for form in (
                *("%d %b %Y", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%Y/%m/%d"),
                *("%B %d, %Y", "%A, %d %B %Y", "%d-%b-%y", "%d%b%Y", "%d. %m. %Y", "%Y-%m-%d"),
            )
        ),
        *((MONTHS, form) for form in ("%b %Y", "%b-%y", "%m/%Y", "%YM%m", "%Y-%m", "%Y %B")),
        (pd.date_range("2021-03-12", periods=40, freq="h"), "%m/%d/%Y %I:%M:%S %p"),
        (pd.date_range("2021-03-01", periods=9, freq="7D"), "%G-W%V"),
    ],
)
def test_written_dates(dates, form):
    assert read(dates.strftime(form)) == dates.tolist()


def test_quarters_ordinals_and_gaps():
    assert read(["2024Q2", "Q2 2024", "1st April 2024", "", None]) == [
        *[pd.Timestamp("2024-04-01")] * 3,
        *[pd.NaT] * 2,
    ]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["13/01/2021", "01/14/2021"], "no date"),
        (["2021-02-28", "2021-02-30"], "'2021-02-30' in the row with index 1"),
        (["Mar-01", "Mar-02", "Mar-03"], "four digits"),
        (["31.12.49", "31.12.50"], "four digits"),
        (["21-03-07", "21-03-08", "21-03-09"], "date_order='ymd'"),
    ],
)
def test_doubtful_dates_are_refused(values, message):
    with pytest.raises(br.BayesregError, match=message):
        read(values)


@pytest.mark.parametrize(("order", "form"), [("dmy", "%d/%m/%Y"), ("mdy", "%m/%d/%Y")])
def test_day_or_month_first_is_asked_for_and_remembered(order, form, tmp_path):
    table = pd.DataFrame({"t": MONTHS, "y": Y})
    written = table.assign(t=MONTHS.strftime(form))
    with pytest.raises(br.BayesregError, match=f"date_order='{order}'"):
        br.fit("y ~ lag(y, 1, t)", written)
    fit = br.fit("y ~ lag(y, 1, t)", br.Source(written, date_order=order))
    expected, new = br.fit("y ~ lag(y, 1, t)", table), pd.Timestamp("2001-10-01")
    assert fit.predict({"t": new.strftime(form)}).mean == expected.predict({"t": new}).mean


def test_an_order_that_was_found_is_saved(tmp_path):
    table = pd.DataFrame({"t": DAYS, "y": Y})
    table.to_csv(tmp_path / "a.csv", index=False, date_format="%d.%m.%Y")
    br.save(br.fit("y ~ lag(y, 1, t)", tmp_path / "a.csv"), tmp_path / "fit.npz")
    (tmp_path / "new.csv").write_text("t\n06.04.2021\n")
    expected = br.fit("y ~ lag(y, 1, t)", table).predict({"t": "2021-04-06"}).mean
    assert br.load(tmp_path / "fit.npz").predict(tmp_path / "new.csv").mean == pytest.approx(
        expected
    )


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("step", ["D", "h", "12 hours by the clock"])
def test_a_change_of_clocks_leaves_no_gap(step, as_text):
    if step in ("D", "h"):
        times = pd.date_range("2021-03-27", periods=46, freq=step, tz="Europe/Berlin")
    else:
        times = pd.date_range("2021-03-27", periods=46, freq="12h").tz_localize("Europe/Berlin")
    times = times.astype(str) if as_text else times
    fit = br.fit("y ~ lag(y, 1, t)", pd.DataFrame({"t": times[:45], "y": Y}))
    expected = br.fit("y ~ lag(y, 1, t)", pd.DataFrame({"t": range(45), "y": Y}))
    assert fit.log_evidence == pytest.approx(expected.log_evidence)
    assert fit.predict({"t": times[45:]}).mean == pytest.approx(expected.predict({"t": 45}).mean)


def test_a_misspelt_column_is_offered_only_the_tables_own():
    with pytest.raises(br.BayesregError, match=r"choices are: t, y\.$"):
        br.fit("y ~ rainfall + ar1(t)", pd.DataFrame({"t": DAYS, "y": Y}))
