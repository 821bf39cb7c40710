"""Whole commands: the help beside importing pandas, and the demo beside one plain PyMC fit.

python benchmarks/startup.py

The demo's first run gets empty caches, so it includes all compilation. The checked report of a
mixed model comes after it, and compiles only what the demo did not.
"""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import bayesreg

DATA = Path(__file__).parents[1] / "models" / "data"
BAYESREG = [sys.executable, "-m", "bayesreg"]
PLAIN = f"""
import arviz as az, pandas as pd, pymc as pm
data = pd.read_csv({str(DATA / "uscrime.csv")!r})
data = (data - data.mean()) / data.std()
y, x = data.pop("y").to_numpy(), data.to_numpy()
with pm.Model():
    mean = pm.Normal("intercept") + x @ pm.Normal("slopes", shape=x.shape[1])
    pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
    print(az.summary(pm.sample(chains=4)))
"""
SLOPES = "Reaction ~ Days + (Days | Subject)"
MIXED = [*BAYESREG, "fit", DATA / "sleepstudy.csv", SLOPES, "-o", "sleepstudy.html"]
COMMANDS = {
    "import pandas": (9, [sys.executable, "-c", "import pandas"]),
    "--help": (9, [*BAYESREG, "--help"]),
    "fit, 6 predictors": (5, [*BAYESREG, "fit", DATA / "attitude.csv", "rating ~ ."]),
    "average, 64 models": (5, [*BAYESREG, "average", DATA / "attitude.csv", "rating ~ ."]),
    "average, 32,768 models": (3, [*BAYESREG, "average", DATA / "uscrime.csv", "y ~ ."]),
    "plain PyMC, first run": (1, [sys.executable, "-c", PLAIN]),
    "plain PyMC, later runs": (3, [sys.executable, "-c", PLAIN]),
    "demo, first run": (1, [*BAYESREG, "demo"]),
    "demo, later runs": (3, [*BAYESREG, "demo"]),
    "mixed report, first run": (1, MIXED),
    "mixed report, later runs": (3, MIXED),
}


def seconds(command, folder):
    caches = {"NUMBA_CACHE_DIR": folder, "PYTENSOR_FLAGS": f"base_compiledir={folder}"}
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, env=os.environ | caches, check=True, capture_output=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    compileall.compile_dir(Path(bayesreg.__file__).parent, quiet=1)
    times = {}
    with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
        for name, (repeats, command) in COMMANDS.items():
            folder = theirs if PLAIN in command else ours
            times[name] = statistics.median(seconds(command, folder) for _ in range(repeats))
            print(f"{name:26}{times[name]:7.2f} s   median of {repeats}", flush=True)
    for run in ("first run", "later runs"):
        ratio = times[f"demo, {run}"] / times[f"plain PyMC, {run}"]
        print(f"Demo over plain PyMC, {run}: {ratio:.2f}")
    ratio = times["mixed report, later runs"] / times["demo, later runs"]
    print(f"Mixed report over the demo, later runs: {ratio:.2f}")
