"""Smooths beside mgcv's REML fits, and a seasonal forecast beside R's airline ARIMA.

python benchmarks/smooths.py [--quick] [accuracy] [speed] [forecast]

It needs R with mgcv. Times are CPU seconds of a fit in a warm process; ours include its summary.
"""

import argparse
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bayesreg as br

AIRLINE = 'log(passengers) ~ s(month) + s(month, period="year") + ar1(month)'


def bumps(x):
    """The hardest of the four curves of Gu and Wahba (1991)."""
    return 0.2 * x**11 * (10 * (1 - x)) ** 6 + 10 * (10 * x) ** 3 * (1 - x) ** 10


# The true curve, the noise's sd, our formula and mgcv's, which has {} for a number of knots.
ONE = "y ~ s(x)", "y ~ s(x{})"
THREE = "y ~ s(x) + s(z) + s(w)", "y ~ s(x{0}) + s(z{0}) + s(w{0})"
CURVES = {
    "line": (lambda d: 2 * d.x, 1.0, *ONE),
    "arch": (lambda d: 2 * np.sin(np.pi * d.x), 1.0, *ONE),
    "growth": (lambda d: np.exp(2 * d.x), 1.0, *ONE),
    "bumps": (lambda d: bumps(d.x), 2.0, *ONE),
    "five waves": (lambda d: np.sin(10 * np.pi * d.x), 0.5, *ONE),
    "peak": (lambda d: 3 * np.exp(-((d.x - 0.5) ** 2) / 0.005), 0.5, *ONE),
    "cycle": (
        lambda d: np.exp(np.sin(2 * np.pi * d.x)),
        0.5,
        "y ~ s(x, period=1)",
        "y ~ s(x, bs='cc'{})",
    ),
    "surface": (
        lambda d: np.sin(4 * d.x) * np.cos(4 * d.z),
        0.3,
        "y ~ s(x, z)",
        "y ~ s(x, z{})",
    ),
    "three": (lambda d: 2 * np.sin(np.pi * d.x) + np.exp(2 * d.z) + bumps(d.w), 2.0, *THREE),
}


def in_r(kind, rows, *more):
    with tempfile.TemporaryDirectory() as folder:
        given, found = Path(folder, "in.csv"), Path(folder, "out.csv")
        rows.to_csv(given, index=False)
        script = Path(__file__).with_suffix(".R")
        subprocess.run(["Rscript", script, kind, given, found, *more], check=True)
        return pd.read_csv(found)


def simulated(name, n, sets):
    curve, sd, *_ = CURVES[name]
    rng = np.random.default_rng(1)
    rows = pd.DataFrame(rng.random((n * sets, 3)), columns=["x", "z", "w"])
    rows = rows.assign(set=np.arange(n * sets) // n, truth=curve(rows))
    return rows.assign(y=rng.normal(rows.truth, sd))


def scored(found, truth):
    """Return the root mean squared error, and the share of 95% intervals that hold the truth."""
    covered = (found["lower"].to_numpy() <= truth) & (truth <= found["upper"].to_numpy())
    return np.sqrt(np.mean((found["mean"].to_numpy() - truth) ** 2)), covered.mean()


def accuracy(quick):
    sets, ratios = 4 if quick else 100, []
    print(f"Error and coverage over {sets} sets of 200 rows, with ours over mgcv's error")
    print(f"{'':12}{'ours':>14}{'mgcv':>22}{'mgcv, k = 40':>22}")
    for name, (*_, ours, theirs) in CURVES.items():
        rows = simulated(name, 200, max(sets // 4, 1) if name == "three" else sets)
        truth = rows.truth.to_numpy()
        fits = (br.fit(ours, own).predict_mean().summary() for _, own in rows.groupby("set"))
        error, coverage = scored(pd.concat(fits), truth)
        peers = [scored(in_r("gam", rows, theirs.format(k)), truth) for k in ("", ", k=40")]
        ratios.append([error / other for other, _ in peers])
        shown = "".join(f"{e:9.3f}{c:7.1%}{error / e:6.2f}" for e, c in peers)
        print(f"{name:12}{error:7.3f}{coverage:7.1%}{shown}", flush=True)
    usual, wide = np.exp(np.log(ratios).mean(axis=0))
    print(f"Geometric mean of the ratios: {usual:.2f}, and {wide:.2f} with k = 40")


def speed(quick):
    br.fit(ONE[0], simulated("bumps", 200, 1)).summary()
    for name in "bumps", "three":
        rows, seconds = simulated(name, 10_000, 1 if quick else 5), []
        *_, ours, theirs = CURVES[name]
        for _, own in rows.groupby("set"):
            start = time.process_time()
            br.fit(ours, own).summary()
            seconds.append(time.process_time() - start)
        line = f"{ours} on 10,000 rows: {(own := np.median(seconds)):.2f} s"
        for label, k in {"mgcv": "", "with k = 40": ", k=40"}.items():
            peer = in_r("gam", rows, theirs.format(k)).seconds.median()
            line += f"; {label} {peer:.2f} s, a ratio of {own / peer:.2f}"
        print(line, flush=True)


def forecast(quick):
    months = br.dataset("airpassengers")
    print("24-month forecasts of log passengers: error, coverage and mean width")
    for end in [120] if quick else [72, 84, 96, 108, 120]:
        past, ahead = months[:end], months[end : end + 24]
        both = {
            "ours": br.fit(AIRLINE, past).predict(ahead).summary(),
            "ARIMA": in_r("arima", past),
        }
        line = f"from {ahead.month.iloc[0]}"
        for label, found in both.items():
            error, coverage = scored(found, np.log(ahead.passengers.to_numpy()))
            line += (
                f"   {label} {error:.3f} {coverage:4.0%} {(found.upper - found.lower).mean():.3f}"
            )
        print(line, flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, speed, forecast)}
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--quick", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", br.BayesregWarning)
    for name in arguments.parts:
        parts[name](arguments.quick)
