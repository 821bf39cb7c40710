"""Leave-one-out for a row so extreme that subtracting it from the posterior would lose digits.

Such a row's prediction comes from the triangular factor of the other rows, with its own grid for g.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np
from scipy.special import gammaln

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.factor import Factor
from bayesreg._core.shapes import StudentT
from bayesreg._core.subsets import triangles
from bayesreg._data.rows import Rows
from bayesreg._models.curves import Curve, IntegratedG, null_log_evidence
from bayesreg._models.linear.stack import Stack

_CACHED = 2**23  # numbers


class Remainders:
    """For any row, the factor of all the observations but one of that row's."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self._found: dict[int, Factor] = {}

    def __getitem__(self, row: int) -> Factor:
        if row in self._found:
            return self._found[row]
        rows = self.rows
        counts = rows.counts.copy()
        counts[row] -= 1
        kept, step = np.flatnonzero(counts), max(4096, rows.x.shape[1])
        target, parts = rows.target, np.split(kept, range(step, len(kept), step))
        weights = rows.precision
        factor = reduce(
            Factor.merge,
            (Factor.from_rows(rows.x[p], target[p], weights[p], counts[p]) for p in parts),
        )
        if (len(self._found) + 1) * factor.r.size < _CACHED:
            self._found[row] = factor
        return factor


def under_fixed_prior(
    condition: Callable[[Factor, Ints, bool], Stack], stack: Stack, others: Factor, one: Rows
) -> Floats:
    """Return a row's (2, m) log densities and errors, under a prior that no row has shaped."""
    centred = stack.centring.variance > 0
    rest = condition(others, np.pad(stack.columns, [(0, 0), (int(centred), 0)]), centred)
    own = (one.x[0] - rest.centring.means)[rest.columns]
    error = one.target - rest.centring.level - np.sum(own * rest.shift, axis=1)
    variance = 1 / one.precision + rest.centring.variance + rest.root.variance(own[:, None])[:, 0]
    scale = np.sqrt(rest.floor * variance)
    return np.stack([StudentT(rest.df).logpdf(error / scale) - np.log(scale), error])


def under_g(curve: Curve, stack: Stack, others: Factor, one: Rows) -> Floats:
    """Divide the evidence by that of the other rows, under the prior that all the rows define."""
    (m, k), n, root = stack.columns.shape, others.n + 1, stack.root.matrix
    null_log_evidence(others)  # refuses a response that is constant without the row
    # In these coordinates the slopes' prior is N(0, g σ² I).
    whitened = np.swapaxes(others.r.T[stack.columns], 1, 2) @ root
    response = np.broadcast_to(others.r[:, -1:], (m, len(others.r), 1))
    r = triangles(np.concatenate([whitened, response], axis=2))
    left, gains, right = np.linalg.svd(r[:, :k, :k])
    along = np.einsum("mij,mi->mj", left, r[:, :k, k])
    own = np.einsum("mi,mij,mlj->ml", (one.x[0] - others.means[:-1])[stack.columns], root, right)
    half = (n - 2) / 2

    def log_evidence(g: Floats) -> Floats:
        growth = g[:, :, None] * gains[:, None, :] ** 2
        squares = r[:, k, k, None] ** 2 + np.sum(along[:, None, :] ** 2 / (1 + growth), axis=2)
        return -half * np.log(np.pi * squares) - np.log1p(growth).sum(axis=2) / 2

    if isinstance(curve, IntegratedG) and k:
        evidence, g, weights = curve.integrate(log_evidence, n, k)
    else:
        g, weights = stack.u / stack.v, stack.weights
        evidence = log_evidence(g)[:, 0]
    evidence = evidence + gammaln(half) + (others.log_weight - np.log(others.weight)) / 2
    reach = g[:, :, None] * gains[:, None, :]
    shift = np.einsum("mq,mqk,mk->m", weights, reach / (1 + reach * gains[:, None, :]), own * along)
    return np.stack([stack.log_evidence - evidence, one.target - others.means[-1] - shift])
