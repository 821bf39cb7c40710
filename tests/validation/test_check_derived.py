"""A slip in group effects, in predictions or in ratios gets "disagree"."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import bayesreg as br
from bayesreg._core.facade import inner
from bayesreg._data.design.dependence import Serial
from bayesreg._validation.checks import draws as check_draws
from bayesreg._validation.checks.derived import compare_derived
from bayesreg._validation.checks.draws import Comparer, Weighted
from bayesreg._validation.claims.result import Workings
from bayesreg._validation.twins import twin_for

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")


@pytest.fixture(scope="module")
def panel():
    """Eight series of seven times, one of which is missing, as the other checks' twin has them."""
    rng = np.random.default_rng(6)
    g, t = np.divmod(np.arange(56), 7)
    a, noise = rng.normal(size=56), lfilter([1], [1, -0.7], rng.normal(size=(8, 7))).ravel()
    y = a + 2 * rng.normal(size=8)[g] + noise
    table = pd.DataFrame({"y": y, "a": a, "g": [f"g{j}" for j in g], "t": t})
    return table.assign(count=rng.poisson(np.exp(1 + a / 2))).drop(3)


@pytest.fixture(scope="module")
def series(panel):
    fit = br.fit("y ~ a + (1 | g) + ar1(t, g)", panel, prior="g")
    return inner(fit), br.check(fit, draws=2000, chains=2)


def failures(analysis, checked):
    """Return what fails among the derived numbers, on the draws of an earlier check."""
    twin = twin_for(analysis.model)
    comparer = Comparer(analysis, Weighted.of_trace(checked.trace, twin), 0.0)
    list(compare_derived(comparer, twin, np.random.default_rng(0)))
    found = br.Validation(Workings("", tuple(comparer.rows)))
    assert found.verdict == "disagree"
    return found.comparisons.query("outcome == 'fail'")["quantity"]


def test_effects_new_groups_and_forecasts_agree(series):
    assert series[1].verdict == "agree"
    passed = series[1].comparisons.query("outcome == 'pass'")["quantity"]
    for part in "icc(g)", "rho", "effects(g)[g7]", "in a new g", "6 after", "before", "gap":
        assert passed.str.contains(part, regex=False).any()


def test_effects_given_to_the_wrong_groups_disagree(series, monkeypatch):
    kind = type(series[0].model)
    right, swapped = kind.effects_of, np.r_[1, 0, 2:8]
    monkeypatch.setattr(kind, "effects_of", lambda *given: right(*given, swapped))
    assert set(failures(*series)) == {"effects(g)[g0]", "effects(g)[g1]"}


def an_old_group(term, codes, values):
    return (codes if isinstance(term, Serial) else codes.clip(0)), values


def a_step_late(term, codes, values):
    return codes, values + (values > 6) if isinstance(term, Serial) else values


@pytest.mark.parametrize(("slip", "where"), [(an_old_group, "new g"), (a_step_late, "after its")])
def test_a_slip_in_new_groups_or_in_forecasts_disagrees(series, monkeypatch, slip, where):
    kind = type(series[0].model)
    right = kind.predict

    def wrong(self, posterior, rows, noise):
        placed = self.design.encoder.dependence.split(rows.places)
        places = np.column_stack([part for each in placed for part in slip(*each)])
        return right(self, posterior, replace(rows, places=places), noise)

    monkeypatch.setattr(kind, "predict", wrong)
    assert failures(*series).str.contains(where).all()


def test_a_slip_in_a_ratio_disagrees(panel, monkeypatch):
    fit = br.fit("count ~ a", panel, family="poisson", prior="g")
    checked, right = br.check(fit, draws=2000, chains=2), check_draws.ratios
    assert checked.verdict == "agree"
    monkeypatch.setattr(check_draws, "ratios", lambda analysis: 1.03 * right(analysis))
    assert set(failures(inner(fit), checked)) == {"the ratio for a"}
