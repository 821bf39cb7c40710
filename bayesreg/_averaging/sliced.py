"""Enumeration by the kernel at each value of some hyperparameters, and the sum over those."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_expit, logsumexp, softmax

from bayesreg._averaging.enumeration.run import enumerate_models
from bayesreg._averaging.refitting import TOP, retain, score_models
from bayesreg._averaging.search_result import ModelSums, SearchResult
from bayesreg._averaging.space import PriorSums, Subsets
from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.factor import Factor
from bayesreg._core.joint import Moments
from bayesreg._core.progress import progress
from bayesreg._core.subsets import batches, max_log_likelihood, solve_models
from bayesreg._display.cautions import Caution
from bayesreg._models.curves import Curve, Shrinkage, null_log_evidence
from bayesreg._models.interface import ModelClass, Slices

WORTH_SLICING = 2**11  # fewer models are quicker to refit
_KEPT = 2**11  # each retained model costs a fit at every slice


@dataclass(frozen=True)
class _Schwarz(Curve):
    """exp(−BIC / 2) for ``n`` observations, over that of the intercept alone."""

    n: int

    def identity(self, n: int) -> str:
        return f"BIC {self.n}"

    def with_slopes(self, n: int, k: int, rho: Floats) -> Shrinkage:
        return Shrinkage.at(0 * rho, -(self.n * np.log(rho) + k * np.log(self.n)) / 2)


def enumerate_slices(
    model_class: ModelClass,
    slices: Slices,
    space: Subsets,
    prior_sums: PriorSums,
    seed: int,
    threads: int | None,
) -> SearchResult:
    """Return the posterior over models, with the hyperparameters integrated out."""
    n, found, by_bic = model_class.design.summary.n, list[SearchResult](), list[ModelSums]()

    def search(factor: Factor, curve: Curve) -> SearchResult:
        return enumerate_models(factor, curve, space, prior_sums, seed=seed, threads=threads)

    with progress(
        "Enumerating at each value of the hyperparameters", len(slices.factors)
    ) as advance:
        for factor in slices.factors:
            found.append(search(factor, slices.curve))
            sums, null = found[-1].bic, max_log_likelihood(factor, factor.tss) - np.log(n)
            if factor.n < n:
                sums, null = search(factor, _Schwarz(n)).exact, null_log_evidence(factor)
            by_bic.append(replace(sums, log_total=float(sums.log_total - null)))
            advance(1)
    totals = np.array([each.exact.log_total for each in found])
    weights = softmax(totals + slices.log_volume)
    exact = _pooled([each.exact for each in found], slices.log_volume, seed)
    nulls = slices.log_scale - n / 2 * np.log([factor.tss for factor in slices.factors])
    bic = _pooled(by_bic, nulls, seed)
    # BIC takes each model's best hyperparameters, where these sums integrate over them.
    scores = score_models(model_class, space, leaders := bic.top)
    each = [_schwarz(factor, space.columns(leaders), n) for factor in slices.factors]
    gaps = -scores.bic(n) / 2 - logsumexp(np.array(each) + nulls[:, None], axis=0)
    shares = softmax(space.log_weight(leaders) - scores.bic(n) / 2)
    bic = replace(bic, log_total=bic.log_total + float(shares @ gaps))
    cautions = list(found[int(weights.argmax())].cautions)
    if (spread := np.sqrt(shares @ (gaps - shares @ gaps) ** 2)) > 0.02:
        cautions.append(
            Caution(
                "With so many models, the BIC weights integrate over the group sds and ρ, where "
                "BIC itself would maximise. Among the leading models that changes a weight by "
                f"about {spread:.0%} of itself.",
                "integrated-bic",
            )
        )
    if (error := slices.error(totals)) > 1e-4:
        cautions.append(
            Caution(
                f"The sum over the group sds and ρ may be off by {error:.1g} of itself.", "integral"
            )
        )
    moments = _moments([each.moments for each in found], slices.factors, weights)
    return SearchResult("enumerate", exact, bic, moments, cautions=tuple(cautions))


def _schwarz(factor: Factor, columns: Bools, n: int) -> Floats:
    found = np.empty(len(columns))
    for rows, own, _ in batches(factor, columns, True):
        rho = solve_models(factor, own, intercept=True).rss / factor.tss
        found[rows] = _Schwarz(n).shrinkage(n, own.shape[1] - 1, rho).log_bayes_factor
    return found


def _pooled(parts: Sequence[ModelSums], log_volume: Floats, seed: int) -> ModelSums:
    log = np.array([part.log_total for part in parts]) + log_volume
    weights, odds = softmax(log), np.array([part.log_odds for part in parts])
    with np.errstate(divide="ignore"):
        inside, outside = (logsumexp(log[:, None] + log_expit(s * odds), axis=0) for s in (1, -1))
    used = [(w, part.sample) for w, part in zip(weights, parts, strict=True) if w > 1e-9]
    models = np.vstack([sample.models for _, sample in used])
    bits = np.ascontiguousarray(np.packbits(models, axis=1))
    _, first, which = np.unique(bits.view(f"V{bits.shape[1]}")[:, 0], True, True)
    mass = np.bincount(which, np.concatenate([w * sample.weights for w, sample in used]))
    order = np.argsort(-mass, kind="stable")
    sample = retain(models[first[order]], mass[order] / mass.sum(), seed, _KEPT)
    error = float(np.hypot(sample.error, sum(w * each.error for w, each in used)))
    draws = sample.draws or max(each.draws for _, each in used)
    sizes = weights @ [part.sizes for part in parts]
    sample = replace(sample, error=error, draws=draws)
    return ModelSums(
        float(logsumexp(log)), inside - outside, sizes, sample, models[first[order[:TOP]]]
    )


def _moments(
    parts: Sequence[Moments | None], factors: Sequence[Factor], weights: Floats
) -> Moments | None:
    """Pool moments. Each slice holds the intercept at its own means."""
    used = [(m, f, w) for m, f, w in zip(parts, factors, weights, strict=True) if m is not None]
    if sum(w for _, _, w in used) < 1 - 1e-9:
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
