import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_series_equal
from scipy import stats
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit

import bayesreg as br
from bayesreg._assessment.resampling import plus_632
from bayesreg._core.facade import inner
from bayesreg._fitting.folds import Folding

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
CLOSED = {"folds": None, "bootstrap": 0}


def test_reference_criteria(reference_dir, data_dir):
    cases = json.loads((reference_dir / "criteria.json").read_text())
    assert len(cases) == 3
    for case in cases:
        path = data_dir.parent / case["data"]
        for result in br.fit(case["formula"], path), br.least_squares(case["formula"], path):
            found = json.loads(json.dumps(br.assess(result, **CLOSED).to_dict(), allow_nan=False))
            assert {key: found[key] for key in case["expected"]} == pytest.approx(
                case["expected"], rel=1e-9
            )
            assert (found["elpd_loo"] is None) == isinstance(result, br.LeastSquares)


def test_bic_and_gcv_are_not_their_misprints(simulate):
    fit = br.least_squares("y ~ a + b + c", simulate(12))
    found, n, d = br.assess(fit, **CLOSED).criteria, 12, 4
    residuals = simulate(12)["y"] - fit.predict()
    error = np.mean(residuals**2)
    log_likelihood = stats.norm(0, np.sqrt(error)).logpdf(residuals).sum()
    assert found["bic"] == pytest.approx(-2 * log_likelihood + (d + 1) * np.log(n))
    assert found["bic"] != pytest.approx(-2 / n * log_likelihood + (d + 1) * np.log(n), rel=0.05)
    assert found["gcv"] == pytest.approx(error / (1 - d / n) ** 2)
    assert found["gcv"] != pytest.approx(error + 2 * d * fit.sigma**2 / n, rel=0.05)


def test_the_mean_of_fold_errors_divides_by_their_number(simulate):
    found = br.assess("y ~ a", simulate(20), folds=4, bootstrap=0)
    assert len(found.fold_errors) == 4
    assert found.criteria["cv_error"] == pytest.approx(found.fold_errors.sum() / 4)


def test_known_noise_with_weights(simulate):
    frame = simulate()
    fit = br.least_squares("y ~ a + b", frame, weights="w")
    found = br.assess(fit, sigma=3, **CLOSED).criteria
    deviance = -2 * stats.norm(fit.predict(), 3 / np.sqrt(frame["w"])).logpdf(frame["y"]).sum()
    assert_allclose(found[["aic", "aicc", "bic"]], deviance + 3 * np.array([2, 2, np.log(14)]))
    assert found["mallows_cp"] == pytest.approx(fit.rss / 9 - 14 + 6)
    assert found["optimism"] == pytest.approx(2 * 3 * 9 / frame["w"].sum())


@pytest.mark.parametrize("prior", ["zellner-siow", "g", "nig(a=2, b=1, scale=2)"])
def test_an_averages_effective_parameters_are_the_derivative_of_its_fit(simulate, prior):
    frame = simulate(10, noise=2)

    def fitted(row, step):
        moved = frame.assign(y=frame["y"] + step * (frame.index == row))
        return br.average("y ~ a + b", moved, prior=prior, weights="w").predict().mean[row]

    divergence = sum(fitted(row, 1e-5) - fitted(row, -1e-5) for row in frame.index) / 2e-5
    found = br.assess(br.average("y ~ a + b", frame, prior=prior, weights="w"), **CLOSED).criteria
    assert found["effective_parameters"] == pytest.approx(divergence, rel=1e-6)
    assert found["train_mse"] == pytest.approx(found["train_error"])


def by_hand(fit, frame, pairs, loss="squared"):
    values, weights = [], []
    for train, test in pairs:
        held = frame.iloc[test]
        predicted = fit(frame.iloc[train]).predict(held)
        plain = isinstance(predicted, pd.Series)
        decision = "absolute" if loss == "absolute" else "squared"
        gap = held["y"] - (predicted if plain else br.point_prediction(predicted, decision))
        if loss == "deviance":
            values += list(-2 * predicted.logpdf(held["y"]))
        else:
            values += list(gap**2 if loss == "squared" else abs(gap))
        weights += list(held["w"] ** (loss != "deviance"))
    return np.average(values, weights=weights)


