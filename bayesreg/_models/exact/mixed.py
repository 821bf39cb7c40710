"""Gaussian models with hyperparameters θ: a mixture of the linear posteriors at each value."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import softmax

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.components import Components, Parameter
from bayesreg._core.mixture import Mixture
from bayesreg._core.shapes import InverseChi, StudentT
from bayesreg._models.exact.integral import Integral, Integrated
from bayesreg._models.integration.grid import Grid
from bayesreg._models.integration.marginals import LINKS, Segments, Tabulated, segments
from bayesreg._models.integration.matching import matched
from bayesreg._models.posterior.with_terms import WithTerms, or_zero
from bayesreg._models.solvers.effects import Combinations, draw_effects, expect
from bayesreg._models.solvers.stack import Stack
from bayesreg._models.terms.base import Quantity
from bayesreg._models.terms.covariance import Covariance

FINE, IN_BULK, COARSE = 130, 60, 20  # points that stand in for a rule's
_PATIENCE = 1e8  # nanoseconds for the equations at every point, past which a few stand in
_ONE_ROW = 2000  # nanoseconds for a row's quantiles, at one point
_FEW = 1100  # models times points, up to which g has many values
TABULATED = 4
EVERY_NODE = None
_STEPS = 5  # of Metropolis's method, for each draw of θ


@dataclass(frozen=True, eq=False)
class Mixed(WithTerms):
    """m models at the (q, d) ``points``, which have the (m, q) probabilities ``shares``.

    ``stack`` has an entry for each model and point. ``tails`` pairs the (m,) power at which some
    λ's tail falls with the posteriors far out in it. Unless it ``is_whole``, its few points
    stand in for those of the rule.
    """

    integral: Integral
    integrated: Integrated
    points: Floats
    shares: Floats
    stack: Stack
    tails: Sequence[tuple[Floats, "Mixed"]] = ()
    is_whole: bool = True

    @classmethod
    def of(cls, integral: Integral, found: Integrated, most: int | None = None) -> "Mixed":
        """Condition on the points of a rule that matter, or on about ``most`` that stand in."""
        rule, m = found.nodes.rule, len(found.columns)
        kept, shares = found.significant()
        most = most if len(rule.axes) > 1 else None
        if most is not None:
            few, shares = _few(integral, rule.points[kept], shares, most)
            kept = kept[few]
        nodes = 16 if m * len(kept) <= _FEW and not integral.in_bulk else TABULATED
        tails = []
        for far in found.nodes.tails:
            power = np.round(-np.diff(integral.evaluate(far, found.columns)[0]))[:, 0]
            tails.append((power, cls.on(integral, found, far, np.ones((m, 2)), nodes)))
        own = cls.on(integral, found, rule.points[kept], shares, nodes)
        return replace(own, tails=tails, is_whole=most is None)

    @classmethod
    def on(
        cls, integral: Integral, found: Integrated, points: Floats, shares: Floats, nodes: int
    ) -> "Mixed":
        """Condition on some points, weighted as ``shares`` are, with so many values of g."""
        data, extra = integral.reduce(points), points[:, integral.size :]
        nodes = nodes if points.shape[1] else EVERY_NODE
        stack = integral.coefficients.condition(data, extra, found.columns, nodes)
        return cls(integral, found, points, shares / shares.sum(axis=1, keepdims=True), stack)

    @property
    def covariance(self) -> Covariance:
        """The terms."""
        return self.integral.covariance

    @cached_property
    def log_evidence(self) -> Floats:  # type: ignore[override]
        """The (m,) log evidences."""
        return self.integrated.log_evidence

    @cached_property
    def weights(self) -> Floats:  # type: ignore[override]
        """The weight of each component; the shrinkage changes fastest."""
        return (self.shares.reshape(-1, 1) * self.stack.weights).reshape(len(self.shares), -1)

    @property
    def df(self) -> float:  # type: ignore[override]
        """The degrees of freedom of σ."""
        return self.stack.df

    @property
    def origin(self) -> Floats:  # type: ignore[override]
        """The row at which the intercept is held."""
        return self.stack.origin

    @property
    def noise(self) -> Floats:  # type: ignore[override]
        """The squared scale of σ in each component."""
        return self.stack.noise.reshape(len(self.shares), -1)

    @property
    def shrinkage(self) -> Floats:  # type: ignore[override]
        """The (m,) means of g / (1 + g)."""
        return np.vecdot(self.shares, self.stack.shrinkage.reshape(self.shares.shape))

    @property
    def theta(self) -> Floats:
        """The points without the prior's own hyperparameters."""
        return self.points[:, : self.integral.size]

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
        root = np.linalg.qr(rows.reshape(m, -1, mean.shape[1]), mode="r").mT
        return columns[::q], mean, root * np.nan if heavy else root

    def draw(self, models: Ints, nodes: Ints, stretch: Floats, rng: np.random.Generator) -> Floats:
        """Return a draw of the K coefficients from each of some components, given its stretch."""
        points, nodes = np.divmod(nodes, self.stack.weights.shape[1])
        return self.stack.draw(models * len(self.points) + points, nodes, stretch, rng)

    def _draw_points(self, found: Integrated, count: int, rng: np.random.Generator) -> Floats:
        """Draw θ. Points spread over a grid's cells are the proposals of Metropolis steps."""
        rule, slow = found.nodes.rule, count * self.integral.cost > 10 * _PATIENCE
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
        extra, size = distinct[:, integral.size :], TABULATED if points.shape[1] else EVERY_NODE
        stack = integral.coefficients.condition(
            integral.reduce(distinct), extra, found.columns, size
        )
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
        """Return nearly the same posteriors, on a third of ``size`` values of the shrinkage."""
        stack = self.stack.thinned(max(2, size // 3 if len(self.points) > 1 else size))
        return self if stack is self.stack else replace(self, stack=stack)

    def light(self, rows: int) -> Self:
        """Return nearly the same posteriors on fewer points, if they are slow for so many rows."""
        (q, d), integral = self.points.shape, self.integral
        cost = integral.solver.elimination_cost + (_ONE_ROW * rows if d > 1 else 0)
        return self if q * cost < _PATIENCE and not integral.in_bulk else self._lighter

    @cached_property
    def _lighter(self) -> Self:
        q, integral = len(self.points), self.integral
        kept, shares = _few(
            integral, self.points, self.shares, COARSE if integral.in_bulk else FINE
        )
        stack = self.stack.take((q * np.arange(len(shares))[:, None] + kept).ravel())
        stack = stack.thinned(2 if integral.in_bulk else TABULATED)
        return replace(self, points=self.points[kept], shares=shares, stack=stack)

    @property
    def lacks_moments(self) -> bool:
        """Whether some quantities may lack a mean or a variance that each component has."""
        return bool(self.tails)

    def moment_bound(self, contrasts: Floats) -> Floats:
        """Return the order from which (r, K) linear combinations have no moments."""
        return np.zeros(len(contrasts)) + self.orders(lambda far: far.project(contrasts)[1])

    def orders(self, size: Callable[["Mixed"], Floats]) -> Floats | float:
        """Do the same given (r, m, q) squared scales. Only those that grow with a λ lack any."""
        order: Floats | float = np.inf
        for power, far in self.tails:
            near, further = np.moveaxis(
                size(far).reshape(-1, *far.shares.shape, far.stack.weights.shape[1])[..., 0], 2, 0
            )
            order = np.minimum(order, np.where(further > np.e * near, power, np.inf).min(axis=1))
        return order

    def order_of(self, name: str) -> float:
        """Return the order of a parameter's first missing moment."""
        if name != "sigma" and self.covariance.quantities[name].link != "log":
            return np.inf
        return float(np.min(self.orders(lambda far: np.hypot(*far.parameters()[name][1:]) ** 2)))

    def linked(self, name: str, points: Floats, noise: Floats) -> tuple[Quantity, Floats]:
        """Return a parameter, and its values on its link's scale, given (m, q) noise at points."""
        sigma = Quantity(name, name, "log", None, lambda theta: np.zeros(len(theta)))
        quantity = sigma if name == "sigma" else self.covariance.quantities[name]
        log_sigma = np.log(noise) / 2 if quantity.link == "log" else np.zeros_like(noise)
        return quantity, quantity.linked(points) + log_sigma

    def parameters(self) -> Mapping[str, Parameter]:
        """Return σ, the group sds and the correlations. Only `smoothed` has their quantiles."""
        return self._parameters

    @cached_property
    def _parameters(self) -> Mapping[str, Parameter]:
        found = dict(super().parameters())
        points = np.repeat(self.points, self.stack.weights.shape[1], axis=0)
        sigma = ["sigma"] if self.integral.coefficients.varies_sigma else []
        for name in [*sigma, *self.covariance.quantities]:
            found[name] = self.distribution_of(*self.linked(name, points, self.noise))
        return found

    def distribution_of(self, quantity: Quantity, linked: Floats) -> Parameter:
        """Return a parameter in each component, given what `linked` returns."""
        values, zero = LINKS[quantity.link].inverse(linked), np.zeros_like(linked)
        if quantity.link == "log" and self.df < np.inf:
            return InverseChi(self.df), zero, values
        return StudentT(np.inf), values, zero

    def smoothed(self, name: str, parts: Sequence[tuple[Components, Floats]]) -> Mixture | None:
        """Interpolate between the points. A model that lacks the parameter has it at zero."""
        having = [(c, p) for c, p in parts if isinstance(c, Mixed) and name in c.parameters()]
        if not having and name != "sigma":  # it is only in models that are too improbable to keep
            return or_zero(StudentT(np.inf), 0.0)
        if not any(part.points.shape[1] for part, _ in having):
            return None
        mass, spans, moments, order, blur = sum(p.sum() for _, p in having), [], [], np.inf, 0.0
        for part, p in having:
            p = p / mass if mass else np.full(len(p), 1 / len(p) / len(having))
            order, found = min(order, part.order_of(name)), part.integrated
            rule, (shape, loc, scale) = found.nodes.rule, part.parameters()[name]
            quantity, linked = part.linked(name, rule.points, found.noise)
            weights, shares = part.weights, softmax(found.log_f + rule.log_volume, axis=1)
            if not part.is_whole:
                weights, (_, loc, scale) = shares, part.distribution_of(quantity, linked)
            means, variances = Mixture(shape, weights, loc, scale).moments()
            if not part.is_whole and isinstance(shape, InverseChi):
                # That scale is the root of a mean over g, so put back what g moves it by.
                moved = means**2 * -np.expm1(-part.blur)
                means, variances = np.sqrt(means**2 - moved), variances + moved
            moments.append([p, means, variances])
            if not part.points.shape[1]:
                spans.append(Segments(linked[:, 0], linked[:, 0], p))
            else:
                spans.append(segments(rule, found.log_f, linked, p, quantity.axis))
            blur += float(p @ part.blur)
        p, means, variances = np.hstack(moments)
        mean = p @ means
        variance = p @ (variances + (means - mean) ** 2)
        mean, variance = mean if order > 1 else np.nan, variance if order > 2 else np.nan
        # The little that g moves σ is taken into the stretch, and its mean put right.
        df = 1 / (1 / self.df + 2 * blur) if isinstance(shape, InverseChi) else np.inf
        if df < np.inf:
            spans = [Segments(a - 2 * blur, b - 2 * blur, w) for a, b, w in spans]
        table = Tabulated.of(quantity.link, spans, df, mean, variance)
        return or_zero(table, 1.0 if len(having) == len(parts) else mass)

    @cached_property
    def blur(self) -> Floats:
        """The (m,) variances, given θ, of the log of σ's scale."""
        log = np.log(self.stack.noise) / 2
        variance = np.vecdot(
            self.stack.weights, (log - np.vecdot(self.stack.weights, log)[:, None]) ** 2
        )
        return np.sum(self.shares * variance.reshape(self.shares.shape), axis=1)


def _few(integral: Integral, points: Floats, shares: Floats, most: int) -> tuple[Ints, Floats]:
    """Return the positions of a few points that stand in for all, and m models' shares of them."""
    mean = shares.mean(axis=0)
    kept, weights = matched(points, mean, integral.covariance.scales, most)
    shares = shares[:, kept] * (weights / np.maximum(mean[kept], 1e-300))
    return kept, shares / shares.sum(axis=1, keepdims=True)
