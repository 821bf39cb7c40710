"""Any fitted model as one least-squares problem, whose noise is independent if the model is right.

With A the whitener of the noise and Λ the root of the group effects' covariance over σ², it is

    [A y]   [A X  A Z Λ] [β]
    [ 0 ] = [ 0     I  ] [v] + noise,

so it has n rows of data and then q rows for the effects' prior. In a family, A holds the roots of
the Fisher weights. Only `estimate_of` knows how a model is computed.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
from scipy import sparse, special

from bayesreg._core.arrays import Floats
from bayesreg._core.families import Family
from bayesreg._core.joint import Joint
from bayesreg._core.options import SEED
from bayesreg._data.design.dependence import Placed, is_control
from bayesreg._data.design.design import Design
from bayesreg._data.design.rows import Rows
from bayesreg._models.diagnostics.advice import family_of
from bayesreg._models.diagnostics.span import Span, TooWideError, Verdict, by_level, more_columns
from bayesreg._models.posterior.simulation import linear_predictor, own_parameters
from bayesreg._models.terms.covariance import placed, times_of
from bayesreg._models.terms.series import Times
from bayesreg._models.terms.spread import noise_precision

_LOGISTIC = 1.7  # the sd of the normal that is nearest to the logistic


class Estimate(NamedTuple):
    """The values at which a model's residuals are taken. Least squares needs none."""

    roots: Sequence[Floats] = ()  # Λ, (s, s), for each control and group term
    rho: float = 0.0
    linear: Callable[[Floats], Floats] | None = None  # in a family, X β given (n, k) columns
    dispersion: Any = 0.0  # a family's own parameters, as its methods take them
    effects: Callable[[Rows], Floats] | None = None  # in a family with terms, Z u for some rows
    drawn: Mapping[str, Floats] = {}  # by name, one value of what sets the rows' scales


def estimate_of(model: Any, posterior: Joint) -> Estimate:
    """Return a family's maximum likelihood, or the posterior medians of the λ's and ρ."""
    encoder, first = model.design.encoder, cast(Any, posterior.first)
    if encoder.dependence is None and model.parts.is_gaussian:
        return Estimate()
    if hasattr(first, "samples"):
        return _one_draw(model.design, first)
    if not model.parts.is_gaussian:
        top = model.method.fitter.maximum
        return Estimate(linear=lambda x: x @ top.coefficients, dispersion=top.dispersion)
    theta = np.quantile(first.theta, [0.5], 0, weights=first.shares[0], method="inverted_cdf")
    roots = [root[0] for root in first.covariance.roots(theta)]
    named = first.covariance.quantities.items()
    spread = {name: each.values(theta, 1.0) for name, each in named if each.kind == "spread"}
    return Estimate(roots, np.tanh(theta[0, -1]) if first.covariance.serial else 0.0, drawn=spread)


def _one_draw(design: Design, posterior: Any) -> Estimate:
    """Return one posterior draw of a family's model with terms.

    If the model is right, residuals at a draw are distributed as they are at the truth
    (Waagepetersen, 2006). At the modes of small groups' effects they are far from that.
    """
    rng, weights, (sample,) = (
        np.random.default_rng([SEED, 2]),
        posterior.weights[0],
        posterior.samples,
    )
    point = sample.take(rng.choice(len(weights), 1, p=weights / weights.sum()))
    drawn, family = point.draw(rng), point.model.data.family
    beta, theta = drawn["coefficients"][0].copy(), point.model.split(point.points)[2]
    beta[0] -= beta @ posterior.origin
    drawn["coefficients"] = np.zeros((1, len(beta)))
    return Estimate(
        [root[0] * point.model.sigma(point.points) for root in posterior.covariance.roots(theta)],
        linear=lambda x: x @ beta,
        dispersion=family.given([drawn[each.name][0] for each in family.parameters]),
        effects=lambda rows: linear_predictor(design, drawn, replace(rows, offset=None))[0],
        drawn=drawn,
    )


