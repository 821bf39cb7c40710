"""The integral over the hyperparameters, for one structure and any subsets of the columns."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.blocks import ROOMY, blocks
from bayesreg._core.errors import BayesregError, NoPosteriorError
from bayesreg._models.coefficients.base import Coefficients
from bayesreg._models.integration.climbing import (
    Axis,
    Peaks,
    approach,
    bounds,
    climb,
    corners,
    one_function,
    scan,
    separate,
)
from bayesreg._models.integration.grid import Grid, Integrands, Rule, fit_grid, single_point
from bayesreg._models.integration.scatter import Scatter, fit_scatter
from bayesreg._models.solvers.blocked import Blocked
from bayesreg._models.solvers.reduced import Reduced, log_diagonal
from bayesreg._models.terms.covariance import Covariance

# By the number of hyperparameters: the error that a grid aims at, and how far apart, in sds, the
# peaks of models that share one may lie.
_TOLERANCE = {1: 1e-10, 2: 1e-8, 3: 3e-5}
_APART = {1: 60, 2: 10, 3: 3}
_LOOSEST = 1e-4
# The standard error that sampling aims at: up to six hyperparameters, the same in a large average,
# and beyond six.
_SAMPLED, _SAMPLED_IN_BULK, _SAMPLED_MANY = 2.5e-4, 2e-3, 7e-3
_WORST = 0.05
_CHEAP = 1e6  # nanoseconds for one value of θ, up to which the climb has several starts
_PATIENCE = 1e9  # nanoseconds for one rule, past which a looser one will do
_PILOTS = 5
_GLANCE = 128  # points, which show whether a sample suits a model
_MOST_SHARED = 24  # rules


@dataclass(frozen=True, eq=False)
class Nodes:
    """A rule, with two far points, (2, d), for each λ whose tail may leave a moment undefined."""

    rule: Rule
    tails: Sequence[Floats] = ()


class _Shared(NamedTuple):
    """A rule that other models may use, with the problems at its points if they are small.

    A model needs an error of at most ``allowed``, and in a sample weights that are so ``even``.
    """

    nodes: Nodes
    data: Reduced | None
    allowed: float
    even: float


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

    def significant(self) -> tuple[Ints, Floats]:
        """Return the positions of the points that matter, and the models' shares of them."""
        importance = self.nodes.rule.importance(self.log_f)
        order = np.argsort(importance)
        slight = np.cumsum(importance[order]) < np.clip(self.errors.max() / 10, 1e-11, 1e-6)
        kept = np.sort(order[~slight])
        return kept, softmax((self.log_f + self.nodes.rule.log_volume)[:, kept], axis=1)

    def take(self, rows: Ints | slice) -> "Integrated":
        """Return some of the models."""
        arrays = {
            name: getattr(self, name)[rows] for name in ("columns", "log_f", "noise", "errors")
        }
        return replace(self, **arrays)


