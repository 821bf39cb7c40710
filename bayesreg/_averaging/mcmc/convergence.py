"""How long to run the chains, and how hot."""

from concurrent.futures import Executor

import numpy as np

from bayesreg._averaging.mcmc.chains import Chains
from bayesreg._averaging.mcmc.precision import Precision, measure
from bayesreg._averaging.space.spaces import PriorSums, Subsets
from bayesreg._core.progress import progress

MAX_WORK = 1e11  # matrix entries updated, unless the user sets the draws
# BIC is shown for comparison only. It gets this fraction of the draws and of the work.
BIC_SHARE = 1 / 8
MIN_DRAWS, FIRST_DRAWS = 32, 2048  # the fewest and the most sweeps in the first round
_PROBE = 8  # sweeps that show what a sweep costs
WARM_UP = 256  # sweeps
# A warm-up is at least this share of the user's draws, and at most that share of the work.
_WARM_SHARE, _WARM_BUDGET = 0.02, 0.1
# Tempered sweeps beside each sweep at the posterior: usually, and while the chains mix slowly.
COOL, HOT = 0.25, 2.0
SLOW = 50  # sweeps for each effective draw
# A round aims past the goal, so that stopping seldom waits on a lucky, low estimate of the error.
_OVERSHOOT = 1.3
_GROWTH = 1.5, 16  # the least and the most that a round multiplies the sweeps by
_LEAST_GAIN = 1.2  # a last round that the budget would cut below this is not worth running


def converge(
    group: Chains,
    space: Subsets,
    prior_sums: PriorSums,
    draws: int | None,
    bic: bool,
    pool: Executor,
) -> Precision:
    """Warm up, then lengthen the chains in rounds. Nothing here depends on the clock."""
    share = BIC_SHARE if bic else 1
    budget = share * MAX_WORK
    goal = 1 / np.sqrt(share)  # the errors to accept, as a multiple of the usual ones
    name = "Sampling models for BIC" if bic else "Sampling models"

    def extend(sweeps: float, heat: float, label: str) -> float:
        """Return the sweeps that the budget would allow in all, at this round's cost."""
        before, work = group.sweeps, group.work
        with progress(f"{name}: {label}", 1) as report:
            group.extend(int(sweeps), heat, pool, report)
        rate = max(group.sweeps - before, 1) / (group.work - work)
        return group.sweeps + rate * (budget - group.work)

    affordable = extend(_PROBE, HOT, "warming up")
    warm_up = max(WARM_UP, (draws or 0) * _WARM_SHARE)
    while group.sweeps < warm_up and (draws or group.work < budget * _WARM_BUDGET):
        affordable = extend(2 * group.sweeps, HOT, "warming up")
    group.forget()
    sweeps = np.clip((draws or affordable) / 4, MIN_DRAWS, FIRST_DRAWS)
    heat = COOL
    while True:
        affordable = extend(sweeps, heat, f"{int(sweeps):,} draws a chain")
        precision = measure(group.record, space, prior_sums)
        slow = precision.unmixed.any() or SLOW * precision.slowest < group.record.sizes.sum()
        if slow and heat == COOL:
            heat = HOT
            affordable = group.sweeps + (affordable - group.sweeps) * (1 + COOL) / (1 + HOT)
        if draws:
            if group.sweeps >= draws:
                return precision
            sweeps = draws
            continue
        done = precision.shortfall <= goal and not precision.unmixed.any()
        if done or affordable < _LEAST_GAIN * group.sweeps:
            return precision
        # An error falls as the root of the sweeps.
        growth = np.clip(_OVERSHOOT * (precision.shortfall / goal) ** 2, *_GROWTH)
        sweeps = min(growth * group.sweeps, affordable)
