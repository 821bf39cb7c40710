"""Priors on which terms are in the model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betaln, logit

from bayesreg._core.arrays import Bools, Floats
from bayesreg.priors._base import Declared, OneOrEach, spread


@dataclass(frozen=True)
class ModelPrior(Declared):
    """The base class of the priors on models. Subclass it for your own.

    A model's log weight is the `size_weights` of its number of terms, plus the `term_weights` of
    its terms. Both must be finite. The weights apply to the terms that are not forced in, and are
    normalised over the models allowed.
    """

    def size_weights(self, count: int) -> Floats:
        """Return the log weight of one model with each number of terms, from 0 to ``count``.

        Parameters
        ----------
        count : int
            The number of terms that are not forced in.
        """
        return np.zeros(count + 1)

    def term_weights(self, terms: Sequence[str], forced: Bools) -> Floats:
        """Return the log weight that each term adds to a model.

        Parameters
        ----------
        terms : list of str
        forced : bool array
            Which terms are in every model. Their weights play no part.
        """
        return np.zeros(len(terms))


@dataclass(frozen=True)
class Uniform(ModelPrior):
    """Every model is equally probable. Short form: ``uniform``."""

    name = "uniform"

    def describe(self) -> str:
        """Return the prior in words, for a report's methods paragraph."""
        return "a uniform prior over the models"


@dataclass(frozen=True)
class BetaBinomial(ModelPrior):
    """The default: terms share an inclusion rate that is Beta(a, b). Short form: ``beta-binomial``.

    Parameters
    ----------
    a, b : float
        With both 1, every number of terms is equally probable.
    """

    name = "beta-binomial"
    a: float = 1.0
    b: float = 1.0

    def __post_init__(self) -> None:
        self._check("a", 1e-9, 1e9)
        self._check("b", 1e-9, 1e9)

    def describe(self) -> str:
        """Return the prior in words, for a report's methods paragraph."""
        return f"a beta-binomial({self.a:g}, {self.b:g}) prior on the number of terms"

    def size_weights(self, count: int) -> Floats:
        """Return the log weight of one model with each number of terms, from 0 to ``count``."""
        chosen = np.arange(count + 1)
        return betaln(self.a + chosen, self.b + count - chosen)


@dataclass(frozen=True)
class Bernoulli(ModelPrior):
    """Each term is in with its own probability, independently. Short form: ``bernoulli(0.3)``.

    Parameters
    ----------
    p : float, sequence or dict
        One probability, or one for each term: in the order of ``inclusion`` or by name.
        Each lies strictly between 0 and 1; ``always`` forces a term in.
    """

    name = "bernoulli"
    p: OneOrEach

    def __post_init__(self) -> None:
        self._check_each("p", 0, 1)

    def describe(self) -> str:
        """Return the prior in words, for a report's methods paragraph."""
        each = f"{self.p:g}" if isinstance(self.p, float) else "as supplied for each term"
        return f"independent inclusion of the terms, with prior probability {each}"

    def term_weights(self, terms: Sequence[str], forced: Bools) -> Floats:
        """Return each term's prior log odds."""
        prior = self
        if isinstance(self.p, dict):  # a forced term needs no probability
            prior = Bernoulli({terms[i]: 0.5 for i in np.flatnonzero(forced).tolist()} | self.p)
        return logit(spread(prior, "p", terms))
