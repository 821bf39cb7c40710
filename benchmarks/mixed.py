"""Group effects for 0/1 data and counts, beside lme4, glmmTMB and Bambi, in CPU seconds.

OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 python benchmarks/mixed.py [--quick]

It needs Rscript with lme4. glmmTMB and Bambi are timed if they are installed, and VerbAgg if
BAYESREG_OUTSIDE is a folder that holds verbagg.csv. --quick leaves out Bambi, and is smaller.
"""

import argparse
import os
import subprocess
import tempfile
import time
import tracemalloc
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

import bayesreg as br

VERBAGG = "r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)"
# The family, the response as we and Bambi write it, and the terms.
SMALL = {
    "cbpp": (
        "binomial",
        "cbind(incidence, size - incidence)",
        "p(incidence, size)",
        "period + (1 | herd)",
    ),
    "epil": ("poisson", "seizures", "seizures", "trt + base + period + (1 | subject)"),
}


def in_r(task, table, formula):
    """Return the numbers that mixed.R prints."""
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder) / "table.csv", index=False)
        command = ["Rscript", Path(__file__).with_name("mixed.R"), task, path, formula]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return np.array(output.split(), dtype=float)


def simulate(groups, size, slopes, sd=1.0, level=0.0, seed=0):
    """Return 0/1 responses y, for groups g and the predictors x, x1, x2, ..."""
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(groups), size)
    x = rng.normal(size=(len(g), len(slopes)))
    eta = level + x @ slopes + sd * rng.normal(size=groups)[g]
    table = pd.DataFrame(x, columns=[f"x{j or ''}" for j in range(len(slopes))])
    return table.assign(g=[f"g{j}" for j in g], y=1 * (rng.logistic(size=len(g)) < eta))


def seconds(repeats, work, *arguments):
    """Return the least CPU time of some runs."""
    found = []
    for _ in range(repeats):
        start = time.process_time()
        work(*arguments)
        found.append(time.process_time() - start)
    return min(found)


def fit(formula, table, family="binomial"):
    result = br.fit(formula, table, family=family)
    return result.summary(), result.groups.summary()


def average(formula, table):
    return br.average(formula, table, family="binomial").summary()


def bambi(formula, table, family):
    import arviz as az
    import bambi as bmb

    model = bmb.Model(formula, table, family=family)
    return az.summary(model.fit(chains=4, cores=1, progressbar=False, random_seed=0))


def show(name, ours, peer, theirs):
    ratio = f"{theirs / ours:.1f} times as fast" if theirs > 0 else "not timed"
    print(f"{name:34}{ours:8.3f} s   {peer:8}{theirs:8.2f} s   {ratio}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    quick = parser.parse_args().quick
    warnings.simplefilter("ignore", br.BayesregWarning)
    for name, (family, ours, theirs, terms) in SMALL.items():
        table, peer = br.dataset(name), np.nan
        if not quick and find_spec("bambi"):
            peer = seconds(2, bambi, f"{theirs} ~ {terms}", table, family)
        show(name, seconds(3, fit, f"{ours} ~ {terms}", table, family), "Bambi", peer)
    if folder := os.environ.get("BAYESREG_OUTSIDE"):
        table = pd.read_csv(Path(folder) / "verbagg.csv")
        ours = seconds(1 if quick else 3, fit, VERBAGG, table)
        for peer in "glmer", "glmmTMB":
            show("VerbAgg, crossed", ours, peer, *in_r(peer, table, VERBAGG))

    table = simulate(50, 10, [0.8, -0.5, 0.3, 0, 0, 0, 0, 0][: 5 if quick else 8])
    formula = f"y ~ {' + '.join(table.columns[:-2])} + (1 | g)"
    name = f"{2 ** (table.shape[1] - 2)} models of 500 rows"
    show(name, seconds(1, average, formula, table), "glmer", *in_r("subsets", table, formula))

    for groups in (250, 1000) if quick else (1000, 2500, 10_000):
        table, formula = simulate(groups, 10, [0.8, -0.5, 0.3]), "y ~ x + x1 + x2 + (1 | g)"
        spent = seconds(1, fit, formula, table)
        tracemalloc.start()
        fit(formula, table)
        megabytes = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        name = f"{len(table):,} rows in {groups:,} groups"
        print(f"{name:34}{spent:8.3f} s   {megabytes:.0f} MB at the peak", flush=True)


if __name__ == "__main__":
    main()