ROLES = {"weights": "w", "offset": "o"}
LEARNERS = {
    "spline knots": lambda rows: br.fit("y ~ cr(a, df=3) + b", rows, **ROLES),
    "tuned ridge": lambda rows: br.least_squares("y ~ scale(a) + b", rows, ridge="gcv", **ROLES),
    "average": lambda rows: br.average("y ~ a + b + c", rows, **ROLES),
}


@pytest.mark.parametrize(
    ("learner", "loss"),
    [("spline knots", "deviance"), ("tuned ridge", "squared"), ("average", "absolute")],
)
def test_everything_is_refitted_in_each_fold(simulate, learner, loss):
    frame, fit = simulate(30), LEARNERS[learner]
    found = br.assess(fit(frame), loss=loss, folds=3, seed=7, bootstrap=0).criteria["cv_error"]
    pairs = KFold(3, shuffle=True, random_state=7).split(frame)
    assert found == pytest.approx(by_hand(fit, frame, pairs, loss), rel=1e-8)


@pytest.mark.parametrize(
    ("folds", "groups", "splitter"),
    [
        ("time(3)", None, TimeSeriesSplit(3)),
        (3, "site", GroupKFold(3, shuffle=True, random_state=0)),
        (GroupKFold(2), "site", GroupKFold(2)),
        (ShuffleSplit(1, random_state=4), None, ShuffleSplit(1, random_state=4)),
    ],
)
def test_kinds_of_folds(simulate, folds, groups, splitter):
    frame = simulate(31)
    frame.loc[2, "a"] = np.nan
    used, fit = frame.dropna(), lambda rows: br.least_squares("y ~ a", rows, weights="w")
    found = br.assess(fit(frame), groups and frame, folds=folds, groups=groups, bootstrap=0)
    pairs = splitter.split(used, groups=groups and used[groups])
    assert found.criteria["cv_error"] == pytest.approx(by_hand(fit, used, pairs))


def test_a_time_column_orders_the_folds_and_keeps_ties_together(simulate):
    frame = simulate(24)
    times = pd.Series(pd.date_range("2020", periods=8).repeat(3)).sample(frac=1, random_state=0)
    times.index = frame.index
    split = Folding("time(3)", times).split(inner(br.fit("y ~ a", frame)).design)
    assert len(split.pairs) == 3
    for train, test in split.pairs:
        assert times[train].max() < times[test].min()


def test_refitting_each_row_equals_the_shortcut(simulate):
    found = br.assess("y ~ a + b", simulate(), prior="flat", weights="w", folds="loo", bootstrap=0)
    values = found.criteria
    assert_allclose(values[["cv_error", "cv_error_se"]], values[["loo_mse", "loo_mse_se"]])


def test_frequencies_are_repeated_rows_and_the_scale_of_weights_is_nothing(simulate):
    frame, new = simulate(), simulate(6, seed=2)

    def criteria(change, **options):
        settings = {"folds": 4, "bootstrap": 6, "test": change(new), **ROLES, **options}
        return br.assess("y ~ scale(a) + b", change(frame), **settings).criteria

    counted = criteria(lambda rows: rows, frequencies="f")
    assert counted.notna().all()
    assert_series_equal(counted, criteria(lambda rows: rows.loc[rows.index.repeat(rows["f"])]))
    assert_series_equal(
        counted, criteria(lambda rows: rows.assign(w=7 * rows["w"]), frequencies="f")
    )


@pytest.mark.parametrize(("loss", "power"), [("squared", 2), ("absolute", 1)])
def test_bootstrap_by_hand(simulate, loss, power):
    frame, rng = simulate(20, noise=2), np.random.default_rng(5)
    x, y = np.c_[np.ones(20), frame[["a", "b", "c"]]], frame["y"].to_numpy()
    draws = [rng.integers(20, size=20) for _ in range(25)]
    losses = np.array([abs(y - x @ np.linalg.lstsq(x[d], y[d])[0]) ** power for d in draws])
    optimism = np.mean([row.mean() - row[d].mean() for row, d in zip(losses, draws, strict=True)])
    out = np.array([~np.isin(range(20), d) for d in draws])
    left_out = np.mean((losses * out).sum(axis=0) / out.sum(axis=0))
    fitted = x @ np.linalg.lstsq(x, y)[0]
    train, chance = np.mean(abs(y - fitted) ** power), np.mean(abs(y - fitted[:, None]) ** power)
    assert train < left_out < chance
    share = 0.632 / (1 - 0.368 * (left_out - train) / (chance - train))
    fit = br.least_squares("y ~ a + b + c", frame)
    found = br.assess(fit, loss=loss, folds=None, bootstrap=25, seed=5).criteria
    assert found["bootstrap_optimism"] == pytest.approx(optimism)
    assert found["bootstrap_error"] == pytest.approx(train + optimism)
    assert found["bootstrap_632"] == pytest.approx((1 - share) * train + share * left_out)


