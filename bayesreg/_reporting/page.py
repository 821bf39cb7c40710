"""A report as one HTML page."""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from bayesreg._display.html import marks_html
from bayesreg._display.tables import Table, table_html
from bayesreg._display.wording import printable
from bayesreg._reporting.document import MOST_ROWS, Part, numbered
from bayesreg._reporting.facts import Verbatim
from bayesreg._reporting.images import as_svg, compact
from bayesreg._reporting.outcome import Report
from bayesreg._reporting.parts import Chart, Section
from bayesreg.plots._style import NARROW

_PIXELS = 100  # to the inch


def render(
    report: Report,
    parts: Sequence[Part],
    introduction: str,
    record: Mapping[str, str],
    command: str | None,
) -> str:
    """Return the page."""
    titles = {id(block): f"{kind} {n}. {block.title}" for kind, n, block in numbered(parts)}
    environment = Environment(
        loader=PackageLoader("bayesreg._reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
    )
    environment.filters |= {
        "lines": _lines,
        "numbered": lambda block: titles[id(block)],
        "table": lambda t: Markup(table_html(replace(t, title=titles[id(t)]), MOST_ROWS)),
        "marks": lambda accuracy: Markup(marks_html(accuracy)),
        "image": _image,
    }
    environment.tests |= {"table": lambda block: isinstance(block, Table), "narrow": _narrow}
    environment.tests["verbatim"] = lambda value: isinstance(value, Verbatim)
    paragraphs = [" ".join(text.split()) for text in re.split(r"\n\s*\n", introduction)]
    return environment.get_template("report.html").render(
        report=report,
        parts=parts,
        introduction=filter(None, paragraphs),
        record=record,
        command=command and Verbatim(command),
    )


def _narrow(block: object) -> bool:
    return isinstance(block, Chart) and block.figure.get_figwidth() <= NARROW


def _lines(section: Section) -> Iterator[list[object]]:
    """Group a section's blocks into lines of the page. Two narrow figures share one."""
    blocks = list(section.blocks)
    while blocks:
        count = 2 if all(map(_narrow, blocks[:2])) else 1
        yield list(blocks[:count])
        del blocks[:count]


def _image(chart: Chart) -> Markup:
    width, height = (round(_PIXELS * inches) for inches in chart.figure.get_size_inches())
    tag = Markup('<img alt="{}" width="{}" height="{}" src="data:image/svg+xml;base64,{}">')
    encoded = base64.b64encode(compact(as_svg(chart.figure))).decode()
    return tag.format(printable(chart.title), width, height, encoded)
