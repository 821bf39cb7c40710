"""Probabilities and their Monte Carlo errors, from the chains' record."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from arviz_stats.base import array_stats
from numpy.typing import NDArray
from scipy.special import logsumexp

from bayesreg._averaging.mcmc.moves import Record
from bayesreg._averaging.search_result import ModelSample, ModelSums
from bayesreg._averaging.space import PriorSums, Subsets
from bayesreg._averaging.sums import TOP
from bayesreg._core.arrays import Bools, Floats, Ints

ERROR, SIZE_ERROR = 0.002, 0.005
MAX_SAMPLE = 20_000
MAX_LOOKS = 300
MAX_R_HAT = 1.1
# A probability that varies by less than this is constant.
ROUNDING = 1e-12
# An estimate of the evidence with a larger relative error rests on too few returns to trust.
MAX_EVIDENCE_ERROR = 0.15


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


def _standard_errors(batches: Floats) -> Floats:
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
    share, errors = batches.mean(axis=(0, 1)), _standard_errors(batches)
    ess = share * (1 - share) / np.where(errors > ROUNDING, errors, np.nan) ** 2
    # A term that is nearly always in, or out, can have an absurd ratio. This cap is ArviZ's.
    ess = np.minimum(ess, draws * np.log10(draws))
    slowest = float(np.fmin.reduce(ess, initial=draws))
    r_hat = _by_series(array_stats.rhat, batches[..., :terms], method="split")
    unmixed = (r_hat > MAX_R_HAT) & (errors[:terms] > 1e-4)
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


def tally(
    record: Record,
    precision: Precision,
    look: Callable[[Bools], tuple[float, Floats]],
    log_scale: float,
) -> ModelSums:
    """Summarise a record. ``log_scale`` turns its log weights into log p(M) p(y | M)."""
    terms, draws = record.inside.shape[2], record.sizes.sum()
    # A term that the constraints never left free to move gets half a draw on its other side.
    inside, outside = (
        np.where(total > 0, total, 0.5 * (precision.inclusion > 0))
        for total in (record.inside.sum(axis=(0, 1)), record.outside.sum(axis=(0, 1)))
    )
    with np.errstate(divide="ignore"):
        log_odds = np.log(inside) - np.log(outside)

    bits = record.models.reshape(-1, record.models.shape[-1])
    _, first, labels = np.unique(
        bits.view(f"V{bits.shape[1]}").ravel(), return_index=True, return_inverse=True
    )
    bits, log_weights = bits[first], record.log_weights.ravel()[first]
    log_total, error = _log_total(labels.reshape(record.log_weights.shape), log_weights)
    top, top_weights = _top(bits, log_weights, terms, look)
    if precision.unmixed.any() or not error <= MAX_EVIDENCE_ERROR:
        log_total = error = np.nan
    else:
        # The models in hand bound the total from below.
        log_total = max(log_total, logsumexp(log_weights), logsumexp(top_weights))
        error = float(np.hypot(error, 1 / precision.slowest))
    return ModelSums(
        float(log_total + log_scale),
        log_odds,
        record.sizes.sum(axis=(0, 1)) / draws,
        _sample(bits, labels, terms, precision.slowest),
        top,
        {"log_total": np.array(error), "inclusion": precision.inclusion, "sizes": precision.sizes},
    )


def _unpack(bits: NDArray[np.uint8], terms: int) -> Bools:
    return np.unpackbits(bits, axis=-1, count=terms).view(bool)


def _log_total(labels: Ints, log_weights: Floats) -> tuple[float, float]:
    """Estimate the log of the total weight, with its error, by capture and recapture.

    The models seen in one half of the run have a known weight. The other half's share of draws
    among them estimates their probability, and the ratio is the total.
    """
    half = labels.shape[1] // 2
    halves = labels[:, :half], labels[:, -half:]
    seen = [np.isin(np.arange(len(log_weights)), part) for part in halves]
    known = np.array([logsumexp(log_weights[marks]) for marks in seen])
    returns = [seen[1 - i][halves[i]].mean(axis=2) for i in (0, 1)]
    if min(part.sum() for part in returns) * labels.shape[2] < 50:
        return np.nan, np.nan
    estimates = [known[1 - i] - np.log(returns[i].mean()) for i in (0, 1)]
    errors = [_standard_errors(part[..., None])[0] / part.mean() for part in returns]
    # The two estimates count the same coincidences, so averaging them need not shrink the error.
    return float(np.mean(estimates)), float(np.mean(errors))


def _sample(bits: NDArray[np.uint8], labels: Ints, terms: int, ess: float) -> ModelSample:
    """Thin the draws to no more distinct models than are worth refitting."""
    most = int(np.clip(4 * ess, 1000, MAX_SAMPLE))
    if len(bits) > most:
        labels = labels[np.linspace(0, len(labels) - 1, most).astype(int)]
    kept, counts = np.unique(labels, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    draws = max(1, int(1 / (1 / ess + 1 / len(labels))))
    weights = counts[order] / len(labels)
    return ModelSample(_unpack(bits[kept[order]], terms), weights, 0.5 / draws**0.5, draws)


def _top(
    bits: NDArray[np.uint8],
    log_weights: Floats,
    terms: int,
    look: Callable[[Bools], tuple[float, Floats]],
) -> tuple[Bools, Floats]:
    """Return the best models found by searching outwards from the best draws, with log weights."""
    best = np.argsort(-log_weights, kind="stable")[:TOP]
    frontier = [(-log_weights[i], _unpack(bits[i], terms).tobytes()) for i in best]
    known = {model: cost for cost, model in frontier}
    leaders: list[float] = []
    for _ in range(MAX_LOOKS):
        if not frontier or (len(leaders) == TOP and -frontier[0][0] <= leaders[0]):
            break
        model = np.frombuffer(heapq.heappop(frontier)[1], bool)
        log_weight, gains = look(model)
        (heapq.heappush if len(leaders) < TOP else heapq.heappushpop)(leaders, log_weight)
        floor = leaders[0] if len(leaders) == TOP else -np.inf
        nearest = np.argsort(-gains)[:TOP]
        for term in nearest[log_weight + gains[nearest] > floor]:
            other = model.copy()
            other[term] ^= True
            if (key := other.tobytes()) not in known:
                known[key] = -log_weight - gains[term]
                heapq.heappush(frontier, (known[key], key))
    top = heapq.nsmallest(TOP, known, key=known.__getitem__)
    return np.array([np.frombuffer(m, bool) for m in top]), -np.array([known[m] for m in top])
