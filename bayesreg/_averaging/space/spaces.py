"""Which models are allowed, and their prior weights."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import TopologicalSorter

import numpy as np

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._display.wording import counted

MOST_LISTED = 2**22
_MOST_CELLS = 2**29  # models times columns


@dataclass(frozen=True, eq=False)
class Subsets:
    """Every subset of T terms that meets the constraints. A model is a row of T booleans.

    A model's prior weight, before it is normalised over the models allowed, is
    ``exp(size_weight[number of terms] + sum of term_weight over its terms)``.

    Attributes
    ----------
    terms : tuple of str
    owner : (k,) int array
        The term of each coefficient; -1 for the intercept, which is in every model. Only
        `columns` says which coefficients a model has.
    parents : tuple of tuple of int
        For each term, all the terms that it needs. Empty tuples when heredity is off.
    forced : (T,) bool array
        Terms that are in every model. The parents of a forced term are forced too.
    max_size : int
        The most terms in a model, forced ones included.
    max_columns : int
        The most coefficients besides the intercept. A model with more is saturated.
    size_weight : (T + 1,) array
    term_weight : (T,) array
        Both are finite logarithms.
    recode : callable or None
        Gives the models' coefficients where a term's depend on the other terms. With None, each
        term always has those that it owns, which the kernel and the sampler rely on. A smooth is a
        term that owns none, and is marked after the coefficients.
    either : tuple of (int, tuple of int)
        Terms, each with some others of which it needs at least one. No such term is forced.
    closed : tuple of int
        Numbers of terms, below ``max_size``, that no model may have.
    dilution : callable or None
        Gives what is added to each model's log weight. It is never positive.
    """

    terms: tuple[str, ...]
    owner: Ints
    parents: tuple[tuple[int, ...], ...]
    forced: Bools
    max_size: int
    max_columns: int
    size_weight: Floats
    term_weight: Floats
    recode: Callable[[Bools], Bools] | None = None
    either: tuple[tuple[int, tuple[int, ...]], ...] = ()
    closed: tuple[int, ...] = ()
    dilution: Callable[[Bools], Floats] | None = None

    @cached_property
    def widths(self) -> Ints:
        """The number of coefficients in each term."""
        return np.bincount(self.owner[self.owner >= 0], minlength=len(self.terms))

    @property
    def compilable(self) -> bool:
        """Whether the space has only the rules that the compiled searches know."""
        return not (self.recode or self.either or self.closed or self.dilution)

    @property
    def regular(self) -> bool:
        """Whether it is compilable, and every term adds some columns."""
        return self.compilable and bool(self.widths.all())

    def size(self, models: Bools) -> Ints:
        """Return each model's number of terms."""
        return models.sum(axis=1)

    def columns(self, models: Bools) -> Bools:
        """Return the coefficients, (m, k), that each of m models has."""
        if self.recode is not None:
            return self.recode(models)
        return np.column_stack([models, np.ones(len(models), bool)])[:, self.owner]

    def members(self, models: Bools) -> Bools:
        """Return the terms, (m, T), that each of m models has."""
        return models

    def log_weight(self, models: Bools) -> Floats:
        """Return each model's log prior weight, not normalised."""
        weights = self.size_weight[self.size(models)] + models @ self.term_weight
        return weights + self.dilution(models) if self.dilution else weights

    def _has_room(self, models: Bools) -> Bools:
        return (
            self.columns(models)[:, np.flatnonzero(self.owner >= 0)].sum(axis=1) <= self.max_columns
        )

    def allows(self, models: Bools) -> Bools:
        """Mark the models that meet the constraints."""
        size = self.size(models)
        allowed = (size <= self.max_size) & models[:, self.forced].all(axis=1)
        for closed in self.closed:
            allowed &= size != closed
        for term, options in self.either:
            allowed &= ~models[:, term] | models[:, options].any(axis=1)
        for term, parents in enumerate(self.parents):
            if parents:
                allowed &= ~models[:, term] | models[:, parents].all(axis=1)
        return allowed & self._has_room(models)

    def every_model(self) -> Bools:
        """Return the models allowed, the smallest first."""
        models = self._grown(int(self.widths.sum()) if self.recode else self.max_columns)
        return models[self.allows(models)] if self.recode or self.closed else models

    def leaning(self) -> dict[int, set[int]]:
        """Return, for each term, all those that have a say in whether it may enter."""
        needs = dict(enumerate(map(set, self.parents)))
        for term, options in self.either:
            needs[term].update(options)
        return needs

    def order(self) -> Ints:
        """Return the terms, each after those that it leans on."""
        if self.either:
            return np.array([*TopologicalSorter(self.leaning()).static_order()])
        # A term needs more than any of its parents does.
        return np.argsort([len(parents) for parents in self.parents], kind="stable")

    def admits(self, models: Bools, term: int) -> Bools:
        """Mark the models that have what a term needs."""
        found = models[:, self.parents[term]].all(axis=1)
        for options in (options for own, options in self.either if own == term):
            found &= models[:, options].any(axis=1)
        return found

    def _grown(self, max_columns: int) -> Bools:
        order, leaning = self.order(), self.leaning()
        order = order[~self.forced[order]]
        level, last = self.forced[None], np.array([-1])
        found = [level]
        for _ in range(self.max_size - int(self.forced.sum())):
            room = max_columns - level @ self.widths
            can_add = (np.arange(len(order)) > last[:, None]) & (
                self.widths[order] <= room[:, None]
            )
            for position, term in enumerate(order):
                if leaning[term]:
                    can_add[:, position] &= self.admits(level, term)
            rows, last = np.nonzero(can_add)
            if not len(rows):
                break
            level = level[rows]
            level[np.arange(len(rows)), order[last]] = True
            found.append(level)
        return np.concatenate(found)


