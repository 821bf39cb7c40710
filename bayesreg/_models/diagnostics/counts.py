"""Tests of whether counts vary as their family says."""

import numpy as np
from scipy import special

from bayesreg._core.families import Family
from bayesreg._display.cautions import Caution, Remedy, coded
from bayesreg._models.diagnostics import advice
from bayesreg._models.diagnostics.dependence import likeliest_groups
from bayesreg._models.diagnostics.patterns import UNUSUAL
from bayesreg._models.diagnostics.residuals import Residuals

_RARE = 2e-3  # the level of the test of dispersion, whose χ² is only approximate
_WIDER = Remedy(family="negative-binomial")
_EACH_ROW = (
    "give each row an effect: make the column data['each_row'] = range(len(data)), and add "
    "(1 | each_row) to the formula"
)
_USUAL_RATIOS = 0.6, 1.2  # of variances, which would hardly change an interval


def single_events(fit: Residuals, family: Family) -> list[Caution]:
    """Say if no count is above 1, although the model expects some to be."""
    if family.bounded or family.categories or not family.discrete or np.max(fit.y) > 1:
        return []
    if np.prod(family.cdf(np.ones(fit.n), *fit.given)) > _RARE:
        return []
    remedy = "Its intervals are too wide, so use the family binomial."
    if (encoder := fit.design.encoder).offset:
        remedy = (
            "If the offset is the log of the time until the event or the end of follow-up, this is "
            "a survival model, whose hazard is taken to be constant. Its rate ratios are then "
            "hazard ratios, and its predicted counts mean nothing. If every row was followed "
            f"equally long, {advice.as_binomial(fit.design, encoder.outcome.expression.code)}."
        )
    text = "The response is always 0 or 1, so it is an event and not a count."
    return coded(single_events=f"{text} {remedy}")


def dispersion(fit: Residuals, family: Family, grouped: bool) -> list[Caution]:
    """Use Pearson's statistic with Farrington's term, which makes it valid for small counts."""
    trials, eta, d = fit.given
    useful = trials > 1 if family.bounded else trials > 0  # one trial cannot be overdispersed
    fitted = 0 if fit.estimate.effects else fit.n - fit.span.df  # a draw uses up no freedom
    if family.dispersed or (df := float(useful.sum() - fitted)) < 3:
        return []
    trials, eta, mean = trials[useful], eta[useful], family.mean(eta[useful])
    residual = fit.y[useful] - trials * mean
    lean = 1 - 2 * mean if family.bounded else 1
    variance = np.maximum(family.variance(trials, eta, d), 1e-3)
    ratio = np.sum(residual * (residual - lean) / variance) / df
    df = df / np.mean(1 - 1 / trials) if family.bounded else df
    found = f"the residuals' variance is {ratio:.2g} times what the {family.title} family allows"
    if 0 < ratio < _USUAL_RATIOS[0] and special.chdtr(df, df * ratio) < _RARE / 10:
        return coded(
            underdispersion=f"Underdispersion: {found}, so intervals are too wide. The events may "
            "be more regular than chance, or the counts may have been capped or smoothed."
        )
    if ratio < _USUAL_RATIOS[1] or special.chdtrc(df, df * ratio) > _RARE:
        return []
    cause = "A term may be missing, or the events within a row may not be independent."
    remedy: Remedy | None = _WIDER
    wider = "use the family negative-binomial"
    if family.bounded:
        remedy, wider = None, _EACH_ROW
    if grouped:
        cause = "The cause may be the dependence among the rows, so allow for that first."
        remedy = None
    elif clue := likeliest_groups(fit):
        cause = f"The likely cause is that the rows differ by {clue.name}. "
        cause += advice.for_groups(fit.design, clue.name)
        remedy = Remedy((advice.intercepts(clue.name),))
    text = (
        f"Overdispersion: {found}, so intervals are too narrow and the evidence for terms is "
        f"overstated. {cause} To allow for more variance, {wider}."
    )
    return [Caution(text, "overdispersion", remedy)]


def zeros(fit: Residuals, family: Family) -> list[Caution]:
    """Compare the number of zeros with its expectation, which fitting has pulled towards it."""
    useful = fit.given[0] > 1 if family.bounded else slice(None)
    chance = np.exp(family.log_density(np.zeros(fit.n), *fit.given))[useful]
    seen, expected = np.sum(fit.y[useful] == 0), chance.sum()
    z = (seen - expected - 0.5) / np.sqrt(chance @ (1 - chance) + 0.5)
    if seen < 1.05 * expected or special.ndtr(-z) > UNUSUAL:
        return []
    remedy = "Look for a missing term."
    if not family.bounded:
        occurs = f"I({fit.design.encoder.outcome.expression.code} > 0)"
        remedy = f"To model the zeros apart, {advice.as_binomial(fit.design, occurs)}."
    if rigid := not (family.bounded or family.dispersed):
        remedy = f"To allow for more of them, use the family negative-binomial. {remedy}"
    text = (
        f"Excess zeros: {seen:,} responses are zero, where the model expects about "
        f"{expected:,.0f}. {remedy}"
    )
    return [Caution(text, "excess-zeros", _WIDER if rigid else None)]
