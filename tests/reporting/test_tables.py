import csv
import html
import io
import json
import re
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesreg as br
from bayesreg._display import formats, terminal
from bayesreg._display.formats import number
from bayesreg._display.results import as_text
from bayesreg._display.styles import Style
from bayesreg._display.wording import printable

EXACT = br.Accuracy("exact", "closed form")
NAMES = ["<b>x</b>", "$a_b$", "=1+1", "[red]", "a|b", "bell\a\x1b[31m\nend", "-2+3", "日本語"]


@pytest.fixture
def awkward():
    values = np.linspace(-1, 1, len(NAMES))
    frame = pd.DataFrame({"@value": values, "note": NAMES}, pd.Index(NAMES, name="name"))
    return br.Table("<i>Title</i> 100%", frame, EXACT, "A & B")


def cells(declared=None, **columns):
    return {
        column.name: column.cells for column in Style(declared or {}).columns(pd.DataFrame(columns))
    }


def read(cell):
    return float(cell.replace(",", ""))


@given(st.lists(st.floats(-1e300, 1e300, allow_subnormal=False), min_size=1, max_size=6))
def test_every_number_keeps_three_digits(values):
    shown = [read(cell) for cell in cells(value=values)["value"]]
    assert shown == pytest.approx(values, rel=0.0051, abs=0)


@given(st.floats(-1e6, 1e6), st.floats(1e-6, 1e20))
def test_an_estimate_is_shown_to_a_hundredth_of_its_sd(mean, sd):
    assert abs(read(cells(formats.SUMMARY, mean=[mean], sd=[sd])["mean"][0]) - mean) <= sd / 100


def test_digits_suit_the_column():
    assert cells(log_evidence=[-123456.78, -123457.91])["log_evidence"] == [
        "-123,456.8",
        "-123,457.9",
    ]
    assert cells(formats.probabilities("posterior"), posterior=[1.0, 0.99999, 0.25, 1e-9, 0.0])[
        "posterior"
    ] == [*("1.000", ">0.999", "0.250", "<0.001", "0.000")]
    assert cells(
        formats.fixed(0, "ess_bulk") | formats.fixed(3, "r_hat"), ess_bulk=[6883.82], r_hat=[1.0004]
    ) == {"ess_bulk": ["6,884"], "r_hat": ["1.000"]}
    assert [number(v) for v in (1.23456e-9, -np.inf, 12345.6)] == ["1.235e-09", "-∞", "12,346"]


def test_a_value_that_does_not_exist_is_never_a_number():
    table = br.Table("T", pd.DataFrame({"mean": [1.0, np.nan], "sd": [np.nan] * 2}), EXACT)
    for text in repr(table), table._repr_html_(), table.to_markdown(), table.to_latex():
        assert "nan" not in text.lower()
        assert "not defined" in text
    assert table.to_csv() == "mean,sd\n1.0,\n,\n"
    assert json.loads(table.to_json())["rows"][1] == {"mean": None, "sd": None}


def test_a_narrow_terminal_loses_no_digit(monkeypatch):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(3, 9)) * 1e4).add_prefix("column")
    frame.index = pd.Index([" + ".join(["term"] * 12), "b", "c"], name="model")
    monkeypatch.setattr(terminal, "_width", lambda: 50)
    text = repr(br.Table("Wide", frame, EXACT))
    assert max(map(len, text.splitlines())) <= 50
    assert all(cell in text for column in Style().columns(frame)[1:] for cell in column.cells)


def test_names_stay_text_in_the_terminal(awkward):
    text = repr(awkward)
    assert all(printable(name) in text for name in NAMES)
    assert not set(text) & {"\a", "\x1b"}


def test_names_stay_text_in_a_notebook(awkward):
    page = awkward._repr_html_()
    assert "tex2jax_ignore" in page
    assert "<i>" not in page
    shown = [html.unescape(cell) for cell in re.findall("<tr><td>([^<]*)</td>", page)]
    assert shown == [printable(name) for name in NAMES]


