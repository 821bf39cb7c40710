"""What a model hands back, apart from its posteriors."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesreg._core.accuracy import CLOSED_FORM, Accuracy
from bayesreg._core.arrays import Arrays, Floats
from bayesreg._core.factor import Factor
from bayesreg._display.cautions import Caution
from bayesreg._models.coefficients.curves import Curve


class ModelScores(NamedTuple):
    """An array with a value for each of m models.

    Attributes
    ----------
    log_evidence
        NaN under a prior that has none.
    log_likelihood, parameters
        The likelihood's maximum, and the number of parameters that are free in it.
    rounding
        How far rounding may have moved the log evidence.
    """

    log_evidence: Floats
    log_likelihood: Floats
    parameters: Floats
    rounding: Floats | float = 0.0

    def bic(self, n: int) -> Floats:
        """Return each model's BIC."""
        return self.parameters * np.log(n) - 2 * self.log_likelihood


class LeftOut(NamedTuple):
    """An array with a value for one observation of each row. One that does not exist is NaN.

    Attributes
    ----------
    residual, leverage
        From the fit to all the observations.
    error
        The observation less its predictive mean given the others.
    log_density
        log p(yᵢ | y₋ᵢ); None for a point estimate.
    """

    residual: Floats
    leverage: Floats
    error: Floats
    log_density: Floats | None = None
    accuracy: Accuracy = CLOSED_FORM
    cautions: tuple[Caution, ...] = ()
    distance: Floats | None = None  # Cook's, if it does not follow from Gaussian noise
    fitted_density: Floats | None = None  # log p(yᵢ | y), if `predict` does not give the same kind


class Refinement(NamedTuple):
    """What to add to m log evidences, with a record of the work for `Method.with_effort`."""

    change: Floats
    effort: Arrays
    cautions: tuple[Caution, ...]


class PriorDraws(NamedTuple):
    """Draws from the prior.

    Attributes
    ----------
    values
        As `Joint.draw` gives them: (s, K) ``coefficients``, and whatever else `replicate` needs.
    held
        What an improper prior cannot give, such as "Intercept" and "sigma", each with a phrase
        that says where it was held instead.
    """

    values: dict[str, Floats]
    held: dict[str, str]


class Slices(NamedTuple):
    """Linear problems, one at each of q values of some hyperparameters, that share a ``curve``.

    Attributes
    ----------
    factors
        A model's evidence is the sum of its evidences under these, times exp(``log_volume``).
    log_scale
        Its greatest likelihood at each is exp(``log_scale``) RSS^(-n/2), up to a constant.
    error
        Gives the relative error of such a sum, from its (q,) log evidences.
    """

    curve: Curve
    factors: list[Factor]
    log_volume: Floats
    log_scale: Floats
    error: Callable[[Floats], float]
