"""Fitting the models of one design under one prior, each only once."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property, partial

import numpy as np

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import NoPosteriorError
from bayesreg._data.design import Design
from bayesreg._models.families.estimates import (
    USUAL_DRAWS,
    Errors,
    Estimate,
    affordable_draws,
    by_sampling,
    by_series,
)
from bayesreg._models.families.grids import grid_for
from bayesreg._models.families.laplace import ModeProblem, locate, most_likely
from bayesreg._models.families.newton import Likelihood, by_size
from bayesreg._models.families.screening import Screen
from bayesreg._models.families.separation import (
    Maximum,
    SeparatedError,
    maximise_likelihood,
    moment_orders,
)
from bayesreg._models.linear.aliasing import naming_aliases
from bayesreg.priors import G, MixtureOfG

GOAL = Errors(0.003, 0.005, 0.03)
_MANY = 2**11  # more models than this are scored in single precision
REMEDY = "combine the terms"


@dataclass(frozen=True, eq=False)
class Fitter:
    """The rows of a design, and what has been computed from them. A model is K booleans."""

    design: Design
    prior: G | MixtureOfG
    _known: dict[tuple[bytes, int | None], Estimate] = field(default_factory=dict)

    @cached_property
    def likelihood(self) -> Likelihood:
        """The responses."""
        assert self.design.encoder.schema.family is not None
        return Likelihood.of(self.design.encoder.schema.family, self.design.rows)

    @cached_property
    def maximum(self) -> Maximum:
        """The maximum-likelihood fit with every column, scaled as in `scaled`."""
        self.likelihood.null  # noqa: B018 - refuses a response that is all zeros
        return maximise_likelihood(
            self.likelihood, self.scaled(self.design.rows.x), self.design.encoder
        )

    @cached_property
    def _scaling(self) -> tuple[Floats, Floats]:
        x = self.design.rows.x
        centre = np.append(0, x[:, 1:].mean(axis=0))
        return centre, np.maximum(np.abs(x - centre).max(axis=0), 1e-300)

    def scaled(self, x: Floats) -> Floats:
        """Return columns such that the fitted rows' slopes are centred, and at most 1 in size."""
        return (x - self._scaling[0]) / self._scaling[1]

    @cached_property
    def eta(self) -> Floats:
        """That fit's linear predictor, without the offset."""
        return self.scaled(self.design.rows.x) @ self.maximum.theta

    @cached_property
    def problem(self) -> ModeProblem:
        """The likelihood with the prior."""
        grid = cache(partial(grid_for, self.prior, self.likelihood.observations))
        return ModeProblem(self.likelihood, self.design.rows.x, grid, bool(self.maximum.separation))

    @cached_property
    def _screen(self) -> Screen:
        return Screen(self.problem, self.eta)

    @contextmanager
    def _in_words(self) -> Iterator[None]:
        try:
            with naming_aliases(self.design, REMEDY):
                yield
        except SeparatedError as error:
            own = self.design.select(error.columns)
            found = Fitter(own, self.prior).maximum.separation or self.maximum.separation
            raise NoPosteriorError(
                f"{found}. With a flat intercept, the prior {self.prior.name} then gives infinite "
                "evidence and no posterior. Use the prior g, whose tails are light, or fewer "
                "terms. For predictions alone, use classify."
            ) from None

    def laplace(self, columns: Bools) -> Floats:
        """Return the plain Laplace log evidences and the greatest log likelihoods, (2, m)."""
        problem, found = self.problem, np.empty((2, len(columns)))
        with self._in_words():
            for models, own in by_size(columns, len(problem.x)):
                if problem.separated or problem.likelihood.family.dispersed:
                    x = problem.whitened(own)[0]
                    near, mixed = locate(problem, x)
                    top = most_likely(problem, x, near)
                    evidence = mixed.log_evidence + problem.log_rest(near)
                    found[:, models] = evidence, top.value + top.rise
                    if problem.separated:
                        moment_orders(problem, own, x, top)
                else:
                    found[:, models] = self._screen.scores(own, rough=len(columns) > _MANY)
        return found

    def series(self, columns: Bools) -> list[Estimate]:
        """Return the second-order approximations of m models."""
        keys = [(model.tobytes(), 0) for model in columns]
        new: Ints = np.flatnonzero([key not in self._known for key in keys])
        with self._in_words():
            for models, own in by_size(columns[new], len(self.problem.x)):
                found = by_series(self.problem, own)
                self._known.update(zip((keys[j] for j in new[models]), found, strict=True))
        return [self._known[key] for key in keys]

    def sampled(self, model: Bools, draws: int | None = None) -> Estimate:
        """Return one model, corrected with some draws or, by default, as well as a fit is."""
        if (key := (model.tobytes(), draws)) not in self._known:
            (found,), columns = self.series(model[None]), np.flatnonzero(model)
            # With many rows the draws are few and dear, and the series may be better than they are.
            dear = affordable_draws(self.problem, len(columns)) < USUAL_DRAWS
            if draws or not dear or np.greater(found.errors, GOAL).any():
                goal = None if draws else GOAL
                found = by_sampling(self.problem, columns, found, draws or USUAL_DRAWS, goal)
            self._known[key] = found
        return self._known[key]
