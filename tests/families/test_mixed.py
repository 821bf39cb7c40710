"""Group effects for 0/1 data and counts, from the fit to the check."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, log_expit, logsumexp

import bayesreg as br
from bayesreg._core.facade import inner
from bayesreg._data.design.building import build_design
from bayesreg._fitting.analysis import Analysis
from bayesreg._models.laplace.sampled import Sample
from bayesreg._models.model import Model
from bayesreg._models.registry import structure_options
from bayesreg._models.solvers.nested import Nested
from benchmarks.mixed import simulate

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
HERDS = "cbind(incidence, size - incidence) ~ period + (1 | herd)"
SEIZURES = "seizures ~ trt + base + period + (1 | subject)"
SHORT = {"draws": 1000, "chains": 2}


@pytest.fixture(scope="module")
def cbpp():
    return br.dataset("cbpp")


@pytest.fixture(scope="module")
def herds(cbpp):
    return br.fit(HERDS, cbpp, family="binomial")


@pytest.fixture(scope="module")
def seizures():
    return br.fit(SEIZURES, br.dataset("epil"), family="poisson")


@pytest.fixture(scope="module")
def draws(herds):
    return inner(herds).posterior.draw(20_000, np.random.default_rng(1))


@pytest.mark.parametrize("number", range(4))
def test_the_reference_values(reference_dir, number):
    case = json.loads((reference_dir / "mixed.json").read_text())[number]
    (call, name, formula, *flags), expected = case["command"], case["expected"]
    options = {flag[2:]: value for flag, value in zip(flags[::2], flags[1::2], strict=True)}
    found = getattr(br, call)(formula, br.dataset(name), **options).to_dict()

    def compare(found, expected):
        for key, value in expected.items():
            if isinstance(value, dict):
                compare(found[key], value)
            else:
                room = case["tolerance"] * expected.get("sd", 1)
                assert found[key] == pytest.approx(value, abs=room), key

    compare(found, expected)


def test_the_bic_is_that_of_the_likelihood_with_the_effects_integrated_out(herds):
    # glmer(cbind(incidence, size - incidence) ~ period + (1 | herd), cbpp, binomial, nAGQ = 25)
    beta, sd = np.array([-1.39923, -0.99140, -1.12782, -1.57947]), 0.64752
    rows, (z, weights) = inner(herds).design.rows, np.polynomial.hermite_e.hermegauss(60)
    each = stats.binom.logpmf(rows.y, rows.trials, expit(rows.x @ beta + sd * z[:, None]))
    by_herd = pd.DataFrame(each.T).groupby(br.dataset("cbpp")["herd"]).sum()
    best = logsumexp(by_herd, b=weights / weights.sum(), axis=1).sum()
    assert herds.top_models["bic"][0] == pytest.approx(5 * np.log(842) - 2 * best, abs=0.01)


def test_the_herds_are_said_to_differ_in_their_log_odds(herds):
    assert any(said.startswith("The log odds vary by herd with an sd") for said in herds.findings())


def test_three_groups_match_a_grid_in_the_tail_that_samplers_miss():
    table = simulate(3, 60, [0.7], seed=5)
    fit, (x, y) = br.fit("y ~ x + (1 | g)", table, family="binomial"), table[["x", "y"]].T.values
    slopes, levels, sds = (
        np.linspace(-1, 2.5, 36),
        np.linspace(-5, 5, 401),
        np.geomspace(1e-5, 1e4, 300),
    )
    eta = slopes[:, None, None] * x + levels[:, None]
    each = np.exp(log_expit((2 * y - 1) * eta).reshape(36, 401, 3, 60).sum(axis=3)) / 40
    joint, weight = np.empty((300, 36)), y.mean() * (1 - y.mean())
    means = np.repeat(x.reshape(3, 60).mean(axis=1), 60)
    for j, sd in enumerate(sds):
        centres = np.linspace(-8, 8, 161) * np.hypot(sd, 0.5)
        blurred = (
            stats.norm.pdf(centres[:, None] - levels, 0, max(sd, 0.02)) @ each
        )  # as the grid allows
        squares = np.sum((x - means) ** 2 + (means - x.mean()) ** 2 / (1 + 60 * weight * sd**2))
        prior = stats.cauchy.pdf(slopes, 0, np.sqrt(180 / weight / squares))
        joint[j] = (
            np.trapezoid(blurred.prod(axis=2), centres) * prior * stats.halfcauchy.pdf(sd) * sd
        )
    mass = joint.sum(axis=1) * 0.1 * np.log(sds[1] / sds[0])
    shares = mass / mass.sum()
    mean = shares @ sds
    sd = np.sqrt(shares @ (sds - mean) ** 2)
    ends = np.exp(np.interp([0.025, 0.975], np.cumsum(shares) - shares / 2, np.log(sds)))
    found, errors = fit.groups.summary().iloc[0], {k: way.error for k, way in fit.accuracy.items()}
    assert fit.log_evidence == pytest.approx(np.log(mass.sum()), abs=3 * errors["log_evidence"])
    np.testing.assert_allclose(found[:2], [mean, sd], atol=3 * errors["moments"] * sd)
    np.testing.assert_allclose(found[2:], ends, atol=3 * errors["intervals"] * sd)


def test_a_separating_column_beside_a_group_term_has_even_weights():
    table = simulate(30, 5, [0.7])
    table["z"] = 1 * ((table.y == 0) & (table.x > 0.5))
    fit = br.fit("y ~ x + z + (1 | g)", table, family="binomial")
    (weights,) = inner(fit).posterior.first.weights
    assert 1 / (weights @ weights) > 0.75 * len(weights)
    assert {"separation", "pareto-k"} & {each.code for each in fit.cautions()} == {"separation"}


@pytest.mark.parametrize("terms", ["(1 | school) + (x | g)", "(x | school) + (1 | g) + (1 | item)"])
def test_nested_groups_have_the_density_that_a_dense_factor_gives(terms, monkeypatch):
    table, rng = simulate(24, 5, [0.7]), np.random.default_rng(0)
    table = table.assign(school=np.arange(120) // 25, item=rng.integers(3, size=120))

    def evaluated():
        design = build_design(f"y ~ x + {terms}", table, family="binomial", structure=structure)
        model = Model.of(design, prior).method.fitter.marginal(np.ones(2, bool))
        rng = np.random.default_rng(1)
        h, white = rng.normal(size=(3, len(model.axes))), rng.normal(size=(3, model.n_white))
        work = model.working(table["x"].to_numpy(), h[0])
        return model.layout.n_outer, model.evaluate(work, h, white, gradient=True)

    prior = br.priors.ZellnerSiow()
    structure = structure_options(prior, (), None)
    outer, nested = evaluated()
    monkeypatch.setattr(Nested, "suits", lambda solver: False)
    none, dense = evaluated()
    assert outer >= 5
    assert none == 0
    for found, expected in zip(nested, dense, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-7)


def test_one_huge_count_among_groups_is_taken_as_dispersion():
    rng = np.random.default_rng(0)
    table = {"y": rng.poisson(3, 40), "x": rng.normal(size=40), "g": np.arange(40) % 5}
    table["y"][5] = 10_000
    options = {"family": "negative-binomial", "prior": "independent"}
    assert br.fit("y ~ x + (1 | g)", table, family="negative-binomial").dispersion.mean[0] > 1
    # Groups that may hardly differ leave the model without them, which is fitted another way.
    tied = br.fit("y ~ x + (1 | g)", table, group_prior="half-normal(scale=0.001)", **options)
    assert tied.log_evidence == pytest.approx(
        br.fit("y ~ x", table, **options).log_evidence, abs=0.02
    )


def test_a_known_a_new_and_a_typical_group_are_predicted_apart(herds, draws):
    new = pd.DataFrame({"herd": ["h1", "another"], "period": "p1", "size": 20})
    level, fresh = draws["coefficients"][:, 0], np.random.default_rng(2).normal(size=20_000)
    effects = np.c_[draws["effects(herd)"][:, 0], draws["sd(herd)"] * fresh, 0 * fresh]
    risks = expit(level[:, None] + effects)
    typical = herds.predict_mean(new, typical=True)
    found = pd.concat([herds.predict_mean(new).summary(), typical.summary()[:1]])
    assert np.abs((found["mean"] - risks.mean(axis=0)) / found["sd"]).max() < 0.04
    np.testing.assert_allclose(found["sd"], risks.std(axis=0), rtol=0.04)
    np.testing.assert_allclose(typical.mean, typical.mean[0])
    np.testing.assert_allclose(np.std(typical.sample(4000), axis=0), typical.sd, rtol=0.06)
    np.testing.assert_allclose(herds.predict(new, typical=True).mean, 20 * typical.mean, 2e-3)
    row = br.means(herds, "period").summary().loc["p1"]
    np.testing.assert_allclose(row, found.iloc[2], atol=0.08 * row["sd"])


def test_a_group_whose_effect_cancels_a_loose_slope_is_predicted_as_its_draws_are(seizures):
    row = br.dataset("epil").query("base == 151")[:1]  # by far the most seizures before the trial
    found = seizures.predict_mean(row)
    assert found.sd[0] == pytest.approx(np.std(found.sample(4000)), rel=0.05)
    assert seizures.predict(row).sd[0] == pytest.approx(10.48, rel=0.03)  # from PyMC


def test_ratios_effects_and_means_say_which_group_they_are_for(herds):
    assert "in a typical group" in herds.findings()[0]
    tables = [*br.effects(herds).tables().values(), *br.means(herds, "period").tables().values()]
    assert all("typical group" in each.caption for each in [herds.tables()["ratios"], *tables])


def test_hypotheses_and_r_squared_follow_the_draws(herds, draws, cbpp):
    beta, rows = draws["coefficients"], inner(herds).design.rows
    found = br.hypothesis(herds, "period[p2] > period[p3] > period[p4]", draws=20_000)
    share = np.mean((beta[:, 1] > beta[:, 2]) & (beta[:, 2] > beta[:, 3]))
    assert found.probability == pytest.approx(share, abs=0.02)
    assert 0.1 < found.prior_probability < 0.25
    codes = herds.group_effects().index.get_indexer(cbpp["herd"])
    typical = np.repeat(expit(beta[:2000] @ rows.x.T), cbpp["size"], axis=1)
    own = expit(beta[:2000] @ rows.x.T + draws["effects(herd)"][:2000, codes])
    own = np.repeat(own, cbpp["size"], axis=1)
    whole, fixed, groups = (each.var(axis=1, ddof=1) for each in (own, typical, own - typical))
    noise = np.mean(own * (1 - own), axis=1)
    expected = np.mean([whole / (whole + noise), fixed / (fixed + groups + noise)], axis=1)
    summary = br.r_squared(herds).summary()
    assert np.abs((summary["mean"] - expected) / summary["sd"]).max() < 0.12


def test_leaving_out_a_row_or_a_herd_is_as_refitting_without_it(cbpp):
    options = {"family": "binomial", "prior": "independent"}
    fit, few = br.fit(HERDS, cbpp, **options), cbpp[cbpp["herd"].isin(["h1", "h5", "h7", "h9"])]
    rows = br.leave_one_out(fit).rows
    for row in 0, rows["cooks_distance"].idxmax():
        others = br.fit(HERDS, cbpp.drop(row), **options)
        predicted = others.predict(cbpp.loc[[row]])
        # The prior is set by the rows, so a refit moves it a little.
        assert rows["elpd"][row] == pytest.approx(fit.log_evidence - others.log_evidence, abs=0.05)
        assert rows["predicted"][row] == pytest.approx(predicted.mean[0], rel=0.04)
    assessed = br.assess(br.fit(HERDS, few, **options), folds="loo", groups="herd")
    errors = [
        np.mean(
            (br.fit(HERDS, few.drop(own.index), **options).predict(own).mean - own.incidence) ** 2
        )
        for _, own in few.groupby("herd")
    ]
    np.testing.assert_allclose(assessed.fold_errors, errors, rtol=1e-6)
    assert any("leave out whole groups" in line for line in assessed.findings())


def test_a_group_term_has_a_bayes_factor(herds, cbpp):
    pooled = br.fit(HERDS.removesuffix(" + (1 | herd)"), cbpp, family="binomial")
    table = br.compare([herds, pooled], folds=None).table
    assert table["log_evidence"].tolist() == [herds.log_evidence, pooled.log_evidence]
    assert table["elpd_loo"].iloc[0] > table["elpd_loo"].iloc[1]
    both = br.average([HERDS, pooled.formula], cbpp, family="binomial", model_prior="uniform")
    odds = np.subtract(*np.log(both.top_models["probability"]))
    assert odds == pytest.approx(herds.log_bayes_factor(pooled), abs=0.05)


@pytest.mark.parametrize("analyse", [br.fit, br.average])
def test_a_saved_result_keeps_its_numbers(analyse, cbpp, tmp_path):
    result = analyse(HERDS, cbpp, family="binomial")
    br.save(result, tmp_path / "herds.npz")
    loaded = br.load(tmp_path / "herds.npz")
    assert loaded.to_dict() == result.to_dict()
    assert loaded.predict(cbpp[:3]).summary().equals(result.predict(cbpp[:3]).summary())


def test_the_tree_names_the_herds_and_its_likelihood_has_their_effects(herds, cbpp):
    tree = br.to_datatree(herds, draws=50)
    first = tree["posterior"].to_dataset().isel(chain=0, draw=0)
    own = first["effects(herd)"].sel({"effects(herd)_dim_0": cbpp["herd"].to_numpy()}).to_numpy()
    risk = expit(inner(herds).design.rows.x @ first["coefficients"].to_numpy() + own)
    expected = stats.binom.logpmf(cbpp["incidence"], cbpp["size"], risk)
    np.testing.assert_allclose(tree["log_likelihood"]["y"][0, 0], expected)
    noise = np.mean(cbpp["size"] * risk * (1 - risk))
    assert float(tree["fitted"]["sigma"][0, 0]) == pytest.approx(np.sqrt(noise))


def test_the_residuals_are_tested_and_the_advice_keeps_the_groups(herds, seizures):
    assert {"Spread", "Dependence", "Shape"} <= inner(herds).examined.keys()
    assert herds.cautions() == []
    found = {caution.code: caution for caution in seizures.cautions()}
    assert found["overdispersion"].remedy.family == "negative-binomial"
    (formula,) = re.findall(r"fit (I.+) with the family binomial", found["excess-zeros"])
    assert br.fit(formula, br.dataset("epil"), family="binomial").groups is not None


def test_the_checks_agree(herds, seizures):
    for fit, group in (herds, "herd"), (seizures, "subject"):
        checked = br.check(fit, **SHORT)
        assert checked.verdict == "agree"
        passed = checked.comparisons.query("outcome == 'pass'")
        assert "log evidence" in set(passed["statistic"])
        for part in f"sd({group})", f"effects({group})", f"in a new {group}", "the ratio for":
            assert passed["quantity"].str.contains(part, regex=False).any()


def failures(cbpp):
    checked = br.check(br.fit(HERDS, cbpp, family="binomial"), **SHORT)
    assert checked.verdict == "disagree"
    return checked.comparisons.query("outcome == 'fail'")


def test_a_group_sd_that_is_a_tenth_too_large_is_caught(cbpp, monkeypatch):
    right = Sample.named

    def wrong(self):
        return {name: (link, values + 0.1) for name, (link, values) in right(self).items()}

    monkeypatch.setattr(Sample, "named", wrong)
    assert set(failures(cbpp)["quantity"]) == {"sd(herd)"}


def test_a_log_evidence_that_is_off_by_a_fifth_is_caught(cbpp, monkeypatch):
    right = Analysis.log_evidence.fget
    monkeypatch.setattr(Analysis, "log_evidence", property(lambda self: right(self) + 0.2))
    assert set(failures(cbpp)["statistic"]) == {"log evidence"}


def test_what_is_advised_in_place_of_ar1_runs():
    trial = br.dataset("epil")[:60]
    with pytest.raises(br.BayesregError, match="ar1") as refusal:
        br.fit("seizures ~ base + ar1(period, subject)", trial, family="poisson")
    terms = re.findall(r"\(1 \| \w+\)|lag\(.+?\)", str(refusal.value))
    assert len(terms) == 3
    for term in terms:
        fit = br.fit(f"seizures ~ base + {term}", trial, family="poisson")
        assert np.isfinite(fit.log_evidence)
