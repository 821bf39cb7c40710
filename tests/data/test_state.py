import contextlib
import copy
import json
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesreg import BayesregError, Source
from bayesreg._data.design.building import build_design
from bayesreg._data.design.design import Design

FORMULA = "log(y) ~ . - z - k + poly(z, 2):g + bs(x, df=4) + cr(z, 3, constraints='center') + C(k)"


def reloaded(design, rows=True, functions=None):
    meta, arrays = design.to_state(rows)
    assert all(array.dtype == float for array in arrays.values())
    return Design.from_state(json.loads(json.dumps(meta, allow_nan=False)), arrays, functions)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (FORMULA, {}),
        (["y ~ scale(x) + cc(z, df=3)", "y ~ 0 + f + flag"], {"frequencies": "k", "offset": "z"}),
        ("g ~ center(x) + poly(z, 2, raw=True)", {"classifies": True}),
    ],
)
def test_a_reloaded_design_is_identical(formula, options, table):
    table = table.assign(flag=table.z > 0).rename(index=lambda row: 2 * row)
    design = build_design(formula, table, **options)
    loaded = reloaded(design)
    assert (loaded.summary, loaded.encoder.classes) == (design.summary, design.encoder.classes)
    assert loaded.rows.index.tolist() == table.index.tolist()
    np.testing.assert_array_equal(loaded.rows.x, design.rows.x)
    np.testing.assert_array_equal(loaded.rows.target, design.rows.target)
    bare = reloaded(design, rows=False)
    np.testing.assert_array_equal(bare.encode(table[:2]).x, design.encode(table[:2]).x)
    assert not bare.can_sample
    with pytest.raises(BayesregError, match="saved without"):
        _ = bare.rows


def test_a_streamed_submodel_keeps_its_factor_and_sample(table, tmp_path):
    table.to_csv(tmp_path / "a.csv")
    design = build_design("y ~ .", Source(tmp_path / "a.csv", chunk_rows=20)).select([0, 2])
    loaded = reloaded(design)
    assert (loaded.encoder.formula, loaded.has_rows) == ("y ~ z", False)
    np.testing.assert_array_equal(loaded.factor.r, design.factor.r)
    np.testing.assert_array_equal(loaded.sample_rows(9, 1).x, design.sample_rows(9, 1).x)


def test_functions_are_never_saved(table):
    functions = {"log": np.log10}
    design = build_design("y ~ log(x)", table, functions=functions)
    with pytest.raises(BayesregError, match="functions="):
        reloaded(design)
    np.testing.assert_array_equal(reloaded(design, functions=functions).rows.x, design.rows.x)


def test_saved_text_is_held_to_the_allow_list_and_state_is_never_relearned(table):
    meta, arrays = build_design("y ~ center(x)", table).to_state(False)
    for change, message in [
        ({"formulas": ["y ~ eval('x')"]}, "not an allowed function"),
        ({"version": 99}, "newer"),
        ({"variables": [meta["variables"][0], meta["variables"][1] | {"states": [{}]}]}, "damaged"),
    ]:
        with pytest.raises(BayesregError, match=message):
            Design.from_state(meta | change, arrays)


def _places(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from _places(value[key])


_JUNK = st.sampled_from([None, True, -1, 0, 10**400, 0.5, "", "x", "text", [], [[]], ["x"], {}])


def test_any_damage_gives_a_design_or_a_clear_error(table):
    saved = build_design(FORMULA, table).to_state(True)

    @settings(max_examples=250)
    @given(st.data())
    def check(data):
        meta, arrays = copy.deepcopy(saved)
        places = [*_places(meta), *_places(arrays)]
        owner, key = places[data.draw(st.sampled_from(range(len(places))))]
        if data.draw(st.booleans()):
            owner[key] = data.draw(_JUNK)
        else:
            del owner[key]
        with contextlib.suppress(BayesregError), warnings.catch_warnings(action="ignore"):
            design = Design.from_state(meta, arrays)
            assert design.summary.sentences()
            assert np.isfinite(design.encode(table[:3]).x).all()
            assert np.isfinite(design.rows.x).all()

    check()
