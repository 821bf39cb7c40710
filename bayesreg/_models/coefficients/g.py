"""The g family: slopes that are N(0, g σ² (X̃ᵀX̃)⁻¹), and a flat intercept.

X̃ is X whitened by the rows' covariance, with the intercept and the controls projected out.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayesreg import priors
from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.blocks import ROOMY, blocks
from bayesreg._core.components import spread_out
from bayesreg._core.errors import BayesregError, warn
from bayesreg._core.factor import Factor
from bayesreg._core.subsets import Solution, triangles
from bayesreg._data.design.design import Design
from bayesreg._data.formula.structure import GroupTerm
from bayesreg._models.coefficients.base import (
    Coefficients,
    Metric,
    NormalForm,
    Null,
    require_intercept,
)
from bayesreg._models.coefficients.curves import (
    CURVES,
    Curve,
    FixedG,
    IntegratedG,
    MaximisedG,
    PriorCurve,
    Shrinkage,
    curve_of,
    null_log_evidence,
)
from bayesreg._models.integration.climbing import Axis
from bayesreg._models.solvers.reduced import Plain, Reduced, log_diagonal
from bayesreg._models.solvers.stack import Stack
from bayesreg.priors import Prior
from bayesreg.priors._g import GPrior

_MANY = 72  # models of one size that make it worth interpolating: twice the integrals it takes
_REACH = 80.0  # in the log of g's distance from its least value; no posterior gets so far


@dataclass(frozen=True, eq=False)
class GCoefficients(Coefficients[GPrior]):
    """Least squares, shrunk by g / (1 + g). The `curve` says how g is dealt with."""

    _curves: dict[int, PriorCurve] = field(default_factory=dict)

    declarations = (
        priors.G,
        priors.ZellnerSiow,
        priors.HyperG,
        priors.HyperGN,
        priors.Robust,
        priors.EmpiricalBayes,
    )
    evidence_scale = "g"

    @classmethod
    def takes(cls, prior: Prior) -> bool:
        """Take a user's own prior on g too."""
        return isinstance(prior, tuple(CURVES))

    @classmethod
    def of(cls, design: Design, prior: GPrior, find_null: Callable[[], Null]) -> Self:
        """Refuse a formula without an intercept."""
        require_intercept(design, prior)
        return cls(design, prior, find_null)

    @cached_property
    def curve(self) -> PriorCurve:
        """The Bayes factor as a function of a model's size and R²."""
        return curve_of(self.prior)

    def curve_for(self, rows: int) -> PriorCurve:
        """Return the same for a problem that the controls have left with so many rows."""
        return self._curves.setdefault(rows, curve_of(self.prior, self.null.observations - rows))

    @property
    def evidence_is_maximum(self) -> bool:
        """Whether g is chosen to maximise the evidence."""
        return isinstance(self.curve, MaximisedG)

    def describe(self) -> str:
        """Return the prior in words."""
        if (family := self.design.encoder.schema.family) is None or family.has_sigma:
            return self.prior.describe()
        n = "binomial trials" if family.bounded else "observations"
        metric = "W holds the Fisher weights of the model without slopes"
        encoder, varying = self.design.encoder, []
        if any(isinstance(part, GroupTerm) for part in encoder.schema.model.structure.parts):
            varying.append("the group effects")
        if encoder.dependence and encoder.dependence.curves:
            varying.append("the smooths")
        if varying:
            metric = f"W⁻¹ adds the covariance of {' and '.join(varying)} to the inverse Fisher "
            metric += "weights of the model without slopes"
        intercept = "" if family.categories else ", a flat prior on the intercept"
        return (
            f"the {family.link_name} link{intercept} and the g-prior "
            f"β | g ~ N(0, g(XᵀWX)⁻¹) on the slopes, where {metric}, X is centred with them, n "
            f"counts the {n}, and {self.prior.describe_g()}"
        )

    def condition(
        self, data: Reduced, extra: Floats, columns: Ints, nodes: int | None = None
    ) -> "Shrunk":
        """Return the posteriors."""
        fit, k = data.fit(columns, intercept=True), columns.shape[1] - 1
        g = self.shrinkage(data, k, fit.rss, fit.explained, nodes)
        return Shrunk.of(data, columns, fit, g)

    def evidence(self, data: Reduced, extra: Floats, columns: Ints) -> tuple[Floats, Floats]:
        """Return the log evidences and the squared scales of σ, from sums of squares alone."""
        r, df = data.triangles(columns), data.rows - 1
        rss, explained = np.maximum(r[:, -1, -1] ** 2, 1e-300), np.sum(r[:, 1:-1, -1] ** 2, axis=1)
        g = self.shrinkage(data, columns.shape[1] - 1, rss, explained, 1)
        log = data.each(_null_evidence(data), len(columns)) + g.log_bayes_factor
        return log, (rss + g.v[:, 0] * explained) / df

    def shrinkage(
        self, data: Reduced, k: int, rss: Floats, explained: Floats, nodes: int | None
    ) -> Shrinkage:
        """Return the posterior of g in models of k slopes, on ``nodes`` values or on all."""
        if isinstance(data, Plain):
            null_log_evidence(data.source)  # refuses a constant response
        else:  # far out in θ, a fit may be exact to rounding
            rss = np.maximum(rss, 1e-26 * explained)
        curve, n, rho = self.curve_for(data.rows), data.rows, rss / (rss + explained)
        few = isinstance(data, Plain) and len(rho) < _MANY
        if nodes and isinstance(curve, IntegratedG) and not few:
            return curve.thinly(n, k, rho, nodes)
        return curve.shrinkage(n, k, rho).thinned(nodes)

    def normal_axes(self, columns: Ints) -> list[Axis]:
        """Return the range of log g, unless g is fixed or there are no slopes."""
        varies = isinstance(self.curve, IntegratedG) and len(columns) > 1
        return [Axis(-_REACH, _REACH)] if varies else []

    def g_at(self, extra: Floats, k: int) -> tuple[Floats, Floats]:
        """Return g at (q, e) values of `normal_axes`, and their log prior density."""
        n = self.null.observations
        if not extra.shape[1]:
            return np.full(len(extra), self.curve.fixed_g(n) or 1.0), np.zeros(len(extra))
        assert isinstance(self.curve, IntegratedG)
        g, log_density = self.curve.unbounded(extra.T, n, k)
        return g[0], log_density[0]

    def normal_form(self, metric: Metric, extra: Floats, columns: Ints) -> NormalForm:
        """Return one model's prior given g and θ."""
        g, log_density = self.g_at(extra, len(columns) - 1)
        root = metric(np.arange(len(extra))).triangles(columns[None])[:, 1:-1, :-1]
        return NormalForm(np.zeros(len(columns)), root / np.sqrt(g)[:, None, None], log_density)

    def _alike(self, columns: Bools, metric: Metric) -> Iterator[tuple[Ints, Ints, Floats, Any]]:
        """Yield draws with one number of slopes: their slopes, roots of X̃ᵀX̃, and any fixed g."""
        sizes, n = columns.sum(axis=1) - 1, self.null.observations
        for k in np.unique(sizes[sizes > 0]).tolist():
            alike = np.flatnonzero(sizes == k)
            each = max(columns.shape[1] * k, 256)  # numbers for one draw, with its solver's work
            for draws in (alike[some] for some in blocks(len(alike), each, 2 * ROOMY)):
                data, own = metric(draws), np.nonzero(columns[draws])[1].reshape(len(draws), -1)
                same = len(data) == 1 and (own == own[0]).all()
                chosen = np.column_stack([own, np.full(len(own), -1)])[: 1 if same else None]
                r = triangles(np.take_along_axis(data.matrix, chosen[:, None], axis=2))[:, 1:, 1:]
                g = self.curve.fixed_g(n)
                if isinstance(self.curve, MaximisedG):
                    rho = r[:, -1, -1] ** 2 / np.sum(r[:, :, -1] ** 2, axis=1)
                    found = self.curve.shrinkage(data.rows, k, rho)
                    g = (found.u / found.v)[:, 0]  # type: ignore[assignment]
                yield draws, own[:, 1:], r[:, :-1, :-1], g

    def draw(
        self, columns: Bools, sigma: Floats, metric: Metric, rng: np.random.Generator
    ) -> Floats:
        """Draw g, and then the slopes."""
        held = np.zeros(columns.shape)
        for draws, own, root, g in self._alike(columns, metric):
            if isinstance(self.curve, IntegratedG):
                n, k = self.null.observations, own.shape[1]
                g = self.curve.quantiles(rng.random(len(draws)), n, k)
            white = (np.sqrt(g) * sigma[draws])[:, None] * rng.standard_normal(own.shape)
            held[draws[:, None], own] = np.matvec(np.linalg.inv(root), white)
        return held

    def log_density(self, columns: Bools, sigma: Floats, metric: Metric, held: Floats) -> Floats:
        """Return the log density of the slopes, with g integrated out. At g = 0 it is 0."""
        found = np.zeros(len(columns))
        for draws, own, root, g in self._alike(columns, metric):
            k, scale = own.shape[1], sigma[draws]
            length = np.sum(np.matvec(root, held[draws[:, None], own]) ** 2, axis=1) / scale**2

            def given(g: Floats, length: Floats = length, k: int = k) -> Floats:
                return -(k * np.log(2 * np.pi * g) + length[:, None] / g) / 2

            if isinstance(self.curve, IntegratedG):
                white = self.curve.integrate(given, self.null.observations, k)[0]
            else:
                white = given(np.reshape(np.where(g > 0, g, np.nan), (-1, 1)))[:, 0]
            found[draws] = np.nan_to_num(white + log_diagonal(root).sum(axis=1) - k * np.log(scale))
        return found

    def line(self, k: int) -> tuple[Floats, Floats, float]:
        """Return a trapezoid rule for the prior on g, for a model with k slopes.

        It has values of g in rising order, the log of the prior's mass at each, and a tail: for
        large g the density falls as g to the power -tail/2.
        """
        n, curve = self.null.observations, self.curve
        if isinstance(curve, FixedG) or not k:  # without slopes any g will do
            return np.full(1, curve.fixed_g(n) or float(n)), np.zeros(1), np.inf
        assert isinstance(curve, IntegratedG)
        curve.check_density(n, k)
        # Given the slopes, log g has an sd near sqrt(2 / k), unless the prior itself is narrower.
        for step in np.sqrt(2 / (k + 3)) / 1.5 ** np.arange(12):
            t = np.arange(-_REACH, _REACH, step)
            g, log_mass = curve.unbounded(np.stack([t, t + step / 2]), n, k)
            if np.ptp(np.exp(log_mass).sum(axis=1)) * step < 1e-5:
                break
        else:
            raise BayesregError(
                f"The prior {self.prior.name} is too narrow to integrate. Use the prior g."
            )
        tail = np.inf
        if curve.prior.support(n, k)[1] == np.inf and log_mass[0, -1] > -700:
            tail = round(float(2 - 2 * (log_mass[0, -1] - log_mass[0, -2]) / step), 6)
        # Below its mode the prior's mass is dropped once no likelihood could make up for it.
        alive = log_mass[0] > np.where(t < t[log_mass[0].argmax()], -40 - 10 * k, -700)
        return g[0, alive], log_mass[0, alive] + np.log(step), tail


