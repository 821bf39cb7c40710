"""The prior over a space of models: its sums, and draws from it."""

from dataclasses import replace

import numpy as np

from bayesreg._averaging.space.prior_circuit import NO_MODEL, sum_subsets
from bayesreg._averaging.space.prior_strata import draw_strata, sum_strata
from bayesreg._averaging.space.spaces import (
    MOST_LISTED,
    PriorSums,
    Space,
    Subsets,
    Tied,
    can_list,
    too_many_to_list,
)
from bayesreg._core.arrays import Bools
from bayesreg._core.errors import BayesregError
from bayesreg._core.options import SEED
from bayesreg._core.quadrature import normalise

_FEW = 2**12  # models that are quicker listed than drawn by strata
_DRAWS = 2**16  # for the sums of a diluted prior over too many models to list
_LEAST_EFFECTIVE = 200
_MOST_ROUNDS = 200


def sum_prior(space: Subsets) -> PriorSums:
    """Count the models allowed, and find the prior of each term and of each size."""
    if isinstance(space, Tied):
        sums = sum_prior(space.merged)
        return replace(sums, inclusion=sums.inclusion[space.unit], sizes=space.by_size(sums.sizes))
    if not (space.closed or space.dilution):
        return _sum_plain(space)
    sums = _sum_plain(replace(space, closed=(), dilution=None))
    if can_list(space, sums.n_models):
        return sum_listed(space, space.every_model(), sums.n_saturated)
    if space.closed:
        raise BayesregError(
            "A prior that rules out a size below the largest needs the models listed, which is "
            f"limited to {MOST_LISTED:,}. Give every smaller size some probability."
        )
    return _sample_diluted(space, sums)


def _sum_plain(space: Subsets) -> PriorSums:
    total = sum_strata if space.either else sum_subsets
    if space.recode is None and space.widths.all():
        return total(space)
    unlimited = total(_unlimited(space))
    if space.widths.sum() <= space.max_columns:
        return unlimited
    if not can_list(space, unlimited.n_models):
        raise too_many_to_list(unlimited.n_models)
    models = space.every_model()
    slopes = np.flatnonzero(space.owner >= 0)
    if not len(models) or space.columns(models[:1])[0, slopes].sum() > space.max_columns:
        raise BayesregError(NO_MODEL)
    return sum_listed(space, models, unlimited.n_models - len(models))


def _unlimited(space: Subsets) -> Subsets:
    """Return the same rules for terms of one column each, with room for them all."""
    count = len(space.terms)
    return replace(space, owner=np.arange(count), max_columns=count, recode=None)


def sum_listed(space: Space, models: Bools, n_saturated: int) -> PriorSums:
    """Sum the prior over models that are all at hand."""
    weights, log_total = normalise(space.log_weight(models))
    members = space.members(models)
    inclusion = np.where(members.all(axis=0), 1.0, weights @ members)
    sizes = np.bincount(space.size(models), weights, len(space.terms) + 1)
    return PriorSums(len(models), n_saturated, log_total, inclusion, sizes)


def _sample_diluted(space: Subsets, plain: PriorSums) -> PriorSums:
    """Weigh draws from the undiluted prior. The weights are at most 1, so the error is sound."""
    assert space.dilution is not None
    rng = np.random.default_rng(SEED)
    models = draw_models(replace(space, dilution=None), plain.n_models, _DRAWS, rng)
    weights, log_total = normalise(space.dilution(models))
    if (error := float(np.linalg.norm(weights))) ** -2 < _LEAST_EFFECTIVE:
        raise BayesregError(
            "The dilution is too strong to be summed over so many models. Lower its power, give "
            "it a base that favours small models, or set max_size."
        )
    return replace(
        plain,
        log_total=plain.log_total + log_total - np.log(_DRAWS),
        inclusion=np.where(space.forced, 1.0, weights @ models),
        sizes=np.bincount(space.size(models), weights, len(plain.sizes)),
        error=error,
    )


def draw_models(space: Space, n_models: int, count: int, rng: np.random.Generator) -> Bools:
    """Return independent draws from the prior over a space of ``n_models`` models."""
    if isinstance(space, Tied):
        return draw_models(space.merged, n_models, count, rng)[:, space.unit]
    if not isinstance(space, Subsets) or can_list(
        space, n_models, _FEW if space.regular else MOST_LISTED
    ):
        models = space.every_model()
        return rng.choice(models, count, p=normalise(space.log_weight(models))[0])
    # Draws from a space with no dilution and no limit on columns are thinned to this one.
    fitting = int(np.sum(np.cumsum(np.sort(space.widths)) <= space.max_columns))
    most = space.max_size if space.recode else min(space.max_size, fitting)
    loose, found = replace(_unlimited(space), max_size=most, dilution=None), []
    for _ in range(_MOST_ROUNDS):
        models = draw_strata(loose, max(count, 1000), rng)
        models = models[space.allows(models)]
        if space.dilution:
            models = models[-rng.exponential(size=len(models)) < space.dilution(models)]
        found.append(models)
        if sum(map(len, found)) >= count:
            return np.vstack(found)[:count]
    raise BayesregError(
        "Models cannot be drawn from this prior, since nearly all of them are saturated or diluted "
        "away. Set max_size."
    )
