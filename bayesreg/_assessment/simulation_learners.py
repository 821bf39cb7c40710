"""Learners of any kind behind one call, and their exact errors when they are linear."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Floats, as_floats
from bayesreg._core.distribution import Distribution
from bayesreg._core.errors import BayesregError, BayesregWarning
from bayesreg._data.tables.missing_codes import as_given
from bayesreg._fitting.least_squares import least_squares

# Training inputs, their responses, and the inputs at which to predict.
Learner = Callable[[pd.DataFrame, Floats, pd.DataFrame], Floats]
_MOST_PROBES = 2000


def as_learner(name: str, given: Any) -> Learner:
    """Wrap a formula, a scikit-learn estimator or a function of the training table."""
    if not (isinstance(given, str) or callable(given) or hasattr(given, "fit")):
        raise BayesregError(f"The learner {name!r} is not a formula, an estimator or a function.")

    def train(x: pd.DataFrame, y: Floats) -> Any:
        if isinstance(given, str):
            return least_squares(given, as_given(x.assign(y=y)))
        if hasattr(given, "fit"):
            from sklearn.base import clone

            return clone(given).fit(x, y)
        return given(x.assign(y=y))

    def learn(x: pd.DataFrame, y: Floats, new: pd.DataFrame) -> Floats:
        # Advice about one data set means nothing for thousands of simulated ones.
        with warnings.catch_warnings(action="ignore", category=BayesregWarning):
            model = train(x, y)
            predict = getattr(model, "predict", model)
            if not callable(predict):
                raise BayesregError(f"The learner {name!r} must return a fit or a function.")
            found = predict(new)
        return one_for_each(found.mean if isinstance(found, Distribution) else found, new, name)

    return learn


def one_for_each(values: Any, inputs: pd.DataFrame, source: str) -> Floats:
    """Return a function's output, if it is a finite number for each row."""
    array = np.squeeze(as_floats(values))
    if array.shape not in ((), (len(inputs),)) or not np.isfinite(array).all():
        raise BayesregError(f"{source!r} must give one finite number for each row of inputs.")
    return np.broadcast_to(array, len(inputs))


def exact_errors(
    learn: Learner,
    x: pd.DataFrame,
    everywhere: pd.DataFrame,
    responses: Floats,
    predictions: Floats,
    truth: Floats,
    noise: float,
) -> dict[str, float] | None:
    """Return a linear smoother's expected errors at a fixed design; None for any other learner.

    ``everywhere``, ``predictions`` and ``truth`` cover the n rows of ``x`` and then the test rows.
    The smoother matrix is read off by moving one response at a time, and must then reproduce every
    repetition.
    """
    n, start, base = responses.shape[1], responses[0], predictions[0]
    tolerance = 1e-7 * noise + 1e-12 * np.abs(predictions).max()
    midway = learn(x, (start + responses[1]) / 2, everywhere)
    if n > _MOST_PROBES or np.abs(midway - (base + predictions[1]) / 2).max() > tolerance:
        return None
    moved = [learn(x, start + step, everywhere) for step in noise * np.eye(n)]
    smoother = np.transpose(moved - base) / noise
    if np.abs(base + (responses - start) @ smoother.T - predictions).max() > np.sqrt(n) * tolerance:
        return None
    bias2 = (base + smoother @ (truth[:n] - start) - truth) ** 2
    variance = noise**2 * np.sum(smoother**2, axis=1)
    in_sample = noise**2 + np.mean(bias2[:n] + variance[:n])
    optimism = 2 * noise**2 * np.trace(smoother[:n]) / n
    return {
        "train_error": in_sample - optimism,
        "test_error": noise**2 + np.mean(bias2[n:] + variance[n:]),
        "bias2": bias2[n:].mean(),
        "variance": variance[n:].mean(),
        "noise": noise**2,
        "in_sample_error": in_sample,
        "optimism": optimism,
    }
