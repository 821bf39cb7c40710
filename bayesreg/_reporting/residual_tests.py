"""Tests of the residuals for the classes of models whose own cautions do not make them.

Each model is first turned into least squares with independent noise: by its working residuals if
it has a link, and by whitening if it has groups or series.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import linalg, special

from bayesreg._core.arrays import Floats, Ints
from bayesreg._data.design import Design
from bayesreg._display.cautions import Caution
from bayesreg._fitting.analysis import Analysis
from bayesreg._models.advice import for_curvature, row_list
from bayesreg._models.structured.covariance import Covariance
from bayesreg._models.structured.posterior import Nodal

UNUSUAL = 0.01  # the p-value below which a test raises a flag
MOST_ROWS, MOST_COLUMNS = 5000, 500
MOST_WHITENED = 1500  # rows, since their covariance is formed whole
SPARE_ROWS = 8  # beyond the number of coefficients

# By each aspect that was examined, the caution that it raised, if any.
Found = dict[str, Caution | None]


def _basis(x: Floats, least: float = 1e-10) -> Floats:
    """Return orthonormal columns with the span of x, which may be aliased."""
    left, gains, _ = np.linalg.svd(x, full_matrices=False)
    return left[:, gains > least]


def _unit(x: Floats) -> Floats:
    return x / np.maximum(np.linalg.norm(x, axis=0), 1e-300)


@dataclass(frozen=True, eq=False)
class _LeastSquares:
    """A regression of y on x. The noise's variance is estimated, within ``limits``."""

    x: Floats
    y: Floats
    limits: tuple[float, float] = (0.0, np.inf)

    @cached_property
    def basis(self) -> Floats:
        return _basis(_unit(self.x))

    @property
    def df(self) -> int:
        return len(self.y) - self.basis.shape[1]

    def rest(self, values: Floats) -> Floats:
        """Return what x does not explain."""
        return values - self.basis @ (self.basis.T @ values)

    @cached_property
    def residuals(self) -> Floats:
        return self.rest(self.y)

    @property
    def variance(self) -> float:
        return float(np.clip(self.residuals @ self.residuals / self.df, *self.limits))

    def needs(self, columns: Floats) -> bool | None:
        """Return whether more columns would fit better than by chance; None if x has them."""
        added = _basis(self.rest(_unit(columns)), 1e-6)
        if not (df := added.shape[1]):
            return None
        gain = np.sum((added.T @ self.residuals) ** 2) / self.variance
        if self.limits[0]:
            return bool(special.chdtrc(df, gain) < UNUSUAL)
        share = min(gain / self.df, 1)
        return bool(special.betaincc(df / 2, (self.df - df) / 2, share) < UNUSUAL)


def _shape(design: Design, fit: _LeastSquares, square: Floats, scale: str = "") -> Found:
    """Test the square of the fit as one more column (Tukey, 1949; Pregibon, 1980)."""
    if (curved := fit.needs(square[:, None])) is None:
        return {}
    text = f"Residual pattern: the residuals curve with the fitted values{scale}. " + for_curvature(
        design
    )
    return {"Shape": Caution(text, "curved-residuals") if curved else None}


def _influence(model: Analysis, index: pd.Index, distances: Floats) -> Found:
    labels = model.design.row_labels(index)[distances > 1]
    text = (
        f"Influential rows: {row_list(model.design, labels)}. Each moves the fit by more than its "
        "uncertainty (Cook's distance above 1). Check them, and refit without them."
    )
    return {"Influence": Caution(text, "influential-rows") if len(labels) else None}


def through_link(model: Analysis, seed: int) -> Found:
    """Test the link, Cook's distances and, for an event, the calibration of its risks."""
    design, family = model.design, model.design.encoder.schema.family
    size = len(design.encoder.names)
    if not (family and design.has_rows and size <= MOST_COLUMNS):
        return {}
    rows = design.sample_rows(MOST_ROWS, seed)
    trials = np.ones(len(rows)) if rows.trials is None else rows.trials
    rows, trials = rows.take(trials > 0), trials[trials > 0]
    linear = rows.x @ model.quantiles_if_included((0.5,))[0]
    eta = linear + (0 if rows.offset is None else rows.offset)
    d = model.posterior.parameter("dispersion").quantile(0.5)[0] if family.dispersed else 0.0
    with np.errstate(all="ignore"):
        sd = np.sqrt(family.variance(trials, eta, d))
        root = trials * np.exp(family.log_slope(eta)) / sd
        pearson = (np.asarray(rows.y) - trials * family.mean(eta)) / sd
    if len(rows) < size + SPARE_ROWS or not np.isfinite([root, pearson]).all():
        return {}
    binary = family.bounded and trials.max() == 1
    # Projecting the columns out is one Newton step, which undoes the prior's shrinkage.
    fit = _LeastSquares(rows.x * root[:, None], pearson, (1.0, 1.0 if binary else np.inf))
    leverage = np.sum(fit.basis**2, axis=1)
    room = np.maximum(1 - leverage, 1e-8)
    distances = fit.residuals**2 * leverage / (fit.basis.shape[1] * fit.variance * room**2)
    found = _influence(model, rows.index, distances)
    if np.ptp(linear):
        square = root * (linear - linear.mean()) ** 2
        found |= _shape(design, fit, square, f" on the {family.link_name} scale")
    if binary:
        found |= _risks(design, fit, root, eta, np.asarray(rows.y))
    return found


def _risks(design: Design, fit: _LeastSquares, root: Floats, eta: Floats, y: Floats) -> Found:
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


def whitened(model: Analysis) -> Found:
    """Test shape, influence and leftover dependence, at the most probable sds and correlations."""
    design = model.design
    if not design.has_rows or design.summary.n_rows > MOST_WHITENED or design.encoder.frequencies:
        return {}
    ((_, posterior),) = model.model_class.condition(design.encoder.listed[:1])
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
    fit = _LeastSquares(white @ x, white @ y)
    if fit.variance <= 1e-20 * (fit.y @ fit.y) or not fit.basis.size:
        return {}
    # To delete a row is to give it a column of its own, which is a column of `white`.
    leverage, whole = np.sum((fit.basis.T @ white) ** 2, axis=0), np.sum(white**2, axis=0)
    shifts = fit.residuals @ white / np.maximum(whole - leverage, 1e-8 * whole)
    distances = shifts**2 * leverage / (fit.basis.shape[1] * fit.variance)
    found = _influence(model, rows.index[order], distances) | _neighbours(fit, follows)
    fitted = y - root @ fit.residuals
    if np.ptp(fitted) > 1e-8 * np.abs(fitted).max():
        found |= _shape(design, fit, white @ (fitted - fitted.mean()) ** 2)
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


def _neighbours(fit: _LeastSquares, follows: Ints) -> Found:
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