@dataclass(frozen=True, eq=False, kw_only=True)
class Tied(Subsets):
    """Subsets in which some terms enter together, and count as one. They are each other's parents.

    ``unit`` numbers each term's group. A search visits `merged`, where a group is a single term.
    """

    unit: Ints

    @cached_property
    def first(self) -> Ints:
        """The first term of each group, which carries the group's weight."""
        return np.unique(self.unit, return_index=True)[1]

    @property
    def compilable(self) -> bool:
        """Only `merged` can be."""
        return False

    @cached_property
    def merged(self) -> Subsets:
        """The same models, as subsets of the groups."""
        unit, names = self.unit, np.array(self.terms, object)

        def units(terms: tuple[int, ...]) -> set[int]:
            return set(unit[list(terms)].tolist())

        def on_terms[T](function: Callable[[Bools], T] | None) -> Callable[[Bools], T] | None:
            return None if function is None else lambda models: function(models[:, unit])

        return Subsets(
            tuple(" + ".join(names[unit == own]) for own in range(len(self.first))),
            np.r_[unit, -1][self.owner],
            tuple(tuple(sorted(units(self.parents[t]) - {unit[t]})) for t in self.first),
            self.forced[self.first],
            self.max_size,
            self.max_columns,
            self.size_weight[: len(self.first) + 1],
            self.term_weight[self.first],
            on_terms(self.recode),
            tuple((int(unit[term]), tuple(sorted(units(any_of)))) for term, any_of in self.either),
            self.closed,
            on_terms(self.dilution),
        )

    def size(self, models: Bools) -> Ints:
        """Return each model's number of groups."""
        return models[:, self.first].sum(axis=1)

    def by_size(self, values: Floats) -> Floats:
        """Lengthen values for each size of `merged` to those of this space."""
        return np.pad(values, (0, len(self.terms) - len(self.first)))

    def every_model(self) -> Bools:
        """Return the models allowed, the smallest first."""
        return self.merged.every_model()[:, self.unit]


@dataclass(frozen=True, eq=False)
class Listed:
    """The user's own formulas. A model is a row of k booleans, one for each coefficient.

    Two formulas may code the same term differently, so terms alone do not identify a model.
    Row i of ``held`` marks the terms of model i.
    """

    terms: tuple[str, ...]
    owner: Ints
    models: Bools
    held: Bools
    size_weight: Floats
    term_weight: Floats
    dilution: Callable[[Bools], Floats] | None = None

    def size(self, models: Bools) -> Ints:
        """Return each model's number of terms."""
        return self.members(models).sum(axis=1)

    def columns(self, models: Bools) -> Bools:
        """Return the coefficients, (m, k), that each of m models has."""
        return models

    def members(self, models: Bools) -> Bools:
        """Return the terms, (m, T), that each of m models has."""
        place = {bytes(model): i for i, model in enumerate(self.models)}
        return self.held[[place[bytes(model)] for model in models]]

    def log_weight(self, models: Bools) -> Floats:
        """Return each model's log prior weight, not normalised."""
        members = self.members(models)
        weights = self.size_weight[members.sum(axis=1)] + members @ self.term_weight
        return weights + self.dilution(members) if self.dilution else weights

    def every_model(self) -> Bools:
        """Return the models allowed."""
        return self.models


Space = Subsets | Listed


def unweighted[S: Space](space: S) -> S:
    """Return the same models, all equally probable."""
    zeros = {name: 0 * getattr(space, name) for name in ("size_weight", "term_weight")}
    return replace(space, **zeros, dilution=None)


def can_list(space: Space, n_models: int, most: int = MOST_LISTED) -> bool:
    """Return whether so many models can all be held at once."""
    return n_models <= most and n_models * len(space.owner) <= _MOST_CELLS


def too_many_to_list(n_models: int) -> BayesregError:
    """Return the refusal for terms whose models must all be listed."""
    return BayesregError(
        f"There are {counted(n_models, 'model')}, and each must be refitted, because a term's "
        f"columns depend on the other terms. That is limited to {MOST_LISTED:,} (fewer with over "
        "128 columns). Put the margins of each interaction in the formula, as in x + g:x + k:x, "
        "leave out an interaction that has empty cells, or set max_size."
    )


@dataclass(frozen=True, eq=False)
class PriorSums:
    """The prior over a space of models, summed exactly.

    Attributes
    ----------
    n_models : int
        The models allowed.
    n_saturated : int
        The models excluded only because they leave no residual degree of freedom.
    log_total : float
        The log of the sum of the allowed models' prior weights.
    inclusion : (T,) array
    sizes : (T + 1,) array
        Prior probabilities of each term and of each number of terms.
    error : float
        If the sums had to be sampled, a standard error that covers ``log_total`` and the
        probabilities.
    """

    n_models: int
    n_saturated: int
    log_total: float
    inclusion: Floats
    sizes: Floats
    error: float = 0.0
