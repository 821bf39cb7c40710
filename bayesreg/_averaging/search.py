"""Choosing how to visit the models: refit each, enumerate with the kernel, or sample."""

from dataclasses import dataclass, replace
from functools import partial
from math import isfinite
from typing import Any

from bayesreg._averaging.enumeration.run import enumerate_models, estimate_seconds
from bayesreg._averaging.enumeration.sliced import WORTH_SLICING, enumerate_slices
from bayesreg._averaging.mcmc.refining import refine_sampled
from bayesreg._averaging.space.spaces import PriorSums, Space, Subsets, Tied, can_list
from bayesreg._averaging.ties import search_tied
from bayesreg._averaging.weights.refitting import Criterion, refit_all
from bayesreg._averaging.weights.search_result import NO_CHECKPOINT, SearchResult
from bayesreg._averaging.weights.sums import KEEP_ALL
from bayesreg._core.errors import BayesregError
from bayesreg._core.files import PathLike
from bayesreg._core.options import SEED, check_choice, check_count, check_seed
from bayesreg._core.progress import announce
from bayesreg._display.cautions import Caution
from bayesreg._display.wording import counted
from bayesreg._models.coefficients.curves import Curve
from bayesreg._models.model import Model
from bayesreg._models.solvers.aliasing import naming_aliases

PATIENCE = 600.0  # the longest estimated enumeration, in seconds, that "auto" accepts
_FEWEST_SWEEPS = 400  # over all the chains, in the shortest useful run


