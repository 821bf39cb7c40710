"""The columns of m models, in the two forms that Newton's method takes."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.blocks import ROOMY, blocks


@dataclass(frozen=True, eq=False)
class Stacked:
    """Each model's own columns, (m, k, n), or (1, k, n) for those that all have."""

    x: Floats

    def take(self, models: Ints) -> Self:
        """Return some of the models, in order."""
        return self if len(self.x) in (1, len(models)) else type(self)(self.x[models])

    def predictor(self, theta: Floats) -> Floats:
        """Return Xθ, (m, n)."""
        return (theta[:, None] @ self.x)[:, 0]

    def sums(self, score: Floats, weight: Floats) -> tuple[Floats, Floats]:
        """Return Xᵀs and XᵀWX."""
        x, (_, k, n), m = self.x, self.x.shape, max(len(self.x), len(weight))
        information = np.zeros((m, k, k))
        for part in blocks(n, m * k, 2 * ROOMY):
            information += (x[..., part] * weight[:, None, part]) @ x[..., part].mT
        return (x @ score[..., None])[..., 0], information


@dataclass(frozen=True, eq=False)
class Shared:
    """Columns ``maps.mT @ basis``, from (m, K, k) maps of a few (K, n) columns.

    One matrix product with the ``products`` of all pairs then serves every model.
    """

    basis: Floats
    products: Floats
    maps: Floats

    @classmethod
    def of(cls, basis: Floats) -> Self:
        """Return the basis, as yet with no models."""
        first, second = np.triu_indices(len(basis))
        return cls(basis, basis[first] * basis[second], np.zeros((0, len(basis), 0)))

    def narrowed(self) -> Self:
        """Return the basis in single precision."""
        return type(self)(
            self.basis.astype(np.float32), self.products.astype(np.float32), self.maps
        )

    def take(self, models: Ints) -> Self:
        """Return some of the models."""
        return replace(self, maps=self.maps[models])

    def predictor(self, theta: Floats) -> Floats:
        """Return Xθ, (m, n)."""
        return (self.maps @ theta[..., None])[..., 0].astype(self.basis.dtype) @ self.basis

    def sums(self, score: Floats, weight: Floats) -> tuple[Floats, Floats]:
        """Return Xᵀs and XᵀWX."""
        whole = (weight @ self.products.T).astype(float).take(_pairs(len(self.basis)), axis=1)
        gradient = (score @ self.basis.T)[:, None] @ self.maps
        return gradient[:, 0], self.maps.mT @ whole @ self.maps


@cache
def _pairs(size: int) -> Ints:
    """Return where each entry of a symmetric matrix stands among those of its upper triangle."""
    places = np.zeros((size, size), np.intp)
    places[np.triu_indices(size)] = np.arange(size * (size + 1) // 2)
    return np.maximum(places, places.T)
