"""The twin's terms: group effects, penalised bases, controls, spread and serial correlation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import linalg

from bayesreg import priors
from bayesreg._core.arrays import Floats, Ints
from bayesreg._data.design.dependence import Scaling, Serial, is_control
from bayesreg._data.design.design import Design
from bayesreg._data.design.rows import Rows
from bayesreg._data.formula.bases import BEND
from bayesreg._data.formula.heredity import find_parents
from bayesreg._validation.twins.observations import Values

SLASH = "\N{DIVISION SLASH}"  # stands for "/", which PyMC allows in no name
_MOST_UNROLLED = 4  # effects of a level. The graph that factorises them grows as their cube


class Covariance(NamedTuple):
    """What a term adds to the model, given its hyperparameters. It holds tensors or arrays.

    Attributes
    ----------
    root : (s, s) matrix
        The s effects of each level are N(0, σ² root rootᵀ).
    noise : callable or None
        From the rows' mean, noise scale and response, to their mean and scale under this term.
    stretch
        σ over the part of it that the data determine well, for the sampler's sake.
    """

    root: Any = np.ones((1, 1))
    noise: Callable[[Any, Any, Any], tuple[Any, Any]] | None = None
    stretch: Any = 1.0


@dataclass(frozen=True, eq=False)
class Term:
    """The term at ``position`` among a design's. ``prior`` is that on the size of its effects."""

    design: Design
    position: int
    prior: Any

    flat: ClassVar[bool] = False  # whether its effects have density 1
    changes_noise: ClassVar[bool] = False

    def placed(self, rows: Rows | None = None) -> Any:
        """Return the term, with the codes and the values of some rows or else the fitted ones."""
        dependence, rows = self.design.encoder.dependence, rows or self.design.rows
        assert dependence is not None
        return list(dependence.split(rows.places))[self.position]

    @cached_property
    def columns(self) -> Floats:
        """What each effect adds to each row's η, (n, s, levels)."""
        return np.empty((len(self.design.rows), 1, 0))

    @property
    def separable(self) -> int:
        """The number of its effects, if they can be factorised level by level, and else 0."""
        return 0

    def declare(self) -> Covariance:
        """Add the hyperparameters to the PyMC model."""
        return Covariance()

    def report(self, found: Covariance, effects: Any, sigma: Any) -> None:
        """Name what the results report, given the (s, levels) effects."""

    def predict(self, draws: Values, rows: Rows, rng: np.random.Generator) -> Any:
        """Return what it adds to the η of some rows under each draw, (draws, rows)."""
        return 0.0

    def rescale(self, draws: Values, rows: Rows) -> Any:
        """Return what it multiplies the scale of some rows' noise by, (draws, rows)."""
        return 1.0

    def forecast(self, draws: Values, rows: Rows, residuals: Callable[[Ints], Floats]) -> Any:
        """Return the mean and the sd of new rows' noise, in units of its scale.

        ``residuals`` gives the noise of some fitted rows in the same units.
        """
        return 0.0, 1.0

    @property
    def start(self) -> Floats:
        """Where to begin maximising the likelihood over the hyperparameters, for BIC."""
        return np.empty(0)

    def at(self, point: Floats) -> Covariance:
        """Return the covariance at a point like `start`."""
        raise NotImplementedError


