"""Cautions about groups and series that the formula leaves out.

Times and groups are known by their values, never by their names.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._data.design import Design
from bayesreg._data.excerpt import MOST_USED, Excerpt, runs
from bayesreg._data.expressions import quote
from bayesreg._data.rows import Rows
from bayesreg._display.cautions import Caution, suffixed
from bayesreg._models.linear.correlation import Span, Verdict, between_groups, between_neighbours

CLUSTERED, SERIAL = "clustered-residuals", "serial-correlation"
_CHANCE = 0.004  # of each kind of caution on independent rows, shared among its candidates
_LEAST_RATIO, _LEAST_CORRELATION = 1.3, 0.1  # less would hardly change an interval
_LEAST_GROUPS = 5  # a factor with fewer levels is an omitted predictor
_MOST_CANDIDATES = 12  # of each kind
_MOST_DUMMIES = 100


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
        return self.levels >= _LEAST_GROUPS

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
        """Whether it holds labels, dates or whole numbers."""
        return self.dated or not np.any(self.distinct % 1)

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


class Order(NamedTuple):
    """Pairs of rows that are neighbours in time, or in the table if there is no ``time``."""

    pairs: Ints
    time: Clue | None = None
    series: Clue | None = None


# Gives some rows' (n, k) columns, their response and the roots of their precisions, such that
# least squares leaves independent Gaussian residuals if the model is right.
Linearised = Callable[[Rows], tuple[Floats, Floats, Floats]]


def _weighted(rows: Rows) -> tuple[Floats, Floats, Floats]:
    root = np.sqrt(rows.precision)
    return rows.x * root[:, None], rows.target * root, root


def repeated_measures(design: Design) -> str:
    """Return advice on the factor among the terms that may be a group, if there is one."""
    encoder = design.encoder
    sizes = {
        variable.expression.root.value: len(variable.levels)
        for variable in (encoder.inputs[code] for term in encoder.layout.terms for code in term)
        if variable.levels and variable.expression.root.kind == "column"
    }
    groups = [name for name, size in sizes.items() if _LEAST_GROUPS <= size < design.summary.n]
    if not groups:
        return ""
    name = max(groups, key=sizes.__getitem__)
    return (
        f" If {name} names subjects or groups that are measured repeatedly, take it out of the "
        f"terms and add (1 | {quote(name)}) instead."
    )


def saturation(design: Design) -> list[Caution]:
    """Say if no row is left over for the noise."""
    size, n = len(design.encoder.names), design.summary.n
    if size < n or len(design.encoder.candidates) > 1:
        return []
    if not (groups := repeated_measures(design)) and size > n:  # the prior was chosen for this
        return []
    text = (
        f"Saturated model: its {size:,} coefficients can fit all {n:,} rows exactly, so only the "
        "prior tells the effects from the noise. Drop a term, such as the highest interaction."
    )
    return [Caution(text + groups, "saturated")]


def unmodelled_dependence(design: Design, linearised: Linearised = _weighted) -> list[Caution]:
    """Look for groups and series in the least-squares residuals, and name the terms to add."""
    encoder, excerpt = design.encoder, design.excerpt or Excerpt(None)
    if encoder.names in excerpt.noticed:
        return list(excerpt.noticed[encoder.names])
    if encoder.frequencies or len(encoder.names) > MOST_USED:
        return []
    used = excerpt.used
    if used is None and design.has_rows:
        used = design.kept().take(runs(design.summary.n))
    if used is None or len(used) < len(encoder.names) + 8:
        return []
    rows = encoder.rows(used)
    assert rows.y is not None
    x, y, root = linearised(rows)
    response = rows.y if rows.trials is None else rows.y / np.maximum(rows.trials, 1)
    family = encoder.schema.family
    left, gains, _ = np.linalg.svd(x / np.maximum(np.abs(x).max(axis=0), 1e-300), False)
    basis = left[:, gains > 1e-13 * gains[0]]
    residuals = y - basis @ (basis.T @ y)
    if np.linalg.norm(residuals) <= 1e-10 * np.linalg.norm(y):
        return []
    if family is None and len(np.unique(response)) < 3:
        return []
    columns = {**dict(excerpt.unused.items()), **used.values}
    read = {name for variable in encoder.inputs.values() for name in variable.expression.variables}
    clues = [
        clue
        for name, values in columns.items()
        if name not in encoder.response_variables and (clue := _clue(name, values, name in read))
    ]
    search = _Search(basis, root, residuals, response, clues)
    factors = search.clustering()
    found = [_about_groups(factor, design) for factor in factors if factor.many]
    found += [_about_series(*each, design) for each in search.serial(factors)]
    seen = f" (Seen in {len(used):,} of the rows.)" * (len(used) < design.summary.n)
    return [suffixed(caution, seen) for caution in found]


def unused_factors(design: Design) -> list[Clue]:
    """Return the unused columns that may hold groups, for a small table."""
    if design.excerpt is None or len(design.excerpt.unused) != len(rows := design.rows):
        return []
    clues = filter(None, (_clue(str(n), each, False) for n, each in design.excerpt.unused.items()))
    search = _Search(rows.x, rows.precision, rows.target, rows.target, list(clues))
    return [clue for clue in search.factors if clue.many and clue.levels <= _MOST_DUMMIES]


def _clue(name: str, values: Any, in_formula: bool) -> Clue | None:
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
            numbers = times.asi8.astype(float)
    if numbers is None:
        return Clue(name, codes, None, False, in_formula)
    usable = np.abs(numbers).max() < 1e150 and np.ptp(numbers) > 0
    return Clue(name, codes, np.r_[numbers, np.nan][codes], dated, in_formula) if usable else None


@dataclass(frozen=True, eq=False)
class _Search:
    basis: Floats
    root: Floats
    residuals: Floats
    response: Floats
    clues: list[Clue]

    def span(self, factors: list[Clue], *curves: Floats) -> Span:
        x = np.hstack([self.basis, *(self.root[:, None] * each for each in curves)])
        return Span.of(x, self.root, [factor.groups for factor in factors])

    @cached_property
    def factors(self) -> list[Clue]:
        """The distinct ways to group the rows. A number in the formula is a measurement."""
        found: dict[bytes, Clue] = {}
        for clue in sorted(self.clues, key=lambda c: (c.in_formula, c.numbers is not None)):
            labels = clue.numbers is None
            if (
                clue.levels <= len(self.root) * (0.8 if labels else 0.5)
                and (labels or (clue.whole and (clue.calendar or not clue.in_formula)))
                and not self.bins_response(clue)
            ):
                found.setdefault(clue.codes.tobytes(), clue)
        return sorted(found.values(), key=lambda c: not c.many)[:_MOST_CANDIDATES]

    def bins_response(self, clue: Clue) -> bool:
        """Return whether its groups are ranges of the response, as grades are of marks."""
        ordered = clue.codes[np.lexsort((clue.codes, self.response))]
        return bool(np.count_nonzero(np.diff(ordered[ordered >= 0])) < clue.levels)

    def clustering(self) -> list[Clue]:
        """Return the factors that the residuals follow, each given those before it.

        One with few levels is only held fixed, in case it hides groups or passes for a series.
        """
        found: list[Clue] = []
        least = np.log(_CHANCE / max(1, sum(clue.many for clue in self.factors)))
        while len(found) < 3:
            tested = [(self.grouped(c, found), c) for c in self.factors if c not in found]
            passed = [(p, c) for (p, ratio), c in tested if p < least and ratio > _LEAST_RATIO]
            if not passed:
                break
            found.append(min(passed, key=lambda each: (not each[1].many, each[0]))[1])
        return found

    def grouped(self, clue: Clue, given: list[Clue]) -> Verdict:
        """Test one factor. Others that are too large to fit with it are swept out beforehand."""
        held, y = _affordable([clue, *given])[1:], self.residuals
        for other in (each for each in given if each not in held):
            y = self.span([other]).residuals(y)
        # A smooth effect of a number is an omitted predictor, and no sign of groups.
        curves = clue.curves(min(3, clue.levels // 3) * clue.many)
        return between_groups(y, self.span(held, curves), self.span([*held, clue], curves))

    @cached_property
    def blocks(self) -> list[Clue]:
        """The columns that change only between runs of rows, as the first key of a sort does."""
        return [clue for clue in self.clues if clue.changes.mean() <= 1 / 3]

    def in_order(self, values: Floats) -> bool:
        """Return whether the table is sorted by these values, perhaps within blocks."""
        steps, edges = np.diff(values), [block.changes for block in self.blocks]
        edges += [none := np.zeros(len(steps), bool), np.any([none, *edges], axis=0)]
        return any(_one_way(steps[~edge]) for edge in edges if edge.mean() <= 0.5)

    def along(self, time: Clue, series: Clue | None) -> Order | None:
        """Return the order, if no time repeats within a series and the response did not set it."""
        assert time.numbers is not None
        groups = 0 * time.codes if series is None else series.groups
        order = np.lexsort((time.numbers, groups))
        gaps, together = np.diff(time.numbers[order]), np.diff(groups[order]) == 0
        if np.any(together & (gaps == 0)):
            return None
        pairs = np.stack([order[:-1], order[1:]])[:, together & (gaps < 1.15 * time.step)]
        steps = np.diff(self.response[pairs], axis=0)
        in_rows = series is None and np.all(np.abs(np.diff(pairs, axis=0)) == 1)
        ranks = self.in_order(self.response) if in_rows else _one_way(steps)
        if pairs.shape[1] >= len(order) / 3 and (time.calendar or not ranks):
            return Order(pairs, time, series) if time.whole or in_rows else None
        return None

    def orders(self, factors: list[Clue]) -> list[Order]:
        """Return the orders worth testing: of times, of panels, and of the rows."""
        n, found = len(self.root), list[Order]()
        coded = [c for c in self.clues if c.in_formula and c.whole and c not in self.factors]
        times = [clue for clue in self.clues if clue.dated or clue.step < np.inf]
        for time in sorted(times, key=lambda clue: not clue.calendar)[:_MOST_CANDIDATES]:
            for series in [None, *self.factors, *coded[:_MOST_CANDIDATES]]:
                cells = time.levels * (series.levels if series else 1)
                if 0.6 * n <= cells <= 5 * n and (order := self.along(time, series)):
                    found.append(order)
                    if series is None:
                        break
        # Along a counter of the rows, a panel's series would run into each other.
        if any(order.series in factors for order in found):
            return [o for o in found if o.series or (o.time and o.time.calendar)]
        keys = [c.numbers for c in self.clues if c.numbers is not None and c not in self.blocks]
        if not any(map(self.in_order, [self.response, *keys])):
            found.append(Order(np.stack([np.arange(n - 1), np.arange(1, n)])))
        return found

    def serial(self, factors: list[Clue]) -> list[tuple[Order, bool]]:
        """Return the strongest order within the factors' groups, and whether it is positive."""
        orders = self.orders(factors)[:_MOST_CANDIDATES]
        found, least = [], np.log(_CHANCE / max(1, len(orders)))
        for order in orders:
            # In a table that is sorted by a predictor, its curved effect would pass for a series.
            keys = [c for c in self.blocks if c.levels > 2 and c.distinct.size and not c.calendar]
            if order.time is not None and order.time.in_formula:
                keys = [order.time]
            curves = [key.curves(int(np.clip(key.levels // 12, 2, 8))) for key in keys[:3]]
            shared = {f: np.mean(np.diff(f.groups[order.pairs], axis=0) == 0) for f in factors}
            span = self.span(_affordable(sorted(factors, key=lambda f: -shared[f])), *curves)
            log_p, correlation = between_neighbours(self.residuals, span, order.pairs)
            if log_p < least and abs(correlation) > _LEAST_CORRELATION:
                found, least = [(order, correlation > 0)], log_p
        return found


def _one_way(steps: Floats) -> bool:
    """Return whether nearly all the steps that move go the same way."""
    return bool(min(np.sum(steps < 0), np.sum(steps > 0)) <= 0.1 * np.count_nonzero(steps))


def _affordable(factors: list[Clue]) -> list[Clue]:
    """Return the first factor, and those after it that a `Span` can hold too."""
    held: list[Clue] = []
    for factor in factors:
        if sum(sorted(each.groups.max() for each in (*held, factor))[:-1]) <= _MOST_DUMMIES:
            held.append(factor)
    return held


def _about_groups(factor: Clue, design: Design) -> Caution:
    name = quote(factor.name)
    advice = f"Add (1 | {name}) to the formula."
    if family := design.encoder.schema.family:
        advice = (
            f"The {family.title} family takes no group terms. If the groups are large and the "
            f"terms vary within them, add C({name}) to the formula. Otherwise fit a mixed model, "
            "as in Bambi."
        )
    return Caution(
        f"Dependent rows: the residuals cluster by {factor.name}, but the model takes its rows as "
        f"independent, so intervals and evidence can be far off. {advice}",
        CLUSTERED,
    )


def _about_series(order: Order, positive: bool, design: Design) -> Caution:
    _, time, series = order
    family, keys = design.encoder.schema.family, list[str]()
    if time is not None and time.whole:
        keys = [quote(clue.name) for clue in (time, series) if clue]
    term, grouping = f"ar1({', '.join(keys)})", "a group term"
    if family:
        response = quote(design.encoder.response_variables[0])
        term = f"a trend or an earlier response, such as lag({', '.join([response, '1', *keys])}),"
        grouping = "their factor"
    if time is None or not keys:
        where = "from one row to the next"
        advice = (
            f"If the rows are in order of time, add {term} to the formula. If they are sorted into "
            f"groups, add {grouping}."
        )
    else:
        where = f"along {time.name}" + (f" within each {series.name}" if series else "")
        verb = "Add" if time.calendar else f"If {time.name} is a time, add"
        advice = f"{verb} {term} to the formula."
    if family:
        advice += f" The {family.title} family takes no ar1."
    effect = "can be far too confident" if positive else "can be far off"
    return Caution(
        f"Dependent rows: the residuals are {'negatively ' * (not positive)}correlated {where}, so "
        f"intervals and evidence {effect}. {advice}",
        SERIAL,
    )
