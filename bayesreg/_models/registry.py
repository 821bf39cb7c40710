"""Priors and options, from the forms in which users give them."""

from collections.abc import Sequence

from bayesreg._core.options import as_names
from bayesreg._data.formula.structure import StructureOptions
from bayesreg._models.coefficients.anova import MOST_EFFECTS
from bayesreg._models.parts import COEFFICIENTS
from bayesreg.priors import Anova, Prior
from bayesreg.priors._groups import GroupPrior
from bayesreg.priors._parse import as_group_prior
from bayesreg.priors._short_form import parse_short_form


def named_priors() -> dict[str, type[Prior]]:
    """Return the priors of `fit` and `average` by their short names."""
    return {prior.name: prior for kind in COEFFICIENTS for prior in kind.declarations}


def as_prior(prior: Prior | str, like: Prior | None = None) -> Prior:
    """Return a prior, given one or its short form. The name of ``like`` means its own kind."""
    if isinstance(prior, Prior):
        return prior
    return parse_short_form(
        prior, named_priors() | ({like.name: type(like)} if like else {}), "prior"
    )


def structure_options(
    prior: Prior | None,
    controls: str | Sequence[str] | None = None,
    group_prior: GroupPrior | str | None = None,
) -> StructureOptions:
    """Return what `build_design` needs to allow group terms, ``ar1`` and controls."""
    on_groups = None if group_prior is None else str(as_group_prior(group_prior))
    most = MOST_EFFECTS if isinstance(prior, Anova) else None
    return StructureOptions(as_names(controls, "controls"), on_groups, most)
