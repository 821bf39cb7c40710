"""What a result remembers of how its file was written."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from bayesreg._core.errors import BayesregError
from bayesreg._data.readers.options import ReadOptions, stated


@dataclass(frozen=True)
class Reading:
    """How a file was read.

    Attributes
    ----------
    given, found : ReadOptions
        What the user said, and the separator and marks that the file itself showed.
    labelled : mapping
        For a column of numbers, the label of each code that has one.
    """

    given: ReadOptions = field(default_factory=ReadOptions)
    found: ReadOptions = field(default_factory=ReadOptions)
    labelled: Mapping[str, Mapping[float, str]] = field(default_factory=dict)

    def to_state(self) -> dict[str, Any]:
        """Return plain values."""
        labelled = [
            [name, *pair] for name, codes in self.labelled.items() for pair in codes.items()
        ]
        return {"given": stated(self.given), "found": stated(self.found), "labelled": labelled}

    @classmethod
    def from_state(cls, saved: Any, missing: tuple[str, ...] | None) -> Self:
        """Undo ``to_state``. The first release saved only the missing-value codes."""
        if saved is None:
            return cls(ReadOptions(missing=missing))
        labelled: dict[str, dict[float, str]] = {}
        try:
            for name, code, label in saved["labelled"]:
                labelled.setdefault(name, {})[float(code)] = str(label)
            return cls(ReadOptions(**saved["given"]), ReadOptions(**saved["found"]), labelled)
        except (BayesregError, KeyError) as error:
            raise ValueError("the reading options are wrong") from error


@dataclass(frozen=True)
class Purpose:
    """What a file is read for.

    ``numbers`` takes its column names and returns those that are wanted as numbers.
    """

    numbers: Callable[[Sequence[str]], Collection[str]] = list
