"""Gaussian models with hyperparameters θ: a mixture of the linear posteriors at each value."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Self

import numpy as np
from scipy.special import softmax

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.components import Components, Parameter
from bayesreg._core.mixture import Mixture
from bayesreg._core.shapes import InverseChi, StudentT
from bayesreg._models.coefficients.base import EVERY_NODE
from bayesreg._models.coefficients.g import TABULATED
from bayesreg._models.exact.integral import Integral, Integrated
from bayesreg._models.integration.grid import Grid
from bayesreg._models.integration.marginals import LINKS, Segments, Tabulated, segments
from bayesreg._models.posterior.with_terms import WithTerms, or_zero
from bayesreg._models.solvers.effects import Combinations, draw_effects, expect
from bayesreg._models.solvers.reduced import Reduced
from bayesreg._models.solvers.stack import Stack
from bayesreg._models.terms.base import Quantity
from bayesreg._models.terms.covariance import Covariance

_ROOTS = 8_000_000  # numbers in the covariance roots of one batch
_MANY = 6000  # points
_FIRST = 2048  # of a scatter, which stand in for many
_PATIENCE = 1e9  # nanoseconds for the equations at every node, past which fewer nodes stand in
_STEPS = 5  # of Metropolis's method, for each draw of θ


@dataclass(frozen=True, eq=False)
class Mixed(WithTerms):
    """m models at the (q, d) ``points``, which have the (m, q) probabilities ``shares``.

    ``stack`` has an entry for each model and point. ``tails`` pairs the (m,) power at which some
    λ's tail falls with the posteriors far out in it.
    """

    integral: Integral
    integrated: Integrated
    points: Floats
    shares: Floats
    stack: Stack
    tails: Sequence[tuple[Floats, "Mixed"]] = ()

    @classmethod
    def of(cls, integral: Integral, found: Integrated) -> "Mixed":
        """Condition on the points of a rule that matter."""
        rule, (m, k) = found.nodes.rule, found.columns.shape
        importance = rule.importance(found.log_f)
        order = np.argsort(importance)
        slight = np.cumsum(importance[order]) < np.clip(found.errors.max() / 10, 1e-11, 1e-6)
        kept = np.sort(order[~slight])
        if not isinstance(rule, Grid):
            kept = kept[kept < max(2 ** int(np.log2(_ROOTS / max(k, 1) ** 2)), 4096)]
        shares = softmax((found.log_f + rule.log_volume)[:, kept], axis=1)
        nodes = EVERY_NODE if not rule.axes else 16 if m * len(kept) <= 1100 else TABULATED

        def at(points: Floats, data: Reduced, shares: Floats) -> Mixed:
            extra = points[:, integral.size :]
            stack = integral.coefficients.condition(data, extra, found.columns, nodes)
            return cls(integral, found, points, shares, stack)

        tails = []
        for far in found.nodes.tails:
            power = np.round(-np.diff(integral.evaluate(far, found.columns)[0]))[:, 0]
            tails.append((power, at(far, integral.reduce(far), np.full((m, 2), 0.5))))
        return replace(at(rule.points[kept], found.nodes.data.take(kept), shares), tails=tails)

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
        first, offset, added = (np.tile(a.T, m) for a in (weights[..., 0], pull[..., -1], variance))
        own = own.reshape(m * q, *own.shape[2:])
        return self._by_model(self.stack.combine(own, first, offset, added))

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
        points, nodes = np.divmod(nodes, self.stack.u.shape[1])
        return self.stack.draw(models * len(self.points) + points, nodes, stretch, rng)

    def _draw_points(self, found: Integrated, count: int, rng: np.random.Generator) -> Floats:
        """Draw θ. Points spread over a grid's cells are the proposals of Metropolis steps."""
        rule, slow = found.nodes.rule, count * self.integral.solver.cost > _PATIENCE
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

    def at(self, kept: Ints, shares: Floats) -> Self:
        """Return the posteriors on some of the points, with weights in proportion to ``shares``."""
        entries = (len(self.points) * np.arange(len(shares))[:, None] + kept).ravel()
        shares = shares / shares.sum(axis=1, keepdims=True)
        return replace(
            self, points=self.points[kept], shares=shares, stack=self.stack.take(entries)
        )

    @cached_property
    def light(self) -> Self:
        """Nearly the same posteriors on fewer points, if the equations at them all are slow."""
        (m, q), cost = self.shares.shape, self.integral.solver.cost
        if q > _MANY and not isinstance(self.integrated.nodes.rule, Grid):
            first = np.arange(_FIRST)
            return self.at(first, self.shares[:, first]).thinned(2).light
        if q > _MANY:
            # A systematic sample, in which the likeliest points are certain.
            scales = self.theta[:, self.covariance.scales]
            wide = self.shares * np.exp(2 * scales).sum(axis=1, initial=1)
            size = np.mean(self.shares + wide / wide.sum(axis=1, keepdims=True), axis=0)
            chance = np.minimum(size * _MANY / 4, 1)
            kept = np.flatnonzero(np.diff(np.floor(np.cumsum(chance) + 0.5), prepend=0))
            return self.at(kept, self.shares[:, kept] / chance[kept]).thinned(2).light
        return self._matched() if m == 1 and q * cost > _PATIENCE else self

    def _matched(self) -> Self:
        """Return one model's posterior on a few points that have its first moments of θ."""
        from scipy.optimize import nnls

        (q, d), shares = self.points.shape, self.shares[0]
        gaps = self.points - shares @ self.points
        z = gaps / np.sqrt(shares @ gaps**2)
        degree = {1: 9, 2: 5, 3: 4}.get(d, 2)
        powers = [p for n in range(degree + 1) for p in combinations_with_replacement(range(d), n)]
        features = np.array([*(z[:, p].prod(axis=1) for p in powers), *np.exp(2 * gaps).T])
        # Scaling by the shares makes the fit prefer the likely points.
        scaled = features * np.sqrt(shares)
        scaled = np.linalg.qr(scaled.T)[0].T
        fitted = nnls(scaled, scaled @ np.sqrt(shares), maxiter=100 * q)[0] * np.sqrt(shares)
        kept = np.flatnonzero(fitted > 0)
        return self.at(kept, fitted[None, kept])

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
                size(far).reshape(-1, *far.shares.shape, far.stack.u.shape[1])[..., 0], 2, 0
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
        found, zero = dict(super().parameters()), np.zeros_like(self.noise)
        points = np.repeat(self.points, self.stack.u.shape[1], axis=0)
        sigma = ["sigma"] if self.integral.coefficients.varies_sigma else []
        for name in [*sigma, *self.covariance.quantities]:
            quantity, linked = self.linked(name, points, self.noise)
            values = LINKS[quantity.link].inverse(linked)
            stretched = quantity.link == "log" and self.df < np.inf
            found[name] = (
                (InverseChi(self.df), zero, values)
                if stretched
                else (StudentT(np.inf), values, zero)
            )
        return found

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
            shape, loc, scale = part.parameters()[name]
            moments.append([(p[:, None] * part.weights).ravel(), loc.ravel(), scale.ravel()])
            order = min(order, part.order_of(name))
            found = part.integrated
            quantity, linked = part.linked(name, found.nodes.rule.points, found.noise)
            if not part.points.shape[1]:
                spans.append(Segments(linked[:, 0], linked[:, 0], p))
            else:
                spans.append(segments(found.nodes.rule, found.log_f, linked, p, quantity.axis))
            blur += float(p @ part.blur)
        weights, loc, scale = (np.concatenate(each)[None] for each in zip(*moments, strict=True))
        mean, variance = Mixture(shape, weights, loc, scale).moments()
        mean[order <= 1], variance[order <= 2] = np.nan, np.nan
        # The little that g moves σ is taken into the stretch, and its mean put right.
        df = 1 / (1 / self.df + 2 * blur) if isinstance(shape, InverseChi) else np.inf
        if df < np.inf:
            spans = [Segments(a - 2 * blur, b - 2 * blur, w) for a, b, w in spans]
        table = Tabulated.of(quantity.link, spans, df, mean[0], variance[0])
        return or_zero(table, 1.0 if len(having) == len(parts) else mass)

    @cached_property
    def blur(self) -> Floats:
        """The (m,) variances, given θ, of the log of σ's scale."""
        log = np.log(self.stack.noise) / 2
        variance = self.stack.expect((log - self.stack.expect(log)[:, None]) ** 2)
        return np.sum(self.shares * variance.reshape(self.shares.shape), axis=1)
