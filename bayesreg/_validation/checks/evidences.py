"""A few models' log evidences by PyMC's density, each with its standard error."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import logsumexp

from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.progress import progress
from bayesreg._validation.checks.fit import ChainOptions
from bayesreg._validation.pymc.bridge import bridge
from bayesreg._validation.pymc.reuse import reused
from bayesreg._validation.pymc.sampler import sampler_for
from bayesreg._validation.twins.base import Twin

_FEWEST_EACH = 1000  # draws


def weighed(
    twin: Twin, columns: Bools, sampling: ChainOptions, rng: np.random.Generator
) -> tuple[Floats, Floats] | None:
    """Estimate them by importance sampling, if the weights are even."""
    each = max(_FEWEST_EACH, sampling["draws"] * sampling["chains"] // len(columns))
    if not (proposed := twin.propose(columns, np.repeat(np.arange(len(columns)), each), rng)):
        return None
    logs = proposed.log_weight.reshape(-1, each)
    estimate = logsumexp(logs, axis=1) - np.log(each)
    return estimate, np.exp(logs - estimate[:, None]).std(axis=1) / np.sqrt(each)


def bridged(
    twin: Twin, columns: Bools, labels: Sequence[str], sampling: ChainOptions,
    rng: np.random.Generator, report: Callable[[str], None],
) -> Floats:  # fmt: skip
    """Estimate them by bridge sampling on NUTS's draws, and ``report`` any poor sampling."""
    found, draws, chains = [], sampling["draws"], sampling["chains"]
    with progress("Sampling the leading models", len(columns)) as advance:
        for own, label in zip(columns, labels, strict=True):
            model, seed = reused(twin.build(own)), int(rng.integers(2**32))
            trace, diagnostics = sampler_for(model).sample_well(draws, chains, seed)
            found.append(bridge(model, trace, seed=seed))
            for problem in diagnostics.problems[:1]:
                report(f"In {label}: {problem}")
            advance(1)
    return np.array(found).T
