"""Tests of the rows one by one, and of the residuals along the fit and the predictors."""

import numpy as np
import pandas as pd
from scipy import special

from bayesreg._core.arrays import Floats
from bayesreg._core.families import GAUSSIAN
from bayesreg._data.design.design import Design
from bayesreg._display.cautions import Caution, Remedy, coded
from bayesreg._display.wording import listing
from bayesreg._models.diagnostics import mending
from bayesreg._models.diagnostics.residuals import Residuals
from bayesreg._models.diagnostics.span import LEAST_DF, Span, by_level, more_columns

UNUSUAL = 0.01  # the level of each test
_WIDE = 3  # a log is nearly straight over values that differ by less than this factor

# The cautions about each aspect of a fit that could be tested.
type Found = dict[str, list[Caution]]


def influence(fit: Residuals) -> Found:
    """Name the rows whose Cook's distance for the coefficients is above 1."""
    if (size := fit.effects.df - fit.span.df) == 0:
        return {}
    leverage = (fit.span.leverage - fit.effects.leverage)[: fit.n]
    variance = np.clip(fit.working @ fit.working / fit.span.df, *fit.noise)
    distances = (fit.working[: fit.n] / fit.room) ** 2 * leverage / (size * variance)
    labels = fit.rows.index[(distances > 1) | (leverage > 1e8 * fit.room)]
    text = (
        f"Influence: {_row_list(fit.design, labels)}. Each moves the fit by more than "
        "its uncertainty (Cook's distance above 1) or alone fixes a coefficient. Check them, and "
        "refit without them to see what depends on them."
    )
    return {"Influence": coded(influential_rows=text) if len(labels) else []}


def outliers(fit: Residuals) -> Found:
    """Name the rows that are too far from the fit, allowing for their number."""
    if family := fit.family:
        tails, code = 2 * np.minimum(1 - fit.limits[0], fit.limits[1]), "outliers"
        why = f"The {family.title} model gives their responses almost no probability. Check them."
    else:
        shares = fit.working[: fit.n] ** 2 / fit.room / (fit.working @ fit.working)
        tails = special.betaincc(0.5, (fit.span.df - 1) / 2, np.minimum(shares, 1))
    remedy = None
    if family is None or family.name == GAUSSIAN:
        code, instead = "outlying-rows", _other_scale(fit.design)
        if fit.series is None:  # Student noise takes no ar1
            remedy = Remedy(family="student")
            instead = 'fit with family="student", which gives such rows little weight'
        why = f"Their residuals are too large for Gaussian noise. Check them, or {instead}."
    labels = fit.rows.index[tails < UNUSUAL / fit.n]
    text = f"Outliers: {_row_list(fit.design, labels)}. {why}"
    return {"Outliers": [Caution(text, code, remedy)] if len(labels) else []}


def shape(fit: Residuals) -> Found:
    """Test the square of the fit as one more column (Tukey, 1949; Pregibon, 1980)."""
    if not fit.design.encoder.terms:
        return {}
    family = fit.family
    scale = f" on the {family.link_name} scale" if family and not family.has_sigma else ""
    text = f"Residual pattern: the residuals curve with the fitted values{scale}."
    curved = fit.needs(_centred(fit.linear) ** 2).log_p < np.log(UNUSUAL)
    return {"Shape": [_with_curve(fit, text, "curved-residuals")] if curved else []}


def _with_curve(fit: Residuals, text: str, code: str) -> Caution:
    remedy = mending.for_curvature(fit)
    text += f" {_spelled_out(fit.design, remedy)}"
    return Caution(text if fit.family else f"{text} Or {_other_scale(fit.design)}.", code, remedy)


