"""What takes a solution: predictions, comparisons, ArviZ, the check, reports and the command."""

import json
from dataclasses import replace

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bayesreg as br
from bayesreg._cli.main import main
from bayesreg._core.facade import inner
from bayesreg._solving.workings import Workings
from bayesreg._validation.claims.probes import Probes
from bayesreg._validation.pymc.sampler import sampler_for
from bayesreg._validation.pymc.settings import quiet
from benchmarks.solving_cases import half, integral, normal

X = np.linspace(-1, 1, 14)
Y = 0.4 + 0.8 * X + 0.5 * np.random.default_rng(0).normal(size=14)
NEW = {"x": [0.0, 2.0, 3.0]}


def line(x=X, y=Y, intercept=pm.Normal, slope=pm.Normal):
    with pm.Model(coords={"row": range(100, 100 + len(x))}) as model:
        x = pm.Data("x", x, dims="row")
        mu = pm.Deterministic("mu", intercept("a") + slope("b") * x, dims="row")
        pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=y, dims="row")
    return model


def by_hand(x, y):
    def given(sigma):
        return normal(y, 1 + np.outer(x, x) + sigma**2 * np.eye(len(y)))

    return integral(given, [half()], [(0.1, 2.5)], 60)


@pytest.fixture(scope="module")
def solution():
    return br.solve(line(), new_data=NEW)


def test_a_predictive_density_is_a_ratio_of_evidences(solution):
    expected = [by_hand(np.r_[X, x], np.r_[Y, 1.5]) - by_hand(X, Y) for x in NEW["x"]]
    assert solution.predict().logpdf(1.5) == pytest.approx(expected, abs=1e-5)
    assert list(solution.predict({}).index[:1]) == ["y[100]"]
    drawn = solution.predict().sample(4000)
    assert np.corrcoef(drawn.T)[1, 2] > 0.3
    mean = solution.predict(variable="mu")
    assert mean.mean == pytest.approx(solution.predict().mean)
    with pytest.raises(br.BayesregError, match=r"no pm\.Data 'z'"):
        solution.predict({"z": [1.0]})


def test_counts_are_predicted():
    with pm.Model() as model:
        t = pm.Data("t", np.ones(3))
        pm.Poisson("y", pm.Gamma("rate", 2, 1) * t, observed=[3, 5, 4], shape=t.shape)
    found = br.solve(model).predict({"t": [2.0]})
    assert found.cdf(6) == pytest.approx(stats.nbinom.cdf(6, 14, 4 / 6), abs=0.02)


def test_a_solution_keeps_its_data_and_leaves_the_model_alone(solution):
    model = line()
    names, own = list(model.named_vars), br.solve(model, new_data=NEW)
    own.tables()
    assert list(model.named_vars) == names
    assert np.array_equal(model["x"].get_value(), X)
    later = br.solve(model)
    pm.set_data({"x": 5 * X}, model=model)
    assert later.summary().equals(solution.summary())
    assert np.array_equal(br.to_datatree(later, draws=10)["constant_data"]["x"], X)
    assert np.array_equal(model["x"].get_value(), 5 * X)


def test_arviz_reads_the_draws(solution):
    tree, exact = br.to_datatree(solution), solution.summary()
    table = az.summary(tree, kind="stats", round_to="none")
    assert set(table.index) == set(exact.index)
    assert np.all(np.abs(table["mean"] - exact["mean"]) < 0.07 * exact["sd"])
    assert tree["posterior_predictive"]["y"].dims == ("chain", "draw", "row")
    ours = br.compare([solution]).table["elpd_loo"].iloc[0]
    assert az.loo(tree).elpd == pytest.approx(ours, abs=0.15)


def test_leave_one_out_is_a_ratio_of_evidences(solution):
    with pm.Model() as joint:
        covariance = np.outer(X, X) + pm.HalfNormal("sigma") ** 2 * np.eye(14)
        pm.MvNormal("y", pm.Normal("a") * np.ones(14), covariance, observed=Y)
    table = br.compare({"rows": solution, "joint": br.solve(joint)}).table
    expected = sum(by_hand(X, Y) - by_hand(np.delete(X, i), np.delete(Y, i)) for i in range(14))
    assert list(table["elpd_loo"]) == pytest.approx([expected] * 2, abs=1e-3)
    assert list(table["posterior"]) == pytest.approx([0.5, 0.5], abs=1e-6)


