"""Normal priors in the data's units, which do not scale with σ."""

from dataclasses import dataclass

from bayesreg._display.wording import listing
from bayesreg.priors._base import OneOrEach, Prior, arguments

_HUGE = 1e100


@dataclass(frozen=True)
class Independent(Prior):
    """Independent priors, with defaults from the data's scales. Short form: ``independent``.

    Name only what you know, as in ``independent(mean={'b': 0.5}, sd={'b': 0.1})``. Any other slope
    is N(0, (2.5 sd(y) / sd(x))²). ``Intercept`` names the prior on the fit at the predictors'
    means, which by default is N(mean(y), (2.5 sd(y))²).

    In a family the priors are on the scale of the link, and in the columns' own units. There sd(y)
    counts as 1, and mean(y) is the intercept of the fit without slopes.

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
        return (
            f"an exponential prior with mean {sigma} on σ and, independently, normal priors on the "
            "coefficients: N(mean(y), (2.5 sd(y))²) for the fit at the predictors' means and "
            "N(0, (2.5 sd(y)/sd(x))²) for each slope"
        ) + _exceptions(self)


def _in_words(value: float | tuple[float, ...] | dict[str, float]) -> str:
    if isinstance(value, dict):
        return listing((f"{each:g} for {name}" for name, each in value.items()), len(value))
    if isinstance(value, tuple):
        return listing((f"{each:g}" for each in value), len(value)) + " in the coefficients' order"
    return f"{value:g} for every slope"


def describe_on_link(prior: Independent, link: str) -> str:
    """Return the prior in words for a family, which has no σ."""
    return (
        f"the {link} link and independent normal priors on its scale: N(a, 2.5²) for the "
        "linear predictor at the predictors' means, where a is the intercept of the fit "
        "without slopes, and N(0, (2.5/sd(x))²) for each slope"
    ) + _exceptions(prior)


def _exceptions(prior: Independent) -> str:
    given = ", and ".join(
        f"the prior {field} to {_in_words(value)}"
        for field, value in arguments(prior).items()
        if field != "sigma" and value not in ({}, ())
    )
    return f", except that we set {given}" if given else ""
