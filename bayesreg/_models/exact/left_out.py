"""Leaving out rows of a Gaussian model with hyperparameters, by reweighting its rule's points."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import logsumexp

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.blocks import ROOMY, blocks
from bayesreg._core.progress import progress
from bayesreg._core.shapes import StudentT
from bayesreg._data.design.rows import Rows
from bayesreg._models.exact.integral import Integrated
from bayesreg._models.exact.mixed import Mixed, standing_in
from bayesreg._models.posterior.leave_one_out import RowMeans, omit
from bayesreg._models.solvers.effects import Combinations, noise_left


def leave_out(
    rows: Rows,
    chosen: Ints,
    integrals: Sequence[tuple[Ints, Integrated]],
    log_prior: Floats,
    most: int | None,
) -> Floats:
    """Return the first four fields of `LeftOut` and the fitted density, (5, r), for some rows.

    About ``most`` points stand in for each rule's, unless that is None.
    """
    sums, within = RowMeans(len(chosen)), np.full(len(chosen), -np.inf)
    with progress("Leaving out each row", len(log_prior) * len(chosen)) as advance:
        for positions, found in integrals:
            solver, covariance = found.integral.solver, found.integral.covariance
            codes, z = [t.codes for t in covariance.effects], [t.z for t in covariance.effects]
            scaling = None if covariance.spread is None else covariance.spread.z
            x, noise = solver.columns[:, :-1], 1 / rows.precision
            every = Combinations(x, codes, z, noise, covariance.times, True, scaling)
            for models, part, share in _pieces(found, most):
                log_weight = log_prior[positions[models]] + part.log_evidence + np.log(share)
                for some in blocks(len(chosen), part.weights.size + part.shares.size * x.shape[1]):
                    loc, scale2 = part.expect(wanted := every.take(chosen[some]))
                    own = noise_left(solver, part.theta, wanted).T
                    own = own.repeat(part.stack.weights.shape[1], axis=1)[:, None]
                    gap = rows.target[chosen[some], None, None] - loc
                    sums.add(some, log_weight, omit(part, gap, scale2 - own * part.noise, own))
                    each = np.exp(StudentT(part.df).logpdf(gap / np.sqrt(scale2))) / np.sqrt(scale2)
                    density = np.log(np.maximum(np.vecdot(each, part.weights), 1e-300))
                    within[some] = np.logaddexp(within[some], logsumexp(density + log_weight, 1))
                    advance(share.sum() * len(gap))
    error, residual, leverage = sums.means
    mass = sums.log_mass
    return np.array([residual, leverage, error, mass - sums.log_tilted, within - mass])


def _pieces(whole: Integrated, most: int | None) -> Iterator[tuple[slice, Mixed, Floats]]:
    """Yield some models' posteriors on some points, with the share of each that those hold."""
    each, (m, q) = whole.integral.solver.coordinates.size, whole.log_f.shape
    # For `thinned`. The last round is finer in g too, if that is affordable.
    size = 6 if whole.integral.in_bulk else 12 if most or q * each > ROOMY else 24
    for models in blocks(m, (most or q) * each):
        points, shares = standing_in(found := whole.take(models), most)
        # Each piece is spread over the whole rule, so that none holds only its far tails.
        step = len(list(blocks(len(points), each)))
        for own in (slice(first, None, step) for first in range(step)):
            part = Mixed(found, points[own], shares[:, own])
            yield models, part.thinned(size), shares[:, own].sum(axis=1)
