"""The posteriors of several linear models of one size, as arrays."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import gammaln

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.blocks import blocks
from bayesreg._core.components import Components, spread_out
from bayesreg._core.errors import BayesregError, warn
from bayesreg._core.quadrature import gauss_rule
from bayesreg._core.shapes import StudentT


@dataclass(frozen=True, eq=False)
class DenseRoot:
    """For each of m models, a (k, k) matrix L such that L Lᵀ is a covariance."""

    matrix: Floats

    def variance(self, contrasts: Floats) -> Floats:
        """Return ‖Lᵀc‖², (m, r), for contrasts (m, r, k)."""
        spread = self.matrix.mT @ contrasts.mT
        return np.einsum("mkr,mkr->mr", spread, spread)

    @cached_property
    def diagonal(self) -> Floats:
        """The (m, k) variances."""
        return np.einsum("mij,mij->mi", self.matrix, self.matrix)

    def colour(self, models: Ints, z: Floats) -> Floats:
        """Return L z for each row of ``z`` and its model."""
        if len(self.matrix) == 1:
            return z @ self.matrix[0].T
        found = np.empty_like(z)
        for some in blocks(len(z), z.shape[1] ** 2):
            found[some] = np.matvec(self.matrix[models[some]], z[some])
        return found


@dataclass(frozen=True, eq=False)
class LowRankRoot:
    """One model's L = diag(scale) (I - V diag(1 - kept) Vᵀ), for far more columns than rows.

    V's columns are orthonormal: the directions that the data inform. ``kept`` is the share of the
    prior sd that remains along each.
    """

    scale: Floats
    directions: Floats
    kept: Floats

    def _narrow(self, z: Floats) -> Floats:
        return z - (z @ self.directions * (1 - self.kept)) @ self.directions.T

    @property
    def matrix(self) -> Floats:
        """L in full, (1, k, k)."""
        return (self.scale[:, None] * self._narrow(np.eye(len(self.scale))))[None]

    def variance(self, contrasts: Floats) -> Floats:
        """Return ‖Lᵀc‖², (1, r), for contrasts (1, r, k)."""
        return np.sum(self._narrow(contrasts * self.scale) ** 2, axis=2)

    @cached_property
    def diagonal(self) -> Floats:
        """The (1, k) variances."""
        share = 1 - self.directions**2 @ (1 - self.kept**2)
        # The subtraction cancels for the few coefficients that the data pin down.
        pinned = np.flatnonzero(share < 1e-4)
        units = (pinned[:, None] == np.arange(len(share))).astype(float)
        share[pinned] = np.sum(self._narrow(units) ** 2, axis=1)
        return (self.scale**2 * share)[None]

    def colour(self, models: Ints, z: Floats) -> Floats:
        """Return L z for each row of ``z``."""
        return self._narrow(z) * self.scale


@dataclass(frozen=True, eq=False)
class Centring:
    """Where the intercept is held and, if its prior ``is_flat``, its posterior.

    Given σ and the slopes β, the fit at ``origin`` is then N(level - lean @ β, σ² variance), and it
    is never shrunk. Each is one value, or one for each of m entries. ``lean`` is (m, k), and None
    if the origin is at the columns' means.
    """

    origin: Floats
    is_flat: bool = False
    level: Floats | float = 0.0
    variance: Floats | float = 0.0
    lean: Floats | None = None

    def take(self, entries: Ints) -> Self:
        """Return some of the entries."""
        if self.lean is None:
            return self
        level, variance = np.asarray(self.level)[entries], np.asarray(self.variance)[entries]
        return replace(self, level=level, variance=variance, lean=self.lean[entries])


@dataclass(frozen=True, eq=False)
class Stack(Components):
    """m posteriors that have k coefficients each, besides any flat intercept.

    An entry is a model, at one value of any hyperparameters θ. In each the shrinkage
    u = g / (1 + g) takes q values. Given u, with v = 1 - u:

    - σ² is ``df * (floor + v * slope) / χ²(df)``, and known if ``df`` is infinite;
    - the coefficients in ``columns`` are N(u * shift, u σ² L Lᵀ), with L the ``root``.

    A conjugate prior has the single value u = 1.

    Attributes
    ----------
    columns : (m, k) int array
    log_evidence : (m,) array
        NaN under a prior that has none.
    shift : (m, k) array
    root : DenseRoot or LowRankRoot
    weights, u, v : (m, q) arrays
    floor, slope : (m,) arrays
    df : float
    centring : Centring
    """

    columns: Ints
    log_evidence: Floats
    shift: Floats
    root: DenseRoot | LowRankRoot
    weights: Floats
    u: Floats
    v: Floats
    floor: Floats
    slope: Floats
    df: float
    centring: Centring

    @classmethod
    def unshrunk(
        cls,
        columns: Ints,
        log_evidence: Floats,
        mean: Floats,
        root: DenseRoot | LowRankRoot,
        scale2: Floats,
        df: float,
        centring: Centring,
    ) -> Self:
        """Return posteriors that are each a single Gaussian or Student's t."""
        one, zero = np.ones((len(columns), 1)), np.zeros((len(columns), 1))
        return cls(
            columns, log_evidence, mean, root, one, one, zero, scale2, zero[:, 0], df, centring
        )

    @cached_property
    def origin(self) -> Floats:  # type: ignore[override]
        """The row at which the intercept is held."""
        return self.centring.origin

    @cached_property
    def noise(self) -> Floats:  # type: ignore[override]
        """The squared scale of σ, (m, q)."""
        return self.floor[:, None] + self.v * self.slope[:, None]

    def expect(self, values: Floats) -> Floats:
        """Average (m, q) values over the shrinkage."""
        return np.einsum("mq,mq->m", self.weights, values)

    @property
    def shrinkage(self) -> Floats:  # type: ignore[override]
        """The (m,) means of u."""
        return self.expect(self.u)

    def take(self, entries: Ints) -> Self:
        """Return some of the entries."""
        if np.array_equal(entries, np.arange(len(self.columns))):
            return self
        names = ("columns", "log_evidence", "shift", "weights", "u", "v", "floor", "slope")
        arrays = {name: getattr(self, name)[entries] for name in names}
        root, centring = DenseRoot(self.root.matrix[entries]), self.centring.take(entries)
        return replace(self, root=root, centring=centring, **arrays)

    def thinned(self, size: int) -> Self:
        """Return the same posteriors on ``size`` values of u. Means and variances stay exact."""
        if self.weights.shape[1] <= size:
            return self
        v, weights = gauss_rule(self.v, self.weights, size)
        return replace(self, weights=weights, u=1 - v, v=v)

    def present(self) -> Bools:
        """Return the coefficients, (m, K), that each model has."""
        present = spread_out(self.columns, np.ones(self.columns.shape, bool), len(self.origin))
        present[:, 0] |= self.centring.is_flat
        return present

    def _scaled(
        self, shift: Floats, variance: Floats, level: Floats, fixed: Floats
    ) -> tuple[Floats, Floats]:
        """Shrink (r, m) least-squares values and variances, and add those that are not shrunk."""
        nodes = self.u.shape[1]

        def at_nodes(values: Floats) -> Floats:
            return np.repeat(values, nodes, axis=1) if values.shape[1] > 1 else values

        # Models and nodes share one axis, since NumPy is slow along a short last one.
        loc, scale2 = (np.repeat(each, nodes, axis=1) for each in (shift, variance))
        loc *= self.u.ravel()
        loc += at_nodes(level)
        scale2 *= self.u.ravel()
        scale2 += at_nodes(fixed)
        scale2 *= self.noise.ravel()
        return loc.reshape(-1, *self.u.shape), scale2.reshape(-1, *self.u.shape)

    def combine(
        self, own: Floats, first: Floats, offset: Floats | float = 0.0, added: Floats | float = 0.0
    ) -> tuple[Floats, Floats]:
        """Return the (r, m, q) locations and squared scales of r combinations in each entry.

        ``own`` is their (m, r, k) weights on ``columns``, and ``first`` those on a flat intercept.
        It broadcasts to (r, m), as do an ``offset`` and an ``added`` variance over σ².
        """
        centring = self.centring
        if centring.lean is not None:
            own = own - first.T[:, :, None] * centring.lean[:, None]
        shift, variance = (self.shift[:, None] @ own.mT)[:, 0].T, self.root.variance(own).T
        level, fixed = first * centring.level + offset, first**2 * centring.variance + added
        return self._scaled(shift, variance, level, fixed)

    def project(self, contrasts: Floats) -> tuple[Floats, Floats]:
        """Return the (r, m, q) locations and squared scales of (r, K) linear combinations."""
        return self.combine(np.ascontiguousarray(contrasts.T)[self.columns].mT, contrasts[:, :1])

    def marginals(self, positions: Ints) -> tuple[Floats, Floats]:
        """Return what `project` would for single coefficients."""
        if self.centring.lean is not None and positions[0] == 0:
            return super().marginals(positions)
        shift, variance = self._by_coefficient[:, positions]
        first = 1.0 * (positions == 0)[:, None]
        return self._scaled(
            shift, variance, first * self.centring.level, first * self.centring.variance
        )

    @cached_property
    def _by_coefficient(self) -> Floats:
        """The shifts and the roots' diagonals, (2, K, m)."""
        full, models = np.zeros((2, len(self.origin), len(self.shift))), np.arange(len(self.shift))
        cells = (self.columns * len(models) + models[:, None]).ravel()
        full[0].put(cells, self.shift)
        full[1].put(cells, self.root.diagonal)
        return full

    def moments(self) -> tuple[Ints, Floats, Floats]:
        """Return (m, k) positions of coefficients, their means, and (m, k, j) covariance roots."""
        (m, k), tails = self.shift.shape, StudentT(self.df).variance
        centring, first = self.centring, int(self.centring.is_flat)
        columns, mean = np.zeros((m, first + k), np.intp), np.empty((m, first + k))
        columns[:, first:], mean[:, first:] = (
            self.columns,
            self.expect(self.u)[:, None] * self.shift,
        )
        within = np.sqrt(tails * self.expect(self.u * self.noise))
        wobble = np.sqrt(self.expect((self.v - self.expect(self.v)[:, None]) ** 2))
        roots = np.zeros((m, first + k, first + k + 1))
        np.multiply(within[:, None, None], self.root.matrix, out=roots[:, first:, first:-1])
        roots[:, first:, -1] = wobble[:, None] * self.shift
        if first:
            mean[:, 0] = centring.level
            roots[:, 0, 0] = np.sqrt(tails * centring.variance * self.expect(self.noise))
        if centring.lean is not None:
            mean[:, 0] -= np.vecdot(centring.lean, mean[:, 1:])
            roots[:, 0] -= np.vecmat(centring.lean, roots[:, 1:])
        return columns, mean, roots

    def draw(self, models: Ints, nodes: Ints, stretch: Floats, rng: np.random.Generator) -> Floats:
        """Return a draw of the K coefficients from each of some components, given its stretch."""
        u, sigma = self.u[models, nodes, None], stretch * np.sqrt(self.noise[models, nodes])
        noise = self.root.colour(models, rng.standard_normal(self.shift[models].shape))
        values = u * self.shift[models] + np.sqrt(u) * sigma[:, None] * noise
        points = spread_out(self.columns[models], values, len(self.origin))
        centring = self.centring.take(models)
        points[:, 0] += rng.normal(centring.level, np.sqrt(centring.variance) * sigma)
        if centring.lean is not None:
            points[:, 0] -= np.vecdot(centring.lean, values)
        return points

    def distances(self, points: Floats) -> tuple[Floats, Floats]:
        """Return (s, q) squared Mahalanobis lengths and log volumes, for a model that has all K."""
        length, log_volume = self._distances(points, self.u)
        return length / self.noise, log_volume + len(self.origin) / 2 * np.log(self.noise)

    def _distances(self, points: Floats, u: Floats) -> tuple[Floats, Floats]:
        """Do the same for given values of u, with σ = 1."""
        root, centring = self.root.matrix[0], self.centring
        if len(root) and not np.all(u > 0):
            raise BayesregError("With g = 0 the slopes are exactly zero, so they have no density.")
        u = u if len(root) else np.ones_like(u)
        gaps = points[:, None, self.columns[0]] - u[:, :, None] * self.shift[0]
        length = np.sum((gaps @ np.linalg.inv(root).T) ** 2, axis=2) / u
        log_volume = np.linalg.slogdet(root)[1] + len(root) / 2 * np.log(u)
        if centring.is_flat:
            length = length + (points[:, :1] - centring.level) ** 2 / centring.variance
            log_volume = log_volume + np.log(centring.variance) / 2
        return length, log_volume

    def log_density(self, points: Floats, sigma2: Floats | None, g: Floats | None) -> Floats:
        """Return log p(w, σ² | g, y) at the user's coefficients. Pass None for what is fixed."""
        u, v = (self.u[0], self.v[0]) if g is None else (1 / (1 + 1 / g), 1 / (1 + g))
        sigma2 = self.floor if sigma2 is None else sigma2
        length, log_volume = self._distances(self.held(points), u[:, None])
        density = -length[:, 0] / (2 * sigma2) - log_volume[:, 0]
        density -= len(self.origin) / 2 * np.log(2 * np.pi * sigma2)
        if np.isinf(self.df):
            return density
        shape, ratio = self.df / 2, self.df / 2 * (self.floor + v * self.slope) / sigma2
        return density + shape * np.log(ratio) - gammaln(shape) - np.log(sigma2) - ratio

    def outright(self) -> tuple[Floats, Floats]:
        """Return the components' (m q, K) means and (m q, K, K) roots, if the model has all K."""
        m, q = self.u.shape
        each = self.take(np.arange(m).repeat(q))
        u, v, one = self.u.reshape(-1, 1), self.v.reshape(-1, 1), np.ones((m * q, 1))
        _, mean, roots = replace(each, weights=one, u=u, v=v, df=np.inf).moments()
        return mean, roots[:, :, :-1]

    def mode(self) -> Floats:
        """Return the mode of a model that has all K coefficients, with σ and g integrated out."""
        mode = spread_out(self.columns, self._shrinkage_at_mode() * self.shift, len(self.origin))[0]
        mode[0] += self.centring.level
        return mode

    def _shrinkage_at_mode(self) -> float:
        """Return the c for which the mode is c times the least-squares slopes.

        Every component is centred on that line and has the same shape, so the mode is on it too. EM
        climbs from c = 1 to the nearest mode. That matters under hyper-g and hyper-g-n, whose
        density also has an unbounded spike at zero whenever there are two slopes or more.
        """
        alive = self.weights[0] > 0
        weights, u, scale2 = self.weights[0, alive], self.u[0, alive], self.noise[0, alive]
        if len(u) == 1:
            return float(u[0])
        k, df = self.columns.shape[1], self.df
        steepness = self.slope[0] / (u * scale2)
        log_height = np.log(weights) - k / 2 * np.log(u) - (k + 1) / 2 * np.log(scale2)
        c = 1.0
        for _ in range(100_000):
            stretch = 1 + steepness * (c - u) ** 2
            log_pull = log_height - (df + k + 3) / 2 * np.log(stretch)
            pull = np.exp(log_pull - log_pull.max()) * steepness
            c, previous = float(pull @ u / pull.sum()), c
            if c < 1e-9:
                warn("This posterior has no mode but its peak at zero, so the MAP slopes are 0.")
                return 0.0
            if abs(c - previous) < 1e-15 * c:
                break
        return c
