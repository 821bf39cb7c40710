"""Assessments, comparisons, error curves, best subsets and ridge paths."""

from bayesreg import plots
from bayesreg._assessment.assess import Assessment
from bayesreg._assessment.best_subsets import BestSubsets
from bayesreg._assessment.compare import Comparison, yardstick
from bayesreg._assessment.error_curves import ErrorCurve
from bayesreg._assessment.holdout import Holdout, part_sizes
from bayesreg._assessment.loo import LeaveOneOut
from bayesreg._assessment.losses import LOSSES
from bayesreg._assessment.narrative import quoted
from bayesreg._assessment.resampling import accuracy_of
from bayesreg._assessment.scorecards import Scoreboard
from bayesreg._core.accuracy import CLOSED_FORM
from bayesreg._core.facade import inner
from bayesreg._display.wording import counted, listing
from bayesreg._fitting.ridge import TUNINGS, RidgePath
from bayesreg._reporting.facts import data_facts
from bayesreg._reporting.parts import Chapter, Chart, Section, chapter
from bayesreg._validation.export.psis import PsisLoo

_BAND = "The band is one standard error on each side of the cross-validated error."
_CURVES = {
    "learning": "As the training set grows the two errors close in on what this model can achieve.",
    "tuning": "The training error favours the most flexible value; the held-out error need not.",
    "complexity": "Complexity lowers the training error, but past a point raises the held-out one.",
}


def _influence(loo: LeaveOneOut) -> Section:
    chart = Chart(
        "Leverage and leave-one-out error",
        plots.influence(loo),
        loo.accuracy,
        "A row moves the fit most when it is both far to the right, where its predictors are "
        "unusual, and far from zero, where the other rows predict it badly.",
    )
    return Section("Influential rows", [chart, loo.tables()["influence"]])


def _methods(scores: Scoreboard) -> str:
    frame, ways = scores.frame.dropna(axis=1, how="all"), []
    if "loo_error" in frame:
        ways.append("leave-one-out in closed form")
    if "cv_error" in frame:
        ways.append(f"cross-validation in {scores.folds}")
    if "bootstrap_632" in frame:
        ways.append(f"{scores.resamples:,} bootstrap resamples (optimism-corrected and .632+)")
    if "test_error" in frame:
        ways.append("a separate test set")
    sentences = [f"We estimated the {LOSSES[scores.loss.name]} by {listing(ways)}."] * bool(ways)
    if "cv_error" in frame or "bootstrap_632" in frame:
        sentences.append("Transforms and tuning were repeated in every refit.")
    if "elpd_loo" in frame:
        sentences.append(
            "The expected log predictive density was exact, with the prior held fixed."
        )
    if "aic" in frame:
        regression = scores.design.encoder.classes is None
        noise = "counted as a parameter" if scores.options.sigma is None else "taken as known"
        detail = f", σ being {noise}" if regression else ""
        sentences.append(f"AIC and BIC used the likelihood with all its constants{detail}.")
    return " ".join(sentences)


def _facts(scores: Scoreboard) -> dict[str, str]:
    seed = {"Seed of folds and resamples": str(scores.options.seed)}
    return data_facts(scores.design.summary) | (seed if scores.folds or scores.resamples else {})


@chapter.register
def _assessment(result: Assessment) -> Chapter:
    tables = result.tables()
    sections = [Section("How well it predicts", [tables["criteria"], tables.get("confusion")])]
    if result.loo:
        sections.append(_influence(result.loo))
    return Chapter(sections, _methods(inner(result)), _facts(inner(result)))


