"""The class that a rule chooses for each row, and what that costs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesreg._classification.rule import Rule
from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._data.formula.contrasts import Level
from bayesreg._display.formats import probabilities
from bayesreg._display.tables import Table, formatted


@dataclass(frozen=True, eq=False)
class Decided:
    """The workings of `Decisions`. ``p`` has a row of probabilities for each of ``index``."""

    classes: tuple[Level, ...]
    p: Floats
    index: pd.Index
    rule: Rule
    truth: Ints | None  # -1 where it is missing
    counts: Floats
    accuracy: Accuracy
    inputs: tuple[object, ...] = ()  # any files that the rows and the classifier came from

    @cached_property
    def complete(self) -> Bools:
        """Which rows have probabilities."""
        return ~np.isnan(self.p[:, 0])

    @cached_property
    def best(self) -> Ints:
        """Each row's class of least expected loss."""
        # Rounding must not break a tie, so near-equal losses go to the first of them.
        slack = 1e-15 * np.abs(self.rule.loss).max()
        return np.argmax(self.p @ self.rule.loss <= self.risk[:, None] + slack, axis=1)

    @cached_property
    def risk(self) -> Floats:
        """That expected loss."""
        return np.min(self.p @ self.rule.loss, axis=1)

    @cached_property
    def rejected(self) -> Bools:
        """Where the rule abstains."""
        if self.rule.cost is not None:
            return self.risk > self.rule.cost
        return self.p.max(axis=1) < (self.rule.below or 0.0)

    @cached_property
    def actions(self) -> Ints:
        """Each row's class, or the number of classes if it is rejected."""
        return np.where(self.rejected, len(self.classes), self.best)

    @property
    def has_truth(self) -> bool:
        """Whether any decision can be scored."""
        known = False if self.truth is None else self.truth >= 0
        return bool(np.any(known & self.complete & (self.counts > 0)))

    @cached_property
    def codes(self) -> Ints:
        """Each row's true class, or -1."""
        if self.truth is None or not self.has_truth:
            raise BayesregError(
                "This needs the true classes. Give truth= to decide, or give a classifier's "
                "decide rows that have the response."
            )
        return self.truth

    @cached_property
    def scored(self) -> Bools:
        """Which rows have a decision and a true class."""
        return self.complete & (self.codes >= 0) & (self.counts > 0)

    @property
    def charged(self) -> Bools:
        """Which rows count towards the mean loss."""
        return self.scored & (~self.rejected | (self.rule.cost is not None))

    @property
    def losses(self) -> Floats:
        """Each row's loss."""
        incurred = self.rule.loss[self.codes, self.best]
        return np.where(self.rejected, self.rule.cost or 0.0, incurred)

    def total(self, where: Bools) -> int:
        """Count the cases in some rows."""
        return int(self.counts[where].sum())

    def mean(self, values: Floats | Bools, where: Bools) -> float:
        """Average over the cases in some rows."""
        total = self.total(where)
        return float(self.counts[where] @ values[where] / total) if total else np.nan

    @cached_property
    def scores(self) -> dict[str, float]:
        """The measures that `Decisions` describes."""
        with np.errstate(divide="ignore"):
            deviances = -2 * np.log(self.p[np.arange(len(self.p)), self.codes])
        return {
            "error_rate": self.mean(self.best != self.codes, self.scored & ~self.rejected),
            "mean_loss": self.mean(self.losses, self.charged),
            "rejection_rate": self.mean(self.rejected, self.complete),
            "deviance": self.mean(deviances, self.scored),
        }

    def tally(self) -> Floats:
        """Count the cases by true class and decision."""
        size, scored = len(self.classes), self.scored
        counts = np.zeros((size, size + self.rule.rejects))
        np.add.at(counts, (self.codes[scored], self.actions[scored]), self.counts[scored])
        return counts

    def table(self, most: int | None = None) -> Table:
        """Return the probabilities and decision of every row, or of the first few."""
        part = slice(most)
        names = [f"p({label})" for label in self.classes]
        frame = pd.DataFrame(self.p[part], self.index[part], names)
        words = np.array([*map(str, self.classes), "(rejected)", None], dtype=object)
        frame["decision"] = words[np.where(self.complete, self.actions, -1)[part]]
        if not self.rule.counts_errors:
            frame["expected_loss"] = self.risk[part]
        caption = self.rule.describe(self.classes)
        if len(frame) < len(self.p):
            caption += f" These are the first {len(frame)} of {len(self.p):,} rows."
        frame = frame.rename_axis("row")
        heads = {f"p({label})": f"Probability of {label}" for label in self.classes}
        heads |= {"decision": "Decision", "expected_loss": "Expected loss"}
        table = Table("Decisions", frame, self.accuracy, caption)
        return formatted(table, probabilities(*names), heads, ["Row"])
