"""The models of an average and their prior, worked out apart from the average's own sums."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import gammaln, log_softmax, logit, logsumexp, softmax

from bayesreg import priors
from bayesreg._averaging.averaged import Averaged
from bayesreg._averaging.space.constraints import Constraints
from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._data.design.design import Design
from bayesreg._display.wording import counted
from bayesreg._validation.twins.model_priors import log_determinants, with_mean
from bayesreg.priors._models import undiluted

MOST_MODELS, MOST_LISTED = 64, 2**22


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
        n = average.model.observations
        return cls(average.design, average.rules, average.model_prior, n)

    @cached_property
    def margins(self) -> Bools:
        """Whether heredity looks, for each term by row, at each other. If weak, at the nearest."""
        margins = np.zeros((len(self.design.encoder.terms),) * 2, bool)
        if self.rules.heredity and not self.rules.listed:
            for term, own in enumerate(self.design.encoder.parents):
                margins[term, list(own)] = True
        return margins & ~(margins @ margins) if self.rules.heredity == "weak" else margins

    @cached_property
    def choosers(self) -> Bools:
        """The terms that need just one of several margins."""
        return (self.margins.sum(axis=1) > 1) & (self.rules.heredity == "weak")

    @cached_property
    def needs(self) -> Bools:
        """Whether each term, by row, needs each other."""
        needs = self.margins & ~self.choosers[:, None]
        for group in self.rules.together:
            terms = list(map(self.design.encoder.term_index, group))
            needs[np.ix_(terms, terms)] = True
        for term in np.flatnonzero(needs.any(axis=0)):  # Warshall's closure
            needs[needs[:, term]] |= needs[term]
        return needs & ~np.eye(len(needs), dtype=bool)

    @cached_property
    def groups(self) -> Bools:
        """For each term, by row, those that come and go with it, itself included."""
        return self.needs & self.needs.T | np.eye(len(self.needs), dtype=bool)

    @cached_property
    def leads(self) -> Bools:
        """The first term of each group."""
        return ~np.tril(self.groups, -1).any(axis=1)

    def size(self, members: Bools) -> Ints:
        """Return each model's number of terms, in which a group counts once."""
        return members[:, self.leads].sum(axis=1)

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

    @cached_property
    def base(self) -> priors.ModelPrior:
        """The prior before any dilution."""
        return undiluted(self.prior)

    @property
    def max_size(self) -> int:
        """The most terms in a model."""
        most = [int(self.leads.sum()), self.rules.max_size]
        if isinstance(self.base, priors.Size) and self.base.p:
            most.append(int(np.flatnonzero(np.array(self.base.p))[-1]))
        return min(each for each in most if each is not None)

    def admits(self, models: Bools, term: int) -> Bools:
        """Mark the models that have what a term needs from outside its group."""
        found, group = (
            models[:, self.needs[term] & ~self.groups[term]].all(axis=1),
            self.groups[term],
        )
        for options in self.margins[group & self.choosers]:
            found &= (models | group)[:, options].any(axis=1)
        return found

    def _has_probability(self, models: Bools) -> Bools:
        if not (isinstance(self.base, priors.Size) and self.base.p):
            return np.ones(len(models), bool)
        return np.isin(self.size(self.members(models)), np.flatnonzero(np.array(self.base.p)))

    def allows(self, models: Bools) -> Bools:
        """Mark the models that meet the constraints."""
        if self.rules.listed:
            return self._unsaturated(models)
        children = self.needs.any(axis=1)
        needed = self.forced | (1.0 * models[:, children] @ self.needs[children] > 0)
        allowed = np.all(models | ~needed, axis=1) & (self.size(models) <= self.max_size)
        allowed &= np.all(
            models @ self.margins[self.choosers].T | ~models[:, self.choosers], axis=1
        )
        return allowed & self._unsaturated(models) & self._has_probability(models)

    def every_model(self, among: Bools | None = None) -> Bools:
        """Return the models allowed or, for subsets, those ``among`` some terms, of any size."""
        encoder = self.design.encoder
        if self.rules.listed:
            return encoder.candidates[self._unsaturated(encoder.candidates)]
        models, todo = self.forced[None], self.leads & ~self.forced
        todo &= True if among is None else among
        # A group waits for all that has a say in it, and for a margin only if nothing else is in.
        waiting = (
            self.margins & (self.choosers & ~self.margins[:, self.forced].any(axis=1))[:, None]
        )
        waiting &= ~np.any(self.margins & self.needs, axis=1, keepdims=True)
        waits = self.groups @ (self.needs | waiting) @ self.groups & ~self.groups
        while todo.any():
            term = int(np.argmin(np.where(todo, waits[:, todo].sum(axis=1), np.inf)))
            larger = models[self.admits(models, term) & (self.size(models) < self.max_size)]
            larger[:, self.groups[term]], todo[term] = True, False
            # Where columns are recoded, a larger model can have fewer of them.
            models = np.vstack(
                [models, larger if encoder.recodes else larger[self._unsaturated(larger)]]
            )
            if len(models) > MOST_LISTED:
                raise BayesregError(
                    "The twin cannot count the models of each size under these constraints. Set "
                    "max_size, or check the average's best_model."
                )
        models = models[self._unsaturated(models)]
        return models if among is not None else models[self._has_probability(models)]

    @cached_property
    def weights(self) -> tuple[Floats, Floats]:
        """The log prior weight of each number of free groups, and of each term."""
        prior, terms, free = self.base, self.design.encoder.terms, self.leads & ~self.forced
        if type(prior) is priors.Size:
            return self._by_size(prior), np.zeros(len(terms))
        inside = np.arange(free.sum() + 1)
        sizes, each = np.zeros(len(inside)), np.zeros(len(terms))
        if type(prior) is priors.BetaBinomial:
            sizes += gammaln(prior.a + inside) + gammaln(prior.b + inside[::-1])
        elif type(prior) is priors.Bernoulli:
            p: Any = prior.p
            each += logit([p.get(term, 0.5) for term in terms] if isinstance(p, dict) else p)
        elif type(prior) is not priors.Uniform:  # a user's own, whose weights are its definition
            sizes += prior.size_weights(int(free.sum()))
            each += prior.term_weights(terms, self.forced)
        return sizes, np.where(free, each, 0.0)

    def _by_size(self, prior: priors.Size) -> Floats:
        """Divide each size's probability among the models of that size."""
        rules = self.rules if self.rules.listed else replace(self.rules, max_size=self.max_size)
        even = replace(self, rules=rules, prior=priors.BetaBinomial())
        if self.rules.listed or not (sums := sum_prior(even)):
            models = even.every_model()
            sums = sum_listed(even, models, even.log_weight(models))
        start, free = int(np.sum(self.leads & self.forced)), len(even.weights[0]) - 1
        now = sums.sizes[start : start + free + 1]
        if prior.mean is None:
            wanted = np.pad(np.array(prior.p), (0, len(sums.sizes)))[start : start + free + 1]
        else:
            wanted = with_mean(prior.mean - start, now > 0)
        with np.errstate(divide="ignore"):
            return even.weights[0] + np.log(wanted * (now > 0)) - np.log(np.where(now > 0, now, 1))

    @cached_property
    def _volumes(self) -> Callable[[Bools], Floats]:
        return log_determinants(self.design)

    def log_weight(self, models: Bools) -> Floats:
        """Return the log prior probabilities of some models, up to a constant."""
        members, (sizes, each) = self.members(models), self.weights
        found = sizes[self.size(members & ~self.forced)] + members @ each
        if isinstance(self.prior, priors.Dilution):
            found += self.prior.power * self._volumes(members)
        return found


