"""Files with labels, codes, notes and merged cells, and later files of the same writer."""

import ast
import datetime
import io
import json
import re
import sys
import tempfile
import unicodedata

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesreg as br
from bayesreg._cli.main import main
from bayesreg._data.design.building import build_design

ROWS = "y,x,f\n1,2,a\n2,5,b\n4,6,a\n3,9,b\n"
TABLE = pd.read_csv(io.StringIO(ROWS))
GERMAN = "y;x\n1,5;1.000,5\n2,5;2.000\n2;4.000\n4,5;8.000\n5;9.000\n"


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture
def survey():
    rng = np.random.default_rng(0)
    age = rng.integers(18, 80, 200).astype(float)
    return pd.DataFrame({"y": 2 * age + rng.normal(size=200), "age": age, "g": [1, 2] * 100})


def new_x(result, new):
    return result._inner.design.encode(new).x[:, 1].tolist()


@pytest.mark.parametrize("options", [{}, {"thousands": ".", "decimal": ","}])
def test_a_result_remembers_how_numbers_were_written(write, tmp_path, options):
    br.save(br.fit("y ~ x", br.Source(write(GERMAN), **options)), tmp_path / "fit.npz")
    fit = br.load(tmp_path / "fit.npz")
    assert new_x(fit, write("x\n12.500\n")) == [12500]
    assert new_x(fit, write("x;part\n12.500;1.1\n")) == [12500]
    assert fit.update(write("y;x\n7;12.500\n"))._inner.design.frame.x.iloc[-1] == 12500
    assert new_x(fit, write("y,x\n1,12.5\n2,12.125\n")) == [12.5, 12.125]
    assert new_x(fit, br.Source(write("x\n12.500\n"), decimal=".")) == [12.5]


def test_the_command_line_remembers_too(write, tmp_path, capsys):
    saved = str(tmp_path / "fit.npz")
    main(["fit", str(write(GERMAN)), "y ~ x", "--thousands", ".", "--save", saved])
    outputs = []
    for cell in "12.500", "12500":
        capsys.readouterr()
        assert main(["predict", saved, str(write(f"x\n{cell}\n", "new.csv")), "--json"]) == 0
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1]


def test_a_layout_carries_over_where_it_fits(write):
    text = "a:b\n7:8\ny:x:f\n1:2:да\n2:5:нет\n4:6:да\n3:9:нет\n5:7:да\n"
    path = write(text.encode("cp1251"))
    fit = br.fit("y ~ x + f", br.Source(path, sep=":", header_row=3, encoding="cp1251"))
    assert new_x(fit, path) == [2, 5, 6, 9, 7]
    for new in "x:f\n3:да\n".encode("cp1251"), "x,f\n3,да\n":
        assert new_x(fit, write(new, "new.csv")) == [3]


def test_an_unused_column_settles_no_number(write):
    path = write("y;x;part\n1;85.210;1.1\n2;90.100;1.2\n4;70.500;2.1\n3;60.250;2.2\n")
    for formula in "y ~ x", "y ~ . - part", "y ~ x + C(part)":
        with pytest.raises(br.BayesregError, match=r"'85\.210'.*thousands"):
            build_design(formula, path)
    assert build_design("part ~ x", path).frame.x[0] == 85.21


@pytest.mark.parametrize("kind", ["stata", "parquet"])
def test_a_code_stored_in_single_precision(survey, tmp_path, kind):
    survey.loc[:9, "age"] = -99.9
    getattr(survey.astype("float32"), f"to_{kind}")(tmp_path / "data")
    source = br.Source(tmp_path / "data", missing=["-99.9"])
    assert source.read().age.dtype == np.float32
    assert build_design("y ~ age", source).summary.n_dropped == 10


@pytest.mark.parametrize("kind", ["dta", "sav"])
def test_labels_make_a_factor_only_if_they_cover_the_values(survey, tmp_path, kind):
    path, save = tmp_path / f"data.{kind}", getattr(pyreadstat, f"write_{kind}")
    survey.loc[:9, "age"] = -9
    labels = {"age": {-9: "refused", 79: "oldest"}, "g": {1: "low", 2: "high"}}
    save(survey, path, variable_value_labels=labels)
    with pytest.raises(br.BayesregError, match=r"-9 \(refused\) in 10 rows"):
        br.fit("y ~ age", path)
    for code in "-9", "refused":
        fit = br.fit("y ~ age + g", br.Source(path, missing=[code]))
        assert (fit.n_dropped, fit._inner.design.summary.factors) == (10, {"g": ("low", "high")})
        assert "refused" not in " ".join(fit.cautions())
    save(survey.assign(age=79)[:1], path, variable_value_labels=labels)
    assert new_x(fit, path) == [79]


def test_stata_oddities(tmp_path):
    path, years = tmp_path / "a.dta", pd.to_datetime(["2001", "2002", "2003"])
    pd.DataFrame({"g": [1, 2, 3], "year": years}).to_stata(
        path, convert_dates={"year": "ty"}, value_labels={"g": {1: "a", 2: "b", 3: "b"}}
    )
    path.write_bytes(path.read_bytes() + b"\0\0")
    frame = br.Source(path).read()
    assert (list(frame.g), list(frame.year)) == (["a", "b (2)", "b (3)"], [2001, 2002, 2003])


