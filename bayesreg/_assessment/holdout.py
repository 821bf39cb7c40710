"""Choosing on validation rows, and judging the choice on test rows that took no part in it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._assessment.candidates import Candidates, Lineup, gather
from bayesreg._assessment.criteria import HEADS
from bayesreg._assessment.losses import LOSSES, Pointwise
from bayesreg._assessment.narrative import of_warnings, quoted, with_error
from bayesreg._assessment.resampling import ON_ROWS, ErrorTable, HeldOut, cross_validate
from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Ints, as_floats
from bayesreg._core.errors import BayesregError, within_memory
from bayesreg._core.facade import Facade
from bayesreg._core.options import SEED
from bayesreg._data.readers.source import Data
from bayesreg._display.cautions import Caution, coded
from bayesreg._display.records import plain, records
from bayesreg._display.results import Result
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import counted
from bayesreg._fitting.folds import Folding, Folds, shuffling_order
from bayesreg._fitting.observations import held_out, one_row_each
from bayesreg._fitting.predictor import Predictor
from bayesreg.priors import Prior

PARTS = ("train", "validation", "test")
_IN_TIME = "The parts follow time: the earliest rows train, and the latest test."


@within_memory
def holdout(
    candidates: Candidates,
    data: Data | None = None,
    *,
    prior: Prior | str | None = None,
    shares: Sequence[float] = (0.5, 0.25, 0.25),
    shuffle: bool | None = None,
    groups: Any = None,
    loss: str | None = None,
    seed: int = SEED,
) -> "Holdout":
    """Split the rows three ways: fit on one part, choose on the next, and test on the last.

    Every candidate is refitted, with its transforms and tuning, to the training rows alone. Only
    the chosen one meets the test rows.

    Parameters
    ----------
    candidates, data, prior
        As in `compare`. For weights or an offset, pass fitted results.
    shares : three floats
        The shares of the observations, or of the groups, for training, validation and testing.
    shuffle : bool, optional
        If false the parts follow time: that of ``groups``, or else of ``ar1`` or a lag, or else
        the order of the rows. By default they do so for ``ar1`` or a lag, unless there are groups.
    groups, loss, seed
        As in `assess`.

    Returns
    -------
    Holdout
    """
    edges, folds = _edges(shares), "auto" if shuffle is None or shuffle else "time"
    folding = Folding(folds, groups, seed).reading(data)
    given = gather(candidates, data, prior, groups)
    lineup = Lineup.of(given, loss)
    results = lineup.by_name
    in_time = not shuffle and folding.following(lineup.designs).in_time
    units = folding.times(lineup.designs) if in_time else folding.group_numbers(lineup.design)
    designs = {name: one_row_each(result.design) for name, result in results.items()}
    part = _assign(lineup.design.summary.n, units, edges, None if in_time else seed)
    if units is None and not in_time:
        part[shuffling_order(lineup.designs)] = part.copy()
    pair = np.flatnonzero(part == 0), np.flatnonzero(part > 0)
    split = lineup.predictable(
        Folds(next(iter(designs.values())), [pair], units, "", in_time=in_time)
    )
    ((train, held),) = split.pairs
    part[train] = 0
    validation, test = held[part[held] == 1], held[part[held] == 2]
    if not (len(validation) and len(test)):
        raise BayesregError(f"A part has no row left to score. {split.cautions[0]}")

    def score(name: str, positions: Ints) -> Pointwise:
        folds = lineup.levelled(replace(split, pairs=[(train, positions)]), seed)
        if len(folds.pairs[-1][0]) > len(train):  # the forecasts advance step by step
            return cross_validate(results[name], folds, [lineup.loss])[0][0].losses
        scored = HeldOut(folds, lineup.loss)
        rows = held_out(designs[name], fitted[name].design, folds.pairs[0][1])
        scored.add(fitted[name].forecast(rows), rows)
        return scored.losses

    fitted: dict[str, Predictor] = {}
    for name, result in results.items():
        try:
            fitted[name] = result.refit(designs[name].rebuilt(train))
        except BayesregError as error:
            raise BayesregError(
                f"Cannot fit {name!r} to the {counted(len(train), 'training observation')}. {error}"
            ) from error
    losses = {name: score(name, validation) for name in results}
    best = min(losses, key=lambda name: np.nan_to_num(losses[name].mean, nan=np.inf))
    rows = [
        [lineup.train_error(fitted[name]), each.mean, each.se, gap.mean, gap.se]
        for name, each in losses.items()
        for gap in [each.minus(losses[best])]
    ]
    columns = ["train_error", "validation_error", "se", "difference", "difference_se"]
    table = pd.DataFrame(rows, pd.Index(list(results), name="candidate"), columns)
    parts = pd.Series(pd.Categorical.from_codes(part, PARTS), designs[best].rows.index, name="part")
    final, model = score(best, test), type(given[best])(fitted[best])
    notes = [_IN_TIME, *lineup.notes] if in_time else lineup.notes
    cautions = [*lineup.cautions, *split.cautions, *of_warnings(lineup.warnings)]
    errors = ErrorTable(lineup.design, table, "one split", notes, cautions)
    return Holdout(errors, best, model, final.mean, final.se, lineup.loss.name, parts)


def _edges(shares: Sequence[float]) -> np.ndarray:
    values = as_floats(shares)
    if values.shape != (3,) or not np.all(values > 0) or not abs(values.sum() - 1) < 1e-9:
        raise BayesregError(
            "shares must be three positive numbers that sum to 1, such as (0.5, 0.25, 0.25)."
        )
    return np.cumsum(values)[:2]


def _assign(n: int, groups: Ints | None, edges: np.ndarray, seed: int | None) -> Ints:
    """Return each observation's part: 0, 1 or 2."""
    count = n if groups is None else int(groups.max()) + 1
    part = np.searchsorted(np.round(edges * count), np.arange(count), side="right")
    if len(np.unique(part)) < 3:
        have = counted(count, "observation" if groups is None else "group")
        raise BayesregError(f"With {have}, these shares leave a part empty.")
    if seed is not None:
        part = np.random.default_rng(seed).permutation(part)
    return part if groups is None else part[groups]


