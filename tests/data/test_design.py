import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from bayesreg import BayesregError, BayesregWarning
from bayesreg._data.design.building import build_design
from bayesreg._data.design.updating import extended


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda t: pl.from_pandas(t).lazy(),
        lambda t: pl.from_pandas(t).cast({"f": pl.Categorical}),
        pa.table,
        pd.DataFrame.to_xarray,
        pd.DataFrame.convert_dtypes,
        lambda t: t.convert_dtypes(dtype_backend="pyarrow"),
        lambda t: t.astype(object),
        lambda t: t.to_dict("list"),
        lambda t: t.to_dict("records"),
        lambda t: t.astype({"f": pd.CategoricalDtype(["low", "mid", "top", "unused"])}),
    ],
)
def test_every_kind_of_frame_gives_the_same_design(convert, table):
    table.loc[2, "x"] = table.loc[5, "f"] = None
    found, expected = (build_design("y ~ .", data) for data in (convert(table), table))
    assert found.summary == expected.summary
    np.testing.assert_array_equal(found.rows.x, expected.rows.x)


def test_a_missing_value_drops_one_row_even_under_a_transform(table):
    table.loc[3, "x"] = np.nan
    design = build_design("y ~ center(x) + f", table.assign(unused=np.nan))
    assert design.summary.sentences() == [
        "Used 59 rows and dropped 1 with a missing value.",
        "Treated as factors: f (3 levels: low, mid and top).",
        "Values were missing in x.",
    ]
    np.testing.assert_allclose(design.rows.x[:, 1], (table.x - table.x.mean()).dropna())


def test_a_named_index_can_be_used_but_is_not_under_the_dot(table):
    for data in (table.set_index("k"), table.set_index("x").to_xarray()):
        assert len(build_design("y ~ .", data).encoder.terms) == 4
        found = build_design("y ~ x + k", data).rows.x[:, 1:]
        np.testing.assert_array_equal(found, table[["x", "k"]])


def test_the_design_does_not_change_with_the_users_array():
    values = np.asfortranarray(np.random.default_rng(0).uniform(1, 2, (9, 4)))
    frame = pd.DataFrame(values, columns=list("yxzw"), copy=False)
    design = build_design("y ~ x + log(z)", frame, weights="w")
    before = design.frame, design.rows.x.copy(), design.rows.y.copy(), design.rows.weights.copy()
    values[:] = 0
    pd.testing.assert_frame_equal(design.frame, before[0])
    for now, then in zip(
        (design.rows.x, design.rows.y, design.rows.weights), before[1:], strict=True
    ):
        np.testing.assert_array_equal(now, then)


def test_the_fingerprint_follows_the_used_values(table):
    def fingerprint(data):
        return build_design("y ~ x + f", data).summary.fingerprint

    assert fingerprint(table) == fingerprint(table.iloc[:, ::-1].assign(z=0))
    changed = [table.assign(x=np.nextafter(table.x, 99)), table.replace("top", "high"), table[::-1]]
    assert len({fingerprint(data) for data in [table, *changed]}) == 4


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (pd.date_range("2024-01-01", periods=60), "dates or times"),
        (pd.Categorical(["2024-01-01", "2024-02-01"] * 30), "dates or times"),
        (["31/01/2024", "01/02/2024"] * 30, "dates or times"),
        (["31 Jan 2024", "1 Feb 2024"] * 30, "dates or times"),
        ([f"id{j}" for j in range(60)], "identifier"),
        ([f"{j}.5" for j in range(60)], "numbers stored as text"),
        ([*range(59), "<0.1"], "'<0.1' in the row with index 59"),
        (pd.Categorical([*range(59), "refused"]), "'refused'"),
        ([f"{j % 30} kg" for j in range(60)], "'0 kg'"),
        (["10%", "20%"] * 30, "% signs"),
        ([*range(59), np.inf], "inf in the row with index 59"),
        ([[1]] * 60, "neither real numbers nor text"),
        ([1j] * 60, "neither real numbers nor text"),
        ([None] * 60, "missing in v"),
    ],
)
def test_a_column_that_is_no_predictor_is_named(values, message, table):
    with pytest.raises(BayesregError, match=message):
        build_design("y ~ .", table.assign(v=values))
    assert build_design("y ~ . - v", table.assign(v=values)).summary.n == 60


def test_dates_become_a_factor_on_request(table):
    dated = table.assign(day=pd.to_datetime(["2024-01-01", "2024-02-01"] * 30))
    design = build_design("y ~ C(day)", dated)
    assert design.encode(dated[1:3]).x[:, 1].tolist() == [1, 0]


def test_levels_keep_a_given_order_and_near_twins_are_noted(table):
    ordered = table.astype({"f": pd.CategoricalDtype(["top", "low", "mid"])})
    assert build_design("y ~ f", ordered).encoder.names[1:] == ("f[T.low]", "f[T.mid]")
    table.loc[0, "f"] = "loW"
    assert "'loW' and 'low'" in build_design("y ~ f", table).summary.notes[0]


def test_frequencies_equal_repeated_rows_even_for_learned_transforms(table):
    table["n"] = np.arange(60) % 4
    formula = "y ~ poly(x, 2) + bs(z, df=4) + f"
    counted = build_design(formula, table, frequencies="n")
    repeated = build_design(formula, table.loc[table.index.repeat(table.n)])
    assert counted.summary.n == counted.factor.n == 90
    for rows in (counted.rows.repeated(), counted.sample_rows(1000, 0)):
        np.testing.assert_allclose(rows.x, repeated.rows.x, atol=1e-13)
    np.testing.assert_allclose(abs(counted.factor.r[-1]), abs(repeated.factor.r[-1]), atol=1e-11)


