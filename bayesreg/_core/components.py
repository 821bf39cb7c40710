"""What a class of models gives as its posteriors: mixtures of Gaussians or Student t's."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.special import gammaln, logsumexp, softmax

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.mixture import Mixture
from bayesreg._core.shapes import InverseChi, Shape, StudentT

# A quantity that is `loc + scale * shape` in each of (m, q) components.
Parameter = tuple[Shape, Floats, Floats]


class Components(ABC):
    """The posteriors of m models, each a mixture of q components, over a design's K coefficients.

    A component is its location plus a Gaussian, times a stretch whose square is df / χ²(df). A
    coefficient that a model lacks is zero. Coefficient 0 is held as the fit at the row ``origin``,
    so that predictions suffer no cancellation; all the components of one posterior share that row.
    """

    log_evidence: Floats  # (m,); NaN under a prior that has none
    weights: Floats  # (m, q); each row sums to 1
    df: float
    origin: Floats  # (K,), with a zero first
    noise: Floats | None  # (m, q) values of σ² before the stretch; None if there is no σ
    interpolates: ClassVar[bool] = False  # whether `smoothed` is only an approximation

    @abstractmethod
    def present(self) -> Bools:
        """Return the coefficients, (m, K), that each model has."""

    @abstractmethod
    def project(self, contrasts: Floats) -> tuple[Floats, Floats]:
        """Return the (r, m, q) locations and squared scales of (r, K) linear combinations."""

    @abstractmethod
    def moments(self) -> tuple[Ints, Floats, Floats]:
        """Return (m, k) positions of coefficients, their means, and (m, k, j) covariance roots."""

    @abstractmethod
    def draw(self, models: Ints, nodes: Ints, stretch: Floats, rng: np.random.Generator) -> Floats:
        """Return a draw of the K coefficients from each of some components, given its stretch."""

    def restretch(
        self, models: Ints, nodes: Ints, stretch: Floats, rng: np.random.Generator
    ) -> Floats:
        """Return the stretch of some draws, which can move σ off the nodes of an integral."""
        return stretch

    def moments_at_zero(self) -> tuple[Ints, Floats, Floats]:
        """Return `moments` with coefficient 0 as the fit at X = 0, as users have it."""
        columns, means, roots = self.moments()
        means[:, 0] -= np.sum(self.origin[columns] * means, axis=1)
        roots[:, 0] -= np.einsum("mk,mkj->mj", self.origin[columns], roots)
        return columns, means, roots

    def marginals(self, positions: Ints) -> tuple[Floats, Floats]:
        """Return what `project` would for single coefficients."""
        return self.project((positions[:, None] == np.arange(len(self.origin))).astype(float))

    @property
    def lacks_moments(self) -> bool:
        """Whether the true posterior, which these components stand for, lacks a mean or an sd."""
        return False

    def moment_bound(self, contrasts: Floats) -> Floats:
        """Return the order from which (r, K) linear combinations then have no moments."""
        return np.full(len(contrasts), np.inf)

    def rises(self, contrasts: Floats) -> Bools:
        """Mark the combinations whose upper tail is too heavy for exp of them to have a mean."""
        return np.zeros(len(contrasts), bool)

    def parameters(self) -> Mapping[str, Parameter]:
        """Return the distributions of the unknowns besides the coefficients, by name."""
        if self.noise is None or np.isinf(self.df):
            return {}
        return {"sigma": (InverseChi(self.df), 0 * self.noise, np.sqrt(self.noise))}

    def draw_all(
        self, parts: Sequence[tuple["Components", Floats]], count: int, rng: np.random.Generator
    ) -> dict[str, Floats] | None:
        """Return joint draws from weighted ``parts``, if there is more than `draw` and σ give."""
        return None

    def smoothed(self, name: str, parts: Sequence[tuple["Components", Floats]]) -> Mixture | None:
        """Return a parameter's distribution over ``parts``, if `parameters` is too coarse."""
        return None

    def thinned(self, size: int) -> Self:
        """Return nearly the same posteriors on about ``size`` components each, if that is cheap."""
        return self

    @abstractmethod
    def mode(self) -> Floats:
        """Return the mode of a model that has all K coefficients."""

    @abstractmethod
    def distances(self, points: Floats) -> tuple[Floats, Floats]:
        """Return (s, q) squared Mahalanobis lengths and log volumes, for a model that has all K."""

    def held(self, points: Floats) -> Floats:
        """Return (s, K) values of the user's coefficients as they are held here."""
        return np.column_stack([points[:, 0] + points @ self.origin, points[:, 1:]])

    def logpdf(self, points: Floats) -> Floats:
        """Return that model's log density at (s, K) values of the user's coefficients."""
        (length, log_volume), size, df = self.distances(self.held(points)), points.shape[1], self.df
        kernel = -length / 2
        if np.isfinite(df):
            constant = gammaln((df + size) / 2) - gammaln(df / 2) - size / 2 * np.log(df / 2)
            kernel = constant - (df + size) / 2 * np.log1p(length / df)
        each = kernel - log_volume - size / 2 * np.log(2 * np.pi)
        return logsumexp(each, axis=1, b=self.weights)


