"""The columns z of ``spread``, which give a row the noise scale σ exp(zᵀδ)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import product
from typing import Any, Self

import numpy as np
from scipy import linalg

from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.errors import BayesregError
from bayesreg._core.factor import ROUNDING
from bayesreg._data.formula.bases import Smooth
from bayesreg._data.formula.expressions import Functions
from bayesreg._data.formula.structure import Term
from bayesreg._data.tables.columns import Columns
from bayesreg._data.tables.variables import Variable

_BENDS = 6  # of a smooth. Each is a hyperparameter, and finer ones would have almost no prior sd.


def moments(x: Floats, counts: Floats) -> tuple[Floats, Floats, Bools]:
    """Return the columns' means and sds over the observations, and which vary only by rounding."""
    mean = counts @ x / counts.sum()
    sd = np.sqrt(counts @ (x - mean) ** 2 / max(counts.sum() - 1, 1))
    return mean, sd, ~(sd > ROUNDING * np.abs(mean))


@dataclass(frozen=True, eq=False)
class Coded:
    """One variable's columns, or the broadest bends of a ``smooth`` of it.

    Results report ``reported @ δ`` under ``names``. For a factor that is a value for each level.
    """

    variable: Variable
    names: list[str]
    reported: Floats
    mean: Floats | float = 0.0
    sd: Floats | float = 1.0
    smooth: Smooth | None = None

    @classmethod
    def plain(
        cls, variable: Variable, columns: Columns, counts: Floats, functions: Functions
    ) -> Self:
        """Give a factor orthonormal contrasts that sum to zero, and standardise numbers."""
        label, x = variable.expression.label, variable.evaluate(columns, functions)
        if variable.levels is not None and len(variable.levels) > 1:
            names = [f"{label}[{level}]" for level in variable.levels]
            return cls(variable, names, linalg.helmert(len(names)).T)
        x = x.reshape(len(x), -1)
        mean, sd, constant = moments(x.astype(float), counts)
        if constant.any():
            raise BayesregError(f"{label} is constant, so it says nothing of the spread.")
        return cls(variable, variable.coding(False)[0], np.eye(len(sd)), mean, sd)

    @classmethod
    def bends(cls, variable: Variable, code: str, smooth: Smooth) -> Self:
        """Take the first columns of a smooth."""
        names = [f"{code}[{j + 1}]" for j in range(min(_BENDS, smooth.size))]
        return cls(variable, names, np.eye(len(names)), smooth=smooth)

    def columns(self, columns: Columns, functions: Functions) -> Floats:
        """Return the rows' values."""
        x = self.variable.evaluate(columns, functions)
        if self.variable.levels is not None:
            return self.reported[x.astype(np.intp)]
        values: Floats = x.reshape(len(x), -1).astype(float)
        if self.smooth is not None:
            return self.smooth.columns(values)[:, : len(self.names)]
        return (values - self.mean) / self.sd


@dataclass(frozen=True, eq=False)
class NoiseColumns:
    """Each of ``products`` multiplies some variables' columns. All are centred over the rows."""

    products: Sequence[Sequence[Coded]]
    centre: Floats | float = 0.0

    @classmethod
    def learn(
        cls,
        terms: Sequence[Term],
        inputs: Mapping[str, Variable],
        bends: Sequence[Coded],
        columns: Columns,
        counts: Floats,
        functions: Functions,
    ) -> Self:
        """Find the columns of some terms, followed by some bends."""
        coded = {c: Coded.plain(inputs[c], columns, counts, functions) for t in terms for c in t}
        found = cls([*([coded[code] for code in term] for term in terms), *([b] for b in bends)])
        return replace(found, centre=counts @ found.values(columns, functions) / counts.sum())

    @cached_property
    def names(self) -> list[str]:
        """What results report."""
        each = (product(*(coded.names for coded in own)) for own in self.products)
        return [":".join(names) for own in each for names in own]

    @cached_property
    def reported(self) -> Floats:
        """The map from δ to those. Its columns are orthonormal."""
        kron: Callable[[Floats, Floats], Any] = np.kron
        each = (reduce(kron, (coded.reported for coded in own)) for own in self.products)
        return linalg.block_diag(*each)

    def values(self, columns: Columns, functions: Functions) -> Floats:
        """Return z, (n, d)."""
        each = ((coded.columns(columns, functions).T for coded in own) for own in self.products)
        return np.vstack([reduce(linalg.khatri_rao, own) for own in each]).T - self.centre
