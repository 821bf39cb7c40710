"""Least squares on thousands of subsets that share their first columns.

Deciding on one column at a time sorts the subsets into a binary tree. Each node that takes a
column removes it from the later ones, by a step of modified Gram–Schmidt, and all the subsets
below that node share the step. Nodes lie along the last axis, so that NumPy does a level at once.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.factor import Factor
from bayesreg._core.subsets import AliasedError, Solution, solve_subsets

_FEWEST, _MOST = 256, 2**17  # subsets
_WIDEST = 40
_BREAK_EVEN = 1000  # numbers updated for each subset, at which a QR of each is as quick


@dataclass(frozen=True, eq=False)
class SubsetTree:
    """The subsets of a factor's columns, after the intercept.

    Attributes
    ----------
    branches : list of (int array, int array)
        For each column, the nodes that go on without it and with it. They are the next level.
    paths : (columns, m) int array
        Each subset's node at each level.
    error : float
        The full model's, as in `Solution`. No subset's is much larger.
    """

    factor: Factor
    branches: list[tuple[Ints, Ints]]
    paths: Ints
    error: float

    @classmethod
    def of(cls, factor: Factor, masks: Bools) -> Self | None:
        """Return the tree, unless it would be slow or some subset needs its rank checked."""
        m, size = masks.shape
        if not (_FEWEST <= m <= _MOST and size <= min(_WIDEST, factor.n - 1, len(factor.r))):
            return None
        try:
            full = solve_subsets(factor, np.arange(1, size)[None], centred=True)
        except AliasedError:
            return None
        if not full.rss[0] or factor.n * full.error[0] > 1e-8:
            return None
        branches, paths, nodes, work = [], np.zeros((size, m), np.intp), 1, 0
        for level, taken in enumerate(np.ascontiguousarray(masks.T[1:])):
            key, used = paths[level] + nodes * taken, np.zeros(2 * nodes, bool)
            used[key] = True
            paths[level + 1] = (np.cumsum(used) - 1)[key]
            branches.append((np.flatnonzero(used[:nodes]), np.flatnonzero(used[nodes:])))
            nodes = int(np.count_nonzero(used))
            work += nodes * size * (size - level - 1)
        return cls(factor, branches, paths[1:], full.error[0]) if work < _BREAK_EVEN * m else None

    def _descend(self, below: Floats) -> tuple[Floats, Floats, list[Floats]]:
        """Orthogonalise the columns, and do the same to the rows ``below`` them.

        Returns each leaf's response column and explained sum of squares, and for each level what
        lies below the unit vectors of the nodes that take its column.
        """
        rows = len(self.factor.r)
        state = np.vstack([self.factor.r[:, 1:], below]).T[:, :, None]
        explained, units = np.zeros(1), []
        for without, taking in self.branches:
            own = state.take(taking, axis=2)
            unit, rest = own[0], own[1:]
            unit /= np.sqrt(np.einsum("dn,dn->n", unit[:rows], unit[:rows]))
            along = np.einsum("cdn,dn->cn", rest[:, :rows], unit[:rows])
            rest -= along[:, None] * unit
            state = np.concatenate([state[1:].take(without, axis=2), rest], axis=2)
            explained = np.concatenate([explained[without], explained[taking] + along[-1] ** 2])
            units.append(unit[rows:])
        return state[0], explained, units

    def sums_of_squares(self) -> tuple[Floats, Floats]:
        """Return each subset's residual and explained sums of squares."""
        left, explained, _ = self._descend(np.empty((0, len(self.branches) + 1)))
        return np.einsum("dn,dn->n", left, left)[self.paths[-1]], explained[self.paths[-1]]

    def solutions(self, masks: Bools) -> Iterator[tuple[Ints, Ints, Solution]]:
        """Yield the positions of the subsets of each size, their columns and their solutions."""
        size, rows = len(self.branches), len(self.factor.r)
        # An identity below the columns becomes the inverse of each subset's own triangle.
        left, explained, units = self._descend(np.eye(size, size + 1))
        rss, inverse = np.einsum("dn,dn->n", left[:rows], left[:rows]), np.hstack(units).T.ravel()
        starts = np.cumsum([0, *(len(taking) for _, taking in self.branches)])[:-1]
        starts -= [len(without) for without, _ in self.branches]
        sizes = np.count_nonzero(masks, axis=1)
        for count in np.flatnonzero(np.bincount(sizes)):
            subsets = np.flatnonzero(sizes == count)
            columns = np.nonzero(masks[subsets])[1].reshape(-1, count)
            leaves, levels = self.paths[-1, subsets], columns[:, 1:] - 1
            steps = starts[levels] + self.paths[levels, subsets[:, None]]
            root = inverse.take(size * steps[:, None, :] + levels[:, :, None])
            coefficients, error = -left[rows + levels, leaves[:, None]], 0 * leaves + self.error
            fit = Solution(coefficients, root, rss[leaves], explained[leaves], error)
            yield subsets, columns, fit
