"""Independent normal priors that do not scale with σ, which has an exponential prior."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import ndtr

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._core.factor import Factor
from bayesreg._data.design.design import Design, Encoder
from bayesreg._models.coefficients.base import (
    Coefficients,
    Metric,
    NormalForm,
    Null,
    all_have_intercepts,
)
from bayesreg._models.coefficients.conjugate import update
from bayesreg._models.integration.climbing import Axis
from bayesreg._models.solvers.aliasing import factor_of
from bayesreg._models.solvers.reduced import Reduced
from bayesreg._models.solvers.stack import Stack
from bayesreg.priors import Independent, Prior
from bayesreg.priors._base import spread
from bayesreg.priors._independent import describe_on_link
from bayesreg.priors._logistic import LogisticNormal

WIDTH = 2.5  # a default prior sd, in sds of the response for each sd of a column


class Scales(NamedTuple):
    """The (K,) prior means and sds of the held coefficients, and the prior mean of any σ."""

    mean: Floats
    sd: Floats
    sigma: float = np.nan


class NormalCoefficients[P: Prior](Coefficients[P]):
    """Each coefficient is N(mean, sd²). A subclass gives the `scales`."""

    varies_sigma = True

    @property
    def scales(self) -> Scales:
        """The prior in numbers."""
        raise NotImplementedError

    @classmethod
    def of(cls, design: Design, prior: P, find_null: Callable[[], Null]) -> Self:
        """Refuse formulas that would hold the intercept in different places."""
        if design.encoder.has_intercept and not all_have_intercepts(design):
            raise BayesregError(
                f"Under the prior {prior.name}, all the formulas must have an intercept, or none."
            )
        return super().of(design, prior, find_null)

    @cached_property
    def _factor(self) -> Factor:
        if (schema := self.design.encoder.schema).reducible:
            return self.design.factor
        rows = self.design.rows
        if schema.has_sigma:
            return Factor.from_rows(rows.x, rows.target, rows.weights, rows.frequencies)
        return factor_of(rows)

    @cached_property
    def origin(self) -> Floats:
        """The columns' means, weighted as the rows are."""
        encoder = self.design.encoder
        return np.where(encoder.has_intercept & (encoder.owner >= 0), self._factor.means[:-1], 0.0)

    @cached_property
    def spreads(self) -> Floats:
        """The (K + 1,) sds of the columns and of y; NaN for one that is constant."""
        factor = self._factor
        lengths = np.hypot.reduce(factor.r, axis=0, initial=0)
        sd = lengths * np.sqrt(factor.n / max(factor.n - 1, 1) / factor.weight)
        return np.where(sd <= 1e-13 * np.abs(factor.means), np.nan, sd)

    def axes(self, columns: Ints) -> list[Axis]:
        """Return the range of the log of σ over its prior mean."""
        return [Axis(-25.0, 25.0)]

    def condition(
        self, data: Reduced, extra: Floats, columns: Ints, nodes: int | None = None
    ) -> Stack:
        """Return the posteriors, each given its σ."""
        scales, own, t = self.scales, columns.repeat(len(data), 0), data.each(extra, len(columns))
        sigma = scales.sigma * np.exp(t[:, 0])
        unit, misfit = update(data, columns, scales.mean[own], scales.sd[own] / sigma[:, None])
        log = unit.log_evidence - (data.rows - 1) * np.log(sigma) - misfit / sigma**2 / 2
        log += self.log_sigma_density(sigma)
        return replace(unit, log_evidence=log, noise=sigma[:, None] ** 2)

    def normal_form(self, metric: Metric, extra: Floats, columns: Ints) -> NormalForm:
        """Return one model's prior, which has no hyperparameters."""
        root, q = np.diag(1 / self.scales.sd[columns]), len(extra)
        return NormalForm(self.scales.mean[columns], np.tile(root, (q, 1, 1)), np.zeros(q))

    def draw_sigma(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw σ."""
        return rng.exponential(self.scales.sigma, count)

    def log_sigma_density(self, sigma: Floats) -> Floats:
        """Return the log density of σ."""
        return -sigma / self.scales.sigma - np.log(self.scales.sigma)

    def draw(
        self, columns: Bools, sigma: Floats, metric: Metric, rng: np.random.Generator
    ) -> Floats:
        """Draw the coefficients."""
        return rng.normal(self.scales.mean, self.scales.sd, columns.shape) * columns

    def log_density(self, columns: Bools, sigma: Floats, metric: Metric, held: Floats) -> Floats:
        """Return the log density of the coefficients."""
        mean, sd, _ = self.scales
        each = -(((held - mean) / sd) ** 2) / 2 - np.log(np.sqrt(2 * np.pi) * sd)
        return np.sum(each * columns, axis=1)

    def above(self, columns: Bools, weights: Floats, constant: float) -> Floats:
        """Return a tail of each model's Gaussian."""
        own, (mean, sd, _) = columns * (weights - weights[0] * self.origin), self.scales
        with np.errstate(divide="ignore", invalid="ignore"):
            return ndtr((own @ mean + constant) / np.linalg.norm(own * sd, axis=1))


class IndependentCoefficients(NormalCoefficients[Independent]):
    """The prior ``independent``, in the columns' own units, with defaults from the data."""

    declarations = (Independent,)

    @classmethod
    def of(cls, design: Design, prior: Independent, find_null: Callable[[], Null]) -> Self:
        """Check the names in the prior, and turn any list into a dict."""
        encoder, named = design.encoder, dict[str, Any]()
        if prior.sigma is not None and not encoder.schema.has_sigma:
            raise BayesregError(
                "This family has no σ, so leave sigma out of the prior independent."
            )
        for field in "mean", "sd":
            if isinstance(value := getattr(prior, field), tuple):
                values = spread(prior, field, encoder.names).tolist()
                named[field] = dict(zip(encoder.names, values, strict=True))
            elif isinstance(value, dict):
                spread(prior, field, [*encoder.names, *encoder.dropped], 0.0)
        return super().of(design, replace(prior, **named), find_null)

    def for_submodel(self, encoder: Encoder) -> Independent:
        """Return the prior without the coefficients that a submodel lacks."""
        named = {name: value for name, value in vars(self.prior).items() if isinstance(value, dict)}
        if self.design.positions(encoder) is None and any(named.values()):
            raise BayesregError(
                f"{encoder.formula} has other coefficients than those that the prior names. Fit it "
                "with a prior of its own."
            )
        kept: dict[str, Any] = {
            field: {name: value for name, value in values.items() if name in encoder.names} or None
            for field, values in named.items()
        }
        return replace(self.prior, **kept)

    def pinned(self) -> Independent:
        """Return the prior with the defaults that these rows give."""
        mean, sd, sigma = self.scales
        return Independent(mean, sd, None if np.isnan(sigma) else sigma)

    @cached_property
    def scales(self) -> Scales:
        """The prior, with what the user left out filled in."""
        encoder, prior, factor = self.design.encoder, self.prior, self._factor
        slopes, unit, sigma = encoder.owner >= 0, 1.0, np.nan
        if encoder.schema.has_sigma:
            unit = self.spreads[-1]
            sigma = prior.sigma or unit * np.sqrt(factor.weight / factor.n)
        defaults = {
            "mean": np.where(slopes, 0.0, self.null.level),
            "sd": WIDTH * unit / np.nan_to_num(self.spreads[:-1], nan=1.0),
        }
        for field, values in defaults.items():
            if isinstance(given := getattr(prior, field), dict):
                values[:] = [*map(given.get, encoder.names, values)]
            elif given is not None:
                values[slopes] = given
        if encoder.schema.has_sigma and np.isnan(defaults["sd"].sum() + sigma):
            raise BayesregError(
                "The response is constant, so the prior independent has no scale for its defaults. "
                "Use a prior that needs none, such as nig."
            )
        return Scales(defaults["mean"], defaults["sd"], float(sigma))

    def describe(self) -> str:
        """Return the prior in words."""
        family = self.design.encoder.schema.family
        if family is None or family.has_sigma:
            return self.prior.describe()
        return describe_on_link(self.prior, family.link_name)

    def alternatives(self) -> list[Prior]:
        """Return the defaults alone, and the g family."""
        return [Independent(), *super().alternatives()]


class ClassifierCoefficients(NormalCoefficients[LogisticNormal]):
    """The prior of ``classify``, which by default is on standardised columns."""

    declarations = ()  # `classify` reads its short form

    @classmethod
    def takes(cls, prior: Prior) -> bool:
        """Take the classifier's prior."""
        return isinstance(prior, LogisticNormal)

    @cached_property
    def origin(self) -> Floats:
        """The columns' means, if they are standardised."""
        return (
            super().origin if self.prior.standardise else np.zeros(len(self.design.encoder.names))
        )

    @cached_property
    def scales(self) -> Scales:
        """The prior in the columns' own units. A constant column is not scaled."""
        encoder = self.design.encoder
        mean, sd = self.prior.moments(encoder.names, encoder.has_intercept)
        unit = np.nan_to_num(self.spreads[:-1], nan=1.0) if self.prior.standardise else 1.0
        return Scales(mean / unit, sd / unit)

    def alternatives(self) -> list[Prior]:
        """Return a narrower prior and a wider one."""
        return [replace(self.prior, sd=sd) for sd in (1, 2.5, 10)]
