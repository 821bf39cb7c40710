"""Results to standard output; warnings and errors to standard error."""

import json
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from bayesreg._cli.streams import complain, write
from bayesreg._core.errors import BayesregWarning
from bayesreg._display.results import Result, as_text


@dataclass
class Printer:
    """Collects a command's output, so that none is printed if the command fails."""

    as_json: bool
    record: dict[str, Any] = field(default_factory=dict)
    blocks: list[str | Result] = field(default_factory=list)
    warned: dict[str, None] = field(default_factory=dict)

    def show(self, result: Any, key: str | None = None) -> None:
        """Add a result: in JSON under ``key``, or else at the top level."""
        self.warn(result.cautions())
        if self.as_json:
            self.record |= result.to_dict() if key is None else {key: result.to_dict()}
        else:
            self.blocks.append(result)  # laid out last, since a report's summary may replace it

    def warn(self, messages: Iterable[str]) -> None:
        """Add warnings; each is printed once."""
        self.warned |= dict.fromkeys(messages)

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Run a command, then print what it showed and the warnings that it raised."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", BayesregWarning)
            yield
            texts = [b if isinstance(b, str) else as_text(b, cautions=False) for b in self.blocks]
        self.warn(str(warning.message) for warning in caught)
        record = json.dumps(self.record, indent=2, allow_nan=False) if self.as_json else ""
        write(record or "\n\n".join(texts))
        for message in self.warned:
            complain("warning", message)