def test_spss_and_sas(tmp_path):
    pyreadstat.write_sav(TABLE, tmp_path / "a.zsav", compress=True)
    pyreadstat.write_por(TABLE, tmp_path / "a.por")
    pyreadstat.write_xport(TABLE, tmp_path / "a.xpt")
    for path in tmp_path.iterdir():
        assert br.Source(path).read().to_numpy().tolist() == TABLE.to_numpy().tolist()
    pyreadstat.write_sav(TABLE, tmp_path / "a.sav", missing_ranges={"x": [9]})
    np.testing.assert_equal(br.Source(tmp_path / "a.sav").read().x.tolist(), [2, 5, 6, np.nan])


def test_hidden_sheets_merged_cells_notes_and_durations(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "a.xlsx"
    hidden, sheet = book.active, book.create_sheet("Seen")
    sheet.append(["y", "f", "t"])
    hidden.append(["y", "f"])
    for j in range(4):
        hidden.append([-j, "z"])
        sheet.append([j, "aabb"[j], datetime.timedelta(days=j + 1, hours=2)])
    sheet.append(["Source: survey"])
    for cells in "B2:B3", "B4:B5", "A6:C6":
        sheet.merge_cells(cells)
    hidden.sheet_state, book.active = "hidden", 1
    book.save(path)
    for choice in None, 1:
        frame = br.Source(path, sheet=choice).read()
        assert (list(frame.y), list(frame.f)) == ([0, 1, 2, 3], list("aabb"))
    assert list(br.Source(path, sheet="Sheet").read().y) == [0, -1, -2, -3]
    assert len(br.Source(path, last_row=3).read()) == 2
    with pytest.raises(br.BayesregError, match="dates or times"):
        build_design("y ~ t", path)


@pytest.mark.parametrize("chunk_rows", [None, 2])
@pytest.mark.parametrize(("second", "levels"), [("ca", "abc"), ("cba", "cba")])
def test_parquet_parts(tmp_path, chunk_rows, second, levels):
    for dose, own in ("0.5", "cb"), ("1", second):
        (tmp_path / f"dose={dose}").mkdir()
        f = pd.Categorical(list(own) * 2, list(own))
        pd.DataFrame({"y": range(len(f)), "f": f}).to_parquet(tmp_path / f"dose={dose}/a.parquet")
    design = build_design("y ~ dose + f", br.Source(tmp_path, chunk_rows=chunk_rows))
    assert design.summary.factors == {"f": tuple(levels)}
    assert set(design.sample_frame(99, 0).dose) == {0.5, 1}


@pytest.mark.parametrize("chunk_rows", [None, 1])
@pytest.mark.parametrize(
    ("text", "options", "note"),
    [
        ("y x\tf\n1\t2 a\n2 5\tb\n4  6 \t a\n3\t9\tb\n", {}, ""),
        ('Title\ny x\tf\n1\t2 "a"\n 2 5\tb \n4 6 a\n3\t9\tb\n', {"sep": "space"}, "above"),
        ("# made, checked, sent\n# on day, 3, of 5\n" + ROWS, {}, "2 rows above"),
        (ROWS.replace("4,6", '# moved, "then, fixed\n#again\n4,6'), {}, "comment"),
        (ROWS + "Source: survey\n", {}, "Source: survey"),
        (ROWS + "\nSource: survey, 2020\nAll values are rounded\n", {}, "Source: survey"),
        (ROWS + ",,\nSource: survey,,\n", {}, "Source: survey"),
        (ROWS + "\nk,m,n,o\n1,2,3,4\n", {"last_row": 5}, ""),
        (ROWS.replace("5,b", "5,b,,"), {}, ""),
        (ROWS.replace(",", "§"), {"sep": "§"}, ""),
    ],
)
def test_the_table_among_other_lines(write, text, options, note, chunk_rows):
    found = build_design("y ~ .", br.Source(write(text), chunk_rows=chunk_rows, **options)).summary
    assert found.fingerprint == build_design("y ~ .", TABLE).summary.fingerprint
    assert note in " ".join(found.notes)


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("#,x\n1,2\n#2,3\n", [["1", 2], ["#2", 3]]),
        ("# y,x\n1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("w, kg;h, cm\n1,5;2,5\n3,5;4,5\n", [[1.5, 2.5], [3.5, 4.5]]),
        ("my x\n1\n2\n", [[1], [2]]),
        ("town\nNew York\nSan Jose\n", [["New York"], ["San Jose"]]),
        ("y,tags\n1,a;b;c\n2,a;b;d\n", [[1, "a;b;c"], [2, "a;b;d"]]),
        ("y,f\n1,room 1\n2,room 2\n", [[1, "room 1"], [2, "room 2"]]),
        ("y\tf\n1\tNew York\n2\tSan Jose 2\n", [[1, "New York"], [2, "San Jose 2"]]),
        ("   y    x\n  1.5   2\n 13.1   4\n", [[1.5, 2], [13.1, 4]]),
    ],
)
def test_signs_within_cells(write, text, rows):
    assert br.Source(write(text)).read().to_numpy().tolist() == rows


