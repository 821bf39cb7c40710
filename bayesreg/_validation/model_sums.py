"""Sums over an average's models, done again: in full, or by chains over the indicators."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit, logsumexp, softmax

from bayesreg._averaging.search_result import ModelSample
from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.progress import progress
from bayesreg._validation.bridge import LARGEST_ERROR

if TYPE_CHECKING:
    from bayesreg._validation.choices import Choices

_FEWEST_SWEEPS, _MOST_SWEEPS = 3, 10
_FEWEST_CHAINS, _MOST_CHAINS = 50, 4096


@dataclass(frozen=True, eq=False)
class Sums:
    """The probabilities of terms and of sizes under one weighting, and the log of its total.

    Attributes
    ----------
    log_odds : (T,) array
        Of inclusion. NaN stands for anything that was not found.
    models, log_weights : (m, T) and (m,) arrays
        Every model or, with ``states``, those visited. The weights include the prior's.
    states : (chains, sweeps) int array or None
        Where each chain stood after each sweep.
    total_error, inclusion_error, size_error : float or array
        Monte Carlo standard errors.
    """

    log_total: float
    log_odds: Floats
    sizes: Floats
    models: Bools
    log_weights: Floats
    states: Ints | None = None
    total_error: float = 0.0
    inclusion_error: Floats | float = 0.0
    size_error: Floats | float = 0.0

    def pick(self, count: int, rng: np.random.Generator) -> Ints:
        """Return about ``count`` draws of models, in rows that are independent of each other."""
        if self.states is None:
            return rng.choice(len(self.models), (count, 1), p=softmax(self.log_weights))
        return np.tile(self.states, max(1, count // self.states.size))


def sum_listed(choices: "Choices", models: Bools, log_weights: Floats) -> Sums:
    """Add up every model."""
    members = choices.members(models)
    sizes = np.bincount(choices.size(members), softmax(log_weights), members.shape[1] + 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        odds = [_log_sum(log_weights[has]) - _log_sum(log_weights[~has]) for has in members.T]
    return Sums(_log_sum(log_weights), np.array(odds), sizes, models, log_weights)


def _log_sum(logs: Floats) -> float:
    top = logs.max(initial=-np.inf)
    return float(top + np.log(np.exp(logs - top).sum()))


def sum_prior(choices: "Choices") -> Sums | None:
    """Add up the prior of models that are too many to list, unless it is diluted or tangled.

    The terms that others need are listed. Given those, the rest are counted size by size.
    """
    encoder, (size_weight, each), forced = choices.design.encoder, choices.weights, choices.forced
    count, widths = len(forced), np.bincount(encoder.owner + 1, minlength=len(forced) + 1)[1:]
    room = choices.most_columns - encoder.has_intercept
    crowded = np.sort(widths)[::-1][: choices.max_size + np.sum(~choices.leads)].sum() > room
    listed = (choices.needs | choices.margins).any(axis=0) | forced | (crowded & (widths != 1))
    diluted = choices.base is not choices.prior
    if np.sum(listed & choices.leads & ~forced) > 12 or (crowded and encoder.recodes) or diluted:
        return None
    cores = choices.every_model(listed)
    most = min(choices.max_size, room if crowded and widths.all() else count)
    added = np.arange(most + 1) - choices.size(cores)[:, None]
    fits = (added <= room - (cores @ widths)[:, None]) | ~crowded
    by_size = np.pad(size_weight, (int(np.sum(forced & choices.leads)), 0))[: most + 1]

    def sizes(without: int) -> Floats:
        alive = ~cores[:, without] if without >= 0 else np.ones(len(cores), bool)
        logs = np.where((added == 0) & alive[:, None], (cores @ each)[:, None], -np.inf)
        for term in np.flatnonzero(~listed & (np.arange(count) != without)):
            can = choices.admits(cores, term)
            logs[can, 1:] = np.logaddexp(logs[can, 1:], logs[can, :-1] + each[term])
        return np.logaddexp.reduce(np.where(fits, logs, -np.inf)) + by_size

    whole, odds = sizes(-1), np.full(count, np.nan)
    total, affordable = logsumexp(whole), 10**7 // (added.size * count) + 1
    for term in np.linspace(0, count - 1, min(count, affordable, 100)).astype(int):
        out = min(np.logaddexp.reduce(sizes(term)) - total, 0)
        with np.errstate(divide="ignore"):
            odds[term] = np.log(-np.expm1(out)) - out
    return Sums(total, odds, np.pad(softmax(whole), (0, count - most)), cores[:0], np.empty(0))


def sum_by_chains(
    choices: "Choices",
    log_weight: Callable[[Bools], Floats],
    sample: ModelSample,
    evaluations: int,
    rng: np.random.Generator,
) -> Sums:
    """Run many short Gibbs chains, each from one of the result's own models.

    If those are right the chains are stationary and independent, so their spread is the error. If
    not, the chains drift towards the truth.
    """
    free, known = np.flatnonzero(choices.leads & ~choices.forced), dict[bytes, float]()
    count = int(np.clip(evaluations // _FEWEST_SWEEPS // len(free), _FEWEST_CHAINS, _MOST_CHAINS))
    sweeps = int(np.clip(evaluations // count // len(free), _FEWEST_SWEEPS, _MOST_SWEEPS))

    def weigh(models: Bools) -> Floats:
        keys = list(map(bytes, np.packbits(models, axis=1)))
        if new := {key: i for i, key in enumerate(keys) if key not in known}:
            fresh, logs = models[list(new.values())], np.full(len(new), -np.inf)
            if (allowed := choices.allows(fresh)).any():
                logs[allowed] = log_weight(fresh[allowed])
            known.update(zip(new, logs, strict=True))
        return np.array([known[key] for key in keys])

    state = rng.choice(sample.models, count, p=sample.weights / sample.weights.sum())
    height, visited = weigh(state), []
    chances, sizes = 1.0 * sweeps * (state & choices.forced), np.zeros((count, state.shape[1] + 1))
    with progress("Sampling the models", sweeps * len(free)) as advance:
        for _ in range(sweeps):
            for term in free:
                other = state ^ choices.groups[term]
                there = weigh(other)
                with np.errstate(invalid="ignore"):
                    gain = np.nan_to_num(there - height)
                # The conditional probability is averaged in place of the indicator.
                chances[:, choices.groups[term]] += expit(np.where(state[:, term], -gain, gain))[
                    :, None
                ]
                moves = rng.random(count) < expit(gain)
                state[moves], height[moves] = other[moves], there[moves]
                sizes[np.arange(count), choices.size(state)] += 1 / len(free)
                advance(1)
            visited.append(state.copy())
    models, states = np.unique(np.hstack(visited).reshape(-1, len(state.T)), True, True, axis=0)[
        ::2
    ]
    inclusion, states = chances.mean(axis=0) / sweeps, states.reshape(count, sweeps)
    errors = (values.std(axis=0) / sweeps / np.sqrt(count) for values in (chances, sizes))
    with np.errstate(divide="ignore"):
        odds = np.log(inclusion) - np.log1p(-np.minimum(inclusion, 1))
    found = Sums(
        np.nan, odds, sizes.mean(axis=0) / sweeps, models, weigh(models), states, np.inf, *errors
    )
    return _with_total(found, choices, weigh, sample, rng)


def _with_total(
    found: Sums,
    choices: "Choices",
    weigh: Callable[[Bools], Floats],
    sample: ModelSample,
    rng: np.random.Generator,
) -> Sums:
    """Estimate the total by a bridge from the chains to independent indicators."""
    assert found.states is not None
    leads = choices.leads
    p = np.clip(sample.weights @ sample.models, 1e-6, 1 - 1e-6)
    proposed = (rng.random((2 * found.states.size, len(p))) < p)[:, choices.groups.argmax(axis=1)]
    visited, others = (
        logs - models @ (leads * np.log(p)) - ~models @ (leads * np.log1p(-p))
        for models, logs in [(found.models, found.log_weights), (proposed, weigh(proposed))]
    )
    total = float(np.median(visited[found.states]))
    with np.errstate(all="ignore"):
        for _ in range(50):
            above, below = expit(others - total), expit(total - visited[found.states]).mean(axis=1)
            total += np.log(above.mean() / below.mean())
        relative = [each.var() / each.mean() ** 2 for each in (above, below)]
    # The sample that started the chains has its own error, as if from 1 / (4 error²) draws.
    error = np.sqrt(relative @ np.array([1 / len(above), 1 / len(below) + 4 * sample.error**2]))
    return replace(found, log_total=total, total_error=error) if error <= LARGEST_ERROR else found
