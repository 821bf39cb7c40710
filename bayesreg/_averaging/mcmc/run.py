"""Sample models until their probabilities are known to a stated error."""

import os
from concurrent.futures import Executor, ThreadPoolExecutor

import numpy as np

from bayesreg._averaging.g_tables import log_bayes_factor, tabulate
from bayesreg._averaging.mcmc.chains import Chains, can_interpolate
from bayesreg._averaging.mcmc.estimates import MAX_R_HAT, Precision, measure, tally
from bayesreg._averaging.mcmc.model import ALIASED, Layout
from bayesreg._averaging.mcmc.moves import DRIFT, SINGULARS, Target
from bayesreg._averaging.plain import measure_rounding, rounding_cautions
from bayesreg._averaging.space import Census, Subsets
from bayesreg._averaging.survey import NO_BIC, NO_EVIDENCE, ModelSample, Survey, Tally
from bayesreg._core.errors import BayesregError
from bayesreg._core.factor import Factor
from bayesreg._core.options import check_count, check_seed
from bayesreg._core.progress import progress
from bayesreg._display.cautions import Caution
from bayesreg.priors._g import GPrior

MAX_WORK = 1e11
# BIC is shown for comparison only. It gets this fraction of the draws and of the work.
BIC_SHARE = 1 / 8
MIN_DRAWS, FIRST_DRAWS, WARM_UP = 32, 2048, 256
MIN_ESS = 400
MAX_ROUNDING = 1e-4  # in a log Bayes factor; less is lost in the Monte Carlo error
# Tempered sweeps beside each sweep at the posterior: usually, and while the chains mix slowly.
COOL, HOT = 0.25, 2.0
SLOW = 50  # sweeps for each effective draw
MAX_RUNGS = 10


def sample_models(
    factor: Factor,
    prior: GPrior,
    space: Subsets,
    census: Census,
    *,
    seed: int,
    draws: int | None = None,
    chains: int = 4,
    threads: int | None = None,
) -> Survey:
    """Estimate the posterior over models by Markov chains.

    ``draws`` counts each chain's sweeps over all the terms. By default they run until the
    standard errors are below ERROR and SIZE_ERROR, or MAX_WORK is spent.
    """
    chains = check_count("chains", chains, 1, 256)
    if draws is not None:
        draws = check_count("draws", draws, MIN_DRAWS, 10**9)
    threads = (os.cpu_count() or 1) if threads is None else check_count("threads", threads)
    streams = np.random.default_rng(check_seed(seed)).spawn(2)
    log_null = prior._null_log_evidence(factor)  # refuses a constant response
    layout = _lay_out(factor, space)
    target, rungs = _target(factor, prior, space, layout)

    def run(target: Target, share: float, log_null: float) -> tuple[Tally, Precision, Chains]:
        group = Chains(layout, target, rungs, streams[target.bic].spawn(chains))
        length = draws and max(MIN_DRAWS, int(share * draws))
        with ThreadPoolExecutor(min(threads, chains)) as pool:
            precision = _converge(group, space, census, length, share, pool)
        found = tally(group.record, precision, group.neighbourhood(), log_null - census.log_total)
        return found, precision, group

    exact, precision, group = run(target, 1, log_null)
    rounding, exact_fit = measure_rounding(factor, prior, space, exact.top)
    cautions = _mixing_cautions(space, exact, precision, draws) + _numerical_cautions(
        group, rounding
    )
    diagnostics = {
        "r_hat": precision.r_hat,
        "ess": precision.ess,
        "draws": np.array(chains * group.sweeps),
        "chains": np.array(chains),
    }
    n = factor.n
    if exact_fit:
        bic = _no_tally(len(space.terms))
    elif can_interpolate(layout, n):
        bic = _no_tally(len(space.terms))
        cautions.append(
            Caution(
                f"There are no BIC weights: with up to {layout.max_columns} coefficients for "
                f"{n} observations, BIC favours models that merely interpolate. Set a maximum "
                "size to get them.",
                NO_BIC,
            )
        )
    else:
        deviance = n * (np.log(2 * np.pi * factor.tss / n) + 1) - factor.log_weight
        bic, precision, _ = run(target._replace(bic=True), BIC_SHARE, -deviance / 2 - np.log(n))
        if precision.unmixed.any():
            cautions.append("The chains for BIC disagree, so its weights are rough. Raise draws.")
    return Survey("mcmc", exact, bic, None, diagnostics, tuple(cautions))


def _lay_out(factor: Factor, space: Subsets) -> Layout:
    columns = np.argsort(space.owner, kind="stable")[(space.owner < 0).sum() :]
    data = factor.r[:, np.r_[columns, -1]]
    data = data / np.maximum(np.abs(data).max(axis=0), np.finfo(float).tiny)
    data = np.ascontiguousarray(data / np.maximum(np.linalg.norm(data, axis=0), 1))
    forced = data[:, :-1][:, space.forced[space.owner[columns]]]
    if (np.diag(np.linalg.qr(forced, mode="r")) ** 2 >= ALIASED).sum() < forced.shape[1]:
        raise BayesregError("The forced terms are linearly dependent. Force fewer of them.")
    widest = np.sort(space.widths)[::-1][: space.max_size].sum()
    return Layout(
        data,
        np.cumsum([0, *space.widths]),
        np.cumsum([0, *map(len, space.parents)]),
        np.array([p for parents in space.parents for p in parents], np.intp),
        np.array(space.forced),
        int(space.max_size),
        int(min(space.max_columns, int(widest))),
    )


