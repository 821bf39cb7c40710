"""The twin's priors on the coefficients, each with its prior on σ.

Each writes the coefficients of m models as ``origin + loadings @ effects``, where the effects are
independent. An effect's *spread* is its prior sd over σ.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import linalg
from scipy.special import log_expit

from bayesreg import priors
from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._data.design.design import Design
from bayesreg._data.design.rows import Rows
from bayesreg._validation.twins.likelihoods import Family, Likelihood
from bayesreg._validation.twins.observations import Batch, Given, Values
from bayesreg._validation.twins.proposals import Evidence, Scales, on_a_grid
from bayesreg.priors._logistic import LogisticNormal


@dataclass(frozen=True, eq=False)
class Coefficients:
    """The prior flat, with p(σ²) = 1/σ², and the base of the others.

    ``controls`` are the weighted columns of the design's controls.
    """

    design: Design
    prior: Any
    likelihood: Likelihood
    controls: Floats

    flat_intercept: ClassVar[bool] = True  # which is then the first effect
    flat: ClassVar[bool] = True
    # Whether the effects are independent only once V whitens them, as in the g family's rule.
    follows_terms: ClassVar[bool] = False
    # Whether the effects share one spread, and are orthogonal in the data.
    orthogonal: ClassVar[bool] = True

    def numbers(self, batch: Batch) -> Values:
        """Return the (m, k) ``origin``, the (m, k, k) ``loadings``, and any more for each model."""
        level, (m, k) = int(batch.has_intercept), batch.places.shape
        active, loadings = batch.active[:, None, level:], np.zeros((m, k, k))
        r = np.linalg.qr(batch.columns()[..., level:-1], mode="r")
        loadings[:, level:, level:] = np.linalg.inv(r + np.eye(k - level) * ~active) * active
        return _about_the_means(batch, loadings)

    @cached_property
    def unit(self) -> float:
        """The rough size of σ, from which the sampler starts."""
        return _moments(self.design.rows.target[:, None], self.design.rows)[2].item() or 1.0

    def declare_sigma(self, unit: Any, public: bool) -> Any:
        """Add the prior on σ to the PyMC model, and return σ."""
        return pm.Deterministic("sigma", unit * pt.exp(pm.Flat("log_variance_ratio") / 2))

    def declare_spread(self, given: Given, sigma: Any) -> Any:
        """Add any hyperparameters to the PyMC model, and return the spread of the effects."""
        return None

    def translate(self, given: Given, point: Given) -> tuple[Scales, Values, float]:
        """Return a point's scales, its values as the closed form has them, and their Jacobian."""
        variance = self.unit**2 * np.exp(point["log_variance_ratio"])
        return Scales(np.sqrt(variance), None), {"sigma2": variance}, np.log(variance)

    def propose(self, given: Given, data: Evidence, rng: Any) -> tuple[Scales, Values, Floats]:
        """Draw from the posterior of a Gaussian linear model's hyperparameters.

        Return the scales, the sampler's unconstrained variables and their log density.
        """
        raise NotImplementedError

    def simulate(self, count: int, rng: np.random.Generator) -> Scales:
        """Draw from the prior."""
        raise BayesregError(
            f"The prior {self.prior.name} is improper, so no data can be simulated from it. "
            "Calibrate under normal, nig or independent; check tests every prior."
        )


def _about_the_means(batch: Batch, loadings: Floats) -> Values:
    """Make the first effect the fit at the columns' means, if there is an intercept."""
    origin = np.zeros(batch.places.shape)
    if batch.has_intercept:
        loadings[:, 0] = -np.vecmat(batch.each(batch.data.x_mean), loadings)
        origin[:, 0], loadings[:, 0, 0] = batch.data.y_mean, 1
    return {"origin": origin, "loadings": loadings}


def _moments(x: Floats, rows: Rows) -> tuple[Floats, Floats, Floats]:
    """Return some columns' weighted means and sds, and their sds in a row of weight 1."""
    weights, n = rows.counts * rows.precision, rows.counts.sum()
    mean = np.average(x, axis=0, weights=weights)
    variance = weights @ (x - mean) ** 2 / max(n - 1, 1)
    return mean, np.sqrt(variance * n / weights.sum()), np.sqrt(variance)


