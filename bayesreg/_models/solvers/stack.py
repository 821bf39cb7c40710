"""The posteriors of several linear models of one size, as arrays."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import gammaln

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.blocks import blocks
from bayesreg._core.components import Components, spread_out
from bayesreg._core.errors import BayesregError
from bayesreg._core.shapes import StudentT


@dataclass(frozen=True, eq=False)
class Stack(Components):
    """m entries, each the posterior of a model's k ``columns`` at one value of any θ.

    An entry mixes q components, which share the axes in its (k, k) ``root``. Before the stretch
    that σ gives them, the coefficients in component i are

        N(start + moves[:, i], root diag(variances[:, i]) rootᵀ).

    Here q is 1. A subclass has a component for each node of an integral, and its own `given`.
    Every array but ``origin`` has the entries on its first axis.
    """

    columns: Ints
    log_evidence: Floats
    origin: Floats
    df: float
    start: Floats
    root: Floats
    weights: Floats
    noise: Floats

    @cached_property
    def given(self) -> tuple[Floats, Floats]:
        """The (m, k, q) moves and variances."""
        return np.zeros((*self.start.shape, 1)), self.noise[:, None].repeat(self.start.shape[1], 1)

    @property
    def axes(self) -> Floats:
        """The (m, k, k) ``root``, unless a subclass holds that in a shorter form."""
        return self.root

    @property
    def mean(self) -> Floats:
        """The (m, k) centres of the mixtures."""
        return self.start + np.matvec(self.given[0], self.weights)

    def take(self, entries: Ints) -> Self:
        """Return some of the entries."""
        if np.array_equal(entries, np.arange(len(self.columns))):
            return self
        own = {each.name: getattr(self, each.name) for each in fields(self)}
        arrays = [name for name in own if name != "origin" and np.ndim(own[name])]
        return replace(self, **{name: own[name][entries] for name in arrays})

    def present(self) -> Bools:
        """Return the coefficients, (m, K), that each model has."""
        return spread_out(self.columns, np.ones(self.columns.shape, bool), len(self.origin))

    def _loadings(self, own: Floats) -> Floats:
        """Return the weights on the axes of combinations with the (m, r, k) weights ``own``."""
        return own @ self.root

    def combine(self, own: Floats) -> tuple[Floats, Floats]:
        """Return the (r, m, q) locations and squared scales of those combinations."""
        moves, variances = self.given
        loc, scale2 = own @ moves, self._loadings(own) ** 2 @ variances
        loc += own @ self.start[..., None]
        return np.swapaxes(loc, 0, 1), np.swapaxes(scale2, 0, 1)

    def project(self, contrasts: Floats) -> tuple[Floats, Floats]:
        """Return the same for (r, K) linear combinations, which every entry shares."""
        return self.combine(np.ascontiguousarray(contrasts.T)[self.columns].mT)

    def moments(self) -> tuple[Ints, Floats, Floats]:
        """Return (m, k) positions of coefficients, their means, and (m, k, j) covariance roots."""
        moves, variances = self.given
        within = np.sqrt(StudentT(self.df).variance * np.matvec(variances, self.weights))
        between = (moves - moves @ self.weights[..., None]) * np.sqrt(self.weights)[:, None]
        return self.columns, self.mean, np.dstack([self.axes * within[:, None], between])

    def _along_axes(self, models: Ints, z: Floats) -> Floats:
        """Return root z, for each row of ``z`` and its entry."""
        if len(self.root) == 1:
            return z @ self.root[0].T
        found = np.empty_like(z)
        for some in blocks(len(z), z.shape[1] ** 2):
            found[some] = np.matvec(self.root[models[some]], z[some])
        return found

    def draw(self, models: Ints, nodes: Ints, stretch: Floats, rng: np.random.Generator) -> Floats:
        """Return a draw of the K coefficients from each of some components, given its stretch."""
        moves, variances = (each[models, :, nodes] for each in self.given)
        z = rng.normal(0, stretch[:, None] * np.sqrt(variances))
        values = self.start[models] + moves + self._along_axes(models, z)
        return spread_out(self.columns[models], values, len(self.origin))

    # For one model that has all K coefficients

    def outright(self) -> tuple[Floats, Floats]:
        """Return every component's mean and root, (m q, K) and (m q, K, K)."""
        (moves, variances), k = self.given, len(self.origin)
        roots = self.axes[:, None] * np.sqrt(variances.mT)[:, :, None]
        return (self.start[:, None] + moves.mT).reshape(-1, k), roots.reshape(-1, k, k)

    def mode(self) -> Floats:
        """Return the mode."""
        return self.start[0]

    def distances(self, points: Floats, paired: bool = False) -> tuple[Floats, Floats]:
        """Return (s, q) squared Mahalanobis lengths and log volumes.

        If they are ``paired``, each point has its own component, and the results are (s,).
        """
        ((moves,), (variances,)), (axes,) = self.given, self.axes
        if not variances.all():
            raise BayesregError("With g = 0 the slopes are exactly zero, so they have no density.")
        z = np.linalg.solve(axes, np.hstack([(points - self.start).T, moves])).T
        own, centres = z[: len(points)], z[len(points) :]
        length = np.sum(((own if paired else own[:, None]) - centres) ** 2 / variances.T, axis=-1)
        log_volume = np.linalg.slogdet(axes)[1] + np.log(variances).sum(axis=0) / 2
        return length, np.broadcast_to(log_volume, length.shape)

    def log_density(self, points: Floats, sigma2: Floats | None = None) -> Floats:
        """Return log p(w, σ² | y) at the user's coefficients, without ``sigma2`` if σ is known.

        There is one component, or one for each point, on which the density is then conditional.
        """
        length, log_volume = self.distances(self.held(points), paired=True)
        stretch2 = 1.0 if sigma2 is None or np.isinf(self.df) else sigma2 / self.noise[0]
        density = -(length / stretch2 + points.shape[1] * np.log(2 * np.pi * stretch2)) / 2
        if sigma2 is None or np.isinf(self.df):
            return density - log_volume
        shape, ratio = self.df / 2, self.df / 2 / stretch2
        of_sigma2 = shape * np.log(ratio) - gammaln(shape) - np.log(sigma2) - ratio
        return density - log_volume + of_sigma2
