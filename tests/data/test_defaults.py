"""Tables and formulas that would mislead if they were taken at their word."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg._data.design.building import build_design
from bayesreg._data.design.design import Design
from bayesreg._data.design.updating import extended
from bayesreg._data.formula.structure import StructureOptions
from bayesreg._data.readers.table import RawTable
from bayesreg._display.cautions import Caution


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    person, x, w = np.arange(48) // 6, rng.normal(size=48), rng.uniform(0.5, 2, 48)
    y = x + 2 * rng.normal(size=8)[person] + rng.normal(size=48) / np.sqrt(w)
    return pd.DataFrame({"y": y, "x": x, "w": w, "person": person, "t": np.arange(48) % 6})


@pytest.mark.parametrize("weights", ["w", "1 / se**2"])
@pytest.mark.parametrize("method", [br.fit, br.average])
def test_the_weights_unit_changes_no_prediction(people, method, weights):
    found = []
    for unit in 1, 1 / 40:
        data = people.assign(w=unit * people.w, se=(unit * people.w) ** -0.5)
        fit = method("y ~ x", data, weights=weights)
        with pytest.warns(br.BayesregWarning, match="typical fitted weight"):
            found.append(fit.predict({"x": [0.5]}).sd)
    typical = np.exp(np.log(data.w).mean())
    given = fit.predict({"x": [0.5], "w": [typical], "se": [typical**-0.5]}).sd
    np.testing.assert_allclose(found, [given, given])


@pytest.mark.parametrize("name", ["ID", "subject", "PatientID", "firm_code", "who"])
def test_numeric_codes_are_no_control_with_a_slope(people, name):
    data = people.rename(columns={"person": name})
    with pytest.raises(br.BayesregError, match="look like codes") as refusal:
        br.fit("y ~ x", data, controls=name)
    spellings = re.findall(r"[CI]\(\w+\)", str(refusal.value))
    for control, term in zip(spellings, [f"C({name})", name], strict=True):
        found = br.fit("y ~ x", data, controls=control, prior="flat").coefficients["x"]
        assert found == pytest.approx(br.least_squares(f"y ~ x + {term}", data).coefficients["x"])


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
@pytest.mark.parametrize("name", ["year", "Days", "age", "dose"])
def test_times_and_amounts_stay_numeric_controls(people, name):
    assert br.fit("y ~ x", people.rename(columns={"t": name}), controls=name).n == 48


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
@pytest.mark.parametrize("term", ["(1 | g)", "ar1(t, g)", "lag(x, 1, t, g)", "g"])
def test_groups_that_differ_only_in_case_get_a_note(people, term):
    data = people.assign(g=np.array(["N1", "n1", *"abcdef"])[people.person])
    note = "In g, 'N1' and 'n1' count as different levels."
    assert note in br.fit(f"y ~ {term}", data)._inner.design.summary.notes
    if term != "g":
        first = br.fit(f"y ~ {term}", data[6:])
        assert note not in first._inner.design.summary.notes
        assert note in first.update(data[:6])._inner.design.summary.notes


@pytest.mark.parametrize(("fitted", "new"), [("harbour", "Harbour"), ("01", "1")])
def test_a_new_group_that_is_nearly_a_fitted_one_gets_a_warning(people, fitted, new):
    data = people.assign(g=np.array([fitted, *"abcdefg"])[people.person])
    fit = br.fit("y ~ x + (1 | g)", data)
    with pytest.warns(br.BayesregWarning, match=f"'{fitted}' and '{new}' count as different"):
        fit.predict({"x": [0], "g": [new]})
    with warnings.catch_warnings(action="error"):
        fit.predict({"x": [0, 0], "g": [fitted, "elsewhere"]})


def test_surv_names_a_model_that_can_be_fitted(people):
    data = people.assign(time=people.w, status=(people.y > 0).astype(int))
    with pytest.raises(br.BayesregError, match="Write censored") as refusal:
        br.fit("Surv(time, status) ~ x", data)
    response = re.search(r"Write (.*?\))\. ", str(refusal.value))[1]
    assert br.fit(f"{response} ~ x", data).n == 48


def test_many_dropped_rows_are_a_caution_with_counts(people, tmp_path):
    data = people.assign(x=people.x.mask(people.index < 9), w=people.w.mask(people.index % 12 == 0))
    data.to_csv(tmp_path / "data.csv", index=False)
    design = build_design("y ~ x + w", data)
    for same in [
        design,
        build_design("y ~ x + w", br.Source(tmp_path / "data.csv", chunk_rows=20)),
        extended(build_design("y ~ x + w", data[:20]), data[20:]),
        Design.from_state(*design.to_state(rows=False)),
    ]:
        (caution,) = same.cautions
        assert caution.code == "dropped-rows"
        assert "12 of 48 rows (25%). Values are missing in x (9 rows) and w (4 rows)." in caution
    assert build_design("y ~ w", data).cautions == []


def test_the_first_row_of_each_series_is_not_missing(people):
    design = build_design("y ~ lag(x, 2, t, person)", people)
    assert (design.summary.n_dropped, design.cautions) == (16, [])


def test_a_readers_doubt_stays_a_caution(people, monkeypatch):
    table = RawTable(people, notes=("A note.", Caution("A doubt.", "doubt")))
    monkeypatch.setattr("bayesreg._data.design.building.open_data", lambda *_, **__: table)
    design = build_design("y ~ x", people)
    for same in extended(design, people), Design.from_state(*design.to_state(rows=False)):
        assert [(caution, caution.code) for caution in same.cautions] == [("A doubt.", "doubt")]


def test_a_spline_that_is_fitted_beyond_its_bounds_is_a_caution(people):
    formula = "y ~ bs(2 * t, knots=[4], lower_bound=0, upper_bound={})"
    with pytest.warns(br.BayesregWarning, match="extrapolated") as raised:
        design = build_design(formula.format(8), people)
    assert design.cautions == [str(raised[0].message)]
    assert build_design(formula.format(10), people).cautions == []


def test_too_many_effects_are_refused_before_any_row_is_encoded(monkeypatch):
    a, b = np.divmod(np.arange(1600), 40)
    data = pd.DataFrame({"y": np.sin(a * b), "a": a, "b": b})
    monkeypatch.delattr("bayesreg._data.design.encoder.Encoder.rows")
    with pytest.raises(br.BayesregError, match=r"C\(a\):C\(b\) has 1,521.*\(1 \| a:b\)"):
        build_design("y ~ C(a) * C(b)", data, structure=StructureOptions(most_effects=400))
