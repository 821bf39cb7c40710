"""Slips in a file are caught in later files too, and a word is one level however it is typed."""

import numpy as np
import pandas as pd
import pytest

import bayesreg as br

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 5, 40).round(2)
    y = (3 * x + rng.normal(size=40)).round(2)
    return pd.DataFrame({"shop": [f"s{j}" for j in range(40)], "x": x, "y": y})


def test_a_row_of_totals_is_not_scored(table, tmp_path):
    fit, test = br.fit("y ~ x", table[:25]), table[25:]
    total = pd.DataFrame({"shop": ["Total"], "x": [test["x"].sum()], "y": [test["y"].sum()]})
    pd.concat([test, total]).round(2).to_csv(tmp_path / "test.csv", index=False)
    found, clean = (br.assess(fit, test=rows).criteria for rows in (tmp_path / "test.csv", test))
    pd.testing.assert_series_equal(found, clean)


def test_a_code_is_refused_in_a_file_to_predict_and_in_rows_to_score(table, tmp_path):
    fit, new = br.fit("y ~ x", table), table[:3].assign(x=[2.0, -999, 3.0])
    new.to_csv(path := tmp_path / "new.csv", index=False)
    for refused in lambda: fit.predict(path), lambda: br.assess(fit, test=new):
        with pytest.raises(br.BayesregError, match="'x' holds -999 in 1 row"):
            refused()
    assert np.isnan(fit.predict(br.Source(path, missing=["-999"])).mean).tolist() == [0, 1, 0]
    assert fit.predict(br.Source(path, not_missing=["-999"])).mean[1] < -2000


@pytest.mark.parametrize("stray", ["NORTH", "North", "north.", "north "])
@pytest.mark.parametrize("formula", ["y ~ x + region", "y ~ x + (1 | region)"])
def test_a_word_that_is_typed_in_two_ways_is_refused(table, formula, stray):
    table["region"] = [stray, *(["north", "south", "east"] * 13)]
    with pytest.raises(br.BayesregError, match="Spell them alike"):
        br.fit(formula, table)
    assert br.fit(formula, table.astype({"region": "category"})).n == 40


def test_genotypes_and_letters_keep_their_case(table):
    for labels in ["AA", "Aa", "aa", "AaBb"], ["a", "A", "b1", "B1"]:
        assert len(br.fit("y ~ kind", table.assign(kind=labels * 10)).summary()) == 4


def test_rows_without_weights_get_the_typical_one_under_student_noise(table):
    fit = br.fit("y ~ x", table.assign(w=[2, 8] * 20), weights="w", family="student")
    bare, typical = (fit.predict({"x": [2.0], **own}).quantile(0.9) for own in ({}, {"w": [4]}))
    assert bare == pytest.approx(typical)
