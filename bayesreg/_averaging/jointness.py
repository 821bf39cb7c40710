"""Which terms stand in for each other, and which go together."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._averaging.averaged import Averaged
from bayesreg._averaging.space.spaces import Listed
from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.errors import BayesregError, within_memory
from bayesreg._core.facade import Facade, inner
from bayesreg._display.cautions import Caution
from bayesreg._display.formats import probabilities
from bayesreg._display.records import plain
from bayesreg._display.results import Result
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import listing, percent
from bayesreg._fitting.inference import Inference

MOST_TERMS = 1000
CLEAR = 1.0  # Doppelhofer and Weeks's threshold; twice this is strong
CELLS = ("both", "first_only", "second_only", "neither")
_SHOWN = 15
_OPEN = 0.01  # a term that is surer than this to be in, or out, leaves nothing to trade


@within_memory
def jointness(average: Inference) -> "Jointness":
    """Find how each pair of terms shares the posterior probability of the models.

    The measure is that of Doppelhofer and Weeks (2009): the log of the odds ratio between the two
    terms' inclusion. Below −1 they are substitutes, and above 1 complements.

    Parameters
    ----------
    average : Average or Classifier
        A classifier must be a ``logistic-average``. There may be up to 1,000 terms.

    Returns
    -------
    Jointness
    """
    own = inner(average).analysis if isinstance(average, Inference) else None
    if not isinstance(own, Averaged):
        raise BayesregError("jointness takes the result of average, or a logistic average.")
    pairs = Pairs(own)
    if not 2 <= (count := int(pairs.free.sum())) <= MOST_TERMS:
        raise BayesregError(
            f"Jointness needs from 2 to {MOST_TERMS:,} terms that are in some models and not in "
            f"others; this average has {count:,}."
        )
    return Jointness(pairs)


@dataclass(frozen=True, eq=False)
class Pairs:
    """The two-by-two tables of an average's free terms, from the models that its search kept."""

    average: Averaged

    @cached_property
    def free(self) -> Bools:
        """The terms that the prior leaves in doubt."""
        prior = self.average.prior_sums.inclusion
        return (prior > 0) & (prior < 1)

    @cached_property
    def terms(self) -> pd.Index:
        """Their names."""
        return pd.Index(self.average.space.terms, name="term")[self.free]

    @property
    def accuracy(self) -> Accuracy:
        """How the probabilities of the cells were obtained."""
        return self.average.accuracy["sets"]

    @cached_property
    def cells(self) -> Floats:
        """The (4, T, T) probabilities. Each is its own sum, so small ones keep their digits."""
        sample = self.average.searched.exact.sample
        return _tables(self.average.space.members(sample.models)[:, self.free], sample.weights)

    @cached_property
    def bound(self) -> Bools:
        """The pairs in which one term needs the other."""
        space = self.average.space
        if isinstance(space, Listed):
            return np.any(_tables(space.held[:, self.free], np.ones(len(space.held))) == 0, axis=0)
        needs = np.zeros((len(space.terms),) * 2, bool)
        for term, parents in enumerate(space.parents):
            needs[term, list(parents)] = True
        return (needs | needs.T)[np.ix_(self.free, self.free)]

    @cached_property
    def measure(self) -> tuple[Floats, Floats]:
        """The (T, T) log odds ratios, and their errors."""
        sample, cells = self.average.searched.exact.sample, self.cells
        with np.errstate(divide="ignore", invalid="ignore"):
            if sample.draws:
                # The weight of one draw. Half of it stands in for a cell that none has reached.
                unit = 2 * sample.error / np.sqrt(sample.draws)
                unseen, cells = cells < unit / 2, np.maximum(cells, unit / 2)
                error = np.sqrt(np.sum(unit / cells, axis=0))
            else:
                unseen, cells = cells < sample.error, np.maximum(cells, sample.error)
                error = np.sum(np.log1p(sample.error / cells), axis=0)
            logs = np.log(cells)
            measure = logs[0] - logs[1] - logs[2] + logs[3]
        # With an unseen cell on each diagonal, even the sign is unknown.
        unknown = unseen[[0, 3]].any(axis=0) & unseen[[1, 2]].any(axis=0)
        unknown |= self.bound | np.eye(len(self.terms), dtype=bool) | np.isnan(measure)
        return np.where(unknown, np.nan, measure), np.where(unknown, np.nan, np.nan_to_num(error))

    @cached_property
    def frame(self) -> pd.DataFrame:
        """A row for each pair, the most dependent first."""
        first, second = np.triu_indices(len(self.terms), 1)
        both, one, other, neither = cells = self.cells[:, first, second]
        measure, error = (each[first, second] for each in self.measure)
        with np.errstate(divide="ignore", invalid="ignore"):
            spread = np.sqrt((both + one) * (other + neither) * (both + other) * (one + neither))
            columns = dict(zip(CELLS, cells, strict=True)) | {
                "jointness": measure,
                "error": error,
                "correlation": (both * neither - one * other) / spread,
                "ley_steel": both / (both + one + other),
            }
        clear = np.abs(measure) - 2 * error > CLEAR
        constrained = self.bound[first, second]
        kinds = [constrained, clear & (measure < 0), clear]
        relation = np.select(kinds, ["constrained", "substitutes", "complements"], "")
        names = [self.terms[first], self.terms[second]]
        frame = pd.DataFrame(columns, pd.MultiIndex.from_arrays(names, names=["first", "second"]))
        if self.accuracy.kind == "exact":
            frame = frame.drop(columns="error")
        strength = np.where(constrained, -1, np.nan_to_num(np.abs(columns["correlation"])))
        return frame.assign(relation=relation).iloc[np.argsort(-strength, kind="stable")]


