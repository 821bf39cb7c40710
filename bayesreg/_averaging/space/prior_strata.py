"""The prior over models, taken one choice of the heads at a time.

A *head* is a term that is forced, or that has a say in whether another may enter. Once the heads
are chosen, any of the *leaves* that they leave open may be in. Choices with alike leaves make a
stratum, which is summed once. This serves weak heredity, and exact draws from any prior.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesreg._averaging.space.prior_circuit import NO_MODEL, sum_subsets
from bayesreg._averaging.space.spaces import PriorSums, Subsets
from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._core.quadrature import normalise

MOST_CHOICES, _MOST_STRATA = 2**18, 2**13


class Stratum(NamedTuple):
    """r choices of the heads: (r, T) models, their log weights, and their (r, L) open leaves.

    ``rest`` is the space of those leaves, and ``size`` the number of heads that are in.
    """

    models: Bools
    log_weights: Floats
    leaves: Ints
    rest: Subsets
    size: int


def _too_many() -> BayesregError:
    return BayesregError(
        "The interactions are too many to sum or draw from the prior over models in this way (the "
        f"limit is {MOST_CHOICES:,} choices of their margins). Use fewer interactions, force some "
        "main effects in, set max_size, or give the terms equal prior inclusion."
    )


def _strata(space: Subsets) -> Iterator[Stratum]:
    """Yield every choice of the heads once, saturated or not."""
    leaning, models = space.leaning(), space.forced[None]
    heads = set().union(*leaning.values())
    for term in space.order():
        if term in heads and not space.forced[term]:
            larger = models[space.admits(models, term) & (models.sum(axis=1) < space.max_size)]
            larger[:, term] = True
            if len(models := np.vstack([models, larger])) > MOST_CHOICES:
                raise _too_many()
    leaves = np.array([t for t in leaning if t not in heads and not space.forced[t]], np.intp)
    traits = np.column_stack([space.widths, space.term_weight])[leaves]
    kinds, kind = np.unique(traits, axis=0, return_inverse=True)
    leaves, kind = leaves[np.argsort(kind, kind="stable")], np.sort(kind)
    open_ = np.zeros((len(models), len(leaves)), bool)
    keys = np.zeros((len(models), len(kinds) + 2), np.int32)
    for place, term in enumerate(leaves):
        open_[:, place] = space.admits(models, term)
        keys[:, kind[place]] += open_[:, place]
    keys[:, -2], keys[:, -1] = models.sum(axis=1), models @ space.widths
    keys, which = np.unique(keys, axis=0, return_inverse=True)
    if len(keys) > _MOST_STRATA:
        raise _too_many()
    for i, (size, columns) in enumerate(keys[:, -2:].tolist()):
        chosen = models[which == i]
        own = leaves[np.nonzero(open_[which == i])[1]].reshape(len(chosen), -1)
        count = own.shape[1]
        rest = Subsets(
            ("",) * count,
            np.repeat(np.arange(count), space.widths[own[0]]),
            ((),) * count,
            np.zeros(count, bool),
            space.max_size - size,
            space.max_columns - columns,
            space.size_weight[size : size + count + 1],
            space.term_weight[own[0]],
        )
        yield Stratum(chosen, chosen @ space.term_weight, own, rest, size)


def sum_strata(space: Subsets) -> PriorSums:
    """Sum the prior of a space whose terms always have the same columns."""
    count, n_models, n_saturated, logs, shares = len(space.terms), 0, 0, [], []
    for models, log_weights, leaves, rest, size in _strata(space):
        if rest.max_columns < 0:
            roomy = replace(rest, max_columns=len(rest.owner))
            n_saturated += len(models) * sum_subsets(roomy).n_models
            continue
        sums, (weights, log_total) = sum_subsets(rest), normalise(log_weights)
        n_models += len(models) * sums.n_models
        n_saturated += len(models) * sums.n_saturated
        each = np.bincount(leaves.ravel(), np.outer(weights, sums.inclusion).ravel(), count)
        sizes = np.pad(sums.sizes, (size, count + 1 - size - len(sums.sizes)))
        logs.append(log_total + sums.log_total)
        shares.append(np.r_[weights @ models + each, sizes])
    if not logs:
        raise BayesregError(NO_MODEL)
    weights, log_total = normalise(np.array(logs))
    inclusion, sizes = np.split(weights @ shares, [count])
    inclusion = np.where(space.forced, 1.0, np.minimum(inclusion, 1))
    return PriorSums(n_models, n_saturated, log_total, inclusion, sizes)


def draw_strata(space: Subsets, count: int, rng: np.random.Generator) -> Bools:
    """Return draws from the prior of a space that has room for every column."""
    strata, logs, tables = list(_strata(space)), [], []
    for stratum in strata:
        rest = stratum.rest
        # Entry (i, j) is the log weight of all the ways to take j of the first i leaves.
        table = np.full((len(rest.terms) + 1, min(len(rest.terms), rest.max_size) + 1), -np.inf)
        table[:, 0] = 0
        for i, weight in enumerate(rest.term_weight):
            table[i + 1, 1:] = np.logaddexp(table[i, 1:], table[i, :-1] + weight)
        sizes, log_total = normalise(table[-1] + rest.size_weight[: table.shape[1]])
        logs.append(log_total + normalise(stratum.log_weights)[1])
        tables.append((table, sizes))
    found, counts = [], rng.multinomial(count, normalise(np.array(logs))[0])
    for stratum, (table, sizes), many in zip(strata, tables, counts, strict=True):
        rows = rng.choice(len(stratum.models), many, p=normalise(stratum.log_weights)[0])
        models, left = stratum.models[rows], rng.choice(len(sizes), many, p=sizes)
        for i in reversed(range(len(table) - 1 if many else 0)):
            taken = rng.random(many) >= np.exp(table[i, left] - table[i + 1, left])
            models[np.arange(many), stratum.leaves[rows, i]] = taken
            left -= taken
        found.append(models)
    return rng.permutation(np.vstack(found))
