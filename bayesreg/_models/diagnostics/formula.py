"""Doubts that the formula and the response raise, whatever the fit."""

import numpy as np

from bayesreg._core.options import SEED
from bayesreg._data.design.dependence import Serial
from bayesreg._data.design.design import Design
from bayesreg._data.formula.expressions import Clock
from bayesreg._display.cautions import Caution, coded
from bayesreg._display.wording import listing
from bayesreg._models.diagnostics import advice

MOST_ROWS = 5000  # that a test looks at


def saturation(design: Design) -> list[Caution]:
    """Say if no row is left over for Gaussian noise."""
    size, n = len(design.encoder.names), design.summary.n
    if size < n or len(design.encoder.candidates) > 1 or not design.encoder.schema.reducible:
        return []
    if not (groups := advice.repeated_measures(design)) and size > n:  # the prior allows for this
        return []
    return coded(
        saturated=f"Saturated model: its {size:,} coefficients can fit all {n:,} rows exactly, so "
        "only the prior tells the effects from the noise. Drop a term, such as the highest "
        f"interaction.{groups}"
    )


def lagged_responses(design: Design) -> dict[str, Clock]:
    """Return the clock of each expression among the terms that reads an earlier response."""
    encoder = design.encoder
    return {
        code: encoder.schema.timeline.lags[lag.name][1]
        for term in encoder.layout.terms
        for code in term
        for lag in encoder.inputs[code].expression.lags
        if lag.source in encoder.response_variables
    }


def dynamic_panel(design: Design) -> list[Caution]:
    """Say if an earlier response stands beside an effect for each series (Nickell, 1981)."""
    encoder, lagged = design.encoder, lagged_responses(design)
    terms = encoder.dependence.terms if encoder.dependence else ()
    effects = [f for t in terms if not isinstance(t, Serial) for f in t.grouping.factors]
    names = {*encoder.factors, *(name for factor in effects for name in factor.variables)}
    lagged = {code: clock for code, clock in lagged.items() if names.intersection(clock.series)}
    if not lagged:
        return []
    clock = next(iter(lagged.values()))
    remedy = f"Leave out every term with {listing(lagged, last='or')}."
    if not (advice.family_of(design) or any(isinstance(term, Serial) for term in terms)):
        remedy += f" To put the persistence in the noise instead, write {clock.code}."
    return coded(
        lagged_response="Lagged response: an earlier response holds the effect of its own "
        f"{':'.join(clock.series)}. Unless the series are long, its coefficient is then too high "
        "beside group effects and too low beside controls or a factor, and the others are biased "
        f"too. {remedy}"
    )


def other_family(design: Design) -> list[Caution]:
    """Point to the family, if a Gaussian response looks like counts or 0/1."""
    encoder = design.encoder
    if not (design.can_sample and encoder.schema.reducible):
        return []
    y = np.asarray(design.sample_rows(MOST_ROWS, SEED).y)
    if len(y) < 8 or y.min() < 0 or not np.ptp(y) or (y != np.round(y)).any():
        return []
    skew = np.mean(((y - y.mean()) / y.std()) ** 3)
    remedy = "Use the family poisson or negative-binomial."
    if y.max() == 1:
        text = (
            "The response is always 0 or 1, so its noise is not Gaussian and predictions can fall "
            "outside that range."
        )
        remedy = "For odds ratios and risks, use the family binomial; for decisions, use classify."
    elif encoder.offset:
        text = (
            "The response looks like counts, but a Gaussian model adds the offset to the count "
            "and not to its log, so it does not model a rate and even its signs may be wrong."
        )
    elif (y.min() == 0 and skew > 0.3) or (y.min() < y.mean() / 4 and skew > 0.8):
        text = "The response looks like counts, for which Gaussian noise is a poor model."
    else:
        return []
    for term in encoder.dependence.terms if encoder.dependence else ():
        if isinstance(term, Serial):
            remedy += f" Those have no Gaussian noise, so leave out {term.code}."
    return coded(family=f"{text} {remedy}")
