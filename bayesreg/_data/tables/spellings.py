"""Labels that are one word typed in two ways, which would be fitted as two levels."""

import re
from collections.abc import Iterable, Mapping

import pandas as pd

from bayesreg._core.errors import BayesregError
from bayesreg._data.tables.columns import Columns

# Case has a meaning in single letters, in codes with digits, and in genotypes such as Aa and AaBb.
_WORDS = re.compile(r"(?!(?:(.)\1)+$)[^\W\d_]{2,}([ -][^\W\d_]+)*")

type Levels = Mapping[str, Iterable[object]]


def found_levels(columns: Columns) -> Levels:
    """Return the labels of each column of text, unless its owner declared them as categories."""
    return {
        name: column.categories
        for name, column in columns.values.items()
        if isinstance(column, pd.Categorical) and not column.ordered
    }


def refuse_stray_spellings(levels: Levels, but: Levels | None = None) -> None:
    """Refuse two words of a column that differ only in case, spaces or a full stop.

    ``but`` has the labels of a result that is being updated, which keeps those that it has.
    """
    for name, labels in levels.items():
        seen: dict[str, str] = {}
        for label in (each for each in labels if isinstance(each, str)):
            plain = " ".join(label.split()).rstrip(".,;")
            typed = plain in (plain.lower(), plain.upper(), plain.title(), plain.capitalize())
            if not (typed and _WORDS.fullmatch(plain.casefold())):
                continue
            other = seen.setdefault(plain.casefold(), label)
            if other != label and not {other, label} <= set((but or {}).get(name, ())):
                raise BayesregError(
                    f"Column {name!r} holds both {other!r} and {label!r}. Spell them alike if they "
                    "are one level. If they are two, rename one, or make the column a pandas "
                    "categorical."
                )
