"""A report's contents, in order."""

import importlib
import pkgutil
import platform
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import chain

from bayesreg import __version__
from bayesreg._classification.classifier import Classifier
from bayesreg._core.facade import inner
from bayesreg._data.readers.source import Data
from bayesreg._display.results import Result
from bayesreg._display.tables import Table
from bayesreg._fitting.regression import Regression
from bayesreg._reporting import sections
from bayesreg._reporting.outcome import Entry, opening
from bayesreg._reporting.parts import Chart, Section, chapter, diagnosed, report_seed
from bayesreg._reporting.references import Citations
from bayesreg._reporting.sections.predictions import predictions

MOST_ROWS = 200  # of a table on the page; an export has them all
_ONE_PARAGRAPH = 900  # characters of methods
_LIBRARIES = ("PyMC", "nutpie", "ArviZ", "NumPy", "SciPy", "pandas", "formulaic")

for _module in pkgutil.iter_modules(sections.__path__):
    importlib.import_module(f"{sections.__name__}.{_module.name}")


@dataclass(frozen=True, eq=False)
class Part:
    """An entry, laid out."""

    entry: Entry
    lead: str  # for the summary of several parts
    sections: list[Section]
    methods: list[str]  # its paragraphs
    references: list[str]
    appendix: list[Section]
    facts: Mapping[str, str]


def predicted(result: Result, new: Data | None, whole: bool) -> list[Section]:
    """Return the section of predictions, if there is to be one."""
    most = None if whole else MOST_ROWS
    if new is not None and isinstance(result, Regression):
        return [predictions(result, new, most)]
    if new is not None and isinstance(result, Classifier):
        return [Section("Predictions", [inner(result.decide(new)).table()])]
    return []


def lay_out(entries: Sequence[Entry], extras: Sequence[list[Section]], seed: int) -> list[Part]:
    """Draw every entry, with its extra sections after the result's own."""
    token, shown = report_seed.set(seed), diagnosed.set(set())
    try:
        return [_part(entry, extra) for entry, extra in zip(entries, extras, strict=True)]
    finally:
        report_seed.reset(token)
        diagnosed.reset(shown)


def _part(entry: Entry, extra: list[Section]) -> Part:
    results = list(entry.results.values())
    chapters = [chapter(result) for result in results]
    found, check = [*chapters[0].sections, *extra], entry.companions.get("check")
    for result, own in zip(results[1:], chapters[1:], strict=True):
        for place, section in enumerate(own.sections):
            lead = [" ".join(result.findings()[opening(result) :])] * (place == 0)
            technical = section.technical or result is check
            found.append(Section(section.title, [*lead, *section.blocks], technical))
    filled = [replace(section, blocks=list(filter(None, section.blocks))) for section in found]
    cite = Citations()
    first, *others = ([c.methods] if isinstance(c.methods, str) else c.methods for c in chapters)
    checks = [entry.fit.methods(cite) if entry.fit else "", *chain(*others)]
    checks.append(f"The analysis was run with bayesreg {__version__}." * any([*first, *checks]))
    methods = list(filter(None, [*first, " ".join(filter(None, checks))]))
    if sum(map(len, methods)) < _ONE_PARAGRAPH:
        methods = [" ".join(methods)] * bool(methods)
    said = chapters[0].findings
    if more := [sentence for section in extra for sentence in section.findings]:
        *main, last = said or results[0].findings()  # the last is about the data
        said = [*main, *more, last]
    return Part(
        replace(entry, opening=said),
        next(iter(chapters[0].findings or results[0].findings()), ""),
        [section for section in filled if section.blocks and not section.technical],
        methods,
        sorted(cite.references.union(*(own.references for own in chapters))),
        [section for section in filled if section.blocks and section.technical],
        {name: value for own in chapters for name, value in own.facts.items()},
    )


def numbered(parts: Sequence[Part]) -> Iterator[tuple[str, int, Table | Chart]]:
    """Yield the tables and the figures, each with its kind and its number."""
    counts = {"Table": 0, "Figure": 0}
    shown = (section for part in parts for section in [*part.sections, *part.appendix])
    for block in (block for section in shown for block in section.blocks):
        if isinstance(block, Table | Chart):
            kind = "Table" if isinstance(block, Table) else "Figure"
            counts[kind] += 1
            yield kind, counts[kind], block


def record(seed: int) -> dict[str, str]:
    """Return what every report ends with."""
    versions = [f"bayesreg {__version__}", f"Python {platform.python_version()}"]
    versions += [f"{name} {version(name)}" for name in _LIBRARIES]
    return {"Versions": ", ".join(versions), "Report's seed": str(seed)}
