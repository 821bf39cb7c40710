"""The Monte Carlo errors of the probabilities, from the chains' record."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from arviz_stats.base import array_stats

from bayesreg._averaging.mcmc.moves import Record
from bayesreg._averaging.space.spaces import PriorSums, Subsets
from bayesreg._core.arrays import Bools, Floats

ERROR, SIZE_ERROR = 0.002, 0.005  # what a default run aims for, in inclusion and in model size
MAX_R_HAT = 1.1
# A probability that varies by less than this is constant.
ROUNDING = 1e-12
_NEGLIGIBLE_ERROR = 1e-4  # chains that differ by less than this agree, whatever R-hat says


def _by_series(function: Callable[..., Floats], batches: Floats, **options: str) -> Floats:
    """Apply an ArviZ statistic to each series of (chains, batches, series); NaN if constant."""
    if len(batches) == 1:
        batches = batches[:, batches.shape[1] % 2 :].reshape(2, -1, batches.shape[2])
    varies = np.ptp(batches, axis=(0, 1)) > ROUNDING
    out = np.full(len(varies), np.nan)
    if varies.any():
        with np.errstate(divide="ignore", invalid="ignore"):
            out[varies] = function(batches[..., varies], chain_axis=0, draw_axis=1, **options)
    return out


def standard_errors(batches: Floats) -> Floats:
    """Return each mean's error: ArviZ's, or that from the spread of the chains if larger.

    The spread counts only beyond what chance explains, which is when chains have not mixed.
    """
    within = np.nan_to_num(_by_series(array_stats.mcse, batches))
    if len(batches) == 1:
        return within
    between = batches.mean(axis=1).std(axis=0, ddof=1) / np.sqrt(len(batches))
    return np.where(between > 2 * within, between, within)


@dataclass(frozen=True, eq=False)
class Precision:
    """How well a record fixes the probabilities.

    Attributes
    ----------
    inclusion, sizes : arrays
        Standard errors.
    r_hat, ess : (T,) arrays
        Split R-hat of the batch means, and the number of independent draws with the same error.
        NaN for a term whose probability given the others never changed.
    slowest : float
        The least effective sample size, over the terms and the sizes.
    unmixed : (T,) bool array
        Terms on which the chains disagree.
    """

    inclusion: Floats
    sizes: Floats
    r_hat: Floats
    ess: Floats
    slowest: float
    unmixed: Bools

    @property
    def shortfall(self) -> float:
        """How many times larger the errors are than those that a default run aims for."""
        return max(self.inclusion.max(initial=0) / ERROR, self.sizes.max() / SIZE_ERROR)


def measure(record: Record, space: Subsets, prior_sums: PriorSums) -> Precision:
    """Find the errors of a record's estimates."""
    terms = len(space.terms)
    draws = record.sizes.sum()
    batches = np.concatenate([record.inside, record.sizes], axis=2) / record.sizes[0, 0].sum()
    share, errors = batches.mean(axis=(0, 1)), standard_errors(batches)
    ess = share * (1 - share) / np.where(errors > ROUNDING, errors, np.nan) ** 2
    # A term that is nearly always in, or out, can have an absurd ratio. This cap is ArviZ's.
    ess = np.minimum(ess, draws * np.log10(draws))
    slowest = float(np.fmin.reduce(ess, initial=draws))
    r_hat = _by_series(array_stats.rhat, batches[..., :terms], method="split")
    unmixed = (r_hat > MAX_R_HAT) & (errors[:terms] > _NEGLIGIBLE_ERROR)
    # Models with a mass of about one in the effective draws may never have been visited. So no
    # error is below that, even for an indicator that never flipped, unless the prior fixes it.
    open_sizes = _possible_sizes(space, prior_sums)
    unsettled = np.r_[
        ~space.forced & (prior_sums.inclusion > 0), open_sizes & (open_sizes.sum() > 1)
    ]
    errors = np.minimum(np.hypot(errors, 1 / slowest), 0.5) * unsettled
    return Precision(errors[:terms], errors[terms:], r_hat, ess[:terms], slowest, unmixed)


def _possible_sizes(space: Subsets, prior_sums: PriorSums) -> Bools:
    """Mark the sizes that the limits leave open; the prior of some may underflow."""
    forced = int(space.forced.sum())
    room = space.max_columns - space.widths[space.forced].sum()
    most = forced + (np.cumsum(np.sort(space.widths[~space.forced])) <= room).sum()
    sizes = np.arange(len(prior_sums.sizes))
    return (forced <= sizes) & (sizes <= min(int(most), space.max_size))
