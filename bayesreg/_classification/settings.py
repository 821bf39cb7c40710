"""What the user chose for a classifier, apart from the formula and the data."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from bayesreg._averaging.search import Search
from bayesreg._averaging.space.constraints import Constraints
from bayesreg._classification.labels import ClassPriors, read_class_priors
from bayesreg._classification.priors import (
    ClassifierPrior,
    NormalInverseWishart,
    read_prior,
)
from bayesreg._core.errors import BayesregError
from bayesreg._core.options import check_choice, check_level
from bayesreg._data.design.design import Design
from bayesreg.priors import Flat, ModelPrior, Prior
from bayesreg.priors._logistic import LogisticNormal
from bayesreg.priors._parse import as_model_prior


class _Method(NamedTuple):
    """A method's title, and the kind of prior that it takes."""

    title: str
    prior: type[ClassifierPrior] | None = None


METHODS = {
    "logistic": _Method("Bayesian logistic regression", LogisticNormal),
    "logistic-map": _Method("Logistic regression at the posterior mode", LogisticNormal),
    "logistic-ml": _Method("Logistic regression by maximum likelihood"),
    "logistic-average": _Method("Average of logistic regressions", LogisticNormal),
    "lda": _Method("Linear discriminant analysis"),
    "qda": _Method("Quadratic discriminant analysis"),
    "qda-bayes": _Method("Bayesian quadratic discriminant analysis", NormalInverseWishart),
}
INTEGRATED = ("logistic", "logistic-average")  # the methods that correct Laplace's approximation


@dataclass(frozen=True, eq=False)
class Settings:
    """The checked options. ``class_priors`` are in the order of the classes."""

    method: str
    prior: ClassifierPrior | None
    level: float
    model_prior: ModelPrior | None
    rules: Constraints
    plan: Search
    class_priors: tuple[float, ...] | None = None

    @classmethod
    def read(
        cls, method: Any, prior: Any, level: Any, model_prior: Any, rules: Constraints, plan: Search
    ) -> Self:
        """Check the user's arguments, and refuse any that the method would ignore."""
        method = check_choice("method", method, METHODS)
        kind = METHODS[method].prior
        if kind is None and prior is not None:
            bayesian = "logistic" if method == "logistic-ml" else "qda-bayes"
            raise BayesregError(
                f"{method} is fitted by maximum likelihood, so it takes no prior. "
                f"Its Bayesian counterpart is {bayesian}."
            )
        if method == "logistic-average":
            model_prior = as_model_prior("beta-binomial" if model_prior is None else model_prior)
        elif model_prior is not None or rules != Constraints() or plan != Search(seed=plan.seed):
            raise BayesregError(
                "model_prior, always, max_size, heredity, together, search, draws and a list of "
                f"formulas are for averaging over models, which {method} does not do. Use the "
                "method logistic-average."
            )
        prior = None if kind is None else read_prior(prior, kind, method)
        return cls(method, prior, check_level(level), model_prior, rules, plan)

    def with_class_priors(self, given: ClassPriors | None, design: Design) -> Self:
        """Return the settings with the user's class priors, if there are any."""
        if given is None:
            return self
        shares = read_class_priors(given, design.encoder.classes or ())
        return replace(self, class_priors=tuple(shares.tolist()))

    @property
    def generative(self) -> bool:
        """Whether the method models the predictors in each class."""
        return not self.method.startswith("logistic")

    @property
    def logistic_prior(self) -> LogisticNormal | Flat:
        """The prior of a logistic method. Maximum likelihood is the mode under a flat one."""
        return self.prior if isinstance(self.prior, LogisticNormal) else Flat()

    def of_one_model(self, prior: Prior) -> "Settings":
        """Return the settings of one of a logistic classifier's models, under its own prior."""
        method = "logistic" if self.model_prior else self.method
        own = prior if isinstance(prior, LogisticNormal) else None
        return Settings(method, own, self.level, None, Constraints(), Search())
