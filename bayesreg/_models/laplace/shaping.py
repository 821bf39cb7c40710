"""The proposal for a `Marginal`: standard normal scores, shaped by slices of the density.

Each hyperparameter follows its own slice through the mode. ``white`` is nearly standard normal
given them, except along a few directions, such as that of a row with much leverage or of a column
that separates. Those follow their slices too.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import orth
from scipy.special import log_softmax, softmax

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.blocks import blocks
from bayesreg._core.options import SEED
from bayesreg._models.integration.climbing import Axis, bounds
from bayesreg._models.integration.importance import Proposal, WeightedPoints
from bayesreg._models.integration.scores import ScoreMap, Sliced
from bayesreg._models.laplace.modes import LEAST_BEND, Mode, has_shoulder

_PROBES, _REACH = 16, 2.0  # pairs of points whose gradients show those directions, and their sd
_FAR, _BENT = 4.0, 2.3  # one is sliced if, so many sds out, its log density is this much too high
_MOST_SHIFT = 0.3  # sds
_UNIFORM = 0.1  # about the share of a slice that is added to it, for a correlation
_MOST_BENT = 10  # directions; a sample can show the covariance of no more
_STEPS, _SCALE = np.linspace(-3, 3, 25), 1.5  # a slice reaches 1.5 sinh(3), or 15, sds
_NORMAL = 0.2  # the height of a normal that is added to it, since at other h the prior may rule
_WIDER = 1.3  # enough to give the weights a variance, at the cost of half the effective points
_CLAIM_DF = 8.0  # of the Student t densities in proportion to which the modes share a point


@dataclass(frozen=True, eq=False)
class Shaped(Proposal):
    """Only its ``first`` scores are refitted, since the others would learn nothing but noise."""

    first: int
    has_shoulder: bool

    def adapted(self, count: int) -> tuple[Self, WeightedPoints]:
        """Refit it and then, if uneven weights show that there are shoulders, widen it.

        Each set of rows that may be the outliers adds one, which a refit rarely has a point on.
        """
        found, drawn = super().adapted(count)
        if not self.has_shoulder or drawn.effective > count / 2:
            return found, drawn
        wider = np.where(np.arange(found.centres.shape[1]) < self.first, _WIDER, 1)
        return (found := replace(found, roots=found.roots * wider)), found.draw(count)

    def refitted(self, drawn: WeightedPoints) -> Self:
        """Move each stratum's normal towards the weighted points."""
        own, centres, roots = slice(self.first), self.centres.copy(), self.roots.copy()
        part = Proposal(self.target, self.places, self.shares, centres[:, own], roots[:, own, own])
        part = part.refitted(replace(drawn, standard=drawn.standard[:, own]))
        centres[:, own], roots[:, own, own] = part.centres, part.roots
        return replace(self, shares=part.shares, centres=centres, roots=roots)


def shaped_proposal(modes: list[Mode], loose: Floats) -> Shaped:
    """Return a proposal with a stratum for each mode, among which they divide the density.

    Along the columns of ``loose``, (k, k), only the prior bounds β.
    """
    targets, size = [_target(mode, loose) for mode in modes], len(modes[0].model.axes)
    count = size + modes[0].model.n_white
    dense = count - modes[0].model.layout.n_outer
    # Laplace's masses are rough, and a light mode needs more than its share of the points.
    masses, normals = np.array([mode.log_mass for mode in modes]) / 3, []
    for own in targets if len(modes) > 1 else ():
        points = own(np.random.default_rng(SEED).standard_normal((256, count)))[0]
        points = points[:, : len(loose) + size]  # β and h tell the modes apart
        normals.append((points.mean(axis=0), np.linalg.cholesky(np.cov(points.T))))

    def claim(points: Floats, centre: Floats, root: Floats) -> Floats:
        length = np.sum(np.linalg.solve(root, (points[:, : len(root)] - centre).T) ** 2, axis=0)
        log_volume = np.linalg.slogdet(root)[1]
        return -(_CLAIM_DF + len(root)) / 2 * np.log1p(length / _CLAIM_DF) - log_volume

    def target(scores: Floats, strata: Ints, centres: Floats) -> tuple[Floats, Floats]:
        points, log = np.empty(scores.shape), np.empty(len(scores))
        for run in blocks(len(scores), count * dense, doing="Importance sampling"):
            for j in np.unique(strata[run]):
                own = run.start + np.flatnonzero(strata[run] == j)
                points[own], log[own] = targets[j](scores[own])
        if normals:
            claims = masses[:, None] + [claim(np.nan_to_num(points), *own) for own in normals]
            log += log_softmax(claims, axis=0)[strata, np.arange(len(scores))]
        return points, log

    standard = Proposal.standard(target, count, softmax(masses))
    shoulder = has_shoulder(modes[0].model.data.family, modes[0].model.covariance)
    return Shaped(**vars(standard), first=min(count, size + _MOST_BENT), has_shoulder=shoulder)


