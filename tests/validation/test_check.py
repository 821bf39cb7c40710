"""The check accepts our closed forms, and rejects them once an error is planted."""

import json
import logging
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import numba
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pytensor.link.numba.linker import NumbaLinker

import bayesreg as br
from bayesreg._core.facade import inner
from bayesreg._validation.checks import fit as check_fit
from bayesreg._validation.checks import indicators
from bayesreg._validation.checks.fit import check_model
from bayesreg._validation.checks.indicators import check_indicators
from bayesreg._validation.claims.comparisons import compare_estimate
from bayesreg._validation.claims.result import Workings, extended
from bayesreg._validation.claims.second_look import confirmed
from bayesreg._validation.export.results import with_indicators
from bayesreg._validation.pymc import reuse
from bayesreg._validation.pymc.compiled import CompiledDensity
from bayesreg._validation.pymc.sampler import sampler_for
from bayesreg._validation.twins import twin_for

PRIOR = br.priors.NIG(3, 2, [2, 1, 0.5], mean=[1, -1, 0.5])
SAMPLING = {"draws": 1500, "chains": 2, "seed": 0}
WALKING = SAMPLING | {"draws": 700}


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(2), 12
    frame = pd.DataFrame(rng.normal(1, 1, (n, 4)), columns=["a", "b", "c", "o"])
    frame["b"] += frame["a"]
    y = 1 + 0.5 * frame["a"] + 0.3 * frame["b"] + rng.normal(size=n)
    return frame.assign(y=y, w=rng.uniform(1, 4, n))


@pytest.fixture(scope="module")
def fit(data):
    return br.fit("y ~ a + b", data, prior=PRIOR, weights="w", offset="o")


@pytest.fixture(scope="module")
def average(data):
    return br.average("y ~ a + b + c", data, prior="hyper-g", model_prior="beta-binomial(1, 2)")


@pytest.fixture(scope="module")
def checked(fit):
    return br.check(fit)


@pytest.fixture(scope="module")
def checked_average(average):
    return br.check(average, **SAMPLING)


def failures(validation):
    return validation.comparisons.query("outcome == 'fail'")


def test_a_fit_agrees_in_everything_that_it_claims(checked):
    assert checked.verdict == "agree"
    made = checked.comparisons.query("outcome == 'pass'")
    statistics = {"mean", "sd", "quantile", "correlation", "density", "log evidence"}
    assert set(made["statistic"]) == statistics | {"probability", "sign probability"}
    assert {"coefficients[a]", "sigma", "predicted y[11]"} <= set(made["quantity"])
    assert {"by bridge sampling", "by the density identity"} <= set(made["detail"])
    assert json.loads(json.dumps(checked.to_dict(), allow_nan=False))["verdict"] == "agree"


def test_what_a_report_prints_and_no_comparison_covers_is_named(checked):
    (left,) = (line for line in checked.findings() if line.startswith("Not compared"))
    for kind in "effects", "marginal means", "R²", "leave-one-out", "BIC", "sensitivity":
        assert kind in left


@pytest.mark.parametrize(
    ("scores", "verdict"),
    [([1], "agree"), ([4, 1], "agree"), ([4, 4], "disagree"), ([9], "disagree")],
)
def test_only_a_narrow_failure_gets_a_second_look(scores, verdict):
    runs = []

    def look(draws, seed):
        row = compare_estimate("x", "mean", scores[len(runs)], 0.0, 1.0)
        runs.append((draws, seed))
        return br.Validation(Workings("", (row,)))

    found = confirmed(look, 100, 0)
    assert found.verdict == verdict
    assert [draws for draws, _ in runs] == [100, 400][: len(scores)]
    assert len({seed for _, seed in runs}) == len(scores)
    assert ("failed narrowly" in " ".join(found.findings())) == (len(scores) == 2)


@pytest.mark.parametrize("result", ["fit", "average"])
def test_a_check_looks_again_after_unlucky_draws(result, request, monkeypatch):
    right = check_fit.validate_once

    def unlucky(model, sampling, **claims):
        row = compare_estimate("x", "mean", 5.0 if sampling["seed"] == 0 else 0.0, 0.0, 1.0)
        return extended(right(model, sampling, **claims), [row])

    monkeypatch.setattr(check_fit, "validate_once", unlucky)
    found = br.check(request.getfixturevalue(result), draws=500, chains=2)
    assert found.verdict == "agree"
    assert found.trace["posterior"].sizes["draw"] == 2000


def test_checks_in_threads_leave_the_process_as_it_was(fit, checked):
    def state():
        return sys.stdout, list(warnings.filters), logging.getLogger("pymc").level

    before = state()
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda seed: br.check(fit, draws=500, seed=seed), range(3)))
    assert [each.verdict for each in found] == ["agree"] * 3
    assert state() == before


def wider(fit, stack):
    return replace(stack, root=1.05 * stack.root)


def without_prior_mean(fit, stack):
    models = fit.model.of(fit.design, replace(fit.prior, mean=0.0))
    return fit.of(models).posterior.first


