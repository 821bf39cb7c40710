"""Assessing models with ar1 or lags: folds follow time, and candidates know the same responses."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from sklearn.model_selection import TimeSeriesSplit

import bayesreg as br
from bayesreg._assessment import candidates

pytestmark = pytest.mark.filterwarnings("ignore:ρ may be so near")  # the series are short
RIVALS = ["y ~ 1 + ar1(t)", "y ~ lag(y, 1, t)"]


def series(n=60, seed=0, firms=1):
    rng = np.random.default_rng(seed)
    y = lfilter([1], [1, -0.8], rng.normal(size=(firms, n + 50)))[:, 50:] + 10
    columns = {"t": np.tile(np.arange(n), firms), "firm": np.repeat(list("abcdefgh")[:firms], n)}
    return pd.DataFrame(columns | {"y": y.ravel(), "x": rng.normal(size=n * firms)})


def cv_error(*arguments, **options):
    return br.assess(*arguments, **options).criteria["cv_error"]


def test_a_lag_is_trained_on_the_past_when_the_newest_row_is_first():
    data = series(31)
    y, errors = data["y"].to_numpy(), []
    for start in 11, 21:
        line = np.polyfit(y[: start - 1], y[1:start], 1)
        errors += [y[start : start + 10] - np.polyval(line, y[start - 1 : start + 9])]
    fit = br.least_squares("y ~ lag(y, 1, t)", data[::-1].reset_index(drop=True))
    for folds in "time(2)", 2, TimeSeriesSplit(2):
        assert cv_error(fit, folds=folds) == pytest.approx(np.mean(np.square(errors)))


LAG = "y ~ x + lag(y, 1, t, firm)"
SCORES = {
    "time": lambda data: cv_error(LAG, data, folds="time"),
    "lagged predictor": lambda data: cv_error("y ~ lag(x, 1, t, firm)", data),
    "ar1": lambda data: cv_error("y ~ x + ar1(t, firm)", data, folds=2),
    "shuffled": lambda data: cv_error(LAG, data, folds="shuffled(3)", bootstrap=0),
    "holdout": lambda data: br.holdout([LAG, "y ~ x"], data).table,
    "shuffled holdout": lambda data: br.holdout([LAG], data, shuffle=True).table,
    "learning": lambda data: br.learning_curve(br.least_squares(LAG, data), [5, 7]).table,
    "complexity": lambda data: br.complexity_curve([LAG, "y ~ x"], data).table,
    "ridge": lambda data: br.ridge_path(LAG, data, ridges=[1, 10]).scores["kfold"],
    "subsets": lambda data: br.best_subsets(LAG, data, folds=3).table["cv_error"],
    "classifier": lambda data: br.assess(
        br.classify("high ~ lag(y, 1, t, firm)", data.assign(high=data["x"] > 0), method="lda")
    ).criteria["cv_deviance"],
}


@pytest.mark.parametrize("dated", [False, True])
@pytest.mark.parametrize("score", SCORES)
def test_the_order_of_a_panels_rows_changes_nothing(score, dated):
    data = series(13, firms=4)
    other = data.sample(frac=1, random_state=1).reset_index(drop=True)
    if dated:
        other["t"] = pd.date_range("2020-01-31", periods=13, freq="ME")[other["t"]]
    assert_allclose(SCORES[score](other), SCORES[score](data), rtol=1e-7, equal_nan=False)


def test_a_lag_without_times_follows_the_order_within_each_group():
    data = series(12, firms=5)
    named, unnamed = (
        cv_error(f"y ~ {lag} + (1 | firm)", data, folds=2)
        for lag in ("lag(y, 1, t, firm)", "lag(y, 1, series=firm)")
    )
    assert unnamed == pytest.approx(named)


def test_lake_huron_is_assessed_by_forecasts():
    fit = br.fit("level ~ year + ar1(year)", br.dataset("lakehuron"))
    found = br.assess(fit)
    assert found.criteria["cv_error"] == pytest.approx(1.95, abs=0.005)
    assert "5 time-ordered folds" in found.findings()[0]
    assert "leave-one-out" not in found.findings()[0]
    assert cv_error(fit, folds="shuffled") == pytest.approx(0.31, abs=0.005)
    # The years of a block share its error, so the five blocks are the independent units.
    assert found.criteria["cv_error_se"] == pytest.approx(found.fold_errors.sem())


def test_every_way_to_assess_a_series_follows_time():
    data = series(30)[::-1]
    expected = cv_error(RIVALS[1], data, folds="time")
    curves = [
        br.complexity_curve(RIVALS[1:], data),
        br.tuning_curve(lambda _: br.fit(RIVALS[1], data), [1]),
    ]
    for result in [*curves, br.compare([RIVALS[1], "y ~ x"], data)]:
        assert result.table["cv_error"].iloc[0] == pytest.approx(expected)
    parts = br.holdout(RIVALS[1:], data).parts
    assert data["t"][parts.index].groupby(parts, observed=True).agg(list).map(sorted).sum() == list(
        range(1, 30)
    )


def test_a_learning_curve_in_time_is_not_cut_short_by_the_first_fold():
    fit = br.least_squares(RIVALS[1], data := series(61))
    assert br.learning_curve(fit).table.index[-1] == 30
    y = data["y"].to_numpy()
    errors = y[51:] - np.polyval(np.polyfit(y[5:50], y[6:51], 1), y[50:-1])
    assert br.learning_curve(fit, [45]).table["cv_error"][45] == pytest.approx(np.mean(errors**2))


def test_the_command_line_and_its_report_follow_time(tmp_path, capsys):
    from bayesreg._cli.main import main

    series(30)[::-1].to_csv(path := tmp_path / "series.csv", index=False)
    page = tmp_path / "report.html"
    main(["assess", str(path), RIVALS[1], "--json", "--no-check", "-o", str(page)])
    found = json.loads(capsys.readouterr().out)
    assert found["cv_error"] == pytest.approx(cv_error(RIVALS[1], series(30), folds="time"))
    assert "5 time-ordered folds" in page.read_text()


def test_ar1_and_a_lag_tie_on_an_autoregression(monkeypatch):
    monkeypatch.setattr(candidates, "_MOST_STEPS", 40)
    comparison = br.compare(RIVALS, series(200))
    ar1, lag = comparison.table["cv_error"]
    assert ar1 == pytest.approx(lag, rel=0.03)
    assert "do not clearly separate" in comparison.findings()[0]
    assert list(comparison.picks.index) == ["cv_error"]
    assert comparison.table[["elpd_loo", "loo_error", "train_error"]].isna().all(axis=None)
    assert comparison.weights[["aic_weight", "bic_weight", "posterior"]].isna().all(axis=None)


def test_a_lead_too_small_to_matter_is_not_called_clear():
    data = series(100)
    fits = {ridge: br.least_squares(RIVALS[1], data, ridge=ridge) for ridge in (500, 501, 1e-9)}
    close = br.compare({ridge: fits[ridge] for ridge in (500, 501)})
    gap, se = close.differences.loc[("cv_error", "501")]
    assert gap > 2 * se
    assert "so alike" in " ".join(close.findings())
    assert "a clear lead" in " ".join(br.compare(fits).findings())


def test_effects_of_each_time_need_shuffled_folds_as_the_caution_says():
    fit = br.fit("y ~ C(t) + lag(y, 1, t, firm)", series(5, firms=8))
    assert any("use folds='shuffled'" in caution for caution in br.assess(fit).cautions())
    assert np.isfinite(cv_error(fit, folds="shuffled", bootstrap=0))


def test_both_are_refitted_to_all_earlier_rows_and_neither_sees_across_a_gap():
    data = series(9, firms=3).drop(15)  # firm b lacks the time 6, so its time 7 has no lag
    formulas = ["y ~ 1 + ar1(t, firm)", "y ~ lag(y, 1, t, firm)"]
    found = br.compare(formulas, data[::-1], folds=2).table["cv_error"]
    before = data.assign(t=data["t"] + 1).rename(columns={"y": "before"}).drop(columns="x")
    shared = data.merge(before)
    scored = shared[(shared["t"] >= 5) & ~((shared["firm"] == "b") & (shared["t"] == 8))]
    for formula, error in zip([formulas[0], "y ~ before"], found, strict=True):
        misses = [
            rows["y"] - br.fit(formula, shared[shared["t"] < time]).predict(rows).mean
            for time, rows in scored.groupby("t")
        ]
        assert error == pytest.approx(np.mean(pd.concat(misses) ** 2))


def test_a_holdout_and_a_curve_are_as_fair():
    data = series(8, firms=8)
    formulas = ["y ~ 1 + ar1(t, firm)", "y ~ lag(y, 1, t, firm)"]
    ar1, lag = br.holdout(formulas, data).table["validation_error"]
    assert ar1 == pytest.approx(lag, rel=0.1)
    curve = br.complexity_curve(formulas, data, folds=2).table["cv_error"]
    assert_allclose(curve[formulas], br.compare(formulas, data, folds=2).table["cv_error"])


@pytest.mark.parametrize(
    "options", [{"folds": "shuffled"}, {"folds": "loo"}, {"groups": "x"}, {"test": series(5)}]
)
def test_scores_that_would_favour_the_lag_or_ar1_are_refused(options):
    with pytest.raises(br.BayesregError, match="would be unfair"):
        br.compare(RIVALS, series(20), **options)


def test_no_criterion_picks_between_them_without_folds():
    assert br.compare(RIVALS, series(20), folds=None).picks.empty


def test_leave_one_out_compares_only_series_that_use_their_neighbours_alike():
    data, quick = series(30), {"folds": None}
    assert "elpd_loo" in br.compare(["y ~ ar1(t)", "y ~ x + ar1(t)"], data, **quick).picks
    for other in RIVALS:
        picks = br.compare(["y ~ x", other], data, **quick).picks
        assert "log_evidence" in picks
        assert not {"elpd_loo", "loo_error", "loo_mse"} & set(picks.index)


def test_transformed_series_are_compared_by_forecast_densities():
    data = series(31)
    formulas = ["y ~ lag(y, 1, t)", "log(y) ~ log(lag(y, 1, t))"]
    found = br.compare(formulas, data[::-1]).table["cv_error"]
    plain, logged = (cv_error(formula, data, loss="deviance") for formula in formulas)
    assert_allclose(found, [plain, logged + 2 * np.log(data["y"][6:]).mean()])


@pytest.mark.parametrize(("waves", "folds"), [(2, "8 shuffled folds"), (3, "1 time-ordered fold")])
def test_short_panels_are_assessed(waves, folds):
    found = br.assess(LAG, series(waves, firms=8), bootstrap=0)
    assert found.to_dict()["folds"] == folds
    assert np.isfinite(found.criteria["cv_error"])


def test_two_orders_of_time_need_a_choice():
    data = series(20).assign(back=lambda frame: -frame["t"])
    formulas = ["y ~ lag(x, 1, t)", "y ~ lag(x, 1, back)"]
    with pytest.raises(br.BayesregError, match="folds='time' and groups"):
        br.compare(formulas, data)
    assert br.compare(formulas, data, folds="time", groups="t").table["cv_error"].notna().all()


def test_a_saved_fit_keeps_its_times(tmp_path):
    fit = br.fit(RIVALS[1], series(30)[::-1])
    br.save(fit, tmp_path / "fit.bayesreg", rows=True)
    assert cv_error(br.load(tmp_path / "fit.bayesreg")) == pytest.approx(cv_error(fit))


@pytest.mark.parametrize(
    "make",
    [
        lambda data: br.least_squares("y ~ x", data),
        lambda data: br.ridge_path("y ~ x", data),
        lambda data: br.best_subsets("y ~ x", data),
        lambda data: br.assess("y ~ x", data, folds=None, bootstrap=0),
        lambda data: br.compare(["y ~ x", "y ~ t"], data, folds=None, bootstrap=0),
        lambda data: br.holdout(["y ~ x"], data),
        lambda data: br.complexity_curve(["y ~ x"], data, folds=2),
    ],
)
def test_doubts_about_the_data_reach_every_results_json(make):
    data = series(40)
    data.loc[:9, "x"] = np.nan
    assert any("Dropped 10 of 40" in caution for caution in make(data).to_dict()["cautions"])
