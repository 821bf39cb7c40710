"""Anything that was fitted to a design and predicts from it. Assessment needs no more."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bayesreg._core.arrays import Floats
from bayesreg._core.facade import Facade
from bayesreg._data.design import Design
from bayesreg._data.rows import Rows
from bayesreg._display.results import Result

if TYPE_CHECKING:
    from bayesreg._fitting.analysis import Analysis


@dataclass(frozen=True, eq=False)
class Forecast:
    """Predictions for some rows: a mean or the most probable class, and a log density.

    ``median`` is given where the predictive distribution can be skewed.
    """

    point: Floats
    log_density: Callable[[Floats], Floats]
    median: Callable[[], Floats] | None = None


class Predictor(ABC):
    """The workings of a fit, an average, a least-squares fit or a classifier."""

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
    def analysis(self) -> "Analysis | None":
        """Its posterior over models and coefficients, if it has one from a class of models."""
        return None

    @property
    def formula(self) -> str:
        """The formula; several are joined by semicolons."""
        return "; ".join(self.design.encoder.formulas)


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
