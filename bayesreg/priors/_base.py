"""What every prior shares."""

import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Literal, Self

import numpy as np

from bayesreg._core.accuracy import CLOSED_FORM, Accuracy
from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError, suggestion
from bayesreg._core.factor import Factor
from bayesreg._core.stack import Stack

OneOrEach = float | Sequence[float] | Mapping[str, float] | Floats


@dataclass(frozen=True)
class Declared:
    """A name and some hyperparameters. ``str`` gives the short form that the commands accept."""

    name: ClassVar[str]

    def _arguments(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if value is not None}

    def __str__(self) -> str:
        shown = [
            f"{name}={value!r}".removesuffix(".0") for name, value in self._arguments().items()
        ]
        return f"{self.name}({', '.join(shown)})" if shown else self.name

    @property
    def _label(self) -> str:
        """The short form, or just the name if that would be too long for a sentence."""
        text = str(self)
        return text if len(text) <= 70 else f"{self.name}(...)"

    def _number(self, field: str, value: object, low: float, high: float) -> float:
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise BayesregError(
                f"In the prior {self.name}, {field} must be a number; got {value!r}."
            )
        if not low < value < high:  # type: ignore[operator]
            raise BayesregError(
                f"In the prior {self.name}, {field} must lie between {low:g} and {high:g}, "
                f"ends excluded; got {value!r}."
            )
        return float(value)

    def _check(self, field: str, low: float, high: float) -> None:
        """Store a field as a float, if it is in range."""
        object.__setattr__(self, field, self._number(field, getattr(self, field), low, high))

    def _check_each(self, field: str, low: float, high: float) -> None:
        """Store a field as a float, a tuple or a dict, if all its values are in range."""
        value = getattr(self, field)
        if isinstance(value, np.ndarray):
            value = value.tolist()
        if hasattr(value, "items"):
            value = {str(key): self._number(field, item, low, high) for key, item in value.items()}
        elif isinstance(value, list | tuple):
            value = tuple(self._number(field, item, low, high) for item in value)
        else:
            value = self._number(field, value, low, high)
        object.__setattr__(self, field, value)

    def _spread(self, field: str, names: Sequence[str], default: float = math.nan) -> Floats:
        """Return a field's value for each of ``names``."""
        value = getattr(self, field)
        if isinstance(value, dict):
            for key in value.keys() - set(names):
                raise BayesregError(
                    f"In the prior {self.name}, {field} names {key!r}, which the model does not "
                    f"have. {suggestion(key, names)}"
                )
            missing = [name for name in names if name not in value]
            if missing and math.isnan(default):
                raise BayesregError(
                    f"In the prior {self.name}, {field} has no value for {', '.join(missing[:8])}."
                )
            return np.array([value.get(name, default) for name in names])
        if isinstance(value, tuple) and len(value) != len(names):
            raise BayesregError(
                f"In the prior {self.name}, {field} has {len(value)} values but needs one, or "
                f"{len(names)}: for {', '.join(names[:8])}{', ...' if len(names) > 8 else ''}."
            )
        return np.broadcast_to(np.asarray(value, float), len(names))


@dataclass(frozen=True)
class Prior(Declared, ABC):
    """The base class of the priors on coefficients and noise."""

    # Evidences are comparable only within a family. None means that there is no evidence.
    _evidence_family: ClassVar[Literal["proper", "g"] | None]
    _accuracy: ClassVar[Accuracy] = CLOSED_FORM
    _evidence_is_maximum: ClassVar[bool] = False
    _needs_full_rank: ClassVar[bool] = True

    @abstractmethod
    def _describe(self) -> str:
        """Return the prior in words and symbols, for a methods paragraph."""

    def _bind(self, names: Sequence[str], has_intercept: bool) -> Self:
        """Check that the prior suits these coefficients; return it with any names resolved."""
        return self

    def _marginal(self, columns: Ints) -> Self:
        """Return the prior of a submodel. Names must have been resolved by ``_bind``."""
        return self

    @abstractmethod
    def _condition(self, factor: Factor, columns: Ints, intercept: bool) -> Stack:
        """Return the posteriors of m models with the (m, k) coefficients ``columns``.

        With ``intercept``, each model's first coefficient is the intercept.
        """

    def _log_posterior_of_g(self, stack: Stack, n: int, g: Floats) -> Floats:
        """Return log p(g | y) for a single model, or zeros if g is not random."""
        return np.zeros_like(g)
