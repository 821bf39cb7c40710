"""A linear problem and its prior, as the compiled sampler's arrays."""

import numpy as np

from bayesreg._averaging.mcmc.model import ALIASED, TermColumns
from bayesreg._averaging.mcmc.moves import Target
from bayesreg._averaging.space.spaces import Subsets
from bayesreg._averaging.weights.g_tables import log_bayes_factor, tabulate
from bayesreg._core.errors import BayesregError
from bayesreg._core.factor import Factor
from bayesreg._models.coefficients.curves import Curve

MAX_RUNGS = 10
_HOT_SIZE = 10  # the most terms that the prior of the hottest rung expects
_LEAST_RHO = 1e-30  # a 1 − R² that is all rounding


def most_slopes(space: Subsets) -> int:
    """Return the most slopes that a model can have."""
    return min(space.max_columns, int(np.sort(space.widths)[::-1][: space.max_size].sum()))


def lay_out(factor: Factor, space: Subsets) -> TermColumns:
    """Return the factor's columns in the order of the terms, each of length 1."""
    columns = np.argsort(space.owner, kind="stable")[(space.owner < 0).sum() :]
    data = factor.r[:, np.r_[columns, -1]]
    # Dividing by the largest entry first keeps the squares from overflowing.
    data = data / np.maximum(np.abs(data).max(axis=0), np.finfo(float).tiny)
    data = np.ascontiguousarray(data / np.maximum(np.linalg.norm(data, axis=0), 1))
    forced = data[:, :-1][:, space.forced[space.owner[columns]]]
    if (np.diag(np.linalg.qr(forced, mode="r")) ** 2 >= ALIASED).sum() < forced.shape[1]:
        raise BayesregError("The forced terms are linearly dependent. Force fewer of them.")
    return TermColumns(
        data,
        np.cumsum([0, *space.widths]),
        np.cumsum([0, *map(len, space.parents)]),
        np.array([p for parents in space.parents for p in parents], np.intp),
        np.array(space.forced),
        int(space.max_size),
        most_slopes(space),
    )


def target_of(
    factor: Factor, curve: Curve, space: Subsets, layout: TermColumns
) -> tuple[Target, int]:
    """Return the weights of models, and the halvings that flatten the largest Bayes factor."""
    # No model fits better than all the columns do. With too few rows, they fit exactly.
    least_rss = factor.r[-1, -1] ** 2 if factor.r.shape[0] == factor.r.shape[1] else 0.0
    least_rho = max(least_rss / factor.tss / 2, _LEAST_RHO)
    table = tabulate(curve, factor.n, layout.max_columns, least_rho)
    highest = log_bayes_factor(table, min(1, layout.max_columns), least_rho)
    target = Target(
        table,
        bic=False,
        n=float(factor.n),
        size_weight=np.array(space.size_weight, float),
        term_weight=np.array(space.term_weight, float),
        penalty=float(np.log(max(len(space.terms) / _HOT_SIZE - 1, 1))),
    )
    return target, min(int(np.log2(max(highest, 4))), MAX_RUNGS)