@pytest.mark.parametrize(
    ("plant", "statistics"),
    [
        (wider, {"sd", "density"}),
        (without_prior_mean, {"mean", "density"}),
        (lambda fit, stack: replace(stack, df=stack.df - 1), {"density"}),
        (lambda fit, s: replace(s, log_evidence=s.log_evidence + 0.1), {"log evidence"}),
    ],
    ids=["sd 5% too large", "prior mean dropped", "df off by one", "evidence off by 0.1"],
)
def test_planted_errors_disagree(fit, checked, plant, statistics):
    right, wrong = inner(fit), replace(inner(fit))
    parts = [(plant(right, right.posterior.first), np.ones(1))]
    vars(wrong)["posterior"] = replace(right.posterior, parts=parts)
    found = check_model(wrong, twin_for(right.model), trace=checked.trace)
    assert found.verdict == "disagree"
    assert statistics <= set(failures(found)["statistic"])
    if statistics == {"log evidence"}:
        assert set(failures(found)["detail"]) == {"by bridge sampling", "by the density identity"}


def test_poor_sampling_is_inconclusive(fit, checked):
    found = br.check(fit, draws=40, chains=2)
    assert found.verdict == "inconclusive"
    assert "effective sample size" in " ".join(found.findings())


def with_table(average, **columns):
    planted, (models, table) = replace(inner(average)), inner(average).leaders
    vars(planted)["leaders"] = models, table.assign(**columns)
    return type(average)(planted)


@pytest.fixture(scope="module")
def revisit(average, checked_average):
    """Compare another average of the same models with one walk over the indicators."""
    bare = br.Validation(replace(inner(checked_average), comparisons=()), checked_average.trace)
    jumping = with_indicators(inner(average))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(indicators, "_sample", cache(indicators._sample))
        yield lambda other: check_indicators(bare, inner(other), jumping, **WALKING)


def test_visits_to_the_models_match_their_probabilities(average, revisit):
    found = revisit(average)
    assert found.verdict == "agree"
    assert {"including a", "averaged coefficients[b]"} <= set(found.comparisons["quantity"])
    wrong = with_table(average, probability=lambda table: table["bic_weight"])
    assert revisit(wrong).verdict == "disagree"


def test_a_sampled_average_agrees_within_its_own_error(data, average, revisit):
    options = {"prior": average.prior, "model_prior": average.model_prior}
    sampled = br.average("y ~ a + b + c", data, search="mcmc", **options)
    assert revisit(sampled).verdict == "agree"


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
def test_a_streamed_fit_is_checked_on_the_rows_that_it_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("bayesreg._data.design.reduction._SAMPLE_ROWS", 300)
    rng = np.random.default_rng(3)
    x = rng.normal(size=1000)
    frame = pd.DataFrame({"x": x, "y": 1e10 + x + rng.normal(size=1000)})
    frame.to_csv(tmp_path / "rows.csv", index=False)
    fit = br.fit("y ~ x", br.Source(tmp_path / "rows.csv", chunk_rows=250), prior="flat")
    found = br.check(fit, **SAMPLING)
    assert found.verdict == "agree"
    findings = " ".join(found.findings())
    assert "random 300 of its 1,000 observations" in findings
    assert "compressed" in findings


def test_bad_input_is_refused_before_any_sampling(fit, crime, tmp_path):
    rng = np.random.default_rng(0)
    wide = pd.DataFrame(rng.normal(size=(10, 502))).add_prefix("x")
    br.save(fit, tmp_path / "fit.nc", rows=False)
    large = br.average("y ~ M + So + Ed + Po1 + LF + NW + U1", crime, prior="g")
    for result, options, message in [
        (crime, {}, "check takes what fit"),
        (fit, {"draws": 0}, "draws must be"),
        (fit, {"indicators": True}, "no inclusion indicators"),
        (fit, {"tolerance": 0.1}, "classifier"),
        (large, {"indicators": True}, "limited to 64 models"),
        (br.fit("x0 ~ .", wide, prior="normal(1, 0.05)"), {}, "limited to models of 500"),
        (br.load(tmp_path / "fit.nc"), {}, "saved without them"),
    ]:
        with pytest.raises(br.BayesregError, match=message):
            br.check(result, **options)


def test_a_second_check_compiles_nothing_even_on_a_table_of_another_shape(
    checked_average, simulate, monkeypatch
):
    def refuse(*arguments, **options):
        raise AssertionError("something was compiled")

    other = br.average("y ~ .", simulate(300, 5), prior="hyper-g-n(a=4)")
    monkeypatch.setattr(NumbaLinker, "jit_compile", refuse)
    monkeypatch.setattr(numba, "cfunc", refuse)
    assert br.check(other, **SAMPLING).verdict == "agree"


def test_a_twins_density_is_read_back_from_disk(fit, checked, monkeypatch):
    twin, every = twin_for(inner(fit).model), np.ones(3, bool)
    rows = np.random.default_rng(0).normal(size=(5, 4))
    monkeypatch.setattr(reuse, "_kept", {})
    monkeypatch.delattr(pm, "compile")
    model = reuse.reused(twin.build(every))
    found = CompiledDensity(model).at(rows, [(), (3,)])
    monkeypatch.undo()
    np.testing.assert_allclose(found, sampler_for(model).graphs.log_density(rows))
