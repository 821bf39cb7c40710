"""All 16,384 logistic models of 14 predictors and 500 rows, beside a loop of R's glm.fit.

OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 python benchmarks/families.py [--once]   needs Rscript
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import bayesreg as br

ROWS, PREDICTORS = 500, 14
EFFECTS = {"a few clear effects": [0.8, -0.6, 0.4, 0.3, 0.2], "many weak effects": [0.15] * 10}


def simulate(effects):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, PREDICTORS)) + 0.5 * rng.normal(size=(ROWS, 1))
    y = rng.logistic(size=ROWS) < x[:, : len(effects)] @ effects
    return pd.concat([pd.Series(y.astype(int), name="y"), pd.DataFrame(x).add_prefix("x")], axis=1)


def timed(work):
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    return result, np.array([time.perf_counter() - wall, time.process_time() - cpu])


def in_r(table):
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder) / "table.csv", index=False)
        command = ["Rscript", Path(__file__).with_suffix(".R"), path]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    numbers = np.array(output.split(","), dtype=float)
    return numbers[:2], numbers[2:]


def ours(table):
    """Return the average, and the seconds without and with its table of coefficients."""
    average, searching = timed(lambda: br.average("y ~ .", table, family="binomial"))
    return average, searching, searching + timed(average.summary)[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--once", action="store_true", help="not the best of three runs of ours")
    repeats = 1 if parser.parse_args().once else 3
    for name, effects in EFFECTS.items():
        table = simulate(effects)
        theirs, inclusion = in_r(table)
        uniform = br.average("y ~ .", table, family="binomial", model_prior="uniform")  # warms up
        gap = np.abs(uniform.inclusion["bic_weight"] - inclusion).max()
        average, *seconds = min((ours(table) for _ in range(repeats)), key=lambda run: run[1][1])
        print(f"{name}: {average.n_models:,} models; BIC weights within {gap:.0e} of R's")
        print(f"  probabilities: {average.accuracy['probabilities']}")
        print(f"  {'glm.fit':22} wall {theirs[0]:6.2f} s          CPU {theirs[1]:6.2f} s")
        for what, own in zip(["average", "average and summary"], seconds, strict=True):
            wall, cpu = theirs / own
            print(f"  {what:22} wall {own[0]:6.2f} s ({wall:4.1f}x)", end="")
            print(f"  CPU {own[1]:6.2f} s ({cpu:4.1f}x)")


if __name__ == "__main__":
    main()
