"""What was asked of an assessment, and the criteria that it found."""

import warnings
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import pandas as pd

from bayesreg._assessment import classical
from bayesreg._assessment.loo import LeaveOneOut
from bayesreg._assessment.losses import (
    DEVIANCE,
    LossFunction,
    Pointwise,
)
from bayesreg._core.accuracy import CLOSED_FORM, Accuracy
from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError, BayesregWarning
from bayesreg._core.facade import inner
from bayesreg._core.options import SEED, check_count, check_seed
from bayesreg._data.design.design import Design
from bayesreg._data.readers.source import Data
from bayesreg._display.cautions import Caution
from bayesreg._fitting.folds import Folding
from bayesreg._fitting.predictor import ClassicalFit, Predictor

Resamples = int | Literal["auto"] | None


@dataclass(frozen=True, eq=False)
class ScoringOptions:
    """What to compute. See `assess` for the fields."""

    loss: str | None = None
    folds: Any = "auto"
    groups: Any = None
    bootstrap: Resamples = "auto"
    test: Data | None = None
    sigma: float | None = None
    seed: int = SEED

    def __post_init__(self) -> None:
        check_seed(self.seed)
        classical.check_sigma(self.sigma)
        if not isinstance(self.bootstrap, Hashable) or self.bootstrap not in ("auto", None, 0):
            check_count("bootstrap", self.bootstrap, 2, 100_000)
        if self.folds is not None:
            Folding(self.folds, self.groups, self.seed)


@dataclass(eq=False)
class Scorecard:
    """One candidate's criteria, filled in as they are computed."""

    result: Predictor
    classical: ClassicalFit
    values: dict[str, float] = field(default_factory=dict)
    pointwise: dict[str, Pointwise] = field(default_factory=dict)
    accuracy: dict[str, Accuracy] = field(default_factory=dict)
    exact_fit: bool = False
    loo: LeaveOneOut | None = None
    by_fold: Floats | None = None
    confusion: tuple[str, Floats] | None = None
    held_out_density: Pointwise | None = None
    notes: list[str] = field(default_factory=list)
    cautions: list[Caution] = field(default_factory=list)

    def enter(self, values: dict[str, float], way: Accuracy) -> None:
        """Keep some criteria, and how they were obtained."""
        self.values |= values
        self.accuracy |= dict.fromkeys(values, way)

    def record(self, name: str, losses: Pointwise, way: Accuracy = CLOSED_FORM) -> None:
        """Keep a criterion that is a mean over observations, with its standard error."""
        self.pointwise[name] = losses
        self.enter({name: losses.mean, f"{name}_se": losses.se}, way)

    def record_elpd(self, loo: LeaveOneOut) -> None:
        """Keep the leave-one-out densities, with their cautions."""
        self.loo = loo
        self.cautions += loo.cautions()
        self.enter({"elpd_loo": loo.elpd, "elpd_loo_se": loo.se}, loo.accuracy)
        self.enter({"p_loo": loo.p}, self.result.mixture_accuracy or loo.accuracy)
        self.pointwise["elpd_loo"] = inner(loo).losses(DEVIANCE)

    @contextmanager
    def unless_impossible(self, what: str) -> Iterator[None]:
        """Turn a criterion that cannot be computed into a caution, so that the rest survive.

        Warnings that each refit would repeat become one caution too.
        """
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", BayesregWarning)
            try:
                yield
            except BayesregError as error:
                self.cautions.append(Caution(f"There is no {what}. {error}", "unscored-criterion"))
        ours = [item for item in caught if item.category is BayesregWarning]
        self.cautions += [
            Caution(f"In finding the {what}: {item.message}", "while-scoring") for item in ours[:1]
        ]
        for item in caught:
            if item.category is not BayesregWarning:
                warnings.warn_explicit(item.message, item.category, item.filename, item.lineno)


@dataclass(frozen=True, eq=False)
class Scoreboard:
    """Every candidate's criteria, and what was run to get them."""

    by_name: dict[str, Scorecard]
    options: ScoringOptions
    loss: LossFunction
    folds: str | None
    dependent: bool
    resamples: int
    notes: list[str]
    cautions: list[Caution]
    incomparable: dict[str, Caution] = field(default_factory=dict)  # by criterion, the reason

    @property
    def design(self) -> Design:
        """The first candidate's design."""
        return next(iter(self.by_name.values())).result.design

    @cached_property
    def frame(self) -> pd.DataFrame:
        """A row for each candidate."""
        rows = [score.values for score in self.by_name.values()]
        return pd.DataFrame(rows, pd.Index(list(self.by_name), name="candidate"), dtype=float)

    def accuracy(self, criterion: str) -> Accuracy:
        """Return how a criterion was obtained, for the candidate where that is least exact."""
        ways = [score.accuracy.get(criterion, CLOSED_FORM) for score in self.by_name.values()]
        return max(ways, key=lambda way: (way.kind != "exact", way.error or 0, way != CLOSED_FORM))
