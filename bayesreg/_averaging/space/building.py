"""From the user's constraints to a space of models."""

from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

import numpy as np

from bayesreg._averaging.space.constraints import Constraints
from bayesreg._averaging.space.dilution import Volumes
from bayesreg._averaging.space.prior_sums import sum_listed, sum_prior
from bayesreg._averaging.space.spaces import Listed, PriorSums, Space, Subsets, Tied
from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._data.design.design import Design, Encoder
from bayesreg._display.wording import listing
from bayesreg.priors import Dilution, ModelPrior, Size
from bayesreg.priors._models import size_probabilities, undiluted


def build_space(
    design: Design, prior: ModelPrior, rules: Constraints, observations: int | None = None
) -> tuple[Space, PriorSums]:
    """Return the models allowed, and the prior summed over them.

    A model may have a coefficient for every row, if the rows hold more ``observations``.
    """
    most = min(design.summary.n, (observations or design.summary.n) - 1)
    if design.summary.n < 2:
        raise BayesregError("Averaging needs at least two rows.")
    base = undiluted(prior)
    space: Space = (
        _listed(design, base, most) if rules.listed else _subsets(design, base, rules, most)
    )

    def total(space: Space) -> PriorSums:
        if isinstance(space, Subsets):
            return sum_prior(space)
        return sum_listed(space, space.models, len(design.encoder.candidates) - len(space.models))

    if isinstance(base, Size):
        space = _with_sizes(space, base, total(space).sizes)
    if isinstance(prior, Dilution):
        space = replace(space, dilution=Volumes.of(design, space, prior.power))
    return space, total(space)


def _subsets(design: Design, prior: ModelPrior, rules: Constraints, most: int) -> Subsets:
    encoder = design.encoder
    count, names = len(encoder.choices), np.array(encoder.choices, object)
    parents, either = _needs(encoder, rules)
    forced = np.zeros(count, bool)
    for term in map(encoder.term_index, rules.always):
        forced[[term, *parents[term]]] = True
    # A choice is no constraint once one of its options is sure to be in.
    either = [(t, o) for t, o in either if not (forced[list(o)].any() or set(o) & set(parents[t]))]
    for term, options in either:
        if forced[term]:
            raise BayesregError(
                f"{names[term]} is always in, and under weak heredity it needs one of "
                f"{listing(names[list(options)])}. Put one of them in always too."
            )
    leader = np.arange(count)  # the first of the terms that need each other
    for term, own in enumerate(parents):
        leader[term] = min([term, *(other for other in own if term in parents[other])])
    leads = leader == np.arange(count)
    max_size = int(leads.sum() if rules.max_size is None else min(rules.max_size, leads.sum()))
    if np.sum(forced & leads) > max_size:
        raise BayesregError(
            f"max_size is {max_size}, but it counts the terms that are always in, and those are "
            f"{listing(names[forced])}."
        )
    fields = (
        encoder.choices,
        encoder.owner,
        parents,
        forced,
        max_size,
        most - encoder.has_intercept,
        *_weights(prior, encoder.choices, forced, leader),
        encoder.columns_of if encoder.recodes or encoder.curves else None,
        tuple(either),
    )
    if leads.all():
        return Subsets(*fields)
    space = Tied(*fields, unit=np.unique(leader, return_inverse=True)[1])
    try:
        TopologicalSorter(space.merged.leaning()).prepare()
    except CycleError as cycle:
        groups = listing(dict.fromkeys(space.merged.terms[unit] for unit in cycle.args[1]))
        raise BayesregError(
            f"Under weak heredity these would each lean on another: {groups}. Join them in one "
            "group, or use strong heredity."
        ) from None
    return space


