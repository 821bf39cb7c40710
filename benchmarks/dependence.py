"""How often the cautions about dependent rows appear, when they should not and when they should.

python benchmarks/dependence.py [repetitions]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import bayesreg as br


def table(rng, n):
    """Return predictors, and columns that look like times, panels and groups."""
    years = max(4, int(np.sqrt(n)))
    return pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "z": rng.exponential(size=n),
            "day": pd.date_range("2020-01-01", periods=n),
            "year": 1990 + np.arange(n) % years,
            "firm": np.arange(n) // years,
            "pair": [f"p{i}" for i in rng.permutation(n) // 2],
            "town": [f"t{i}" for i in rng.geometric(0.15, n)],
            "sex": rng.choice(["f", "m"], n),
            "age": rng.integers(20, 60, n),
        }
    )


def by_level(rng, column):
    codes, levels = pd.factorize(column)
    return rng.normal(size=len(levels))[codes]


def series(rng, n, rho):
    return lfilter([1], [1, -rho], rng.normal(size=n))


NOISES = {
    "Gaussian": lambda rng, d: rng.normal(size=len(d)),
    "t with 2 df": lambda rng, d: rng.standard_t(2, len(d)),
    "lognormal": lambda rng, d: rng.lognormal(size=len(d)),
    "counts": lambda rng, d: rng.poisson(1.0, len(d)),
    "spread by x": lambda rng, d: rng.normal(0, np.exp(d["x"] / 2)),
    "spread by town": lambda rng, d: rng.normal(0, np.exp(by_level(rng, d["town"]) / 2)),
    "spread by time": lambda rng, d: rng.normal(0, np.linspace(1, 5, len(d))),
}
BARE = ["y", "x", "z"]
# Each gives a formula, a table and options, from a table that has y = x + noise.
LAYOUTS = {
    "no other column": lambda d: ("y ~ x + z", d[BARE], {}),
    "times and groups unused": lambda d: ("y ~ x + z", d, {}),
    "times and groups used": lambda d: ("y ~ x + year + C(firm) + sex", d, {}),
    "sorted by y": lambda d: ("y ~ x", d.sort_values("y").assign(rank=range(len(d))), {}),
    "sorted by sex, then y": lambda d: ("y ~ x", d.sort_values(["sex", "y"])[[*BARE, "sex"]], {}),
    "sorted by a curved x": lambda d: ("y ~ x", d.eval("y = y + x**2").sort_values("x")[BARE], {}),
    "omitted sex and age": lambda d: (
        "y ~ x",
        d.assign(y=d["y"] + (d["sex"] == "f") + d["age"] / 20).sort_values(["sex", "age"]),
        {},
    ),
    "precision weights": lambda d: (
        "y ~ x",
        d.assign(y=d["x"] + (d["y"] - d["x"]) / np.sqrt(d["z"])),
        {"weights": "z"},
    ),
}
SIZES = (20, 50, 200, 1000)
# Each gives the dependent part of the noise, the columns kept, and the term to be advised.
DEPENDENT = {
    "AR(1) of 0.5, by row": (lambda rng, d: series(rng, len(d), 0.5), [], "ar1()"),
    "AR(1) of 0.5, by day": (lambda rng, d: series(rng, len(d), 0.5), ["day"], "ar1(day)"),
    "firms with half the variance": (
        lambda rng, d: by_level(rng, d["firm"]) + rng.normal(size=len(d)),
        ["firm", "year"],
        "(1 | firm)",
    ),
    "a random walk in each firm": (
        lambda rng, d: pd.Series(rng.normal(size=len(d))).groupby(d["firm"]).cumsum(),
        ["firm", "year"],
        "ar1(year, firm)",
    ),
}


def cautions(formula, data, options):
    found = br.fit(formula, data, **options).cautions()
    return [caution for caution in found if caution.startswith("Dependent rows")]


def false_alarm(rng, layout, noise, n):
    data = table(rng, n)
    return bool(cautions(*LAYOUTS[layout](data.assign(y=data["x"] + NOISES[noise](rng, data)))))


def advised(rng, kind, n):
    noise, kept, term = DEPENDENT[kind]
    data = table(rng, n)
    data = data.assign(y=data["x"] + noise(rng, data))[[*BARE, *kept]]
    return any(term in caution for caution in cautions("y ~ x", data, {}))


def random_walks(rng, n):
    data = {"x": series(rng, n, 1.0), "y": series(rng, n, 1.0)}
    return any("ar1()" in caution for caution in br.average("y ~ x", data).cautions())


if __name__ == "__main__":
    warnings.simplefilter("ignore", br.BayesregWarning)
    rng, count = np.random.default_rng(1), int(sys.argv[1]) if sys.argv[1:] else 50
    cells = pd.MultiIndex.from_product([LAYOUTS, NOISES, SIZES], names=["layout", "noise", "rows"])
    rates = pd.Series([np.mean([false_alarm(rng, *c) for _ in range(count)]) for c in cells], cells)
    print(f"Independent rows: a caution in {rates.mean():.2%} of {count * len(cells):,} tables")
    for level in cells.names:
        print(rates.groupby(level, sort=False).mean().map("{:.2%}".format).to_string(), "\n")
    print("Dependent rows: the right term is advised, by number of rows")
    for kind in DEPENDENT:
        found = {n: np.mean([advised(rng, kind, n) for _ in range(2 * count)]) for n in SIZES}
        print(f"{kind:30}", *(f"{n}: {rate:.0%}" for n, rate in found.items()), sep="  ")
    found = {n: np.mean([random_walks(rng, n) for _ in range(2 * count)]) for n in (30, 50, 100)}
    print(
        f"{'averages of two random walks':30}",
        *(f"{n}: {r:.0%}" for n, r in found.items()),
        sep="  ",
    )
