"""The modes of a `Marginal`.

Given h, Newton's method renews the least-squares weights until the true gradient is zero. With
those weights held, h then climbs, and so on in turn. A likelihood that is not concave may have
other modes, which take other rows for the outliers.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._core.families import Family
from bayesreg._core.likelihoods.student import NU
from bayesreg._core.options import SEED
from bayesreg._models.integration.climbing import Peaks, bounds, climb, one_function
from bayesreg._models.integration.importance import LOG_2PI
from bayesreg._models.laplace.bounds import check_sigma
from bayesreg._models.laplace.levels import ORDERS
from bayesreg._models.laplace.marginal import Marginal, Working
from bayesreg._models.likelihoods.newton import not_converged
from bayesreg._models.terms.covariance import Covariance

_QUADRATURE = 3e-3  # the error in the log likelihood that the number of nodes aims at
_SETTLED = 0.01  # the rise that one more of Newton's steps may promise
LEAST_BEND = 0.25  # a curvature below this, and so far below the prior's, is no guide to a tail
_REACH = 4.0  # about the most that the first of them may change η
_DEPTH = 14.0  # a mode this far below the heaviest, in log mass, is left out
_APART = 6.0  # the squared distance, in sds, at which two fits count as different
# The search for other modes: its starts, its steps, its rows, and the starts that are followed.
_STARTS, _STEPS, _MOST_ROWS, _MOST_RIVALS = 64, 12, 400, 3
_NU = 2.5  # tails so heavy that every mode shows
_MUTED = 0.08  # a λ or a δ at which a term does next to nothing
_HOPELESS = 10.0  # a start this far below the best, in log likelihood, is not followed

Start = tuple[Working, Floats]  # a least-squares problem, and h


class Mode(NamedTuple):
    """A model, with its problem at a peak of its hyperparameters."""

    model: Marginal
    work: Working
    peak: Peaks

    @property
    def log_mass(self) -> float:
        """Laplace's approximation to the log integral about it."""
        bends = np.maximum(np.linalg.eigvalsh(self.peak.curvature[0]), LEAST_BEND)
        return float(self.peak.heights[0] + np.sum(LOG_2PI - np.log(bends)) / 2)

    def normal(self) -> tuple[Floats, Floats]:
        """Return β at the mode, and how it follows the last k of ``white`` there."""
        k, size = len(self.model.columns), self.model.n_white
        white = np.eye(k + 1, size, size - k)
        near = self.model.evaluate(self.work, self.peak.points.repeat(k + 1, 0), white).points
        return near[-1, :k], (near[:-1, :k] - near[-1, :k]).T

    def start_for(self, model: Marginal) -> Start:
        """Return a start for another model, which may have fewer hyperparameters."""
        return self.work, np.clip(self.peak.points[0, : len(model.axes)], *bounds(model.axes))

    def greatest_likelihood(self) -> float:
        """Return the log likelihood at the maximum that is nearest, if there is one."""
        model = replace(self.model, profile=True)
        with suppress(BayesregError, np.linalg.LinAlgError):  # separated or aliased
            return float(_climbed(model, *self.start_for(model)).peak.heights[0])
        return np.nan


def find_modes(model: Marginal, start: Start | None) -> list[Mode]:
    """Return the modes that matter, the heaviest first."""
    found, concave = [_climbed(model, *(start or _first_guess(model)))], model.data.family.concave
    for rival in () if concave else _rivals(found[0]):
        with suppress(BayesregError):
            found.append(_climbed(model, *rival))
    check_sigma(model, min(mode.peak.points[0, :1].sum() for mode in found))
    kept: list[Mode] = []
    for mode in sorted(found, key=lambda mode: -mode.log_mass):
        weight = mode.work.weight * model.data.counts
        if all(weight @ (mode.work.eta - other.work.eta) ** 2 > _APART for other in kept):
            kept.append(mode)
    if has_shoulder(model.data.family, model.covariance):
        with suppress(BayesregError):
            kept.append(_muted(model))
    return [mode for mode in kept if mode.log_mass > kept[0].log_mass - _DEPTH]


def has_shoulder(family: Family, terms: Covariance) -> bool:
    """Say whether a smooth or a spread may explain a row that is otherwise an outlier."""
    return not family.concave and bool(terms.spread or any(t.count == 1 for t in terms.effects))


def _muted(model: Marginal) -> Mode:
    """Return the best fit in which the terms do next to nothing, although it is no true mode.

    The posterior may have a shoulder there, with other weights for the rows.
    """

    def penalty(h: Floats) -> Floats:
        sizes = np.where(np.isin(np.arange(h.shape[1]), model.scales), np.exp(h), h)
        theta = sizes[:, len(model.data.typical) :][:, : model.covariance.size]
        return np.sum((theta / _MUTED) ** 2, axis=1) / 2

    work, h = _first_guess(model)
    h[model.scales] = np.log(_MUTED / 10)
    return _climbed(model, work, h, lambda work, h: model.log_margin(work, h) - penalty(h))


def _first_guess(model: Marginal) -> Start:
    """Return a start at or near the null fit."""
    data, family, (level, phi) = model.data, model.data.family, model.data.null
    eta, p = level + data.offset, len(data.typical)
    if not family.is_linear:
        eta = family.link((data.y + family.mean(eta)) / (data.trials + 1))
    h = np.r_[data.typical + max(phi, -2.0), np.zeros(len(model.axes) - p)]
    h[model.scales] = -0.5
    h[p + model.covariance.size :] = np.log(data.observations / 4)
    return model.working(eta, h), np.clip(h, *bounds(model.axes))


