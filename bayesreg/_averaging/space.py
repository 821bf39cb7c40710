"""Which models are allowed, and their prior weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesreg._core.arrays import Bools, Floats, Ints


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


Space = Subsets | Listed


@dataclass(frozen=True, eq=False)
class Census:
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
