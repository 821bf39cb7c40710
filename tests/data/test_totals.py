"""Rows of totals are left out, wherever they stand and however the table is read."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesreg as br
from bayesreg._data.design.building import build_design
from bayesreg._data.tables.loading import load

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "region": np.repeat(["east", "north", "west"], 8),
        "year": np.tile(np.arange(2001, 2009), 3),
        "x": RNG.uniform(1, 9, 24).round(2),
        "y": RNG.uniform(1, 9, 24).round(2),
    }
)


def summary(rows, how="sum", **labels):
    return rows[["x", "y"]].agg(how).round(2).to_frame().T.assign(**labels)


def with_subtotals(label):
    parts = [(g, summary(g, region=label(name))) for name, g in ROWS.groupby("region")]
    return [part for pair in parts for part in pair]


LAYOUTS = {
    "last": [ROWS, summary(ROWS, region="Total")],
    "first": [ROWS[:0], summary(ROWS, region="All regions"), ROWS],
    "no label": [ROWS, summary(ROWS)],
    "rounded": [ROWS, summary(ROWS, region="World").round()],
    "among the years": [ROWS, summary(ROWS, year="Total")],
    "subtotals": with_subtotals("{} total".format),
    "and a grand total": [*with_subtotals(lambda _: "Subtotal"), summary(ROWS, region="Sum")],
    "blank subtotals": [*with_subtotals(lambda _: None), summary(ROWS, region="Grand Total")],
    "mean": [ROWS, summary(ROWS, "mean", region="Average")],
    "several": [
        ROWS,
        *(summary(ROWS, how, region=how) for how in ("sum", "mean", "median")),
    ],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("how", ["frame", "read", "file", "stream", "long stream"])
def test_totals_are_left_out(layout, how, tmp_path, monkeypatch, assert_same_design):
    table, path = pd.concat(LAYOUTS[layout], ignore_index=True), tmp_path / "a.csv"
    table.to_csv(path, index=False)
    data = {"frame": table, "read": pd.read_csv(path), "file": path}.get(how)
    if how == "long stream":  # whose end is not among its first rows
        monkeypatch.setattr("bayesreg._data.design.streaming._FEWEST_ROWS", 10)
        monkeypatch.setattr("bayesreg._data.design.streaming.CHUNK_VALUES", 10)
        if layout == "blank subtotals":  # no label gives them away before they have passed
            with pytest.raises(br.BayesregError, match="4 rows of totals"):
                build_design("y ~ x", br.Source(path, chunk_rows=5))
            return
    formula = "y ~ scale(x) + year + region"
    found = build_design(formula, br.Source(path, chunk_rows=5) if data is None else data)
    assert_same_design(found, build_design(formula, ROWS))
    assert f"Left out {len(table) - 24} row" in " ".join(found.summary.notes)


def test_a_level_that_sums_the_other_levels():
    wide = ROWS[["x", "y"]].assign(Total=ROWS.x + ROWS.y)
    assert set(load(wide.melt(), fitted=True).frame.variable) == {"x", "y"}


def test_a_total_in_the_index_or_in_added_rows():
    rows = ROWS[["x", "y"]]
    table = pd.concat([rows, rows.sum().to_frame("Total").T])
    fit = br.fit("y ~ x", table)
    assert fit.log_evidence == pytest.approx(br.fit("y ~ x", rows).log_evidence)
    assert fit.update(table).n == 48
    assert len(fit.predict(table)) == len(table) == 25


@pytest.mark.parametrize("chunk_rows", [None, 5])
@pytest.mark.parametrize(
    "last", [{"region": "Total", "x": 3, "y": 40}, {"region": "west", "x": 3, "y": ROWS.y.sum()}]
)
def test_an_unclear_row_is_refused_and_both_answers_work(last, chunk_rows, tmp_path):
    path = tmp_path / "a.csv"
    pd.concat([ROWS, pd.DataFrame([last])]).to_csv(path, index=False)
    with pytest.raises(br.BayesregError, match=r"data row 25 .*totals='drop'.*totals='keep'"):
        build_design("y ~ x", br.Source(path, chunk_rows=chunk_rows))
    for totals, n in ("drop", 24), ("keep", 25):
        source = br.Source(path, chunk_rows=chunk_rows, totals=totals)
        assert build_design("y ~ x", source).summary.n == n


def test_a_cluster_refuses_what_it_cannot_leave_out():
    dask = pytest.importorskip("dask.dataframe")
    table = dask.from_pandas(pd.concat(LAYOUTS["last"], ignore_index=True), npartitions=3)
    with pytest.raises(br.BayesregError, match=r"index 24.*totals='keep'"):
        build_design("y ~ x", table)
    assert build_design("y ~ x", br.Source(table, totals="keep")).summary.n == 25


def test_rows_that_only_resemble_totals_stay():
    rows, doubling = ROWS[["x", "y"]], 2.0 ** np.arange(12)
    for table in (
        rows - rows.mean(),
        pd.concat([rows, pd.DataFrame([{"x": 500, "y": 500}])]),
        pd.DataFrame({"x": doubling, "y": 3 * doubling}),
        ROWS.assign(region=["partial", "total hip"] * 12),
        ROWS.assign(region=["partial", "total"] * 12, dose=[1, 2] * 12),
        ROWS.assign(region=["left", "right", "total"] * 8, sides=[1, 1, 2] * 8),
        ROWS.assign(region=["Poor", "Good", "Average"] * 8),
    ):
        assert len(load(table, fitted=True).frame) == len(table)


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.integers(8, 60), st.sampled_from([0.5, 3, 40]))
def test_counts_keep_their_rows_and_lose_their_sums(seed, n, mean):
    table = pd.DataFrame(1 + np.random.default_rng(seed).poisson(mean, (n, 3)))
    assert len(load(table, fitted=True).frame) == n
    table.loc[n] = table.sum()
    assert len(load(table, fitted=True).frame) == n


@pytest.mark.parametrize("chunk_rows", [None, 5])
@pytest.mark.parametrize(
    ("footer", "certain"),
    [
        ({"Mean": "mean", "SD": "std"}, True),
        ({"N": "count", "Mean": "mean", "S.E.": "sem", "Min": "min", "Max": "max"}, True),
        ({"Min": "min", "Max": "max"}, False),
        ({"N": "count"}, False),
        ({"SD": "std"}, False),
        ({"Mean": "mean", "Streuung": "std"}, False),
    ],
)
def test_a_footer_of_statistics_is_not_fitted(footer, certain, chunk_rows, tmp_path):
    rows = [summary(ROWS, how, region=label) for label, how in footer.items()]
    pd.concat([ROWS, *rows]).to_csv(path := tmp_path / "a.csv", index=False)
    if not certain:
        with pytest.raises(br.BayesregError, match="totals='drop'"):
            build_design("y ~ x", br.Source(path, chunk_rows=chunk_rows))
    source = br.Source(path, chunk_rows=chunk_rows, totals=None if certain else "drop")
    assert build_design("y ~ x", source).summary.n == 24


def test_a_description_under_a_frame_is_left_out():
    rows = ROWS[["x", "y"]]
    assert br.fit("y ~ x", pd.concat([rows, rows.describe()])).n == 24


@pytest.mark.parametrize("name", ["Max", "SD", "SE", "N"])
def test_a_last_row_with_the_name_of_a_statistic_stays(name):
    rows = ROWS.assign(region=[*ROWS.region[:-1], name])
    for table in rows, pd.concat([rows, summary(rows, region="Total")]):
        assert len(load(table, fitted=True).frame) == 24


@pytest.mark.parametrize("word", ["Totaal", "Zwischensumme", "Somme", "Gesamtergebnis"])
def test_a_word_in_any_language_marks_a_total_among_the_rows(word):
    total = pd.DataFrame([{"region": word, "y": ROWS.y.sum()}])
    table = pd.concat([ROWS[:5], total, ROWS[5:]], ignore_index=True)[["region", "y"]]
    assert len(load(table, fitted=True).frame) == len(ROWS)
