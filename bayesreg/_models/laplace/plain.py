"""The fast path for independent rows and at most a dispersion, which fits models in batches."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, softmax

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.families import DISPERSION
from bayesreg._models.integration.importance import LOG_2PI, Proposal, WeightedPoints, pareto_k
from bayesreg._models.laplace.estimates import (
    GOAL,
    MOST_WORK,
    USUAL_DRAWS,
    Errors,
    Estimate,
    correct,
    draws_within,
    summarise,
)
from bayesreg._models.laplace.fitter import Fitter
from bayesreg._models.laplace.proposal import proposal_for
from bayesreg._models.laplace.screening import Screen
from bayesreg._models.laplace.separation import moment_orders
from bayesreg._models.laplace.series import Problem, expand, locate, most_likely
from bayesreg._models.likelihoods.newton import by_size
from bayesreg._models.method import pass_seconds
from bayesreg._models.posterior.cloud import Cloud, moments_of

_MANY = 2**11  # more models than this are scored in single precision
_MOST_SAMPLED = 500  # coefficients, beyond which importance weights say nothing
_FEWEST_EFFECTIVE = 30  # points, below which a sample is worse than the series


class PlainFitter(Fitter):
    """Its `series` is Laplace's method to second order."""

    expanded = 256

    @property
    def draw_cost(self) -> float:
        """The number of rows."""
        return len(self.problem.x)

    def seconds(self, models: int) -> float:
        """Return roughly the time of a fit, or of an average of several models."""
        design, draws = self.parts.design, USUAL_DRAWS + 2**11 * min(models - 1, 64)
        rows = design.summary.n_rows + 100
        sampling = 2e-8 * min(draws * rows, MOST_WORK)
        return 0.03 + 10 * pass_seconds(design) + sampling + 5e-7 * models * rows

    @cached_property
    def _screen(self) -> Screen:
        return Screen(self.problem, self.problem.x @ self.maximum.coefficients)

    def laplace(self, columns: Bools) -> Floats:
        """Return the plain Laplace log evidences and the greatest log likelihoods, (2, m)."""
        problem, found = self.problem, np.empty((2, len(columns)))
        quick = problem.has_g and not (problem.separated or problem.responses.family.dispersed)
        with self.in_words():
            for models, own in by_size(columns, len(problem.x)):
                if not own.shape[1]:
                    found[:, models] = _without_columns(problem).log_evidence
                elif quick:
                    found[:, models] = self._screen.scores(own, rough=len(columns) > _MANY)
                else:
                    white = problem.whitened(own)
                    near, mixed = locate(problem, white)
                    top = most_likely(problem, white.x, near)
                    evidence = mixed.log_evidence + problem.log_rest(near)
                    found[:, models] = evidence, top.value + top.rise
                    if problem.separated and problem.has_g:
                        moment_orders(problem, own, white.x, top)
        return found

    def _series(self, columns: Bools) -> Iterator[tuple[int, Estimate]]:
        for models, own in by_size(columns, len(self.problem.x)):
            found = (
                by_series(self.problem, own) if own.shape[1] else [_without_columns(self.problem)]
            )
            yield from zip(models.tolist(), found, strict=True)

    def _sampled(self, model: Bools, draws: int | None) -> Estimate:
        (series,), columns, problem = self.series(model[None]), np.flatnonzero(model), self.problem
        most = draws_within(len(problem.x) * (1 + len(columns) / 200))
        # With many rows the draws are few and dear, and the series may be better than they are.
        enough = not draws and most < USUAL_DRAWS and np.less_equal(series.errors, GOAL).all()
        if enough or not 0 < len(columns) <= _MOST_SAMPLED:
            return series
        white = problem.whitened(columns[None])
        near, mixed = locate(problem, white)
        proposal = proposal_for(problem, white, near, mixed, expand(problem, white.x, near, mixed))
        (back,), k = white.back, len(columns)

        def read(drawn: WeightedPoints, own: Proposal) -> Estimate:
            if not drawn.effective > _FEWEST_EFFECTIVE:
                return series._replace(pareto_k=pareto_k(drawn.log_weights), doubtful=True)
            root, g = back @ own.roots[own.shares.argmax(), :k], np.exp(own.places)[drawn.strata]
            shrinkage = drawn.weights[None] @ (g / (1 + g))
            like = replace(series.posterior, root=root[None], shrinkage=shrinkage)
            return summarise(drawn, like, back, problem.responses.family.dispersed)

        return correct(proposal, read, draws or USUAL_DRAWS, most, None if draws else GOAL)

    def log_density(self, found: Cloud, points: Floats) -> Floats:
        """Return one model's log posterior density at (s, k) held coefficients."""
        problem, (columns,) = self.problem, found.columns
        white = problem.whitened(found.columns)
        theta, line = np.linalg.solve(white.back[0], points.T).T, problem.line(len(columns) - 1)
        length = (theta - white.mean) ** 2 @ white.precision(line.g).T
        given = -(length + (len(columns) - 1) * (LOG_2PI + np.log(line.g))) / 2
        prior = logsumexp(line.log_mass + given, axis=1) + problem.log_unit
        phis, log_weights = np.zeros(1), np.zeros(1)
        if found.dispersion.any():
            centre, spread = moments_of(found.weights[0], np.log(found.dispersion).T)
            step = np.sqrt(spread[0, 0] + found.blur[0] ** 2) / 2
            phis = centre + step * np.arange(-26, 20)  # the left tail is the longer
            log_weights = DISPERSION.log_prior(phis) + np.log(step)
        every = np.repeat(theta, len(phis), 0), np.tile(phis, len(theta))
        each = problem.responses.at(white.x[0], *every).reshape(len(theta), -1)
        likelihood = logsumexp(each + log_weights, axis=1)
        return likelihood + prior - np.linalg.slogdet(white.back[0])[1] - found.log_evidence


