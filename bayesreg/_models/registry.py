"""Every class of models, and the priors that they take."""

from collections.abc import Sequence

from bayesreg._core.errors import BayesregError
from bayesreg._core.options import as_names
from bayesreg._data.design import Design
from bayesreg._data.structure import StructureOptions
from bayesreg._models.families.models import FamilyModels
from bayesreg._models.interface import ModelClass
from bayesreg._models.linear.conjugate import ConjugateModels
from bayesreg._models.linear.flat import FlatModels
from bayesreg._models.linear.g import GModels
from bayesreg._models.linear.independent import IndependentModels
from bayesreg._models.logistic.models import LogisticModels
from bayesreg._models.structured.models import StructuredModels
from bayesreg.priors import Prior
from bayesreg.priors._groups import GroupPrior
from bayesreg.priors._parse import as_group_prior
from bayesreg.priors._short_form import parse_short_form

# The first that suits a design and a prior is used.
MODEL_CLASSES: list[type[ModelClass]] = [
    FamilyModels,
    LogisticModels,
    StructuredModels,
    ConjugateModels,
    FlatModels,
    GModels,
    IndependentModels,
]


def named_priors() -> dict[str, type[Prior]]:
    """Return the priors of `fit` and `average` by their short names."""
    return {prior.name: prior for kind in MODEL_CLASSES for prior in kind.priors}


def as_prior(prior: Prior | str, like: Prior | None = None) -> Prior:
    """Return a prior, given one or its short form. The name of ``like`` means its own kind."""
    if isinstance(prior, Prior):
        return prior
    return parse_short_form(
        prior, named_priors() | ({like.name: type(like)} if like else {}), "prior"
    )


def structure_options(
    controls: str | Sequence[str] | None = None, group_prior: GroupPrior | str | None = None
) -> StructureOptions:
    """Return what `build_design` needs to allow group terms, ``ar1`` and controls."""
    prior = None if group_prior is None else str(as_group_prior(group_prior))
    return StructureOptions(as_names(controls, "controls"), prior)


def class_for(design: Design, prior: Prior) -> type[ModelClass]:
    """Return the class of models that a design and a prior ask for."""
    for kind in MODEL_CLASSES:
        if kind.suits(design, prior):
            return kind
    raise BayesregError(
        f"No class of models takes the prior {prior.name} for this formula. Use one from "
        "bayesreg.priors; for a prior of your own on g, subclass priors.MixtureOfG."
    )


def models_for(design: Design, prior: Prior) -> ModelClass:
    """Return the models of a design under a prior."""
    return class_for(design, prior).of(design, prior)
