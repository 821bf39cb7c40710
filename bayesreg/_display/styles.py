"""How a table's frame is put into words: its heads, its rows' labels and its rounding."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesreg._core.errors import BayesregError, nearest, suggestion
from bayesreg._core.options import check_count
from bayesreg._display.formats import Column, Formats, cells_of, labelled, text_of

Words = Mapping[Any, str]
_MOST_DIGITS = 15


def summary_heads(level: float) -> dict[str, str]:
    """Return the heads of a distribution's summary, and of the same under BIC weights."""
    heads = {"median": "Median", "mean": "Mean", "sd": "SD"}
    heads |= {end: f"{100 * level:g}% {end}" for end in ("lower", "upper")}
    return heads | {f"bic_{key}": f"{head} by BIC" for key, head in heads.items()}


@dataclass(frozen=True, eq=False)
class Style:
    """What a result declares for its table, and then what a user chose.

    ``heads`` word the columns, ``stub`` the leading levels of the index, and ``rows`` the labels of
    its first level. Whatever they leave out is a user's own name, and is shown as it is. ``hidden``
    holds the columns that a user dropped, by which the others may still be rounded.
    """

    formats: Formats = field(default_factory=dict)
    heads: Words = field(default_factory=dict)
    stub: tuple[str, ...] = ()
    rows: Words = field(default_factory=dict)
    column_labels: Words = field(default_factory=dict)
    row_labels: Words = field(default_factory=dict)
    digits: Mapping[Any, int] = field(default_factory=dict)
    hidden: pd.DataFrame | None = None

    def head(self, key: Hashable) -> str:
        """Return the words for a column, or else for a row, as a note on accuracy names it."""
        words = {**self.rows, **self.row_labels, **self.heads, **self.column_labels}
        return text_of(words.get(key, key))

    def columns(self, frame: pd.DataFrame) -> list[Column]:
        """Return a frame's labels and columns as text."""
        found = []
        for level, name in enumerate(frame.index.names if labelled(frame) else ()):
            head = self.stub[level] if level < len(self.stub) else name or ""
            words = {**(self.rows if level == 0 else {}), **self.row_labels}
            cells = [text_of(words.get(row, row)) for row in frame.index.get_level_values(level)]
            found.append(Column(text_of(self.column_labels.get(name, head)), cells, False))
        whole = frame
        if self.hidden is not None:
            whole = pd.concat([frame, self.hidden.iloc[: len(frame)].set_axis(frame.index)], axis=1)
        for key, values in frame.infer_objects().items():
            head = self.column_labels.get(key, self.heads.get(key, key))
            cells = cells_of(values, whole, self.formats.get(key), self.digits.get(key))
            found.append(Column(text_of(head), cells, _numeric(values)))
        return found

    def exported(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return a frame with the user's labels and digits alone, for a spreadsheet."""
        if self.digits:
            frame = frame.infer_objects()
            for place, key in enumerate(frame.columns):
                if key in self.digits:
                    frame.isetitem(place, _rounded(frame.iloc[:, place], self.digits[key]))
        if self.row_labels:
            frame = frame.rename(index=dict(self.row_labels))
        names = [self.column_labels.get(name, name) for name in frame.index.names]
        return frame.rename(columns=dict(self.column_labels)).rename_axis(names)

    def chosen(
        self,
        frame: pd.DataFrame,
        columns: Iterable[Hashable] | str | None,
        column_labels: Words | None,
        row_labels: Words | None,
        digits: int | Mapping[Any, int] | None,
    ) -> tuple[pd.DataFrame, Self]:
        """Check a user's choices, and return the columns kept with their style."""
        index, hidden = frame.index, self.hidden
        heads = self._labels("column_labels", column_labels)
        for key in heads:
            self._check_column(key, [*filter(None, index.names), *frame.columns])
        rows = self._labels("row_labels", row_labels)
        known = dict.fromkeys(r for j in range(index.nlevels) for r in index.get_level_values(j))
        for row in rows:
            if row not in known:
                raise BayesregError(f"The table has no row {row!r}. {_offer(row, known)}")
        numbers = [key for key, values in frame.infer_objects().items() if _numeric(values)]
        if not isinstance(digits, Mapping):
            count = None if digits is None else check_count("digits", digits, 0, _MOST_DIGITS)
            digits = {} if count is None else dict.fromkeys(numbers, count)
        for key, count in digits.items():
            self._check_column(key, frame.columns)
            check_count("digits", count, 0, _MOST_DIGITS)
            if key not in numbers:
                raise BayesregError(f"The column {key!r} holds no numbers, so it takes no digits.")
        if columns is not None:
            several = isinstance(columns, Iterable) and not isinstance(columns, str)
            kept: list[Any] = list(columns) if several else [columns]
            for key in kept:
                self._check_column(key, [*filter(None, index.names), *frame.columns])
            # The rows' labels are always shown, so naming them does no harm.
            kept = [key for key in kept if key in frame]
            if not kept or len(set(kept)) < len(kept):
                raise BayesregError("columns must name one column of values or more, each once.")
            hidden, frame = pd.concat([frame.drop(columns=kept), hidden], axis=1), frame[kept]
        return frame, replace(
            self,
            column_labels={**self.column_labels, **heads},
            row_labels={**self.row_labels, **rows},
            digits={**self.digits, **digits},
            hidden=hidden,
        )

    @staticmethod
    def _labels(argument: str, given: Words | None) -> Words:
        if given is None:
            return {}
        if not isinstance(given, Mapping) or not all(isinstance(v, str) for v in given.values()):
            raise BayesregError(f"{argument} must be a dict from names to text; got {given!r}.")
        return given

    def _check_column(self, key: object, known: Iterable[Hashable]) -> None:
        keys = list(known)
        if key not in keys:
            # A reader sees the heads, and may well type one.
            spellings = {self.head(k): k for k in keys} | {str(k): k for k in keys}
            near = nearest(str(key), spellings)
            guess = "" if near is None else f" Did you mean {spellings[near]!r}?"
            names = ", ".join(map(repr, keys))
            raise BayesregError(f"The table has no column {key!r}.{guess} It has {names}.")


def _numeric(values: pd.Series) -> bool:
    return bool(pd.api.types.is_any_real_numeric_dtype(values))


def _rounded(values: pd.Series, digits: int) -> pd.Series:
    if pd.api.types.is_integer_dtype(values):
        return values
    # Python's round does not overflow on a huge value, and adding 0 turns -0.0 into 0.0.
    numbers = values.to_numpy(dtype=float, na_value=np.nan).tolist()
    return pd.Series([round(value, digits) + 0.0 for value in numbers], values.index)


def _offer(row: object, known: Iterable[Hashable]) -> str:
    twins = [each for each in known if str(each) == str(row)]
    return f"Did you mean {twins[0]!r}?" if twins else suggestion(str(row), map(str, known))
