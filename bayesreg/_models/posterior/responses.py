"""The distributions of a mean response and of a new observation, from that of η."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from scipy.special import expit, logit, logsumexp, ndtri

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.distribution import Distribution
from bayesreg._core.facade import inner
from bayesreg._core.families import GAUSSIAN, Family
from bayesreg._core.joint import Joint
from bayesreg._core.likelihoods.ordinal import Ordinal
from bayesreg._core.mixture import Mixture
from bayesreg._data.design.rows import Rows
from bayesreg._models.parts import Parts
from bayesreg._models.terms.spread import noise_precision

POINTS = 2048  # a component of weight w is spread over about w times this many points
_FEW = 256
_NODES = 4  # for η in each component of a coarse posterior
# In sds. Merging loses a twelfth of a cell's square from the variance.
_ETA_CELL, _PHI_CELL = 0.08, 0.7
_NOISE_CELL = 0.08  # in units of σ
_PLASTIC = np.array([0.7548776662466927, 0.5698402909980532])  # an even sequence in the square

# Gives some rows' locations and scales, by component, of each of a likelihood's parameters.
Own = Callable[[Rows], list[tuple[Floats, Floats]]]


@dataclass(frozen=True, eq=False)
class MeanResponse:
    """The inverse link of r mixtures of normals."""

    family: Family
    eta: Mixture

    @property
    def loc(self) -> Floats:
        """The (r, components) locations of η."""
        return self.eta.loc

    def pooled(self) -> Self:
        """Return nearly the same distributions on fewer components."""
        eta = self.eta
        if eta.loc.shape[1] <= _FEW:
            return self
        scale = np.maximum(eta.scale, 1e-30)  # a model with no coefficient has none
        levels = np.round(np.log(scale / scale.min(axis=1, keepdims=True)) / 0.3)
        cells = _cells(eta.loc, _ETA_CELL) * (int(levels.max()) + 1) + levels.astype(np.intp)
        centre = eta.loc[:, :1]
        gap = eta.loc - centre
        mass, loc, square, least = _merged(
            cells, eta.weights, gap, gap**2 + eta.scale**2, eta.scale
        )
        scale = np.where(mass > 0, np.sqrt(np.maximum(square - loc**2, least**2)), 1)
        return type(self)(self.family, Mixture(eta.shape, mass, centre + loc, scale))

    def moments(self) -> tuple[Floats, Floats]:
        """Return the means and variances, by Gauss and Hermite's rule in each component."""
        eta = self.pooled().eta
        widest = eta.scale.max(where=eta.weights > 0, initial=0)
        z, shares = np.polynomial.hermite_e.hermegauss(
            3 if widest < 0.2 else 8 if widest < 1 else 32
        )
        shares, (first, second) = shares / shares.sum(), np.zeros((2, len(eta.loc)))
        centre = self.family.mean(np.sum(eta.weights * eta.loc, axis=1, keepdims=True))
        with np.errstate(over="ignore", invalid="ignore"):
            for node, share in zip(z, shares, strict=True):
                gap = self.family.mean(eta.loc + node * eta.scale) - centre
                first += share * np.sum(eta.weights * gap, axis=1)
                second += share * np.sum(eta.weights * gap**2, axis=1)
            found = centre[:, 0] + first, np.maximum(second - first**2, 0)
            return _unless_dominated(found, eta.weights, eta.loc, self.family)

    def quantiles(self, probabilities: Floats) -> Floats:
        """Return (len(probabilities), r) quantiles."""
        with np.errstate(over="ignore"):
            return self.family.mean(self.eta.quantiles(probabilities))

    def cdf(self, x: Floats) -> Floats:
        """Return P(X ≤ x) for ``x`` of shape (..., r)."""
        with np.errstate(divide="ignore"):
            return self.eta.cdf(self.family.link(x))

    def logpdf(self, x: Floats) -> Floats:
        """Return the log density, for ``x`` of shape (..., r)."""
        with np.errstate(divide="ignore", invalid="ignore"):
            eta = self.family.link(x)
            return np.where(
                np.isinf(eta), -np.inf, self.eta.logpdf(eta) - self.family.log_slope(eta)
            )

    def sample(self, rng: np.random.Generator, size: int) -> Floats:
        """Return (size, r) draws, independent from row to row."""
        with np.errstate(over="ignore"):
            return self.family.mean(self.eta.sample(rng, size))


