import mpmath
import numpy as np
import pytest
from scipy import special, stats

from bayesreg._core.families import FAMILIES

# The others have several parameters, and tests of their own.
NAMES = ["binomial", "poisson", "negative-binomial", "gamma"]
each_family = pytest.mark.parametrize("family", [FAMILIES[name] for name in NAMES], ids=NAMES)
TRIALS, D = 7.0, 0.6
ETA = np.array([-3.0, -0.4, -0.0, 0.0, 1.3, 4.0])[:, None]


def responses(family):
    return np.array([0.0, 1, 3, 7]) if family.discrete else np.array([0.01, 1, 3.5, 70])


def in_scipy(family, eta, d=D):
    mean, size = np.exp(eta), d**-2
    return {
        "binomial": stats.binom(int(TRIALS), special.expit(eta)),
        "poisson": stats.poisson(mean),
        "negative-binomial": stats.nbinom(size, size / (size + mean)),
        "gamma": stats.gamma(size, scale=mean / size),
    }[family.name]


@each_family
def test_each_derivative_is_the_slope_of_the_last(family):
    y, h = responses(family), 1e-5

    def chain(eta):
        score, weight = family.slopes(y, TRIALS, eta, D)
        each = (
            family.log_density(y, TRIALS, eta, D),
            score,
            -weight,
            *family.higher_derivatives(y, TRIALS, eta, D),
        )
        return np.array(np.broadcast_arrays(*each))

    slopes = (chain(ETA + h) - chain(ETA - h)) / (2 * h)
    np.testing.assert_allclose(chain(ETA)[1:], slopes[:-1], rtol=1e-7, atol=1e-8)
    slope = (family.mean(ETA + h) - family.mean(ETA - h)) / (2 * h)
    np.testing.assert_allclose(np.exp(family.log_slope(ETA)), slope, rtol=1e-8)
    np.testing.assert_allclose(family.link(family.mean(ETA)), ETA, atol=1e-12)


@each_family
def test_the_distribution_is_scipys(family):
    y, law = responses(family), in_scipy(family, ETA)
    density = law.logpmf(y) if family.discrete else law.logpdf(y)
    np.testing.assert_allclose(family.log_density(y, TRIALS, ETA, D), density, rtol=1e-11)
    np.testing.assert_allclose(family.cdf(y, TRIALS, ETA, D), law.cdf(y), rtol=1e-10)
    np.testing.assert_allclose(family.variance(TRIALS, ETA, D), law.var(), rtol=1e-11)
    drawn = family.sample(np.random.default_rng(0), TRIALS, np.full(20_000, 1.3), D)
    one = in_scipy(family, 1.3)
    assert drawn.mean() == pytest.approx(one.mean(), abs=4 * one.std() / 20_000**0.5)
    assert drawn.std() == pytest.approx(one.std(), rel=0.03)


@pytest.mark.parametrize(("y", "d"), [(3, 1e-7), (10**9, 1e-6), (10**9, 2.0)])
def test_large_counts_and_tiny_dispersions_keep_their_digits(y, d):
    eta = np.log(y) + 3e-5
    with mpmath.workdps(60):
        mean, size = mpmath.exp(eta), mpmath.mpf(d) ** -2
        ways = mpmath.loggamma(y + size) - mpmath.loggamma(size) - mpmath.loggamma(y + 1)
        exact = (
            ways + y * mpmath.log(mean / (mean + size)) + size * mpmath.log(size / (mean + size))
        )
    found = FAMILIES["negative-binomial"].log_density(np.array(1.0 * y), 1.0, np.array(eta), d)
    assert found == pytest.approx(float(exact), abs=1e-5)


def test_student_noise_is_scipys():
    family, y, eta, d = FAMILIES["student"], np.array([-3.0, 0.4, 9.0]), np.zeros(3), (1.5, 4.5)
    law = stats.t(4.5, eta, 1.5)
    np.testing.assert_allclose(family.log_density(y, 1, eta, d), law.logpdf(y))
    np.testing.assert_allclose(family.cdf(y, 1, eta, d), law.cdf(y))
    np.testing.assert_allclose(family.variance(1, eta, d), law.var())
    slope = (law.logpdf(y - 1e-6) - law.logpdf(y + 1e-6)) / 2e-6
    np.testing.assert_allclose(family.slopes(y, 1, eta, d)[0], slope, rtol=1e-6)
