"""Allowing for the errors that a result states itself."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.facade import inner
from bayesreg._validation.claims.comparisons import Compared
from bayesreg._validation.claims.result import Validation

# Each statistic's error over that of a 2.5% point, for independent draws from a normal.
_SHARES = {"quantile": 1.0, "mean": 0.37, "sd": 0.27, "probability": 0.06}


def with_stated_errors(
    found: Validation, *accuracies: Mapping[str, Accuracy], own: Mapping[str, float] = {}
) -> Validation:
    """Add the largest error stated for each kind of number to PyMC's standard errors.

    Some quantities have their ``own`` errors, in sds, for an interval's end.
    """
    stated = {kind: max(each[kind].error or 0.0 for each in accuracies) for kind in accuracies[0]}
    if not any(stated.values()):
        return found
    errors = {
        "mean": stated["moments"],
        "sd": stated["moments"],
        "correlation": 2 * stated["moments"],
        "quantile": stated["intervals"],
        # A normal's density is at most 0.4 for each sd.
        "probability": max(stated["probabilities"], 0.4 * stated["moments"]),
        "log evidence": stated["log_evidence"],
    }

    def widened(row: Compared) -> Compared:
        if row.statistic not in errors or not row.mcse > 0:
            return row
        error, share = errors[row.statistic], _SHARES.get(row.statistic, 0.0)
        error = max(error, share * own.get(row.quantity.removeprefix("averaged "), 0.0))
        mcse = float(np.hypot(row.mcse, error * row.unit))
        return replace(row, mcse=mcse, z=row.z * row.mcse / mcse)

    note = (
        "The result has errors of its own, which were added to PyMC's: "
        f"{errors['mean']:.1g} sd in a mean, {errors['quantile']:.1g} sd in a quantile and "
        f"{errors['log evidence']:.1g} in the log evidence."
    )
    if (worst := max(own.values(), default=0.0)) > errors["quantile"]:
        note += f" In the quantile of a hyperparameter it is {worst:.1g} sd."
    inside = inner(found)
    comparisons, notes = tuple(map(widened, inside.comparisons)), (*inside.notes, note)
    return Validation(replace(inside, comparisons=comparisons, notes=notes), found.trace)
