"""The search for groups and series that the formula leaves out."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Floats, Ints
from bayesreg._data.formula.expressions import quote
from bayesreg._data.formula.structure import GroupTerm
from bayesreg._data.tables.dates import from_years
from bayesreg._data.tables.excerpt import MOST_USED
from bayesreg._display.cautions import Caution, Remedy, prefixed
from bayesreg._display.wording import counted
from bayesreg._models.diagnostics.advice import for_groups, intercepts
from bayesreg._models.diagnostics.clues import Clue, clue_in
from bayesreg._models.diagnostics.residuals import Residuals
from bayesreg._models.diagnostics.span import (
    Span,
    TooWideError,
    Verdict,
    between_groups,
    between_neighbours,
    by_level,
)

CLUSTERED, SERIAL, LEFTOVER = "clustered-residuals", "serial-correlation", "leftover-dependence"
CHANCE = 0.004  # of each kind of caution on a right model, shared among its candidates
LEAST_RATIO, _LEAST_CORRELATION = 1.3, 0.1  # less would hardly change an interval
_MOST_CANDIDATES = 12  # of each kind
_LONGEST_LAG, _FEWEST_PAIRS = 24, 20


class Order(NamedTuple):
    """Pairs of rows that are neighbours in time, or in the table if there is no ``time``."""

    pairs: Ints
    time: Clue | None = None
    series: Clue | None = None
    lag: int = 0  # the steps between them, in a series that has an ar1


def dependent_rows(fit: Residuals) -> list[Caution]:
    """Look for groups and series in the residuals, and name the terms to add."""
    search = _Search(fit)
    factors = search.clustering()
    found = [_about_groups(fit, factor) for factor in factors if factor.many]
    found += [_about_series(fit, *each) for each in search.serial(factors)]
    if fit.design.encoder.links_rows:
        return [
            Caution(f"Beyond what the model allows for, {c}", LEFTOVER, c.remedy) for c in found
        ]
    return [prefixed("Dependent rows: ", caution) for caution in found]


def likeliest_groups(fit: Residuals) -> Clue | None:
    """Return the factor that would best explain a variance that is known to be too large."""
    search = _Search(fit)
    others = (clue for clue in search.factors if clue not in search.modelled)
    factors = (clue for clue in others if clue.many and clue.groups.max() < MOST_USED)
    tests = {clue: fit.needs(by_level(clue.groups).toarray()) for clue in factors}
    best = min(tests, key=tests.__getitem__, default=None)
    return best if best and tests[best].log_p < np.log(0.05 / len(tests)) else None


@dataclass(frozen=True, eq=False)
class _Search:
    fit: Residuals

    @cached_property
    def clues(self) -> list[Clue]:
        encoder = self.fit.design.encoder
        read = {name for each in encoder.inputs.values() for name in each.expression.variables}
        others = (name for name in self.fit.columns if name not in encoder.response_variables)
        columns = {name: self.fit.columns[name] for name in others}
        dated = (name for name in self.fit.columns if encoder.schema.kinds.get(name) == "date")
        columns |= {name: from_years(self.fit.columns[name]) for name in dated}
        return [clue for n, values in columns.items() if (clue := clue_in(n, values, n in read))]

    @cached_property
    def response(self) -> Floats:
        y, trials = self.fit.y, self.fit.rows.trials
        return y if trials is None else y / np.maximum(trials, 1)

    @cached_property
    def modelled(self) -> list[Clue]:
        """The factors whose levels have their own intercepts already."""
        parts = self.fit.design.encoder.schema.model.structure.parts
        codes = {placed.term.code for placed in self.fit.placed}
        names = {
            p.name for p in parts if isinstance(p, GroupTerm) and p.code in codes and () in p.terms
        }
        return [clue for clue in self.clues if clue.name in names]

    def allowing(self, *curves: Floats) -> Floats:
        """Return the whitened columns of smooth effects, which are no dependence."""
        found = [self.fit.whitened(np.hstack([self.fit.rows.x[:, :0], *curves]))]
        if self.fit.family:
            # In the wrong family, the mean of a quantile residual changes with the fit.
            found.append(
                self.fit.padded(np.vander(np.round(self.fit.fitted - self.fit.fitted.min(), 9), 3))
            )
        return np.hstack(found)

    @cached_property
    def factors(self) -> list[Clue]:
        """The distinct ways to group the rows. A number in the formula is a measurement."""
        found: dict[bytes, Clue] = {}
        for clue in sorted(self.clues, key=lambda c: (c.in_formula, c.numbers is not None)):
            labels = clue.numbers is None
            if (
                clue.levels <= self.fit.n * (0.8 if labels else 0.5)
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
        least = np.log(CHANCE / max(1, sum(clue.many for clue in self.factors)))
        while len(found) < 3:
            others = (clue for clue in self.factors if clue not in [*found, *self.modelled])
            tested = [(self.grouped(clue, found), clue) for clue in others]
            passed = [(p, c) for (p, ratio), c in tested if p < least and ratio > LEAST_RATIO]
            if not passed:
                break
            found.append(min(passed, key=lambda each: (not each[1].many, each[0]))[1])
        return found

    def grouped(self, clue: Clue, given: list[Clue]) -> Verdict:
        """Test one factor. A smooth effect of a number is an omitted predictor, and no group."""
        curves = self.allowing(clue.curves(min(3, clue.levels // 3) if clue.many else 0))
        blocks = [by_level(each.groups) for each in (clue, *given)]
        try:
            spans = self.fit.span_with(curves, blocks[1:]), self.fit.span_with(curves, blocks)
        except TooWideError:
            return Verdict()
        return between_groups(self.fit.normal, *spans)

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
            return Order(pairs, time, series) if time.whole or time.dated or in_rows else None
        return None

    def orders(self, factors: list[Clue]) -> list[Order]:
        """Return the orders worth testing: of times, of panels, and of the rows."""
        n, found = self.fit.n, list[Order]()
        if self.fit.series is not None:  # a missing factor has distorted ρ, so it comes first
            return [] if factors else _lags(self.fit.series.codes, self.fit.series.times)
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
        if any(order.series in [*factors, *self.modelled] for order in found):
            return [o for o in found if o.series or (o.time and o.time.calendar)]
        keys = [c.numbers for c in self.clues if c.numbers is not None and c not in self.blocks]
        if not any(map(self.in_order, [self.response, *keys])):
            series = next((clue for clue in factors if clue.many and clue in self.blocks), None)
            found.append(Order(np.stack([np.arange(n - 1), np.arange(1, n)]), series=series))
        return found[:_MOST_CANDIDATES]

    def serial(self, factors: list[Clue]) -> list[tuple[Order, bool]]:
        """Return the strongest order within the factors' groups, and whether it is positive."""
        orders, held = self.orders(factors), [by_level(factor.groups) for factor in factors]
        found, least = [], np.log(CHANCE / max(1, len(orders)))

        @cache
        def span_given(*keys: Clue) -> Span:
            curves = [key.curves(int(np.clip(key.levels // 12, 2, 8))) for key in keys]
            return self.fit.span_with(self.allowing(*curves), held)

        # In a table that is sorted by a predictor, its curved effect would pass for a series.
        sorts = [c for c in self.blocks if c.levels > 2 and c.distinct.size and not c.calendar][:3]
        for order in orders:
            span = span_given(*([order.time] if order.time and order.time.in_formula else sorts))
            log_p, correlation = between_neighbours(self.fit.normal, span, order.pairs)
            if log_p < least and abs(correlation) > _LEAST_CORRELATION:
                found, least = [(order, correlation > 0)], log_p
        return found


def _lags(series: Ints, times: Ints) -> list[Order]:
    """Return the pairs of rows that are 1, 2, ... steps apart in a series."""
    places = pd.MultiIndex.from_arrays([series, times])
    found = []
    for lag in range(1, _LONGEST_LAG + 1):
        later = places.get_indexer(pd.MultiIndex.from_arrays([series, times + lag]))
        found.append(Order(np.stack([np.arange(len(later)), later])[:, later >= 0], lag=lag))
    return [order for order in found if order.pairs.shape[1] >= _FEWEST_PAIRS]


def _one_way(steps: Floats) -> bool:
    """Return whether nearly all the steps that move go the same way."""
    return bool(min(np.sum(steps < 0), np.sum(steps > 0)) <= 0.1 * np.count_nonzero(steps))


def _about_groups(fit: Residuals, factor: Clue) -> Caution:
    verb = "still differ" if fit.design.encoder.links_rows else "cluster"
    return Caution(
        f"the residuals {verb} by {factor.name}, so intervals and evidence can be far off. "
        + for_groups(fit.design, factor.name),
        CLUSTERED,
        Remedy((intercepts(factor.name),)),
    )


def _about_series(fit: Residuals, order: Order, positive: bool) -> Caution:
    _, time, series, lag = order
    name = series.name if series else None
    where, term = "from one row to the next", _serial_term(fit, None, name)
    remedy = f"If the rows are in order of time, add {term} to the formula."
    if lag:
        where = f"{counted(lag, 'step')} apart"
        remedy = "Look for a season, a trend or a lag that the formula lacks."
    elif time is not None and time.whole:
        where = f"along {time.name}" + (f" within each {name}" if name else "")
        verb = "Add" if time.calendar else f"If {time.name} is a time, add"
        term = _serial_term(fit, time.code, name)
        remedy = f"{verb} {term} to the formula."
    elif time is not None and time.dated:
        where = f"along {time.name}"
        remedy = f"Sort the rows by {time.name}, and add {term} to the formula."
    how = "correlated" if positive else "negatively correlated"
    effect = "far too confident" if positive else "far off"
    text = f"the residuals are {how} {where}, so intervals and evidence can be {effect}. {remedy}"
    as_they_are = not lag and (time is None or time.whole or not time.dated)  # with no sorting
    return Caution(text, SERIAL, Remedy((term,)) if as_they_are else None)


def _serial_term(fit: Residuals, time: str | None, series: str | None) -> str:
    """Return the term for rows that follow each other, by a time or else by their order."""
    encoder, keys = fit.design.encoder, [time] if time else []
    if series:
        keys.append(quote(series) if time else f"series={quote(series)}")
    if fit.family is None:
        return f"ar1({', '.join(keys)})"
    return f"lag({quote(encoder.response_variables[0])}, 1, {', '.join(keys) or 'series=[]'})"
