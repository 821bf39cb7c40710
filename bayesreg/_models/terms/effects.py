"""Terms that add Z u to the linear predictor.

Each of a term's levels has s effects, which are N(0, σ² Λ Λᵀ) and independent of the other levels'.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
from scipy import sparse

from bayesreg._core.arrays import Floats, Ints
from bayesreg._data.design.dependence import Varying
from bayesreg._data.formula.bases import BEND
from bayesreg._models.integration.climbing import Axis
from bayesreg._models.terms.base import Quantity, Term, log_correlation_density
from bayesreg.priors import HalfCauchy

# Past this ratio of a group's variance to that of its mean's noise, rounding swamps the noise.
_WIDEST = 1e12
_NEAR_ONE = 18.0  # tanh of anything greater rounds to 1
_FINEST = 5.0  # the log of the ratio of a smooth's broadest bend to a fine one, in prior sd


def effects_name(name: str) -> str:
    """Return the name of the draws of one group term's or control's effects."""
    return f"effects({name})"


@dataclass(frozen=True, eq=False)
class Effects(Term):
    """Independent effects, each with its own λ. θ is the log of each λ.

    Attributes
    ----------
    source : Varying
        The term as the design has it, with its levels and the names of its columns.
    codes, z : (n,) and (n, s) arrays
        Each row's level, and its loadings on that level's effects.
    log_density : callable
        The prior on each λ.
    """

    source: Varying
    codes: Ints
    z: Floats
    log_density: Callable[[Floats], Floats]

    is_flat: ClassVar[bool] = False  # whether the effects have a flat prior in place of a normal
    is_diagonal: ClassVar[bool] = True  # whether Λ is

    @property
    def key(self) -> str:
        """Text that is the same for terms that share their levels."""
        return self.source.grouping.key

    @property
    def count(self) -> int:
        """The number of levels."""
        return len(self.source.grouping)

    @property
    def width(self) -> int:
        """The number of effects of one level, s."""
        return self.z.shape[1]

    @property
    def n_scales(self) -> int:
        """The number of λ's, which come first in θ."""
        return self.width

    @property
    def log_priors(self) -> list[Callable[[Floats], Floats]]:
        """The log density of each log λ."""
        return [self._log_prior] * self.n_scales

    def _log_prior(self, t: Floats) -> Floats:
        return self.log_density(np.exp(t)) + t

    def sds(self, theta: Floats) -> Floats:
        """Return each effect's λ, (q, s). A control's is 1, which leaves it in its own units."""
        logs = theta[:, : self.n_scales] if self.n_scales else 0.0
        return np.broadcast_to(np.exp(logs), (len(theta), self.width))

    def root(self, theta: Floats) -> Floats:
        """Return Λ, (q, s, s)."""
        return self.sds(theta)[:, :, None] * np.eye(self.width)

    def indicators(self) -> sparse.csr_array:
        """Return Z, (n, s × count): all the levels of the first effect, then of the second."""
        n, s = self.z.shape
        columns = self.codes[:, None] + self.count * np.arange(s)
        starts = np.arange(0, n * s + 1, s)
        return sparse.csr_array((self.z.ravel(), columns.ravel(), starts), (n, s * self.count))

    def axes(self, weight: Floats) -> list[Axis]:
        """Return the range of each log λ within which the arithmetic holds."""
        information = [np.bincount(self.codes, weight * z**2).max() for z in self.z.T]
        if self.n_scales < self.width:
            information = [max(information)]
        highs = np.log(_WIDEST / np.array(information)) / 2
        return [Axis(min(high - 70, -60), high, 2) for high in highs[: self.n_scales]]

    def quantities(self) -> dict[str, Quantity]:
        """Return the sd of each effect, in its column's own unit."""
        each = zip(self.source.names[: self.n_scales], self.source.basis, strict=False)
        return {f"sd({name})": self._sd("groups", name, row) for name, row in each}

    def _sd(self, kind: str, label: str, weights: Floats) -> Quantity:
        """Return the sd of a combination of one level's effects."""
        (used,), linked = np.nonzero(weights), partial(self._log_sd, weights)
        return Quantity(kind, label, "log", int(used[0]) if len(used) == 1 else None, linked)

    def _log_sd(self, weights: Floats, theta: Floats) -> Floats:
        rows = weights * self.sds(theta) if self.is_diagonal else weights @ self.root(theta)
        return np.log(np.linalg.norm(rows, axis=1))

    def recover(self, draws: Mapping[str, Floats], sigma: Floats) -> tuple[Floats, Floats]:
        """Return the log λ's, and the log of their volume over that of the sds."""
        logs = np.log([draws[name] for name in self.quantities()]).reshape(-1, len(sigma)).T
        units = np.outer(sigma, np.diag(self.source.basis)[: self.n_scales])
        return logs - np.log(units), -logs.sum(axis=1)

    def named_effects(self, effects: Floats) -> dict[str, Floats]:
        """Return (draws, s, count) effects by name, in the units of the data's columns."""
        in_units = np.swapaxes(self.source.basis @ effects, 0, 1)
        return dict(zip(map(effects_name, self.source.names), in_units, strict=True))


class Control(Effects):
    """Effects with a flat prior, which have no hyperparameters."""

    is_flat = True

    @property
    def n_scales(self) -> int:
        """There is no λ."""
        return 0


