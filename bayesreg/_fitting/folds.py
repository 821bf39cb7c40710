"""Dividing observations into folds, through scikit-learn's splitters."""

import contextlib
import itertools
import math
import numbers
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Bools, Ints
from bayesreg._core.errors import BayesregError, suggestion
from bayesreg._core.options import SEED, check_choice, check_count, check_seed
from bayesreg._data import limits
from bayesreg._data.design.dependence import is_control
from bayesreg._data.design.design import Design
from bayesreg._data.design.rows import Rows
from bayesreg._data.readers.source import Data
from bayesreg._data.readers.table import RawTable
from bayesreg._data.tables.dates import dates_of
from bayesreg._data.tables.loading import read_groups
from bayesreg._display.cautions import Caution
from bayesreg._display.wording import counted, listing
from bayesreg._fitting.estimable import undetermined, unpredictable
from bayesreg._fitting.observations import (
    held_out,
    named_rows,
    observed_rows,
    one_row_each,
)
from bayesreg._fitting.series import clocks_of, in_order_of_time, is_one_time, times_of

MAX_FOLDS = 5_000
MOST_UNSCORED = 0.5  # the share of rows that a held-out error may leave out
_IGNORED = "The groups parameter is ignored"  # scikit-learn only warns, and divides the groups
_FEWEST_STRETCHES = 5  # as many as the default folds in time give
_DEFAULT = {"shuffled": 10, "grouped": 10, "time": 5, "loo": None}


@dataclass(frozen=True, eq=False)
class Folds:
    """Training and held-out positions in a design that has one row for each observation.

    Attributes
    ----------
    design : Design
    pairs : list of (train, test)
    groups : int array or None
        Each observation's group or time, numbered in sorted order.
    description : str
    cautions : tuple of Caution
    in_time : bool
        Whether each fold is predicted from earlier rows alone.
    clusters : int array or None
        Marks the observations whose errors go together, if the groups do not.
    """

    design: Design
    pairs: list[tuple[Ints, Ints]]
    groups: Ints | None
    description: str
    cautions: tuple[Caution, ...] = ()
    in_time: bool = False
    clusters: Ints | None = None

    def __iter__(self) -> Iterator[tuple[Design, Rows]]:
        """Yield each training design, and the held-out rows as that design encodes them."""
        for train, test in self.pairs:
            trained = self.design.rebuilt(train)
            yield trained, held_out(self.design, trained, test)

    def starting_when(self, fit: Callable[[Ints], object]) -> Self:
        """Drop the first folds in time, while they have too little history for ``fit``.

        If every fold has too little, nothing changes, and refitting will say what is wrong.
        """
        for start, (train, _) in enumerate(self.pairs if self.in_time else ()):
            try:
                with warnings.catch_warnings(action="ignore"):  # the refit raises them again
                    fit(train)
            except BayesregError:
                continue
            if not start:
                break
            caution = Caution(
                f"Of {len(self.pairs):,} time-ordered folds, the first {start:,} had too little "
                f"history to fit, so the first {counted(len(train), 'observation')} are only "
                "trained on.",
                "short-history",
            )
            pairs = self.pairs[start:]
            description = counted(len(pairs), "time-ordered fold")
            return replace(self, pairs=pairs, description=description, cautions=(caution,))
        return self

    def with_history(self, least: int) -> Self:
        """Keep the folds in time that train on so many observations, or else the last one."""
        pairs = [pair for pair in self.pairs if len(pair[0]) >= least] or self.pairs[-1:]
        if len(pairs) == len(self.pairs):
            return self
        return replace(self, pairs=pairs, description=counted(len(pairs), "time-ordered fold"))

    def step_by_step(self, scored: Bools, most: int, seed: int) -> Self:
        """Hold out one time after another, each to be predicted from all the rows before it.

        Only the ``scored`` rows are held out, and of more than ``most`` times a random sample.
        """
        times = self.groups
        assert times is not None
        steps = [
            (train, test[scored[test]], time)
            for train, test in self.pairs
            for time in np.unique(times[test[scored[test]]])
        ]
        if not steps:
            raise BayesregError("No held-out row has an earlier one to be predicted from.")
        # Evenly spaced times could all fall in one season.
        chosen = np.sort(np.random.default_rng(seed).permutation(len(steps))[:most])
        pairs = []
        for train, test, time in (steps[step] for step in chosen):
            earlier = np.flatnonzero((times >= times[train].min()) & (times < time))
            pairs.append((np.union1d(train, earlier), test[times[test] == time]))
        description = f"{counted(len(pairs), 'time-ordered fold')} of one step each"
        return replace(self, pairs=pairs, description=description)

    def in_stretches(self) -> Self:
        """Let standard errors allow for forecasts that start together, and so err together.

        The held-out times are clustered by fold or, if the folds are few, by parts of one.
        """
        times, clusters = self.groups, np.zeros(self.design.summary.n, np.intp)
        assert times is not None
        parts = math.ceil(_FEWEST_STRETCHES / len(self.pairs))
        for number, (_, test) in enumerate(self.pairs):
            rank = np.unique(times[test], return_inverse=True)[1]
            clusters[test] = number * parts + rank * parts // (rank.max() + 1)
        return replace(self, clusters=clusters)

    def predictable(self, designs: Iterable[Design]) -> Self:
        """Stop holding out the rows that one of these designs could not predict from the rest.

        If those are most of the rows, nothing changes, and refitting will say what is wrong.
        """
        pairs, lost = list(self.pairs), np.empty(0, np.intp)
        held = len(np.unique(np.concatenate([test for _, test in pairs])))
        for design in map(one_row_each, designs):
            for number, (train, test) in enumerate(pairs):
                beyond, needed = _unpredictable(design, train, test)
                pairs[number] = np.sort(np.r_[train, test[needed]]), np.delete(test, beyond)
                lost = np.union1d(lost, test[beyond])
                if len(lost) > MOST_UNSCORED * held:
                    return self
        if not len(lost):
            return self
        caution = Caution(
            f"Held-out errors leave out {named_rows(self.design, lost)}, which the training rows "
            "cannot predict, as when no other row has the same level. Such a row is trained on "
            "where a coefficient needs it, and the others are scored. Merge rare levels to score "
            "every row.",
            "unscored-rows",
        )
        pairs = [pair for pair in pairs if len(pair[1])]
        return replace(self, pairs=pairs, cautions=(*self.cautions, caution))


