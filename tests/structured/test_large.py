"""What is done for speed, held to slow references."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayesreg as br
from bayesreg._core.facade import inner
from bayesreg._models.exact import general, integral, mixed
from bayesreg._models.integration import climbing

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")

CASES = Path(__file__).parents[1] / "cases"
STRATA = ["ID", *(":".join(["ID", *own]) for k in (1, 2) for own in combinations("ABD", k))]
REPEATED = " + ".join(f"(1 | {each})" for each in STRATA)


def gaps(found, exact):
    """Return the largest difference between two summaries, in posterior sds."""
    columns = ["mean", "sd", "lower", "upper"]
    return (found[columns] - exact[columns]).abs().div(exact["sd"], axis=0).max().max()


@pytest.mark.parametrize("dropped", [[], [3, 50, 51]])
def test_repeated_measures_have_no_crossed_effects_and_the_dense_covariance(dropped):
    data = pd.read_csv(CASES / "three_within.csv").drop(dropped)
    fit = br.fit(f"y ~ A + {REPEATED}", data, prior="anova")
    solver = inner(fit).posterior.first.integral.solver
    assert solver.n_crossed == 0
    theta = np.random.default_rng(0).normal(0, 2, (3, 7))
    cells = [data.groupby(each.split(":")).ngroup().to_numpy() for each in STRATA]
    for own, factor, log_det in zip(theta, *solver.whiten(theta), strict=True):
        v = np.eye(len(data))
        v += sum(np.exp(2 * t) * (c[:, None] == c) for t, c in zip(own, cells, strict=True))
        products = solver.columns.T @ np.linalg.solve(v, solver.columns)
        np.testing.assert_allclose(factor.T @ factor, products, rtol=1e-8, atol=1e-10)
        assert log_det == pytest.approx(np.linalg.slogdet(v)[1], abs=1e-8)


def test_a_nested_level_may_be_predicted_inside_another_group(monkeypatch):
    rng, room = np.random.default_rng(0), np.arange(600) // 3
    data = pd.DataFrame({"room": room, "school": room // 2})
    data["y"] = rng.normal(size=200)[room] + rng.normal(size=100)[room // 2] + rng.normal(size=600)
    new = {"school": [0, 5, 999, 7], "room": [0, 0, 3, 999]}
    fit = br.fit("y ~ 1 + (1 | school) + (1 | room)", data)
    assert inner(fit).posterior.first.integral.solver.n_crossed == 0
    arrange = integral.Blocked._arrange
    monkeypatch.setattr(integral.Blocked, "_arrange", lambda self, nest: arrange(self, False))
    crossed = br.fit(fit.formula, data)
    assert inner(crossed).posterior.first.integral.solver.n_crossed == 100
    assert gaps(fit.predict(new).summary(), crossed.predict(new).summary()) < 1e-3
    assert gaps(*(each.group_effects("room").summary() for each in (fit, crossed))) < 1e-3


def test_a_large_average_is_as_near_to_its_grids_as_it_says(monkeypatch):
    data = pd.read_csv(CASES / "ten_predictors.csv")[:150]
    formula, options = "y ~ x0 + x1 + x2 + x3 + x4 + x5 + (x0 | g)", {"max_size": 2}
    quick = br.average(formula, data, **options)
    monkeypatch.setattr(general, "_MANY_TERMS", 7)
    slow = br.average(formula, data, **options)
    error = quick.accuracy["log_evidence"].error
    assert slow.accuracy["log_evidence"].error < 2e-4 < error < 5e-3
    logs = [each.top_models.set_index("terms")["log_evidence"] for each in (quick, slow)]
    assert (
        np.abs(logs[0].to_numpy() - [*map(logs[1].to_dict().get, logs[0].index)]).max() < 3 * error
    )
    assert gaps(quick.summary(), slow.summary()) < 0.02
    assert gaps(quick.groups.summary(), slow.groups.summary()) < 0.05
    assert gaps(quick.predict(data[:5]).summary(), slow.predict(data[:5]).summary()) < 0.02
    left_out = [br.leave_one_out(each).rows["elpd"] for each in (quick, slow)]
    np.testing.assert_allclose(*left_out, atol=0.01)


def test_leave_one_out_on_a_few_points_follows_an_outlier(panel, monkeypatch):
    data = panel.assign(y=panel["y"] + 9 * (panel.index == 4))
    fit = br.fit("y ~ x + (x | firm)", data)
    quick = br.leave_one_out(fit).rows["elpd"]
    monkeypatch.setattr(mixed, "matched", lambda _, shares, *__: (np.arange(len(shares)), shares))
    np.testing.assert_allclose(quick, br.leave_one_out(fit).rows["elpd"], atol=1e-3)


def test_the_unit_of_a_slope_changes_no_evidence_under_the_independent_prior(panel):
    one, other = (
        br.fit("y ~ x + (x | firm)", data, prior="independent")
        for data in (panel, panel.assign(x=1e-3 * panel["x"]))
    )
    assert abs(one.log_evidence - other.log_evidence) < one.accuracy["log_evidence"].error < 2e-3


def test_a_second_mode_is_found(monkeypatch):
    """Two groupings that differ in one row are rival accounts of the same spread."""
    rng, g = np.random.default_rng(0), np.arange(160) // 4
    h = np.where(np.arange(160) == 0, 1, g)
    level = rng.normal(0, 30, 40)
    level[1] = level[0]
    data = pd.DataFrame({"g": g, "h": h, "y": level[g] + rng.normal(size=160)})
    starts = []
    monkeypatch.setattr(
        integral, "separate", lambda f, p: starts.append(found := climbing.separate(f, p)) or found
    )
    fit = br.fit("y ~ 1 + (1 | g) + (1 | h)", data)
    assert len(starts[-1].points) == 2

    # The reference is a plain grid, with V in the span of the indicators.
    z, y = 1.0 * np.c_[g[:, None] == np.arange(40), h[:, None] == np.arange(40)], data["y"]
    basis = np.linalg.svd(z, full_matrices=False)[0][:, :41]
    a, b, both = basis.T @ z[:, :40], basis.T @ z[:, 40:], basis.T @ np.c_[np.ones(160), y]
    line, logs = np.arange(-10, 5.5, 0.125), []
    for t in line:
        v = np.eye(41) + np.exp(2 * t) * a @ a.T + np.exp(2 * line)[:, None, None] * (b @ b.T)
        gram = both.T @ np.linalg.solve(v, both)
        rss = np.linalg.det(gram) / gram[:, 0, 0] + y @ y - both[:, 1] @ both[:, 1]
        log = -(np.linalg.slogdet(v)[1] + np.log(gram[:, 0, 0]) + 159 * np.log(np.pi * rss)) / 2
        logs.append(log - np.log(np.pi**2 * np.cosh(t) * np.cosh(line)))
    exact = special.logsumexp(logs) + special.gammaln(79.5) + 2 * np.log(0.125)
    assert 0.2 < np.triu(special.softmax(logs)).sum() < 0.8
    assert fit.log_evidence == pytest.approx(exact, abs=2e-4)


def test_hours_of_work_are_refused_at_once():
    data = pd.read_csv(CASES / "subjects_items.csv")
    data = data.join(pd.DataFrame(np.random.default_rng(0).normal(size=(1280, 12))).add_prefix("x"))
    terms = " + ".join(f"x{j}" for j in range(12))
    with pytest.raises(br.BayesregError, match="Use fewer terms, or set max_size or always"):
        br.average(f"rt ~ {terms} + (A*B | subj) + (A*B | item)", data)


def test_the_time_of_the_maximal_model_is_foreseen(monkeypatch):
    """It takes about four seconds, in 36,000 evaluations."""

    def stop(description, total, seconds):
        raise InterruptedError(seconds)

    monkeypatch.setattr(general, "progress", stop)
    with pytest.raises(InterruptedError) as caught:
        br.fit("rt ~ A*B + (A*B | subj) + (A*B | item)", pd.read_csv(CASES / "subjects_items.csv"))
    assert 2 < caught.value.args[0] < 8