def test_632_plus_at_its_ends():
    assert plus_632(0.0, 0.5, 0.5) == pytest.approx(0.5)  # nearest neighbour on pure noise
    assert plus_632(0.3, 0.2, 0.5) == pytest.approx(0.368 * 0.3 + 0.632 * 0.2)


def test_a_fold_that_cannot_be_fitted_costs_only_its_own_criterion(simulate):
    found = br.assess("y ~ a + site", simulate(), groups="site", bootstrap=0)
    assert np.isnan(found.criteria["cv_error"])
    assert np.isfinite(found.criteria[["aic", "elpd_loo"]]).all()
    assert any("of 5 cannot be fitted" in line and "site" in line for line in found.cautions())


@pytest.mark.parametrize("level", ["a baseline", "z", 1.0])
@pytest.mark.parametrize("count", [4, 40])
def test_a_row_with_a_level_of_its_own_is_left_out_of_the_score(simulate, level, count):
    frame = simulate(40).assign(g=[level] + [0.0 if level == 1 else "m"] * 39)
    x, y, errors = np.c_[np.ones(40), frame["a"]], frame["y"].to_numpy(), []
    for train, test in KFold(count).split(x):
        train, test = train[train > 0], test[test > 0]
        errors += list(y[test] - x[test] @ np.linalg.lstsq(x[train], y[train])[0])
    for result in br.least_squares("y ~ a + g", frame), br.fit("y ~ a + g", frame, prior="flat"):
        found = br.assess(result, folds=KFold(count), bootstrap=30 * (count == 4))
        assert found.criteria["cv_error"] == pytest.approx(np.mean(np.square(errors)))
        assert any("leave out" in line and "index 0" in line for line in found.cautions())
        if count == 40:
            assert_allclose(found.criteria[["loo_error", "loo_mse"]], np.mean(np.square(errors)))
        else:
            assert any("resamples" in line for line in found.cautions())


def test_every_candidate_is_scored_without_a_row_that_one_cannot_predict(simulate):
    frame = simulate(40)
    frame.loc[7, "site"], frame.loc[7, "y"] = "own", 1000
    formulas = ["y ~ a + b", "y ~ a + b + site"]
    candidates = [br.fit(formulas[0], frame), br.average(formulas, frame)]
    plain, averaged = br.compare(candidates, folds="loo", bootstrap=0).table["cv_error"]
    others = frame.index.drop(7)
    alone = [br.fit(formulas[0], frame.drop(i)).predict(frame.loc[[i]]).mean[0] for i in others]
    assert plain == pytest.approx(np.mean((frame["y"][others] - alone) ** 2))
    assert np.isfinite(averaged)
    assert br.complexity_curve(formulas, frame).table["cv_error"].notna().all()
    assert br.holdout(formulas, frame, shuffle=False, shares=(0.4, 0.3, 0.3)).parts[7] == "train"
    assert br.holdout(formulas, frame[::-1], shuffle=False).parts[7] == "train"


def test_test_rows_with_a_missing_value_are_left_out(simulate):
    fit, new = br.least_squares("y ~ a", simulate()), simulate(8, seed=3)
    new.loc[1, "a"], new.loc[2, "y"] = np.nan, np.nan
    with pytest.warns(br.BayesregWarning, match="2 new rows"):
        found = br.assess(fit, test=new, **CLOSED).criteria["test_error"]
    assert found == pytest.approx(((new["y"] - fit.predict(new)) ** 2).mean())


