"""Whether a column may hold groups or times, which is known by its values and never its name."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._data.formula.expressions import quote
from bayesreg._models.diagnostics.advice import LEAST_GROUPS


@dataclass(frozen=True, eq=False)
class Clue:
    """A column that may hold groups or times. ``codes`` is -1, and a number NaN, where missing."""

    name: str
    codes: Ints
    numbers: Floats | None
    dated: bool
    in_formula: bool

    @cached_property
    def levels(self) -> int:
        """The number of distinct values."""
        return int(self.codes.max()) + 1

    @property
    def many(self) -> bool:
        """Whether it has enough levels for a group term."""
        return self.levels >= LEAST_GROUPS

    @cached_property
    def groups(self) -> Ints:
        """The codes, with a group of its own for each row that has none."""
        return np.where(self.codes < 0, self.levels - 1 + np.cumsum(self.codes < 0), self.codes)

    @cached_property
    def distinct(self) -> Floats:
        """The distinct numbers, in order."""
        return np.empty(0) if self.numbers is None else np.unique(self.numbers[self.codes >= 0])

    @cached_property
    def whole(self) -> bool:
        """Whether it holds labels, whole numbers or days, or regular times of day."""
        return not np.any(self.distinct % 1) or (self.dated and self.step < np.inf)

    @property
    def code(self) -> str:
        """How a formula counts these times, which may go in steps such as five years."""
        step = 1 if self.dated else np.gcd.reduce(np.diff(self.distinct).astype(np.int64))
        return quote(self.name) if step == 1 else f"{quote(self.name)} // {step}"

    @cached_property
    def calendar(self) -> bool:
        """Whether it holds dates or years."""
        years = len(self.distinct) and 1500 <= self.distinct[0] <= self.distinct[-1] <= 2200
        return self.dated or bool(years and self.step < np.inf)

    @cached_property
    def step(self) -> float:
        """The usual gap between its values, if they are mostly regular; otherwise infinity."""
        if len(gaps := np.diff(self.distinct)) < 3:
            return np.inf
        step = np.median(gaps)
        return step if np.mean(np.abs(gaps / step - 1) < 0.15) >= 0.7 else np.inf

    @cached_property
    def changes(self) -> Bools:
        """Where each row differs from the one before."""
        return np.diff(self.codes) != 0

    def curves(self, degree: int) -> Floats:
        """Return polynomials in its numbers; none for labels."""
        if self.numbers is None:
            return np.empty((len(self.codes), 0))
        low, high = self.distinct[[0, -1]]
        at = np.nan_to_num(2 * (self.numbers - low) / (high - low) - 1)
        return np.polynomial.legendre.legvander(at, degree)[:, 1:]


def clue_in(name: str, values: Any, in_formula: bool) -> Clue | None:
    """Read a column, unless it is constant or a fifth of it is missing."""
    try:
        codes, distinct = pd.factorize(values)
    except TypeError:  # cells such as lists
        return None
    if len(distinct) < 2 or np.mean(codes < 0) > 0.2:
        return None
    distinct = pd.Index(list(distinct) if values.dtype.kind == "O" else distinct)
    if isinstance(distinct, pd.PeriodIndex):
        distinct = distinct.to_timestamp()
    numbers, dated = None, distinct.dtype.kind == "M"
    if distinct.dtype.kind in "iuf":
        numbers = distinct.to_numpy(float)
    elif dated or distinct.inferred_type in ("string", "date"):
        times = pd.to_datetime(distinct, format="ISO8601", errors="coerce", utc=True)
        if dated := bool(times.notna().all() and (dated or not str(distinct[0]).isdigit())):
            numbers = ((times - times.min()) / pd.Timedelta(days=1)).to_numpy()
    if numbers is None:
        return Clue(name, codes, None, False, in_formula)
    usable = np.abs(numbers).max() < 1e150 and np.ptp(numbers) > 0
    return Clue(name, codes, np.r_[numbers, np.nan][codes], dated, in_formula) if usable else None