def _target(factor: Factor, prior: GPrior, space: Subsets, layout: Layout) -> tuple[Target, int]:
    """Return the weights of models, and the halvings that flatten the largest Bayes factor."""
    square = factor.r.shape[0] == factor.r.shape[1]
    least_rho = max(square * factor.r[-1, -1] ** 2 / factor.tss / 2, 1e-30)
    table = tabulate(prior, factor.n, layout.max_columns, least_rho)
    highest = log_bayes_factor(table, min(1, layout.max_columns), least_rho)
    target = Target(
        table,
        False,
        float(factor.n),
        np.array(space.size_weight, float),
        np.array(space.term_weight, float),
        float(np.log(max(len(space.terms) / 10 - 1, 1))),
    )
    return target, min(int(np.log2(max(highest, 4))), MAX_RUNGS)


def _converge(
    group: Chains, space: Subsets, census: Census, draws: int | None, share: float, pool: Executor
) -> Precision:
    """Warm up, then lengthen the chains in rounds. Nothing here depends on the clock."""
    budget, goal = share * MAX_WORK, 1 / np.sqrt(share)
    name = "Sampling models for BIC" if group.target.bic else "Sampling models"

    def extend(sweeps: float, heat: float, label: str) -> float:
        """Return the sweeps that the budget would allow in all, at this round's cost."""
        before, work = group.sweeps, group.work
        with progress(f"{name}: {label}", 1) as report:
            group.extend(int(sweeps), heat, pool, report)
        rate = max(group.sweeps - before, 1) / (group.work - work)
        return group.sweeps + rate * (budget - group.work)

    affordable = extend(8, HOT, "warming up")
    while group.sweeps < max(WARM_UP, (draws or 0) * 0.02) and (draws or group.work < budget / 10):
        affordable = extend(2 * group.sweeps, HOT, "warming up")
    group.forget()
    sweeps = np.clip((draws or affordable) / 4, MIN_DRAWS, FIRST_DRAWS)
    heat = COOL
    while True:
        affordable = extend(sweeps, heat, f"{int(sweeps):,} draws a chain")
        precision = measure(group.record, space, census)
        slow = precision.unmixed.any() or SLOW * precision.slowest < group.record.sizes.sum()
        if slow and heat == COOL:
            heat = HOT
            affordable = group.sweeps + (affordable - group.sweeps) * (1 + COOL) / (1 + HOT)
        if draws:
            if group.sweeps >= draws:
                return precision
            sweeps = draws
            continue
        done = precision.shortfall <= goal and not precision.unmixed.any()
        if done or affordable < 1.2 * group.sweeps:
            return precision
        # Aim past the goal, so that stopping seldom waits on a lucky, low estimate of the error.
        growth = np.clip(1.3 * (precision.shortfall / goal) ** 2, 1.5, 16)
        sweeps = min(growth * group.sweeps, affordable)


def _mixing_cautions(
    space: Subsets, found: Tally, precision: Precision, draws: int | None
) -> list[str]:
    cautions = []
    if precision.unmixed.any():
        worst = np.nanargmax(np.where(precision.unmixed, precision.r_hat, np.nan))
        cautions.append(
            f"The chains disagree on {precision.unmixed.sum()} of the terms (R-hat above "
            f"{MAX_R_HAT}), most on {space.terms[worst]}. The probabilities and their errors are "
            "unreliable. Raise draws, set a maximum size, or use a sparser prior on models."
        )
    elif precision.slowest < MIN_ESS:
        cautions.append(
            f"The chains are worth only about {precision.slowest:.0f} independent draws, too few "
            "to trust the Monte Carlo errors. Raise draws, or use a sparser prior on models."
        )
    if draws is None and precision.shortfall > 1:
        cautions.append(
            "Sampling stopped at its limit on work, with standard errors up to "
            f"{precision.inclusion.max():.2g} for inclusion and {precision.sizes.max():.2g} for "
            "model size. Set draws to run longer."
        )
    if np.isnan(found.log_total):
        cautions.append(
            Caution(
                "The chains have too few models in common to estimate the evidence, and the "
                "best models listed are only the best found. Inclusion probabilities need fewer "
                "draws.",
                NO_EVIDENCE,
            )
        )
    return cautions


def _numerical_cautions(group: Chains, rounding: float) -> list[str]:
    health = np.max([ladder.health for ladder in group.ladders], axis=0)
    cautions = []
    if health[SINGULARS]:
        cautions.append(
            "Some sets of terms are linearly dependent. Models that hold such a set were given "
            "probability zero, though the prior and the count of models include them. Remove "
            "duplicated or constant predictors to avoid this."
        )
    return cautions + rounding_cautions(max(rounding, health[DRIFT]), MAX_ROUNDING)


def _no_tally(terms: int) -> Tally:
    none = np.zeros((0, terms), bool)
    by_term, by_size = np.full(terms, np.nan), np.full(terms + 1, np.nan)
    errors = {"log_total": np.array(np.nan), "inclusion": by_term, "sizes": by_size}
    return Tally(np.nan, by_term, by_size, ModelSample(none, np.zeros(0), 1.0), none, errors)
