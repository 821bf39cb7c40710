"""Saving results and opening them again."""

from collections.abc import Callable, Mapping
from typing import Any

from bayesreg._averaging.average import Average
from bayesreg._averaging.constraints import Constraints
from bayesreg._averaging.search import Search
from bayesreg._classification.classifier import Classifier
from bayesreg._classification.classify import from_state
from bayesreg._core.errors import BayesregError
from bayesreg._core.files import PathLike
from bayesreg._core.options import as_names, check_level
from bayesreg._data.design import Design
from bayesreg._display.records import plain
from bayesreg._fitting.fit import Fit
from bayesreg._storage.archive import (
    MALFORMED,
    Arrays,
    damaged,
    nested,
    read_archive,
    within,
    write_archive,
)
from bayesreg._storage.surveys import check_survey, survey_from_state, survey_state
from bayesreg.priors._base import Declared
from bayesreg.priors._parse import MODEL_PRIORS, PRIORS

Saveable = Fit | Average | Classifier


def save(result: Saveable, path: PathLike, *, rows: bool = True) -> None:
    """Save a fit, an average or a classifier, as versioned arrays and JSON.

    The file is written whole or not at all, and never over the result's data file.

    Parameters
    ----------
    result : Fit, Average or Classifier
    path : path
        By convention it ends in ``.npz``.
    rows : bool
        Whether to keep the data's rows, which checks, reports and assessment need. Without them
        the file is small, and still predicts and updates.
    """
    if not isinstance(result, Saveable):
        raise BayesregError(
            f"save takes a fit, an average or a classifier; got {type(result).__name__}."
        )
    design, design_arrays = result._design.to_state(bool(rows))
    kind, state, arrays = _state(result)
    write_archive(
        path,
        {"kind": kind, "design": design, "result": state},
        nested("design", design_arrays) | nested("result", arrays),
        result._design.summary.inputs,
    )


def load(path: PathLike, *, functions: Mapping[str, Callable[..., Any]] | None = None) -> Saveable:
    """Open a saved result. Nothing in the file is run as code.

    Parameters
    ----------
    path : path
    functions : dict, optional
        Your own functions, if the formula called any. They are not in the file.

    Returns
    -------
    Fit, Average or Classifier
    """
    header, arrays = read_archive(path)
    try:
        design = Design.from_state(header["design"], within("design", arrays), functions)
        return _from_state(header["kind"], design, header["result"], within("result", arrays))
    except MALFORMED as error:
        raise damaged(path) from error


def _declared(prior: Declared) -> dict[str, Any]:
    return {"name": prior.name, "arguments": plain(prior._arguments())}


def _state(result: Saveable) -> tuple[str, dict[str, Any], Arrays]:
    if isinstance(result, Classifier):
        return "classifier", *result._state()
    state: dict[str, Any] = {"prior": _declared(result.prior), "level": result.level}
    if isinstance(result, Fit):
        return "fit", state, {}
    rules, plan = result._rules, result._plan
    survey, arrays = survey_state(result._survey)
    state |= {
        "model_prior": _declared(result.model_prior),
        "listed": rules.listed,
        "always": list(rules.always),
        "max_size": rules.max_size,
        "heredity": rules.heredity,
        "search": plan.search,
        "seed": plan.seed,
        "draws": plan.draws,
        "chains": plan.chains,
        "survey": survey,
    }
    return "average", state, arrays


def _from_state(kind: str, design: Design, state: dict[str, Any], arrays: Arrays) -> Saveable:
    if kind == "classifier":
        return from_state(design, state, arrays)
    prior = PRIORS[state["prior"]["name"]](**state["prior"]["arguments"])
    level = check_level(state["level"])
    if kind == "fit":
        return Fit._of(design, prior, level)
    if kind != "average":
        raise ValueError(kind)
    always = as_names(state["always"], "always")
    average = Average._of(
        design,
        prior,
        MODEL_PRIORS[state["model_prior"]["name"]](**state["model_prior"]["arguments"]),
        Constraints(bool(state["listed"]), always, state["max_size"], state["heredity"]),
        Search(state["search"], state["seed"], state["draws"], state["chains"]),
        level,
        survey_from_state(state["survey"], arrays),
    )
    check_survey(average)
    return average
