"""Reasons for care with a structured model."""

import numpy as np
from scipy import special

from bayesreg._core.arrays import Floats
from bayesreg._data.dependence import Serial, Varying
from bayesreg._data.design import Design
from bayesreg._display.cautions import Caution, suffixed
from bayesreg._display.wording import listing
from bayesreg._models import advice
from bayesreg._models.structured.covariance import powers
from bayesreg._models.structured.effects import Targets
from bayesreg._models.structured.posterior import Nodal

_AIM = 1e-3
_UNUSUAL = 1e-2
_MOST_ROWS = 5000


def hyperparameters(posterior: Nodal) -> list[Caution]:
    """Say what one model's data leave to the prior, and whether its integral fell short."""
    setting, found = posterior.setting, list[Caution]()
    terms = setting.dependence.terms if setting.dependence else ()
    missing = {name: posterior.order_of(name) for name in setting.quantities}
    if heavy := [name for name, order in missing.items() if order <= 2]:
        moments = "mean or sd" if min(missing.values()) <= 1 else "sd"
        text = (
            f"With so few groups, {listing(heavy)} has no posterior {moments}, and nor has "
            "whatever compares groups, such as the intercept. Use the intervals, which depend much "
            "on the group prior; half-normal has a lighter tail. Or make it an ordinary term."
        )
        found.append(Caution(text, "heavy-tail"))
    groups = {
        t.grouping.name: len(t.grouping)
        for t in terms
        if isinstance(t, Varying) and t.kind != "flat"
    }
    if not heavy and (few := [name for name, count in groups.items() if count < 5]):
        text = (
            f"With under five levels of {listing(few)}, the group sd depends much on its prior. "
            "Try another scale for that prior, or make the factor an ordinary term."
        )
        found.append(Caution(text, "few-groups"))
    if terms and isinstance(terms[-1], Serial):
        found += _serial(posterior, terms[-1])
    if (error := posterior.integrated.errors[0]) > _AIM:
        text = f"The integral over the hyperparameters has an error of about {error:.1%}."
        found.append(Caution(f"{text} Fewer group terms would give a smaller one.", "integral"))
    return found


def _serial(posterior: Nodal, term: Serial) -> list[Caution]:
    whitener, found = posterior.setting.integral.whitener, list[Caution]()
    series, step = whitener.covariance.series, int(np.gcd.reduce(whitener.gaps.astype(np.intp)))
    assert series is not None
    if step > 1 and (time := term.clock.time):
        whole = time.code if time.is_column else f"({time.code})"
        coarse = term.code.replace(time.code, f"{whole} // {step}", 1)
        text = (
            f"All the gaps in {term.code} are multiples of {step}, but ρ is the correlation over a "
            f"gap of 1{', whose sign the data cannot tell' * (step % 2 == 0)}. To count in steps "
            f"of {step}, write {coarse} in place of {term.code}."
        )
        found.append(Caution(text, "time-step"))
    # The correlation may last from the start of a typical series to its end.
    first, _, _ = series.steps
    length = (whitener.gaps @ whitener.gap_counts) / len(first)
    lasting = powers(np.abs(posterior.theta[:, -1]), np.array([length]))[0][:, 0] > np.exp(-3)
    if len(first) < 10 and posterior.shares[0] @ lasting > 0.025:
        text = (
            "ρ may be so near ±1 that the noise never returns to its mean, as in a random walk. "
            "The intercept, σ and distant forecasts then depend on the prior. Consider modelling "
            "the changes from one time to the next."
        )
        found.append(Caution(text, "unit-root"))
    return found


def coded_controls(design: Design) -> list[Caution]:
    """Say if a numeric control looks like the codes of a factor."""
    found, dependence = list[Caution](), design.encoder.dependence
    for term in dependence.controls if dependence else ():
        expression = next((v.expression for v in term.inputs.values()), None)
        if (
            term.grouping.factors
            or len(term.inputs) > 1
            or not (expression and expression.is_column)
        ):
            continue
        values = np.asarray(design.kept().values[expression.label], float)
        counts = np.unique(values, return_counts=True)[1]
        if np.all(values == values.round()) and len(counts) > 2 and counts.min() > 1:
            text = (
                f"The control {expression.label} holds numbers, so it has one slope. If they are "
                f"codes, give C({expression.code}) as the control, which has an effect for each."
            )
            found.append(Caution(text, "numeric-control"))
    return found


def residual_patterns(design: Design, posterior: Nodal) -> list[Caution]:
    """Look for outliers and uneven spread in what the fit, the effects and ρ leave over."""
    whitener, best = posterior.setting.integral.whitener, posterior.shares[0].argmax(keepdims=True)
    covariance, rows = whitener.covariance, design.rows
    typical = posterior.at(best, np.ones((1, 1))).thinned(2)
    series = covariance.series
    later, before = series.steps[1:] if series else (np.arange(len(rows)),) * 2
    chosen = np.random.default_rng(0).permutation(len(later))[:_MOST_ROWS]
    if len(chosen) < 20:
        return []
    effects = covariance.effects
    targets = Targets(
        whitener.columns[:, :-1],
        [e.codes for e in effects],
        [e.z for e in effects],
        np.zeros(len(rows)),
    )

    def residuals(positions: np.ndarray) -> tuple[Floats, Floats, Floats]:
        loc, scale2 = (
            each[:, 0] @ typical.weights[0] for each in typical.expect(targets.take(positions))
        )
        noise, precision = typical.noise[0] @ typical.weights[0], rows.precision[positions]
        return (
            loc,
            (rows.target[positions] - loc) * np.sqrt(precision / noise),
            scale2 * precision / noise,
        )

    fitted, z, leverage = residuals(later[chosen])
    if series is None:
        z = z / np.sqrt(np.maximum(1 - leverage, 0.05))
    else:
        gaps = series.times[later[chosen]] - series.times[before[chosen]]
        power, _, fresh = powers(typical.theta[:, -1], gaps.astype(float))
        z = (z - power[0] * residuals(before[chosen])[1]) / np.sqrt(fresh[0])
    found, n = [], len(z)
    if (outlying := 2 * special.ndtr(-np.abs(z)) < _UNUSUAL / n).any():
        labels = design.row_labels(rows.index)[np.sort(later[chosen][outlying])]
        found.append(advice.outlying_rows(design, labels))
    varies = np.ptp(fitted) > 1e-8 * np.abs(fitted).max() and np.ptp(z**2) > 0
    correlation = np.corrcoef(fitted, z**2)[0, 1] if varies else 0.0
    if special.betaincc(0.5, (n - 2) / 2, correlation**2) < _UNUSUAL / 2:
        found.append(advice.uneven_spread(design, rows.y, correlation > 0))
    sampled = f" (Seen in a random {n:,} of the rows.)" * (n < len(later))
    return [suffixed(caution, sampled) for caution in found]
