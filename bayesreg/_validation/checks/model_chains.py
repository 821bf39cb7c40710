"""Sums over models that are too many to list, estimated by chains over the indicators."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import expit

from bayesreg._averaging.weights.search_result import ModelSample
from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.progress import progress
from bayesreg._validation.pymc.bridge import LARGEST_ERROR
from bayesreg._validation.twins.choices import Choices, Sums

_FEWEST_SWEEPS, _MOST_SWEEPS = 3, 10
_FEWEST_CHAINS, _MOST_CHAINS = 50, 4096


def sum_by_chains(
    choices: Choices,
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
    choices: Choices,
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
