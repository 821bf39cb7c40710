"""A Kalman filter for a noisy AR(1) state.

The filter gives the distribution of the last state, and the evidence as a product of one-step
predictions. The slipped version carries the variance forward with φ in place of φ².
"""

from functools import cache

import numpy as np
import pymc as pm
from scipy import stats

import bayesreg as br

PHI, STATE_SD, NOISE_SD, FIRST_SD = 0.6, 0.5, 1.0, 2.0
Y = np.array([1.9, 0.4, 1.3, -0.6, 0.2, -1.4, -0.9, 0.8, 1.5, 0.3, 2.1, 1.2])


@cache
def model():
    with pm.Model() as model:
        first = pm.Normal.dist(0, FIRST_SD)
        x = pm.AR("x", [PHI], sigma=STATE_SD, init_dist=first, shape=len(Y))
        pm.Normal("y", x, NOISE_SD, observed=Y)
    return model


def claims(slipped=False):
    mean, variance, log_evidence = 0.0, FIRST_SD**2, 0.0
    for t, y in enumerate(Y):
        if t:
            mean, variance = PHI * mean, (PHI if slipped else PHI**2) * variance + STATE_SD**2
        log_evidence += stats.norm(mean, np.sqrt(variance + NOISE_SD**2)).logpdf(y)
        gain = variance / (variance + NOISE_SD**2)
        mean, variance = mean + gain * (y - mean), (1 - gain) * variance
    last = stats.norm(mean, np.sqrt(variance))
    return {"posterior": {"x[-1]": last}, "log_evidence": log_evidence}


def study(seed=0):
    right = br.validate(model(), **claims(), seed=seed, title="The filter as derived")
    slipped = br.validate(
        model(), **claims(True), trace=right.trace, seed=seed, title="With φ for φ²"
    )
    return {result.title: result for result in (right, slipped)}
