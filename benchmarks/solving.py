"""From a new PyMC model to its summary: `solve`, beside `pm.sample` with four chains.

python benchmarks/solving.py [--quick]

Each side builds its own model, and its time includes any compilation. Imports are not timed, and
PyTensor starts with an empty cache, which the later models reuse. The errors are of the log
evidence, against the derivations in solving_cases.py. With --quick, PyMC samples only one model.
"""

import logging
import os
import statistics
import sys
import tempfile
import time
import warnings

CACHE = tempfile.TemporaryDirectory()
os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={CACHE.name}"

import arviz as az  # noqa: E402
import pymc as pm  # noqa: E402
from solving_cases import DOZEN, LARGE, NEAR_MISSES  # noqa: E402

from bayesreg import solve  # noqa: E402


def solved(case):
    """Return the seconds to a summary, and a line on the evidence."""
    model, evidence = case()
    start = time.perf_counter()
    solution = solve(model)
    solution.summary()
    seconds, error = time.perf_counter() - start, solution.log_evidence - evidence()
    return seconds, f"{case.__name__:24}{error:9.0e}{solution.accuracy.error:9.0e}{seconds:9.2f}"


def sampled(case):
    """Return PyMC's seconds to a summary, and its divergences."""
    model, start = case()[0], time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        trace = pm.sample(chains=4, model=model, random_seed=0, progressbar=False)
        az.summary(trace)
    return time.perf_counter() - start, int(trace["sample_stats"]["diverging"].sum())


def main(quick):
    logging.getLogger("pymc").setLevel(logging.CRITICAL)
    print(
        f"{'model':24}{'error':>9}{'stated':>9}{'solve, s':>9}{'PyMC, s':>9}{'ratio':>7} diverged"
    )
    ratios = []
    for case in DOZEN + NEAR_MISSES + LARGE:
        ours, line = solved(case)
        if case in DOZEN[: 1 if quick else None]:
            theirs, divergences = sampled(case)
            ratios.append(theirs / ours)
            line += f"{theirs:9.1f}{ratios[-1]:7.0f}{divergences:9}"
        print(line, flush=True)
    print(f"Median ratio of {len(ratios)}: {statistics.median(ratios):.0f}")


if __name__ == "__main__":
    main("--quick" in sys.argv)
