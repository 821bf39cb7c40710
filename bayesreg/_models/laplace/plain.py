"""The fast path for independent rows and at most a dispersion, which fits models in batches."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.families import DISPERSION
from bayesreg._models.integration.importance import LOG_2PI, REPLICATES, Proposal, WeightedPoints
from bayesreg._models.laplace.estimates import (
    FEWEST_DRAWS,
    GOAL,
    MOST_DRAWS,
    USUAL_DRAWS,
    WORK,
    Errors,
    Estimate,
    correct,
    power_of_two,
    summarise,
)
from bayesreg._models.laplace.fitter import Fitter
from bayesreg._models.laplace.proposal import proposal_for
from bayesreg._models.laplace.screening import Screen
from bayesreg._models.laplace.separation import moment_orders
from bayesreg._models.laplace.series import Problem, expand, locate, most_likely
from bayesreg._models.likelihoods.newton import by_size
from bayesreg._models.posterior.cloud import moments_of

_MANY = 2**11  # more models than this are scored in single precision
_MOST_SAMPLED = 500  # coefficients, beyond which importance weights say nothing


class PlainFitter(Fitter):
    """Its `series` is Laplace's method to second order."""

    expanded = 256

    @property
    def draw_cost(self) -> float:
        """The number of rows."""
        return len(self.problem.x)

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
        cost = len(problem.x) * (1 + len(columns) / 200)
        most = int(np.clip(power_of_two(WORK / cost / 2), FEWEST_DRAWS, MOST_DRAWS))
        # With many rows the draws are few and dear, and the series may be better than they are.
        enough = not draws and most < USUAL_DRAWS and np.less_equal(series.errors, GOAL).all()
        if enough or not 0 < len(columns) <= _MOST_SAMPLED:
            return series
        white = problem.whitened(columns[None])
        near, mixed = locate(problem, white)
        proposal = proposal_for(problem, white, near, mixed, expand(problem, white.x, near, mixed))
        (users,), k = _to_users(problem, columns[None], white.back), len(columns)

        def read(drawn: WeightedPoints, own: Proposal) -> Estimate:
            kernel, g = own.roots[own.shares.argmax(), :k], np.exp(own.places)[drawn.strata]
            dispersed = problem.responses.family.dispersed
            found = summarise(drawn, series, kernel, white.back[0], users, dispersed)
            return found._replace(shrinkage=float(drawn.weights @ (g / (1 + g))))

        return correct(proposal, read, draws or USUAL_DRAWS, most, None if draws else GOAL)

    def log_density(self, columns: Ints, found: Estimate, points: Floats) -> Floats:
        """Return one model's log posterior density at (s, k) held coefficients."""
        problem, white = self.problem, self.problem.whitened(columns[None])
        theta, line = np.linalg.solve(white.back[0], points.T).T, problem.line(len(columns) - 1)
        length = (theta - white.mean) ** 2 @ white.precision(line.g).T
        given = -(length + (len(columns) - 1) * (LOG_2PI + np.log(line.g))) / 2
        prior = logsumexp(line.log_mass + given, axis=1) + problem.log_unit
        phis, log_weights = np.zeros(1), np.zeros(1)
        if found.dispersion.any():
            centre, spread = moments_of(found.weights, np.log(found.dispersion)[:, None])
            step = np.sqrt(spread[0, 0] + found.blur**2) / 2
            phis = centre + step * np.arange(-26, 20)  # the left tail is the longer
            log_weights = DISPERSION.log_prior(phis) + np.log(step)
        every = np.repeat(theta, len(phis), 0), np.tile(phis, len(theta))
        each = problem.responses.at(white.x[0], *every).reshape(len(theta), -1)
        likelihood = logsumexp(each + log_weights, axis=1)
        return likelihood + prior - np.linalg.slogdet(white.back[0])[1] - found.log_evidence


def _without_columns(problem: Problem) -> Estimate:
    """Return the model that has no coefficient, as a formula without an intercept allows."""
    data, none = problem.responses, np.zeros((0, 0))
    phis = np.linspace(-20, 5, 501) if data.family.dispersed else np.zeros(1)
    logs = data.total(np.tile(data.offset, (len(phis), 1)), phis)
    logs += DISPERSION.log_prior(phis) + np.log(0.05) if data.family.dispersed else 0
    total = float(logsumexp(logs))
    d = np.exp(phis) if data.family.dispersed else phis
    points = np.exp(logs - total), np.zeros((len(phis), 0)), none, d, 0.05
    exact = Errors(0, 0, 0), 1e-6, np.full((REPLICATES, 1), total)
    return Estimate(total, *points, none, np.inf, np.zeros(0), 0.0, *exact)


def _to_users(problem: Problem, columns: Ints, back: Floats) -> Floats:
    """Return the maps from whitened coefficients to the user's."""
    found = back.copy()
    found[:, 0] -= (problem.origin[columns][:, None] @ back)[:, 0]
    return found


def by_series(problem: Problem, columns: Ints) -> Iterator[Estimate]:
    """Yield the second-order Laplace approximation of each of m models with k columns."""
    models = problem.whitened(columns)
    x, back, (near, mixed) = models.x, models.back, locate(problem, models)
    loose, order, drift = np.zeros(back.shape), np.full(len(x), np.inf), np.zeros(columns.shape)
    if problem.separated and problem.has_g:
        top = most_likely(problem, x, near)
        free, order = moment_orders(problem, columns, x, top)
        loose = back @ free
        loose *= (
            np.linalg.norm(loose, axis=2)[..., None]
            > 1e-7 * np.linalg.norm(back, axis=2)[..., None]
        )
        drift = (loose @ top.theta[..., None])[..., 0]
    series, users = expand(problem, x, near, mixed), _to_users(problem, columns, back)
    # Like a sample, log d is held as points that are each a little blurred.
    z, weights = np.polynomial.hermite_e.hermegauss(7 if series.phi_sd.any() else 1)
    weights, blur = weights / weights.sum(), np.minimum(0.45 * series.phi_sd, 0.2)
    d = np.exp(
        (series.phi + blur**2 / 2)[:, None] + np.sqrt(series.phi_sd**2 - blur**2)[:, None] * z
    )
    d *= series.phi_sd[:, None] > 0
    centres = np.repeat((back @ series.mean[..., None]).mT, len(z), axis=1)
    means, variances = (
        (users @ series.mean[..., None])[..., 0],
        np.sum((users @ series.root) ** 2, 2),
    )
    replicates = np.column_stack([series.log_evidence, means, variances])[:, None]
    skew = series.skew
    errors = map(Errors, skew**2 / 2, skew**2 / 2, skew / 2)
    return map(
        Estimate,
        series.log_evidence.tolist(),
        [weights] * len(x),
        centres,
        back @ series.root,
        d,
        blur,
        loose,
        order,
        drift,
        series.shrinkage,
        errors,
        skew,
        replicates,
    )
