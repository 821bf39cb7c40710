"""The results that a report holds, and what it concludes from them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from bayesreg._display.cautions import prefixed
from bayesreg._display.results import Result
from bayesreg._display.tables import Table
from bayesreg._reporting.adequacy import Adequacy
from bayesreg._validation.claims.result import Verdict, worst


def verdict_of(results: Iterable[Result]) -> Verdict | None:
    """Return the worst verdict among some results, or None if none of them is a check."""
    found = (getattr(result, "verdict", None) for result in results)
    verdicts: list[Any] = [verdict for verdict in found if verdict in get_args(Verdict)]
    return worst(verdicts) if verdicts else None


def opening(companion: Result) -> int:
    """Return how many of a companion's findings open the report. The rest lead its section."""
    if verdict := verdict_of([companion]):
        return 1 if verdict in ("agree", "approximate") else len(companion.findings())
    return 0 if companion.cautions() else 1  # a warning says it already


@dataclass(frozen=True, eq=False, repr=False)
class Unchecked(Result):
    """Stands in for a check that could not run."""

    reason: str
    verdict = "inconclusive"

    @property
    def title(self) -> str:
        """One line that says what this is."""
        return "Check against PyMC"

    def findings(self) -> list[str]:
        """Say why there is no check."""
        return [f"The check against PyMC could not run. {self.reason}"]

    def tables(self) -> dict[str, Table]:
        """Return no tables."""
        return {}

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict and the reason."""
        return {"verdict": self.verdict, "findings": self.findings()}


@dataclass(frozen=True, eq=False)
class Entry:
    """A result under its heading, with the companions that examine it, by name."""

    heading: str
    result: Result
    companions: dict[str, Result]
    notes: tuple[str, ...]
    said: tuple[str, ...] = ()  # the cautions that another entry gives
    fit: Adequacy | None = None  # of a result that is a model
    opening: Sequence[str] | None = None  # the report's findings, in place of the result's own

    @property
    def results(self) -> dict[str, Result]:
        """The result and its companions, by heading."""
        others = {f"{self.heading}: {name}": other for name, other in self.companions.items()}
        return {self.heading: self.result} | others

    @property
    def verdict(self) -> Verdict | None:
        """The verdict of its check, or its own if it is one."""
        return verdict_of(self.results.values())

    @property
    def headline(self) -> str:
        """The sentence that gives the verdict or, without one, the main finding."""
        check = self.companions.get("check")
        return next(iter(check.findings() if check else self.opening or self.result.findings()), "")

    def findings(self) -> list[str]:
        """Return the conclusions, apart from the verdicts."""
        own = self.result.findings() if self.opening is None else list(self.opening)
        if check := self.companions.get("check"):
            own = [*check.findings()[1 : opening(check)], *own]
        elif self.verdict:
            own = own[1:]
        others = (other for other in self.companions.values() if other is not check)
        leading = [found for other in others for found in other.findings()[: opening(other)]]
        return [*own, *leading, *self.notes]

    @property
    def check_notes(self) -> list[str]:
        """The cautions of a model's check that passed, which say nothing about the model."""
        check = self.companions.get("check")
        if check is None or self.fit is None or self.verdict != "agree":
            return []
        return [caution for caution in check.cautions() if caution not in self.result.cautions()]

    def cautions(self) -> list[str]:
        """Return every reason for care, once."""
        found = [caution for result in self.results.values() for caution in result.cautions()]
        found += self.fit.cautions if self.fit else ()
        return [caution for caution in dict.fromkeys(found) if caution not in self.said]


@dataclass(frozen=True, eq=False, repr=False)
class Report(Result):
    """A report that has been written, as `report` returns it.

    Attributes
    ----------
    path : pathlib.Path
    """

    path: Path
    _title: str
    _entries: tuple[Entry, ...]

    @property
    def title(self) -> str:
        """The report's title."""
        return self._title

    @property
    def results(self) -> dict[str, Result]:
        """The results given, by heading, each followed by any that the report ran on it."""
        return {name: result for entry in self._entries for name, result in entry.results.items()}

    @property
    def verdict(self) -> Verdict | None:
        """The worst verdict of any check: None without one, "inconclusive" if one could not run."""
        return verdict_of(self.results.values())

    def findings(self) -> list[str]:
        """Return the verdict and the findings that open the report, and where it is."""
        entry, *others = self._entries
        if others:
            found = [f"{entry.heading}: {entry.headline}" for entry in self._entries]
        else:
            fit = [f"Does the model fit? {entry.fit.headline}"] if entry.fit else []
            found = [entry.headline] * bool(entry.verdict) + fit + entry.findings()
        verdict = [f"Verdict: {self.verdict}."] * bool(self.verdict)
        return [*verdict, *found, f"The report is in {self.path}."]

    def cautions(self) -> list[str]:
        """Return the report's warnings."""
        several = len(self._entries) > 1
        return [
            prefixed(f"{entry.heading}: " * several, caution)
            for entry in self._entries
            for caution in entry.cautions()
        ]

    def tables(self) -> dict[str, Table]:
        """Return no tables: they belong to the `results`."""
        return {}

    def to_dict(self) -> dict[str, Any]:
        """Return the path, the title, both verdicts, the findings and the cautions."""
        fits = {entry.heading: entry.fit.aspects for entry in self._entries if entry.fit}
        return {
            "path": str(self.path),
            "title": self.title,
            "verdict": self.verdict,
            "model_fit": {
                heading: {name.lower(): aspect.state for name, aspect in aspects.items()}
                for heading, aspects in fits.items()
            },
            "findings": self.findings(),
            "cautions": self.cautions(),
        }