@dataclass(frozen=True, eq=False)
class Sums:
    """The probabilities of terms and of sizes under one weighting, and the log of its total.

    Attributes
    ----------
    log_odds : (T,) array
        Of inclusion. NaN stands for anything that was not found.
    models, log_weights : (m, T) and (m,) arrays
        Every model or, with ``states``, those visited. The weights include the prior's.
    states : (chains, sweeps) int array or None
        Where each chain stood after each sweep.
    total_error, inclusion_error, size_error : float or array
        Monte Carlo standard errors.
    """

    log_total: float
    log_odds: Floats
    sizes: Floats
    models: Bools
    log_weights: Floats
    states: Ints | None = None
    total_error: float = 0.0
    inclusion_error: Floats | float = 0.0
    size_error: Floats | float = 0.0

    def pick(self, count: int, rng: np.random.Generator) -> Ints:
        """Return about ``count`` draws of models, in rows that are independent of each other."""
        if self.states is None:
            return rng.choice(len(self.models), (count, 1), p=softmax(self.log_weights))
        return np.tile(self.states, max(1, count // self.states.size))


def sum_listed(choices: Choices, models: Bools, log_weights: Floats) -> Sums:
    """Add up every model."""
    members = choices.members(models)
    sizes = np.bincount(choices.size(members), softmax(log_weights), members.shape[1] + 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        odds = [_log_sum(log_weights[has]) - _log_sum(log_weights[~has]) for has in members.T]
    return Sums(_log_sum(log_weights), np.array(odds), sizes, models, log_weights)


def _log_sum(logs: Floats) -> float:
    top = logs.max(initial=-np.inf)
    return float(top + np.log(np.exp(logs - top).sum()))


def sum_prior(choices: Choices) -> Sums | None:
    """Add up the prior of models that are too many to list, unless it is diluted or tangled.

    The terms that others need are listed. Given those, the rest are counted size by size.
    """
    encoder, (size_weight, each), forced = choices.design.encoder, choices.weights, choices.forced
    count, widths = len(forced), np.bincount(encoder.owner + 1, minlength=len(forced) + 1)[1:]
    room = choices.most_columns - encoder.has_intercept
    crowded = np.sort(widths)[::-1][: choices.max_size + np.sum(~choices.leads)].sum() > room
    listed = (choices.needs | choices.margins).any(axis=0) | forced | (crowded & (widths != 1))
    diluted = choices.base is not choices.prior
    if np.sum(listed & choices.leads & ~forced) > 12 or (crowded and encoder.recodes) or diluted:
        return None
    cores = choices.every_model(listed)
    most = min(choices.max_size, room if crowded and widths.all() else count)
    added = np.arange(most + 1) - choices.size(cores)[:, None]
    fits = (added <= room - (cores @ widths)[:, None]) | ~crowded
    by_size = np.pad(size_weight, (int(np.sum(forced & choices.leads)), 0))[: most + 1]

    def sizes(without: int) -> Floats:
        alive = ~cores[:, without] if without >= 0 else np.ones(len(cores), bool)
        logs = np.where((added == 0) & alive[:, None], (cores @ each)[:, None], -np.inf)
        for term in np.flatnonzero(~listed & (np.arange(count) != without)):
            can = choices.admits(cores, int(term))
            logs[can, 1:] = np.logaddexp(logs[can, 1:], logs[can, :-1] + each[term])
        return np.logaddexp.reduce(np.where(fits, logs, -np.inf)) + by_size

    whole, odds = sizes(-1), np.full(count, np.nan)
    total, affordable = logsumexp(whole), 10**7 // (added.size * count) + 1
    for term in np.linspace(0, count - 1, min(count, affordable, 100)).astype(int):
        out = min(np.logaddexp.reduce(sizes(term)) - total, 0)
        with np.errstate(divide="ignore"):
            odds[term] = np.log(-np.expm1(out)) - out
    return Sums(total, odds, np.pad(softmax(whole), (0, count - most)), cores[:0], np.empty(0))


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
