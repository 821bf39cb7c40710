"""Student, censored and ordinal fits beside Bambi's. The target is 20 times as fast.

OMP_NUM_THREADS=1 python benchmarks/likelihoods.py [--quick]   needs Bambi

Each side is timed on its second run, so that Bambi's compiled code is in its cache. The priors
differ a little, so the gap between the slopes is only a sign that the models are the same.
"""

import argparse
import logging
import time

import bambi
import numpy as np
import pandas as pd

import bayesreg as br


def cases():
    """Yield a name, the table, our formula and family, and Bambi's."""
    formula = "time ~ dist + climb"
    yield "student", br.dataset("hills"), (formula, "student"), (formula, "t")
    lung = br.dataset("lung")
    lung = lung.assign(y=np.log(lung.time), status=np.where(lung.died, "none", "right"))
    ours, theirs = "censored(y, right=died == 0) ~ age + sex", "censored(y, status) ~ age + sex"
    yield "censored", lung, (ours, "gaussian"), (theirs, "gaussian")
    housing = br.dataset("housing")
    housing = housing.loc[housing.index.repeat(housing.Freq)].reset_index(drop=True)
    housing["Sat"] = pd.Categorical(housing.Sat, ["Low", "Medium", "High"], ordered=True)
    formula = "Sat ~ Infl + Type + Cont"
    yield "ordinal", housing, (formula, "ordinal"), (formula, "cumulative")


def by_bayesreg(table, formula, family):
    return br.fit(formula, table, family=family).summary().drop("Intercept", errors="ignore")


def by_bambi(table, formula, family, draws):
    model = bambi.Model(formula, table, family=family)
    found = model.fit(draws, draws, chains=4, cores=1, random_seed=0, progressbar=False)
    terms = formula.split(" ~ ")[1].split(" + ")
    return np.hstack([found["posterior"][term].mean(("chain", "draw")) for term in terms])


def timed(runs, work, *arguments):
    for _ in range(runs):
        start = time.perf_counter()
        result = work(*arguments)
    return result, time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one case, and one short run of Bambi")
    quick = parser.parse_args().quick
    logging.getLogger("pymc").setLevel(logging.ERROR)
    for name, table, ours, theirs in list(cases())[: 1 if quick else None]:
        summary, seconds = timed(2, by_bayesreg, table, *ours)
        means, peer = timed(1 if quick else 2, by_bambi, table, *theirs, 100 if quick else 1000)
        gap = (np.abs(summary["mean"] - means) / summary["sd"]).max()
        print(
            f"{name}: {seconds:.2f} s against Bambi's {peer:.1f} s, so {peer / seconds:.0f} times "
            f"as fast; the slopes are within {gap:.2f} sds"
        )


if __name__ == "__main__":
    main()
