"""The proposal for one model of independent rows: Laplace's approximation at each value of g.

Counts that are nearly Poisson allow any small dispersion d, so log d has a wall on the right and
the prior's long tail on the left. One dimension is cheap to tabulate, so the proposal follows that.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.blocks import ROOMY, blocks
from bayesreg._core.families import DISPERSION
from bayesreg._models.integration.importance import LOG_2PI, Proposal
from bayesreg._models.integration.scores import ScoreMap
from bayesreg._models.laplace.series import (
    DEPTH,
    Expansion,
    Line,
    OverG,
    Problem,
    Whitened,
    dispersion_precision,
)
from bayesreg._models.likelihoods.newton import Quadratics, Responses, maximise

_BENT = 0.5  # a second-order change in the variance at which the series is no guide
_LINE = np.linspace(-4.0, 4.0, 25)
_WIDEST = 1e10  # of g over its most probable value; beyond it rounding swamps the curvature
_NODES = 48  # in the table of log d
_LEFT, _RIGHT = 16.0, 6.0  # how far that table reaches from the mode


class _Dispersion(NamedTuple):
    """The map from normal scores to log d, with the log of the coefficients' typical sd there."""

    map: ScoreMap
    log_sd: Floats

    def growth(self, scores: Floats) -> Floats:
        """Return that log at some scores."""
        return np.interp(scores, self.map.scores, self.log_sd)


def proposal_for(
    problem: Problem, models: Whitened, near: Quadratics, mixed: OverG, series: Expansion
) -> Proposal:
    """Fit one model at each g that matters, starting from an expansion of it.

    The strata are the values of g. The unknowns are the whitened coefficients and any log d.
    """
    (x,), (mean,) = models.x, models.mean
    k, whole = len(x), problem.line(len(x) - 1)
    best = mixed.g[mixed.weights[0].argmax()]
    alive = mixed.g[mixed.weights[0] > np.exp(-DEPTH)]
    low, high = np.searchsorted(whole.g, alive[[0, -1]]) + np.array([0, 1])
    last = max(np.searchsorted(whole.g, best * _WIDEST), low + 1)
    starts = mixed.base + mixed.means[0] @ mixed.axes[0].T
    bent = series.bend[0] > _BENT
    tolerance = 1e-12 if bent else 0.01
    while True:
        g = whole.g[low : min(high, last)]
        start = starts[np.minimum(np.searchsorted(mixed.g, g), len(starts) - 1)]
        precision, phi = models.precision(g), np.full(len(g), near.phi[0])
        fit = partial(maximise, problem.responses, x[None], mean=mean, tolerance=tolerance)
        runs = blocks(len(g), x.shape[1], 2 * ROOMY)
        found = [fit(precision[run], start[run], phi[run]) for run in runs]
        peaks = Quadratics(*map(np.concatenate, zip(*found, strict=True)))
        # Axes that follow the posterior make the points the same for any order of the terms.
        axes = mixed.axes[0] * np.where(mixed.means[0].sum(axis=0) < 0, -1, 1)
        curvature = axes.T @ (peaks.information + precision[:, None] * np.eye(k)) @ axes
        np.einsum("qii->qi", curvature)[:] *= 1 + 1e-12
        roots = axes @ np.linalg.inv(np.linalg.cholesky(curvature)).mT
        grid = Line(g, whole.log_mass[low : low + len(g)])
        log_shares = (
            peaks.value + peaks.rise - np.sum(precision * (peaks.theta - mean) ** 2, axis=1) / 2
        )
        log_shares += np.linalg.slogdet(roots)[1] - (k - 1) / 2 * np.log(g)
        log_shares += grid.log_mass + problem.log_rest(peaks)
        # Near separation the likelihood is flatter for large g than any one expansion shows.
        if high >= last or log_shares[-1] < log_shares.max() - DEPTH + 4:
            break
        high += high - low
    centres, dispersion = peaks.mode, None
    if bent:
        centres, roots, gain = _along_lines(problem, models, peaks, precision, roots)
        log_shares += gain
    else:
        centres = centres + (series.mean - mixed.mean())
        roots = series.root[0] @ np.linalg.solve(mixed.root()[0], roots)
    if problem.responses.family.dispersed:
        top = int(log_shares.argmax())
        dispersion = _dispersion(problem.responses, models, peaks, precision, top)
        scores = dispersion.map.score(peaks.phi)
        centres = np.column_stack([centres, scores - scores[top]])
        # Each root is that at its own mode of d, and the target scales it from that at the centre.
        growth = dispersion.growth(centres[:, k]) - dispersion.growth(scores)
        roots = np.pad(roots * np.exp(growth)[:, None, None], [(0, 0), (0, 1), (0, 1)])
        roots[:, k, k] = 1
    target = partial(_target, problem, models, grid, dispersion)
    return Proposal(target, np.log(grid.g), softmax(log_shares), centres, roots)


