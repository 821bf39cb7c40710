"""Gaussian models with hyperparameters θ: a mixture of the linear posteriors at each value."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import softmax

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.components import Components, Parameter
from bayesreg._core.mixture import Mixture
from bayesreg._core.shapes import InverseChi, StudentT
from bayesreg._models.exact.integral import Integrated
from bayesreg._models.integration.grid import Grid
from bayesreg._models.integration.marginals import LINKS, Segments, Tabulated, segments
from bayesreg._models.integration.matching import matched
from bayesreg._models.integration.scatter import Scatter
from bayesreg._models.posterior.with_terms import WithTerms, or_zero
from bayesreg._models.solvers.effects import Combinations, draw_effects, expect
from bayesreg._models.solvers.stack import Stack
from bayesreg._models.terms.base import Quantity
from bayesreg._models.terms.covariance import Covariance

FINE, IN_BULK, COARSE = 130, 60, 20  # points that stand in for a rule's
_PATIENCE = 1e8  # nanoseconds for the equations at every point, past which a few stand in
_ONE_ROW = 2000  # nanoseconds for a row's quantiles, at one point
# Values of g at each point. Up to `_FEW` models times points can afford many, though only a rule
# of a few is smooth enough in R² to be interpolated.
_MANY_NODES, _NODES, _FEW = 16, 4, 1100
_STEPS = 5  # of Metropolis's method, for each draw of θ


class Mixed(WithTerms):
    """m integrated models at (q, d) ``points``, which have the (m, q) probabilities ``shares``.

    ``stack`` has an entry for each model and point, and the values of g change fastest among the
    components. The points are those of the rule, or a few that stand in for them.
    """

    noise: Floats

    def __init__(
        self, found: Integrated, points: Floats, shares: Floats, stack: Stack | None = None
    ) -> None:
        integral, m = found.integral, len(shares)
        if stack is None:
            nodes = _MANY_NODES if shares.size <= _FEW and not integral.in_bulk else _NODES
            data, extra = integral.reduce(points), points[:, integral.size :]
            size = nodes if points.shape[1] else None
            stack = integral.coefficients.condition(data, extra, found.columns, size)
        self.integrated, self.integral, self.stack = found, integral, stack
        self.points, self.theta = points, points[:, : integral.size]
        self.shares = shares / shares.sum(axis=1, keepdims=True)
        self.weights = (self.shares.reshape(-1, 1) * stack.weights).reshape(m, -1)
        self.df, self.origin, self.noise = stack.df, stack.origin, stack.noise.reshape(m, -1)

    @property
    def covariance(self) -> Covariance:
        """The terms."""
        return self.integral.covariance

    @cached_property
    def log_evidence(self) -> Floats:  # type: ignore[override]
        """The (m,) log evidences."""
        return self.integrated.log_evidence

    @property
    def shrinkage(self) -> Floats:  # type: ignore[override]
        """The (m,) means of g / (1 + g)."""
        return np.vecdot(self.shares, self.stack.shrinkage.reshape(self.shares.shape))

    def present(self) -> Bools:
        """Return the coefficients, (m, K), that each model has."""
        return self.stack.present()[:: len(self.points)]

    def _by_model(self, found: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
        shape = len(found[0]), *self.weights.shape
        return found[0].reshape(shape), found[1].reshape(shape)

    def project(self, contrasts: Floats) -> tuple[Floats, Floats]:
        """Return the (r, m, q) locations and squared scales of (r, K) linear combinations."""
        return self._by_model(self.stack.project(contrasts))

    def expect(self, wanted: Combinations) -> tuple[Floats, Floats]:
        """Return what `project` would for quantities that have group effects or noise."""
        pull, variance = expect(self.integral.solver, self.theta, wanted)
        weights, (m, q) = wanted.x - pull[..., :-1], self.shares.shape
        own = np.moveaxis(weights[:, :, self.stack.columns[::q]], 2, 0)
        loc, scale2 = self.stack.combine(own.reshape(m * q, *own.shape[2:]))
        loc += np.tile(pull[..., -1].T, m)[..., None]
        scale2 += np.tile(variance.T, m)[..., None] * self.stack.noise
        return self._by_model((loc, scale2))

    def moments(self) -> tuple[Ints, Floats, Floats]:
        """Return (m, k) positions of coefficients, their means, and (m, k, k) covariance roots."""
        (m, q), heavy = self.shares.shape, np.isnan(StudentT(self.df).variance)
        columns, means, roots = self.stack.moments()
        means = means.reshape(m, q, -1)
        mean = np.vecmat(self.shares, means)
        gaps = (means - mean[:, None]).reshape(m * q, 1, -1)
        rows = np.concatenate([np.nan_to_num(roots).mT, gaps], axis=1)
        rows *= np.sqrt(self.shares).reshape(-1, 1, 1)
        root = np.linalg.qr(rows.reshape(m, q * rows.shape[1], mean.shape[1]), mode="r").mT
        return columns[::q], mean, root * np.nan if heavy else root

    def draw(self, models: Ints, nodes: Ints, stretch: Floats, rng: np.random.Generator) -> Floats:
        """Return a draw of the K coefficients from each of some components, given its stretch."""
        points, nodes = np.divmod(nodes, self.stack.weights.shape[1])
        return self.stack.draw(models * len(self.points) + points, nodes, stretch, rng)

    def _draw_points(self, found: Integrated, count: int, rng: np.random.Generator) -> Floats:
        """Draw θ. Points spread over a grid's cells are the proposals of Metropolis steps."""
        rule, slow = found.rule, count * self.integral.cost > 10 * _PATIENCE
        weights = softmax(found.log_f[0] + rule.log_volume)
        if slow or not (isinstance(rule, Grid) and rule.axes):
            return rule.points[rng.choice(len(weights), count, p=weights)]
        cells = rng.choice(len(weights), _STEPS * count, p=weights)
        points, ratio = np.empty((len(cells), len(rule.axes))), -np.log(weights[cells])
        for j, at in enumerate(np.unravel_index(cells, rule.shape)):
            line = rule.lines[j]
            edges = np.r_[line[0], (line[1:] + line[:-1]) / 2, line[-1]]
            points[:, j] = rng.uniform(edges[at], edges[at + 1])
            ratio += np.log(np.diff(edges)[at])
        ratio += self.integral.evaluate(points, found.columns)[0][0]
        held = np.arange(count)
        for step in range(1, _STEPS):
            other = step * count + np.arange(count)
            held = np.where(rng.exponential(size=count) > ratio[held] - ratio[other], other, held)
        return points[held]

    def draw_model(self, model: int, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        """Return joint draws of one model's unknowns."""
        integral, found = self.integral, self.integrated.take(np.array([model]))
        points = self._draw_points(found, count, rng)
        distinct, which = np.unique(points, axis=0, return_inverse=True)
        stack = Mixed(found, distinct, np.ones((1, len(distinct)))).stack
        nodes = np.sum(rng.random((count, 1)) > stack.weights.cumsum(axis=1)[which, :-1], axis=1)
        stretch = np.ones(count) if np.isinf(self.df) else InverseChi(self.df).sample(rng, (count,))
        held = stack.draw(which, nodes, stretch, rng)
        theta, sigma = points[:, : integral.size], stretch * np.sqrt(stack.noise[which, nodes])
        effects = draw_effects(integral.solver, theta, held, sigma, rng)
        return {"coefficients": held, "sigma": sigma} | self.covariance.named(theta, sigma, effects)

    def outright(self) -> tuple[Floats, Floats]:
        """Return every component's mean and root, in one model that has all K coefficients."""
        return self.stack.outright()

    def thinned(self, size: int) -> Self:
        """Return nearly the same posteriors, on a third of ``size`` values of g."""
        stack = self.stack.thinned(max(2, size // 3 if len(self.points) > 1 else size))
        own = self.integrated, self.points, self.shares
        return self if stack is self.stack else type(self)(*own, stack)

    def light(self, rows: int) -> Self:
        """Return nearly the same posteriors on fewer points, if they are slow for so many rows."""
        (q, d), integral = self.points.shape, self.integral
        cost = integral.solver.elimination_cost + (_ONE_ROW * rows if d > 1 else 0)
        return self if q * cost < _PATIENCE and not integral.in_bulk else self._lighter

    @cached_property
    def _lighter(self) -> Self:
        most, nodes = (COARSE, 2) if self.integral.in_bulk else (FINE, _NODES)
        kept, shares = _few(self.points, self.shares, self.covariance, most)
        stack = self.stack.take((len(self.points) * np.arange(len(shares))[:, None] + kept).ravel())
        return type(self)(self.integrated, self.points[kept], shares, stack.thinned(nodes))

    @cached_property
    def _tails(self) -> list[tuple[Floats, "Mixed"]]:
        """For each λ that lacks a moment: the (m,) powers of its tail, and posteriors out there."""
        found, tails = self.integrated, []
        for j in (j for j in self.covariance.scales if found.rule.axes[j].tilt < 2):
            far = self.integral.far_out(found.peaks[0], j)
            log_f = self.integral.evaluate(far, found.columns)[0]
            tails.append((np.round(log_f @ [1, -1]), Mixed(found, far, np.ones_like(log_f))))
        return tails

    @property
    def lacks_moments(self) -> bool:
        """Whether some quantities may lack a mean or a variance that each component has."""
        return bool(self._tails)

    def moment_bound(self, contrasts: Floats) -> Floats:
        """Return the order from which (r, K) linear combinations have no moments."""
        return np.zeros(len(contrasts)) + self.orders(lambda far: far.project(contrasts)[1])

    def orders(self, size: Callable[["Mixed"], Floats]) -> Floats | float:
        """Do the same given (r, m, q) squared scales. Only those that grow with a λ lack any."""
        order: Floats | float = np.inf
        for power, far in self._tails:
            near, further = (half[..., 0] for half in np.split(size(far), 2, axis=-1))
            order = np.minimum(order, np.where(further > np.e * near, power, np.inf).min(axis=-1))
        return order

    def order_of(self, name: str) -> float:
        """Return the order of a parameter's first missing moment."""
        if name != "sigma" and self.covariance.quantities[name].link != "log":
            return np.inf
        return float(np.min(self.orders(lambda far: np.hypot(*far.parameters()[name][1:]) ** 2)))

    def quantity(self, name: str) -> Quantity:
        """Return a parameter as a function of θ. Like any sd, σ is given over σ."""
        sigma = Quantity(name, name, "log", None, lambda theta: np.zeros(len(theta)))
        return sigma if name == "sigma" else self.covariance.quantities[name]

    def _parameter(self, name: str, points: Floats, noise: Floats) -> Parameter:
        """Return a parameter in each component, given their points and their (m, q) noise."""
        quantity, zero = self.quantity(name), np.zeros_like(noise)
        values = quantity.values(points, np.sqrt(noise)) + zero
        if quantity.link == "log" and self.df < np.inf:
            return InverseChi(self.df), zero, values
        return StudentT(np.inf), values, zero

    def parameters(self) -> Mapping[str, Parameter]:
        """Return σ, the group sds and the correlations. Only `smoothed` has their quantiles."""
        return self._parameters

    @cached_property
    def _parameters(self) -> Mapping[str, Parameter]:
        points = np.repeat(self.points, self.stack.weights.shape[1], axis=0)
        unknown = self.df < np.inf or self.integral.coefficients.varies_sigma
        names = [*(["sigma"] if unknown else []), *self.covariance.quantities]
        return {name: self._parameter(name, points, self.noise) for name in names}

    @cached_property
    def blur(self) -> Floats:
        """The (m,) variances, given θ, of the log of σ's scale. Only g moves it."""
        log, weights = np.log(self.stack.noise) / 2, self.stack.weights
        variance = np.vecdot(weights, (log - np.vecdot(weights, log)[:, None]) ** 2)
        return np.vecdot(self.shares, variance.reshape(self.shares.shape))

    @cached_property
    def _has_every_point(self) -> bool:
        return len(self.points) == len(self.integrated.significant()[0])

    def moments_of(self, name: str) -> tuple[Floats, Floats]:
        """Return a parameter's (m,) means and variances, from all the rule's points."""
        found, rule = self.integrated, self.integrated.rule
        if self._has_every_point:
            shape, loc, scale = self.parameters()[name]
            return Mixture(shape, self.weights, loc, scale).moments()
        shape, loc, scale = self._parameter(name, rule.points, found.noise)
        shares = softmax(found.log_f + rule.log_volume, axis=1)
        means, variances = Mixture(shape, shares, loc, scale).moments()
        if not isinstance(shape, InverseChi):
            return means, variances
        # That scale is the root of a mean over g, so put back what g moves it by.
        moved = means**2 * -np.expm1(-self.blur)
        return np.sqrt(means**2 - moved), variances + moved

    def _on_rule(self, name: str) -> Floats:
        """Return a parameter's (m, q) values at the rule's points, on the scale of its link."""
        found, quantity = self.integrated, self.quantity(name)
        log_sigma = np.log(found.noise) / 2 if quantity.link == "log" else 0 * found.noise
        return quantity.linked(found.rule.points) + log_sigma

    def segments_of(self, name: str, mass: Floats) -> Segments:
        """Spread the models' ``mass`` over those values."""
        found, linked = self.integrated, self._on_rule(name)
        if not found.rule.axes:
            return Segments(linked[:, 0], linked[:, 0], mass)
        return segments(found.rule, found.log_f, linked, mass, self.quantity(name).axis)

    def parameter_error(self, model: int) -> float:
        """Return the largest error in an interval of one model's θ, if its rule is a sample."""
        rule, log_f = self.integrated.rule, self.integrated.log_f[model]
        if not isinstance(rule, Scatter):
            return 0.0
        sigma = ["sigma"] if self.integral.coefficients.varies_sigma else []
        names = [*sigma, *self.covariance.quantities]
        each = (LINKS[self.quantity(n).link].inverse(self._on_rule(n)[model]) for n in names)
        return max((rule.interval_error(log_f, values) for values in each), default=0.0)

    def smoothed(self, name: str, parts: Sequence[tuple[Components, Floats]]) -> Mixture | None:
        """Interpolate between the points. A model that lacks the parameter has it at zero."""
        having = [(c, p) for c, p in parts if isinstance(c, Mixed) and name in c.parameters()]
        if not having and name != "sigma":  # it is only in models that are too improbable to keep
            return or_zero(StudentT(np.inf), 0.0)
        if not any(part.points.shape[1] for part, _ in having):
            return None
        mass, first = sum(p.sum() for _, p in having), having[0][0]
        having = [(c, p / mass if mass else 0 * p + 1 / len(p) / len(having)) for c, p in having]
        p, blurs, means, variances = np.hstack(
            [(p, c.blur, *c.moments_of(name)) for c, p in having]
        )
        order = min(part.order_of(name) for part, _ in having)
        mean = p @ means if order > 1 else np.nan
        variance = p @ (variances + (means - mean) ** 2) if order > 2 else np.nan
        spans, df = [part.segments_of(name, own) for part, own in having], np.inf
        if isinstance(first.parameters()[name][0], InverseChi):
            # The little that g moves σ is taken into the stretch, and its mean put right.
            df = 1 / (1 / self.df + (shift := 2 * p @ blurs))
            spans = [Segments(a - shift, b - shift, w) for a, b, w in spans]
        table = Tabulated.of(first.quantity(name).link, spans, df, mean, variance)
        return or_zero(table, 1.0 if len(having) == len(parts) else mass)


def standing_in(found: Integrated, most: int | None) -> tuple[Floats, Floats]:
    """Return about ``most`` points with their shares. For None or one axis, return them all."""
    points, shares = found.significant()
    if most is None or len(found.rule.axes) < 2:
        return points, shares
    kept, shares = _few(points, shares, found.integral.covariance, most)
    return points[kept], shares


def _few(points: Floats, shares: Floats, covariance: Covariance, most: int) -> tuple[Ints, Floats]:
    """Return the positions of a few points that stand in for all, and m models' shares of them."""
    mean = shares.mean(axis=0)
    kept, weights = matched(points, mean, covariance.scales, most)
    shares = shares[:, kept] * (weights / np.maximum(mean[kept], 1e-300))
    return kept, shares / shares.sum(axis=1, keepdims=True)
