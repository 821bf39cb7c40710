"""Importance sampling, for every integral that no grid can afford.

The proposal is a normal with heavy tails in each of some strata. If its weights are uneven it is
fitted again to the weighted points. The points are scrambled Sobol sequences in independent
replicates, whose spread gives every error.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np
from scipy.special import gammaincinv, gammaln, logsumexp, ndtri, softmax

from bayesreg._core.arrays import Floats, Ints

REPLICATES = 16  # enough for their spread to give an error to within a fifth
LOG_2PI = np.log(2 * np.pi)
# So large a share of a Student t bounds the weights, and wastes few points if it is not needed.
_HEAVY_SHARE, _HEAVY_DF, _HEAVY_SCALE = 1 / 8, 3.0, 1.3
_EVEN = 0.6  # the effective share of the points at which a proposal is left alone
_ROUNDS = 12  # of refitting a proposal, at the most

# Maps (Q, size) proposed points, their strata and those strata's centres to the unknowns that they
# stand for, and to the (Q,) log integrand with the Jacobian of that map.
Target = Callable[[Floats, Ints, Floats], tuple[Floats, Floats]]


class StandardPoints(NamedTuple):
    """Standard points with the log density that they came from, and uniforms that choose strata."""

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
    """Q values of the unknowns, in `REPLICATES` blocks that each have mirrored halves."""

    points: Floats
    log_weights: Floats
    strata: Ints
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
    """A (q, size) centre and a (q, size, size) root in each of q strata, which share no point.

    ``shares`` is the probability of each stratum, as far as it is known. Strata whose ``places``
    are within about 2 of each other are alike, and learn from each other's points.
    """

    target: Target
    places: Floats
    shares: Floats
    centres: Floats
    roots: Floats

    @classmethod
    def standard(cls, target: Target, size: int, shares: Floats) -> Self:
        """Return the proposal for a target that is nearly standard normal in unrelated strata."""
        q = len(shares)
        roots = np.tile(np.eye(size), (q, 1, 1))
        return cls(target, np.linspace(0, 100 * q, q), shares, np.zeros((q, size)), roots)

    def draw(self, count: int, seed: int = 0) -> WeightedPoints:
        """Return weighted points. ``count`` is a power of two."""
        rule = _rule(self.centres.shape[1], count, seed)
        # Rare strata, such as large values of g, carry the variance, so they get more points.
        flatter = np.cbrt(self.shares)
        chances = 0.75 * self.shares + 0.25 * flatter / flatter.sum()
        strata = np.minimum(np.searchsorted(np.cumsum(chances), rule.uniforms), len(chances) - 1)
        points = self.centres[strata]
        for stratum in np.flatnonzero(np.bincount(strata)):
            own = np.flatnonzero(strata == stratum)
            points[own] += rule.points[own] @ self.roots[stratum].T
        with np.errstate(divide="ignore", over="ignore"):
            unknowns, log_f = self.target(points, strata, self.centres[strata])
            log_volume = (np.linalg.slogdet(self.roots)[1] - np.log(chances))[strata]
        return WeightedPoints(unknowns, log_f + log_volume - rule.log_density, strata, rule.points)

    def refitted(self, drawn: WeightedPoints) -> Self:
        """Move each stratum's normal towards the weighted points in and near it."""
        (q, size), strata, standard = self.centres.shape, drawn.strata, drawn.standard
        # Capped, the few largest weights cannot pull the proposal onto themselves.
        weights = drawn.weights
        weights = np.minimum(weights, np.sort(weights)[-int(np.sqrt(len(weights)) / 2)])
        mass, drew = np.bincount(strata, weights, q), np.bincount(strata, minlength=q)
        near = np.exp(-(np.subtract.outer(self.places, self.places) ** 2) / 8)
        gain = (near @ mass + 1e-300) / (near @ (self.shares * (drew > 0)) + 1e-300)
        shares = self.shares * gain
        # Within a stratum the weights are scaled to its number of points, so rare ones count too.
        weights = weights * (drew / np.maximum(mass, 1e-300))[strata]
        first, second = np.zeros((q, size)), np.zeros((q, size, size))
        for one in np.flatnonzero(mass):
            own = np.flatnonzero(strata == one)
            first[one] = weights[own] @ standard[own]
            second[one] = (standard[own].T * weights[own]) @ standard[own]
        total = near @ (drew * (mass > 0)) + 1e-300
        effective = total**2 / (near**2 @ np.bincount(strata, weights**2, q) + 1e-300)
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
