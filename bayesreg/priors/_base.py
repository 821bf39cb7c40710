"""What every prior shares. A prior is a declaration: it computes no posterior."""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import singledispatch
from typing import Any, ClassVar

import numpy as np

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError, suggestion

OneOrEach = float | Sequence[float] | Mapping[str, float] | Floats


@dataclass(frozen=True)
class Declared:
    """A name and some hyperparameters. ``str`` gives the short form that the commands accept."""

    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        # A subclass may mean something else, so it must not pass for its parent.
        if "name" not in vars(cls):
            cls.name = cls.__name__

    def __str__(self) -> str:
        shown = [f"{name}={value!r}".removesuffix(".0") for name, value in arguments(self).items()]
        return f"{self.name}({', '.join(shown)})" if shown else self.name

    def describe(self) -> str:
        """Return the prior in words, for a report's methods paragraph."""
        return f"the prior {self}"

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


@dataclass(frozen=True)
class Prior(Declared):
    """The base class of the priors on coefficients and noise. For your own, see `MixtureOfG`."""

    # The fields that may hold a value for each coefficient, with that of one that a dict omits.
    by_coefficient: ClassVar[Mapping[str, float]] = {}


def arguments(prior: Declared) -> dict[str, Any]:
    """Return the hyperparameters that are set."""
    return {k: value for k, value in vars(prior).items() if value is not None and k[0] != "_"}


@singledispatch
def label(prior: Declared) -> str:
    """Return the short form, or just the name if that would be too long for a sentence."""
    text = str(prior)
    return text if len(text) <= 70 else f"{prior.name}(...)"


def spread(prior: Declared, field: str, names: Sequence[str], default: float = math.nan) -> Floats:
    """Return a field's value for each of ``names``."""
    value = getattr(prior, field)
    if isinstance(value, dict):
        for key in value.keys() - set(names):
            raise BayesregError(
                f"In the prior {prior.name}, {field} names {key!r}, which the model does not "
                f"have. {suggestion(key, names)}"
            )
        missing = [name for name in names if name not in value]
        if missing and math.isnan(default):
            raise BayesregError(
                f"In the prior {prior.name}, {field} has no value for {', '.join(missing[:8])}."
            )
        return np.array([value.get(name, default) for name in names])
    if isinstance(value, tuple) and len(value) != len(names):
        needs = "rows but needs" if np.ndim(value) > 1 else "values but needs one, or"
        raise BayesregError(
            f"In the prior {prior.name}, {field} has {len(value)} {needs} {len(names)}: for "
            f"{', '.join(names[:8])}{', ...' if len(names) > 8 else ''}."
        )
    return np.array(value) if isinstance(value, tuple) else np.full(len(names), value, float)


def bind[P: Prior](prior: P, names: Sequence[str]) -> P:
    """Return a prior with its values by coefficient in the order of ``names``."""
    resolved: dict[str, Any] = {
        field: spread(prior, field, names, default)
        for field, default in prior.by_coefficient.items()
        if isinstance(getattr(prior, field), dict | tuple)
    }
    return replace(prior, **resolved) if resolved else prior


def marginal[P: Prior](prior: P, columns: Ints) -> P:
    """Return a bound prior on some of its coefficients."""
    blocks: dict[str, Any] = {
        field: np.array(value)[np.ix_(*[columns] * np.ndim(value))]
        for field in prior.by_coefficient
        if isinstance(value := getattr(prior, field), tuple)
    }
    return replace(prior, **blocks) if blocks else prior
