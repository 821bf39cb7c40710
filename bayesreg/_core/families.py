"""The list of families, and the names that the rest of the package knows them by."""

from bayesreg._core.errors import BayesregError
from bayesreg._core.likelihoods.base import (
    DISPERSION,
    SIGMA,
    Family,
    Guess,
    Noise,
    Parameter,
    exponential,
)
from bayesreg._core.likelihoods.binomial import Binomial
from bayesreg._core.likelihoods.counts import NegativeBinomial, Poisson
from bayesreg._core.likelihoods.gamma import Gamma
from bayesreg._core.likelihoods.normal import GAUSSIAN, NORMAL, Normal
from bayesreg._core.likelihoods.ordinal import Ordinal
from bayesreg._core.likelihoods.student import Student

__all__ = [
    "DISPERSION",
    "FAMILIES",
    "GAUSSIAN",
    "NORMAL",
    "SIGMA",
    "Family",
    "Guess",
    "Noise",
    "Normal",
    "Parameter",
    "exponential",
    "family_named",
]

# All but the Gaussian, by the names that users give.
FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (Binomial(), Poisson(), NegativeBinomial(), Gamma(), Student(), Ordinal())
}


def family_named(name: object) -> Family | None:
    """Return the family with a name, or None for the Gaussian."""
    known = [GAUSSIAN, *FAMILIES]
    if name is None:
        return None
    if not isinstance(name, str):
        raise BayesregError(f"family must be a name: {', '.join(known)}; got {name!r}.")
    plain = "-".join(name.casefold().replace("_", " ").split())
    if plain not in known:
        raise BayesregError(f"There is no family {name!r}. The choices are: {', '.join(known)}.")
    return FAMILIES.get(plain)
