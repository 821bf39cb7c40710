"""A fast path for eliminating the leading effects, when the rows' weights do not depend on θ.

A level's rows span r directions, in which their covariance is A = I + R Λ Λᵀ Rᵀ. What the level
leaves of the other columns' products is linear in A⁻¹. Levels with the same R, such as the subjects
of a balanced design, share a *pattern*, so their terms are summed once for all values of θ.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesreg._core.arrays import Floats
from bayesreg._core.blocks import ROOMY

_DIGITS = 12  # to which two levels' products must agree, and beyond which a direction is rounding


def whiten_rows(a: Floats, right: Floats, least: Floats) -> Floats:
    """Overwrite ``right`` with L⁻¹ ``right``, where L Lᵀ is ``a``, and return each log |a|.

    The matrices are on the first two axes, since NumPy is slow on many small ones. ``least`` holds
    a lower bound for each pivot.
    """
    log_det = np.zeros(a.shape[2:])
    for i in range(len(a)):
        pivot = np.maximum(a[i, i], least[i])
        log_det += np.log(pivot)
        ratio = (a[i + 1 :, i] / pivot)[:, None]
        a[i + 1 :, i + 1 :] -= ratio * a[i, i + 1 :]
        right[i + 1 :] -= ratio * right[i]
        right[i] /= np.sqrt(pivot)
    return log_det


@dataclass(frozen=True, eq=False)
class Patterns:
    """P patterns, each with the (r, s) R in ``roots`` and the number of its levels in ``counts``.

    The F other columns have the products ``within``, (F, F), outside the levels' directions, and
    ``between``, (r r P, F F), along them.
    """

    roots: Floats
    counts: Floats
    within: Floats
    between: Floats

    @classmethod
    def of(cls, own: Floats, cross: Floats, rest: Floats) -> Self | None:
        """Sum (s, s, J), (F, s J) and (F, F) products, or return None if that needs much memory."""
        own, size = np.moveaxis(own, 2, 0), len(rest)
        scale = np.sqrt(np.maximum(np.einsum("jaa->ja", own), 1e-300))
        unit = own / scale[:, :, None] / scale[:, None]
        keys = np.round(np.hstack([unit.reshape(len(own), -1), np.log(scale)]), _DIGITS) + 0.0
        keys = np.ascontiguousarray(keys).view(f"V{keys[0].nbytes}")[:, 0]
        _, first, pattern, counts = np.unique(keys, True, True, True)
        values, vectors = np.linalg.eigh(unit[first])
        real = values > 10.0**-_DIGITS
        r = max(1, int(real.sum(axis=1).max()))
        if len(first) * (r * size) ** 2 > 4 * ROOMY:
            return None
        lengths = np.sqrt(np.where(real, values, 1))[:, -r:, None]
        directions = vectors.mT[:, -r:] * real[:, -r:, None]
        along = (directions / lengths / scale[first, None])[pattern]
        along = (along @ cross.reshape(size, -1, len(own)).T).reshape(len(own), -1)
        between, order = np.empty((len(first), r * size, r * size)), np.argsort(pattern)
        for count in np.unique(counts):
            alike = along[order[counts[pattern[order]] == count]].reshape(-1, count, r * size)
            between[counts == count] = alike.mT @ alike
        between = between.reshape(-1, r, size, r, size).transpose(1, 3, 0, 2, 4)
        within = rest - np.einsum("aapfg->fg", between)
        roots = directions * lengths * scale[first, None]
        return cls(roots, counts.astype(float), within, between.reshape(-1, size**2))

    @property
    def cost(self) -> float:
        """Roughly the nanoseconds that one value of θ takes."""
        patterns, r, s = self.roots.shape
        return patterns * (20 + 3 * r**3 + r * s * (r + s) / 2) + self.between.size / 8

    def absorb(self, root: Floats) -> tuple[Floats, Floats]:
        """Return the (q, F, F) products that are left, and log |V|, given the (q, s, s) Λ."""
        (patterns, r, s), q = self.roots.shape, len(root)
        a = _gram((self.roots.reshape(-1, s) @ root).reshape(q, patterns, r, s).T.copy())
        inverse = np.zeros_like(a)
        for i in range(r):
            a[i, i] += 1
            inverse[i, i] = 1
        log_det = self.counts @ whiten_rows(a, inverse, np.ones(r))
        inverse = _gram(inverse).reshape(-1, q)
        return (inverse.T @ self.between).reshape(q, *self.within.shape) + self.within, log_det


def _gram(matrices: Floats) -> Floats:
    """Return AᵀA for each matrix A on the first two axes."""
    return np.einsum("kapq,kbpq->abpq", matrices, matrices)
