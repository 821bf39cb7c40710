"""Effects, marginal means and R², as users ask for them and see them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.errors import BayesregError, warn, within_memory
from bayesreg._core.facade import Facade, inner
from bayesreg._core.options import SEED
from bayesreg._display.cautions import Caution
from bayesreg._display.formats import SUMMARY, number
from bayesreg._display.records import plain
from bayesreg._display.results import Result
from bayesreg._display.styles import summary_heads
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import counted, listing
from bayesreg._fitting.inference import Inference
from bayesreg._questions.answers import Answer, Sampling, analysed, described
from bayesreg._questions.explained import ask_r_squared
from bayesreg._questions.questions import ask_differences, ask_effects, ask_means
from bayesreg._questions.variables import Variables

_MOST_SAID = 6


@within_memory
def effects(
    result: Inference,
    variables: str | Sequence[str] | None = None,
    *,
    by: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    draws: int | None = None,
    seed: int = SEED,
) -> "Estimates":
    """Find how the mean response changes with each variable, through every term that uses it.

    A numeric variable's effect is its slope, and a level's effect is its difference from the
    baseline. A column that holds only 0 and 1 gets the difference between them. All are averaged
    over the fitted rows. With a link they are on the response's scale.

    Parameters
    ----------
    result : Fit, Average or logistic Classifier
    variables : str or list of str, optional
        Columns of the data; by default every predictor.
    by : str or list of str, optional
        Give the effects within each level of these variables. A numeric variable with more than
        five values is set to each of its quartiles instead.
    at : dict, optional
        A value or a list of values for some variables, which replace those of the fitted rows.
    draws, seed : int, optional
        Used only with a link. By default there are 20,000 draws, and fewer for many rows.

    Returns
    -------
    Estimates
    """
    analysis, sampling = analysed(result, "effects"), Sampling(draws, seed)
    question = ask_effects(Variables(analysis.design), variables, by, at)
    return _warned(Answer(analysis, question, sampling))


@within_memory
def means(
    result: Inference,
    variable: str | Sequence[str],
    *,
    by: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    draws: int | None = None,
    seed: int = SEED,
) -> "Estimates":
    """Find a factor's marginal means and their pairwise differences, as R's emmeans does.

    The levels of other factors count equally, and numeric variables are at their means. With a
    link, the average is taken on the link's scale and then put on the response's.

    Parameters
    ----------
    result : Fit, Average or logistic Classifier
    variable : str or list of str
        A factor, or several to cross. A numeric variable is taken at each of its values if it has
        no more than five, and otherwise at its quartiles.
    by : str or list of str, optional
        Give the means, and compare them, within each level of these variables.
    at : dict, optional
        A value or a list of values for some variables. The means are averaged over those of a
        variable that is neither ``variable`` nor in ``by``.
    draws, seed : int, optional
        As in `effects`.

    Returns
    -------
    Estimates
    """
    analysis, sampling = analysed(result, "means"), Sampling(draws, seed)
    return _warned(
        Answer(analysis, ask_means(Variables(analysis.design), variable, by, at), sampling)
    )


@within_memory
def r_squared(result: Inference, *, draws: int | None = None, seed: int = SEED) -> "Estimates":
    """Find the posterior of R², the share of the response's variance that the model explains.

    In each draw it is the variance of the mean response over the fitted rows, divided by that
    variance plus the noise's (Gelman, Goodrich, Gabry and Vehtari, 2019).

    Parameters
    ----------
    result : Fit, Average or logistic Classifier
    draws, seed : int, optional
        By default there are 20,000 draws, and fewer with group terms, controls or ``ar1``, or for
        many rows with a link.

    Returns
    -------
    Estimates
    """
    analysis, sampling = analysed(result, "r_squared"), Sampling(draws, seed)
    return _warned(Answer(analysis, ask_r_squared(analysis.design), sampling))


def _warned(answer: Answer) -> "Estimates":
    for caution in answer.question.cautions:
        warn(caution)
    return Estimates(answer)


def in_words(row: pd.Series, level: float) -> str:
    """Return an estimate with its interval, to the second digit of its spread."""
    spread = (row["upper"] - row["lower"]) / 4
    decimals = max(1 - int(np.floor(np.log10(spread))), 0) if 0 < spread < np.inf else None
    mean, lower, upper = (number(row[name], decimals) for name in ("mean", "lower", "upper"))
    if np.isnan(row["mean"]):
        return f"between {lower} and {upper} ({100 * level:g}% interval)"
    return f"{mean} ({100 * level:g}% interval {lower} to {upper})"


class Estimates(Result, Facade[Answer]):
    """The posterior of some quantities, as `effects`, `means` and `r_squared` return it.

    A quantity that is not estimable is NaN, and `cautions` says why.
    """

    def summary(self, level: float | None = None) -> pd.DataFrame:
        """Return each quantity's posterior ``mean`` and ``sd`` and its interval.

        Parameters
        ----------
        level : float, optional
            The probability between ``lower`` and ``upper``; by default the fit's own.
        """
        return self._inner.summary(level)

    @property
    def names(self) -> tuple[str, ...]:
        """The quantities, as `hypothesis` and the JSON name them."""
        return self._inner.question.targets.names

    @property
    def accuracy(self) -> dict[str, Accuracy]:
        """How the ``moments`` and the ``intervals`` were obtained."""
        return dict(self._inner.accuracy)

    @cached_property
    def differences(self) -> "Estimates":
        """The pairwise differences of means, within each level of ``by``."""
        answer = self._inner
        if not answer.question.focus:
            raise BayesregError("Only the result of means has pairwise differences.")
        question = ask_differences(answer.question, Variables(answer.analysis.design))
        return Estimates(replace(answer, question=question))

    @cached_property
    def _compared(self) -> "Estimates | str | None":
        """The differences, if there are any, or else why they are left out."""
        try:
            return (
                self.differences if self._inner.question.focus and self.differences.names else None
            )
        except BayesregError as error:
            return str(error)

    @property
    def title(self) -> str:
        """One line that says what this is."""
        return f"{self._inner.question.title}, in {described(self._inner.analysis)}"

    def findings(self) -> list[str]:
        """Return the main conclusions in plain sentences, the most important first."""
        question, level = self._inner.question, self._inner.analysis.level
        table = self.summary().set_axis(question.phrases).dropna(subset="lower")
        if table.empty:
            return ["None of these can be estimated."]
        if question.kind == "r_squared":
            return [f"The {name} is {in_words(row, level)}." for name, row in table.iterrows()]
        if question.focus:
            ranked = table.iloc[(table["lower"] + table["upper"]).argsort().to_numpy()]
            ends = {"highest mean": -1, "lowest mean": 0} if len(table) > 1 else {"mean": 0}
            found = [
                f"The {end} is at {ranked.index[j]}: {in_words(ranked.iloc[j], level)}."
                for end, j in ends.items()
            ]
            other = self._compared
            return found + (
                other.findings() if isinstance(other, Estimates) else [*filter(None, [other])]
            )
        clear = table[(table["lower"] > 0) | (table["upper"] < 0)]
        distance = (clear["lower"] + clear["upper"]).abs() / (clear["upper"] - clear["lower"])
        noun = question.kind.removesuffix("s")
        found = [
            f"The {name} is {in_words(row, level)}."
            for name, row in clear.iloc[np.argsort(-distance.to_numpy())[:_MOST_SAID]].iterrows()
        ]
        if (more := len(clear) - len(found)) > 0:
            found.append(f"The interval also excludes zero for {counted(more, f'more {noun}')}.")
        if rest := [f"the {name}" for name in table.index if name not in clear.index]:
            found.append(f"The {100 * level:g}% interval includes zero for {listing(rest, 5)}.")
        return found

    def cautions(self) -> list[Caution]:
        """Return the reasons for care with this result and with the model behind it."""
        return [*self._inner.question.cautions, *self._inner.analysis.cautions]

    def tables(self) -> dict[str, Table]:
        """Return the table ``effects`` or ``r_squared``, or ``means`` and ``differences``."""
        question, analysis, ways = self._inner.question, self._inner.analysis, self.accuracy
        accuracy = dict.fromkeys(["mean", "sd"], ways["moments"])
        accuracy |= dict.fromkeys(["lower", "upper"], ways["intervals"])
        caption = f"{question.caption} The {100 * analysis.level:g}% interval is equal-tailed."
        if analysis.n_models > 1 and question.kind != "r_squared":
            caption += " A model that leaves a term out counts it as zero."
        table = Table(question.title, self.summary(), accuracy, caption)
        # Means and their differences are labelled by the user's own variables.
        stubs = {"effects": ["Effect"], "r_squared": ["Share"], "margins": ["Inequality"]}
        heads = summary_heads(analysis.level)
        table = formatted(table, SUMMARY, heads, stubs.get(question.kind, ()))
        other = self._compared
        return {question.kind: table} | (other.tables() if isinstance(other, Estimates) else {})

    def to_dict(self) -> dict[str, Any]:
        """Return what ``--json`` prints: plain values, with None for one that does not exist."""
        analysis, record = self._inner.analysis, dict[str, Any]()
        for each in (each for each in (self, self._compared) if isinstance(each, Estimates)):
            rows = each.summary().to_dict("records")
            record[inner(each).question.kind] = dict(zip(each.names, rows, strict=True))
        return plain(
            {"formula": analysis.formula, "prior": str(analysis.prior), "level": analysis.level}
            | record
            | {"accuracy": self.accuracy, "cautions": self.cautions()}
        )
