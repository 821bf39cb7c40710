"""Bayesian R²."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Floats
from bayesreg._core.families import Family
from bayesreg._data.design.blocks import CELLS
from bayesreg._data.design.building import Design
from bayesreg._data.formula.structure import GroupTerm
from bayesreg._fitting.analysis import Analysis
from bayesreg._questions.controls import without_groups
from bayesreg._questions.questions import Question
from bayesreg._questions.targets import Targets
from bayesreg._questions.variables import Variables

Draws = Mapping[str, Floats]
_COSTLY = 50_000  # rows that take as long as one draw of hyperparameters and effects


def ask_r_squared(design: Design) -> Question:
    """Return the question of R² and, with group terms, of its part that is not the groups'."""
    encoder, family, dependence = (
        design.encoder,
        Variables(design).family,
        design.encoder.dependence,
    )
    names: tuple[str, ...] = ("R²",)
    caption = (
        "R² is the variance of the mean response over the fitted rows, as a share of that "
        "variance plus the noise's."
    )
    if family is None:
        if encoder.offset:
            caption += " The offset is taken from the response first."
        if encoder.weights:
            caption += " Rows count by their precision weights."
    if any(isinstance(part, GroupTerm) for part in encoder.schema.model.structure.parts):
        names += ("R² without the groups",)
        caption += " The second row counts the group effects as noise."

    def compute(analysis: Analysis, draws: Draws) -> Floats:
        if dependence:
            fits, noises = [_with_effects(analysis, draws)], [draws["sigma"] ** 2]
            if len(names) > 1:
                fixed = without_groups(design, draws)
                fits.append(_with_effects(analysis, fixed))
                noises.append(noises[0] + _with_effects(analysis, draws, less=fixed))
            return (np.array(fits) / np.add(fits, noises)).T
        fit, noise = _with_link(design, family, draws) if family else _gaussian(design, draws)
        return (fit / (fit + noise))[:, None]

    cost = len(design.rows) if family else max(3 * len(design.rows), _COSTLY) if dependence else 0
    targets = Targets(names, np.zeros((len(names), len(encoder.kept) + 1)), cost=cost)
    title, settings = f"Explained variance of {encoder.response}", pd.DataFrame({"share": names})
    return Question("r_squared", title, caption, targets, settings, compute=compute)


def _with_effects(analysis: Analysis, draws: Draws, less: Draws | None = None) -> Floats:
    """Return the variance of the fit with its groups and controls, less the fit of other draws."""
    rows, mean = replace(analysis.design.rows, offset=None), analysis.model_class.mean_response
    weights, count = rows.precision * rows.counts, len(draws["coefficients"])
    step, (first, second), centre = max(1, CELLS // 4 // count), np.zeros((2, count)), None
    for part in (slice(start, start + step) for start in range(0, len(rows), step)):
        fit = mean(draws, rows.take(part)) - (0.0 if less is None else mean(less, rows.take(part)))
        centre = fit[:, :1].copy() if centre is None else centre
        first += (fit - centre) @ weights[part]
        second += (fit - centre) ** 2 @ weights[part]
    return np.maximum(second - first**2 / weights.sum(), 0) / max(rows.counts.sum() - 1, 1)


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
