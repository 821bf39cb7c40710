"""Choosing how to visit the models: refit each, enumerate with the kernel, or sample."""

from dataclasses import dataclass
from functools import partial
from math import inf, isinf
from typing import Any

from bayesreg._averaging.enumeration.run import enumerate_models, estimate_seconds
from bayesreg._averaging.refining import refine_sampled
from bayesreg._averaging.refitting import Criterion, refit_all
from bayesreg._averaging.search_result import SearchResult
from bayesreg._averaging.sliced import WORTH_SLICING, enumerate_slices
from bayesreg._averaging.space import PriorSums, Space, Subsets, Tied, can_list
from bayesreg._averaging.sums import KEEP_ALL
from bayesreg._averaging.ties import search_tied
from bayesreg._core.errors import BayesregError, warn
from bayesreg._core.files import PathLike
from bayesreg._core.options import SEED, check_choice, check_count, check_seed
from bayesreg._core.progress import announce
from bayesreg._display.wording import counted
from bayesreg._models.curves import Curve
from bayesreg._models.interface import ModelClass
from bayesreg._models.linear.aliasing import naming_aliases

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
        model_class: ModelClass,
        space: Space,
        prior_sums: PriorSums,
        criterion: tuple[Criterion, Curve] | None = None,
    ) -> SearchResult:
        """Visit the models. A ``criterion``, from scores or as a curve, replaces the evidence."""
        if isinstance(space, Tied):
            return search_tied(
                space, prior_sums, partial(self.run, model_class, criterion=criterion)
            )
        of_scores = criterion[0] if criterion else None
        subsets = space if isinstance(space, Subsets) else None
        compiled = model_class.curve if subsets and subsets.compilable else None
        long_run = self.checkpoint is not None or self.scheduler is not None
        # The compiled sampler, unlike the kernel, takes a term that has no columns.
        kernel = bool(compiled and subsets and subsets.regular)
        self._check(subsets, model_class.curve is not None, long_run)
        if long_run and not kernel:
            warn(
                "The kernel cannot follow weak heredity, dilution, a gap in the sizes, or a term "
                "whose columns depend on the other terms, so no checkpoint or scheduler is used."
            )
            long_run = False
        if subsets and subsets.regular and not (criterion or compiled or self.search == "mcmc"):
            slices = model_class.slices() if prior_sums.n_models > WORTH_SLICING else None
            seconds = (
                2 * estimate_seconds(subsets, prior_sums) * len(slices.factors if slices else ())
            )
            if slices and seconds < (inf if self.search == "enumerate" else PATIENCE):
                with naming_aliases(model_class.design):
                    return enumerate_slices(
                        model_class, slices, subsets, prior_sums, self.seed, self.threads
                    )
        most = KEEP_ALL if kernel else model_class.most_refitted
        few = can_list(space, prior_sums.n_models, most)
        if subsets is None or (few and self.search != "mcmc" and not long_run):
            return refit_all(model_class, space, prior_sums, self.seed, of_scores)
        if subsets.closed:
            raise BayesregError(
                "The sampler cannot cross a size that the prior rules out. Give every size below "
                "the largest some probability."
            )
        models = counted(prior_sums.n_models, "model")
        if not kernel and self.search == "enumerate":
            raise BayesregError(
                f"There are {models}, and each would be refitted, which here is limited to "
                f"{most:,} (fewer with over 128 columns). Set max_size, or use the search mcmc."
            )
        if not compiled and most < _FEWEST_SWEEPS * len(space.terms):
            raise BayesregError(
                f"There are {models}, each so costly that the limit is {most:,}, which is too few "
                "even to sample them. Use fewer terms, or set max_size or always."
            )
        seconds = estimate_seconds(subsets, prior_sums) if kernel else inf
        sampled = self.search == "mcmc"
        if self.search == "auto" and not long_run and seconds > PATIENCE:
            why = f"would take more than {PATIENCE / 60:g} minutes"
            if isinf(seconds):
                why = "is beyond the limits on models or coefficients"
            announce(f"Sampling, since enumerating {models} {why}.")
            sampled = True
        if compiled and criterion:
            compiled = compiled[0], criterion[1]
        with naming_aliases(model_class.design):
            if compiled and not sampled:
                where = {"checkpoint": self.checkpoint, "scheduler": self.scheduler}
                return enumerate_models(
                    *compiled, subsets, prior_sums, seed=self.seed, threads=self.threads, **where
                )
            from bayesreg._averaging.mcmc.run import Sampler

            sampler = Sampler(subsets, prior_sums, self.seed, self.draws, self.chains, self.threads)
            if compiled:
                return sampler.compiled(*compiled)
            found = sampler.refitting(model_class, of_scores)
            rough = model_class.is_rough and not criterion
            return refine_sampled(model_class, space, found) if rough else found

    def _check(self, subsets: Subsets | None, has_curve: bool, long_run: bool) -> None:
        if self.search == "mcmc" and subsets is None:
            raise BayesregError("Each listed formula is refitted, so leave out search='mcmc'.")
        if self.search == "mcmc" and long_run:
            raise BayesregError(
                "A checkpoint or a scheduler serves enumeration, not search='mcmc'."
            )
        if long_run and not (has_curve and subsets):
            raise BayesregError(
                "Checkpoints and a scheduler serve the subsets of one formula under a prior of the "
                "g family, with no group terms, ar1 or controls. Leave them out."
            )
