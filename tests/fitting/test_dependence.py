"""Cautions about groups and series that the formula leaves out."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesreg as br
from bayesreg._display.cautions import code_of
from bayesreg._models.diagnostics.dependence import CLUSTERED, SERIAL
from bayesreg._models.diagnostics.span import Span, between_groups, between_neighbours, by_level
from benchmarks import dependence as simulated

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")


def said(result):
    return " ".join(c for c in result.cautions() if code_of(c) in (CLUSTERED, SERIAL))


def walks(n=100, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(n, 2)).cumsum(0), columns=[*"xy"])


def panel(groups=20, times=10, rho=0.0, spread=1.0):
    rng, n = np.random.default_rng(0), groups * times
    data = pd.DataFrame({"firm": np.arange(n) // times, "year": 2000 + np.arange(n) % times})
    noise = simulated.lfilter([1], [1, -rho], rng.normal(size=(groups, times))).ravel()
    data["x"] = rng.normal(size=n)
    return data.assign(y=data["x"] + spread * simulated.by_level(rng, data["firm"]) + noise)


def test_independent_rows_seldom_draw_a_caution():
    rng = np.random.default_rng(0)
    alarms = [
        simulated.false_alarm(rng, layout, noise, n)
        for layout in simulated.LAYOUTS
        for noise in simulated.NOISES
        for n in (20, 50, 100, 200)
    ]
    assert sum(alarms) <= stats.binom.ppf(0.99, len(alarms), 0.01)


def test_nearly_every_average_of_one_random_walk_on_another_is_warned():
    rng = np.random.default_rng(0)
    assert sum(simulated.random_walks(rng, 100) for _ in range(100)) >= 98


def test_small_p_values_are_as_rare_as_they_say_given_a_design_and_its_groups():
    rng, n = np.random.default_rng(0), 60
    x, root = np.vander(np.linspace(-1, 1, n), 4), rng.uniform(1, 3, n)
    blocks, crossed = np.arange(n) // 6, np.arange(n) % 7
    effects = [by_level(blocks, root), by_level(crossed, root)]
    without, within = (Span.of(x * root[:, None], own) for own in (effects[:1], effects))
    assert within.df == n - np.linalg.matrix_rank(np.c_[x, np.eye(10)[blocks], np.eye(7)[crossed]])
    pairs = np.stack([np.arange(n - 1), np.arange(1, n)])
    found = [
        (between_groups(y, without, within).log_p, between_neighbours(y, within, pairs).log_p)
        for y in rng.normal(size=(1500, n))
    ]
    for p in np.exp(found).T:
        for level in 0.01, 0.1:
            assert stats.binomtest(int(np.sum(p < level)), len(p), level).pvalue > 0.001


@pytest.mark.parametrize(
    "times",
    [
        np.arange(1901, 2001),
        np.arange(100) * 5,
        pd.date_range("2020-01-01", periods=100, freq="MS"),
        pd.bdate_range("2020-01-01", periods=100).strftime("%Y-%m-%d"),
        pd.period_range("2020", periods=100, freq="Q"),
    ],
    ids=["years", "steps of five", "months", "working days as text", "quarters"],
)
def test_an_unused_time_is_found_in_shuffled_rows(times):
    data = walks().assign(**{"the time": times}).sample(frac=1, random_state=0)
    assert "ar1(`the time`" in said(br.fit("y ~ x", data))
    assert not said(br.fit("y ~ x", data[["x", "y"]]))


def test_a_time_is_found_in_the_index_in_the_formula_and_past_missing_values():
    data = walks().assign(year=np.arange(1901, 2001))
    assert "ar1(year)" in said(br.fit("y ~ x", data.set_index("year")))
    assert "ar1(year)" in said(br.fit("y ~ year", data))
    assert "ar1(year)" in said(br.fit("y ~ x", data.assign(y=data["y"].abs().cumsum())))
    data.loc[::7, "x"] = np.nan
    data = data.sample(frac=1, random_state=0)
    for table in data, data.set_axis([0] * 100):
        assert "ar1(year)" in said(br.fit("y ~ x", table))


def test_alternating_residuals_are_found():
    noise = simulated.series(np.random.default_rng(0), 100, -0.7)
    assert "negatively correlated" in said(br.fit("y ~ x", walks().assign(y=noise)))


def test_groups_are_told_from_series():
    grouped = panel().assign(row=range(200))
    assert "(1 | firm)" in said(br.fit("y ~ x", grouped))
    assert "ar1" not in said(br.fit("y ~ x", grouped))
    assert not said(br.fit("y ~ x + C(firm)", grouped))
    serial = panel(rho=0.8).sample(frac=1, random_state=0)
    found = said(br.fit("y ~ x + C(firm)", serial))
    assert "ar1(year, firm)" in found
    assert "(1 |" not in found


@pytest.mark.parametrize(("groups", "times"), [(12, 12), (2000, 150)])
def test_both_of_two_crossed_factors_are_named(groups, times):
    data = panel(groups, times)
    data["y"] += simulated.by_level(np.random.default_rng(1), data["year"])
    found = said(br.fit("y ~ x", data))
    assert "(1 | firm)" in found
    assert "(1 | year)" in found
    assert ("Seen in 5,000" in found) == (len(data) > 5000)


def test_sorting_and_columns_made_from_the_response_do_not_mislead():
    data = simulated.table(np.random.default_rng(0), 300)[["x", "z", "sex"]]
    data = data.assign(y=np.sin(3 * data["x"]) + data["z"], site=np.arange(300) % 4)
    data = data.assign(rank=data["y"].rank(), grade=pd.qcut(data["y"], 8).astype(str))
    for keys in ["y"], ["x"], ["z"], ["sex", "y"], ["site", "sex", "y"], ["sex", "x"]:
        for ascending in True, False:
            assert not said(br.fit("y ~ x", data.sort_values(keys, ascending=ascending))), keys
    steps = np.arange(1.0, 101)
    curve = {"x": steps, "y": np.sqrt(steps) + np.random.default_rng(0).normal(0, 0.1, 100)}
    assert not said(br.fit("y ~ x", curve))


def test_odd_unused_columns_do_no_harm():
    data = panel().assign(
        lists=[[1]] * 200,
        empty=np.nan,
        huge=np.r_[np.inf, np.arange(199)],
        mixed=[1, "a", None, 2.5, (1, 2)] * 40,
        waves=np.arange(200) * 1j,
        waits=pd.to_timedelta(np.arange(200) % 9, "D"),
        counts=pd.array([1, None, *range(198)], dtype="Int64"),
        flag=[True, False] * 100,
    )
    assert "(1 | firm)" in said(br.fit("y ~ x", pd.concat([data, data["flag"]], axis=1)))


def test_files_streams_and_updates_notice_the_same(tmp_path):
    data = panel()
    data.to_csv(path := tmp_path / "panel.csv")
    expected = said(br.fit("y ~ x", data))
    assert said(br.fit("y ~ x", path)) == expected
    assert said(br.fit("y ~ x", br.Source(path, chunk_rows=50))) == expected
    assert said(br.fit("y ~ x", data[:10]).update(data[10:])) == expected
    fit = br.fit("y ~ x", data)
    data.loc[:, "firm"] = 0
    assert said(fit) == expected != ""


@pytest.mark.parametrize("fit", [br.fit, br.average])
def test_a_saved_result_keeps_the_caution_and_not_the_column(fit, tmp_path):
    data = panel()
    result = fit("y ~ x", data.assign(firm=[f"secret{i}" for i in data["firm"]]))
    br.save(result, path := tmp_path / "saved")
    with zipfile.ZipFile(path) as archive:
        assert not any(b"secret" in archive.read(name) for name in archive.namelist())
    assert "(1 | firm)" in said(result)
    assert said(br.load(path)) == said(result)
    br.save(br.load(path), path)
    assert said(br.load(path)) == said(result)
