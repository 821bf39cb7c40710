"""Group effects beside Bambi and lme4, and at a million rows.

python benchmarks/structured.py [--bambi PYTHON] [--repeats N] [sleepstudy] [large] [insteval]

PYTHON is an interpreter with bambi and nutpie. insteval needs BAYESREG_OUTSIDE, and R with lme4.
Each time is wall seconds and then CPU seconds, of a fit and its summary in a warm process.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

SLEEP = Path(__file__).parents[1] / "models" / "data" / "sleepstudy.csv"
FORMULAS = ["Reaction ~ Days + (1 | Subject)", "Reaction ~ Days + (Days | Subject)"]
CROSSED = "y ~ service + (1 | s) + (1 | d)"
LME4 = f"""
suppressMessages(library(lme4)); d <- read.csv(commandArgs(TRUE)[1])
t <- system.time(s <- summary(m <- lmer({CROSSED}, d)))
cat(t[3], t[1] + t[2], as.data.frame(VarCorr(m))$sdcor)
"""


def timed(run, repeats, warm=True):
    """Return the median wall and CPU seconds, those of child processes included."""
    found = []
    for _ in range(warm + repeats):
        start = time.perf_counter(), time.process_time() + sum(os.times()[2:4])
        run()
        end = time.perf_counter(), time.process_time() + sum(os.times()[2:4])
        found.append(np.subtract(end, start))
    return np.median(found[warm:], axis=0)


def ours(formula, data, **options):
    import bayesreg as br

    fit = br.fit(formula, data, **options)
    return fit.summary(), fit.sigma.summary(), fit.groups and fit.groups.summary()


def bambi(repeats):
    """Run in the other interpreter: 4 chains, with Bambi's other defaults."""
    import arviz as az
    import bambi as bmb

    data = pd.read_csv(SLEEP)

    def run(formula):
        return az.summary(bmb.Model(formula, data).fit(chains=4, progressbar=False, random_seed=0))

    print(json.dumps([timed(lambda f=f: run(f), repeats).tolist() for f in FORMULAS]))


def show(name, own, peer=None, theirs=None):
    line = f"{name:44}{own[0]:8.3f}{own[1]:8.3f}"
    if peer:
        wall, cpu = np.divide(theirs, own)
        line += (
            f"   {peer}{theirs[0]:8.2f}{theirs[1]:8.2f}   {wall:.1f} and {cpu:.1f} times as fast"
        )
    print(line, flush=True)


def sleepstudy(given):
    data, peers = pd.read_csv(SLEEP), [None, None]
    if given.bambi:
        command = [given.bambi, __file__, "--peer", "--repeats", str(given.repeats)]
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        peers = json.loads(printed.splitlines()[-1])
    for formula, theirs in zip(FORMULAS, peers, strict=True):
        show(formula, timed(lambda f=formula: ours(f, data), 9), theirs and "Bambi", theirs)


def large(given):
    rng = np.random.default_rng(0)
    for n in 250_000, 1_000_000:
        g, x = rng.integers(n // 10, size=n), rng.normal(size=(n, 3))
        y = x @ [1, 0.5, 0] + rng.normal(size=n // 10)[g] + rng.normal(size=n)
        data = pd.DataFrame(x, columns=list("abc")).assign(g=g, y=y)
        for terms, options in [(" + (1 | g)", {}), ("", {"controls": "C(g)"}), (" + ar1()", {})]:
            seconds = timed(lambda t=terms, o=options, d=data: ours(f"y ~ a + b + c{t}", d, **o), 1)
            show(f"{n:,} rows, {terms[3:] or 'controls'}", seconds)
        print(f"Peak memory so far: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MB")


def insteval(given):
    path = Path(os.environ["BAYESREG_OUTSIDE"]) / "insteval.csv"
    printed = subprocess.run(["Rscript", "-e", LME4, path], check=True, stdout=subprocess.PIPE)
    wall, cpu, *sds = map(float, printed.stdout.split())
    data, found = pd.read_csv(path), []
    ours(FORMULAS[0], pd.read_csv(SLEEP))
    show(CROSSED, timed(lambda: found.append(ours(CROSSED, data)), 1, False), "lme4", [wall, cpu])
    print("Group sds:", found[0][2]["mean"].round(4).tolist(), "and by REML", sds[:2])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (sleepstudy, large, insteval)}
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--bambi", metavar="PYTHON")
    parser.add_argument("--repeats", type=int, default=3, help="of Bambi")
    parser.add_argument("--peer", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer:
        sys.exit(bambi(arguments.repeats))
    for name in arguments.parts:
        parts[name](arguments)
