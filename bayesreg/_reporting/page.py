"""A report as one HTML page."""

import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from bayesreg._display.html import marks_html
from bayesreg._display.tables import Table, table_html
from bayesreg._display.wording import printable
from bayesreg._reporting.document import MOST_ROWS, Part, is_narrow, lines, numbered
from bayesreg._reporting.facts import Verbatim
from bayesreg._reporting.outcome import Report
from bayesreg._reporting.parts import Picture

_PIXELS = 100  # to the inch
_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z“])")
_FEWEST_WORDS = 4  # fewer may be the end of a name such as "St. Louis"


def render(
    report: Report,
    parts: Sequence[Part],
    introduction: str,
    record: Mapping[str, str],
    command: str | None,
) -> str:
    """Return the page."""
    titles = {id(block): f"{kind} {n}. {block.title}" for kind, n, block in numbered(parts)}
    said = set[str]()

    def table(block: Table) -> Markup:
        shown = replace(block, title=titles[id(block)], caption=_once(said, block.caption))
        return Markup(table_html(shown, MOST_ROWS))

    environment = Environment(
        loader=PackageLoader("bayesreg._reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
    )
    environment.filters |= {
        "lines": lines,
        "numbered": lambda block: titles[id(block)],
        "table": table,
        "once": lambda text: _once(said, text),
        "marks": lambda accuracy: Markup(marks_html(accuracy)),
        "image": _image,
    }
    environment.tests |= {"table": lambda block: isinstance(block, Table), "narrow": is_narrow}
    environment.tests["verbatim"] = lambda value: isinstance(value, Verbatim)
    paragraphs = [" ".join(text.split()) for text in re.split(r"\n\s*\n", introduction)]
    return environment.get_template("report.html").render(
        report=report,
        parts=parts,
        introduction=filter(None, paragraphs),
        record=record,
        command=command and Verbatim(command),
    )


def _once(said: set[str], text: str) -> str:
    """Return the sentences of a caption or a paragraph that have not been said, and note them."""
    fresh = [sentence for sentence in _SENTENCE_END.split(text) if sentence not in said]
    said.update(sentence for sentence in fresh if sentence.count(" ") >= _FEWEST_WORDS - 1)
    return " ".join(fresh)


def _image(picture: Picture) -> Markup:
    width, height = round(_PIXELS * picture.width), round(_PIXELS * picture.height)
    tag = Markup('<img alt="{}" width="{}" height="{}" src="data:image/svg+xml;base64,{}">')
    encoded = base64.b64encode(picture.svg).decode()
    return tag.format(printable(picture.title), width, height, encoded)
