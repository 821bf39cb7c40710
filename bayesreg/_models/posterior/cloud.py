"""Corrected posteriors, held as weighted points that are each blurred by one narrow normal."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.components import Components, Parameter, spread_out
from bayesreg._core.errors import BayesregError
from bayesreg._core.families import DISPERSION
from bayesreg._core.shapes import StudentT

# The fields that have a value for each model: one number, or else an array.
NUMBERS = ("log_evidence", "blur", "order", "shrinkage")
ARRAYS = ("weights", "centres", "root", "dispersion", "loose", "drift")
_BY_MODEL = ("columns", *NUMBERS, *ARRAYS)


@dataclass(frozen=True, eq=False)
class Cloud(Components):
    """The posteriors of m models with k coefficients each. One point makes a plain normal.

    Attributes
    ----------
    columns : (m, k) int array
    centres, root : (m, q, k) and (m, k, k) arrays
        A component is N(centre, root @ root.T).
    dispersion, blur : (m, q) and (m,) arrays
        In a component, d is normal with this mean, and ``blur`` times it as its sd. All are zero
        in a family that has no dispersion.
    loose, order : (m, k, k) and (m,) arrays
        Under separation, a combination that is not orthogonal to the columns of ``loose`` has
        moments only below ``order``.
    drift : (m, k) array
        The direction in which the likelihood then keeps rising.
    shrinkage : (m,) array
        The mean of g / (1 + g).
    peak : (k,) array, optional
        The only model's mode, if it was saved.
    density : callable, optional
        The only model's log density at (s, K) held coefficients. It needs the rows.
    """

    columns: Ints
    log_evidence: Floats
    weights: Floats
    centres: Floats
    root: Floats
    dispersion: Floats
    blur: Floats
    loose: Floats
    order: Floats
    drift: Floats
    shrinkage: Floats
    origin: Floats
    peak: Floats | None = None
    density: Callable[[Floats], Floats] | None = None

    df = np.inf
    noise = None

    @classmethod
    def normal(cls, columns: Ints, log: Floats, mean: Floats, root: Floats, origin: Floats) -> Self:
        """Return one normal for each model, given their log evidences."""
        one, zero = np.ones((len(mean), 1)), np.zeros(len(mean))
        tails = np.zeros(root.shape), zero + np.inf, np.zeros(mean.shape)
        return cls(columns, log, one, mean[:, None], root, 0 * one, zero, *tails, zero, origin)

    def take(self, models: slice) -> Self:
        """Return some of the models."""
        return replace(self, **{name: getattr(self, name)[models] for name in _BY_MODEL})

    def joined(self, others: Sequence[Any]) -> Self:
        """Return these models and then others, which have as many coefficients and points."""
        every: Any = {name: [getattr(each, name) for each in (self, *others)] for name in _BY_MODEL}
        every = {name: np.concatenate(arrays) for name, arrays in every.items()}
        return replace(self, **every)

    def present(self) -> Bools:
        """Return the coefficients, (m, K), that each model has."""
        return spread_out(self.columns, np.ones(self.columns.shape, bool), len(self.origin))

    def project(self, contrasts: Floats) -> tuple[Floats, Floats]:
        """Return the (r, m, q) locations and squared scales of (r, K) linear combinations."""
        own = contrasts.T[self.columns].mT
        loc = np.swapaxes(own @ self.centres.mT, 0, 1)
        return loc, np.broadcast_to(np.sum((own @ self.root) ** 2, axis=2).T[..., None], loc.shape)

    def moments(self) -> tuple[Ints, Floats, Floats]:
        """Return (m, k) positions of coefficients, their means, and (m, k, k) covariance roots."""
        mean = (self.weights[:, None] @ self.centres)[:, 0]
        if self.weights.shape[1] == 1:
            return self.columns, mean, self.root.copy()
        gaps = (self.centres - mean[:, None]) * np.sqrt(self.weights)[..., None]
        return self.columns, mean, np.linalg.qr(np.hstack([gaps, self.root.mT]), mode="r").mT

    def fewer(self, count: int) -> Self:
        """Return nearly the same posteriors on about ``count`` points each, of equal weight.

        The points are moved to keep the means and covariances, if those exist.
        """
        count = max(count, 8 * self.columns.shape[1])
        if 2 * count > self.weights.shape[1]:
            return self
        picks = np.array([systematic(weights, count) for weights in self.weights])
        centres = np.take_along_axis(self.centres, picks[..., None], 1)
        for j in np.flatnonzero(self.order > 2):
            centres[j] = matched(centres[j], self.weights[j], self.centres[j], self.root[j])
        d = np.take_along_axis(self.dispersion, picks, 1)
        d *= (np.vecdot(self.weights, self.dispersion) / np.maximum(d.mean(1), 1e-300))[:, None]
        return replace(self, weights=np.full(d.shape, 1 / count), centres=centres, dispersion=d)

    @cached_property
    def coarse(self) -> Self:
        """Posteriors with the same means and covariances on very few points: here, one each."""
        (_, mean, root), d = self.moments(), np.vecdot(self.weights, self.dispersion)[:, None]
        ratios = np.divide(self.dispersion, d, out=np.ones(self.weights.shape), where=d > 0)
        blur = np.sqrt(np.maximum(np.vecdot(self.weights, ratios**2) * (1 + self.blur**2) - 1, 0))
        one = np.ones_like(d)
        return replace(self, weights=one, centres=mean[:, None], root=root, dispersion=d, blur=blur)

    @property
    def lacks_moments(self) -> bool:
        """Whether separation leaves some model without a mean or an sd."""
        return bool(self.order.min() <= 2)

    def moment_bound(self, contrasts: Floats) -> Floats:
        """Return the order from which (r, K) linear combinations have no moments."""
        heavy = np.flatnonzero(self.order <= 2)
        own, loose = contrasts.T[self.columns[heavy]].mT, self.loose[heavy]
        touched = np.abs(own @ loose).sum(axis=2) > 1e-8 * (np.abs(own) @ np.abs(loose)).sum(axis=2)
        return np.where(touched, self.order[heavy, None], np.inf).min(axis=0, initial=np.inf)

    def rises(self, contrasts: Floats) -> Bools:
        """Mark the combinations whose upper tail is too heavy for exp of them to have a mean."""
        heavy = np.flatnonzero(np.isfinite(self.order))
        own, drift = contrasts.T[self.columns[heavy]].mT, self.drift[heavy, :, None]
        return (own @ drift > 1e-7 * np.abs(own) @ np.abs(drift)).any(axis=(0, 2))

    def draw(self, models: Ints, nodes: Ints, stretch: Floats, rng: np.random.Generator) -> Floats:
        """Return a draw of the K coefficients from each of some components."""
        values = rng.standard_normal((len(models), self.columns.shape[1]))
        for model in np.unique(models):
            values[models == model] @= self.root[model].T
        values += self.centres[models, nodes]
        return spread_out(self.columns[models], values, len(self.origin))

    def parameters(self) -> Mapping[str, Parameter]:
        """Return the dispersion, if there is one."""
        own = StudentT(np.inf), self.dispersion, self.dispersion * self.blur[:, None]
        return {DISPERSION.name: own} if own[2].any() else {}

    def mode(self) -> Floats:
        """Return the mode of a model that has all K coefficients."""
        if self.peak is not None:
            return self.peak
        from scipy.optimize import minimize

        density, (_, (mean,), (root,)) = self.density or self.distances, self.moments()
        start, nudges = self.centres[0, self.weights[0].argmax()], 1e-4 * np.eye(len(mean))
        if self.order[0] > 4:
            start = mean
        else:  # the moments are no guide to the peak
            root = 10 * self.root[0]

        def cost(z: Floats) -> tuple[float, Floats]:
            values = -np.asarray(density(start + np.vstack([z, z + nudges, z - nudges]) @ root.T))
            return values[0], np.subtract(*np.split(values[1:], 2)) / 2e-4

        found = minimize(cost, 0 * mean, jac=True, options={"gtol": 1e-5, "maxiter": 30})
        return start + root @ found.x

    def outright(self) -> tuple[Floats, Floats]:
        """Return the mean and root of a posterior that is one normal."""
        return self.centres[0], self.root

    def distances(self, points: Floats) -> tuple[Floats, Floats]:
        """Refuse, unless the posterior is one normal. Points are too sparse to give a density."""
        if self.weights.shape[1] == 1 and self.peak is not None:
            return super().distances(points)
        raise BayesregError(
            "The joint density of this model needs its training rows, and no group terms or "
            "controls. Use its draws, or fit it again from the data."
        )

    def logpdf(self, points: Floats) -> Floats:
        """Return the likelihood times the prior over the evidence, at the user's coefficients."""
        return self.density(self.held(points)) if self.density else super().logpdf(points)


def systematic(weights: Floats, count: int, start: float = 0.5) -> Ints:
    """Return ``count`` positions, evenly spaced along the sum of some weights."""
    edges = np.cumsum(weights)
    return np.searchsorted(edges, (np.arange(count) + start) / count * edges[-1:].sum())


def matched(few: Floats, weights: Floats, points: Floats, root: Floats) -> Floats:
    """Move a few points to the mean and covariance of weighted ones; least, in units of a root."""
    mean, spread = moments_of(weights, points)
    own_mean, own = moments_of(np.full(len(few), 1 / len(few)), few)
    inverse = np.linalg.inv(root)
    new, old = (_power(inverse @ s @ inverse.T, p) for s, p in ((spread, 0.5), (own, -0.5)))
    return mean + (few - own_mean) @ (root @ new @ old @ inverse).T


def moments_of(weights: Floats, points: Floats) -> tuple[Floats, Floats]:
    """Return the mean and covariance of weighted points."""
    mean = weights @ points
    return mean, ((points - mean).T * weights) @ (points - mean)


def _power(matrix: Floats, exponent: float) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 1e-12) ** exponent) @ vectors.T
