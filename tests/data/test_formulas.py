import contextlib
import re
import warnings

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from bayesreg import BayesregError
from bayesreg._data.design.building import build_design


def assert_matches_formulaic(formula, table):
    expected = formulaic.model_matrix(formula, table, context={})
    design = build_design(formula, table)
    kept = expected.rhs.drop(columns=list(design.encoder.dropped))  # for empty cells
    assert design.encoder.names == tuple(kept.columns)
    np.testing.assert_allclose(design.rows.x, kept, atol=1e-13)
    if design.encoder.dropped:
        assert np.linalg.matrix_rank(kept) == np.linalg.matrix_rank(expected.rhs)
    np.testing.assert_allclose(design.rows.y, expected.lhs.iloc[:, 0])
    np.testing.assert_allclose(design.encode(table[7:8]).x, design.rows.x[7:8], atol=1e-13)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ .",
        "y ~ 1",
        "log(y) ~ . - z - 1",
        "y ~ 0 + f:g + x",
        "y ~ (.)**3",
        "y ~ f/x + z %in% g",
        "y ~ C(k) * poly(x, 3)",
        "y ~ poly(x, 2, raw=True) + {z * 2} + I(-z**2 / 3)",
        "y ~ bs(x, df=5) + g:bs(z, knots=[0], degree=2)",
        "y ~ cr(x, df=4, constraints='center') + cc(z, df=3, constraints='center')",
        "y ~ bs(x, df=5, include_intercept=True)",
        "scale(y) ~ center(x):standardize(z) + np.sqrt(x) + np.maximum(z, 0)",
        "y ~ C(f, Treatment('mid')) + C(k, contr.poly) + C(g, contr.sum):x",
        "y ~ C(f, contr.helmert) + C(k, levels=[8, 4, 6]) + C(g, contr.SAS)",
        "y ~ I(x > 4) + I(f == 'top') + np.where((z > 0) & (x < 5), x, 0) + C(z > 1)",
    ],
)
def test_columns_and_names_are_formulaics(formula, table):
    assert_matches_formulaic(formula, table)


_TERMS = st.recursive(
    st.sampled_from(["x", "z", "f", "g", "C(k)", "poly(x, 2)"]),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from("+*::/"), inner),
    max_leaves=6,
)


@settings(max_examples=60)
@given(_TERMS, st.sampled_from(["", " - 1"]))
def test_any_combination_of_terms_is_coded_as_formulaic_codes_it(table, terms, tail):
    try:
        assert_matches_formulaic(f"y ~ {terms}{tail}", table)
    except BayesregError as error:
        assume("crossed with itself" not in str(error))
        raise


_PIECES = [
    *"yxzfgk~+-*/:^()[]{}|.,`'\"%=<01 9\\\n",
    *["**", "I(", "C(", "log(", "poly(", "bs(", "cr(", "scale(", "Q(", "np.", "where(", "df="],
    *["%in%", "1e999", "9**9**9", "contr.sum", "levels=", "knots=", "None", "é", "lambda", "=="],
]
_CALLS = st.recursive(
    st.sampled_from(["x", "z", "f", "k", "0", "2", "-1", "1e308", "'a'", "True", "[2, 3]", "Sum"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(["+", "/", "**", "==", "&"]), inner)
        | st.builds(
            lambda name, arguments: f"{name}({', '.join(arguments)})",
            st.sampled_from(["I", "C", "Q", "log", "where", "poly", "bs", "cr", "cc", "scale"]),
            st.lists(inner, min_size=1, max_size=3),
        )
    ),
    max_leaves=5,
)


@settings(max_examples=400)
@given(
    st.sampled_from(["y ~ ", "y ~ ", ""]),
    st.lists(st.sampled_from(_PIECES), max_size=9).map("".join) | _CALLS | st.text(max_size=9),
)
def test_any_formula_gives_finite_columns_or_a_clear_error(table, start, rest):
    with contextlib.suppress(BayesregError), warnings.catch_warnings(action="ignore"):
        assert np.isfinite(build_design(start + rest, table).rows.x).all()