def test_classifier(data_dir):
    from statsmodels.formula.api import logit

    train, test = (pd.read_csv(data_dir / f"pima_{part}.csv") for part in ("train", "test"))
    model = br.classify("type ~ glu + bmi", train, method="logistic-ml")
    found = br.assess(model, folds=KFold(4), test=test, bootstrap=5)
    coded = train.assign(y=(train["type"] == "Yes") * 1)
    reference = logit("y ~ glu + bmi", coded).fit(disp=0)
    values = found.criteria
    assert_allclose(values[["aic", "bic"]], [reference.aic, reference.bic])
    assert values["train_deviance"] == pytest.approx(-2 * reference.llf / 200)
    p = np.concatenate(
        [
            logit("y ~ glu + bmi", coded.iloc[a]).fit(disp=0).predict(coded.iloc[b])
            for a, b in KFold(4).split(coded)
        ]
    )
    assert values["cv_error"] == pytest.approx(np.mean((p > 0.5) != coded["y"]))
    assert values["cv_deviance"] == pytest.approx(-2 * stats.bernoulli(p).logpmf(coded["y"]).mean())
    counts = pd.crosstab(test["type"], reference.predict(test) > 0.5).to_numpy()
    assert np.array_equal(found.confusion, counts)
    assert values["test_error"] == pytest.approx(1 - counts.trace() / len(test))
    assert found.to_dict()["confusion"]["Yes"]["No"] == counts[1, 0]


def test_streamed_rows_keep_the_criteria_that_need_none(data_dir):
    path = data_dir / "attitude.csv"
    whole = br.assess("rating ~ .", path, **CLOSED).criteria
    streamed = br.assess("rating ~ .", br.Source(path, chunk_rows=7))
    names = ["train_mse", "aic", "bic", "gcv", "log_evidence"]
    assert_allclose(streamed.criteria[names], whole[names])
    assert streamed.to_dict()["elpd_loo"] is None
    assert "streamed" in streamed.cautions()[0]


def test_an_exact_fit_has_no_aic(simulate):
    found = br.assess(br.least_squares("y ~ a", simulate().eval("y = 2 * a")), bootstrap=5)
    assert found.to_dict()["aic"] is None
    assert found.criteria["loo_mse"] < 1e-25
    assert found.cautions() == ["Least squares fits exactly, so AIC and BIC do not exist."]


def test_slow_resampling_is_left_out_unless_asked_for(simulate, monkeypatch):
    monkeypatch.setattr("bayesreg._fitting.analysis.Analysis.seconds", lambda *_, **__: 100.0)
    found = br.assess("y ~ a", simulate())
    assert "cv_error" not in found.criteria
    assert sum("would be slow" in line for line in found.findings()) == 2
    assert "cv_error" in br.assess("y ~ a", simulate(), folds=2).criteria


def test_cp_and_aicc_estimate_their_discrepancies():
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 12)
    truth, gaps = 1 + 2 * x, []
    for _ in range(150):
        fit = br.least_squares("y ~ x", pd.DataFrame({"x": x, "y": truth + rng.normal(0, 0.5, 12)}))
        found, true = br.assess(fit, **CLOSED).criteria, br.discrepancy(fit, truth, 0.5)
        gaps.append(
            [found["cp"] - true["in_sample_error"], found["aicc"] - true["expected_deviance"]]
        )
    assert np.all(np.abs(stats.ttest_1samp(gaps, 0).statistic) < 3.5)


def test_discrepancies_by_integration(simulate):
    frame = simulate(6)
    fit, truth = br.least_squares("y ~ a", frame, weights="w"), 2 * frame["a"]
    z, mass = np.polynomial.hermite_e.hermegauss(5)
    mass, root = mass / mass.sum(), np.sqrt(frame["w"].to_numpy())
    fresh = truth.to_numpy() + z[:, None] * 3 / root
    log_fit = mass @ stats.norm(fit.predict(), np.sqrt(fit.noise_variance) / root).logpdf(fresh)
    expected = {
        "l2": np.average((fit.predict() - truth) ** 2, weights=frame["w"]),
        "in_sample_error": np.average(
            mass @ (fresh - fit.predict().to_numpy()) ** 2, weights=root**2
        ),
        "kl": np.mean(-stats.norm(0, 3 / root).entropy() - log_fit),
        "expected_deviance": -2 * log_fit.sum(),
    }
    assert br.discrepancy(fit, truth, 3).to_dict() == pytest.approx(expected)
    with pytest.raises(br.BayesregError, match="each of the 6 rows"):
        br.discrepancy(fit, [1, 2], 3)


