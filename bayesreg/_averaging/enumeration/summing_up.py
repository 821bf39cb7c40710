"""From the sums over all models to their result, with what float64 can and cannot vouch for."""

from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from bayesreg._averaging.enumeration.plan import Plan
from bayesreg._averaging.enumeration.totals import BY_SIZE, DRAWS, WITH, WITHOUT, Pool, Totals
from bayesreg._averaging.space.spaces import PriorSums, Subsets
from bayesreg._averaging.weights.rounding import ACCURACY, measure_rounding, rounding_cautions
from bayesreg._averaging.weights.search_result import ModelSample, ModelSums, SearchResult
from bayesreg._averaging.weights.sums import TOP, tally
from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.factor import Factor
from bayesreg._core.joint import Moments
from bayesreg._core.quadrature import normalise
from bayesreg._core.subsets import AliasedError, batches, max_log_likelihood, solve_models
from bayesreg._display.cautions import Caution
from bayesreg._models.coefficients.curves import Curve, null_log_evidence
from bayesreg._models.coefficients.g import under_curve

# Mass beyond the leaders that is not worth drawing from.
_NEGLIGIBLE = 1e-9


def read_totals(
    factor: Factor,
    curve: Curve,
    plan: Plan,
    prior_sums: PriorSums,
    totals: Totals,
    table_error: float,
    seed: int,
) -> SearchResult:
    """Return the search's result, with terms and columns back in the user's order."""
    totals = totals.trimmed()
    rng = np.random.default_rng(seed)
    watched = np.vstack([totals.pools[0].models[:TOP], totals.least_models[totals.least_rho < 2]])
    error, exact_fit = measure_rounding(factor, curve, plan.space, unpack(watched, plan.space))
    cautions = rounding_cautions(error + table_error)
    exact = _tally(plan, totals, 0, null_log_evidence(factor) - prior_sums.log_total, rng)
    null = float(max_log_likelihood(factor, factor.tss) - np.log(factor.n))
    bic = _tally(plan, totals, 1, null - prior_sums.log_total, rng)
    if exact_fit:
        bic = tally(plan.space, bic.top[:1], np.array([np.inf]), seed)
    moments = None
    if factor.n > 3:
        moments, loss = _moments(factor, plan, totals)
        if not exact.sample.draws:
            if loss > max(exact.sample.error, ACCURACY / 1000):
                moments, loss = None, exact.sample.error
        elif loss > ACCURACY:
            drawn = _sampling_errors(factor, curve, plan, exact.sample)
            if loss > drawn.max():
                moments, loss = None, drawn.max()
            # Either way, the intercept's sd may have to come from the draws.
            loss = max(loss, drawn[0])
        if loss > ACCURACY:
            cautions.append(
                Caution(
                    f"The averaged means and sds may be accurate only to {loss:.2g} of an sd, "
                    "because predictors are nearly dependent or fit almost exactly.",
                    "rounding",
                )
            )
    return SearchResult("enumerate", exact, bic, moments, cautions=tuple(cautions))


def unpack(models: NDArray[np.uint8], space: Subsets) -> Bools:
    """Return rows of bits as rows of booleans."""
    return np.unpackbits(models, axis=1, count=len(space.terms), bitorder="little").astype(bool)


def refuse_singular(factor: Factor, space: Subsets, model: NDArray[np.uint8]) -> NoReturn:
    """Raise the error for a model whose columns are dependent, naming as few as possible."""
    columns = np.flatnonzero(space.columns(unpack(model, space))[0])
    solve_models(factor, columns[None], intercept=True)
    raise AliasedError(columns[1:])


def _tally(
    plan: Plan, totals: Totals, kind: int, null: float, rng: np.random.Generator
) -> ModelSums:
    tallies, leaders, back = totals.tallies[kind], totals.pools[kind], np.argsort(plan.order)
    sizes, log_total = normalise(tallies[BY_SIZE])
    weights = np.exp(leaders.log_weights - log_total)
    rest = 0.0 if len(weights) == totals.visited else max(1 - weights.sum(), 0.0)
    models, error, draws = leaders.models, rest, 0
    # Rounding in a huge log weight can leave a gap that no model fills.
    if rest > _NEGLIGIBLE + 16 * np.spacing(abs(log_total)):
        drawn, counts = _draw(
            totals.pools[2 + kind], leaders, log_total + np.log(rest), DRAWS[kind], rng
        )
        draws = int(counts.sum())
        models, weights = np.vstack([models, drawn]), np.r_[weights, rest * counts / max(draws, 1)]
        error = rest / (2 * np.sqrt(draws)) if draws else rest
    matters = weights > 1e-20
    sample = ModelSample(
        unpack(models[matters], plan.space)[:, back],
        weights[matters] / weights.sum(),
        float(error),
        draws,
    )
    log_odds = (tallies[WITH, :-1] - tallies[WITHOUT, :-1])[back]
    top = unpack(leaders.models[:TOP], plan.space)[:, back]
    return ModelSums(null + log_total, log_odds, sizes, sample, top)


