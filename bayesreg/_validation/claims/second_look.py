"""A marginal failure is tried again before it becomes the verdict."""

from collections.abc import Callable

import numpy as np

from bayesreg._core.facade import inner
from bayesreg._validation.claims.explain import name_of
from bayesreg._validation.claims.result import Validation, extended

LONGER = 4  # times the draws, which doubles the z-score of a real error
_MOST_LENGTHENED = 100_000  # draws in each chain
_CLEAR = 2  # times the threshold. Chance does not reach that, even with an estimated error


def confirmed(look: Callable[[int, int], Validation], draws: int, seed: int) -> Validation:
    """Return ``look(draws, seed)`` or, if chance could explain its failures, a second look.

    The second has fresh and longer draws, so chance must strike twice to reject a right claim.
    """
    first = look(draws, seed)
    failed = first.comparisons["outcome"].to_numpy() == "fail"
    rows = [row for row, fails in zip(inner(first).comparisons, failed, strict=True) if fails]
    tolerance = inner(first).tolerance or {}
    for row in rows:
        size = abs(row.z)
        if allowed := tolerance.get(row.statistic):
            size = (abs(row.gap) - allowed) * row.unit / row.mcse
        if row.limit is not None or not size < _CLEAR * first.threshold:
            return first
    if not rows:
        return first
    longer = max(draws, min(LONGER * draws, _MOST_LENGTHENED))
    second = look(longer, int(np.random.default_rng([seed, 3]).integers(2**31)))
    others = f" and {len(rows) - 1:,} more" if len(rows) > 1 else ""
    note = (
        f"A first run failed narrowly in {name_of(rows[0])}{others}. Chance can do that, so these "
        f"results are from a second run, with {longer:,} fresh draws in each chain."
    )
    return extended(second, notes=[note])
