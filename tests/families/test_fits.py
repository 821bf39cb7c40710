import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import special, stats
from statsmodels.api import families

import bayesreg as br
from bayesreg import BayesregError, BayesregWarning
from bayesreg._cli.main import main
from bayesreg._display.cautions import code_of
from bayesreg._models.integration.importance import Proposal
from bayesreg._models.laplace import estimates

ROOT = Path(__file__).parents[2]
DATA = ROOT / "models" / "data"
CASES = json.loads((ROOT / "tests" / "reference" / "families.json").read_text())
CLAIMS = "Claims ~ District + Group + Age + offset(log(Holders))"

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")


def codes(result):
    return [code_of(caution) for caution in result.cautions()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: " ".join(case["command"][:2]))
def test_the_reference_answers(case, capsys):
    command, file, *rest = case["command"]
    assert main([command, str(DATA / file), *rest, "--json"]) == 0
    found, expected = json.loads(capsys.readouterr().out), case["expected"]
    stated = {kind: way["error"] for kind, way in found["accuracy"].items()}
    if command == "average":
        assert found["n_models"] == expected["n_models"]
        gaps = [
            found["inclusion"][t]["posterior"] - p["posterior"]
            for t, p in expected["inclusion"].items()
        ]
        assert np.abs(gaps).max() < min(case["tolerance"], 4 * stated["probabilities"])
        return
    assert found["log_evidence"] == pytest.approx(
        expected["log_evidence"], abs=case["tolerance"] / 4
    )
    for name, row in expected["coefficients"].items():
        for key, value in row.items():
            allowed = case["tolerance"] / 2 * row["sd"]
            assert found["coefficients"][name][key] == pytest.approx(value, abs=allowed)
    assert max(stated["log_evidence"], stated["moments"]) < case["tolerance"] / 4


class Grid:
    """The posterior of an intercept and a slope under Zellner and Siow's prior, by brute force."""

    def __init__(self, table, family):
        self.table, self.family, x, y = table, family, table.x.to_numpy(), table.y.to_numpy()
        weight = y.mean() * (1 - y.mean() * (family == "binomial"))
        prior = stats.cauchy(scale=(weight * x.var()) ** -0.5)
        t, self.a = np.linspace(-17, 17, 1361), np.sinh(np.linspace(-5, 5, 241))[:, None]
        self.b = np.sinh(t) / 2
        self.each = np.array([self.log_density(*row) for row in zip(x, y, strict=True)])
        cell = np.log(np.cosh(t) / 2 * (t[1] - t[0]) * np.gradient(self.a, axis=0))
        logs = self.each.sum(axis=0) + prior.logpdf(self.b) + cell
        self.log_prior = prior.logpdf(self.b) + cell
        self.logs, self.log_evidence = logs, special.logsumexp(logs)
        self.weights = np.exp(logs - self.log_evidence)

    def log_density(self, x, y):
        eta = np.minimum(self.a + self.b * x, 300)
        if self.family == "binomial":
            return special.log_expit((2 * y - 1) * eta)
        return y * eta - np.exp(eta) - special.gammaln(y + 1)

    def left_out(self, row):
        others = np.delete(self.each, row, axis=0).sum(axis=0)
        return self.log_evidence - special.logsumexp(others + self.log_prior)

    def quantile(self, p):
        mass = self.weights.sum(axis=0)
        return np.interp(p, np.cumsum(mass) - mass / 2, self.b)


SMALL = {
    "few events": ("binomial", np.linspace(-1, 1, 12), [0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 1, 1]),
    "sparse counts": ("poisson", np.linspace(-1, 1, 10), [0, 1, 0, 0, 0, 1, 0, 2, 0, 4]),
    "an empty cell": ("binomial", [0] * 9 + [1] * 5, [1, 0, 1, 1, 0, 0, 1, 0, 1] + [0] * 5),
    "a level of zeros": ("poisson", [0] * 6 + [1] * 4, [2, 0, 1, 3, 1, 2] + [0] * 4),
}


@pytest.fixture(scope="module", params=SMALL)
def small(request):
    family, x, y = SMALL[request.param]
    table = pd.DataFrame({"x": x, "y": y}, dtype=float)
    return br.fit("y ~ x", table, family=family), Grid(table, family), table.x.nunique() == 2


