"""The linear model under Zellner's g-prior, with g fixed, maximised or integrated out."""

from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from typing import Self

import numpy as np

from bayesreg import priors
from bayesreg._core.accuracy import CLOSED_FORM, Accuracy
from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.components import Components
from bayesreg._core.errors import BayesregError
from bayesreg._core.factor import Factor
from bayesreg._core.subset_tree import SubsetTree
from bayesreg._core.subsets import Solution, max_log_likelihood, solve_models
from bayesreg._data.design import Design
from bayesreg._models.curves import (
    CURVES,
    Curve,
    IntegratedG,
    MaximisedG,
    PriorCurve,
    Shrinkage,
    curve_of,
    log_bayes_factor,
    null_log_evidence,
)
from bayesreg._models.g_prior import SlopePrior
from bayesreg._models.interface import LeftOut, ModelScores, PriorDraws
from bayesreg._models.linear.aliasing import naming_aliases
from bayesreg._models.linear.base import LinearModels
from bayesreg._models.linear.extreme_rows import under_g
from bayesreg._models.linear.leave_one_out import check_rows, leave_out, reach
from bayesreg._models.linear.stack import Centring, DenseRoot, Stack
from bayesreg.priors._g import GPrior


class GModels(LinearModels[GPrior]):
    """Least squares, shrunk by g / (1 + g)."""

    priors = (
        priors.G,
        priors.ZellnerSiow,
        priors.HyperG,
        priors.HyperGN,
        priors.Robust,
        priors.EmpiricalBayes,
    )

    @classmethod
    def suits(cls, design: Design, prior: object) -> bool:
        """Take a user's own prior on g too."""
        return isinstance(prior, tuple(CURVES))

    @classmethod
    def of(cls, design: Design, prior: GPrior) -> Self:
        """Refuse a formula without an intercept."""
        if not (design.encoder.has_intercept and design.encoder.candidates[:, 0].all()):
            raise BayesregError(
                f"The prior {prior.name} needs an intercept. Put it back in the formula, "
                "or use the prior flat, normal or nig."
            )
        return cls(design, prior)

    @cached_property
    def g(self) -> PriorCurve:
        """How g is dealt with."""
        return curve_of(self.prior)

    @property
    def curve(self) -> tuple[Factor, PriorCurve]:
        """What the compiled searches need."""
        return self.design.factor, self.g

    @property
    def accuracy(self) -> Accuracy:
        """How one model's evidence and posterior are obtained."""
        mixed = isinstance(self.g, IntegratedG)
        return Accuracy("exact", "quadrature over g") if mixed else CLOSED_FORM

    @property
    def evidence_scale(self) -> str:
        """The family shares the arbitrary constant of its flat priors."""
        return "g"

    @property
    def evidence_is_maximum(self) -> bool:
        """Whether g is chosen to maximise the evidence."""
        return isinstance(self.g, MaximisedG)

    def score(self, columns: Bools) -> ModelScores:
        """Score m models from their sums of squares."""
        factor, sizes = self.design.factor, np.count_nonzero(columns, axis=1)
        evidence = np.full(len(columns), null_log_evidence(factor))
        rss, explained, error = np.empty((3, len(columns)))
        if tree := SubsetTree.of(factor, columns):
            (rss, explained), error[:] = tree.sums_of_squares(), tree.error
        else:
            for rows, _, fit in self._solve_each(columns):
                rss[rows], explained[rows], error[rows] = fit.rss, fit.explained, fit.error
        rho = rss / (rss + explained)
        for size in np.flatnonzero(np.bincount(sizes)).tolist():
            own = sizes == size
            evidence[own] += self.g.thinly(factor.n, size - 1, rho[own], 0).log_bayes_factor
        return ModelScores(evidence, max_log_likelihood(factor, rss), sizes + 1.0, factor.n * error)

    def _solve_each(self, columns: Bools) -> Iterator[tuple[Ints, Ints, Solution]]:
        for rows, own, _ in self._batches(columns):
            with naming_aliases(self.design):
                fit = solve_models(self.design.factor, own, intercept=True)
            yield rows, own, fit

    def condition_thinly(self, columns: Bools, size: int) -> Iterator[tuple[Ints, Stack]]:
        """Yield positions among the models, with their posteriors on ``size`` values of g."""
        factor = self.design.factor
        tree = SubsetTree.of(factor, columns)
        for rows, own, fit in tree.solutions(columns) if tree else self._solve_each(columns):
            rho = fit.rss / (fit.rss + fit.explained)
            g = self.g.thinly(factor.n, own.shape[1] - 1, rho, size)
            yield rows, _stack(factor, own, fit, g).thinned(size)

    def stack(self, factor: Factor, columns: Ints, intercept: bool) -> Stack:
        """Return the posteriors of models of one size."""
        return shrunk(factor, self.g, columns)

    def leave_one_out(self, columns: Bools, log_prior: Floats) -> LeftOut:
        """Predict each row from the others, skipping models that no one row could revive."""
        check_rows(self.design, 3)
        if len(columns) > 1 and len(self.design.rows) > 500:
            logs = log_prior + self.score(columns).log_evidence
            kept = logs - logs.max() > -reach(self.design) - 30 - np.log(len(columns))
            columns, log_prior = columns[kept], log_prior[kept]
        nodes = 64 if isinstance(self.g, IntegratedG) else 4
        return leave_out(self, columns, log_prior, partial(under_g, self.g), nodes)

    def draw_prior(self, columns: Bools, rng: np.random.Generator) -> PriorDraws:
        """Draw g and the slopes. The intercept and σ have improper priors, so they are held."""
        factor = self.design.factor
        slopes, level = SlopePrior(factor, self.g, factor.n), factor.means[-1]
        sigma = np.sqrt(factor.tss / (factor.n - 1))
        coefficients = sigma * slopes.draw(columns, rng)
        coefficients[:, 0] = level - coefficients @ factor.means[:-1]
        held = {
            "Intercept": f"the centred intercept, at the response's mean of {level:.4g}",
            "sigma": f"σ, at the response's sd of {sigma:.4g}",
        }
        values = {"coefficients": coefficients, "sigma": np.full(len(columns), sigma)}
        return PriorDraws(values, held | slopes.held)

    def log_prior(self, columns: Bools, draws: Mapping[str, Floats]) -> Floats:
        """Return log p(coefficients, σ), with g integrated out and p(σ) = 1/σ."""
        factor, sigma = self.design.factor, draws["sigma"]
        slopes = draws["coefficients"] / sigma[:, None]
        density = SlopePrior(factor, self.g, factor.n).log_density(columns, slopes)
        return density - (1 + np.count_nonzero(slopes[:, 1:], axis=1)) * np.log(sigma)

    def log_posterior(self, posterior: Components, values: Mapping[str, Floats]) -> Floats:
        """Return log p(coefficients, sigma2, g | y). ``g`` is absent unless it has a prior."""
        density = super().log_posterior(posterior, values)
        if "g" not in values:
            return density
        assert isinstance(posterior, Stack)
        g, n, k = values["g"], self.design.factor.n, posterior.columns.shape[1]
        rho = posterior.floor / (posterior.floor + posterior.slope)
        joint = log_bayes_factor(g, n, k, rho) + self.g.prior.log_density(g, n, k)
        return density + joint - self.g.shrinkage(n, k, rho).log_bayes_factor

    def shrinkage(self, posterior: Components) -> float | None:
        """Return the posterior mean of g / (1 + g), if there are slopes."""
        assert isinstance(posterior, Stack)
        return float(posterior.expect(posterior.u)[0]) if posterior.columns.size else None


def shrunk(factor: Factor, curve: Curve, columns: Ints) -> Stack:
    """Return the posteriors of models of one size, whose first column is the intercept."""
    null_log_evidence(factor)  # refuses a constant response
    fit = solve_models(factor, columns, intercept=True)
    g = curve.shrinkage(factor.n, columns.shape[1] - 1, fit.rss / (fit.rss + fit.explained))
    return _stack(factor, columns, fit, g)


def _stack(factor: Factor, columns: Ints, fit: Solution, g: Shrinkage) -> Stack:
    df = factor.n - 1
    return Stack(
        columns=columns[:, 1:],
        log_evidence=null_log_evidence(factor) + g.log_bayes_factor,
        shift=fit.coefficients,
        root=DenseRoot(fit.root),
        weights=g.weights,
        u=g.u,
        v=g.v,
        floor=fit.rss / df,
        slope=fit.explained / df,
        df=df,
        centring=Centring.of(factor),
    )
