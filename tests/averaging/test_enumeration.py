"""The compiled enumeration against refitting every model, and against mpmath."""

import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations
from types import SimpleNamespace
from unittest import mock

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit

from bayesreg._averaging.enumeration import plan
from bayesreg._averaging.enumeration.job import Job
from bayesreg._averaging.enumeration.run import best_subsets, enumerate_models, estimate_seconds
from bayesreg._averaging.enumeration.totals import DRAWS, LEADERS
from bayesreg._averaging.space.prior_sums import sum_prior
from bayesreg._averaging.space.spaces import Subsets
from bayesreg._averaging.weights.refitting import refit_all, score_models
from bayesreg._core.errors import BayesregError
from bayesreg._core.factor import Factor
from bayesreg._core.joint import pooled_moments
from bayesreg._core.quadrature import normalise
from bayesreg._core.subsets import AliasedError
from bayesreg._models.coefficients.curves import null_log_evidence
from bayesreg._models.model import Model
from bayesreg.priors import EmpiricalBayes, G, HyperG, HyperGN, Robust, ZellnerSiow

PRIORS = [G(), G(3.0), ZellnerSiow(), HyperG(), HyperGN(), Robust(), EmpiricalBayes()]


def factor_of(x, y, weights=None):
    return Factor.from_rows(np.column_stack([np.ones(len(y)), x]), y, weights)


def subsets(n, widths, **changes):
    count = len(widths)
    space = Subsets(
        terms=tuple(f"x{i}" for i in range(count)),
        owner=np.r_[-1, np.repeat(np.arange(count), widths)],
        parents=((),) * count,
        forced=np.zeros(count, bool),
        max_size=count,
        max_columns=n - 2,
        size_weight=np.zeros(count + 1),
        term_weight=np.zeros(count),
    )
    return replace(space, **changes)


