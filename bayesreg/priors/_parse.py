"""Priors from their short forms."""

from bayesreg.priors._groups import GROUP_PRIORS, GroupPrior, HalfCauchy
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


def as_group_prior(prior: GroupPrior | str | None) -> GroupPrior:
    """Return a prior on group sds, given one, its short form, or None for the default."""
    if type(prior) in GROUP_PRIORS.values() or prior is None:
        return prior if isinstance(prior, GroupPrior) else HalfCauchy()
    return parse_short_form(prior, GROUP_PRIORS, "group prior")
