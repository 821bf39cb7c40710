"""Priors on which terms are in the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betaln, gammaln, logit, softmax

from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.errors import BayesregError
from bayesreg.priors._base import Declared, OneOrEach, spread
from bayesreg.priors._short_form import parse_short_form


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


@dataclass(frozen=True)
class Size(ModelPrior):
    """A prior on the number of terms. Short form: ``size(mean=3)`` or ``size([1, 2, 2, 1])``.

    The number counts terms as ``max_size`` does, forced ones included. Models of one size are
    equally probable, however many the constraints allow.

    Parameters
    ----------
    p : sequence or dict, optional
        The relative probability of each size: in order from 0, or by size. One that is left out
        gets zero.
    mean : float, optional
        The expected size, in place of ``p``. The free terms then have a beta-binomial(1, b) prior
        on their number, with the b that gives this mean (Ley and Steel, 2009).
    """

    name = "size"
    p: Sequence[float] | Mapping[int, float] | None = None
    mean: float | None = None

    def __post_init__(self) -> None:
        if (self.p is None) == (self.mean is None) or isinstance(self.p, int | float):
            raise BayesregError(
                "The prior size needs either the expected size, as in size(mean=3), or the "
                "probability of each size from 0, as in size([0.1, 0.4, 0.5])."
            )
        if self.p is None:
            return self._check("mean", 0, 1e6)
        if hasattr(self.p, "items"):
            given = dict(self.p.items())
            if not all(isinstance(size, int | np.integer) and 0 <= size < 1e5 for size in given):
                raise BayesregError("In the prior size, the keys of p must be numbers of terms.")
            each = [given.get(size, 0) for size in range(max(given, default=0) + 1)]
            object.__setattr__(self, "p", each)
        self._check_each("p", -np.inf, np.inf)
        if not isinstance(self.p, tuple) or min(self.p, default=0) < 0 or not any(self.p):
            raise BayesregError("In the prior size, p must not be negative, nor all zero.")

    def describe(self) -> str:
        """Return the prior in words, for a report's methods paragraph."""
        if self.p is not None:
            return "the supplied prior on the number of terms"
        return f"a beta-binomial prior on the number of terms, with mean {self.mean:g}"

    def size_weights(self, count: int) -> Floats:
        """Return the weights that make all sizes equally probable, which the prior then tilts."""
        return BetaBinomial().size_weights(count)


def size_probabilities(prior: Size, possible: Bools, forced: int, free: int) -> Floats:
    """Return the log probability of each size, up to a constant, given those that can occur."""
    sizes = np.flatnonzero(possible)
    span = f"these models have from {sizes[0]} to {sizes[-1]} terms, forced ones included"
    if prior.mean is None:
        p = np.trim_zeros(np.array(prior.p), "b")
        if len(p) > len(possible) or not p @ possible[: len(p)]:
            raise BayesregError(f"The prior size allows {len(p) - 1} terms, but {span}.")
        with np.errstate(divide="ignore"):
            return np.log(np.pad(p, (0, len(possible) - len(p))) * possible)
    if not sizes[0] < prior.mean < sizes[-1]:
        raise BayesregError(
            f"The prior size expects {prior.mean:g} terms, but {span}. Give a mean in between."
        )
    from scipy.optimize import brentq

    out, found = free - (sizes - forced), np.full(len(possible), -np.inf)

    def logs(log_b: float) -> Floats:
        rising = np.r_[0, np.cumsum(np.log(np.exp(log_b) + np.arange(free)))]
        return rising[out] - gammaln(out + 1)

    def excess(log_b: float) -> float:
        return float(softmax(logs(log_b)) @ sizes - prior.mean)

    if excess(-60) < 0:  # a cap on the size leaves no beta-binomial(1, b) with so large a mean
        most = excess(-60) + prior.mean
        raise BayesregError(
            f"Under these constraints the prior size can expect at most {most:.3g} terms. Give a "
            "smaller mean, or each size's probability."
        )
    found[sizes] = logs(brentq(excess, -60, 60, xtol=1e-14))
    return found


@dataclass(frozen=True)
class Dilution(ModelPrior):
    """George's (2010) prior, which discounts models of correlated terms. Short form: ``dilution``.

    A model's weight under ``base`` is multiplied by det R to the ``power``, where R is the
    correlation matrix of its columns. Correlation within a term, and with the term's margins, does
    not count, so neither contrasts nor origins matter.

    Parameters
    ----------
    power : float
    base : str
        The short form of another prior on models.
    """

    name = "dilution"
    power: float = 1.0
    base: str = "beta-binomial"

    def __post_init__(self) -> None:
        self._check("power", 0, 100)
        if isinstance(self.base, ModelPrior):
            object.__setattr__(self, "base", str(self.base))
        undiluted(self)

    def describe(self) -> str:
        """Return the prior in words, for a report's methods paragraph."""
        return (
            f"{undiluted(self).describe()}, diluted by the determinant of each model's correlation "
            f"matrix to the power {self.power:g} (George, 2010)"
        )


def undiluted(prior: ModelPrior) -> ModelPrior:
    """Return the prior that weighs sizes and terms."""
    if not isinstance(prior, Dilution):
        return prior
    kinds: list[type[ModelPrior]] = [Uniform, BetaBinomial, Bernoulli, Size]
    return parse_short_form(prior.base, {kind.name: kind for kind in kinds}, "base of a dilution")
