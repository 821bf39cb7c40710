"""Scoring candidates by every criterion, on the same rows, folds and resamples."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from bayesreg._assessment import caveats, classical, resampling
from bayesreg._assessment.candidates import Lineup
from bayesreg._assessment.criteria import in_sentence
from bayesreg._assessment.loo import Influence, LeaveOneOut
from bayesreg._assessment.losses import DEVIANCE, LossFunction, Pointwise, confusion_counts
from bayesreg._assessment.resampling import BOOTSTRAP, bootstrap
from bayesreg._assessment.scorecards import Scoreboard, Scorecard, ScoringOptions
from bayesreg._classification.settings import INTEGRATED
from bayesreg._core.accuracy import CLOSED_FORM, Accuracy
from bayesreg._core.arrays import Ints
from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import inner
from bayesreg._data.design.rows import Rows
from bayesreg._data.readers.source import Data
from bayesreg._display.cautions import Caution, prefixed
from bayesreg._fitting.folds import MOST_UNSCORED, Folding, Folds
from bayesreg._fitting.observations import named_rows
from bayesreg._fitting.predictor import Fitted

RESAMPLES = 200
_FOLD_BUDGET, _BOOTSTRAP_BUDGET = 30.0, 10.0  # the most that "auto" spends, in seconds


def score_all(
    fitted: Mapping[str, Fitted], options: ScoringOptions, data: Data | None = None
) -> Scoreboard:
    """Score candidates. ``data`` is read only for the column that ``options.groups`` names."""
    lineup = Lineup.of(fitted, options.loss)
    loss, notes, cautions = lineup.loss, lineup.notes, lineup.cautions
    if options.sigma is not None:
        _check_noise(lineup)
    if not loss.weighted:
        cautions.append(
            Caution(
                "The candidates have different precision weights, so errors are unweighted means, "
                "and Cp and GCV are left out.",
                "unweighted",
            )
        )
    folding = Folding(
        "auto" if options.folds is None else options.folds, options.groups, options.seed
    )
    folding = folding.reading(data).following(lineup.designs)
    folds, resamples = _resampling(lineup, options, folding)
    groups = folding.group_numbers(lineup.design) if resamples else None
    meanings, doubts = caveats.on_dependence(lineup, folding, folds is not None)
    notes += meanings
    cautions += doubts
    tests, noise = lineup.test_rows(options.test), np.nan
    scores = {name: Scorecard(r, r.classical_fit()) for name, r in lineup.by_name.items()}
    if loss.weighted and options.sigma is None:
        squares = (s.result.design for s in scores.values() if np.isfinite(s.classical.rss))
        noise = classical.noise_of_largest(squares)
    classifies = lineup.design.encoder.classes is not None
    densities = classifies or len(scores) > 1  # stacking may need them
    reweighted = all(r.method in INTEGRATED for r in lineup.by_name.values())
    for name, score in scores.items():
        if np.isfinite(score.classical.rss):
            _by_squares(score, loss, noise, options.sigma)
        else:
            _by_likelihood(score, options.sigma)
        log, way, *_ = score.result.evidence or (np.nan, CLOSED_FORM)
        score.enter({"log_evidence": log}, way)
        score.cautions += [*lineup.warnings[name], *score.result.scoring_cautions]
        if not classifies or reweighted:
            score.values |= dict.fromkeys(["elpd_loo", "elpd_loo_se", "p_loo"], np.nan)
            if lineup.can_leave_one_out(folding):
                _leave_one_out(score, loss)
            else:
                score.values |= dict.fromkeys(["loo_error", "loo_error_se"], np.nan)
        if lineup.sets_lag_against_ar1:  # the fitted values of ar1 use no earlier response
            score.values["train_error"] = np.nan
        elif score.result.design.has_rows:
            _on_rows(score, "train", [score.result.design.rows], loss)
        if folds is not None:
            _cross_validate(score, folds, loss, densities)
        if resamples:
            _bootstrap(score, loss, resamples, groups, options.seed)
        if tests:
            _on_rows(score, "test", tests[name], loss)
    cautions += folds.cautions if folds else ()
    for name in "loo_error", "loo_mse":
        cautions += _on_predictable_rows(list(scores.values()), name)
    description = None if folds is None else folds.description
    return Scoreboard(
        scores,
        replace(options, test=None),
        loss,
        description,
        folding.groups is not None or folding.in_time,
        resamples,
        notes,
        cautions,
        caveats.incomparable(lineup),
    )


def _check_noise(lineup: Lineup) -> None:
    """Refuse a known σ if no candidate has one."""
    if lineup.design.encoder.classes is not None:
        raise BayesregError("sigma is the noise of a regression; a classifier has none.")
    if all(design.encoder.schema.family for design in lineup.designs):
        raise BayesregError("sigma is the noise of a Gaussian model; these families have none.")


def _resampling(
    lineup: Lineup, options: ScoringOptions, folding: Folding
) -> tuple[Folds | None, int]:
    """Make the folds and count the resamples. "auto" leaves out what would be slow."""
    results, notes = lineup.by_name.values(), lineup.notes
    designs, cost = [r.design for r in results], sum(r.seconds() for r in results)
    possible = all(design.has_rows for design in designs) and designs[0].summary.n > 2
    wanted = options.folds is not None
    if isinstance(options.folds, str) and options.folds == "auto" and options.groups is None:
        # Without leave-one-out, only the folds say which candidate predicts best.
        needed = not lineup.can_leave_one_out(folding)
        wanted = possible and (needed or 10 * cost <= _FOLD_BUDGET)
        if possible and not wanted:
            notes.append("Cross-validation would be slow, so it was left out. Set folds to run it.")
    resamples = options.bootstrap or 0
    if resamples == "auto":
        possible &= not folding.in_time and not any(d.encoder.dependence for d in designs)
        cost = sum(r.seconds(densities=lineup.loss.name != "squared") for r in results)
        resamples = RESAMPLES if possible and RESAMPLES * cost <= _BOOTSTRAP_BUDGET else 0
        if possible and not resamples:
            notes.append(
                "The bootstrap would be slow, so it was left out. Set bootstrap to run it."
            )
    if wanted or resamples:
        for design in designs:
            design.kept()  # says why, if the rows are gone
    if not wanted:
        return None, int(resamples)
    return lineup.split(folding), int(resamples)


def _on_predictable_rows(scores: list[Scorecard], name: str) -> list[Caution]:
    """Score a leave-one-out mean on the rows that every candidate can predict, and say so."""
    gaps = [(s, np.isnan(s.pointwise[name].values)) for s in scores if name in s.pointwise]
    gaps = [(score, gap) for score, gap in gaps if gap.mean() <= MOST_UNSCORED]
    lost = np.any([gap for _, gap in gaps], axis=0)
    if not 0 < lost.mean() <= MOST_UNSCORED:
        return []
    for score, _ in gaps:
        old = score.pointwise[name]
        kept = replace(old, values=np.where(lost, 0, old.values), counts=old.counts * ~lost)
        score.record(name, kept, score.accuracy[name])
    rows = named_rows(scores[0].result.design, np.flatnonzero(lost))
    return [
        Caution(
            f"The {in_sentence(name)} leaves out {rows}, which the other rows cannot predict.",
            "unscored-rows",
        )
    ]


def _by_squares(score: Scorecard, loss: LossFunction, noise: float, sigma: float | None) -> None:
    fit, factor = score.classical, score.result.design.factor
    if sigma is not None:
        noise = sigma**2 * factor.n / factor.weight
    found = classical.squared_error_criteria(factor, fit.rss, fit.parameters, noise)
    score.values |= dict.fromkeys([*found, "aic", "aicc", "bic", "loo_mse"], np.nan)
    score.enter(found if loss.weighted else {"effective_parameters": fit.parameters}, fit.accuracy)
    if fit.least_squares is None:
        subject = "An average" if score.result.kind == "average" else "This model"
        score.notes.append(
            f"{subject} has no single least-squares fit, so it has no AIC or BIC, and the other "
            "classical criteria describe its posterior mean."
        )
    else:
        score.enter(
            classical.gaussian_criteria(factor, fit.rss, fit.parameters, sigma), fit.accuracy
        )
        score.exact_fit = fit.rss == 0 and sigma is None
        if score.exact_fit:
            score.cautions.append(
                Caution("Least squares fits exactly, so AIC and BIC do not exist.", "exact-fit")
            )


def _by_likelihood(score: Scorecard, sigma: float | None) -> None:
    fit, n = score.classical, score.classical.observations or score.result.design.summary.n
    best = fit.log_likelihood if sigma is None else np.nan
    score.values["parameters"] = fit.parameters
    score.values |= classical.information_criteria(best, fit.parameters, n)
    if not score.result.classifies:
        score.notes.append("Least squares does not describe it, so it has no Cp or GCV.")
    if np.isnan(best):
        at = "" if sigma is None else " at a known σ"
        score.notes.append(
            f"It has no single maximum of the likelihood{at}, so it has no AIC or BIC."
        )


def _leave_one_out(score: Scorecard, loss: LossFunction) -> None:
    result, design, estimate = score.result, score.result.design, score.classical.least_squares
    with score.unless_impossible("leave-one-out error"):
        loo = LeaveOneOut(Influence.of(result))
        score.record_elpd(loo)
        score.record("loo_error", inner(loo).losses(loss), loo.accuracy)
        if result.mixture_accuracy and loss.name == "absolute":
            score.accuracy["loo_error"] = Accuracy("approximate", "the mean for the median")
            score.notes.append(
                "Absolute loss scores the predictive median, but the leave-one-out error scores "
                "the mean, which alone has a closed form. folds='loo' scores the median."
            )
    classic = score.loo
    if estimate and estimate is not result and design.has_rows and design.summary.n > 1:
        classic = LeaveOneOut(Influence.of(estimate))
        if np.isnan(classic.mse) and np.isfinite(score.values["elpd_loo"]):
            score.cautions.append(prefixed("For least squares: ", classic.cautions()[0]))
    if classic and np.isfinite(score.classical.rss):
        score.record("loo_mse", inner(classic).losses(LossFunction("squared", loss.weighted)))


def _on_rows(score: Scorecard, part: str, blocks: Iterable[Rows], loss: LossFunction) -> None:
    """Score the fitted candidate on its training rows or on test rows."""
    classes, confusions = score.result.design.encoder.classes, []
    wanted = {f"{part}_error": loss} | ({} if classes is None else {f"{part}_deviance": DEVIANCE})
    found: dict[str, list[Pointwise]] = {name: [] for name in wanted}
    for rows in blocks:
        predicted = score.result.forecast(rows)
        for name, each in wanted.items():
            found[name].append(each.of(predicted, rows))
        if classes is not None:
            confusions.append(confusion_counts(predicted, rows, len(classes)))
    if confusions:
        score.confusion = part, np.sum(confusions, axis=0)
    for name, parts in found.items():
        losses = Pointwise.join(parts)
        if part == "train":
            score.enter({name: losses.mean}, resampling.ON_ROWS)
        else:
            score.record(name, losses, resampling.ON_ROWS)


def _cross_validate(score: Scorecard, folds: Folds, loss: LossFunction, densities: bool) -> None:
    score.values |= {"cv_error": np.nan, "cv_error_se": np.nan}
    with score.unless_impossible("cross-validated error"):
        losses = [loss, DEVIANCE] if densities and loss.name != "deviance" else [loss]
        found, confusion = resampling.cross_validate(score.result, folds, losses)
        way = resampling.accuracy_of(folds.description)
        score.record("cv_error", found[0].losses, way)
        score.by_fold = np.array(found[0].by_fold)
        score.held_out_density = found[-1].losses if losses[-1].name == "deviance" else None
        if score.result.classifies:
            score.record("cv_deviance", found[-1].losses, way)
            score.confusion = "cv", confusion


def _bootstrap(
    score: Scorecard, loss: LossFunction, resamples: int, groups: Ints | None, seed: int
) -> None:
    score.values |= dict.fromkeys(BOOTSTRAP, np.nan)
    with score.unless_impossible("bootstrap error"):
        found, way, skips = bootstrap(score.result, loss, resamples, groups, seed)
        score.enter(dict(zip(BOOTSTRAP, found, strict=True)), way)
        score.cautions += skips
