"""A table as it was read, before any formula has looked at it."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Floats
from bayesreg._data.readers.reading import Reading
from bayesreg._display.wording import listing

UNNAMED = re.compile(r"(?:Unnamed: \d+(?:\.\d+)?)?")
# In ``DataFrame.attrs``: columns that a formula removes, and a design's own frame therefore lacks.
REMOVED = "bayesreg.removed"


@dataclass(frozen=True, eq=False)
class RawTable:
    """A frame with text for column names, and what its reader knows about it.

    Attributes
    ----------
    frame : DataFrame
    from_file : bool
        Whether the index counts a file's data rows from zero.
    notes : tuple of str
        What the reader decided, for the user to see.
    faults : mapping
        For a file's text column, the position of the first cell that is not a number.
    removed : tuple of str
        Columns that a formula may subtract although the frame no longer has them.
    aside : tuple of str
        Columns copied from a named index, which ``.`` leaves out.
    reading : Reading
    unclear : mapping
        For a column that cannot be fitted until the user settles a doubt, the message.
    """

    frame: pd.DataFrame
    from_file: bool = False
    notes: tuple[str, ...] = ()
    faults: Mapping[str, int] = field(default_factory=dict)
    removed: tuple[str, ...] = ()
    aside: tuple[str, ...] = ()
    reading: Reading = field(default_factory=Reading)
    unclear: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def names(self) -> list[str]:
        """The names of the columns, of which some may be alike."""
        return self.frame.columns.tolist()

    @cached_property
    def column(self) -> Callable[[str], pd.Series]:
        """Gives a column by its name. Each is read several times, and pandas is slow to make it."""
        return cache(self.frame.__getitem__)

    def column_at(self, position: int) -> pd.Series:
        """Return a column by its position, since its name may not be its own."""
        if self.frame.columns.is_unique:
            return self.column(self.names[position])
        return self.frame.iloc[:, position]

    @cached_property
    def dtype_kinds(self) -> list[str]:
        """NumPy's letter for the type of each column."""
        return [dtype.kind for dtype in self.frame.dtypes]

    def spelled(self, wanted: Collection[str]) -> "RawTable":
        """Return the table with the wanted names for columns that differ only in letter case."""
        names = respellings(self.names, wanted)
        if not names:
            return self
        taken = listing(f"{found!r} for {name!r}" for found, name in names.items())
        return replace(
            self,
            frame=self.frame.rename(columns=names),
            notes=(*self.notes, f"Ignoring letter case, used the column {taken}."),
            faults={names.get(name, name): row for name, row in self.faults.items()},
            reading=replace(
                self.reading,
                labelled={names.get(n, n): c for n, c in self.reading.labelled.items()},
            ),
            aside=tuple(names.get(name, name) for name in self.aside),
            unclear={names.get(name, name): text for name, text in self.unclear.items()},
        )


def as_numbers(column: pd.Series) -> Floats:
    """Return a numeric column as floats, with NaN where it is empty. They may share its memory."""
    if isinstance(column.dtype, np.dtype):
        return np.asarray(column.array, dtype=float)
    return column.to_numpy(dtype=float, na_value=np.nan)


def sum_of(values: Floats) -> float:
    """Add up a column roughly, at twice the speed of NumPy's pairwise sum and without warnings."""
    return float(np.einsum("i->", values))


def respellings(present: Collection[str], wanted: Collection[str]) -> dict[str, str]:
    """Pair each absent name with the one unwanted column that is the same but for letter case."""
    if not (absent := set(wanted).difference(present)):
        return {}
    spare, pairs = set(present).difference(wanted), {}
    folded = Counter(name.casefold() for name in absent)
    alike = Counter(name.casefold() for name in spare)
    by_fold = {name.casefold(): name for name in absent}
    for name in present:
        if name in spare and folded[name.casefold()] == alike[name.casefold()] == 1:
            pairs[name] = by_fold[name.casefold()]
    return pairs


def shared_order(lists: Sequence[pd.Index]) -> pd.Index | None:
    """Return the first list of categories that holds all the others', if there is one."""
    count = len(set().union(*lists))
    return next((levels for levels in lists if len(levels) == count), None)


def stacked(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Return the rows of all the frames. A column keeps an order that suits every part."""
    whole = pd.concat(frames)
    for name in frames[0].select_dtypes("category"):
        parts = [frame[name] for frame in frames]
        if all(isinstance(part.dtype, pd.CategoricalDtype) for part in parts):
            order = shared_order([part.cat.categories for part in parts])
            values = whole[name].astype(object)
            whole[name] = values if order is None else pd.Categorical(values, order)
    return whole


def row_name(index: pd.Index, position: int, from_file: bool) -> str:
    """Name a row as its owner would look for it."""
    (label,) = index[position : position + 1].tolist()
    return f"data row {label + 1}" if from_file else f"the row with index {label!r}"
