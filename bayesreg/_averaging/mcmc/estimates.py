"""The probabilities, the evidence and the models to keep, from the chains' record."""

import heapq
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logsumexp, softmax

from bayesreg._averaging.mcmc.moves import Record
from bayesreg._averaging.mcmc.precision import Precision, standard_errors
from bayesreg._averaging.weights.search_result import ModelSample, ModelSums
from bayesreg._averaging.weights.sums import TOP, retain
from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.options import SEED

_MIN_SAMPLE, MAX_SAMPLE = 1000, 20_000  # models that are refitted for the posterior
MAX_LOOKS = 300  # models whose neighbours are weighed, in search of the best
# An estimate of the evidence with a larger relative error rests on too few returns to trust.
MAX_EVIDENCE_ERROR = 0.15
_FEWEST_RETURNS = 50
_HOSTS = 64  # the most draws to which a rare term is added
_MOST_ADDED = 1000  # models for all the rare terms, unless one for each is more
_MOST_MOVED = 0.5  # standard errors

# Gives a model's log weight, and the gain from flipping each term.
Look = Callable[[Bools], tuple[float, Floats]]


def tally(
    record: Record,
    precision: Precision,
    look: Look,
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
    sample = _sample(bits, labels, terms, precision.slowest)
    return ModelSums(
        float(log_total + log_scale),
        log_odds,
        record.sizes.sum(axis=(0, 1)) / draws,
        _with_rare_terms(sample, expit(log_odds), look),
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
    if min(part.sum() for part in returns) * labels.shape[2] < _FEWEST_RETURNS:
        return np.nan, np.nan
    estimates = [known[1 - i] - np.log(returns[i].mean()) for i in (0, 1)]
    errors = [standard_errors(part[..., None])[0] / part.mean() for part in returns]
    # The two estimates count the same coincidences, so averaging them need not shrink the error.
    return float(np.mean(estimates)), float(np.mean(errors))


def _sample(bits: NDArray[np.uint8], labels: Ints, terms: int, ess: float) -> ModelSample:
    """Thin the draws to no more distinct models than are worth refitting."""
    most = int(np.clip(4 * ess, _MIN_SAMPLE, MAX_SAMPLE))
    if len(bits) > most:
        labels = labels[np.linspace(0, len(labels) - 1, most).astype(int)]
    kept, counts = np.unique(labels, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    draws = max(1, int(1 / (1 / ess + 1 / len(labels))))
    weights = counts[order] / len(labels)
    return ModelSample(_unpack(bits[kept[order]], terms), weights, 0.5 / draws**0.5, draws)


def _with_rare_terms(sample: ModelSample, inclusion: Floats, look: Look) -> ModelSample:
    """Add models for the terms that no draw has, which would otherwise have no estimates.

    The models with a term t are the others with t added, and their weights follow from the odds
    p(M + t | y) / p(M | y). So t is added to some draws M, and the results share its probability
    of inclusion in proportion to those odds.
    """
    absent = np.flatnonzero(~sample.models.any(axis=0) & (inclusion > 0))
    if not len(absent):
        return sample
    hosts = retain(sample.models, sample.weights, SEED, _HOSTS)
    log_odds = np.array([look(model)[1][absent] for model in hosts.models])
    log_shares = log_odds + np.log(hosts.weights)[:, None]
    each = max(1, _MOST_ADDED // len(absent))
    models, weights = [], []
    for term, own in zip(absent, log_shares.T, strict=True):
        best = np.argsort(-own, kind="stable")[:each]
        if len(best := best[np.isfinite(own[best])]):  # the constraints may keep the term out
            models.append(hosts.models[best])
            models[-1][:, term] = True
            weights.append(inclusion[term] * softmax(own[best]))
    if not models:
        return sample
    added = np.concatenate(weights)
    # No probability may move by more than a share of its standard error.
    added *= min(1.0, _MOST_MOVED * sample.error / added.sum())
    kept = added > 0
    return replace(
        sample,
        models=np.vstack([sample.models, np.vstack(models)[kept]]),
        weights=np.r_[sample.weights * (1 - added.sum()), added[kept]],
    )


def _top(
    bits: NDArray[np.uint8],
    log_weights: Floats,
    terms: int,
    look: Look,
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
