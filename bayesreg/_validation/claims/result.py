"""The result of a validation."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from bayesreg._core.facade import Facade, inner
from bayesreg._display.cautions import Caution
from bayesreg._display.records import plain
from bayesreg._display.results import Result
from bayesreg._display.tables import Table
from bayesreg._validation.claims.comparisons import Compared
from bayesreg._validation.claims.findings import cautions, findings
from bayesreg._validation.claims.tables import tables
from bayesreg._validation.claims.workings import FALSE_ALARM_RATE, Verdict, Workings, worst

__all__ = ["FALSE_ALARM_RATE", "Validation", "Verdict", "Workings", "extended", "worst"]


@dataclass(frozen=True, eq=False, repr=False)
class Validation(Result, Facade[Workings]):
    """Whether analytic claims agree with PyMC, and where they do not.

    Attributes
    ----------
    trace : xarray.DataTree or None
        The draws that were used, ready for ArviZ. None if nothing was sampled.
    """

    trace: Any = None

    @property
    def title(self) -> str:
        """One line that says what was validated."""
        return self._inner.title

    @property
    def verdict(self) -> Verdict:
        """One of "agree", "disagree", "inconclusive" and, under a tolerance, "approximate"."""
        return self._inner.verdict

    @property
    def threshold(self) -> float:
        """The absolute z-score beyond which a sampled comparison fails."""
        return self._inner.threshold

    @property
    def comparisons(self) -> pd.DataFrame:
        """Every comparison: the claim, PyMC's estimate, its MCSE, z, the gap and the outcome."""
        return self._inner.frame

    @property
    def detectable(self) -> dict[str, float]:
        """For each statistic, the smallest error that would be caught nine times in ten.

        The figure holds for the least precise quantity. It is in posterior sds for means and
        quantiles, relative for sds, and otherwise absolute.
        """
        return self._inner.detectable

    def findings(self) -> list[str]:
        """Return the verdict, each failure with its diagnosis, and the power of the check."""
        return findings(self._inner)

    def cautions(self) -> list[Caution]:
        """Return what was not compared, and small faults in the sampling."""
        return cautions(self._inner)

    def tables(self) -> dict[str, Table]:
        """Return a summary by statistic, the failures if any, and the sampler's diagnostics."""
        return tables(self._inner)

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict, the findings, every comparison and the diagnostics."""
        return plain(
            {
                "verdict": self.verdict,
                "findings": self.findings(),
                "cautions": self.cautions(),
                "false_alarm_rate": FALSE_ALARM_RATE,
                "threshold": self.threshold,
                "tolerance": self._inner.tolerance,
                "detectable": self.detectable,
                "comparisons": self.comparisons.to_dict("records"),
                "diagnostics": self._inner.diagnostics and self._inner.diagnostics.to_dict(),
            }
        )


def extended(
    result: Validation,
    comparisons: Iterable[Compared] = (),
    *,
    problems: Iterable[str] = (),
    notes: Iterable[str] = (),
    waive: Sequence[str] = (),
    **changes: Any,
) -> Validation:
    """Return a result with more comparisons, which share the one false-alarm rate.

    ``problems`` are signs of poor sampling. A statistic in ``waive`` that cannot be compared
    no longer makes the verdict inconclusive. ``changes`` replace other fields of `Workings`.
    """
    old = inner(result)
    rows = (*old.comparisons, *comparisons)
    rows = tuple(replace(row, needed=False) if row.statistic in waive else row for row in rows)
    new = replace(old, notes=(*old.notes, *notes), other_problems=(*old.other_problems, *problems))
    return Validation(replace(new, comparisons=rows, **changes), result.trace)
