"""A Gibbs sampler for a hierarchical normal model.

Six groups have means θ ~ N(μ, τ²), each measured with known error. The claims are the three full
conditionals and the draws of a sampler that is built on them. The slipped version adds J, not J/2,
to the shape of τ², and the validator names that conditional.
"""

from functools import cache

import numpy as np
import pymc as pm
from scipy import stats

import bayesreg as br

Y = np.array([2.8, 0.8, -0.3, 0.7, -1.1, 1.8])
ERROR = np.array([0.5, 0.4, 0.6, 0.3, 0.5, 0.4])
PRIOR_SD, A, B = 5.0, 3.0, 4.0
J = len(Y)


@cache
def model():
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, PRIOR_SD)
        tau2 = pm.InverseGamma("tau2", A, B)
        theta = pm.Normal("theta", mu, pm.math.sqrt(tau2), shape=J)
        pm.Normal("y", theta, ERROR, observed=Y)
    return model


def mu_given(theta, tau2):
    variance = 1 / (J / tau2 + 1 / PRIOR_SD**2)
    return variance * theta.sum() / tau2, np.sqrt(variance)


def theta_given(mu, tau2):
    variance = 1 / (1 / ERROR**2 + 1 / tau2)
    return variance * (Y / ERROR**2 + mu / tau2), np.sqrt(variance)


def tau2_given(mu, theta, slipped):
    return A + (J if slipped else J / 2), B + np.sum((theta - mu) ** 2) / 2


def conditionals(slipped=False):
    def tau2(mu, theta):
        shape, scale = tau2_given(mu, theta, slipped)
        return stats.invgamma(shape, scale=scale)

    return {
        "mu": lambda theta, tau2: stats.norm(*mu_given(theta, tau2)),
        "theta": lambda mu, tau2: stats.norm(*theta_given(mu, tau2)),
        "tau2": tau2,
    }


def gibbs(seed, slipped=False, draws=10_000):
    """Return one chain of each variable."""
    rng, chain = np.random.default_rng(seed), []
    mu, tau2 = 0.0, 1.0
    for _ in range(100 + draws):
        theta = rng.normal(*theta_given(mu, tau2))
        mu = rng.normal(*mu_given(theta, tau2))
        shape, scale = tau2_given(mu, theta, slipped)
        tau2 = scale / rng.gamma(shape)
        chain.append((mu, tau2, theta))
    columns = map(np.array, zip(*chain[100:], strict=True))
    return dict(zip(["mu", "tau2", "theta"], columns, strict=True))


def claims(slipped=False, seed=0):
    return {"conditionals": conditionals(slipped), "posterior": gibbs(seed, slipped)}


def study(seed=0):
    right = br.validate(model(), **claims(seed=seed), seed=seed, title="The sampler as derived")
    slipped = br.validate(
        model(), **claims(True, seed), trace=right.trace, seed=seed, title="With J for J/2"
    )
    return {result.title: result for result in (right, slipped)}
