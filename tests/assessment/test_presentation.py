"""PSIS beside the exact values, the plots and the report."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesreg as br
from bayesreg._validation.export import psis

HOSTILE = "<b>$a_b$</b>"


@pytest.fixture(scope="module")
def outlying(simulate):
    frame = simulate(30)
    frame.loc[0, "a"] = 15
    return frame


@pytest.fixture(scope="module")
def sampled(outlying):
    return psis.psis_loo(br.fit("y ~ a + b", outlying))


def test_psis_from_pymc_is_close_except_where_it_says_so(sampled):
    rows = sampled.rows["y ~ a + b"]
    trusted = rows[rows["pareto_k"] <= 0.7]
    assert 0 not in trusted.index
    assert len(trusted) > 25
    assert_allclose(trusted["psis"], trusted["exact"], atol=0.05)
    assert rows["psis"][0] > rows["exact"][0] + 1
    assert sampled.table["draws_from"].tolist() == ["PyMC"]
    assert f"unreliable for {30 - len(trusted)} row" in sampled.cautions()[0]


def test_psis_for_an_average_on_a_sample_of_the_observations(simulate, monkeypatch):
    monkeypatch.setattr(psis, "MOST_ROWS", 25)
    frame = simulate(40)
    average = br.average(
        "y ~ a + b + c", frame.assign(w=frame["w"] ** 0.2), weights="w", frequencies="f"
    )
    found = psis.psis_loo(br.assess(average, folds=None, bootstrap=0))
    (rows,) = found.rows.values()
    assert len(rows) == 25
    assert_allclose(rows["psis"], rows["exact"], atol=0.05)
    assert "random 25" in found.findings()[-1]
    with pytest.raises(br.BayesregError, match="exact elpd_loo"):
        psis.psis_loo(br.least_squares("y ~ a", frame))


@pytest.fixture(scope="module")
def results(outlying, sampled):
    frame, formulas = outlying.rename(columns={"b": HOSTILE}), ["y ~ a", f"y ~ a + `{HOSTILE}`"]
    return {
        "comparison": br.compare(formulas, frame, folds=3, bootstrap=3),
        "classifier": br.assess(br.classify("site ~ a", frame, method="lda"), folds=2, bootstrap=0),
        "curve": br.complexity_curve(formulas, frame, folds=3),
        "subsets": br.best_subsets(formulas[1], frame, folds=3),
        "holdout": br.holdout(formulas, frame),
        "ridge": br.ridge_path(formulas[1], frame, folds=3),
        "psis": sampled,
    }


def test_plots_show_the_results_own_numbers(results):
    comparison, curve = results["comparison"], results["curve"]
    lines = {line.get_label(): line for line in br.plots.error_curve(curve).axes[0].lines}
    expected = curve.table[["effective_parameters", "cv_error"]]
    assert_allclose(lines["Cross-validated"].get_xydata(), expected)
    lines = {
        line.get_label(): line for line in br.plots.candidate_weights(comparison).axes[0].lines
    }
    assert_allclose(lines["BIC"].get_xdata(), comparison.weights["bic_weight"])
    ax = br.plots.influence(comparison.assessments["y ~ a"]).axes[0]
    assert [text.get_text() for text in ax.texts] == ["0"]
    with pytest.raises(br.BayesregError, match="result of compare"):
        br.plots.differences(curve)


def test_report_and_json(results, tmp_path):
    br.report(results, tmp_path / "report.html", check=False)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for heading in "Are the differences real?", "Confusion on the held-out folds", "Tuning curves":
        assert heading in page
    assert HOSTILE not in page
    assert "&lt;b&gt;$a_b$" in page
    for result in results.values():
        assert json.dumps(result.to_dict(), allow_nan=False)
    assert np.isfinite(results["holdout"].to_dict()["test_error"])


@pytest.mark.parametrize(
    "make",
    [
        lambda path: br.ridge_path("y ~ a", path, folds=None),
        lambda path: br.leave_one_out(br.least_squares("y ~ a", path)),
        lambda path: br.best_subsets("y ~ a", path),
        lambda path: br.holdout(["y ~ a"], path),
    ],
)
def test_a_report_never_replaces_the_data(make, outlying, tmp_path):
    outlying.to_csv(path := tmp_path / "data.csv", index=False)
    (link := tmp_path / "report.html").hardlink_to(path)
    with pytest.raises(br.BayesregError, match="input"):
        br.report(make(path), link, check=False)
