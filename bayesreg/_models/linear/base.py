"""What the linear models share: all that they need is the design's triangular factor."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bayesreg import priors
from bayesreg._core.arrays import Arrays, Bools, Floats, Ints
from bayesreg._core.components import Components
from bayesreg._core.factor import Factor
from bayesreg._core.joint import Joint
from bayesreg._core.subsets import batches, max_log_likelihood, residuals_and_ranks
from bayesreg._display.cautions import Caution
from bayesreg._models.interface import ModelClass, ModelScores, pass_seconds
from bayesreg._models.linear import cautions
from bayesreg._models.linear.aliasing import check_rank, naming_aliases
from bayesreg._models.linear.dependence import saturation
from bayesreg._models.linear.stack import Stack
from bayesreg._models.residual_tests import (
    MOST_COLUMNS,
    Found,
    tested_for_dependence,
    varied_response,
)
from bayesreg.priors import Prior


@dataclass(frozen=True, eq=False)
class LinearModels[P: Prior](ModelClass[P]):
    """Models whose posteriors are a `Stack`."""

    title = "Gaussian linear model"
    is_least_squares = True

    @property
    def most_refitted(self) -> int:
        """The most models that an average refits."""
        return 2**22

    @property
    def alternatives(self) -> list[Prior]:
        """The whole g family, with a fixed g at both n and the benchmark max(n, p²)."""
        encoder = self.design.encoder
        benchmark = int(encoder.candidates[:, encoder.owner >= 0].sum(axis=1).max()) ** 2
        mixed = [priors.HyperG(), priors.HyperGN(), priors.Robust(), priors.EmpiricalBayes()]
        larger = [priors.G(benchmark)] if benchmark > self.design.summary.n else []
        return [priors.ZellnerSiow(), priors.G(), *mixed, *larger]

    @abstractmethod
    def stack(self, factor: Factor, columns: Ints, intercept: bool) -> Stack:
        """Return the posteriors of m models with the (m, k) coefficients ``columns``.

        With ``intercept``, each model's first coefficient is the intercept.
        """

    def _batches(self, columns: Bools) -> Iterator[tuple[Ints, Ints, bool]]:
        return batches(self.design.factor, columns, self.design.encoder.has_intercept)

    def condition(self, columns: Bools) -> Iterator[tuple[Ints, Stack]]:
        """Yield positions among the models, with those models' posteriors."""
        for rows, own, intercept in self._batches(columns):
            with naming_aliases(self.design):
                stack = self.stack(self.design.factor, own, intercept)
            yield rows, stack

    def score(self, columns: Bools) -> ModelScores:
        """Score m models."""
        factor, found = self.design.factor, np.zeros((4, len(columns)))
        with naming_aliases(self.design):
            for rows, own, intercept in self._batches(columns):
                found[:, rows] = self._score(own, intercept)
        evidence, rss, ranks, rounding = found
        return ModelScores(evidence, max_log_likelihood(factor, rss), ranks + 1, rounding)

    def _score(self, columns: Ints, intercept: bool) -> tuple[np.ndarray, ...]:
        """Return the log evidences, residual sums of squares, ranks and rounding errors."""
        factor, (m, k) = self.design.factor, columns.shape
        rss, ranks = np.full((2, m), np.nan)
        if k < factor.n:
            rss, ranks = residuals_and_ranks(factor, columns, intercept)
        return self.stack(factor, columns, intercept).log_evidence, rss, ranks, np.zeros(m)

    def check_identified(self) -> None:
        """Refuse columns that the data cannot tell apart."""
        check_rank(self.design)

    def seconds(self, models: int) -> float:
        """Return roughly the time to fit some models, which share one factor."""
        rows = pass_seconds(self.design) + 2e-6 * self.design.summary.n
        return 4e-3 + rows + 1e-4 * min(models, 2**20)

    def mean_fit(self, posterior: Joint) -> tuple[float, float]:
        """Return the posterior mean's residual sum of squares and degrees of freedom, Σ ∂ŷᵢ/∂yᵢ.

        Given the model and g the fit is linear, and they are tr(S). Letting the data weigh models
        and values of g adds the posterior covariance of the residuals with the residuals over σ².
        """
        factor, first, squares = self.design.factor, posterior.first, np.zeros(())
        assert isinstance(first, Stack)
        centred = first.centring.variance > 0
        matrix = factor.r if centred else factor.uncentred
        residual, scaled = np.zeros((2, len(matrix)))
        for stack, p in posterior.parts:
            assert isinstance(stack, Stack)
            x = np.swapaxes(matrix.T[stack.columns], 1, 2)
            fitted = np.einsum("mik,mk->mi", x, stack.shift)
            left = matrix[:, -1] - fitted
            by = [p * stack.expect(stack.v**power / stack.noise) for power in range(3)]
            squares += p @ (centred + stack.expect(stack.u) * stack.root.variance(x).sum(axis=1))
            squares += np.sum(by[0] @ left**2 + 2 * by[1] @ (left * fitted) + by[2] @ fitted**2)
            residual += p @ left + p * stack.expect(stack.v) @ fitted
            scaled += by[0] @ left + by[1] @ fitted
        return float(residual @ residual), float(squares - residual @ scaled)

    def log_posterior(self, posterior: Components, values: Mapping[str, Floats]) -> Floats:
        """Return log p(coefficients, sigma2 | g, y). A value that is fixed is absent."""
        assert isinstance(posterior, Stack)
        return posterior.log_density(values["coefficients"], values.get("sigma2"), values.get("g"))

    def warnings(self, posterior: Components) -> list[Caution]:
        """Compare the posterior with least squares."""
        assert isinstance(posterior, Stack)
        found = cautions.other_family(self.design, with_offset=True)
        return found + cautions.prior_and_rounding(self.design, self.prior, posterior)

    def doubts(self) -> list[Caution]:
        """Name columns that are nearly aliased."""
        return cautions.near_aliases(self.design)

    def diagnose(self) -> list[Caution]:
        """Look for dependence and other patterns in the residuals."""
        return [*saturation(self.design), *cautions.residual_patterns(self.design, dependence=True)]

    def examine(self, posterior: Joint, raised: Sequence[Caution]) -> Found:
        """Return the aspects that `diagnose` covers, which are all of them."""
        design = self.design
        if len(design.encoder.names) > MOST_COLUMNS or not varied_response(design):
            return {}
        names = ["Outliers", "Influence", *["Shape", "Spread"] * bool(design.encoder.terms)]
        return tested_for_dependence(design) | dict.fromkeys(names)

    def state(self, columns: Bools) -> Arrays:
        """Return nothing, since a design is always saved with its factor."""
        return {}
