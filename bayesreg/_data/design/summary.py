"""What a result says about the data behind it."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._data.formula.contrasts import Level
from bayesreg._data.tables.columns import Columns
from bayesreg._data.tables.schema import Tally
from bayesreg._display.cautions import Caution, coded
from bayesreg._display.records import plain
from bayesreg._display.wording import counted, listing

STREAMED = "The rows were streamed, and only a random sample of them is kept."
_MANY_DROPPED = 0.1  # the share beyond which complete cases are commonly held to risk bias


@dataclass(frozen=True)
class DataSummary:
    """The rows and columns that went into a result.

    Attributes
    ----------
    n : int
        The number of observations, a row counting as often as its frequency.
    n_rows : int
        The number of rows used.
    n_dropped : int
        The number of rows dropped for a missing value.
    factors : dict
        The levels of each column that became a factor.
    notes : tuple of str
        Anything else that was decided while reading.
    source : str or None
        The file or folder that was read.
    fingerprint : str
        A SHA-256 digest of the names and values used, whatever the file's format.
    """

    n: int
    n_rows: int
    n_dropped: int
    factors: dict[str, tuple[Level, ...]]
    notes: tuple[str, ...]
    source: str | None
    fingerprint: str
    _files: tuple[str, ...] = ()
    _missing: Counter[str] = field(default_factory=Counter)

    @property
    def inputs(self) -> tuple[str, ...]:
        """Every file that the rows came from, which no output may replace."""
        return self._files or tuple(filter(None, [self.source]))

    @property
    def missing(self) -> Counter[str]:
        """The number of missing values in each column that has any."""
        return self._missing.copy()

    def sentences(self) -> list[str]:
        """Say how many rows were used and dropped, and which columns became factors."""
        used = f"Used {counted(self.n_rows, 'row')}"
        if self.n != self.n_rows:
            used += f" ({counted(self.n, 'observation')} by their frequencies)"
        dropped = f"{self.n_dropped:,} with a missing value" if self.n_dropped else "none"
        found = [f"{used} and dropped {dropped}."]
        if self.factors:
            described = (
                f"{name} ({counted(len(levels), 'level')}: {listing(levels)})"
                for name, levels in self.factors.items()
            )
            found.append(f"Treated as factors: {listing(described, 20)}.")
        return [*found, *self.notes]

    def to_dict(self) -> dict[str, Any]:
        """Return the same facts as plain values."""
        return plain({key: value for key, value in vars(self).items() if not key.startswith("_")})


def tally_notes(tally: Tally) -> list[str]:
    """Return the notes on the rows that were left out."""
    notes = [f"Values were missing in {listing(sorted(tally.gaps))}."] if tally.gaps else []
    if tally.unobserved:
        notes.append(f"Left out {counted(tally.unobserved, 'row')} with a frequency of zero.")
    return [*notes, *tally.notes]


def dropped_rows(summary: DataSummary) -> list[Caution]:
    """Say if missing values cost so many rows that the rest may not stand for all."""
    missing, total = summary.missing, summary.n_rows + summary.n_dropped
    # Rows that were dropped only because they start a series have no missing value.
    if min(summary.n_dropped, missing.total()) < _MANY_DROPPED * total:
        return []
    counts = listing(f"{name} ({counted(n, 'row')})" for name, n in missing.most_common())
    return coded(
        dropped_rows=f"Dropped {summary.n_dropped:,} of {counted(total, 'row')} "
        f"({summary.n_dropped / total:.0%}). Values are missing in {counts}. The result may be "
        "biased if the dropped rows differ from the others, so find out why those are missing."
    )


class Fingerprint:
    """A digest of columns that does not depend on how their rows arrive in chunks."""

    def __init__(self) -> None:
        self._digests: dict[str, Any] = {}

    def update(self, columns: Columns) -> "Fingerprint":
        """Take in more rows."""
        for name, values in columns.values.items():
            if isinstance(values, pd.Categorical):
                hashes = b"".join(_sha(str(level)).digest()[:8] for level in values.categories)
                block = np.frombuffer(hashes, dtype="<u8")[values.codes]
            else:
                block = np.ascontiguousarray(values, dtype="<f8")
            self._digests.setdefault(name, hashlib.sha256()).update(block)
        return self

    def __str__(self) -> str:
        return chain(f"{name}:{self._digests[name].hexdigest()}" for name in sorted(self._digests))


def _sha(text: str) -> Any:
    return hashlib.sha256(text.encode(errors="backslashreplace"))


def chain(digests: Iterable[str]) -> str:
    """Return one digest for several, in order."""
    return str(_sha(json.dumps(list(digests))).hexdigest())
