"""Responses that leave a family with no posterior, whatever its terms."""

import numpy as np

from bayesreg._core.errors import BayesregError, NoPosteriorError
from bayesreg._core.families import Family
from bayesreg._core.likelihoods.ordinal import Ordinal
from bayesreg._data.design.design import Design
from bayesreg._data.formula.expressions import quote
from bayesreg._display.wording import counted, listing
from bayesreg.priors import Independent, Prior

_FEWEST_EXACT = 4  # with fewer, σ has no sd under the g family


def check_responses(design: Design, family: Family, prior: Prior) -> None:
    """Refuse responses that are all censored or all alike, or that leave a cutpoint unbounded."""
    rows, name, proper = design.rows, design.encoder.response, isinstance(prior, Independent)
    exact = rows.counts.sum() if rows.censoring is None else rows.counts @ (rows.censoring == 0)
    if not exact:
        first, last = design.row_labels(rows.index[[0, -1]])
        raise NoPosteriorError(
            f"The response {name} is censored in every row, from row {first} to row {last}, so no "
            "value of it is seen. A condition must hold only where the value is a bound."
        )
    if family.is_linear and not np.ptp(rows.target if family.has_sigma else np.asarray(rows.y)):
        raise NoPosteriorError(f"The response {name} is constant, so there is nothing to explain.")
    if family.has_sigma and exact < _FEWEST_EXACT and not proper:
        raise NoPosteriorError(
            f"The response {name} has {counted(int(exact), 'exact value')}, too few to bound σ "
            f"under the prior {prior.name}. Use the prior independent."
        )
    if isinstance(family, Ordinal):
        _check_cutpoints(design, family, proper)


def _check_cutpoints(design: Design, family: Ordinal, proper: bool) -> None:
    encoder, codes = design.encoder, family.codes(np.asarray(design.rows.y))
    if not (encoder.has_intercept and encoder.candidates[:, 0].all()):
        raise BayesregError(
            "An ordinal model has cutpoints in place of an intercept, so there is none to remove. "
            "Leave the 0 or the - 1 out of the formula."
        )
    low, high = codes.min(), codes.max() + 1
    if not proper and (empty := family.categories[:low] + family.categories[high:]):
        root = encoder.outcome.expression.root
        code = quote(root.value) if root.kind == "column" else "..."
        raise NoPosteriorError(
            f"No row has the category {listing(map(repr, empty), last='or')}, at an end of the "
            "scale, so nothing bounds its cutpoint. Write the response as "
            f"C({code}, levels={list(family.categories[low:high])}), or use the prior independent."
        )
