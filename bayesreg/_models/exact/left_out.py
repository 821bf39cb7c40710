"""Leaving out rows of a Gaussian model with hyperparameters, by reweighting its rule's points."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import logsumexp

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.blocks import ROOMY, blocks
from bayesreg._core.progress import progress
from bayesreg._core.shapes import StudentT
from bayesreg._data.design.rows import Rows
from bayesreg._models.exact.integral import Integral, Integrated
from bayesreg._models.exact.mixed import TABULATED, Mixed
from bayesreg._models.posterior.leave_one_out import RowMeans, omit
from bayesreg._models.solvers.effects import Combinations, noise_left


def leave_out(
    rows: Rows,
    chosen: Ints,
    integrals: Sequence[tuple[Ints, Integral, Integrated]],
    log_prior: Floats,
    most: int | None,
) -> Floats:
    """Return the first four fields of `LeftOut` and the fitted density, (5, r), for some rows.

    About ``most`` points stand in for each rule's, unless that is None.
    """
    sums, within = RowMeans(len(chosen)), np.full(len(chosen), -np.inf)
    with progress("Leaving out each row", len(log_prior) * len(chosen)) as advance:
        for positions, integral, found in integrals:
            solver, covariance = integral.solver, integral.covariance
            codes, z = [t.codes for t in covariance.effects], [t.z for t in covariance.effects]
            scaling = None if covariance.spread is None else covariance.spread.z
            x, noise = solver.columns[:, :-1], 1 / rows.precision
            every = Combinations(x, codes, z, noise, covariance.times, True, scaling)
            for models, part, share in _pieces(integral, found, most):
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


def _pieces(
    integral: Integral, whole: Integrated, most: int | None
) -> Iterator[tuple[slice, Mixed, Floats]]:
    """Yield some models' posteriors on some points, with the share of each that those hold."""
    each, (m, q) = integral.solver.coordinates.size, whole.log_f.shape
    for models in blocks(m, (most or q) * each):
        found = whole.take(models)
        if most or q * each < ROOMY:
            part = Mixed.of(integral, found, most)
            yield (
                models,
                part.thinned(6 if integral.in_bulk else 12 if most else 24),
                np.ones(len(found.columns)),
            )
            continue
        kept, shares = found.significant()
        # Each piece is spread over the whole rule, so that none holds only its far tails.
        step = len(list(blocks(len(kept), each)))
        for own in (slice(first, None, step) for first in range(step)):
            points = found.nodes.rule.points[kept[own]]
            part = Mixed.on(integral, found, points, shares[:, own], TABULATED)
            yield models, part, shares[:, own].sum(axis=1)
