"""Tables as survey tools, OpenDocument and R write them."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg._data.design.building import build_design

CASES = Path(__file__).parents[1] / "cases"
SURVEY = (CASES / "survey_export.csv").read_text().splitlines()


@pytest.mark.parametrize("kind", ["csv", "streamed", "xlsx"])
@pytest.mark.parametrize(
    "under", [SURVEY[1:3], SURVEY[1:2], ["How satisfied are you?,Shop"]], ids=len
)
def test_questions_under_the_header_are_skipped(under, kind, tmp_path):
    path = tmp_path / "a"
    path.write_text("\n".join([SURVEY[0], *under, *SURVEY[3:]]))
    if kind == "xlsx":
        pd.read_csv(path).to_excel(path := tmp_path / "a.xlsx", index=False)
    design = build_design("Q1 ~ Q2", br.Source(path, chunk_rows=2 if kind == "streamed" else None))
    assert (design.summary.n, design.summary.factors) == (12, {"Q2": ("A", "B")})
    assert f"Skipped {len(under)} row" in " ".join(design.summary.notes)


@pytest.mark.parametrize(
    ("text", "options", "first"),
    [
        ("a,b\nDo you agree?,Which shop?\nyes,A\nno,B\n", {}, "yes"),
        ("a,b\nkg,cm\n1,2\n3,4\n", {}, 1),
        ("a,b\nAgreement,Shop\nyes,A\nno,B\n", {"first_row": 3}, "yes"),
        ("a,b\nWhy?,How?\nyes,A\nno,B\n", {"first_row": 2}, "Why?"),
        ("a,b\nWhy?,A\nyes,A\nno,B\n", {}, "Why?"),
        ("a,b,c\nx,none,missing\ny,1,2\nz,3,4\n", {}, "x"),
    ],
)
def test_where_the_data_start(text, options, first, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    assert br.Source(tmp_path / "a.csv", **options).read().a[0] == first


def test_merged_cells_in_an_opendocument_sheet(tmp_path):
    def cell(text, more=""):
        start = f'<table:table-cell office:value-type="string" {more}>'
        return f"{start}<text:p>{text}</text:p></table:table-cell>"

    def sheet(name, rows):
        body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
        gap = (
            '<table:table-row table:number-rows-repeated="2"><table:table-cell/></table:table-row>'
        )
        return f'<table:table table:name="{name}">{gap}{body}</table:table>'

    margin, spanned = (
        '<table:table-cell table:number-columns-repeated="2"/>',
        "table:number-rows-spanned",
    )
    rows = [margin + cell("g") + cell("y")]
    for j in range(20):
        first = "<table:covered-table-cell/>" if j % 5 else cell("abcd"[j // 5], f'{spanned}="5"')
        rows.append(margin + first + cell(j))
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    sheets = sheet("About", [cell("Plots", f'{spanned}="9"')]) + sheet("Plots", rows)
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>{sheets}"
            "</office:spreadsheet></office:body></office:document-content>",
        )
    assert br.Source(tmp_path / "a.ods").read().to_dict("list") == {
        "g": list(np.repeat(list("abcd"), 5)),
        "y": list(range(20)),
    }


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
@pytest.mark.parametrize("kind", ["csv", "xlsx", "double-spaced"])
def test_a_blank_line_in_a_single_column_is_a_gap(kind, tmp_path):
    table = pd.DataFrame({"y": np.random.default_rng(0).normal(size=30).cumsum().round(2)})
    if kind != "double-spaced":
        table.loc[[7, 15, 16], "y"] = np.nan
    path, end = tmp_path / f"a.{kind}", "\n\n" if kind == "double-spaced" else "\n"
    path.write_text(table.to_csv(index=False).replace('""', "").replace("\n", end) + "\n\n")
    if kind == "xlsx":
        table.to_excel(path, index=False)
    found, expected = (br.fit("y ~ lag(y, 1)", data) for data in (path, table))
    assert (found.n, found.n_dropped) == (expected.n, expected.n_dropped)
    assert found.log_evidence == pytest.approx(expected.log_evidence)


@pytest.mark.parametrize(("name", "sheet"), [("plots.rds", None), ("two_frames.RData", "plots")])
def test_r_files(name, sheet, tmp_path):
    # Written by R's saveRDS and save. The copy has no suffix, as standard input has none.
    (tmp_path / "a").write_bytes((CASES / name).read_bytes())
    source = br.Source(tmp_path / "a", sheet=sheet)
    table = source.read()
    assert table.isna().sum().tolist() == [1, 1, 1, 1, 1, 1, 0]
    assert table.dropna().astype(str).iloc[1].tolist() == [
        *("4.0", "4", "low", "Zürich", "True", "2021-03-29", "2021-03-29 00:00:00+02:00")
    ]
    design = build_design("y ~ n + f + ok", source)
    assert design.encoder.names == ("Intercept", "n", "f[T.high]", "ok")
    assert design.rows.y.tolist() == [1.5, 4, 7, 6]


def test_an_r_workspace_names_its_data_frames():
    with pytest.raises(br.BayesregError, match=r"plots and cars.*sheet='plots'"):
        br.Source(CASES / "two_frames.RData").read()
    cars = br.Source(CASES / "two_frames.RData", sheet="cars")
    assert build_design("mpg ~ .", cars).encoder.terms == ("cyl",)


def test_value_labels_and_scaled_columns_from_r():
    table = br.Source(CASES / "haven.rds").read()
    assert (table.h.tolist(), table.m.tolist()) == (["a", "b", "b"], [-1, 0, 1])
    assert table.t.dt.days.tolist() == [1, 2, 3]
