import json

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg import BayesregError, BayesregWarning
from bayesreg._data.design.building import build_design
from bayesreg._data.design.design import Design


def assert_same_fit(found, expected, new):
    assert found.log_evidence == pytest.approx(expected.log_evidence, abs=1e-9)
    pd.testing.assert_frame_equal(found.predict(new).summary(), expected.predict(new).summary())


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ z + offset(log(x) + k)", {}),
        ("y ~ offset(log(x)) + z + offset(k)", {}),
        ("y ~ z + offset(k)", {"offset": "log(x)"}),
        ("y ~ z + offset(log(x))", {"offset": "k"}),
        ("y ~ z", {"offset": "log(X) + k"}),
        ("y ~ . - f - g - o + offset(k + log(x))", {}),
    ],
)
def test_every_way_to_give_an_offset_agrees_with_a_column(table, tmp_path, formula, options):
    table = table.assign(o=np.log(table.x) + table.k)
    expected, fit = br.fit("y ~ z", table, offset="o"), br.fit(formula, table, **options)
    assert_same_fit(fit, expected, table.head())
    br.save(fit, tmp_path / "fit.npz")
    assert_same_fit(br.load(tmp_path / "fit.npz"), expected, table.head())


def test_weights_and_frequencies_can_be_expressions(table, tmp_path):
    given = table.assign(w=1 / table.x**2, n=np.where(table.g == "a", 2, 0) + 1)
    expected = br.fit("y ~ z + f + k", given, weights="w", frequencies="n")
    options = {"weights": "1 / x^2", "frequencies": "where(g == 'a', 3, 1)"}
    table.to_csv(path := tmp_path / "table.csv", index=False)
    for data in (table, br.Source(path, chunk_rows=7)):
        assert_same_fit(br.fit("y ~ .", data, **options), expected, given.head())
    halves = br.fit("y ~ .", table[:30], **options).update(table[30:])
    assert_same_fit(halves, expected, given.head())
    with pytest.warns(BayesregWarning, match="no column 'x'"):
        halves.predict(table.drop(columns="x"))


def test_a_column_wins_over_the_expression_that_its_name_spells(table):
    design = build_design("y ~ z", table.assign(**{"x + k": 1.0}), offset="x + k")
    assert (design.rows.offset == 1).all()


def test_an_average_keeps_the_offset_in_each_model(table):
    model = br.average("y ~ z + f + offset(log(x))", table).model("z")
    assert model.formula == "y ~ z + offset(log(x))"
    assert_same_fit(model, br.fit(model.formula, table), table.head())
    with pytest.raises(BayesregError, match="offset column 'x'"):
        model.predict(table[["z"]])


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ z - offset(x)", {}, "term of its own"),
        ("y ~ z + I(2 * offset(x))", {}, "term of its own"),
        ("offset(y) ~ z", {}, "after the ~"),
        ("y ~ z + offset(x)", {"offset": "x"}, "count twice"),
        (["y ~ z + offset(x)", "y ~ z"], {}, "different offsets"),
        ("y ~ z + offset(center(x))", {}, "from that row alone"),
        ("y ~ z + offset(log(z))", {}, "not a finite number in"),
        ("y ~ z", {"weights": "1 / se**2"}, "no column 'se'"),
        ("y ~ z", {"weights": "my weight"}, "no column 'my weight'"),
        ("y ~ z", {"weights": "x - 5"}, "must be positive"),
        ("y ~ z", {"weights": "open(x)"}, "not an allowed function"),
        ("cbind(k, k) ~ z", {}, "needs the family binomial"),
        ("y ~ cbind(k, k)", {}, "only be the response"),
        ("g ~ z", {}, "use the family binomial"),
        ("g ~ z", {"family": "poisson"}, "not numeric"),
        ("f ~ z", {"family": "binomial"}, "has 3.* first in"),
        ("k ~ z", {"family": "poisson", "weights": "x"}, "no meaning"),
        ("k ~ z", {"family": "logit"}, "choices are: gaussian, binomial"),
    ],
)
def test_refusals(table, formula, options, message):
    with pytest.raises(BayesregError, match=message):
        build_design(formula, table, **options)


@pytest.mark.parametrize(
    ("response", "family", "bad"),
    [
        ("y", "binomial", 2),
        ("y", "poisson", -1),
        ("y", "negative-binomial", 0.5),
        ("y", "gamma", 0),
        ("cbind(y, 3 - y)", "binomial", 4),
        ("cbind(x, y)", "binomial", -1),
        ("cbind(x, y)", "binomial", 1.5),
    ],
)
def test_an_impossible_response_names_its_row(response, family, bad):
    table = pd.DataFrame({"y": [1, 1, bad, 1], "x": [2, 3, 4, 5]}, index=[*"abcd"])
    with pytest.raises(BayesregError, match=r" in .*'c'"):
        build_design(f"{response} ~ 1", table, family=family)


def test_a_binomial_design_keeps_its_trials(table):
    table = table.assign(s=table.k // 3)[["s", "k", "z"]]
    design = build_design("cbind(s, k - s) ~ .", table, family="binomial")
    assert design.encoder.names == ("Intercept", "z")
    meta, arrays = design.to_state(rows=True)
    again = Design.from_state(json.loads(json.dumps(meta)), arrays)
    assert again.encoder.schema.family.name == "binomial"
    np.testing.assert_array_equal([again.rows.y, again.rows.trials], [table.s, table.k])
    np.testing.assert_array_equal(again.encode(table[["k", "z"]]).trials, table.k)
    assert again.encode(table[["z"]]).trials is None