def simulate(n, p, effect=0.2, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    return x, x @ (effect * rng.normal(size=p)) + rng.normal(size=n)


def enumerated(factor, prior, space, seed=0, **options):
    return enumerate_models(
        *linear(factor, prior).method.curve, space, sum_prior(space), seed=seed, **options
    )


def linear(factor, prior):
    """Return the model of a bare factor."""
    size = len(factor.means) - 1
    encoder = SimpleNamespace(
        has_intercept=True,
        candidates=np.ones((1, size), bool),
        names=range(size),
        classes=None,
        dependence=None,
        schema=SimpleNamespace(family=None),
    )
    return Model.of(SimpleNamespace(factor=factor, summary=factor, encoder=encoder), prior)


def refitted(factor, prior, space):
    return refit_all(linear(factor, prior), space, sum_prior(space), 0)


def evidence_and_bic(factor, prior, space, models):
    scores = score_models(linear(factor, prior), space, models)
    return scores.log_evidence, scores.bic(factor.n)


@contextmanager
def cut(tail, chunk_work=plan.CHUNK_WORK):
    """Choose the split that a large problem would get by itself."""
    with mock.patch.multiple(plan, cheapest_tail=lambda *_: (tail, 0), CHUNK_WORK=chunk_work):
        yield


def assert_same_moments(found, expected, tolerance):
    sd = np.sqrt(np.diag(expected.covariance)) + 1e-100
    np.testing.assert_allclose(found.mean / sd, expected.mean / sd, rtol=1e-12, atol=tolerance)
    gap = (found.covariance - expected.covariance) / np.outer(sd, sd)
    np.testing.assert_allclose(gap, 0, atol=tolerance)
    assert found.noise == pytest.approx(expected.noise, rel=tolerance)


def assert_same_tallies(found, expected, tolerance):
    for mine, theirs in [(found.exact, expected.exact), (found.bic, expected.bic)]:
        assert mine.log_total == pytest.approx(theirs.log_total, abs=tolerance, rel=0)
        np.testing.assert_allclose(mine.log_odds, theirs.log_odds, atol=tolerance, rtol=0)
        np.testing.assert_allclose(mine.sizes, theirs.sizes, atol=tolerance, rtol=0)


def assert_matches_refitting(found, factor, prior, space, tolerance=1e-8):
    expected = refitted(factor, prior, space)
    assert_same_tallies(found, expected, tolerance)
    # Models can tie, so the lists are compared by weight.
    for kind, scale, name in [(0, 1, "exact"), (1, -0.5, "bic")]:
        ranked = [
            scale * evidence_and_bic(factor, prior, space, top)[kind] + space.log_weight(top)
            for top in (getattr(found, name).top, getattr(expected, name).top)
        ]
        np.testing.assert_allclose(*ranked, atol=tolerance, rtol=0)
    sample = expected.exact.sample
    stacks = linear(factor, prior).condition(space.columns(sample.models))
    moments = pooled_moments((stack, sample.weights[rows]) for rows, stack in stacks)
    assert_same_moments(found.moments, moments, tolerance)


@st.composite
def problems(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    count, n = int(rng.integers(1, 11)), int(rng.choice([7, 12, 40, 300]))
    widths = rng.choice([1, 1, 2, 3], count) if draw(st.booleans()) else np.ones(count, int)
    parents, density = [], draw(st.sampled_from([0, 0.15, 0.4]))
    for term in range(count):
        direct = np.flatnonzero(rng.random(term) < density).tolist()
        parents.append(set(direct).union(*(parents[parent] for parent in direct)))
    forced = np.zeros(count, bool)
    if draw(st.booleans()):
        term = int(rng.integers(count))
        forced[[term, *parents[term]]] = widths[[term, *parents[term]]].sum() <= n - 2
    shuffled = rng.permutation(count)
    place = np.argsort(shuffled)
    space = subsets(
        n,
        widths[shuffled],
        parents=tuple(tuple(int(place[p]) for p in parents[term]) for term in shuffled),
        forced=forced[shuffled],
        max_size=int(rng.integers(forced.sum(), count + 1)) if draw(st.booleans()) else count,
        size_weight=rng.normal(size=count + 1),
        term_weight=rng.normal(size=count),
    )
    x, y = simulate(n, widths.sum(), rng.choice([0, 0.3, 3]), rng)
    x = (x + 5) * 10 ** rng.uniform(-6, 6, x.shape[1])
    weights = rng.uniform(1, 9, n) if draw(st.booleans()) else None
    return factor_of(x, y, weights), space, int(rng.integers(count - forced.sum() + 1))


@settings(max_examples=60)
@given(problems(), st.sampled_from(PRIORS), st.sampled_from([1, plan.CHUNK_WORK]))
def test_enumeration_equals_refitting_every_model(problem, prior, chunk_work):
    factor, space, tail = problem
    with cut(tail, chunk_work):
        found = enumerated(factor, prior, space)
    assert_matches_refitting(found, factor, prior, space)
    assert not found.cautions
    sample = found.exact.sample
    assert (sample.error, sample.draws) == (0, 0)
    np.testing.assert_allclose(sample.weights @ sample.models, expit(found.exact.log_odds), 0, 1e-9)


@pytest.mark.parametrize("prior", [G(), G(0.5), Robust()], ids=str)
@pytest.mark.parametrize("n", [15, 128, 1001])
def test_a_deep_tail_equals_refitting(prior, n):
    rng = np.random.default_rng(n)
    weights = {"size_weight": rng.normal(size=14), "term_weight": rng.normal(size=13)}
    factor, space = factor_of(*simulate(n, 13, effect=n**-0.5)), subsets(n, [1] * 13, **weights)
    with cut(8):
        assert_matches_refitting(enumerated(factor, prior, space), factor, prior, space)


@given(problems())
def test_best_subsets_are_the_best_of_all(problem):
    factor, space, tail = problem
    with cut(tail):
        models, rss = best_subsets(factor, space)

    def refit(model):
        x, y = factor.r[:, np.flatnonzero(space.columns(model[None])[0])[1:]], factor.r[:, -1]
        basis = np.linalg.qr(x)[0]
        return np.sum((y - basis @ (basis.T @ y)) ** 2)

    everything = space.every_model()
    least = pd.Series(map(refit, everything)).groupby(everything.sum(axis=1)).min()
    np.testing.assert_array_equal(models.sum(axis=1), least.index)
    np.testing.assert_allclose(rss, least, rtol=1e-8)
    np.testing.assert_allclose([*map(refit, models)], least, rtol=1e-8)


@pytest.mark.parametrize("tail", [0, 3, 9])
@pytest.mark.parametrize("prior", [G(), ZellnerSiow()], ids=str)
def test_log_odds_stay_finite_where_probabilities_underflow(prior, tail):
    x, y = simulate(50_000, 9, effect=np.r_[np.full(6, 1.5), 0.01, 0, 0])
    factor, space = factor_of(x, y), subsets(50_000, [1] * 9)
    with cut(tail):
        found = enumerated(factor, prior, space)
    assert 10_000 < found.exact.log_odds.max() < np.inf
    assert_matches_refitting(found, factor, prior, space, 1e-7)


@pytest.mark.parametrize("prior", [G(), HyperGN()], ids=str)
def test_faint_models_can_be_passed_over_without_changing_the_odds(prior):
    # Far more models than leaders, so that the pools stop asking for faint ones. With no tail,
    # every model is its own reference and none is faint.
    x, y = simulate(5000, 17, effect=np.r_[np.full(15, 0.6), 0.02, 0])
    surveys = []
    for tail in (12, 0):
        with cut(tail):
            surveys.append(enumerated(factor_of(x, y), prior, subsets(5000, [1] * 17)))
    assert_same_tallies(*surveys, 1e-9)
    assert_same_moments(*(survey.moments for survey in surveys), 1e-8)
    np.testing.assert_array_equal(*(survey.exact.top for survey in surveys))


def test_a_first_model_far_below_the_best_does_not_overflow():
    # Alone, the two that matter look weakest, so the walk meets them last.
    x, noise = simulate(20_000, 6, effect=0)
    x[:, 5] = x[:, 4] + 0.01 * np.random.default_rng(1).normal(size=len(x))
    y = 300 * (x[:, 4] - x[:, 5]) + x[:, 0] - x[:, 1] + x[:, 2] - x[:, 3] + noise
    factor, space = factor_of(x, y), subsets(len(y), [1] * 6, max_size=3)
    with cut(6), mock.patch.object(Job, "_walk", autospec=True, side_effect=Job._walk) as walk:
        found = enumerated(factor, G(), space)
    # One call loads the kernel, and the only chunk needs two.
    assert walk.call_count == 3
    assert found.exact.top[0, 4:].all()
    assert_same_tallies(found, refitted(factor, G(), space), 1e-7)


def test_many_predictors_with_a_maximum_size():
    x, y = simulate(30, 150)
    factor, space = factor_of(x, y), subsets(30, [1] * 150, max_size=2)
    assert_matches_refitting(enumerated(factor, G(), space), factor, G(), space)


def test_all_pairwise_interactions_with_heredity():
    pairs = list(combinations(range(9), 2))
    x, y = simulate(60, 9)
    x = np.column_stack([x, *(x[:, a] * x[:, b] for a, b in pairs)])
    space = subsets(60, [1] * 45, parents=((),) * 9 + tuple(pairs), max_size=6)
    factor = factor_of(x, y)
    assert_matches_refitting(enumerated(factor, G(), space), factor, G(), space)


@pytest.fixture(scope="module")
def diffuse():
    x, y = simulate(80, 20, effect=0.1)
    return x, y, enumerated(factor_of(x, y), ZellnerSiow(), subsets(80, [1] * 20))


def test_the_order_of_columns_does_not_matter(diffuse):
    x, y, expected = diffuse
    # Another cut also sends every model down another path.
    with cut(7):
        found = enumerated(factor_of(x[:, ::-1], y), ZellnerSiow(), subsets(80, [1] * 20))
    back = np.r_[0, 20:0:-1]
    tallies = [replace(t, log_odds=t.log_odds[::-1]) for t in (found.exact, found.bic)]
    assert_same_tallies(replace(found, exact=tallies[0], bic=tallies[1]), expected, 1e-10)
    np.testing.assert_array_equal(found.exact.top[:, ::-1], expected.exact.top)
    mean, covariance = found.moments.mean[back], found.moments.covariance[np.ix_(back, back)]
    moments = replace(found.moments, mean=mean, covariance=covariance)
    assert_same_moments(moments, expected.moments, 1e-10)


def test_the_number_of_threads_changes_nothing_and_the_seed_only_the_draws(diffuse):
    x, y, _ = diffuse
    problem = factor_of(x, y), G(), subsets(80, [1] * 20)
    with cut(9, 1e6):
        one, five = (enumerated(*problem, threads=threads) for threads in (1, 5))
        reseeded = enumerated(*problem, seed=1)
    for other in (five, reseeded):
        assert_same_tallies(other, one, 0)
        np.testing.assert_array_equal(other.moments.covariance, one.moments.covariance)
    np.testing.assert_array_equal(five.exact.sample.models, one.exact.sample.models)
    np.testing.assert_array_equal(five.exact.sample.weights, one.exact.sample.weights)
    assert not np.array_equal(reseeded.exact.sample.models[-50:], one.exact.sample.models[-50:])


def test_the_sample_keeps_to_its_stated_error(diffuse):
    for tally, draws in zip((diffuse[2].exact, diffuse[2].bic), DRAWS, strict=True):
        sample = tally.sample
        assert sample.draws == draws
        assert sample.weights.sum() == pytest.approx(1)
        assert len(np.unique(sample.models, axis=0)) == len(sample.models)
        gaps = np.abs(sample.weights @ sample.models - expit(tally.log_odds))
        assert sample.error / 2 < gaps.max() < 4 * sample.error


@pytest.mark.parametrize("p", [13, 16])
def test_draws_follow_the_posterior_beyond_the_leaders(p):
    x, y = simulate(40, p, effect=0.1)
    factor, space = factor_of(x, y), subsets(40, [1] * p)
    models = space.every_model()
    probabilities, _ = normalise(evidence_and_bic(factor, G(), space, models)[0])
    order = np.argsort(-probabilities)
    probabilities, rank = probabilities[order], np.argsort(models[order] @ 2 ** np.arange(p))
    leaders, rest = LEADERS[0], probabilities[LEADERS[0] :].sum()
    counts = np.zeros(2**p)
    for seed in range(4):
        with cut(6, 1e6):
            sample = enumerated(factor, G(), space, seed).exact.sample
        ranks = rank[sample.models @ 2 ** np.arange(p)]
        np.testing.assert_array_equal(ranks[:leaders], np.arange(leaders))
        np.testing.assert_allclose(sample.weights[:leaders], probabilities[:leaders], rtol=1e-8)
        counts[ranks[leaders:]] += np.rint(sample.weights[leaders:] / rest * sample.draws)
    expected = probabilities[leaders:] / rest * 4 * DRAWS[0]
    # Fine bins test the repeats of single models, and coarse ones any drift with weight.
    for size in (10, 2000):
        bins = np.unique(np.cumsum(expected) // size, return_inverse=True)[1]
        test = stats.chisquare(np.bincount(bins, counts[leaders:]), np.bincount(bins, expected))
        assert 1e-4 < test.pvalue < 1 - 1e-4


def filip(outside, degree):
    data = pd.read_csv(outside / "nist" / "Filip.csv")
    return np.column_stack([data.x**power for power in range(1, degree + 1)]), data.y.to_numpy()


def nearly_collinear(_, degree):
    t = np.linspace(-9, -3, 82)
    y = np.sin(t) + np.random.default_rng(0).normal(size=82) / 20
    return np.column_stack([t**power for power in range(1, degree + 1)]), y


@pytest.fixture(params=[filip, nearly_collinear])
def powers(request):
    folder = request.getfixturevalue("outside") if request.param is filip else None
    return lambda degree: request.param(folder, degree)


def test_powers_up_to_eight_match_mpmath(powers):
    x, y = powers(8)
    n, space = len(y), subsets(len(y), [1] * 8)
    with mpmath.workdps(60):
        rows = mpmath.matrix(np.column_stack([np.ones(n), x, y]).tolist())
        gram = rows.T * rows

        def rss(model):
            used = [0, *(np.flatnonzero(model) + 1).tolist(), 9]
            block = mpmath.matrix([[gram[a, b] for b in used] for a in used])
            return mpmath.cholesky(block)[len(used) - 1, len(used) - 1] ** 2

        models = space.every_model()
        rho = np.array([float(rss(model) / rss(models[0])) for model in models])
    exact = (n - 1 - models.sum(axis=1)) / 2 * np.log1p(n) - (n - 1) / 2 * np.log1p(n * rho)
    by_model = dict(zip(map(bytes, models), exact, strict=True))
    factor = factor_of(x, y)
    for tail in (0, 4, 8):
        with cut(tail):
            found = enumerated(factor, G(), space)
        sample = found.exact.sample
        log_total = found.exact.log_total - null_log_evidence(factor) + np.log(256)
        assert len(sample.models) == np.sum(normalise(exact)[0] > 1e-20)
        expected = [by_model[bytes(model)] for model in sample.models]
        np.testing.assert_allclose(np.log(sample.weights) + log_total, expected, 0, 1e-6)
        assert not found.cautions


def test_it_warns_where_float64_cannot_deliver(powers):
    x, y = powers(11)
    found = enumerated(factor_of(x, y), G(), subsets(len(y), [1] * 11))
    assert any("Rounding may move a log Bayes factor" in caution for caution in found.cautions)


def test_moments_that_would_cancel_are_left_to_the_retained_models():
    x, y = simulate(100, 5, effect=1e6)
    found = enumerated(factor_of(x, y), ZellnerSiow(), subsets(100, [1] * 5))
    assert found.moments is None
    assert found.exact.sample.error == 0


@pytest.mark.parametrize("tail", [0, 5, 12])
@pytest.mark.parametrize("aliased", [[3, 6, 10], [8]])
def test_a_singular_model_is_refused_with_its_columns(aliased, tail):
    x, y = simulate(9, 12)
    x[:, aliased[-1] - 1] = 7 + x[:, np.array(aliased[:-1], int) - 1].sum(axis=1)
    with cut(tail), pytest.raises(AliasedError) as raised:
        enumerated(factor_of(x, y), G(), subsets(9, [1] * 12, max_size=4))
    assert raised.value.columns.tolist() == aliased


def test_dependent_columns_that_no_model_holds_together_are_fine():
    x, y = simulate(30, 7)
    x[:, 6] = x[:, 0] + x[:, 1] - x[:, 2]
    factor, space = factor_of(x, y), subsets(30, [1] * 7, max_size=3)
    with cut(7):
        assert_matches_refitting(enumerated(factor, G(), space), factor, G(), space)


def test_an_exact_fit_has_no_bic_and_no_posterior_under_a_mixture():
    x, _ = simulate(20, 5)
    factor, space = factor_of(x, x[:, 1] - x[:, 3]), subsets(20, [1] * 5)
    found = enumerated(factor, G(), space)
    expected = refitted(factor, G(), space)
    np.testing.assert_allclose(found.exact.log_odds, expected.exact.log_odds, atol=1e-8)
    assert np.isnan(found.bic.log_odds).all()
    with pytest.raises(BayesregError, match="exact linear function"):
        enumerated(factor, ZellnerSiow(), space)


def test_three_rows_have_no_moments():
    x, y = simulate(3, 4)
    factor, space = factor_of(x, y), subsets(3, [1] * 4)
    found = enumerated(factor, G(), space)
    assert found.moments is None
    assert_same_tallies(found, refitted(factor, G(), space), 1e-9)


def test_bad_input_is_refused_before_any_work():
    x, y = simulate(80, 60)
    with pytest.raises(BayesregError, match=r"limited to 2\^48"):
        enumerated(factor_of(x, y), G(), subsets(80, [1] * 60))
    with pytest.raises(BayesregError, match="threads must be"):
        enumerated(factor_of(x[:, :3], y), G(), subsets(80, [1] * 3), threads=0)
    with pytest.raises(BayesregError, match="response is constant"):
        enumerated(factor_of(x[:, :3], 0 * y), G(), subsets(80, [1] * 3))


def test_the_estimate_follows_the_number_of_models():
    def seconds(p, **changes):
        space = subsets(200, [1] * p, **changes)
        return estimate_seconds(space, sum_prior(space))

    assert seconds(35) / seconds(30) == pytest.approx(32, rel=0.1)
    assert seconds(100, max_size=4) < seconds(32)
    assert seconds(60) == np.inf


def test_the_estimate_loads_no_compiler():
    code = "import sys, bayesreg._averaging.enumeration.run; sys.exit('numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
