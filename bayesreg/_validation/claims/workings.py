"""What a validation found, and the rules that make a verdict of it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayesreg._data.design.design import Design
from bayesreg._validation.claims.comparisons import Compared
from bayesreg._validation.pymc.diagnostics import Diagnostics

if TYPE_CHECKING:
    from bayesreg._validation.claims.identity import Identity
    from bayesreg._validation.claims.sampled import DensityCurve, SampledClaim

Verdict = Literal["agree", "disagree", "inconclusive", "approximate"]

FALSE_ALARM_RATE = 0.01
# Half the rate is shared out by Bonferroni's rule. The other half allows for z-scores whose
# standard errors are estimated, and whose tails are therefore a little heavier than normal.
_NOMINAL_RATE = FALSE_ALARM_RATE / 2
_POWER = 0.9

_COLUMNS = ["quantity", "statistic", "detail", "claimed", "estimate", "mcse", "z", "gap"]


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """Return the verdict on several results together."""
    return min(verdicts, key=["disagree", "inconclusive", "approximate", "agree"].index)


@dataclass(frozen=True)
class Statement:
    """A user's model and claims, in words.

    ``sampled_only`` are the quantities whose claimed distributions the density identity could not
    test, and ``remedy`` says what it would need.
    """

    model: str
    claims: str
    sampled_only: tuple[str, ...]
    remedy: str


@dataclass(frozen=True, eq=False)
class Workings:
    """What a validation found. ``design`` is that of the result that was checked, if any."""

    title: str
    comparisons: tuple[Compared, ...]
    diagnostics: Diagnostics | None = None
    tolerance: Mapping[str, float] | None = None
    identities: "tuple[Identity, ...]" = ()
    sampled: "tuple[SampledClaim, ...]" = ()
    notes: tuple[str, ...] = ()
    other_problems: tuple[str, ...] = ()
    design: Design | None = None
    statement: Statement | None = None

    @cached_property
    def curves(self) -> "tuple[DensityCurve, ...]":
        """The claimed densities, with the draws that they were compared with."""
        return tuple(curve for claim in self.sampled for curve in claim.curves())

    @cached_property
    def verdict(self) -> Verdict:
        """One of "agree", "disagree", "inconclusive" and, under a tolerance, "approximate"."""
        if "fail" in self.outcomes:
            return "disagree"
        if self.problems or "unresolved" in self.outcomes or "pass" not in self.outcomes:
            return "inconclusive"
        return "agree" if self.tolerance is None else "approximate"

    @cached_property
    def threshold(self) -> float:
        """The absolute z-score beyond which a sampled comparison fails."""
        count = sum(
            row.family for row in self.comparisons if row.limit is None and not row.obstacle
        )
        return float(-ndtri(_NOMINAL_RATE / 2 / max(count, 1)))

    @property
    def frame(self) -> pd.DataFrame:
        """Every comparison: the claim, PyMC's estimate, its MCSE, z, the gap and the outcome."""
        rows = [[getattr(row, name) for name in _COLUMNS] for row in self.comparisons]
        return pd.DataFrame(rows, columns=_COLUMNS).assign(
            detectable=[self._detectable(row) for row in self.comparisons],
            outcome=self.outcomes,
        )

    @property
    def detectable(self) -> dict[str, float]:
        """For each statistic, the smallest error that would be caught nine times in ten.

        The figure holds for the least precise quantity. It is in posterior sds for means and
        quantiles, relative for sds, and otherwise absolute.
        """
        groups = self.frame.groupby(["statistic", "quantity"], sort=False)["detectable"]
        sizes = groups.max()
        # The evidence may be compared in two ways, and the sharper one decides.
        sizes = sizes.mask(sizes.index.get_level_values(0) == "log evidence", groups.min())
        return sizes.groupby("statistic", sort=False).max().dropna().to_dict()

    @cached_property
    def problems(self) -> list[str]:
        """The reasons not to trust the draws."""
        return [
            *(self.diagnostics.problems if self.diagnostics else ()),
            *self.other_problems,
        ]

    @cached_property
    def outcomes(self) -> list[str]:
        """For each comparison: "pass", "fail", "unresolved" or "skipped"."""
        return [self._outcome(row) for row in self.comparisons]

    def having(self, outcome: str) -> list[Compared]:
        """Return the comparisons with an outcome."""
        pairs = zip(self.comparisons, self.outcomes, strict=True)
        return [row for row, found in pairs if found == outcome]

    def allowance(self, row: Compared) -> float:
        """Return the gap that the tolerance allows a comparison."""
        return (self.tolerance or {}).get(row.statistic, 0.0)

    def _outcome(self, row: Compared) -> str:
        if row.obstacle:
            return "unresolved" if row.needed else "skipped"
        allowed, gap = self.allowance(row), abs(row.gap)
        if row.limit is not None:
            return "pass" if gap <= max(row.limit + row.rounding, allowed) else "fail"
        explained = abs(row.z) <= self.threshold
        if gap <= allowed if allowed else explained:
            return "pass"
        borderline = allowed and gap - allowed <= self.threshold * row.mcse / row.unit
        return "unresolved" if self.problems or explained or borderline else "fail"

    def _detectable(self, row: Compared) -> float:
        if row.obstacle:
            return np.nan
        if row.limit is not None:
            return max(row.limit + row.rounding, self.allowance(row))
        noise = (self.threshold + ndtri(_POWER)) * row.mcse / row.unit
        return self.allowance(row) + noise + row.rounding
