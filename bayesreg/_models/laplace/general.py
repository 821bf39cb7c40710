"""The general path for a likelihood that is not Gaussian: any terms, and any parameters."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from math import hypot

import numpy as np

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.blocks import ROOMY
from bayesreg._core.errors import BayesregError, NoPosteriorError
from bayesreg._core.likelihoods.ordinal import Ordinal
from bayesreg._models.coefficients.g import GCoefficients
from bayesreg._models.integration.importance import Proposal, WeightedPoints
from bayesreg._models.laplace.bounds import check_effects, with_heavy_groups
from bayesreg._models.laplace.estimates import (
    FEWEST_DRAWS,
    USUAL_DRAWS,
    Errors,
    Estimate,
    correct,
    draws_within,
    summarise,
    widened,
)
from bayesreg._models.laplace.fitter import Fitter
from bayesreg._models.laplace.levels import ORDERS, work_of
from bayesreg._models.laplace.marginal import Marginal
from bayesreg._models.laplace.modes import Mode, find_modes, has_shoulder
from bayesreg._models.laplace.plain import by_series
from bayesreg._models.laplace.sampled import Sample, Sampled
from bayesreg._models.laplace.separation import parts_categories
from bayesreg._models.laplace.shaping import shaped_proposal
from bayesreg._models.posterior.cloud import Cloud
from bayesreg._models.solvers.aliasing import check_controls
from bayesreg._models.solvers.blocked import Blocked
from bayesreg.priors import MixtureOfG

GOAL, PLAIN_GOAL = Errors(0.01, 0.02, 0.06), Errors(0.004, 0.008, 0.04)  # with effects, and without
_SEARCH = 200  # draws that cost as much as the search for a mode does for each hyperparameter
QUICK = 256  # draws for a first estimate
_USUAL_WORK = 2**22  # evaluations of a row's likelihood that one model's draws usually get


class GeneralFitter(Fitter):
    """It fits models one at a time. Its `series` is importance sampling on a few points."""

    expanded, tolerated = 32, 0.002

    def marginal(self, model: Bools) -> Marginal:
        """Return one model, or refuse it."""
        size, design = len(self.problem.origin), self.parts.design
        found = Marginal(
            self.parts, self.problem.responses, model[size:], np.flatnonzero(model[:size])
        )
        if self.problem.has_g:
            self.problem.whitened(found.columns[None])  # finds aliased columns
            if found.layout.n_controls:
                check_controls(design, found.layout, found.columns)
        check_effects(found)
        if self._may_part and self._parts_categories(found.columns):
            raise NoPosteriorError(
                "There is separation: the terms sort some categories without error, so nothing "
                f"bounds the cutpoints under the prior {self.parts.coefficients.prior.name}. Use "
                "the prior independent or g, whose tails are light, or fewer terms."
            )
        return found

    def _parts_categories(self, columns: Ints) -> bool:
        family, problem = self.parts.likelihood, self.problem
        if not (isinstance(family, Ordinal) and isinstance(problem.coefficients.prior, MixtureOfG)):
            return False
        return parts_categories(family, problem.responses.y, problem.x[:, columns[1:]])

    @cached_property
    def _may_part(self) -> bool:
        return self._parts_categories(np.arange(len(self.problem.origin)))

    @cached_property
    def _whole(self) -> list[Mode]:
        """The modes of the model with every column, from which the others start, if it has any."""
        encoder = self.parts.design.encoder
        if len(encoder.listed) == 1 and 2 * len(encoder.names) < len(self.problem.x):
            with suppress(BayesregError):
                return find_modes(self.marginal(encoder.listed[0] | True), None)
        return []

    def _remembering[T](self, find: Callable[[Bools], T]) -> Callable[[Bools], T]:
        """Keep what is found for the last 64 models, or for more while their designs are small."""
        keep = lru_cache(max(64, 2 * ROOMY // self.problem.x.size))
        by_bytes = keep(lambda key: find(np.frombuffer(key, bool)))
        return lambda marks: by_bytes(marks.tobytes())

    def __getstate__(self) -> dict[str, object]:
        # What `_remembering` keeps cannot be pickled, and is found again.
        return {name: each for name, each in vars(self).items() if name not in ("modes", "_first")}

    @cached_property
    def modes(self) -> Callable[[Bools], list[Mode]]:
        """Gives one model's modes, the heaviest first."""

        def find(marks: Bools) -> list[Mode]:
            if marks.all() and self._whole:
                return self._whole
            model = self.marginal(marks)
            has_all_terms = self._whole and model.optional.all()
            return find_modes(model, self._whole[0].start_for(model) if has_all_terms else None)

        return self._remembering(find)

    @cached_property
    def _first(self) -> Callable[[Bools], tuple[Cloud, Proposal]]:
        """Gives one model's normal at its mode, which has the true tails, and its proposal."""

        def find(marks: Bools) -> tuple[Cloud, Proposal]:
            modes, problem = self.modes(marks), self.problem
            columns, (mean, root) = modes[0].model.columns[None], modes[0].normal()
            like = Cloud.normal(columns, np.zeros(1), mean[None], root[None], problem.origin)
            if problem.separated and problem.has_g:
                like = replace(next(by_series(problem, columns)).posterior, root=like.root)
            return with_heavy_groups(modes[0].model, like), shaped_proposal(modes, like.loose[0])

        return self._remembering(find)

    @property
    def draw_cost(self) -> float:
        """The rows, times about ten evaluations of each if there are effects to integrate."""
        return (10.0 if self.parts.design.encoder.dependence else 2.0) * len(self.problem.x)

    def seconds(self, models: int) -> float:
        """Return roughly the time of a fit, or of an average of several models."""
        return max(self._seconds(self.parts.solver(own), models) for own in self.parts.formulas)

    def _seconds(self, solver: Blocked, models: int) -> float:
        cost = len(solver.columns) * (work_of(solver.width, ORDERS[2]) if solver.leading else 1)
        point = 1e-5 + 6e-9 * cost + 1e-9 * (solver.cost + solver.elimination_cost)
        search = _SEARCH * (1 + solver.covariance.size + len(self.parts.likelihood.parameters))
        if models > 1:  # each starts near its mode, and the leading ones are sampled
            return 0.05 * models + point * search * (models / 2 + min(models, self.expanded))
        draws = min(FEWEST_DRAWS + draws_within(cost), 4 * FEWEST_DRAWS)
        if has_shoulder(self.parts.likelihood, solver.covariance):
            draws = 2 * draws_within(cost)
        return 0.1 + point * (search + draws)

    def laplace(self, columns: Bools) -> Floats:
        """Return the plain Laplace log evidences and the greatest log likelihoods, (2, m)."""
        found = np.empty((2, len(columns)))
        with self.in_words():
            for j, modes in enumerate(map(self.modes, columns)):
                found[0, j] = np.logaddexp.reduce([mode.log_mass for mode in modes])
                found[1, j] = np.fmax.reduce([mode.greatest_likelihood() for mode in modes])
        return found

    def _series(self, columns: Bools) -> Iterator[tuple[int, Estimate]]:
        return ((j, self.sampled(model, QUICK)) for j, model in enumerate(columns))

    def _sampled(self, marks: Bools, draws: int | None) -> Estimate:
        (model, work, _), (like, proposal) = self.modes(marks)[0], self._first(marks)

        def read(drawn: WeightedPoints, _: Proposal) -> Estimate:
            found = summarise(drawn, like, np.eye(len(model.columns)), dispersed=False)
            posterior = Sampled(
                **vars(found.posterior), samples=[Sample(model, work, drawn.points)]
            )
            if isinstance(prior := self.parts.coefficients, GCoefficients):
                g = prior.g_at(model.split(drawn.points)[3], len(model.columns) - 1)[0]
                posterior = replace(posterior, shrinkage=posterior.weights @ (g / (1 + g)))
            errors = widened(found)
            errors = errors._replace(evidence=hypot(errors.evidence, work.error))
            return found._replace(posterior=posterior, errors=errors)

        if draws == QUICK:
            return read(proposal.draw(draws), proposal)
        cost, goal = len(model.data.y), GOAL if model.covariance.effects else PLAIN_GOAL
        if model.levels is not None:
            cost *= work_of(len(model.levels.proper), work.order)
        usual = min(draws_within(cost, _USUAL_WORK), draws or USUAL_DRAWS, 4 * FEWEST_DRAWS)
        if (most := draws_within(cost)) < 4 * usual:  # a mere doubling is not worth a narrow miss
            goal = Errors(*np.multiply(2, goal))
        return correct(proposal, read, usual, most, None if draws else goal, usual)
