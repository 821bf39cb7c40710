"""Importance sampling as a rule over the hyperparameters, where they are too many for a grid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import softmax

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._models.integration.climbing import Axis, Peaks
from bayesreg._models.integration.grid import Rule
from bayesreg._models.integration.importance import REPLICATES, Proposal
from bayesreg._models.integration.scores import Sliced

_PILOT = 100  # points for each unknown, from which the proposal learns
ACCEPTABLE = 1e-2  # an error at which sampling may stop, if more would be slow
_FEWEST_EFFECTIVE = 300  # points, below which the replicates' spread is no guide to the error


@dataclass(frozen=True, eq=False)
class Scatter(Rule):
    """The replicates' points, interleaved, so that any first part is a rule too."""

    def evenness(self, log_f: Floats) -> Floats:
        """Return the effective share of the first points, given m log integrands there."""
        weights = softmax(log_f + self.log_volume[: log_f.shape[1]], axis=1)
        return 1 / np.sum(weights**2, axis=1) / log_f.shape[1]

    def errors(self, log_f: Floats) -> Floats:
        """Return the relative standard errors of m integrals."""
        weights = softmax(log_f + self.log_volume, axis=1)
        totals = weights.reshape(len(log_f), -1, REPLICATES).sum(axis=1) * REPLICATES
        return totals.std(axis=1, ddof=1) / np.sqrt(REPLICATES)

    def interval_error(self, log_f: Floats, values: Floats) -> float:
        """Return the standard error, in sds, of the worse end of some (q,) values' 95% interval.

        The replicates give the error of the share below an end, which moves that end.
        """
        weights, tails = softmax(log_f + self.log_volume), np.array([0.025, 0.975])
        quantiles = partial(np.quantile, values, weights=weights, method="inverted_cdf")
        ends = quantiles(tails)
        excess = weights[:, None] * ((values[:, None] <= ends) - tails)
        errors = excess.reshape(-1, REPLICATES, 2).sum(axis=0).std(axis=0, ddof=1) * REPLICATES**0.5
        moves = np.ptp(quantiles(np.clip([tails - errors, tails + errors], 0, 1)), axis=0) / 2
        return float(moves.max() / (np.ptp(ends) / 4 + 1e-300))  # there may be no sd


def fit_scatter(
    f: Callable[[Floats], Floats],
    axes: Sequence[Axis],
    peaks: Peaks,
    tolerance: float,
    most: int,
    affordable: float = np.inf,
) -> tuple[Scatter, Floats]:
    """Return a rule for one log integrand, and its (1, q) values there.

    Each of the ``peaks`` has a stratum: the points that its own normal explains best. Beyond an
    ``affordable`` number of points, an `ACCEPTABLE` error will do in place of the ``tolerance``.
    """
    maps = [Sliced.of(f, axes, peak, own) for peak, _, own in zip(*peaks, strict=True)]

    def target(scores: Floats, strata: Ints, centres: Floats) -> tuple[Floats, Floats]:
        points, log_slope = np.empty_like(scores), np.empty(len(scores))
        for j, own in enumerate(maps):
            points[strata == j], log_slope[strata == j] = own.at(scores[strata == j])
        gaps = points - peaks.points[:, None]
        fits = peaks.heights[:, None] - np.sum(gaps @ peaks.curvature * gaps, axis=2) / 2
        values = f(points)
        log = np.where(fits.argmax(axis=0) == strata, values + log_slope, -np.inf)
        return np.column_stack([points, values]), log

    shares = softmax(peaks.heights + [np.linalg.slogdet(own.root)[1] for own in maps])
    pilot = 2 ** int(np.clip(np.ceil(np.log2(_PILOT * len(axes))), 9, 11))
    proposal, _ = Proposal.standard(target, len(axes), shares).adapted(pilot)
    count = 2 * pilot
    while True:
        drawn = proposal.draw(count, seed=100)
        order = np.arange(count).reshape(REPLICATES, 2, -1).T.ravel()
        points, values = drawn.points[order, :-1], drawn.points[None, order, -1]
        rule = Scatter(axes, points, drawn.log_weights[order] - values[0] - np.log(count))
        error = rule.errors(values)[0]
        limit = min(most, affordable) if error < ACCEPTABLE else most
        if 2 * count > limit or (error < tolerance and drawn.effective > _FEWEST_EFFECTIVE):
            break
        proposal = proposal.refitted(drawn)
        count *= 4 if error > 2 * tolerance and 4 * count <= min(most, affordable) else 2
    if not drawn.effective > _FEWEST_EFFECTIVE:
        raise BayesregError(
            f"The integral over {len(axes)} hyperparameters is not reliable: {count:,} points "
            f"count for only {drawn.effective:.0f}. Use fewer group terms, or (x || g) for (x | g)."
        )
    return rule, values