class Mixing(NamedTuple):
    """g = top / mixing − shift, where mixing is Beta(shape, 1), χ² on one degree, or just 1."""

    law: str | None
    top: Any
    shift: float = 0.0
    shape: float = 1.0


# From the prior, the number of observations and the models' numbers of coefficients.
MIXINGS: dict[type, Callable[[Any, int, Ints], Mixing]] = {
    priors.G: lambda prior, n, size: Mixing(None, prior.g or n),
    priors.ZellnerSiow: lambda prior, n, size: Mixing("gamma", n * prior.r**2, 0, 0.5),
    priors.HyperG: lambda prior, n, size: Mixing("beta", 1, 1, prior.a / 2 - 1),
    priors.HyperGN: lambda prior, n, size: Mixing("beta", n, n, prior.a / 2 - 1),
    priors.Robust: lambda prior, n, size: Mixing("beta", (n + 1) / size, 1, 0.5),
}


class GFamily(Coefficients):
    """The slopes are N(0, gσ²(X̃ᵀX̃)⁻¹)."""

    flat, follows_terms = False, True

    @cached_property
    def law(self) -> str | None:
        """The law of the mixing variable, if g is not fixed."""
        return MIXINGS[type(self.prior)](self.prior, 1, np.ones(1, np.intp)).law

    def mixing(self, batch: Batch) -> Mixing:
        """Return the prior on each model's g."""
        return MIXINGS[type(self.prior)](self.prior, self.likelihood.n, batch.active.sum(axis=1))

    def numbers(self, batch: Batch) -> Values:
        found, ones = self.mixing(batch), np.ones(len(batch.active))
        # Without slopes g plays no part, so any proper prior serves, and a shape of 1 is tame.
        shape = np.where(batch.active[:, 1:].any(axis=1), found.shape, 1.0)
        of_g = {"g_scale": found.top * ones, "g_shift": found.shift * ones, "g_shape": shape}
        return super().numbers(batch) | of_g

    def declare_spread(self, given: Given, sigma: Any) -> Any:
        if self.law is None:
            return pt.sqrt(given["g_scale"])
        law, second = (pm.Beta, 1.0) if self.law == "beta" else (pm.Gamma, 0.5)
        mixing = law("mixing", given["g_shape"], second)
        g = pm.Deterministic("g", given["g_scale"] / mixing - given["g_shift"])
        pm.Deterministic("shrinkage", g / (1 + g))
        return pt.sqrt(g)

    def translate(self, given: Given, point: Given) -> tuple[Scales, Values, float]:
        (sigma, _), values, log_slope = super().translate(given, point)
        g = given["g_scale"]
        if "mixing" in point:
            log_slope += np.log(g) - 2 * np.log(point["mixing"])
            g = values["g"] = g / point["mixing"] - given["g_shift"]
        return Scales(sigma, np.sqrt(g)), values, log_slope

    def propose(self, given: Given, data: Evidence, rng: Any) -> tuple[Scales, Values, Floats]:
        (fit, misfit), shape = data.ridge(0.0), (self.likelihood.n - 1) / 2
        top, shift, power = (given[name][:, None] for name in ("g_scale", "g_shift", "g_shape"))
        explained, slopes = np.sum(fit**2, axis=1), data.gain.sum(axis=1, keepdims=True)
        # With t the logit of a beta variable or the log of a gamma, g = top / exp(t) + least.
        least = top - shift if (beta := self.law == "beta") else 0 * top

        def height(t: Floats) -> Floats:
            larger = 1 + top * np.exp(-t) + least
            prior = (power + 1) * log_expit(t) - t if beta else power * t - np.exp(t) / 2
            signal = (explained / misfit)[:, None] / larger
            return prior - slopes / 2 * np.log(larger) - shape * np.log1p(signal)

        g, point, log_density = top[data.models, 0], {}, np.zeros(len(data.models))
        if self.law:
            ends = min(np.log(top.min()), 0) - 90, 45  # far past any g that floats can tell apart
            point["mixing"], _, log_density = on_a_grid(height, ends, 2, data, rng)
            g = g * np.exp(-point["mixing"]) + least[data.models, 0]
        squares = misfit[data.models] + explained[data.models] / (1 + g)
        sigma, ratio, more = _inverse_gamma(shape, squares / 2, self.unit, rng)
        return Scales(sigma, np.sqrt(g)), point | {"log_variance_ratio": ratio}, log_density + more