@pytest.mark.parametrize(
    "code",
    [
        "open({path!r}, 'w')",
        "I(open({path!r}, 'w').write('x') + x)",
        "np.save({path!r}, x)",
        "x.tofile({path!r})",
        "I(x.to_csv({path!r}))",
        "{{__import__('pathlib').Path({path!r}).touch()}}",
        "poly(x, open({path!r}, 'w'))",
        "C(f, levels=open({path!r}, 'w'))",
        "I([open({path!r}, 'w') for _ in x])",
        "I((lambda: open({path!r}, 'w'))())",
    ],
)
def test_formula_text_runs_no_code(code, table, tmp_path):
    with pytest.raises(BayesregError):
        build_design("y ~ " + code.format(path=str(tmp_path / "made")), table)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ xx", "Did you mean 'x'"),
        ("y ~ . - zz", "Did you mean 'z'"),
        ("y ~ table", "no column 'table'"),
        ("x + z", "needs a response"),
        ("y - x ~ z", "one column or expression"),
        ("y ~ y + x", "also among the terms"),
        ("y ~ 0", "no terms"),
        ("y ~ (x]", "brackets do not match"),
        ("y ~ x + (1 | g)", "are for fit and average"),
        ("y ~ x * offset(z)", "term of its own"),
        ("y ~ I(x - np.mean(x))", r"center\(x\)"),
        ("y ~ log(z)", r"log\(z\) is not a finite number in the row with index \d+, where z is -"),
        ("y ~ I(log(z) > 0)", "not a finite number"),
        ("y ~ log(f)", "'f' holds text"),
        ("y ~ I(k == '4')", "compares numbers with text"),
        ("y ~ poly(k, 3)", "at least 4 different values"),
        ("y ~ C(f, Treatment('middle'))", "Did you mean 'mid'"),
        ("g ~ x", "use classify"),
        ("y ~ I(9**9**9)", "uses no column"),
        ("y ~ I(x * 9**9**9)", "not a finite number"),
        ("y ~ I(x * 1e200)", "too large"),
        ("y ~ poly(x, 10**9)", "constant"),
        ("y ~ poly(x, 1000000000)", "from 0 to 30"),
        ("y ~ bs(x, df=1000000000)", "from 1 to 500"),
        pytest.param("y ~ " + "(" * 60 + "x" + ")" * 60, "nest more than 50", id="brackets"),
        pytest.param("y ~ I(" + "-" * 5000 + "x)", "nest more than 50", id="signs"),
        pytest.param("y ~ I(x" + "+x" * 20_000 + ")", "nest more than 50", id="sum"),
        pytest.param("y ~ x" + " + x" * 60_000, "200,000 characters", id="length"),
        pytest.param("y ~ " + "x**" * 5000 + "2", "chain of operators", id="powers"),
        (["y ~ x", "log(y) ~ x"], r"different responses, y and log\(y\)"),
    ],
)
def test_refusals_name_the_cause(formula, message, table):
    with pytest.raises(BayesregError, match=message):
        build_design(formula, table)


def test_expansion_is_refused_before_it_is_made():
    frame = pd.DataFrame(np.eye(41)).add_prefix("x")
    with pytest.raises(BayesregError, match="more than 20,000 columns"):
        build_design("x0 ~ (.)**6", frame)
    codes = pd.DataFrame({"y": range(300), "a": range(300), "b": range(300), "c": range(300)})
    with pytest.raises(BayesregError, match="more than 20,000 columns"):
        build_design("y ~ C(a):C(b):C(c)", codes)


def test_a_huge_power_stops_when_nothing_is_added(table):
    assert build_design("y ~ (x + z)**999999999", table).encoder.terms == ("x", "z", "x:z")


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("x**2", "x**2"),
        ("x^3", "x**3"),
        ("x*x", "x**2"),
        ("x:x", "x**2"),
        ("(x + 1)**2", "x**2"),
        ("log(x)^2", "log(x)**2"),
        ("(x:z)**2", "(x * z)**2"),
    ],
)
def test_a_power_outside_i_is_refused_with_the_spelling_that_works(table, term, values):
    with pytest.raises(BayesregError, match="For the power") as refusal:
        build_design(f"y ~ x + {term}", table)
    spelling = re.search(r"write (I.*)\.$", str(refusal.value))[1]
    found = build_design(f"y ~ x + {spelling}", table).rows.x[:, 2]
    np.testing.assert_allclose(found, table.eval(values))


