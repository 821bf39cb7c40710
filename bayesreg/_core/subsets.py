"""Least squares on many subsets of a factor's columns at once."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.blocks import ROOMY, blocks
from bayesreg._core.errors import BayesregError
from bayesreg._core.factor import LARGE, ROUNDING, Factor, large_triangle

_REMEMBERED = 2**25  # numbers in the roots of the large models that a factor remembers


class AliasedError(BayesregError):
    """Some columns are linearly dependent. The caller, who knows their names, words the message."""

    def __init__(self, columns: Ints) -> None:
        super().__init__(f"Columns {columns.tolist()} of the design are linearly dependent.")
        self.columns = columns


@dataclass(frozen=True, eq=False)
class Solution:
    """Least-squares fits of m models with k columns each.

    Attributes
    ----------
    coefficients : (m, k) array
    root : (m, k, k) array
        ``root @ root.T`` is the inverse of each model's XᵀX.
    rss, explained : (m,) arrays
        Sums of squares. ``rss`` is exactly 0 where the residuals are only rounding error.
    error : (m,) array
        Roughly the relative error that rounding the data to float64 causes in the fit.
    """

    coefficients: Floats
    root: Floats
    rss: Floats
    explained: Floats
    error: Floats


def batches(factor: Factor, masks: Bools, intercept: bool) -> Iterator[tuple[Ints, Ints, bool]]:
    """Yield positions in ``masks``, their (m, k) columns, and whether those have the intercept."""
    kinds = 2 * masks.sum(axis=1) + (masks[:, 0] & intercept)
    for kind in np.unique(kinds):
        rows, (size, centred) = np.flatnonzero(kinds == kind), divmod(int(kind), 2)
        for some in blocks(len(rows), max(512, (size + 1) * (len(factor.r) + size)), 2 * ROOMY):
            part = rows[some]
            yield part, np.nonzero(masks[part])[1].reshape(len(part), size), bool(centred)


def triangles(matrices: Floats) -> Floats:
    """Return the square triangular factor of each matrix in a stack."""
    r = np.linalg.qr(matrices, mode="r")
    missing = r.shape[2] - r.shape[1]
    return np.pad(r, [(0, 0), (0, missing), (0, 0)]) if missing else r


def solve_subsets(factor: Factor, columns: Ints, *, centred: bool) -> Solution:
    """Regress y on each row of ``columns``, about the means or through the origin."""
    if columns.shape[1] < LARGE:
        return _solve(factor, columns, centred)
    # A large model is asked for several times: for its rank, its evidence and its posterior.
    key = (columns.shape, columns.tobytes(), centred)
    found = factor.solved.get(key) or _solve(factor, columns, centred)
    if found.root.size + sum(each.root.size for each in factor.solved.values()) <= _REMEMBERED:
        factor.solved[key] = found
    return found


def _solve(factor: Factor, columns: Ints, centred: bool) -> Solution:
    m, k = columns.shape
    chosen = np.column_stack([columns, np.full(m, -1)])
    matrix = factor.r if centred else factor.uncentred
    # Rounding is relative to the values as stored, not to their spread about the mean.
    norms = np.linalg.norm(factor.uncentred, axis=0)
    norms[norms == 0] = 1
    if k < LARGE:
        r = triangles(np.swapaxes((matrix / norms).T[chosen], 1, 2))
    else:
        r = np.array([large_triangle(matrix, own) / norms[own] for own in chosen])
    diagonal = np.arange(k + 1)
    pivots = r[:, diagonal, diagonal]
    r[:, diagonal, diagonal] = np.where(np.abs(pivots) < 1e-20, 1e-20, pivots)
    with np.errstate(all="ignore"):
        inverse = np.linalg.inv(r) if k < LARGE else np.array([lapack.dtrtri(a)[0] for a in r])
        sizes = np.abs(inverse)
        growth = sizes.sum(axis=1)
        rounding = factor.rounding_of(chosen)
        dependent = ~(np.einsum("mij,mi->mj", sizes, rounding) < 1)
    dependent[:, k] = ~(growth[:, k] * ROUNDING < 1)
    if dependent[:, :k].any():
        model, column = np.argwhere(dependent[:, :k])[0]
        parts = np.abs(inverse[model, : column + 1, column])
        parts[:-1] *= np.linalg.norm(r[model, :, :column], axis=0)
        size = np.linalg.norm(r[model, :, column])
        # Rounding gives every other column a small part too.
        least = max(1e-6 * size, 10 * rounding[model].max())
        involved = (parts > parts[-1] * min(least, size / 100)) & (size > rounding[model, column])
        involved[-1] = True
        raise AliasedError(columns[model, : column + 1][involved])
    root = inverse[:, :k, :k] / norms[columns][:, :, None]
    fitted = r[:, :k, k] * norms[-1]
    return Solution(
        coefficients=np.einsum("mij,mj->mi", root, fitted),
        root=root,
        rss=np.where(dependent[:, k], 0.0, (pivots[:, k] * norms[-1]) ** 2),
        explained=np.sum(fitted**2, axis=1),
        error=np.finfo(float).eps * np.where(dependent, 0, growth).max(axis=1),
    )


def solve_models(factor: Factor, columns: Ints, intercept: bool) -> Solution:
    """Fit models by least squares; with an ``intercept``, it is the first of each one's columns.

    The intercept is then left out of the solution, whose columns are centred.
    """
    return solve_subsets(factor, columns[:, int(intercept) :], centred=intercept)


def residuals_and_ranks(factor: Factor, columns: Ints, intercept: bool) -> tuple[Floats, Ints]:
    """Return the residual sum of squares and the rank of models that may have aliased columns."""
    try:
        rss = solve_models(factor, columns, intercept).rss
    except AliasedError as aliased:
        # The last of a dependent set adds nothing to any model that holds the whole set.
        affected = np.isin(columns, aliased.columns).sum(axis=1) == len(aliased.columns)
        smaller = columns[affected]
        smaller = smaller[smaller != aliased.columns[-1]].reshape(
            len(smaller), columns.shape[1] - 1
        )
        rss, ranks = np.empty(len(columns)), np.empty(len(columns), np.intp)
        for chosen, part in [(affected, smaller), (~affected, columns[~affected])]:
            if len(part):
                rss[chosen], ranks[chosen] = residuals_and_ranks(factor, part, intercept)
        return rss, ranks
    return rss, np.full(len(columns), columns.shape[1])


def max_log_likelihood(factor: Factor, rss: Floats | float) -> Floats:
    """Return the Gaussian log likelihood at its maximum, with all its constants."""
    with np.errstate(divide="ignore"):
        return (factor.log_weight - factor.n * (np.log(2 * np.pi * rss / factor.n) + 1)) / 2