def test_csv_runs_no_formula_and_keeps_every_digit(awkward):
    head, *rows = csv.reader(io.StringIO(awkward.to_csv()))
    assert head == ["name", "'@value", "note"]
    assert [row[0] for row in rows] == [row[2] for row in rows]
    assert {"'=1+1", "'-2+3", "<b>x</b>"} <= {row[0] for row in rows}
    assert [float(row[1]) for row in rows] == awkward.frame["@value"].tolist()


def test_markdown_escapes_markup(awkward):
    lines = [line for line in awkward.to_markdown().splitlines() if line.startswith("|")][2:]
    for line, name in zip(lines, NAMES, strict=True):
        first = re.split(r"(?<!\\)\|", line)[1].strip()
        assert re.sub(r"\\(.)", r"\1", first) == printable(name)
        assert not set(re.sub(r"\\.", "", first)) & set("<$_[*|")


def test_latex_escapes_markup(awkward):
    text = awkward.to_latex()
    for expected in r"\$a\_b\$", r"\textless{}b\textgreater{}", "\n{[}red{]}", r"100\%", r"A \& B":
        assert expected in text
    small = br.Table("σ", pd.DataFrame({"x": [-1.5e-9, 1234.5]}), EXACT).to_latex()
    assert all(part in small for part in (r"$-1.50 \times 10^{-9}$", "$1{,}234.50$", r"$\sigma$"))


def test_json_holds_names_as_they_are(awkward):
    record = json.loads(awkward.to_json())
    assert [row["name"] for row in record["rows"]] == NAMES
    assert record["accuracy"]["kind"] == "exact"


def test_save_chooses_the_format_by_suffix(awkward, tmp_path):
    awkward.save(tmp_path / "t.TEX")
    assert (tmp_path / "t.TEX").read_text(encoding="utf-8") == awkward.to_latex()
    with pytest.raises(br.BayesregError, match=r"\.csv, \.md"):
        awkward.save(tmp_path / "t.xlsx")
    assert [path.name for path in tmp_path.iterdir()] == ["t.TEX"]


def test_a_long_table_says_that_it_is_cut_in_a_notebook_only():
    table = br.Table("Long", pd.DataFrame({"x": np.arange(1000)}), EXACT)
    assert "first 60 of 1,000 rows" in table._repr_html_()
    assert "999" in repr(table)


def test_cautions_can_be_left_out(warpbreaks):
    fit = br.fit("breaks ~ wool * tension", warpbreaks)
    (caution,) = fit.cautions()
    assert caution in repr(fit)
    assert caution not in as_text(fit, cautions=False)
    assert "Residual pattern" in fit._repr_html_()


