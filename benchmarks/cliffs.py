"""Models with many hyperparameters, beside lmer and BayesFactor, in CPU seconds on one thread.

OMP_NUM_THREADS=1 python benchmarks/cliffs.py [--quick] [maximal] [repeated] [slopes] [questions]

It needs Rscript with lme4 and BayesFactor. Our times include printing the result. The quick form
times a sixteenth of lmer's loop and a tenth of BayesFactor's iterations, and scales them up.
"""

import argparse
import resource
import subprocess
import tempfile
import time
import warnings
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pandas as pd

import bayesreg as br

CASES = Path(__file__).parents[1] / "tests" / "cases"
MAXIMAL = "log(rt) ~ A*B + (A*B | subj) + (A*B | item)"
STRATA = ["ID", *(":".join(["ID", *own]) for k in (1, 2) for own in combinations("ABD", k))]


def timed(call):
    start = time.process_time()
    result = call()
    str(result)
    return result, time.process_time() - start


def in_r(library, data, code):
    """Return the CPU seconds of some R code, which finds the data in d."""
    script = f"""suppressMessages(library({library}))
    d <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE)
    cat(sum(system.time(suppressWarnings(suppressMessages({{ {code} }})))[1:2]))"""
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(path := Path(folder) / "data.csv", index=False)
        return float(subprocess.check_output(["Rscript", "-e", script.replace("\n", ";"), path]))


def show(name, result, ours, peer, theirs, target):
    error, peak = result.accuracy["log_evidence"].error, resource.getrusage(0).ru_maxrss >> 10
    print(f"{name}: {ours:.1f} s, error {error:.1g}, peak so far {peak} MB")
    print(f"  {peer}: {theirs:.1f} s. Ratio {ours / theirs:.2f}, target {target}", flush=True)


def maximal(quick):
    data = pd.read_csv(CASES / "subjects_items.csv")
    theirs = in_r("lme4", data, f"summary(lmer({MAXIMAL}, d))")
    show("Subjects and items", *timed(lambda: br.fit(MAXIMAL, data)), "lmer", theirs, 5)


def repeated(quick):
    data, share = pd.read_csv(CASES / "three_within.csv"), 10 if quick else 1
    random = ", ".join(f'"{each}"' for each in STRATA)
    code = f"""d$ID <- factor(d$ID); lmBF(y ~ A*B*D + {" + ".join(STRATA)}, d, \
        whichRandom = c({random}), iterations = {10_000 // share}, progress = FALSE)"""
    formula = "y ~ A*B*D + " + " + ".join(f"(1 | {each})" for each in STRATA)
    ours = timed(lambda: br.average(formula, data, prior="anova"))
    theirs = share * in_r("BayesFactor", data, code)
    show("19 models of repeated measures", *ours, "BayesFactor, the full model", theirs, 1)


def slopes(quick):
    data, share = pd.read_csv(CASES / "ten_predictors.csv"), 16 if quick else 1
    code = f"""for (m in sample(0:1023, 1024 / {share})) BIC(lmer(reformulate( \
        c(paste0("x", 0:9)[bitwAnd(m, 2^(0:9)) > 0], "(x0 | g)"), "y"), d, REML = FALSE))"""
    ours = timed(lambda: br.average("y ~ . + (x0 | g)", data))
    theirs = share * in_r("lme4", data, f"set.seed(0); {code}")
    show("1,024 models with a random slope", *ours, "A loop of lmer", theirs, 0.25)


def questions(quick):
    """Each should cost a few fits, or a second."""
    rng, n = np.random.default_rng(0), 2000
    g, x = rng.integers(100, size=n), rng.normal(size=n)
    eta = rng.normal(size=100)[g] + x * (1 + rng.normal(0, 0.5, 100)[g])
    panel = pd.DataFrame({"g": g, "x": x, "y": eta + rng.normal(size=n)})
    panel["count"] = rng.negative_binomial(3, 3 / (3 + np.exp(1 + x / 2)))
    cells = pd.DataFrame(list(product("pq", "rst", "uv")) * 40, columns=list("ABD"))
    cells["y"] = (cells["A"] == "p") / 3 + rng.normal(size=len(cells))
    wide = pd.DataFrame(rng.normal(size=(20_000, 20))).add_prefix("x")
    wide["y"] = 1 * (wide.sum(axis=1) / 4 > rng.logistic(size=len(wide)))
    pixel = "pixel ~ day + I(day**2) + (day | Dog) + (1 | Dog:Side)"
    models = {
        "A random slope": lambda: br.fit("y ~ x + (x | g)", panel),
        "Negative binomial": lambda: br.fit("count ~ x", panel, family="negative-binomial"),
        "An anova average": lambda: br.average("y ~ A*B*D", cells, prior="anova"),
        "Binomial, 20,000 by 20": lambda: br.fit("y ~ .", wide, family="binomial"),
        "Pixel": lambda: br.fit(pixel, pd.read_csv(CASES / "pixel.csv")),
    }
    asked = {"predict": lambda r: r.predict().summary(), "effects": br.effects}
    for name, model in models.items():
        result, fit = timed(model)
        print(f"{name}: {fit:.2f} s", end="")
        for question, ask in (asked | {"leave-one-out": br.leave_one_out}).items():
            seconds = timed(lambda ask=ask, result=result: ask(result))[1]
            print(f"; {question} {seconds:.2f} s, {seconds / fit:.1f} fits", end="")
        print(flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (slopes, maximal, repeated, questions)}
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--quick", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", br.BayesregWarning)
    str(br.fit("Reaction ~ (Days | Subject) + (1 | Days)", br.dataset("sleepstudy")))  # imports
    for name in arguments.parts:
        parts[name](arguments.quick)
