"""Remedies that suit the model at hand, for the cautions that several classes share."""

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Floats
from bayesreg._data.design import Design
from bayesreg._display.cautions import Caution
from bayesreg._display.wording import listing

_WIDE = 3  # a log is nearly straight over values that differ by less than this factor


def row_list(design: Design, labels: pd.Index) -> str:
    """Name some rows, and say how they are numbered."""
    how = "data rows, counted from 1" if design.summary.source else "by the table's index"
    return f"{listing(labels.unique())} ({how})"


def outlying_rows(design: Design, labels: pd.Index) -> Caution:
    """Say that some residuals are too large."""
    return Caution(
        f"Outlying rows: {row_list(design, labels)}. Their residuals are too large for Gaussian "
        f"noise. Check them, or {_rescale(design)}.",
        "outlying-rows",
    )


def uneven_spread(design: Design, y: Floats | None, grows: bool) -> Caution:
    """Say that the spread ``grows`` or shrinks. A log or a root can only undo growth."""
    encoder, remedies = design.encoder, []
    if not encoder.outcome.expression.is_column:
        remedies.append(_rescale(design))
    elif grows and y is not None and 0 <= _WIDE * np.min(y) < np.max(y):
        remedies.append(f"model the {'log' if np.min(y) > 0 else 'square root'} of the response")
    else:
        remedies.append("look for a missing term")
    remedies.append("check the precision weights" if encoder.weights else "give precision weights")
    return Caution(
        "Residual pattern: the spread changes with the fitted values, and is "
        f"{'greater' if grows else 'less'} where they are high. So intervals are too wide for some "
        f"rows and too narrow for others. {_sentence(remedies)}",
        "uneven-spread",
    )


def for_curvature(design: Design) -> str:
    """Suggest the terms that these predictors allow, and another scale for a Gaussian response."""
    encoder = design.encoder
    numeric = any(encoder.inputs[c].levels is None for term in encoder.layout.terms for c in term)
    terms = ["a polynomial", "a spline"] * numeric
    terms += ["an interaction"] * (len(encoder.variables) > 1)
    remedies = [f"add {listing(terms, last='or')}" if terms else "look for a missing term"]
    return _sentence(remedies + [_rescale(design)] * (encoder.schema.family is None))


def for_sparsity(design: Design, *others: str) -> str:
    """Suggest how to give each coefficient more rows."""
    return _sentence(
        [*["merge rare levels"] * bool(design.encoder.factors), "drop a term", *others]
    )


def _rescale(design: Design) -> str:
    if design.encoder.outcome.expression.is_column:
        return "transform the response"
    return f"try another scale for the response than {design.encoder.response}"


def _sentence(remedies: list[str]) -> str:
    text = ", or ".join(filter(None, [", ".join(remedies[:-1]), remedies[-1]]))
    return f"{text[0].upper()}{text[1:]}."
