"""The prior of a logistic classifier, which users give by its short form."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg.priors._base import OneOrEach, Prior, spread

DEFAULT_SD = 2.5


@dataclass(frozen=True)
class LogisticNormal(Prior):
    """Independent normal priors on logistic coefficients: one value, one each, or by name."""

    name = "normal"
    by_coefficient: ClassVar = {"sd": DEFAULT_SD, "mean": 0.0}
    sd: OneOrEach = DEFAULT_SD
    mean: OneOrEach = 0.0
    intercept_sd: float | None = None
    standardise: bool = True

    def __post_init__(self) -> None:
        self._check_each("sd", 1e-8, 1e6)
        self._check_each("mean", -1e6, 1e6)
        if self.intercept_sd is not None:
            self._check("intercept_sd", 1e-8, 1e6)
        if not isinstance(self.standardise, bool):
            raise BayesregError("In the prior normal, standardise must be True or False.")

    def moments(self, names: Sequence[str], has_intercept: bool) -> tuple[Floats, Floats]:
        """Return each coefficient's prior mean and sd."""
        sd = spread(self, "sd", names, DEFAULT_SD)
        if self.intercept_sd is not None:
            if not has_intercept:
                raise BayesregError(
                    "The prior has an intercept_sd, but the model has no intercept."
                )
            sd[0] = self.intercept_sd
        return spread(self, "mean", names, 0.0), sd

    def describe(self) -> str:
        """Return the prior in words."""
        mean, sd = _in_words(self.mean, 0.0), _in_words(self.sd, DEFAULT_SD)
        own = "" if self.intercept_sd is None else f" (sd {self.intercept_sd:g} for the intercept)"
        unit = "per unit of each column"
        if self.standardise:
            unit = "per sd of each column, with the intercept at the columns' means"
        return f"normal with mean {mean} and sd {sd}{own}, in log odds {unit}"


def _in_words(value: OneOrEach, default: float) -> str:
    if isinstance(value, dict):
        each = [f"{number:g} for {name}" for name, number in value.items()]
        return f"{', '.join(each)} (otherwise {default:g})"
    if isinstance(value, tuple):
        return f"{', '.join(f'{number:g}' for number in value)} in the coefficients' order"
    return f"{value:g}"
