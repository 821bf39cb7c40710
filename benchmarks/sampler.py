"""The sampler over models: its speed beside R's BMS, and the truth of its stated errors.

python benchmarks/sampler.py [--quick]               speed; needs Rscript with BMS
python benchmarks/sampler.py --calibrate [--quick]   errors against enumeration
"""

import argparse
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import betaln, expit

from bayesreg._averaging.enumeration.run import enumerate_models
from bayesreg._averaging.mcmc.run import Sampler
from bayesreg._averaging.space.prior_sums import sum_prior
from bayesreg._averaging.space.spaces import Subsets
from bayesreg._core.factor import Factor
from bayesreg._models.coefficients.curves import curve_of
from bayesreg.priors import G, ZellnerSiow

HERE = Path(__file__).parent
GROWTH = HERE.parent / "models" / "data" / "fls_growth.csv"


def problem(x, y, prior, **changes):
    n, p = x.shape
    names, free = tuple(map(str, range(p))), np.zeros(p, bool)
    space = Subsets(
        names, np.arange(-1, p), ((),) * p, free, p, n - 2, np.zeros(p + 1), np.zeros(p)
    )
    space = replace(space, **changes)
    return (
        Factor.from_rows(np.column_stack([np.ones(n), x]), y),
        curve_of(prior),
        space,
        sum_prior(space),
    )


def timed(inputs, **options):
    start = time.perf_counter()
    found = Sampler(*inputs[2:], **options).compiled(*inputs[:2])
    return time.perf_counter() - start, found


def speed(quick):
    data = pd.read_csv(GROWTH)
    growth = problem(data.drop(columns="y").to_numpy(), data.y.to_numpy(), G(41**2))
    runs, iterations, draws = (3, 5000, 256) if quick else (16, 60_000, 16_384)
    timed(growth, seed=0, draws=32)  # compile or load

    results = {}
    for method in "bd", "rev.jump":
        command = ["Rscript", HERE / "sampler.R", GROWTH, method, str(runs), str(iterations)]
        output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        results[f"BMS {method}"] = np.loadtxt(output.splitlines(), delimiter=",")
    for name, threads in ("bayesreg, one thread", 1), ("bayesreg, all cores", None):
        # Other seeds, since the thread count does not change the answer.
        seeds = range(len(results) * runs, (len(results) + 1) * runs)
        searches = (timed(growth, seed=seed, draws=draws, threads=threads) for seed in seeds)
        results[name] = np.array([[t, *expit(found.exact.log_odds)] for t, found in searches])

    table = pd.DataFrame(
        {
            "seconds a run": {name: rows[:, 0].mean() for name, rows in results.items()},
            "error": {
                name: np.sqrt(rows[:, 1:].var(axis=0, ddof=1).mean())
                for name, rows in results.items()
            },
        }
    )
    cost = table["seconds a run"] * (table["error"] / 0.001) ** 2
    table["seconds to 0.001"] = cost
    table["times sooner"] = cost.iloc[:2].min() / cost
    print(f"Growth data. Error: sd of inclusion over {runs} runs, root mean square over terms.")
    print(table.to_string(float_format="{:.4g}".format))
    means = [rows[:, 1:].mean(axis=0) for rows in results.values()]
    print(f"Largest gap between the samplers' mean inclusion: {np.ptp(means, axis=0).max():.3f}")

    rng = np.random.default_rng(0)
    x, sizes = rng.normal(size=(200, 1000)), np.arange(1001)
    y = x[:, :5].sum(axis=1) + rng.normal(size=200)
    wide = problem(x, y, ZellnerSiow(), size_weight=betaln(1 + sizes, 1001 - sizes))
    for name, inputs in ("Growth data", growth), ("1,000 predictors, 200 rows", wide):
        seconds, found = timed(inputs, seed=0, draws=32 if quick else None)
        error = found.exact.errors["inclusion"].max()
        print(f"{name}: {seconds:.1f} s for {found.diagnostics['draws']} draws, error {error:.2g}")


def collinear():
    """Fifteen correlated predictors, with three near copies and two near sums."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=(180, 15))
    x = z + 2 * rng.normal(size=(180, 1))
    x[:, [1, 3, 5]] = x[:, [0, 2, 4]] + 0.15 * z[:, [1, 3, 5]]
    x[:, 6] = x[:, 7] + x[:, 8] - x[:, 9] + 0.15 * z[:, 6]
    x[:, 10] = x[:, 13] + x[:, 14] - x[:, 11] - x[:, 12] + 0.15 * z[:, 10]
    slopes = 1.5 * np.array([1, 0, 1, 0, 1, 0, 1, -1, 0, 0, 1, 1, 1, 0, 0])
    return problem(x, x @ slopes + np.sqrt(2.5) * rng.normal(size=180), ZellnerSiow())


def calibrate(quick):
    inputs = collinear()
    truth = enumerate_models(*inputs, seed=0)
    print("z = (sampled - enumerated) / stated error")
    for draws, seeds in [(200, 3)] if quick else [(1000, 100), (8000, 100), (None, 8)]:
        searches = [timed(inputs, seed=seed, draws=draws)[1] for seed in range(seeds)]
        rows, cautioned = {}, sum(any("BIC" not in c for c in s.cautions) for s in searches)
        for name, side, key, value in (
            ("inclusion", "exact", "inclusion", lambda tally: expit(tally.log_odds)),
            ("size", "exact", "sizes", lambda tally: tally.sizes),
            ("log evidence", "exact", "log_total", lambda tally: tally.log_total),
            ("BIC inclusion", "bic", "inclusion", lambda tally: expit(tally.log_odds)),
        ):
            tallies, exact = [getattr(s, side) for s in searches], value(getattr(truth, side))
            z = np.array([(value(t) - exact) / t.errors[key] for t in tallies])
            # Probabilities at 0 or 1 are missed by next to nothing, which would flatter the rest.
            z = z if key == "log_total" else z[:, (exact > 0.001) & (exact < 0.999)]
            z = np.abs(z[np.isfinite(z)])
            rows[name] = {
                "values": len(z),
                "rms z": np.sqrt(np.mean(z**2)),
                "within 2": np.mean(z < 2),
                "largest z": z.max(initial=0),
            }
        print(f"\ndraws={draws}: {seeds} seeds, {cautioned} with a caution on the posterior")
        print(pd.DataFrame.from_dict(rows, orient="index").round(3), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="toy sizes, to see that it runs")
    parser.add_argument("--calibrate", action="store_true", help="check the errors, not the speed")
    options = parser.parse_args()
    (calibrate if options.calibrate else speed)(options.quick)
