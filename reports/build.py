"""Rebuild the report of every study in models/, or of those named: ``make reports``."""

import os
import sys
from pathlib import Path

from bayesreg._cli.main import main

# These studies exist to show a claim being rejected.
MEANT_TO_DISAGREE = {
    "gaussian_process",
    "gibbs_sampler",
    "kalman_filter",
    "laplace_gap",
    "misprints",
}


def build(study: Path) -> bool:
    """Write one report, and return whether its verdict is the expected one."""
    command = "run" if study.suffix == ".toml" else "validate"
    status = main([command, study.as_posix(), "-o", f"reports/{study.stem}.html"])
    return status == int(study.stem in MEANT_TO_DISAGREE)


if __name__ == "__main__":
    os.chdir(Path(__file__).parents[1])
    studies = [*Path("models").glob("*.toml"), *Path("models").glob("[!_]*.py")]
    chosen = [study for study in sorted(studies) if study.stem in sys.argv[1:] or not sys.argv[1:]]
    failed = [study.name for study in chosen if not build(study)]
    sys.exit(f"Unexpected outcome: {', '.join(failed)}" if failed else 0)
