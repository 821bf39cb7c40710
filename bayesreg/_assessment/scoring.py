"""Scoring candidates by every criterion, on the same rows, folds and resamples."""

import warnings
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesreg._assessment import classical, resampling
from bayesreg._assessment.candidates import (
    Candidate,
    classifies,
    forecast,
    full_rank_designs,
    on_same_rows,
    refit_cost,
    scoring_cost,
    weighted_alike,
)
from bayesreg._assessment.loo import LeaveOneOut, leave_one_out
from bayesreg._assessment.losses import DEVIANCE, Loss, Pointwise, confusion_counts
from bayesreg._averaging.average import Average
from bayesreg._core.accuracy import CLOSED_FORM, Accuracy
from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError, BayesregWarning
from bayesreg._core.options import SEED, check_count, check_seed
from bayesreg._data.design import Design
from bayesreg._data.rows import Rows
from bayesreg._data.source import Data
from bayesreg._fitting.folds import MOST_UNSCORED, Folding, Folds, named_rows
from bayesreg._fitting.regression import Regression
from bayesreg.priors._g import MixtureOfG

RESAMPLES = 200
_FOLD_BUDGET, _BOOTSTRAP_BUDGET = 30.0, 10.0  # the most that "auto" spends, by `refit_cost`

Resamples = int | Literal["auto"] | None


@dataclass(frozen=True, eq=False)
class Plan:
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

    def check_use_of(self, data: Data | None, candidates: Any) -> None:
        """Refuse data that nothing would read, since they were probably meant as a test set."""
        items = candidates.values() if isinstance(candidates, Mapping) else candidates
        read = isinstance(self.groups, str) or all(isinstance(item, str) for item in items)
        if data is not None and not read:
            raise BayesregError("A fitted result has its data. To score new rows, pass test=rows.")


@dataclass(eq=False)
class Score:
    """One candidate's criteria, filled in as they are computed."""

    result: Candidate
    values: dict[str, float] = field(default_factory=dict)
    pointwise: dict[str, Pointwise] = field(default_factory=dict)
    accuracy: dict[str, Accuracy] = field(default_factory=dict)
    exact_fit: bool = False
    loo: LeaveOneOut | None = None
    by_fold: Floats | None = None
    confusion: tuple[str, Floats] | None = None
    held_out_density: Pointwise | None = None
    notes: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)

    def record(self, name: str, losses: Pointwise) -> None:
        """Keep a criterion that is a mean over observations, with its standard error."""
        self.pointwise[name] = losses
        self.values |= {name: losses.mean, f"{name}_se": losses.se}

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
                self.cautions.append(f"There is no {what}. {error}")
        ours = [item for item in caught if item.category is BayesregWarning]
        self.cautions += [f"In finding the {what}: {item.message}" for item in ours[:1]]
        for item in caught:
            if item.category is not BayesregWarning:
                warnings.warn_explicit(item.message, item.category, item.filename, item.lineno)


@dataclass(frozen=True, eq=False)
class Scores:
    """Every candidate's criteria, and what was run to get them."""

    by_name: dict[str, Score]
    plan: Plan
    loss: Loss
    folds: str | None
    dependent: bool
    resamples: int
    notes: list[str]
    cautions: list[str]

    @property
    def design(self) -> Design:
        """The first candidate's design."""
        return next(iter(self.by_name.values())).result._design

    @property
    def frame(self) -> pd.DataFrame:
        """A row for each candidate."""
        rows = [score.values for score in self.by_name.values()]
        return pd.DataFrame(rows, pd.Index(list(self.by_name), name="candidate"), dtype=float)

    def accuracy(self, criterion: str) -> Accuracy:
        """Return how a criterion was obtained, for the candidate where that is least exact."""
        ways = [score.accuracy.get(criterion, CLOSED_FORM) for score in self.by_name.values()]
        return max(ways, key=lambda way: (way.kind != "exact", way.error or 0, way != CLOSED_FORM))


def score_all(results: dict[str, Candidate], plan: Plan, data: Data | None = None) -> Scores:
    """Score candidates. ``data`` is read only for the column that ``plan.groups`` names."""
    results, notes = on_same_rows(results)
    first = next(iter(results.values()))
    loss, cautions = Loss.choose(plan.loss, first, weighted_alike(results)), []
    if classifies(first) and plan.sigma is not None:
        raise BayesregError("sigma is the noise of a regression; a classifier has none.")
    if not loss.weighted:
        cautions.append(
            "The candidates have different precision weights, so errors are unweighted means, and "
            "Cp and GCV are left out."
        )
    folding = Folding("auto" if plan.folds is None else plan.folds, plan.groups, plan.seed)
    folding = folding.reading(data)
    folds, resamples = _resampling(results, plan, folding, loss, notes)
    groups = folding.group_numbers(first._design) if resamples else None
    dependent = folding.groups is not None or folding.in_time
    if dependent:
        cautions.append(
            "Leave-one-out, the evidence and the classical criteria treat the rows as independent. "
            "If they are not, go by cv_error."
        )
    tests = encode_test(results, plan.test)
    noise = np.nan
    if not classifies(first) and loss.weighted and plan.sigma is None:
        noise = classical.noise_of_largest(results.values())
    scores = {name: Score(result) for name, result in results.items()}
    densities = classifies(first) or len(results) > 1  # stacking may need them
    for name, score in scores.items():
        if classifies(first):
            _classifier_criteria(score)
        else:
            _regression_criteria(score, loss, noise, plan.sigma)
        if score.result._design.has_rows:
            _on_rows(score, "train", score.result._design.rows, loss)
        if folds is not None:
            _cross_validate(score, folds, loss, densities)
        if resamples:
            _bootstrap(score, loss, resamples, groups, plan.seed)
        if tests:
            _on_rows(score, "test", tests[name], loss)
    cautions += folds.cautions if folds else ()
    for name in "loo_error", "loo_mse":
        cautions += _on_predictable_rows(list(scores.values()), name)
    description = None if folds is None else folds.description
    return Scores(
        scores, replace(plan, test=None), loss, description, dependent, resamples, notes, cautions
    )


