"""A control with many small levels, whose errors of quadrature must not add up."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_expit, softmax

import bayesreg as br


def test_poisson_pairs_give_the_conditional_binomial_posterior():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 2))
    y = rng.poisson(np.exp(rng.normal(1, 0.5, (400, 1)) + 0.4 * x))
    x, y = x[y.any(axis=1)], y[y.any(axis=1)]
    data = pd.DataFrame({"x": x.ravel(), "y": y.ravel(), "pair": np.arange(len(x)).repeat(2)})
    fit = br.fit(
        "y ~ x", data, family="poisson", controls="C(pair)", prior="independent(sd={'x': 1})"
    )

    # Under a flat prior on a pair's level, only the split of its total tells of the slope.
    slopes = np.linspace(0, 1, 1001)
    gaps = np.outer(slopes, x[:, 0] - x[:, 1])
    weights = softmax(log_expit(gaps) @ y[:, 0] + log_expit(-gaps) @ y[:, 1] - slopes**2 / 2)
    mean = weights @ slopes
    sd = np.sqrt(weights @ (slopes - mean) ** 2)
    found = fit.summary().loc["x", ["mean", "sd"]]
    assert found.tolist() == pytest.approx([mean, sd], abs=0.02 * sd)
