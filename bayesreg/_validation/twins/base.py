"""What a twin must give, and what it may."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._core.progress import progress
from bayesreg._data.design import Design
from bayesreg._data.rows import Rows
from bayesreg._models.interface import ModelClass, ModelScores
from bayesreg._validation.importance import Weigher
from bayesreg._validation.reuse import reused
from bayesreg.priors import Prior

# A shift of half an sd, or an sd 15% too small, leaves a 95% interval covering at least 90%. The
# two together move its end by 0.8 sd. An evidence that is off by 0.25 is off by a factor of 1.3.
LAPLACE = {"mean": 0.5, "sd": 0.15, "quantile": 0.8, "probability": 0.03, "log evidence": 0.25}

_MOST_POOR = 0.01  # of the draws may be in models whose weights are uneven

TWINS: dict[type[ModelClass], type["Twin"]] = {}

Values = dict[str, Floats]
# From one point's free variables to the values that `ModelClass.log_posterior` takes, and what must
# be added to their log density to give that of the free variables.
Translation = Callable[[Mapping[str, Any]], tuple[Values, float]]


class Proposed(NamedTuple):
    """Draws from near some models' posteriors, weighed by PyMC.

    Attributes
    ----------
    values : dict
        The K ``coefficients``, and all else that `ModelClass.replicate` needs.
    log_weight : array
        PyMC's log density less the proposal's. In each model, the mean weight is the evidence.
    """

    values: Values
    log_weight: Floats


@dataclass(frozen=True, eq=False)
class Twin[P: Prior](ABC):
    """The models of one design and prior, in PyMC. A model is a row of K booleans: its columns.

    ``public`` says that the model goes to a user, who wants every row in ``y``.
    """

    design: Design
    prior: P
    public: bool = False

    classes: ClassVar[tuple[type[ModelClass], ...]]
    # The gaps allowed to an approximation, as in `validate`. With None, there must be no gap.
    tolerance: ClassVar[Mapping[str, float] | None] = None
    # With more rows, the same analysis is run on so many observations, and that is checked.
    most_rows: ClassVar[float] = 10_000
    # The most models that `propose` is given at once, and how many draws it makes for each of NUTS.
    most_models: ClassVar[float] = 200
    draws_each: ClassVar[int] = 1

    def __init_subclass__(cls) -> None:
        TWINS.update(dict.fromkeys(vars(cls).get("classes", ()), cls))

    @abstractmethod
    def build(self, columns: Bools) -> pm.Model:
        """Return the model with these columns."""

    def build_average(self, columns: Bools, log_prior: Floats) -> pm.Model:
        """Return a model whose categorical variable ``model`` chooses among m models."""
        raise BayesregError(
            "PyMC cannot move between models of this kind. Take one of them, such as best_model."
        )

    @property
    def seen(self) -> Ints:
        """The row behind each element of ``y``."""
        return np.arange(len(self.design.rows))

    @property
    def notes(self) -> list[str]:
        """What a check should say about the twin."""
        return []

    def translation(self, columns: Bools) -> Translation | None:
        """Return the link to one model's closed-form density, which the identity needs."""
        return None

    def varying(self, columns: Bools) -> Values | None:
        """Return the ``pm.Data`` that depend on the columns, which saves building each model.

        Models for which the names are the same must have the same graph.
        """
        return None

    def _loaded(self, columns: Bools, built: dict[frozenset[str], pm.Model]) -> pm.Model:
        """Return a compiled model that holds the data of these columns."""
        if (data := self.varying(columns)) is None:
            return reused(self.build(columns))
        if (kind := frozenset(data)) not in built:
            built[kind] = reused(self.build(columns))
        for name, value in data.items():
            built[kind][name].set_value(value.astype(built[kind][name].dtype))
        return built[kind]

    def propose(self, columns: Bools, models: Ints, rng: np.random.Generator) -> Proposed | None:
        """Return a weighed draw for each of ``models``, which are positions among m models.

        By default they come from a Student t that is fitted to PyMC's density in each model. None
        says that the weights are too uneven to be trusted.
        """
        values = {"coefficients": np.zeros((len(models), columns.shape[1]))}
        log_weight, poor, built = np.empty(len(models)), 0, dict[frozenset[str], pm.Model]()
        with progress("Weighing the models", len(columns)) as advance:
            for position, model in enumerate(columns):
                own = np.flatnonzero(models == position)
                weigher = Weigher(self._loaded(model, built), rng)
                drawn, log_weight[own], sound = weigher.draw(len(own))
                if (poor := poor + len(own) * (not sound)) > _MOST_POOR * len(models):
                    return None
                values["coefficients"][np.ix_(own, model)] = drawn.pop("coefficients", 0.0)
                for name, each in drawn.items():
                    values.setdefault(name, np.zeros((len(models), *each.shape[1:])))[own] = each
                advance(1)
        return Proposed(values, log_weight)

    def score(self, columns: Bools, rng: np.random.Generator) -> ModelScores | None:
        """Return m models' scores, if that is quick. An evidence must be exact, or else NaN."""
        return None

    def chances(self, draws: Values, rows: Rows) -> Floats:
        """Return the probability of the second class, (s, rows), under s draws of a classifier."""
        raise BayesregError("These models give no probabilities of classes.")

    def simulate(self, columns: Bools, rng: np.random.Generator) -> Values:
        """Draw the K ``coefficients``, and ``sigma``, from the prior of each of m models.

        `calibrate` refits from a new factor alone, so only a class that needs no more can give it.
        """
        raise BayesregError("Only a Gaussian linear model can be calibrated. Use check.")


def no_twin(prior: Prior) -> BayesregError:
    """Return the refusal of a prior that a twin does not know."""
    return BayesregError(
        f"The prior {prior.name} has no PyMC twin. Write its model in PyMC, and use validate."
    )


def row_labels(index: pd.Index) -> np.ndarray:
    """Return the rows' own labels if they are distinct whole numbers or text, or else positions."""
    if index.is_unique and index.inferred_type in ("integer", "string") and not index.hasnans:
        return np.array(index.tolist())
    return np.arange(len(index))
