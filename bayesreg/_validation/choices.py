"""The models of an average and their prior, worked out apart from the average's own sums."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import gammaln, log_softmax

from bayesreg import priors
from bayesreg._averaging.averaged import Averaged
from bayesreg._averaging.constraints import Constraints
from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.errors import BayesregError
from bayesreg._data.design import Design
from bayesreg._display.wording import counted

MOST_MODELS = 64


@dataclass(frozen=True, eq=False)
class Choices:
    """What the user asked to average over.

    A model is a row of booleans: its terms or, in a list of formulas, its columns.
    """

    design: Design
    rules: Constraints
    prior: priors.ModelPrior
    n: int  # the observations that BIC counts

    @classmethod
    def of(cls, average: Averaged) -> "Choices":
        """Read an average's arguments, and none of its results."""
        rules, prior = average.rules, average.model_prior
        if (
            rules.together
            or rules.heredity == "weak"
            or type(prior) in (priors.Size, priors.Dilution)
        ):
            raise BayesregError(
                "PyMC's twin does not know together, weak heredity, or the priors size and "
                "dilution. Check the average's best_model."
            )
        return cls(average.design, rules, prior, average.model_class.observations)

    @cached_property
    def needs(self) -> Bools:
        """Whether each term, by row, needs each other."""
        parents = self.design.encoder.parents
        needs = np.zeros((len(self.design.encoder.terms),) * 2, bool)
        for term, own in enumerate(
            parents if self.rules.heredity and not self.rules.listed else ()
        ):
            needs[term, list(own)] = True
        return needs

    @cached_property
    def forced(self) -> Bools:
        """The terms that are in every model."""
        named = list(map(self.design.encoder.term_index, self.rules.always))
        return np.isin(range(len(self.needs)), named) | self.needs[named].any(axis=0)

    def columns(self, models: Bools) -> Bools:
        """Return the columns, (m, K), of m models."""
        encoder = self.design.encoder
        if self.rules.listed:
            return models
        if encoder.recodes:
            return encoder.columns_of(models)
        return np.pad(models, [(0, 0), (0, 1)], constant_values=True)[:, encoder.owner]

    def members(self, models: Bools) -> Bools:
        """Return the terms, (m, T), of m models."""
        encoder = self.design.encoder
        if not self.rules.listed:
            return models
        if encoder.scope.submodels is None:
            return models @ (encoder.owner[:, None] == np.arange(len(encoder.terms)))
        return encoder.layout.members[self._positions(models)]

    def _positions(self, models: Bools) -> list[int]:
        listed = list(map(bytes, self.design.encoder.candidates))
        return [listed.index(bytes(model)) for model in models]

    def labels(self, models: Bools) -> list[str]:
        """Return a name for each model."""
        encoder = self.design.encoder
        if self.rules.listed:
            return [f"the model {encoder.formulas[i]}" for i in self._positions(models)]
        terms = np.array(encoder.terms, dtype=object)
        return [f"the model {' + '.join(terms[model]) or 'with no terms'}" for model in models]

    @property
    def most_columns(self) -> int:
        """The most coefficients in a model: fewer than the observations, and at most the rows."""
        return min(self.n - 1, self.design.summary.n)

    def _unsaturated(self, models: Bools) -> Bools:
        return self.columns(models).sum(axis=1) <= self.most_columns

    @property
    def max_size(self) -> int:
        """The most terms in a model."""
        most = self.rules.max_size
        return len(self.needs) if most is None else min(most, len(self.needs))

    def allows(self, models: Bools) -> Bools:
        """Mark the models that meet the constraints."""
        if self.rules.listed:
            return self._unsaturated(models)
        children = self.needs.any(axis=1)
        needed = self.forced | (1.0 * models[:, children] @ self.needs[children] > 0)
        allowed = np.all(models | ~needed, axis=1) & (models.sum(axis=1) <= self.max_size)
        return allowed & self._unsaturated(models)

    def every_model(self, among: Bools | None = None) -> Bools:
        """Return the models allowed or, for subsets, those ``among`` some of the terms."""
        encoder = self.design.encoder
        if self.rules.listed:
            return encoder.candidates[self._unsaturated(encoder.candidates)]
        models, order = self.forced[None], np.argsort(self.needs.sum(axis=1), kind="stable")
        for term in order if among is None else order[among[order]]:  # parents come first
            can = models[:, self.needs[term]].all(axis=1) & ~models[:, term]
            larger = models[can & (models.sum(axis=1) < self.max_size)]
            larger[:, term] = True
            # Where columns are recoded, a larger model can have fewer of them.
            models = np.vstack(
                [models, larger if encoder.recodes else larger[self._unsaturated(larger)]]
            )
        return models[self._unsaturated(models)]

    @cached_property
    def weights(self) -> tuple[Floats, Floats]:
        """The log prior weight of each number of free terms, and of each term."""
        prior, terms, free = self.prior, self.design.encoder.terms, ~self.forced
        sizes, each = _DERIVED.get(type(prior), _as_declared)(prior, terms, free)
        return sizes + np.zeros(free.sum() + 1), np.where(free, each, 0.0)

    def log_weight(self, models: Bools) -> Floats:
        """Return the log prior probabilities of some models, up to a constant."""
        members, (sizes, each) = self.members(models), self.weights
        return sizes[members[:, ~self.forced].sum(axis=1)] + members @ each


def _beta_binomial(prior: priors.BetaBinomial, terms: tuple[str, ...], free: Bools) -> Any:
    inside = np.arange(free.sum() + 1)
    return gammaln(prior.a + inside) + gammaln(prior.b + inside[::-1]), 0.0


def _bernoulli(prior: priors.Bernoulli, terms: tuple[str, ...], free: Bools) -> Any:
    given: Any = prior.p
    p = np.array([given.get(term, 0.5) for term in terms] if isinstance(given, dict) else given)
    return 0.0, np.log(p) - np.log1p(-p)


def _as_declared(prior: priors.ModelPrior, terms: tuple[str, ...], free: Bools) -> Any:
    """Read a user's own prior, whose weights are its definition."""
    return prior.size_weights(int(free.sum())), prior.term_weights(terms, ~free)


_DERIVED: dict[type, Callable[[Any, tuple[str, ...], Bools], Any]] = {
    priors.Uniform: lambda prior, terms, free: (0.0, 0.0),
    priors.BetaBinomial: _beta_binomial,
    priors.Bernoulli: _bernoulli,
}


def few_models(
    average: Averaged, purpose: str, remedy: str, most: int = MOST_MODELS
) -> tuple[Bools, Floats]:
    """Return the models allowed and their log prior probabilities, if they are few."""
    if average.n_models > most:
        raise BayesregError(
            f"{purpose} is limited to {most:,} models, such as every subset of "
            f"{most.bit_length() - 1} terms, and this average has "
            f"{counted(average.n_models, 'model')}. {remedy}"
        )
    choices = Choices.of(average)
    models = choices.every_model()
    return models, log_softmax(choices.log_weight(models))
