"""The integral over the hyperparameters, for one set of terms and any subsets of the columns.

A *point* holds the terms' θ, and then any hyperparameters of the prior's own: d numbers in all.
Up to three take a grid, and more take importance sampling. Either is a *rule*. The equations at a
point do not depend on the columns, so models share a rule wherever it is accurate for them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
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

# By d: the error that a grid aims at, and how many sds apart the peaks that share one may lie.
_TOLERANCE, _APART = {1: 1e-10, 2: 1e-8, 3: 3e-5}, {1: 60, 2: 10, 3: 3}
_LOOSEST = 1e-4  # error of a grid, which is still well below what sampling would give
# The standard error that sampling aims at: up to d = 6, the same in a large average, and beyond.
_SAMPLED, _SAMPLED_IN_BULK, _SAMPLED_MANY = 2.5e-4, 2e-3, 7e-3
_WORST = 0.05  # error, beyond which the integral is refused
_CHEAP = 1e6  # nanoseconds for one point, up to which the climb has several starts
_PATIENCE = 1e9  # nanoseconds for one rule, past which a looser one will do
_PILOTS = 5  # models, which a new rule is made to suit
_GLANCE = 128  # points, which show whether a sample suits a model
_MOST_SHARED = 24  # rules, each of which every new model may have to try


class Plan(NamedTuple):
    """The error for a grid, if there is to be one, and for sampling; and the likely points."""

    tolerance: float | None
    aim: float
    points: int


class _Shared(NamedTuple):
    """A rule that other models may use.

    A model needs an error of at most ``allowed``, and in a sample weights that are so ``even``.
    """

    rule: Rule
    allowed: float
    even: float


@dataclass(frozen=True, eq=False)
class Integrated:
    """m models on one rule: (m, q) log integrands and squared scales of σ, and (m,) errors."""

    integral: "Integral"
    rule: Rule
    columns: Ints
    log_f: Floats
    noise: Floats
    errors: Floats

    @property
    def log_evidence(self) -> Floats:
        """The (m,) log integrals."""
        return logsumexp(self.log_f + self.rule.log_volume, axis=1)

    @property
    def peaks(self) -> Floats:
        """Each model's best point, (m, d)."""
        return self.rule.points[self.log_f.argmax(axis=1)]

    def significant(self) -> tuple[Floats, Floats]:
        """Return the (q, d) points that matter, and the models' (m, q) shares of them."""
        importance = self.rule.importance(self.log_f)
        order = np.argsort(importance)
        slight = np.cumsum(importance[order]) < np.clip(self.errors.max() / 10, 1e-11, 1e-6)
        kept = np.sort(order[~slight])
        return self.rule.points[kept], softmax((self.log_f + self.rule.log_volume)[:, kept], axis=1)

    def take(self, rows: Ints | slice) -> "Integrated":
        """Return some of the models."""
        own = self.columns[rows], self.log_f[rows], self.noise[rows], self.errors[rows]
        return Integrated(self.integral, self.rule, *own)


