"""The saved form of a classifier."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesreg._classification.generative import Generative
from bayesreg._classification.logistic import Logistic
from bayesreg._classification.rule import Rule
from bayesreg._classification.settings import Settings
from bayesreg._classification.trained import Trained
from bayesreg._core.arrays import Arrays
from bayesreg._core.errors import BayesregError
from bayesreg._data.design.design import Design
from bayesreg._display.cautions import code_of, with_codes
from bayesreg._display.records import plain
from bayesreg._models.laplace.at_mode import AtMode
from bayesreg._storage.analyses import (
    analysis_from_state,
    analysis_state,
    choices_from_state,
    choices_state,
    declared,
)
from bayesreg._storage.version1 import logistic_from_version_1
from bayesreg.priors._parse import MODEL_PRIORS

_POSITIVE = ("class_sizes", "class_priors", "prior_sd")


def classifier_state(trained: Trained, rows: bool) -> tuple[dict[str, Any], Arrays]:
    """Return strict JSON and arrays."""
    settings = trained.settings
    if settings.model_prior:
        declared(settings.model_prior, MODEL_PRIORS)  # refuses a user's own
    state: dict[str, Any] = choices_state(settings.rules, settings.plan) | {
        "method": settings.method,
        "prior": settings.prior and str(settings.prior),
        "level": settings.level,
        "model_prior": settings.model_prior and str(settings.model_prior),
        "class_priors": plain(settings.class_priors),
        "warnings": list(trained.warnings),
        "codes": [*map(code_of, trained.warnings)],
        "rule": trained.rule and plain(vars(trained.rule)),
    }
    arrays: dict[str, Any] = {
        "class_sizes": trained.class_sizes,
        "max_log_likelihood": trained.max_log_likelihood,
    }
    if trained.confusion is not None:
        arrays["confusion"] = trained.confusion
    if isinstance(trained, Generative):
        return state, arrays | dict(trained.arrays)
    assert trained.analysis is not None
    state["corrected"] = not isinstance(trained.analysis.model.method, AtMode)
    own, fitted = analysis_state(trained.analysis, rows)
    return state | own, arrays | fitted | {"n_parameters": np.array(trained.n_parameters)}


def classifier_from_state(design: Design, state: Any, arrays: Arrays) -> Trained:
    """Invert `classifier_state`, trusting none of it. No rows are needed."""
    try:
        return _read(design, state, arrays)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise BayesregError(f"The saved classifier is damaged or incomplete: {error}.") from error


def _read(design: Design, state: Any, arrays: Arrays) -> Trained:
    classes = design.encoder.classes or ()
    options = state["method"], state["prior"], state["level"], state["model_prior"]
    settings, size = Settings.read(*options, *choices_from_state(state)), len(classes)
    if state["class_priors"] is not None:
        given = dict(zip(classes, state["class_priors"], strict=True))
        settings = settings.with_class_priors(given, design)
    if size < 2 or (size > 2 and not settings.generative):
        raise ValueError("the number of classes")
    codes = state.get("codes") or [None] * len(state["warnings"])
    shared: dict[str, Any] = {
        "settings": settings,
        "class_sizes": _checked("class_sizes", arrays, (size,)),
        "max_log_likelihood": float(arrays["max_log_likelihood"]),
        "warnings": with_codes(state["warnings"], codes),
    }
    if "confusion" in arrays:
        shared["saved_confusion"] = _checked("confusion", arrays, (size, size))
    if rule := state["rule"]:
        loss = _checked("loss", rule, (size, size))
        shared["rule"] = replace(Rule.read(classes, None, rule["below"], rule["cost"]), loss=loss)
    trained: Trained
    if settings.generative:
        shapes = Generative.shapes(design, settings)
        fitted = {name: _checked(name, arrays, shape) for name, shape in shapes.items()}
        if abs(fitted["class_priors"].sum() - 1) > 1e-9:
            raise ValueError("class_priors")
        if not np.all(np.diagonal(fitted["roots"], 0, 1, 2) > 0):
            raise ValueError("roots")
        fitted["log_evidence"] = arrays["log_evidence"]
        trained = Generative(data=design, arrays=fitted, **shared)
    else:
        if "modes" in arrays:
            state, arrays = logistic_from_version_1(design, settings, state, arrays)
        priors = settings.logistic_prior, settings.model_prior
        at_mode = not state.get("corrected")  # as every classifier was, up to release 0.2
        analysis = analysis_from_state(design, *priors, settings.level, state, arrays, at_mode)
        free = float(_checked("n_parameters", arrays, ()))
        trained = Logistic(fitted=analysis, n_free=free, **shared)
    score = trained.log_evidence if settings.prior else trained.max_log_likelihood
    if score is not None and not np.isfinite(score):
        raise ValueError("the likelihood")
    return trained


def _checked(name: str, arrays: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = np.array(arrays[name], dtype=float, order="C")
    sound = np.isfinite(array).all() and (name not in _POSITIVE or np.all(array > 0))
    if array.shape != shape or not sound:
        raise ValueError(name)
    return array