def _needs(
    encoder: Encoder, rules: Constraints
) -> tuple[tuple[tuple[int, ...], ...], list[tuple[int, tuple[int, ...]]]]:
    """Return all the terms that each term needs, and the terms that need one of several."""
    parents = encoder.parents if rules.heredity else ((),) * len(encoder.terms)
    if rules.heredity != "weak" and not rules.together and not encoder.curves:
        return parents, []
    # A curve needs its straight part, whatever the heredity.
    needs = [set(own) for own in [*parents, *map(encoder.straight_part, encoder.curves)]]
    either = []
    for term, own in enumerate(parents if rules.heredity == "weak" else ()):
        nearest = set(own).difference(*(parents[parent] for parent in own))
        needs[term] = nearest if len(nearest) == 1 else set()
        if len(nearest) > 1:
            either.append((term, tuple(sorted(nearest))))
    for group in rules.together:
        terms = {*map(encoder.term_index, group)}
        for term in terms:
            needs[term] |= terms
    for found in needs:
        while further := set[int]().union(*(needs[term] for term in found)) - found:
            found |= further
    return tuple(tuple(sorted(own - {term})) for term, own in enumerate(needs)), either


def _with_sizes(space: Space, prior: Size, now: Floats) -> Space:
    """Reweight each size, which ``now`` has these probabilities, to those of the prior."""
    merged = space.merged if isinstance(space, Tied) else space
    forced = int(merged.forced.sum()) if isinstance(merged, Subsets) else 0
    wanted = size_probabilities(prior, now > 0, forced, len(merged.terms) - forced)
    kept, shift = np.isfinite(wanted), np.zeros(len(now))
    shift[kept] = wanted[kept] - wanted.max() - np.log(now[kept])
    space = replace(space, size_weight=space.size_weight + shift)
    if not len(closed := np.flatnonzero(~kept & (now > 0))):
        return space
    if isinstance(space, Listed):
        raise BayesregError(
            f"The prior size gives no probability to a formula with {closed[0]} terms. Give it "
            "some, or leave that formula out."
        )
    most = int(np.flatnonzero(kept)[-1])
    return replace(space, max_size=most, closed=tuple(closed[closed < most].tolist()))


def _weights(
    prior: ModelPrior, terms: tuple[str, ...], forced: Bools, leader: Ints
) -> tuple[Floats, Floats]:
    """Return the log weights of each size, forced terms counted, and of each group's leader."""
    leads = leader == np.arange(len(terms))
    free = int(np.sum(leads & ~forced))
    sizes = np.asarray(prior.size_weights(free), float)
    each = np.asarray(prior.term_weights(terms, forced.copy()), float)
    if (sizes.shape, each.shape) != ((free + 1,), forced.shape):
        raise BayesregError(
            f"The model prior {prior.name} must give {free + 1} size_weights and {len(terms)} "
            f"term_weights here; it gave {sizes.size} and {each.size}."
        )
    if not np.all(np.abs(np.r_[sizes, each[~forced]]) < 1e100):
        raise BayesregError(
            f"The model prior {prior.name} must give finite log weights. To rule models out, use "
            "always or max_size."
        )
    for term in np.flatnonzero(~forced & (each != each[leader])):
        raise BayesregError(
            f"{terms[leader[term]]} and {terms[term]} enter together, so the model prior must give "
            "them the same probability."
        )
    ends = int(np.sum(leads & forced)), int(np.sum(~leads))
    return np.pad(sizes, ends, "edge"), np.where(leads & ~forced, each, 0.0)


def _listed(design: Design, prior: ModelPrior, most: int) -> Listed:
    encoder = design.encoder
    seen: dict[bytes, str] = {}
    for formula, columns in zip(encoder.formulas, encoder.listed, strict=True):
        if columns.tobytes() in seen:
            raise BayesregError(
                f"{seen[columns.tobytes()]!r} and {formula!r} are the same model"
                f"{' for these rows' if encoder.dropped else ''}. List it once."
            )
        seen[columns.tobytes()] = formula
    allowed = encoder.candidates.sum(axis=1) <= most
    if not allowed.any():
        raise BayesregError(
            f"Every formula has as many coefficients as the {design.summary.n} rows, or more."
        )
    count = len(encoder.choices)
    sizes, terms = _weights(prior, encoder.choices, np.zeros(count, bool), np.arange(count))
    models, held = encoder.listed[allowed], encoder.layout.members[allowed]
    if encoder.scope.submodels is None:
        held = models @ (encoder.owner[:, None] == np.arange(len(encoder.terms)))
    held = np.pad(held, [(0, 0), (0, len(encoder.curves))], constant_values=True)
    return Listed(encoder.choices, encoder.owner, models, held, sizes, terms)
