"""Many rows are predicted and left out from a summary of the posterior, within its error."""

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg._core.facade import inner
from bayesreg._data.design.building import build_design
from bayesreg._models.laplace import reweighting
from bayesreg._models.laplace.general import GeneralFitter
from bayesreg._models.model import Model
from bayesreg._models.registry import structure_options
from bayesreg.plots._responses import _rounded

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
SHORTCUT = "fewer points"


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 1000
    x, z, g = rng.normal(size=n), rng.normal(size=n), np.arange(n) % 50
    return pd.DataFrame({"x": x, "z": z, "g": [f"g{j}" for j in g]}).assign(
        count=rng.poisson(rng.gamma(2, np.exp(1 + 0.4 * x) / 2)),
        event=1 * (rng.logistic(size=n) < x + rng.normal(size=50)[g]),
    )


@pytest.fixture(scope="module")
def counts(table):
    return br.fit("count ~ x + z", table, family="negative-binomial")


def test_many_counts_are_predicted_as_a_few_are(table, counts):
    many, few = counts.predict(table), counts.predict(table[5:25])
    assert SHORTCUT in many.accuracy.method
    assert SHORTCUT not in few.accuracy.method
    np.testing.assert_allclose(many.mean[5:25], few.mean, rtol=1e-3)
    np.testing.assert_allclose(many.sd[5:25], few.sd, rtol=1e-3)
    np.testing.assert_allclose(many.cdf(4)[5:25], few.cdf(4), atol=3e-4)


def test_risks_in_groups_are_within_their_stated_error(table):
    fit = br.fit("event ~ x + (1 | g)", table, family="binomial")
    many, few = fit.predict_mean(table), fit.predict_mean(table[5:25])
    assert SHORTCUT in many.accuracy.method
    gaps = (many.summary()[5:25] - few.summary()).abs().div(few.sd, axis=0)
    assert gaps["mean"].max() < 0.01
    assert np.sqrt((gaps[["lower", "upper"]] ** 2).mean()).max() < many.accuracy.error


def test_a_skewed_posterior_keeps_all_its_points(table):
    fit = br.fit("count ~ x", table[:6], family="poisson")
    many, few = fit.predict_mean(table), fit.predict_mean(table[:3])
    assert SHORTCUT not in many.accuracy.method
    np.testing.assert_allclose(many.cdf(3)[:3], few.cdf(3))


def test_leaving_out_many_rows_agrees_with_all_the_points(counts, monkeypatch):
    def left_out():
        return inner(counts).model.method.leave_one_out(np.ones((1, 3), bool), np.zeros(1))

    quick = left_out()
    monkeypatch.setattr(reweighting, "on_fewer_points", lambda posterior, _: posterior)
    monkeypatch.setattr(reweighting, "MANY_ROWS", np.inf)
    whole = left_out()
    assert not np.array_equal(quick.log_density, whole.log_density)
    assert abs(quick.log_density.sum() - whole.log_density.sum()) < quick.accuracy.error
    np.testing.assert_allclose(quick.log_density, whole.log_density, atol=2e-3)
    np.testing.assert_allclose(quick.leverage, whole.leverage, rtol=0.03)
    seen = counts.predict().logpdf(inner(counts).design.rows.y)
    np.testing.assert_allclose(quick.fitted_density, seen, atol=2e-3)


def test_the_expected_time_grows_with_the_width_of_a_group_term(table, counts):
    prior = inner(counts).prior

    def seconds(term):
        formula, structure = f"event ~ x + z + ({term} | g)", structure_options(prior, (), None)
        design = build_design(formula, table, family="binomial", structure=structure)
        return Model.of(design, prior).method.seconds(1)

    assert seconds("x + z") > 10 * seconds("1")


@pytest.mark.parametrize(("analyse", "models"), [(br.fit, "1 model"), (br.average, "2 models")])
def test_long_work_is_announced_and_hours_are_refused(analyse, models, table, monkeypatch, capsys):
    arguments = "event ~ x + (1 | g)", table[:100]
    monkeypatch.setattr(GeneralFitter, "seconds", lambda self, models: 40 + models / 100)
    analyse(*arguments, family="binomial")
    assert capsys.readouterr().err.count(f"Fitting {models} should take about 40 seconds.") == 1
    monkeypatch.setattr(GeneralFitter, "seconds", lambda self, models: 9000 + models)
    with pytest.raises(br.BayesregError, match=f"Fitting {models} would take about 2 hours. Use"):
        analyse(*arguments, family="binomial")


def test_an_average_of_hours_is_refused_at_once(table):
    rng, names = np.random.default_rng(0), [f"w{j}" for j in range(12)]
    wide = pd.concat([table] * 40).assign(**{name: rng.normal(size=40_000) for name in names})
    with pytest.raises(br.BayesregError, match=r"so costly.*set max_size"):
        br.average(f"event ~ {' + '.join(names)} + (x + z | g)", wide, family="binomial")


def test_quartiles_are_rounded_but_stay_apart():
    assert _rounded([-0.514006371687, 2, "a"]) == ["-0.514", "2", "a"]
    assert _rounded([2001.2512, 2001.3149]) == ["2001.25", "2001.31"]