@dataclass(frozen=True, eq=False)
class Residuals:
    """That problem, for some of a design's rows. ``columns`` holds their values by name."""

    design: Design
    estimate: Estimate
    rows: Rows
    columns: Mapping[str, Any] = field(repr=False)

    def affordable(self) -> "Residuals":
        """Return the problem of as many of the first rows as their crossed effects allow."""
        try:
            self.span  # noqa: B018
        except TooWideError:
            some = slice(self.n // 2)
            columns = {name: values[some] for name, values in self.columns.items()}
            return replace(self, rows=self.rows.take(some), columns=columns).affordable()
        return self

    @property
    def n(self) -> int:
        """The number of rows of data."""
        return len(self.rows)

    @property
    def y(self) -> Floats:
        """The responses."""
        return np.asarray(self.rows.y)

    @property
    def family(self) -> Family | None:
        """Their family, unless it is the Gaussian."""
        return family_of(self.design)

    @cached_property
    def placed(self) -> list[Placed]:
        """The rows under each control, group term and ``ar1``."""
        return placed(self.design, self.rows)

    @cached_property
    def series(self) -> Times | None:
        """Each row's series and time, under ``ar1``."""
        return times_of(self.placed)

    @cached_property
    def _drawn_effects(self) -> Floats:
        """Z u, (n,), in a family with terms; otherwise zero."""
        return self.estimate.effects(self.rows) if self.estimate.effects else np.zeros(self.n)

    @cached_property
    def given(self) -> tuple[Floats, Floats, Any]:
        """What a family's methods take: the rows' trials and η, and the dispersion."""
        rows = self.rows
        eta = self.linear + self._drawn_effects + (0 if rows.offset is None else rows.offset)
        trials = np.ones(self.n) if rows.trials is None else rows.trials
        if (family := self.family) and family.has_sigma and (drawn := self.estimate.drawn):
            own = own_parameters(family, self.design, drawn, rows)
            return trials, eta, family.given([each[0] for each in own])
        return trials, eta, self.estimate.dispersion

    @cached_property
    def _weighted(self) -> tuple[Floats, Floats]:
        """The roots of the rows' weights, and the response or Pearson's residuals in that unit."""
        if (family := self.family) is None:
            root = np.sqrt(noise_precision(self.design, self.estimate.drawn, self.rows).ravel())
            return root, root * self.rows.target
        trials, eta, d = self.given
        if family.is_linear or self.rows.censoring is not None:
            # Pearson's would be heavy-tailed or biased, so the noise is made Gaussian instead.
            scale = _LOGISTIC if family.categories else d[0] if isinstance(d, tuple) else d
            return np.ones(self.n) / scale, self.scores
        sd = np.sqrt(np.maximum(family.variance(*self.given), 1e-300))
        root = trials * np.exp(family.log_slope(eta)) / sd
        # A separated row would otherwise have no weight at all.
        return np.maximum(root, root.max() / 1e3), (self.y - trials * family.mean(eta)) / sd

    @cached_property
    def _whitener(self) -> sparse.csr_array:
        """A, (n, n). Under ``ar1`` it gives what each row adds to the one before."""
        scale = sparse.diags_array(self._weighted[0], format="csr")
        if self.series is None:
            return scale
        times, (_, later, before) = self.series.times, self.series.steps
        powers = self.estimate.rho ** (times[later] - times[before])
        carried = sparse.csr_array((powers, (later, before)), shape=scale.shape)
        fresh = sparse.diags_array((1 - carried.sum(axis=1) ** 2) ** -0.5)
        return fresh @ (scale - carried @ scale)

    @cached_property
    def _columns(self) -> tuple[Floats, list[sparse.csr_array]]:
        """A Z Λ above the prior's I: dense for terms of one level, and in blocks for the rest."""
        blocks = []
        for (term, codes, z), root in zip(self.placed, self.estimate.roots, strict=False):
            own = [by_level(codes, each) for each in (z @ root).T] if np.ptp(codes) else [z @ root]
            blocks += [(self._whitener @ block, not is_control(term)) for block in own]
        q, start = sum(block.shape[1] for block, shrunk in blocks if shrunk), 0
        dense, by_levels = [np.empty((self.n + q, 0))], []
        for block, shrunk in blocks:
            prior = sparse.csr_array((q, block.shape[1]))
            if shrunk:
                prior, start = sparse.eye_array(*prior.shape, k=-start), start + block.shape[1]
            if sparse.issparse(block):
                by_levels.append(sparse.vstack([block, prior], format="csr"))
            else:
                dense.append(np.vstack([block, prior.toarray()]))
        return np.hstack(dense), by_levels

    @cached_property
    def effects(self) -> Span:
        """The span of the controls, smooths and group effects alone."""
        return Span.of(*self._columns)

    def padded(self, values: Floats) -> Floats:
        """Return (n, ...) values with zeros in the q rows of the prior."""
        zeros = np.zeros((len(self.effects.rest) - self.n, *values.shape[1:]))
        return np.concatenate([values, zeros])

    def whitened(self, x: Floats) -> Floats:
        """Return (n, k) columns of a linear predictor as (n + q, k) columns of the problem."""
        return self.padded(self._whitener @ x)

    @cached_property
    def _basis(self) -> Floats:
        """Orthonormal columns for A X, which may be ill-conditioned or aliased."""
        x = self.whitened(self.rows.x)
        left, gains, _ = np.linalg.svd(x / np.maximum(np.abs(x).max(axis=0), 1e-300), False)
        return left[:, gains > 1e-13 * gains.max(initial=0)]

    @cached_property
    def span(self) -> Span:
        """The span of the whole model."""
        return self.effects.plus(self._basis)

    def span_with(self, extra: Floats, blocks: Sequence[sparse.csr_array]) -> Span:
        """Return the span with more whitened columns, and more (n, levels) blocks of effects."""
        if not blocks:
            return self.span.plus(extra)
        more = [self._whitener @ block for block in blocks]
        for block in more:
            block.resize(len(extra), block.shape[1])
        dense, own = self._columns
        return Span.of(np.hstack([dense, self._basis, extra]), [*own, *more])

    @cached_property
    def response(self) -> Floats:
        """The left side, (n + q,)."""
        root, weighted = self._weighted
        return self.whitened(weighted / root + self._drawn_effects)

    @cached_property
    def working(self) -> Floats:
        """Residuals with mean 0 and one variance, for tests of the mean. No chance enters them."""
        return self.span.residuals(self.response)

    @cached_property
    def limits(self) -> tuple[Floats, Floats]:
        """In a family, the probabilities of less than each response, and of no more than it."""
        family, y = self.family, self.y
        assert family is not None
        below = up_to = family.cdf(y, *self.given)
        if family.categories:
            below = family.cdf(np.nextafter(y, -np.inf), *self.given)
        elif family.discrete:
            below = np.where(y > 0, family.cdf(np.maximum(y - 1, 0), *self.given), 0)
        side = 0 if self.rows.censoring is None else self.rows.censoring
        return np.where(side < 0, 0, below), np.where(side > 0, 1, up_to)

    @cached_property
    def scores(self) -> Floats:
        """A family's randomised quantile residuals, (n,), which are standard normal."""
        lower, upper = self.limits
        # Data that were simulated from the usual seed must not meet their own uniforms again.
        uniforms = np.random.default_rng([SEED, self.n, 1]).random(self.n)
        ranks = np.clip(lower + uniforms * (upper - lower), 1e-12, 1 - 1e-12)
        return special.ndtri(ranks)

    @cached_property
    def normal(self) -> Floats:
        """A left side whose noise is Gaussian too."""
        if self.family is None:
            return self.working
        return self.padded(self.scores) + self.whitened(self._drawn_effects)

    @cached_property
    def room(self) -> Floats:
        """One less each row's leverage, (n,)."""
        return np.maximum(1 - self.span.leverage[: self.n], 1e-10)

    @property
    def binary(self) -> bool:
        """Whether each row is one trial, whose risk fixes its spread."""
        return bool(self.family and self.family.bounded and self.given[0].max() == 1)

    @property
    def noise(self) -> tuple[float, float]:
        """The limits of the working residuals' variance. Most families can be overdispersed."""
        return 1.0 if self.family else 0.0, 1.0 if self.binary else np.inf

    @cached_property
    def linear(self) -> Floats:
        """X β, (n,)."""
        if self.estimate.linear is not None:
            return self.estimate.linear(self.rows.x)
        x = self.rows.x / np.maximum(np.abs(self.rows.x).max(axis=0), 1e-300)
        within = self.effects.residuals(self.whitened(x))
        return x @ np.linalg.lstsq(within, self.response, rcond=1e-13)[0]

    @cached_property
    def fitted(self) -> Floats:
        """Each row's expected response, or in a family its log, (n,)."""
        if self.family and self.family.is_linear:
            return self.linear
        if family := self.family:
            expected = self.given[0] * family.mean(self.given[1])
            return np.log(np.maximum(expected, expected.max() / 1e4))
        # The effect of a small group is mostly its own rows' noise.
        if self.span.df < 5 * (len(self.working) - self.n):
            return self.linear
        return self.rows.target - self.working[: self.n] / self._whitener.diagonal()

    def needs(self, x: Floats) -> Verdict:
        """Test (n, k) more columns of the linear predictor."""
        return more_columns(self.working, self.span, self.span.plus(self.whitened(x)), self.noise)
