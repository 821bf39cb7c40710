"""Numbers such as -999 that lie so far from their column that they stand for a missing value."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.errors import BayesregError
from bayesreg._data.readers.cell_style import listed_numbers
from bayesreg._data.readers.reading import ReadOptions
from bayesreg._data.readers.source import Data, Source
from bayesreg._data.readers.table import RawTable
from bayesreg._data.tables.columns import Columns
from bayesreg._data.tables.schema import Schema
from bayesreg._display.wording import counted, listing

_STEMS = [10.0**n - k for n in range(2, 10) for k in (1, 2, 3)]
_STEMS += [77, 88, 777, 888, 7777, 8888, 9.99, 99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99]
_STEMS += [77777, 88888, 99.999, 999.999, 99999.9, 99999.99, 999999.9]
# The limits of integers, and the fill values of well logs, netCDF, GrADS, Surfer and rasters.
_STEMS += [2**15 - 1, 2**16 - 1, 2**31 - 1, 2**32 - 1, 999.25, 9999.25, 9.99e8]
_HUGE = [*(10.0**n for n in (20, *range(30, 39))), 9.99e20, 9.99e33, 9.96921e36, 1.70141e38]
_HUGE += [2.0**63, float(np.finfo(np.float32).max), float(np.finfo(float).max)]
_USUAL = [*_STEMS, *_HUGE, *(-c for c in (*_STEMS, *_HUGE, 1, 7, 8, 9, 2**15, 2**31))]
_LEAST_HUGE = min(_HUGE)
_FEWEST_OTHERS = 5
# How far a code must lie beyond the other values, in units of their range: alone, or repeated.
_FAR_ALONE, _FAR_REPEATED = 3, 1
_FAR_HUGE = 1e6  # numbers of that size are often spread over many powers of ten
# The gap above a code of -1 is at least this share of the range, with room for so many values.
_GAP_SHARE, _GAP_VALUES = 0.1, 5


def as_given(table: Data) -> Source:
    """Return a table that is fitted as it stands, for a caller that cannot pass reading options."""
    return Source(table, totals="keep", not_missing=list(map(str, _USUAL)))


def _stored(codes: Collection[float]) -> set[float]:
    """Return the codes, and what single precision makes of one such as 99.9."""
    return {*codes, *(float(np.float32(code)) for code in codes if code % 1)}


_USUAL_STORED = _stored(_USUAL)


def _among(values: Floats, codes: set[float]) -> Bools:
    """Mark some `_stored` codes."""
    low, high = float(values.min()), float(values.max())
    found = np.isin(values, [code for code in codes if low <= code <= high])
    if (huge := abs(values) >= _LEAST_HUGE).any():  # these are written with any number of digits
        for code in codes:
            found[huge] |= abs(values[huge] / 2 - code / 2) < 1e-3 * abs(code / 2)
    return found


@dataclass(frozen=True)
class _Column:
    """How often each possible code occurs, and the number and range of the other values."""

    codes: Counter[float] = field(default_factory=Counter)
    count: int = 0
    low: float = np.inf
    high: float = -np.inf

    @classmethod
    def of(cls, values: Floats, labelled: Collection[float]) -> "_Column":
        low, high = float(values.min()), float(values.max())
        plain = cls(Counter(), len(values), low, high)
        # Only a column that ends in a code is searched.
        possible = _USUAL_STORED | _stored(labelled) if labelled else _USUAL_STORED
        if possible.isdisjoint([low, high]) and max(-low, high) < _LEAST_HUGE:
            return plain
        coded = _among(values, possible)
        if not coded[[values.argmin(), values.argmax()]].any():
            return plain
        codes, others = Counter(values[coded].tolist()), values[~coded]
        return cls(codes, len(others), others.min(initial=np.inf), others.max(initial=-np.inf))

    def __add__(self, other: "_Column") -> "_Column":
        low, high = min(self.low, other.low), max(self.high, other.high)
        return _Column(self.codes + other.codes, self.count + other.count, low, high)

    def apart(self) -> dict[float, int]:
        """Return the codes that lie far from the other values, and how often each occurs."""
        if not self.codes:
            return {}
        low, high, count, codes = self.low, self.high, self.count, dict(self.codes)
        if -1 in codes and not self._lacks_values_near_minus_one():
            low, high, count = min(low, -1), max(high, -1), count + codes.pop(-1)
        if count < _FEWEST_OTHERS or low == high:
            return {}

        def gap(code: float) -> float:
            return float(max(code - high, low - code)) / float(high - low)

        # Beside 95 and 96, a 97 is a value, and then so are 98 and 99.
        for code in sorted(codes, key=gap):
            near = _FAR_HUGE if abs(code) >= _LEAST_HUGE else _FAR_REPEATED
            if gap(code) <= near and not code < 0 <= low:
                low, high = min(low, code), max(high, code)
                del codes[code]
        if sum(codes.values()) > 1:
            return codes
        # One small negative number may be real, but hardly one of -99 among positive ones.
        return {c: n for c, n in codes.items() if gap(c) > _FAR_ALONE or (c < -9 and low >= 0)}

    def _lacks_values_near_minus_one(self) -> bool:
        """Return whether -1 is repeated well below a positive column, unlike in -1, 0, 1."""
        if self.codes[-1] < 2 or not 1 < self.low < self.high:
            return False
        return (self.low + 1) / (self.high - self.low) > max(_GAP_SHARE, _GAP_VALUES / self.count)


@dataclass(frozen=True)
class Extremes:
    """What shows the codes in each column that is used as a number. Those of parts add up."""

    columns: Mapping[str, _Column] = field(default_factory=dict)

    @classmethod
    def of(cls, schema: Schema, columns: Columns) -> "Extremes":
        """Look at some rows."""
        model, labelled = schema.model, schema.reading.labelled
        every = (model.response, *model.inputs, *schema.computed.expressions.values())
        # A class, a level, a group and a frequency may be any number.
        used = {
            name
            for expression in every[1 if schema.classifies else 0 :]
            if not expression.takes_any_text
            for name in expression.variables
        }
        roles = {name for name in (schema.roles.weights, schema.roles.offset) if name}
        used |= roles - schema.computed.expressions.keys()
        return cls(
            {
                name: _Column.of(values, labelled.get(name, ()))
                for name, values in columns.values.items()
                if name in used and schema.kinds[name] == "number" and len(values)
            }
        )

    def __add__(self, other: "Extremes") -> "Extremes":
        names, empty = {**self.columns, **other.columns}, _Column()
        return Extremes(
            {n: self.columns.get(n, empty) + other.columns.get(n, empty) for n in names}
        )

    def faults(self, schema: Schema, later: ReadOptions | None = None) -> list[str]:
        """Say which codes each column holds, and what to do. ``later`` is for added rows."""
        options = later or schema.reading.given
        real = [*(schema.reading.given.not_missing or ()), *(options.not_missing or ())]
        allowed, found = _stored(listed_numbers(real)), {}
        for name, column in self.columns.items():
            apart = column.apart().items()
            if codes := {c: n for c, n in apart if not _among(np.array([c]), allowed).any()}:
                found[name] = codes
        every = list(dict.fromkeys(_spelled(c) for codes in found.values() for c in sorted(codes)))
        messages = []
        for name, codes in found.items():
            labels = schema.reading.labelled.get(name, {})
            each = (_spelled(c) + (f" ({labels[c]})" if c in labels else "") for c in sorted(codes))
            messages.append(
                f"Column {name!r} holds {listing(each)} in {counted(sum(codes.values()), 'row')}, "
                "far from its other values. If that is a code for a missing value, give "
                f"br.Source(data, missing={[*(options.missing or ()), *every]}); if it is real, "
                f"br.Source(data, not_missing={[*(options.not_missing or ()), *every]}). "
                "The flags are --missing and --not-missing."
            )
        return messages

    def check(self, schema: Schema, later: ReadOptions | None = None) -> None:
        """Refuse the first column that holds a code."""
        for message in self.faults(schema, later):
            raise BayesregError(message)


def _spelled(code: float) -> str:
    """Write a code in full, but without the error of single precision."""
    return f"{code:.7g}" if code % 1 else repr(float(code)).removesuffix(".0")


def refuse_codes(schema: Schema, columns: Columns, later: ReadOptions | None = None) -> None:
    """Refuse rows that are about to be fitted, if they hold a code for a missing value."""
    Extremes.of(schema, columns).check(schema, later)


def refuse_new_codes(schema: Schema, fitted: Columns, table: RawTable) -> None:
    """Refuse rows to predict or to score, if they hold a code far from the fitted values."""
    frame = table.spelled(schema.kinds).frame.select_dtypes("number")
    names = frame.columns.drop_duplicates(keep=False).intersection(list(schema.kinds))
    numbers = {name: frame[name].dropna().to_numpy(float) for name in names}
    new = Extremes.of(schema, Columns(numbers, frame.index)).columns
    if coded := {name: column for name, column in new.items() if column.codes}:
        known = Extremes.of(schema, fitted.select(coded.keys() & fitted.values.keys()))
        (known + Extremes(coded)).check(schema, table.reading.given)
