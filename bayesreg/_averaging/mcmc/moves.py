"""The compiled moves of a chain: add, drop, swap, and exchange with a tempered copy."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesreg._averaging.mcmc.model import (
    COLUMNS,
    MOVES,
    SINGULAR,
    SIZE,
    WORK,
    ChainState,
    TermColumns,
    compiled,
    flip,
    inlined,
    may_flip,
    rebuild,
    residual_with,
    residual_without,
)
from bayesreg._averaging.weights.g_tables import GTable, log_bayes_factor
from bayesreg._core.arrays import Bools, Floats, Ints

REBUILD_AFTER = 2000  # moves, before rounding can build up in the factor
SCORE_WORK = 60  # the cost of weighing a model, in matrix entries updated
# exp(-700) is still a normal number, so that odds stay finite.
MAX_LOG_ODDS = 700.0

DRIFT, SINGULARS = range(2)


class Target(NamedTuple):
    """The weight of a model: its prior times its Bayes factor, or BIC's version of that."""

    table: GTable
    bic: bool
    n: float
    size_weight: Floats
    term_weight: Floats
    # Tempering leads to a prior with this log penalty on each term, so hot models stay small.
    penalty: float


class Ladder(NamedTuple):
    """A chain: one model at the posterior, and others at ever smaller powers of it."""

    models: ChainState
    powers: Floats
    rung: Ints  # the model at each power
    turns: Ints  # the order in which the hot rungs are swept, repeated
    energy: Floats  # for each model, the part of its log weight that is tempered
    clock: Ints  # (1,) the number of hot sweeps so far
    health: Floats  # by DRIFT and SINGULARS
    scratch: Floats  # (3, T)
    stop: Bools  # (1,) set by another thread


class Record(NamedTuple):
    """A chain's output in batches of equal length. Chains are stacked along a first axis."""

    inside: Floats  # (batches, T) sums of the probability of each term given the others
    outside: Floats  # (batches, T) the complement, summed apart to keep its digits
    sizes: Floats  # (batches, T + 1) counts
    models: NDArray[np.uint8]  # (batches, kept, T / 8) evenly spaced draws, as bits
    log_weights: Floats  # (batches, kept)


@inlined
def _score(target: Target, columns: int, rho: float) -> float:
    if target.bic:
        return -0.5 * (target.n * np.log(max(rho, 1e-30)) + columns * np.log(target.n))
    return log_bayes_factor(target.table, columns, rho)


@inlined
def _current(target: Target, model: ChainState) -> float:
    return _score(target, model.counts[COLUMNS], model.squares[-1])


@compiled
def _log_weight(target: Target, model: ChainState) -> float:
    total = _current(target, model) + target.size_weight[model.counts[SIZE]]
    for term in range(len(model.inside)):
        total += target.term_weight[term] * model.inside[term]
    return total


@inlined
def _gain(
    layout: TermColumns, target: Target, model: ChainState, term: int, score: float, health: Floats
) -> float:
    """Return the change in log weight from flipping a term of a model with this score."""
    if not may_flip(layout, model, term):
        return -np.inf
    first = layout.start[term]
    width = layout.start[term + 1] - first
    if model.inside[term]:
        step, rho = -1, residual_without(model, first, width)
    else:
        step, rho = 1, residual_with(model, first, width)
    if rho == SINGULAR:
        health[SINGULARS] += 1
        return -np.inf
    size = model.counts[SIZE]
    prior = target.size_weight[size + step] - target.size_weight[size]
    change = _score(target, model.counts[COLUMNS] + step * width, rho) - score
    return change + prior + step * target.term_weight[term]


@compiled
def _refresh(layout: TermColumns, target: Target, model: ChainState, health: Floats) -> None:
    """Rebuild a model, and note how far rounding had moved its log weight."""
    before = _current(target, model)
    rebuild(layout, model)
    health[DRIFT] = max(health[DRIFT], abs(_current(target, model) - before))


@compiled
def _swap(
    layout: TermColumns,
    target: Target,
    model: ChainState,
    ladder: Ladder,
    power: float,
    rng: np.random.Generator,
) -> None:
    """Drop a term at random and draw its replacement from all the terms out, itself included."""
    pick = int(rng.random() * model.counts[SIZE])
    term = -1
    while pick >= 0:
        term += 1
        pick -= model.inside[term]
    if not may_flip(layout, model, term):
        return
    flip(layout, model, term)
    weights, score, best = ladder.scratch[0], _current(target, model), -np.inf
    for other in range(len(weights)):
        weights[other] = -np.inf
        if not model.inside[other]:
            weights[other] = _gain(layout, target, model, other, score, ladder.health)
            best = max(best, weights[other])
    if best > -np.inf:
        total = 0.0
        for other in range(len(weights)):
            total += np.exp(power * (weights[other] - best))
            weights[other] = total
        point, term = (1 - rng.random()) * total, 0
        while weights[term] < point:
            term += 1
    flip(layout, model, term)


