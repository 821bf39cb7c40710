"""Precision matrices that are a narrow band with a dense border, factorised many at a time.

Group effects and the steps of a series make the band, and what they all share makes the border.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.csgraph import reverse_cuthill_mckee

from bayesreg._core.arrays import Floats, Ints
from bayesreg._solving.operations import cholesky, invert_lower

_SMALLEST_PIVOT = 1e-13  # as a share of its diagonal entry. Below it, rounding is all that is left


@dataclass(frozen=True, eq=False)
class Pattern:
    """The elements in the ``band``, in order, the ``width`` beside its diagonal, and the rest."""

    band: Ints
    width: int
    border: Ints

    @classmethod
    def dense(cls, size: int) -> Self:
        """Return the pattern that assumes no zeros."""
        return cls(np.arange(0), 0, np.arange(size))

    @classmethod
    def of(cls, linked: sparse.csr_array) -> Self:
        """Return a cheap pattern that covers the entries of a symmetric matrix."""
        links, found = np.diff(linked.indptr), [cls.dense(linked.shape[0])]
        for most in np.unique(2 ** np.ceil(np.log2(links + 1))):
            band = np.flatnonzero(links < most)
            band = band[reverse_cuthill_mckee(linked[band][:, band], symmetric_mode=True)]
            width = np.abs(np.subtract(*linked[band][:, band].nonzero())).max(initial=0)
            found.append(cls(band, int(width), np.flatnonzero(links >= most)))
        return min(found, key=lambda pattern: pattern.count)

    @property
    def size(self) -> int:
        """The number of elements."""
        return len(self.band) + len(self.border)

    @property
    def count(self) -> int:
        """The number of `probes`."""
        return len(self.border) + (2 * self.width + 1 if len(self.band) else 0)

    def probes(self) -> Floats:
        """Return vectors whose products with a matrix show all its entries."""
        probes, k = np.zeros((self.count, self.size)), len(self.border)
        probes[np.arange(k), self.border] = 1
        probes[k + np.arange(len(self.band)) % (2 * self.width + 1), self.band] = 1
        return probes


class Root:
    """The roots of B precision matrices, from their (B, count, n) products with the probes.

    With the band first, a matrix is FFᵀ for F = [[L, 0], [Wᵀ, M]]. ``log_det`` is that of F, and
    is NaN where a matrix is singular as far as floats can tell.
    """

    def __init__(self, pattern: Pattern, products: Floats) -> None:
        self._pattern = pattern
        band, border, width = pattern.band, pattern.border, pattern.width
        m, k, count = len(band), len(border), len(products)
        finite = np.isfinite(products).all(axis=(1, 2))
        products[~finite] = 0
        bands = np.zeros((count, m, width + 1))
        for below in range(width + 1):
            columns = np.arange(m - below)
            bands[:, columns, below] = products[:, k + columns % (2 * width + 1), band[below:]]
        corner = products[:, :k, border]
        diagonal = np.hstack([bands[..., 0], np.einsum("bii->bi", corner)])
        for i in range(count) if m else ():
            root, failed = lapack.dpbtrf(bands[i].T, lower=1)
            finite[i] &= not failed
            bands[i] = np.eye(1, width + 1) if failed else root.T
        self._bands = bands
        self._cross = self._solve(products[:, :k, band] * finite[:, None, None], "N")
        root = cholesky(corner - self._cross @ self._cross.mT)
        pivots = np.hstack([bands[..., 0], np.einsum("bii->bi", root)])
        sound = finite & np.all(pivots**2 > _SMALLEST_PIVOT * diagonal, axis=1)
        self._inverse = np.where(sound[:, None, None], invert_lower(root), 0)
        self.log_det = np.where(sound, np.log(pivots).sum(axis=1), np.nan)

    def _solve(self, rows: Floats, transpose: str) -> Floats:
        """Divide (B, P, m) rows by L or its transpose. End to end, the B bands are one band."""
        if not rows.size:
            return rows
        count, tries, m = rows.shape
        long = np.nan_to_num(rows.swapaxes(0, 1).reshape(tries, -1), posinf=0, neginf=0)
        bands = self._bands.reshape(count * m, -1)
        if self._pattern.width:
            long = lapack.dtbtrs(bands.T, long.T, uplo="L", trans=transpose)[0].T
        else:
            long = long / bands.T
        return long.reshape(tries, count, m).swapaxes(0, 1)

    def whiten(self, rows: Floats) -> Floats:
        """Return F⁻¹ times (B, P, n) rows."""
        first = self._solve(rows[..., self._pattern.band], "N")
        second = (rows[..., self._pattern.border] - first @ self._cross.mT) @ self._inverse.mT
        return np.concatenate([first, second], axis=2)

    def colour(self, rows: Floats) -> Floats:
        """Return F⁻ᵀ times (B or 1, P, n) rows. Standard normal ones get the right covariance."""
        pattern, m = self._pattern, len(self._pattern.band)
        second = rows[..., m:] @ self._inverse
        found = np.empty((*second.shape[:2], pattern.size))
        found[..., pattern.border] = second
        found[..., pattern.band] = self._solve(rows[..., :m] - second @ self._cross, "T")
        return found

    def variances(self) -> Floats:
        """Return the (B, n) diagonals of the inverses. The band's is by Takahashi's recursion."""
        band, width, size = self._pattern.band, self._pattern.width, self._pattern.size
        found = np.sum(self.colour(np.eye(size - len(band), size, len(band))[None]) ** 2, axis=1)
        own = self._bands[..., 0] ** -2
        window = np.zeros((len(found), width + 1, width + 1))
        for i in reversed(range(len(band))) if width else ():
            below = self._bands[:, i, 1:] / self._bands[:, i, :1]
            window[:, 1:, 1:] = window[:, :-1, :-1].copy()
            beside = -np.einsum("bij,bj->bi", window[:, 1:, 1:], below)
            window[:, 0, 1:] = window[:, 1:, 0] = beside
            window[:, 0, 0] = own[:, i] = own[:, i] - np.sum(below * beside, axis=1)
        found[:, band] += own
        return found
