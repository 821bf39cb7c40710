"""Leave-one-out for a row so extreme that subtracting it from the posterior would lose digits.

Such a row's prediction comes from the triangular factor of the other rows, with its own grid for g.
"""

from functools import reduce

import numpy as np
from scipy.special import gammaln

from bayesreg._core.arrays import Floats
from bayesreg._core.blocks import ROOMY
from bayesreg._core.errors import BayesregError
from bayesreg._core.factor import Factor
from bayesreg._core.subsets import Solution, solve_models, triangles
from bayesreg._data.design.blocks import Blocks
from bayesreg._data.design.design import Design
from bayesreg._data.design.rows import Rows
from bayesreg._models.coefficients.curves import Curve, IntegratedG, null_log_evidence
from bayesreg._models.coefficients.g import Shrunk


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
        if (len(self._found) + 1) * factor.r.size < 8 * ROOMY:
            self._found[row] = factor
        return factor


def under_g(curve: Curve, stack: Shrunk, others: Factor, one: Rows) -> Floats:
    """Divide the evidence by that of the other rows, under the prior that all the rows define."""
    slopes, root = stack.columns[:, 1:], stack.root[:, 1:, 1:]
    (m, k), n = slopes.shape, others.n + 1
    null_log_evidence(others)  # refuses a response that is constant without the row
    # In these coordinates the slopes' prior is N(0, g σ² I).
    whitened = np.swapaxes(others.r.T[slopes], 1, 2) @ root
    response = np.broadcast_to(others.r[:, -1:], (m, len(others.r), 1))
    r = triangles(np.concatenate([whitened, response], axis=2))
    left, gains, right = np.linalg.svd(r[:, :k, :k])
    along = np.einsum("mij,mi->mj", left, r[:, :k, k])
    own = np.einsum("mi,mij,mlj->ml", (one.x[0] - others.means[:-1])[slopes], root, right)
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


def hat_values(design: Design, fit: Solution, rows: Rows) -> Floats:
    """Return some rows' leverages in the least-squares fit of every column."""
    factor, intercept = design.factor, design.encoder.has_intercept
    x = rows.x[:, 1:] - factor.means[1:-1] if intercept else rows.x
    return rows.precision * (np.sum((x @ fit.root[0]) ** 2, axis=1) + intercept / factor.weight)


def reach(design: Design) -> float:
    """Bound how far dropping one observation moves the log odds of any two g-prior models.

    No submodel gives a row more leverage than the full model does, and at that row the two fits
    differ by at most √(leverage × the submodel's sum of squares).
    """
    factor, rows = design.factor, design.rows
    try:
        full = solve_models(factor, np.arange(rows.x.shape[1])[None], intercept=True)
    except BayesregError:
        return np.inf
    leverage = Blocks.of(design, None).map(lambda part: hat_values(design, full, part))
    if not full.rss[0] > 0 or leverage.max() > 0.5:
        return np.inf
    residual = rows.target - rows.x[:, 1:] @ full.coefficients[0]
    residual -= np.average(residual, weights=rows.precision * rows.counts)
    own = np.abs(residual) * np.sqrt(rows.precision / full.rss[0])
    share = np.max((own + np.sqrt(leverage)) ** 2 / (1 - leverage))
    if share >= 1:
        return np.inf
    return float(np.log(2 * factor.tss / full.rss[0]) - factor.n * np.log1p(-share)) / 2
