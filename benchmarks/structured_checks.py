"""Check the reference cases with group terms, ar1, controls or anova against PyMC.

python benchmarks/structured_checks.py [--draws N] [--reports FOLDER] [CASE ...]

A case is a position in tests/reference/dependence.json, or one past its end for correlated slopes.
"""

import argparse
import json
import time
from pathlib import Path

import bayesreg as br

ROOT = Path(__file__).parents[1]
REFERENCE = json.loads((ROOT / "tests" / "reference" / "dependence.json").read_text())
COMMANDS = [
    *(case["command"] for case in REFERENCE),
    ["fit", "sleepstudy.csv", "Reaction ~ Days + (Days | Subject)"],
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", type=int, default=range(len(COMMANDS)))
    parser.add_argument("--draws", type=int, default=5000)
    parser.add_argument("--reports", type=Path)
    given = parser.parse_args()
    for number in given.cases:
        task, file, formula, *flags = COMMANDS[number]
        options = {k[2:].replace("-", "_"): v for k, v in zip(flags[::2], flags[1::2], strict=True)}
        result = getattr(br, task)(formula, ROOT / "models" / "data" / file, **options)
        start = time.process_time()
        found = br.check(result, draws=given.draws)
        seconds, count = time.process_time() - start, len(found.comparisons)
        print(
            f"{found.verdict:13}{count:5} comparisons {seconds:5.0f} s CPU  {formula}", flush=True
        )
        if found.verdict != "agree":
            print(*found.findings(), *found.cautions(), sep="\n", flush=True)
        if given.reports:
            br.report(result, given.reports / f"{number}.html", check=found)