def _inverse_gamma(shape: float, scale: Floats, unit: float, rng: Any) -> tuple[Floats, ...]:
    """Draw σ² from an inverse gamma. Return σ, log(σ² / unit²) and the log density of that."""
    gamma = rng.gamma(shape, size=len(scale))
    log_density = shape * np.log(gamma) - gamma - math.lgamma(shape)
    return np.sqrt(scale / gamma), np.log(scale / gamma / unit**2), log_density


class EmpiricalBayes(GFamily):
    """g is the F statistic less 1, and at least 0."""

    law = None

    def mixing(self, batch: Batch) -> Mixing:
        columns, slopes = batch.columns(self.controls), batch.active.sum(axis=1) - 1
        first = 1 + self.controls.shape[1]
        squares = np.linalg.qr(columns, mode="r")[:, first:, -1] ** 2
        fitted = np.arange(squares.shape[1]) < slopes[:, None]
        noise = squares.sum(axis=1, where=~fitted) / (self.likelihood.n - first - slopes)
        statistic = squares.sum(axis=1, where=fitted) / slopes.clip(1) / noise
        return Mixing(None, np.maximum(statistic - 1, 0))


class Anova(Coefficients):
    """Each factor term has a g of its own, and the numeric columns share one."""

    flat, orthogonal = False, False

    def numbers(self, batch: Batch) -> Values:
        encoder, own, ones = self.design.encoder, batch.places[0, 1:], batch.data.ones
        x, kept, blocks = batch.columns()[0, :, 1:-1], self.design.kept(), []
        values = {code: v.evaluate(kept, encoder.functions) for code, v in encoder.inputs.items()}
        levels = {code: len(variable.levels or ()) for code, variable in encoder.inputs.items()}
        plain = np.array([all(levels[p[0]] for p in encoder.layout.recipes[j]) for j in own], bool)
        factors, numeric = np.eye(len(own))[:, plain], np.eye(len(own))[:, ~plain]

        def centred(columns: np.ndarray) -> Floats:
            return columns - np.average(columns, axis=0, weights=ones**2)

        def contrasts(code: str) -> Floats:
            return linalg.null_space(np.ones((1, levels[code])))[values[code].astype(np.intp)].T

        for term in np.unique(encoder.owner[own][plain]):
            product = reduce(linalg.khatri_rao, map(contrasts, encoder.layout.terms[term])).T
            blocks.append(
                factors @ np.linalg.lstsq(x @ factors, ones[:, None] * centred(product))[0]
            )
        scales = [self.prior.fixed] * len(blocks)
        if encoder.schema.centred and factors.size and numeric.size:
            moved = {
                code: each if levels[code] else centred(1.0 * each) for code, each in values.items()
            }
            wanted = ones[:, None] * centred(encoder.layout.fill(moved, len(x))[:, own[~plain]])
            q, r = np.linalg.qr(x)
            # A product whose margins the model lacks keeps its origin, which has a meaning.
            lost = np.linalg.norm(wanted - q @ (q.T @ wanted), axis=0)
            within = lost < 1e-6 * np.linalg.norm(wanted, axis=0)
            numeric = np.where(within, np.linalg.solve(r, q.T @ wanted), numeric)
        if numeric.size:
            root = np.linalg.qr(x @ numeric, mode="r") / np.sqrt(self.likelihood.n)
            blocks.append(numeric @ np.linalg.inv(root))
            scales.append(self.prior.continuous)
        owner = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
        loadings = np.pad(np.hstack([factors[:, :0], *blocks]), [(1, 0), (1, 0)])
        of_terms = {"owner": owner[None], "term_scales": np.array([scales])}
        return _about_the_means(batch, loadings[None]) | of_terms

    def declare_spread(self, given: Given, sigma: Any) -> Any:
        mixing = pm.Gamma("term_mixing", 0.5, 0.5, shape=given["term_scales"].shape)
        return (given["term_scales"] / pt.sqrt(mixing))[given["owner"]]


