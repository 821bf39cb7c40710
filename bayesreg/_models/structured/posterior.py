"""The posteriors of structured models: a component for each value of θ and of the shrinkage."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Self

import numpy as np
from scipy.special import softmax

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.components import Components, Gaussians, Parameter, spread_out
from bayesreg._core.mixture import Mixture
from bayesreg._core.quadrature import gauss_rule
from bayesreg._core.shapes import InverseChi, StudentT
from bayesreg._data.dependence import Dependence
from bayesreg._models.structured.effects import Targets, expect
from bayesreg._models.structured.integral import Integral, Integrated
from bayesreg._models.structured.marginals import LINKS, Segments, Tabulated, segments
from bayesreg._models.structured.quantities import Quantity
from bayesreg._models.structured.rules import Grid
from bayesreg._models.structured.slopes import TABULATED, Given
from bayesreg._models.structured.whitening import Whitened

_ROOTS = 8_000_000  # numbers in the covariance roots of one batch
_MANY = 6000  # points
_PATIENCE = 1e9  # nanoseconds for the equations at every node, past which fewer nodes stand in


@dataclass(frozen=True, eq=False)
class Setting:
    """What the models with one set of group terms and ``ar1`` share."""

    dependence: Dependence | None
    integral: Integral
    quantities: Mapping[str, Quantity]
    origin: Floats
    draw: Callable[
        [Sequence[tuple[Components, Floats]], int, np.random.Generator], dict[str, Floats]
    ]


@dataclass(frozen=True, eq=False)
class Nodal(Components):
    """m models at the (q, d) ``points``, which have the (m, q) probabilities ``shares``.

    ``tails`` pairs the (m,) power at which some λ's tail falls with the posteriors far out in it.
    """

    setting: Setting
    integrated: Integrated
    points: Floats
    shares: Floats
    given: Given
    tails: Sequence[tuple[Floats, "Nodal"]] = ()

    interpolates = True

    @classmethod
    def of(cls, setting: Setting, found: Integrated) -> "Nodal":
        """Condition on the points of a rule that matter."""
        rule, (m, k), integral = found.nodes.rule, found.columns.shape, setting.integral
        importance = rule.importance(found.log_f)
        order = np.argsort(importance)
        slight = np.cumsum(importance[order]) < np.clip(found.errors.max() / 10, 1e-11, 1e-6)
        kept = np.sort(order[~slight])
        if not isinstance(rule, Grid):
            kept = kept[kept < max(2 ** int(np.log2(_ROOTS / k**2)), 4096)]
        shares = softmax((found.log_f + rule.log_volume)[:, kept], axis=1)
        size = 2**14 if not rule.axes else 16 if m * len(kept) <= 1100 else TABULATED

        def at(points: Floats, white: Whitened, shares: Floats) -> Nodal:
            extra = points[:, integral.size :]
            given = integral.slopes.posterior(white.factor, extra, found.columns, size)
            return cls(setting, found, points, shares, given)

        tails = []
        for far in found.nodes.tails:
            power = np.round(-np.diff(integral.evaluate(far, found.columns)[0]))[:, 0]
            tails.append((power, at(far, integral.whiten(far), np.full((m, 2), 0.5))))
        white = Whitened(*(each[kept] for each in found.nodes.white))
        return replace(at(rule.points[kept], white, shares), tails=tails)

    @property
    def columns(self) -> Ints:
        """The (m, k) positions of each model's coefficients."""
        return self.integrated.columns

    @cached_property
    def log_evidence(self) -> Floats:  # type: ignore[override]
        """The (m,) log evidences."""
        return self.integrated.log_evidence

    @cached_property
    def weights(self) -> Floats:  # type: ignore[override]
        """The weight of each component; the shrinkage changes fastest."""
        return (self.shares[:, :, None] * self.given.weights).reshape(len(self.shares), -1)

    @property
    def df(self) -> float:  # type: ignore[override]
        """The degrees of freedom of σ."""
        return self.setting.integral.slopes.df(self.columns.shape[1])

    @property
    def origin(self) -> Floats:  # type: ignore[override]
        """The row at which the intercept is held."""
        return self.setting.origin

    @property
    def noise(self) -> Floats:  # type: ignore[override]
        """The squared scale of σ in each component."""
        return self.given.noise.reshape(len(self.shares), -1)

    @property
    def theta(self) -> Floats:
        """The points without the prior's own hyperparameters."""
        return self.points[:, : self.setting.integral.size]

    def present(self) -> Bools:
        """Return the coefficients, (m, K), that each model has."""
        return spread_out(self.columns, np.ones(self.columns.shape, bool), len(self.origin))

    def _combine(
        self, own: Floats, offset: Floats | float, added: Floats | float
    ) -> tuple[Floats, Floats]:
        """Apply (m, q, r, k) contrasts, and add a (q, r) offset and a variance over σ²."""
        base, shift, root, _, u, noise = self.given
        spread = own @ root
        level, slope = ((own @ each[..., None]) for each in (base, shift))
        fixed = (spread[..., 0] ** 2 + added)[..., None]
        shrunk = np.einsum("mqrk,mqrk->mqr", spread[..., 1:], spread[..., 1:])[..., None]
        loc = level + np.asarray(offset)[..., None] + slope * u[:, :, None]
        scale2 = noise[:, :, None] * (fixed + shrunk * u[:, :, None])
        shape = own.shape[2], *self.weights.shape
        return np.moveaxis(loc, 2, 0).reshape(shape), np.moveaxis(scale2, 2, 0).reshape(shape)

    def project(self, contrasts: Floats) -> tuple[Floats, Floats]:
        """Return the (r, m, q) locations and squared scales of (r, K) linear combinations."""
        return self._combine(np.swapaxes(contrasts.T[self.columns], 1, 2)[:, None], 0.0, 0.0)

    def expect(self, targets: Targets) -> tuple[Floats, Floats]:
        """Return what `project` would for quantities that have group effects or noise."""
        pull, variance = expect(self.setting.integral.whitener, self.theta, targets)
        own = np.moveaxis((targets.x - pull[..., :-1])[:, :, self.columns], 2, 0)
        return self._combine(own, pull[..., -1], variance)

    def moments(self) -> tuple[Ints, Floats, Floats]:
        """Return (m, k) positions of coefficients, their means, and (m, k, k) covariance roots."""
        base, shift, root, weights, u, noise = self.given
        (m, _, k), tails = base.shape, StudentT(self.df).variance
        mean_u = np.sum(weights * u, axis=2, keepdims=True)
        means = base + mean_u * shift
        mean = np.einsum("mq,mqk->mk", self.shares, means)
        scales = np.repeat(np.sum(weights * u * noise, axis=2, keepdims=True), k, axis=2)
        scales[..., 0] = np.sum(weights * noise, axis=2)
        wobble = np.sqrt(np.sum(weights * (u - mean_u) ** 2, axis=2, keepdims=True)) * shift
        within = root.mT * np.sqrt(np.nan_to_num(tails) * scales)[..., None]
        rows = np.concatenate([within, wobble[:, :, None], (means - mean[:, None])[:, :, None]], 2)
        rows *= np.sqrt(self.shares)[:, :, None, None]
        return self.columns, mean, np.linalg.qr(rows.reshape(m, -1, k), mode="r").mT + 0 * tails

    def draw(self, models: Ints, nodes: Ints, stretch: Floats, rng: np.random.Generator) -> Floats:
        """Return a draw of the K coefficients from each of some components, given its stretch."""
        given, (k, size) = self.given, (self.columns.shape[1], self.given.u.shape[2])
        values = stretch[:, None] * rng.standard_normal((len(models), k))
        for start in range(0, len(models), step := max(1, _ROOTS // k**2)):
            some = slice(start, start + step)
            at = models[some], *np.divmod(nodes[some], size)
            z, u = values[some] * np.sqrt(given.noise[at])[:, None], given.u[at][:, None]
            z[:, 1:] *= np.sqrt(u)
            mean = given.base[at[:2]] + u * given.shift[at[:2]]
            values[some] = mean + np.einsum("sij,sj->si", given.root[at[:2]], z)
        return spread_out(self.columns[models], values, len(self.origin))

    def draw_all(
        self, parts: Sequence[tuple[Components, Floats]], count: int, rng: np.random.Generator
    ) -> dict[str, Floats]:
        """Return joint draws with the hyperparameters and the effects."""
        return self.setting.draw(parts, count, rng)

    @cached_property
    def _outright(self) -> Gaussians:
        """One model's components, each with its own mean and root."""
        base, shift, root, _, u, noise = (each[0] for each in self.given)
        k, alive = base.shape[1], (self.weights[0] > 0) & (u.ravel() > 0)
        scales = np.sqrt(noise[..., None] * np.where(np.arange(k) > 0, u[..., None], 1))
        mean = (base[:, None] + u[..., None] * shift[:, None]).reshape(1, -1, k)[:, alive]
        roots = (root[:, None] * scales[:, :, None]).reshape(1, -1, k, k)[:, alive]
        weights = self.weights[:, alive]
        return Gaussians(
            self.columns, self.log_evidence, weights, mean, roots, self.origin, self.df
        )

    def mode(self) -> Floats:
        """Return the mode of a model that has all K coefficients."""
        return self._outright.mode()

    def distances(self, points: Floats) -> tuple[Floats, Floats]:
        """Return what `Gaussians` would."""
        return self._outright.distances(points)

    def logpdf(self, points: Floats) -> Floats:
        """Return one model's log density at (s, K) values of the user's coefficients."""
        blocks = np.array_split(points, 1 + points.size * self.weights.size // _ROOTS)
        return np.concatenate([self._outright.logpdf(block) for block in blocks if len(block)])

    def thinned(self, size: int) -> Self:
        """Return nearly the same posteriors, on a third of ``size`` values of the shrinkage."""
        given, size = self.given, max(2, size // (3 if len(self.points) > 1 else 1))
        if given.u.shape[2] <= size:
            return self
        flat = [each.reshape(-1, each.shape[2]) for each in (given.u, given.weights, given.noise)]
        u, weights = gauss_rule(flat[0], flat[1], size)
        # The noise is linear in u.
        centre, level = (np.sum(flat[1] * each, axis=1, keepdims=True) for each in flat[::2])
        gaps = flat[0] - centre
        slope = np.sum(flat[1] * gaps * flat[2], 1) / np.maximum(
            np.sum(flat[1] * gaps**2, 1), 1e-24
        )
        noise = np.clip(level + slope[:, None] * (u - centre), flat[2].min(axis=1)[:, None], None)
        u, weights, noise = (each.reshape(*self.shares.shape, size) for each in (u, weights, noise))
        return replace(self, given=given._replace(weights=weights, u=u, noise=noise))

    def at(self, kept: Ints, shares: Floats) -> Self:
        """Return the posteriors on some of the points, with weights in proportion to ``shares``."""
        given = Given(*(each[:, kept] for each in self.given))
        shares = shares / shares.sum(axis=1, keepdims=True)
        return replace(self, points=self.points[kept], shares=shares, given=given)

    @cached_property
    def light(self) -> Self:
        """Nearly the same posteriors on fewer points, if the equations at them all are slow."""
        (m, q), cost = self.shares.shape, self.setting.integral.whitener.cost
        if q > _MANY:
            # A systematic sample, in which the likeliest points are certain.
            scales = self.theta[:, self.setting.integral.whitener.covariance.scales]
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

    def orders(self, size: Callable[["Nodal"], Floats]) -> Floats | float:
        """Do the same given (r, m, q) squared scales. Only those that grow with a λ lack any."""
        order: Floats | float = np.inf
        for power, far in self.tails:
            near, further = np.moveaxis(size(far).reshape(-1, *far.given.u.shape)[..., 0], 2, 0)
            order = np.minimum(order, np.where(further > np.e * near, power, np.inf).min(axis=1))
        return order

    def order_of(self, name: str) -> float:
        """Return the order of a parameter's first missing moment."""
        if name != "sigma" and self.setting.quantities[name].link != "log":
            return np.inf
        return float(np.min(self.orders(lambda far: np.hypot(*far.parameters()[name][1:]) ** 2)))

    def linked(self, name: str, points: Floats, noise: Floats) -> tuple[Quantity, Floats]:
        """Return a parameter, and its values on its link's scale, given (m, q) noise at points."""
        sigma = Quantity(name, name, "log", None, lambda theta: np.zeros(len(theta)))
        quantity = sigma if name == "sigma" else self.setting.quantities[name]
        return quantity, quantity.linked(points) + (quantity.link == "log") * np.log(noise) / 2

    def parameters(self) -> Mapping[str, Parameter]:
        """Return σ, the group sds and the correlations. Only `smoothed` has their quantiles."""
        return self._parameters

    @cached_property
    def _parameters(self) -> Mapping[str, Parameter]:
        found, zero = dict(super().parameters()), np.zeros_like(self.noise)
        points = np.repeat(self.points, self.given.u.shape[2], axis=0)
        for name in ["sigma"] * self.setting.integral.slopes.varies_sigma + [
            *self.setting.quantities
        ]:
            quantity, linked = self.linked(name, points, self.noise)
            values = LINKS[quantity.link][1](linked)
            stretched = quantity.link == "log" and self.df < np.inf
            found[name] = (
                (InverseChi(self.df), zero, values)
                if stretched
                else (StudentT(np.inf), values, zero)
            )
        return found

    def smoothed(self, name: str, parts: Sequence[tuple[Components, Floats]]) -> Mixture | None:
        """Interpolate between the points. A model that lacks the parameter has it at zero."""
        having = [(c, p) for c, p in parts if isinstance(c, Nodal) and name in c.parameters()]
        if not having and name != "sigma":  # it is only in models that are too improbable to keep
            return Mixture.of(StudentT(np.inf), np.ones((1, 1)), np.zeros(1), np.zeros(1))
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
        spans = [
            Segments(a - 2 * blur * (df < np.inf), b - 2 * blur * (df < np.inf), w)
            for a, b, w in spans
        ]
        table = Tabulated.of(quantity.link, spans, df, mean[0], variance[0])
        if all(name in part.parameters() for part, _ in parts):
            return Mixture.of(table, np.ones((1, 1)), np.zeros(1), np.ones(1))
        return Mixture.of(table, np.array([[mass, max(1 - mass, 0)]]), np.zeros(1), np.eye(1, 2))

    @cached_property
    def blur(self) -> Floats:
        """The (m,) variances, given θ, of the log of σ's scale."""
        log, weights = np.log(self.given.noise) / 2, self.given.weights
        gaps = log - np.sum(weights * log, axis=2, keepdims=True)
        return np.sum(self.shares * np.sum(weights * gaps**2, axis=2), axis=1)