@dataclass(frozen=True, eq=False)
class Observation:
    """For r rows with (r, 1) ``trials``: the family's distribution, mixed over (r, K) points.

    This class serves a positive number, and its subclasses the other kinds of response.
    """

    family: Family
    trials: Floats
    weights: Floats
    loc: Floats
    own: tuple[Floats, ...]  # each of the family's parameters

    @classmethod
    def of(
        cls, family: Family, rows: Rows, eta: Mixture, own: Own, coarse: bool = False
    ) -> "Observation":
        """Spread each component of η and of d over points, which are few if ``coarse``."""
        parameters = own(rows)
        if coarse:
            blurred = any(scale.any() for _, scale in parameters)
            which, z, weights = _on_nodes(eta.weights[0], blurred)
        else:
            which, z, weights = _scattered(eta.weights[0])
        loc = eta.loc[:, which] + eta.scale[:, which] * z[:, 0]
        values = (
            np.abs(centre[..., which] + scale[which] * z[:, 1]) for centre, scale in parameters
        )
        weights, loc, *rest = np.broadcast_arrays(weights, capped(family, loc), *values)
        trials = np.ones(len(rows)) if rows.trials is None else rows.trials
        kind = _Count if family.discrete else _Noisy if family.has_sigma else cls
        kind = _Category if family.categories else kind
        return kind(family, trials[:, None], weights, loc, tuple(rest))

    @property
    def d(self) -> Any:
        """The family's parameters, as its methods take them."""
        return self.family.given(self.own)

    def pooled(self) -> Self:
        """Return nearly the same distributions, with the points merged in small cells."""
        return self._pooled(_cells(self.loc, 2 * _ETA_CELL if self.own else _ETA_CELL))

    def _pooled(self, cells: Ints) -> Self:
        for values in self.own:
            others = _cells(np.log(values[:1]), _PHI_CELL)
            cells = cells * (others.max() + 1) + others
        mass, loc, *own = _merged(cells, self.weights, self.loc, *self.own)
        own = [np.where(mass > 0, d, d.max(axis=1, keepdims=True)) for d in own]
        return replace(self, weights=mass, loc=loc, own=tuple(own))

    @cached_property
    def _means(self) -> Floats:
        return self.family.expected(self.trials, self.loc, self.d)

    def moments(self) -> tuple[Floats, Floats]:
        """Return the means and variances."""
        mean = np.sum(self.weights * self._means, axis=1)
        within = self.family.variance(self.trials, self.loc, self.d)
        variance = np.sum(self.weights * (within + (self._means - mean[:, None]) ** 2), axis=1)
        return _unless_dominated((mean, variance), self.weights, self.loc, self.family)

    def cdf(self, x: Floats) -> Floats:
        """Return P(Y ≤ x) for ``x`` of shape (..., r)."""
        least = -np.inf if self.family.has_sigma else 0
        y = np.clip(np.floor(x) if self.family.discrete else x, least, 1e300)[..., None]
        with np.errstate(over="ignore", invalid="ignore"):
            each = self.family.cdf(y, self.trials, self.loc, self.d)
        return np.where(x < least, 0.0, np.minimum(np.sum(self.weights * each, axis=-1), 1))

    @property
    def _possible(self) -> float:
        return 0.0 if self.family.discrete else 1.0

    def logpdf(self, x: Floats) -> Floats:
        """Return the log density or, for a count, the log probability."""
        possible = self.family.admits(x) & np.isfinite(x)
        if self.family.bounded:
            possible &= x <= self.trials[:, 0]
        y = np.where(possible, x, self._possible)[..., None]
        with np.errstate(over="ignore", divide="ignore"):
            each = self.family.log_density(y, self.trials, self.loc, self.d)
            found = logsumexp(each + np.log(self.weights), axis=-1)
        return np.where(possible, found, np.where(np.isnan(x), np.nan, -np.inf))

    def quantiles(self, probabilities: Floats) -> Floats:
        """Take Newton's steps on the log odds, which are nearly straight on the link's scale."""
        family, centre = self.family, np.sum(self.weights * self.loc, axis=1)
        noise = self.own[0] if self.own else 1.0  # roughly its sd on that scale
        sd = np.sqrt(np.sum(self.weights * ((self.loc.T - centre).T ** 2 + noise**2), axis=1))
        target, t = logit(probabilities)[:, None], centre + sd * ndtri(probabilities)[:, None]
        low, high = np.full(t.shape, -np.inf), np.full(t.shape, np.inf)
        with np.errstate(all="ignore"):
            for _ in range(100):
                below = self.cdf(x := family.mean(t))
                miss, reach = target - logit(below), 3 * (np.abs(t - centre) + sd)
                low, high = np.where(miss > 0, t, low), np.where(miss > 0, high, t)
                new = t + miss * below * (1 - below) / np.exp(self.logpdf(x) + family.log_slope(t))
                new = np.where((new >= low) & (new <= high), new, (low + high) / 2)
                t = np.clip(new, t - reach, t + reach)
                if not (np.abs(miss) > 1e-3).any():  # the last step squares that
                    break
            return family.mean(np.where(np.isinf(target), target, t))

    def sample(self, rng: np.random.Generator, size: int) -> Floats:
        """Return (size, r) draws, independent from row to row."""
        rows = np.arange(len(self.loc))
        pick = np.column_stack([rng.choice(len(w), size, p=w / w.sum()) for w in self.weights])
        d = self.family.given([values[rows, pick] for values in self.own])
        return self.family.sample(rng, self.trials[:, 0], self.loc[rows, pick], d)