def test_the_stated_errors_cover_the_true_ones(small):
    fit, grid, separated = small
    errors = {kind: way.error for kind, way in fit.accuracy.items()}
    assert abs(fit.log_evidence - grid.log_evidence) < 4 * errors["log_evidence"] < 0.02
    row, ends = fit.summary().loc["x"], grid.quantile([0.025, 0.975])
    gaps = (row[["lower", "upper"]] - ends) / (np.ptp(ends) / 4)
    assert np.abs(gaps).max() < 4 * errors["intervals"]
    assert np.log(fit.ratios().at["x", "ratio"]) == pytest.approx(grid.quantile(0.5), rel=0.02)
    assert ("separation" in codes(fit)) == separated
    if separated:  # the slope has a Cauchy tail, but the intercept does not
        assert row[["mean", "sd"]].isna().all()
        assert np.isnan([fit.posterior.cov.at["x", "x"], fit.contrast("2 * x").mean[0]]).all()
        assert np.isfinite(fit.summary().loc["Intercept"]).all()
        return
    mean = np.sum(grid.weights * grid.b)
    sd = np.sum(grid.weights * (grid.b - mean) ** 2) ** 0.5
    np.testing.assert_allclose(row[["mean", "sd"]], [mean, sd], atol=4 * errors["moments"] * sd)
    peak = np.unravel_index(
        np.argmax(grid.logs - np.log(np.hypot(1, 2 * grid.b) * np.hypot(1, grid.a))),
        grid.logs.shape,
    )
    np.testing.assert_allclose(fit.map, [grid.a[peak[0], 0], grid.b[peak[1]]], atol=0.08)


def test_predictions_and_leave_one_out_are_the_true_integrals(small):
    fit, grid, _ = small
    new, counts = pd.DataFrame({"x": [1.0]}), np.arange(2 if grid.family == "binomial" else 60)
    mass = np.array([np.sum(grid.weights * np.exp(grid.log_density(1, y))) for y in counts])
    predicted = fit.predict(new)
    np.testing.assert_allclose(np.exp(predicted.logpdf(counts[:, None]))[:, 0], mass, atol=0.003)
    np.testing.assert_allclose(
        predicted.cdf(counts[:, None] + 0.5)[:, 0], mass.cumsum(), atol=0.003
    )
    assert predicted.quantile(0.8)[0] == np.searchsorted(mass.cumsum(), 0.8)
    assert predicted.logpdf([[0.5], [-1]]).max() == -np.inf
    for each in (predicted, fit.predict_mean(new)):
        assert each.mean[0] == pytest.approx(mass @ counts, rel=0.03)
    exact = [grid.left_out(row) for row in range(len(grid.table))]
    loo = br.leave_one_out(fit)
    np.testing.assert_allclose(loo.rows["elpd"], exact, atol=0.03)
    assert abs(loo.elpd - sum(exact)) < 4 * loo.accuracy.error


def test_a_row_that_dominates_is_refitted():
    table = pd.DataFrame({"x": [-1, -0.5, 0, 0.2, 0.5, 1, 4], "y": [2, 3, 1, 2, 3, 1, 40.0]})
    loo, grid = br.leave_one_out(br.fit("y ~ x", table, family="poisson")), Grid(table, "poisson")
    exact = grid.left_out(-1)
    assert "refitted" in loo.accuracy.method
    assert loo.rows["elpd"].iloc[-1] == pytest.approx(exact, abs=0.03)
    assert 6 in loo.influential.index


def test_counts_labels_and_expanded_rows_give_one_posterior():
    counts = pd.DataFrame({"dose": [0, 1, 2, 3], "dead": [1, 3, 5, 7], "n": [9, 8, 9, 8]})
    cells = counts.loc[counts.index.repeat(2)].assign(fate=["alive", "dead"] * 4)
    cells["rows"] = np.where(cells.fate == "dead", cells.dead, cells.n - cells.dead)
    grouped = br.fit("cbind(dead, n - dead) ~ dose", counts, family="binomial")
    ways = np.log(special.comb(counts.n, counts.dead)).sum()
    for other in (
        br.fit("fate ~ dose", cells, family="binomial", frequencies="rows"),
        br.fit(
            "I(fate == 'dead') ~ dose",
            cells.loc[cells.index.unique()].iloc[np.repeat(range(8), cells.rows)],
            family="binomial",
        ),
    ):
        pd.testing.assert_frame_equal(other.summary(), grouped.summary(), atol=1e-4)
        assert other.log_evidence + ways == pytest.approx(grouped.log_evidence, abs=1e-4)
    risk = grouped.predict_mean(counts).mean
    np.testing.assert_allclose(
        grouped.predict(counts[["dose", "n"]]).mean, counts.n * risk, rtol=2e-3
    )
    saturated = br.average("cbind(dead, n - dead) ~ C(dose)", counts, family="binomial")
    assert (saturated.n_models, saturated.n_saturated) == (2, 0)


def test_the_order_and_units_of_the_terms_do_not_matter():
    table = pd.read_csv(DATA / "birthwt.csv")
    one = br.fit("low ~ lwt + race + ht", table, family="binomial")
    table = table.assign(lwt=1e6 + table.lwt * 1e3, race=table.race.replace("black", "z"))
    other = br.fit("low ~ ht + race + lwt", table, family="binomial")
    assert other.log_evidence == pytest.approx(one.log_evidence, abs=1e-5)
    assert other.coefficients["ht"] == pytest.approx(one.coefficients["ht"], abs=1e-4)