def part_sizes(result: "Holdout") -> dict[str, int]:
    """Return the number of observations in each part."""
    return result.parts.value_counts(sort=False).to_dict()


@dataclass(frozen=True, eq=False, repr=False)
class Holdout(Result, Facade[ErrorTable]):
    """The outcome of a three-way split, as `holdout` returns it.

    Attributes
    ----------
    best : str
        The candidate with the least validation error.
    model : Result
        That candidate, fitted to the training rows.
    test_error, test_error_se : float
        Its mean loss on the test rows, and the standard error.
    loss : str
    """

    best: str
    model: Result
    test_error: float
    test_error_se: float
    loss: str
    _parts: pd.Series

    @property
    def table(self) -> pd.DataFrame:
        """The errors by candidate.

        The columns are ``train_error``, ``validation_error`` and its ``se``, and the
        ``difference`` from the best with its paired ``difference_se``.
        """
        return self._inner.table.copy()

    @property
    def parts(self) -> pd.Series:
        """Each observation's part: "train", "validation" or "test"."""
        return self._parts.copy()

    @property
    def title(self) -> str:
        """One line that says what this is."""
        return f"Training, validation and test for {self._inner.design.encoder.response}"

    def findings(self) -> list[str]:
        """Return the main conclusions in plain sentences, the most important first."""
        train, validation, test = part_sizes(self).values()
        return [
            f"Fitted to {counted(train, 'observation')}, {quoted(self.best)} does best on the "
            f"{validation:,} kept for validation.",
            f"On the {test:,} kept for testing, which took no part in the choice, its "
            f"{LOSSES[self.loss]} is {with_error(self.test_error, self.test_error_se)}.",
            *self._inner.notes,
        ]

    def cautions(self) -> list[Caution]:
        """Return the reasons for care with this result, each with what to do about it."""
        if min(part_sizes(self).values()) >= 30:
            return list(self._inner.cautions)
        return list(self._inner.cautions) + coded(
            few_rows="With so few rows in a part, another split could give another answer. "
            "Cross-validation, as in compare, uses the rows better."
        )

    def tables(self) -> dict[str, Table]:
        """Return the table ``validation``."""
        accuracy = dict.fromkeys(self._inner.table, Accuracy("sampled", "one split of the rows"))
        caption = (
            f"Each error is the {LOSSES[self.loss]}. The least validation error is optimistic, "
            "because it was chosen for being the least."
        )
        accuracy["train_error"] = ON_ROWS
        heads = HEADS | {
            "validation_error": "Validation error",
            "difference": "Difference from the best",
            "difference_se": "Standard error of the difference",
        }
        table = Table("Validation errors", self.table, accuracy, caption)
        return {"validation": formatted(table, heads=heads, stub=["Candidate"])}

    def to_dict(self) -> dict[str, Any]:
        """Return plain values, with None for one that does not exist."""
        record = {k: getattr(self, k) for k in ("best", "test_error", "test_error_se", "loss")}
        record |= {"sizes": part_sizes(self), "candidates": records(self.table)}
        return plain(record | {"cautions": self.cautions()})
