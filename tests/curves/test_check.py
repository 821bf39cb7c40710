"""The twins of s(x) and spread()."""

from dataclasses import replace
from pathlib import Path

import pytest

import bayesreg as br
from bayesreg._core.facade import inner
from bayesreg._validation.checks.leaders import check_leaders
from bayesreg._validation.claims.result import Workings

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")

SPRAYS = Path(__file__).parents[1] / "cases" / "sprays.csv"
SAMPLING = {"draws": 1000, "chains": 2, "seed": 0}


@pytest.fixture(scope="module")
def curves(table):
    return br.average("y ~ s(x) + t + spread(g)", table)


def test_a_smooth_with_spread_agrees_with_pymc(curves):
    found = br.check(curves, **SAMPLING)
    assert found.verdict == "agree"
    assert "PyMC also weighed 2 leading models" in " ".join(found.findings())
    assert found.detectable["model probability"] < 0.03


@pytest.mark.parametrize(
    ("column", "by", "statistic"),
    [("probability", 0.04, "model probability"), ("log_evidence", 0.2, "log evidence")],
)
def test_a_slip_in_the_second_model_disagrees(curves, column, by, statistic):
    wrong, (models, table) = replace(inner(curves)), inner(curves).leaders
    table = table.copy()
    table.loc[table.index[1], column] += by
    vars(wrong)["leaders"] = models, table
    found = check_leaders(br.Validation(Workings("", ())), wrong, SAMPLING)
    assert set(found.comparisons.query("outcome == 'fail'")["statistic"]) == {statistic}


@pytest.mark.parametrize(
    ("formula", "data"),
    [("time ~ dist + climb + spread(climb)", "hills"), ("count ~ spray + spread(spray)", SPRAYS)],
    ids=["hills", "sprays"],
)
def test_the_reference_cases_of_spread_agree_with_pymc(formula, data):
    found = br.check(br.fit(formula, br.dataset(data) if data == "hills" else data), **SAMPLING)
    assert found.verdict == "agree"
    passed = found.comparisons.query("outcome == 'pass'")
    assert passed["quantity"].str.startswith("spread(").any()
    assert "log evidence" in set(passed["statistic"])