def test_many_rows_need_no_draws_and_agree_with_maximum_likelihood():
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"x": rng.normal(size=40_000), "t": rng.uniform(1, 5, 40_000)})
    table["y"] = rng.poisson(table.t * np.exp(0.3 * table.x))
    fit = br.fit("y ~ x + offset(log(t))", table, family="poisson")
    theirs = smf.glm("y ~ x", table, exposure=table.t, family=families.Poisson()).fit()
    assert fit.accuracy["moments"].kind == "approximate"
    np.testing.assert_allclose((fit.coefficients - theirs.params) / theirs.bse, 0, atol=0.01)
    np.testing.assert_allclose(fit.summary()["sd"], theirs.bse, rtol=1e-3)
    assert fit.top_models.at[0, "bic"] == pytest.approx(theirs.bic_llf, abs=1e-5)


def test_complete_separation_has_a_posterior_only_under_light_tails():
    table = pd.DataFrame({"x": range(10), "z": [0, 1] * 5, "y": [0] * 5 + [1] * 5})
    for function in (br.fit, br.average):
        with pytest.raises(BayesregError, match=r"perfect separation: x .*prior independent or g"):
            function("y ~ x + z", table, family="binomial")
    with pytest.warns(BayesregWarning, match="perfect separation"):
        assert np.isfinite(br.fit("y ~ x", table, family="binomial", prior="g").summary()).all(
            axis=None
        )


def test_a_rate_in_an_unbounded_direction_has_no_mean():
    _, x, y = SMALL["a level of zeros"]
    fit = br.fit("y ~ x", pd.DataFrame({"x": x, "y": y}), family="poisson")
    summary = fit.predict_mean(pd.DataFrame({"x": [1, 0, -1]})).summary()
    assert summary["mean"].isna().tolist() == [False, False, True]
    assert summary["lower"].notna().all()


def test_an_average_with_a_model_of_no_coefficient_has_mean_responses():
    table = pd.DataFrame({"x": np.linspace(-1, 1, 12), "y": [0, 0, 1, 0, 0, 1, 3, 0, 1, 3, 2, 4]})
    average = br.average("y ~ 0 + x", table, family="poisson", prior="independent")
    share, alone = average.inclusion.at["x", "posterior"], average.model(["x"])
    found, given = average.predict_mean(table[-1:]).summary(), alone.predict_mean(table[-1:])
    assert found["mean"].iloc[0] == pytest.approx(1 + share * (given.mean[0] - 1), rel=0.01)


def test_weights_with_a_heavy_tail_say_so(monkeypatch):
    def too_narrow(self, count):
        narrow = type(self)(**vars(self) | {"roots": self.roots / 12})
        return narrow, narrow.draw(count)

    monkeypatch.setattr(Proposal, "adapted", too_narrow)
    monkeypatch.setattr(estimates, "MOST_DRAWS", 2**12)
    with pytest.warns(BayesregWarning, match="Pareto k is"):
        br.fit(CLAIMS, DATA / "insurance.csv", family="poisson")


def test_cautions_name_the_misfit():
    rng = np.random.default_rng(2)
    x = rng.normal(size=300)
    mean, p = np.exp(1.5 + 0.3 * x), special.expit(0.3 * x)
    table = pd.DataFrame({"x": x, "plain": rng.poisson(mean), "s": rng.binomial(10, p)})
    table["inflated"] = table.plain * (rng.random(300) < 0.7)
    table["spread"] = rng.binomial(10, rng.beta(4 * p, 4 * (1 - p)))

    def found(response, family):
        own = table[[name for name in table if name in re.findall(r"\w+", f"{response} x")]]
        return codes(br.fit(f"{response} ~ x", own, family=family, prior="g"))

    assert found("plain", "poisson") == found("cbind(s, 10 - s)", "binomial") == []
    assert found("inflated", "poisson") == ["overdispersion", "excess-zeros"]
    assert found("inflated", "negative-binomial") == ["excess-zeros"]
    assert "overdispersion" in found("cbind(spread, 10 - spread)", "binomial")


def test_a_gaussian_fit_points_to_the_family():
    with pytest.warns(BayesregWarning, match="signs may be wrong.*family poisson"):
        br.fit(CLAIMS, DATA / "insurance.csv")
    assert "family" in codes(br.average("Days ~ .", DATA / "quine.csv"))
    assert "family binomial" in br.fit("low ~ lwt", DATA / "birthwt.csv").cautions()[0]
    assert "family" not in codes(br.fit("rating ~ complaints", DATA / "attitude.csv"))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"prior": "flat"}, "does not take the prior flat"),
        ("y ~ 0 + x", {}, "needs an intercept"),
        ("y ~ x + I(2 * x)", {}, "aliased"),
        ("I(0 * y) ~ x", {}, "zero in every row"),
        ("y ~ x + ar1()", {}, "ar1 needs Gaussian noise"),
        ("I(exp(x)) ~ x", {"family": "gamma"}, "exactly"),
    ],
)
def test_refusals(formula, options, message):
    table = pd.DataFrame({"x": [1, 2, 3, 4, 6, 5], "y": [0, 2, 1, 4, 3, 5], "g": [*"aabbcc"]})
    with pytest.raises(BayesregError, match=message):
        br.fit(formula, table, **{"family": "poisson"} | options)
