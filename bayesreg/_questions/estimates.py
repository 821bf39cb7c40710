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
from bayesreg._display.formats import RATIOS, SUMMARY, number
from bayesreg._display.records import plain
from bayesreg._display.results import Result
from bayesreg._display.styles import summary_heads
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import counted, listing
from bayesreg._fitting.inference import Inference
from bayesreg._questions.answers import Answer, Sampling, analysed, described
from bayesreg._questions.explained import ask_r_squared
from bayesreg._questions.questions import ask_effects, ask_means, ask_pairs
from bayesreg._questions.variables import Variables

_MOST_SAID = 6
_MEDIANS = dict.fromkeys(["median", "lower", "upper"], RATIOS["ratio"])


@within_memory
def effects(
    result: Inference,
    variables: str | Sequence[str] | None = None,
    *,
    by: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    original_scale: bool = False,
    draws: int | None = None,
    seed: int = SEED,
) -> "Estimates":
    """Find how the mean response changes with each variable, through every term that uses it.

    A numeric variable's effect is its slope, and a level's effect is its difference from the
    baseline. A column that has two values, one apart, gets their difference. All are averaged
    over the fitted rows. With a link they are on the response's scale, and come with
    `Estimates.ratios`. With group terms they are those of a typical group.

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
    original_scale : bool
        For a response such as ``log(y)``, give the effects on the median of y.
    draws, seed : int, optional
        Used only on those scales. By default there are 20,000 draws, and fewer for many rows.

    Returns
    -------
    Estimates
    """
    analysis, sampling = analysed(result, "effects"), Sampling(draws, seed)
    question = ask_effects(Variables(analysis.design, original_scale), variables, by, at)
    return _warned(Answer(analysis, question, sampling))


@within_memory
def means(
    result: Inference,
    variable: str | Sequence[str],
    *,
    by: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    original_scale: bool = False,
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
    original_scale : bool
        For a response such as ``log(y)``, give the medians of y. After a logarithm they come with
        `Estimates.ratios`, as means do with a link.
    draws, seed : int, optional
        As in `effects`.

    Returns
    -------
    Estimates
    """
    analysis, sampling = analysed(result, "means"), Sampling(draws, seed)
    question = ask_means(Variables(analysis.design, original_scale), variable, by, at)
    return _warned(Answer(analysis, question, sampling))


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
    centre = row["mean" if "mean" in row else "median"]
    mean, lower, upper = (number(v, decimals) for v in (centre, row["lower"], row["upper"]))
    if np.isnan(centre):
        return f"between {lower} and {upper} ({100 * level:g}% interval)"
    return f"{mean} ({100 * level:g}% interval {lower} to {upper})"


class Estimates(Result, Facade[Answer]):
    """The posterior of some quantities, as `effects`, `means` and `r_squared` return it.

    A quantity that is not estimable is NaN, and `cautions` says why.
    """

    def summary(self, level: float | None = None) -> pd.DataFrame:
        """Return each quantity's posterior ``mean`` and ``sd`` and its interval.

        Ratios, and quantities on the ``original_scale``, are skewed. They have a ``median`` in
        place of the mean and the sd.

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
        variables = Variables(answer.analysis.design, answer.question.targets.skewed)
        return Estimates(replace(answer, question=ask_pairs(answer.question, variables)))

    @cached_property
    def ratios(self) -> "Estimates":
        """Effects, or pairs of means, as ratios: of risks, of rates or of medians."""
        if (ask := self._inner.question.ratios) is None:
            raise BayesregError(
                "Only effects and means have ratios, and they need a log or logit link, or a "
                "logged response with original_scale=True."
            )
        return Estimates(replace(self._inner, question=ask()))

    @cached_property
    def _compared(self) -> list["Estimates"] | str:
        """The differences and the ratios that it has, or else why they are left out."""
        question = self._inner.question
        try:
            found = [self.differences] if question.focus else []
            found += [self.ratios] if question.ratios else []
        except BayesregError as error:
            return str(error)
        return [each for each in found if each.names]

    @property
    def _companions(self) -> list["Estimates"]:
        return [] if isinstance(self._compared, str) else self._compared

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
            noun = "median" if question.targets.skewed else "mean"
            ends = {f"highest {noun}": -1, f"lowest {noun}": 0} if len(table) > 1 else {noun: 0}
            found = [
                f"The {end} is at {ranked.index[j]}: {in_words(ranked.iloc[j], level)}."
                for end, j in ends.items()
            ]
            if isinstance(self._compared, str):
                return [*found, self._compared]
            # Medians on the original scale are best compared by their ratios.
            shown = self._compared[-1:] if question.targets.skewed else self._compared[:1]
            return found + [line for each in shown for line in each.findings()]
        ends, null = table[["lower", "upper"]], "1" if question.null else "zero"
        with np.errstate(divide="ignore"):
            ends = np.log(ends) if question.null else ends
        excludes = ((ends["lower"] > 0) | (ends["upper"] < 0)).to_numpy()
        distance = ((ends["lower"] + ends["upper"]).abs() / (ends["upper"] - ends["lower"]))[
            excludes
        ]
        clear, noun = table[excludes], question.kind.removesuffix("s")
        found = [
            f"The {name} is {in_words(row, level)}."
            for name, row in clear.iloc[np.argsort(-distance.to_numpy())[:_MOST_SAID]].iterrows()
        ]
        if (more := len(clear) - len(found)) > 0:
            found.append(f"The interval also excludes {null} for {counted(more, f'more {noun}')}.")
        if rest := [f"the {name}" for name in table.index[~excludes]]:
            found.append(f"The {100 * level:g}% interval includes {null} for {listing(rest, 5)}.")
        return found

    def cautions(self) -> list[Caution]:
        """Return the reasons for care with this result and with the model behind it."""
        return [*self._inner.question.cautions, *self._inner.analysis.cautions]

    def tables(self) -> dict[str, Table]:
        """Return the table ``effects`` or ``r_squared``, or ``means`` and ``differences``.

        Effects and means that have `ratios` add that table.
        """
        question, analysis, ways = self._inner.question, self._inner.analysis, self.accuracy
        frame = self.summary()
        accuracy = dict.fromkeys(frame, ways["moments"])
        accuracy |= dict.fromkeys(["lower", "upper"], ways["intervals"])
        caption = f"{question.caption} The {100 * analysis.level:g}% interval is equal-tailed."
        if analysis.n_models > 1 and question.kind != "r_squared":
            caption += " A model that leaves a term out counts it as no effect."
        table = Table(question.title, frame, accuracy, caption)
        # Means and their differences are labelled by the user's own variables.
        stubs = {"effects": ["Effect"], "r_squared": ["Share"], "margins": ["Inequality"]}
        if question.kind == "ratios" and "effect" in question.settings.columns[:1]:
            stubs["ratios"] = ["Effect"]
        heads, stub = summary_heads(analysis.level), stubs.get(question.kind, ())
        formats = _MEDIANS if question.targets.skewed else SUMMARY
        found = {question.kind: formatted(table, formats, heads, stub)}
        for each in self._companions:
            found |= each.tables()
        return found

    def to_dict(self) -> dict[str, Any]:
        """Return what ``--json`` prints: plain values, with None for one that does not exist."""
        analysis, record = self._inner.analysis, dict[str, Any]()
        for each in self, *self._companions:
            rows = each.summary().to_dict("records")
            record[inner(each).question.kind] = dict(zip(each.names, rows, strict=True))
        return plain(
            {"formula": analysis.formula, "prior": str(analysis.prior), "level": analysis.level}
            | record
            | {"accuracy": self.accuracy, "cautions": self.cautions()}
        )
