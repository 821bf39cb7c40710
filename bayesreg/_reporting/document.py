"""A report's contents, in order."""

import platform
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import chain

from bayesreg import __version__
from bayesreg._averaging.robustness.sensitivity import Sensitivity
from bayesreg._classification.classifier import Classifier
from bayesreg._core.facade import inner
from bayesreg._data.readers.source import Data
from bayesreg._display.results import Result
from bayesreg._display.tables import Table
from bayesreg._fitting.regression import Regression
from bayesreg._reporting.outcome import Entry, opening
from bayesreg._reporting.parts import Chapter, Picture, Section
from bayesreg._reporting.references import Citations
from bayesreg._reporting.sections.predictions import predictions
from bayesreg.plots._style import NARROW

MOST_ROWS = 200  # of a table on the page; an export has them all
_BEFORE_EXTRA = 4  # sections: the outcomes, the mended model, the effects and the curves
_ONE_PARAGRAPH = 900  # characters of methods
_LIBRARIES = ("PyMC", "nutpie", "ArviZ", "NumPy", "SciPy", "pandas", "formulaic")


@dataclass(frozen=True, eq=False)
class Part:
    """An entry, laid out."""

    entry: Entry
    lead: str  # for the summary of several parts
    figure: Section  # what the reader came for, which stands under the findings
    sections: list[Section]
    methods: list[str]  # its paragraphs
    references: list[str]
    appendix: list[Section]
    facts: Mapping[str, str]


def predicted(result: Result, new: Data | None, whole: bool) -> list[Section]:
    """Return the section of predictions, if there is to be one."""
    most = None if whole else MOST_ROWS
    if new is not None and isinstance(result, Regression):
        return predictions(result, new, most)
    if new is not None and isinstance(result, Classifier):
        return [Section("Predictions", [inner(result.decide(new)).table()])]
    return []


def lay_out(
    entry: Entry, chapters: Sequence[Chapter], extra: list[Section], is_first: bool
) -> Part:
    """Arrange the chapters of an entry's results, with some extra sections after the first's."""
    entry, results = replace(entry, fit=chapters[0].fit), list(entry.results.values())
    own, said = list(chapters[0].sections), chapters[0].findings
    lead = next((each for each in [*extra, *own] if each.leads and any(each.blocks)), None)
    found = sorted(
        [*own[:_BEFORE_EXTRA], *extra, *own[_BEFORE_EXTRA:]],
        key=lambda section: section is not lead,
    )
    if any(section.findings for section in found):
        *main, last = said or results[0].findings()
        more = [sentence for each in found if each is not lead for sentence in each.findings]
        said = [*(lead.findings if lead else ()), *main, *more, last]
    for result, its in zip(results[1:], chapters[1:], strict=True):
        found += _companion(result, its.sections, result is entry.companions.get("check"))
    filled = [replace(section, blocks=list(filter(None, section.blocks))) for section in found]
    figure = Section("", [])
    if lead:
        charts = [block for block in next(lines(filled[0])) if isinstance(block, Picture)]
        figure = replace(figure, blocks=charts)
        filled[0] = replace(filled[0], blocks=filled[0].blocks[len(charts) :])
    cite = Citations()
    first, *others = ([c.methods] if isinstance(c.methods, str) else c.methods for c in chapters)
    checks = [entry.fit.methods(cite) if entry.fit else "", *chain(*others)]
    if is_first and any([*first, *checks]):
        checks.append(f"The analysis was run with bayesreg {__version__}.")
    methods = list(filter(None, [*first, " ".join(filter(None, checks))]))
    if methods and sum(map(len, methods)) < _ONE_PARAGRAPH:
        methods = [" ".join(methods)]
    return Part(
        replace(entry, opening=said),
        next(iter(said or results[0].findings()), ""),
        figure,
        [section for section in filled if section.blocks and not section.technical],
        methods,
        sorted(cite.references.union(*(own.references for own in chapters))),
        [section for section in filled if section.blocks and section.technical],
        {name: value for own in chapters for name, value in own.facts.items()},
    )


def _companion(result: Result, sections: Sequence[Section], is_check: bool) -> Iterator[Section]:
    """Yield a companion's sections. If other priors change nothing, one finding has said so."""
    technical = is_check or (isinstance(result, Sensitivity) and not result.cautions())
    rest = " ".join(result.findings()[opening(result) :])
    for section in sections:
        yield Section(section.title, [rest, *section.blocks], technical or section.technical)
        rest = ""


def is_narrow(block: object) -> bool:
    """Return whether a block is a figure of half the page's width."""
    return isinstance(block, Picture) and block.width <= NARROW


def lines(section: Section) -> Iterator[list[object]]:
    """Group a section's blocks into lines of the page. Two narrow figures share one."""
    blocks = list(section.blocks)
    while blocks:
        count = 2 if all(map(is_narrow, blocks[:2])) else 1
        yield list(blocks[:count])
        del blocks[:count]


def numbered(parts: Sequence[Part]) -> Iterator[tuple[str, int, Table | Picture]]:
    """Yield the tables and the figures, each with its kind and its number."""
    counts = {"Table": 0, "Figure": 0}
    shown = (section for part in parts for section in [part.figure, *part.sections, *part.appendix])
    for block in (block for section in shown for block in section.blocks):
        if isinstance(block, Table | Picture):
            kind = "Table" if isinstance(block, Table) else "Figure"
            counts[kind] += 1
            yield kind, counts[kind], block


def record(seed: int) -> dict[str, str]:
    """Return what every report ends with."""
    versions = [f"bayesreg {__version__}", f"Python {platform.python_version()}"]
    versions += [f"{name} {version(name)}" for name in _LIBRARIES]
    return {"Versions": ", ".join(versions), "Report's seed": str(seed)}