class _Noisy(Observation):
    """η plus noise, on the whole line."""

    def pooled(self) -> Self:
        """Merge the points in cells that are small beside the noise."""
        sigma = np.median(self.own[0], axis=1, keepdims=True)
        gap = (self.loc - np.median(self.loc, axis=1, keepdims=True)) / sigma
        cells = np.round(np.arcsinh(gap / 8) * 8 / _NOISE_CELL)
        return self._pooled((cells - cells.min(axis=1, keepdims=True)).astype(np.intp))


class _Count(Observation):
    """A whole number."""

    def quantiles(self, probabilities: Floats) -> Floats:
        """Search ever farther from a guess until each quantile is passed, and then bisect."""
        target, z = probabilities[:, None] - 1e-12, ndtri(probabilities)[:, None]
        with np.errstate(all="ignore"):
            mean, variance = self.moments()
            skew = 0 if self.family.bounded else 2 * variance / mean - 1  # times the sd
            guess = np.round(mean + np.sqrt(variance) * z + skew * (z**2 - 1) / 6)
        x = np.nan_to_num(guess, posinf=0).clip(0, 1e100)
        low, high, step, growth = np.full(x.shape, -1.0), np.full(x.shape, np.inf), 1.0, 1.0
        while ((high - low > np.maximum(1e-7 * low, 1)) & (low < 1e120)).any():
            short = self.cdf(x) < target
            low, high = np.where(short, x, low), np.where(short, high, x)
            x = np.clip(np.ceil((low + high) / 2), x - step, x + step)
            step, growth = min(step * growth, 1e130), min(2 * growth, 1e10)
        return np.where(high < 1e120, high, np.inf) + 0.0