def _null_evidence(data: Reduced) -> Floats:
    """Return each problem's log evidence for the intercept alone."""
    total = np.sum(data.matrix[:, 1:, -1] ** 2, axis=1)
    return data.log_evidence(data.rows - 1, total) - np.log(np.abs(data.matrix[:, 0, 0]))


@dataclass(frozen=True, eq=False)
class Shrunk(Stack):
    """Posteriors under the g family, at (m, q) values of u = g / (1 + g) and v = 1 - u.

    Least squares adds the (m, k) ``shift`` to the fit without slopes, and the posterior adds u of
    it. Every axis but the intercept's keeps u of its variance, and df σ² has the scale
    ``rss + v * explained``.
    """

    shift: Floats
    u: Floats
    v: Floats
    rss: Floats
    explained: Floats

    @classmethod
    def of(cls, data: Reduced, columns: Ints, fit: Solution, g: Shrinkage) -> Self:
        """Return posteriors, given their least squares and their posteriors of g."""
        null, shift, root = data.with_intercept(columns, fit.coefficients, fit.root)
        log = data.each(_null_evidence(data), len(columns)) + g.log_bayes_factor
        own, df = columns.repeat(len(data), axis=0), data.rows - 1
        rss, explained = fit.rss[:, None], fit.explained[:, None]
        shared = own, log, data.origin, df, null, root, g.weights, (rss + g.v * explained) / df
        return cls(*shared, shift, g.u, g.v, rss, explained)

    def at(self, g: Shrinkage) -> Self:
        """Return the posteriors at other values of g."""
        noise = (self.rss + g.v * self.explained) / self.df
        return replace(self, u=g.u, v=g.v, weights=g.weights, noise=noise)

    @cached_property
    def given(self) -> tuple[Floats, Floats]:
        """The (m, k, q) moves and variances."""
        variances = (self.u * self.noise)[:, None].repeat(self.shift.shape[1], axis=1)
        variances[:, 0] = self.noise
        return np.einsum("mk,mq->mkq", self.shift, self.u), variances

    # A fast path for the thousands of models of an average, which makes no use of `given`

    def _at_nodes(self, first: Floats, shift: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """Return `combine`, given (r, m) weights on the intercept, shifts and slopes' variances."""
        (m, q), some = self.u.shape, slice(None) if first.all() else first.any(axis=1)
        # Models and nodes share one axis, since NumPy is slow along a short last one.
        loc, scale2 = shift.repeat(q, axis=1), variance.repeat(q, axis=1)
        loc *= self.u.ravel()
        loc[some] += (first[some] * self.start[:, 0]).repeat(q, axis=1)
        scale2 *= self.u.ravel()
        scale2[some] += np.square(first[some] * self.root[:, 0, 0]).repeat(q, axis=1)
        scale2 *= self.noise.ravel()
        return loc.reshape(-1, m, q), scale2.reshape(-1, m, q)

    def combine(self, own: Floats) -> tuple[Floats, Floats]:
        """Return what `Stack.combine` would."""
        shift, slopes = (self.shift[:, None] @ own.mT)[:, 0].T, self.root.mT[:, 1:] @ own.mT
        return self._at_nodes(own[..., 0].T, shift, np.einsum("mkr,mkr->rm", slopes, slopes))

    @cached_property
    def _by_coefficient(self) -> list[Floats]:
        variance = np.einsum("mij,mij->mi", self.root[..., 1:], self.root[..., 1:])
        return [spread_out(self.columns, a, len(self.origin)).T for a in (self.shift, variance)]

    def marginals(self, positions: Ints) -> tuple[Floats, Floats]:
        """Return what `project` would for single coefficients."""
        first = 1.0 * (positions[:, None] == 0)
        return self._at_nodes(first, *(each[positions] for each in self._by_coefficient))

    @property
    def shrinkage(self) -> Floats:  # type: ignore[override]
        """The (m,) means of u."""
        return np.vecdot(self.weights, self.u)

    def thinned(self, size: int) -> Self:
        """Return the same posteriors on ``size`` values of u. Means and variances stay exact."""
        g = Shrinkage(self.log_evidence, self.weights, self.u, self.v)
        return self if self.weights.shape[1] <= size else self.at(g.thinned(size))

    def mode(self) -> Floats:
        """Return the mode of one model, with σ and g integrated out. It is at c times ``shift``.

        Every component is centred on that line and has the same shape, so the mode is on it too. EM
        climbs from c = 1 to the nearest mode. That matters under hyper-g and hyper-g-n, whose
        density also has an unbounded spike at zero whenever there are two slopes or more.
        """
        alive = self.weights[0] > 0
        weights, u, noise = self.weights[0, alive], self.u[0, alive], self.noise[0, alive]
        if len(u) == 1:
            return self.mean[0]
        k, c = self.columns.shape[1] - 1, 1.0
        steepness = self.explained[0] / (self.df * u * noise)
        log_height = np.log(weights) - k / 2 * np.log(u) - (k + 1) / 2 * np.log(noise)
        for _ in range(100_000):
            log_pull = log_height - (self.df + k + 3) / 2 * np.log(1 + steepness * (c - u) ** 2)
            pull = np.exp(log_pull - log_pull.max()) * steepness
            c, previous = float(pull @ u / pull.sum()), c
            if c < 1e-9:
                warn("This posterior has no mode but its peak at zero, so the MAP slopes are 0.")
                return self.start[0]
            if abs(c - previous) < 1e-15 * c:
                break
        return self.start[0] + c * self.shift[0]


def under_curve(factor: Factor, curve: Curve, columns: Ints) -> Stack:
    """Return the posteriors of models of one size, as a compiled search weighs them."""
    data = Plain.of(factor, np.append(0.0, factor.means[1:-1]))
    fit = data.fit(columns, intercept=True)
    g = curve.shrinkage(factor.n, columns.shape[1] - 1, fit.rss / (fit.rss + fit.explained))
    return Shrunk.of(data, columns, fit, g)
