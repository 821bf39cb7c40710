"""Tests of the fit of a model with groups or series, on its whitened residuals."""

import numpy as np
from scipy import linalg, special

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.components import Components
from bayesreg._data.design import Design
from bayesreg._display.cautions import Caution
from bayesreg._models.residual_tests import (
    SPARE_ROWS,
    UNUSUAL,
    Found,
    LinearFit,
    influence,
    shape,
)
from bayesreg._models.structured.covariance import Covariance
from bayesreg._models.structured.posterior import Nodal

MOST_WHITENED = 1500  # rows, since their covariance is formed whole


def whitened(design: Design, posterior: Components) -> Found:
    """Test shape, influence and leftover dependence, at the most probable sds and correlations."""
    if not design.has_rows or design.summary.n_rows > MOST_WHITENED or design.encoder.frequencies:
        return {}
    assert isinstance(posterior, Nodal)
    covariance, rows = posterior.setting.integral.whitener.covariance, design.rows
    matrix, controls = _marginal(covariance, posterior.theta[[posterior.shares[0].argmax()]])
    order, follows = _sequence(covariance)
    x, y = np.hstack([rows.x, *controls])[order], rows.target[order]
    if len(y) < x.shape[1] + SPARE_ROWS:
        return {}
    try:
        root = linalg.cholesky(matrix[np.ix_(order, order)], lower=True)
    except linalg.LinAlgError:
        return {}
    white = linalg.solve_triangular(root, np.eye(len(y)), lower=True)
    fit = LinearFit(white @ x, white @ y)
    if fit.variance <= 1e-20 * (fit.y @ fit.y) or not fit.basis.size:
        return {}
    # To delete a row is to give it a column of its own, which is a column of `white`.
    leverage, whole = np.sum((fit.basis.T @ white) ** 2, axis=0), np.sum(white**2, axis=0)
    shifts = fit.residuals @ white / np.maximum(whole - leverage, 1e-8 * whole)
    distances = shifts**2 * leverage / (fit.basis.shape[1] * fit.variance)
    found = influence(design, rows.index[order], distances) | _neighbours(fit, follows)
    fitted = y - root @ fit.residuals
    if np.ptp(fitted) > 1e-8 * np.abs(fitted).max():
        found |= shape(design, fit, white @ (fitted - fitted.mean()) ** 2)
    return found


def _marginal(covariance: Covariance, theta: Floats) -> tuple[Floats, list[Floats]]:
    """Return the rows' covariance over σ² at one (1, size) θ, and the columns of the controls."""
    matrix, controls = np.eye(len(covariance.precision)), []
    if (series := covariance.series) is not None:
        lags = np.abs(series.times[:, None] - series.times)
        matrix = np.tanh(theta[0, -1]) ** lags * (series.codes[:, None] == series.codes)
    matrix /= np.sqrt(np.outer(covariance.precision, covariance.precision))
    for term, own in covariance.spans():
        if term.size:
            z = term.z @ term.root(theta[:, own])[0]
            matrix += (z @ z.T) * (term.codes[:, None] == term.codes)
        else:
            members = term.codes[:, None] == np.arange(term.count)
            controls += [members * z[:, None] for z in term.z.T]
    return matrix, controls


def _sequence(covariance: Covariance) -> tuple[Ints, Ints]:
    """Order the rows by series and time, or by group. Also give the places that follow a fellow."""
    times = np.arange(len(covariance.precision))
    codes = next((term.codes for term in covariance.effects if term.size), 0 * times)
    if covariance.series is not None:
        codes, times = covariance.series.codes, covariance.series.times
    order = np.lexsort((times, codes))
    return order, 1 + np.flatnonzero(np.diff(codes[order]) == 0)


def _neighbours(fit: LinearFit, follows: Ints) -> Found:
    """Test the correlation of neighbours, with Durbin and Watson's exact mean and variance."""
    if len(follows) < 20:
        return {}
    e, basis, df = fit.residuals, fit.basis, fit.df
    beside = np.zeros_like(basis)
    beside[follows] += basis[follows - 1] / 2
    beside[follows - 1] += basis[follows] / 2
    within = basis.T @ beside
    trace = -np.trace(within)
    square = len(follows) / 2 - 2 * np.sum(beside**2) + np.sum(within**2)
    variance = 2 * (square - trace**2 / df) / (df * (df + 2))
    if variance <= 1e-12:
        return {}
    z = (e[follows] @ e[follows - 1] / (e @ e) - trace / df) / np.sqrt(variance)
    text = (
        "Dependent rows: after what the model allows for, neighbouring residuals are still "
        "correlated, so intervals can be too narrow. Look for a varying slope, a serial "
        "correlation, a trend or a season that the formula lacks."
    )
    flagged = 2 * special.ndtr(-abs(z)) < UNUSUAL
    return {"Dependence": Caution(text, "serial-correlation") if flagged else None}
