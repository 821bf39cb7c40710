"""A column that names groups or levels keeps its spelling."""

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg._data.design.building import build_design
from bayesreg._data.tables.loading import read_groups

IDS = {
    "sections": ["1.1", "1.10", "1.2", "1.20"],
    "zeros": ["01", "1", "02", "2"],
    "long": [str(1234567890123456780 + j) for j in range(4)],
    "exponents": ["1e3", "1000", "2e1", "20"],
}


def panel(ids):
    rng, n = np.random.default_rng(0), 6 * len(ids)
    y = np.repeat(3.0 * np.arange(len(ids)), 6) + rng.normal(size=n)
    return pd.DataFrame({"id": np.repeat(ids, 6), "t": np.arange(n) % 6, "y": y.round(3)})


@pytest.fixture
def write(tmp_path):
    def write(table, name="a.csv"):
        table.to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return write


@pytest.mark.parametrize("kind", IDS)
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ t + (1 | id)", {}),
        ("y ~ lag(y, 1, t, id)", {}),
        ("y ~ t", {"controls": ["C(id)"]}),
        ("y ~ C(id)", {}),
    ],
)
def test_ids_act_as_names_do(kind, formula, options, write, tmp_path):
    ids, names = IDS[kind], list("abcd")
    expected = br.fit(formula, panel(names), **options)
    br.save(br.fit(formula, write(panel(ids)), **options), tmp_path / "fit.npz")
    fit = br.load(tmp_path / "fit.npz")
    assert fit.log_evidence == pytest.approx(expected.log_evidence)
    new = pd.DataFrame({"id": [ids[1]], "t": [6]})
    assert fit.predict(write(new, "new.csv")).mean[0] == pytest.approx(
        expected.predict(new.assign(id="b")).mean[0], rel=1e-4
    )


@pytest.mark.parametrize("dtype", ["int64", "Int64", object])
def test_long_ids_in_a_frame(dtype):
    table = panel(np.array(list(map(int, IDS["long"])))).astype({"id": dtype})
    fit, expected = (br.fit("y ~ C(id)", each) for each in (table, panel(list("abcd"))))
    np.testing.assert_allclose(fit.predict(table).mean, expected.predict(panel(list("abcd"))).mean)
    assert fit.update(table).n == 48
    with pytest.raises(br.BayesregError, match="too long"):
        fit.predict(table.astype({"id": float}))


@pytest.mark.parametrize("chunk_rows", [None, 4])
@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["10", "2", "1", "1.0"], (1, 2, 10)),
        (["0.50", "1.00", "10.00"], (0.5, 1, 10)),
        (["１", "2", "#DIV/0!"], (1, 2)),
        (["10", "9", "09"], ("09", "9", "10")),
        (["1.1", "1.10", "2", "2.0"], ("1.1", "1.10", "2")),
    ],
)
def test_levels_stay_numbers_where_nothing_is_lost(cells, levels, chunk_rows, write):
    source = br.Source(write(panel(cells)), chunk_rows=chunk_rows)
    assert build_design("y ~ C(id)", source).summary.factors == {"id": levels}


def test_a_column_that_is_also_a_number_is_one(write):
    frame = build_design("y ~ id:t + C(id)", write(panel(IDS["sections"]))).frame
    assert set(frame.id) == {1.1, 1.2}


def test_a_later_file_can_hold_a_new_group_that_looks_like_an_old_one(write):
    fit = br.fit("y ~ t + (1 | id)", write(panel(["1.1", "1.2", "1.3", "2"])))
    new = pd.DataFrame({"id": ["1.10", "other", "2.0", "2", "1.1"], "t": 0})
    mean = fit.predict(write(new, "new.csv")).mean
    assert mean[0] == mean[1] != mean[4]
    assert mean[2] == mean[3] != mean[1]


def test_a_number_finds_its_label_unless_there_are_two(write):
    fit = br.fit("y ~ C(id)", write(panel(["01", "02", "03"])))
    assert fit.predict({"id": 2}).mean == fit.predict({"id": "02"}).mean
    assert fit.update(panel([1, 2, 3])).n == 36
    with pytest.raises(br.BayesregError, match="'01' or '1'"):
        br.fit("y ~ C(id)", write(panel(IDS["zeros"]))).predict({"id": 1})


def test_levels_that_are_numbers_match_any_spelling(write):
    fit = br.fit("y ~ t + (1 | id)", panel([1, 2, 1.1, 4]))
    found = fit.predict(write(pd.DataFrame({"id": ["01", "1.10"], "t": 0}))).mean
    np.testing.assert_array_equal(found, fit.predict({"id": [1, 1.1], "t": [0, 0]}).mean)


def test_the_groups_of_folds_keep_their_spelling_and_their_rows(write):
    path = write(panel(IDS["sections"]))
    path.write_text(path.read_text().replace("\n1.2,0", "\n,,\n1.2,0"))
    groups = read_groups(path, "id").frame["id"]
    assert list(groups.unique()) == IDS["sections"]
    assert groups.index.equals(build_design("y ~ t", path).rows.index)


@pytest.mark.parametrize("others", [["DE", "FR"], ["EU", "APAC"]])
def test_na_among_codes_is_refused_and_both_answers_work(others, write):
    path = write(panel(["NA", *others]))
    with pytest.raises(br.BayesregError, match=r"not_missing=\['NA'\].* missing=\['NA'\]"):
        br.fit("y ~ id", path)
    assert br.fit("y ~ t", path).n == 18
    assert br.fit("y ~ id", br.Source(path, missing=["NA"])).n == 12
    fit = br.fit("y ~ id", br.Source(path, not_missing=["NA"]))
    np.testing.assert_allclose(
        fit.predict(path).mean,
        br.fit("y ~ id", panel(["NA", *others])).predict(panel(["NA", *others])).mean,
    )


def test_a_level_in_both_widths_is_one(write):
    design = build_design("y ~ id", write(panel(["east", "ｅａｓｔ", "ｗ"])))
    assert design.summary.factors == {"id": ("east", "ｗ")}


def test_a_level_with_a_full_stop_gets_a_note(write):
    notes = build_design("y ~ id", write(panel(["e1", "e1.", "west"]))).summary.notes
    assert "In id, 'e1' and 'e1.' count as different levels." in notes


def test_na_among_words_is_missing(write):
    assert br.fit("y ~ id", write(panel(["NA", "YES", "NO"]))).n == 12
