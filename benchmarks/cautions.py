"""How often each caution about the model appears when the model is right.

python benchmarks/cautions.py [repetitions [model ...]]
"""

import sys
import warnings
from collections import Counter

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit

import bayesreg as br


def table(rng, groups, size):
    """Return a panel with a response for each right model."""
    n = groups * size
    g, t = np.divmod(np.arange(n), size)
    x, e, (u, v, w) = rng.normal(size=n), rng.normal(size=n), rng.normal(size=(3, n))
    x = x + w[g]
    mean = np.exp(0.5 + 0.3 * x)
    columns = {"g": [f"g{j}" for j in g], "t": t, "x": x, "f": rng.choice([*"abc"], n)}
    return pd.DataFrame(columns), {
        "Gaussian": x + e,
        "groups": x + u[g] + e,
        "crossed": x + u[g] + v[t] + e,
        "controls": x + u[g] + e,
        "ar1": x + lfilter([1], [1, -0.6], np.r_[e[0] / 0.8, e[1:]]),
        "binomial": 1 * (rng.random(n) < expit(x / 2)),
        "poisson": rng.poisson(mean),
        "gamma": rng.gamma(3, mean / 3),
        "binomial groups": 1 * (rng.random(n) < expit(x / 2 + 1.5 * u[g])),
        "binomial crossed": 1 * (rng.random(n) < expit(x / 2 + u[g] + v[t])),
        "poisson groups": rng.poisson(mean * np.exp(u[g])),
        "smooth": np.sin(1.5 * x) + e / 2,
        "spread": x + e * np.exp(x / 3),
        "student": x + rng.standard_t(4, n),
        "censored": np.maximum(x + e, -1),
        "ordinal": np.digitize(x + rng.logistic(size=n), [-1.5, 0, 1.5]),
    }


MODELS = {
    "Gaussian": ("", {}),
    "groups": (" + (1 | g)", {}),
    "crossed": (" + (1 | g) + (1 | t)", {}),
    "controls": ("", {"controls": "g"}),
    "ar1": (" + ar1(t, g)", {}),
    **{family: ("", {"family": family}) for family in ("binomial", "poisson", "gamma")},
    **{
        f"{family} groups": (" + (1 | g)", {"family": family}) for family in ("binomial", "poisson")
    },
    "binomial crossed": (" + (1 | g) + (1 | t)", {"family": "binomial"}),
    "smooth": (" + s(x)", {}),
    "spread": (" + spread(x)", {}),
    "censored": ("", {}),
    **{family: ("", {"family": family}) for family in ("student", "ordinal")},
}
SHAPES = (30, 2), (12, 6), (20, 10)


def raised(rng, model, shape):
    """Return the codes of the cautions about one right model."""
    (data, responses), (terms, options) = table(rng, *shape), MODELS[model]
    response = "censored(y, left=y <= -1)" if model == "censored" else "y"
    data["y"] = responses[model]
    fit = br.fit(f"{response} ~ x + f{terms}", data, prior="g", **options)
    return {caution.code for caution in fit.cautions()}


if __name__ == "__main__":
    warnings.simplefilter("ignore", br.BayesregWarning)
    rng, count = np.random.default_rng(1), int(sys.argv[1]) if sys.argv[1:] else 50
    for model in sys.argv[2:] or MODELS:
        shapes = SHAPES[1:] if "crossed" in model else SHAPES  # two levels are too few
        found = [raised(rng, model, shape) for shape in shapes for _ in range(count)]
        codes = dict(Counter(code for own in found for code in own).most_common())
        print(f"{model}: {sum(map(bool, found))} of {len(found)} fits have a caution", codes)
