import _thread
import threading
from dataclasses import replace
from itertools import product

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import betaln, expit, logsumexp

from bayesreg import average
from bayesreg._averaging.mcmc import convergence, run
from bayesreg._averaging.mcmc.chains import Chains
from bayesreg._averaging.mcmc.model import (
    ChainState,
    blank_models,
    flip,
    rebuild,
    residual_with,
    residual_without,
)
from bayesreg._averaging.mcmc.problem import lay_out
from bayesreg._averaging.space.prior_sums import sum_prior
from bayesreg._averaging.space.spaces import Subsets
from bayesreg._core.errors import BayesregError
from bayesreg._core.factor import Factor
from bayesreg._models.coefficients.curves import curve_of, null_log_evidence
from bayesreg.priors import G, ZellnerSiow


def problem(x, y, widths=None, weights=None, **changes):
    widths = widths or [1] * x.shape[1]
    count = len(widths)
    space = Subsets(
        tuple(f"t{i}" for i in range(count)),
        np.r_[-1, np.repeat(np.arange(count), widths)],
        ((),) * count,
        np.zeros(count, bool),
        count,
        len(y) - 2,
        np.zeros(count + 1),
        np.zeros(count),
    )
    factor = Factor.from_rows(np.column_stack([np.ones(len(y)), x]), y, weights)
    return factor, replace(space, **changes)


def sample(factor, space, prior=None, seed=0, **options):
    return run.Sampler(space, sum_prior(space), seed, **options).compiled(
        factor, curve_of(prior or G())
    )


def residual(factor, columns):
    x, y = factor.r[:, columns], factor.r[:, -1]
    return np.sum((y - x @ np.linalg.lstsq(x, y)[0]) ** 2) / factor.tss


def refit_all(factor, space, prior=None):
    """Return every allowed model, and its log p(M) p(y | M) exactly and by BIC."""
    prior, n = prior or G(), factor.n
    models = np.array(list(product([False, True], repeat=len(space.terms))))
    keep = models[:, space.forced].all(axis=1) & (models.sum(axis=1) <= space.max_size)
    for t, parents in enumerate(space.parents):
        keep &= ~models[:, t] | models[:, list(parents)].all(axis=1)
    models = models[keep & (models @ space.widths <= space.max_columns)]
    k = models @ space.widths
    rho = np.array([residual(factor, np.flatnonzero(c)[1:]) for c in space.columns(models)])
    exact = np.full(len(models), null_log_evidence(factor))
    for size in set(k) - {0}:
        exact[k == size] += curve_of(prior).shrinkage(n, size, rho[k == size]).log_bayes_factor
    fit = -n / 2 * (np.log(2 * np.pi * rho * factor.tss / n) + 1) + factor.log_weight / 2
    log_prior = space.log_weight(models) - logsumexp(space.log_weight(models))
    return models, exact + log_prior, fit - (k + 2) / 2 * np.log(n) + log_prior


def misses(found, models, log_weights):
    """Return the misses and the stated errors of inclusion, sizes and the log total."""
    total = logsumexp(log_weights)
    weights = np.exp(log_weights - total)
    sizes = np.bincount(models.sum(axis=1), weights, len(found.sizes))
    miss = np.r_[
        expit(found.log_odds) - weights @ models, found.sizes - sizes, found.log_total - total
    ]
    return miss, np.r_[found.errors["inclusion"], found.errors["sizes"], found.errors["log_total"]]


def assert_agrees(found, models, log_weights):
    miss, error = misses(found, models, log_weights)
    np.testing.assert_array_less(np.abs(miss), 4.5 * error + 1e-12)
    weights = np.exp(log_weights - logsumexp(log_weights))
    gap = found.sample.weights @ found.sample.models - weights @ models
    assert np.abs(gap).max() < 4.5 * found.sample.error


@pytest.fixture(scope="module")
def collinear():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(60, 10)) + rng.normal(size=(60, 1))
    x[:, 1] = x[:, 0] + 0.1 * rng.normal(size=60)
    x[:, 3] = x[:, 2] + 0.1 * rng.normal(size=60)
    x[:, 6] = x[:, 4] - x[:, 5] + 0.1 * rng.normal(size=60)
    return problem(x, x[:, 0] + x[:, 2] + x[:, 6] + 1.5 * rng.normal(size=60))


def single_model(factor, space):
    layout = lay_out(factor, space)
    model = ChainState(*(part[0] for part in blank_models(layout, 1)))
    rebuild(layout, model)
    return layout, model