def calibration(fit: Residuals) -> Found:
    """Test whether bands of predicted risk need levels of their own (Tsiatis, 1980)."""
    events, (_, eta, _) = int(np.sum(fit.y == 1)), fit.given
    count = min(10, min(events, fit.n - events) // 10)
    if count < 3:
        return {}
    # Each band expects the same information, so that none rests on one or two rare events.
    information = special.expit(eta) * special.expit(-eta)
    # The drawn effects are part of this problem's noise, so they must not choose the bands.
    risk = fit.linear + (0 if fit.rows.offset is None else fit.rows.offset)
    shares = np.arange(1, count) / count
    cuts = np.quantile(risk, shares, weights=information, method="inverted_cdf")
    log_p, ratio = fit.needs(by_level(np.searchsorted(cuts, risk)).toarray())
    text = (
        "Miscalibrated risks: in some ranges of predicted risk, the share of rows with the event "
        "is too far from the prediction."
    )
    found = [_with_curve(fit, text, "miscalibrated")] if log_p < np.log(UNUSUAL) else []
    return {"Calibration": found} if ratio else {}


def spread(fit: Residuals) -> Found:
    """Regress the residuals' sizes on the fit, and then on each predictor (Glejser, 1969)."""
    free, encoder = fit.room > 0.05, fit.design.encoder  # the other rows have almost no residual
    fitted, names = _centred(fit.fitted)[free], [n for n in encoder.variables if n in fit.columns]
    if free.sum() < 2 * LEAST_DF or not (names or fitted.any()):
        return {}
    sizes = np.abs(fit.scores if fit.family else fit.working[: fit.n] / np.sqrt(fit.room))[free]
    # Residuals that share a coefficient are alike in size, by at most this factor in variance.
    noise, mean = (sizes.var() / fit.room[free].mean(), np.inf), Span.of(np.ones((len(sizes), 1)))
    grows, where = bool(fitted[:, 0] @ (sizes - sizes.mean()) > 0), ""
    if more_columns(sizes, mean, mean.plus(fitted), noise).log_p < np.log(UNUSUAL / 2):
        where = f"the fitted values, and is {'greater' if grows else 'less'} where they are high"
    elif names:
        spans = {name: mean.plus(mending.along(fit.columns[name])[free]) for name in names}
        tests = {name: more_columns(sizes, mean, span, noise) for name, span in spans.items()}
        name, grows = min(tests, key=tests.__getitem__), False
        where = name if tests[name].log_p < np.log(UNUSUAL / 2 / len(names)) else ""
    if not where:
        return {"Spread": []}
    remedy = mending.for_spread(fit, sizes, free, noise)
    text = (
        f"Residual pattern: the spread changes with {where}. So intervals are too wide for some "
        f"rows and too narrow for others. {_spelled_out(fit.design, remedy)}"
    )
    # A log or a root can only undo a spread that grows with the response.
    plain = encoder.outcome.expression.is_column and not fit.family
    if plain and grows and 0 <= _WIDE * fit.y.min() < fit.y.max():
        text += f" Or model the {'log' if fit.y.min() > 0 else 'square root'} of the response."
    if encoder.weights:
        text += " Or check the precision weights."
    return {"Spread": [Caution(text, "uneven-spread", remedy)]}


def _centred(values: Floats) -> Floats:
    """Return values as a centred column, which is zero if they differ only by rounding."""
    varies = np.ptp(values) > 1e-8 * np.abs(values).max()
    return (values - values.mean() if varies else np.zeros(len(values)))[:, None]


def _row_list(design: Design, labels: pd.Index) -> str:
    """Name some rows, and say how they are numbered."""
    how = "counting the data's rows from 1" if design.summary.source else "by the table's index"
    rows = design.row_labels(labels).unique()
    return f"{'row' if len(rows) == 1 else 'rows'} {listing(rows)} ({how})"


def _spelled_out(design: Design, remedy: Remedy | None) -> str:
    """Spell a remedy out for `fit`, since least squares and classifiers take no such terms."""
    if remedy is None:
        return "Look for a missing term."
    added = " + ".join(remedy.terms)
    if remedy.replaced:
        return f"Write {added} in place of {remedy.replaced}."
    family = " with the family binomial" if design.encoder.classes else ""
    return f"To allow for that, fit {design.encoder.formula.strip()} + {added}{family}."


def _other_scale(design: Design) -> str:
    if design.encoder.outcome.expression.is_column:
        return "transform the response"
    return f"try another scale for the response than {design.encoder.response}"
