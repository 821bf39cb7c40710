import contextlib
import gzip
import io
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesreg import BayesregError, BayesregWarning, Source
from bayesreg._data.design.building import build_design

CLEAN = pd.DataFrame(
    {
        "y": [1250.5, -2.25, 3.0, 4.125, 5.5, 6.75],
        "größe": [1.5, np.nan, 3.5, 4.5, 0.5, 2.0],
        "town": ["Zürich", "None", "York, NY", "Zürich", "None", "York, NY"],
        "new": [True, False, True, True, False, False],
    }
)
CSV = CLEAN.to_csv(index=False, lineterminator="\n")
GERMAN = CLEAN.to_csv(index=False, lineterminator="\n", sep=";", decimal=",")
SPELLINGS = {
    "plain": CSV,
    "tabs": CLEAN.to_csv(index=False, sep="\t"),
    "spaces": CLEAN.to_csv(index=False, sep=" ", na_rep="NA"),
    "decimal comma": GERMAN,
    "thousands points": GERMAN.replace("1250", "1.250"),
    "thousands spaces": GERMAN.replace("1250", "1\u00a0250"),
    "thousands commas": CSV.replace("1250.5", '"1,250.5"'),
    "byte-order mark": CSV.encode("utf-8-sig"),
    "utf-16": CSV.encode("utf-16"),
    "windows": GERMAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CSV.replace("\n", "\r"),
    "gzip": gzip.compress(CSV.encode()),
    "padded": CLEAN.to_csv(index=False, sep=";", quoting=1).replace(";", " ; "),
    "empty rows": CSV.replace("\n3.0", "\n\n  \n,,,\n3.0") + ",,,\n\n",
    "empty column": CSV.replace("\n", ",\n"),
    "title": "Survey of towns\n\n" + CSV,
    "comment": "# made, checked, sorted, saved, and sent\n" + CSV,
    "export details": "Report,,,\nRows,6,,\n,,,\n" + CSV,
    "declared separator": "sep=;\n" + GERMAN,
    "row labels": CLEAN.to_csv(),
    "write.table": CLEAN.rename(index=str).to_csv(sep=" ", quoting=2, index_label=False),
    "full-width digits": CSV.replace("4.125", "４．１２５"),
    "typography": CSV.replace("-2", "−2").replace("Zürich,T", "Zu\u0308rich ,T", 1),
    **{
        f"missing {word}": CLEAN.to_csv(index=False, na_rep=word)
        for word in ("NA", "n/a", "None", ".", "#N/A", "-", "#DIV/0!")
    },
}


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def assert_reads_as_clean(data):
    found, expected = (build_design("y ~ .", d) for d in (data, CLEAN))
    assert found.encoder.names == expected.encoder.names
    assert found.summary.fingerprint == expected.summary.fingerprint
    assert found.summary.n_dropped == 1
    return found


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("chunk_rows", [None, 2])
def test_spellings_of_a_text_file(spelling, chunk_rows, write):
    assert_reads_as_clean(Source(write(SPELLINGS[spelling]), chunk_rows=chunk_rows))


def test_other_formats(tmp_path):
    CLEAN.set_axis(list("abcdef")).to_parquet(tmp_path / "a.parquet")
    CLEAN.to_stata(tmp_path / "a.dta", write_index=False, version=118)
    CLEAN.to_excel(tmp_path / "a.xlsx", index=False, startrow=2, startcol=1)
    for path in tmp_path.iterdir():
        assert_reads_as_clean(path)
        damaged = path.with_stem("cut")
        damaged.write_bytes(path.read_bytes()[:300])
        with pytest.raises(BayesregError, match="Cannot read"):
            build_design("y ~ .", damaged)
        damaged.unlink()


def test_sheets(tmp_path):
    path = tmp_path / "book.xlsx"
    typed = CLEAN.astype({"größe": object})
    typed.loc[0, "größe"] = "1,5"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Notes": ["Collected in May"]}).to_excel(
            book, sheet_name="About", index=False
        )
        typed.to_excel(book, sheet_name="Towns", index=False)
        CLEAN[:3].to_excel(book, sheet_name="Few", index=False)
    assert "sheet 'Towns'" in assert_reads_as_clean(path).summary.notes[-1]
    assert [len(Source(path, sheet=sheet).read()) for sheet in ("Few", 3, "2")] == [3, 3, 6]
    with pytest.raises(BayesregError, match="Did you mean 'Towns'"):
        Source(path, sheet="town").read()


def test_standard_input_can_be_read_twice(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(GERMAN.encode())))
    assert_reads_as_clean("-")
    assert_reads_as_clean(Source("-", chunk_rows=4))