class Leaky:
    def split(self, x, y, groups):
        yield np.arange(10), np.arange(5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "at least 2"),
        ({"folds": 15}, "15 folds from 14 observations"),
        ({"folds": "tme"}, "Did you mean 'time'"),
        ({"folds": "grouped"}, "need groups"),
        ({"folds": "shuffled", "groups": "a"}, "ignore the groups"),
        ({"folds": KFold}, "such as KFold"),
        ({"folds": GroupKFold(2)}, "could not be made"),
        ({"folds": Leaky()}, "also trains on"),
        ({"groups": "site"}, "Pass the data too"),
        ({"groups": [1, 2]}, "each of the 14 rows"),
        ({"groups": pd.Series([1, 2])}, "missing for 12 rows"),
        ({"loss": "zero-one"}, "does not suit a regression"),
        ({"bootstrap": 10**9}, "limited to"),
        ({"sigma": -1}, "positive"),
        ({"prior": "g"}, "applies to formulas"),
        ({"data": "new.csv"}, "test=rows"),
    ],
)
def test_bad_options(simulate, options, message):
    with pytest.raises(br.BayesregError, match=message):
        br.assess(br.fit("y ~ a", simulate()), **options)


def test_closed_forms_load_nothing_heavy(data_dir):
    script = (
        "import sys, bayesreg as br\n"
        "repr(br.assess('rating ~ .', sys.argv[1], folds=None, bootstrap=2))\n"
        "print({'pymc', 'arviz', 'sklearn', 'numba', 'matplotlib'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, data_dir / "attitude.csv"]
    assert subprocess.check_output(command, text=True).strip() == "set()"


def test_warnings_from_refits_become_one_caution(simulate, recwarn):
    found = br.assess("y ~ bs(a, df=3)", simulate(30), folds=5, bootstrap=0)
    assert sum("extrapolated" in line for line in found.cautions()) == 1
    assert not recwarn


def test_least_squares_keeps_its_leave_one_out_when_the_posterior_has_none(simulate):
    found = br.assess("y ~ a", simulate(3), prior="flat", **CLOSED).to_dict()
    assert found["elpd_loo"] is None
    assert found["loo_mse"] == br.leave_one_out(br.least_squares("y ~ a", simulate(3))).mse


def test_absolute_loss_scores_the_median_and_says_where_it_cannot(simulate):
    frame = simulate(12, noise=2)
    average = br.average("y ~ a + b + c", frame)
    predicted = average.predict(frame)
    median = predicted.quantile(0.5)
    assert np.abs(median - predicted.mean).max() > 0.01
    found = br.assess(average, loss="absolute", test=frame, **CLOSED)
    assert_allclose(found.criteria[["train_error", "test_error"]], abs(frame["y"] - median).mean())
    assert any("error scores the mean" in line for line in found.findings())
    symmetric = br.assess("y ~ a", frame, prior="g", loss="absolute", **CLOSED)
    assert not any("scores the mean" in line for line in symmetric.findings())


def test_times_are_never_ordered_alphabetically(simulate):
    fit, dates = br.fit("y ~ a", simulate(18)), pd.date_range("2019-06", periods=18, freq="MS")

    def error(times):
        return br.assess(fit, folds="time(3)", groups=times, bootstrap=0).criteria["cv_error"]

    months = list(dates.strftime("%b %Y"))
    texts = dates.strftime("%Y-%m-%d"), dates.strftime("20.%m.%Y"), months, pd.Categorical(months)
    names = [f"visit {number}" for number in range(18)]
    for times in (
        dates,
        *texts,
        list(map(str, range(18))),
        pd.Categorical(names, names, ordered=True),
    ):
        assert error(times) == error(None)
    with pytest.raises(br.BayesregError, match="date_order"):
        error(dates.strftime("%m/%d/%Y"))
    with pytest.raises(br.BayesregError, match="Cannot put the time 'last'"):
        error([*map(str, range(17)), "last"])
    with pytest.raises(br.BayesregError, match="visit 0"):
        br.holdout([fit], shuffle=False, groups=names)


def test_groups_and_times_are_read_from_a_file_as_a_fit_reads_it(simulate, tmp_path):
    days = pd.date_range("2019-06", periods=20, freq="MS")
    frame = simulate(20).assign(id=["1.1", "1.10"] * 10, day=days.strftime("%m/%d/%Y"))
    frame[::-1].to_csv(path := tmp_path / "rows.csv", index=False)
    assert (
        br.assess("y ~ a", path, groups="id", bootstrap=0).to_dict()["folds"] == "2 grouped folds"
    )
    source = br.Source(path, date_order="mdy")
    found = br.assess("y ~ a", source, folds="time", groups="day").criteria["cv_error"]
    assert found == pytest.approx(br.assess("y ~ a", frame, folds="time").criteria["cv_error"])


@pytest.mark.filterwarnings("ignore:The groups parameter")
@pytest.mark.parametrize("splitter", [KFold(3), TimeSeriesSplit(3), ShuffleSplit(2)])
def test_a_splitter_that_would_ignore_the_groups_is_refused(simulate, splitter):
    with pytest.raises(br.BayesregError, match="Use GroupKFold"):
        br.assess("y ~ a", simulate(), folds=splitter, groups="site", bootstrap=0)


@pytest.mark.parametrize(
    "options",
    [
        {"groups": [[1], [1, 2]] * 7},
        {"groups": [{}] * 14},
        {"bootstrap": np.arange(3)},
        {"weights": pd.Series(np.ones(14))},
    ],
)
def test_containers_in_the_wrong_place_are_refused(simulate, options):
    with pytest.raises(br.BayesregError, match=r"group|bootstrap|weights"):
        br.assess(br.fit("y ~ a", simulate()), **options)


def test_one_test_row_has_no_standard_error(simulate):
    found = br.assess("y ~ a", simulate(), test=simulate(1, seed=2), **CLOSED)
    assert "nan" not in found.findings()[0]


def test_an_average_of_classifiers_counts_its_expected_parameters(data_dir):
    pima = data_dir / "pima_train.csv"
    average = br.classify("type ~ glu + bp + skin", pima, method="logistic-average")
    found = br.assess(average, **CLOSED)
    expected = 1 + average.inclusion["posterior"].sum()
    assert found.criteria["parameters"] == pytest.approx(expected, abs=1e-5)
    assert found.confusion.index.name == average.decide().confusion.index.name


def test_supplied_class_priors_get_a_caution(data_dir):
    fit = br.classify("type ~ glu", data_dir / "pima_train.csv", method="lda", class_priors="equal")
    assert "class_priors" in br.assess(fit, **CLOSED).cautions()[0]


def test_an_intercept_makes_no_difference_to_a_generative_likelihood(data_dir):
    pima = data_dir / "pima_train.csv"
    fits = [br.classify(f, pima, method="lda") for f in ("type ~ glu", "type ~ glu - 1")]
    assert_allclose(br.compare(fits, **CLOSED).weights["bic_weight"], 0.5)


@pytest.mark.parametrize("classes", [False, True])
def test_test_rows_are_scored_in_blocks(monkeypatch, classes):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=90), "g": list("abc") * 30})
    rows["y"] = rows["x"] + rng.normal(size=90)
    rows.loc[70, "x"] = np.nan
    fit = br.classify("I(y > 0) ~ x + g", rows[:60]) if classes else br.fit("y ~ x + g", rows[:60])
    whole = br.assess(fit, test=rows[60:], **CLOSED)
    # The test rows' design matrix is past this limit, and a block holds seven rows.
    monkeypatch.setattr("bayesreg._data.design.blocks.CELLS", 28)
    monkeypatch.setattr("bayesreg._data.limits.CELLS", 4 * 60)
    parts = br.assess(fit, test=pd.concat([rows[60:]] * 3), **CLOSED)
    assert parts.criteria["test_error"] == pytest.approx(whole.criteria["test_error"])
    if classes:
        assert_allclose(parts.confusion, 3 * whole.confusion)
