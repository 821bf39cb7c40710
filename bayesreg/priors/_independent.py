"""Normal priors in the data's units, which do not scale with σ."""

from dataclasses import dataclass

from bayesreg.priors._base import OneOrEach, Prior

_HUGE = 1e100


@dataclass(frozen=True)
class Independent(Prior):
    """Independent priors, with defaults from the data's scales. Short form: ``independent``.

    Name only what you know, as in ``independent(mean={'b': 0.5}, sd={'b': 0.1})``. Any other slope
    is N(0, (2.5 sd(y) / sd(x))²). ``Intercept`` names the prior on the fit at the predictors'
    means, which by default is N(mean(y), (2.5 sd(y))²).

    Parameters
    ----------
    mean, sd : dict, float or sequence, optional
        By coefficient, one value for every slope, or a value for each coefficient in order.
    sigma : float, optional
        The mean of the exponential prior on σ; by default sd(y).
    """

    name = "independent"
    mean: OneOrEach | None = None
    sd: OneOrEach | None = None
    sigma: float | None = None

    def __post_init__(self) -> None:
        if self.mean is not None:
            self._check_each("mean", -_HUGE, _HUGE)
        if self.sd is not None:
            self._check_each("sd", 1 / _HUGE, _HUGE)
        if self.sigma is not None:
            self._check("sigma", 1 / _HUGE, _HUGE)

    def describe(self) -> str:
        """Return the prior in words, for a report's methods paragraph."""
        sigma = "sd(y)" if self.sigma is None else f"{self.sigma:g}"
        given = Independent(self.mean, self.sd)
        return (
            f"an exponential prior with mean {sigma} on σ and, independently, normal priors on the "
            "coefficients: N(mean(y), (2.5 sd(y))²) for the fit at the predictors' means and "
            "N(0, (2.5 sd(y)/sd(x))²) for each slope"
        ) + f", except as given in {given}" * (given != Independent())
