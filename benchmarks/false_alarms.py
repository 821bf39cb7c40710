"""How often `check` rejects a right result, and how long it takes.

python benchmarks/false_alarms.py [results [first seed]]

Each result has its own simulated table, prior, model prior and constraints, and its own seed.
"""

import sys
import time
import warnings
from collections import Counter

import numpy as np
import pandas as pd
from scipy import stats
from scipy.signal import lfilter

import bayesreg as br

DRAWS = 5000
PRIORS = [
    "zellner-siow", "g", "hyper-g", "hyper-g-n", "robust", "empirical-bayes",
    "nig(a=3, b=2, scale=2)", "normal(sigma=1, sd=2)",
]  # fmt: skip
MODEL_PRIORS = ["beta-binomial", "uniform", "bernoulli(0.3)", "beta-binomial(1, 4)"]


def table(rng, rows, columns):
    """Correlated predictors on unequal scales, of which about three matter."""
    z = rng.normal(size=(rows, columns)) + rng.uniform(0, 1.5) * rng.normal(size=(rows, 1))
    slopes = rng.normal(size=columns) * (rng.random(columns) < 3 / columns) * 5 / np.sqrt(rows)
    x = z * rng.uniform(0.5, 4, columns) + rng.uniform(-3, 3, columns)
    frame = pd.DataFrame(x).add_prefix("x")
    return frame.assign(y=1 + z @ slopes + rng.normal(size=rows))


def fit(rng, prior):
    data = table(rng, rng.choice([12, 30, 100, 2000]), rng.integers(1, 7))
    data["w"] = rng.uniform(0.5, 2, len(data))
    return br.fit("y ~ .", data, prior=rng.choice([prior, prior, "flat"]), weights="w")


def average(rng, prior, columns=(2, 10), rows=(15, 40, 150, 2000), formula="y ~ .", **options):
    data = table(rng, rng.choice(rows), rng.integers(*columns))
    data["f"] = rng.permutation(np.arange(len(data)) % 3).astype(str)
    options |= {"model_prior": rng.choice(MODEL_PRIORS), "seed": int(rng.integers(2**31))}
    return br.average(formula, data, prior=prior, **options)


def constrained(rng, prior):
    rules = [{}, {"always": "x1"}, {"max_size": 4}, {"heredity": False}][rng.integers(4)]
    formula = "y ~ x0 * x1 + x2 * f + I(x0**2)"
    return average(rng, prior, (3, 4), (30, 150), formula, **rules)


def large(rng, prior, **options):
    g_family = prior if prior in PRIORS[:6] else PRIORS[0]
    return average(rng, g_family, (18, 22), (50, 300), **options)


def independent(rng, prior):
    return fit(rng, "independent") if rng.random() < 0.3 else average(rng, "independent", (2, 7))


def either(rng, formula, data, **options):
    """A fit one time in three, and otherwise an average."""
    if rng.random() < 1 / 3:
        return br.fit(formula, data, **options)
    return br.average(formula, data, model_prior=rng.choice(MODEL_PRIORS), **options)


def structured(rng, prior):
    """Group effects, a series, controls or the ANOVA prior."""
    groups, each = rng.integers(4, 11), rng.integers(4, 9)
    data, kind = table(rng, rows := groups * each, 4), rng.integers(4)
    data = data.assign(g=(np.arange(rows) % groups).astype(str), t=np.arange(rows))
    options = {"prior": prior if prior in PRIORS[:5] else PRIORS[0]}
    if kind == 0:
        data["y"] = lfilter([1], [1, -rng.uniform(-0.3, 0.9)], data["y"])
        return either(rng, "y ~ x0 + x1 + x2 + x3 + ar1(t)", data, **options)
    data["y"] += np.tile(rng.uniform(0, 2) * rng.normal(size=groups), each)
    if kind == 1:
        return either(rng, "y ~ x0 + x1 + x2 + x3 + (1 | g)", data, **options)
    if kind == 2:
        return either(rng, "y ~ x0 + x1 + x2 + x3", data, controls="g", **options)
    data["a"] = np.where(data["x0"].rank() > rows / 2, "high", "low")
    data["b"] = np.where(data.groupby("a").cumcount() % 2, "odd", "even")
    return either(rng, "y ~ a * b + (1 | g)", data, prior="anova")


def family(rng, prior):
    name = rng.choice(["binomial", "poisson", "negative-binomial", "gamma"])
    data = table(rng, rows := rng.choice([40, 100, 400]), rng.integers(2, 7))
    mean = np.exp(0.6 * (data["y"] - 1) / data["y"].std())
    data["y"] = {
        "binomial": lambda: rng.binomial(1, mean / (1 + mean)),
        "poisson": lambda: rng.poisson(2 * mean),
        "negative-binomial": lambda: rng.poisson(3 * mean * rng.gamma(2, 0.5, rows)),
        "gamma": lambda: rng.gamma(3, mean),
    }[name]()
    return either(rng, "y ~ .", data, family=name, prior=prior if prior in PRIORS[:5] else "g")


KINDS = {
    "fit": fit,
    "average": average,
    "average with constraints": constrained,
    "sampled average": lambda rng, prior: average(rng, prior, (5, 11), (40, 150), search="mcmc"),
    "over 2^18 models, enumerated": large,
    "over 2^18 models, sampled": lambda rng, prior: large(rng, prior, search="mcmc"),
    "independent priors": independent,
    "groups, series, controls or anova": structured,
    "family": family,
}
ORDER = [0, 1, 2, 3, 0, 1, 4, 0, 1, 2, 3, 0, 5, 6, 7, 8, 7, 8, 6, 7, 8]


def main(count, first=0):
    warnings.simplefilter("ignore", br.BayesregWarning)
    rows, verdicts = [], Counter()
    for seed in range(first, first + count):
        kind = list(KINDS)[ORDER[seed % len(ORDER)]]
        result = KINDS[kind](np.random.default_rng(seed), PRIORS[seed % len(PRIORS)])
        start = time.process_time()
        found = br.check(result, draws=DRAWS, seed=seed)
        seconds, verdict = time.process_time() - start, found.verdict
        sharpness = found.detectable.get("inclusion probability", np.nan)
        rows.append((kind, verdict == "disagree", verdict == "inconclusive", sharpness, seconds))
        verdicts[verdict] += 1
        verdicts["second look"] += found.trace["posterior"].sizes["draw"] > DRAWS
        nearness = found.comparisons["z"].abs().max() / found.threshold
        print(f"{seed}: {kind}, {result.prior}: {verdict}, |z| at {nearness:.0%} of the threshold")
        if verdict != "agree":
            print("\n".join(found.findings()[:4]))
    names = ["kind", "disagree", "inconclusive", "inclusion", "seconds"]
    print(
        pd.DataFrame(rows, columns=names)
        .groupby("kind", sort=False)
        .agg(
            results=("disagree", "size"),
            disagree=("disagree", "sum"),
            inconclusive=("inconclusive", "sum"),
            detectable_inclusion=("inclusion", "median"),
            cpu_seconds=("seconds", "median"),
        )
        .to_string()
    )
    print(f"Tried again after a narrow failure: {verdicts['second look']}")
    low, high = stats.binomtest(verdicts["disagree"], count).proportion_ci()
    print(f"False alarms: {verdicts['disagree']} of {count} (95% interval {low:.1%} to {high:.1%})")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:] or [168]))