@dataclass(frozen=True, eq=False)
class Gaussians(Components):
    """Components given outright, for m models that have k coefficients each.

    Attributes
    ----------
    columns : (m, k) int array
        The positions of each model's coefficients.
    mean, root : (m, q, k) and (m, q, k, k) arrays
        Before any stretch, a component is N(mean, root @ root.T).
    """

    columns: Ints
    log_evidence: Floats
    weights: Floats
    mean: Floats
    root: Floats
    origin: Floats
    df: float = np.inf
    noise: Floats | None = None

    def present(self) -> Bools:
        """Return the coefficients, (m, K), that each model has."""
        return spread_out(self.columns, np.ones(self.columns.shape, bool), len(self.origin))

    def project(self, contrasts: Floats) -> tuple[Floats, Floats]:
        """Return the (r, m, q) locations and squared scales of (r, K) linear combinations."""
        own = np.swapaxes(contrasts.T[self.columns], 1, 2)
        spread = own[:, None] @ self.root
        loc = np.einsum("mrk,mqk->rmq", own, self.mean)
        return loc, np.einsum("mqrk,mqrk->rmq", spread, spread)

    def moments(self) -> tuple[Ints, Floats, Floats]:
        """Return (m, k) positions of coefficients, their means, and (m, k, j) covariance roots."""
        mean = np.einsum("mq,mqk->mk", self.weights, self.mean)
        between = (self.mean - mean[:, None])[..., None]
        roots = np.concatenate([self.root * StudentT(self.df).variance ** 0.5, between], axis=3)
        roots *= np.sqrt(self.weights)[:, :, None, None]
        return self.columns, mean, np.concatenate(np.swapaxes(roots, 0, 1), axis=2)

    def draw(self, models: Ints, nodes: Ints, stretch: Floats, rng: np.random.Generator) -> Floats:
        """Return a draw of the K coefficients from each of some components, given its stretch."""
        values = stretch[:, None] * rng.standard_normal((len(models), self.columns.shape[1]))
        for model, node in set(zip(models.tolist(), nodes.tolist(), strict=True)):
            own = (models == model) & (nodes == node)
            values[own] = self.mean[model, node] + values[own] @ self.root[model, node].T
        return spread_out(self.columns[models], values, len(self.origin))

    def mode(self) -> Floats:
        """Climb from the heaviest component to the nearest mode, by EM."""
        mean, size = self.mean[0], self.columns.shape[1]
        precision = np.linalg.inv(self.root[0] @ self.root[0].mT)
        point = mean[self.weights[0].argmax()]
        for _ in range(1000 * (len(mean) > 1)):
            length, log_volume = (each[0] for each in self.distances(point[None]))
            kernel = -length / 2
            if np.isfinite(self.df):
                kernel = -(self.df + size + 2) / 2 * np.log1p(length / self.df)
            pull = (self.weights[0] * softmax(kernel - log_volume))[:, None, None] * precision
            point = np.linalg.solve(pull.sum(axis=0), np.einsum("qij,qj->i", pull, mean))
        return point

    def distances(self, points: Floats) -> tuple[Floats, Floats]:
        """Return (s, q) squared Mahalanobis lengths and log volumes, for a model that has all K."""
        white = np.linalg.solve(self.root[0], (points - self.mean[0][:, None]).mT)
        length = np.sum(white**2, axis=1).T
        return length, np.broadcast_to(np.linalg.slogdet(self.root[0])[1], length.shape)


def spread_out(columns: Ints, values: np.ndarray, size: int) -> np.ndarray:
    """Return (m, ``size``) zeros, with each row of ``values`` at its row of ``columns``."""
    full = np.zeros((len(columns), size), values.dtype)
    np.put_along_axis(full, columns, values, axis=1)
    return full