@dataclass(frozen=True)
class Search:
    """How to visit the models. See `average` for the fields."""

    search: str = "auto"
    seed: int = SEED
    draws: int | None = None
    chains: int = 4
    threads: int | None = None
    checkpoint: PathLike | None = None
    scheduler: Any = None

    def __post_init__(self) -> None:
        search = check_choice("search", self.search, ("auto", "enumerate", "mcmc"))
        object.__setattr__(self, "search", search)
        object.__setattr__(self, "seed", check_seed(self.seed))
        object.__setattr__(self, "chains", check_count("chains", self.chains, 2, 256))
        if self.draws is not None:
            object.__setattr__(self, "draws", check_count("draws", self.draws, 100, 10**8))
        if self.threads is not None:
            check_count("threads", self.threads, 1, 4096)

    def run(
        self,
        model: Model,
        space: Space,
        prior_sums: PriorSums,
        criterion: tuple[Criterion, Curve] | None = None,
    ) -> SearchResult:
        """Visit the models. A ``criterion``, from scores or as a curve, replaces the evidence."""
        if isinstance(space, Tied):
            return search_tied(space, prior_sums, partial(self.run, model, criterion=criterion))
        subsets = space if isinstance(space, Subsets) else None
        self._check(subsets, model.method.curve is not None)
        if subsets is None:
            return refit_all(model, space, prior_sums, self.seed, _of_scores(criterion))
        if self._is_long_run and not subsets.regular:
            reason = (
                "The kernel cannot follow weak heredity, dilution, a gap in the sizes, or a term "
                "whose columns depend on the other terms, so no checkpoint or scheduler is used."
            )
            announce(reason)
            plain = replace(self, checkpoint=None, scheduler=None)
            result = plain.run(model, space, prior_sums, criterion)
            return replace(result, cautions=(*result.cautions, Caution(reason, NO_CHECKPOINT)))
        with naming_aliases(model.design):
            found = self._enumerated(model, subsets, prior_sums, criterion)
            return found or self._sampled(model, subsets, prior_sums, criterion)

    @property
    def _is_long_run(self) -> bool:
        return self.checkpoint is not None or self.scheduler is not None

    def _is_worth(self, seconds: float) -> bool:
        """Return whether to start an enumeration that should take so long."""
        return self.search == "enumerate" or self._is_long_run or seconds <= PATIENCE

    def _enumerated(
        self,
        model: Model,
        space: Subsets,
        prior_sums: PriorSums,
        criterion: tuple[Criterion, Curve] | None,
    ) -> SearchResult | None:
        """Visit every model in the quickest way. Return None if they are to be sampled."""
        if self.search == "mcmc":
            return None
        n_models, linear = prior_sums.n_models, model.method.curve
        kernel = linear if space.regular else None
        if space.regular and not (linear or criterion) and n_models > WORTH_SLICING:
            slices = model.method.slices()
            # With controls, each slice takes a second pass for BIC.
            passes = 2 * len(slices.factors) if slices else 0
            seconds = passes * estimate_seconds(space, prior_sums)
            if slices and isfinite(seconds) and self._is_worth(seconds):
                return enumerate_slices(model, slices, space, prior_sums, self.seed, self.threads)
        most = KEEP_ALL if kernel else model.method.most_refitted
        if can_list(space, n_models, most) and not self._is_long_run:
            return refit_all(model, space, prior_sums, self.seed, _of_scores(criterion))
        if kernel and self._is_worth(estimate_seconds(space, prior_sums)):
            factor, curve = kernel
            return enumerate_models(
                factor,
                criterion[1] if criterion else curve,
                space,
                prior_sums,
                seed=self.seed,
                threads=self.threads,
                checkpoint=self.checkpoint,
                scheduler=self.scheduler,
            )
        if self.search == "enumerate":
            raise BayesregError(
                f"There are {counted(n_models, 'model')}, and each would be refitted, which here "
                f"is limited to {most:,} (fewer with over 128 columns). Set max_size, or use the "
                "search mcmc."
            )
        return None

    def _sampled(
        self,
        model: Model,
        space: Subsets,
        prior_sums: PriorSums,
        criterion: tuple[Criterion, Curve] | None,
    ) -> SearchResult:
        """Sample the models, with compiled code if their weights lie on a curve."""
        # The compiled sampler, unlike the kernel, takes a term that has no columns.
        linear = model.method.curve if space.compilable else None
        models, most = counted(prior_sums.n_models, "model"), model.method.most_refitted
        if space.closed:
            raise BayesregError(
                "The sampler cannot cross a size that the prior rules out. Give every size below "
                "the largest some probability."
            )
        if not linear and most < _FEWEST_SWEEPS * len(space.terms):
            raise BayesregError(
                f"There are {models}, each so costly that the limit is {most:,}, which is too few "
                "even to sample them. Use fewer terms, or set max_size or always."
            )
        if self.search == "auto":
            why = "is beyond the limits on models or coefficients"
            if linear and isfinite(estimate_seconds(space, prior_sums)):
                why = f"would take more than {PATIENCE / 60:g} minutes"
            announce(f"Sampling, since enumerating {models} {why}.")
        from bayesreg._averaging.mcmc.run import Sampler  # loads the compiler

        sampler = Sampler(space, prior_sums, self.seed, self.draws, self.chains, self.threads)
        if linear:
            factor, curve = linear
            return sampler.compiled(factor, criterion[1] if criterion else curve)
        found = sampler.refitting(model, _of_scores(criterion))
        if model.method.is_rough and not criterion:
            return refine_sampled(model, space, found)
        return found

    def _check(self, subsets: Subsets | None, has_curve: bool) -> None:
        if self.search == "mcmc" and subsets is None:
            raise BayesregError("Each listed formula is refitted, so leave out search='mcmc'.")
        if self.search == "mcmc" and self._is_long_run:
            raise BayesregError(
                "A checkpoint or a scheduler serves enumeration, not search='mcmc'."
            )
        if self._is_long_run and not (has_curve and subsets):
            raise BayesregError(
                "Checkpoints and a scheduler serve the subsets of one formula under a prior of the "
                "g family, with no group terms, ar1 or controls. Leave them out."
            )


def _of_scores(criterion: tuple[Criterion, Curve] | None) -> Criterion | None:
    return criterion[0] if criterion else None