def _draw(
    pool: Pool, leaders: Pool, log_rest: float, draws: int, rng: np.random.Generator
) -> tuple[NDArray[np.uint8], NDArray[np.intp]]:
    """Return independent draws from beyond the leaders, as distinct models and their counts.

    The pool lists models in the order in which an endless run of draws would first meet them. What
    remains is to fill in the repeats between those first meetings.
    """
    key = f"V{pool.models.shape[1]}"
    others = ~np.isin(pool.models.view(key)[:, 0], leaders.models.view(key)[:, 0])
    if not others.any():
        return pool.models[:0], np.zeros(0, np.intp)
    met = np.cumsum(np.exp(pool.log_weights[others] - log_rest))
    firsts = np.cumsum(np.r_[0, rng.geometric(np.clip(1 - met[:-1], 1e-12, 1))])
    known = np.searchsorted(firsts, np.arange(draws), side="right") - 1
    repeats = np.searchsorted(met, rng.random(draws) * met[known])
    counts = np.bincount(np.where(firsts[known] == np.arange(draws), known, repeats))
    return pool.models[others][: len(counts)], counts


def _sampling_errors(factor: Factor, curve: Curve, plan: Plan, sample: ModelSample) -> Floats:
    """Return, by coefficient and in sds, four standard errors of the sample's mean or sd."""
    means, variances = np.zeros((2, len(sample.weights), len(plan.space.owner)))
    for rows, own, _ in batches(factor, plan.space.columns(sample.models[:, plan.order]), True):
        columns, centres, roots = under_curve(factor, curve, own).moments_at_zero()
        means[rows[:, None], columns] = centres
        variances[rows[:, None], columns] = np.sum(roots**2, axis=2)
    means -= sample.weights @ means
    variances += means**2
    total = np.maximum(sample.weights @ variances, np.finfo(float).tiny)
    # The leaders count as if they had been drawn too, which errs on the safe side.
    one_draw = 2 * sample.error / np.sqrt(sample.draws)
    shares = sample.weights * np.minimum(sample.weights, one_draw)
    squares = np.maximum(shares @ means**2 / total, shares @ (variances / total - 1) ** 2 / 4)
    return 4 * np.sqrt(squares)


def _moments(factor: Factor, plan: Plan, totals: Totals) -> tuple[Moments, float]:
    """Return the moments, and roughly the relative error that cancellation leaves in them."""
    tallies, columns = totals.tallies[0], plan.columns[:-1]
    unit = 1 / totals.products[-1, -1]
    half, means = unit * totals.products[:-1, :-1], unit * totals.means[:-1]
    covariance = half + half.T - np.diag(np.diag(half)) - np.outer(means, means)
    # Given inclusion, each variance carries the rounding error of the largest mean square.
    shares = np.exp(tallies[WITH] - np.logaddexp.reduce(tallies[BY_SIZE]))
    inclusion = shares[plan.space.owner[columns]]
    seen = (inclusion > 1e-12) & (np.diag(half) > 0)
    largest = np.max(np.diag(half)[seen] / inclusion[seen], initial=0)
    least = np.min(np.diag(covariance)[seen] / inclusion[seen], initial=np.inf)
    loss = 8 * np.finfo(float).eps * largest / least if least > 0 else np.inf

    lengths = np.linalg.norm(factor.r[:, columns], axis=0)
    scales = np.sqrt(factor.tss) / np.where(lengths > 0, lengths, 1)
    noise = unit * totals.means[-1] * factor.tss / (factor.n - 3)
    k = len(plan.space.owner)
    moments = Moments(np.zeros(k), np.zeros((k, k)), float(noise))
    moments.mean[0], moments.covariance[0, 0] = factor.means[-1], noise / factor.weight
    moments.mean[columns] = means * scales
    moments.covariance[np.ix_(columns, columns)] = covariance * np.outer(scales, scales)
    return moments, float(loss)
