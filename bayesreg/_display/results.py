"""What every result can do: describe itself in sentences, tables and JSON."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bayesreg._display.tables import Table


class Result(ABC):
    """The terminal, Jupyter, ``--json`` and reports all show a result through these methods."""

    @property
    @abstractmethod
    def title(self) -> str:
        """One line that says what this is."""

    @abstractmethod
    def findings(self) -> list[str]:
        """Return the main conclusions in plain sentences, the most important first."""

    def cautions(self) -> list[str]:
        """Return the reasons for care with this result, each with what to do about it."""
        return []

    @abstractmethod
    def tables(self) -> "dict[str, Table]":
        """Return the result's tables by name."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Return what ``--json`` prints: plain values, with None for one that does not exist."""

    def __repr__(self) -> str:
        from bayesreg._display.display import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from bayesreg._display.display import as_html

        return as_html(self)
