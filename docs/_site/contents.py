"""A Sphinx extension that makes the sidebar from the home page's tables, which GitHub can show."""

import re

from sphinx.application import Sphinx


def _add_contents(app: Sphinx, name: str, source: list[str]) -> None:
    if name != app.config.root_doc:
        return
    for section in source[0].split("\n## ")[1:]:
        if rows := re.findall(r"^\| \[(.+?)\]\((\S+)\.md\)", section, flags=re.M):
            entries = "\n".join(f"{title} <{page}>" for title, page in rows)
            caption = section.splitlines()[0]
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}\n```\n"


def setup(app: Sphinx) -> None:
    """Register the extension."""
    app.connect("source-read", _add_contents)
