"""What the criteria mean for dependent rows, and which of them do not compare the candidates."""

from collections.abc import Sequence

import numpy as np

from bayesreg._assessment.candidates import Lineup
from bayesreg._assessment.losses import (
    response_of,
)
from bayesreg._assessment.resampling import BOOTSTRAP
from bayesreg._data.design.design import Design
from bayesreg._display.cautions import Caution
from bayesreg._fitting.folds import Folding
from bayesreg._fitting.predictor import Predictor
from bayesreg._fitting.series import clocks_of

_UNIT_PEAK = -np.log(2 * np.pi) / 2  # the greatest log density of a Gaussian with an sd of 1
NO_LEAVE_ONE_OUT = (
    "Leave-one-out is left out, because ar1 or a lagged response would let some candidates use "
    "the later rows of a series."
)


def on_dependence(
    lineup: Lineup, folding: Folding, folded: bool
) -> tuple[list[str], list[Caution]]:
    """Return notes and cautions on what the errors predict, if rows are grouped or in time."""
    designs, notes = lineup.designs, [] if lineup.can_leave_one_out(folding) else [NO_LEAVE_ONE_OUT]
    if folding.in_time and any(map(clocks_of, designs)):
        return [*notes, _horizon(lineup)] if folded else notes, []
    if any(design.encoder.links_rows or clocks_of(design) for design in designs):
        return [*notes, _what_is_predicted(designs, folding)], []
    if folding.groups is None and not folding.in_time:
        return notes, []
    text = (
        "Leave-one-out, the evidence and the classical criteria treat the rows as independent. If "
        "they are not, go by the cross-validation error."
    )
    return notes, [Caution(text, "dependent-rows")]


def incomparable(lineup: Lineup) -> dict[str, Caution]:
    """Return the criteria that are right for each candidate but do not compare them."""
    found: dict[str, Caution] = {}
    likelihoods = ["aic", "aicc", "bic", "log_evidence"]
    if lineup.sets_lag_against_ar1:
        reason = Caution(
            "AIC, BIC and the evidence do not compare these candidates: a lag is given the first "
            "response of each series, and ar1 is not. Go by the cross-validation error, for which "
            "all know the same responses.",
            "other-likelihoods",
        )
        found |= dict.fromkeys(likelihoods, reason)
    results = lineup.by_name.values()
    continuous = [r for r in results if not ((f := r.design.encoder.schema.family) and f.discrete)]
    if len(continuous) < len(results) and any(map(_is_narrow, continuous)):
        reason = Caution(
            "Some candidates give each count a probability, and others a density that is too "
            "narrow to stand for one, so the elpd, the deviance, AIC and BIC do not compare them. "
            "Go by the squared or absolute error.",
            "mixed-scales",
        )
        deviances = ["loo_error", "cv_error", "test_error", *BOOTSTRAP]
        found |= dict.fromkeys([*likelihoods, "elpd_loo", "stacking_weight"], reason)
        if lineup.loss.name == "deviance":
            found |= dict.fromkeys(deviances, reason)
    return found


def _is_narrow(result: Predictor) -> bool:
    """Return whether its density at a whole number may be far from that number's probability."""
    if not result.design.has_rows:
        return True
    rows = result.design.rows
    return bool(result.forecast(rows).log_density(response_of(rows)).max() > _UNIT_PEAK)


def _what_is_predicted(designs: Sequence[Design], folding: Folding) -> str:
    """Say which errors are for a known group and a known stretch of time, and which are not."""
    if any(map(clocks_of, designs)):
        return (
            "Leave-one-out and shuffled folds predict a row from the rest of its group and from "
            "its neighbours in time. For a new group use folds='grouped', and for the future "
            "folds='time'; then go by the cross-validation error."
        )
    if folding.groups is not None:
        return (
            "Leave-one-out predicts a row from the rest of its group. The folds leave out whole "
            "groups, so for a new group go by the cross-validation error."
        )
    return (
        "Leave-one-out and shuffled folds predict a row from the rest of its group. For a new "
        "group use folds='grouped', and go by the cross-validation error."
    )


def _horizon(lineup: Lineup) -> str:
    """Say how far ahead the folds of a series forecast."""
    if any(memory.lags for memory in lineup.memories):
        return (
            "The cross-validation error is that of forecasts one step ahead, since a lag gives "
            "the earlier response."
        )
    return (
        "The cross-validation error is that of forecasts for a whole block of times, from the "
        "responses before the block."
    )
