"""A Gaussian process's predictive and marginal likelihood.

PyMC samples the function at seven observed and three new inputs. The claims are its distribution at
the new ones, and the marginal likelihood as a function of the length scale and the noise. The
slipped version adds the noise's sd to the kernel's diagonal, in place of its variance.
"""

from functools import cache

import numpy as np
import pymc as pm
from scipy import stats

import bayesreg as br

X = np.array([0.0, 0.9, 2.1, 3.0, 4.2, 5.0, 6.1, 1.5, 3.6, 7.0])
Y = np.array([0.3, 1.1, 0.7, -0.2, -1.2, -0.7, 0.1])
SEEN, NEW = slice(len(Y)), slice(len(Y), None)
LENGTH, NOISE = 1.2, 0.4


def kernel(length, exp=np.exp):
    """Matérn 3/2, with unit variance."""
    distance = np.sqrt(3) * abs(X[:, None] - X) / length
    return (1 + distance) * exp(-distance)


@cache
def model(hyperpriors=False):
    with pm.Model() as model:
        length = pm.LogNormal("length", np.log(LENGTH), 0.3) if hyperpriors else LENGTH
        noise = pm.LogNormal("noise", np.log(NOISE), 0.3) if hyperpriors else NOISE
        f = pm.MvNormal("f", np.zeros(len(X)), kernel(length, pm.math.exp))
        pm.Normal("y", f[SEEN], noise, observed=Y)
    return model


def covariance_of_y(length, noise, slipped):
    return kernel(length)[SEEN, SEEN] + (noise if slipped else noise**2) * np.eye(len(Y))


def claims(slipped=False):
    k = kernel(LENGTH)
    weights = np.linalg.solve(covariance_of_y(LENGTH, NOISE, slipped), k[SEEN, NEW]).T
    predictive = stats.multivariate_normal(weights @ Y, k[NEW, NEW] - weights @ k[SEEN, NEW])
    return {"posterior": {"f[7:]": predictive}}


def marginal_likelihood(slipped=False):
    def log_evidence(length, noise):
        return stats.multivariate_normal(cov=covariance_of_y(length, noise, slipped)).logpdf(Y)

    return {"log_evidence": log_evidence}


def study(seed=0):
    results = []
    for slipped, version in ((False, "as derived"), (True, "with σ for σ²")):
        for given, stated, name in (
            (model(), claims(slipped), "The predictive"),
            (model(True), marginal_likelihood(slipped), "The marginal likelihood"),
        ):
            results.append(br.validate(given, **stated, seed=seed, title=f"{name}, {version}"))
    return {result.title: result for result in results}
