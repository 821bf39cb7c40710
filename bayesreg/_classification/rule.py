"""What each decision costs, and when to abstain."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesreg._classification.labels import Loss, read_loss
from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._data.formula.contrasts import Level


@dataclass(frozen=True, eq=False)
class Rule:
    """A loss matrix, by true class and decision, and when to abstain."""

    loss: Floats
    below: float | None = None
    cost: float | None = None

    @classmethod
    def read(cls, classes: Sequence[Level], loss: Loss | None, below: Any, cost: Any) -> "Rule":
        """Check the user's arguments."""
        if below is not None and cost is not None:
            raise BayesregError("Give reject_below or reject_cost, not both.")
        if below is not None and not (_is_number(below) and 0 <= below <= 1):
            raise BayesregError(f"reject_below must be a probability, such as 0.8; got {below!r}.")
        if cost is not None and not (_is_number(cost) and cost >= 0):
            raise BayesregError(f"reject_cost must be a loss of 0 or more; got {cost!r}.")
        below, cost = (None if value is None else float(value) for value in (below, cost))
        return cls(read_loss(loss, classes), below, cost)

    @property
    def counts_errors(self) -> bool:
        """Whether every error costs 1."""
        return np.array_equal(self.loss, 1 - np.eye(len(self.loss)))

    @property
    def rejects(self) -> bool:
        """Whether there is a reject option."""
        return self.below is not None or self.cost is not None

    def describe(self, classes: Sequence[Level]) -> str:
        """Return the rule as a sentence."""
        choice = "the most probable class" if self.counts_errors else "the least expected loss"
        if len(classes) == 2 and not self.counts_errors:
            alarm, miss = self.loss[0, 1] - self.loss[0, 0], self.loss[1, 0] - self.loss[1, 1]
            if min(alarm, miss) > 0:
                cut = alarm / (alarm + miss)
                choice += f", which is {classes[1]} where its probability is above {cut:.3g}"
        if self.below is not None:
            choice += f"; a row is rejected if no class has probability {self.below:g}"
        if self.cost is not None:
            choice += f"; a row is rejected if every class's expected loss is above {self.cost:g}"
        return f"The rule chooses {choice}."


def _is_number(value: Any) -> bool:
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return real and abs(value) < 1e100