@given(st.lists(st.integers(0, 4), max_size=25), st.integers(0, 99))
def test_any_path_of_flips_equals_refitting(path, seed):
    rng = np.random.default_rng(seed)
    factor, space = problem(rng.normal(size=(14, 8)), rng.normal(size=14), [1, 3, 1, 2, 1])
    layout, model = single_model(factor, space)
    for term in path:
        foresee = residual_without if model.inside[term] else residual_with
        foreseen = foresee(model, layout.start[term], space.widths[term])
        flip(layout, model, term)
        rho = residual(factor, np.flatnonzero(space.columns(model.inside[None]))[1:])
        np.testing.assert_allclose([foreseen, model.squares[-1]], rho, rtol=1e-11)


def test_no_drift_on_raw_powers():
    rng = np.random.default_rng(0)
    t = np.linspace(-9, -3, 40)
    x, y = t[:, None] ** np.arange(1, 9), np.sin(2 * t) + 0.01 * rng.normal(size=40)
    layout, model = single_model(*problem(x, y))
    for term in rng.integers(8, size=2000):
        flip(layout, model, term)
    for term in np.flatnonzero(~model.inside):
        flip(layout, model, term)
    with mpmath.workdps(60):
        norm = mpmath.qr_solve(mpmath.matrix(np.c_[np.ones(40), x]), mpmath.matrix(y))[1]
    assert model.squares[-1] == pytest.approx(float(norm**2) / (40 * y.var()), rel=1e-6)


def test_default_run_reaches_its_error(collinear):
    survey = sample(*collinear)
    models, exact, bic = refit_all(*collinear)
    assert_agrees(survey.exact, models, exact)
    assert_agrees(survey.bic, models, bic)
    assert survey.exact.errors["inclusion"].max() <= 0.002
    assert survey.diagnostics["r_hat"].max() < 1.1
    assert not survey.cautions
    np.testing.assert_array_equal(survey.exact.top, models[np.argsort(-exact)[:100]])


def test_errors_are_calibrated_on_a_collinear_design(collinear):
    models, exact, _ = refit_all(*collinear)
    runs = [sample(*collinear, seed=seed, draws=500).exact for seed in range(16)]
    z = np.array([np.divide(*misses(found, models, exact)) for found in runs])
    assert 0.7 < np.sqrt(np.mean(z[:, :10] ** 2)) < 1.3
    assert np.sqrt(np.mean(z[:, -1] ** 2)) < 1.5


@pytest.mark.parametrize("limits", [{}, {"max_size": 4}, {"max_columns": 6}])
def test_groups_heredity_forcing_and_limits(limits):
    rng = np.random.default_rng(2)
    x = rng.normal(size=(40, 12))
    factor, space = problem(
        x,
        0.5 * x[:, [0, 2, 5, 9]].sum(axis=1) + rng.normal(size=40),
        [1, 3, 1, 3, 1, 2, 1],
        rng.uniform(1, 3, 40),
        parents=((), (), (), (0, 1), (0, 2), (), ()),
        forced=np.arange(7) == 6,
        size_weight=rng.normal(size=8),
        term_weight=rng.normal(size=7),
        **limits,
    )
    survey = sample(factor, space, ZellnerSiow(), draws=8000)
    models, exact, bic = refit_all(factor, space, ZellnerSiow())
    assert_agrees(survey.exact, models, exact)
    assert_agrees(survey.bic, models, bic)
    assert survey.exact.log_odds[6] == np.inf
    np.testing.assert_array_equal(survey.exact.top, models[np.argsort(-exact)])


def two_rival_pairs():
    """Either pair explains y by its difference, no single term helps, and only two terms fit."""
    rng = np.random.default_rng(3)
    signal, a, b = rng.normal(size=(3, 200))
    x = np.column_stack([a, a + 0.05 * signal, b, b + 0.05 * signal, rng.normal(size=(200, 4))])
    x[:, :4] += 1e-3 * rng.normal(size=(200, 4))
    return problem(x, signal + 0.5 * rng.normal(size=200), max_size=2)


def test_tempering_crosses_between_isolated_modes():
    factor, space = two_rival_pairs()
    survey = sample(factor, space, draws=20_000)
    assert_agrees(survey.exact, *refit_all(factor, space)[:2])
    assert survey.exact.errors["inclusion"].max() < 0.05


def test_stuck_chains_are_reported(monkeypatch):
    monkeypatch.setattr(convergence, "HOT", 0.0)
    monkeypatch.setattr(convergence, "COOL", 0.0)
    survey = sample(*two_rival_pairs(), draws=200, chains=16)
    assert "chains disagree" in survey.cautions[0]
    assert survey.exact.errors["inclusion"][0] > 0.05
    assert np.isnan(survey.exact.log_total)