@dataclass(frozen=True, eq=False)
class Integral:
    """Models share a rule, and so its factors, wherever it is accurate for them.

    ``in_bulk`` says that they are those of a large average, for which looser rules will do.
    """

    solver: Blocked
    coefficients: Coefficients
    in_bulk: bool = False
    _shared: list[_Shared] = field(default_factory=list)
    _done: dict[bytes, tuple[Integrated, int]] = field(default_factory=dict)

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
        theta = points[:, : self.size]
        if self.size == 0:
            matrix, log_det = (
                np.broadcast_to(each, (len(points), *each.shape[1:])) for each in self._fixed
            )
        elif self.size < points.shape[1] <= max(_TOLERANCE):  # a grid repeats them
            distinct, which = np.unique(theta, axis=0, return_inverse=True)
            matrix, log_det = (each[which] for each in self.solver.whiten(distinct))
        else:
            matrix, log_det = self.solver.whiten(theta)
        log_det = log_det - 2 * self.covariance.log_prior(theta)
        return Reduced(matrix, log_det, self.rows, self.coefficients.origin)

    @cached_property
    def _fixed(self) -> tuple[Floats, Floats]:
        return self.solver.whiten(np.zeros((1, 0)))

    def evaluate(
        self, points: Floats, columns: Sequence[Ints] | Ints, data: Reduced | None = None
    ) -> tuple[Floats, Floats]:
        """Return the (m, q) log integrands of some models, and the squared scales of σ.

        They are of one size if ``columns`` is an array.
        """
        found, each = np.empty((2, len(columns), len(points))), self.solver.coordinates.size
        for at in blocks(len(points), each):
            own = self.reduce(points[at]) if data is None else data.take(at)
            most = ROOMY // 4 if isinstance(columns, np.ndarray) else 1
            for some in blocks(len(columns), each * len(own), most):
                models = np.asarray(columns[some])
                values = self.coefficients.evidence(own, points[at, self.size :], models)
                found[:, some, at] = np.reshape(values, (2, len(models), -1))
        return found[0], found[1]

    def dimension(self, columns: Ints) -> int:
        """Return the number of a model's hyperparameters, with the prior's own."""
        return self.size + len(self.coefficients.axes(columns))

    def shares_rules(self, columns: Ints) -> bool:
        """Return whether models like one may use each other's rules."""
        d = self.dimension(columns)
        alike = d == self.size or self.coefficients.varies_sigma
        return alike and (self.in_bulk or d in _TOLERANCE or not d)

    def knows(self, columns: Ints) -> bool:
        """Return whether a model's integral is at hand."""
        return columns.tobytes() in self._done

    def integrate(self, columns: Ints) -> Iterator[tuple[Ints, Integrated]]:
        """Yield positions among (m, k) models, with their integrals."""
        known, todo = defaultdict(list), []
        for position, own in enumerate(columns):
            if entry := self._done.get(own.tobytes()):
                known[entry[0]].append((position, entry[1]))
            else:
                todo.append(position)
        for found, pairs in known.items():
            positions, rows = np.transpose(pairs)
            yield positions, found.take(rows)
        for some, found in self._integrate(columns[todo]):
            if len(self._done) * found.log_f.shape[1] > 8 * ROOMY:
                self._done.clear()
            self._done.update({own.tobytes(): (found, j) for j, own in enumerate(found.columns)})
            yield np.take(todo, some), found

    def _integrate(self, columns: Ints) -> Iterator[tuple[Ints, Integrated]]:
        todo, tried = np.arange(len(columns)), 0
        if not all(map(self.shares_rules, columns)):
            for row in todo[:, None]:
                yield row, self._on(self._nodes(columns[row]), columns[row])
            return
        while len(todo):
            if tried == len(self._shared):
                pilots = todo[np.unique(np.linspace(0, len(todo) - 1, _PILOTS).astype(int))]
                yield todo[:1], self._share(columns[pilots])
                todo = todo[1:]
            shared, tried, left = self._shared[tried], tried + 1, np.ones(len(todo), bool)
            for run in blocks(len(todo), len(shared.nodes.rule.points)):
                some = run.start + self._promising(shared, columns[todo[run]])
                if not len(some):
                    continue
                found = self._on(shared.nodes, columns[todo[some]], shared.data)
                if len(good := np.flatnonzero(found.errors <= shared.allowed)):
                    yield todo[some[good]], found.take(good)
                left[some[good]] = False
            todo = todo[left]
        # The latest rules are the likeliest to suit the next models.
        del self._shared[:-_MOST_SHARED]

    def _share(self, pilots: Ints) -> Integrated:
        """Make a rule that others may use, and return the first model's integral on it."""
        rule = (nodes := self._nodes(pilots)).rule
        small = len(rule.points) * self.solver.coordinates.size < 2 * ROOMY
        found = self._on(nodes, pilots[:1], data := self.reduce(rule.points) if small else None)
        allowed, even = min(100 * self._tolerance(len(rule.axes)), _LOOSEST), 0.0
        if isinstance(rule, Scatter):
            allowed, even = 2 * self._aim(len(rule.axes)), rule.evenness(found.log_f)[0] / 2
        self._shared.append(_Shared(nodes, data, max(allowed, 2 * found.errors[0]), even))
        return found

    def _promising(self, shared: _Shared, columns: Ints) -> Ints:
        """Return the positions of the models that a rule may suit."""
        if not isinstance(rule := shared.nodes.rule, Scatter):
            return np.arange(len(columns))
        log_f = self.evaluate(rule.points[:_GLANCE], columns, shared.data)[0]
        return np.flatnonzero(rule.evenness(log_f) > shared.even)

    def covering(self, columns: Ints) -> tuple[Rule, Ints]:
        """Return a rule for a model and its subsets, and the points that may matter to them."""
        rule = self._nodes(pilots := [columns, columns[:1]], _LOOSEST / 100).rule
        ends = self.evaluate(rule.points, pilots)[0]
        # The subsets lie between the largest model and the smallest.
        between = np.vstack([ends, ends.mean(axis=0)])
        return rule, np.flatnonzero(rule.importance(between) > 1e-10)

    def _on(self, nodes: Nodes, columns: Ints, data: Reduced | None = None) -> Integrated:
        log_f, noise = self.evaluate(nodes.rule.points, columns, data)
        return Integrated(columns, nodes, log_f, noise, nodes.rule.errors(log_f))

    @property
    def solving(self) -> float:
        """Roughly the nanoseconds that the equations take at one point."""
        return self.solver.cost if self.size else 0.0

    @cached_property
    def cost(self) -> float:
        """And those that they take with one model's evidence."""
        p, k = self.solver.coordinates.shape
        return self.solving + 500 + 12 * p * k + p * k**2 / 4

    def _is_slow(self, d: int) -> bool:
        """Return whether a fine grid would try the user's patience."""
        return 40**d * self.cost > _PATIENCE

    def _tolerance(self, d: int) -> float:
        if self._is_slow(d):
            return _LOOSEST
        return _LOOSEST / 100 if self.in_bulk and d == 2 else _TOLERANCE.get(d, _LOOSEST)

    def _has_grid(self, d: int) -> bool:
        return d < 3 or (d == 3 and not self.in_bulk and not self._is_slow(d))

    def _aim(self, d: int) -> float:
        return _SAMPLED_MANY if d > 6 else _SAMPLED_IN_BULK if self.in_bulk else _SAMPLED

    def points(self, d: int) -> int:
        """Return roughly how many points a rule for d hyperparameters has."""
        if self._has_grid(d):
            return (20 if self._is_slow(d) else 30) ** d
        usual = 1024 * 2 ** (d // 4)
        return usual if self.in_bulk or d > 6 else int(np.clip(_PATIENCE / self.cost, usual, 2**16))

    def _nodes(self, pilots: Sequence[Ints] | Ints, tolerance: float = 0.0) -> Nodes:
        """Return a rule for the first of some models, and for the others that are like it."""
        axes = [*self.covariance.axes, *self.coefficients.axes(pilots[0])]
        if not (d := len(axes)):
            return Nodes(single_point())
        pilots = list(pilots if self._has_grid(d) else pilots[:1])

        def each(rows: Ints, points: Floats) -> Floats:
            pairs = zip(rows, points, strict=True)
            return np.array([self.evaluate(at, pilots[row][None])[0][0] for row, at in pairs])

        def first(points: Floats) -> Floats:
            return self.evaluate(points, pilots[0][None])[0][0]

        def f(points: Floats) -> Floats:
            return self.evaluate(points, pilots)[0]

        peaks = climb(each, scan(each, len(pilots), axes), axes, 0.01)
        own = self._all_peaks(first, axes, peaks.take([0]))
        gaps = peaks.points[1:] - own.points[0]
        near = np.sum(gaps @ own.curvature[0] * gaps, axis=1) <= _APART.get(d, 0) ** 2
        pilots = [pilots[0], *compress(pilots[1:], near)]
        peaks = _joined(own, peaks.take(1 + np.flatnonzero(near)))
        axes, tails = self._tails(f, axes, own.points[0], max(map(len, pilots)))
        most = int(np.clip(40 * _PATIENCE / self.cost, 4096, 2**17))
        found: tuple[Rule, Floats] | None = None
        if self._has_grid(d):
            tolerance = max(self._tolerance(d), tolerance)
            found = fit_grid(f, axes, peaks.points, peaks.curvature, tolerance, most)
        if found is None and len(pilots) > 1:
            return self._nodes(pilots[:1], tolerance)
        affordable = _PATIENCE / self.cost
        rule, values = found or fit_scatter(first, axes, own, self._aim(d), most, affordable)
        self._check(rule, values[:1])
        return Nodes(rule, tails)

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
        others = approach(one_function(f), np.clip(starts, *bounds(axes)), axes)
        found = separate(f, _joined(known, others))
        if np.array_equal(found.points, known.points):
            return known
        return separate(f, climb(one_function(f), found.points, axes, 0.01))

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
            if power <= 2:
                tails.append(far)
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
            values = np.empty(theta.shape[:2])
            for some in blocks(len(rows), theta.shape[1] * solver.coordinates.size):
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
        sampled = isinstance(found.nodes.rule, Scatter)
        enough = 1e-4 if sampled and (self.in_bulk or self.size > 6) else 1e-8
        start = np.clip(start, *bounds(covariance.axes))
        return climb(profile, start, covariance.axes, enough).heights


def _joined(first: Peaks, second: Peaks) -> Peaks:
    return Peaks(*map(np.concatenate, zip(first, second, strict=True)))


def _exact_fit() -> NoPosteriorError:
    return NoPosteriorError(
        "The terms, group effects and serial correlation leave almost no noise, so the posterior "
        "of σ cannot be found. Check that the response varies within groups, and that no "
        "predictor is derived from it. If it has one value for each group, fit one row for each."
    )
