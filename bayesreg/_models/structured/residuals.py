"""Tests of the fit of a model with groups or series, on its whitened residuals."""

import numpy as np
from scipy import linalg, special

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.components import Components
from bayesreg._data.design import Design
from bayesreg._data.expressions import quote
from bayesreg._display.cautions import Caution
from bayesreg._models.linear.dependence import Clue, unused_factors
from bayesreg._models.residual_tests import (
    FEWEST_ROWS,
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
_LONGEST_LAG = 24


def whitened(design: Design, posterior: Components) -> Found:
    """Test shape, influence and leftover dependence, at the most probable sds and correlations."""
    if not design.has_rows or design.summary.n_rows > MOST_WHITENED or design.encoder.frequencies:
        return {}
    assert isinstance(posterior, Nodal)
    covariance, rows = posterior.setting.integral.whitener.covariance, design.rows
    matrix, controls = _marginal(covariance, posterior.theta[[posterior.shares[0].argmax()]])
    order, lags = _sequence(covariance)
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
    found = influence(design, rows.index[order], distances)
    found |= _dependence(fit, lags, white[:, np.argsort(order)], unused_factors(design))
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


def _sequence(covariance: Covariance) -> tuple[Ints, dict[int, Ints]]:
    """Order the rows by series and time, or by group. Also give pairs of places, by their lag."""
    times = np.arange(len(covariance.precision))
    codes = next((term.codes for term in covariance.effects if term.size), 0 * times)
    if covariance.series is not None:
        codes, times = covariance.series.codes, covariance.series.times
    order = np.lexsort((times, codes))
    codes, times = codes[order], times[order]
    first = np.flatnonzero(np.diff(codes) == 0)
    lags = {1: np.stack([first, first + 1])}
    if covariance.series is not None:
        gaps = np.where(codes[:, None] == codes, times - times[:, None], 0)
        lags |= {lag: np.argwhere(gaps == lag).T for lag in range(2, _LONGEST_LAG + 1)}
    return order, {lag: pairs for lag, pairs in lags.items() if pairs.shape[1] >= FEWEST_ROWS}


def _dependence(fit: LinearFit, lags: dict[int, Ints], white: Floats, factors: list[Clue]) -> Found:
    """Test unused factors, neighbours and longer lags. Each kind gets a third of the level."""
    level, text = UNUSUAL / 3, ""
    chances = {lag: _chance(fit, pairs) for lag, pairs in lags.items()}
    if chances.pop(1, 1.0) < level:
        text = (
            "neighbouring residuals are still correlated, so intervals can be too narrow. Look "
            "for a varying slope, a trend or a lag that the formula lacks."
        )
    if chances and min(chances.values()) < level / len(chances):
        text = text or (
            f"residuals {min(chances, key=chances.__getitem__)} steps apart are still correlated, "
            "so intervals and forecasts can be off. Look for a season or a lag that the formula "
            "lacks."
        )
    for clue in factors:
        # A smooth effect of a number is an omitted predictor, and no sign of groups.
        smooth = LinearFit(np.hstack([fit.x, white @ clue.curves(min(3, clue.levels // 3))]), fit.y)
        members, name = clue.codes[:, None] == np.arange(clue.levels), clue.name
        if smooth.needs(white @ members, level / len(factors)):
            text = (
                f"the residuals still differ by {name}, so intervals can be too narrow. Add "
                f"C({quote(name)}) or (1 | {quote(name)}) to the formula."
            )
            break
    caution = Caution(f"Beyond what the model allows for, {text}", "leftover-dependence")
    return {"Dependence": caution if text else None} if text or lags else {}


def _chance(fit: LinearFit, pairs: Ints) -> float:
    """Return the p-value of the pairs' correlation, from Durbin and Watson's exact moments."""
    e, basis, df, (first, second) = fit.residuals, fit.basis, fit.df, pairs
    beside = np.zeros_like(basis)
    beside[second] += basis[first] / 2
    beside[first] += basis[second] / 2
    within = basis.T @ beside
    trace = -np.trace(within)
    square = len(first) / 2 - 2 * np.sum(beside**2) + np.sum(within**2)
    variance = 2 * (square - trace**2 / df) / (df * (df + 2))
    if variance <= 1e-12:
        return 1.0
    z = (e[first] @ e[second] / (e @ e) - trace / df) / np.sqrt(variance)
    return float(2 * special.ndtr(-abs(z)))
