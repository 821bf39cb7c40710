"""The posteriors of a family's models with terms, whose points hold every unknown.

Only the leading effects are not among them. Those are integrated again at each point when a
prediction needs them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.components import Parameter, spread_out
from bayesreg._core.mixture import Mixture
from bayesreg._core.shapes import StudentT
from bayesreg._models.integration.marginals import LINKS, Tabulated, scattered
from bayesreg._models.laplace.bounds import sd_orders
from bayesreg._models.laplace.levels import Given, Levels, Quadrature
from bayesreg._models.laplace.marginal import Marginal, Working, columns_of, runs_of_points
from bayesreg._models.posterior.cloud import Cloud, matched, moments_of, systematic
from bayesreg._models.posterior.responses import capped
from bayesreg._models.posterior.with_terms import WithTerms, or_zero
from bayesreg._models.solvers.effects import Combinations
from bayesreg._models.terms.covariance import Covariance

_BLUR = 0.15  # in sds; it takes 3% from a skewness
_NEAR = 0.05  # sds from a level's mode, at which its nodes are laid
_HALF_GAP = 0.5  # sds between a skewed effect's mean and each of the two normals that stand for it
_COARSE = 256  # points, at the least, for predictions of many rows


@dataclass(frozen=True, eq=False)
class Sample:
    """One model's (Q, ·) points, as `Marginal` lays them out, and its problem at the mode."""

    model: Marginal
    work: Working
    points: Floats

    def take(self, points: Ints) -> Self:
        """Return some of the points."""
        return replace(self, points=self.points[points])

    def integrals(self, levels: Levels, rows: Ints) -> Iterator[tuple[slice, Given, Quadrature]]:
        """Yield runs of points, with what they give some rows and the integrals of levels."""
        # One level needs fewer nodes than the sum of them all.
        order = min(self.work.order, max(2 * self.work.order // 3, 5))
        for some in runs_of_points(len(self.points), len(rows)):
            given = self.model.given(self.work, self.points[some], rows)
            with np.errstate(all="ignore"):  # a wild point has no weight
                yield some, given, levels.integrate(given, order, _NEAR)

    def _leading(self, levels: Levels, codes: Ints, z: Floats) -> Floats:
        """Return the (3, r, Q) mean, variance and third moment of z @ u, in some fitted levels."""
        wanted, own = np.unique(codes, return_inverse=True)
        found = np.empty((3, len(codes), len(self.points)))
        for some, _, quadrature in self.integrals(*levels.copies(wanted)):
            values, shares = quadrature.values(own, z), quadrature.shares[:, own]
            values -= (mean := np.sum(shares * values, axis=0))
            shares *= values * values
            found[:, :, some] = mean, shares.sum(axis=0), np.sum(shares * values, axis=0)
        return np.nan_to_num(found, posinf=0, neginf=0)

    def expect(self, wanted: Combinations, weights: Floats) -> tuple[Floats, Floats]:
        """Return the (r, Q) means and variances of normals that mix to r quantities."""
        model, layout = self.model, self.model.layout
        beta, _, theta, _, crossed = model.split(self.points)
        variance, split = np.zeros((2, len(wanted.x), len(beta)))
        terms = []  # as they are in these rows, where a new level has no effect but a variance
        for (term, part), codes, z in zip(
            model.covariance.spans(), wanted.codes, wanted.z, strict=True
        ):
            if (new := codes < 0).any():
                root = model.sigma(self.points)[:, None, None] * term.root(theta[:, part])
                variance[new] += np.sum((z[new] @ root) ** 2, axis=2).T
            terms.append(replace(term, codes=np.maximum(codes, 0), z=np.where(new[:, None], 0, z)))
        loc = wanted.x[:, model.columns] @ beta.T
        if layout.crossed:
            loc += columns_of([terms[j] for j in layout.crossed]) @ crossed.T
        if model.levels is not None:
            codes, z = model.loadings(terms)
            if len(known := np.flatnonzero(z.any(axis=1))):
                mean, own, third = self._leading(model.levels, codes[known], z[known])
                # Each point takes one of two normals that together have these three moments.
                side = np.empty(len(weights))
                side[np.argsort(weights)] = 1 - 2 * ((np.arange(len(weights)) + 1) // 2 % 2)
                skew = np.clip(third / np.maximum(own, 1e-200) ** 1.5, -1, 1)
                loc[known] += mean
                split[known] = side * _HALF_GAP * np.sqrt(own)
                variance[known] += own * (1 - _HALF_GAP**2 + side * skew / (3 * _HALF_GAP))
        # Only the sum is blurred, since a group's effect can cancel most of the rest's spread.
        loc, blur = _blurred(loc, weights)
        return loc + split, variance + blur

    def without(self, rows: Ints) -> Floats:
        """Return fitted rows' (2, r, Q) log densities and means, given each point and the others.

        Each row gets a copy of its level, whose integral is taken with the row and without it.
        """
        model, data, found = self.model, self.model.data.take(rows), []
        family, y, trials = data.family, data.y[:, None], data.trials[:, None]
        if model.levels is None:  # as in some of a list of formulas
            given = model.given(self.work, self.points, rows)
            arguments = trials, capped(family, given.eta), family.given(given.own)
            return np.nan_to_num([family.log_density(y, *arguments), family.expected(*arguments)])
        whole, copied = model.levels.copies(model.levels.codes[rows])
        own = copied == rows[whole.codes]
        fewer = replace(whole, data=replace(whole.data, counts=whole.data.counts - own))
        pairs = zip(self.integrals(whole, copied), self.integrals(fewer, copied), strict=True)
        for (some, given, before), (_, _, after) in pairs:
            d = family.given(model.own(self.points[some, len(model.columns) :], rows))
            eta = capped(family, given.eta[own] + after.values(np.arange(len(rows)), whole.z[own]))
            log = before.log_integrals - after.log_integrals + family.constant(y, trials, d)
            found.append([log, np.sum(after.shares * family.expected(trials, eta, d), axis=0)])
        return np.nan_to_num(np.dstack(found))

    def named(self) -> dict[str, tuple[str, Floats]]:
        """Return each hyperparameter's link, and its (Q,) values on that scale."""
        model, family = self.model, self.model.data.family
        beta, phi, theta, _, _ = model.split(self.points)
        own, log_sigma = family.at(phi.T), np.log(model.sigma(self.points))
        found = {p.name: ("log", np.log(d)) for p, d in zip(family.parameters, own, strict=True)}
        intercept = beta @ ((model.columns == 0) - model.parts.coefficients.origin[model.columns])
        for name, values in family.derived(intercept, family.given(own)).items():
            found[name] = "identity", values
        for name, each in model.covariance.quantities.items():
            found[name] = each.link, each.linked(theta) + (log_sigma if each.link == "log" else 0)
        return found

    def values(self) -> dict[str, Floats]:
        """Return the hyperparameters in their own units."""
        return {name: LINKS[link].inverse(linked) for name, (link, linked) in self.named().items()}

    def draw(self, rng: np.random.Generator) -> dict[str, Floats]:
        """Return every unknown by name, with one draw of the leading effects at each point."""
        model, layout = self.model, self.model.layout
        beta, _, theta, _, crossed = model.split(self.points)
        leading = np.zeros((*layout.flat_leading.shape, len(beta)))
        if model.levels is not None:
            for some in runs_of_points(len(beta), len(model.x)):
                with np.errstate(all="ignore"):
                    leading[..., some] = model.levels.draw(
                        model.given(self.work, self.points[some]), rng
                    )
            leading[model.redundant] = 0
        effects = layout.by_term(leading.reshape(layout.flat_leading.size, len(beta)).T, crossed)
        columns = np.broadcast_to(model.columns, beta.shape)
        found = {"coefficients": spread_out(columns, beta, layout.columns.shape[1] - 1)}
        named = model.covariance.named(theta, model.sigma(self.points), effects)
        return found | self.values() | named


def _blurred(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return (r, Q) points drawn in to their means, and (r, 1) variances that restore them."""
    mean = values @ weights[:, None]
    gaps = values - mean
    variance = gaps**2 @ weights[:, None]
    # The mean deviation gives the width of the bulk, however heavy the tails.
    blur = _BLUR**2 * np.minimum(variance, np.pi / 2 * (np.abs(gaps) @ weights[:, None]) ** 2)
    return mean + gaps * np.sqrt(1 - blur / np.maximum(variance, 1e-300)), blur


@dataclass(frozen=True, eq=False)
class Sampled(Cloud, WithTerms):
    """A `Cloud` of the coefficients, with each model's whole points."""

    samples: Sequence[Sample] = ()

    @property
    def covariance(self) -> Covariance:
        """The terms."""
        return self.samples[0].model.covariance

    def joined(self, others: Sequence[Any]) -> Self:
        """Return these models and then others, which have as many coefficients and points."""
        samples = [sample for each in (self, *others) for sample in each.samples]
        return replace(super().joined(others), samples=samples)

    def fewer(self, count: int) -> Self:
        """Return nearly the same posteriors on fewer points, with the moments of every unknown."""
        if (found := super().fewer(max(count, 4 * self.samples[0].points.shape[1]))) is self:
            return self
        samples = []
        for sample, weights, order in zip(self.samples, self.weights, self.order, strict=True):
            few = sample.points[systematic(weights, found.weights.shape[1])]
            if order > 2:
                points = np.where(weights[:, None] > 1e-200, sample.points, 0)
                sds = np.sqrt(np.diag(moments_of(weights, points)[1]))
                few = matched(few, weights, points, np.diag(np.where(sds > 0, sds, 1)))
            samples.append(replace(sample, points=few))
        return replace(found, samples=samples)

    @cached_property
    def coarse(self) -> Self:
        """The posteriors on very few points."""
        return self.fewer(_COARSE)

    def expect(self, wanted: Combinations) -> tuple[Floats, Floats]:
        """Return the (r, m, q) locations and squared scales of quantities that have effects."""
        each = [
            sample.expect(wanted, own)
            for sample, own in zip(self.samples, self.weights, strict=True)
        ]
        loc, variance = (np.stack(arrays, axis=1) for arrays in zip(*each, strict=True))
        return loc, variance

    def draw_model(self, model: int, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        """Return joint draws of one model's unknowns, from a systematic sample of its points."""
        picks = systematic(self.weights[model], count, rng.random())
        return self.samples[model].take(rng.permutation(picks)).draw(rng)

    def parameters(self) -> Mapping[str, Parameter]:
        """Return the hyperparameters at the points. Only `smoothed` has their quantiles."""
        return self._parameters

    @cached_property
    def _parameters(self) -> Mapping[str, Parameter]:
        each = [sample.values() for sample in self.samples]
        found = {name: np.array([own[name] for own in each]) for name in each[0]}
        return {name: (StudentT(np.inf), own, np.zeros_like(own)) for name, own in found.items()}

    def smoothed(self, name: str, parts: Sequence[tuple[Any, Floats]]) -> Mixture | None:
        """Return a hyperparameter's distribution. A model that lacks it has it at zero."""
        having = [(part, p) for part, p in parts if name in part.parameters()]
        if not having:  # it is only in models that are too improbable to keep, or in none
            return None if name in ("sigma", "dispersion", "nu") else or_zero(StudentT(np.inf), 0.0)
        weights = np.concatenate([(p[:, None] * part.weights).ravel() for part, p in having])
        links, each = zip(*(s.named()[name] for c, _ in having for s in c.samples), strict=True)
        link, linked = links[0], np.concatenate(each)
        mass, order = weights.sum(), min(part.order_of(name) for part, _ in having)
        values, weights = LINKS[link].inverse(linked), weights / max(mass, 1e-300)
        mean = float(weights @ values) if order > 1 else np.nan
        variance = float(weights @ (values - mean) ** 2) if order > 2 else np.nan
        table = Tabulated.of(link, [scattered(weights, linked)], np.inf, mean, variance)
        return or_zero(table, 1.0 if len(having) == len(parts) else mass)

    def order_of(self, name: str) -> float:
        """Return the order of a parameter's first missing moment."""
        return sd_orders(self.samples[0].model).get(name, np.inf)

    def orders(self, size: Callable[[Self], Floats]) -> Floats | float:
        """Return that of the heaviest group sd, which any quantity with effects may share."""
        order = min(sd_orders(self.samples[0].model).values(), default=np.inf)
        return order if order <= 2 else np.inf
