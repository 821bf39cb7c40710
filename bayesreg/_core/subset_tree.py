"""Least squares on thousands of subsets that share their first columns.

Deciding on one column at a time sorts the subsets into a binary tree. A node holds the triangular
factor of the columns still to come and the response, given the columns that it has taken, and all
the subsets below it share that work. Nodes lie along the last axis, so that NumPy does a level at
once.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.factor import Factor
from bayesreg._core.subsets import AliasedError, Solution, solve_subsets, triangles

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

    def _descend(self) -> tuple[Floats, Floats, list[Floats]]:
        """Return the subsets' residual and explained sums of squares, and their triangles' rows.

        Those are, for each level, the first rows of the nodes that take its column.
        """
        r = triangles(self.factor.r[None, :, 1:]).transpose(1, 2, 0)
        explained, rows = np.zeros(1), []
        for without, taking in self.branches:
            skipped, taken = _without_first(r.take(without, axis=2)), r.take(taking, axis=2)
            r = np.concatenate([skipped, taken[1:, 1:]], axis=2)
            explained = np.concatenate([explained[without], explained[taking] + taken[0, -1] ** 2])
            rows.append(taken[0])
        return r[0, 0, self.paths[-1]] ** 2, explained[self.paths[-1]], rows

    def sums_of_squares(self) -> tuple[Floats, Floats]:
        """Return each subset's residual and explained sums of squares."""
        return self._descend()[:2]

    def _invert(self, rows: list[Floats]) -> tuple[Floats, Floats]:
        """Return a column of an inverse triangle for each of the ``rows``, and the leaves' slopes.

        Each lists the columns that its node has taken, in their order, and then zeros.
        """
        size = len(self.branches)
        # At each node, the regression of every later column on those that it has taken.
        slopes, depth, inverse = np.zeros((size + 1, size, 1)), np.zeros(1, np.intp), []
        for (without, taking), row in zip(self.branches, rows, strict=True):
            own = slopes.take(taking, axis=2)
            own[0, depth[taking], np.arange(len(taking))] = -1
            column = own[0] / -row[0]
            own[1:] += row[1:, None] * column
            slopes = np.concatenate([slopes[1:].take(without, axis=2), own[1:]], axis=2)
            depth = np.concatenate([depth[without], depth[taking] + 1])
            inverse.append(column.T)
        return np.ascontiguousarray(np.vstack(inverse)), np.ascontiguousarray(slopes[0].T)

    def solutions(self, masks: Bools) -> Iterator[tuple[Ints, Ints, Solution]]:
        """Yield the positions of the subsets of each size, their columns and their solutions."""
        rss, explained, rows = self._descend()
        inverse, slopes = self._invert(rows)
        starts = np.cumsum([0, *(len(taking) for _, taking in self.branches)])[:-1]
        starts -= [len(without) for without, _ in self.branches]
        # By subset and by column that it takes, the row of that column's node in the inverse.
        steps, sizes = np.ascontiguousarray(self.paths.T) + starts, masks.sum(axis=1)
        for count in np.flatnonzero(np.bincount(sizes)):
            subsets, k = np.flatnonzero(sizes == count), count - 1
            columns = np.flatnonzero(masks[subsets]).reshape(-1, count) % masks.shape[1]
            own = steps.take(subsets[:, None] * steps.shape[1] + columns[:, 1:] - 1)
            root = inverse.take(own, axis=0)[:, :, :k].mT
            coefficients = slopes.take(self.paths[-1, subsets], axis=0)[:, :k]
            error = np.full(len(subsets), self.error)
            fit = Solution(coefficients, root, rss[subsets], explained[subsets], error)
            yield subsets, columns, fit


def _without_first(r: Floats) -> Floats:
    """Drop the first column of (c, c, n) triangles, and mend them in place by rotations."""
    r = r[:, 1:]
    for i in range(r.shape[1]):
        upper, lower = r[i, i:], r[i + 1, i:]
        length = np.hypot(upper[0], lower[0])
        cos, sin = upper[0] / length, lower[0] / length
        upper[:], lower[:] = cos * upper + sin * lower, cos * lower - sin * upper
    return r[:-1]
