"""Choosing how to visit the models: refit each, enumerate with the kernel, or sample."""

from dataclasses import dataclass
from math import isinf
from typing import Any

from bayesreg._averaging.enumeration.run import enumerate_models, estimate_seconds
from bayesreg._averaging.plain import (
    KEEP_ALL,
    MAX_REFITTED,
    can_list,
    survey_plainly,
    too_many_to_refit,
)
from bayesreg._averaging.space import Census, Space, Subsets
from bayesreg._averaging.survey import Survey
from bayesreg._core.errors import BayesregError, warn
from bayesreg._core.factor import Factor
from bayesreg._core.files import PathLike
from bayesreg._core.options import SEED, check_choice, check_count, check_seed
from bayesreg._core.progress import announce
from bayesreg._display.wording import counted
from bayesreg.priors import Prior
from bayesreg.priors._g import GPrior

PATIENCE = 600.0  # the longest estimated enumeration, in seconds, that "auto" accepts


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

    def run(self, factor: Factor, prior: Prior, space: Space, census: Census) -> Survey:
        """Visit the models."""
        models = counted(census.n_models, "model")
        listable = can_list(space, census.n_models)
        long_run = self.checkpoint is not None or self.scheduler is not None
        if not (isinstance(prior, GPrior) and isinstance(space, Subsets)):
            if self.search == "mcmc" or long_run:
                raise BayesregError(
                    "Sampling, checkpoints and a scheduler serve the subsets of one formula under "
                    "a prior of the g family. Otherwise every model is refitted; leave them out."
                )
            if not listable:
                raise BayesregError(
                    f"There are {models}, and under the prior {prior.name} each is refitted, which "
                    f"is limited to {MAX_REFITTED:,} (fewer with over 128 columns). Set max_size, "
                    "or use a prior of the g family."
                )
            return survey_plainly(factor, prior, space, census, self.seed)
        # The sampler, unlike the kernel, takes a term that empty cells have left without columns.
        sampled = self.search == "mcmc" or (self.search == "auto" and not (listable or long_run))
        if not (space.regular or (sampled and space.recode is None)):
            if not listable:
                raise too_many_to_refit(census.n_models)
            if self.search == "mcmc" or long_run:
                warn(
                    "A term's columns depend on the other terms, so every model is refitted, "
                    "exactly. No sampler, checkpoint or scheduler is used."
                )
            return survey_plainly(factor, prior, space, census, self.seed)
        if self.search != "mcmc" and census.n_models <= KEEP_ALL and listable and not long_run:
            return survey_plainly(factor, prior, space, census, self.seed)
        if self.search == "mcmc" and long_run:
            raise BayesregError(
                "A checkpoint or a scheduler serves enumeration, not search='mcmc'."
            )
        if self.search == "mcmc" or (
            self.search == "auto" and not long_run and self._too_slow(space, census)
        ):
            from bayesreg._averaging.mcmc.run import sample_models

            return sample_models(
                factor,
                prior,
                space,
                census,
                seed=self.seed,
                draws=self.draws,
                chains=self.chains,
                threads=self.threads,
            )
        return enumerate_models(
            factor,
            prior,
            space,
            census,
            seed=self.seed,
            threads=self.threads,
            checkpoint=self.checkpoint,
            scheduler=self.scheduler,
        )

    @staticmethod
    def _too_slow(space: Subsets, census: Census) -> bool:
        seconds = estimate_seconds(space, census)
        if seconds > PATIENCE:
            why = f"would take more than {PATIENCE / 60:g} minutes"
            if isinf(seconds):
                why = "is beyond the limits on models or coefficients"
            announce(f"Sampling, since enumerating {counted(census.n_models, 'model')} {why}.")
        return seconds > PATIENCE
