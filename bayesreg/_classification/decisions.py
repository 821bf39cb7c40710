"""From class probabilities to decisions, and how those turned out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from bayesreg._classification.given_probabilities import (
    read_frequencies,
    read_probabilities,
    read_truth,
)
from bayesreg._classification.labels import Loss, positions_of
from bayesreg._classification.rule import Rule
from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._core.options import LEVEL, check_count, check_level
from bayesreg._data.contrasts import Level
from bayesreg._display.formats import probabilities
from bayesreg._display.records import plain
from bayesreg._display.results import Result
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import counted, listing, percent

COUNTED = Accuracy("exact", "counted on these rows")
AS_GIVEN = Accuracy("exact", "computed from the probabilities given")
_SHOWN = 20


def decide(
    probabilities: pd.DataFrame | ArrayLike,
    *,
    classes: Sequence[Any] | None = None,
    truth: ArrayLike | None = None,
    loss: Loss | None = None,
    reject_below: float | None = None,
    reject_cost: float | None = None,
    frequencies: ArrayLike | None = None,
) -> "Decisions":
    """Choose for each row the class of least expected loss, or abstain.

    Parameters
    ----------
    probabilities : DataFrame or array_like
        A row for each case and a column for each class, from any source. With two classes, one
        column will do: the probability of the second.
    classes : list, optional
        The labels of an array's columns, such as a scikit-learn model's ``classes_``.
    truth : array_like, optional
        The true classes, in the same order, to score the decisions against.
    loss : dict, DataFrame or path, optional
        ``{true class: {decision: loss}}``, or a table with a row for each true class and a column
        for each decision. A right decision costs 0 unless given. By default every error costs 1.
    reject_below : float, optional
        Abstain where the largest probability is below this.
    reject_cost : float, optional
        The loss of abstaining. Abstain where every class has a greater expected loss.
    frequencies : array_like, optional
        How many cases each row stands for.

    Returns
    -------
    Decisions
    """
    frame, labels = read_probabilities(probabilities, classes)
    rule = Rule.read(labels, loss, reject_below, reject_cost)
    codes = None if truth is None else read_truth(truth, frame.index, labels)
    counts = read_frequencies(frequencies, frame.index)
    return Decisions(labels, frame.to_numpy(), frame.index, rule, codes, counts, AS_GIVEN)


def _confusion_frame(counts: Floats, classes: Sequence[Level]) -> pd.DataFrame:
    """Return counts by true class and decision. A column past the classes counts rejections."""
    columns = [*classes, "(rejected)"][: counts.shape[1]]
    return pd.DataFrame(counts.astype(np.int64), pd.Index(classes, name="truth"), columns)


def confusion_table(counts: Floats, classes: Sequence[Level], title: str) -> Table:
    """Return the counts with the classes as text, which a table shows as it is."""
    frame = _confusion_frame(counts, [str(label) for label in classes])
    return Table(title, frame, COUNTED, "Rows are true classes, and columns are decisions.")


@dataclass(frozen=True, eq=False, repr=False)
class Decisions(Result):
    """A decision for each row, as `decide` returns them, scored if the truth is known.

    A tie goes to the first class. A row without probabilities has no decision and is not scored.

    Attributes
    ----------
    classes : tuple
    """

    classes: tuple[Level, ...]
    _p: Floats
    _index: pd.Index
    _rule: Rule
    _truth: Ints | None  # -1 where it is missing
    _counts: Floats
    _accuracy: Accuracy

    @property
    def probabilities(self) -> pd.DataFrame:
        """A column of probabilities for each class."""
        return pd.DataFrame(self._p, self._index, list(self.classes), copy=True)

    @property
    def decision(self) -> pd.Series:
        """The class chosen for each row; None where it was rejected or has no probabilities."""
        labels = np.array([*self.classes, None], dtype=object)
        codes = np.where(self._complete, self._actions, len(self.classes))
        return pd.Series(labels[codes], self._index, dtype=object, name="decision")

    @property
    def rejected(self) -> pd.Series:
        """Whether the rule abstains on each row."""
        return pd.Series(self._rejected, self._index, name="rejected", copy=True)

    @property
    def expected_loss(self) -> pd.Series:
        """The expected loss of each row's best class, whether or not the row was rejected."""
        return pd.Series(self._risk, self._index, name="expected_loss", copy=True)

    @property
    def rejection_rate(self) -> float:
        """The share of the cases that were rejected."""
        return self._mean(self._rejected, self._complete)

    @property
    def error_rate(self) -> float:
        """The share of wrong decisions among the cases that were not rejected."""
        return self._mean(self._best != self._codes, self._scored & ~self._rejected)

    @property
    def mean_loss(self) -> float:
        """The loss for each case. A rejected case costs ``reject_cost``, or else is left out."""
        return self._mean(self._losses, self._charged)

    @property
    def deviance(self) -> float:
        """The mean of −2 log p(true class), which scores the probabilities themselves."""
        with np.errstate(divide="ignore"):
            each = -2 * np.log(self._p[np.arange(len(self._p)), self._codes])
        return self._mean(each, self._scored)

    @property
    def confusion(self) -> pd.DataFrame:
        """Counts with a row for each true class and a column for each decision."""
        return _confusion_frame(self._tally(), self.classes)

    def rejection_curve(self) -> pd.DataFrame:
        """Return the outcome of every reject threshold, from rejecting nothing upwards.

        Returns
        -------
        DataFrame
            The threshold, ``rejection_rate``, and the ``error_rate`` and ``mean_loss`` of the cases
            kept. The threshold is ``reject_below`` if that was given or every error costs 1, and
            otherwise ``reject_cost``.
        """
        rule, scored = self._rule, self._scored
        by_cost = rule.cost is not None or (rule.below is None and not rule.counts_errors)
        doubt = self._risk if by_cost else -self._p.max(axis=1)
        levels, group = np.unique(doubt[scored], return_inverse=True)
        kept, errors, losses = (
            np.cumsum(np.bincount(group, (self._counts * values)[scored]))
            for values in (1.0, self._best != self._codes, rule.loss[self._codes, self._best])
        )
        curve = {
            "reject_cost" if by_cost else "reject_below": levels if by_cost else -levels,
            "rejection_rate": 1 - kept / kept[-1],
            "error_rate": errors / kept,
            "mean_loss": losses / kept,
        }
        return pd.DataFrame(curve).iloc[::-1].reset_index(drop=True)

    def calibration(self, of: Any = None, *, bins: int = 8, level: float = LEVEL) -> pd.DataFrame:
        """Return how often a class occurred, in groups of cases with similar probabilities of it.

        Parameters
        ----------
        of : class label, optional
            By default the last class.
        bins : int
            The number of groups, which are of about equal size.
        level : float
            The confidence of Clopper and Pearson's interval for each observed share.

        Returns
        -------
        DataFrame
            ``n``, the mean ``predicted`` probability, the ``observed`` share, ``lower``, ``upper``.
        """
        bins, tail = check_count("bins", bins, 1, 1000), (1 - check_level(level)) / 2
        j = len(self.classes) - 1 if of is None else positions_of([of], self.classes, "of")[0]
        p, counts = self._p[self._scored, j], self._counts[self._scored]
        edges = np.quantile(p, np.arange(1, bins) / bins, weights=counts, method="inverted_cdf")
        _, group = np.unique(np.searchsorted(edges, p), return_inverse=True)
        n, total, hits = (
            np.bincount(group, counts * values) for values in (1, p, self._codes[self._scored] == j)
        )
        return pd.DataFrame(
            {
                "n": n.astype(np.int64),
                "predicted": total / n,
                "observed": hits / n,
                "lower": np.where(hits > 0, betaincinv(hits, n - hits + 1, tail), 0.0),
                "upper": np.where(hits < n, betaincinv(hits + 1, n - hits, 1 - tail), 1.0),
            }
        )

    @cached_property
    def _complete(self) -> Bools:
        return ~np.isnan(self._p[:, 0])

    @cached_property
    def _best(self) -> Ints:
        # Rounding must not break a tie, so near-equal losses go to the first of them.
        slack = 1e-15 * np.abs(self._rule.loss).max()
        return np.argmax(self._p @ self._rule.loss <= self._risk[:, None] + slack, axis=1)

    @cached_property
    def _risk(self) -> Floats:
        return np.min(self._p @ self._rule.loss, axis=1)

    @cached_property
    def _rejected(self) -> Bools:
        if self._rule.cost is not None:
            return self._risk > self._rule.cost
        return self._p.max(axis=1) < (self._rule.below or 0.0)

    @cached_property
    def _actions(self) -> Ints:
        """Each row's class, or the number of classes if it is rejected."""
        return np.where(self._rejected, len(self.classes), self._best)

    @property
    def _has_truth(self) -> bool:
        known = False if self._truth is None else self._truth >= 0
        return bool(np.any(known & self._complete & (self._counts > 0)))

    @cached_property
    def _codes(self) -> Ints:
        if self._truth is None or not self._has_truth:
            raise BayesregError(
                "This needs the true classes. Give truth= to decide, or give a classifier's "
                "decide rows that have the response."
            )
        return self._truth

    @cached_property
    def _scored(self) -> Bools:
        return self._complete & (self._codes >= 0) & (self._counts > 0)

    @property
    def _charged(self) -> Bools:
        return self._scored & (~self._rejected | (self._rule.cost is not None))

    @property
    def _losses(self) -> Floats:
        incurred = self._rule.loss[self._codes, self._best]
        return np.where(self._rejected, self._rule.cost or 0.0, incurred)

    def _total(self, where: Bools) -> int:
        return int(self._counts[where].sum())

    def _mean(self, values: Floats | Bools, where: Bools) -> float:
        total = self._total(where)
        return float(self._counts[where] @ values[where] / total) if total else np.nan

    def _scores(self) -> dict[str, float]:
        names = ["error_rate", "mean_loss", "rejection_rate", "deviance"]
        return {name: getattr(self, name) for name in names}

    def _tally(self) -> Floats:
        size, scored = len(self.classes), self._scored
        counts = np.zeros((size, size + self._rule.rejects))
        np.add.at(counts, (self._codes[scored], self._actions[scored]), self._counts[scored])
        return counts

    def _table(self, most: int | None = None) -> Table:
        """Return the probabilities and decision of every row, or of the first few."""
        part = slice(most)
        names = [f"p({label})" for label in self.classes]
        frame = pd.DataFrame(self._p[part], self._index[part], names)
        words = np.array([*map(str, self.classes), "(rejected)", None], dtype=object)
        frame["decision"] = words[np.where(self._complete, self._actions, -1)[part]]
        if not self._rule.counts_errors:
            frame["expected_loss"] = self._risk[part]
        caption = self._rule.describe(self.classes)
        if len(frame) < len(self._p):
            caption += f" These are the first {len(frame)} of {len(self._p):,} rows."
        frame = frame.rename_axis("row")
        return formatted(Table("Decisions", frame, self._accuracy, caption), probabilities(*names))

    @property
    def title(self) -> str:
        """One line that says what this is."""
        return f"Decisions on {counted(len(self._p), 'row')}"

    def findings(self) -> list[str]:
        """Return the main conclusions in plain sentences, the most important first."""
        found = []
        if self._has_truth and (kept := self._total(self._scored & ~self._rejected)):
            wrong = f"{self.error_rate * kept:,.0f} of {counted(kept, 'decision')}"
            found.append(f"The errors are {wrong} ({self.error_rate:.1%}).")
        priced = not self._rule.counts_errors or self._rule.cost is not None
        if self._has_truth and priced and self._charged.any():
            cases = "case" if self._rule.below is None else "case that is kept"
            found.append(f"The mean loss is {self.mean_loss:.3g} for each {cases}.")
        chosen = [
            f"{label} for {self._total(self._complete & (self._actions == j)):,}"
            for j, label in enumerate(self.classes)
        ]
        total = counted(self._total(self._complete), "case")
        found.append(f"Of {total}, the decision is {listing(chosen)}.")
        if self._rule.rejects and self._total(self._complete):
            rejected = self._total(self._rejected)
            found.append(f"The rule rejects {rejected:,} ({percent(self.rejection_rate)}).")
        return [*found, self._rule.describe(self.classes)]

    def cautions(self) -> list[str]:
        """Return the reasons for care with this result, each with what to do about it."""
        found = []
        if missing := int(np.sum(~self._complete)):
            found.append(f"There is no decision on {counted(missing, 'row')} with a missing value.")
        if self._has_truth and (unknown := int(np.sum(self._complete & (self._codes < 0)))):
            found.append(f"The scores leave out {counted(unknown, 'row')} without a true class.")
        return found

    def tables(self) -> dict[str, Table]:
        """Return the tables ``confusion``, if the truth is known, and ``decisions``."""
        tables = {}
        if self._has_truth:
            tables["confusion"] = confusion_table(self._tally(), self.classes, "Confusion table")
        return tables | {"decisions": self._table(_SHOWN)}

    def to_dict(self) -> dict[str, Any]:
        """Return what ``--json`` prints: plain values, with None for one that does not exist."""
        names = [str(label) for label in self.classes]
        rows = zip(self._p, self.decision, self._rejected, self._risk, strict=True)
        record: dict[str, Any] = {
            "classes": names,
            "loss": pd.DataFrame(self._rule.loss, names, names).to_dict("index"),
            "reject_below": self._rule.below,
            "reject_cost": self._rule.cost,
            "accuracy": self._accuracy,
            "predictions": [
                {
                    "probabilities": dict(zip(names, p, strict=True)),
                    "decision": None if decision is None else str(decision),
                    "rejected": rejected,
                    "expected_loss": risk,
                }
                for p, decision, rejected, risk in rows
            ],
        }
        if self._has_truth:
            record |= self._scores() | {"confusion": self.confusion.to_dict("index")}
        return plain(record)
