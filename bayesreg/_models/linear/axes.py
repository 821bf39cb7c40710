"""Posteriors that are Gaussian given σ, along axes that do not depend on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.components import Components, Gaussians, Parameter, spread_out
from bayesreg._core.mixture import Mixture
from bayesreg._core.quadrature import gauss_rule
from bayesreg._core.shapes import StudentT
from bayesreg._models.linear.noise_integral import NoiseShape, Parts


@dataclass(frozen=True, eq=False)
class Axes(Components):
    """The posteriors of m models that have k coefficients each, at q values of σ².

    The coefficients in ``columns`` are ``start + basis @ z``. Before the data z is N(0, I), and
    given σ its elements stay independent. ``grid`` holds the nodes of log σ that resolved the
    integral, which thinning leaves alone.
    """

    columns: Ints
    log_evidence: Floats
    weights: Floats
    noise: Floats
    origin: Floats
    start: Floats
    basis: Floats
    parts: Parts
    grid: Floats
    df: float = np.inf

    def given(self, noise: Floats, models: Any = slice(None)) -> tuple[Floats, Floats]:
        """Return the (m, q, k) means and variances of z at (m, q) values of σ²."""
        gains, along = self.parts.gains[models, None], self.parts.along[models, None]
        total = noise[:, :, None] + gains**2
        return gains * along / total, noise[:, :, None] / total

    def present(self) -> Bools:
        """Return the coefficients, (m, K), that each model has."""
        return spread_out(self.columns, np.ones(self.columns.shape, bool), len(self.origin))

    def project(self, contrasts: Floats) -> tuple[Floats, Floats]:
        """Return the (r, m, q) locations and squared scales of (r, K) linear combinations."""
        own, (mean, variance) = np.swapaxes(contrasts.T[self.columns], 1, 2), self.given(self.noise)
        loadings = own @ self.basis
        loc = own @ self.start[:, :, None] + loadings @ mean.mT
        return np.swapaxes(loc, 0, 1), np.swapaxes(loadings**2 @ variance.mT, 0, 1)

    def moments(self) -> tuple[Ints, Floats, Floats]:
        """Return (m, k) positions of coefficients, their means, and (m, k, j) covariance roots."""
        mean, variance = self.given(self.noise)
        centre = np.vecmat(self.weights, mean)
        within = self.basis * np.sqrt(np.vecmat(self.weights, variance))[:, None]
        between = self.basis @ ((mean - centre[:, None]) * np.sqrt(self.weights)[:, :, None]).mT
        return (
            self.columns,
            self.start + np.matvec(self.basis, centre),
            np.dstack([within, between]),
        )

    def restretch(
        self, models: Ints, nodes: Ints, stretch: Floats, rng: np.random.Generator
    ) -> Floats:
        """Draw σ afresh from its whole posterior, so that draws do not sit on the nodes."""
        return self.parts.draw(self.grid, models, rng) / np.sqrt(self.noise[models, nodes])

    def draw(self, models: Ints, nodes: Ints, stretch: Floats, rng: np.random.Generator) -> Floats:
        """Return a draw of the K coefficients from each of some models, given σ."""
        mean, variance = self.given((self.noise[models, nodes] * stretch**2)[:, None], models)
        z = rng.normal(mean, np.sqrt(variance))[:, 0]
        moved = z @ self.basis[0].T if len(self.basis) == 1 else np.matvec(self.basis[models], z)
        return spread_out(self.columns[models], self.start[models] + moved, len(self.origin))

    def parameters(self) -> Mapping[str, Parameter]:
        """Return σ at the nodes. `smoothed` gives its distribution."""
        return {"sigma": (StudentT(np.inf), np.sqrt(self.noise), 0 * self.noise)}

    def smoothed(self, name: str, parts: Sequence[tuple[Any, Floats]]) -> Mixture | None:
        """Return the distribution of σ over ``parts``."""
        if name != "sigma":
            return None
        weights = np.concatenate([(p[:, None] * part.weights).ravel() for part, p in parts])
        sigma = np.sqrt(np.concatenate([part.noise.ravel() for part, _ in parts]))
        mean = float(weights @ sigma)
        pieces = [(part.parts, part.grid, p) for part, p in parts]
        shape: Any = NoiseShape.of(pieces, mean, float(weights @ (sigma - mean) ** 2))
        return Mixture.of(shape, np.ones(1), np.zeros((1, 1)), np.ones(1))

    def thinned(self, size: int) -> Self:
        """Return nearly the same posteriors on ``size`` values of σ."""
        if self.weights.shape[1] <= size:
            return self
        sigma, weights = gauss_rule(np.sqrt(self.noise), self.weights, size)
        return replace(self, weights=weights, noise=sigma**2)

    @cached_property
    def _outright(self) -> Gaussians:
        mean, variance = self.given(self.noise)
        mean = self.start[:, None] + mean @ self.basis.mT
        root = self.basis[:, None] * np.sqrt(variance)[:, :, None]
        return Gaussians(self.columns, self.log_evidence, self.weights, mean, root, self.origin)

    def mode(self) -> Floats:
        """Return the mode of a model that has all K coefficients."""
        return self._outright.mode()

    def _distances(self, points: Floats, noise: Floats) -> tuple[Floats, Floats]:
        mean, variance = self.given(noise, [0])
        z = np.linalg.solve(self.basis[0], (points - self.start).T).T
        length = np.sum((z[:, None] - mean) ** 2 / variance, axis=2)
        return length, np.linalg.slogdet(self.basis[0])[1] + np.log(variance).sum(axis=2) / 2

    def distances(self, points: Floats) -> tuple[Floats, Floats]:
        """Return (s, q) squared Mahalanobis lengths and log volumes, for a model that has all K."""
        return self._distances(points, self.noise)

    def log_density(self, points: Floats, sigma: Floats, log_weight: float) -> Floats:
        """Return that model's log p(coefficients, σ | y), given the rows' sum of log weights."""
        length, log_volume = self._distances(self.held(points), sigma[:, None] ** 2)
        given = -(length[:, 0] + points.shape[1] * np.log(2 * np.pi)) / 2 - log_volume[:, 0]
        joint = self.parts.log_joint(np.log(sigma)[None])[0] - np.log(sigma) + log_weight / 2
        return given + joint - self.log_evidence[0]
