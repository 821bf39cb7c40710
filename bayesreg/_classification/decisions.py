"""From class probabilities to decisions, and how those turned out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from bayesreg._classification.decided import Decided
from bayesreg._classification.given_probabilities import (
    read_frequencies,
    read_probabilities,
    read_truth,
)
from bayesreg._classification.labels import Loss, positions_of
from bayesreg._classification.rule import Rule
from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Floats
from bayesreg._core.facade import Facade
from bayesreg._core.options import LEVEL, check_count, check_level
from bayesreg._data.formula.contrasts import Level
from bayesreg._display.cautions import Caution, coded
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
    return Decisions(Decided(labels, frame.to_numpy(), frame.index, rule, codes, counts, AS_GIVEN))


def _confusion_frame(counts: Floats, classes: Sequence[Level]) -> pd.DataFrame:
    """Return counts by true class and decision. A column past the classes counts rejections."""
    columns = [*classes, "(rejected)"][: counts.shape[1]]
    return pd.DataFrame(counts.astype(np.int64), pd.Index(classes, name="truth"), columns)


def confusion_table(counts: Floats, classes: Sequence[Level], title: str) -> Table:
    """Return the counts with the classes as text, which a table shows as it is."""
    frame = _confusion_frame(counts, [str(label) for label in classes])
    table = Table(title, frame, COUNTED, "Rows are true classes, and columns are decisions.")
    return formatted(table, stub=["True class"])


class Decisions(Result, Facade[Decided]):
    """A decision for each row, as `decide` returns them, scored if the truth is known.

    A tie goes to the first class. A row without probabilities has no decision and is not scored.
    """

    @property
    def classes(self) -> tuple[Level, ...]:
        """The class labels."""
        return self._inner.classes

    @property
    def probabilities(self) -> pd.DataFrame:
        """A column of probabilities for each class."""
        return pd.DataFrame(self._inner.p, self._inner.index, list(self.classes), copy=True)

    @property
    def decision(self) -> pd.Series:
        """The class chosen for each row; None where it was rejected or has no probabilities."""
        made = self._inner
        labels = np.array([*self.classes, None], dtype=object)
        codes = np.where(made.complete, made.actions, len(self.classes))
        return pd.Series(labels[codes], made.index, dtype=object, name="decision")

    @property
    def rejected(self) -> pd.Series:
        """Whether the rule abstains on each row."""
        return pd.Series(self._inner.rejected, self._inner.index, name="rejected", copy=True)

    @property
    def expected_loss(self) -> pd.Series:
        """The expected loss of each row's best class, whether or not the row was rejected."""
        return pd.Series(self._inner.risk, self._inner.index, name="expected_loss", copy=True)

    @property
    def rejection_rate(self) -> float:
        """The share of the cases that were rejected."""
        made = self._inner
        return made.mean(made.rejected, made.complete)

    @property
    def error_rate(self) -> float:
        """The share of wrong decisions among the cases that were not rejected."""
        return self._inner.scores["error_rate"]

    @property
    def mean_loss(self) -> float:
        """The loss for each case. A rejected case costs ``reject_cost``, or else is left out."""
        return self._inner.scores["mean_loss"]

    @property
    def deviance(self) -> float:
        """The mean of −2 log p(true class), which scores the probabilities themselves."""
        return self._inner.scores["deviance"]

    @property
    def confusion(self) -> pd.DataFrame:
        """Counts with a row for each true class and a column for each decision."""
        return _confusion_frame(self._inner.tally(), self.classes)

    def rejection_curve(self) -> pd.DataFrame:
        """Return the outcome of every reject threshold, from rejecting nothing upwards.

        Returns
        -------
        DataFrame
            The threshold, ``rejection_rate``, and the ``error_rate`` and ``mean_loss`` of the cases
            kept. The threshold is ``reject_below`` if that was given or every error costs 1, and
            otherwise ``reject_cost``.
        """
        made = self._inner
        rule, scored = made.rule, made.scored
        by_cost = rule.cost is not None or (rule.below is None and not rule.counts_errors)
        doubt = made.risk if by_cost else -made.p.max(axis=1)
        levels, group = np.unique(doubt[scored], return_inverse=True)
        kept, errors, losses = (
            np.cumsum(np.bincount(group, (made.counts * values)[scored]))
            for values in (1.0, made.best != made.codes, rule.loss[made.codes, made.best])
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
        made = self._inner
        bins, tail = check_count("bins", bins, 1, 1000), (1 - check_level(level)) / 2
        j = len(self.classes) - 1 if of is None else positions_of([of], self.classes, "of")[0]
        p, counts = made.p[made.scored, j], made.counts[made.scored]
        edges = np.quantile(p, np.arange(1, bins) / bins, weights=counts, method="inverted_cdf")
        _, group = np.unique(np.searchsorted(edges, p), return_inverse=True)
        n, total, hits = (
            np.bincount(group, counts * values) for values in (1, p, made.codes[made.scored] == j)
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

    @property
    def title(self) -> str:
        """One line that says what this is."""
        return f"Decisions on {counted(len(self._inner.p), 'row')}"

    def findings(self) -> list[str]:
        """Return the main conclusions in plain sentences, the most important first."""
        made = self._inner
        found = []
        if made.has_truth and (kept := made.total(made.scored & ~made.rejected)):
            wrong = f"{self.error_rate * kept:,.0f} of {counted(kept, 'decision')}"
            found.append(f"The errors are {wrong} ({self.error_rate:.1%}).")
        priced = not made.rule.counts_errors or made.rule.cost is not None
        if made.has_truth and priced and made.charged.any():
            cases = "case" if made.rule.below is None else "case that is kept"
            found.append(f"The mean loss is {self.mean_loss:.3g} for each {cases}.")
        chosen = [
            f"{label} for {made.total(made.complete & (made.actions == j)):,}"
            for j, label in enumerate(self.classes)
        ]
        total = counted(made.total(made.complete), "case")
        found.append(f"Of {total}, the decision is {listing(chosen)}.")
        if made.rule.rejects and made.total(made.complete):
            rejected = made.total(made.rejected)
            found.append(f"The rule rejects {rejected:,} ({percent(self.rejection_rate)}).")
        return [*found, made.rule.describe(self.classes)]

    def cautions(self) -> list[Caution]:
        """Return the reasons for care with this result, each with what to do about it."""
        made, found = self._inner, []
        if missing := int(np.sum(~made.complete)):
            rows = counted(missing, "row")
            found += coded(undecided=f"There is no decision on {rows} with a missing value.")
        if made.has_truth and (unknown := int(np.sum(made.complete & (made.codes < 0)))):
            rows = counted(unknown, "row")
            found += coded(unscored=f"The scores leave out {rows} without a true class.")
        return found

    def tables(self) -> dict[str, Table]:
        """Return the tables ``confusion``, if the truth is known, and ``decisions``."""
        made = self._inner
        tables = {}
        if made.has_truth:
            tables["confusion"] = confusion_table(made.tally(), self.classes, "Confusion table")
        return tables | {"decisions": made.table(_SHOWN)}

    def to_dict(self) -> dict[str, Any]:
        """Return what ``--json`` prints: plain values, with None for one that does not exist."""
        made = self._inner
        names = [str(label) for label in self.classes]
        rows = zip(made.p, self.decision, made.rejected, made.risk, strict=True)
        record: dict[str, Any] = {
            "classes": names,
            "loss": pd.DataFrame(made.rule.loss, names, names).to_dict("index"),
            "reject_below": made.rule.below,
            "reject_cost": made.rule.cost,
            "accuracy": made.accuracy,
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
        if made.has_truth:
            record |= made.scores | {"confusion": self.confusion.to_dict("index")}
        return plain(record)
