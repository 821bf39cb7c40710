"""The fast path for a Gaussian likelihood and independent rows, which needs only their factor."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from bayesreg._core.accuracy import CLOSED_FORM, Accuracy
from bayesreg._core.arrays import Arrays, Bools, Floats, Ints
from bayesreg._core.blocks import CACHED, blocks
from bayesreg._core.components import Components
from bayesreg._core.errors import BayesregError
from bayesreg._core.factor import Factor
from bayesreg._core.joint import Joint
from bayesreg._core.progress import progress
from bayesreg._core.subset_tree import SubsetTree
from bayesreg._core.subsets import Solution, batches, max_log_likelihood, residuals_and_ranks
from bayesreg._data.design.rows import Rows
from bayesreg._display.cautions import Caution
from bayesreg._models.coefficients.curves import (
    IntegratedG,
    PriorCurve,
    Shrinkage,
    log_bayes_factor,
    null_log_evidence,
)
from bayesreg._models.coefficients.g import GCoefficients, Shrunk
from bayesreg._models.coefficients.independent import NormalCoefficients
from bayesreg._models.exact.conflict import near_aliases, prior_and_rounding
from bayesreg._models.exact.extreme_rows import Remainders, reach, under_g
from bayesreg._models.exact.principal_axes import Axes
from bayesreg._models.method import KINDS_OF_NUMBER, Method, pass_seconds
from bayesreg._models.posterior.leave_one_out import Omitted, RowMeans, check_rows, check_work, omit
from bayesreg._models.results import LeftOut, ModelScores
from bayesreg._models.solvers.aliasing import check_rank, naming_aliases
from bayesreg._models.solvers.reduced import Plain
from bayesreg._models.solvers.stack import Stack


@dataclass(frozen=True, eq=False)
class FromFactor(Method):
    """There is no θ, so every model is a subset of one triangular factor's columns.

    Under the g family, subsets share their arithmetic in a tree, or in the compiled searches.
    Under ``independent``, σ is integrated along each model's principal axes.
    """

    @property
    def _g(self) -> PriorCurve | None:
        coefficients = self.parts.coefficients
        return coefficients.curve if isinstance(coefficients, GCoefficients) else None

    @property
    def curve(self) -> tuple[Factor, PriorCurve] | None:
        """What the compiled searches need."""
        return None if self._g is None else (self.design.factor, self._g)

    @property
    def accuracies(self) -> Mapping[str, Accuracy]:
        """Every number is exact."""
        way = CLOSED_FORM
        if isinstance(self._g, IntegratedG):
            way = Accuracy("exact", "quadrature over g")
        elif self.parts.coefficients.varies_sigma:
            way = Accuracy("exact", "quadrature over σ")
        return dict.fromkeys(KINDS_OF_NUMBER, way)

    @property
    def most_refitted(self) -> int:
        """About a minute's worth."""
        return 2**20 if self.parts.coefficients.varies_sigma else 2**22

    def seconds(self, models: int) -> float:
        """Return roughly the time to fit some models, which share one factor."""
        rows = pass_seconds(self.design) + 2e-6 * self.design.summary.n
        each = 2e-4 if self.parts.coefficients.varies_sigma else 1e-4
        return 4e-3 + rows + each * min(models, 2**20)

    def check_identified(self) -> None:
        """Refuse columns that the data cannot tell apart, unless the prior can."""
        if self.parts.coefficients.needs_full_rank:
            check_rank(self.design)

    def _batches(self, columns: Bools) -> Iterator[tuple[Ints, Ints, bool]]:
        return batches(self.design.factor, columns, self.design.encoder.has_intercept)

    def _posteriors(self, data: Plain, columns: Ints) -> Stack:
        coefficients = self.parts.coefficients
        if isinstance(coefficients, NormalCoefficients):
            return Axes.of(data, coefficients.scales, columns)
        with naming_aliases(self.design):
            return coefficients.condition(data, np.zeros((1, 0)), columns)

    def condition(self, columns: Bools) -> Iterator[tuple[Ints, Stack]]:
        """Yield positions among the models, with their posteriors."""
        for rows, own, _ in self._batches(columns):
            yield rows, self._posteriors(self.parts.plain, own)

    def _solve_each(self, columns: Bools) -> Iterator[tuple[Ints, Ints, Solution]]:
        for rows, own, _ in self._batches(columns):
            with naming_aliases(self.design):
                fit = self.parts.plain.fit(own, intercept=True)
            yield rows, own, fit

    def condition_thinly(self, columns: Bools, size: int) -> Iterator[tuple[Ints, Components]]:
        """Yield positions among the models, with their posteriors on ``size`` values of g or σ."""
        prior, data = self.parts.coefficients, self.parts.plain
        if not isinstance(prior, GCoefficients):
            yield from super().condition_thinly(columns, size)
            return
        tree = SubsetTree.of(self.design.factor, columns)
        for rows, own, fit in tree.solutions(columns) if tree else self._solve_each(columns):
            g = prior.shrinkage(data, own.shape[1] - 1, fit.rss, fit.explained, size)
            yield rows, Shrunk.of(data, own, fit, g)

    def score(self, columns: Bools) -> ModelScores:
        """Score m models."""
        if isinstance(prior := self.parts.coefficients, GCoefficients):
            return self._score_by_curve(columns, prior)
        factor, (evidence, rss, ranks) = self.design.factor, np.full((3, len(columns)), np.nan)
        for rows, own, intercept in self._batches(columns):
            evidence[rows] = self._posteriors(self.parts.plain, own).log_evidence
            if own.shape[1] < factor.n:
                rss[rows], ranks[rows] = residuals_and_ranks(factor, own, intercept)
        return ModelScores(evidence, max_log_likelihood(factor, rss), ranks + 1)

    def _score_by_curve(self, columns: Bools, prior: GCoefficients) -> ModelScores:
        factor, sizes = self.design.factor, np.count_nonzero(columns, axis=1)
        evidence = np.full(len(columns), null_log_evidence(factor))
        rss, explained, error = np.empty((3, len(columns)))
        if tree := SubsetTree.of(factor, columns):
            (rss, explained), error[:] = tree.sums_of_squares(), tree.error
        else:
            for rows, _, fit in self._solve_each(columns):
                rss[rows], explained[rows], error[rows] = fit.rss, fit.explained, fit.error
        for size in np.flatnonzero(np.bincount(sizes)).tolist():
            own = sizes == size
            g = prior.shrinkage(self.parts.plain, size - 1, rss[own], explained[own], 1)
            evidence[own] += g.log_bayes_factor
        return ModelScores(evidence, max_log_likelihood(factor, rss), sizes + 1.0, factor.n * error)

    def leave_one_out(self, columns: Bools, log_prior: Floats) -> LeftOut:
        """Predict each row from the others. One that would lose digits is fitted afresh."""
        design, rows, way = self.design, self.design.rows, self.accuracies["log_evidence"]
        check_rows(design, 2 if self._g is None else 3)
        if self._g is not None and len(columns) > 1 and len(rows) > 500:
            # No one row could revive the other models.
            logs = log_prior + self.score(columns).log_evidence
            kept = logs - logs.max() > -reach(design) - 30 - np.log(len(columns))
            columns, log_prior = columns[kept], log_prior[kept]
        check_work(len(columns), len(rows), 4 if way == CLOSED_FORM else 64)
        sums, remainders = RowMeans(len(rows)), Remainders(rows)
        with progress("Leaving out each row", len(columns) * len(rows)) as advance:
            for chosen, whole in self.condition(columns):
                if whole.df <= 1:
                    raise BayesregError(
                        "With one row left out there is no residual left, so under the prior flat "
                        "the posterior does not exist. Use fewer terms or another prior."
                    )
                size = max(whole.weights.shape[1], whole.columns.shape[1])
                for run in blocks(len(chosen), size * len(rows), 2 * CACHED):
                    models = np.arange(len(chosen))[run]
                    part = whole.take(models)
                    log_weight = log_prior[chosen[models]] + part.log_evidence
                    for own in blocks(len(rows), size, 2 * CACHED):
                        some = np.arange(own.start, own.stop)
                        sums.add(some, log_weight, self._omit(part, rows, some, remainders))
                        advance(len(models) * len(some))
        return sums.result(way)

    def _omit(self, part: Stack, rows: Rows, some: Ints, remainders: Remainders) -> Omitted:
        x, y = rows.x[some] - part.origin, rows.target[some]
        loc, scale2 = part.project(x)
        found = omit(part, y[:, None, None] - loc, scale2, 1 / rows.precision[some, None, None])
        # Without a row of great leverage, g can have a second mode far beyond its nodes.
        extreme = ~found.resolved(0.0 if self._g is None else 0.02)
        for row in np.flatnonzero(extreme.any(axis=1)).tolist():
            which = np.flatnonzero(extreme[row])
            try:
                afresh = self._afresh(
                    part.take(which), remainders[some[row]], rows.take(some[[row]])
                )
            except BayesregError:  # the other rows have no posterior
                afresh = np.full((2, 1), np.nan)
            found.log_density[row, which], found.error[row, which] = afresh
        return found

    def _afresh(self, part: Stack, others: Factor, one: Rows) -> Floats:
        """Return a row's (2, m) log densities and errors, from the factor of the other rows."""
        if self._g is not None and isinstance(part, Shrunk):
            return under_g(self._g, part, others, one)
        rest = self._posteriors(Plain.of(others, part.origin), part.columns)
        fitted = np.vecdot(rest.weights, rest.project(one.x - rest.origin)[0][0])
        return np.stack([part.log_evidence - rest.log_evidence, one.target - fitted])

    def mean_fit(self, posterior: Joint) -> tuple[float, float]:
        """Return the posterior mean's residual sum of squares and degrees of freedom, Σ ∂ŷᵢ/∂yᵢ.

        Given the model, g and σ the fit is linear, and they are its leverages. Letting the data
        weigh those adds the posterior covariance of the residuals with the residuals over σ².
        """
        matrix, squares = self.parts.plain.matrix[0], 0.0
        residual, scaled = np.zeros((2, len(matrix)))
        for whole, p in posterior.parts:
            assert isinstance(whole, Stack)
            for some in blocks(len(p), len(matrix) * whole.weights.shape[1]):
                models = np.arange(len(p))[some]
                part = whole.take(models)
                loc, scale2 = part.project(matrix[:, :-1])
                left, weights = matrix[:, -1, None, None] - loc, p[models, None] * part.weights
                squares += float(np.sum(weights / part.noise * (scale2 + left**2).sum(axis=0)))
                residual += np.tensordot(left, weights)
                scaled += np.tensordot(left, weights / part.noise)
        return float(residual @ residual), squares - float(residual @ scaled)

    def log_posterior(self, posterior: Components, values: Mapping[str, Floats]) -> Floats:
        """Return one model's log p(coefficients, σ or σ², g | y). A fixed value is absent."""
        assert isinstance(posterior, Stack)
        factor, points = self.design.factor, values["coefficients"]
        if isinstance(posterior, Axes):
            sigma = values["sigma"]
            joint = posterior.log_joint([0], np.log(sigma)[None])[0] + factor.log_weight / 2
            given = replace(posterior, noise=sigma[None] ** 2).log_density(points)
            return given + joint - np.log(sigma) - posterior.log_evidence
        if self._g is None or "g" not in values or not isinstance(posterior, Shrunk):
            return posterior.log_density(points, values.get("sigma2"))
        g, n, k = values["g"][None], factor.n, posterior.columns.shape[1] - 1
        at_g = posterior.at(Shrinkage(0 * g, np.ones_like(g), g / (1 + g), 1 / (1 + g)))
        rho = posterior.rss[0] / (posterior.rss[0] + posterior.explained[0])
        joint = log_bayes_factor(g[0], n, k, rho) + self._g.prior.log_density(g[0], n, k)
        of_g = joint - self._g.shrinkage(n, k, rho).log_bayes_factor
        return of_g + at_g.log_density(points, values["sigma2"])

    def cautions(self, posterior: Components | None) -> list[Caution]:
        """Name columns that are nearly aliased, and compare a posterior with least squares."""
        if not isinstance(posterior, Stack):
            return near_aliases(self.design)
        return prior_and_rounding(self.parts.coefficients, posterior)

    def state(self, columns: Bools) -> Arrays:
        """Return nothing, since a design is always saved with its factor."""
        return {}
