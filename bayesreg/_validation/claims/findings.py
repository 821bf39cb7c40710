"""A validation's findings and cautions, in sentences."""

from collections.abc import Sequence

import numpy as np

from bayesreg._display.cautions import Caution, coded
from bayesreg._display.wording import counted, listing
from bayesreg._validation.claims.comparisons import Compared
from bayesreg._validation.claims.explain import amount, explain, name_of
from bayesreg._validation.claims.workings import Workings

_ARTICLES = {
    "sd": "an sd",
    "density": "the log density",
    "log evidence": "the log evidence",
    "total log evidence": "the total log evidence",
    "inclusion probability": "an inclusion probability",
}


def findings(found: Workings) -> list[str]:
    """Return the verdict, each failure with its diagnosis, and the power of the check."""
    failed = {row.quantity for row in found.having("fail") if row.statistic == "density"}
    broken = [each.failure for each in found.identities if each.label in failed]
    failures = [row for row in found.having("fail") if row.statistic != "density"]
    holding = [each for each in found.identities if each.holds]
    # With one claim there is no need to say which.
    which = f" for {listing(f.label for f in holding)}" if len(found.identities) > 1 else ""
    points = sum(len(each.residuals) for each in holding)
    holds = f"The density identity holds{which} at {points:,} points, up to rounding."
    return [
        _headline(found),
        *explain(failures, found.comparisons, exact=found.tolerance is None),
        *broken,
        *found.problems,
        *_doubts(found),
        *([holds] if holding else []),
        *found.notes,
        *(note for claim in found.sampled for note in claim.notes()),
        *_subject(found),
        *_power(found),
    ]


def _subject(found: Workings) -> list[str]:
    """Say what was tested if it failed, and what the identity left untested if it passed."""
    stated, said = found.statement, []
    if stated and found.verdict == "disagree":
        outcomes = set(found.frame.query("statistic == 'log evidence'")["outcome"])
        if outcomes == {"pass"}:
            said.append("The log evidence passed.")
        said += [f"The model: {stated.model}.", f"What was claimed: {stated.claims}."]
    elif stated and stated.sampled_only and found.verdict == "agree":
        sizes = listing(_sizes(found, "mean", "sd", "quantile", "probability")[:2], last="or")
        said.append(
            "The density identity, which is the exact test, was not applied to "
            f"{listing(stated.sampled_only)}, so an error under {sizes} could have been "
            f"missed. {stated.remedy}".rstrip()
        )
    return said


def cautions(found: Workings) -> list[Caution]:
    """Return what was not compared, and small faults in the sampling."""
    said: list[Caution] = []
    if skipped := found.having("skipped"):
        said += coded(
            not_compared=f"Not compared: {_first_of(skipped)}. The tails are too heavy "
            "for these to have standard errors, so the verdict rests on the other comparisons."
        )
    said += [
        Caution(
            f"The {row.statistic} is given as {row.claimed}, so it was allowed "
            f"{row.rounding:.1g} for rounding. Give it in full for a sharper test.",
            "rounded-claim",
        )
        for row in found.having("pass")
        if row.rounding and abs(row.gap) > (row.limit or found.threshold * row.mcse)
    ]
    diagnostics = found.diagnostics
    if diagnostics and diagnostics.divergences and not found.problems:
        said += coded(
            divergences=f"{diagnostics.divergences} of the transitions diverged, too few to "
            "withhold a verdict. If the model has a funnel, reparameterise it."
        )
    return list(dict.fromkeys(said))


def _headline(found: Workings) -> str:
    made = [row for row in found.comparisons if not row.obstacle]
    count = counted(len(made), "comparison")
    if found.verdict == "disagree":
        return f"PyMC disagrees with the claims in {len(found.having('fail')):,} of {count}."
    if found.verdict == "inconclusive":
        why = "the sampling was poor" if found.problems else "not every claim could be decided"
        return f"The check is inconclusive: {why}."
    if found.verdict == "agree":
        return f"PyMC agrees with the claims in {'all ' if len(made) > 1 else ''}{count}."
    row = max(made, key=lambda row: abs(row.gap) / (found.allowance(row) or np.inf))
    return (
        f"The claims are within the tolerance of PyMC in {count}. Nearest to it is "
        f"{name_of(row)}, off by {amount(row.statistic, row.gap)} where "
        f"{amount(row.statistic, found.allowance(row))} is allowed."
    )


def _doubts(found: Workings) -> list[str]:
    """Return one sentence for each reason that a comparison was left undecided."""
    reasons: dict[str, list[Compared]] = {}
    close = "the draws cannot tell whether the gap is within the tolerance. Take more"
    for row in found.having("unresolved"):
        if row.obstacle or not found.problems:
            reasons.setdefault(row.obstacle or close, []).append(row)
    return [f"No verdict on {_first_of(rows)}: {reason}." for reason, rows in reasons.items()]


def _sizes(found: Workings, *only: str) -> list[str]:
    return [
        f"{amount(statistic, size)} in {_ARTICLES.get(statistic, 'a ' + statistic)}"
        for statistic, size in found.detectable.items()
        if statistic in only or not only
    ]


def _power(found: Workings) -> list[str]:
    sizes = _sizes(found)
    if not sizes or found.problems or found.verdict == "disagree":
        return []
    return [f"The smallest errors that it would catch nine times in ten: {', '.join(sizes)}."]


def _first_of(rows: Sequence[Compared]) -> str:
    return name_of(rows[0]) + (f" and {len(rows) - 1} more" if len(rows) > 1 else "")