def test_showing_a_result_loads_no_matplotlib(data_dir):
    code = (
        "import sys, bayesreg as br; fit = br.fit('rating ~ .', sys.argv[1]);"
        "repr(fit), fit._repr_html_(); sys.exit('matplotlib' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, data_dir / "attitude.csv"], check=True)


@pytest.mark.parametrize(
    "analyse", [br.fit, br.average, br.least_squares, partial(br.least_squares, ridge=0.1)]
)
def test_rounded_coefficients_reproduce_predictions_from_calendar_years(analyse):
    year = np.arange(40) % 3 + 2019
    data = {"year": year, "y": 1.234567 * (year - 2019) + np.random.default_rng(0).normal(size=40)}
    result = analyse("y ~ year", data)
    lines = result.tables()["coefficients"].to_markdown().splitlines()[4:6]
    intercept, slope = (float(line.split("|")[2].replace(",", "")) for line in lines)
    exact = result.coefficients
    assert intercept + slope * 2020 == pytest.approx(exact @ [1, 2020], abs=0.02)


def test_a_name_decides_no_rounding():
    values = [0.5, 1234.5678]
    assert len({tuple(shown) for shown in cells(a=values, z=values, ess=values).values()}) == 1
    shown = []
    for name in "one", "z", "posterior":
        study = br.simulate(lambda _, rng, n=name: {"m": {n: rng.uniform()}}, [1], repetitions=9)
        tables = study.tables().values()
        shown.append([re.findall(r"\d\.\d+", table.to_markdown()) for table in tables])
    assert shown[0] == shown[1] == shown[2] != [[]]


def test_a_long_table_stays_aligned():
    frame = pd.DataFrame({"name": "日本", "x": np.linspace(1, 9, 1200), "n": np.arange(1200)})
    lines = repr(br.Table("Long", frame, EXACT)).splitlines()[3:-1]
    assert [int(line.split()[-1].replace(",", "")) for line in lines] == list(range(1200))
    assert len({(len(line), line.index(".")) for line in lines}) == 1


@pytest.fixture(scope="module")
def breaks():
    return br.fit("breaks ~ wool + tension", br.dataset("warpbreaks")).tables()["coefficients"]


def test_a_table_for_a_paper(breaks):
    table = breaks.styled(
        columns=["upper", "mean"],
        column_labels={"mean": "Estimate, 50% & more", "coefficient": "Term"},
        row_labels={"wool[T.B]": "Wool $B$"},
        digits={"mean": 1},
        title="Breaks",
        caption="Per loom.",
    )
    upper, mean = breaks.frame.loc["wool[T.B]", ["upper", "mean"]]
    lines = table.to_markdown().splitlines()
    assert lines[0] == "**Breaks**"
    assert lines[2] == r"| Term | 95% upper | Estimate, 50% \& more |"
    # The upper end is still rounded by the sd, which is no longer shown.
    assert lines[5] == rf"| Wool \$B\$ | {upper:.2f} | {mean:.1f} |"
    assert lines[-1].startswith("Per loom. Accuracy: exact")
    assert rf"Wool \$B\$ & ${upper:.2f}$ & ${mean:.1f}$" in table.to_latex()
    assert f"Wool $B$,{upper},{mean:.1f}\n" in table.to_csv()
    row = {"coefficient": "wool[T.B]", "upper": upper, "mean": mean}
    assert json.loads(table.to_json())["rows"][1] == row
    assert "Estimate" not in repr(breaks)


def test_choices_add_up_and_digits_never_give_certainty():
    average = br.average("rating ~ complaints + raises", br.dataset("attitude"))
    table = average.tables()["inclusion"].styled(digits=1).styled(columns="posterior")
    assert "| complaints | \\>0.9 |" in table.to_markdown()
    assert "approximate" not in table.to_markdown()


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        ({"columns": ["Mean"]}, "Did you mean 'mean'"),
        ({"columns": []}, "one column of values or more"),
        ({"columns": ["sd", "sd"]}, "each once"),
        ({"column_labels": {"men": "x"}}, "no column 'men'"),
        ({"column_labels": ["a"]}, "must be a dict"),
        ({"row_labels": {"wool": "x"}}, "no row 'wool'"),
        ({"digits": -1}, "digits"),
        ({"digits": {"sd": 1.5}}, "digits"),
        ({"title": 3}, "must be text"),
    ],
)
def test_a_wrong_choice_is_refused(breaks, choice, cause):
    with pytest.raises(br.BayesregError, match=cause):
        breaks.styled(**choice)


def test_an_accuracy_note_names_only_what_is_not_exact():
    def note(**ways):
        table = br.Table("T", pd.DataFrame(1.0, [0], list(ways)), ways)
        text = html.unescape(re.sub("<[^>]*>", "", table._repr_html_()))
        last = repr(table).splitlines()[-1]
        assert text.endswith(last)
        return last

    rough, fine = (br.Accuracy("sampled", "<9> draws; in sds", error) for error in (0.2, 0.01))
    assert note(a=EXACT, b=EXACT) == "Accuracy: exact (closed form)."
    assert note(a=EXACT, b=br.Accuracy("exact", "quadrature")) == "Accuracy: exact."
    assert note(a=fine, b=rough) == "Accuracy: sampled (<9> draws, error 0.2 in sds)."
    assert note(a=br.Accuracy("sampled", "chains"), b=rough, c=rough) == (
        "Accuracy: sampled (a: chains; the rest: <9> draws, error 0.2 in sds)."
    )
    assert note(a=EXACT, b=fine, c=rough) == (
        "Accuracy: b and c are sampled (<9> draws, error 0.2 in sds); the rest is exact."
    )
