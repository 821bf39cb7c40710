"""A validation's tables."""

import numpy as np
import pandas as pd

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Floats
from bayesreg._display.formats import estimates, fixed
from bayesreg._display.tables import Table, formatted
from bayesreg._validation.claims.workings import Workings
from bayesreg._validation.pymc.diagnostics import Diagnostics

_HEADS = {
    "compared": "Compared",
    "failed": "Failed",
    "largest_z": "Largest z-score",
    "largest_gap": "Largest gap",
    "detectable": "Detectable gap",
    "statistic": "Statistic",
    "detail": "Detail",
    "claimed": "Claimed",
    "estimate": "PyMC’s estimate",
    "mcse": "Monte Carlo error",
    "z": "Z-score",
    "gap": "Gap",
    "r_hat": "R-hat",
    "ess_bulk": "Effective size, bulk",
    "ess_tail": "Effective size, tail",
}
_UNITS = "Gaps are in posterior sds for means and quantiles, relative for sds, and else absolute."
_DENSITY = " A density’s gap is how far the log of its ratio to PyMC’s is from constant."
_TWO_WAYS = (
    " The log evidence was compared in two ways: its gaps are from the density identity, and its "
    "z-score is from bridge sampling."
)


def _units(rows: pd.DataFrame) -> str:
    return _UNITS + (_DENSITY if (rows["statistic"] == "density").any() else "")


def _values(values: Floats, frame: pd.DataFrame) -> list[str]:
    """Round claims and estimates. A density is a function, so it has a gap but no one value."""
    values = np.where(frame["statistic"] == "density", np.nan, values)
    return estimates("value", spread="mcse")["value"](values, frame)


def tables(found: Workings) -> dict[str, Table]:
    """Return a summary by statistic, the failures if any, and the sampler's diagnostics."""
    accuracy = Accuracy("exact", "density identity")
    if found.diagnostics:
        chains, draws = found.diagnostics.chains, found.diagnostics.draws
        accuracy = Accuracy("sampled", f"{chains} × {draws:,} draws")
    frame = found.frame
    made = frame[frame["estimate"].notna()]
    # Beside the identity's detectable gap, the noise of bridge sampling would look a failure.
    evidence = made["statistic"] == "log evidence"
    exact = made.loc[evidence & made["z"].isna(), "quantity"]
    blunter = evidence & made["z"].notna() & made["quantity"].isin(exact)
    blunter &= made["outcome"] == "pass"
    groups = made.assign(
        z=made["z"].abs(), gap=made["gap"].abs().mask(blunter), failed=made["outcome"] == "fail"
    ).groupby("statistic", sort=False)
    summary = groups.agg(
        compared=("gap", "size"), failed=("failed", "sum"),
        largest_z=("z", "max"), largest_gap=("gap", "max"),
    ).assign(detectable=pd.Series(found.detectable, dtype=float))  # fmt: skip
    limit = ""
    if made["z"].notna().any() and found.tolerance is None:
        limit = f"A sampled comparison fails beyond |z| = {found.threshold:.1f}. "
    caption = limit + _units(made) + (_TWO_WAYS if blunter.any() else "")
    tables = {
        "summary": formatted(
            Table("Claims against PyMC", summary, accuracy, caption),
            fixed(2, "largest_z"),
            _HEADS,
            ["Statistic"],
        )
    }
    failed = frame[frame["outcome"] == "fail"].drop(columns=["detectable", "outcome"])
    if len(failed):
        failed = failed.sort_values("z", key=np.abs, ascending=False, na_position="first")
        shown = f"The worst 20 of {len(failed):,}" if len(failed) > 20 else "Worst first"
        caption = f"{shown}. {_units(failed)}"
        tables["failures"] = formatted(
            Table("Failed comparisons", failed.head(20).set_index("quantity"), accuracy, caption),
            dict.fromkeys(["claimed", "estimate"], _values) | fixed(2, "z"),
            _HEADS,
            ["Quantity"],
        )
    if found.diagnostics:
        tables["diagnostics"] = diagnostics_table(found.diagnostics, accuracy)
    return tables


def diagnostics_table(diagnostics: Diagnostics, accuracy: Accuracy) -> Table:
    """Return ArviZ's diagnostics of each element."""
    return formatted(
        Table("Sampling diagnostics", diagnostics.frame, accuracy, diagnostics.caption),
        fixed(3, "r_hat") | fixed(0, "ess_bulk", "ess_tail"),
        _HEADS,
        ["Quantity"],
    )
