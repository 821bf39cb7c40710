"""Several sources of probabilities, judged by their decisions on the same cases."""

from collections.abc import Mapping
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._classification.decided import Decided
from bayesreg._classification.decisions import COUNTED, Decisions
from bayesreg._core.accuracy import Accuracy
from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import Facade, inner
from bayesreg._display.cautions import Caution, coded
from bayesreg._display.records import plain
from bayesreg._display.results import Result
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import counted, listing

_FEW = 30


def compare_decisions(decisions: Mapping[str, Decisions]) -> "DecisionComparison":
    """Set side by side the decisions of several methods on the same cases under the same rule.

    Parameters
    ----------
    decisions : dict
        For each method's name, what `decide` returned for it, with the true classes known.

    Returns
    -------
    DecisionComparison
    """
    if not (
        isinstance(decisions, Mapping)
        and len(decisions) > 1
        and all(isinstance(item, Decisions) for item in decisions.values())
    ):
        raise BayesregError("compare_decisions takes a dict of two or more results of decide.")
    (first, one), *others = ((name, inner(item)) for name, item in decisions.items())
    for name, other in others:
        parts = attrgetter("codes", "scored", "counts")
        cases = all(map(np.array_equal, parts(one), parts(other)))
        if not cases or list(map(str, one.classes)) != list(map(str, other.classes)):
            raise BayesregError(
                f"{first} and {name} were scored on different cases, or have their classes in "
                "different orders. Give both the same complete rows."
            )
        mine, theirs = vars(one.rule).values(), vars(other.rule).values()
        if not all(map(np.array_equal, mine, theirs)):
            raise BayesregError(
                f"{first} and {name} follow different rules. Give both the same loss and the "
                "same reject option."
            )
    return DecisionComparison({str(name): item for name, item in decisions.items()})


class DecisionComparison(Result, Facade[Mapping[str, Decisions]]):
    """Several methods' decisions on the same cases, as `compare_decisions` returns them."""

    @property
    def table(self) -> pd.DataFrame:
        """By method: ``error_rate``, ``mean_loss``, ``rejection_rate`` and ``deviance``.

        ``excess`` is the mean loss above the best method's, and ``excess_se`` its standard error
        from the differences case by case. ``n_differ`` counts the cases that it decides otherwise.
        """
        return self._table.copy()

    @property
    def _first(self) -> Decided:
        return inner(next(iter(self._inner.values())))

    @cached_property
    def _table(self) -> pd.DataFrame:
        methods = {name: inner(item) for name, item in self._inner.items()}
        table = pd.DataFrame([item.scores for item in methods.values()], list(methods))
        best = methods[table["mean_loss"].fillna(np.inf).idxmin()]
        counts, n = best.counts * best.scored, best.total(best.scored)

        def influence(item: Decided) -> np.ndarray:
            # A threshold leaves each method its own cases, which makes its mean loss a ratio.
            return (
                item.charged * (item.losses - item.scores["mean_loss"]) / item.total(item.charged)
            )

        with np.errstate(invalid="ignore", divide="ignore"):
            squares = [counts @ (influence(m) - influence(best)) ** 2 for m in methods.values()]
            errors = np.sqrt(np.array(squares) * n / (n - 1))
        table = table.assign(excess=table["mean_loss"] - best.scores["mean_loss"], excess_se=errors)
        differ = [best.total(best.scored & (m.actions != best.actions)) for m in methods.values()]
        return table.assign(n_differ=differ).rename_axis("method")

    @property
    def title(self) -> str:
        """One line that says what this is."""
        cases = counted(self._first.total(self._first.scored), "case")
        return f"Decisions of {len(self._inner)} methods on {cases}"

    def findings(self) -> list[str]:
        """Return the main conclusions in plain sentences, the most important first."""
        table, found = self._table.dropna(subset="mean_loss"), []
        best, rest = table[table["excess"] <= 1e-12], table[table["excess"] > 1e-12]
        if len(best):
            least = best["mean_loss"].iloc[0]
            found.append(f"The lowest mean loss, {least:.3g}, is that of {listing(best.index)}.")
        worse = (rest["excess"] > 2 * rest["excess_se"]) & (rest["n_differ"] >= _FEW)
        if worse.any():
            found.append(f"Worse by more than two standard errors: {listing(rest.index[worse])}.")
        if not worse.all():
            found.append(f"These cases cannot tell it from {listing(rest.index[~worse])}.")
        deviance = self._table["deviance"]
        return [
            *found,
            f"The best probabilities, by deviance, are those of {deviance.idxmin()}.",
            self._first.rule.describe(self._first.classes),
        ]

    def cautions(self) -> list[Caution]:
        """Return the reasons for care with this result, each with what to do about it."""
        found, differ = next(iter(self._inner.values())).cautions(), self._table["n_differ"]
        if len(few := differ.index[(differ > 0) & (differ < _FEW)]):
            found += coded(
                few_differences=f"Fewer than {_FEW} decisions differ from the best method's for "
                f"{listing(few)}. A standard error from so few can be much too small, above all if "
                "a costly error is rare. Do not rank these methods without more cases."
            )
        if self._first.rule.below is not None:
            found += coded(
                own_cases="Under a threshold each method is scored on the cases that it keeps, so "
                "one that rejects more looks better. Compare the rejection curves, or set "
                "reject_cost."
            )
        return found

    def tables(self) -> dict[str, Table]:
        """Return the table ``methods``."""
        table = self.table
        if not self._first.rule.rejects:
            table = table.drop(columns="rejection_rate")
        accuracy = dict.fromkeys(table.columns, COUNTED)
        accuracy["excess_se"] = Accuracy("approximate", "standard error of paired differences")
        caption = (
            "Lower is better. The deviance is the mean of −2 log p(true class). The excess loss "
            "and the cases decided differently are against the best method."
        )
        heads = {
            "error_rate": "Error rate",
            "mean_loss": "Mean loss",
            "rejection_rate": "Rejection rate",
            "deviance": "Deviance",
            "excess": "Excess loss",
            "excess_se": "Standard error of the excess",
            "n_differ": "Decided differently",
        }
        scores = Table("Scores by method", table, accuracy, caption)
        return {"methods": formatted(scores, heads=heads, stub=["Method"])}

    def to_dict(self) -> dict[str, Any]:
        """Return what ``--json`` prints: plain values, with None for one that does not exist."""
        return plain({"methods": self._table.to_dict("index"), "cautions": self.cautions()})