class _Category(Observation):
    """One of an ordinal family's scores."""

    family: Ordinal

    @property
    def d(self) -> Any:
        """The gaps, which all the rows share."""
        return tuple(gap[:1] for gap in self.own)

    @property
    def _possible(self) -> float:
        return self.family.scores[0]

    def pooled(self) -> Self:
        """Return the same points, since they have too many parameters to share cells."""
        return self

    @cached_property
    def _below(self) -> Floats:
        """The (categories + 1, r) probabilities of being below each, and of any."""
        cuts = self.family.cuts(self.d)
        inner = [np.sum(self.weights * expit(cut - self.loc), axis=1) for cut in cuts]
        return np.array([0 * inner[0], *inner, 1 + 0 * inner[0]])

    def cdf(self, x: Floats) -> Floats:
        """Return P(Y ≤ x) for ``x`` of shape (..., r)."""
        found = self._below[self.family.codes(x) + 1, np.arange(len(self.loc))]
        return np.where(np.isnan(x), np.nan, found)

    def quantiles(self, probabilities: Floats) -> Floats:
        """Return the least scores at which the distribution functions reach each probability."""
        short = self._below[1:-1] < probabilities[:, None, None] - 1e-12
        return self.family.scores[short.sum(axis=1)]


def _scattered(weights: Floats) -> tuple[Ints, Floats, Floats]:
    """Return points' components, (·, 2) normal scores and weights. Most are in mirrored pairs."""
    copies = np.maximum(2 * np.round(POINTS / 2 * weights), 1).astype(int)
    which = np.repeat(np.arange(len(copies)), copies)
    place = np.arange(len(which)) - np.repeat(np.cumsum(copies) - copies, copies)
    z = ndtri((0.5 + (1 + np.arange(len(which)) - (place + 1) // 2)[:, None] * _PLASTIC) % 1)
    z *= (1 - 2 * (place % 2))[:, None]
    z[copies[which] > 16, 0] = ndtri((place + 0.5) / copies[which])[copies[which] > 16]
    return which, z, (weights / copies)[which]


def _on_nodes(weights: Floats, blurred: bool) -> tuple[Ints, Floats, Floats]:
    """Do the same by Gauss and Hermite's rule, which serves where the noise is much the wider."""
    z, shares = np.polynomial.hermite_e.hermegauss(_NODES)
    sides = [-1.0, 1.0] if blurred else [0.0]
    nodes, shares = np.array(list(product(z, sides))), shares.repeat(len(sides))
    which = np.arange(len(weights)).repeat(len(nodes))
    weights = np.outer(weights, shares / shares.sum())
    return which, np.tile(nodes, (len(weights), 1)), weights.ravel()


def capped(family: Family, eta: Floats) -> Floats:
    """Return η, short of where the mean's square would overflow."""
    return eta if family.is_linear else np.minimum(eta, 300)


def _unless_dominated(
    moments: tuple[Floats, Floats], weights: Floats, eta: Floats, family: Family
) -> tuple[Floats, Floats]:
    """Withhold a moment that rests on the far tail of η, as one that is infinite does."""
    if family.bounded or family.is_linear:
        return moments
    gap = eta - np.sum(weights * eta, axis=1, keepdims=True)
    far = gap > np.maximum(4 * np.sqrt(np.sum(weights * gap**2, axis=1, keepdims=True)), 2)
    first = weights * np.exp(np.minimum(gap, 300))
    second = first * np.exp(np.minimum(gap, 300))
    no_mean, no_sd = (
        np.sum(each * far, axis=1) > 0.2 * each.sum(axis=1) for each in (first, second)
    )
    return np.where(no_mean, np.nan, moments[0]), np.where(no_mean | no_sd, np.nan, moments[1])


def _cells(values: Floats, width: float) -> Ints:
    """Number each row's cells, which widen in the tails."""
    some = values[:, :: max(1, values.shape[1] // 256) | 1]
    low, middle, high = np.quantile(some, [0.16, 0.5, 0.84], axis=1, keepdims=True)
    # Heavy tails make the sd useless, and on the link's scale a unit is always worth resolving.
    scale = np.clip((high - low) / 2, 1e-150, 2.0)
    cells = np.round(np.arcsinh(np.clip((values - middle) / scale, -1e6, 1e6) / 2) * 2 / width)
    cells -= cells.min(axis=1, keepdims=True)
    return cells.astype(np.intp)


def _merged(cells: Ints, weights: Floats, *values: Floats) -> list[Floats]:
    """Return the weight of each row's cells, and the means of some values in them."""
    count = int(cells.max()) + 1
    which, keys = pd.factorize((cells + count * np.arange(len(cells))[:, None]).ravel(), sort=True)
    place = np.arange(len(keys)) - np.searchsorted(row := keys // count, row)
    sums = np.zeros((1 + len(values), len(cells), place.max() + 1))
    for own, each in zip(sums, (weights, *(weights * value for value in values)), strict=True):
        own[row, place] = np.bincount(which, each.ravel())
    return [sums[0], *(sums[1:] / np.where(sums[0] > 0, sums[0], 1))]


def through_link(
    parts: Parts, posterior: Joint, eta: Distribution, rows: Rows, noise: bool, coarse: bool = False
) -> Distribution:
    """Return each row's mean response for one trial or, with ``noise``, a new observation."""
    if (family := parts.likelihood).has_sigma and not noise:
        return eta
    linear, own = inner(eta), own_parameters(parts, posterior)

    def mixture(some: Ints) -> Observation | MeanResponse | Mixture:
        found, chosen = cast(Mixture, linear.mixture(some)), rows.take(some)
        if family.name == GAUSSIAN:
            return replace(found, scale=np.hypot(found.scale, own(chosen)[0][0]))
        if noise:
            return Observation.of(family, chosen, found, own, coarse)
        if not family.categories:
            return MeanResponse(family, found)
        # The mean score depends on the cutpoints too. It is nearly straight within a component.
        d = family.given([loc for loc, _ in own(chosen)])
        low, high = (family.expected(1, found.loc + side * found.scale, d) for side in (-1, 1))
        return replace(found, loc=(low + high) / 2, scale=np.maximum(high - low, 1e-12) / 2)

    orders = np.full(len(rows), np.inf)
    for part, _ in () if family.bounded or family.is_linear else posterior.parts:
        orders[part.rises(posterior.centred(rows.x))] = 0
    if family.has_sigma and linear.orders is not None:
        orders = linear.orders
    width = linear.width
    if noise:
        width = 2 * _NODES * width if coarse else width + POINTS
    found = replace(
        linear, mixture=mixture, width=width, exact_moments=None, orders=orders, joint=None
    )
    return Distribution(replace(found, discrete=noise and family.discrete))


def own_parameters(parts: Parts, posterior: Joint) -> Own:
    """Return what gives a likelihood's parameters in some rows. A σ is (rows, components)."""
    family, named = parts.likelihood, [(part.parameters(), part) for part, _ in posterior.parts]

    def by_component(name: str, place: int) -> Floats:
        each: Any = (own[name][place] if name in own else 0 * part.weights for own, part in named)
        return np.concatenate([np.ravel(values) for values in each])

    found = [(by_component(each.name, 1), by_component(each.name, 2)) for each in family.parameters]
    if not family.has_sigma:
        return lambda rows: found
    (sigma, blur), *others = found
    values = {name: by_component(name, 1) for name in {n for own, _ in named for n in own}}

    def in_rows(rows: Rows) -> list[tuple[Floats, Floats]]:
        precision = np.atleast_2d(noise_precision(parts.design, values, rows))
        return [(sigma / np.sqrt(precision.T), blur), *others]

    return in_rows
