"""Scoring candidates by every criterion, on the same rows, folds and resamples."""

import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesreg._assessment import classical, resampling
from bayesreg._assessment.candidates import (
    Lineup,
)
from bayesreg._assessment.criteria import in_sentence
from bayesreg._assessment.loo import Influence, LeaveOneOut
from bayesreg._assessment.losses import (
    DEVIANCE,
    LossFunction,
    Pointwise,
    confusion_counts,
    response_of,
)
from bayesreg._assessment.resampling import BOOTSTRAP, bootstrap
from bayesreg._classification.settings import INTEGRATED
from bayesreg._core.accuracy import CLOSED_FORM, Accuracy
from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError, BayesregWarning
from bayesreg._core.facade import inner
from bayesreg._core.options import SEED, check_count, check_seed
from bayesreg._data.design.design import Design
from bayesreg._data.design.rows import Rows
from bayesreg._data.readers.source import Data
from bayesreg._display.cautions import Caution, prefixed
from bayesreg._fitting.folds import MOST_UNSCORED, Folding, Folds, named_rows
from bayesreg._fitting.predictor import ClassicalFit, Fitted, Predictor
from bayesreg._fitting.series import clocks_of

RESAMPLES = 200
_UNIT_PEAK = -np.log(2 * np.pi) / 2  # the greatest log density of a Gaussian with an sd of 1
NO_LEAVE_ONE_OUT = (
    "Leave-one-out is left out, because ar1 or a lagged response would let some candidates use "
    "the later rows of a series."
)
_FOLD_BUDGET, _BOOTSTRAP_BUDGET = 30.0, 10.0  # the most that "auto" spends, in seconds

Resamples = int | Literal["auto"] | None


@dataclass(frozen=True, eq=False)
class ScoringOptions:
    """What to compute. See `assess` for the fields."""

    loss: str | None = None
    folds: Any = "auto"
    groups: Any = None
    bootstrap: Resamples = "auto"
    test: Data | None = None
    sigma: float | None = None
    seed: int = SEED

    def __post_init__(self) -> None:
        check_seed(self.seed)
        classical.check_sigma(self.sigma)
        if not isinstance(self.bootstrap, Hashable) or self.bootstrap not in ("auto", None, 0):
            check_count("bootstrap", self.bootstrap, 2, 100_000)
        if self.folds is not None:
            Folding(self.folds, self.groups, self.seed)


@dataclass(eq=False)
class Scorecard:
    """One candidate's criteria, filled in as they are computed."""

    result: Predictor
    classical: ClassicalFit
    values: dict[str, float] = field(default_factory=dict)
    pointwise: dict[str, Pointwise] = field(default_factory=dict)
    accuracy: dict[str, Accuracy] = field(default_factory=dict)
    exact_fit: bool = False
    loo: LeaveOneOut | None = None
    by_fold: Floats | None = None
    confusion: tuple[str, Floats] | None = None
    held_out_density: Pointwise | None = None
    notes: list[str] = field(default_factory=list)
    cautions: list[Caution] = field(default_factory=list)

    def enter(self, values: dict[str, float], way: Accuracy) -> None:
        """Keep some criteria, and how they were obtained."""
        self.values |= values
        self.accuracy |= dict.fromkeys(values, way)

    def record(self, name: str, losses: Pointwise, way: Accuracy = CLOSED_FORM) -> None:
        """Keep a criterion that is a mean over observations, with its standard error."""
        self.pointwise[name] = losses
        self.enter({name: losses.mean, f"{name}_se": losses.se}, way)

    @contextmanager
    def unless_impossible(self, what: str) -> Iterator[None]:
        """Turn a criterion that cannot be computed into a caution, so that the rest survive.

        Warnings that each refit would repeat become one caution too.
        """
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", BayesregWarning)
            try:
                yield
            except BayesregError as error:
                self.cautions.append(Caution(f"There is no {what}. {error}", "unscored-criterion"))
        ours = [item for item in caught if item.category is BayesregWarning]
        self.cautions += [
            Caution(f"In finding the {what}: {item.message}", "while-scoring") for item in ours[:1]
        ]
        for item in caught:
            if item.category is not BayesregWarning:
                warnings.warn_explicit(item.message, item.category, item.filename, item.lineno)


