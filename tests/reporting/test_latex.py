"""Exported tables are compiled by pdflatex, and measured in the PDF."""

import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import bayesreg as br

pytestmark = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs TeX and Poppler"
)
EXACT = br.Accuracy("exact", "closed form")
NAMES = [
    "Δx",
    "Ωλς²",
    "año č ą ß þ",
    "日本語",
    "доход",
    "x₁ ≤ ½ €",
    'a"b"--c',
    "[*]\\end{table}",
    "😀",
]


def typeset(tables, folder, size="10pt"):
    """Return the text of the PDF, having checked that nothing leaves the text block."""
    body = "".join(f"{table.to_latex()}\\clearpage\n" for table in tables)
    start = rf"\documentclass[{size}]{{article}}\usepackage{{booktabs}}\begin{{document}}"
    (folder / "tables.tex").write_text(f"{start}\n{body}\\end{{document}}\n", encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "tables.tex"]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stdout[-1500:]
    log = (folder / "tables.log").read_text(errors="replace")
    assert re.findall(r"(?:Overfull|Float too large|Missing character).*", log) == []
    boxes = subprocess.check_output(["pdftotext", "-bbox", "tables.pdf", "-"], cwd=folder).decode()
    left, right = (
        list(map(float, re.findall(rf'x{end}="(.*?)"', boxes))) for end in ("Min", "Max")
    )
    assert max(right) - min(left) <= {"10pt": 345, "12pt": 390}[size]
    return subprocess.check_output(["pdftotext", "tables.pdf", "-"], cwd=folder).decode()


@pytest.fixture(scope="module")
def tables(attitude, data_dir):
    data = attitude.rename(columns={"learning": "Δ learning"})
    formulas = ["rating ~ complaints", "rating ~ .", "rating ~ complaints * raises + `Δ learning`"]
    fit, average = br.fit("rating ~ .", data), br.average("rating ~ .", data)
    methods = ["logistic", "logistic-average", "lda"]
    pima = data_dir / "pima_train.csv"
    classifiers = [br.classify("type ~ glu + bmi", pima, method=method) for method in methods]
    results = [
        *(fit, average, br.sensitivity(average), *classifiers, classifiers[0].decide()),
        *(br.least_squares("rating ~ .", data), br.ridge_path("rating ~ .", data)),
        *(br.assess(fit, bootstrap=5), br.compare(formulas, data, bootstrap=5)),
        *(br.holdout(formulas, data), br.complexity_curve(formulas, data)),
        br.best_subsets("rating ~ .", data, folds=3),
        br.compare_decisions(dict(zip(methods, (c.decide() for c in classifiers), strict=True))),
    ]
    return [table for result in results for table in result.tables().values()]


@pytest.mark.parametrize("size", ["10pt", "12pt"])
def test_the_tables_of_results_compile_and_fit(tables, tmp_path, size):
    text = typeset(tables, tmp_path, size)
    assert len(set(re.findall(r"Table (\d+):", text))) == len(tables)


@pytest.mark.parametrize("size", ["10pt", "12pt"])
def test_a_wide_or_long_table_fits_and_loses_no_number(tmp_path, size):
    wide = pd.DataFrame(np.arange(10_000, 10_600).reshape(20, 30)).add_prefix("A_LONG_NAME_MMM_")
    wide.index = [" + ".join(["I(WWW ** 2)"] * row) + "m" * 6 * row for row in range(20)]
    long = pd.DataFrame({"n": np.arange(20_000, 22_000), "x": np.geomspace(1e-200, 1e200, 2000)})
    tall = pd.DataFrame({"formula": ["x + " * 900], "n": 30_000, "note": "W" * 300})
    frames = wide, -long, tall, pd.DataFrame({"empty": []})
    text = typeset([br.Table("T " * 90, f, EXACT, "note " * 700) for f in frames], tmp_path, size)
    found = set(re.findall(r"\d\d,\d\d\d", text))
    assert {f"{n:,}" for n in [*wide.to_numpy().ravel(), *long["n"], 30_000]} <= found


def test_any_name_compiles(tmp_path):
    everything = [chr(code) for code in [*range(32, 0x500), *range(0x1D00, 0x2300), 0xFB01]]
    names = NAMES + ["".join(everything[j : j + 30]) for j in range(0, len(everything), 30)]
    frame = pd.DataFrame(1.5, pd.Index(names, name="name"), NAMES[:4])
    text = typeset([br.Table(" ".join(NAMES), frame, EXACT, " ".join(NAMES))], tmp_path)
    assert all(part in text for part in ("∆x", "[U+65E5]", "end{table}", "ß"))


def test_a_document_that_has_a_script_keeps_it():
    table = br.Table("T", pd.DataFrame({"x": [1]}, ["до"]), EXACT)
    assert "\nдо & $1$" in table.to_latex()
