"""A proposal for the dispersion, whose posterior is often far from normal.

Counts that are nearly Poisson allow any small d, so log d has a wall on the right and the prior's
long tail on the left. One dimension is cheap to tabulate, so the proposal follows that shape.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from bayesreg._core.arrays import Floats
from bayesreg._models.families.laplace import dispersion_precision
from bayesreg._models.families.newton import Likelihood, Peaks, log_dispersion_prior

_NODES, _KNOTS = 48, 1024
_LEFT, _RIGHT = 16.0, 6.0  # how far the table reaches from the mode of log d
_LAST_SCORE = 4.5  # beyond this the map is a straight line


@dataclass(frozen=True, eq=False)
class DispersionMap:
    """Rising normal ``scores``, with log d and the log of the coefficients' typical sd at each."""

    scores: Floats
    phi: Floats
    log_sd: Floats

    @classmethod
    def of(cls, data: Likelihood, x: Floats, peaks: Peaks, precision: Floats, which: int) -> Self:
        """Tabulate Laplace's approximation to the density of log d, about one of some modes."""
        from scipy.interpolate import PchipInterpolator  # slow to import

        theta, precision = peaks.mode[which], precision[which]
        mode, sd = peaks.phi[which], dispersion_precision(peaks)[which] ** -0.5
        steps = np.linspace(-np.arcsinh(_LEFT / sd), np.arcsinh(_RIGHT / sd), _NODES)
        eta, (height, log_volume) = (theta @ x + data.offset)[None], np.empty((2, _NODES))
        for j, phi in enumerate(mode + sd * np.sinh(steps)[:, None]):
            (score,), (weight,) = data.slopes(eta, phi)
            curvature = (x * weight) @ x.T + np.diag(precision)
            np.einsum("ii->i", curvature)[:] *= 1 + 1e-12
            gradient = x @ score - precision * theta
            rise = gradient @ np.linalg.solve(curvature, gradient) / 2
            log_volume[j] = -np.linalg.slogdet(curvature)[1] / 2
            # Far from the mode of d, one Newton step can promise more than it would give.
            height[j] = (data.total(eta, phi) + log_dispersion_prior(phi))[0] + min(rise, len(x))
        height += log_volume
        fine = np.linspace(steps[0], steps[-1], _KNOTS)
        log_density = PchipInterpolator(steps, np.maximum(height - height.max(), -200))(fine)
        density = np.exp(log_density) * np.cosh(fine)
        below = np.append(0, np.cumsum(density[1:] + density[:-1]))
        scores = ndtri(below / below[-1])
        kept = (np.abs(scores) < _LAST_SCORE) & np.append(False, np.diff(below) > 1e-12 * below[-1])
        log_sd = PchipInterpolator(steps, log_volume / len(x))(fine[kept])
        return cls(scores[kept], mode + sd * np.sinh(fine[kept]), log_sd)

    def at(self, scores: Floats) -> tuple[Floats, Floats]:
        """Return log d at some scores, and its slope there."""
        piece = np.clip(np.searchsorted(self.scores, scores) - 1, 0, len(self.scores) - 2)
        slope = (np.diff(self.phi) / np.diff(self.scores))[piece]
        return self.phi[piece] + slope * (scores - self.scores[piece]), slope

    def score(self, phi: Floats) -> Floats:
        """Invert `at`, within the table."""
        return np.interp(phi, self.phi, self.scores)

    def growth(self, scores: Floats) -> Floats:
        """Return the log of the coefficients' typical sd at some scores."""
        return np.interp(scores, self.scores, self.log_sd)