class Integral:
    """The integrand of every model that has the ``solver``'s terms, and the rules found so far.

    Attributes
    ----------
    in_bulk
        Whether the models are those of a large average, for which looser rules will do.
    size, rows
        The length of θ; and the number of observations, less the rank of the controls.
    solving, cost
        Roughly the nanoseconds at one point: for the equations, and with one model's evidence.
    """

    def __init__(self, solver: Blocked, coefficients: Coefficients, in_bulk: bool) -> None:
        self.solver, self.coefficients, self.in_bulk = solver, coefficients, in_bulk
        self.covariance, self.size = solver.covariance, solver.covariance.size
        self.rows = coefficients.design.summary.n - solver.n_controls
        p, k = solver.coordinates.shape
        self.solving = solver.cost if self.size else 0.0
        self.cost = self.solving + 500 + 12 * p * k + p * k**2 / 4
        self._shared: list[_Shared] = []
        self._done: dict[bytes, tuple[Integrated, int]] = {}

    def reduce(self, points: Floats) -> Reduced:
        """Return the problems at points. Their ``log_det`` is less twice the log prior of θ."""
        theta = points[:, : self.size]
        if not self.size:  # the problem is the same at every point
            matrix, log_det = (a.repeat(len(points), axis=0) for a in self.solver.controlled)
        elif self.size < points.shape[1] <= max(_TOLERANCE):  # a grid repeats each θ
            distinct, which = np.unique(theta, axis=0, return_inverse=True)
            matrix, log_det = (each[which] for each in self.solver.whiten(distinct))
        else:
            matrix, log_det = self.solver.whiten(theta)
        log_det = log_det - 2 * self.covariance.log_prior(theta)
        return Reduced(matrix, log_det, self.rows, self.coefficients.origin)

    def evaluate(self, points: Floats, columns: Sequence[Ints] | Ints) -> tuple[Floats, Floats]:
        """Return the (m, q) log integrands of some models, and the squared scales of σ.

        They are of one size if ``columns`` is an array.
        """
        found, each = np.empty((2, len(columns), len(points))), self.solver.coordinates.size
        for at in blocks(len(points), each):
            own = self.reduce(points[at])
            most = ROOMY // 4 if isinstance(columns, np.ndarray) else 1
            for some in blocks(len(columns), each * len(own), most):
                models = np.asarray(columns[some])
                values = self.coefficients.evidence(own, points[at, self.size :], models)
                found[:, some, at] = np.reshape(values, (2, len(models), -1))
        return found[0], found[1]

    def dimension(self, columns: Ints) -> int:
        """Return the number of a model's hyperparameters, with the prior's own."""
        return self.size + len(self.coefficients.axes(columns))

    def plan(self, d: int) -> Plan:
        """Choose how to integrate over d hyperparameters."""
        aim = _SAMPLED_MANY if d > 6 else _SAMPLED_IN_BULK if self.in_bulk else _SAMPLED
        slow = 40**d * self.cost > _PATIENCE  # a fine grid has about 40 points along each axis
        if d < 3 and slow:
            return Plan(_LOOSEST, aim, 20**d)
        if d < 3 or (d == 3 and not self.in_bulk and not slow):
            usual = _LOOSEST / 100 if self.in_bulk and d == 2 else _TOLERANCE.get(d, _LOOSEST)
            return Plan(usual, aim, 30**d)
        least = 1024 * 2 ** min(d // 4, 3)  # what the loose aims have taken, as measured
        affordable = int(np.clip(_PATIENCE / self.cost, least, 2**16))
        return Plan(None, aim, affordable if aim == _SAMPLED else least)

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
                yield row, self._on(self._rule(columns[row]), columns[row])
            return
        while len(todo):
            if tried == len(self._shared):
                pilots = todo[np.unique(np.linspace(0, len(todo) - 1, _PILOTS).astype(int))]
                yield todo[:1], self._share(columns[pilots])
                todo = todo[1:]
            shared, tried, left = self._shared[tried], tried + 1, np.ones(len(todo), bool)
            for run in blocks(len(todo), len(shared.rule.points)):
                some = run.start + self._promising(shared, columns[todo[run]])
                if not len(some):
                    continue
                found = self._on(shared.rule, columns[todo[some]])
                if len(good := np.flatnonzero(found.errors <= shared.allowed)):
                    yield todo[some[good]], found.take(good)
                left[some[good]] = False
            todo = todo[left]
        # The latest rules are the likeliest to suit the next models.
        del self._shared[:-_MOST_SHARED]

    def _share(self, pilots: Ints) -> Integrated:
        """Make a rule that others may use, and return the first model's integral on it."""
        found = self._on(rule := self._rule(pilots), pilots[:1])
        plan = self.plan(len(rule.axes))
        allowed, even = min(100 * (plan.tolerance or _LOOSEST), _LOOSEST), 0.0
        if isinstance(rule, Scatter):
            allowed, even = 2 * plan.aim, rule.evenness(found.log_f)[0] / 2
        self._shared.append(_Shared(rule, max(allowed, 2 * found.errors[0]), even))
        return found

    def _promising(self, shared: _Shared, columns: Ints) -> Ints:
        """Return the positions of the models that a rule may suit."""
        if not isinstance(rule := shared.rule, Scatter):
            return np.arange(len(columns))
        log_f = self.evaluate(rule.points[:_GLANCE], columns)[0]
        return np.flatnonzero(rule.evenness(log_f) > shared.even)

    def covering(self, columns: Ints) -> tuple[Rule, Ints]:
        """Return a rule for a model and its subsets, and the points that may matter to them."""
        rule = self._rule(pilots := [columns, columns[:1]], _LOOSEST / 100)
        ends = self.evaluate(rule.points, pilots)[0]
        # The subsets lie between the largest model and the smallest.
        between = np.vstack([ends, ends.mean(axis=0)])
        return rule, np.flatnonzero(rule.importance(between) > 1e-10)

    def _on(self, rule: Rule, columns: Ints) -> Integrated:
        log_f, noise = self.evaluate(rule.points, columns)
        return Integrated(self, rule, columns, log_f, noise, rule.errors(log_f))

    def _rule(self, pilots: Sequence[Ints] | Ints, tolerance: float = 0.0) -> Rule:
        """Return a rule for the first of some models, and for the others that are like it."""
        axes = [*self.covariance.axes, *self.coefficients.axes(pilots[0])]
        if not (d := len(axes)):
            return single_point()
        plan = self.plan(d)
        pilots = list(pilots if plan.tolerance else pilots[:1])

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
        axes = self._with_moments(f, axes, own.points[0], max(map(len, pilots)))
        affordable, found = _PATIENCE / self.cost, None
        most = int(np.clip(40 * affordable, 4096, 2**17))
        if plan.tolerance:
            tolerance = max(plan.tolerance, tolerance)
            found = fit_grid(f, axes, peaks.points, peaks.curvature, tolerance, most)
        if found is None and len(pilots) > 1:
            return self._rule(pilots[:1], tolerance)
        rule, values = found or fit_scatter(first, axes, own, plan.aim, most, affordable)
        if isinstance(rule, Grid) and rule.faults(values[:1], tilted=False)[..., 1:].max() > 1e-3:
            raise _exact_fit()  # the integrand is still high where the arithmetic gives out
        if not rule.errors(values[:1])[0] < _WORST:
            raise BayesregError(
                "The integral over the group sds and correlations did not converge. Use fewer "
                "group terms, or a group prior with a lighter tail, such as half-normal."
            )
        return rule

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

    def far_out(self, peak: Floats, j: int) -> Floats:
        """Return two points in the tail of the λ on axis j, at which it differs by a factor e."""
        far = np.tile(peak, (2, 1))
        far[:, j] = self.covariance.axes[j].high - np.array([2.5, 1.5])
        return far

    def _with_moments(self, f: Integrands, axes: list[Axis], peak: Floats, k: int) -> list[Axis]:
        """Tilt each λ's axis only for the moments that exist, in models of up to k columns."""
        axes, terms, lost = list(axes), self.covariance.effects, self.solver.n_controls + k
        levels = [t.count for t in terms for _ in range(t.n_scales)]
        effects = sum(t.count * t.width for t in terms if not t.is_flat)
        for j, count in zip(self.covariance.scales, levels, strict=True):
            if peak[j] > axes[j].high - 3:
                raise _exact_fit()
            # The density falls as a whole power of λ. Each level that other columns do not explain
            # adds one, unless σ can vanish.
            if count <= lost + 2 or self.rows <= effects + lost + 2:
                if (power := np.round(-np.diff(f(self.far_out(peak, j))).max())) <= 0:
                    raise _exact_fit()
                axes[j] = axes[j]._replace(tilt=min(2, power - 1))
        return axes

    def max_log_likelihood(self, found: Integrated) -> Floats:
        """Return each model's greatest log likelihood over the coefficients, σ and θ."""
        solver, axes, n = self.solver, self.covariance.axes, self.coefficients.design.summary.n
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
                values[some].flat = -(n * (log_rss + np.log(2 * np.pi / n) + 1) + log_det) / 2
            return values

        start = found.peaks[:, : self.size]
        if not self.size:
            return profile(np.arange(len(start)), start[:, None])[:, 0]
        rough = isinstance(found.rule, Scatter) and (self.in_bulk or self.size > 6)
        return climb(profile, np.clip(start, *bounds(axes)), axes, 1e-4 if rough else 1e-8).heights


def _joined(first: Peaks, second: Peaks) -> Peaks:
    return Peaks(*map(np.concatenate, zip(first, second, strict=True)))


def _exact_fit() -> NoPosteriorError:
    return NoPosteriorError(
        "The terms, group effects and serial correlation leave almost no noise, so the posterior "
        "of σ cannot be found. Check that the response varies within groups, and that no "
        "predictor is derived from it. If it has one value for each group, fit one row for each."
    )
