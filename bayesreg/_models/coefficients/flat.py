"""The reference prior: flat in the coefficients, and p(σ²) = 1/σ²."""

import numpy as np

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError, NoPosteriorError
from bayesreg._models.coefficients.base import EVERY_NODE, Improper, Metric, log_scale_integral
from bayesreg._models.solvers.reduced import Reduced, log_diagonal
from bayesreg._models.solvers.stack import Centring, DenseRoot, Stack
from bayesreg.priors import Flat


class FlatCoefficients(Improper[Flat]):
    """Generalised least squares. Its evidence weighs values of θ, and cannot compare models."""

    declarations = (Flat,)
    evidence_scale = None

    def condition(
        self, data: Reduced, extra: Floats, columns: Ints, nodes: int = EVERY_NODE
    ) -> Stack:
        """Return the posteriors, with the restricted likelihoods as their evidences."""
        (m, k), intercept = columns.shape, self.design.encoder.has_intercept
        intercept = intercept and k > 0 and columns[0, 0] == 0
        fit, df, slopes = data.fit(columns, intercept), data.rows - k, columns[:, int(intercept) :]
        if np.any(fit.rss == 0):
            raise NoPosteriorError(
                "The model fits the response exactly, so the posterior of σ does not exist under "
                "the prior flat. Use least_squares, or a proper prior such as nig."
            )
        centring = data.centring(slopes) if intercept else Centring(data.origin)
        log = log_scale_integral(df, fit.rss) + log_diagonal(fit.root).sum(axis=1)
        log += (np.log(centring.variance) if intercept else 0) / 2 - data.each(data.log_det, m) / 2
        slopes, root = slopes.repeat(len(data), axis=0), DenseRoot(fit.root)
        return Stack.unshrunk(slopes, log, fit.coefficients, root, fit.rss / df, df, centring)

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
