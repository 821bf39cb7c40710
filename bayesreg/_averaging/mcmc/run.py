"""Sample models until their probabilities are known to a stated error."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from bayesreg._averaging.mcmc.cautions import MAX_ROUNDING, mixing_cautions, numerical_cautions
from bayesreg._averaging.mcmc.chains import Chains, CompiledChains, can_interpolate
from bayesreg._averaging.mcmc.convergence import BIC_SHARE, MIN_DRAWS, converge
from bayesreg._averaging.mcmc.estimates import tally
from bayesreg._averaging.mcmc.precision import Precision
from bayesreg._averaging.mcmc.problem import lay_out, most_slopes, target_of
from bayesreg._averaging.mcmc.refitted import RefittedChains
from bayesreg._averaging.space.spaces import PriorSums, Subsets
from bayesreg._averaging.weights.refitting import Criterion
from bayesreg._averaging.weights.rounding import measure_rounding, rounding_cautions
from bayesreg._averaging.weights.search_result import (
    NO_BIC,
    ModelSample,
    ModelSums,
    SearchResult,
)
from bayesreg._averaging.weights.sums import KEEP_ALL
from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.factor import Factor
from bayesreg._display.cautions import Caution, coded
from bayesreg._models.coefficients.curves import Curve, null_log_evidence
from bayesreg._models.model import Model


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
        layout = lay_out(factor, self.space)
        target, rungs = target_of(factor, curve, self.space, layout)
        group = CompiledChains(layout, target, rungs, self._generators(bic=False))
        exact, precision = self._run(group, log_null, bic=False)
        rounding, exact_fit = measure_rounding(factor, curve, self.space, exact.top)

        def by_bic() -> tuple[ModelSums, Precision]:
            if exact_fit:
                raise _NoMaximumError
            deviance = n * (np.log(2 * np.pi * factor.tss / n) + 1) - factor.log_weight
            others = CompiledChains(
                layout, target._replace(bic=True), rungs, self._generators(bic=True)
            )
            return self._run(others, -deviance / 2 - np.log(n), bic=True)

        return self._result(group, exact, precision, numerical_cautions(group, rounding), by_bic, n)

    def refitting(self, model: Model, criterion: Criterion | None = None) -> SearchResult:
        """Sample models of any class, by refitting each one that is proposed."""
        space, n = self.space, model.observations

        def run(bic: bool) -> tuple[Chains, ModelSums, Precision]:
            def weigh(models: Bools) -> Floats:
                scores = model.score(space.columns(models))
                own = criterion(scores) if criterion else scores.log_evidence
                if bic:
                    own = -scores.bic(n) / 2
                    if not np.isfinite(own).all():
                        raise _NoMaximumError
                return space.log_weight(models) + own

            cost = max(1, KEEP_ALL // model.method.most_refitted)
            group = RefittedChains(space, weigh, cost, self._generators(bic))
            return group, *self._run(group, 0.0, bic)

        group, exact, precision = run(bic=False)
        rounding = float(np.max(model.score(space.columns(exact.top)).rounding))
        cautions = rounding_cautions(rounding, MAX_ROUNDING)
        return self._result(group, exact, precision, cautions, lambda: run(bic=True)[1:], n)

    def _generators(self, bic: bool) -> list[np.random.Generator]:
        for_evidence, for_bic = np.random.default_rng(self.seed).spawn(2)
        return (for_bic if bic else for_evidence).spawn(self.chains)

    def _run(self, group: Chains, log_null: float, bic: bool) -> tuple[ModelSums, Precision]:
        draws = self.draws and max(MIN_DRAWS, int((BIC_SHARE if bic else 1) * self.draws))
        with ThreadPoolExecutor(min(self.threads or os.cpu_count() or 1, self.chains)) as pool:
            precision = converge(group, self.space, self.prior_sums, draws, bic, pool)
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
        cautions = mixing_cautions(self.space, exact, precision, self.draws) + numerical
        bic, widest = _no_sums(len(self.space.terms)), most_slopes(self.space)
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


def _no_sums(terms: int) -> ModelSums:
    none = np.zeros((0, terms), bool)
    by_term, by_size = np.full(terms, np.nan), np.full(terms + 1, np.nan)
    errors = {"log_total": np.array(np.nan), "inclusion": by_term, "sizes": by_size}
    return ModelSums(np.nan, by_term, by_size, ModelSample(none, np.zeros(0), 1.0), none, errors)
