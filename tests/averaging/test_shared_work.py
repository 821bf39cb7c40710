"""The short cuts for many models and many rows give what the plain ways give."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import bayesreg as br
from bayesreg._core.factor import Factor
from bayesreg._core.shapes import StudentT
from bayesreg._core.subset_tree import SubsetTree
from bayesreg._core.subsets import solve_subsets
from bayesreg._models.coefficients.curves import curve_of


def rows_of(seed, n, k):
    rng = np.random.default_rng(seed)
    x = (rng.normal(size=(n, k)) + 2 * rng.normal(size=(n, 1))) * 10.0 ** rng.integers(-3, 4, k)
    return np.column_stack([np.ones(n), x]), x[:, 0] / x[:, 0].std() + rng.normal(size=n)


def assert_least_squares(x, y, columns, coefficients, root, rss):
    own = x[:, columns] - x[:, columns].mean(axis=0)
    scale = np.linalg.norm(own, axis=0)
    inverse = np.linalg.pinv(own / scale)
    np.testing.assert_allclose(coefficients * scale, inverse @ y, atol=1e-9)
    scaled = root * scale[:, None]
    np.testing.assert_allclose(scaled @ scaled.T, inverse @ inverse.T, atol=1e-9)
    assert rss == pytest.approx(np.sum((y - y.mean() - own @ coefficients) ** 2), rel=1e-10)


@given(st.integers(0, 1000))
@settings(max_examples=5)
def test_the_tree_solves_any_collection_of_subsets(seed):
    (x, y), rng = rows_of(seed, 30, 9), np.random.default_rng(seed)
    masks = np.column_stack([np.ones(700, bool), rng.random((700, 9)) < 0.5])
    tree = SubsetTree.of(Factor.from_rows(x, y), masks)
    rss, explained = tree.sums_of_squares()
    np.testing.assert_allclose(rss + explained, len(y) * y.var())
    for rows, columns, fit in tree.solutions(masks):
        np.testing.assert_allclose(fit.rss, rss[rows])
        own = np.flatnonzero(masks[rows[-1]])
        assert list(own) == list(columns[-1])
        assert_least_squares(x, y, own[1:], fit.coefficients[-1], fit.root[-1], fit.rss[-1])


def test_the_tree_leaves_nearly_aliased_columns_to_the_careful_way():
    x, y = rows_of(0, 30, 9)
    x[:, 2] = x[:, 1] * (1 + 1e-10 * y)
    assert SubsetTree.of(Factor.from_rows(x, y), np.ones((700, 10), bool)) is None


@pytest.mark.parametrize("shuffle", [False, True])
def test_large_models_use_the_triangle_that_is_there(shuffle):
    (x, y), rng = rows_of(1, 400, 130), np.random.default_rng(0)
    columns = rng.choice(np.arange(1, 131), 110, replace=False)
    columns = columns if shuffle else np.sort(columns)
    fit = solve_subsets(Factor.from_rows(x, y), columns[None], centred=True)
    assert_least_squares(x, y, columns, fit.coefficients[0], fit.root[0], fit.rss[0])


@pytest.mark.parametrize("prior", [br.priors.ZellnerSiow(), br.priors.HyperG(), br.priors.Robust()])
@pytest.mark.parametrize(("n", "k"), [(8, 5), (50, 1), (10**6, 12)])
def test_interpolated_integrals_are_the_direct_ones(prior, n, k):
    curve, rho = curve_of(prior), np.geomspace(1e-4, 1, 1000)
    direct, thin = curve.shrinkage(n, k, rho), curve.thinly(n, k, rho, 4)
    for found in (thin, curve.thinly(n, k, rho, 1)):
        np.testing.assert_allclose(found.log_bayes_factor, direct.log_bayes_factor, 1e-13, 1e-9)
    for power in (0, 1, 2):
        means = [np.sum(g.weights * g.u**power, axis=1) for g in (thin, direct)]
        np.testing.assert_allclose(*means, atol=1e-9)


@pytest.mark.parametrize("prior", [br.priors.HyperG(), br.priors.HyperGN(), br.priors.Robust()])
def test_many_models_share_a_few_integrals(prior, monkeypatch):
    curve, counts = curve_of(prior), []
    direct = type(curve).with_slopes
    monkeypatch.setattr(
        type(curve), "with_slopes", lambda *all: counts.append(len(all[-1])) or direct(*all)
    )
    curve.thinly(47, 7, np.linspace(0.1, 1, 5000), 4)
    assert sum(counts) < 500


@pytest.mark.parametrize("df", [1, 4.5, 300, np.inf])
def test_the_table_of_students_t_is_as_good_as_it_says(df):
    z = np.random.default_rng(0).uniform(-20, 20, 5000)
    for rough, error in [(False, 2e-13), (True, 1e-6)]:
        tail, density = StudentT(df).tail_and_density(z, True, rough)
        np.testing.assert_allclose(tail, stats.t.sf(z, df), rtol=0, atol=error)
        np.testing.assert_allclose(density, stats.t.pdf(z, df), atol=1e-3)


@pytest.mark.parametrize("prior", ["zellner-siow", "hyper-g"])
@pytest.mark.parametrize(("analyse", "error"), [(br.fit, 1e-8), (br.average, 1e-3)])
def test_intervals_of_many_rows_are_those_of_each_row(prior, analyse, error):
    x, y = rows_of(2, 16, 8)
    data = pd.DataFrame(x[:, 1:]).add_prefix("x").assign(y=y)
    new = pd.concat([data * factor for factor in np.linspace(0.1, 4, 40)], ignore_index=True)
    result, levels = analyse("y ~ .", data, prior=prior), [1e-4, 0.025, 0.5, 0.975]
    few = result.predict(new[::23])
    gaps = result.predict(new).quantile(levels)[:, ::23] - few.quantile(levels)
    assert np.abs(gaps / few.sd).max() < error
