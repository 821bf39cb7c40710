"""Which tests a model gets, which depends only on its design."""

import numpy as np

from bayesreg._core.likelihoods.ordinal import Ordinal
from bayesreg._core.options import SEED
from bayesreg._data.design.codes import labelled_codes, suspected_codes
from bayesreg._data.design.design import Design
from bayesreg._data.tables.excerpt import MOST_USED, Excerpt, runs
from bayesreg._display.cautions import Caution, suffixed
from bayesreg._models.diagnostics import counts, formula, groups, odds, patterns
from bayesreg._models.diagnostics.dependence import dependent_rows
from bayesreg._models.diagnostics.formula import MOST_ROWS
from bayesreg._models.diagnostics.patterns import Found
from bayesreg._models.diagnostics.residuals import Estimate, Residuals
from bayesreg._models.diagnostics.span import LEAST_DF

FEWEST_ROWS = 20  # below which finding no dependence says nothing
_MOST_COLUMNS = 500
_SPARE_ROWS = 8  # beyond the coefficients, below which finding no fault says nothing


def before_residuals(design: Design) -> list[Caution]:
    """Return the cautions about a design's formula and values."""
    found = formula.saturation(design) + formula.dynamic_panel(design) + labelled_codes(design)
    return found + formula.other_family(design) + suspected_codes(design)


def testable(design: Design) -> bool:
    """Return whether there are residuals to test. Suspect values would distort every test."""
    size = len(design.encoder.names)
    if size > min(_MOST_COLUMNS, design.summary.n - 3):
        return False
    return design.can_sample and not suspected_codes(design)


def examine(design: Design, estimate: Estimate | None) -> Found:
    """Test the residuals. A design that is not `testable` has no estimate."""
    encoder, excerpt = design.encoder, design.excerpt or Excerpt(None)
    # A saved result holds what was found in the columns that were not saved.
    saved = excerpt.noticed.get(encoder.names)
    found: Found = {"Dependence": list(saved)} if saved else {}
    if estimate is None:
        return found
    fit = near = _neighbours(design, estimate, excerpt)
    if fit is None or fit.n < design.summary.n:
        fit = _sample(design, estimate)
    if not _has_noise(fit):
        return found
    family = fit.family
    if family and (events := counts.single_events(fit, family)):  # no other residuals are Gaussian
        return {"Events": events} | _influence(fit) | patterns.shape(fit)
    if not saved and near is not None and near.span.df >= _SPARE_ROWS and _has_noise(near):
        searched = saved is not None and encoder.dependence is None
        found = _seen_in(near, {"Dependence": [] if searched else dependent_rows(near)})
    for aspect, cautions in _seen_in(fit, _patterns(fit, any(found.values()))).items():
        found[aspect] = found.get(aspect, []) + cautions
    if design.summary.n < FEWEST_ROWS and not found.get("Dependence"):
        found.pop("Dependence", None)
    return {name: own for name, own in found.items() if own or fit.span.df >= _SPARE_ROWS}


def least_squares_cautions(design: Design) -> list[Caution]:
    """Return the cautions about a point estimate, which cannot allow for dependent rows."""
    found = before_residuals(design)
    if testable(design) and _has_noise(fit := _sample(design, Estimate())):
        found += [each for own in _seen_in(fit, _patterns(fit, False)).values() for each in own]
    return found


def _patterns(fit: Residuals, dependent: bool) -> Found:
    family = fit.family
    found: Found = {}
    if isinstance(family, Ordinal):
        found |= odds.proportional_odds(fit, family)
    elif family and family.discrete and not fit.binary:
        found["Spread"] = counts.dispersion(fit, family, dependent) + counts.zeros(fit, family)
    if fit.span.df < LEAST_DF:
        return found
    if fit.binary:
        found |= patterns.calibration(fit)
    # Rows are judged only against a spread that is right, and categories have no outliers.
    elif not (any(found.values()) or isinstance(family, Ordinal)):
        found |= (patterns.outliers(fit) if _heeds_every_row(fit) else {}) | patterns.spread(fit)
    if cautions := groups.varying_slopes(fit) + groups.related_effects(fit):
        found["Dependence"] = cautions
    return found | _influence(fit) | patterns.shape(fit)


def _influence(fit: Residuals) -> Found:
    """Name influential rows, unless the effects are one draw, on which the names would depend."""
    drawn = fit.estimate.effects and fit.estimate.roots
    return patterns.influence(fit) if _heeds_every_row(fit) and not drawn else {}


def _heeds_every_row(fit: Residuals) -> bool:
    """Return false for Student noise, whose weights already name the rows that it sets aside."""
    return fit.family is None or fit.family.concave


def _has_noise(fit: Residuals) -> bool:
    if fit.family is not None:
        return bool(np.isfinite(fit.response).all())
    exact = np.linalg.norm(fit.working) <= 1e-10 * np.linalg.norm(fit.response)
    return not exact and len(np.unique(fit.y)) > 2


def _neighbours(design: Design, estimate: Estimate, excerpt: Excerpt) -> Residuals | None:
    """Return the residuals of runs of rows, with the columns that the formula does not use."""
    encoder, used = design.encoder, excerpt.used
    if used is None and design.has_rows:
        used = design.kept().take(runs(design.summary.n_rows))
    if used is None or encoder.frequencies or len(encoder.names) > MOST_USED:
        return None
    columns = {str(name): values.array for name, values in excerpt.unused.items()}
    return Residuals(design, estimate, encoder.rows(used), columns | dict(used.values)).affordable()


def _sample(design: Design, estimate: Estimate) -> Residuals:
    """Return the residuals of random observations, or of random whole groups."""
    if (dependence := design.encoder.dependence) is None or design.encoder.frequencies:
        rows, frame = design.sample_rows(MOST_ROWS, SEED), design.sample_frame(MOST_ROWS, SEED)
        columns = {str(name): values.array for name, values in frame.items()}
        return Residuals(design, estimate, rows, columns).affordable()
    order = dependence.order(design.rows.places, np.random.default_rng(SEED))
    used = design.kept().take(np.sort(order[:MOST_ROWS]))
    return Residuals(design, estimate, design.encoder.rows(used), used.values).affordable()


def _seen_in(fit: Residuals, found: Found) -> Found:
    seen = f" (Seen in {fit.n:,} of the rows.)" if fit.n < fit.design.summary.n else ""
    return {aspect: [suffixed(each, seen) for each in own] for aspect, own in found.items()}
