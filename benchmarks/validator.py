"""How often the validator rejects right claims, and which wrong ones it catches.

Run `python benchmarks/validator.py`, with the names of some cases to run only those; `--quick` is
a smoke test. It measures rates, not time. Each model is compiled once and sampled with the default
4 × 5,000 draws, under a seed of its own in every run. Planted errors reuse those draws. The exit
status is 1 if the identity rejects a right claim or a planted error gets "agree".
"""

import argparse
import sys
from itertools import count

import numpy as np
import pandas as pd
from scipy import stats
from validator_cases import CASES

import bayesreg as br

SIZES = [0.001, 0.01, 0.03, 0.05, 0.1]
RUNS_OF_EACH_ERROR = 2


def sized_errors(name, claims, size):
    """Yield (statistic, claims) for an error of one size in each statistic."""
    if name == "beta_binomial":
        yield (
            "log evidence",
            {"posterior": claims["posterior"], "log_evidence": claims["log_evidence"] + size},
        )
    if name == "linear_gaussian":
        right, first = claims["posterior"]["x"], np.eye(3)[0]
        stretch, link = (
            1 + size * first,
            np.outer(first, np.eye(3)[1]) * np.outer(right.sd, right.sd),
        )
        for statistic, mean, cov in (
            ("mean", right.mean + size * right.sd * first, right.cov),
            ("sd", right.mean, right.cov * np.outer(stretch, stretch)),
            ("correlation", right.mean, right.cov + size * (link + link.T)),
        ):
            yield statistic, {"posterior": {"x": br.Gaussian(mean, cov)}}


def outcome(model, claims, seed, trace=None):
    """Return a validation, and its verdict with the methods that found a fault."""
    result = br.validate(model, **claims, trace=None if "draws" in claims else trace, seed=seed)
    failed = result.comparisons.query("outcome == 'fail'")["z"]
    found = {"by sampling": failed.notna().any(), "by the identity": failed.isna().any()}
    return result, {"verdict": result.verdict} | found


def run(name, seeds):
    """Yield a record of each validation of one case, by its kind."""
    model, right, wrong = CASES[name]()
    for position, seed in enumerate(seeds):
        result, found = outcome(model, right(seed) if callable(right) else right, seed)
        yield "right", {"case": name, "z": result.comparisons.dropna(subset="z")} | found
        if result.verdict != "agree":
            print(f"{name}, seed {seed}: {' '.join(result.findings()[:2])}", flush=True)
        for text, claims in wrong.items() if position < RUNS_OF_EACH_ERROR else ():
            planted, found = outcome(model, claims, seed, result.trace)
            yield "planted", {"error": f"{name}: {text}"} | found
            if planted.verdict != "disagree":
                print(f"{name}, {text}: {' '.join(planted.findings()[:2])}", flush=True)
        for size in SIZES:
            for statistic, claims in sized_errors(name, right, size):
                found = outcome(model, claims, seed, result.trace)[1]
                yield "sized", {"statistic": statistic, "size": size} | found


def show(heading, frame):
    print(f"\n{heading}\n{frame.to_string(float_format='{:.3g}'.format)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=list(CASES), metavar="CASE")
    parser.add_argument("--quick", action="store_true", help="one seed for each case")
    parser.add_argument("--seeds", type=int, default=8, help="runs of each case (default 8)")
    options = parser.parse_args()
    records, fresh = {"right": [], "planted": [], "sized": []}, count(1)
    for name in options.cases or CASES:
        seeds = [next(fresh) for _ in range(1 if options.quick else options.seeds)]
        print(name, file=sys.stderr)
        for kind, record in run(name, seeds):
            records[kind].append(record)
    right, planted, sized = map(pd.DataFrame, records.values())

    show("Verdicts on right claims", pd.crosstab(right["case"], right["verdict"], margins=True))
    for method in ("by the identity", "by sampling"):
        hits = int(right[method].sum())
        low, high = stats.binomtest(hits, len(right)).proportion_ci()
        print(f"Rejected {method}: {hits} of {len(right)}, 95% interval {low:.2%} to {high:.2%}")
    z = pd.concat(right.query("verdict != 'inconclusive'")["z"].tolist()).groupby("statistic")["z"]
    table = z.agg(["size", "mean", "std"]).assign(beyond_3=z.agg(lambda v: (v.abs() > 3).mean()))
    show("z-scores of right claims on good draws (a standard normal has 0.0027 beyond 3)", table)

    methods = planted.groupby("error", sort=False)[["by sampling", "by the identity"]].sum()
    verdicts = pd.crosstab(planted["error"], planted["verdict"])
    show(f"Runs of each of {len(methods)} planted errors", methods.join(verdicts))
    print(planted["verdict"].value_counts().to_string())
    if len(sized):
        shares = sized.assign(either=sized["verdict"] == "disagree").groupby(["statistic", "size"])
        table = shares[["by sampling", "either"]].mean().stack().unstack(1)
        show("Share of runs that caught an error of each size", table)
    sys.exit(bool(right["by the identity"].any() or (planted["verdict"] == "agree").any()))


if __name__ == "__main__":
    main()