@compiled
def _sweep(
    layout: TermColumns,
    target: Target,
    model: ChainState,
    ladder: Ladder,
    power: float,
    rng: np.random.Generator,
) -> None:
    """Offer to flip each term in turn, then swap.

    Rows 1 and 2 of the scratch get the probability, given the others, that a term is in and out.
    """
    score = _current(target, model)
    for term in range(len(model.inside)):
        if ladder.stop[0]:
            return
        step = -1 if model.inside[term] else 1
        gain = _gain(layout, target, model, term, score, ladder.health)
        odds = 0.0
        if gain > -np.inf:
            gain = power * gain - (1 - power) * step * target.penalty
            odds = np.exp(min(max(gain, -MAX_LOG_ODDS), MAX_LOG_ODDS))
        stay = 1 / (1 + odds)
        ladder.scratch[1, term] = odds * stay if step > 0 else stay
        ladder.scratch[2, term] = stay if step > 0 else odds * stay
        if rng.random() < odds:
            flip(layout, model, term)
            score = _current(target, model)
    # A swap keeps the size, so their number may depend on it: one for 16 terms, up to four.
    swaps = min((model.counts[SIZE] + 15) // 16, 4)
    for _ in range(swaps):
        _swap(layout, target, model, ladder, power, rng)
    model.counts[WORK] += SCORE_WORK * (1 + swaps) * (len(model.inside) + 4)
    if model.counts[MOVES] > REBUILD_AFTER:
        _refresh(layout, target, model, ladder.health)


@compiled
def _energy(target: Target, model: ChainState) -> float:
    return _log_weight(target, model) + target.penalty * model.counts[SIZE]


@compiled
def advance(
    layout: TermColumns,
    target: Target,
    ladder: Ladder,
    record: Record,
    length: int,
    heat: float,
    rng: np.random.Generator,
) -> None:
    """Fill a record with batches of ``length`` sweeps, with ``heat`` hot sweeps beside each."""
    stack, rung, powers, clock = ladder.models, ladder.rung, ladder.powers, ladder.clock
    batches, kept = record.log_weights.shape
    thin = length // kept
    done, owed, energy = 0, 0.0, ladder.energy
    while done < batches * length and not ladder.stop[0]:
        level = ladder.turns[clock[0] % len(ladder.turns)] if owed >= 1 else 0
        i = rung[level]
        model = ChainState(
            stack.rotated[i],
            stack.squares[i],
            stack.products[i],
            stack.order[i],
            stack.inside[i],
            stack.needed[i],
            stack.counts[i],
            stack.line[i],
            stack.block[i],
        )
        _sweep(layout, target, model, ladder, powers[level], rng)
        energy[i] = _energy(target, model)
        if level:
            gain = (powers[level - 1] - powers[level]) * (energy[i] - energy[rung[level - 1]])
            if rng.random() < np.exp(gain):
                rung[level], rung[level - 1] = rung[level - 1], i
            clock[0] += 1
            owed -= 1
            continue
        batch, step = divmod(done, length)
        for term in range(len(model.inside)):
            record.inside[batch, term] += ladder.scratch[1, term]
            record.outside[batch, term] += ladder.scratch[2, term]
        record.sizes[batch, model.counts[SIZE]] += 1
        if (step + 1) % thin == 0:
            record.log_weights[batch, step // thin] = _log_weight(target, model)
            for term in range(len(model.inside)):  # as np.packbits would
                record.models[batch, step // thin, term >> 3] |= model.inside[term] << (~term & 7)
        done += 1
        owed += heat
        if done == batches * length:
            _refresh(layout, target, model, ladder.health)


@compiled
def fill(layout: TermColumns, model: ChainState, terms: Ints) -> None:
    """Add those of the terms that fit, in the order given."""
    for term in terms:
        first = layout.start[term]
        if (
            not model.inside[term]
            and may_flip(layout, model, term)
            and residual_with(model, first, layout.start[term + 1] - first) != SINGULAR
        ):
            flip(layout, model, term)


@compiled
def look_around(
    layout: TermColumns, target: Target, model: ChainState, health: Floats, gains: Floats
) -> float:
    """Return the log weight of the terms marked as inside, and fill in each flip's gain."""
    rebuild(layout, model)
    score = _current(target, model)
    for term in range(len(gains)):
        gains[term] = _gain(layout, target, model, term, score, health)
    return _log_weight(target, model)
