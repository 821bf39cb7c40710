"""What can go wrong in a sampled search, in words."""

import numpy as np

from bayesreg._averaging.mcmc.chains import CompiledChains
from bayesreg._averaging.mcmc.moves import DRIFT, SINGULARS
from bayesreg._averaging.mcmc.precision import MAX_R_HAT, Precision
from bayesreg._averaging.space.spaces import Subsets
from bayesreg._averaging.weights.rounding import rounding_cautions
from bayesreg._averaging.weights.search_result import (
    NO_EVIDENCE,
    ModelSums,
)
from bayesreg._display.cautions import Caution, coded

MIN_ESS = 400
MAX_ROUNDING = 1e-4  # in a log Bayes factor; less is lost in the Monte Carlo error


def mixing_cautions(
    space: Subsets, found: ModelSums, precision: Precision, draws: int | None
) -> list[Caution]:
    """Say if the chains disagree, or are too short for the errors or for the evidence."""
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


def numerical_cautions(group: CompiledChains, rounding: float) -> list[Caution]:
    """Say if the chains met dependent columns, or lost digits."""
    health = np.max([ladder.health for ladder in group.ladders], axis=0)
    cautions = []
    if health[SINGULARS]:
        cautions += coded(
            dependent_terms="Some sets of terms are linearly dependent. Models that hold such a "
            "set were given probability zero, though the prior and the count of models include "
            "them. Remove duplicated or constant predictors to avoid this."
        )
    return cautions + rounding_cautions(max(rounding, health[DRIFT]), MAX_ROUNDING)
