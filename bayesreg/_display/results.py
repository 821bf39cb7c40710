"""What every result can do: describe itself in sentences, tables and JSON."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from bayesreg._display.html import in_notebook, safe
from bayesreg._display.tables import Table, table_html
from bayesreg._display.terminal import paragraph


class Result(ABC):
    """The terminal, Jupyter, ``--json`` and reports all show a result through these methods."""

    @property
    @abstractmethod
    def title(self) -> str:
        """One line that says what this is."""

    @abstractmethod
    def findings(self) -> list[str]:
        """Return the main conclusions in plain sentences, the most important first."""

    def cautions(self) -> Sequence[str]:
        """Return the reasons for care with this result, each with what to do about it."""
        return []

    @abstractmethod
    def tables(self) -> dict[str, Table]:
        """Return the result's tables by name."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Return what ``--json`` prints: plain values, with None for one that does not exist."""

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        findings = "".join(f"<li>{safe(finding)}</li>" for finding in self.findings())
        cautions = "".join(f'<p class="caution">{safe(line)}</p>' for line in self.cautions())
        tables = "".join(map(table_html, self.tables().values()))
        return in_notebook(f"<h4>{safe(self.title)}</h4><ul>{findings}</ul>{cautions}{tables}")


def as_text(result: Result, cautions: bool = True) -> str:
    """Lay a result out for the terminal."""
    warnings = result.cautions() if cautions else []
    blocks = [
        paragraph(result.title),
        "\n".join(paragraph(finding, "- ") for finding in result.findings()),
        "\n".join(paragraph(f"Warning: {line}", "! ") for line in warnings),
        *map(repr, result.tables().values()),
    ]
    return "\n\n".join(filter(None, blocks))
