"""Sample models until their probabilities are known to a stated error."""

import os
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from bayesreg._averaging.g_tables import log_bayes_factor, tabulate
from bayesreg._averaging.mcmc.chains import Chains, CompiledChains, can_interpolate
from bayesreg._averaging.mcmc.model import ALIASED, TermColumns
from bayesreg._averaging.mcmc.moves import DRIFT, SINGULARS, Target
from bayesreg._averaging.mcmc.precision import MAX_R_HAT, Precision, measure, tally
from bayesreg._averaging.mcmc.refitted import RefittedChains
from bayesreg._averaging.refitting import Criterion
from bayesreg._averaging.rounding import measure_rounding, rounding_cautions
from bayesreg._averaging.search_result import (
    NO_BIC,
    NO_EVIDENCE,
    ModelSample,
    ModelSums,
    SearchResult,
)
from bayesreg._averaging.space import PriorSums, Subsets
from bayesreg._averaging.sums import KEEP_ALL
from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.errors import BayesregError
from bayesreg._core.factor import Factor
from bayesreg._core.progress import progress
from bayesreg._display.cautions import Caution, coded
from bayesreg._models.curves import Curve, null_log_evidence
from bayesreg._models.interface import ModelClass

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


class _NoMaximumError(Exception):
    """Some model has no BIC."""


