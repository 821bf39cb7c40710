import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.compile.ops import wrap_py
from scipy import stats

import bayesreg as br
from bayesreg._validation.pymc.bridge import bridge
from bayesreg._validation.pymc.sampler import sampler_for

X, Y = np.array([0.5, 1.0, -2.0]), np.array([1.0, 2.5, -3.0])
PRIOR = br.Gaussian(0, 1)


@pytest.fixture(scope="module")
def compiled_line():
    with pm.Model() as model:
        x = pm.Data("x", X)
        slope = pm.Normal("slope")
        pm.Deterministic("unnamed_dimension", slope * np.ones(2), dims=(None,))
        pm.Normal("y", slope * x, 1, observed=pm.Data("seen", Y), shape=x.shape[0])
    with pytest.MonkeyPatch.context() as patch:  # a user's model needs no private call
        patch.delattr("bayesreg._validation.pymc.compiled.internals")
        sampler_for(model).sample(20, 1)
    return model


@pytest.fixture
def line(compiled_line, monkeypatch):
    """A model that may be sampled, but not compiled again."""
    monkeypatch.delattr("nutpie.compile_pymc_model")
    yield compiled_line
    pm.set_data({"x": X, "seen": Y}, model=compiled_line)


def claims(y):
    return {
        "posterior": {"slope": PRIOR.update(X[:, None], y, noise_cov=1)},
        "log_evidence": PRIOR.predict(X[:, None], noise_cov=1).logpdf(y),
    }