def test_certain_terms_have_finite_odds_and_some_error():
    rng = np.random.default_rng(4)
    x = rng.normal(size=(50_000, 3))
    factor, space = problem(x, 3 * x[:, 1] + rng.normal(size=50_000), parents=((), (0,), ()))
    found = sample(factor, space, draws=1000, chains=1).exact
    assert np.isfinite(found.log_odds).all()
    assert (found.errors["inclusion"] > 0).all()
    assert_agrees(found, *refit_all(factor, space)[:2])


def test_rounding_next_to_one_is_not_taken_for_slow_mixing():
    rng = np.random.default_rng(8)
    x = rng.normal(size=(100, 8))
    factor, space = problem(x, x @ np.linspace(0, 1.4, 8) + rng.normal(size=100))
    for seed in range(10):
        assert sample(factor, space, draws=200, seed=seed).exact.errors["inclusion"].max() < 0.02


def test_every_term_forced(collinear):
    factor, space = collinear
    space = replace(space, forced=np.ones(10, bool))
    survey = sample(factor, space)
    assert_agrees(survey.exact, *refit_all(factor, space)[:2])


def test_threads_do_not_matter_and_seeds_do(collinear):
    one, three, other = (
        sample(*collinear, draws=100, **options).exact
        for options in ({"threads": 1}, {"threads": 3}, {"seed": 1})
    )
    np.testing.assert_array_equal(one.log_odds, three.log_odds)
    assert (one.log_odds != other.log_odds).all()


def test_growth_data_match_the_manual_of_bms(data_dir):
    data = pd.read_csv(data_dir / "fls_growth.csv")
    x = data.drop(columns="y")
    found = sample(*problem(x.to_numpy(), data.y.to_numpy()), G(41**2), draws=8000).exact
    inclusion = pd.Series(expit(found.log_odds), x.columns)
    published = {"GDP60": 0.999, "Confucian": 0.988, "LifeExp": 0.94, "EquipInv": 0.92}
    np.testing.assert_allclose(inclusion[list(published)], list(published.values()), atol=0.02)


def test_a_thousand_predictors():
    rng = np.random.default_rng(5)
    x, sizes = rng.normal(size=(200, 1000)), np.arange(1001)
    y = x[:, :5].sum(axis=1) + rng.normal(size=200)
    survey = sample(*problem(x, y, size_weight=betaln(1 + sizes, 1001 - sizes)), draws=128)
    assert np.flatnonzero(survey.exact.log_odds > 0).tolist() == [0, 1, 2, 3, 4]
    assert np.isnan(survey.bic.log_odds).all()
    assert any("no BIC weights" in caution for caution in survey.cautions)


def test_singular_models_are_left_out():
    rng = np.random.default_rng(6)
    x = rng.normal(size=(30, 5))
    x[:, 1], x[:, 4] = 2 * x[:, 0], 7
    factor, space = problem(x, x[:, 0] + rng.normal(size=30))
    survey = sample(factor, space, draws=2000)
    models, exact, _ = refit_all(factor, space)
    regular = ~(models[:, 0] & models[:, 1] | models[:, 4])
    assert_agrees(survey.exact, models[regular], exact[regular])
    assert any("linearly dependent" in caution for caution in survey.cautions)
    with pytest.raises(BayesregError, match="forced terms are linearly dependent"):
        sample(factor, replace(space, forced=np.arange(5) < 2))


def test_rounding_is_reported():
    rng = np.random.default_rng(7)
    x = rng.normal(size=(100, 4))
    survey = sample(*problem(x, x[:, 0] + 1e-11 * rng.normal(size=100)), ZellnerSiow(), draws=200)
    assert any("Rounding may move" in caution for caution in survey.cautions)


def test_limit_on_work_is_reported(collinear, monkeypatch):
    monkeypatch.setattr(convergence, "MAX_WORK", 1e7)
    survey = sample(*collinear)
    assert any("limit on work" in caution for caution in survey.cautions)
    assert_agrees(survey.exact, *refit_all(*collinear)[:2])


def test_interrupt_stops_the_chains(collinear, monkeypatch, interruptible):
    extend = Chains.extend

    def endless(self, sweeps, heat, pool, report):
        threading.Timer(0.2, _thread.interrupt_main).start()
        extend(self, 10**12, heat, pool, report)

    monkeypatch.setattr(Chains, "extend", endless)
    before = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        sample(*collinear)
    assert threading.active_count() <= before + 1  # the timer may still be ending


@pytest.mark.parametrize("options", [{"draws": 3}, {"chains": 0}, {"threads": 0}, {"seed": -1}])
def test_bad_options(attitude, options):
    with pytest.raises(BayesregError, match=next(iter(options))):
        average("rating ~ .", attitude, search="mcmc", **options)
