"""Anything that was fitted to a design and predicts from it. Assessment needs no more."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bayesreg._core.accuracy import CLOSED_FORM, Accuracy
from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError, warn
from bayesreg._core.facade import Facade
from bayesreg._core.families import Family
from bayesreg._data.design.design import Design
from bayesreg._data.design.rows import Rows
from bayesreg._display.cautions import Caution
from bayesreg._display.results import Result
from bayesreg._models.method import pass_seconds
from bayesreg._models.results import LeftOut


@dataclass(frozen=True, eq=False)
class Forecast:
    """Predictions for some rows: a mean or the most probable class, and a log density.

    ``median`` is given where the predictive distribution can be skewed.
    """

    point: Floats
    log_density: Callable[[Floats], Floats]
    median: Callable[[], Floats] | None = None


class ClassicalFit(NamedTuple):
    """The fit that the classical criteria describe. What it lacks is NaN.

    Attributes
    ----------
    log_likelihood
        Its maximum over ``parameters`` free parameters, if that is not a sum of squares.
    rss
        The residual sum of squares, if the noise is independent and Gaussian. Then ``parameters``
        are the degrees of freedom, without σ.
    least_squares
        The estimate that has that ``rss``; None if it is a posterior mean's.
    """

    parameters: float = np.nan
    log_likelihood: float = np.nan
    rss: float = np.nan
    least_squares: "Predictor | None" = None
    accuracy: Accuracy = CLOSED_FORM
    observations: int | None = None  # the n of BIC, if it is not that of the rows


class ScaledEvidence(NamedTuple):
    """A log marginal likelihood. It compares only with those of the same ``scale``."""

    log: float
    accuracy: Accuracy
    scale: str | None
    prior: str
    family: Family | None = None
    controls: frozenset[frozenset[str]] = frozenset()

    def mismatch(self, other: "ScaledEvidence") -> str | None:
        """Return why the priors allow no Bayes factor, if they do not."""
        if self.controls != other.controls:
            return (
                "There is no Bayes factor between models with different controls, whose flat "
                "priors have an arbitrary constant. Compare them by the elpd."
            )
        if self.scale == other.scale:
            return None
        if self.family is not other.family:
            names = (each.family.title if each.family else "Gaussian" for each in (self, other))
            return (
                f"There is no Bayes factor between the {' and '.join(names)} families: each "
                "evidence has an arbitrary constant from its flat priors. Compare them by the elpd."
            )
        return (
            f"There is no Bayes factor between the priors {self.prior} and {other.prior}: the g "
            "family's evidence has an arbitrary constant. Compare them by the elpd."
        )


class Predictor(ABC):
    """The workings of a fit, an average, a least-squares fit or a classifier."""

    @property
    def warnings(self) -> Sequence[Caution]:
        """The cautions that are raised as soon as the result is made."""
        return ()

    def warned(self) -> Self:
        """Raise the warnings, and return itself."""
        for caution in self.warnings:
            warn(caution)
        return self

    @property
    @abstractmethod
    def design(self) -> Design:
        """The data that it was fitted to."""

    @property
    @abstractmethod
    def method(self) -> str:
        """A few words for how it was fitted."""

    @abstractmethod
    def refit(self, design: Design) -> "Predictor":
        """Return the same analysis of other rows, without warnings."""

    @abstractmethod
    def forecast(self, rows: Rows) -> Forecast:
        """Predict complete rows."""

    @property
    def formula(self) -> str:
        """The formula; several are joined by semicolons."""
        return "; ".join(self.design.encoder.formulas)

    @property
    def kind(self) -> str:
        """What messages call it: "model" or "average"."""
        return "model"

    @property
    def classifies(self) -> bool:
        """Whether the response is a class."""
        return self.design.encoder.classes is not None

    @abstractmethod
    def classical_fit(self) -> ClassicalFit:
        """Return what Cp, AIC and their kin rest on."""

    def complexity(self) -> float:
        """Return the effective number of parameters of its own predictions."""
        return self.classical_fit().parameters

    def leave_one_out(self) -> LeftOut:
        """Predict each row from the others without refitting, or refuse."""
        raise BayesregError(
            "A classifier's leave-one-out has no closed form. Use assess with folds='loo'."
        )

    @property
    def mixture_accuracy(self) -> Accuracy | None:
        """How good its predictive densities are, if they are mixtures and so can be skewed."""
        return None

    @property
    def evidence(self) -> ScaledEvidence | None:
        """Its evidence, if it has one."""
        return None

    @property
    def modelled(self) -> Hashable:
        """What its likelihood is a density of, besides the response."""
        return None

    @property
    def needs_full_rank(self) -> bool:
        """Whether it has no prior or penalty to fall back on where the rows say nothing."""
        return True

    @property
    def scoring_cautions(self) -> list[Caution]:
        """The reasons why its scores may mislead."""
        return []

    def seconds(self, densities: bool = False) -> float:
        """Return roughly the time to refit it and, if asked, to find each row's density."""
        return 5e-3 + 10 * pass_seconds(self.design)


class Fitted[P: Predictor](Result, Facade[P]):
    """The public face of a `Predictor`."""

    @property
    def formula(self) -> str:
        """The formula; several are joined by semicolons."""
        return self._inner.formula

    @property
    def n(self) -> int:
        """The number of observations used."""
        return self._inner.design.summary.n

    @property
    def n_dropped(self) -> int:
        """The number of rows dropped for a missing value."""
        return self._inner.design.summary.n_dropped
