import mpmath
import numpy as np
import pytest

from bayesreg._averaging.weights.g_tables import curves, log_bayes_factor, tabulate
from bayesreg._models.coefficients.curves import curve_of
from bayesreg.priors import EmpiricalBayes, G, HyperG, HyperGN, Robust, ZellnerSiow

PRIORS = [G(), G(0.01), ZellnerSiow(), HyperG(), HyperGN(), Robust(), EmpiricalBayes()]


def spread_of_rho(n):
    rng = np.random.default_rng(n)
    near_one = 1 / (1 + 10 ** rng.uniform(-2, 2, 30) / n)
    return np.concatenate([[1.0], near_one, rng.uniform(size=20), 10 ** rng.uniform(-29, 0, 20)])


@pytest.mark.parametrize("n", [8, 200, 10**7])
@pytest.mark.parametrize("prior", PRIORS, ids=str)
def test_the_table_is_the_prior_between_its_nodes(prior, n):
    curve = curve_of(prior)
    table = tabulate(curve, n, 6)
    rho = spread_of_rho(n)
    assert log_bayes_factor(table, 0, 1.0) == 0
    for k in (1, 3, 6):
        g = curve.shrinkage(n, k, rho)
        close = {"rel": 1e-13, "abs": 1e-10 + 1e-14 * n}
        scalar = [log_bayes_factor(table, k, value) for value in rho]
        assert scalar == pytest.approx(g.log_bayes_factor, **close)
        _, v, uv = curves(table, k, 1 + table.stretch[k] * (1 - rho) / rho).T
        # The quadrature, which is the reference, leaves out tails of mass near 1e-16.
        moments = {"rel": 1e-10 + 1e-13 * n, "abs": 1e-15}
        assert v == pytest.approx(np.sum(g.weights * g.v, axis=1), **moments)
        assert v == pytest.approx(np.sum(g.weights * g.v, axis=1), rel=1e-4, abs=0)
        gap = np.abs(uv - np.sum(g.weights * g.u * g.v, axis=1))
        assert np.all(gap <= moments["rel"] * v + moments["abs"])


@pytest.mark.parametrize(("n", "k", "rho"), [(12, 2, 0.01), (47, 15, 0.13), (1000, 9, 0.2)])
def test_hyper_g_matches_its_hypergeometric_form(n, k, rho):
    with mpmath.workdps(30):
        exact = mpmath.log(mpmath.hyp2f1((n - 1) / 2, 1, (k + 3) / 2, 1 - rho) / (k + 1))
    table = tabulate(curve_of(HyperG()), n, k, least_rho=rho)
    assert log_bayes_factor(table, k, rho) == pytest.approx(float(exact), abs=1e-9)
    assert 0 < table.error < 1e-10


def test_rho_is_clamped_to_the_range_tabulated():
    table = tabulate(curve_of(ZellnerSiow()), 50, 2, least_rho=0.1)
    assert log_bayes_factor(table, 2, 0.0) == log_bayes_factor(table, 2, 0.1)
    assert log_bayes_factor(table, 2, 1.001) == log_bayes_factor(table, 2, 1.0)
