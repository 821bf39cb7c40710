"""The general path for a likelihood that is not Gaussian: any terms, and any parameters."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.linalg import slogdet
from scipy.linalg import orth
from scipy.special import expit, log_softmax, softmax

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError, NoPosteriorError
from bayesreg._core.likelihoods.ordinal import Ordinal
from bayesreg._models.coefficients.g import GCoefficients
from bayesreg._models.integration.climbing import Peaks, bounds
from bayesreg._models.integration.importance import LOG_2PI, Proposal, WeightedPoints
from bayesreg._models.integration.scores import Sliced
from bayesreg._models.laplace.bounds import check_effects, check_sigma, least_informative, sd_orders
from bayesreg._models.laplace.estimates import (
    FEWEST_DRAWS,
    MOST_DRAWS,
    Errors,
    Estimate,
    correct,
    power_of_two,
    summarise,
)
from bayesreg._models.laplace.fitter import Fitter
from bayesreg._models.laplace.levels import work_of
from bayesreg._models.laplace.marginal import Marginal, Working
from bayesreg._models.laplace.plain import by_series
from bayesreg._models.laplace.rivals import APART, rival_starts
from bayesreg._models.laplace.sampled import Sample
from bayesreg._models.laplace.separation import parts_categories
from bayesreg._models.solvers.aliasing import check_controls
from bayesreg.priors import MixtureOfG

GOAL, PLAIN_GOAL = Errors(0.01, 0.02, 0.06), Errors(0.004, 0.008, 0.04)  # with effects, and without
_QUICK = 256  # draws for a first estimate
# Evaluations of a row's likelihood that one model's draws usually get, and at the most.
_USUAL_WORK, _MOST_WORK = 2**22, 2**28
_REMEMBERED, _REMEMBERED_CELLS = 64, 2**21  # models' modes, or more while their designs are small
_DEPTH = 14.0  # a mode this far below the heaviest, in log mass, is left out
_CLAIM_DF = 8.0  # of the Student t densities in proportion to which the modes share a point


class Mode(NamedTuple):
    """A model, with its problem at a peak of its hyperparameters."""

    model: Marginal
    work: Working
    peak: Peaks

    @property
    def log_mass(self) -> float:
        """Laplace's approximation to the log integral about it."""
        # A curvature is no guide to a tail that is much flatter than the prior.
        bends = np.maximum(np.linalg.eigvalsh(self.peak.curvature[0]), 0.25)
        return float(self.peak.heights[0] + np.sum(LOG_2PI - np.log(bends)) / 2)

    def normal(self) -> tuple[Floats, Floats]:
        """Return β at the mode, and how it follows its standard normals there."""
        k, h = len(self.model.columns), self.peak.points
        white = np.eye(k + 1, self.model.n_white, -1)
        near = self.model.draws(self.work, h.repeat(k + 1, 0), white).points[:, :k]
        return near[0], (near[1:] - near[0]).T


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
    def _modes(self) -> dict[bytes, list[Mode]]:
        return {}

    @cached_property
    def _whole(self) -> list[Mode]:
        """The modes of the model with every column, from which the others start, if it has any."""
        encoder = self.parts.design.encoder
        if len(encoder.listed) == 1 and 2 * len(encoder.names) < len(self.problem.x):
            with suppress(BayesregError):
                model = self.marginal(encoder.listed[0] | True)
                return _modes_from(model, *model.first_guess())
        return []

    def modes(self, model: Bools) -> list[Mode]:
        """Return one model's modes, the heaviest first."""
        if model.all() and self._whole:
            return self._whole
        if (key := model.tobytes()) not in self._modes:
            if len(self._modes) >= max(_REMEMBERED, _REMEMBERED_CELLS // self.problem.x.size):
                del self._modes[next(iter(self._modes))]
            own = self.marginal(model)
            has_all_terms = self._whole and own.optional.all()
            start = _start(own, self._whole[0]) if has_all_terms else own.first_guess()
            self._modes[key] = _modes_from(own, *start)
        return self._modes[key]

    @property
    def draw_cost(self) -> float:
        """The rows, times about ten evaluations of each if there are effects to integrate."""
        return (10.0 if self.parts.design.encoder.dependence else 2.0) * len(self.problem.x)

    def laplace(self, columns: Bools) -> Floats:
        """Return the plain Laplace log evidences and the greatest log likelihoods, (2, m)."""
        found = np.empty((2, len(columns)))
        with self.in_words():
            for j, modes in enumerate(map(self.modes, columns)):
                found[0, j] = np.logaddexp.reduce([mode.log_mass for mode in modes])
                found[1, j] = np.fmax.reduce([*map(_greatest_likelihood, modes)])
        return found

    def _series(self, columns: Bools) -> Iterator[tuple[int, Estimate]]:
        return ((j, self._sampled(model, _QUICK)) for j, model in enumerate(columns))

    def _sampled(self, marks: Bools, draws: int | None) -> Estimate:
        model, work, _ = (modes := self.modes(marks))[0]
        separated = self._separated(model)
        shape, origin = self._tails(model, separated), self.problem.origin[model.columns]
        k, kernel = len(model.columns), modes[0].normal()[1]
        proposal = _shared(modes, separated.loose)
        users = np.eye(k) - np.outer(np.eye(k, 1), origin)

        def read(drawn: WeightedPoints, _: Proposal) -> Estimate:
            found = summarise(drawn, shape, kernel, np.eye(k), users, model.data.family.dispersed)
            errors = found.errors._replace(evidence=np.hypot(found.errors.evidence, work.error))
            sample = Sample(model, work.levels, work.order, drawn.points)
            shrinkage, prior = 0.0, self.parts.coefficients
            if isinstance(prior, GCoefficients):
                g = prior.g_at(model.split(drawn.points)[3], k - 1)[0]
                shrinkage = float(drawn.weights @ expit(np.log(g)))
            skew = np.sqrt(2 * errors.evidence)  # as a series with this error would have
            return found._replace(errors=errors, skew=skew, sample=sample, shrinkage=shrinkage)

        if draws == _QUICK:
            return read(proposal.draw(draws), proposal)
        cost, goal = len(model.data.y), GOAL if model.covariance.effects else PLAIN_GOAL
        if width := len(work.levels.proper):
            cost *= work_of(width, work.order)
        usual, most = (
            int(np.clip(power_of_two(work_allowed / cost / 2), FEWEST_DRAWS, MOST_DRAWS))
            for work_allowed in (_USUAL_WORK, _MOST_WORK)
        )
        usual = min(usual, 4 * FEWEST_DRAWS)
        return correct(proposal, read, min(draws or usual, usual), most, None if draws else goal)

    def _separated(self, model: Marginal) -> Estimate:
        """Return an estimate with no points, which says where separation leaves β unbounded."""
        if self.problem.separated and self.problem.has_g:
            (plain,) = by_series(self.problem, model.columns[None])
            loose, order, drift = plain.loose, plain.order, plain.drift
        else:
            k = len(model.columns)
            loose, order, drift = np.zeros((k, k)), np.inf, np.zeros(k)
        none = np.zeros(0)
        nothing = Errors(0, 0, 0), 0.0, none
        return Estimate(np.nan, none, none, none, none, 0.0, loose, order, drift, 0.0, *nothing)

    def _tails(self, model: Marginal, separated: Estimate) -> Estimate:
        """Add to that the moments of β that a heavy group sd takes away."""
        loose, order = separated.loose, separated.order
        if self.problem.has_g and (heavy := min(sd_orders(model).values(), default=np.inf)) <= 2:
            # The intercept grows with a group sd, and so do the slopes between groups.
            x, codes = model.layout.columns[:, model.columns], least_informative(model).codes
            first = x[np.unique(codes, return_index=True)[1]][
                np.unique(codes, return_inverse=True)[1]
            ]
            loose, order = loose + np.diag(1.0 * (x == first).all(axis=0)), min(order, heavy)
        return separated._replace(loose=loose, order=order)


def _start(model: Marginal, mode: Mode) -> tuple[Working, Floats]:
    """Return a start from the mode of another model, which may have more hyperparameters."""
    return mode.work, np.clip(mode.peak.points[0, : len(model.axes)], *bounds(model.axes))


def _modes_from(model: Marginal, work: Working, h: Floats) -> list[Mode]:
    """Climb from one start and, unless the likelihood is concave, from its rivals."""
    found = [Mode(model, *model.mode(work, h))]
    if not model.data.family.concave:
        for start in rival_starts(model, found[0].work, found[0].peak.points[0]):
            with suppress(BayesregError):
                found.append(Mode(model, *model.mode(*start)))
    check_sigma(model, min(mode.peak.points[0, :1].sum() for mode in found))
    best, *others = sorted(found, key=lambda mode: -mode.log_mass)
    kept = [best]
    for mode in (mode for mode in others if mode.log_mass > best.log_mass - _DEPTH):
        weight = mode.work.levels.weight * model.data.counts
        if all(weight @ (mode.work.eta - other.work.eta) ** 2 > APART for other in kept):
            kept.append(mode)
    return kept


def _greatest_likelihood(mode: Mode) -> float:
    model = replace(mode.model, profile=True)
    try:
        return float(model.mode(*_start(model, mode))[1].heights[0])
    except (BayesregError, np.linalg.LinAlgError):  # separated or aliased, so there is no maximum
        return np.nan


def _shared(modes: list[Mode], loose: Floats) -> Proposal:
    """Return a proposal with a stratum for each mode, among which they divide the integrand."""
    each = [_proposal(mode, loose) for mode in modes]
    if len(each) == 1:
        return each[0]
    masses, normals = np.array([mode.log_mass for mode in modes]), [m.normal() for m in modes]

    def claim(beta: Floats, centre: Floats, root: Floats) -> Floats:
        length = np.sum(np.linalg.solve(root, (beta[:, : len(root)] - centre).T) ** 2, axis=0)
        return -(_CLAIM_DF + len(root)) / 2 * np.log1p(length / _CLAIM_DF) - slogdet(root)[1]

    def target(points: Floats, strata: Ints, centres: Floats) -> tuple[Floats, Floats]:
        unknowns, log = np.empty(points.shape), np.empty(len(points))
        for j in np.unique(strata):
            own = strata == j
            unknowns[own], log[own] = each[j].target(points[own], strata[own], centres[own])
        claims = masses[:, None] + [claim(np.nan_to_num(unknowns), *own) for own in normals]
        return unknowns, log + log_softmax(claims, axis=0)[strata, np.arange(len(points))]

    centres, roots = (np.vstack(x) for x in zip(*((p.centres, p.roots) for p in each), strict=True))
    strata = Proposal.standard(target, centres.shape[1], softmax(masses))
    return replace(strata, centres=centres, roots=roots)


def _proposal(mode: Mode, loose: Floats) -> Proposal:
    """Return a proposal in the normal scores of h, and the standard normals of the rest.

    Along the columns of ``loose`` only the prior bounds β, so there it widens with the root of g.
    """
    model, work, peak = mode
    size, count, k = len(model.axes), model.n_white, len(loose)
    free = np.zeros((k, 0))
    if loose.any() and model.parts.coefficients.normal_axes(model.columns):
        free = orth(np.linalg.solve(mode.normal()[1], loose), rcond=1e-7)

    def log_stretch(h: Floats) -> Floats:
        """Return half of how far log g, the last of h, is above its peak."""
        return np.maximum(h[:, -1:] - peak.points[:, -1:], 0).sum(axis=1) / 2

    def margin(h: Floats) -> Floats:
        return model.log_margin(work, h) + len(free.T) * log_stretch(h)

    sliced = Sliced.of(margin, model.axes, peak.points[0], peak.curvature[0])

    def target(points: Floats, strata: Ints, centres: Floats) -> tuple[Floats, Floats]:
        (h, log_slope), white = sliced.at(points[:, :size]), points[:, size:].copy()
        white[:, :k] += np.expm1(log_stretch(h))[:, None] * (white[:, :k] @ free) @ free.T
        found = model.draws(work, h, white)
        return found.points, found.log + log_slope + len(free.T) * log_stretch(h)

    # The weights stay as they were at the peak, so the true mode drifts as h moves.
    scores = np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
    drift = np.nan_to_num(model.steps(work, sliced.at(scores)[0]).gradient)
    centre, root = np.r_[np.zeros(size), drift[0]], np.eye(size + count)
    root[size:, :size] = (drift[1 : size + 1] - drift[size + 1 :]).T / 2
    return Proposal(target, np.zeros(1), np.ones(1), centre[None], root[None])
