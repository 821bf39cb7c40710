"""Priors on each coefficient, where an average would change what the coefficients mean."""

import numpy as np

from bayesreg._core.errors import BayesregError
from bayesreg._data.formula.expressions import quote
from bayesreg._display.wording import listing
from bayesreg._models.model import Model
from bayesreg.priors._g import GPrior
from bayesreg.priors._groups import Anova


def recoded_factors(model: Model) -> list[str]:
    """Return the factors for which the prior would apply to other contrasts than it does in `fit`.

    Without strong heredity, the contrasts in an interaction are made to sum to zero.
    """
    layout = model.design.encoder.layout
    if not layout.centred or isinstance(model.prior, GPrior | Anova):
        return []
    found = []
    for recipe in (recipe for recipe in layout.recipes if len(recipe) > 1):
        for code, reduced, column in recipe:
            coding = layout.codings[code, reduced]
            if reduced and coding is not None and not np.isclose(coding[:, column].sum(), 0):
                found.append(code)
    return list(dict.fromkeys(found))


def refuse_recoded_prior(model: Model) -> None:
    """Refuse a new average whose models would not be those that `fit` gives."""
    if codes := recoded_factors(model):
        roots = [model.design.encoder.inputs[code].expression.root for code in codes]
        spellings = [f"C({quote(r.value) if r.kind == 'column' else '...'}, Sum)" for r in roots]
        raise BayesregError(
            "Without strong heredity, an interaction needs contrasts that sum to zero, and the "
            f"prior {model.prior.name} would then apply to other coefficients than it does "
            f"in fit. Write {listing(spellings)} in the formula, leave out heredity, or use a "
            "prior of the g family."
        )
