"""The leading models of an average whose models differ in their terms, so that each has a twin."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from bayesreg._averaging.averaged import Averaged
from bayesreg._display.wording import counted, percent
from bayesreg._validation.checks.evidences import bridged, weighed
from bayesreg._validation.checks.fit import ChainOptions
from bayesreg._validation.claims.comparisons import compare_estimate
from bayesreg._validation.claims.result import Validation, extended
from bayesreg._validation.twins import twin_for
from bayesreg._validation.twins.assembly import MOST_EFFECTS, count_effects

_MOST_LEADERS, _RARE = 4, 0.01  # each may have to be compiled, which a rarer one does not repay
_LEAST_ERROR = 1e-5  # in a log evidence that both sides give exactly


def check_leaders(found: Validation, average: Averaged, sampling: ChainOptions) -> Validation:
    """Add the leading models' evidences and probabilities to the comparisons of the best one."""
    (models, table), rng = average.leaders, np.random.default_rng([sampling["seed"], 4])
    count = np.clip(np.sum(table["probability"] > _RARE), 1, _MOST_LEADERS)
    fits = [average.fit_of(model) for model in models[:count]]
    small = [i for i, fit in enumerate(fits) if count_effects(fit.design) <= MOST_EFFECTS]
    table, labels, results, problems = table.iloc[small], [], [], list[str]()
    for fit in (fits[i] for i in small):
        twin, columns = twin_for(fit.model), fit.retained[:1]
        labels.append(f"the model {fit.formula}")
        results.append(
            weighed(twin, columns, sampling, rng)
            or bridged(twin, columns, labels[-1:], sampling, rng, problems.append)
        )
    estimate, error = np.hstack(results)
    claimed, stated = table["probability"].to_numpy(), average.model.accuracy.error or 0.0
    # A rough method states only the total's error, to which a model adds by its probability.
    stated = stated / claimed if average.model.method.is_rough else stated
    error = np.hypot(np.maximum(error, _LEAST_ERROR), stated)
    each = zip(labels, table["log_evidence"], estimate, error, strict=True)
    rows = [compare_estimate(label, "log evidence", *numbers) for label, *numbers in each]
    rows = [replace(row, detail="within the average") for row in rows]
    if len(labels) > 1:
        # PyMC's evidences share out the probability that these models have together.
        shares = softmax(np.log(table["prior"].to_numpy()) + estimate)
        moves = shares * np.linalg.norm((np.eye(len(shares)) - shares) * error, axis=1)
        each = zip(labels, claimed, claimed.sum() * shares, claimed.sum() * moves, strict=True)
        rows += [compare_estimate(label, "model probability", *numbers) for label, *numbers in each]
    note = (
        "These models differ in their smooths, group terms, spread or ar1, so only the most "
        f"probable was checked in full, {average.best.formula}. PyMC also weighed "
        f"{counted(len(labels), 'leading model')}, with {percent(claimed.sum())} of the "
        "probability. The other models, the model prior and the averages were not checked."
    )
    return extended(found, rows, problems=problems, notes=[note])
