"""The verdict on a set of comparisons."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayesreg._core.accuracy import Accuracy
from bayesreg._display.formats import estimates, fixed
from bayesreg._display.records import plain
from bayesreg._display.results import Result
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import listing
from bayesreg._validation.comparisons import Comparison
from bayesreg._validation.diagnostics import Diagnostics
from bayesreg._validation.explain import amount, explain, name_of

if TYPE_CHECKING:
    from bayesreg._validation.identity import Identity
    from bayesreg._validation.sampled import Curve, SampledClaim

Verdict = Literal["agree", "disagree", "inconclusive", "approximate"]

FALSE_ALARM_RATE = 0.01
# Half the rate is shared out by Bonferroni's rule. The other half allows for z-scores whose
# standard errors are estimated, and whose tails are therefore a little heavier than normal.
_NOMINAL_RATE = FALSE_ALARM_RATE / 2
_POWER = 0.9

_COLUMNS = ["quantity", "statistic", "detail", "claimed", "estimate", "mcse", "z", "gap"]
_UNITS = "Gaps are in posterior sds for means and quantiles, relative for sds, and else absolute."


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """Return the verdict on several results together."""
    return min(verdicts, key=["disagree", "inconclusive", "approximate", "agree"].index)


@dataclass(frozen=True, eq=False, repr=False)
class Validation(Result):
    """Whether analytic claims agree with PyMC, and where they do not.

    Attributes
    ----------
    trace : xarray.DataTree or None
        The draws that were used, ready for ArviZ. None if nothing was sampled.
    """

    _title: str
    _comparisons: tuple[Comparison, ...]
    _diagnostics: Diagnostics | None = None
    trace: Any = None
    _tolerance: Mapping[str, float] | None = None
    _identities: "tuple[Identity, ...]" = ()
    _sampled: "tuple[SampledClaim, ...]" = ()
    _notes: tuple[str, ...] = ()
    _other_problems: tuple[str, ...] = ()

    def _extended(
        self,
        comparisons: Iterable[Comparison] = (),
        *,
        problems: Iterable[str] = (),
        notes: Iterable[str] = (),
        waive: Sequence[str] = (),
        title: str | None = None,
    ) -> Self:
        """Return a result with more comparisons, which share the one false-alarm rate.

        ``problems`` are signs of poor sampling. A statistic in ``waive`` that cannot be compared
        no longer makes the verdict inconclusive.
        """
        rows = (*self._comparisons, *comparisons)
        return replace(
            self,
            _title=title or self._title,
            _comparisons=tuple(
                replace(r, needed=False) if r.statistic in waive else r for r in rows
            ),
            _notes=(*self._notes, *notes),
            _other_problems=(*self._other_problems, *problems),
        )

    @property
    def title(self) -> str:
        """One line that says what was validated."""
        return self._title

    @cached_property
    def verdict(self) -> Verdict:
        """One of "agree", "disagree", "inconclusive" and, under a tolerance, "approximate"."""
        if "fail" in self._outcomes:
            return "disagree"
        if self._problems or "unresolved" in self._outcomes or "pass" not in self._outcomes:
            return "inconclusive"
        return "agree" if self._tolerance is None else "approximate"

    @cached_property
    def threshold(self) -> float:
        """The |z| beyond which a sampled comparison fails."""
        count = sum(
            row.family for row in self._comparisons if row.limit is None and not row.obstacle
        )
        return float(-ndtri(_NOMINAL_RATE / 2 / max(count, 1)))

    @property
    def comparisons(self) -> pd.DataFrame:
        """Every comparison: the claim, PyMC's estimate, its MCSE, z, the gap and the outcome."""
        rows = [[getattr(row, name) for name in _COLUMNS] for row in self._comparisons]
        return pd.DataFrame(rows, columns=_COLUMNS).assign(
            detectable=[self._detectable(row) for row in self._comparisons], outcome=self._outcomes
        )

    @property
    def detectable(self) -> dict[str, float]:
        """For each statistic, the smallest error that would be caught nine times in ten.

        The figure holds for the least precise quantity. It is in posterior sds for means and
        quantiles, relative for sds, and otherwise absolute.
        """
        groups = self.comparisons.groupby(["statistic", "quantity"], sort=False)["detectable"]
        sizes = groups.max()
        # The evidence may be compared in two ways, and the sharper one decides.
        sizes = sizes.mask(sizes.index.get_level_values(0) == "log evidence", groups.min())
        return sizes.groupby("statistic", sort=False).max().dropna().to_dict()

    def findings(self) -> list[str]:
        """Return the verdict, each failure with its diagnosis, and the power of the check."""
        failed = {row.quantity for row in self._with("fail") if row.statistic == "density"}
        broken = [found.failure for found in self._identities if found.label in failed]
        failures = [row for row in self._with("fail") if row.statistic != "density"]
        holding = [found for found in self._identities if found.holds]
        # With one claim there is no need to say which.
        which = f" for {listing(f.label for f in holding)}" * (len(self._identities) > 1)
        points = sum(len(found.residuals) for found in holding)
        holds = f"The density identity holds{which} at {points:,} points, up to rounding."
        return [
            self._headline(),
            *explain(failures, self._comparisons, exact=self._tolerance is None),
            *broken,
            *self._problems,
            *self._doubts(),
            *[holds] * bool(holding),
            *self._notes,
            *self._omissions(predictive=True),
            *self._power(),
        ]

    def _omissions(self, predictive: bool) -> list[str]:
        # One formula gives every row's predictive, so leaving rows out is no cause for a warning.
        chosen = (part for part in self._sampled if bool(part.claim.predictive) == predictive)
        return [sentence for part in chosen for sentence in part.omissions()]

    def cautions(self) -> list[str]:
        """Return what was not compared, and small faults in the sampling."""
        found = self._omissions(predictive=False)
        if skipped := self._with("skipped"):
            more = f" and {len(skipped) - 1} more" if len(skipped) > 1 else ""
            found.append(
                f"Not compared: {name_of(skipped[0])}{more}. The tails are too heavy for these "
                "to have standard errors, so the verdict rests on the other comparisons."
            )
        found += [
            f"The {row.statistic} is given as {row.claimed}, so it was allowed {row.rounding:.1g} "
            "for rounding. Give it in full for a sharper test."
            for row in self._with("pass")
            if row.rounding and abs(row.gap) > (row.limit or self.threshold * row.mcse)
        ]
        if self._diagnostics and self._diagnostics.divergences and not self._problems:
            found.append(
                f"{self._diagnostics.divergences} of the transitions diverged, too few to withhold "
                "a verdict. If the model has a funnel, reparameterise it."
            )
        return list(dict.fromkeys(found))

    def tables(self) -> dict[str, Table]:
        """Return a summary by statistic, the failures if any, and the sampler's diagnostics."""
        accuracy = Accuracy("exact", "density identity")
        if self._diagnostics:
            chains, draws = self._diagnostics.chains, self._diagnostics.draws
            accuracy = Accuracy("sampled", f"{chains} × {draws:,} draws")
        frame = self.comparisons
        made = frame[frame["estimate"].notna()]
        groups = made.assign(
            z=made["z"].abs(), gap=made["gap"].abs(), failed=made["outcome"] == "fail"
        ).groupby("statistic", sort=False)
        summary = groups.agg(
            compared=("gap", "size"), failed=("failed", "sum"),
            largest_z=("z", "max"), largest_gap=("gap", "max"),
        ).assign(detectable=pd.Series(self.detectable, dtype=float))  # fmt: skip
        limit = ""
        if made["z"].notna().any() and self._tolerance is None:
            limit = f"A sampled comparison fails beyond |z| = {self.threshold:.1f}. "
        tables = {
            "summary": formatted(
                Table("Claims against PyMC", summary, accuracy, limit + _UNITS),
                fixed(2, "largest_z"),
            )
        }
        failed = frame[frame["outcome"] == "fail"].drop(columns=["detectable", "outcome"])
        if len(failed):
            failed = failed.sort_values("z", key=np.abs, ascending=False, na_position="first")
            shown = f"The worst 20 of {len(failed):,}" if len(failed) > 20 else "Worst first"
            caption = f"{shown}. {_UNITS}"
            tables["failures"] = formatted(
                Table(
                    "Failed comparisons", failed.head(20).set_index("quantity"), accuracy, caption
                ),
                estimates("claimed", "estimate", spread="mcse") | fixed(2, "z"),
            )
        if self._diagnostics:
            tables["diagnostics"] = formatted(
                Table(
                    "Sampling diagnostics",
                    self._diagnostics.frame,
                    accuracy,
                    self._diagnostics.caption,
                ),
                fixed(3, "r_hat") | fixed(0, "ess_bulk", "ess_tail"),
            )
        return tables

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict, the findings, every comparison and the diagnostics."""
        return plain(
            {
                "verdict": self.verdict,
                "findings": self.findings(),
                "cautions": self.cautions(),
                "false_alarm_rate": FALSE_ALARM_RATE,
                "threshold": self.threshold,
                "tolerance": self._tolerance,
                "detectable": self.detectable,
                "comparisons": self.comparisons.to_dict("records"),
                "diagnostics": self._diagnostics and self._diagnostics.to_dict(),
            }
        )

    @cached_property
    def _curves(self) -> "tuple[Curve, ...]":
        return tuple(curve for claim in self._sampled for curve in claim.curves())

    @cached_property
    def _problems(self) -> list[str]:
        return [*(self._diagnostics.problems if self._diagnostics else ()), *self._other_problems]

    @cached_property
    def _outcomes(self) -> list[str]:
        return [self._outcome(row) for row in self._comparisons]

    def _with(self, outcome: str) -> list[Comparison]:
        pairs = zip(self._comparisons, self._outcomes, strict=True)
        return [row for row, found in pairs if found == outcome]

    def _allowance(self, row: Comparison) -> float:
        return (self._tolerance or {}).get(row.statistic, 0.0)

    def _outcome(self, row: Comparison) -> str:
        if row.obstacle:
            return "unresolved" if row.needed else "skipped"
        allowed, gap = self._allowance(row), abs(row.gap)
        if row.limit is not None:
            return "pass" if gap <= max(row.limit + row.rounding, allowed) else "fail"
        explained = abs(row.z) <= self.threshold
        if gap <= allowed if allowed else explained:
            return "pass"
        borderline = allowed and gap - allowed <= self.threshold * row.mcse / row.unit
        return "unresolved" if self._problems or explained or borderline else "fail"

    def _detectable(self, row: Comparison) -> float:
        if row.obstacle:
            return np.nan
        if row.limit is not None:
            return max(row.limit + row.rounding, self._allowance(row))
        noise = (self.threshold + ndtri(_POWER)) * row.mcse / row.unit
        return self._allowance(row) + noise + row.rounding

    def _headline(self) -> str:
        made = [row for row in self._comparisons if not row.obstacle]
        count = f"{len(made):,} comparison{'s' * (len(made) != 1)}"
        if self.verdict == "disagree":
            return f"PyMC disagrees with the claims in {len(self._with('fail')):,} of {count}."
        if self.verdict == "inconclusive":
            why = "the sampling was poor" if self._problems else "not every claim could be decided"
            return f"The check is inconclusive: {why}."
        if self.verdict == "agree":
            return f"PyMC agrees with the claims in {'all ' * (len(made) > 1)}{count}."
        row = max(made, key=lambda row: abs(row.gap) / (self._allowance(row) or np.inf))
        return (
            f"The claims are within the tolerance of PyMC in {count}. Nearest to it is "
            f"{name_of(row)}, off by {amount(row.statistic, row.gap)} where "
            f"{amount(row.statistic, self._allowance(row))} is allowed."
        )

    def _doubts(self) -> list[str]:
        """Return one sentence for each reason that a comparison was left undecided."""
        reasons: dict[str, list[Comparison]] = {}
        close = "the draws cannot tell whether the gap is within the tolerance. Take more"
        for row in self._with("unresolved"):
            if row.obstacle or not self._problems:
                reasons.setdefault(row.obstacle or close, []).append(row)
        return [
            f"No verdict on {name_of(rows[0])}{f' and {len(rows) - 1} more' * (len(rows) > 1)}: "
            f"{reason}."
            for reason, rows in reasons.items()
        ]

    def _power(self) -> list[str]:
        sizes = [
            f"{amount(statistic, size)} in {_ARTICLES.get(statistic, 'a ' + statistic)}"
            for statistic, size in self.detectable.items()
        ]
        if not sizes or self._problems or self.verdict == "disagree":
            return []
        return [f"The smallest errors that it would catch nine times in ten: {', '.join(sizes)}."]


class Workings(NamedTuple):
    """What plots and reports need of a validation, beyond its public attributes."""

    diagnostics: Diagnostics | None
    identities: "tuple[Identity, ...]"
    curves: "tuple[Curve, ...]"
    notes: tuple[str, ...]
    approximate: bool


def workings(result: Validation) -> Workings:
    """Return a validation's workings."""
    approximate = result._tolerance is not None
    return Workings(
        result._diagnostics, result._identities, result._curves, result._notes, approximate
    )


_ARTICLES = {
    "sd": "an sd",
    "density": "the log density",
    "log evidence": "the log evidence",
    "total log evidence": "the total log evidence",
    "inclusion probability": "an inclusion probability",
}
