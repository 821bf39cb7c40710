"""The likelihood, the terms and the prior on the coefficients, as a design and a prior ask."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from bayesreg import priors
from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._core.families import FAMILIES, NORMAL, SIGMA, Family, Normal, Parameter
from bayesreg._data.design.design import Design
from bayesreg._display.wording import listing
from bayesreg._models.coefficients.anova import AnovaCoefficients, log_scale_density
from bayesreg._models.coefficients.base import Coefficients, Metric, Null, all_have_intercepts
from bayesreg._models.coefficients.conjugate import ConjugateCoefficients
from bayesreg._models.coefficients.flat import FlatCoefficients
from bayesreg._models.coefficients.g import GCoefficients
from bayesreg._models.coefficients.independent import (
    ClassifierCoefficients,
    IndependentCoefficients,
)
from bayesreg._models.likelihoods.newton import Responses
from bayesreg._models.likelihoods.refusals import check_responses
from bayesreg._models.solvers.blocked import Blocked
from bayesreg._models.solvers.nested import Nested
from bayesreg._models.solvers.reduced import Plain, Reduced
from bayesreg._models.solvers.reweighted import Reweighted
from bayesreg._models.terms.covariance import Covariance
from bayesreg.priors import Prior
from bayesreg.priors._groups import GroupPrior
from bayesreg.priors._parse import as_group_prior

_MOST_SAMPLED = 1000  # crossed effects
COEFFICIENTS: list[type[Coefficients]] = [
    ConjugateCoefficients,
    FlatCoefficients,
    GCoefficients,
    IndependentCoefficients,
    AnovaCoefficients,
    ClassifierCoefficients,
]


@dataclass(frozen=True, eq=False)
class Parts:
    """y ~ likelihood(η), where η = α + Wγ + Xβ + Σ Z u + offset.

    ``optional`` marks which a model has of the terms that some listed formulas lack.
    """

    design: Design
    likelihood: Family
    coefficients: Coefficients
    _covariances: dict[bytes, Covariance] = field(default_factory=dict)
    _solvers: dict[bytes, Blocked] = field(default_factory=dict)

    @classmethod
    def of(cls, design: Design, prior: Prior) -> Self:
        """Choose the parts, or refuse a combination that has no meaning. Nothing is fitted yet."""
        encoder = design.encoder
        likelihood = FAMILIES["binomial"] if encoder.classes else encoder.schema.family or NORMAL
        kind = next((each for each in COEFFICIENTS if each.takes(prior)), None)
        if kind is None:
            raise BayesregError(
                f"There is no prior {prior.name} on coefficients. Use one from bayesreg.priors; "
                "for a prior of your own on g, subclass priors.MixtureOfG."
            )
        _check_combination(design, likelihood, prior)
        if encoder.schema.family is not None and design.has_rows:
            check_responses(design, likelihood, prior)
        return cls(design, likelihood, kind.of(design, prior, partial(_null, design, likelihood)))

    @property
    def is_gaussian(self) -> bool:
        """Whether the likelihood is, so that the coefficients and effects have closed forms."""
        return type(self.likelihood) is Normal

    @cached_property
    def responses(self) -> Responses:
        """The likelihood on the fitted rows."""
        return Responses.of(self.likelihood, self.design.rows)

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        """The likelihood's parameters, with the priors that they have beside this one."""
        improper = self.coefficients.evidence_scale == "g"

        def beside(each: Parameter) -> Parameter:
            if each.flat and improper:
                return each._replace(
                    log_density=np.zeros_like, words="flat priors on the cutpoints"
                )
            return each._replace(log_density=self._of_sigma) if each is SIGMA else each

        return tuple(map(beside, self.likelihood.parameters))

    def _of_sigma(self, sigma: Floats) -> Floats:
        # An improper evidence has the constant of p(σ²) = 1/σ², which is p(σ) = 2/σ.
        constant = np.log(2) if self.coefficients.evidence_scale == "g" else 0.0
        return self.coefficients.log_sigma_density(sigma) + constant

    @property
    def group_prior(self) -> GroupPrior | None:
        """The prior on each λ, unless that is part of the prior anova."""
        if isinstance(self.coefficients, AnovaCoefficients):
            return None
        return as_group_prior(self.design.encoder.schema.group_prior)

    @property
    def formulas(self) -> Bools:
        """Each formula's ``optional``."""
        return self.design.encoder.listed[:, len(self.design.encoder.names) :]

    def by_terms(self, models: Bools) -> Iterator[tuple[Ints, Bools]]:
        """Yield positions among models that have the same terms, with their ``optional``."""
        marks = models[:, len(self.design.encoder.names) :]
        for optional in np.unique(marks, axis=0)[::-1] if marks.shape[1] else marks[:1]:
            yield np.flatnonzero((marks == optional).all(axis=1)), optional

    def covariance(self, optional: Bools) -> Covariance:
        """Return a model's terms. In a family, the rows' precisions are the null Fisher weights."""
        if (key := optional.tobytes()) not in self._covariances:
            prior, density = self.coefficients.prior, self.group_prior
            log_density: Callable[[Floats], Floats] = (
                density.log_density if density else partial(log_scale_density, scale=prior.random)
            )
            # Without a σ to learn, a group for each row is no rival to the noise.
            known_noise = isinstance(prior, priors.Normal) or not self.likelihood.has_sigma
            found = Covariance.of(self.design, optional, log_density, known_noise)
            if (weights := self.coefficients.null.weights) is not None:
                found = replace(found, precision=positive(weights / found.counts))
                # Only Gaussian noise has the variance σ², of which an ICC is a share.
                found = replace(found, has_sigma=self.likelihood.name == NORMAL.name)
            self._covariances[key] = found
        return self._covariances[key]

    def solver(self, optional: Bools) -> Blocked:
        """Return the equations of [X y] under those terms. In a family, y is left at zero."""
        if (key := optional.tobytes()) not in self._solvers:
            rows, covariance = self.design.rows, self.covariance(optional)
            y = rows.target if self.is_gaussian else np.zeros(len(rows))
            columns = np.column_stack([rows.x - self.coefficients.origin, y])
            found = (Reweighted if covariance.spread else Blocked)(
                covariance, columns, nest=self.is_gaussian
            )
            if not self.is_gaussian and found.n_crossed > _MOST_SAMPLED:
                raise BayesregError(
                    f"Beside its largest factor, a {self.likelihood.title} model may have "
                    f"{_MOST_SAMPLED:,} effects of groups and controls, and this has "
                    f"{found.n_crossed:,}. Use fewer."
                )
            nested = not (self.is_gaussian or covariance.spread) and Nested.suits(found)
            self._solvers[key] = Nested(covariance, columns) if nested else found
        return self._solvers[key]

    @cached_property
    def plain(self) -> Plain:
        """The problem of a Gaussian likelihood and independent rows, which needs no rows."""
        return Plain.of(self.design.factor, self.coefficients.origin)

    def metric(self, optional: Bools, theta: Floats) -> Metric:
        """Return what gives a prior the whitened columns at some of (s, d) values of θ."""

        def at(draws: Ints) -> Reduced:
            if self.is_gaussian and self.design.encoder.dependence is None:
                return self.plain
            solver = self.solver(optional)
            rows = self.design.summary.n - solver.n_controls
            own = theta[draws] if theta.shape[1] else theta[:1]
            return Reduced(*solver.whiten(own), rows, self.coefficients.origin)

        return at