def _target(mode: Mode, loose: Floats) -> Callable[[Floats], tuple[Floats, Floats]]:
    """Return the map from scores, those of h first, to points and their log densities."""
    model, work, peak = mode
    size, free = len(model.axes), np.zeros((model.n_white, 0))
    if loose.any() and model.parts.coefficients.normal_axes(model.columns):
        free = orth(np.linalg.solve(mode.normal()[1], loose), rcond=1e-7)
        free = np.pad(free, [(model.layout.n_crossed, 0), (0, 0)])

    spread = model.covariance.spread
    theta = len(model.data.typical) + np.arange(model.covariance.size)
    correlations = np.setdiff1d(theta[: -spread.size] if spread else theta, model.scales)

    def log_stretch(h: Floats) -> Floats:
        """Return how far the ``free`` directions widen: as the root of g, the last of h."""
        return np.maximum(h[:, -1:] - peak.points[:, -1:], 0).sum(axis=1) / 2

    def margin(gaps: Floats) -> Floats:
        h, log = sheared(gaps)
        own = h[inside := np.isfinite(log)]
        log[inside] = model.log_margin(work, own) + len(free.T) * log_stretch(own) - peak.heights
        # Where a λ is small its correlations may be anything, so a uniform one joins their slices.
        for j in correlations:
            line, height = inside & (gaps[:, j] != 0), _UNIFORM / np.sqrt(curvature[j, j])
            log[line] = np.logaddexp(log[line], np.log(height / np.cosh(h[line, j]) ** 2))
        return _widened(log) if maps else log

    (directions, maps, shift), (sheared, curvature) = _bent(mode), _ridges(mode)
    sliced = Sliced.of(margin, [Axis(-np.inf, np.inf)] * size, np.zeros(size), curvature)
    # The weights stay as they were at the peak, so the true mode drifts as h moves.
    near = sliced.at(np.vstack([np.zeros(size), np.eye(size), -np.eye(size)]))[0]
    steps = np.nan_to_num(model.steps(work, sheared(near)[0]).gradient)
    centre, drift = steps[0] + shift, (steps[1 : size + 1] - steps[size + 1 :]) / 2

    def target(scores: Floats) -> tuple[Floats, Floats]:
        (gaps, log), along = sliced.at(scores[:, :size]), scores[:, size:].copy()
        h, log_shear = sheared(gaps)
        for j, own in enumerate(maps):
            along[:, j], slope = own.at(along[:, j])
            log += np.log(slope)
        white = centre + scores[:, :size] @ drift + along @ directions
        white += np.expm1(log_stretch(h))[:, None] * (white @ free) @ free.T
        found = model.evaluate(work, h, white)
        return found.points, found.log + log + log_shear + len(free.T) * log_stretch(h)

    return target


