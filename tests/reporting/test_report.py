import html
import importlib
import re

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesreg as br
from bayesreg._reporting import companions


def text_of(report):
    page = report.path.read_text(encoding="utf-8").partition("<body>")[2]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())


class Plain(br.Result):
    """A kind of result that the report has never heard of."""

    title = "Plain <result>"

    def findings(self):
        return ["It is <b>so</b>."]

    def cautions(self):
        return ["Take care."]

    def tables(self):
        return {"t": br.Table("Values", pd.DataFrame({"v": [1.5]}), br.Accuracy("exact", "given"))}

    def to_dict(self):
        return {}


@pytest.fixture(scope="module")
def written(tmp_path_factory, data_dir, attitude):
    folder = tmp_path_factory.mktemp("report")
    average = br.average("rating ~ complaints + learning + advance", data_dir / "attitude.csv")
    options = {"new": attitude.head(3), "export": folder / "export", "command": "bayesreg report"}
    return br.report(average, folder / "report.html", draws=1000, **options)


@pytest.fixture(scope="module")
def wrong():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=[3, 1, 4, 2])
    return br.validate(model, posterior={"rate": stats.gamma(14, scale=0.2)}, draws=1000)


def test_the_findings_come_first_then_the_verdicts_and_the_record_last(written):
    text = text_of(written)
    average, sensitivity, check = written.results.values()
    assert written.verdict == check.verdict == "agree"
    assert isinstance(sensitivity, br.Sensitivity)
    order = ["When complaints goes from", "of the variance of rating", "the models by BIC"]
    order += ["Figure 1.", "Is the arithmetic right?", check.findings()[0], "Does the model fit?"]
    order += ["model averaging (Hoeting et al., 1999) over 8 ", "4 chains of 1,000 draws"]
    order += ["Hoeting, J. A.", "audit the computation", "Every comparison", "Ranks by chain"]
    order += [average.to_dict()["data"]["fingerprint"]]
    places = [text.index(piece) for piece in [*order, "Command bayesreg report"]]
    assert places == sorted(places)
    assert "not drawn" not in text
    assert written.to_dict()["verdict"] == "agree"


def test_every_figure_and_table_says_how_it_was_obtained(written):
    blocks = re.findall(r"(?s)<figure.*?</figure>", written.path.read_text(encoding="utf-8"))
    assert len(blocks) > 20
    for block in blocks:
        assert re.search('<b class="(exact|approximate|sampled)">', block)
        assert "<figcaption>" in block


def test_the_file_is_small_and_names_no_folder(written, data_dir):
    page = written.path.read_text(encoding="utf-8")
    assert len(page.encode()) < 500_000
    assert str(data_dir) not in page
    assert str(written.path.parent) not in page


def test_the_recorded_call_reproduces_the_result(written, attitude):
    call = re.search(r"Call (br\.average.*?level=0.95\))", text_of(written))[1]
    again = eval(call, {"br": br, "data": attitude})
    pd.testing.assert_frame_equal(again.inclusion, next(iter(written.results.values())).inclusion)


def test_everything_is_exported_under_its_number(written, attitude):
    folder, text = written.path.parent / "export", text_of(written)
    for kind, suffixes in ("Table", ["csv", "md", "tex", "json"]), ("Figure", ["svg", "png"]):
        numbers = [int(n) for n in re.findall(rf"{kind} (\d+)\.", text)]
        for suffix in suffixes:
            files = sorted(folder.glob(f"*.{suffix}"))
            assert [int(file.name.split("-")[1]) for file in files] == numbers
    average = next(iter(written.results.values()))
    table = pd.read_csv(next(folder.glob("*predictions*.csv")))
    for prefix, weighting in ("", "exact"), ("bic_", "bic"):
        expected = average.predict(attitude.head(3), weighting=weighting).interval()[1]
        np.testing.assert_allclose(table[f"{prefix}upper"], expected)


def test_a_disagreement_is_reported_and_drawn(wrong, tmp_path):
    report = br.report({"Plain": Plain(), "Wrong": wrong}, tmp_path / "r.html")
    assert report.verdict == "disagree"
    assert all(finding in text_of(report) for finding in wrong.findings())
    assert br.plots.claims(wrong).axes[0].lines[0].get_label() == "Formula that disagrees"


def test_a_finished_check_is_used_as_it_is(wrong, tmp_path):
    report = br.report(Plain(), tmp_path / "r.html", check=wrong)
    assert report.verdict == "disagree"
    assert list(report.results.values())[1] is wrong


def test_doubtful_arithmetic_comes_before_the_findings(wrong, attitude, tmp_path):
    report = br.report(br.fit("rating ~ learning", attitude), tmp_path / "r.html", check=wrong)
    text = text_of(report)
    assert text.index("disagree") < text.index("Does the model fit?") < text.index("When learning")
    assert any(finding.startswith("When learning") for finding in report.findings())
    (aspects,) = report.to_dict()["model_fit"].values()
    assert aspects["calibration"] == "passed"


