"""A report's tables and figures as separate files."""

import re
from collections.abc import Sequence
from pathlib import Path

from bayesreg._core.errors import BayesregError
from bayesreg._core.files import PathLike, whole_file
from bayesreg._display.tables import SUFFIXES, Table
from bayesreg._reporting.document import Part, numbered


def write(parts: Sequence[Part], folder: Path, inputs: Sequence[PathLike]) -> None:
    """Write each under the number that it has in the report, such as ``table-01-noise.csv``."""
    try:
        folder.mkdir(exist_ok=True)
    except OSError as error:
        raise BayesregError(f"Cannot make the folder {folder}: {error.strerror}.") from error
    for kind, number, block in numbered(parts):
        words = re.findall(r"[a-z0-9]+", block.title.lower()[:60])
        stem = "-".join([kind.lower(), f"{number:02}", *words])
        if isinstance(block, Table):
            files = {end: getattr(block, method)().encode() for end, method in SUFFIXES.items()}
        else:
            files = dict(block.files)
        for suffix, content in files.items():
            with whole_file(folder / f"{stem}{suffix}", inputs) as draft:
                draft.write_bytes(content)
