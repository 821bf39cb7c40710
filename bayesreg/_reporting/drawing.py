"""Results as chapters whose figures are drawn, so that they can pass between processes."""

import importlib
import pkgutil
from collections.abc import Iterable, Sequence
from dataclasses import replace

# This inspects the stack as it loads, which is slow from deep within other imports.
import arviz_base  # noqa: F401

from bayesreg._assessment.solved import solved
from bayesreg._classification.classifier import Classifier
from bayesreg._display.results import Result
from bayesreg._fitting.regression import Regression
from bayesreg._reporting import sections
from bayesreg._reporting.adequacy import Adequacy, adequacy
from bayesreg._reporting.images import as_png, as_svg, compact
from bayesreg._reporting.parts import (
    Chapter,
    Chart,
    Picture,
    Section,
    chapter,
    described,
    report_seed,
)

_OF_SOLUTIONS = f"{sections.__name__}.solution"  # it imports PyMC, so it waits for a solution

for _module in pkgutil.iter_modules(sections.__path__, f"{sections.__name__}."):
    if _module.name != _OF_SOLUTIONS:
        importlib.import_module(_module.name)


def chapters(results: Sequence[Result], seed: int, exported: bool) -> list[Chapter]:
    """Lay out and draw some results. What several of them share is described once."""
    if any(map(solved, results)):
        importlib.import_module(_OF_SOLUTIONS)
    token, shown = report_seed.set(seed), described.set(set())
    try:
        found = ((_fit(result, seed), chapter(result)) for result in results)
        return [replace(own, sections=drawn(own.sections, exported), fit=fit) for fit, own in found]
    finally:
        report_seed.reset(token)
        described.reset(shown)


def drawn(found: Iterable[Section], exported: bool) -> list[Section]:
    """Return sections with a picture in place of each chart."""
    return [
        replace(
            section,
            blocks=[_picture(b, exported) if isinstance(b, Chart) else b for b in section.blocks],
        )
        for section in found
    ]


def _picture(chart: Chart, exported: bool) -> Picture:
    svg, (width, height) = as_svg(chart.figure), chart.figure.get_size_inches()
    files = {".svg": svg, ".png": as_png(chart.figure)} if exported else {}
    return Picture(chart.title, chart.accuracy, chart.caption, width, height, compact(svg), files)


def _fit(result: Result, seed: int) -> Adequacy | None:
    if isinstance(result, Regression):
        return adequacy(result, seed)
    if isinstance(result, Classifier):
        return Adequacy(remark="No test is made for a classifier. See its figure of calibration.")
    return None
