"""The verdict on a set of comparisons."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Floats
from bayesreg._core.facade import Facade, inner
from bayesreg._data.design import Design
from bayesreg._display.cautions import Caution, coded
from bayesreg._display.formats import estimates, fixed
from bayesreg._display.records import plain
from bayesreg._display.results import Result
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import listing
from bayesreg._validation.comparisons import Compared
from bayesreg._validation.diagnostics import Diagnostics
from bayesreg._validation.explain import amount, explain, name_of

if TYPE_CHECKING:
    from bayesreg._validation.identity import Identity
    from bayesreg._validation.sampled import DensityCurve, SampledClaim

Verdict = Literal["agree", "disagree", "inconclusive", "approximate"]

FALSE_ALARM_RATE = 0.01
# Half the rate is shared out by Bonferroni's rule. The other half allows for z-scores whose
# standard errors are estimated, and whose tails are therefore a little heavier than normal.
_NOMINAL_RATE = FALSE_ALARM_RATE / 2
_POWER = 0.9

_COLUMNS = ["quantity", "statistic", "detail", "claimed", "estimate", "mcse", "z", "gap"]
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
    return _UNITS + _DENSITY * bool((rows["statistic"] == "density").any())


def _values(values: Floats, frame: pd.DataFrame) -> list[str]:
    """Round claims and estimates. A density is a function, so it has a gap but no one value."""
    values = np.where(frame["statistic"] == "density", np.nan, values)
    return estimates("value", spread="mcse")["value"](values, frame)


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

    @cached_property
    def verdict(self) -> Verdict:
        """One of "agree", "disagree", "inconclusive" and, under a tolerance, "approximate"."""
        if "fail" in self._outcomes:
            return "disagree"
        if self._problems or "unresolved" in self._outcomes or "pass" not in self._outcomes:
            return "inconclusive"
        return "agree" if self._inner.tolerance is None else "approximate"

    @cached_property
    def threshold(self) -> float:
        """The absolute z-score beyond which a sampled comparison fails."""
        count = sum(
            row.family for row in self._inner.comparisons if row.limit is None and not row.obstacle
        )
        return float(-ndtri(_NOMINAL_RATE / 2 / max(count, 1)))

    @property
    def comparisons(self) -> pd.DataFrame:
        """Every comparison: the claim, PyMC's estimate, its MCSE, z, the gap and the outcome."""
        rows = [[getattr(row, name) for name in _COLUMNS] for row in self._inner.comparisons]
        return pd.DataFrame(rows, columns=_COLUMNS).assign(
            detectable=[self._detectable(row) for row in self._inner.comparisons],
            outcome=self._outcomes,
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
        broken = [found.failure for found in self._inner.identities if found.label in failed]
        failures = [row for row in self._with("fail") if row.statistic != "density"]
        holding = [found for found in self._inner.identities if found.holds]
        # With one claim there is no need to say which.
        which = f" for {listing(f.label for f in holding)}" * (len(self._inner.identities) > 1)
        points = sum(len(found.residuals) for found in holding)
        holds = f"The density identity holds{which} at {points:,} points, up to rounding."
        return [
            self._headline(),
            *explain(failures, self._inner.comparisons, exact=self._inner.tolerance is None),
            *broken,
            *self._problems,
            *self._doubts(),
            *[holds] * bool(holding),
            *self._inner.notes,
            *(note for claim in self._inner.sampled for note in claim.notes()),
            *self._subject(),
            *self._power(),
        ]

    def _subject(self) -> list[str]:
        """Say what was tested if it failed, and what the identity left untested if it passed."""
        stated, found = self._inner.statement, []
        if stated and self.verdict == "disagree":
            outcomes = set(self.comparisons.query("statistic == 'log evidence'")["outcome"])
            found += ["The log evidence passed."] * (outcomes == {"pass"})
            found += [f"The model: {stated.model}.", f"What was claimed: {stated.claims}."]
        elif stated and stated.sampled_only and self.verdict == "agree":
            sizes = listing(self._sizes("mean", "sd", "quantile", "probability")[:2], last="or")
            found.append(
                "The density identity, which is the exact test, was not applied to "
                f"{listing(stated.sampled_only)}, so an error under {sizes} could have been "
                f"missed. {stated.remedy}".rstrip()
            )
        return found

    def cautions(self) -> list[Caution]:
        """Return what was not compared, and small faults in the sampling."""
        found: list[Caution] = []
        if skipped := self._with("skipped"):
            more = f" and {len(skipped) - 1} more" if len(skipped) > 1 else ""
            found += coded(
                not_compared=f"Not compared: {name_of(skipped[0])}{more}. The tails are too heavy "
                "for these to have standard errors, so the verdict rests on the other comparisons."
            )
        found += [
            Caution(
                f"The {row.statistic} is given as {row.claimed}, so it was allowed "
                f"{row.rounding:.1g} for rounding. Give it in full for a sharper test.",
                "rounded-claim",
            )
            for row in self._with("pass")
            if row.rounding and abs(row.gap) > (row.limit or self.threshold * row.mcse)
        ]
        diagnostics = self._inner.diagnostics
        if diagnostics and diagnostics.divergences and not self._problems:
            found += coded(
                divergences=f"{diagnostics.divergences} of the transitions diverged, too few to "
                "withhold a verdict. If the model has a funnel, reparameterise it."
            )
        return list(dict.fromkeys(found))

    def tables(self) -> dict[str, Table]:
        """Return a summary by statistic, the failures if any, and the sampler's diagnostics."""
        accuracy = Accuracy("exact", "density identity")
        if self._inner.diagnostics:
            chains, draws = self._inner.diagnostics.chains, self._inner.diagnostics.draws
            accuracy = Accuracy("sampled", f"{chains} × {draws:,} draws")
        frame = self.comparisons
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
        ).assign(detectable=pd.Series(self.detectable, dtype=float))  # fmt: skip
        limit = ""
        if made["z"].notna().any() and self._inner.tolerance is None:
            limit = f"A sampled comparison fails beyond |z| = {self.threshold:.1f}. "
        caption = limit + _units(made) + _TWO_WAYS * bool(blunter.any())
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
                Table(
                    "Failed comparisons", failed.head(20).set_index("quantity"), accuracy, caption
                ),
                dict.fromkeys(["claimed", "estimate"], _values) | fixed(2, "z"),
                _HEADS,
                ["Quantity"],
            )
        if self._inner.diagnostics:
            tables["diagnostics"] = formatted(
                Table(
                    "Sampling diagnostics",
                    self._inner.diagnostics.frame,
                    accuracy,
                    self._inner.diagnostics.caption,
                ),
                fixed(3, "r_hat") | fixed(0, "ess_bulk", "ess_tail"),
                _HEADS,
                ["Quantity"],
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
                "tolerance": self._inner.tolerance,
                "detectable": self.detectable,
                "comparisons": self.comparisons.to_dict("records"),
                "diagnostics": self._inner.diagnostics and self._inner.diagnostics.to_dict(),
            }
        )

    @cached_property
    def _problems(self) -> list[str]:
        return [
            *(self._inner.diagnostics.problems if self._inner.diagnostics else ()),
            *self._inner.other_problems,
        ]

    @cached_property
    def _outcomes(self) -> list[str]:
        return [self._outcome(row) for row in self._inner.comparisons]

    def _with(self, outcome: str) -> list[Compared]:
        pairs = zip(self._inner.comparisons, self._outcomes, strict=True)
        return [row for row, found in pairs if found == outcome]

    def _allowance(self, row: Compared) -> float:
        return (self._inner.tolerance or {}).get(row.statistic, 0.0)

    def _outcome(self, row: Compared) -> str:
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

    def _detectable(self, row: Compared) -> float:
        if row.obstacle:
            return np.nan
        if row.limit is not None:
            return max(row.limit + row.rounding, self._allowance(row))
        noise = (self.threshold + ndtri(_POWER)) * row.mcse / row.unit
        return self._allowance(row) + noise + row.rounding

    def _headline(self) -> str:
        made = [row for row in self._inner.comparisons if not row.obstacle]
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
        reasons: dict[str, list[Compared]] = {}
        close = "the draws cannot tell whether the gap is within the tolerance. Take more"
        for row in self._with("unresolved"):
            if row.obstacle or not self._problems:
                reasons.setdefault(row.obstacle or close, []).append(row)
        return [
            f"No verdict on {name_of(rows[0])}{f' and {len(rows) - 1} more' * (len(rows) > 1)}: "
            f"{reason}."
            for reason, rows in reasons.items()
        ]

    def _sizes(self, *only: str) -> list[str]:
        return [
            f"{amount(statistic, size)} in {_ARTICLES.get(statistic, 'a ' + statistic)}"
            for statistic, size in self.detectable.items()
            if statistic in only or not only
        ]

    def _power(self) -> list[str]:
        sizes = self._sizes()
        if not sizes or self._problems or self.verdict == "disagree":
            return []
        return [f"The smallest errors that it would catch nine times in ten: {', '.join(sizes)}."]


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


_ARTICLES = {
    "sd": "an sd",
    "density": "the log density",
    "log evidence": "the log evidence",
    "total log evidence": "the total log evidence",
    "inclusion probability": "an inclusion probability",
}
