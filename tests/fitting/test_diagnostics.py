"""The one least-squares problem behind the tests of residuals, against dense algebra."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesreg as br
from bayesreg._core.facade import inner
from bayesreg._models.diagnostics.residuals import Estimate, Residuals, estimate_of
from benchmarks import cautions as simulated

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")


def test_the_problem_is_generalised_least_squares_under_the_declared_covariance():
    data = br.dataset("sleepstudy").head(60).sample(50, random_state=0)
    data = data.assign(w=1 + data.Days % 3, side=data.index % 4, shift=data.index % 7 > 3)
    formula = "Reaction ~ Days + (1 | Subject) + (1 | side) + ar1(Days, Subject)"
    design = inner(br.fit(formula, data, weights="w", controls="C(shift)", prior="g")).design
    estimate = Estimate([np.eye(1), 2 * np.eye(1), 0.3 * np.eye(1)], rho=-0.5)
    fit = Residuals(design, estimate, design.rows, {})

    days, sd, y = data.Days.to_numpy(), data.w.to_numpy() ** -0.5, data.Reaction.to_numpy()
    subject, side = (np.equal.outer(*[data[n].to_numpy()] * 2) for n in ("Subject", "side"))
    serial = (-0.5) ** abs(days[:, None] - days) * np.outer(sd, sd)
    white = np.linalg.inv(np.linalg.cholesky(subject * (4 + serial) + 0.09 * side))
    x = np.column_stack([np.ones(50), days, data["shift"], days**2])
    (beta, (rss,)), (_, (less,)) = (
        np.linalg.lstsq(white @ x[:, :k], white @ y)[:2] for k in (3, 4)
    )
    assert fit.span.df == 47
    assert fit.working @ fit.working == pytest.approx(rss)
    np.testing.assert_allclose(fit.linear, x[:, :2] @ beta[:2])
    ratio = (rss - less) / (less / 46)
    assert fit.needs(x[:, 3:]) == pytest.approx((stats.f.logsf(ratio, 1, 46), ratio))


def test_the_estimates_are_the_posterior_medians_or_the_maximum_likelihood():
    fit = br.fit("Reaction ~ Days + ar1(Days, Subject)", br.dataset("sleepstudy"))
    found = estimate_of(inner(fit).model, inner(fit).posterior)
    assert found.rho == pytest.approx(fit.rho.quantile(0.5)[0], abs=fit.rho.sd[0] / 2)
    fit = inner(br.fit("low ~ lwt + age", br.dataset("birthwt"), family="binomial"))
    rows = fit.design.rows
    eta = estimate_of(fit.model, fit.posterior).linear(rows.x)
    np.testing.assert_allclose((rows.y - stats.logistic.cdf(eta)) @ rows.x, 0, atol=1e-3)


def test_right_models_seldom_draw_a_caution():
    rng = np.random.default_rng(0)
    found = [simulated.raised(rng, model, (12, 6)) for model in list(simulated.MODELS) * 5]
    assert sum(map(bool, found)) <= stats.binom.ppf(0.99, len(found), 0.05)


@pytest.mark.parametrize(("groups", "items"), [(1200, 5), (400, 400)])
def test_large_and_crossed_designs_are_tested_on_some_rows(groups, items):
    rng, n = np.random.default_rng(0), 6000 if items == 5 else 1200
    g, item = np.arange(n) % groups, rng.integers(items, size=n)
    x, e, u, v = rng.normal(size=(4, n))
    data = pd.DataFrame({"g": g, "item": item, "x": x, "y": x + x**2 + u[g] + v[item] + e})
    fit = br.fit("y ~ x + (1 | g)", data, controls="C(item)", prior="g")
    (found,) = (each for each in fit.cautions() if each.code == "curved-residuals")
    assert "Seen in" in found


@pytest.mark.parametrize(("terms", "family"), [("", "poisson"), (" + (1 | g)", "gaussian")])
def test_a_columns_origin_changes_no_caution(terms, family):
    data, responses = simulated.table(np.random.default_rng(0), 20, 10)
    data["y"] = responses["poisson"] + np.round(data.x**2)
    fits = (br.fit(f"y ~ I(x + {at}){terms}", data, family=family) for at in (0, 10**9))
    near, far = ([each.code for each in fit.cautions()] for fit in fits)
    assert "curved-residuals" in near
    assert near == far