def test_a_second_table_names_the_option(write):
    for second in "k,m\n1,2\n", ROWS:
        with pytest.raises(br.BayesregError, match="last_row"):
            build_design("y ~ x", write(ROWS + "\n" + second))


@pytest.mark.parametrize("note", ["Source: survey", "rounded,,"])
def test_a_total_above_a_note(write, note):
    design = build_design("y ~ x", write(f"name,y,x\na,1,2\nb,2,5\nTotal,3,7\n{note}\n"))
    assert design.frame.y.tolist() == [1, 2]


@pytest.mark.parametrize(("column", "code"), [("age", -999), ("y", 9999), ("age", -9)])
@pytest.mark.parametrize("kind", ["frame", "file", "stream"])
def test_a_code_among_the_values_is_refused_and_both_answers_work(
    survey, write, column, code, kind
):
    clean = br.fit("y ~ age", survey[2:])
    survey.loc[:1, column] = code
    data = survey if kind == "frame" else write(survey.to_csv(index=False))
    options = {"chunk_rows": 50} if kind == "stream" else {}
    with pytest.raises(br.BayesregError, match=f"{code} in 2 rows") as caught:
        br.fit("y ~ age", br.Source(data, **options))
    advice = re.findall(r"br\.Source\(data, (\w+)=(\[.*?\])\)", str(caught.value))
    dropped, kept = (
        br.fit("y ~ age", br.Source(data, **options, **{name: ast.literal_eval(codes)}))
        for name, codes in advice
    )
    assert dropped.log_evidence == pytest.approx(clean.log_evidence)
    assert kept.n == 200
    assert "far from" not in " ".join(kept.cautions())


def test_a_code_in_added_rows_is_refused(survey):
    fit, new = br.fit("y ~ age", survey), {"y": [50], "age": [-999]}
    with pytest.raises(br.BayesregError, match="-999 in 1 row"):
        fit.update(new)
    assert fit.update(br.Source(new, not_missing=[-999])).n == 201


def test_one_negative_code_among_large_positive_values_is_refused(survey):
    survey["income"] = [-999, *(1000 * survey.age[1:])]
    with pytest.raises(br.BayesregError, match="-999 in 1 row"):
        br.fit("y ~ income", survey)


def test_what_only_resembles_a_code_is_fitted(survey):
    table = survey.assign(oxygen=[95, 96, 97, 98, 99] * 40, id=[1, 2, 3, 999] * 50)
    assert br.fit("y ~ oxygen + C(id)", table).n == 200
    assert br.fit("y ~ oxygen + (1 | id)", table).n == 200


def test_the_flags_that_settle_a_doubt(survey, write, capsys):
    survey.loc[:1, "age"] = -999
    command = ["fit", str(write(survey.to_csv(index=False) + "1,2,Total\n")), "y ~ age", "--json"]
    assert main(command) == main([*command, "--totals", "drop"]) == 2
    capsys.readouterr()
    assert main([*command, "--totals", "drop", "--not-missing", "-999"]) == 0
    assert json.loads(capsys.readouterr().out)["n"] == 200


@pytest.mark.parametrize(
    "money",
    [
        "${}",
        "₹{}",
        "R${}",
        "US$ {}",
        "{} ₽",
        "-₩{}",
        "Rs. {}",
        "CHF {}",
        "USD{}",
        "{} EUR",
        "CHF {}.–",
    ],
)
def test_money_is_no_factor(write, money):
    with pytest.raises(br.BayesregError, match="not a number"):
        build_design("y ~ x", write("y,x\n" + "".join(f"{j},{money.format(j)}\n" for j in (1, 2))))


def test_a_caution_says_how_it_numbers_rows(survey, write):
    survey.loc[41, "y"] += 9
    path = write(survey.to_csv(index=False))
    assert "row 42 (counting the data's rows from 1)" in br.fit("y ~ age", path).cautions()[0]
    assert "41 (by the table's index)" in br.fit("y ~ age", survey).cautions()[0]


def test_the_copy_of_standard_input_is_closed_before_it_is_read(monkeypatch):
    made, make = [], tempfile.NamedTemporaryFile
    monkeypatch.setattr(
        tempfile, "NamedTemporaryFile", lambda **k: made.append(make(**k)) or made[0]
    )
    monkeypatch.setattr(sys, "stdin", io.StringIO(ROWS))
    assert list(br.Source("-").read().x) == [2, 5, 6, 9]
    assert made[0].closed


@settings(max_examples=60)
@given(st.text("aé®°µ€½ß–Ø", min_size=2, max_size=4), st.sampled_from(["utf-8", "utf-16"]))
def test_short_unicode_text_is_never_taken_for_a_code_page(write, word, encoding):
    path = write(f"y,f\n1,x{word}".encode(encoding))
    assert br.Source(path).read().f[0] == unicodedata.normalize("NFC", f"x{word}")
