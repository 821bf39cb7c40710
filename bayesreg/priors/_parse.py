"""Priors from their short forms."""

from bayesreg.priors._models import Bernoulli, BetaBinomial, Dilution, ModelPrior, Size, Uniform
from bayesreg.priors._short_form import parse_short_form

MODEL_PRIORS: dict[str, type[ModelPrior]] = {
    kind.name: kind for kind in (Uniform, BetaBinomial, Bernoulli, Size, Dilution)
}


def as_model_prior(prior: ModelPrior | str) -> ModelPrior:
    """Return a prior on models, given one or its short form."""
    return (
        prior
        if isinstance(prior, ModelPrior)
        else parse_short_form(prior, MODEL_PRIORS, "model prior")
    )