class Normals(Coefficients):
    """Normal coefficients in the data's units. A subclass gives `moments`."""

    flat_intercept = flat = False

    @property
    def moments(self) -> tuple[Floats, Floats, Floats]:
        """The K means and sds, and the values of the columns at which the intercept's apply."""
        given, size = vars(self.prior), len(self.design.encoder.names)
        sd = given.get("sd") or given.get("scale") or 1.0
        return np.full(size, given["mean"], float), np.full(size, sd, float), np.zeros(size)

    def numbers(self, batch: Batch) -> Values:
        (mean, sd, centre), places = self.moments, batch.places
        origin, root = batch.each(mean), batch.each(sd)[:, None] * np.eye(places.shape[1])
        if (cov := getattr(self.prior, "cov", None)) is not None:
            block = np.asarray(cov)[places[:, :, None], places[:, None]]
            root = np.linalg.cholesky(block) * batch.active[..., None]
        if batch.has_intercept:
            origin[:, 0] -= np.vecdot(batch.each(centre), origin)
            root[:, 0] -= np.vecmat(batch.each(centre), root)
        # The effects are turned to the design's principal axes. The SVD keeps small singular
        # values best when the longest columns come first.
        order = np.argsort(-np.linalg.norm(batch.basis(root), axis=1), kind="stable")
        root = np.take_along_axis(root, order[:, None], axis=2)
        turn = np.linalg.svd(np.linalg.qr(batch.basis(root), mode="r"))[2].mT
        return {"origin": origin, "loadings": root @ turn}

    def declare_spread(self, given: Given, sigma: Any) -> Any:
        return 1 / sigma


class KnownSigma(Normals):
    """The prior normal."""

    @property
    def unit(self) -> float:
        return self.prior.sigma

    def declare_sigma(self, unit: Any, public: bool) -> Any:
        return pm.Data("known_sigma", self.unit)

    def translate(self, given: Given, point: Given) -> tuple[Scales, Values, float]:
        return Scales(self.unit, 1 / self.unit), {}, 0.0

    def propose(self, given: Given, data: Evidence, rng: Any) -> tuple[Scales, Values, Floats]:
        return self.simulate(len(data.models), rng), {}, np.zeros(len(data.models))

    def simulate(self, count: int, rng: np.random.Generator) -> Scales:
        return Scales(np.full(count, self.unit), np.full(count, 1 / self.unit))


class NormalInverseGamma(Normals):
    """The prior nig, whose sds are in units of σ."""

    @cached_property
    def unit(self) -> float:
        n, prior = self.likelihood.n, self.prior
        return np.sqrt(((n - 1) * super().unit ** 2 + prior.b) / (n + prior.a))

    def declare_sigma(self, unit: Any, public: bool) -> Any:
        a, b = self.prior.a, self.prior.b
        # PyMC would start at the prior's centre, which can be many powers of ten away.
        start = None if public and 1e-3 < b / (a + 1) / self.unit**2 < 1e3 else 1.0
        shape, scale = pm.Data("noise_shape", a), pm.Data("noise_scale", b) / unit**2
        ratio = pm.InverseGamma("variance_ratio", shape, scale, initval=start)
        return pm.Deterministic("sigma", unit * pt.sqrt(ratio))

    def declare_spread(self, given: Given, sigma: Any) -> Any:
        return 1.0

    def translate(self, given: Given, point: Given) -> tuple[Scales, Values, float]:
        variance = self.unit**2 * point["variance_ratio"]
        return Scales(np.sqrt(variance), 1.0), {"sigma2": variance}, 2 * np.log(self.unit)

    def propose(self, given: Given, data: Evidence, rng: Any) -> tuple[Scales, Values, Floats]:
        fit, misfit = data.ridge(1.0)
        scale = self.prior.b + (misfit + np.sum(fit**2, axis=1))[data.models] / 2
        shape = self.prior.a + self.likelihood.n / 2
        sigma, ratio, log_density = _inverse_gamma(shape, scale, self.unit, rng)
        return Scales(sigma, np.ones(len(sigma))), {"variance_ratio": ratio}, log_density

    def simulate(self, count: int, rng: np.random.Generator) -> Scales:
        return Scales(np.sqrt(self.prior.b / rng.gamma(self.prior.a, size=count)), np.ones(count))


