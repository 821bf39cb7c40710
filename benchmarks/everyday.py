"""Everyday averages, in a warm process on one thread: beside R's BMS, and by size.

OMP_NUM_THREADS=1 python benchmarks/everyday.py        needs Rscript with BMS
"""

import subprocess
import tempfile
import timeit
import warnings
from functools import partial
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
from enumeration import simulate

import bayesreg as br

HERE = Path(__file__).parent
CRIME = pd.read_csv(HERE.parent / "models" / "data" / "uscrime.csv")


def best(call, repeats=5):
    """The least processor time, after one run that warms up."""
    return min(timeit.repeat(call, timer=process_time, number=1, repeat=repeats + 1)[1:])


def bms():
    with tempfile.TemporaryDirectory() as folder:
        CRIME[["y", *CRIME.columns[:-1]]].to_csv(path := Path(folder) / "crime.csv", index=False)
        command = ["Rscript", HERE / "enumeration.R", path]
        runs = [subprocess.check_output(command, text=True) for _ in range(3)]
    return min(float(run.partition(",")[0]) for run in runs)


def summary(data, formula="y ~ ."):
    return br.average(formula, data, threads=1).summary()


def crime():
    peer = bms()
    print(f"BMS enumerates the crime models in {peer:.2f} s.")
    calls = {"probabilities": lambda: br.average("y ~ .", CRIME).inclusion}
    for name, call in (calls | {"summary": partial(summary, CRIME)}).items():
        seconds = best(call)
        print(f"{name}: {seconds:.3f} s, {peer / seconds:.1f} times as fast")


def sizes():
    for terms in (5, 8, 10, 12, *range(13, 23), 25):
        data = simulate(terms)
        alone = best(partial(br.average, "y ~ .", data, threads=1), 2)
        print(f"{terms} terms: {alone:.3f} s, with summary {best(partial(summary, data), 2):.3f} s")


def intervals():
    data = CRIME.iloc[:, 5:]
    new = np.random.default_rng(0).multivariate_normal(data.mean(), data.cov(), 2000)
    new = pd.DataFrame(new, columns=data.columns)
    for analyse in (br.fit, br.average):
        result = analyse("y ~ .", data)
        each = 1e3 * best(result.predict(new).interval, 2) / len(new)
        print(f"Intervals from {result.n_models:,} models: {each:.4f} ms a row")


def many_levels():
    rng, level = np.random.default_rng(0), np.arange(10_000) % 2000
    data = pd.DataFrame(rng.normal(size=(len(level), 3)), columns=["y", "a", "b"])
    data = data.assign(y=data.y + data.a + 2 * rng.normal(size=2000)[level])
    data["g"] = pd.Categorical(level)
    one, eight = best(lambda: br.fit("y ~ .", data).summary(), 1), best(partial(summary, data), 1)
    print(f"2,000 levels: the full model {one:.1f} s, eight models {eight / one:.2f} times as long")


if __name__ == "__main__":
    warnings.simplefilter("ignore", br.BayesregWarning)
    for part in (crime, intervals, many_levels, sizes):
        part()
