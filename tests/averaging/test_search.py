"""Refitting, the kernel and the sampler, as they are met through ``average``."""

import re

import numpy as np
import pandas as pd
import pytest
from numba.core.caching import CacheImpl

import bayesreg as br
from bayesreg._averaging import compiling, search
from bayesreg._averaging.enumeration import run


@pytest.fixture(params=["plain", "kernel", "sampler"])
def options(request, monkeypatch):
    if request.param == "kernel":
        for module in "search", "robustness.akaike":
            monkeypatch.setattr(f"bayesreg._averaging.{module}.KEEP_ALL", 0)
    return {"search": "mcmc", "draws": 500} if request.param == "sampler" else {}


@pytest.mark.filterwarnings("ignore:The (columns|averaged means)")
def test_rounding_is_reported_when_the_data_hold_too_few_digits(simulate, options):
    data = simulate(40, 3)
    assert not [c for c in br.average("y ~ .", data, **options).cautions() if "Rounding" in c]
    with pytest.warns(br.BayesregWarning, match="Rounding may move a log Bayes factor"):
        br.average("y ~ .", data.assign(x0=data.x0 + 1e12), **options)


def test_a_constant_response_is_refused(simulate, options):
    with pytest.raises(br.BayesregError, match="response is constant"):
        br.average("y ~ .", simulate().assign(y=1.0), **options)


@pytest.mark.filterwarnings("ignore:Prior-data conflict")
def test_an_exact_fit_has_no_criteria(simulate, options):
    average = br.average("y ~ .", simulate(noise=0), prior="g", **options)
    assert average.inclusion["bic_weight"].isna().all()
    assert "There are no BIC weights: some models fit the data exactly." in average.cautions()
    assert list(br.sensitivity(average, priors=[], model_priors=[]).inclusion) == ["g"]


def test_the_sampler_gives_its_own_reason_for_having_no_bic(simulate):
    with pytest.warns(br.BayesregWarning, match="no BIC weights"):
        average = br.average("y ~ .", simulate(8, 10), search="mcmc", draws=500)
    with pytest.raises(br.BayesregError, match="Set a maximum size"):
        average.summary(weighting="bic")


def test_sampled_errors_cover_bic_and_the_total_variation(simulate):
    data = simulate(200, 8)
    exact, sampled = br.average("y ~ .", data), br.average("y ~ .", data, search="mcmc", draws=2000)
    stated = sampled.accuracy
    assert stated["bic"].error > stated["sets"].error
    marked = sampled.tables()["inclusion"].accuracy["bic_weight"]
    assert marked.error == sampled.inclusion["bic_mcse"].max()
    assert stated["total_variation"].error > stated["log_evidence"].error
    assert (
        abs(sampled.total_variation - exact.total_variation) < 3 * stated["total_variation"].error
    )


def test_the_effective_sample_size_is_capped():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(400, 4)), columns=list("abcy"))
    found = br.average("y ~ .", data.assign(y=data.y + 0.35 * data.a), search="mcmc", draws=1024)
    assert found.inclusion["ess"].max() == pytest.approx(4096 * np.log10(4096))


@pytest.mark.filterwarnings("ignore:The chains|There are no BIC")
def test_sensitivity_passes_on_the_doubts_of_its_own_searches(simulate, monkeypatch):
    average = br.average("y ~ .", simulate(40, 6))
    monkeypatch.setattr("bayesreg._averaging.mcmc.convergence.MAX_WORK", 1e5)
    with pytest.warns(br.BayesregWarning, match="Under g: "):
        found = br.sensitivity(average, priors=["g"], model_priors=[], search="mcmc")
    assert any("Under g: Sampling stopped" in caution for caution in found.to_dict()["cautions"])


def test_chains_do_not_start_among_models_that_interpolate(monkeypatch):
    from bayesreg._averaging.mcmc.chains import Chains
    from bayesreg._averaging.mcmc.model import COLUMNS

    def stop(self, *_):
        raise StopIteration(max(one.models.counts[:, COLUMNS].max() for one in self.ladders))

    monkeypatch.setattr(Chains, "extend", stop)
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 90))).add_prefix("x")
    with pytest.raises(StopIteration, match=r"^10$"):
        br.average("x0 ~ .", data)


def test_auto_says_why_it_samples(simulate, monkeypatch):
    said = []
    monkeypatch.setattr(search, "announce", said.append)
    monkeypatch.setattr(search, "KEEP_ALL", 0)
    monkeypatch.setattr(search, "PATIENCE", 0)
    assert br.average("y ~ .", simulate(), draws=500).search == "mcmc"
    monkeypatch.setattr(run, "MAX_COLUMNS", 2)
    assert br.average("y ~ .", simulate(), draws=500).search == "mcmc"
    assert "would take more than" in said[0]
    assert "beyond the limits" in said[1]


def test_code_compiles_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr(CacheImpl, "_locator_classes", [])
    assert compiling.cached()(lambda x: x + 1)(1) == 2


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
@pytest.mark.parametrize("gap", [1e-7, 1e-8])
def test_the_kernel_keeps_its_stated_bound_under_collinearity(monkeypatch, gap):
    rng = np.random.default_rng(0)
    x = rng.normal(3, 1, size=(60, 16))
    x[:, 1] = x[:, 0] + gap * rng.normal(size=60)
    data = pd.DataFrame(x).add_prefix("x").assign(y=x[:, 0] + x[:, 2] / 2 + rng.normal(size=60))
    options = {"prior": "g", "model_prior": "uniform"}
    exact = br.average("y ~ .", data, **options).marginals
    monkeypatch.setattr("bayesreg._averaging.search.KEEP_ALL", 0)
    average = br.average("y ~ .", data, **options)
    (bound,) = re.findall(r"accurate only to (\S+) of an sd", " ".join(average.cautions()))
    found = average.marginals
    error = np.max(np.abs([found.mean - exact.mean, found.sd - exact.sd]) / exact.sd)
    assert average._inner.searched.exact.sample.draws
    assert error <= float(bound) < 0.1


def test_an_unused_checkpoint_is_among_the_cautions(simulate, tmp_path):
    with pytest.warns(br.BayesregWarning, match="no checkpoint") as raised:
        found = br.average("y ~ .", simulate(), model_prior="dilution", checkpoint=tmp_path / "run")
    assert str(raised[0].message) in found.cautions()


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
def test_a_term_that_was_never_drawn_still_has_its_estimates(simulate):
    data, options = simulate(200, 8), {"prior": "g", "model_prior": "bernoulli(1e-5)"}
    exact = br.average("y ~ .", data, **options)
    sampled = br.average("y ~ .", data, search="mcmc", draws=5000, **options)
    rare = exact.inclusion.index[exact.inclusion["posterior"] < 1e-5]
    assert len(rare) > 1
    for conditional in False, True:
        found, expected = (
            each.summary(conditional=conditional).loc[rare, ["mean", "sd"]]
            for each in (sampled, exact)
        )
        assert (found - expected).abs().div(expected["sd"], axis=0).max(axis=None) < 0.05
    np.testing.assert_allclose(sampled.signs.loc[rare], exact.signs.loc[rare], rtol=0.05)
    assert np.isnan(br.jointness(sampled).pairs.at[tuple(rare[:2]), "jointness"])