class Independent(Normals):
    """Defaults that follow the data's scales, or the link's, and an exponential prior on σ."""

    @cached_property
    def moments(self) -> tuple[Floats, Floats, Floats]:
        rows, encoder = self.design.rows, self.design.encoder
        centre, sd_x, _ = _moments(rows.x, rows)
        if isinstance(self.likelihood, Family):
            level, sd_y = self.likelihood.null[0], 1.0
        else:
            (level,), (sd_y,), _ = _moments(rows.target[:, None], rows)
        mean, slopes = np.zeros(len(centre)), encoder.owner >= 0
        mean[~slopes], sd = level, 2.5 * sd_y / np.where(sd_x > 1e-13 * np.abs(centre), sd_x, 1)
        for values, given in [(mean, self.prior.mean), (sd, self.prior.sd)]:
            if isinstance(given, dict):
                values[:] = [given.get(*each) for each in zip(encoder.names, values, strict=True)]
            elif given is not None:
                values[slopes] = given
        return mean, sd, centre * slopes

    @property
    def _mean_sigma(self) -> float:
        return self.prior.sigma or self.unit

    def declare_sigma(self, unit: Any, public: bool) -> Any:
        ratio = pm.Exponential("noise", scale=pm.Data("noise_mean", self._mean_sigma) / unit)
        return pm.Deterministic("sigma", unit * ratio)

    def translate(self, given: Given, point: Given) -> tuple[Scales, Values, float]:
        sigma = self.unit * point["noise"]
        return Scales(sigma, 1 / sigma), {"sigma": sigma}, np.log(self.unit)

    def propose(self, given: Given, data: Evidence, rng: Any) -> tuple[Scales, Values, Floats]:
        fit, misfit = data.ridge((1e-12 * self.unit) ** 2)  # smaller gains are only rounding
        gain, explained = data.gain[:, None] ** 2, (fit * data.gain)[:, None] ** 2

        def height(t: Floats) -> Floats:
            variance = (self.unit * np.exp(t[..., None])) ** 2
            each = np.log1p(gain / variance) + explained / (variance + gain)
            deviance = each.sum(axis=2) + misfit[:, None] / variance[..., 0]
            prior = t - np.exp(t) * self.unit / self._mean_sigma
            return prior - self.likelihood.n * t - deviance / 2

        t, step, log_density = on_a_grid(height, (-40, 12), 4, data, rng)
        # Draws that share a grid are spread over its cells, or σ's quantiles would be its nodes.
        shared = np.bincount(data.models)[data.models] > 1
        t += np.where(shared, step * rng.uniform(-0.5, 0.5, len(t)), 0)
        return Scales(self.unit * np.exp(t), np.exp(-t) / self.unit), {"noise": t}, log_density

    def simulate(self, count: int, rng: np.random.Generator) -> Scales:
        sigma = rng.exponential(self._mean_sigma, count)
        return Scales(sigma, 1 / sigma)


class Standardised(Normals):
    """A logistic classifier's prior, which by default is stated for standardised columns."""

    @cached_property
    def moments(self) -> tuple[Floats, Floats, Floats]:
        rows, encoder = self.design.rows, self.design.encoder
        mean, sd = self.prior.moments(encoder.names, encoder.has_intercept)
        if not self.prior.standardise:
            return mean, sd, np.zeros(len(mean))
        centre, scale, _ = _moments(rows.x, rows)
        scale = np.where(np.ptp(rows.x, axis=0) > 1e-13 * np.abs(centre), scale, 1.0)
        return mean / scale, sd / scale, centre * (encoder.owner >= 0)


# By exact type, since a subclass of a prior is another prior.
PRIORS: dict[type, type[Coefficients]] = {
    **dict.fromkeys(MIXINGS, GFamily),
    priors.EmpiricalBayes: EmpiricalBayes,
    priors.Flat: Coefficients,
    priors.Anova: Anova,
    priors.Normal: KnownSigma,
    priors.NIG: NormalInverseGamma,
    priors.Independent: Independent,
    LogisticNormal: Standardised,
}