def _climbed(model: Marginal, work: Working, h: Floats, height: Callable | None = None) -> Mode:
    """Climb to a peak of `Marginal.log_margin`, or of another ``height`` like it."""
    for _ in range(20):
        work = _settled(model, work, h)
        if not model.axes:
            work = _with_enough_nodes(model, work, h, h)
            peak = Peaks(h[None], model.log_margin(work, h[None]), np.zeros((1, 0, 0)))
            break
        f = one_function(partial(height or model.log_margin, work))
        peak = climb(f, h[None], model.axes, 1e-3 if model.profile else 0.02, nudge=0.02)
        gap, h, order = peak.points[0] - h, peak.points[0], work.order
        work = _with_enough_nodes(
            model, work, h, np.sqrt(np.diag(np.linalg.inv(peak.curvature[0])))
        )
        # The weights need renewing unless the climb hardly moved, and had enough nodes.
        if gap @ peak.curvature[0] @ gap < 0.5 and work.order <= order:
            break
    return Mode(model, work, peak)


def _settled(model: Marginal, work: Working, h: Floats) -> Working:
    """Renew the weights at one h until the mode stays where it is."""
    reach, last, renewed = _REACH * model.data.unit, np.zeros_like(work.eta), False
    for _ in range(100):
        found = model.steps(work, h[None])
        if not np.isfinite(found.log + found.gradient.sum()).all():
            break
        if renewed and np.sum(found.gradient**2) < 2 * _SETTLED:
            return work
        eta, *slopes = found.expected[..., 0]
        # Newton's method may leap to and fro, so a step that turns back must be shorter each time.
        move = eta - work.eta
        reach = reach / 2 if move @ last < 0 else reach * 1.5
        if not (renewed := (size := np.abs(move).max()) < max(reach, model.data.unit / 2)):
            eta, slopes = work.eta + move * reach / size, []
        last, work = (
            move,
            model.working(eta, h, *slopes)._replace(order=work.order, error=work.error),
        )
    raise not_converged(model.data.family)


def _with_enough_nodes(model: Marginal, work: Working, h: Floats, sd: Floats) -> Working:
    """Choose the quadrature, at the mode of h and where every λ is an sd larger."""
    if model.levels is None:
        return work
    both = np.array([h, h])
    both[1, model.scales] += np.minimum(sd[model.scales], 0.5)
    points, *_ = model.evaluate(work, both, np.zeros((2, model.n_white)))
    logs = (model.likelihood(work._replace(order=order), points)[0] for order in ORDERS)
    for order, (coarse, fine) in zip(ORDERS, pairwise(logs), strict=False):
        if (error := float(np.abs(coarse - fine).mean())) < _QUADRATURE:
            return work._replace(order=order, error=error)
    return work._replace(order=ORDERS[-1], error=error)


def _rivals(mode: Mode) -> Iterator[Start]:
    """Yield starts far from one mode, by the EM algorithm from exact fits to a few random rows."""
    model, work, peak = mode
    data, rng, (n, k) = model.data, np.random.default_rng(SEED), model.x.shape
    rows = rng.permutation(n)[: max(_MOST_ROWS, 4 * k)]
    root, counts = np.sqrt(data.precision[rows]), data.counts[rows]
    left, gains, right = np.linalg.svd(model.x[rows] * root[:, None], full_matrices=False)
    kept = gains > 1e-12 * gains.max(initial=0)
    x, back = left[:, kept], right[kept].T / gains[kept]
    y = (data.y - work.eta)[rows] * root / data.unit
    chosen = rng.random((_STARTS, len(rows))).argsort(axis=1) < k
    weights, variance = np.where(chosen, 1.0, 1e-9), np.ones((_STARTS, 1))
    for step in range(_STEPS):
        weighted = x.T * weights[:, None]
        moves = np.linalg.solve(weighted @ x + 1e-30 * np.eye(len(x.T)), weighted @ y[:, None])
        squares = (y - moves[..., 0] @ x.T) ** 2
        if not step:
            variance = np.quantile(squares, 0.5 + k / len(rows) / 2, axis=1, keepdims=True)
        else:
            variance = np.average(squares, 1, weights, keepdims=True)
        variance = np.maximum(variance, 1e-24)
        weights = counts * np.maximum((_NU + 1) / (_NU + squares / variance), 1e-12)
    heights = -(np.log(variance) + (_NU + 1) * np.log1p(squares / variance / _NU)) @ counts / 2
    # A fit to only some of the rows is already a χ² on k degrees of freedom from that to them all.
    taken, apart = [np.zeros(len(x.T))], _APART * (1 + k * (1 - len(rows) / n))
    for j in np.argsort(-heights):
        if heights[j] < heights.max() - _HOPELESS or len(taken) > _MOST_RIVALS:
            return
        gaps = (np.array(taken) - moves[j, :, 0]) @ x.T
        if (gaps**2 @ weights[j]).min() > apart * variance[j, 0]:
            taken.append(moves[j, :, 0])
            eta = work.eta + data.unit * model.x @ back @ taken[-1]
            yield _start_at(model, eta, data.unit * np.sqrt(variance[j, 0]), peak.points[0])


def _start_at(model: Marginal, eta: Floats, sigma: float, h: Floats) -> Start:
    """Return a start with that σ and heavy tails, and with a g too large to pull the fit back."""
    data, h = model.data, np.r_[np.log(sigma), h[1:]]
    if NU in data.family.parameters:
        h[data.family.parameters.index(NU)] = np.log(_NU - NU.least)
    weights, fit = data.counts * data.precision, eta - data.offset
    explained = weights @ (fit - np.average(fit, weights=weights)) ** 2 / sigma**2
    h[len(data.typical) + model.covariance.size :] = np.log(data.observations + explained)
    h = np.clip(h, *bounds(model.axes))
    return model.working(eta, h), h