def _without_columns(problem: Problem) -> Estimate:
    """Return the model that has no coefficient, as a formula without an intercept allows."""
    data, none, step = problem.responses, np.zeros((1, 0), np.intp), 0.05
    phis = np.arange(-20, 5, step) if data.family.dispersed else np.zeros(1)
    logs = data.total(np.tile(data.offset, (len(phis), 1)), phis)
    found = Cloud.normal(none, logs, np.zeros((1, 0)), np.zeros((1, 0, 0)), problem.origin)
    if data.family.dispersed:
        logs = logs[None] + DISPERSION.log_prior(phis) + np.log(step)
        found = replace(found, log_evidence=logsumexp(logs, 1), weights=softmax(logs, 1))
        found = replace(found, centres=np.zeros((*logs.shape, 0)), dispersion=np.exp(phis)[None])
    return Estimate(replace(found, blur=np.full(1, step)), Errors(0, 0, 0), 1e-6)


def by_series(problem: Problem, columns: Ints) -> Iterator[Estimate]:
    """Yield the second-order Laplace approximation of each of m models with k columns."""
    models = problem.whitened(columns)
    back, (near, mixed) = models.back, locate(problem, models)
    series = expand(problem, models.x, near, mixed)
    normal = series.log_evidence, np.matvec(back, series.mean), back @ series.root
    found = replace(Cloud.normal(columns, *normal, problem.origin), shrinkage=series.shrinkage)
    if problem.responses.family.dispersed:
        # Like a sample, log d is held as points that are each a little blurred.
        z, weights = np.polynomial.hermite_e.hermegauss(7)
        blur = np.minimum(0.45 * series.phi_sd, 0.2)
        phi = (series.phi + blur**2 / 2)[:, None] + np.outer(np.sqrt(series.phi_sd**2 - blur**2), z)
        weights = np.tile(weights / weights.sum(), (len(phi), 1))
        centres = found.centres.repeat(len(z), axis=1)
        found = replace(found, weights=weights, centres=centres, dispersion=np.exp(phi), blur=blur)
    if problem.separated and problem.has_g:
        top = most_likely(problem, models.x, near)
        free, order = moment_orders(problem, columns, models.x, top)
        loose = back @ free
        loose[np.linalg.norm(loose, axis=2) <= 1e-7 * np.linalg.norm(back, axis=2)] = 0
        found = replace(found, loose=loose, order=order, drift=np.matvec(loose, top.theta))
    for j, skew in enumerate(series.skew.tolist()):
        yield Estimate(
            found.take(slice(j, j + 1)), Errors(skew**2 / 2, skew**2 / 2, skew / 2), skew
        )