def test_huge_frequencies_are_sampled_but_never_expanded(table):
    design = build_design("y ~ x", table.assign(n=[10**11] + [1] * 59), frequencies="n")
    assert design.sample_rows(5, 0).index.tolist() == [0] * 5
    with pytest.raises(BayesregError, match="limit"):
        design.rows.repeated()


def test_the_dot_leaves_out_weights_and_the_offset(table):
    design = build_design("y ~ .", table, weights="x", frequencies="k", offset="z")
    assert design.encoder.terms == ("f", "g")
    expected = np.average(table.y - table.z, weights=table.x * table.k)
    assert design.factor.means[-1] == pytest.approx(expected, rel=1e-13)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "z"}, "must be positive"),
        ({"frequencies": "x"}, "whole numbers"),
        ({"offset": "f"}, "not a number"),
        ({"weights": "xx"}, "Did you mean 'x'"),
        ({"weights": np.ones(60)}, "name of a column"),
        ({"functions": {"f": 1}}, "map names to functions"),
    ],
)
def test_bad_options_are_refused(options, message, table):
    with pytest.raises(BayesregError, match=message):
        build_design("y ~ g", table, **options)


@pytest.mark.parametrize(
    ("pair", "classes"),
    [(["yes", "no"], ("no", "yes")), ([True, False], (False, True)), ([1.0, -1.0], (-1, 1))],
)
def test_class_labels_become_sorted_codes(pair, classes, table):
    design = build_design("c ~ x", table.assign(c=pair * 30), classifies=True)
    assert repr(design.encoder.classes) == repr(classes)
    assert design.rows.y.tolist() == [1, 0] * 30


def test_new_rows_line_up_and_need_no_response(table):
    design = build_design("y ~ f * scale(x) + C(k)", table)
    new = table.loc[[9, 4, 7], ["k", "x", "f"]].astype({"k": float})
    new.loc[4, "x"] = np.nan
    with pytest.warns(BayesregWarning, match="1 new row with a missing value in x.*index 4"):
        rows = design.encode(new)
    assert (rows.index.tolist(), rows.complete.tolist()) == ([9, 4, 7], [True, False, True])
    assert np.isnan(rows.x[1]).all()
    np.testing.assert_array_equal(rows.x[[0, 2]], design.rows.x[[9, 7]])
    with pytest.warns(BayesregWarning):
        assert not design.encode({"k": 4, "x": None, "f": None}).complete.any()


def test_new_rows_that_cannot_be_encoded(table):
    design = build_design("y ~ f + bs(x, df=4)", table, weights="k", offset="z")
    row = {"f": "low", "x": 5, "z": 0, "k": 2}
    with pytest.raises(BayesregError, match="f has the level 'huge'"):
        design.encode(row | {"f": "huge"})
    with pytest.raises(BayesregError, match="offset column 'z'"):
        design.encode(table.drop(columns="z"))
    with pytest.warns(BayesregWarning, match="extrapolated"):
        assert np.isfinite(design.encode(row | {"x": 20}).x).all()


def test_extending_equals_the_design_of_all_rows(table, assert_same_design):
    table.loc[50, "x"] = np.nan
    formula = "y ~ f * log(x) + poly(z, 2, raw=True) + scale(x, 5, 2)"
    whole = build_design(formula, table, weights="k")
    grown = extended(build_design(formula, table[:40], weights="k"), table[40:])
    assert_same_design(grown, whole)
    assert grown.summary == whole.summary
    np.testing.assert_array_equal(grown.rows.x, whole.rows.x)


def test_extending_refuses_what_would_differ(table):
    with pytest.raises(BayesregError, match=r"center\(x\) learned from the first rows"):
        extended(build_design("y ~ center(x)", table), table)
    with pytest.raises(BayesregError, match="level 'top'"):
        extended(build_design("y ~ f", table[table.f != "top"]), table)


def test_a_submodel_needs_only_its_own_columns(table, assert_same_design):
    chosen = build_design("y ~ x + f + z + g", table).select([0, 2, 3, 4, 5]).select([0, 1, 2, 3])
    assert_same_design(chosen, build_design("y ~ f + z", table))
    assert (chosen.encoder.formula, list(chosen.summary.factors)) == ("y ~ f + z", ["f"])
    assert chosen.encoder.owner.tolist() == [-1, 0, 0, 1]
    np.testing.assert_array_equal(chosen.encode(table[["z", "f"]]).x, chosen.rows.x)


def test_a_fold_relearns_transforms_and_keeps_levels(table):
    design = build_design("y ~ . - x - z + center(x)", table)
    positions = np.flatnonzero(table.f != "top")
    fold = design.rebuilt(positions)
    assert fold.encoder.names == design.encoder.names
    np.testing.assert_allclose(fold.rows.x[:, -1], table.x[positions] - table.x[positions].mean())
    again = build_design(design.encoder.formula, design.frame.iloc[positions])
    np.testing.assert_array_equal(again.rows.x[:, -1], fold.rows.x[:, -1])


def test_a_fold_may_hold_some_of_a_rows_observations(table):
    design = build_design("y ~ center(x)", table, frequencies="k")
    fold = design.rebuilt(np.array([0, 1, 1]), np.array([3, 1, 2]))
    assert fold.factor.n == 6
    held_out = fold.encoder.rows(design.kept().take(np.array([5])))
    assert held_out.x[0, 1] == pytest.approx(table.x[5] - table.x[:2].mean())
