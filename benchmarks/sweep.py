"""Every combination of parts, at a usual size and ten times it: CPU seconds for each task.

OMP_NUM_THREADS=1 python benchmarks/sweep.py [--quick] [--limit SECONDS] [--check] [WORD ...]

A WORD keeps the combinations that have that part or size. Each runs in a process of its own, with
4 GB. A task that passes the limit shows ">", one that is refused "no", and one that fails "FAIL".
The quick form tries each part once, at the usual size and without the report.
"""

import argparse
import multiprocessing
import resource
import signal
import sys
import tempfile
import time
import warnings
from itertools import product

import numpy as np
import pandas as pd

import bayesreg as br

ROWS, GIGABYTES = 300, 4
LIKELIHOODS = {
    "gaussian": ("y", "gaussian"),
    "binomial": ("yes", "binomial"),
    "poisson": ("count", "poisson"),
    "negative-binomial": ("count", "negative-binomial"),
    "gamma": ("positive", "gamma"),
    "student": ("y", "student"),
    "ordinal": ("grade", "ordinal"),
    "censored": ("censored(capped, right=y > 2)", "gaussian"),
}
TERMS = {
    "plain": "",
    "intercepts": "+ (1 | g)",
    "slopes": "+ (a | g)",
    "crossed": "+ (1 | g) + (1 | h)",
    "nested": "+ (1 | g) + (1 | g:f)",
    "controls": "",
    "series": "+ ar1(t, g)",
    "smooth": "+ s(c)",
    "spread": "+ spread(f)",
}
PRIORS = ["zellner-siow", "independent", "anova"]
TASKS = ["fit", "summary", "predict", "effects", "assess", "average", "report"]


class OutOfTime(BaseException):
    """Nothing in the package catches this."""


def stop(*_):
    raise OutOfTime


def simulate(n):
    rng, (g, t) = np.random.default_rng(0), np.divmod(np.arange(n), 10)
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=list("abc"))
    h, f = rng.integers(n // 30, size=n), rng.choice(list("pqr"), n)
    level, slope, other = rng.normal(0, 0.5, (3, n))
    eta = (0.5 + slope[g] / 2) * data["a"] + np.sin(data["c"]) / 2 + level[g] + other[h] / 2
    y = eta + rng.normal(size=n)
    data = data.assign(g=[f"g{j}" for j in g], h=[f"h{j}" for j in h], t=t, f=f, y=y)
    data = data.assign(yes=1 * (eta > rng.logistic(size=n)), capped=np.minimum(y, 2))
    data["count"] = rng.negative_binomial(5, 5 / (5 + np.exp(1 + eta)))
    return data.assign(positive=rng.gamma(3, np.exp(eta) / 3), grade=np.digitize(y, [-1, 0, 1]))


def run(likelihood, term, prior, n, given):
    resource.setrlimit(resource.RLIMIT_DATA, (GIGABYTES << 30, GIGABYTES << 30))
    signal.signal(signal.SIGPROF, stop)
    (response, family), data, done = LIKELIHOODS[likelihood], simulate(n), {}
    formula = f"{response} ~ a + b + f {TERMS[term]}"
    options = {"family": family, "prior": prior, "controls": "g" if term == "controls" else None}
    with tempfile.TemporaryDirectory() as folder:
        tasks = {
            "fit": lambda: br.fit(formula, data, **options),
            "summary": lambda: str(done["fit"]),
            "predict": lambda: done["fit"].predict().summary(),
            "effects": lambda: str(br.effects(done["fit"])),
            "assess": lambda: str(br.assess(done["fit"])),
            "average": lambda: str(br.average(formula, data, **options)),
            "report": lambda: br.report(done["fit"], f"{folder}/report.html", check=given.check),
        }
        line, reasons = f"{f'{likelihood}, {term}, {prior}':46}{n:6}", []
        for name in TASKS[:-1] if given.quick else TASKS:
            start = time.process_time()
            signal.setitimer(signal.ITIMER_PROF, given.limit)
            try:
                done[name] = tasks[name]()
                cell = f"{time.process_time() - start:.2f}"
            except OutOfTime:
                cell = f">{given.limit:g}"
            except Exception as error:
                refused = isinstance(error, br.BayesregError) and not isinstance(error, MemoryError)
                cell = "no" if refused else "FAIL"
                reasons.append(f"\n    {name}: {str(error)[:110]}")
            signal.setitimer(signal.ITIMER_PROF, 0)
            line += f"{cell:>9}"
            if "fit" not in done:
                break
    print(f"{line:115}{resource.getrusage(0).ru_maxrss >> 10:6}", *reasons, flush=True)


def combinations(quick):
    if not quick:
        return list(product(LIKELIHOODS, TERMS, PRIORS, [ROWS, 10 * ROWS]))
    usual = "gaussian", "plain", PRIORS[0], ROWS
    found = [(likelihood, *usual[1:]) for likelihood in LIKELIHOODS]
    found += [("gaussian", term, *usual[2:]) for term in list(TERMS)[1:]]
    return found + [("gaussian", "intercepts", prior, ROWS) for prior in PRIORS[1:]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("words", nargs="*")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--check", action="store_true", help="have each report check with PyMC")
    parser.add_argument("--limit", type=float, help="CPU seconds for a task: 60, or 1 if quick")
    given = parser.parse_args()
    given.limit = given.limit or (1 if given.quick else 60)
    warnings.simplefilter("ignore", br.BayesregWarning)
    str(
        br.assess(br.fit("y ~ a + (a | g) + (1 | h)", simulate(60)))
    )  # imports, which are not timed
    str(br.fit("yes ~ a", simulate(60), family="binomial"))
    print(f"{'':46}{'rows':>6}", *(f"{task:>8}" for task in TASKS), "   MB", flush=True)
    for combination in combinations(given.quick):
        if all(word in map(str, combination) for word in given.words):
            process = multiprocessing.get_context("fork").Process(
                target=run, args=(*combination, given)
            )
            process.start()
            process.join()
            if process.exitcode:
                print(combination, f"ended with the code {process.exitcode}", file=sys.stderr)
