"""Best subsets, the three-way split and error curves."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, validation_curve

import bayesreg as br


def test_prostate(outside):
    data = pd.read_csv(outside / "prostate.csv")
    x = data.loc[:, "lcavol":"pgg45"]
    frame = ((x - x.mean()) / x.std()).assign(lpsa=data["lpsa"])
    train, test = frame[data["train"] == "T"], frame[data["train"] == "F"]
    found = br.best_subsets("lpsa ~ .", train, test=test)
    whole = [2.465, 0.680, 0.263, -0.141, 0.210, 0.305, -0.288, -0.021, 0.267]
    assert_allclose(found.model(8).coefficients, whole, atol=5e-4)
    assert found.table["terms"][2] == ("lcavol", "lweight")
    assert_allclose(found.model(2).coefficients, [2.477, 0.740, 0.316], atol=5e-4)
    assert_allclose(found.table["test_error"][[8, 2]], [0.521, 0.492], atol=5e-4)
    assessed = br.assess(found.model(2), test=test, folds=None, bootstrap=0)
    assert assessed.criteria["test_error"] == pytest.approx(0.492, abs=5e-4)


def search(frame, names, size):
    fits = [
        br.least_squares(f"y ~ {' + '.join(terms) or 1}", frame, weights="w")
        for terms in itertools.combinations(names, size)
    ]
    return min(fits, key=lambda fit: fit.rss)


def test_the_search_is_repeated_in_each_fold(simulate):
    frame, names = simulate(30, noise=6), ["a", "c", "site"]
    found = br.best_subsets("y ~ a + c + site", frame, weights="w", folds=KFold(3)).table
    for size in range(4):
        best = search(frame, names, size)
        assert found["rss"][size] == pytest.approx(best.rss)
        assert found["bic"][size] == pytest.approx(
            br.assess(best, folds=None, bootstrap=0).criteria["bic"]
        )
        predicted = pd.concat(
            search(frame.iloc[a], names, size).predict(frame.iloc[b])
            for a, b in KFold(3).split(frame)
        )
        expected = np.average((frame["y"] - predicted) ** 2, weights=frame["w"])
        assert found["cv_error"][size] == pytest.approx(expected)


def test_the_kernel_finds_the_same_subsets(crime, monkeypatch):
    options = {"always": "So", "max_size": 5}
    expected = br.best_subsets("y ~ .", crime, **options).table
    assert expected.index.tolist() == [1, 2, 3, 4, 5]
    monkeypatch.setattr("bayesreg._assessment.best_subsets._REFITTED", 0)
    pd.testing.assert_frame_equal(br.best_subsets("y ~ .", crime, **options).table, expected)


def test_a_hopeless_search_is_refused_at_once():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 61))).add_prefix("x")
    with pytest.raises(br.BayesregError, match="max_size"):
        br.best_subsets("x0 ~ .", frame)


FORMULAS = ["y ~ c", "y ~ scale(a) + b", "y ~ a * b * c"]


def test_holdout_by_hand(simulate):
    frame = simulate(80)
    found = br.holdout(FORMULAS, frame)
    parts = dict(list(frame.groupby(found.parts)))
    assert [len(parts[name]) for name in ("train", "validation", "test")] == [40, 20, 20]

    def error(formula, part):
        mean = br.fit(formula, parts["train"]).predict(parts[part]).mean
        return np.mean((parts[part]["y"] - mean) ** 2)

    assert_allclose(found.table["validation_error"], [error(f, "validation") for f in FORMULAS])
    assert found.best == found.table["validation_error"].idxmin()
    assert found.test_error == pytest.approx(error(found.best, "test"))
    assert found.model.n == 40


def test_test_rows_take_no_part_in_the_choice(simulate):
    frame = simulate(80)
    found, spoiled = br.holdout(FORMULAS, frame), frame.copy()
    spoiled.loc[found.parts == "test", ["y", "a"]] *= -100
    again = br.holdout(FORMULAS, spoiled)
    pd.testing.assert_frame_equal(again.table, found.table)
    assert again.test_error > 100 * found.test_error


def test_holdout_in_order_and_by_group(simulate):
    frame = simulate(40)
    ordered = br.holdout(["y ~ a"], frame, shuffle=False, shares=(0.6, 0.2, 0.2)).parts
    assert ordered.tolist() == ["train"] * 24 + ["validation"] * 8 + ["test"] * 8
    grouped = br.holdout(["y ~ a"], frame, groups="site").parts
    assert (grouped.groupby(frame["site"]).nunique() == 1).all()
    for shares, message in [((0.5, 0.5), "three positive"), ((0.998, 0.001, 0.001), "part empty")]:
        with pytest.raises(br.BayesregError, match=message):
            br.holdout(["y ~ a"], frame, shares=shares)


def test_tuning_curve_matches_scikit_learn(crime):
    frame, values = crime[:45], np.geomspace(1e-3, 100, 6)
    found = br.tuning_curve(
        lambda v: br.least_squares("y ~ .", frame, ridge=v), values, folds=KFold(5)
    )
    _, scores = validation_curve(
        Ridge(),
        frame.drop(columns="y"),
        frame["y"],
        param_name="alpha",
        param_range=values,
        cv=KFold(5),
        scoring="neg_mean_squared_error",
    )
    table, errors = found.table, -scores.mean(axis=1)
    assert_allclose(table["cv_error"], errors, rtol=1e-7)
    assert found.best == values[errors.argmin()]
    assert found.simplest == values[errors <= errors.min() + table["cv_error_se"][found.best]].max()


def test_complexity_lowers_the_training_error_but_not_the_test_error():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 2, 1030)
    frame = pd.DataFrame({"x": x, "y": np.cos(2 * x) + rng.normal(0, 0.3, 1030)})
    formulas = {f"degree {d}": f"y ~ poly(x, {d})" for d in (12, 1, 3)}
    table = br.complexity_curve(formulas, frame[:30], prior="flat", folds=5, test=frame[30:]).table
    assert_allclose(table["effective_parameters"], [2, 4, 13])
    assert table["train_error"].is_monotonic_decreasing
    assert table["test_error"].idxmin() == "degree 3"


def test_learning_curve(simulate):
    frame = simulate(400)
    fit = br.least_squares("y ~ a + b + c", frame)
    found = br.learning_curve(fit, [3, 6, 320], folds=5)
    table, whole = found.table, br.assess(fit, folds=5, bootstrap=0).criteria["cv_error"]
    assert table["cv_error"][320] == pytest.approx(whole)
    assert table["train_error"][6] < table["train_error"][320] < whole < table["cv_error"][6]
    assert table.loc[3].isna().all()
    assert "size 3" in found.cautions()[0]
    with pytest.raises(br.BayesregError, match="limited to 320"):
        br.learning_curve(fit, [321], folds=5)


def test_a_learning_curve_in_time_uses_the_latest_rows():
    frame = pd.DataFrame({"y": np.arange(12.0)})
    table = br.learning_curve(br.least_squares("y ~ 1", frame), [2], folds="time(2)").table
    assert table["cv_error"][2] == pytest.approx(np.mean(np.array([1.5, 2.5, 3.5, 4.5]) ** 2))


def test_best_subsets_scores_the_rows_that_have_no_level_of_their_own(simulate):
    frame, folds = simulate(30), KFold(3)
    frame.loc[4, "site"] = "alone"
    found = br.best_subsets("y ~ a + site", frame, folds=folds)
    errors = []
    for train, test in folds.split(frame):
        fit = br.least_squares("y ~ a + site", frame.iloc[train].drop(4, errors="ignore"))
        held = frame.iloc[test].drop(4, errors="ignore")
        errors += [*(held["y"] - fit.predict(held)) ** 2]
    assert found.table.loc[2, "cv_error"] == pytest.approx(np.mean(errors), rel=1e-9)
    assert "Held-out errors leave out" in found.cautions()[-1]
