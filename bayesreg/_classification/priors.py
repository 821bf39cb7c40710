"""The priors of the classifiers, which users give by their short forms."""

from dataclasses import dataclass

from bayesreg._core.errors import BayesregError
from bayesreg.priors._base import Declared
from bayesreg.priors._logistic import LogisticNormal
from bayesreg.priors._short_form import parse_short_form


@dataclass(frozen=True)
class NormalInverseWishart(Declared):
    """Each class's Σ is inverse Wishart, and its mean given Σ is N(the overall mean, Σ / kappa).

    The prior mean of Σ is diagonal: ``scale``² times each column's overall variance. ``df``
    defaults to the number of columns plus 2, the least whole number that gives Σ a mean.
    """

    name = "niw"
    kappa: float = 0.01
    df: float | None = None
    scale: float = 1.0

    def __post_init__(self) -> None:
        self._check("kappa", 1e-9, 1e9)
        self._check("scale", 1e-6, 1e6)
        if self.df is not None:
            self._check("df", 0, 1e9)

    def freedom(self, size: int) -> float:
        """Return the degrees of freedom for ``size`` columns."""
        if self.df is not None and self.df <= size + 1:
            raise BayesregError(
                f"In the prior niw, df must exceed {size + 1}, the number of columns plus one; "
                f"got {self.df:g}."
            )
        return size + 2.0 if self.df is None else self.df


ClassifierPrior = LogisticNormal | NormalInverseWishart


def read_prior(text: object, kind: type[ClassifierPrior], method: str) -> ClassifierPrior:
    """Return the prior of a method from its short form, or the default."""
    if text is None:
        return kind()
    if not isinstance(text, str):
        raise BayesregError(
            f'The prior of {method} is a short form, such as "{kind()}"; got {text!r}. '
            "The objects in bayesreg.priors are for regression."
        )
    return parse_short_form(text, {kind.name: kind}, f"{method} prior")
