"""The integral over the hyperparameters, for one structure and any subsets of the columns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np
from scipy.special import logsumexp

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError, NoPosteriorError
from bayesreg._models.coefficients.base import Coefficients
from bayesreg._models.integration.climbing import (
    Axis,
    Peaks,
    bounds,
    climb,
    corners,
    one_function,
    scan,
    separate,
)
from bayesreg._models.integration.grid import Grid, Integrands, Rule, fit_grid, single_point
from bayesreg._models.integration.scatter import fit_scatter
from bayesreg._models.solvers.blocked import Blocked
from bayesreg._models.solvers.reduced import Reduced, log_diagonal
from bayesreg._models.terms.covariance import Covariance

# By the number of hyperparameters: the error that a grid aims at, and how far apart, in sds, the
# peaks of models that share one may lie.
_TOLERANCE = {1: 1e-10, 2: 1e-8, 3: 3e-5}
_APART = {1: 60, 2: 10, 3: 3}
_LOOSEST = 1e-4
# The standard error that sampling aims at, up to six hyperparameters and beyond.
_SAMPLED, _SAMPLED_MANY = 2.5e-4, 5e-3
_WORST = 0.05
_CHEAP = 1e6  # nanoseconds for one value of θ, up to which the climb has several starts
_PATIENCE = 4e9  # nanoseconds for one rule, past which a looser one will do
_WORKING = 2_000_000
_PILOTS = 5


@dataclass(frozen=True, eq=False)
class Nodes:
    """A rule, with the problems at its points.

    ``tails`` holds two far points, (2, d), for each λ whose tail may leave a moment undefined.
    """

    rule: Rule
    data: Reduced
    tails: Sequence[Floats] = ()


@dataclass(frozen=True, eq=False)
class Integrated:
    """m models on one rule: (m, q) log integrands and squared scales of σ, and (m,) errors."""

    columns: Ints
    nodes: Nodes
    log_f: Floats
    noise: Floats
    errors: Floats

    @property
    def log_evidence(self) -> Floats:
        """The (m,) log integrals."""
        return logsumexp(self.log_f + self.nodes.rule.log_volume, axis=1)

    def take(self, rows: Ints) -> "Integrated":
        """Return some of the models."""
        arrays = {
            name: getattr(self, name)[rows] for name in ("columns", "log_f", "noise", "errors")
        }
        return replace(self, **arrays)


@dataclass(frozen=True, eq=False)
class Integral:
    """Models share a grid, and so its factors, wherever it is accurate for them."""

    solver: Blocked
    coefficients: Coefficients
    _shared: list[tuple[Nodes, float]] = field(default_factory=list)
    _own: dict[bytes, Nodes] = field(default_factory=dict)

    @property
    def covariance(self) -> Covariance:
        """The terms."""
        return self.solver.covariance

    @property
    def size(self) -> int:
        """The number of the terms' hyperparameters. In a point, the prior's own come after them."""
        return self.covariance.size

    @property
    def rows(self) -> int:
        """The number of observations, less the rank of the controls."""
        return self.coefficients.design.summary.n - self.solver.n_controls

    def reduce(self, points: Floats) -> Reduced:
        """Return the problems at points. Their ``log_det`` is less twice the log prior of θ."""
        theta, which = points[:, : self.size], np.arange(len(points))
        if self.size == 0:
            theta, which = theta[:1], 0 * which
        elif self.size < points.shape[1]:
            theta, which = np.unique(theta, axis=0, return_inverse=True)
        matrix, log_det = self.solver.whiten(theta)
        log_det = log_det - 2 * self.covariance.log_prior(theta)
        return Reduced(matrix[which], log_det[which], self.rows, self.coefficients.origin)

    def evaluate(
        self, points: Floats, columns: Ints, data: Reduced | None = None
    ) -> tuple[Floats, Floats]:
        """Return the (m, q) log integrands of models of one size, and the squared scales of σ."""
        data = self.reduce(points) if data is None else data
        found, each = np.empty((2, len(columns), len(points))), data.matrix[0].size
        across, down = max(1, _WORKING // each), max(1, _WORKING // (each * len(points)))
        for i in range(0, len(columns), down):
            for j in range(0, len(points), across):
                some, at = slice(i, i + down), slice(j, j + across)
                own = self.coefficients.evidence(
                    data.take(at), points[at, self.size :], columns[some]
                )
                found[:, some, at] = np.reshape(own, found[:, some, at].shape)
        return found[0], found[1]

    def integrate(self, columns: Ints) -> Iterator[tuple[Ints, Integrated]]:
        """Yield positions among (m, k) models, with their integrals."""
        todo = np.arange(len(columns))
        if any(self.coefficients.axes(own) for own in columns) or self.size > max(_TOLERANCE):
            for row in todo[:, None]:
                if (key := columns[row].tobytes()) not in self._own:
                    if len(self._own) > 64:
                        self._own.clear()
                    self._own[key] = self._nodes(columns[row])
                yield row, self._on(self._own[key], columns[row])
            return
        tried = 0
        while len(todo):
            if fresh := tried == len(self._shared):
                pilots = todo[np.unique(np.linspace(0, len(todo) - 1, _PILOTS).astype(int))]
                nodes = self._nodes(columns[pilots])
                error = self._on(nodes, columns[pilots[:1]]).errors[0]
                self._shared.append((nodes, max(min(100 * self._tolerance(), _LOOSEST), 2 * error)))
            (nodes, allowed), tried, left = self._shared[tried], tried + 1, []
            step = max(1, _WORKING // len(nodes.rule.points))
            for start in range(0, len(todo), step):
                found = self._on(nodes, columns[some := todo[start : start + step]])
                good = found.errors <= allowed
                good[0] |= fresh and start == 0
                if good.any():
                    yield some[good], found.take(np.flatnonzero(good))
                left.append(some[~good])
            todo = np.concatenate(left)
        # The latest grids are the likeliest to suit the next models.
        del self._shared[:-6]

    def covering(self, columns: Ints) -> tuple[Nodes, Ints]:
        """Return a rule for a model and its subsets, and the points that may matter to them."""
        nodes = self._nodes(pilots := [columns, columns[:1]], _LOOSEST / 100)
        ends = np.vstack([self._on(nodes, own[None]).log_f for own in pilots])
        # The subsets lie between the largest model and the smallest.
        between = np.vstack([ends, ends.mean(axis=0)])
        return nodes, np.flatnonzero(nodes.rule.importance(between) > 1e-10)

    def _on(self, nodes: Nodes, columns: Ints) -> Integrated:
        log_f, noise = self.evaluate(nodes.rule.points, columns, nodes.data)
        return Integrated(columns, nodes, log_f, noise, nodes.rule.errors(log_f))

    def _tolerance(self, d: int | None = None) -> float:
        d = self.size if d is None else d
        return _LOOSEST if 40**d * self.solver.cost > _PATIENCE else _TOLERANCE.get(d, _LOOSEST)

    def _nodes(self, pilots: Sequence[Ints] | Ints, tolerance: float = 0.0) -> Nodes:
        """Return a rule for the first of some models, and for the others that are like it."""
        axes = [*self.covariance.axes, *self.coefficients.axes(pilots[0])]
        if not (d := len(axes)):
            return Nodes(single_point(), self.reduce(np.zeros((1, 0))))

        def each(rows: Ints, points: Floats) -> Floats:
            pairs = zip(rows, points, strict=True)
            return np.array([self.evaluate(at, pilots[row][None])[0][0] for row, at in pairs])

        def first(points: Floats) -> Floats:
            return self.evaluate(points, pilots[0][None])[0][0]

        peaks = climb(each, scan(each, len(pilots), axes), axes, 0.01)
        own = self._all_peaks(first, axes, peaks.take([0]))
        gaps = peaks.points[1:] - own.points[0]
        near = np.sum(gaps @ own.curvature[0] * gaps, axis=1) <= _APART.get(d, 0) ** 2
        pilots = [pilots[0], *compress(pilots[1:], near)]
        peaks = _joined(own, peaks.take(1 + np.flatnonzero(near)))

        def f(points: Floats) -> Floats:
            data = self.reduce(points)
            return np.vstack([self.evaluate(points, model[None], data)[0] for model in pilots])

        axes, tails = self._tails(f, axes, own.points[0], max(map(len, pilots)))
        most = int(np.clip(10 * _PATIENCE / self.solver.cost, 4096, 2**17))
        found: tuple[Rule, Floats] | None = None
        if d in _TOLERANCE:
            tolerance = max(self._tolerance(d), tolerance)
            found = fit_grid(f, axes, peaks.points, peaks.curvature, tolerance, most)
        if found is None and len(pilots) > 1:
            return self._nodes(pilots[:1], tolerance)
        aim = _SAMPLED if d <= 6 else _SAMPLED_MANY
        rule, values = found or fit_scatter(first, axes, own, aim, most)
        self._check(rule, values[:1])
        return Nodes(rule, self.reduce(rule.points), tails)

    def _all_peaks(self, f: Callable[[Floats], Floats], axes: list[Axis], known: Peaks) -> Peaks:
        """Return the peaks of one log integrand, the highest first, given one of them."""
        scales, starts = self.covariance.scales, []
        if len(scales) > 1 and self.solver.cost < _CHEAP:
            starts += list(corners(known.points[0], scales, axes))
        if self.covariance.serial is not None and (self.solver.gaps % 2 == 0).any():
            starts.append(known.points[0].copy())  # even gaps hide the sign of ρ
            starts[-1][self.size - 1] *= -1
        if not starts:
            return known
        others = climb(one_function(f), np.clip(starts, *bounds(axes)), axes, 0.01)
        return separate(f, _joined(known, others))

    def _tails(
        self, f: Integrands, axes: list[Axis], peak: Floats, columns: int
    ) -> tuple[list[Axis], list[Floats]]:
        """Find which moments of each λ exist. Its density falls as a whole power of it."""
        axes, tails, covariance = list(axes), [], self.covariance
        levels = [t.count for t in covariance.effects for _ in range(t.n_scales)]
        effects = sum(t.count * t.width for t in covariance.effects if not t.is_flat)
        lost = self.solver.n_controls + columns
        for j, count in zip(covariance.scales, levels, strict=True):
            if peak[j] > axes[j].high - 3:
                raise _exact_fit()
            # Each level that other columns do not explain adds a power, unless σ can vanish.
            if count > lost + 2 and self.rows > effects + lost + 2:
                continue
            far = np.tile(peak, (2, 1))
            far[:, j] = axes[j].high - np.array([2.5, 1.5])
            power = np.round(-np.diff(f(far)).max())
            if power <= 0:
                raise _exact_fit()
            axes[j] = axes[j]._replace(tilt=min(2, power - 1))
            tails += [far] * bool(power <= 2)
        return axes, tails

    def _check(self, rule: Rule, values: Floats) -> None:
        if isinstance(rule, Grid) and rule.faults(values, tilted=False)[..., 1:].max() > 1e-3:
            raise _exact_fit()
        if not rule.errors(values)[0] < _WORST:
            raise BayesregError(
                "The integral over the group sds and correlations did not converge. Use fewer "
                "group terms, or a group prior with a lighter tail, such as half-normal."
            )

    def log_det(self, theta: Floats) -> Floats:
        """Return log |V|, less twice the log prior of θ."""
        solver = self.solver.uncontrolled if self.solver.n_controls else self.solver
        prior = self.covariance.log_prior(theta)
        return solver.whiten(theta)[1] - 2 * prior

    def max_log_likelihood(self, found: Integrated, observations: int) -> Floats:
        """Return each model's greatest log likelihood over the coefficients, σ and θ."""
        solver, covariance = self.solver, self.covariance
        chosen = np.column_stack([found.columns, np.full(len(found.columns), -1)])

        def profile(rows: Ints, theta: Floats) -> Floats:
            values, step = np.empty(theta.shape[:2]), max(1, 4000 // theta.shape[1])
            for start in range(0, len(rows), step):
                some = slice(start, start + step)
                at = theta[some].reshape(values[some].size, self.size)
                factor, log_det = solver.whiten(at)
                if solver.n_controls:
                    log_det = solver.uncontrolled.whiten(at)[1]
                own = np.repeat(chosen[rows[some]], theta.shape[1], axis=0)
                r = np.linalg.qr(np.take_along_axis(factor, own[:, None], axis=2), mode="r")
                log_rss = 2 * log_diagonal(r[:, -1:, -1:])[:, 0]
                constant = np.log(2 * np.pi / observations) + 1
                values[some].flat = -(observations * (log_rss + constant) + log_det) / 2
            return values

        start = found.nodes.rule.points[found.log_f.argmax(axis=1), : self.size]
        if not self.size:
            return profile(np.arange(len(start)), start[:, None])[:, 0]
        return climb(
            profile, np.clip(start, *bounds(covariance.axes)), covariance.axes, 1e-8
        ).heights


def _joined(first: Peaks, second: Peaks) -> Peaks:
    return Peaks(*map(np.concatenate, zip(first, second, strict=True)))


def _exact_fit() -> NoPosteriorError:
    return NoPosteriorError(
        "The terms, group effects and serial correlation leave almost no noise, so the posterior "
        "of σ cannot be found. Check that the response varies within groups, and that no "
        "predictor is derived from it. If it has one value for each group, fit one row for each."
    )
