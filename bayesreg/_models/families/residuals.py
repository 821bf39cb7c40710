"""Tests of a family's fit, on its working residuals."""

from collections.abc import Sequence

import numpy as np

from bayesreg._core.arrays import Floats
from bayesreg._core.families import Family
from bayesreg._core.joint import Joint
from bayesreg._data.design import Design
from bayesreg._display.cautions import Caution
from bayesreg._models.advice import for_curvature
from bayesreg._models.residual_tests import (
    MOST_COLUMNS,
    MOST_ROWS,
    SPARE_ROWS,
    Found,
    LinearFit,
    influence,
    shape,
    tested_for_dependence,
)


def diagnosed(design: Design, family: Family, cautions: Sequence[Caution]) -> Found:
    """Return the aspects that the cautions have looked at, given those that were raised."""
    found, trials = tested_for_dependence(design), design.sample_rows(MOST_ROWS, 0).trials
    if family.bounded and (trials is None or np.sum(trials > 1) < len(design.encoder.names) + 3):
        return found
    # Outliers are judged only against a spread that is right.
    spread_is_right = {"overdispersion", "underdispersion"}.isdisjoint(c.code for c in cautions)
    return found | dict.fromkeys(["Outliers"] * spread_is_right + ["Spread"] * family.discrete)


def through_link(design: Design, posterior: Joint) -> Found:
    """Test the link, Cook's distances and, for an event, the calibration of its risks."""
    family = design.encoder.schema.family
    size = len(design.encoder.names)
    if not (family and design.has_rows and size <= MOST_COLUMNS):
        return {}
    rows = design.sample_rows(MOST_ROWS, 0)
    trials = np.ones(len(rows)) if rows.trials is None else rows.trials
    rows, trials = rows.take(trials > 0), trials[trials > 0]
    linear = rows.x @ posterior.marginals(conditional=True).quantile(0.5)
    eta = linear + (0 if rows.offset is None else rows.offset)
    d = posterior.parameter("dispersion").quantile(0.5)[0] if family.dispersed else 0.0
    with np.errstate(all="ignore"):
        sd = np.sqrt(family.variance(trials, eta, d))
        root = trials * np.exp(family.log_slope(eta)) / sd
        pearson = (np.asarray(rows.y) - trials * family.mean(eta)) / sd
    if len(rows) < size + SPARE_ROWS or not np.isfinite([root, pearson]).all():
        return {}
    binary = family.bounded and trials.max() == 1
    # Projecting the columns out is one Newton step, which undoes the prior's shrinkage.
    fit = LinearFit(rows.x * root[:, None], pearson, (1.0, 1.0 if binary else np.inf))
    leverage = np.sum(fit.basis**2, axis=1)
    room = np.maximum(1 - leverage, 1e-8)
    distances = fit.residuals**2 * leverage / (fit.basis.shape[1] * fit.variance * room**2)
    found = influence(design, rows.index, distances)
    if np.ptp(linear):
        square = root * (linear - linear.mean()) ** 2
        found |= shape(design, fit, square, f" on the {family.link_name} scale")
    if binary:
        found |= _risks(design, fit, root, eta, np.asarray(rows.y))
    return found


def _risks(design: Design, fit: LinearFit, root: Floats, eta: Floats, y: Floats) -> Found:
    """Test whether bands of predicted risk need levels of their own (Tsiatis, 1980)."""
    count = int(min(10, min(y.sum(), len(y) - y.sum()) // 10))
    if count < 3:
        return {}
    # Each band expects the same information, so that none rests on one or two rare events.
    cuts = np.arange(1, count) / count
    bands = np.searchsorted(np.quantile(eta, cuts, weights=root**2, method="inverted_cdf"), eta)
    if (off := fit.needs(root[:, None] * (bands[:, None] == np.arange(count)))) is None:
        return {}
    text = (
        "Miscalibrated risks: in some ranges of predicted risk, the share of rows with the event "
        f"is too far from the prediction. {for_curvature(design)}"
    )
    return {"Calibration": Caution(text, "miscalibrated") if off else None}
