"""Searching a space in which some terms enter together."""

from collections.abc import Callable
from dataclasses import replace

from bayesreg._averaging.space.spaces import PriorSums, Subsets, Tied
from bayesreg._averaging.weights.search_result import ModelSums, SearchResult


def search_tied(
    space: Tied, prior_sums: PriorSums, search: Callable[[Subsets, PriorSums], SearchResult]
) -> SearchResult:
    """Search the groups as single terms, and give each term its group's results."""
    unit, sizes = space.unit, prior_sums.sizes[: len(space.first) + 1]
    merged = replace(prior_sums, inclusion=prior_sums.inclusion[space.first], sizes=sizes)
    found = search(space.merged, merged)

    def by_term(sums: ModelSums) -> ModelSums:
        errors = sums.errors and sums.errors | {
            "inclusion": sums.errors["inclusion"][unit],
            "sizes": space.by_size(sums.errors["sizes"]),
        }
        return replace(
            sums,
            log_odds=sums.log_odds[unit],
            sizes=space.by_size(sums.sizes),
            sample=replace(sums.sample, models=sums.sample.models[:, unit]),
            top=sums.top[:, unit],
            errors=errors,
        )

    each = {name: v[unit] if v.ndim else v for name, v in found.diagnostics.items()}
    return replace(found, exact=by_term(found.exact), bic=by_term(found.bic), diagnostics=each)