def test_row_labels_are_left_out_with_a_note(write):
    assert "row labels" in assert_reads_as_clean(write(CLEAN.to_csv())).summary.notes[-1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV.replace("4.5", "12..5"), "'größe' holds '12..5' in data row 4"),
        (GERMAN.replace("4,5", "<0,1"), "'größe' holds '<0,1' in data row 4"),
        ("y;x\n1.234;1\n2.500;2\n", "'1.234' in data row 1.*decimal or thousands"),
        ('y,x\n"1,234",1\n987,2\n', "'1,234' in data row 1.*decimal or thousands"),
        ("y,x\n1,2,5\n2,3,5\n3,1,5\n", "line 2 has 3 cells, but the header has 2"),
        (CSV[:-20], "line 7 has 2 cells"),
        ('y,f\n1,a\n2,"b\n3,a\n4,b\n', "line 3 has a quotation mark"),
        ("y,x,x\n1,2,3\n2,3,5\n", "2 columns named 'x'"),
        ("y,,x\n1,2,3\n2,3,5\n", "Column 2 has values but no name"),
        ("1,2\n3,4\n", "needs a row of names"),
        ("y,x\nkg,\n1,2\n2,3\n3,5\n", "units.*first_row"),
        (CSV.replace("-2.25", "(2.25)"), "negative, write -2.25"),
        (CSV.replace("-2.25", "2.25-"), "negative, write -2.25"),
        ("y,x\n", "no rows"),
        ("", "empty"),
        (bytes(200), "Cannot read"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(content, message, write):
    with pytest.raises(BayesregError, match=message):
        build_design("y ~ .", write(content))


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("y;x\n1.234;1\n2.500;2\n", {"decimal": "."}, [1.234, 2.5]),
        ("y;x\n1.234;1\n2.500;2\n", {"thousands": "."}, [1234, 2500]),
        ("y;x\n1,234;1\n2,500;2\n", {"decimal": ","}, [1.234, 2.5]),
        ("y\n1,5\n2\n", {}, [1.5, 2]),
        ("y:x\n1:1\n2:2\n", {"sep": ":"}, [1, 2]),
        ("a,b\n7,8\ny,x\n1,2\n", {"header_row": 3}, [1]),
        ("y,x\n-999.0,1\n2,2\nNA,3\n", {"missing": ["-999"]}, [np.nan, 2, np.nan]),
        ("y,x\nNA,1\nEU,2\n", {"missing": [""]}, ["NA", "EU"]),
        ("y,x\nМосква,1\n".encode("cp1251"), {"encoding": "cp1251"}, ["Москва"]),
        ('y,x\n"two\nlines",1\n5" disk,2\n', {}, ["two\nlines", '5" disk']),
    ],
)
def test_options_settle_a_reading(content, options, expected, write):
    np.testing.assert_equal(Source(write(content), **options).read().y.tolist(), expected)


@pytest.mark.parametrize(
    "options",
    [{"sep": ";;"}, {"decimal": "x"}, {"encoding": "rot13"}, {"chunk_rows": 0}, {"missing": [[]]}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(BayesregError, match=next(iter(options))):
        Source("data.csv", **options)


def test_a_missing_file_suggests_its_neighbour(write):
    with pytest.raises(BayesregError, match=r"no such file\. Did you mean 'data\.csv'"):
        build_design("y ~ .", write(CSV).with_name("date.csv"))


@pytest.mark.filterwarnings("ignore:Left out 1 empty row")
def test_new_rows_in_a_file_keep_their_places_and_their_codes(write):
    design = build_design("y ~ f", write("y,f\n1,01\n2,a\n3,b\n4,a\n"))
    with pytest.warns(BayesregWarning, match="data row 2"):
        rows = design.encode(write("f\n01\n\n01\n\n", "new.csv"))
    assert rows.complete.tolist() == [True, False, True]


_BITS = [*'yx,;\t \n\n"12.-e', "NA", "é", "\0", "\r", "true", "1,5", "sep=", "\ufeff"]


@settings(max_examples=200)
@given(
    st.sampled_from([b"", b"y,x\n", b"y;x\n1;2\n"]),
    st.lists(st.sampled_from(_BITS), max_size=20).map(lambda bits: "".join(bits).encode())
    | st.binary(max_size=20),
)
def test_any_file_gives_a_design_or_a_clear_error(write, start, rest):
    with contextlib.suppress(BayesregError), warnings.catch_warnings(action="ignore"):
        assert np.isfinite(build_design("y ~ .", write(start + rest)).rows.x).all()


def test_reading_a_csv_file_imports_no_other_frame_library(write):
    script = (
        "import sys; from bayesreg._data.design.building import build_design;"
        f"build_design('y ~ .', {str(write(CSV))!r});"
        "print(sorted({'polars', 'xarray', 'dask', 'scipy.stats'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
