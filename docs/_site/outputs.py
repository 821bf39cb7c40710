"""A Sphinx extension that runs each page's examples, and shows what they give under them."""

import html
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from docutils import nodes
from matplotlib.figure import Figure
from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.util.osutil import relative_uri

from docs._site.examples import Reader

_FOLDER = "_outputs"
_PIXELS_PER_INCH = 96
_COLUMNS = 100


def _text(text: str) -> str:
    # Sentences may wrap, but columns that are aligned with spaces must scroll.
    lines = html.escape(text.rstrip()).splitlines()
    shown = "\n".join(line if "  " in line else f"<span>{line}</span>" for line in lines)
    return f'<pre class="output" tabindex="0">{shown}</pre>'


def _place(app: Sphinx, name: str) -> tuple[Path, str]:
    """Return where a file of the current page goes, and its address from that page."""
    address = f"{_FOLDER}/{app.env.docname}/{name}"
    path = Path(app.outdir, address)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path, relative_uri(app.env.docname, address)


def _value(app: Sphinx, value: Any, block: nodes.literal_block, number: int) -> Iterator[str]:
    if isinstance(value, Figure):
        path, address = _place(app, f"{number}.png")
        value.savefig(path, dpi=2 * _PIXELS_PER_INCH)
        width = round(value.get_figwidth() * _PIXELS_PER_INCH)
        call = html.escape(block.astext().strip().splitlines()[-1])
        yield f'<img class="output" src="{address}" width="{width}" alt="The figure from {call}">'
    elif isinstance(value, list) and len(repr(value)) > _COLUMNS:
        yield _text("[" + ",\n ".join(map(repr, value)) + "]")
    elif value is not None and type(value).__repr__ is not object.__repr__:
        yield _text(repr(value))


def _reports(app: Sphinx, folder: Path, seen: set[Path]) -> Iterator[str]:
    for report in sorted(set(folder.glob("*.html")) - seen):
        seen.add(report)
        path, address = _place(app, report.name)
        shutil.copyfile(report, path)
        yield f'<p class="output">This wrote <a href="{address}">{report.name}</a>.</p>'


def _add_outputs(app: Sphinx, page: nodes.document) -> None:
    if Path(page["source"]).suffix != ".md":
        return
    with (
        tempfile.TemporaryDirectory() as folder,
        pd.option_context("display.width", _COLUMNS, "display.max_columns", 20),
    ):
        reader, seen = Reader(Path(folder)), set[Path]()
        for number, block in enumerate(list(page.findall(nodes.literal_block))):
            try:
                printed, value = reader.run(block.get("language"), block.astext())
            except Exception as error:
                logging.getLogger(__name__).warning("The example fails: %r", error, location=block)
                return
            shown = [_text(printed)] if printed.strip() else []
            shown += [*_value(app, value, block, number), *_reports(app, reader.folder, seen)]
            after = block.parent.index(block) + 1
            block.parent.insert(after, nodes.raw("", "\n".join(shown), format="html"))


def setup(app: Sphinx) -> None:
    """Register the extension."""
    app.connect("doctree-read", _add_outputs)
