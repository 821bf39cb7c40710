"""A classifier, its decisions, and a comparison of decisions."""

from bayesreg import plots
from bayesreg._classification.bayes_classifier import BayesClassifier
from bayesreg._classification.classifier import Classifier
from bayesreg._classification.decided import Decided
from bayesreg._classification.decision_comparison import DecisionComparison
from bayesreg._classification.decisions import COUNTED, Decisions
from bayesreg._classification.settings import METHODS
from bayesreg._core.accuracy import CLOSED_FORM
from bayesreg._core.facade import inner
from bayesreg._display.wording import counted
from bayesreg._fitting.fit import Fit
from bayesreg._reporting.facts import data_facts
from bayesreg._reporting.parts import Chapter, Chart, Section, attempt, chapter, report_seed
from bayesreg._reporting.sections.coefficients import among_effects
from bayesreg._reporting.sections.regression import effects
from bayesreg._reporting.sizes import sizes_of

_REGIONS = "Each shade is where that class is the most probable."


@chapter.register
def _classifier(result: Classifier) -> Chapter:
    trained, tables = inner(result), result.tables()
    design, settings, confusion = trained.design, trained.settings, tables.pop("confusion", None)
    opening, sections, charts = None, list[Section](), list[Chart | str]()
    if (analysis := trained.analysis) and settings.prior:
        # Fit is only a face: it shows an average's workings as well.
        said, sections, _ = effects(Fit(analysis), sizes := sizes_of(analysis, report_seed.get()))
        if "ratios" in tables and among_effects(tables["ratios"], sizes):
            del tables["ratios"]
        told = [] if analysis.n_models > 1 else trained.conclusions()  # only the signs
        opening = [
            *said,
            *(each for each in result.findings() if each not in [*told, trained.describe()]),
        ]
    if "inclusion" in tables:
        charts.append(
            attempt(
                "Inclusion probabilities",
                lambda: plots.inclusion(result),
                tables["inclusion"].accuracy,
                "A bar past the dotted line is a term more likely in the model than out. Bars use "
                "Laplace's evidence, and diamonds BIC.",
            )
        )
    fitted: list[Chart | str] = ["This result does not hold its rows, so they cannot be drawn."]
    if design.has_rows:
        regions = attempt(
            "Decision regions",
            lambda: plots.decision_regions(result, seed=report_seed.get()),
            trained.accuracy,
            f"{_REGIONS} The points are the fitted rows. With more than two features this is one "
            "slice, so a point in the other shade need not be an error.",
        )
        seen = " These are the fitted rows, so new rows will do somewhat worse."
        fitted = [regions] if isinstance(regions, Chart) else []
        fitted += [*_scored(result.decide(), seen)]
    facts = {"Method": result.method} | ({"Prior": str(settings.prior)} if settings.prior else {})
    if settings.model_prior:
        facts["Prior over models"] = str(settings.model_prior)
    methods = (
        f"We fitted {result.formula} to {counted(result.n, 'observation')} in "
        f"{len(result.classes)} classes ({METHODS[result.method].title}). {trained.describe()}"
    )
    sections += [
        Section("The model", [*charts, *tables.values()]),
        Section("Fit to the data", [*fitted, confusion]),
    ]
    return Chapter(sections, methods, facts | data_facts(design.summary), findings=opening)


@chapter.register
def _decisions(result: Decisions) -> Chapter:
    charts = _scored(result) if inner(result).has_truth else []
    section = Section("Decisions", [*charts, *result.tables().values()])
    return Chapter([section], inner(result).rule.describe(result.classes))


@chapter.register
def _comparison(result: DecisionComparison) -> Chapter:
    first = _first(result)
    methods = (
        f"We scored {counted(len(inner(result)), 'method')} on the same "
        f"{counted(first.total(first.scored), 'case')}, with standard errors from the paired "
        f"differences in loss. {first.rule.describe(first.classes)}"
    )
    curves, calibration = _scored(result)
    blocks = [*result.tables().values(), curves, None if first.rule.rejects else calibration]
    return Chapter([Section("Scores", blocks)], methods)


@chapter.register
def _known(result: BayesClassifier) -> Chapter:
    regions = None
    if len(result.columns) > 1:
        regions = attempt(
            "The best possible decision regions",
            lambda: plots.decision_regions(result, seed=report_seed.get()),
            CLOSED_FORM,
            f"{_REGIONS} The points are drawn from the known densities.",
        )
    methods = f"We computed the Bayes error rate from the known densities: {result.accuracy}."
    return Chapter([Section("The Bayes classifier", [regions, *result.tables().values()])], methods)


def _first(result: Decisions | DecisionComparison) -> Decided:
    return inner(result if isinstance(result, Decisions) else next(iter(inner(result).values())))


def _scored(result: Decisions | DecisionComparison, aside: str = "") -> list[Chart]:
    rule = _first(result).rule
    dot = " A dot marks the reject option in use." * rule.rejects
    return [
        Chart(
            f"{'Error' if rule.counts_errors else 'Loss'} against rejection rate",
            plots.rejection(result),
            COUNTED,
            "The most doubtful cases are rejected first, up to 90% of them. A curve that falls "
            f"quickly belongs to a method that knows when it is unsure.{dot}{aside}",
        ),
        Chart(
            "Calibration",
            plots.reliability(result),
            COUNTED,
            "Cases are grouped by their probability. If the probabilities can be taken at face "
            f"value, nearly every 95% interval crosses the dotted line.{aside}",
        ),
    ]
