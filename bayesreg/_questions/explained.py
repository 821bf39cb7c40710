"""Bayesian R²."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Floats
from bayesreg._core.families import Family
from bayesreg._data.blocks import CELLS
from bayesreg._data.design import Design
from bayesreg._fitting.analysis import Analysis
from bayesreg._questions.questions import Question
from bayesreg._questions.targets import Targets
from bayesreg._questions.variables import Variables

Draws = Mapping[str, Floats]


def explained(analysis: Analysis) -> tuple[Question, Callable[[Draws], Floats]]:
    """Return the question, and the function that answers it for some draws."""
    design, family = analysis.design, Variables(analysis.design).family
    encoder, cost = design.encoder, len(design.rows) if family else 0
    caption = (
        "R² is the variance of the mean response over the fitted rows, as a share of that "
        "variance plus the noise's."
    )
    if family is None:
        caption += " The offset is taken from the response first." * bool(encoder.offset)
        caption += " Rows count by their precision weights." * bool(encoder.weights)

    def compute(draws: Draws) -> Floats:
        fit, noise = _with_link(design, family, draws) if family else _gaussian(design, draws)
        return (fit / (fit + noise))[:, None]

    targets = Targets(("R²",), np.zeros((1, len(encoder.kept) + 1)), cost=cost)
    title = f"Explained variance of {encoder.response}"
    return Question("r_squared", title, caption, targets, pd.DataFrame({"share": ["R²"]})), compute


def _gaussian(design: Design, draws: Draws) -> tuple[Floats, Floats]:
    """Return the variances of the fit and of the noise. The factor holds all that they need."""
    factor = design.factor
    squares = np.sum((draws["coefficients"] @ factor.r[:, :-1].T) ** 2, axis=1)
    return squares / max(factor.n - 1, 1), draws["sigma"] ** 2


def _with_link(design: Design, family: Family, draws: Draws) -> tuple[Floats, Floats]:
    """Return the same for one observation, or one binomial trial."""
    rows, counts, coefficients = design.rows, Variables(design).counts, draws["coefficients"]
    dispersion = np.abs(draws["dispersion"]) if family.dispersed else 0.0
    offset = np.zeros(len(rows)) if rows.offset is None else rows.offset
    shares, step = counts / counts.sum(), max(1, CELLS // 4 // len(coefficients))
    first, second, noise = np.zeros((3, len(coefficients)))
    # Squares are taken about a typical mean, so that they do not cancel.
    centre = family.mean(coefficients @ (shares @ rows.x) + shares @ offset)
    for part in (slice(start, start + step) for start in range(0, len(rows), step)):
        eta = np.minimum(rows.x[part] @ coefficients.T + offset[part, None], 150)
        gaps = family.mean(eta) - centre
        first += shares[part] @ gaps
        second += shares[part] @ gaps**2
        noise += shares[part] @ family.variance(1.0, eta, dispersion)
    return np.maximum(second - first**2, 0) * counts.sum() / max(counts.sum() - 1, 1), noise
