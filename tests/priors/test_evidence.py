"""Evidence and shrinkage against independent formulas and high-precision integration."""

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesreg as br
from bayesreg._models.coefficients.curves import curve_of
from bayesreg.priors import NIG, EmpiricalBayes, G, HyperG, HyperGN, Normal, Robust, ZellnerSiow

HALF = mp.mpf(1) / 2
DENSITIES = {
    ZellnerSiow(0.7): lambda g, n, k: (
        mp.sqrt(n * 0.49 / 2 / mp.pi) * g ** (-3 * HALF) * mp.exp(-n * 0.49 / 2 / g)
    ),
    HyperG(3.5): lambda g, n, k: 0.75 * (1 + g) ** -1.75,
    HyperGN(): lambda g, n, k: (1 + g / n) ** (-3 * HALF) / (2 * n),
    Robust(): lambda g, n, k: mp.sqrt(mp.mpf(n + 1) / (k + 1)) / 2 * (1 + g) ** (-3 * HALF),
}


@pytest.mark.parametrize("prior", DENSITIES, ids=str)
@pytest.mark.parametrize(
    ("n", "k", "rho"),
    [(12, 2, 0.01), (50_000, 3, 0.1), (1000, 10, 0.2), (30, 1, 1.0), (5, 3, 1e-9), (300, 120, 0.6)],
)
def test_quadrature_equals_mpmath(prior, n, k, rho):
    bound = mp.mpf(n + 1) / (k + 1) - 1 if isinstance(prior, Robust) else 0
    found = curve_of(prior).shrinkage(n, k, np.array([rho]))

    def integrand(t, power):
        g = bound + mp.exp(t)
        log_factor = (n - 1 - k) * mp.log1p(g) / 2 - (n - 1) * mp.log1p(g * rho) / 2
        value = mp.exp(log_factor - found.log_bayes_factor[0] + t) * DENSITIES[prior](g, n, k)
        return value * (g / (1 + g)) ** power

    with mp.workdps(22):
        cuts = [-60, -25, *range(-8, -2, 2), *np.arange(-2, 2, 0.5), *range(2, 26, 2), 40, 100]
        total, first = (
            mp.quad(lambda t, p=p: integrand(t, p), cuts, method="gauss-legendre", maxdegree=4)
            for p in (0, 1)
        )
    assert float(total) == pytest.approx(1, abs=1e-9)
    shrinkage = np.sum(found.weights * found.u)
    assert 0 < shrinkage < 1
    assert shrinkage == pytest.approx(float(first / total), abs=1e-11)


@pytest.fixture
def problem(simulate):
    data = simulate(12, 2, seed=3)
    x = np.column_stack([np.ones(12), data[["x0", "x1"]]])
    cov = np.array([[4, 0.5, -1], [0.5, 1, 0.2], [-1, 0.2, 2]])
    return data, x, np.array([1.0, -0.5, 0.25]), cov


def test_normal_evidence_is_the_prior_predictive_density(problem):
    data, x, mean, cov = problem
    fit = br.fit("y ~ .", data, prior=Normal(1.3, mean=mean, cov=cov))
    marginal = stats.multivariate_normal(x @ mean, x @ cov @ x.T + 1.3**2 * np.eye(12))
    assert fit.log_evidence == pytest.approx(marginal.logpdf(data.y), abs=1e-10)
    precision = np.linalg.inv(cov) + x.T @ x / 1.3**2
    np.testing.assert_allclose(fit.posterior.cov, np.linalg.inv(precision), rtol=1e-9)


def test_nig_evidence_is_a_multivariate_t(problem):
    data, x, mean, _ = problem
    prior = NIG(2.5, 3, {"x1": 0.5, "Intercept": 4, "x0": 2}, mean=mean)
    shape = 3 / 2.5 * (x @ np.diag([16, 4, 0.25]) @ x.T + np.eye(12))
    expected = stats.multivariate_t(x @ mean, shape, df=5).logpdf(data.y)
    assert br.fit("y ~ .", data, prior=prior).log_evidence == pytest.approx(expected, abs=1e-10)


def test_a_submodel_gets_the_marginal_block(problem):
    data, _, mean, cov = problem
    average = br.average("y ~ .", data, prior=NIG(2, 3, mean=mean, cov=cov))
    block = NIG(2, 3, mean=mean[[0, 2]], cov=cov[np.ix_([0, 2], [0, 2])])
    expected = br.fit("y ~ x1", data, prior=block).log_evidence
    table = average.top_models.set_index("terms")
    assert table.at[("x1",), "log_evidence"] == pytest.approx(expected, abs=1e-10)
    assert average.model("x1").log_evidence == pytest.approx(expected, abs=1e-10)


def test_empirical_bayes_maximises_the_evidence_over_g(problem):
    data = problem[0]
    fit = br.fit("y ~ .", data, prior=EmpiricalBayes())
    g = fit.shrinkage / (1 - fit.shrinkage)
    around = [br.fit("y ~ .", data, prior=G(g * step)).log_evidence for step in (0.99, 1, 1.01)]
    assert around[0] < around[1] > around[2]
    assert fit.log_evidence == pytest.approx(around[1], abs=1e-10)
    assert fit.to_dict()["log_evidence_is_maximum"]


def test_empirical_bayes_can_shrink_to_exactly_zero():
    data = {"x": [-1, 1, -1, 1, 0, 0], "y": [1, 1.1, -1, -1, 3, -2]}
    fit = br.fit("y ~ x", pd.DataFrame(data), prior="empirical-bayes")
    assert fit.summary().loc["x"].tolist() == [0, 0, 0, 0]
    assert fit.signs.loc["x", "zero"] == 1


def test_wide_data_equals_the_dual_form(simulate):
    data = simulate(20, 400, seed=1)
    x = np.column_stack([np.ones(20), data.drop(columns="y")])
    scale = np.r_[1e4, np.full(400, 0.1)]
    fit = br.fit("y ~ .", data, prior=Normal(0.5, scale, mean=0.01))
    with mp.workdps(40):
        z = mp.matrix(x * scale)
        inverse = (z * z.T + mp.eye(20) / 4) ** -1
        residual = mp.matrix(data.y - x.sum(axis=1) * 0.01)
        evidence = (mp.log(mp.det(inverse)) - (residual.T * inverse * residual)[0]) / 2
        for j in 0, 1, 400:
            mean = 0.01 + scale[j] * (z[:, j].T * inverse * residual)[0]
            sd = scale[j] * mp.sqrt(1 - (z[:, j].T * inverse * z[:, j])[0])
            assert fit.summary().iloc[j][["mean", "sd"]].tolist() == pytest.approx(
                [float(mean), float(sd)], rel=1e-8
            )
    assert fit.log_evidence == pytest.approx(float(evidence) - 10 * np.log(2 * np.pi), abs=1e-8)
    draws = fit.posterior.sample(2000).to_numpy() @ x[0]
    assert stats.kstest(draws, fit.predict_mean(data.head(1)).cdf).pvalue > 1e-3