def _target(
    problem: Problem,
    models: Whitened,
    grid: Line,
    dispersion: _Dispersion | None,
    points: Floats,
    strata: Ints,
    centres: Floats,
) -> tuple[Floats, Floats]:
    """Return the unknowns, and the likelihood times the prior. A last coordinate is d's score."""
    k, g = models.x.shape[1], grid.g[strata]
    theta, phi = points[:, :k], np.zeros(len(points))
    log = grid.log_mass[strata] + problem.log_unit - (k - 1) / 2 * (LOG_2PI + np.log(g))
    if dispersion:
        growth = dispersion.growth(points[:, k]) - dispersion.growth(centres[:, k])
        theta += (theta - centres[:, :k]) * np.expm1(growth)[:, None]
        phi, slope = dispersion.map.at(points[:, k])
        points[:, k] = phi
        log += k * growth + np.log(slope) + DISPERSION.log_prior(phi)
    log -= np.sum(models.precision(g) * (theta - models.mean) ** 2, axis=1) / 2
    return points, log + problem.responses.at(models.x[0], theta, phi, rough=problem.has_g)


def _dispersion(
    data: Responses, models: Whitened, peaks: Quadratics, precision: Floats, which: int
) -> _Dispersion:
    """Tabulate Laplace's approximation to the density of log d, about one of some modes."""
    from scipy.interpolate import PchipInterpolator  # slow to import

    x, theta, precision = models.x[0], peaks.mode[which], precision[which]
    mode, sd = peaks.phi[which], dispersion_precision(peaks)[which] ** -0.5
    steps = np.linspace(-np.arcsinh(_LEFT / sd), np.arcsinh(_RIGHT / sd), _NODES)
    eta, (height, log_volume) = (theta @ x + data.offset)[None], np.empty((2, _NODES))
    for j, phi in enumerate(mode + sd * np.sinh(steps)[:, None]):
        (score,), (weight,) = data.slopes(eta, phi)
        curvature = (x * weight) @ x.T + np.diag(precision)
        np.einsum("ii->i", curvature)[:] *= 1 + 1e-12
        gradient = x @ score - precision * (theta - models.mean[0])
        rise = gradient @ np.linalg.solve(curvature, gradient) / 2
        log_volume[j] = -np.linalg.slogdet(curvature)[1] / 2
        # Far from the mode of d, one Newton step can promise more than it would give.
        height[j] = (data.total(eta, phi) + DISPERSION.log_prior(phi))[0] + min(rise, len(x))
    height += log_volume
    found = ScoreMap.of(mode, sd, steps, height)
    return _Dispersion(found, PchipInterpolator(steps, log_volume / len(x))(found.steps))


def _along_lines(
    problem: Problem, models: Whitened, peaks: Quadratics, precision: Floats, roots: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return centres, roots and log volume ratios from quadrature along the widest axes.

    Under separation the mode lies against a wall, and says little of the mass beyond it.
    """
    (q, k), mode = peaks.theta.shape, peaks.mode
    axes, lengths, turns = np.linalg.svd(roots)
    axes, count = axes * lengths[:, None], min(k, 4)
    z, slope = np.sinh(_LINE) / 1.5, np.cosh(_LINE) / 1.5 * (_LINE[1] - _LINE[0])
    points = mode[:, None, None] + axes.mT[:, :count, None] * z[:, None]
    phi = np.repeat(peaks.phi, count * len(z))
    height = problem.responses.at(models.x[0], points.reshape(-1, k), phi, rough=True).reshape(
        q, count, -1
    )
    height -= np.sum(precision[:, None, None] * (points - models.mean[0]) ** 2, axis=3) / 2
    mass = np.exp(height - height.max(axis=2, keepdims=True)) * slope
    share = mass / mass.sum(axis=2, keepdims=True)
    mean, sd = np.zeros((q, k, 1)), np.ones((q, 1, k))
    mean[:, :count, 0] = share @ z
    sd[:, 0, :count] = np.sqrt(np.maximum(share @ z**2 - (share @ z) ** 2, 0.25))
    gain = np.sum(np.log(mass.sum(axis=2)) - LOG_2PI / 2, axis=1)
    return mode + (axes @ mean)[..., 0], (axes * sd) @ turns, gain
