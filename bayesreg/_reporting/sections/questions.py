"""Effects, means, R² and hypotheses."""

from functools import partial

from bayesreg import plots
from bayesreg._core.facade import inner
from bayesreg._display.tables import Table
from bayesreg._fitting.analysis import Analysis
from bayesreg._fitting.fit import Fit
from bayesreg._questions.answers import described as in_a_sentence
from bayesreg._questions.estimates import Estimates
from bayesreg._questions.hypothesis import Hypothesis
from bayesreg._questions.variables import Variables
from bayesreg._reporting.facts import data_facts
from bayesreg._reporting.parts import Chapter, Chart, Section, attempt, chapter, described
from bayesreg._reporting.references import Citations
from bayesreg._reporting.sections.curves import response_chart
from bayesreg._reporting.sections.methods import prior_of
from bayesreg.plots._questions import is_standardised

_MOST_CURVES = 4
_METHODS = {
    "effects": (
        "We report each numeric variable's slope and, for a factor or a 0/1 variable, each level's "
        "difference from the baseline, averaged over the fitted rows through every term that "
        "uses the variable."
    ),
    "means": (
        "We report marginal means, with the levels of other factors weighted equally and numeric "
        "variables at their means, and their pairwise differences."
    ),
    "differences": "We report pairwise differences of marginal means.",
    "ratios": "We report ratios of average responses.",
    "r_squared": "We report the Bayesian R² of Gelman et al. (2019).",
}


def _about(analysis: Analysis, sections: list[Section], methods: str, *works: str) -> Chapter:
    cite = Citations()
    cite.note(*works)
    seen = described.get(set())
    if hash(methods) in seen:  # an earlier answer was of the same kind
        methods = ""
    seen.add(hash(methods))
    if id(analysis) in seen:
        return Chapter(sections, methods, {"Model": analysis.formula}, cite.references)
    seen.add(id(analysis))
    model = f"We used {in_a_sentence(analysis)}, with {prior_of(analysis, cite)}"
    facts = {"Prior": str(analysis.prior), **data_facts(analysis.design.summary)}
    return Chapter(sections, f"{model} {methods}", facts, cite.references)


def _forest(result: Estimates) -> Chart | str:
    answer = inner(result)
    centre = "median" if answer.question.targets.skewed else "mean"
    caption = (
        f"Each point is a posterior {centre}, with its {100 * answer.analysis.level:g}% interval."
    )
    if is_standardised(result):
        caption += (
            " Slopes are multiplied by their variable's sd, so that sizes can be compared. The "
            "table has the data's own units."
        )
    return attempt(
        answer.question.title, partial(plots.estimates, result), result.accuracy, caption
    )


def _curves(result: Estimates) -> list[Chart | str]:
    """Draw the response along each variable whose one slope hides a curve or an interaction."""
    analysis, question = inner(result).analysis, inner(result).question
    variables, found = Variables(analysis.design), list[Chart | str]()
    terms = analysis.design.encoder.whole.terms
    smoothed = {name for curve in variables.curves.values() for name in curve.axes}
    for name in dict.fromkeys(question.slopes.values()):
        own = [term for term in terms if name in variables.read_by(term)]
        partners = [n for term in own for n in variables.read_by(term) if n != name]
        straight = all(variables.inputs[code].expression.is_column for term in own for code in term)
        if (partners or not straight or name in smoothed) and len(found) < _MOST_CURVES:
            by = next((n for n in [*question.settings, *partners] if n in partners), None)
            # Fit is only a face: it shows an average's workings as well.
            found.append(response_chart(Fit(analysis), name, by))
    return found


@chapter.register
def _estimates(result: Estimates) -> Chapter:
    question, tables = inner(result).question, result.tables()
    blocks: list[Chart | Table | str] = [] if question.kind == "r_squared" else [_forest(result)]
    if question.focus and "differences" in tables:
        blocks.append(_forest(result.differences))
    sections = [Section("Estimates", [*blocks, *_curves(result), *tables.values()])]
    works = ["Gelman et al., 2019"] if question.kind == "r_squared" else []
    return _about(inner(result).analysis, sections, _METHODS[question.kind], *works)


@chapter.register
def _hypothesis(result: Hypothesis) -> Chapter:
    chart = Chart(
        "The hypothesis before and after the data",
        plots.hypothesis(result),
        result.accuracy,
        "The first panel has the probability that all the inequalities hold. Each other panel has "
        "posterior draws of one inequality's margin, which is above zero where it holds.",
    )
    methods, works = f"We found the posterior probability that {inner(result).statement}.", []
    if result.bayes_factor is not None:
        works = ["Klugkist and Hoijtink, 2007"]
        methods += (
            " Its ratio to the prior probability is the Bayes factor of the restricted model "
            "against the unrestricted one (Klugkist and Hoijtink, 2007)."
        )
    sections = [Section("Hypothesis", [chart, *result.tables().values()])]
    return _about(inner(result).margins.analysis, sections, methods, *works)