def _unpredictable(design: Design, train: Ints, test: Ints) -> tuple[Ints, Ints]:
    x, intercept = design.rows.x, design.encoder.has_intercept
    if (dependence := design.encoder.dependence) is not None:
        controls = (c for term, c, _ in dependence.split(design.rows.places) if is_control(term))
        unseen = np.any([test < 0, *(~np.isin(c[test], c[train]) for c in controls)], axis=0)
        if unseen.any():
            return np.flatnonzero(unseen), test[:0]
    # A few rows usually determine every coefficient, which saves factorising them all.
    few = train[:: max(1, len(train) // (10 * x.shape[1] + 100))]
    if len(test) and undetermined(x[few], intercept)[2].size:
        with contextlib.suppress(BayesregError):  # refitting reports it
            trained = design.rebuilt(train)
            return unpredictable(trained.rows.x, held_out(design, trained, test).x, intercept)
    return test[:0], test[:0]


@dataclass(frozen=True, eq=False)
class Folding:
    """How to make folds. See `assess` for the fields."""

    folds: Any = "auto"
    groups: Any = None
    seed: int = SEED

    def __post_init__(self) -> None:
        check_seed(self.seed)
        if self.kind == "shuffled" and self.groups is not None:
            raise BayesregError("Shuffled folds would ignore the groups. Use folds='grouped'.")

    def _parsed(self) -> tuple[str, int | None]:
        usual = "shuffled" if self.groups is None else "grouped"
        folds = self.folds
        if isinstance(folds, numbers.Number):
            return usual, check_count("folds", folds, 2, MAX_FOLDS)
        if not isinstance(folds, str):
            if not hasattr(folds, "split") or isinstance(folds, type | bytes):
                raise BayesregError(
                    "folds must be a number, a name such as 'time', or a scikit-learn splitter "
                    f"such as KFold(5); got {type(folds).__name__}."
                )
            return "splitter", None
        if folds == "auto":
            return usual, None
        if re.fullmatch(r"\d{1,9}", folds, re.ASCII):
            return usual, check_count("folds", int(folds), 2, MAX_FOLDS)
        counts = re.fullmatch(r"(shuffled|grouped|time)\((\d{1,9})\)", folds.replace(" ", ""))
        if counts:
            return counts[1], check_count("folds", int(counts[2]), 2, MAX_FOLDS)
        return check_choice("folds", folds, _DEFAULT), None

    @property
    def kind(self) -> str:
        """One of "shuffled", "grouped", "time", "loo" and "splitter"."""
        return self._parsed()[0]

    @property
    def in_time(self) -> bool:
        """Whether each fold is predicted from earlier rows alone."""
        return self.kind == "time" or type(self.folds).__name__ == "TimeSeriesSplit"

    def reading(self, data: Data | None) -> Self:
        """Return the same folding, with a column's name replaced by its values in ``data``."""
        if not isinstance(self.groups, str) or data is None:
            return self
        table = read_groups(data, self.groups)
        if self.groups not in table.frame:
            hint = suggestion(self.groups, table.frame.columns)
            raise BayesregError(f"The data has no column {self.groups!r} for the groups. {hint}")
        groups = _times(table, self.groups) if self.kind == "time" else table.frame[self.groups]
        return replace(self, groups=groups)

    def following(self, designs: Sequence[Design]) -> Self:
        """Return the folding for some models: in time for a series, or with their own groups."""
        kind, count = self._parsed()
        if self.groups is not None:
            return self
        left_to_us = kind == "shuffled" and "shuffled" not in str(self.folds).lower()
        if left_to_us and any(map(clocks_of, designs)) and not any(map(is_one_time, designs)):
            return replace(self, folds=f"time({count})" if count else "time")
        if kind != "grouped":
            return self
        found: dict[str, pd.Series] = {}
        for design in designs:
            dependence = design.encoder.dependence
            for term, codes, _ in dependence.split(design.rows.places) if dependence else ():
                if term.grouping.factors and not is_control(term):
                    found[term.grouping.name] = pd.Series(codes, design.rows.index)
        if len(found) > 1:
            raise BayesregError(f"The folds could follow {listing(found)}. Choose with groups.")
        return replace(self, groups=next(iter(found.values()))) if found else self

    def group_numbers(self, design: Design, *, as_times: bool = False) -> Ints | None:
        """Return the group of each observation, numbered in sorted order."""
        if self.groups is None:
            return None
        groups = _aligned(self.groups, design)
        if as_times:
            groups = _times(RawTable(groups.to_frame("groups")), "groups")
        try:
            codes, _ = pd.factorize(groups, sort=True)
        except TypeError as error:
            raise BayesregError(f"Each group must be a number, text or a date: {error}.") from error
        if (codes < 0).any():
            raise BayesregError(
                f"The group is missing for {counted(int(np.sum(codes < 0)), 'row')} that the model "
                "uses. Fill it in, or drop those rows before fitting."
            )
        return codes[observed_rows(design)]

    def times(self, designs: Sequence[Design]) -> Ints | None:
        """Return the rank of each observation's time: from the groups, or else the models' own."""
        if self.groups is not None:
            return self.group_numbers(designs[0], as_times=True)
        times = times_of(designs)
        return None if times is None else times[observed_rows(designs[0])]

    def split(self, *designs: Design) -> Folds:
        """Divide the observations that some models share."""
        if (suited := self.following(designs)) is not self:
            return suited.split(*designs)
        kind, count = self._parsed()
        if kind == "grouped" and self.groups is None:
            raise BayesregError(
                "Grouped folds need groups, the column that names each row's group."
            )
        timed = kind == "time" or (self.in_time and self.groups is None)
        groups = self.times(designs) if timed else self.group_numbers(designs[0])
        design = one_row_each(designs[0])
        n = design.summary.n
        # Times and single omissions are split as units, so that tied rows stay together.
        by_unit = groups is not None and (timed or kind == "loo")
        units = n if groups is None else int(groups.max()) + 1
        if kind == "time" and groups is not None and units == 2 and not count:
            pair = np.flatnonzero(groups == 0), np.flatnonzero(groups == 1)
            return Folds(design, [pair], groups, "1 time-ordered fold", in_time=True)
        if kind != "splitter":
            most = units - (kind == "time")
            count = count or min(_DEFAULT[kind] or units, most)
            if not 2 <= count <= most:
                unit = "time" if timed else "group"
                have = counted(units, "observation" if groups is None else unit)
                raise BayesregError(f"Cannot make {max(count, 2):,} folds from {have}.")
        splitter, description = self._splitter(kind, count or 0, design)
        try:
            if by_unit:
                found = (
                    [np.flatnonzero(np.isin(groups, part)) for part in pair]  # type: ignore[arg-type]
                    for pair in splitter.split(np.arange(units))
                )
            elif kind == "shuffled":
                order = shuffling_order(designs)
                found = (
                    [np.sort(order[part]) for part in pair]
                    for pair in splitter.split(order, design.rows.target[order])
                )
            else:
                with warnings.catch_warnings():
                    warnings.filterwarnings("error", _IGNORED)
                    found = splitter.split(design.rows.x, design.rows.y, groups)
            most = min(MAX_FOLDS, limits.REPEATED_CELLS // n + 10)
            pairs = [(np.asarray(a), np.asarray(b)) for a, b in itertools.islice(found, most + 1)]
        except (ValueError, TypeError, UserWarning) as error:
            ignored = isinstance(error, UserWarning)
            remedy = ". Use GroupKFold, folds='grouped' or folds='time'." if ignored else ""
            raise BayesregError(f"The folds could not be made: {error}{remedy}") from error
        if len(pairs) > most:
            raise BayesregError(
                f"Each fold is refitted, and with {counted(n, 'observation')} the limit is "
                f"{most:,} folds. Use fewer; a regression's leave-one-out error needs none."
            )
        _check_pairs(pairs, n)
        return Folds(design, pairs, groups, f"{len(pairs):,} {description}", in_time=self.in_time)

    def _splitter(self, kind: str, count: int, design: Design) -> tuple[Any, str]:
        from sklearn import model_selection

        shuffled = {"shuffle": True, "random_state": self.seed}
        if kind == "splitter":
            return self.folds, f"folds from {type(self.folds).__name__}"
        if kind == "time":
            return model_selection.TimeSeriesSplit(count), "time-ordered folds"
        if kind == "loo":
            unit = "observation" if self.groups is None else "group"
            return model_selection.LeaveOneOut(), f"folds of one {unit} each"
        if kind == "grouped":
            return model_selection.GroupKFold(count, **shuffled), "grouped folds"
        labelled = design.encoder.classes is not None
        if labelled and np.unique(design.rows.target, return_counts=True)[1].min() >= count:
            return model_selection.StratifiedKFold(count, **shuffled), "stratified, shuffled folds"
        return model_selection.KFold(count, **shuffled), "shuffled folds"


def shuffling_order(designs: Sequence[Design]) -> Ints:
    """Return the observations in an order that, if the models have times, is not the table's."""
    design = one_row_each(designs[0])
    with contextlib.suppress(BayesregError):  # shuffling does not need the times
        if (times := Folding().times(designs)) is not None:
            return in_order_of_time(design, times)
    return np.arange(design.summary.n)


def _aligned(groups: Any, design: Design) -> pd.Series:
    """Return the groups of the rows that a design uses."""
    index = design.rows.index
    if isinstance(groups, str):
        frame = design.frame
        if groups not in frame:
            raise BayesregError(
                f"The result kept only the columns of its formula, and {groups!r} is not among "
                f"them. Pass the data too, or the column itself: groups=data[{groups!r}]."
            )
        return frame[groups]
    if isinstance(groups, pd.Series):
        if groups.index.equals(index):
            return groups
        if not groups.index.is_unique:
            raise BayesregError(
                "The groups cannot be matched to the rows, because row labels repeat. "
                "Call reset_index(drop=True) on the data before fitting."
            )
        return groups.reindex(index)
    if np.asarray(groups, dtype=object).ndim != 1 or len(groups) != len(index):
        raise BayesregError(
            "groups must be a column's name, a Series labelled like the data, or one value for "
            f"each of the {counted(len(index), 'row')} used."
        )
    return pd.Series(groups)


def _times(table: RawTable, name: str) -> pd.Series:
    """Return values that sort in the order of time, which text such as 01/31/2020 does not."""
    column = table.frame[name]
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
        return column
    if (dates := dates_of(table, name)) is not None:
        return dates
    times = pd.to_numeric(column.astype(object), errors="coerce")
    for value in column[times.isna() & column.notna()]:
        raise BayesregError(f"Cannot put the time {value!r} in order. Give numbers or dates.")
    return times


def _check_pairs(pairs: list[tuple[Ints, Ints]], n: int) -> None:
    if not pairs:
        raise BayesregError("The splitter gave no folds.")
    for train, test in pairs:
        for part in train, test:
            if part.dtype.kind not in "iu" or not len(part) or part.min() < 0 or part.max() >= n:
                raise BayesregError(
                    f"Each side of a fold must hold some positions from 0 to {n - 1:,}."
                )
        if np.isin(test, train).any():
            raise BayesregError("The splitter holds out rows that it also trains on.")