@dataclass(frozen=True, eq=False)
class Sampler:
    """Estimates the posterior over models by Markov chains.

    ``draws`` counts each chain's sweeps over all the terms. By default they run until the
    standard errors are below ERROR and SIZE_ERROR, or MAX_WORK is spent.
    """

    space: Subsets
    prior_sums: PriorSums
    seed: int
    draws: int | None = None
    chains: int = 4
    threads: int | None = None

    def compiled(self, factor: Factor, curve: Curve) -> SearchResult:
        """Sample linear models whose weights lie on a curve."""
        n, log_null = factor.n, null_log_evidence(factor)  # refuses a constant response
        layout = _lay_out(factor, self.space)
        target, rungs = _target(factor, curve, self.space, layout)
        group = CompiledChains(layout, target, rungs, self._generators(bic=False))
        exact, precision = self._run(group, log_null, bic=False)
        rounding, exact_fit = measure_rounding(factor, curve, self.space, exact.top)

        def by_bic() -> tuple[ModelSums, Precision]:
            if exact_fit:
                raise _NoMaximumError
            deviance = n * (np.log(2 * np.pi * factor.tss / n) + 1) - factor.log_weight
            others = CompiledChains(
                layout, target._replace(bic=True), rungs, self._generators(True)
            )
            return self._run(others, -deviance / 2 - np.log(n), bic=True)

        return self._result(
            group, exact, precision, _numerical_cautions(group, rounding), by_bic, n
        )

    def refitting(
        self, model_class: ModelClass, criterion: Criterion | None = None
    ) -> SearchResult:
        """Sample models of any class, by refitting each one that is proposed."""
        space, n = self.space, model_class.observations

        def run(bic: bool) -> tuple[Chains, ModelSums, Precision]:
            def weigh(models: Bools) -> Floats:
                scores = model_class.score(space.columns(models))
                own = criterion(scores) if criterion else scores.log_evidence
                if bic and not np.isfinite(own := -scores.bic(n) / 2).all():
                    raise _NoMaximumError
                return space.log_weight(models) + own

            cost = max(1, KEEP_ALL // model_class.most_refitted)
            group = RefittedChains(space, weigh, cost, self._generators(bic))
            return group, *self._run(group, 0.0, bic)

        group, exact, precision = run(bic=False)
        rounding = float(np.max(model_class.score(space.columns(exact.top)).rounding))
        cautions = rounding_cautions(rounding, MAX_ROUNDING)
        return self._result(group, exact, precision, cautions, lambda: run(bic=True)[1:], n)

    def _generators(self, bic: bool) -> list[np.random.Generator]:
        return np.random.default_rng(self.seed).spawn(2)[bic].spawn(self.chains)

    def _run(self, group: Chains, log_null: float, bic: bool) -> tuple[ModelSums, Precision]:
        draws = self.draws and max(MIN_DRAWS, int((BIC_SHARE if bic else 1) * self.draws))
        with ThreadPoolExecutor(min(self.threads or os.cpu_count() or 1, self.chains)) as pool:
            precision = _converge(group, self.space, self.prior_sums, draws, bic, pool)
        log_scale = log_null - self.prior_sums.log_total
        return tally(group.record, precision, group.look, log_scale), precision

    def _result(
        self,
        group: Chains,
        exact: ModelSums,
        precision: Precision,
        numerical: list[Caution],
        by_bic: Callable[[], tuple[ModelSums, Precision]],
        n: int,
    ) -> SearchResult:
        """Add BIC's own chains, where they have a meaning, and the diagnostics."""
        cautions = _mixing_cautions(self.space, exact, precision, self.draws) + numerical
        bic, widest = _no_tally(len(self.space.terms)), _widest(self.space)
        if can_interpolate(widest, n):
            cautions.append(
                Caution(
                    f"There are no BIC weights: with up to {widest} coefficients for {n} "
                    "observations, BIC favours models that merely interpolate. Set a maximum "
                    "size to get them.",
                    NO_BIC,
                )
            )
        else:
            with suppress(_NoMaximumError):
                bic, rough = by_bic()
                if rough.unmixed.any():
                    cautions += coded(
                        rough_bic="The chains for BIC disagree, so its weights are rough. Raise "
                        "draws."
                    )
        diagnostics = {
            "r_hat": precision.r_hat,
            "ess": precision.ess,
            "draws": np.array(self.chains * group.sweeps),
            "chains": np.array(self.chains),
        }
        return SearchResult("mcmc", exact, bic, None, diagnostics, tuple(cautions))


def _widest(space: Subsets) -> int:
    """Return the most slopes that a model can have."""
    return min(space.max_columns, int(np.sort(space.widths)[::-1][: space.max_size].sum()))


def _lay_out(factor: Factor, space: Subsets) -> TermColumns:
    columns = np.argsort(space.owner, kind="stable")[(space.owner < 0).sum() :]
    data = factor.r[:, np.r_[columns, -1]]
    data = data / np.maximum(np.abs(data).max(axis=0), np.finfo(float).tiny)
    data = np.ascontiguousarray(data / np.maximum(np.linalg.norm(data, axis=0), 1))
    forced = data[:, :-1][:, space.forced[space.owner[columns]]]
    if (np.diag(np.linalg.qr(forced, mode="r")) ** 2 >= ALIASED).sum() < forced.shape[1]:
        raise BayesregError("The forced terms are linearly dependent. Force fewer of them.")
    return TermColumns(
        data,
        np.cumsum([0, *space.widths]),
        np.cumsum([0, *map(len, space.parents)]),
        np.array([p for parents in space.parents for p in parents], np.intp),
        np.array(space.forced),
        int(space.max_size),
        _widest(space),
    )


def _target(
    factor: Factor, curve: Curve, space: Subsets, layout: TermColumns
) -> tuple[Target, int]:
    """Return the weights of models, and the halvings that flatten the largest Bayes factor."""
    square = factor.r.shape[0] == factor.r.shape[1]
    least_rho = max(square * factor.r[-1, -1] ** 2 / factor.tss / 2, 1e-30)
    table = tabulate(curve, factor.n, layout.max_columns, least_rho)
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
    group: Chains,
    space: Subsets,
    prior_sums: PriorSums,
    draws: int | None,
    bic: bool,
    pool: Executor,
) -> Precision:
    """Warm up, then lengthen the chains in rounds. Nothing here depends on the clock."""
    share = BIC_SHARE if bic else 1
    budget, goal = share * MAX_WORK, 1 / np.sqrt(share)
    name = "Sampling models for BIC" if bic else "Sampling models"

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
        precision = measure(group.record, space, prior_sums)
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
    space: Subsets, found: ModelSums, precision: Precision, draws: int | None
) -> list[Caution]:
    cautions = []
    if precision.unmixed.any():
        worst = np.nanargmax(np.where(precision.unmixed, precision.r_hat, np.nan))
        cautions += coded(
            unmixed=f"The chains disagree on {precision.unmixed.sum()} of the terms (R-hat above "
            f"{MAX_R_HAT}), most on {space.terms[worst]}. The probabilities and their errors are "
            "unreliable. Raise draws, set a maximum size, or use a sparser prior on models."
        )
    elif precision.slowest < MIN_ESS:
        cautions += coded(
            few_draws=f"The chains are worth only about {precision.slowest:.0f} independent draws, "
            "too few to trust the Monte Carlo errors. Raise draws, or use a sparser prior on "
            "models."
        )
    if draws is None and precision.shortfall > 1:
        cautions += coded(
            work_limit="Sampling stopped at its limit on work, with standard errors up to "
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


def _numerical_cautions(group: CompiledChains, rounding: float) -> list[Caution]:
    health = np.max([ladder.health for ladder in group.ladders], axis=0)
    cautions = []
    if health[SINGULARS]:
        cautions += coded(
            dependent_terms="Some sets of terms are linearly dependent. Models that hold such a "
            "set were given probability zero, though the prior and the count of models include "
            "them. Remove duplicated or constant predictors to avoid this."
        )
    return cautions + rounding_cautions(max(rounding, health[DRIFT]), MAX_ROUNDING)


def _no_tally(terms: int) -> ModelSums:
    none = np.zeros((0, terms), bool)
    by_term, by_size = np.full(terms, np.nan), np.full(terms + 1, np.nan)
    errors = {"log_total": np.array(np.nan), "inclusion": by_term, "sizes": by_size}
    return ModelSums(np.nan, by_term, by_size, ModelSample(none, np.zeros(0), 1.0), none, errors)