def test_smoothed_leave_one_out_is_near_the_exact():
    y = np.array([3, 5, 4, 9, 2, 4])
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=y)
    expected = stats.nbinom.logpmf(y, 2 + y.sum() - y, 6 / 7).sum()
    found = br.compare([br.solve(model)]).table["elpd_loo"].iloc[0]
    assert found == pytest.approx(expected, abs=0.03)


def test_solutions_mix_with_fits(solution):
    data = {"x": X, "y": Y}
    proper, usual = br.fit("y ~ x", data, prior="normal(sigma=0.5, sd=1)"), br.fit("y ~ x", data)
    found = br.compare({"solved": solution, "fit": proper})
    odds = solution.log_evidence - proper.log_evidence
    assert found.weights.loc["solved", "posterior"] == pytest.approx(special.expit(odds))
    found = br.compare({"solved": solution, "fit": usual})
    assert list(found.weights["bic_weight"]) == pytest.approx([0.5, 0.5], abs=1e-4)
    assert found.weights["posterior"].isna().all()
    assert "no Bayes factor" in found.cautions()[0]
    json.dumps(found.to_dict(), allow_nan=False)


def test_only_the_same_improper_priors_cancel(solution):
    flat, other = br.solve(line(intercept=pm.Flat)), br.solve(line(X**2, intercept=pm.Flat))
    assert br.compare([flat, other]).weights["posterior"].notna().all()
    assert br.compare([flat, solution]).weights["posterior"].isna().all()
    rescaled = [br.solve(line(x, slope=pm.Flat)) for x in (X, 10 * X)]
    assert br.compare(rescaled).weights["posterior"].isna().all()
    with pytest.raises(br.BayesregError, match="different data"):
        br.compare([solution, br.solve(line(y=Y + 1))])
    with pytest.raises(br.BayesregError, match="Leave out folds"):
        br.compare([solution, flat], folds=5)


def test_a_probability_is_not_compared_with_a_density():
    y = np.minimum(Y, 0.8)
    with pm.Model() as model:
        pm.Censored("y", pm.Normal.dist(pm.Normal("a")), None, 0.8, observed=y)
    censored = br.solve(model)
    assert br.compare([censored, censored]).table["elpd_loo"].notna().all()
    with pytest.raises(br.BayesregError, match="one kind of likelihood"):
        br.compare([censored, br.solve(line(y=y))])


def test_the_check_agrees_and_can_disagree(solution, tmp_path):
    report = br.report(solution, tmp_path / "report.html", draws=1500)
    assert report.verdict == "agree"
    assert "Integrated in closed form" in report.path.read_text()
    posterior = inner(solution).posterior
    wrong = replace(posterior, log_evidence=posterior.log_evidence + 0.2)
    assert br.check(br.Solution(Workings(wrong, 0.95, 0, None)), draws=1000).verdict == "disagree"


@quiet()
def test_a_density_that_overflows_is_not_a_missed_mode():
    """Far out, PyMC's LKJ density takes the log of a difference that rounds to zero."""
    with pm.Model() as model:
        pm.LKJCholeskyCov("root", n=2, eta=2, sd_dist=pm.HalfNormal.dist(), compute_corr=False)
    anchors = [1.0, 0.0, 1.0] + 0.2 * np.random.default_rng(0).normal(size=(200, 3))
    assert not len(Probes(sampler_for(model), anchors, 0).other_modes()[1])


def test_the_command(tmp_path, capsys):
    script = tmp_path / "model.py"
    script.write_text(
        "import pymc as pm\nwith pm.Model() as one: pm.Normal('y', pm.Normal('a'), observed=1)\n"
    )
    assert main(["solve", str(script)]) == 2
    assert "must define a PyMC `model`" in capsys.readouterr().err
    script.write_text(script.read_text() + "model = one\n")
    assert main(["solve", str(script), "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert record["log_evidence"] == pytest.approx(stats.norm.logpdf(1, 0, 2**0.5))
    assert record["methods"] == {"a": "closed form"}
    script.write_text(script.read_text() + "models = {'n': one, 'b': one}\n")
    assert main(["solve", str(script), "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert [row["posterior"] for row in record["candidates"]] == pytest.approx([0.5, 0.5])
    assert list(record["models"]) == ["n", "b"]
