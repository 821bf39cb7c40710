"""Which models are allowed, and their prior weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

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
        term always has those that it owns, which the kernel and the sampler rely on.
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

    @cached_property
    def widths(self) -> Ints:
        """The number of coefficients in each term."""
        return np.bincount(self.owner[self.owner >= 0], minlength=len(self.terms))

    @property
    def regular(self) -> bool:
        """Whether every term adds some columns, and always the same ones."""
        return self.recode is None and bool(self.widths.all())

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
        return self.size_weight[models.sum(axis=1)] + models @ self.term_weight

    def _has_room(self, models: Bools) -> Bools:
        return self.columns(models)[:, self.owner >= 0].sum(axis=1) <= self.max_columns

    def allows(self, models: Bools) -> Bools:
        """Mark the models that meet the constraints."""
        allowed = (models.sum(axis=1) <= self.max_size) & models[:, self.forced].all(axis=1)
        for term, parents in enumerate(self.parents):
            if parents:
                allowed &= ~models[:, term] | models[:, parents].all(axis=1)
        return allowed & self._has_room(models)

    def every_model(self) -> Bools:
        """Return the models allowed, the smallest first."""
        if self.recode is None:
            return self._grown(self.max_columns)
        models = self._grown(int(self.widths.sum()))
        return models[self._has_room(models)]

    def _grown(self, max_columns: int) -> Bools:
        # A term needs more than any of its parents does, so this order puts parents first.
        order = np.argsort([len(parents) for parents in self.parents], kind="stable")
        order = order[~self.forced[order]]
        level, last = self.forced[None], np.array([-1])
        found = [level]
        for _ in range(self.max_size - int(self.forced.sum())):
            room = max_columns - level @ self.widths
            can_add = (np.arange(len(order)) > last[:, None]) & (
                self.widths[order] <= room[:, None]
            )
            for position, term in enumerate(order):
                if self.parents[term]:
                    can_add[:, position] &= level[:, self.parents[term]].all(axis=1)
            rows, last = np.nonzero(can_add)
            if not len(rows):
                break
            level = level[rows]
            level[np.arange(len(rows)), order[last]] = True
            found.append(level)
        return np.concatenate(found)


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
        return self.size_weight[members.sum(axis=1)] + members @ self.term_weight

    def every_model(self) -> Bools:
        """Return the models allowed."""
        return self.models


Space = Subsets | Listed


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
    """

    n_models: int
    n_saturated: int
    log_total: float
    inclusion: Floats
    sizes: Floats
