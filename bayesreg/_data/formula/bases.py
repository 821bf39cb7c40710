"""Terms such as ``name(x)`` that expand their inputs into columns, whose effects share one sd."""

from abc import ABC, abstractmethod
from typing import Self

from bayesreg._core.arrays import Floats


class Basis(ABC):
    """What such a term has learned from the fitted rows."""

    @classmethod
    @abstractmethod
    def learn(cls, x: Floats, counts: Floats) -> Self:
        """Return the basis for the (n, inputs) values of rows that have some (n,) frequencies."""

    @abstractmethod
    def columns(self, x: Floats) -> Floats:
        """Return the (r, s) columns at any rows, scaled so that an effect's sd is λ σ."""


# By the name that a formula calls.
BASES: dict[str, type[Basis]] = {}