def positive(weights: Floats) -> Floats:
    """Return weights with none so small that a solver would lose its row altogether."""
    return np.maximum(weights, 1e-10 * weights.max())


def _null(design: Design, likelihood: Family) -> Null:
    if type(likelihood) is Normal:
        return Null(float(design.factor.means[-1]), None, design.summary.n)
    data = Responses.of(likelihood, design.rows)
    return Null(data.null[0], data.null_weights, data.observations)


def _check_combination(design: Design, likelihood: Family, prior: Prior) -> None:
    """Refuse what docs/models.md marks as refused."""
    encoder, dependence = design.encoder, design.encoder.dependence
    if len(classes := encoder.classes or ()) > 2:
        raise BayesregError(
            f"Logistic regression takes two classes, but {encoder.response} has "
            f"{len(classes)}: {listing(map(repr, classes), 12)}. Use the method lda, qda or "
            "qda-bayes or, for a number, use fit."
        )
    in_families = priors.G | priors.MixtureOfG | priors.Independent
    if encoder.schema.family is not None and not isinstance(prior, in_families):
        raise BayesregError(
            f"The {likelihood.title} family does not take the prior {prior.name}, which is "
            "defined for plain Gaussian noise. Use independent for normal priors on the "
            "coefficients, or g, zellner-siow, hyper-g, hyper-g-n, robust or your own prior on g."
        )
    if dependence is None:
        return
    if dependence.controls and not all_have_intercepts(design):
        raise BayesregError("Controls need an intercept. Put it back in the formula.")
    if isinstance(prior, priors.EmpiricalBayes) and len(dependence.terms) > len(
        dependence.controls
    ):
        raise BayesregError(
            "The prior empirical-bayes does not take group terms or ar1, nor s() or spread(), "
            "since its g would change with their hyperparameters. Use zellner-siow or hyper-g."
        )
