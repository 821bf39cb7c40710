"""What the corrected method needs of the models of one design, each of which is fitted once."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import NoPosteriorError
from bayesreg._models.laplace.estimates import Estimate
from bayesreg._models.laplace.separation import (
    Maximum,
    SeparatedError,
    maximise_likelihood,
)
from bayesreg._models.laplace.series import Problem
from bayesreg._models.likelihoods.newton import Responses
from bayesreg._models.parts import Parts
from bayesreg._models.solvers.aliasing import naming_aliases

REMEDY = "combine the terms"


@dataclass(frozen=True, eq=False)
class Fitter(ABC):
    """Some parts on their rows or, given ``fewer``, on fewer observations under the same prior."""

    parts: Parts
    fewer: Responses | None = None
    _known: dict[tuple[bytes, int | None], Estimate] = field(default_factory=dict)

    # How many of an average's leading models get `series` at first.
    expanded: ClassVar[int]
    # The error that the other models may leave in its log evidence.
    tolerated: ClassVar[float] = 0.0005

    @cached_property
    def maximum(self) -> Maximum:
        """The maximum-likelihood fit of every column, without the terms."""
        return maximise_likelihood(self.parts.responses, self.parts.design)

    @cached_property
    def problem(self) -> Problem:
        """The likelihood with the prior, without the terms."""
        parts = self.parts
        parts.responses.null  # noqa: B018 - refuses a response that is all zeros
        separated = self.fewer is not None or bool(self.maximum.separation)
        data = self.fewer or parts.responses
        return Problem(data, parts.design.rows.x, parts.coefficients, separated)

    def without(self, row: int) -> Self:
        """Return the fitter that lacks one observation of a row."""
        counts = self.parts.responses.counts.copy()
        counts[row] -= 1
        return type(self)(self.parts, replace(self.parts.responses, counts=counts))

    @contextmanager
    def in_words(self) -> Iterator[None]:
        """Name the terms in an error about aliased or separating columns."""
        design = self.parts.design
        try:
            with naming_aliases(design, REMEDY):
                yield
        except SeparatedError as error:
            own = maximise_likelihood(self.parts.responses, design.select(error.columns))
            raise NoPosteriorError(
                f"{own.separation or self.maximum.separation}. With a flat intercept, the prior "
                f"{self.parts.coefficients.prior.name} then gives infinite evidence and no "
                "posterior. Use the prior independent or g, whose tails are light, or fewer terms."
            ) from None

    @property
    @abstractmethod
    def draw_cost(self) -> float:
        """The work of one importance draw, in rows of a model without terms."""

    @abstractmethod
    def seconds(self, models: int) -> float:
        """Return roughly the time of a fit, or of an average of several models."""

    @abstractmethod
    def laplace(self, columns: Bools) -> Floats:
        """Return the plain Laplace log evidences and the greatest log likelihoods, (2, m)."""

    @abstractmethod
    def _series(self, columns: Bools) -> Iterator[tuple[int, Estimate]]:
        """Yield positions among m models, with what `series` returns."""

    @abstractmethod
    def _sampled(self, model: Bools, draws: int | None) -> Estimate:
        """Compute what `sampled` returns."""

    def series(self, columns: Bools) -> list[Estimate]:
        """Return cheap estimates of m models, which are better than plain Laplace."""
        keys = [(model.tobytes(), 0) for model in columns]
        new: Ints = np.flatnonzero([key not in self._known for key in keys])
        with self.in_words():
            self._known.update((keys[new[j]], found) for j, found in self._series(columns[new]))
        return [self._known[key] for key in keys]

    def sampled(self, model: Bools, draws: int | None = None) -> Estimate:
        """Return one model, corrected with some draws or, by default, as well as a fit is."""
        if (key := (model.tobytes(), draws)) not in self._known:
            with self.in_words():
                self._known[key] = self._sampled(model, draws)
        return self._known[key]
