"""Every combination of parts, at a usual size and ten times it: CPU seconds for each task.

OMP_NUM_THREADS=1 python benchmarks/sweep.py FILE [--limit SECONDS] [--pairs] [--check] [WORD ...]

Each task is appended to the CSV file as it ends, and a second run does only those that the file
lacks. WORDs choose among the likelihoods, terms, priors, sizes and tasks. With --pairs the priors
take turns, so that every two parts still meet in a third of the time. Each combination runs in a
process of its own, with 4 GB. The run ends with a list of the cliffs, and where their time went;
"shown" is the share of it for which the user would see progress.
"""

import argparse
import csv
import multiprocessing
import resource
import signal
import sys
import tempfile
import threading
import time
import traceback
import warnings
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import bayesreg as br

SIZES, GIGABYTES = [300, 3000], 4
TICK = 0.02  # CPU seconds between looks at a running task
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
TASKS = ["fit", "summary", "predict", "effects", "loo", "assess", "average", "report"]
QUESTIONS = ["predict", "effects", "loo"]  # each may cost a few fits, or a second
PARTS = ["likelihood", "term", "prior", "rows"]
COLUMNS = [*PARTS, "task", "outcome", "seconds", "megabytes", "note"]


class OutOfTime(BaseException):
    """Nothing in the package catches this."""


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


def timed(task, limit):
    """Return how a task ended, its seconds, and its error or the functions that took most time."""
    seen, start = Counter(), time.process_time()

    def look(_, frame):
        files = ((Path(f.f_code.co_filename), f.f_code) for f, _ in traceback.walk_stack(frame))
        own = [f"{path.stem}.{code.co_name}" for path, code in files if "bayesreg" in path.parts]
        seen.update(name for name in dict.fromkeys(reversed(own)) if "<" not in name)
        seen["shown"] += threading.active_count() > 1  # a thread watches work that shows progress
        if time.process_time() - start > limit:
            raise OutOfTime
        signal.setitimer(signal.ITIMER_PROF, TICK)

    signal.signal(signal.SIGPROF, look)
    signal.setitimer(signal.ITIMER_PROF, TICK)
    outcome, note = "done", ""
    try:
        task()
    except OutOfTime:
        outcome = "stopped"
    except Exception as error:
        refused = isinstance(error, br.BayesregError) and not isinstance(error, MemoryError)
        outcome, note = "refused" if refused else "failed", repr(error)
    signal.signal(signal.SIGPROF, signal.SIG_IGN)
    seconds = time.process_time() - start
    shares = {name: count / max(seen.values()) for name, count in seen.items() if count}
    note = note or ", ".join(f"{name} {share:.0%}" for name, share in shares.items() if share > 0.2)
    return outcome, round(seconds, 3), note


def run(combination, wanted, given):
    resource.setrlimit(resource.RLIMIT_DATA, (GIGABYTES << 30, GIGABYTES << 30))
    likelihood, term, prior, n = combination
    (response, family), data, fits = LIKELIHOODS[likelihood], simulate(n), []
    formula = f"{response} ~ a + b + f {TERMS[term]}"
    options = {"family": family, "prior": prior, "controls": "g" if term == "controls" else None}
    with tempfile.TemporaryDirectory() as folder, given.file.open("a", 1, newline="") as file:
        tasks = {
            "fit": lambda: fits.append(br.fit(formula, data, **options)),
            "summary": lambda: str(fits[0]),
            "predict": lambda: fits[0].predict().summary(),
            "effects": lambda: br.effects(fits[0]).tables(),
            "loo": lambda: br.leave_one_out(fits[0]).to_dict(),
            "assess": lambda: str(br.assess(fits[0])),
            "average": lambda: str(br.average(formula, data, **options)),
            "report": lambda: br.report(fits[0], f"{folder}/report.html", check=given.check),
        }
        for name in dict.fromkeys(["fit", *wanted]):
            outcome, seconds, note = timed(tasks[name], given.limit)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
            csv.writer(file).writerow([*combination, name, outcome, seconds, peak, note])
            if not fits:
                return


def chosen(names, words):
    return [name for name in names if str(name) in words] or list(names)


def combinations(words, pairs):
    """Yield the chosen combinations, those of the usual size first."""
    choices = (chosen(each, words) for each in (SIZES, LIKELIHOODS, TERMS, PRIORS))
    for n, likelihood, term, prior in product(*choices):
        turn = list(LIKELIHOODS).index(likelihood) + list(TERMS).index(term)
        allowed = PRIORS if likelihood == "gaussian" else PRIORS[:-1]  # the others refuse anova
        if not pairs or prior == allowed[turn % len(allowed)]:
            yield likelihood, term, prior, n


def results(path):
    return pd.read_csv(path).drop_duplicates([*PARTS, "task"], keep="last")


def sweep(given):
    if not given.file.exists():
        given.file.write_text(",".join(COLUMNS) + "\n")
    outcomes = results(given.file).set_index([*PARTS, "task"])["outcome"].to_dict()
    for combination in combinations(given.words, given.pairs):
        wanted = [t for t in chosen(TASKS, given.words) if (*combination, t) not in outcomes]
        if wanted and outcomes.get((*combination, "fit"), "done") == "done":
            print(*combination, file=sys.stderr)
            fork = multiprocessing.get_context("fork")
            process = fork.Process(target=run, args=(combination, wanted, given))
            process.start()
            process.join()
            if process.exitcode:
                print(f"It ended with the code {process.exitcode}.", file=sys.stderr)


def show(table):
    print(pd.crosstab(table["task"], table["outcome"]))
    fit = table["seconds"].where(table["task"] == "fit").groupby([table[p] for p in PARTS])
    costly = table["task"].isin(QUESTIONS) & (table["seconds"] > (3 * fit.transform("max")).clip(1))
    cliffs = table[costly | (table["seconds"] > 10) | table["outcome"].isin(["stopped", "failed"])]
    for row in cliffs.sort_values("seconds", ascending=False).itertuples(index=False):
        print(*row[:-3], f"{row.seconds:.1f} s, {row.megabytes} MB\n    {row.note}")


def warm_up():
    """Load what is imported on first use, so that no task is charged for it."""
    data = simulate(60)
    str(br.fit("y ~ a + (1 | g)", data)), str(br.fit("yes ~ a", data, family="binomial"))
    br.plots.coefficients(br.fit("y ~ a", data))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("file", type=Path)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--limit", type=float, default=30, help="CPU seconds for a task")
    parser.add_argument("--pairs", action="store_true")
    parser.add_argument("--check", action="store_true", help="have each report check with PyMC")
    given = parser.parse_intermixed_args()
    known = map(str, [*LIKELIHOODS, *TERMS, *PRIORS, *SIZES, *TASKS])
    if unknown := set(given.words).difference(known):
        parser.error(f"These name no part, size or task: {', '.join(unknown)}")
    warnings.simplefilter("ignore", br.BayesregWarning)
    warm_up()
    sweep(given)
    show(results(given.file))
