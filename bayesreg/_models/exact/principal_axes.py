"""The fast path for independent rows under the prior ``independent``.

One decomposition of each model serves every σ, since the posterior's axes do not depend on it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.components import Components, Parameter, spread_out
from bayesreg._core.errors import NoPosteriorError
from bayesreg._core.mixture import Mixture
from bayesreg._core.quadrature import gauss_rule
from bayesreg._core.shapes import StudentT
from bayesreg._core.subsets import triangles
from bayesreg._models.coefficients.independent import Scales
from bayesreg._models.exact.noise_integral import NoiseShape, Spectrum
from bayesreg._models.solvers.reduced import Plain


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
    spectrum: Spectrum
    grid: Floats
    df: float = np.inf

    @classmethod
    def of(cls, data: Plain, scales: Scales, columns: Ints) -> Self:
        """Return the posteriors of models of one size."""
        x, start, sd, k = (
            data.x(columns),
            scales.mean[columns],
            scales.sd[columns],
            columns.shape[1],
        )
        residual, n = data.matrix[0, :, -1] - np.matvec(x, start), data.rows
        # The decomposition keeps small gains best when the longest columns come first.
        order = np.argsort(-np.linalg.norm(x, axis=1) * sd, kind="stable")
        scaled = np.take_along_axis(x * sd[:, None], order[:, None], axis=2)
        r = triangles(np.dstack([scaled, residual]))
        left, gains, right = np.linalg.svd(r[:, :k, :k])
        along, rest = np.vecmat(r[:, :k, k], left), r[:, k, k] ** 2
        # Past the number of rows, all that is left is rounding.
        gains[:, n:] = along[:, n:] = 0
        tiny = 1e-15 * np.linalg.norm(data.matrix[0, :, -1])
        rest = np.maximum(rest, tiny**2) * (n > k)
        spectrum = Spectrum(gains, along, rest, n, scales.sigma)
        log_evidence, grid, weights = spectrum.integrate()
        if np.any(np.vecdot(weights, grid) < np.log(100 * tiny / np.sqrt(n) + 1e-300)):
            raise NoPosteriorError(
                "The response is an exact linear function of the predictors, so under the prior "
                "independent the posterior of σ does not exist. Check that no predictor is derived "
                "from the response, or use least_squares or the prior nig."
            )
        basis = sd[:, :, None] * np.take_along_axis(right.mT, np.argsort(order)[..., None], axis=1)
        log_evidence -= data.log_det[0] / 2
        noise = np.exp(2 * grid)
        return cls(columns, log_evidence, weights, noise, data.origin, start, basis, spectrum, grid)

    def take(self, models: Ints) -> Self:
        """Return some of the models."""
        names = ("columns", "log_evidence", "weights", "noise", "start", "basis", "grid")
        arrays = {name: getattr(self, name)[models] for name in names}
        return replace(self, spectrum=self.spectrum.take(models), **arrays)

    def given(self, noise: Floats, models: Any = slice(None)) -> tuple[Floats, Floats]:
        """Return the (m, q, k) means and variances of z at (m, q) values of σ²."""
        gains, along = self.spectrum.gains[models, None], self.spectrum.along[models, None]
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
        return self.spectrum.draw(self.grid, models, rng) / np.sqrt(self.noise[models, nodes])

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
        pieces = [(part.spectrum, part.grid, p) for part, p in parts]
        shape: Any = NoiseShape.of(pieces, mean, float(weights @ (sigma - mean) ** 2))
        return Mixture.of(shape, np.ones(1), np.zeros((1, 1)), np.ones(1))

    def thinned(self, size: int) -> Self:
        """Return nearly the same posteriors on ``size`` values of σ."""
        if self.weights.shape[1] <= size:
            return self
        sigma, weights = gauss_rule(np.sqrt(self.noise), self.weights, size)
        return replace(self, weights=weights, noise=sigma**2)

    def outright(self) -> tuple[Floats, Floats]:
        """Return every component's mean and root, in one model that has all K coefficients."""
        (mean,), (variance,) = self.given(self.noise)
        return self.start + mean @ self.basis[0].T, self.basis * np.sqrt(variance)[:, None]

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
        joint = self.spectrum.log_joint(np.log(sigma)[None])[0] - np.log(sigma) + log_weight / 2
        return given + joint - self.log_evidence[0]
