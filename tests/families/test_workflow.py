import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import special, stats

import bayesreg as br
from bayesreg import BayesregError
from bayesreg._cli.main import main
from bayesreg._core.facade import inner

DATA = Path(__file__).parents[2] / "models" / "data"

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")


@pytest.fixture(scope="module")
def absences():
    table = pd.read_csv(DATA / "quine.csv")[::3]
    return {f: br.fit("Days ~ Eth", table, family=f) for f in ("poisson", "negative-binomial")}


def test_a_large_average_is_right_where_most_models_are_not_corrected():
    rng = np.random.default_rng(4)
    x = rng.normal(size=(120, 12))
    table = (
        pd.DataFrame(x).add_prefix("x").assign(y=1 * (rng.logistic(size=120) < x[:, :6].sum(1) / 2))
    )
    average = br.average("y ~ .", table, family="binomial")
    models, leaders = inner(average).model, average.top_models
    columns, _ = inner(average).every_model()
    chosen = columns[rng.choice(len(columns), 6)]
    sampled = [models.method.fitter.sampled(model, 4096).log_evidence for model in chosen]
    np.testing.assert_allclose(models.score(chosen).log_evidence, sampled, atol=0.06)
    best = smf.logit(f"y ~ {' + '.join(['1', *leaders.at[1, 'terms']])}", table).fit(disp=0)
    assert leaders.at[1, "bic"] == pytest.approx(best.bic, abs=1e-6)
    allowed = 4 * average.accuracy["probabilities"].error
    chains = br.average("y ~ .", table, family="binomial", search="mcmc", draws=300).inclusion
    gaps = (chains["posterior"] - average.inclusion["posterior"]).abs()
    assert (gaps < 4 * chains["mcse"] + allowed).all()
    assert allowed < 0.01


def test_families_are_compared_where_that_has_a_meaning(absences):
    poisson, spread = absences.values()
    comparison = br.compare([poisson, spread], folds=None, bootstrap=None)
    table = pd.read_csv(DATA / "quine.csv")[::3]
    theirs = [
        model("Days ~ Eth", table).fit(disp=0) for model in (smf.poisson, smf.negativebinomial)
    ]
    assert list(comparison.table.index) == list(absences)
    np.testing.assert_allclose(comparison.table["aic"], [each.aic for each in theirs], atol=1e-4)
    assert comparison.table["elpd_loo"].idxmax() == "negative-binomial"
    assert spread.log_bayes_factor(poisson) > 100
    assert spread.dispersion.mean[0] == pytest.approx(theirs[1].params["alpha"] ** 0.5, abs=0.05)
    with pytest.raises(BayesregError, match="Poisson and Gaussian"):
        poisson.log_bayes_factor(br.fit("Days ~ Eth", table))
    with pytest.raises(BayesregError, match="no sigma"):
        poisson.sigma  # noqa: B018


def test_the_draws_for_arviz_are_of_counts(absences):
    fit = absences["negative-binomial"]
    tree = br.to_datatree(fit, draws=500)
    replicated, predicted = tree["posterior_predictive"]["y"], fit.predict()
    assert replicated.dtype.kind == tree["observed_data"]["y"].dtype.kind == "i"
    assert float(tree["posterior"]["dispersion"].mean()) == pytest.approx(
        fit.dispersion.mean[0], rel=0.02
    )
    assert float((replicated <= 5).mean()) == pytest.approx(predicted.cdf(5).mean(), abs=0.01)
    pointwise = special.logsumexp(tree["log_likelihood"]["y"], axis=(0, 1)) - np.log(2000)
    np.testing.assert_allclose(pointwise, predicted.logpdf(tree["observed_data"]["y"]), atol=0.06)


def test_the_prior_is_the_declared_one(absences):
    models, rng = inner(absences["poisson"]).model, np.random.default_rng(0)
    rows, columns = models.design.rows, np.ones((4000, 2), bool)
    law = stats.cauchy(scale=(rows.y.mean() * rows.x[:, 1].var()) ** -0.5)
    drawn = models.draw_prior(columns, rng).values
    assert stats.kstest(drawn["coefficients"][:, 1], law.cdf).pvalue > 0.01
    np.testing.assert_allclose(
        models.log_prior(columns, drawn), law.logpdf(drawn["coefficients"][:, 1]), atol=1e-6
    )


def test_pymc_agrees_and_finds_a_planted_error(absences, monkeypatch):
    fit = absences["negative-binomial"]
    assert br.check(fit, draws=1000).verdict == "agree"
    cloud = inner(fit).posterior.first
    monkeypatch.setitem(vars(cloud), "log_evidence", cloud.log_evidence + 0.15)
    assert br.check(fit, draws=1000).verdict == "disagree"


def test_a_study_takes_a_family_and_draws_its_figures(tmp_path, capsys):
    study = tmp_path / "claims.toml"
    study.write_text(
        f"data = {json.dumps(str(DATA / 'insurance.csv'))}\n"
        'formula = "Claims ~ Age + offset(log(Holders))"\n'
        'family = "poisson"\ncheck = false\nsensitivity = true\n'
    )
    assert main(["run", str(study), "-o", str(tmp_path / "claims.html"), "--json"]) == 0
    record, page = (
        json.loads(capsys.readouterr().out),
        (tmp_path / "claims.html").read_text("utf-8"),
    )
    assert record["family"] == "poisson"
    assert record["ratios"]["Age[T.a4]"]["upper"] < 1
    assert all(words in page for words in ("Rate ratios", "rootogram", "Fisher weights"))
    assert "σ²" not in page


def counts_in_towns(seed, spread):
    rng, town = np.random.default_rng(seed), np.repeat(np.arange(30), 8)
    x = rng.normal(size=240)
    y = rng.poisson(np.exp(1 + 0.3 * x + spread * rng.normal(size=30)[town]))
    return pd.DataFrame({"x": x, "y": y, "town": [f"t{t}" for t in town]}).sample(
        frac=1, random_state=0
    )


def test_counts_that_cluster_draw_a_caution_and_independent_ones_do_not():
    def cautions(seed, spread):
        fit = br.fit("y ~ x", counts_in_towns(seed, spread), family="poisson")
        return [caution for caution in fit.cautions() if "Dependent rows" in caution]

    (found,) = cautions(0, 0.5)
    assert "cluster by town" in found
    assert "Add (1 | town) to the formula" in found
    assert not any(cautions(seed, 0) for seed in range(8))


@pytest.mark.parametrize("seed", range(4))
def test_a_negative_binomial_fit_to_poisson_counts_is_reliable(seed):
    table = counts_in_towns(seed, 0)
    fit = br.fit("y ~ x", table, family="negative-binomial")
    assert not [caution for caution in fit.cautions() if "Pareto" in caution]
    plain = br.fit("y ~ x", table, family="poisson").summary()
    assert ((fit.summary()["mean"] - plain["mean"]).abs() < 0.2 * plain["sd"]).all()