def _tables(members: Bools, weights: Floats) -> Floats:
    sides = members.astype(float), (~members).astype(float)
    return np.array([(one.T * weights) @ other for one in sides for other in sides])


class Jointness(Result, Facade[Pairs]):
    """How pairs of terms enter an average's models, as `jointness` returns it."""

    @property
    def pairs(self) -> pd.DataFrame:
        """A row for each pair of terms that are not forced in, the most correlated first.

        ``both``, ``first_only``, ``second_only`` and ``neither`` are probabilities. ``jointness``
        is their log odds ratio, with its ``error`` unless every model was kept. ``correlation`` is
        between the two terms' inclusion, and ``ley_steel`` is the probability of both given
        either. ``relation`` is "substitutes" or "complements" if the jointness is beyond ±1 by
        more than twice its error, and "constrained" if one term needs the other.
        """
        return self._inner.frame.copy()

    @property
    def joint_inclusion(self) -> pd.DataFrame:
        """By term and term, the probability that both are in the model."""
        return pd.DataFrame(self._inner.cells[0], self._inner.terms, self._inner.terms, copy=True)

    @property
    def accuracy(self) -> Accuracy:
        """How the probabilities were obtained."""
        return self._inner.accuracy

    @property
    def title(self) -> str:
        """One line that says what this is."""
        return f"Jointness in the average of {self._inner.average.formula}"

    def findings(self) -> list[str]:
        """Return the main conclusions in plain sentences, the most important first."""
        frame, found = self._inner.frame, []
        first, second = frame["both"] + frame["first_only"], frame["both"] + frame["second_only"]
        frame = frame[first.between(_OPEN, 1 - _OPEN) & second.between(_OPEN, 1 - _OPEN)]
        for relation, words in [
            ("substitutes", "Substitutes, which stand in for each other"),
            ("complements", "Complements, which tend to be in together"),
        ]:
            chosen = frame.loc[frame["relation"] == relation, "jointness"]
            if len(chosen):
                named = (f"{a} with {b} ({value:.1f})" for (a, b), value in chosen.items())
                found.append(f"{words}: {listing(named, 5)}.")
        for (a, b), row in frame[frame["relation"] == "substitutes"].head(1).iterrows():
            found.append(
                f"At least one of {a} and {b} is in the model with probability "
                f"{percent(1 - row['neither'])}, and both with {percent(row['both'])}."
            )
        return found or ["No two terms that are in doubt are clearly substitutes or complements."]

    def cautions(self) -> list[Caution]:
        """Return the reasons for care with this result, each with what to do about it."""
        return list(self._inner.average.searched.cautions)

    def tables(self) -> dict[str, Table]:
        """Return the table ``jointness``."""
        frame = self._inner.frame
        caption = (
            "The probability that both terms, just one or neither is in the model. Jointness is "
            "the log odds ratio: below −1 for substitutes and above 1 for complements. A model "
            "prior can add to it, as the default does by letting terms share an inclusion rate."
        )
        if len(frame) > _SHOWN:
            caption += f" These are the {_SHOWN} most correlated of {len(frame):,} pairs."
        shown = frame.head(_SHOWN).drop(columns="ley_steel")
        table = Table("Jointness", shown, self.accuracy, caption)
        heads = {
            "both": "Both",
            "first_only": "First only",
            "second_only": "Second only",
            "neither": "Neither",
            "jointness": "Jointness",
            "correlation": "Correlation",
            "relation": "Relation",
        }
        stub = ["First term", "Second term"]
        return {"jointness": formatted(table, probabilities(*CELLS), heads, stub)}

    def to_dict(self) -> dict[str, Any]:
        """Return what ``--json`` prints: plain values, with None for one that does not exist."""
        pairs = self._inner.frame.reset_index().to_dict("records")
        return plain({"pairs": pairs, "accuracy": self.accuracy, "cautions": self.cautions()})