@chapter.register
def _comparison(result: Comparison) -> Chapter:
    tables, scores, criterion = result.tables(), inner(result), yardstick(result)
    weights = gaps = None
    if result.weights.drop(columns="prior").notna().any(axis=None):
        caption = (
            "Posterior and BIC weights seek the true model; AIC and stacking, good prediction."
        )
        accuracy = tables["weights"].accuracy
        weights = Chart("Weights", plots.candidate_weights(result), accuracy, caption)
    if criterion:
        caption = (
            "Bars are two paired standard errors on each side. A candidate whose bar crosses zero "
            "is not clearly worse than the best."
        )
        accuracy = scores.accuracy(criterion)
        gaps = Chart("Distance from the best", plots.differences(result), accuracy, caption)
    sections = [
        Section("Candidates", [tables["weights"], weights]),
        Section("What each criterion picks", [tables["criteria"]]),
    ]
    if gaps:
        sections.append(Section("Are the differences real?", [gaps, tables.get("differences")]))
        leader = result.assessments[result.differences.xs(criterion)["difference"].abs().idxmin()]
        named = f"For {quoted(next(iter(inner(leader).by_name)))}, which leads by {criterion}."
        if leader.loo:
            rows = _influence(leader.loo)
            sections.append(Section(rows.title, [named, *rows.blocks]))
        elif "confusion" in leader.tables():
            sections.append(Section("Confusion", [named, leader.tables()["confusion"]]))
    opening = (
        f"We scored {counted(len(scores.by_name), 'candidate')} on the same "
        f"{counted(result.n, 'observation')}, with paired standard errors for differences."
    )
    return Chapter(sections, f"{opening} {_methods(scores)}", _facts(scores))


@chapter.register
def _leave_one_out(result: LeaveOneOut) -> Chapter:
    methods = "We predicted each observation from the others in closed form, without refitting."
    return Chapter([_influence(result)], methods, data_facts(inner(result).design.summary))


@chapter.register
def _psis(result: PsisLoo) -> Chapter:
    chart = Chart(
        "The error of PSIS, row by row",
        plots.psis(result),
        inner(result).accuracy,
        "Points should lie near zero. Right of the dashed line, ArviZ distrusts the estimate.",
    )
    methods = (
        "We compared the exact leave-one-out densities with ArviZ's Pareto-smoothed "
        f"{inner(result).accuracy.method}."
    )
    return Chapter([Section("Exact against PSIS", [result.tables()["psis"], chart])], methods)


@chapter.register
def _curve(result: ErrorCurve) -> Chapter:
    title, caption = f"{result.kind.capitalize()} curve", f"{_CURVES[result.kind]} {_BAND}"
    folds = inner(result).folds
    chart = Chart(title, plots.error_curve(result), accuracy_of(folds), caption)
    return Chapter(
        [Section(title, [chart, result.tables()["errors"]])],
        f"We estimated the {LOSSES[result.loss]} along the curve in the same {folds}.",
        data_facts(inner(result).design.summary),
    )


@chapter.register
def _subsets(result: BestSubsets) -> Chapter:
    tables, folds = result.tables(), inner(result).folds
    caption = "The training error falls with every term; the others allow for that."
    accuracy = {"training and Cp": CLOSED_FORM}
    methods = f"We searched all {inner(result).searched:,} subsets for the best of each size."
    if folds:
        caption, accuracy["cross-validated"] = f"{caption} {_BAND}", accuracy_of(folds)
        methods += f" We repeated the search in each of {folds}."
    chart = Chart("Error against size", plots.best_subsets(result), accuracy, caption)
    sections = [Section("Best subsets", [chart, *tables.values()])]
    return Chapter(sections, methods, data_facts(inner(result).design.summary))


@chapter.register
def _holdout(result: Holdout) -> Chapter:
    train, validation, test = part_sizes(result).values()
    methods = (
        f"We fitted the candidates to {train:,} observations, chose one by its "
        f"{LOSSES[result.loss]} on another {validation:,}, and scored only that one on the "
        f"remaining {test:,}."
    )
    sections = [Section("Validation", list(result.tables().values()))]
    return Chapter(sections, methods, data_facts(inner(result).design.summary))


@chapter.register
def _ridge_path(result: RidgePath) -> Chapter:
    table = result.tables()["scores"]
    blocks = [
        Chart(
            "Tuning curves",
            plots.ridge_scores(result),
            table.accuracy,
            "Each marker is the penalty that its criterion picks.",
        ),
        Chart(
            "Coefficient paths",
            plots.ridge_coefficients(result),
            CLOSED_FORM,
            "A larger penalty draws the slopes towards zero. Each is on its column's own scale.",
        ),
    ]
    methods = (
        f"We fitted ridge regression at {len(result.scores):,} penalties from one factorisation, "
        f"and scored each by {listing(TUNINGS[name] for name in result.best)}."
    )
    sections = [Section("Ridge path", [*blocks, table])]
    return Chapter(sections, methods, data_facts(inner(result).design.summary))
