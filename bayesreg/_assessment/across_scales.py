"""Comparing models of different functions of one variable, such as y and log(y)."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bayesreg._assessment import resampling
from bayesreg._assessment.candidates import Lineup
from bayesreg._assessment.caveats import NO_LEAVE_ONE_OUT
from bayesreg._assessment.loo import Influence, LeaveOneOut
from bayesreg._assessment.losses import DEVIANCE
from bayesreg._assessment.scorecards import Scoreboard, Scorecard, ScoringOptions
from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import inner
from bayesreg._data.design.design import Design
from bayesreg._fitting.folds import Folding, Folds
from bayesreg._fitting.observations import observed_rows
from bayesreg._fitting.predictor import ClassicalFit, Fitted
from bayesreg._fitting.response_scale import ResponseScale

_LACKED = ("aic", "aicc", "bic", "log_evidence", "elpd_loo", "elpd_loo_se", "p_loo")


def on_several_scales(fitted: Mapping[str, Fitted]) -> bool:
    """Return whether the responses are different functions of the same columns."""
    encoders = [inner(result).design.encoder for result in fitted.values()]
    return (
        len({encoder.response for encoder in encoders}) > 1
        and len({frozenset(encoder.response_variables) for encoder in encoders}) == 1
        and all(encoder.classes is None for encoder in encoders)
    )


def score_across_scales(fitted: Mapping[str, Fitted], options: ScoringOptions) -> Scoreboard:
    """Score each candidate's held-out density of the variable itself."""
    usual = vars(ScoringOptions(seed=options.seed))
    for name, value in vars(options).items():
        off = name in ("folds", "bootstrap") and isinstance(value, int | None) and not value
        if not (off or value is usual[name] or (isinstance(value, str) and value == usual[name])):
            raise BayesregError(
                "Candidates with different responses are compared by held-out densities "
                f"alone. Leave out {name}, or use one response for all."
            )
    lineup, scores = Lineup.of(fitted, "deviance", any_scale=True), {}
    folding = Folding().following(lineup.designs)
    leaves_out = lineup.can_leave_one_out(folding)
    folds = lineup.split(folding) if folding.in_time and (options.folds or not leaves_out) else None
    for name, result in lineup.by_name.items():
        log_jacobian = _log_jacobian(name, result.design)
        score = scores[name] = Scorecard(result, ClassicalFit(), dict.fromkeys(_LACKED, np.nan))
        score.cautions += [*lineup.warnings[name], *result.scoring_cautions]
        if folds is not None:
            with score.unless_impossible("cross-validated error"):
                _cross_validate(score, folds, log_jacobian)
        if leaves_out:
            score.record_elpd(LeaveOneOut(Influence.of(result, log_jacobian)))
    criterion = "the elpd compares" if folds is None else "densities of held-out rows compare"
    note = (
        f"The responses differ, so only {criterion} them. Each density is that of "
        f"{lineup.design.encoder.response_variables[0]} itself: it includes the Jacobian of the "
        "candidate's transform."
    )
    return Scoreboard(
        scores,
        replace(options, loss=None),
        lineup.loss,
        folds.description if folds else None,
        folds is not None,
        0,
        [note, *lineup.notes] if leaves_out else [note, *lineup.notes, NO_LEAVE_ONE_OUT],
        [*lineup.cautions, *(folds.cautions if folds else ())],
    )


def _cross_validate(score: Scorecard, folds: Folds, log_jacobian: Floats) -> None:
    (held,), _ = resampling.cross_validate(score.result, folds, [DEVIANCE])
    scored = observed_rows(score.result.design)[held.times > 0]
    deviances = replace(held.losses, values=held.losses.values - 2 * log_jacobian[scored])
    score.record("cv_error", deviances, resampling.accuracy_of(folds.description))
    score.held_out_density = deviances


def _log_jacobian(name: str, design: Design) -> Floats:
    family, encoder = design.encoder.schema.family, design.encoder
    if family is not None and family.discrete:
        raise BayesregError(
            f"{name!r} gives probabilities of whole numbers, which cannot be compared with "
            "densities of a transformed response. Use one response for all the candidates."
        )
    scale, columns = ResponseScale.of(design), design.kept()
    found = scale.forward(np.asarray(columns.values[scale.variable], float))[1]
    if (censoring := design.rows.censoring) is not None:  # a probability needs no Jacobian
        found = np.where(censoring, 0.0, found)
    for row in np.flatnonzero(~np.isfinite(found))[:1]:
        raise BayesregError(
            f"The slope of {encoder.response} is zero or infinite in {columns.row(row)}, so "
            f"{name!r} gives {scale.variable} no density there. Add a constant inside the "
            "transform, as in sqrt(y + 1)."
        )
    return found
