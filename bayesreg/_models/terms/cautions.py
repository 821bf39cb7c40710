"""What the data leave to the priors of the terms."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayesreg._core.arrays import Floats
from bayesreg._data.design.dependence import Expanded, Serial
from bayesreg._data.design.design import Design
from bayesreg._data.formula.bases import Smooth
from bayesreg._data.formula.expressions import quote
from bayesreg._data.formula.structure import MOST_KNOTS
from bayesreg._display.cautions import Caution
from bayesreg._display.wording import listing
from bayesreg._models.terms.covariance import Covariance
from bayesreg._models.terms.series import Times, powers
from bayesreg.priors import Prior

_FAR_WEIGHT = 10  # it moves the prior's scale threefold
_NEARLY_FULL = 0.97  # the share of a smooth's columns that the data may use up


def about_terms(
    design: Design,
    prior: Prior,
    covariance: Covariance,
    theta: Floats,
    shares: Floats,
    order_of: Callable[[str], float],
) -> list[Caution]:
    """Return the doubts about one model's terms, given (q, d) values of θ with (q,) ``shares``."""
    found = _few_groups(covariance, order_of)
    if covariance.scales and getattr(prior, "sigma", None) is None:
        found += _far_weights(design)
    found += _few_knots(covariance, theta, shares)
    if covariance.serial is not None:
        found += _serial(covariance.serial.source, covariance.serial.times, theta[:, -1], shares)
    return found


def _few_groups(covariance: Covariance, order_of: Callable[[str], float]) -> list[Caution]:
    """Say if a group sd rests on its prior, given the order of each one's first missing moment."""
    missing, found = {name: order_of(name) for name in covariance.quantities}, []
    if heavy := [name for name, order in missing.items() if order <= 2]:
        moments = "mean or sd" if min(missing.values()) <= 1 else "sd"
        text = (
            f"With so few groups, {listing(heavy)} has no posterior {moments}, and nor has "
            "whatever compares groups, such as the intercept. Use the intervals, which depend much "
            "on the group prior; half-normal has a lighter tail. Or make it an ordinary term."
        )
        found.append(Caution(text, "heavy-tail"))
    groups = {t.key: t.count for t in covariance.effects if t.source.grouping.factors and t.size}
    if not heavy and (few := [name for name, count in groups.items() if count < 5]):
        text = (
            f"With under five levels of {listing(few)}, the group sd depends much on its prior. "
            "Try another scale for that prior, or make the factor an ordinary term."
        )
        found.append(Caution(text, "few-groups"))
    return found


def _far_weights(design: Design) -> list[Caution]:
    """Say if weights far from 1 move the prior of λ, which is relative to the σ of weight 1."""
    if (name := design.encoder.schema.roles.weights) is None:
        return []
    typical = design.typical_weight
    if 1 / _FAR_WEIGHT < typical < _FAR_WEIGHT:
        return []
    code = name if name in design.encoder.schema.computed.expressions else quote(name)
    text = (
        f"The typical weight is {typical:.3g}, but the prior on the size of group effects and "
        "smooths is relative to the noise of a row of weight 1. Unless you mean that, give "
        f"weights={f'({code}) / {typical:.3g}'!r}."
    )
    return [Caution(text, "far-weights")]


def _few_knots(covariance: Covariance, theta: Floats, shares: Floats) -> list[Caution]:
    """Say if a smooth uses nearly all its degrees of freedom, given weighted values of θ."""
    found = []
    for term, part in covariance.spans():
        source = term.source
        if not isinstance(source, Expanded) or not isinstance(source.expansion, Smooth):
            continue
        information = covariance.precision * covariance.counts @ term.z**2
        gains = np.exp(2 * shares @ theta[:, part]) * information[information > 0]
        k = min(2 * round(source.expansion.size + 2, -1), MOST_KNOTS)
        full = source.expansion.is_capped and np.mean(gains / (1 + gains)) > _NEARLY_FULL
        if full and k > (source.part.k or 0):
            text = (
                f"{term.code} bends nearly as often as its knots allow, so it may miss finer "
                f"detail. Write {replace(source.part, k=k).code} in place of {term.code}."
            )
            found.append(Caution(text, "few-knots"))
    return found


def _serial(term: Serial, times: Times, t: Floats, shares: Floats) -> list[Caution]:
    """Say if the steps are too short or ρ may be ±1, given weighted values t of atanh ρ."""
    (first, later, before), found = times.steps, list[Caution]()
    gaps = times.times[later] - times.times[before]
    step = int(np.gcd.reduce(gaps))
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
    lasting = powers(np.abs(t), np.array([gaps.sum() / len(first)]))[0][:, 0] > np.exp(-3)
    if len(first) < 10 and shares @ lasting > 0.025:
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
