"""Enumeration by the kernel at each value of some hyperparameters, and the sum over those."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_expit, logsumexp, softmax

from bayesreg._averaging.enumeration.run import enumerate_models
from bayesreg._averaging.space.spaces import PriorSums, Subsets
from bayesreg._averaging.weights.refitting import score_models
from bayesreg._averaging.weights.search_result import ModelSums, SearchResult
from bayesreg._averaging.weights.sums import TOP, merge_repeats, retain, reweighted
from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.factor import Factor
from bayesreg._core.joint import Moments
from bayesreg._core.progress import progress
from bayesreg._core.subsets import batches, max_log_likelihood, solve_models
from bayesreg._display.cautions import Caution
from bayesreg._models.coefficients.curves import Curve, Shrinkage, null_log_evidence
from bayesreg._models.model import Model
from bayesreg._models.results import Slices

WORTH_SLICING = 2**11  # fewer models are quicker to refit
_KEPT = 2**11  # each retained model costs a fit at every slice
_NEGLIGIBLE = 1e-9  # a slice's share of the total
_WORTH_SAYING = 1e-4  # a relative error of the evidence


@dataclass(frozen=True)
class _Schwarz(Curve):
    """exp(−BIC / 2) for ``n`` observations, over that of the intercept alone."""

    n: int

    def identity(self, n: int) -> str:
        return f"BIC {self.n}"

    def with_slopes(self, n: int, k: int, rho: Floats) -> Shrinkage:
        return Shrinkage.at(0 * rho, -(self.n * np.log(rho) + k * np.log(self.n)) / 2)


def enumerate_slices(
    model: Model,
    slices: Slices,
    space: Subsets,
    prior_sums: PriorSums,
    seed: int,
    threads: int | None,
) -> SearchResult:
    """Return the posterior over models, with the hyperparameters integrated out."""
    n, found, by_bic = model.design.summary.n, list[SearchResult](), list[ModelSums]()

    def search(factor: Factor, curve: Curve) -> SearchResult:
        return enumerate_models(factor, curve, space, prior_sums, seed=seed, threads=threads)

    doing = "Enumerating at each value of the hyperparameters"
    with progress(doing, len(slices.factors)) as advance:
        for factor in slices.factors:
            found.append(search(factor, slices.curve))
            sums, null = found[-1].bic, max_log_likelihood(factor, factor.tss) - np.log(n)
            if factor.n < n:  # controls took some rows, but BIC counts them all
                sums, null = search(factor, _Schwarz(n)).exact, null_log_evidence(factor)
            by_bic.append(replace(sums, log_total=float(sums.log_total - null)))
            advance(1)
    totals = np.array([each.exact.log_total for each in found])
    weights = softmax(totals + slices.log_volume)
    exact = _pooled([each.exact for each in found], slices.log_volume, seed)
    bic = _maximised(model, slices, space, by_bic, seed)
    cautions = list(found[int(weights.argmax())].cautions)
    if (error := slices.error(totals)) > _WORTH_SAYING:
        cautions.append(
            Caution(
                f"The sum over the group sds and ρ may be off by {error:.1g} of itself.", "integral"
            )
        )
    moments = _moments([each.moments for each in found], slices.factors, weights)
    return SearchResult("enumerate", exact, bic, moments, cautions=tuple(cautions))


def _maximised(
    model: Model,
    slices: Slices,
    space: Subsets,
    by_slice: Sequence[ModelSums],
    seed: int,
) -> ModelSums:
    """Return the sums under BIC, whose likelihood is maximised over the hyperparameters θ too.

    The kernel cannot maximise, but it gives q(M) = Σ exp(−BIC(M | θ) / 2) dθ over the slices.
    That is nearly proportional to exp(−BIC(M) / 2), so it serves for importance sampling: the
    models that stand in for q are refitted, and reweighted by the ratio of the two. ``by_slice``
    has the sums at each θ, relative to the model without slopes.
    """
    n = model.design.summary.n
    nulls = slices.log_scale - n / 2 * np.log([factor.tss for factor in slices.factors])
    summed = _pooled(by_slice, nulls, seed)
    models = summed.sample.models
    if len(slices.factors) == 1:  # there is no θ, so the ratio is the same in every model
        models = models[:1]
    each = np.array([_schwarz(factor, space.columns(models), n) for factor in slices.factors])
    log_weights = -score_models(model, space, models).bic(n) / 2
    log_ratio = log_weights - logsumexp(each + nulls[:, None], axis=0)
    if len(slices.factors) == 1:
        return replace(summed, log_total=summed.log_total + float(log_ratio[0]))
    order = np.argsort(-log_weights - space.log_weight(models), kind="stable")
    return replace(reweighted(summed, space, log_ratio), top=models[order[:TOP]])


def _schwarz(factor: Factor, columns: Bools, n: int) -> Floats:
    """Return `_Schwarz`, as a logarithm, for each of m models in one slice."""
    found = np.empty(len(columns))
    for rows, own, _ in batches(factor, columns, True):
        rho = solve_models(factor, own, intercept=True).rss / factor.tss
        found[rows] = _Schwarz(n).shrinkage(n, own.shape[1] - 1, rho).log_bayes_factor
    return found


def _pooled(parts: Sequence[ModelSums], log_volume: Floats, seed: int) -> ModelSums:
    """Add up the slices' sums, each times its volume."""
    log_totals = np.array([part.log_total for part in parts]) + log_volume
    weights, log_odds = softmax(log_totals), np.array([part.log_odds for part in parts])
    with np.errstate(divide="ignore"):
        inside = logsumexp(log_totals[:, None] + log_expit(log_odds), axis=0)
        outside = logsumexp(log_totals[:, None] + log_expit(-log_odds), axis=0)
    used = [(w, part.sample) for w, part in zip(weights, parts, strict=True) if w > _NEGLIGIBLE]
    models, mass = merge_repeats(
        np.vstack([sample.models for _, sample in used]),
        np.concatenate([weight * sample.weights for weight, sample in used]),
    )
    sample = retain(models, mass / mass.sum(), seed, _KEPT)
    # The slices share a seed, so their errors are added as if they were all alike.
    error = float(np.hypot(sample.error, sum(weight * each.error for weight, each in used)))
    draws = sample.draws or max(each.draws for _, each in used)
    return ModelSums(
        float(logsumexp(log_totals)),
        inside - outside,
        weights @ [part.sizes for part in parts],
        replace(sample, error=error, draws=draws),
        models[:TOP],
    )


def _moments(
    parts: Sequence[Moments | None], factors: Sequence[Factor], weights: Floats
) -> Moments | None:
    """Pool moments. Each slice holds the intercept at its own means."""
    used = [(m, f, w) for m, f, w in zip(parts, factors, weights, strict=True) if m is not None]
    if sum(w for _, _, w in used) < 1 - _NEGLIGIBLE:
        return None
    means, covariance, noise = [], 0.0, 0.0
    for moments, factor, weight in used:
        back = np.eye(len(moments.mean))
        back[0, 1:] = -factor.means[1:-1]
        means.append(back @ moments.mean)
        covariance += weight * back @ moments.covariance @ back.T
        noise += weight * moments.noise
    weights = np.array([w for _, _, w in used])
    gaps = means - (mean := weights @ means)
    return Moments(mean, covariance + (gaps.T * weights) @ gaps, noise)