def _ridges(mode: Mode) -> tuple[Callable[[Floats], tuple[Floats, Floats]], Floats]:
    """Return a map to h from nearly independent gaps, with its log Jacobian, and their curvature.

    Each gap moves one of h, and the others follow along a ridge. A λ far below its mode changes
    nothing as it falls, so on that side they follow λ², and not log λ.
    """
    (peak,), _, (curvature,) = mode.peak
    (bends, axes), (low, high) = np.linalg.eigh(curvature), bounds(mode.model.axes)
    # The symmetric root is positive definite, so the map stays one to one as its ridges level off.
    root, unit = axes / np.sqrt(np.maximum(bends, LEAST_BEND)) @ axes.T, np.eye(len(peak))
    slopes, is_scale = root / np.diag(root) - unit, unit[mode.model.scales].sum(axis=0)

    def sheared(gaps: Floats) -> tuple[Floats, Floats]:
        below = np.minimum(gaps, 0) * is_scale
        h = peak + gaps + (gaps - below + np.expm1(2 * below) / 2) @ slopes.T
        log = np.linalg.slogdet(unit + slopes * np.exp(2 * below)[:, None])[1]
        return np.clip(h, low, high), np.where(((h >= low) & (h <= high)).all(1), log, -np.inf)

    return sheared, np.diag(np.diag(root) ** -2)


def _bent(mode: Mode) -> tuple[Floats, list[ScoreMap], Floats]:
    """Return orthonormal directions of ``white``, in rows, and maps for the least normal, first.

    A normal's gradient at z is -z. The directions are the principal axes of what the true gradient
    adds to that (Zahm et al., 2022). Also return how far skewness puts the crossed effects' means
    from their modes, which is the mean of that addition, and adds up when they are many.
    """
    model, work, (h, *_) = mode
    if not model.n_white:  # as an average without an intercept allows
        return np.eye(0), [], np.zeros(0)
    z = _REACH * np.random.default_rng(SEED).standard_normal((_PROBES, model.n_white))
    z = np.vstack([0 * z[0], z, -z])
    gradient = model.evaluate(work, h.repeat(len(z), 0), z, gradient=True).gradient
    gaps = (z + gradient)[1:]
    gaps = np.nan_to_num(gaps, posinf=0, neginf=0).clip(-1e100, 1e100)
    shift = np.clip((gaps.mean(axis=0) - gradient[0]) / _REACH**2, -_MOST_SHIFT, _MOST_SHIFT)
    shift[model.layout.n_crossed :] = 0
    gaps /= np.hypot(1, np.linalg.norm(gaps, axis=1, keepdims=True) / 3)  # a wall would drown all
    directions = np.linalg.svd(gaps)[2]

    def along(lines: Floats, t: Floats) -> Floats:
        white = (t[:, None] * lines[:, None]).reshape(len(lines) * len(t), -1)
        return model.evaluate(work, h.repeat(len(white), 0), white).log.reshape(-1, len(t))

    tried = along(directions[:_MOST_BENT], np.array([0, -_FAR, _FAR]))
    bent = np.flatnonzero(tried[:, 1:].max(axis=1) - tried[:, 0] + _FAR**2 / 2 > _BENT)
    if not len(bent):  # β comes first, since Sobol's first coordinates are the most even
        return np.roll(np.eye(model.n_white), len(model.columns), axis=0), [], shift
    slices = along(directions[bent], t := _SCALE * np.sinh(_STEPS))
    slices = _widened(slices - slices.max(axis=1, keepdims=True))
    slices = np.logaddexp(slices, np.log(_NORMAL) - t**2 / 2)
    directions = np.vstack([directions[bent], np.delete(directions, bent, axis=0)])
    return directions, [ScoreMap.of(0, _SCALE, _STEPS, own) for own in slices], 0 * shift


def _widened(log: Floats) -> Floats:
    """Return a log density that is 0 at its peak, with a normal's tails made exponential.

    A slice is narrower than the margin, and most so in its tails.
    """
    fall = np.maximum(-log, 0)
    return np.maximum(log, 0) - 2 * (np.sqrt(1 + fall) - 1)
