"""How the models of some parts are computed."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Arrays, Bools, Floats, Ints
from bayesreg._core.components import Components
from bayesreg._core.errors import BayesregError
from bayesreg._core.factor import Factor
from bayesreg._data.design.design import Design
from bayesreg._display.cautions import Caution
from bayesreg._models.coefficients.curves import Curve
from bayesreg._models.parts import Parts
from bayesreg._models.results import LeftOut, ModelScores, Refinement, Slices

KINDS_OF_NUMBER = ("probabilities", "log_evidence", "moments", "intervals")
MOST_SECONDS = 3600.0  # of fitting, beyond which it is refused


def pass_seconds(design: Design) -> float:
    """Return roughly the seconds to factor the rows, by a rule that is the same everywhere."""
    n, k = design.summary.n, len(design.encoder.names)
    return n * k * (2e-8 + 1e-9 * min(n, k))


@dataclass(frozen=True, eq=False)
class Method(ABC):
    """Evidences and posteriors. ``columns`` marks the coefficients of m models, (m, K).

    If listed formulas differ in their terms, a model's row goes on to mark those, as in
    `Encoder.listed`.
    """

    parts: Parts

    # The probability of an average's least probable models that its posterior may leave out.
    negligible: ClassVar[float] = 0.0
    # Whether a search's scores are only a first pass, which `refine` then improves.
    is_rough: ClassVar[bool] = False

    @property
    def design(self) -> Design:
        """The data."""
        return self.parts.design

    @property
    def observations(self) -> int:
        """The n of BIC."""
        return self.design.summary.n

    @abstractmethod
    def check_identified(self) -> None:
        """Refuse the model with every column, if the data and the prior leave it undetermined."""

    @abstractmethod
    def condition(self, columns: Bools) -> Iterator[tuple[Ints, Components]]:
        """Yield positions among the models, in batches of any size, with their posteriors."""

    def condition_thinly(self, columns: Bools, size: int) -> Iterator[tuple[Ints, Components]]:
        """Yield what `condition` does, on about ``size`` components for each model."""
        return ((rows, posterior.thinned(size)) for rows, posterior in self.condition(columns))

    @abstractmethod
    def score(self, columns: Bools) -> ModelScores:
        """Return the models' evidences and greatest likelihoods."""

    @abstractmethod
    def leave_one_out(self, columns: Bools, log_prior: Floats) -> LeftOut:
        """Predict each row from the others, reweighting the models, with the prior held fixed."""

    @property
    @abstractmethod
    def accuracies(self) -> Mapping[str, Accuracy]:
        """How each of `KINDS_OF_NUMBER` is obtained in one model."""

    @abstractmethod
    def cautions(self, posterior: Components | None) -> list[Caution]:
        """Return doubts about the arithmetic and the prior, of all columns and of one model."""

    @abstractmethod
    def seconds(self, models: int) -> float:
        """Return roughly the time to fit some models, from which `assess` plans its refits."""

    def foresee(self, models: int) -> None:  # noqa: B027 - most methods need no warning
        """Announce the fitting of some models if it will be long, or refuse it."""

    @property
    @abstractmethod
    def most_refitted(self) -> int:
        """The most models that an average refits. Beyond that it samples them."""

    def refine(self, columns: Bools, weights: Floats, log_evidence: Floats) -> Refinement:
        """Improve the rough log evidences that gave the models these probabilities."""
        return Refinement(0 * weights, {}, ())

    def with_effort(self, effort: Arrays) -> Self:
        """Return the method as `refine` left it or, given no arrays, as a search uses it."""
        return self

    @property
    def curve(self) -> tuple[Factor, Curve] | None:
        """What the compiled searches need, if the evidence depends on least squares alone."""
        return None

    def slices(self) -> Slices | None:
        """Return what the kernel needs, if the evidence is an integral of such curves."""
        return None

    def typical_curve(self) -> tuple[Factor, Curve] | None:
        """Return `curve`, or else the slice at the most probable hyperparameters."""
        return self.curve

    def state(self, columns: Bools) -> Arrays:
        """Return what `restored` needs to score and condition these models without the rows."""
        raise BayesregError(
            "A model with group terms, smooths, spread, ar1, controls or the prior anova cannot be "
            "saved without its rows. Save it with rows=True."
        )

    def restored(self, state: Arrays) -> Self:
        """Return the method of a result that was saved without its rows, trusting no array."""
        return self

    def for_submodel(self, parts: Parts, columns: Ints | None) -> Self:
        """Return the method for other columns of these rows, at ``columns`` or else new."""
        return type(self)(parts)