def _resampling(
    results: dict[str, Candidate], plan: Plan, folding: Folding, loss: Loss, notes: list[str]
) -> tuple[Folds | None, int]:
    """Make the folds and count the resamples. "auto" leaves out what would be slow."""
    designs = [result._design for result in results.values()]
    cost = sum(map(refit_cost, results.values()))
    possible = all(design.has_rows for design in designs) and designs[0].summary.n > 2
    wanted = plan.folds is not None
    if isinstance(plan.folds, str) and plan.folds == "auto" and plan.groups is None:
        wanted = possible and 10 * cost <= _FOLD_BUDGET
        if possible and not wanted:
            notes.append("Cross-validation would be slow, so it was left out. Set folds to run it.")
    resamples = plan.bootstrap or 0
    if resamples == "auto":
        possible &= not folding.in_time
        cost += sum(scoring_cost(result, loss.name) for result in results.values())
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
    folds = folding.split(designs[0]).predictable(full_rank_designs(results.values()))
    return folds, int(resamples)


def _on_predictable_rows(scores: list[Score], name: str) -> list[str]:
    """Score a leave-one-out mean on the rows that every candidate can predict, and say so."""
    gaps = [(s, np.isnan(s.pointwise[name].values)) for s in scores if name in s.pointwise]
    gaps = [(score, gap) for score, gap in gaps if gap.mean() <= MOST_UNSCORED]
    lost = np.any([gap for _, gap in gaps], axis=0)
    if not 0 < lost.mean() <= MOST_UNSCORED:
        return []
    for score, _ in gaps:
        old = score.pointwise[name]
        score.record(
            name, replace(old, values=np.where(lost, 0, old.values), counts=old.counts * ~lost)
        )
    rows = named_rows(scores[0].result._design, np.flatnonzero(lost))
    return [f"{name} is scored without {rows}, which the other rows cannot predict."]


def encode_test(results: dict[str, Candidate], test: Data | None) -> dict[str, Rows]:
    """Encode the test rows that are complete for every candidate."""
    if test is None:
        return {}
    rows = {name: r._design.encoder.encode(test, response=True) for name, r in results.items()}
    usable = np.all([part.complete for part in rows.values()], axis=0)
    counts = next(iter(rows.values())).frequencies
    usable &= True if counts is None else counts > 0
    if not usable.any():
        raise BayesregError("No row of the test data is complete, so there is no test error.")
    return {name: part.take(usable) for name, part in rows.items()}


def _regression_criteria(score: Score, loss: Loss, noise: float, sigma: float | None) -> None:
    result, factor = score.result, score.result._design.factor
    point = classical.point_fit(result)
    if sigma is not None:
        noise = sigma**2 * factor.n / factor.weight
    found = classical.squared_error_criteria(factor, point.rss, point.parameters, noise)
    score.values |= dict.fromkeys([*found, "aic", "aicc", "bic", "loo_mse"], np.nan)
    score.values |= found if loss.weighted else {"effective_parameters": point.parameters}
    if point.estimate is None:
        kind = "An average" if isinstance(result, Average) else "This model"
        score.notes.append(
            f"{kind} has no single least-squares fit, so it has no AIC or BIC, and the other "
            "classical criteria describe its posterior mean."
        )
        score.accuracy |= dict.fromkeys(found, result.posterior.accuracy)
    else:
        score.values |= classical.gaussian_criteria(factor, point.rss, point.parameters, sigma)
        score.accuracy |= dict.fromkeys([*found, "aic", "aicc", "bic"], point.estimate.accuracy)
        score.exact_fit = point.rss == 0 and sigma is None
        if score.exact_fit:
            score.cautions.append("Least squares fits exactly, so AIC and BIC do not exist.")
    _evidence(score)
    score.values |= dict.fromkeys(["elpd_loo", "elpd_loo_se", "p_loo"], np.nan)
    with score.unless_impossible("leave-one-out error"):
        loo = score.loo = leave_one_out(result)
        score.cautions += loo.cautions()
        score.record("loo_error", loo._loss(loss))
        score.values |= {"elpd_loo": loo.elpd, "elpd_loo_se": loo.se, "p_loo": loo.p}
        score.pointwise["elpd_loo"] = loo._loss(DEVIANCE)
        score.accuracy |= dict.fromkeys(["loo_error", "elpd_loo", "p_loo"], loo.accuracy)
        if isinstance(result, Average):
            score.accuracy["p_loo"] = result.posterior.accuracy
        mixes = isinstance(result, Average) or isinstance(getattr(result, "prior", 0), MixtureOfG)
        if mixes and loss.name == "absolute":
            score.accuracy["loo_error"] = Accuracy("approximate", "the mean for the median")
            score.notes.append(
                "Absolute loss scores the predictive median, but loo_error scores the mean, which "
                "alone has a closed form. folds='loo' scores the median."
            )
    classic: LeaveOneOut | None = score.loo
    if isinstance(result, Regression) and point.estimate is not None:
        design = result._design
        classic = leave_one_out(point.estimate) if design.has_rows and factor.n > 1 else None
        if classic and np.isnan(classic.mse) and np.isfinite(score.values["elpd_loo"]):
            score.cautions.append(f"For least squares: {classic.cautions()[0]}")
    if classic:
        score.record("loo_mse", classic._loss(Loss("squared", loss.weighted)))


