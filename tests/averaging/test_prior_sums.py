from itertools import combinations, product
from math import comb, log

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp

from bayesreg._averaging.space.prior_sums import sum_prior
from bayesreg._averaging.space.spaces import Subsets
from bayesreg._core.errors import BayesregError


def subsets(parents, widths=None, forced=(), max_size=None, max_columns=10**6, **weights):
    count = len(parents)
    return Subsets(
        tuple(f"t{i}" for i in range(count)),
        np.r_[-1, np.repeat(np.arange(count), widths or 1)],
        tuple(map(tuple, parents)),
        np.isin(np.arange(count), list(forced)),
        count if max_size is None else max_size,
        max_columns,
        np.asarray(weights.get("size_weight", np.zeros(count + 1)), float),
        np.asarray(weights.get("term_weight", np.zeros(count)), float),
    )


def pairs(m):
    return [()] * m + list(combinations(range(m), 2))


@st.composite
def spaces(draw):
    if draw(st.booleans()):
        parents = [set(p) for p in pairs(draw(st.integers(2, 4)))]
    else:
        parents = []
        for t in range(draw(st.integers(0, 10))):
            direct = draw(st.sets(st.integers(0, t - 1), max_size=2)) if t else set()
            parents.append(direct.union(*(parents[p] for p in direct)))
    count = len(parents)
    order = draw(st.permutations(range(count)))
    parents = [{order.index(p) for p in parents[t]} for t in order]

    def each(*values):
        few = values[: draw(st.integers(1, len(values)))]
        return [draw(st.sampled_from(few)) for _ in range(count)]

    widths = each(1, 3, 2)
    forced = draw(st.sets(st.integers(0, count - 1), max_size=1)) if count else set()
    forced = forced.union(*(parents[t] for t in forced))
    return subsets(
        parents,
        widths,
        forced,
        draw(st.none() | st.integers(len(forced), count)),
        sum(widths[t] for t in forced) + draw(st.just(99) | st.integers(0, 12)),
        size_weight=[draw(st.floats(-5, 5)) for _ in range(count + 1)],
        term_weight=each(0.3, -2.0, 1.5),
    )


@settings(max_examples=200)
@given(spaces())
def test_equals_brute_force(space):
    count = len(space.terms)
    models = np.array(list(product([False, True], repeat=count)), bool).reshape(2**count, count)
    keep = models[:, space.forced].all(axis=1) & (models.sum(axis=1) <= space.max_size)
    for t, parents in enumerate(space.parents):
        keep &= ~models[:, t] | models[:, list(parents)].all(axis=1)
    fits = models @ space.widths <= space.max_columns
    models = models[keep & fits]
    log_weight = space.log_weight(models)
    prior = np.exp(log_weight - logsumexp(log_weight))

    prior_sums = sum_prior(space)
    assert (prior_sums.n_models, prior_sums.n_saturated) == (len(models), (keep & ~fits).sum())
    assert prior_sums.log_total == pytest.approx(logsumexp(log_weight), abs=1e-11)
    np.testing.assert_allclose(prior_sums.inclusion, prior @ models, rtol=1e-11)
    np.testing.assert_allclose(
        prior_sums.sizes, np.bincount(models.sum(axis=1), prior, count + 1), rtol=1e-11
    )


def test_forced_term_leaves_the_others_at_their_prior():
    space = subsets([()] * 5, forced=[2], term_weight=[log(0.3 / 0.7)] * 5)
    np.testing.assert_allclose(sum_prior(space).inclusion, [0.3, 0.3, 1, 0.3, 0.3])


def test_maximum_size():
    prior_sums = sum_prior(subsets([()] * 6, max_size=2))
    assert (prior_sums.n_models, prior_sums.n_saturated) == (22, 0)
    assert prior_sums.sizes.sum() == pytest.approx(1)


def test_one_interaction():
    prior_sums = sum_prior(subsets(pairs(2)))
    assert prior_sums.n_models == 5
    np.testing.assert_allclose(prior_sums.inclusion, [0.6, 0.6, 0.2])


@pytest.mark.parametrize("m", [10, 20])
def test_all_pairwise_interactions(m):
    ways = [comb(m, j) * 2 ** comb(j, 2) for j in range(m + 1)]
    prior_sums = sum_prior(subsets(pairs(m)))
    assert prior_sums.n_models == sum(ways)
    main = sum(j * w for j, w in enumerate(ways)) / (m * sum(ways))
    np.testing.assert_allclose(prior_sums.inclusion[:m], main, rtol=1e-11)


def test_ten_thousand_terms_do_not_overflow():
    prior_sums = sum_prior(subsets([()] * 10_000, max_columns=198))
    assert prior_sums.n_models == sum(comb(10_000, j) for j in range(199))
    assert prior_sums.n_models + prior_sums.n_saturated == 2**10_000
    assert prior_sums.log_total == pytest.approx(log(prior_sums.n_models))


def test_a_thousand_different_weights():
    inclusion = np.linspace(0.001, 0.999, 1000)
    prior_sums = sum_prior(subsets([()] * 1000, term_weight=np.log(inclusion / (1 - inclusion))))
    np.testing.assert_allclose(prior_sums.inclusion, inclusion, rtol=1e-10)


def test_refuses_a_tangle():
    space = subsets(pairs(24), term_weight=np.linspace(-1, 1, 300))
    with pytest.raises(BayesregError, match="too entangled"):
        sum_prior(space)


def test_refuses_an_empty_space():
    with pytest.raises(BayesregError, match="No model is allowed"):
        sum_prior(subsets([()] * 3, forced=[0, 1], max_columns=1))
