"""The reference prior: flat in the coefficients, and p(σ²) = 1/σ²."""

import numpy as np

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError, NoPosteriorError
from bayesreg._models.coefficients.base import Coefficients, Metric
from bayesreg._models.solvers.reduced import Reduced, log_diagonal
from bayesreg._models.solvers.stack import Stack
from bayesreg.priors import Flat


class FlatCoefficients(Coefficients[Flat]):
    """Generalised least squares. Its evidence weighs values of θ, and cannot compare models."""

    declarations = (Flat,)
    evidence_scale = None

    def condition(
        self, data: Reduced, extra: Floats, columns: Ints, nodes: int | None = None
    ) -> Stack:
        """Return the posteriors, with the restricted likelihoods as their evidences."""
        intercept = self.design.encoder.has_intercept and 0 in columns[0]
        fit, df = data.fit(columns, intercept), data.rows - columns.shape[1]
        if np.any(fit.rss == 0):
            raise NoPosteriorError(
                "The model fits the response exactly, so the posterior of σ does not exist under "
                "the prior flat. Use least_squares, or a proper prior such as nig."
            )
        mean, root = fit.coefficients, fit.root
        if intercept:
            null, shift, root = data.with_intercept(columns, mean, root)
            mean = null + shift
        log = data.log_evidence(df, fit.rss) + log_diagonal(root).sum(axis=1)
        own, noise = columns.repeat(len(data), axis=0), fit.rss[:, None] / df
        return Stack(own, log, data.origin, df, mean, root, np.ones_like(noise), noise)

    def draw(
        self, columns: Bools, sigma: Floats, metric: Metric, rng: np.random.Generator
    ) -> Floats:
        """Refuse, since every part of this prior is improper."""
        if self.design.encoder.classes is not None:
            raise BayesregError("Maximum likelihood has no prior. Use the method logistic.")
        raise BayesregError(
            "The prior flat gives the coefficients no distribution, so nothing can be drawn from "
            "it. Use another, such as independent or the default, zellner-siow."
        )

    def log_density(self, columns: Bools, sigma: Floats, metric: Metric, held: Floats) -> Floats:
        """Return zeros."""
        return np.zeros(len(columns))