class Groups(Term):
    """Normal effects of a grouping's levels on the intercept and some slopes."""

    def _raw(self, rows: Rows) -> Floats:
        """Return the rows' values of the term's columns, in the data's units."""
        term, _, held = self.placed(rows)
        return np.linalg.solve(term.basis.T, held.T).T

    @cached_property
    def _standardising(self) -> Floats:
        """The (s, s) map from the term's columns to those for which its prior is stated.

        Each slope's has an sd of 1. If correlated, it is first freed of its mean and its margins.
        """
        term, rows = self.placed().term, self.design.rows
        layout, x, weight = term.layout, self._raw(rows), np.sqrt(rows.counts)[:, None]
        found, slopes = np.eye(len(layout.names)), layout.owner >= 0
        if term.kind == "correlated" and self.design.encoder.schema.centred:
            expressions = {code: each.expression for code, each in term.inputs.items()}
            margins = find_parents(layout.terms, expressions, powers=True)
            factors = [all(term.inputs[code].levels for code in own) for own in layout.terms]
            constant = ~slopes
            if slopes.all() and any(factors):  # the first factor stands in for the intercept
                constant = layout.owner == factors.index(True)
            for j in np.flatnonzero(~constant):
                others = constant | np.isin(layout.owner, margins[layout.owner[j]])
                q, r = np.linalg.qr(x[:, others] * weight)
                found[others, j] = -np.linalg.solve(r, q.T @ (x * weight)[:, j])
        covariance = np.atleast_2d(np.cov((x @ found).T, fweights=rows.counts.astype(np.int64)))
        return found / np.where(slopes, np.sqrt(np.diag(covariance)), 1)

    @cached_property
    def columns(self) -> Floats:
        (term, codes, _), x = self.placed(), self._raw(self.design.rows)
        return _by_level(codes, len(term.grouping), x @ self._standardising)

    @property
    def separable(self) -> int:
        term = self.placed().term
        return len(term.names) * len(term.grouping) if len(term.names) <= _MOST_UNROLLED else 0

    def declare(self) -> Covariance:
        term, tag = self.placed().term, len(pm.modelcontext(None).free_RVs)
        size, root = len(term.names), pt.eye(len(term.names))
        ratio = _ratios(self.prior, tag, size)
        if term.kind == "correlated" and size == 2:
            r = pm.Uniform(f"pair_{tag}", -1, 1)
            root = pt.stack([pt.as_tensor([1.0, 0.0]), pt.stack([r, pt.sqrt(1 - r**2)])])
        elif term.kind == "correlated" and size > 2:
            # A Wishart matrix on size + 1 degrees of freedom has uniform correlations.
            below = np.tril_indices(size, -1)
            lengths = pt.sqrt(pm.ChiSquared(f"lengths_{tag}", size + 1 - np.arange(size)))
            root = pt.diag(lengths)[below].set(pm.Normal(f"pairs_{tag}", shape=len(below[0])))
            root = root / pt.sqrt(pt.sum(root**2, axis=1, keepdims=True))
        return Covariance(pt.specify_shape(ratio[:, None] * root, (size, size)))

    def _pairs(self) -> dict[str, tuple[int, int]]:
        """Return the names of the correlations, with the two effects of each."""
        term = self.placed().term
        names, group = term.layout.names, term.grouping.name
        pairs = combinations(range(len(names)), 2) if term.kind == "correlated" else ()
        return {f"correlation({names[a]}, {names[b]} | {group})": (a, b) for a, b in pairs}

    def report(self, found: Covariance, effects: Any, sigma: Any) -> None:
        back = pm.Data(f"standardising_{self.position}", self._standardising)
        root, effects = back @ found.root, back @ effects
        sds = pt.sqrt(pt.sum(root**2, axis=1))
        for a, name in enumerate(self.placed().term.names):
            named(f"sd({name})", sigma * sds[a])
            named(f"effects({name})", effects[a])
        if self._standardising[0, 1:].any() and (term := self.placed().term).layout.owner[0] < 0:
            named(f"sd({term.names[0]} at the mean)", sigma * found.root[0, 0])
        for name, (a, b) in self._pairs().items():
            named(name, root[a] @ root[b] / (sds[a] * sds[b]))

    def predict(self, draws: Values, rows: Rows, rng: np.random.Generator) -> Any:
        term, codes, _ = self.placed(rows)
        x = self._raw(rows).T
        parts = [np.outer(draws[f"sd({name})"], x[a]) for a, name in enumerate(term.names)]
        variance = sum(part**2 for part in parts)
        for name, (a, b) in self._pairs().items():
            variance += 2 * draws[name][:, None] * parts[a] * parts[b]
        new = rng.normal(0, np.sqrt(np.maximum(variance, 0)))
        return np.where(codes < 0, new, _known(draws, term.names, codes.clip(0), x))

    @cached_property
    def _entries(self) -> tuple[Ints, ...]:
        size = len(self.placed().term.names)
        return np.tril_indices(size) if self._pairs() else np.diag_indices(size)

    @property
    def start(self) -> Floats:
        return np.equal(*self._entries).astype(float)

    def at(self, point: Floats) -> Covariance:
        root = np.zeros((self.columns.shape[1],) * 2)
        root[self._entries] = np.sinh(point)
        return Covariance(root)


def _ratios(prior: Any, tag: int, size: int) -> Any:
    """Add λ, the sds of some effects over σ, to the PyMC model."""
    if isinstance(prior, priors.Anova):
        mixing = pm.Gamma(f"group_mixing_{tag}", 0.5, 0.5, shape=size)
        return pm.Data(f"scale_{tag}", prior.random) / pt.sqrt(mixing)
    law = {priors.HalfCauchy: pm.HalfCauchy, priors.HalfNormal: pm.HalfNormal}[type(prior)]
    return law(f"ratio_{tag}", pm.Data(f"scale_{tag}", prior.scale), shape=size)