def test_a_seed_repeats_its_draws_and_nothing_is_printed(line, capfd):
    first, again, other = (
        sampler_for(line).sample(50, 2, seed)["posterior"]["slope"].values for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.isin(other, first).any()
    assert capfd.readouterr() == ("", "")


def test_changed_data_reach_the_draws_the_identity_and_the_bridge(line):
    before = br.assert_valid(line, **claims(Y))
    pm.set_data({"seen": Y + 3}, model=line)
    br.assert_valid(line, **claims(Y + 3))
    failed = br.validate(line, **claims(Y)).comparisons.query("outcome == 'fail'")
    assert {"mean", "density", "log evidence"} <= set(failed["statistic"])
    with pytest.raises(br.BayesregError, match="other values of 'y'"):
        br.validate(line, **claims(Y + 3), trace=before.trace)


def test_a_second_validation_compiles_nothing_even_for_another_number_of_rows(monkeypatch):
    with pm.Model() as model:
        x = pm.Data("x", np.eye(2))
        b = pm.Normal("b", shape=x.shape[1])
        pm.Deterministic("total", b.sum())
        pm.Normal("y", x @ b, 1, observed=pm.Data("seen", np.ones(2)), shape=x.shape[0])

    def verdict(x, y):
        pm.set_data({"x": x, "seen": y}, model=model)
        prior = br.Gaussian(np.zeros(x.shape[1]), 1)
        b = prior.update(x, y, noise_cov=1)
        return br.validate(
            model, posterior={"b": b}, mean={"total": b.mean.sum()}, draws=1000,
            predictive={"y": b.predict(x, noise_cov=1)},
            log_evidence=prior.predict(x, noise_cov=1).logpdf(y),
        ).verdict  # fmt: skip

    assert verdict(np.eye(2), np.ones(2)) == "agree"
    monkeypatch.delattr("nutpie.compile_pymc_model")
    monkeypatch.delattr(pm.Model, "compile_fn")
    rng = np.random.default_rng(0)
    assert verdict(rng.normal(size=(7, 2)), rng.normal(size=7)) == "agree"
    monkeypatch.undo()
    assert verdict(rng.normal(size=(7, 3)), rng.normal(size=7)) == "agree"


def test_coordinates_may_be_dates_periods_or_intervals():
    coords = {
        "day": pd.date_range("2020-01-01", periods=2, tz="UTC"),
        "month": pd.period_range("2020-01", periods=2, freq="M"),
        "band": pd.interval_range(0, 2),
    }
    with pm.Model(coords=coords) as model:
        pm.Normal("x", dims=tuple(coords))
    result = br.assert_valid(model, mean={"x": np.zeros((2, 2, 2))}, draws=2000)
    for dim, labels in coords.items():
        assert list(result.trace["posterior"].indexes[dim]) == list(labels)


def test_draws_from_other_predictors_are_refused(line):
    trace = sampler_for(line).sample(50, 2)
    pm.set_data({"x": 2 * X}, model=line)
    with pytest.raises(br.BayesregError, match="other values of 'x'"):
        br.validate(line, mean={"slope": 0}, trace=trace)


def test_the_bridge_counts_each_angle_once(monkeypatch, exact_draws):
    with pm.Model() as model:
        pm.VonMises("angle", 0, 0.2)
    angle = stats.vonmises(0.2)
    # SciPy's density repeats with each turn, as PyMC's does, and needs no compiling.
    monkeypatch.setattr(sampler_for(model), "log_density", lambda rows: angle.logpdf(rows[:, 0]))
    result = br.validate(model, log_evidence=0, trace={"angle": exact_draws(angle)})
    assert result.verdict == "agree"
    assert result.detectable["log evidence"] < 0.03


def test_the_gap_of_an_approximate_evidence_is_not_called_a_constant(line):
    rough = claims(Y)["log_evidence"] + np.log(2)
    result = br.validate(line, log_evidence=rough, tolerance=0.1, draws=1000)
    assert result.verdict == "disagree"
    assert "constant" not in result.findings()[1]


def test_a_normalisation_that_was_assumed_is_said_to_be_so(line):
    right = claims(Y)
    density = right.pop("posterior")["slope"].logpdf
    result = br.assert_valid(line, log_density=density, **right, draws=1000)
    assert any("taken to be normalised" in finding for finding in result.findings())


def test_a_predictive_at_new_data_leaves_the_model_as_it_was(line):
    new = np.array([4.0, -1.0])
    predicted = claims(Y)["posterior"]["slope"].predict(new[:, None], noise_cov=1)
    result = br.assert_valid(line, predictive={"y": predicted}, new_data={"x": new})
    assert "correlation" in set(result.comparisons["statistic"])
    assert np.array_equal(line["x"].get_value(), X)
    with pytest.raises(br.BayesregError, match=r"no pm\.Data 'X'\. Did you mean 'x'"):
        br.validate(line, predictive={"y": predicted}, new_data={"X": new})


def test_the_error_of_bridge_sampling_is_calibrated(study):
    counts = study("beta_binomial")
    model, right = counts.model(), counts.claims()["log_evidence"]
    sampler = sampler_for(model)
    found = [bridge(model, sampler.sample(500, 2, seed, tune=300), seed=seed) for seed in range(40)]
    z = np.array([(estimate - right) / error for estimate, error in found])
    assert abs(z.mean()) < 0.5
    assert 0.65 < z.std() < 1.35


def test_a_sampled_model_can_still_be_pickled(line):
    assert sampler_for(cloudpickle.loads(cloudpickle.dumps(line))) is not sampler_for(line)


def test_adding_a_variable_replaces_the_sampler():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        br.assert_valid(model, posterior={"mu": stats.norm()}, draws=0)
        pm.Normal("y", mu, 1, observed=2.0)
    br.assert_valid(model, posterior={"mu": stats.norm(1, 0.5**0.5)}, draws=0)


def test_a_discrete_variable_is_sampled_by_pymc_itself(capfd):
    with pm.Model() as model:
        switch = pm.Bernoulli("switch", 0.3)
        pm.Normal("y", switch, 1, observed=1.2)
    off, on = 0.7 * stats.norm(0, 1).pdf(1.2), 0.3 * stats.norm(1, 1).pdf(1.2)
    right = {"switch": stats.bernoulli(on / (on + off))}
    result = br.assert_valid(model, posterior=right, log_evidence=np.log(on + off), draws=1000)
    assert capfd.readouterr().out == ""
    assert br.validate(model, mean={"switch": 0.3}, trace=result.trace).verdict == "disagree"
    unchecked = br.validate(model, log_evidence=np.log(on + off), trace=result.trace)
    assert unchecked.verdict == "inconclusive"
    again = br.validate(model, posterior=right, draws=1000)
    assert again.trace["posterior"].equals(result.trace["posterior"])


def test_too_few_draws_are_inconclusive(line):
    result = br.validate(line, **claims(Y), draws=40)
    assert result.verdict == "inconclusive"
    assert any("effective sample size" in finding for finding in result.findings())


@wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])
def black_box(x):
    return np.array(-(x**2) / 2)


def test_a_likelihood_without_a_gradient_is_sampled_and_bridged():
    with pm.Model() as model:
        pm.Potential("likelihood", black_box(pm.Normal("x")))
    br.assert_valid(model, sd={"x": 0.5**0.5}, log_evidence=-np.log(2) / 2, draws=800, chains=2)


def test_divergences_get_one_retry_with_smaller_steps(line, monkeypatch):
    sampler, targets = sampler_for(line), []
    trace = sampler.sample(1000, 2)
    trace["sample_stats"]["diverging"].values[0, :5] = True

    def sample(*args, target_accept=None, **options):
        targets.append(target_accept)
        return trace

    monkeypatch.setattr(sampler, "sample", sample)
    assert br.validate(line, **claims(Y)).verdict == "inconclusive"
    assert targets == [None, 0.99]


def test_a_narrow_failure_is_tried_again_unless_the_draws_were_given(line):
    trace = br.validate(line, **claims(Y), draws=1000).trace
    row = br.validate(line, mean={"slope": 0}, trace=trace).comparisons.iloc[0]
    narrow = {"slope": row["estimate"] + 4 * row["mcse"]}
    given, drawn = (br.validate(line, mean=narrow, draws=1000, trace=t) for t in (trace, None))
    assert (given.verdict, given.trace["posterior"].sizes["draw"]) == ("disagree", 1000)
    assert (drawn.verdict, drawn.trace["posterior"].sizes["draw"]) == ("disagree", 4000)