def _evidence(score: Score) -> None:
    result = score.result
    evidence = getattr(result, "log_evidence", None)
    score.values["log_evidence"] = np.nan if evidence is None else evidence
    if evidence is None:
        return
    if isinstance(result, Average):
        score.accuracy["log_evidence"] = result.accuracy["log_evidence"]
    elif isinstance(result, Regression):
        score.accuracy["log_evidence"] = result.prior._accuracy
    elif not result._generative:
        score.accuracy["log_evidence"] = Accuracy("approximate", "Laplace's method")
    if isinstance(result, Regression) and result.prior._evidence_is_maximum:
        score.cautions.append(
            "g was chosen on all the rows, so the evidence and elpd_loo flatter the model. "
            "Cross-validation by folds chooses it afresh."
        )


def _classifier_criteria(score: Score) -> None:
    result = score.result
    best = np.nan if result._max_log_likelihood is None else result._max_log_likelihood
    score.values["parameters"] = result._n_parameters
    score.values |= classical.information_criteria(best, result._n_parameters, result.n)
    if np.isnan(best):
        score.notes.append("It has no single maximum of the likelihood, so it has no AIC or BIC.")
    if result._settings.class_priors:
        score.cautions.append(
            "The errors are for classes as common as they are in the rows scored, not as "
            "class_priors says. To judge it fairly, give test rows with that balance."
        )
    _evidence(score)


def _on_rows(score: Score, part: str, rows: Rows, loss: Loss) -> None:
    """Score the fitted candidate on its training rows or on test rows."""
    predicted, classes = forecast(score.result, rows), score.result._design.encoder.classes
    found = {f"{part}_error": loss.of(predicted, rows)}
    if classes is not None:
        found[f"{part}_deviance"] = DEVIANCE.of(predicted, rows)
        score.confusion = part, confusion_counts(predicted, rows, len(classes))
    for name, losses in found.items():
        score.accuracy[name] = resampling.ON_ROWS
        if part == "train":
            score.values[name] = losses.mean
        else:
            score.record(name, losses)


def _cross_validate(score: Score, folds: Folds, loss: Loss, densities: bool) -> None:
    score.values |= {"cv_error": np.nan, "cv_error_se": np.nan}
    with score.unless_impossible("cross-validated error"):
        losses = [loss, *[DEVIANCE] * (densities and loss.name != "deviance")]
        found, confusion = resampling.cross_validate(score.result, folds, losses)
        score.record("cv_error", found[0].losses)
        score.by_fold = np.array(found[0].by_fold)
        score.held_out_density = found[-1].losses if losses[-1].name == "deviance" else None
        if classifies(score.result):
            score.record("cv_deviance", found[-1].losses)
            score.confusion = "cv", confusion
        way = resampling.accuracy_of(folds.description)
        score.accuracy |= dict.fromkeys(["cv_error", "cv_deviance"], way)


def _bootstrap(score: Score, loss: Loss, resamples: int, groups: Ints | None, seed: int) -> None:
    names = ["bootstrap_optimism", "bootstrap_error", "bootstrap_632"]
    score.values |= dict.fromkeys(names, np.nan)
    with score.unless_impossible("bootstrap error"):
        found = resampling.bootstrap(score.result, loss, resamples, groups, seed)
        score.values |= zip(names, [found.optimism, found.corrected, found.plus_632], strict=True)
        way = Accuracy("sampled", f"{resamples:,} resamples; of the optimism", found.mcse)
        score.accuracy |= dict.fromkeys(names, way)
        if found.failures:
            score.cautions.append(
                f"The bootstrap skipped {found.failures:,} of {resamples:,} resamples that cannot "
                f"be fitted, so it is optimistic. {found.reason}"
            )