@dataclass(frozen=True, eq=False)
class Scoreboard:
    """Every candidate's criteria, and what was run to get them."""

    by_name: dict[str, Scorecard]
    options: ScoringOptions
    loss: LossFunction
    folds: str | None
    dependent: bool
    resamples: int
    notes: list[str]
    cautions: list[Caution]
    incomparable: dict[str, Caution] = field(default_factory=dict)  # by criterion, the reason

    @property
    def design(self) -> Design:
        """The first candidate's design."""
        return next(iter(self.by_name.values())).result.design

    @cached_property
    def frame(self) -> pd.DataFrame:
        """A row for each candidate."""
        rows = [score.values for score in self.by_name.values()]
        return pd.DataFrame(rows, pd.Index(list(self.by_name), name="candidate"), dtype=float)

    def accuracy(self, criterion: str) -> Accuracy:
        """Return how a criterion was obtained, for the candidate where that is least exact."""
        ways = [score.accuracy.get(criterion, CLOSED_FORM) for score in self.by_name.values()]
        return max(ways, key=lambda way: (way.kind != "exact", way.error or 0, way != CLOSED_FORM))


def score_all(
    fitted: Mapping[str, Fitted], options: ScoringOptions, data: Data | None = None
) -> Scoreboard:
    """Score candidates. ``data`` is read only for the column that ``options.groups`` names."""
    lineup = Lineup.of(fitted, options.loss)
    loss, notes, cautions = lineup.loss, lineup.notes, lineup.cautions
    classifies = lineup.design.encoder.classes is not None
    if classifies and options.sigma is not None:
        raise BayesregError("sigma is the noise of a regression; a classifier has none.")
    families = [result.design.encoder.schema.family for result in lineup.by_name.values()]
    if options.sigma is not None and all(families):
        raise BayesregError("sigma is the noise of a Gaussian model; these families have none.")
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
    designs = lineup.designs
    folding = folding.reading(data).following(designs)
    folds, resamples = _resampling(lineup, options, folding)
    groups = folding.group_numbers(lineup.design) if resamples else None
    dependent = folding.groups is not None or folding.in_time
    leaves_out = lineup.can_leave_one_out(folding)
    if not leaves_out:
        notes.append(NO_LEAVE_ONE_OUT)
    if folding.in_time and any(map(clocks_of, designs)):
        notes += [_horizon(lineup)] if folds else []
    elif any(design.encoder.links_rows or clocks_of(design) for design in designs):
        notes.append(_what_is_predicted(designs, folding))
    elif dependent:
        cautions.append(
            Caution(
                "Leave-one-out, the evidence and the classical criteria treat the rows as "
                "independent. If they are not, go by the cross-validation error.",
                "dependent-rows",
            )
        )
    tests, noise = lineup.test_rows(options.test), np.nan
    scores = {name: Scorecard(r, r.classical_fit()) for name, r in lineup.by_name.items()}
    if loss.weighted and options.sigma is None:
        squares = (s.result.design for s in scores.values() if np.isfinite(s.classical.rss))
        noise = classical.noise_of_largest(squares)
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
            if leaves_out:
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
            score.values |= dict.fromkeys(BOOTSTRAP, np.nan)
            with score.unless_impossible("bootstrap error"):
                found, way, skips = bootstrap(score.result, loss, resamples, groups, options.seed)
                score.enter(dict(zip(BOOTSTRAP, found, strict=True)), way)
                score.cautions += skips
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
        dependent,
        resamples,
        notes,
        cautions,
        _incomparable(lineup),
    )


def _incomparable(lineup: Lineup) -> dict[str, Caution]:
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
        loo = score.loo = LeaveOneOut(Influence(result, result.leave_one_out()))
        score.cautions += loo.cautions()
        score.record("loo_error", inner(loo).losses(loss), loo.accuracy)
        score.enter({"elpd_loo": loo.elpd, "elpd_loo_se": loo.se}, loo.accuracy)
        score.enter({"p_loo": loo.p}, result.mixture_accuracy or loo.accuracy)
        score.pointwise["elpd_loo"] = inner(loo).losses(DEVIANCE)
        if result.mixture_accuracy and loss.name == "absolute":
            score.accuracy["loo_error"] = Accuracy("approximate", "the mean for the median")
            score.notes.append(
                "Absolute loss scores the predictive median, but the leave-one-out error scores "
                "the mean, which alone has a closed form. folds='loo' scores the median."
            )
    classic = score.loo
    if estimate and estimate is not result and design.has_rows and design.summary.n > 1:
        classic = LeaveOneOut(Influence(estimate, estimate.leave_one_out()))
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
        losses = [loss, *[DEVIANCE] * (densities and loss.name != "deviance")]
        found, confusion = resampling.cross_validate(score.result, folds, losses)
        way = resampling.accuracy_of(folds.description)
        score.record("cv_error", found[0].losses, way)
        score.by_fold = np.array(found[0].by_fold)
        score.held_out_density = found[-1].losses if losses[-1].name == "deviance" else None
        if score.result.classifies:
            score.record("cv_deviance", found[-1].losses, way)
            score.confusion = "cv", confusion
