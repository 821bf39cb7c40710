"""One model's true evidence and posterior, by importance sampling from Laplace's approximation.

The proposal has a normal approximation at each value of g, and heavy tails. If its weights are
uneven it is fitted again to the weighted points. The points are scrambled Sobol sequences in
independent replicates, whose spread gives every error.
"""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np
from scipy.special import gammaincinv, gammaln, logsumexp, ndtri, softmax

from bayesreg._core.arrays import Floats, Ints
from bayesreg._models.families.dispersion import DispersionMap
from bayesreg._models.families.grids import Grid
from bayesreg._models.families.laplace import (
    DEPTH,
    LOG_2PI,
    Expansion,
    Mixed,
    ModeProblem,
    slope_precision,
)
from bayesreg._models.families.newton import BLOCK, Peaks, log_dispersion_prior, maximise

REPLICATES = 16
_HEAVY_SHARE, _HEAVY_DF, _HEAVY_SCALE = 1 / 8, 3.0, 1.3
_EVEN = 0.6  # the effective share of the points at which a proposal is left alone
_ROUNDS = 12
_BENT = 0.5  # a second-order change in the variance at which the series is no guide
_LINE = np.linspace(-4.0, 4.0, 25)
_WIDEST = 1e10  # of g over its most probable value; beyond it rounding swamps the curvature


class StandardPoints(NamedTuple):
    """Standard points with the log density that they came from, and uniforms that choose g."""

    points: Floats
    log_density: Floats
    uniforms: Floats


def _log_standard(points: Floats) -> tuple[Floats, Floats]:
    """Return the log densities of the standard normal, and of it mixed with a Student t."""
    size, length, df = points.shape[-1], np.sum(points**2, axis=-1), _HEAVY_DF
    normal = -(length + size * LOG_2PI) / 2
    constant = gammaln((df + size) / 2) - gammaln(df / 2)
    heavy = constant - size / 2 * np.log(df * np.pi * _HEAVY_SCALE**2)
    heavy = heavy - (df + size) / 2 * np.log1p(length / (df * _HEAVY_SCALE**2))
    return normal, np.logaddexp(normal + np.log1p(-_HEAVY_SHARE), heavy + np.log(_HEAVY_SHARE))


def _make_rule(size: int, count: int, seed: int) -> StandardPoints:
    from scipy.stats import qmc

    rng, half = np.random.default_rng([seed, size]), count // REPLICATES // 2
    cube = np.stack([qmc.Sobol(size + 2, rng=rng).random(half) for _ in range(REPLICATES)]) + 2**-31
    points, heavy = ndtri(cube[..., 2:]), cube[..., 1] < _HEAVY_SHARE
    chi2 = 2 * gammaincinv(_HEAVY_DF / 2, cube[heavy, 1] / _HEAVY_SHARE)
    points[heavy] *= _HEAVY_SCALE * np.sqrt(_HEAVY_DF / chi2)[:, None]
    normal, density = _log_standard(points)
    if half >= 16 * size:
        # Each replicate is made exact for a normal's mass and covariance, as its pairs make it
        # for the mean. With fewer points that would bias it.
        for _ in range(3):
            share = softmax(normal - density, axis=1)[..., None]
            values, vectors = np.linalg.eigh((points * share).mT @ points)
            points = points @ (vectors * values[:, None] ** -0.5) @ vectors.mT
            normal, density = _log_standard(points)
        density += logsumexp(normal - density, axis=1, keepdims=True) - np.log(half)
    return StandardPoints(
        np.concatenate([points, -points], axis=1).reshape(count, size),
        np.tile(density, 2).ravel(),
        np.tile(cube[..., 0], 2).ravel(),
    )


_small_rule = lru_cache(64)(_make_rule)


def _rule(size: int, count: int, seed: int) -> StandardPoints:
    return (_small_rule if size * count <= 2**18 else _make_rule)(size, count, seed)


@dataclass(frozen=True, eq=False)
class WeightedPoints:
    """Points (the whitened coefficients, then log d if there is one) in `REPLICATES` blocks."""

    points: Floats
    log_weights: Floats
    nodes: Ints
    g: Floats
    standard: Floats

    @cached_property
    def weights(self) -> Floats:
        """The weights, which sum to 1."""
        return softmax(self.log_weights)

    @property
    def effective(self) -> float:
        """The effective number of points."""
        return float(1 / np.sum(self.weights**2))

    @property
    def log_evidences(self) -> Floats:
        """Each replicate's estimate."""
        blocks = self.log_weights.reshape(REPLICATES, -1)
        peak = self.log_weights.max()
        with np.errstate(divide="ignore"):
            return peak + np.log(np.exp(blocks - peak).mean(axis=1))