class Penalised(Term):
    """The columns of a basis, whose effects share one λ."""

    start = np.ones(1)

    @cached_property
    def columns(self) -> Floats:
        return self.placed().values[:, None]

    def declare(self) -> Covariance:
        tag = len(pm.modelcontext(None).free_RVs)
        return Covariance(pm.HalfCauchy(f"ratio_{tag}", BEND, shape=1)[:, None])

    def report(self, found: Covariance, effects: Any, sigma: Any) -> None:
        named(f"sd({self.placed().term.code})", sigma * found.root[0, 0])
        # One variable, since each takes seconds to compile. The curve is compared in predictions.
        named(f"bends_{self.position}", effects[0])

    def predict(self, draws: Values, rows: Rows, rng: np.random.Generator) -> Any:
        return draws[f"bends_{self.position}"] @ self.placed(rows).values.T

    def at(self, point: Floats) -> Covariance:
        return Covariance(np.sinh(point)[:, None])


class Controls(Term):
    """Effects with a flat prior. One that the intercept and larger controls determine is zero."""

    flat = True

    @cached_property
    def _kept(self) -> tuple[Ints, Floats]:
        """The effects that are free, and their columns."""
        dependence, n = self.design.encoder.dependence, len(self.design.rows)
        assert dependence is not None
        controls = [p for p in dependence.split(self.design.rows.places) if is_control(p.term)]
        span = np.full((n, 1), n**-0.5)
        for term, codes, values in sorted(controls, key=lambda each: -len(each.term.grouping)):
            columns, kept = _by_level(codes, len(term.grouping), values).reshape(n, -1), []
            for j, column in enumerate(columns.T):
                left = column - span @ (span.T @ column)
                left -= span @ (span.T @ left)
                if np.linalg.norm(left) > 1e-5 * np.linalg.norm(column):
                    kept.append(j)
                    span = np.column_stack([span, left / np.linalg.norm(left)])
            if term is dependence.terms[self.position]:
                break
        return np.array(kept, np.intp), columns[:, kept]

    @cached_property
    def columns(self) -> Floats:
        return self._kept[1][:, None]

    def report(self, found: Covariance, effects: Any, sigma: Any) -> None:
        term, kept = self.placed().term, pm.Data(f"kept_{self.position}", self._kept[0])
        every = pm.Data(f"zeros_{self.position}", np.zeros(len(term.names) * len(term.grouping)))
        every = every[kept].set(effects[0]).reshape((len(term.names), -1))
        for a, name in enumerate(term.names):
            named(f"effects({name})", every[a])

    def predict(self, draws: Values, rows: Rows, rng: np.random.Generator) -> Any:
        term, codes, values = self.placed(rows)
        return _known(draws, term.names, codes, values.T)


class Spread(Term):
    """A row's noise has the scale σ exp(zᵀδ), where δ is standard normal."""

    changes_noise = True

    def declare(self) -> Covariance:
        noise, z = self.placed().term.noise, pm.Data("scaling", self.placed().values)
        delta = pm.Normal("delta", shape=z.shape[1])
        ratios = pm.Data("reported_ratios", noise.reported) @ delta
        for j, name in enumerate(noise.names):
            named(f"spread({name})", ratios[j])
        return Covariance(noise=partial(_rescaled, pt.exp(z @ delta)))

    def rescale(self, draws: Values, rows: Rows) -> Any:
        term, _, z = self.placed(rows)
        ratios = np.array([draws[f"spread({name})"] for name in term.noise.names])
        return np.exp(z @ term.noise.reported.T @ ratios).T

    @property
    def start(self) -> Floats:
        return np.zeros(self.placed().values.shape[1])

    def at(self, point: Floats) -> Covariance:
        return Covariance(noise=partial(_rescaled, np.exp(self.placed().values @ point)))


def _rescaled(ratios: Any, mean: Any, scale: Any, response: Any) -> Any:
    return mean, scale * ratios