def test_powers(table):
    assert build_design("y ~ .^2", table[["y", "x"]]).encoder.terms == ("x",)
    np.testing.assert_allclose(build_design("y ~ I(1 + x^2)", table).rows.x[:, 1], 1 + table.x**2)


@pytest.mark.parametrize(
    "name",
    [
        "GDP per capita",
        "M.F",
        "größe",
        "class",
        "<b>x</b>",
        "$a_b$",
        "=1+1",
        "µ",
        "2020",
        "log",
        ".",
    ],
)
def test_awkward_names_work_under_the_dot_and_in_back_ticks(name, table):
    frame = pd.DataFrame({"y": table.y, name: table.x})
    for formula in ("y ~ .", f"y ~ `{name}`"):
        assert build_design(formula, frame).encoder.names == ("Intercept", name)
    design = build_design(f"y ~ log(`{name}`)", frame)
    np.testing.assert_array_equal(design.rows.x[:, 1], np.log(table.x))
    assert design.encoder.term_index(f"log( `{name}` )") == 0


def test_a_column_named_like_the_intercept_is_refused(table):
    with pytest.raises(BayesregError, match="Rename"):
        build_design("y ~ .", table.assign(Intercept=1.0))


def test_terms_owners_and_parents(table):
    encoder = build_design("y ~ f * x + poly(z, 2)", table).encoder
    assert encoder.terms == ("f", "x", "poly(z, 2)", "f:x")
    assert encoder.owner.tolist() == [-1, 0, 0, 1, 2, 2, 3, 3]
    assert encoder.parents == ((), (), (), (0, 1))
    assert [encoder.term_index(name) for name in ("x : `f`", "poly(z,2)")] == [3, 2]
    with pytest.raises(BayesregError, match=r"Did you mean 'poly\(z, 2\)'"):
        encoder.term_index("poly(z, 3)")


def test_several_formulas_keep_their_own_columns_on_shared_rows(table):
    table.loc[4, "z"] = np.nan
    formulas = ["y ~ 0 + f", "y ~ f * x", "y ~ x:f + z + x + f"]
    design = build_design(formulas, table)
    assert design.summary.n_dropped == 1
    assert design.encoder.names[0] == "Intercept"
    assert design.encoder.terms == ("f", "x", "f:x", "z")
    for formula, chosen in zip(formulas, design.encoder.candidates, strict=True):
        alone = build_design(formula, table.dropna()).rows.x
        assert sorted(map(tuple, design.rows.x[:, chosen].T)) == sorted(map(tuple, alone.T))


def test_natural_spline_has_full_rank_beside_an_intercept(table):
    x = build_design("y ~ cr(x, df=4)", table).rows.x
    whole = formulaic.model_matrix("0 + cr(x, df=4)", table)
    assert x.shape[1] == np.linalg.matrix_rank(x) == np.linalg.matrix_rank(np.c_[x, whole]) == 4


def test_own_functions_come_in_explicitly_and_act_row_by_row(table):
    design = build_design("y ~ shift(x, by=2)", table, functions={"shift": lambda x, by: x + by})
    np.testing.assert_array_equal(design.encode({"x": 1}).x, [[1, 3]])
    with pytest.raises(BayesregError, match="depends on the other rows"):
        build_design("y ~ demean(x)", table, functions={"demean": lambda x: x - x.mean()})


def test_feature_maps_give_up_their_constant_to_the_intercept(table):
    design = build_design("y ~ polynomial(x, z, degree=2) + radial(z, centres=[1], width=2)", table)
    x, z = table.x, table.z
    expected = np.c_[x**0, x, z, x**2, x * z, z**2, np.exp(-((z - 1) ** 2) / 8)]
    np.testing.assert_allclose(design.rows.x, expected)
    assert design.encoder.names[4] == "polynomial(x, z, degree=2)[x z]"
    with pytest.raises(BayesregError, match="20,000 columns"):
        build_design("y ~ polynomial(x, z, k, x, z, degree=30)", table)
