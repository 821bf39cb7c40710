"""Bayesian R²."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Floats
from bayesreg._core.blocks import ROOMY, blocks
from bayesreg._data.design.design import Design
from bayesreg._data.formula.structure import GroupTerm
from bayesreg._fitting.analysis import Analysis
from bayesreg._models.posterior.simulation import Draws, linear_predictor, own_parameters
from bayesreg._models.terms.spread import noise_precision
from bayesreg._questions import curves
from bayesreg._questions.controls import without_groups
from bayesreg._questions.questions import Question
from bayesreg._questions.targets import Targets
from bayesreg._questions.variables import Variables

_COSTLY = 50_000  # rows that take as long as one draw of hyperparameters and effects
_LARGEST_LOG = 150.0  # of a mean, whose square must not overflow


def ask_r_squared(design: Design) -> Question:
    """Return the question of R² and, with group terms, of its part that is not the groups'."""
    encoder, family = design.encoder, Variables(design).family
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
        if family is None and not encoder.dependence:  # the factor holds all that this needs
            squares = np.sum((draws["coefficients"] @ design.factor.r[:, :-1].T) ** 2, axis=1)
            fit = squares / max(design.factor.n - 1, 1)
            return (fit / (fit + draws["sigma"] ** 2))[:, None]
        (fit, *parts), noise = _variances(design, draws, apart=len(names) > 1)
        shares = [fit / (fit + noise)]
        if parts:
            fixed, groups = parts
            shares.append(fixed / (fixed + groups + noise))
        return np.column_stack(shares)

    cost = len(design.rows) if family else 0
    if encoder.dependence:
        cost = max((20 if family else 3) * len(design.rows), _COSTLY)
    targets = Targets(names, np.zeros((len(names), len(encoder.kept) + 1)), cost=cost)
    title, settings = f"Explained variance of {encoder.response}", pd.DataFrame({"share": names})
    return Question("r_squared", title, caption, targets, settings, compute=compute)


def _variances(design: Design, draws: Draws, apart: bool) -> tuple[Floats, Floats]:
    """Return variances over the rows, by draw: of some parts of the fit, and of the noise.

    The first part is the whole fit. With ``apart``, the fit of a typical group follows, and then
    what the groups add to it. In a family all are for one observation, or one binomial trial.
    """
    variables, count = Variables(design), len(draws["coefficients"])
    family, scale, rows = variables.family, variables.scale, design.rows
    rows = rows if scale else replace(rows, offset=None)
    weights, total = rows.precision * variables.counts, variables.counts.sum()
    first, second = np.zeros((2, 3 if apart else 1, count))
    noise, centre = np.zeros(count), None
    bends = {name: draws[name] for name in curves.names(design.encoder) if name in draws}
    versions = [draws, without_groups(design, draws) | bends] if apart else [draws]
    for part in blocks(len(rows), count, ROOMY // 4):
        fits = [linear_predictor(design, each, rows.take(part)) for each in versions]
        if scale:
            fits = [np.minimum(eta, _LARGEST_LOG) for eta in fits]
        if family and family.categories:  # on the latent scale (McKelvey and Zavoina, 1975)
            noise += np.pi**2 / 3 * variables.counts[part].sum() / total
        elif family:
            d = family.given(own_parameters(family, design, draws, rows.take(part)))
            noise += family.variance(1.0, fits[0], d) @ (variables.counts[part] / total)
        else:
            own = rows.take(part)
            ratios = own.precision / noise_precision(design, draws, own)
            noise += draws["sigma"] ** 2 * (ratios @ variables.counts[part] / total)
        fits = [scale.value(eta) for eta in fits] if scale else fits
        values = np.array([*fits, fits[0] - fits[1]] if apart else fits)
        # Squares are taken about one row's value, so that they do not cancel.
        centre = values[..., :1].copy() if centre is None else centre
        values -= centre
        first += values @ weights[part]
        second += values**2 @ weights[part]
    return np.maximum(second - first**2 / weights.sum(), 0) / max(total - 1, 1), noise