class Autoregression(Term):
    """Within a series, the noise at times t and s has the correlation ρ^|t − s|."""

    changes_noise, start = True, np.ones(1)  # at ρ = 0, long gaps would leave no slope

    def _nearest(self, rows: Rows, side: int) -> tuple[Ints, Floats]:
        """Return the fitted row just before (−1) or after (1) each, and how far: 0 if none."""
        (_, series, times), (_, codes, wanted) = self.placed(), self.placed(rows)
        nearest, gaps = np.zeros(len(rows), np.intp), np.zeros(len(rows))
        for code in np.intersect1d(series, codes):
            own, new = np.flatnonzero(series == code), np.flatnonzero(codes == code)
            own = own[np.argsort(side * times[own, 0])]
            at = np.searchsorted(side * times[own, 0], side * wanted[new, 0], side="right")
            new, own = new[at < len(own)], own[at[at < len(own)]]
            nearest[new], gaps[new] = own, np.abs(times[own, 0] - wanted[new, 0])
        return nearest, gaps

    @cached_property
    def _steps(self) -> tuple[Ints, Floats]:
        return self._nearest(self.design.rows, -1)

    def declare(self) -> Covariance:
        rho, (before, gaps) = (
            pm.Deterministic("rho", 2 * pm.Beta("persistence", 2, 2) - 1),
            self._steps,
        )
        sign = pt.where(rho < 0, pm.Data("parity", (-1.0) ** gaps), 1.0)
        size = pt.maximum(abs(rho), 1e-150) ** pm.Data("gaps", gaps)
        carried = pm.Data("follows", 1.0 * (gaps > 0)) * sign * size
        noise = partial(_given_the_last, pm.Data("before", before), carried)
        return Covariance(noise=noise, stretch=(1 - rho**2) ** -0.5)

    def at(self, point: Floats) -> Covariance:
        before, gaps = self._steps
        carried = np.where(gaps > 0, np.tanh(point[0]) ** gaps, 0)
        return Covariance(noise=partial(_given_the_last, before, carried))

    def forecast(self, draws: Values, rows: Rows, residuals: Callable[[Ints], Floats]) -> Any:
        """Condition on the nearest row on each side. A time that was observed is drawn afresh."""
        (_, series, times), (_, codes, wanted) = self.placed(), self.placed(rows)
        fresh = np.any((codes[:, None] == series) & (wanted == times.T), axis=1)
        (before, early), (after, late) = (self._nearest(rows, side) for side in (-1, 1))
        a, b = (np.where(fresh | (g == 0), 0, draws["rho"][:, None] ** g) for g in (early, late))
        mean = a * (1 - b**2) * residuals(before) + b * (1 - a**2) * residuals(after)
        return mean / (1 - (a * b) ** 2), np.sqrt((1 - a**2) * (1 - b**2) / (1 - (a * b) ** 2))


def _given_the_last(before: Any, carried: Any, mean: Any, scale: Any, response: Any) -> Any:
    last = ((response - mean) / scale)[..., before]
    return mean + scale * carried * last, scale * (1 - carried**2) ** 0.5


# By the ``kind`` of the design's term, or else by its type.
TERMS: dict[Any, type[Term]] = {
    "correlated": Groups,
    "independent": Groups,
    "penalised": Penalised,
    "flat": Controls,
    Scaling: Spread,
    Serial: Autoregression,
}


def report_shares(terms: Sequence[Term], noise_scale: Any) -> None:
    """Name each group term's share of the variance, which is one number only without slopes."""
    groups = [term.placed().term for term in terms if isinstance(term, Groups)]
    if not any(term.inputs for term in groups):
        model, names = pm.modelcontext(None), [term.names[0] for term in groups]
        variances = [model[f"sd({name})".replace("/", SLASH)] ** 2 for name in names]
        for name, variance in zip(names, variances, strict=True):
            named(f"icc({name})", variance / (noise_scale**2 + sum(variances)))


def root_places(terms: Sequence[Term], after: int) -> Ints:
    """Return where 0, 1 and then the roots' entries go in the matrix that correlates the effects.

    The effects are those of the terms, and ``after`` them some more that are left as they are.
    """
    blocks, start = [], 2
    for _, size, levels in (term.columns.shape for term in terms):
        places = np.arange(start, start := start + size**2).reshape(size, size)
        blocks.append(np.kron(places, np.eye(levels)))
    return linalg.block_diag(*blocks, np.eye(after)).astype(np.intp)


def whitened(columns: Any, covariances: Sequence[Covariance]) -> tuple[Any, Any]:
    """Return (k, n) weighted columns with their rows made independent, and those rows' scales."""
    mean, scale = 0.0, 1.0
    for found in covariances:
        if found.noise:
            mean, scale = found.noise(mean, scale, columns)
    return (columns - mean) / scale, scale


def _by_level(codes: Ints, levels: int, x: Floats) -> Floats:
    return x[:, :, None] * (codes[:, None, None] == np.arange(levels))


def _known(draws: Values, names: Sequence[str], codes: Ints, x: Floats) -> Any:
    return sum(draws[f"effects({name})"][:, codes] * x[a] for a, name in enumerate(names))


def named(name: str, value: Any) -> None:
    """Add a variable that has the name of one in the results."""
    pm.Deterministic(name.replace("/", SLASH), value)
