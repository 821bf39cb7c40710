"""What a model gives as its posteriors: mixtures of Gaussians or Student t's."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy.special import gammaln, logsumexp, softmax

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.blocks import ROOMY
from bayesreg._core.mixture import Mixture
from bayesreg._core.shapes import InverseChi, Shape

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
    shrinkage: Floats  # (m,) means of g / (1 + g), under the g family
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
        """Return what `project` would for single slopes. `Joint` replaces the row of position 0."""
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

    def parameter_error(self, model: int) -> float:
        """Return the error, in sds, of one model's parameters, if it is not that of the rest."""
        return 0.0

    def thinned(self, size: int) -> Self:
        """Return nearly the same posteriors on about ``size`` components each, if that is cheap."""
        return self

    def outright(self) -> tuple[Floats, Floats]:
        """Return the (q, K) means and (q, K, K) roots of one model that has all K coefficients."""
        raise NotImplementedError

    @cached_property
    def _outright(self) -> tuple[Floats, Floats]:
        return self.outright()

    def mode(self) -> Floats:
        """Return that model's mode, by EM from its heaviest component."""
        mean, root = self._outright
        precision, size = np.linalg.inv(root @ root.mT), mean.shape[1]
        point = mean[self.weights[0].argmax()]
        for _ in range(1000 if len(mean) > 1 else 0):
            length, log_volume = (each[0] for each in self.distances(point[None]))
            kernel = -length / 2
            if np.isfinite(self.df):
                kernel = -(self.df + size + 2) / 2 * np.log1p(length / self.df)
            pull = (self.weights[0] * softmax(kernel - log_volume))[:, None, None] * precision
            last, point = (
                point,
                np.linalg.solve(pull.sum(axis=0), np.einsum("qij,qj->i", pull, mean)),
            )
            if np.allclose(point, last, rtol=1e-14, atol=0):
                break
        return point

    def distances(self, points: Floats) -> tuple[Floats, Floats]:
        """Return that model's (s, q) squared Mahalanobis lengths and log volumes."""
        mean, root = self._outright
        length = np.sum(np.linalg.solve(root, (points - mean[:, None]).mT) ** 2, axis=1).T
        return length, np.broadcast_to(np.linalg.slogdet(root)[1], length.shape)

    def held(self, points: Floats) -> Floats:
        """Return (s, K) values of the user's coefficients as they are held here."""
        return np.column_stack([points[:, 0] + points @ self.origin, points[:, 1:]])

    def logpdf(self, points: Floats) -> Floats:
        """Return that model's log density at (s, K) values of the user's coefficients."""
        if len(points) > 1 and points.size * self.weights.size > ROOMY:
            return np.concatenate([*map(self.logpdf, np.array_split(points, 2))])
        (length, log_volume), size, df = self.distances(self.held(points)), points.shape[1], self.df
        kernel = -length / 2
        if np.isfinite(df):
            constant = gammaln((df + size) / 2) - gammaln(df / 2) - size / 2 * np.log(df / 2)
            kernel = constant - (df + size) / 2 * np.log1p(length / df)
        each = kernel - log_volume - size / 2 * np.log(2 * np.pi)
        return logsumexp(each, axis=1, b=self.weights)


def spread_out(columns: Ints, values: np.ndarray, size: int) -> np.ndarray:
    """Return (m, ``size``) zeros, with each row of ``values`` at its row of ``columns``."""
    full = np.zeros((len(columns), size), values.dtype)
    np.put_along_axis(full, columns, values, axis=1)
    return full
