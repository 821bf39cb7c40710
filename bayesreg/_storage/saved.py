"""Saving results and opening them again."""

from collections.abc import Callable, Mapping
from typing import Any

from bayesreg._averaging.average import Average
from bayesreg._averaging.averaged import Averaged
from bayesreg._classification.classifier import Classifier
from bayesreg._core.arrays import Arrays
from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import inner
from bayesreg._core.files import PathLike
from bayesreg._core.options import check_level
from bayesreg._data.design.design import Design
from bayesreg._fitting.fit import Fit
from bayesreg._models.registry import named_priors
from bayesreg._storage.analyses import analysis_from_state, analysis_state, declared, redeclared
from bayesreg._storage.archive import (
    MALFORMED,
    damaged,
    nested,
    read_archive,
    within,
    write_archive,
)
from bayesreg._storage.classifiers import classifier_from_state, classifier_state
from bayesreg.priors._parse import MODEL_PRIORS

Saveable = Fit | Average | Classifier


def save(result: Saveable, path: PathLike, *, rows: bool = True) -> None:
    """Save a fit, an average or a classifier, as versioned arrays and JSON.

    The file is written whole or not at all, and never over the result's data file. A result
    under a prior of your own is refused, since a file holds no code.

    Parameters
    ----------
    result : Fit, Average or Classifier
    path : path
        By convention it ends in ``.npz``.
    rows : bool
        Whether to keep the data's rows, which checks, reports and assessment need. Without them
        the file is small, and still predicts and updates. A result with group terms, controls,
        ``ar1`` or ``lag`` needs its rows. An index that is named or holds text is never saved.
    """
    if not isinstance(result, Saveable):
        raise BayesregError(
            f"save takes a fit, an average or a classifier; got {type(result).__name__}."
        )
    design = inner(result).design
    if not rows and design.encoder.schema.timeline.lags:
        raise BayesregError(
            "A result with a lag cannot be saved without its rows, since new rows take their lags "
            "from them. Save it with the rows, or make the lagged column in the data and fit that."
        )
    rows = bool(rows) and design.can_sample
    if isinstance(result, Classifier):
        kind, (state, arrays) = "classifier", classifier_state(inner(result), rows)
    else:
        analysis = inner(result)
        kind, (state, arrays) = "fit", analysis_state(analysis, rows)
        state |= {"prior": declared(analysis.prior, named_priors()), "level": analysis.level}
        if isinstance(analysis, Averaged):
            kind, state["model_prior"] = "average", declared(analysis.model_prior, MODEL_PRIORS)
    meta, design_arrays = design.to_state(rows)
    write_archive(
        path,
        {"kind": kind, "design": meta, "result": state},
        nested("design", design_arrays) | nested("result", arrays),
        design.summary.inputs,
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


def _from_state(kind: str, design: Design, state: dict[str, Any], arrays: Arrays) -> Saveable:
    if kind == "classifier":
        return Classifier(classifier_from_state(design, state, arrays))
    if kind not in ("fit", "average"):
        raise ValueError(kind)
    prior, level = redeclared(state["prior"], named_priors()), check_level(state["level"])
    over = redeclared(state["model_prior"], MODEL_PRIORS) if kind == "average" else None
    analysis = analysis_from_state(design, prior, over, level, state, arrays)
    return Average(analysis) if isinstance(analysis, Averaged) else Fit(analysis)