def pareto_k(log_weights: Floats) -> float:
    """Return ArviZ's estimate of the shape of the weights' upper tail."""
    from arviz_stats.base import array_stats

    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        weights = np.exp(log_weights - log_weights.max())
        return float(array_stats.pareto_khat(weights[None], r_eff=1.0, tail="right"))


@dataclass(frozen=True, eq=False)
class Proposal:
    """For one model with the (k, n) whitened columns ``x``: a location and a root at q values of g.

    ``shares`` is the posterior probability of each value, as far as it is known. With a
    dispersion the last coordinate is a normal score, which ``dispersion`` turns into log d.
    """

    problem: ModeProblem
    x: Floats
    grid: Grid
    shares: Floats
    centres: Floats
    roots: Floats
    dispersion: DispersionMap | None

    @classmethod
    def laplace(
        cls, problem: ModeProblem, x: Floats, near: Peaks, mixed: Mixed, series: Expansion
    ) -> Self:
        """Fit the model at each g that matters, starting from an expansion of it alone."""
        k, whole = len(x), problem.grid(len(x) - 1)
        best = mixed.g[mixed.weights[0].argmax()]
        alive = mixed.g[mixed.weights[0] > np.exp(-DEPTH)]
        low, high = np.searchsorted(whole.g, alive[[0, -1]]) + np.array([0, 1])
        last = max(np.searchsorted(whole.g, best * _WIDEST), low + 1)
        starts = mixed.base + mixed.means[0] @ mixed.axes[0].T
        bent = series.bend[0] > _BENT
        while True:
            g = whole.g[low : min(high, last)]
            start = starts[np.minimum(np.searchsorted(mixed.g, g), len(starts) - 1)]
            precision, step = slope_precision(g, k), max(1, 64 * BLOCK // x.shape[1])
            found = [
                maximise(
                    problem.likelihood,
                    x[None],
                    precision[part],
                    start[part],
                    np.full(len(g[part]), near.phi[0]),
                    tolerance=1e-12 if bent else 0.01,
                )
                for part in (slice(j, j + step) for j in range(0, len(g), step))
            ]
            peaks = Peaks(*map(np.concatenate, zip(*found, strict=True)))
            # Axes that follow the posterior make the points the same for any order of the terms.
            axes = mixed.axes[0] * np.where(mixed.means[0].sum(axis=0) < 0, -1, 1)
            curvature = axes.T @ (peaks.information + precision[:, None] * np.eye(k)) @ axes
            np.einsum("qii->qi", curvature)[:] *= 1 + 1e-12
            roots = axes @ np.linalg.inv(np.linalg.cholesky(curvature)).mT
            grid = Grid(g, whole.log_mass[low : low + len(g)])
            log_shares = peaks.value + peaks.rise - np.sum(precision * peaks.theta**2, axis=1) / 2
            log_shares += np.linalg.slogdet(roots)[1] - (k - 1) / 2 * np.log(g)
            log_shares += grid.log_mass + problem.log_rest(peaks)
            # Near separation the likelihood is flatter for large g than any one expansion shows.
            if high >= last or log_shares[-1] < log_shares.max() - DEPTH + 4:
                break
            high += high - low
        centres, dispersion = peaks.mode, None
        if bent:
            centres, roots, gain = _along_lines(problem, x, peaks, precision, roots)
            log_shares += gain
        else:
            centres = centres + (series.mean - mixed.mean())
            roots = series.root[0] @ np.linalg.solve(mixed.root()[0], roots)
        if problem.likelihood.family.dispersed:
            top = int(log_shares.argmax())
            dispersion = DispersionMap.of(problem.likelihood, x, peaks, precision, top)
            scores = dispersion.score(peaks.phi)
            centres = np.column_stack([centres, scores - scores[top]])
            # Each root is that at its own mode of d, and `draw` scales it from that at the centre.
            growth = dispersion.growth(centres[:, k]) - dispersion.growth(scores)
            roots = np.pad(roots * np.exp(growth)[:, None, None], [(0, 0), (0, 1), (0, 1)])
            roots[:, k, k] = 1
        return cls(problem, x, grid, softmax(log_shares), centres, roots, dispersion)

    def draw(self, count: int, seed: int = 0) -> WeightedPoints:
        """Return weighted points. ``count`` is a power of two."""
        k, rule = len(self.x), _rule(self.centres.shape[1], count, seed)
        # Large values of g are rare but carry the variance, so they get more than their share.
        flatter = np.cbrt(self.shares)
        chances = 0.75 * self.shares + 0.25 * flatter / flatter.sum()
        nodes = np.minimum(np.searchsorted(np.cumsum(chances), rule.uniforms), len(chances) - 1)
        points = self.centres[nodes]
        for node in np.flatnonzero(np.bincount(nodes)):
            own = np.flatnonzero(nodes == node)
            points[own] += rule.points[own] @ self.roots[node].T
        g, theta, log_volume = self.grid.g[nodes], points[:, :k], np.zeros(count)
        with np.errstate(divide="ignore", over="ignore"):
            if own_map := self.dispersion:
                growth = own_map.growth(points[:, k]) - own_map.growth(self.centres[nodes, k])
                theta += (theta - self.centres[nodes, :k]) * np.expm1(growth)[:, None]
                points[:, k], slope = own_map.at(points[:, k])
                log_volume = k * growth + np.log(slope)
            phi = points[:, k:].sum(axis=1)
            level = self.grid.log_mass - np.log(chances) + np.linalg.slogdet(self.roots)[1]
            level += self.problem.log_unit - (k - 1) / 2 * (LOG_2PI + np.log(self.grid.g))
            log_weights = level[nodes] + log_volume - np.sum(theta[:, 1:] ** 2, axis=1) / (2 * g)
            log_weights += (
                self.problem.likelihood.at(self.x, theta, phi, rough=True) - rule.log_density
            )
            if points.shape[1] > k:
                log_weights += log_dispersion_prior(phi)
        return WeightedPoints(points, log_weights, nodes, g, rule.points)

    def refitted(self, drawn: WeightedPoints) -> Self:
        """Move each g's normal towards the weighted points at and near that g."""
        (q, size), nodes, standard = self.centres.shape, drawn.nodes, drawn.standard
        # Capped, the few largest weights cannot pull the proposal onto themselves.
        weights = drawn.weights
        weights = np.minimum(weights, np.sort(weights)[-int(np.sqrt(len(weights)) / 2)])
        mass, drew = np.bincount(nodes, weights, q), np.bincount(nodes, minlength=q)
        near = np.exp(-(np.subtract.outer(*[np.log(self.grid.g)] * 2) ** 2) / 8)
        gain = (near @ mass + 1e-300) / (near @ (self.shares * (drew > 0)) + 1e-300)
        shares = self.shares * gain
        # Within each g the weights are scaled to its number of points, so rare values count too.
        weights = weights * (drew / np.maximum(mass, 1e-300))[nodes]
        first, second = np.zeros((q, size)), np.zeros((q, size, size))
        for node in np.flatnonzero(mass):
            own = np.flatnonzero(nodes == node)
            first[node] = weights[own] @ standard[own]
            second[node] = (standard[own].T * weights[own]) @ standard[own]
        total = near @ (drew * (mass > 0)) + 1e-300
        effective = total**2 / (near**2 @ np.bincount(nodes, weights**2, q) + 1e-300)
        mean = near @ first / total[:, None]
        spread = np.tensordot(near, second, 1) / total[:, None, None]
        spread -= mean[:, :, None] * mean[:, None]
        # A mean needs about `size` points, and a covariance several times as many.
        shift, trust = effective / (effective + size), effective / (effective + 4 * size + 8)
        spread = np.eye(size) + trust[:, None, None] * (spread - np.eye(size))
        return replace(
            self,
            shares=shares / shares.sum(),
            centres=self.centres + (self.roots @ (shift[:, None] * mean)[..., None])[..., 0],
            roots=self.roots @ np.linalg.cholesky(spread),
        )

    def adapted(self, count: int) -> tuple[Self, WeightedPoints]:
        """Return a proposal whose weights are even, or no longer improve, with its own points."""
        best = latest = (self, self.draw(count))
        stalled = 0
        for attempt in range(1, _ROUNDS):
            if best[1].effective > _EVEN * count or stalled == 2:
                break
            proposal = latest[0].refitted(latest[1])
            latest = proposal, proposal.draw(count, attempt)
            slow = latest[1].effective < 1.1 * best[1].effective
            stalled += slow and best[1].effective > count / 10
            best = max(best, latest, key=lambda pair: pair[1].effective)
        return best


def _along_lines(
    problem: ModeProblem, x: Floats, peaks: Peaks, precision: Floats, roots: Floats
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
    height = problem.likelihood.at(x, points.reshape(-1, k), phi, rough=True).reshape(q, count, -1)
    height -= np.sum(precision[:, None, None] * points**2, axis=3) / 2
    mass = np.exp(height - height.max(axis=2, keepdims=True)) * slope
    share = mass / mass.sum(axis=2, keepdims=True)
    mean, sd = np.zeros((q, k, 1)), np.ones((q, 1, k))
    mean[:, :count, 0] = share @ z
    sd[:, 0, :count] = np.sqrt(np.maximum(share @ z**2 - (share @ z) ** 2, 0.25))
    gain = np.sum(np.log(mass.sum(axis=2)) - LOG_2PI / 2, axis=1)
    return mode + (axes @ mean)[..., 0], (axes * sd) @ turns, gain