class Correlated(Effects):
    """Correlated effects. After the log λ's, θ has the inverse tanh of each partial correlation."""

    is_diagonal = False

    @property
    def _pairs(self) -> list[tuple[int, int]]:
        """The effects that each partial correlation joins, the later first."""
        return [(a, b) for b in range(self.width) for a in range(b + 1, self.width)]

    @property
    def log_priors(self) -> list[Callable[[Floats], Floats]]:
        """These shapes make every correlation matrix equally likely (Lewandowski, 2009)."""
        shapes = [(self.width - b) / 2 for _, b in self._pairs]
        return super().log_priors + [partial(log_correlation_density, shape=a) for a in shapes]

    def root(self, theta: Floats) -> Floats:
        """Return Λ, which is each λ times a row of the correlations' Cholesky factor."""
        root = super().root(theta)
        for (a, b), t in zip(self._pairs, theta[:, self.width :].T, strict=True):
            root[:, a, b] = root[:, a, a] * np.tanh(t)
            root[:, a, a] /= np.cosh(t)
        return root

    def axes(self, weight: Floats) -> list[Axis]:
        """Return the ranges of the log λ's and of the partial correlations."""
        return super().axes(weight) + [Axis(-_NEAR_ONE, _NEAR_ONE)] * len(self._pairs)

    def quantities(self) -> dict[str, Quantity]:
        """Return the sds and correlations where the columns are zero.

        If that lies outside the data, also return the intercept's sd at the columns' means.
        """
        found, source = super().quantities(), self.source
        if source.layout.owner[0] < 0 and source.basis[0, 1:].any():
            x = np.linalg.solve(source.basis.T, self.z.T)[1:]
            slack = 1e-9 * np.ptp(x, axis=1)  # the solve leaves a zero a little off
            if np.any((x.min(axis=1) > slack) | (x.max(axis=1) < -slack)):
                name, first = source.names[0], np.eye(self.width)[0]
                found[f"sd({name} at the mean)"] = self._sd("at the mean", name, first)
        for axis, (a, b) in enumerate(self._pairs, self.width):
            label, rows = self._label(a, b), source.basis[[a, b]]
            own = axis if np.count_nonzero(rows) == 2 else None
            linked = partial(self._correlation, rows)
            found[f"correlation({label})"] = Quantity("correlations", label, "atanh", own, linked)
        return found

    def _label(self, a: int, b: int) -> str:
        names = self.source.layout.names
        return f"{names[b]}, {names[a]} | {self.source.grouping.name}"

    def _correlation(self, weights: Floats, theta: Floats) -> Floats:
        """Return atanh of the correlation of two combinations, which keeps its digits near ±1."""
        rows = weights @ self.root(theta)
        first, second = np.swapaxes(rows / np.linalg.norm(rows, axis=2, keepdims=True), 0, 1)
        along, across = (np.linalg.norm(first + sign * second, axis=1) for sign in (1, -1))
        return np.log(np.maximum(along, 1e-150) / np.maximum(across, 1e-150))

    def recover(self, draws: Mapping[str, Floats], sigma: Floats) -> tuple[Floats, Floats]:
        """Return θ, and the log of its volume over that of the reported sds and correlations."""
        s, basis = self.width, self.source.basis
        sds = np.column_stack([draws[f"sd({name})"] for name in self.source.names])
        matrix = np.tile(np.eye(s), (len(sds), 1, 1))
        for a, b in self._pairs:
            matrix[:, a, b] = matrix[:, b, a] = draws[f"correlation({self._label(a, b)})"]
        values, vectors = np.linalg.eigh(matrix)
        reported = sds[:, :, None] * vectors * np.sqrt(np.maximum(values, 1e-16))[:, None]
        root = np.linalg.qr((np.linalg.solve(basis, reported) / sigma[:, None, None]).mT, "r").mT
        root *= np.sign(np.einsum("qii->qi", root))[:, None]
        ratios = np.linalg.norm(root, axis=2)
        partials = [
            np.arcsinh(root[:, a, b] / np.linalg.norm(root[:, a, b + 1 :], axis=1))
            for a, b in self._pairs
        ]
        # The covariance matrix changes linearly with the basis. Its volume is ∏ sdˢ times that of
        # the sds and correlations, and the correlations' is as their prior, which is uniform.
        log = np.sum(s * np.log(sds / ratios) - np.log(ratios), axis=1)
        log -= (s + 1) * (s * np.log(sigma) + np.linalg.slogdet(basis)[1])
        for density, t in zip(self.log_priors[s:], partials, strict=True):
            log += density(0 * t) - density(t)
        return np.column_stack([np.log(ratios), *partials]), log


@dataclass(frozen=True, eq=False)
class Penalised(Effects):
    """The columns of a basis, whose effects share one λ. Its prior is always half-Cauchy."""

    def __post_init__(self) -> None:
        # A curve of many turns needs a great λ, which a prior for group sds may rule out.
        object.__setattr__(self, "log_density", HalfCauchy(BEND).log_density)

    def axes(self, weight: Floats) -> list[Axis]:
        """Return a range in which λ can free the finest bends too."""
        return [axis._replace(high=axis.high + _FINEST) for axis in super().axes(weight)]

    @property
    def n_scales(self) -> int:
        """There is one λ."""
        return 1

    def quantities(self) -> dict[str, Quantity]:
        """Return the sd that the effects share."""
        return {f"sd({self.code})": self._sd("sizes", self.code, np.eye(self.width)[0])}


# By the `Varying.kind` of a term in the design.
KINDS: dict[str, type[Effects]] = {
    "flat": Control,
    "independent": Effects,
    "correlated": Correlated,
    "penalised": Penalised,
}
