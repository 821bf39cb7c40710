"""The linear model under the reference prior."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError, NoPosteriorError
from bayesreg._core.factor import Factor
from bayesreg._core.subsets import solve_models
from bayesreg._models.interface import LeftOut, PriorDraws
from bayesreg._models.linear.base import LinearModels
from bayesreg._models.linear.extreme_rows import under_fixed_prior
from bayesreg._models.linear.leave_one_out import leave_out
from bayesreg._models.linear.stack import Centring, DenseRoot, Stack
from bayesreg.priors import Flat


class FlatModels(LinearModels[Flat]):
    """Posteriors whose intervals are those of least squares."""

    priors = (Flat,)

    @property
    def evidence_scale(self) -> None:
        """An improper prior on the slopes has no evidence."""

    def leave_one_out(self, columns: Bools, log_prior: Floats) -> LeftOut:
        """Predict each row from the others."""
        return leave_out(self, columns, log_prior, partial(under_fixed_prior, self.stack))

    def draw_prior(self, columns: Bools, rng: np.random.Generator) -> PriorDraws:
        """Refuse, since every part of this prior is improper."""
        raise BayesregError(
            "The prior flat gives the coefficients no distribution, so nothing can be drawn from "
            "it. Use another, such as independent or the default, zellner-siow."
        )

    def log_prior(self, columns: Bools, draws: Mapping[str, Floats]) -> Floats:
        """Return log p(coefficients, σ), which is that of 1/σ."""
        return -np.log(draws["sigma"])

    def stack(self, factor: Factor, columns: Ints, intercept: bool) -> Stack:
        """Return the posteriors of models of one size."""
        df = factor.n - columns.shape[1]
        fit = solve_models(factor, columns, intercept)
        if np.any(fit.rss == 0):
            raise NoPosteriorError(
                "The model fits the response exactly, so the posterior of σ does not exist under "
                "the prior flat. Use least_squares, or a proper prior such as nig."
            )
        return Stack.conjugate(
            columns[:, int(intercept) :],
            np.full(len(columns), np.nan),
            fit.coefficients,
            DenseRoot(fit.root),
            fit.rss / df,
            df,
            Centring.of(factor) if intercept else Centring(np.zeros(len(factor.means) - 1)),
        )