def test_any_result_gets_a_report(tmp_path):
    report = br.report(Plain(), tmp_path / "r.html", introduction="One\nline.\n\n<i>Two</i>.")
    assert report.verdict is None
    for piece in "Plain <result>", "It is <b>so</b>.", "Take care.", "1.50", "One line. <i>Two</i>":
        assert piece in text_of(report)


def test_a_failed_check_is_explained_before_the_findings(wrong, tmp_path):
    findings = br.report(Plain(), tmp_path / "r.html", check=wrong).findings()
    assert findings[:-1] == ["Verdict: disagree.", *wrong.findings(), *Plain().findings()]


def test_calibrations_assessments_and_classifiers(attitude, data_dir, tmp_path):
    proper = br.fit("rating ~ learning", attitude, prior="nig(a=3, b=100, scale=1)")
    pima = pd.read_csv(data_dir / "pima_train.csv")
    results = {
        "Calibration": br.calibrate(proper, simulations=200),
        "Assessment": br.assess(br.average("rating ~ learning + raises", attitude), bootstrap=0),
        "Classifier": br.classify("type ~ glu", pima, method="lda"),
    }
    report = br.report(results, tmp_path / "r.html", new=pima.head(2))
    assert report.verdict == "agree"
    assert "Assessment: PSIS estimate" in report.results
    assert "Where the true values fall" in text_of(report)
    assert results["Classifier"].decide(pima.head(2)).tables()["decisions"].title in text_of(report)


def test_a_check_that_cannot_run_is_inconclusive_and_says_why(attitude, tmp_path):
    br.save(br.fit("rating ~ learning", attitude), tmp_path / "fit.npz", rows=False)
    report = br.report(br.load(tmp_path / "fit.npz"), tmp_path / "r.html")
    assert report.verdict == "inconclusive"
    assert re.search("could not run.*saved without", text_of(report))


def test_a_sampler_that_gives_up_does_not_lose_the_report(attitude, tmp_path, monkeypatch):
    def give_up(*_, **__):
        raise RuntimeError("no starting point")

    monkeypatch.setattr(importlib.import_module("bayesreg._validation.check"), "check", give_up)
    report = br.report(br.fit("rating ~ 1", attitude), tmp_path / "r.html")
    assert report.verdict == "inconclusive"
    assert "no starting point" in text_of(report)


def test_the_seed_reaches_the_figures(attitude, tmp_path):
    fit = br.fit("rating ~ learning", attitude)
    pages = [
        br.report(fit, tmp_path / "r.html", check=False, seed=seed).path.read_text(encoding="utf-8")
        for seed in (1, 2)
    ]
    first, other = (re.findall("base64,[^>]*", page) for page in pages)
    assert first != other
    assert "No check against PyMC was run." in pages[0]


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
@pytest.mark.parametrize(
    ("function", "formula", "rows", "options"),
    [
        (br.fit, "rating ~ learning", 3, {"prior": "flat"}),
        (br.fit, "rating ~ 0 + learning", 30, {"prior": "normal(sigma=7, sd=1)"}),
        (br.fit, "log(rating) ~ learning", 30, {"weights": "raises", "frequencies": "advance"}),
        (br.fit, "rating ~ learning", 30, {"offset": "raises"}),
        (br.average, "rating ~ 1", 30, {}),
        (br.average, "rating ~ critical + advance", 30, {"prior": "empirical-bayes"}),
        (br.average, ["rating ~ raises", "rating ~ poly(learning, 2)"], 30, {}),
        (br.average, "rating ~ .", 6, {"always": "raises"}),
    ],
)
def test_unusual_models(function, formula, rows, options, attitude, tmp_path):
    result = function(formula, attitude.head(rows), **options)
    text = text_of(br.report(result, tmp_path / "r.html", check=False))
    assert "Posterior densities" in text
    assert not re.search(r"\b(nan|None)\b", text)


def test_bad_requests_are_refused_before_any_work(attitude, tmp_path, monkeypatch):
    data, new, out = tmp_path / "data.csv", tmp_path / "new.csv", tmp_path / "r.html"
    attitude.to_csv(data, index=False)
    attitude[["advance"]].to_csv(new, index=False)
    before, fit = data.read_bytes(), br.fit("rating ~ learning", data)
    monkeypatch.setattr(companions, "_varied", lambda *_: pytest.fail("The work began."))
    for path, options, message in [
        (data, {}, "is an input"),
        (new, {"new": br.Source(new)}, "is an input"),
        (new, {"inputs": [new]}, "is an input"),
        (tmp_path, {}, "is a folder"),
        (tmp_path / "no" / "r.html", {}, "no folder"),
        (None, {}, "must be a path"),
        (out, {"export": data}, "is a file"),
        (out, {"export": out}, "is a file"),
        (out, {"export": tmp_path / "no" / "folder"}, "no folder"),
        (out, {"draws": 0}, "draws"),
        (out, {"check": "yes"}, "check must be"),
        (out, {"new": new}, "learning"),
    ]:
        with pytest.raises(br.BayesregError, match=message):
            br.report(fit, path, **options)
    for results in {}, [fit], {"a": attitude}:
        with pytest.raises(br.BayesregError, match="takes a result"):
            br.report(results, out)
    assert data.read_bytes() == before
    assert sorted(tmp_path.iterdir()) == [data, new]
